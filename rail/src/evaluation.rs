//! What was found when an answer was held against the goal.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Evidence;

/// One look at the goal.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Evaluation {
    /// Each thing that was tried, in order.
    pub proofs: Vec<Proof>,
    /// Stands for the workspace and for what failed in it.
    pub fingerprint: String,
    /// How many evaluations in a row have had this fingerprint.
    pub repeats: u64,
}

impl Evaluation {
    /// Whether there is evidence and all of it is good.
    pub fn passed(&self) -> bool {
        !self.proofs.is_empty() && self.proofs.iter().all(|proof| proof.passed)
    }
}

/// One piece of evidence, for the goal or against it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Proof {
    /// Its kind.
    pub by: Evidence,
    /// The command, or what else was looked at.
    pub subject: String,
    /// Whether it holds.
    pub passed: bool,
    /// The output or the reason.
    pub detail: String,
}

impl Proof {
    /// A proof from its parts.
    pub fn new(by: Evidence, subject: impl Into<String>, passed: bool, detail: impl Into<String>) -> Self {
        Self { by, subject: subject.into(), passed, detail: detail.into() }
    }
}
