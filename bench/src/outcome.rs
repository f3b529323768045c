//! What is stored of one attempt. Everything that a run reports is derived from these.

use std::path::{Path, PathBuf};

use bogie_rail::{Amount, Spend, Usage, Usd};
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::files;
use crate::grade::{Grade, Verdict};
use crate::journal::Journal;
use crate::recipe::Recipe;

pub(crate) const PATCH: &str = "patch.diff";
const FILE: &str = "result.json";

/// The folder of one attempt in the run at `out`.
pub(crate) fn folder(out: &Path, instance: &str, repeat: u32) -> PathBuf {
    out.join("instances").join(instance).join(repeat.to_string())
}

/// Bogie's run among the private files of one start of an attempt.
pub(crate) fn run_in(private: &Path, instance: &str) -> PathBuf {
    private.join("home/runs").join(instance)
}

/// Where the private files of the attempt's earlier starts go, when their testbeds are lost.
pub(crate) fn lost_starts(folder: &Path) -> impl Iterator<Item = PathBuf> {
    (1..).map(|number| folder.join(format!("agent-lost-{number}")))
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Outcome {
    /// How the agent ended, once its patch is stored.
    pub ending: Option<String>,
    pub reason: Option<String>,
    /// All that was spent on the attempt, through any interruptions.
    pub spent: Spent,
    pub grade: Option<Grade>,
    /// How the machine failed, the last time that this was tried.
    pub fault: Option<String>,
}

impl Outcome {
    pub fn load(folder: &Path) -> Result<Self> {
        Ok(files::load(&folder.join(FILE))?.unwrap_or_default())
    }

    pub fn store(&self, folder: &Path) -> Result<()> {
        files::store(&folder.join(FILE), self)
    }

    /// An attempt that was interrupted has stored nothing but its journals.
    pub fn spent_so_far(&self, folder: &Path, instance: &str) -> Spent {
        if self.ending.is_some() { self.spent } else { Spent::of(folder, instance) }
    }

    /// Its result, or why it has none.
    pub fn standing(&self, spent: &Spent, is_absent: bool) -> &'static str {
        match self.result() {
            Some(result) => result,
            None if is_absent => "no_prediction",
            None if spent.charged.tokens > 0 => "interrupted",
            None => "not_run",
        }
    }

    pub fn is_done(&self, recipe: &Recipe) -> bool {
        self.ending.is_some() && (self.grade.is_some() || !recipe.grade)
    }

    pub fn verdict(&self) -> Option<Verdict> {
        self.grade.as_ref().map(|grade| grade.verdict)
    }

    /// One word for what came of it, unless it has not been tried to an end.
    pub fn result(&self) -> Option<&'static str> {
        Some(match self.verdict() {
            Some(Verdict::Resolved) => "resolved",
            Some(Verdict::Unresolved) => "unresolved",
            Some(Verdict::EmptyPatch) => "empty_patch",
            Some(Verdict::PatchDidNotApply) => "patch_did_not_apply",
            Some(Verdict::TestsTimedOut) => "tests_timed_out",
            Some(Verdict::NoResults) => "no_results",
            None if self.fault.is_some() => "machine_failure",
            None => return self.ending.as_ref().map(|_| "ungraded"),
        })
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Spent {
    pub usage: Usage,
    pub cost_usd: Usd,
    /// Whether the cost is less than the whole, because a price is unknown.
    pub unpriced: bool,
    /// What counts against a limit, with calls that were cut off.
    pub charged: Amount,
    pub turns: u64,
    pub seconds: f64,
}

impl Spent {
    /// What the journals of the attempt in `folder` say.
    pub fn of(folder: &Path, instance: &str) -> Self {
        let starts = lost_starts(folder).take_while(|start| start.exists()).chain([folder.join("agent")]);
        let journals = starts.map(|private| Journal::read(&run_in(&private, instance), |_| {}));
        journals.fold(Self::default(), |all, journal| Self {
            turns: all.turns + journal.state.turns(),
            seconds: all.seconds + journal.active.as_secs_f64(),
            ..all.and(journal.state.spend())
        })
    }

    pub fn and(mut self, spend: Spend) -> Self {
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
