//! What is said of a run as a whole.

use std::path::PathBuf;

use bogie_rail::{Ending, Evidence, Inquiry, Pause, Proof, Spend, State, Status, StepSummary, Usd};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ItemSummary, RunStatus};
use crate::error::Result;
use crate::exam::is_test;
use crate::home::Home;
use crate::runtime::RunHeader;
use crate::workspace;

/// A run at a glance. As JSON, it is what `--json` prints.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    /// The run's name.
    pub id: String,
    /// How the run ended, or whether it is still running.
    pub status: RunStatus,
    /// Why it is not complete, or why it has no evidence although its checks passed.
    pub reason: Option<String>,
    /// The wait for a provider, while the run is running and in one.
    pub paused: Option<Pause>,
    /// What a success rests on.
    pub evidence: Evidence,
    /// The final answer, or a flow's result for a terminal.
    #[serde(skip)]
    pub result: Option<String>,
    /// The final answer, or what a flow returned.
    #[serde(rename = "result")]
    pub value: Value,
    /// The name of the flow, if the run is of one.
    pub flow: Option<String>,
    /// The flow's open questions, oldest first.
    pub questions: Vec<Inquiry>,
    /// The branch that has the changes of a run with a private workspace, once it has made any.
    pub branch: Option<String>,
    /// Where the run's backlog comes from, if it has one: a path, or the label of its issues.
    pub backlog: Option<String>,
    /// The items of its backlog.
    pub items: Vec<ItemSummary>,
    /// How many of a flow's steps have succeeded and failed.
    pub steps: Option<StepCounts>,
    /// The flow's steps that have failed.
    pub failed_steps: Vec<StepSummary>,
    /// The branches with work that the flow did not merge.
    pub unmerged_branches: Vec<String>,
    /// The folders with such work that no branch has.
    pub unmerged_folders: Vec<PathBuf>,
    #[serde(skip)]
    pub(super) own_report: Option<String>,
    /// How many replies there have been.
    pub turns: u64,
    /// The files that differ because of the agent, relative to the workspace.
    pub changed_files: Vec<String>,
    /// The ignored files that differ because of the agent. A folder, with a `/` at its end, stands for many.
    pub changed_ignored: Vec<String>,
    /// The parts of git's own state that differ because of the agent, in words.
    pub changed_git: Vec<String>,
    /// What the user has been warned of.
    pub warnings: Vec<String>,
    /// The changed files on which a check may rest: what looks like a test, and what the check runs.
    pub changed_tests: Vec<String>,
    /// What was found when the goal was last evaluated.
    pub proofs: Vec<Proof>,
    /// What it has spent.
    pub usage: Spent,
    /// `PROVIDER/NAME`.
    pub model: String,
    /// The kind of agent.
    pub role: String,
    /// The folder that holds its files.
    pub workspace: PathBuf,
    /// The folder that the user started it in, which is another if it has a private workspace.
    pub origin: PathBuf,
    /// The first message.
    pub task: String,
    /// When it began, in milliseconds since 1970.
    pub started: u64,
    /// How it ended, if it has.
    #[serde(skip)]
    pub ending: Option<Ending>,
}

/// How a flow's steps have ended.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StepCounts {
    /// How many have succeeded.
    pub ok: usize,
    /// How many have failed.
    pub failed: usize,
}

impl std::fmt::Display for StepCounts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ok, {} failed", self.ok, self.failed)
    }
}

/// Tokens and cost, as the provider counted them.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Spent {
    /// Tokens in prompts, cached ones included.
    pub input_tokens: u64,
    /// The input tokens that were read from a cache.
    pub cached_tokens: u64,
    /// Tokens in replies, reasoning included.
    pub output_tokens: u64,
    /// The cost, if the price of every call is known.
    pub cost_usd: Option<Usd>,
    /// An upper bound for calls whose usage was never reported. It counts against the limits too.
    pub unconfirmed_tokens: u64,
    #[serde(skip)]
    pub(super) unconfirmed_cost: Usd,
    /// How many outside agents did not say how many tokens they used. Theirs are not in these counts.
    pub unreported_agents: u64,
}

impl Summary {
    pub(crate) fn new(header: &RunHeader, state: &State, live: bool) -> Self {
        let ending = state.ending().cloned();
        let steps = state.steps();
        let failed_steps = Vec::from_iter(steps.ended().filter(|step| step.status.is_some()).cloned());
        let failed = failed_steps.len();
        Self {
            steps: state.flow().map(|_| StepCounts { ok: steps.ended().count() - failed, failed }),
            failed_steps,
            backlog: header.flags.work.begun.as_ref().map(|begun| begun.source.location()),
            items: ItemSummary::all(state, live),
            paused: state.pause().filter(|_| live).cloned(),
            unmerged_branches: steps.branches().into(),
            unmerged_folders: steps.folders().into(),
            id: header.id.clone(),
            status: match &ending {
                Some(ending) => RunStatus::Ended(ending.status),
                None if live => RunStatus::Running,
                None => RunStatus::Interrupted,
            },
            reason: ending
                .as_ref()
                .and_then(|ending| ending.reason.clone().or_else(|| why_no_evidence(ending, state))),
            evidence: ending.as_ref().map_or(Evidence::None, |ending| ending.evidence),
            result: ending.as_ref().and_then(|ending| ending.result.clone()),
            value: match (ending.as_ref().and_then(|ending| ending.result.clone()), state.returned()) {
                (Some(_), Some((value, _))) => value.clone(),
                (answer, _) => answer.into(),
            },
            flow: state.flow().map(Into::into),
            questions: state.inquiries().iter().map(|(_, inquiry)| inquiry.clone()).collect(),
            branch: match header.isolation {
                // The first release made the branch when the run began, and did not record it.
                None => (header.flags.worktree == Some(true)).then(|| format!("bogie/{}", header.id)),
                Some(_) => state.branch().map(Into::into),
            },
            own_report: state.returned().and_then(|(_, report)| report).map(Into::into),
            turns: state.turns(),
            changed_files: Vec::new(),
            changed_ignored: Vec::new(),
            changed_git: Vec::new(),
            warnings: state.warnings().into(),
            changed_tests: Vec::new(),
            proofs: state.evaluation().map(|evaluation| evaluation.proofs.clone()).unwrap_or_default(),
            usage: state.spend().into(),
            model: header.flags.model.clone().unwrap_or_default(),
            role: header.flags.role.clone().unwrap_or_default(),
            workspace: header.workspace.clone(),
            origin: header.origin().into(),
            task: header.task.clone(),
            started: header.started,
            ending,
        }
    }

    /// Why a person should look at the run, if one should.
    pub fn needs_attention(&self) -> Option<String> {
        let mut items = self.items.iter().filter_map(|each| Some((&each.item.title, each.needs_person()?)));
        let of_items = items.next().map(|(title, why)| match items.count() {
            0 => format!("{title}: {why}"),
            more => format!("{} items need you, such as {title}: {why}", more + 1),
        });
        match self.status {
            RunStatus::Interrupted => Some("its process died".into()),
            RunStatus::Running | RunStatus::Ended(Status::Complete | Status::Cancelled) => of_items,
            RunStatus::Ended(Status::Blocked) => of_items.or(self.reason.clone()),
            RunStatus::Ended(_) => self.reason.clone(),
        }
    }

    pub(crate) fn list_changes(&mut self, home: &Home, state: &State) -> Result<()> {
        self.changed_files = workspace::changed_files(home, state.checkpoints())?;
        let other = workspace::other_changes(home, state.checkpoints())?;
        self.changed_ignored = other.ignored;
        self.changed_git = other.git;
        let checks = || self.proofs.iter().filter(|proof| proof.by == Evidence::Check);
        self.changed_tests = self
            .changed_files
            .iter()
            .filter(|path| is_test(path) || checks().any(|check| decides(path, &check.subject)))
            .cloned()
            .collect();
        Ok(())
    }
}

/// Why a run that is complete has no evidence, if its checks passed.
fn why_no_evidence(ending: &Ending, state: &State) -> Option<String> {
    let evaluation = state.evaluation().filter(|_| state.evaluated() && ending.evidence == Evidence::None)?;
    let check = evaluation.proofs.first().filter(|check| check.passed && !check.reason.is_empty())?;
    Some(format!("{}, so it is no evidence", check.reason))
}

/// Whether the file at `path` is what `check` runs: the recipes of one of its programs, or a script.
fn decides(path: &str, check: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path).to_lowercase();
    let readers: &[&str] = match &*name {
        "makefile" | "gnumakefile" => &["make"],
        "justfile" => &["just"],
        "package.json" => &["npm", "pnpm", "yarn", "bun"],
        "tox.ini" => &["tox"],
        "noxfile.py" => &["nox"],
        _ => &[],
    };
    let words: Vec<_> = check.split([' ', ';', '&', '|', '(', ')', '\n']).collect();
    let is_run =
        |word: &str| word.strip_prefix("./") == Some(path) || (word == path && name.ends_with(".sh"));
    words.into_iter().any(|word| readers.contains(&word) || is_run(word))
}

impl From<Spend> for Spent {
    fn from(spend: Spend) -> Self {
        Self {
            input_tokens: spend.usage.input_tokens,
            cached_tokens: spend.usage.cached_tokens,
            output_tokens: spend.usage.output_tokens,
            cost_usd: spend.cost(),
            unconfirmed_tokens: spend.unconfirmed.tokens,
            unconfirmed_cost: spend.unconfirmed.cost,
            unreported_agents: spend.unreported,
        }
    }
}

impl Spent {
    /// The cost, or the tokens if that is unknown.
    pub fn brief(&self) -> String {
        let tokens = self.input_tokens.saturating_add(self.output_tokens);
        self.cost_usd.map_or_else(|| format!("{tokens} tokens"), |cost| cost.to_string())
    }
}

impl std::fmt::Display for Spent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.unreported_agents > 0 && self.input_tokens == 0 && self.output_tokens == 0 {
            write!(f, "tokens unknown, ")?;
        } else {
            write!(
                f,
                "{} tokens in ({}% from the cache), {} out, ",
                self.input_tokens,
                self.cached_tokens.saturating_mul(100) / self.input_tokens.max(1),
                self.output_tokens
            )?;
            if self.unreported_agents > 0 {
                write!(f, "an unknown number by outside agents, ")?;
            }
        }
        match self.cost_usd {
            Some(cost) => write!(f, "{cost}")?,
            None => write!(f, "cost unknown")?,
        }
        match self.unconfirmed_tokens {
            0 if self.unconfirmed_cost == Usd::default() => Ok(()),
            0 => write!(f, "; {} is charged for what was not reported", self.unconfirmed_cost),
            tokens if self.unconfirmed_cost == Usd::default() => {
                write!(f, "; up to {tokens} more tokens were not reported")
            }
            tokens => write!(f, "; up to {tokens} more tokens ({}) were not reported", self.unconfirmed_cost),
        }
    }
}
