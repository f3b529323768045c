//! What earlier processes did of a flow, and which of it may be replayed.
//!
//! Each process gives outcomes to the flow in some order. A step may have seen, through the flow or through the
//! workspace, whatever was given before it began, so it is replayed only once all of that has been.

use std::collections::{HashMap, HashSet};

use bogie_rail::{Amount, Event, FlowEvent, Inquiry, Record, Status};
use serde::Deserialize;
use serde_json::Value;

use crate::Outcome;

/// A flow's records, folded.
#[derive(Debug, Default)]
pub struct Past {
    /// The latest step of each key.
    steps: HashMap<String, Earlier>,
    processes: Vec<Process>,
    replayed: HashSet<String>,
    logged: HashMap<String, usize>,
    /// The flow ended badly, so the failures that it ended on get another try.
    retry: bool,
    /// The place in the journal at which the last step to succeed began.
    last_success: usize,
}

#[derive(Debug, Default)]
struct Process {
    /// The steps whose outcomes it gave to the flow, in order.
    given: Vec<String>,
    /// The failures among them that were later tried again. Nothing waits for those to be replayed.
    withdrawn: HashSet<usize>,
    /// How many of those have been replayed.
    matched: usize,
}

impl Process {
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

#[derive(Clone, Debug)]
pub(crate) struct Earlier {
    pub id: String,
    pub generation: u64,
    /// The place in the journal at which it began.
    order: usize,
    /// Whether it is a failure that is being tried again.
    pub is_retry: bool,
    /// The process in which it began, and how many outcomes that had given by then.
    began: (usize, usize),
    pub end: Option<End>,
    inquiry: Option<Inquiry>,
    answer: Option<Value>,
}

#[derive(Clone, Debug)]
pub(crate) struct End {
    /// The place of its record in the journal.
    pub order: usize,
    pub outcome: Outcome,
    pub spent: Amount,
    pub clock: u64,
}

impl Earlier {
    pub fn answer(&self) -> Option<(Inquiry, Value)> {
        self.inquiry.clone().zip(self.answer.clone())
    }
}

/// A step's id is its key and its generation.
fn split(id: &str) -> (&str, u64) {
    id.rsplit_once('-').map_or((id, 0), |(key, generation)| (key, generation.parse().unwrap_or(0)))
}

impl Past {
    /// Folds a flow's journal.
    pub fn of(records: &[Record]) -> Self {
        let mut past = Self { processes: vec![Process::default()], ..Self::default() };
        for (order, record) in records.iter().enumerate() {
            match &record.event {
                Event::Opened { .. } => past.processes.push(Process::default()),
                Event::Ended(ending) => {
                    past.retry = matches!(ending.status, Status::Failed | Status::Blocked)
                        || (ending.status == Status::Exhausted && ending.limit.is_none())
                }
                Event::Flow(event) => past.apply(event, order),
                _ => {}
            }
        }
        past.processes.iter_mut().for_each(|process| process.catch_up(&past.replayed));
        past
    }

    fn apply(&mut self, event: &FlowEvent, order: usize) {
        let process = self.processes.len() - 1;
        match event {
            FlowEvent::Started { step, .. } => {
                let (key, generation) = split(step);
                self.retry = false;
                match self.named(step) {
                    Some(known) => {
                        if known.end.take().is_some() {
                            for Process { given, withdrawn, .. } in &mut self.processes {
                                withdrawn.extend((0..given.len()).filter(|&place| given[place] == *step));
                            }
                        }
                    }
                    None => {
                        let began = (process, self.processes[process].given.len());
                        let id = step.clone();
                        self.steps.insert(
                            key.into(),
                            Earlier {
                                id,
                                generation,
                                order,
                                is_retry: false,
                                began,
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
                if let (Some(known), Ok(outcome)) = (self.named(step), Outcome::deserialize(outcome)) {
                    let began = outcome.ok.then_some(known.order);
                    known.end = Some(End { order, outcome, spent: *spent, clock: *clock });
                    self.last_success = self.last_success.max(began.unwrap_or(0));
                }
            }
            FlowEvent::Replayed { steps } => self.processes[process].given.extend_from_slice(steps),
            FlowEvent::Asked { step, inquiry } => {
                self.named(step)
                    .into_iter()
                    .for_each(|known| (known.inquiry, known.answer) = (Some(inquiry.clone()), None));
            }
            FlowEvent::Answered { step, value } => {
                self.named(step).into_iter().for_each(|known| known.answer = Some(value.clone()))
            }
            FlowEvent::Logged { text } => *self.logged.entry(text.clone()).or_default() += 1,
            _ => {}
        }
    }

    fn named(&mut self, id: &str) -> Option<&mut Earlier> {
        self.steps.get_mut(split(id).0).filter(|known| known.id == id)
    }

    pub(crate) fn step(&self, key: &str) -> Option<&Earlier> {
        self.steps.get(key)
    }

    /// Whether all that came before the step has been replayed.
    pub(crate) fn is_due(&self, step: &Earlier) -> bool {
        self.processes[step.began.0].matched >= step.began.1
    }

    /// Makes a step unfinished again if the flow ended on its failure: nothing that began after it has succeeded,
    /// so nothing has to be bought twice.
    pub(crate) fn reopen(&mut self, key: &str) -> bool {
        let is_last = |end: &mut End| self.retry && !end.outcome.ok && end.order > self.last_success;
        self.steps.get_mut(key).is_some_and(|step| {
            step.is_retry = step.end.take_if(is_last).is_some();
            step.is_retry
        })
    }

    pub(crate) fn mark_replayed(&mut self, id: &str) {
        self.replayed.insert(id.into());
        self.processes.iter_mut().for_each(|process| process.catch_up(&self.replayed));
    }

    /// Whether the last process that got anywhere finished a step that has not been replayed.
    pub(crate) fn has_diverged(&self) -> bool {
        self.processes
            .iter()
            .rfind(|process| !process.given.is_empty())
            .is_some_and(|last| last.matched < last.given.len())
    }

    /// Whether an earlier process logged this line, which is then crossed off.
    pub(crate) fn was_logged(&mut self, text: &str) -> bool {
        self.logged.get_mut(text).filter(|count| **count > 0).map(|count| *count -= 1).is_some()
    }
}
