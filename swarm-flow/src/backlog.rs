//! The backlog that the user gave the run, as a flow reads it.

use bogie_rail::Usd;
use serde::{Deserialize, Serialize};

/// The backlog as it is now, and what the user asks to be done with it.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Backlog {
    /// Changes whenever `items` or `replies` do.
    pub version: String,
    /// The items that are not ticked, in the user's order.
    pub items: Vec<BacklogItem>,
    /// What people have said about parked items. A reply is listed until its item is next recorded.
    pub replies: Vec<ItemReply>,
    /// The specification that the backlog is to be planned from, if there is one.
    pub spec: Option<String>,
    /// A hash of the specification.
    pub spec_version: Option<String>,
    /// False if the backlog's file has yet to be written.
    pub exists: bool,
    /// The user's flags.
    pub options: BacklogOptions,
}

/// One thing to do.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct BacklogItem {
    /// Identifies the item, wherever it moves in the backlog.
    pub key: String,
    /// Changes whenever the title, the text or the checks do.
    pub version: String,
    /// Its first line.
    pub title: String,
    /// The rest of the task.
    pub text: String,
    /// The item's own checks.
    pub checks: Vec<String>,
    /// The keys of the items that must be complete first.
    pub after: Vec<String>,
    /// The keys of the items whose checks this one makes obsolete.
    pub retires: Vec<String>,
    /// Its number, if it is an issue on GitHub.
    pub issue: Option<u64>,
}

/// A person's answer to a parked item.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ItemReply {
    /// The item's key.
    pub key: String,
    /// The answer. Without one, the item is to be tried again.
    pub text: Option<String>,
}

/// The settings of the run that concern a backlog.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct BacklogOptions {
    /// The most items at once.
    pub jobs: usize,
    /// The most changes that the merge queue tests together.
    pub batch: usize,
    /// How often an audit may add items.
    pub audits: usize,
    /// The flow that does each item, in the place of one agent.
    pub flow: Option<String>,
    /// The branch of the merge queue.
    pub into: Option<String>,
    /// The most that one item may cost.
    pub item_cost: Option<Usd>,
    /// Whether to open pull requests.
    pub pr: bool,
    /// Whether to stop once the plan is written.
    pub plan_only: bool,
    /// The run's checks.
    pub checks: Vec<String>,
    /// The run's goal.
    pub goal: Option<String>,
}

/// An item to add to the backlog's file.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct NewItem {
    /// Its first line.
    pub title: String,
    /// The rest of the task.
    pub text: String,
    /// A command, on one line.
    pub check: String,
    /// The titles of the items that must be complete first.
    pub after: Vec<String>,
}
