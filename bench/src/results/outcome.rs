//! What is stored of one attempt. Everything that a run reports is derived from these.

use std::path::{Path, PathBuf};

use bogie_rail::{Amount, Spend, Status, Usage, Usd};
use serde::{Deserialize, Serialize};

use crate::config::RunConfig;
use crate::error::Result;
use crate::files;
use crate::journal::Journal;
use crate::results::grade::{Grade, Verdict};

pub(crate) const PATCH: &str = "patch.diff";
const FILE: &str = "result.json";

/// The folder of one attempt in the run at `out`.
pub(crate) fn folder(out: &Path, instance: &str, repeat: u32) -> PathBuf {
    out.join("instances").join(instance).join(repeat.to_string())
}

/// The folder of Bogie's run, inside the private folder of one start of an attempt.
pub(crate) fn run_folder(private: &Path, instance: &str) -> PathBuf {
    private.join("home/runs").join(instance)
}

/// The folders, in order, that keep the private files of earlier starts whose testbeds were lost.
pub(crate) fn abandoned_starts(folder: &Path) -> impl Iterator<Item = PathBuf> {
    (1..).map(|number| folder.join(format!("agent-lost-{number}")))
}

/// One word for what came of an attempt, or for why nothing has yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AttemptStatus {
    /// Every listed test had its required status.
    Resolved,
    /// Some listed test did not have its required status.
    Unresolved,
    /// The agent changed nothing.
    EmptyPatch,
    /// The patch could not be applied to a fresh copy.
    PatchDidNotApply,
    /// The tests ran out of time.
    TestsTimedOut,
    /// The test log holds no results that agree with the runner's exit code.
    NoResults,
    /// The machine failed, and another run tries the attempt again.
    MachineFailure,
    /// The patch is stored and has no grade.
    Ungraded,
    /// The file of predictions has none for the instance.
    NoPrediction,
    /// The agent has spent tokens and has not ended.
    Interrupted,
    /// The attempt has not begun.
    NotRun,
}

impl AttemptStatus {
    /// The name in JSON and in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Resolved => "resolved",
            Self::Unresolved => "unresolved",
            Self::EmptyPatch => "empty_patch",
            Self::PatchDidNotApply => "patch_did_not_apply",
            Self::TestsTimedOut => "tests_timed_out",
            Self::NoResults => "no_results",
            Self::MachineFailure => "machine_failure",
            Self::Ungraded => "ungraded",
            Self::NoPrediction => "no_prediction",
            Self::Interrupted => "interrupted",
            Self::NotRun => "not_run",
        }
    }
}

/// An attempt's `result.json`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Outcome {
    /// How the agent ended, once its patch is stored.
    pub ending: Option<Status>,
    pub reason: Option<String>,
    /// All that was spent on the attempt, through any interruptions.
    pub spent: Spent,
    pub grade: Option<Grade>,
    /// How the machine failed on the latest try, if it did.
    pub fault: Option<String>,
}

impl Outcome {
    pub fn load(folder: &Path) -> Result<Self> {
        Ok(files::load(&folder.join(FILE))?.unwrap_or_default())
    }

    pub fn store(&self, folder: &Path) -> Result<()> {
        files::store(&folder.join(FILE), self)
    }

    /// What the attempt has spent. For an interrupted attempt, only its journals record that.
    pub fn spent_so_far(&self, folder: &Path, instance: &str) -> Spent {
        if self.ending.is_some() { self.spent } else { Spent::of(folder, instance) }
    }

    /// What came of the attempt, or why nothing has. `lacks_prediction` says that its instance has no prediction.
    pub fn status(&self, spent: &Spent, lacks_prediction: bool) -> AttemptStatus {
        match self.final_status() {
            Some(status) => status,
            None if lacks_prediction => AttemptStatus::NoPrediction,
            None if spent.charged.tokens > 0 => AttemptStatus::Interrupted,
            None => AttemptStatus::NotRun,
        }
    }

    pub fn is_done(&self, config: &RunConfig) -> bool {
        self.ending.is_some() && (self.grade.is_some() || !config.grade)
    }

    pub fn verdict(&self) -> Option<Verdict> {
        self.grade.as_ref().map(|grade| grade.verdict)
    }

    /// What came of the attempt. Returns `None` if it has not been tried to an end.
    pub fn final_status(&self) -> Option<AttemptStatus> {
        Some(match self.verdict() {
            Some(Verdict::Resolved) => AttemptStatus::Resolved,
            Some(Verdict::Unresolved) => AttemptStatus::Unresolved,
            Some(Verdict::EmptyPatch) => AttemptStatus::EmptyPatch,
            Some(Verdict::PatchDidNotApply) => AttemptStatus::PatchDidNotApply,
            Some(Verdict::TestsTimedOut) => AttemptStatus::TestsTimedOut,
            Some(Verdict::NoResults) => AttemptStatus::NoResults,
            None if self.fault.is_some() => AttemptStatus::MachineFailure,
            None if self.ending.is_some() => AttemptStatus::Ungraded,
            None => return None,
        })
    }

    pub fn is_resolved(&self) -> bool {
        self.verdict() == Some(Verdict::Resolved)
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Spent {
    pub usage: Usage,
    pub cost_usd: Usd,
    /// True if `cost_usd` leaves something out, because a price is unknown.
    pub unpriced: bool,
    /// What counts against a limit, which includes calls that were cut off.
    pub charged: Amount,
    pub turns: u64,
    pub seconds: f64,
}

impl Spent {
    /// Sums the journals of every start of the attempt in `folder`.
    pub fn of(folder: &Path, instance: &str) -> Self {
        let starts =
            abandoned_starts(folder).take_while(|start| start.exists()).chain([folder.join("agent")]);
        let journals = starts.map(|private| Journal::read(&run_folder(&private, instance), |_| {}));
        journals.fold(Self::default(), |all, journal| Self {
            turns: all.turns + journal.state.turns(),
            seconds: all.seconds + journal.active.as_secs_f64(),
            ..all.plus(journal.state.spend())
        })
    }

    pub fn plus(mut self, spend: Spend) -> Self {
        self.usage.input_tokens += spend.usage.input_tokens;
        self.usage.cached_tokens += spend.usage.cached_tokens;
        self.usage.cache_write_tokens += spend.usage.cache_write_tokens;
        self.usage.output_tokens += spend.usage.output_tokens;
        Self {
            cost_usd: self.cost_usd + spend.cost().unwrap_or_default(),
            unpriced: self.unpriced || spend.cost().is_none(),
            charged: self.charged + spend.charged(),
            ..self
        }
    }
}
