//! The items of a backlog, as a flow records them.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Evidence, Finding, Inquiry, Proof, short_hash};

/// Where one item of a backlog stands. Each record of an item replaces the one before.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Item {
    /// Identifies the item. The spend of the flow's attempts of this name is the item's.
    pub key: String,
    /// Its name for people.
    pub title: String,
    /// How far it has got.
    pub status: ItemStatus,
    /// Why it is not complete.
    pub reason: Option<String>,
    /// What needs a person although the item is complete, such as a push that failed.
    pub warning: Option<String>,
    /// The question of a step that waits for a person.
    pub question: Option<OpenQuestion>,
    /// What its agent said of the change.
    pub summary: Option<String>,
    /// What its success rests on.
    pub evidence: Evidence,
    /// What its checks and its judge last found.
    pub proofs: Vec<Proof>,
    /// What it changed.
    pub change: Option<ItemChange>,
    /// The branch that has its work.
    pub branch: Option<String>,
    /// The commit that has its work.
    pub commit: Option<String>,
    /// The address of its pull request.
    pub pull_request: Option<String>,
    /// Whatever else the flow needs in order to go on with it.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub state: Value,
}

/// How far an item has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ItemStatus {
    /// It waits for its turn.
    #[default]
    Pending,
    /// An agent works on it.
    Running,
    /// Its change waits to land.
    Queued,
    /// It needs a person.
    Parked,
    /// It is done.
    Complete,
    /// It was ticked or removed in the backlog before it was done.
    Dropped,
}

/// The question at which a step of an attempt has stopped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OpenQuestion {
    /// The step.
    pub step: String,
    /// What it asks.
    #[serde(flatten)]
    pub inquiry: Inquiry,
}

/// The difference between two snapshots of an item's workspace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct ItemChange {
    /// The tree that the workspace began with, in Bogie's own store.
    pub from: String,
    /// The tree that it ended with.
    pub to: String,
    /// How many files differ.
    pub files: usize,
    /// How many lines were added.
    pub added: usize,
    /// How many lines were removed.
    pub removed: usize,
}

impl ItemStatus {
    /// The name in JSON and on screen.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Queued => "queued",
            Self::Parked => "parked",
            Self::Complete => "complete",
            Self::Dropped => "dropped",
        }
    }
}

impl Item {
    /// One finding for all of its checks: a failure or an altered check if there is one, and else the strongest.
    pub fn finding(&self) -> Option<Finding> {
        let order = [Finding::Failing, Finding::Altered, Finding::Proven, Finding::Unproven];
        order.into_iter().find(|finding| self.proofs.iter().any(|proof| proof.finding == Some(*finding)))
    }
}

impl std::fmt::Display for ItemChange {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { files, added, removed, .. } = self;
        write!(f, "{files} file{} +{added} -{removed}", if *files == 1 { "" } else { "s" })
    }
}

/// The latest record of an item.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RecordedItem {
    /// The item.
    pub item: Arc<Item>,
    /// How often it has been recorded. An answer holds only for the revision that the person saw.
    pub revision: u64,
}

impl RecordedItem {
    pub(crate) fn update(items: &mut Vec<Self>, item: &Arc<Item>) {
        match items.iter_mut().find(|known| known.item.key == item.key) {
            Some(known) => *known = Self { item: item.clone(), revision: known.revision + 1 },
            None => items.push(Self { item: item.clone(), revision: 1 }),
        }
    }
}

/// Names one attempt of a flow: steps that are replayed apart from all others. Their ids hold this name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AttemptId(String);

impl AttemptId {
    /// The attempt with this `number` at the work called `name`.
    pub fn new(name: &str, number: u64) -> Self {
        Self(format!("{}r{number}", Self::hash_of(name)))
    }

    /// What the attempts at the work called `name` have in common.
    pub fn hash_of(name: &str) -> String {
        format!("{:.10}", short_hash(name))
    }

    /// The attempt that a step belongs to, given the step's id or key.
    pub fn of_step(step: &str) -> Option<Self> {
        Some(Self(step.split_once('_')?.1.split('-').next()?.into()))
    }

    /// The [hash](Self::hash_of) of its name.
    pub fn hash(&self) -> &str {
        self.0.split('r').next().unwrap_or_default()
    }

    /// The key of a step that has `key` within this attempt.
    pub fn step_key(&self, key: &str) -> String {
        format!("{key}_{}", self.0)
    }
}
