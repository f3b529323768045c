//! What earlier processes did in a flow's run, and which of their steps may be replayed.
//!
//! Each process gives outcomes to the flow in some order. A step may depend, through the flow or through the
//! workspace, on any outcome that was given before it began. So a step is replayed only after all of those.
//! The steps of an attempt depend only on each other, so each attempt has a history of its own.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bogie_rail::{Amount, AttemptId, Event, FlowEvent, Inquiry, Item, Record, State, Status};
use serde::Deserialize;
use serde_json::Value;

use crate::Outcome;

/// What earlier processes did, folded from a flow's journal.
#[derive(Debug, Default)]
pub struct FlowHistory {
    /// The steps of each attempt, and under `None` all others.
    steps: HashMap<Option<AttemptId>, StepHistory>,
    /// How many processes have opened the journal.
    process: u64,
    /// How many records there have been.
    records: usize,
    logged: HashMap<String, usize>,
    /// A fold of the records of items alone.
    items: State,
    remembered: Value,
}

/// The steps that were begun and ended in one attempt, or outside all of them.
#[derive(Debug, Default)]
pub(crate) struct StepHistory {
    /// The latest step of each key.
    steps: HashMap<String, EarlierStep>,
    processes: Vec<EarlierProcess>,
    /// The number of the last of those.
    last_process: u64,
    replayed: HashSet<String>,
    /// True if the flow ended badly, so that the failed steps that it ended on get another try.
    retry: bool,
    /// The place among the journal's records at which the last step to succeed began.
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
    /// The place among the journal's records at which the step began.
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
    /// The place among the journal's records of the step's end.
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
        let mut history = Self::default();
        for Record { event, .. } in records {
            match event {
                Event::Opened { .. } => history.process += 1,
                Event::Ended(ending) => {
                    history.steps_of(None).retry = matches!(ending.status, Status::Failed | Status::Blocked)
                        || (ending.status == Status::Exhausted && ending.limit.is_none())
                }
                Event::Flow(FlowEvent::Item { .. }) => history.items.apply(event),
                Event::Flow(FlowEvent::Remembered { value }) => history.remembered = value.clone(),
                Event::Flow(FlowEvent::Logged { text }) => {
                    *history.logged.entry(text.clone()).or_default() += 1
                }
                Event::Flow(FlowEvent::Returned { .. }) => history.steps_of(None).has_returned = true,
                Event::Flow(event) => history.apply(event, |_| true),
                _ => {}
            }
        }
        history.steps.values_mut().for_each(StepHistory::rewind);
        history
    }

    /// Takes in what this process does in attempts, since it may make one of them again.
    pub(crate) fn follow(&mut self, event: &Event) {
        let Event::Flow(event) = event else { return };
        let is_in_attempt = |step: &str| AttemptId::of_step(step).is_some();
        self.apply(event, is_in_attempt);
        if let FlowEvent::Ended { step, .. } = event
            && is_in_attempt(step)
        {
            self.around(step).mark_replayed(step);
        }
    }

    /// Gives `event` to the history of each step that it names and that `counts`.
    fn apply(&mut self, event: &FlowEvent, counts: impl Fn(&str) -> bool) {
        self.records += 1;
        let order = self.records;
        match event {
            FlowEvent::Replayed { steps } => {
                for step in steps.iter().filter(|step| counts(step)) {
                    self.around(step).note_given(step);
                }
            }
            FlowEvent::Started { step, .. }
            | FlowEvent::Ended { step, .. }
            | FlowEvent::Asked { step, .. }
            | FlowEvent::Answered { step, .. }
            | FlowEvent::Rejected { step, .. }
                if counts(step) =>
            {
                self.around(step).apply(event, order);
            }
            _ => {}
        }
    }

    /// The history that the step with this id or key belongs to.
    pub(crate) fn around(&mut self, step: &str) -> &mut StepHistory {
        self.steps_of(AttemptId::of_step(step))
    }

    fn steps_of(&mut self, attempt: Option<AttemptId>) -> &mut StepHistory {
        let steps = self.steps.entry(attempt).or_default();
        if steps.processes.is_empty() || steps.last_process != self.process {
            steps.processes.push(EarlierProcess::default());
            steps.last_process = self.process;
        }
        steps
    }

    /// Makes the steps of `attempt` ready to be replayed from the first.
    pub(crate) fn rewind(&mut self, attempt: &AttemptId) {
        self.steps_of(Some(attempt.clone())).rewind();
    }

    /// The number of this process among those of the run.
    pub(crate) fn process(&self) -> u64 {
        self.process
    }

    pub(crate) fn items(&self) -> impl Iterator<Item = &Arc<Item>> {
        self.items.items().iter().map(|recorded| &recorded.item)
    }

    pub(crate) fn remembered(&self) -> &Value {
        &self.remembered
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

impl StepHistory {
    fn rewind(&mut self) {
        self.replayed.clear();
        for process in &mut self.processes {
            process.matched = 0;
            process.catch_up(&self.replayed);
        }
    }

    /// Notes that the latest process gave the flow the outcome of `step`.
    fn note_given(&mut self, step: &str) {
        if let Some(process) = self.processes.last_mut() {
            process.given.push(step.into());
        }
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
                self.note_given(step);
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
}
