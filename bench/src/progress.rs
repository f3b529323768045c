//! What a benchmark tells its caller as it goes.

use bogie_rail::{Amount, Limit};
use serde::Serialize;

use crate::job::Job;
use crate::outcome::Outcome;

/// Why a benchmark stopped.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Stop {
    /// Every attempt has its result.
    Complete,
    /// The machine failed this many attempts, which another run tries again.
    Faults(usize),
    /// This limit on the whole was reached.
    Exhausted(Limit),
    /// It was interrupted.
    Cancelled,
}

/// An attempt that has just ended.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Finished {
    /// Its arm, which is empty outside an experiment.
    pub arm: String,
    /// Its instance.
    pub instance_id: String,
    /// Its number among that instance's attempts, from 1.
    pub repeat: u32,
    /// Such as `resolved`, `unresolved` or `machine_failure`.
    pub result: &'static str,
    /// How its agent ended.
    pub ending: Option<String>,
    /// Why the machine failed, or else why the agent was not complete.
    pub reason: Option<String>,
    /// What the tests found, if they did not resolve it, and where their log is.
    pub detail: Option<String>,
}

impl Finished {
    pub(crate) fn new(job: &Job<'_>, outcome: Outcome) -> Self {
        Self {
            arm: job.arm.into(),
            instance_id: job.instance.id.clone(),
            repeat: job.repeat,
            result: outcome.result().unwrap_or_default(),
            ending: outcome.ending,
            reason: outcome.fault.or(outcome.reason),
            detail: outcome.grade.and_then(|grade| grade.detail(&job.folder)),
        }
    }
}

/// How far a benchmark is, with what earlier processes did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Progress {
    /// All attempts.
    pub total: usize,
    /// Those that have ended.
    pub done: usize,
    /// Those that resolved their instance.
    pub resolved: usize,
    /// What counts against the limits so far.
    pub charged: Amount,
    /// The attempt whose end this reports, if any.
    pub finished: Option<Finished>,
}
