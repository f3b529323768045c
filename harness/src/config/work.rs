//! The `[work]` table: how a backlog is worked off.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use bogie_rail::Usd;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The `[work]` table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct WorkSettings {
    /// The most items that are worked on at once; 4 by default.
    pub jobs: Option<NonZeroUsize>,
    /// A flow that does each item. By default, one agent does.
    pub flow: Option<String>,
    /// The branch on which items land through a merge queue. By default, each item gets its own branch.
    pub into: Option<String>,
    /// The most US dollars that one item may cost; by default, a share of what the run has left.
    pub item_cost: Option<Usd>,
    /// Whether finished branches are pushed and get draft pull requests; off by default.
    pub pr: Option<bool>,
    /// Whether to stop once the plan's backlog is written; off by default.
    pub plan_only: Option<bool>,
    /// The most changes that the merge queue tests together; 8 by default.
    pub batch: Option<NonZeroUsize>,
    /// How often an audit may add items to a plan; 2 by default.
    pub audits: Option<usize>,
    /// Your own copy of the built-in flow `work`, to run instead of it.
    pub scheduler: Option<String>,
    /// What the run began with. Only a journal sets this.
    #[schemars(skip)]
    pub(crate) begun: Option<BegunBacklog>,
}

/// Where the items of a backlog come from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum BacklogSource {
    /// A Markdown task list, or a folder of specifications.
    Path(PathBuf),
    /// The open issues on GitHub that have this label.
    Issues(String),
    /// A specification that a planner splits into items.
    Plan(PathBuf),
}

/// What a run keeps of its backlog for its later processes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct BegunBacklog {
    pub source: BacklogSource,
    /// The user's branch that the last process started from.
    pub branch: Option<String>,
}

impl BacklogSource {
    /// The file or folder with the items. A plan's lies beside its specification.
    pub(crate) fn items_path(&self) -> Option<PathBuf> {
        match self {
            Self::Path(path) => Some(path.clone()),
            Self::Plan(spec) => Some(spec.with_extension("backlog.md")),
            Self::Issues(_) => None,
        }
    }

    /// The path of the items, or the label of the issues.
    pub(crate) fn location(&self) -> String {
        match self {
            Self::Issues(label) => label.clone(),
            _ => self.items_path().unwrap_or_default().display().to_string(),
        }
    }
}

impl std::fmt::Display for BacklogSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Path(path) => write!(f, "the backlog {}", path.file_name().unwrap_or_default().display()),
            Self::Plan(spec) => write!(f, "the plan for {}", spec.file_name().unwrap_or_default().display()),
            Self::Issues(label) => write!(f, "the issues labelled {label}"),
        }
    }
}

impl WorkSettings {
    pub(super) fn over(self, below: Self) -> Self {
        Self {
            jobs: self.jobs.or(below.jobs),
            flow: self.flow.or(below.flow),
            into: self.into.or(below.into),
            item_cost: self.item_cost.or(below.item_cost),
            pr: self.pr.or(below.pr),
            plan_only: self.plan_only.or(below.plan_only),
            batch: self.batch.or(below.batch),
            audits: self.audits.or(below.audits),
            scheduler: self.scheduler.or(below.scheduler),
            begun: self.begun.or(below.begun),
        }
    }
}
