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
    /// What a check's result shows about the code, if that could be told.
    #[serde(default)]
    pub finding: Option<Finding>,
    /// Why a check has that finding, or none.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// The changed files that decide a check, such as tests. A folder, with a `/` at its end, stands for many.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exam_changes: Vec<String>,
}

impl Proof {
    /// A proof from its parts.
    pub fn new(by: Evidence, subject: impl Into<String>, passed: bool, detail: impl Into<String>) -> Self {
        Self {
            by,
            subject: subject.into(),
            passed,
            detail: detail.into(),
            finding: None,
            reason: String::new(),
            exam_changes: Vec::new(),
        }
    }

    /// Takes over what was found out about a check.
    pub fn record(&mut self, examination: &Examination) {
        self.finding = examination.finding;
        self.reason.clone_from(&examination.reason);
        self.exam_changes.clone_from(&examination.exam_changes);
    }

    /// The first line of `reason`, without the output that follows it.
    pub fn short_reason(&self) -> &str {
        self.reason.lines().next().unwrap_or_default()
    }

    /// `check` or `judge`.
    pub fn kind(&self) -> &'static str {
        if self.by == Evidence::Judge { "judge" } else { "check" }
    }

    /// The finding of a check, or else `passed` or `failed`.
    pub fn outcome(&self) -> &'static str {
        match self.finding {
            Some(finding) => finding.name(),
            _ if self.passed => "passed",
            _ => "failed",
        }
    }
}

/// What a check's result shows about a change. The *exam* is whatever decides the check, such as tests, fixtures, the
/// runner's configuration and installed dependencies. The rest of the change is *code*.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Finding {
    /// The check passes, the code passes the original exam, and the original code fails the new exam.
    Proven,
    /// The check passes, but it does with the original code too.
    Unproven,
    /// The check passes, but the code fails the original exam.
    Altered,
    /// The check fails.
    Failing,
}

impl Finding {
    /// What people are shown for a finding that may be missing.
    pub fn label(finding: Option<Self>) -> &'static str {
        finding.map_or("no finding", Self::name)
    }

    /// The name in JSON and on screen.
    pub fn name(self) -> &'static str {
        match self {
            Self::Proven => "proven",
            Self::Unproven => "unproven",
            Self::Altered => "altered",
            Self::Failing => "failing",
        }
    }
}

/// What [`Rail::examine`](crate::Rail::examine) found out about one check.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Examination {
    /// The finding, if one could be made.
    pub finding: Option<Finding>,
    /// Why it is that finding, or none.
    pub reason: String,
    /// How far a pass counts.
    pub standing: Standing,
    /// The changed files that decide the check. A folder, with a `/` at its end, stands for many.
    pub exam_changes: Vec<String>,
    /// Those changes as a patch, as far as one can show them.
    pub exam_patch: String,
}

/// How far a check that passed counts as evidence.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Standing {
    /// It is evidence.
    #[default]
    Counts,
    /// It is no evidence, because nothing was changed and it passed already.
    NothingChanged,
    /// It may rest on changes that cannot weaken the original tests, such as new ones. A judge must look at those.
    NeedsReview,
    /// It may rest on changes to the exam. A judge must look at those, and where files are protected it is a miss.
    ExamChanged,
}
