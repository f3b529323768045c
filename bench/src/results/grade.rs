//! What is stored of the grading of one patch.

use std::path::Path;

use serde::{Deserialize, Serialize};

/// The file in an attempt's folder that holds the tests' output.
pub(crate) const LOG: &str = "test_output.txt";

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Verdict {
    Resolved,
    Unresolved,
    #[default]
    EmptyPatch,
    PatchDidNotApply,
    TestsTimedOut,
    /// The log holds no results, or none that agree with the runner's exit code.
    NoResults,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Grade {
    pub verdict: Verdict,
    pub fail_to_pass: TestTally,
    pub pass_to_pass: TestTally,
    /// How many of the failures in both lists are tests that the log does not name.
    pub absent: usize,
    /// A sign in the log of a failed attempt that the patch may not be the cause.
    pub suspicion: Option<Suspicion>,
    /// What a Harbor task's verifier gave.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reward: Option<f64>,
}

/// A sign in a test log that something other than the patch made the tests fail. It is stored as a pair.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "(String, bool)", into = "(String, bool)")]
pub(crate) struct Suspicion {
    /// Such as `out_of_memory`.
    pub reason: String,
    /// True if only the machine could be the cause.
    pub is_machine: bool,
}

impl From<(String, bool)> for Suspicion {
    fn from((reason, is_machine): (String, bool)) -> Self {
        Self { reason, is_machine }
    }
}

impl From<Suspicion> for (String, bool) {
    fn from(suspicion: Suspicion) -> Self {
        (suspicion.reason, suspicion.is_machine)
    }
}

impl Grade {
    /// The listed tests that did not have their required status.
    pub fn failures(&self) -> Vec<String> {
        [&self.fail_to_pass.failure[..], &self.pass_to_pass.failure].concat()
    }

    /// What went wrong in the tests of the attempt in `folder`.
    pub fn detail(&self, folder: &Path) -> Option<String> {
        let failures = self.failures();
        let what = match (self.verdict, &failures[..]) {
            (Verdict::Resolved | Verdict::EmptyPatch, _) => return None,
            (Verdict::NoResults, _) => {
                "the log has no test results, or they disagree with the exit code; ".into()
            }
            (_, []) => self.reward.map(|reward| format!("its reward is {reward}; ")).unwrap_or_default(),
            (_, [first, ..]) => format!(
                "{} did not pass, {} of them not in the log, such as {first}; ",
                failures.len(),
                self.absent
            ),
        };
        Some(format!("{what}see {}", folder.join(LOG).display()))
    }
}

/// The tests of `FAIL_TO_PASS` or `PASS_TO_PASS`, split by whether each had the required status.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TestTally {
    pub success: Vec<String>,
    pub failure: Vec<String>,
}
