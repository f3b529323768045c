//! What a flow's journal records. Each of its agents has a journal of its own.

use std::path::PathBuf;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Amount, Item};

/// Something that happened in a flow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
pub enum FlowEvent {
    /// The run is of a flow.
    Began {
        /// Its name for people.
        name: String,
        /// Its file, or the name of a built-in flow.
        source: String,
        /// What it was given.
        args: Value,
        /// Decides all of its random numbers.
        seed: u64,
    },
    /// A step is about to be done, or taken up again.
    Started {
        /// A hash of its inputs, its place among equal steps, and how often it has had to run again.
        step: String,
        /// `agent`, `flow`, `exec`, `merge`, `git` or `human`.
        kind: String,
        /// Its name for people.
        label: String,
        /// The phase that it belongs to, if any.
        phase: String,
    },
    /// Comes before a command's `Started`, and says that the command does not run until `Launched`. In a journal
    /// without it, a command may have run from `Started` on.
    Pending {
        /// The step.
        step: String,
    },
    /// A step's command was admitted and is about to run.
    Launched {
        /// The step.
        step: String,
    },
    /// A step is done, well or badly.
    Ended {
        /// The step.
        step: String,
        /// What the flow was given.
        outcome: Value,
        /// What it spent.
        spent: Amount,
        /// What the flow's clock shows from here on, in milliseconds since 1970.
        clock: u64,
    },
    /// The answer of a step that has ended does not fit its schema.
    Rejected {
        /// The step.
        step: String,
        /// What is wrong with it.
        reason: String,
        /// True if the agent is not asked again.
        is_last: bool,
    },
    /// The flow was given the outcomes that an earlier process recorded, in this order.
    Replayed {
        /// The steps.
        steps: Vec<String>,
    },
    /// A step waits for a person.
    Asked {
        /// The step.
        step: String,
        /// What it asks.
        inquiry: Inquiry,
    },
    /// A step of an attempt has stopped at a question or at its budget, and goes on when the attempt is made again.
    /// Or the run was abandoned at the step's question, which a resumed run asks again.
    Suspended {
        /// The step.
        step: String,
        /// The question, or the limit.
        reason: String,
    },
    /// A person answered a step's latest question.
    Answered {
        /// The step.
        step: String,
        /// The answer.
        value: Value,
    },
    /// What a step is doing. It is shown and not stored.
    Doing {
        /// The step.
        step: String,
        /// What.
        text: String,
    },
    /// A step may change the workspace.
    Writes {
        /// The step.
        step: String,
    },
    /// Steps are under way that may change the workspace before its next checkpoint.
    Acting,
    /// A worktree was made.
    Branched {
        /// Its name.
        worktree: String,
        /// The tree that it began with.
        tree: String,
    },
    /// A worktree was made as a clean checkout.
    CheckedOut {
        /// Its name.
        worktree: String,
        /// The commit.
        commit: String,
        /// The tree that it began with.
        tree: String,
    },
    /// Commits of the user's repository hold all that a worktree has.
    Kept {
        /// Its name.
        worktree: String,
        /// Its tree at that time.
        tree: String,
    },
    /// A step has ended in a worktree.
    Worked {
        /// Its name.
        worktree: String,
        /// Its tree at that time.
        tree: String,
    },
    /// A merge is about to change the workspace. If a crash leaves it half made, it is taken back.
    Merging {
        /// The workspace's tree.
        before: String,
        /// The tree that it is to have. The same tree as `before` says that the merge before this record was given up.
        after: String,
    },
    /// A worktree's changes are in the workspace.
    Merged {
        /// Its name.
        worktree: String,
        /// Its tree at that time.
        tree: String,
    },
    /// The last merge of a worktree was made because a limit ended the flow. A later process takes it back.
    Salvaged {
        /// Its name.
        worktree: String,
    },
    /// The flow has ended without merging a worktree's changes.
    Unmerged {
        /// The branch that has them, if one was made.
        branch: Option<String>,
        /// The worktree's folder, if it has work that no branch does.
        folder: Option<PathBuf>,
    },
    /// A member of a team changed its board or sent a message.
    Posted {
        /// The team.
        team: String,
        /// The member.
        member: String,
        /// The step in which it did so.
        step: String,
        /// What it did.
        post: Value,
    },
    /// The step of a team's member is over, and no later process will go on with it.
    Left {
        /// The team.
        team: String,
        /// The member.
        member: String,
        /// The step.
        step: String,
    },
    /// An item of the flow's backlog stands thus from now on.
    Item {
        /// The item.
        item: Arc<Item>,
    },
    /// The flow stored a value for its later processes.
    Remembered {
        /// The value.
        value: Value,
    },
    /// The flow said something to the user.
    Logged {
        /// What.
        text: String,
    },
    /// The flow gave its result.
    Returned {
        /// The result.
        value: Value,
        /// The result for a terminal.
        text: String,
        /// Its own part of the report, in Markdown.
        report: Option<String>,
    },
}

impl FlowEvent {
    /// What the flow `name` is asked to do with `args`, in words.
    pub fn task(name: &str, args: &Value) -> String {
        match args["task"].as_str() {
            Some(task) => task.into(),
            None if args.as_object().is_some_and(|args| args.is_empty()) => name.into(),
            None => format!("{name} {args}"),
        }
    }
}

/// A question for a person, and the answers that it takes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Inquiry {
    /// The question.
    pub text: String,
    /// The only answers, unless there are none.
    pub options: Vec<String>,
    /// The JSON Schema that the answer must fit.
    pub schema: Option<Value>,
    /// Whether it is answered with `accept`, `reject` or comments.
    pub gate: bool,
    /// True for a gate at which comments end the flow, because it has no round left or nothing to revise.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub last_round: bool,
    /// The id of the call, if a policy asks about one.
    pub call: Option<String>,
}

impl Inquiry {
    /// A question that takes any words.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }
}
