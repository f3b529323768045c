//! The log that the members of a team share.

use std::collections::BTreeSet;

use serde_json::Value;
use tokio::sync::watch;

use crate::RailResult;

/// One member's access to its team's log, which the flow's journal stores.
pub trait Team: Send + Sync {
    /// What the others call this member.
    fn member(&self) -> &str;

    /// The log as it is now, and a way to wait until it changes.
    fn log(&self) -> watch::Receiver<TeamLog>;

    /// Appends what `decide` returns, if anything. The log cannot change between the decision and the append.
    fn post(&self, decide: &mut dyn FnMut(&TeamLog) -> RailResult<Option<Value>>) -> RailResult<()>;
}

/// What a team's members have done.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TeamLog {
    /// The entries, oldest first. They are only ever appended to.
    pub entries: Vec<TeamEntry>,
    /// The members whose agents are at work in this process.
    pub present: BTreeSet<String>,
}

/// One thing that a member did.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum TeamEntry {
    /// A member posted something, in a form that its rail chose.
    Posted {
        /// The member.
        member: String,
        /// What it posted.
        post: Value,
    },
    /// A member's step is over, and no later process will go on with it.
    Left {
        /// The member.
        member: String,
    },
}
