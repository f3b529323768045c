//! What earlier processes did in a flow's run, and which of their steps may be replayed.
//!
//! Each process gives outcomes to the flow in some order. A step may depend, through the flow or through the
//! workspace, on any outcome that was given before it began. So a step is replayed only after all of those.

use std::collections::{HashMap, HashSet};

use bogie_rail::{Amount, Event, FlowEvent, Inquiry, Record, Status};
use serde::Deserialize;
use serde_json::Value;

use crate::Outcome;

/// The steps that earlier processes began and ended, folded from a flow's journal.
#[derive(Debug, Default)]
pub struct FlowHistory {
    /// The latest step of each key.
    steps: HashMap<String, EarlierStep>,
    processes: Vec<EarlierProcess>,
    replayed: HashSet<String>,
    logged: HashMap<String, usize>,
    /// True if the flow ended badly, so that the failed steps that it ended on get another try.
    retry: bool,
    /// The index in the journal at which the last step to succeed began.
    last_success: usize,
    /// True if the flow has returned since its last step began.
    has_returned: bool,
    /// The agents' steps that succeeded, with an answer that the flow took.
    successful_agents: HashSet<String>,
}

/// One earlier process that ran the flow.
#[derive(Debug, Default)]
struct EarlierProcess {
    /// The steps whose outcomes the process gave to the flow, in order.
    given: Vec<String>,
    /// The indexes in `given` of failures that were later tried again. Nothing waits for those to be
    /// replayed.
    withdrawn: HashSet<usize>,
    /// How many steps at the start of `given` have been replayed or withdrawn.
    matched: usize,
    /// False if the process only replayed steps.
    has_ended_step: bool,
}

impl EarlierProcess {
    fn catch_up(&mut self, replayed: &HashSet<String>) {
        while self
            .given
            .get(self.matched)
            .is_some_and(|next| replayed.contains(next) || self.withdrawn.contains(&self.matched))
        {
            self.matched += 1;
        }
    }
}

/// A step that an earlier process began.
#[derive(Clone, Debug)]
pub(crate) struct EarlierStep {
    pub id: String,
    pub generation: u64,
    is_agent: bool,
    /// The index in the journal at which the step began.
    order: usize,
    /// Whether the step failed and is being tried again.
    pub is_retry: bool,
    /// The index of the process in which the step began.
    process: usize,
    /// How many outcomes that process had given to the flow by then.
    outcomes_before: usize,
    pub end: Option<StepEnd>,
    inquiry: Option<Inquiry>,
    answer: Option<Value>,
}

#[derive(Clone, Debug)]
pub(crate) struct StepEnd {
    /// The index in the journal of the record of the step's end.
    pub order: usize,
    pub outcome: Outcome,
    pub spent: Amount,
    pub clock: u64,
}

impl EarlierStep {
    pub fn answer(&self) -> Option<(Inquiry, Value)> {
        self.inquiry.clone().zip(self.answer.clone())
    }
}

/// Splits a step's id into its key and its generation.
fn split(id: &str) -> (&str, u64) {
    id.rsplit_once('-').map_or((id, 0), |(key, generation)| (key, generation.parse().unwrap_or(0)))
}

impl FlowHistory {
    /// Folds a flow's journal.
    pub fn of(records: &[Record]) -> Self {
        let mut history = Self { processes: vec![EarlierProcess::default()], ..Self::default() };
        for (order, record) in records.iter().enumerate() {
            match &record.event {
                Event::Opened { .. } => history.processes.push(EarlierProcess::default()),
                Event::Ended(ending) => {
                    history.retry = matches!(ending.status, Status::Failed | Status::Blocked)
                        || (ending.status == Status::Exhausted && ending.limit.is_none())
                }
                Event::Flow(event) => history.apply(event, order),
                _ => {}
            }
        }
        for process in &mut history.processes {
            process.catch_up(&history.replayed);
        }
        history
    }

    fn apply(&mut self, event: &FlowEvent, order: usize) {
        let process = self.processes.len() - 1;
        match event {
            FlowEvent::Started { step, kind, .. } => {
                let (key, generation) = split(step);
                self.retry = false;
                self.has_returned = false;
                match self.named(step) {
                    Some(known) => {
                        if known.end.take().is_some() {
                            for EarlierProcess { given, withdrawn, .. } in &mut self.processes {
                                withdrawn.extend((0..given.len()).filter(|&index| given[index] == *step));
                            }
                        }
                    }
                    None => {
                        let outcomes_before = self.processes[process].given.len();
                        let id = step.clone();
                        self.steps.insert(
                            key.into(),
                            EarlierStep {
                                id,
                                generation,
                                is_agent: kind == "agent",
                                order,
                                is_retry: false,
                                process,
                                outcomes_before,
                                end: None,
                                inquiry: None,
                                answer: None,
                            },
                        );
                    }
                }
            }
            FlowEvent::Ended { step, outcome, spent, clock, .. } => {
                self.processes[process].given.push(step.clone());
                self.processes[process].has_ended_step = true;
                let outcome = Outcome::deserialize(outcome);
                if let Err(error) = &outcome {
                    tracing::warn!(%error, step, "cannot read a step's outcome, so the step counts as unfinished");
                }
                if let (Some(known), Ok(outcome)) = (self.named(step), outcome) {
                    let began = outcome.ok.then_some(known.order);
                    let is_successful_agent = outcome.ok && known.is_agent;
                    known.end = Some(StepEnd { order, outcome, spent: *spent, clock: *clock });
                    self.successful_agents.extend(is_successful_agent.then(|| step.clone()));
                    self.last_success = self.last_success.max(began.unwrap_or(0));
                }
            }
            FlowEvent::Replayed { steps } => self.processes[process].given.extend_from_slice(steps),
            FlowEvent::Asked { step, inquiry } => {
                if let Some(known) = self.named(step) {
                    known.inquiry = Some(inquiry.clone());
                    known.answer = None;
                }
            }
            FlowEvent::Answered { step, value } => {
                if let Some(known) = self.named(step) {
                    known.answer = Some(value.clone());
                }
            }
            FlowEvent::Rejected { step, .. } => _ = self.successful_agents.remove(step),
            FlowEvent::Returned { .. } => self.has_returned = true,
            FlowEvent::Logged { text } => *self.logged.entry(text.clone()).or_default() += 1,
            _ => {}
        }
    }

    fn named(&mut self, id: &str) -> Option<&mut EarlierStep> {
        self.steps.get_mut(split(id).0).filter(|known| known.id == id)
    }

    pub(crate) fn step(&self, key: &str) -> Option<&EarlierStep> {
        self.steps.get(key)
    }

    /// Whether every outcome that was given before the step began has been replayed.
    pub(crate) fn is_due(&self, step: &EarlierStep) -> bool {
        self.processes[step.process].matched >= step.outcomes_before
    }

    /// Makes a step unfinished again if the flow ended on its failure, and returns whether it did. No step
    /// that began after that failure has succeeded, so nothing is paid for twice.
    pub(crate) fn reopen(&mut self, key: &str) -> bool {
        let is_last = |end: &mut StepEnd| self.retry && !end.outcome.ok && end.order > self.last_success;
        let Some(step) = self.steps.get_mut(key) else { return false };
        step.is_retry = step.end.take_if(is_last).is_some();
        step.is_retry
    }

    /// Whether a failed agent must run afresh and not be replayed. The flow returned with no agent's success,
    /// so a replay would only end it in the same way.
    pub(crate) fn must_run_again(&self, step: &EarlierStep) -> bool {
        let would_be_replayed =
            step.end.as_ref().is_some_and(|end| end.outcome.ok || end.order < self.last_success);
        self.retry
            && self.has_returned
            && self.successful_agents.is_empty()
            && step.is_agent
            && would_be_replayed
    }

    pub(crate) fn mark_replayed(&mut self, id: &str) {
        self.replayed.insert(id.into());
        for process in &mut self.processes {
            process.catch_up(&self.replayed);
        }
    }

    /// Whether the last process that finished any step finished one that has not been replayed.
    pub(crate) fn has_diverged(&self) -> bool {
        self.processes
            .iter()
            .rfind(|process| process.has_ended_step)
            .is_some_and(|last| last.matched < last.given.len())
    }

    /// Crosses off one time that an earlier process logged this line. Returns false if none is left.
    pub(crate) fn was_logged(&mut self, text: &str) -> bool {
        match self.logged.get_mut(text) {
            Some(count) if *count > 0 => {
                *count -= 1;
                true
            }
            _ => false,
        }
    }
}
