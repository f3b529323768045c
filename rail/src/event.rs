//! The records of a journal. Everything that is known about a run is derived from these.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Amount, Ending, Evaluation, FlowEvent, Image, Output, Prefix, Purpose, Reply, Rewrite, Spend, Usd,
};

/// An event and its time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Record {
    /// Milliseconds since 1970.
    pub at: u64,
    /// What happened.
    #[serde(flatten)]
    pub event: Event,
}

impl Record {
    /// The time that an `at` stands for. One from a damaged file is held below the year 9999, where RFC 3339 ends.
    pub fn time(at: u64) -> SystemTime {
        UNIX_EPOCH + Duration::from_millis(at.min(1 << 47))
    }

    /// `event` at the time `at`.
    pub fn new(at: u64, event: Event) -> Self {
        Self { at, event }
    }
}

/// Something that happened. Intent is recorded before an effect, and the result after it.
///
/// A variant's fields are fixed, because other crates build and match them. New facts get new variants.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// A process took up the run, for the first time or again.
    Opened {
        /// The version of the journal's format from here on.
        format: u32,
        /// The run.
        id: String,
        /// The folder that it works in.
        workspace: PathBuf,
        /// The folder whose `.bogie` configured it, if any did.
        configured_in: Option<PathBuf>,
        /// What a later process needs in order to go on in the same way.
        settings: Value,
    },
    /// The records so far were copied from another run, which paid for them.
    Forked {
        /// That run.
        from: String,
        /// The last turn copied.
        turn: u64,
    },
    /// The run works in a private workspace.
    Isolated {
        /// The user's folder, whose place it takes.
        origin: PathBuf,
        /// The commit that it started from.
        base: String,
        /// The branch that is to get its changes.
        branch: String,
    },
    /// The run's set-up command has succeeded, now or for an earlier run.
    SetUp {
        /// The folder in Bogie's data that holds its result.
        folder: String,
        /// The tree of the files that the user started the run from.
        tree: String,
    },
    /// The changes in the run's private workspace are on a branch of the user's repository.
    Committed {
        /// The branch.
        branch: String,
        /// Its tip.
        commit: String,
    },
    /// Requests begin with this from now on.
    Prefix(Arc<Prefix>),
    /// A person said something.
    User {
        /// Their words.
        text: String,
        /// Names a message that was queued, so that it is delivered only once.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        queued: Option<String>,
    },
    /// A person gave a picture with their last message.
    Attached {
        /// What the picture is called, such as its file.
        name: String,
        /// The picture.
        image: Image,
    },
    /// The harness told the model something.
    Note {
        /// Who said it.
        rail: String,
        /// What was said.
        text: String,
    },
    /// A rail has a note for the model's next turn, if there is one. A `Note` then delivers it.
    NoteQueued {
        /// The rail.
        rail: String,
        /// The note.
        text: String,
    },
    /// A model call is about to be sent.
    Requested {
        /// What it is for.
        purpose: Purpose,
        /// What it is charged if nothing more is heard of it: its prompt, and a reply as long as the cap.
        bound: Amount,
    },
    /// Part of a reply's words. It is shown but never stored.
    Delta {
        /// The part.
        text: String,
    },
    /// A model call succeeded.
    Replied {
        /// What came back.
        #[serde(flatten)]
        reply: Reply,
        /// Its cost, if that is known.
        cost_usd: Option<Usd>,
        /// What it is charged if it reported no usage.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        unconfirmed: Option<Amount>,
    },
    /// A model call that a rail made succeeded. It is no turn, and does not enter the context.
    Consulted {
        /// What came back.
        #[serde(flatten)]
        reply: Reply,
        /// A hash of the question, by which a later process finds the reply.
        #[serde(default, skip_serializing_if = "String::is_empty")]
        question: String,
        /// Its cost, if that is known.
        cost_usd: Option<Usd>,
        /// What it is charged if it reported no usage.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        unconfirmed: Option<Amount>,
    },
    /// An agent that this one started, and which has a journal of its own, has spent more.
    Delegated {
        /// That agent.
        agent: String,
        /// All that it has spent so far.
        spend: Spend,
        /// How many replies it has had.
        turns: u64,
    },
    /// A model call failed.
    RequestFailed {
        /// Why.
        reason: String,
        /// The HTTP status, if that was the failure.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        status: Option<u16>,
        /// The wait before the next attempt, if there is one.
        retry_in_ms: Option<u64>,
        /// What it is charged if the reply had begun.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        unconfirmed: Option<Amount>,
    },
    /// The agent, or one that it started, waits for a provider that keeps failing.
    Paused(Pause),
    /// That wait is over.
    Unpaused,
    /// Another model gives the replies from here on. Earlier reasoning is dropped, since no model takes another's.
    ModelChanged {
        /// The fallback model, or none for the agent's own.
        fallback: Option<String>,
    },
    /// The model has a smaller window than the agent was configured for.
    WindowFound {
        /// Its size.
        tokens: u64,
    },
    /// The provider refused the last turn's request as too long for the model.
    Overflowed,
    /// A guard ruled on a call.
    Decided {
        /// The call's id.
        call: String,
        /// The guard.
        rail: String,
        /// The ruling.
        decision: Decision,
        /// The rule behind it.
        rule: String,
    },
    /// A call needs a person's consent.
    Asked {
        /// The call's id.
        call: String,
        /// What they are asked.
        question: String,
    },
    /// A person settled the open question.
    Answered {
        /// Whether the call may run.
        allow: bool,
        /// Their words.
        text: String,
    },
    /// A tool is about to run.
    CallStarted {
        /// The call's id.
        call: String,
        /// The tool, after any rewrite.
        name: String,
        /// The arguments, if they differ from the model's.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        arguments: Option<String>,
        /// Whether it can change anything.
        acts: bool,
    },
    /// A call has its result.
    CallEnded {
        /// The call's id.
        call: String,
        /// The result.
        output: Output,
    },
    /// A rail changed the context.
    Rewritten {
        /// The rail.
        rail: String,
        /// The change.
        rewrite: Rewrite,
    },
    /// A rail stored its state.
    Remembered {
        /// The rail.
        rail: String,
        /// What it reads back from now on.
        memo: Value,
    },
    /// The workspace's files changed.
    Checkpoint(Checkpoint),
    /// An answer was held against the goal.
    Evaluated(Evaluation),
    /// Something happened in a flow.
    Flow(FlowEvent),
    /// What is under way, while it takes long. It is shown and not stored.
    Progress {
        /// What.
        text: String,
    },
    /// Something that the user should know.
    Warning {
        /// What.
        text: String,
    },
    /// The run stopped.
    Ended(Ending),
}

/// A wait for a provider. Its times are in milliseconds since 1970.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pause {
    /// The last failure.
    pub reason: String,
    /// When the provider is asked again.
    pub until: u64,
    /// When the agent gives up, if the provider has not come back.
    pub deadline: u64,
}

/// A guard's ruling on a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Decision {
    /// It may run.
    Allow,
    /// A person decides.
    Ask,
    /// It may not run.
    Deny,
}

/// The workspace's files at one moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Checkpoint {
    /// The turns finished or under way.
    pub turn: u64,
    /// A git tree in Bogie's own store, of the files that git tracks or would offer to track.
    pub tree: String,
    /// A git tree of all else that an undo restores: ignored files, modes and git's own state.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub extra: Option<String>,
    /// Who made the changes since the checkpoint before.
    pub by: Author,
    /// The files that the agent's file tools named. Any other change may also be one that the user made meanwhile.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub edited: Vec<String>,
    /// Why later changes may be the agent's too, although none of its calls is running.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unsettled: Option<Unsettled>,
}

impl Checkpoint {
    /// `snapshot` as `by` left it in `turn`.
    pub fn new(turn: u64, snapshot: impl Into<Snapshot>, by: Author) -> Self {
        let Snapshot { tree, extra } = snapshot.into();
        Self { turn, tree, extra, by, edited: Vec::new(), unsettled: None }
    }

    /// What the workspace held.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot { tree: self.tree.clone(), extra: self.extra.clone() }
    }

    /// Whether the agent had background jobs.
    pub fn has_jobs(&self) -> bool {
        self.unsettled == Some(Unsettled::Jobs)
    }

    /// Whether this says anything that the checkpoint before it does not.
    pub fn is_news_after(&self, last: Option<&Self>) -> bool {
        last.is_none_or(|last| {
            last.tree != self.tree || last.extra != self.extra || last.unsettled != self.unsettled
        })
    }
}

/// A workspace's files in Bogie's own store, with the fields of a [`Checkpoint`] of the same names.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Snapshot {
    /// The files that git tracks or would offer to track.
    pub tree: String,
    /// All else.
    pub extra: Option<String>,
}

impl From<String> for Snapshot {
    fn from(tree: String) -> Self {
        Self { tree, extra: None }
    }
}

/// Why a checkpoint may lack some of the agent's changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Unsettled {
    /// The agent's background jobs were running.
    Jobs,
    /// The files could not be stored, so the checkpoint repeats the one before it.
    Failed,
}

/// Who changed files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Author {
    /// Anyone, while none of the agent's calls, checks or jobs was running.
    User,
    /// The agent's calls, checks and background jobs.
    Agent,
    /// Bogie, taking back the agent's changes.
    Undo,
}
