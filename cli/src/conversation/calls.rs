//! Reads plans, commands and file changes out of a run's tool calls, for the chat and for editors.

use std::collections::HashMap;

use bogie_harness::History;
use bogie_rail::{Author, Block, Call, Event, FileChange};
use serde::Deserialize;

const MAX_FILES: usize = 20;

/// A step of the `plan` tool's checklist.
#[derive(Clone, Deserialize)]
pub struct PlanItem {
    pub step: String,
    pub status: PlanStatus,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PlanStatus {
    Pending,
    InProgress,
    Completed,
}

pub fn plan_of(call: &Call) -> Option<Vec<PlanItem>> {
    Vec::deserialize(call.parsed().ok().filter(|_| call.name == "plan")?.get("plan")?).ok()
}

pub fn command_of(call: &Call) -> Option<String> {
    Some(call.parsed().ok().filter(|_| call.name == "bash")?.get("command")?.as_str()?.into())
}

pub fn is_text(change: &FileChange) -> bool {
    change.before.iter().chain(&change.after).all(|bytes| !bytes.contains(&0))
}

pub fn is_edit(call: &Call) -> bool {
    matches!(&*call.name, "write" | "edit" | "apply_patch")
}

/// Tracks the latest turn's calls, as rails rewrote them, and the checkpoints before and after that turn.
#[derive(Default)]
pub struct TurnTracker {
    calls: HashMap<String, Call>,
    /// The git tree of the checkpoint before the latest.
    previous_tree: Option<String>,
    /// The git tree of the latest checkpoint.
    latest_tree: Option<String>,
}

impl TurnTracker {
    pub fn apply(&mut self, event: &Event) {
        match event {
            Event::Replied { reply, .. } => {
                self.calls =
                    Block::calls(&reply.blocks).map(|call| (call.id.clone(), call.clone())).collect();
            }
            Event::CallStarted { call, name, arguments, .. } => {
                if let Some(call) = self.calls.get_mut(call) {
                    call.name.clone_from(name);
                    if let Some(arguments) = arguments {
                        call.arguments.clone_from(arguments);
                    }
                }
            }
            Event::Checkpoint(checkpoint) => {
                self.previous_tree = self.latest_tree.take();
                self.latest_tree = Some(checkpoint.tree.clone());
            }
            _ => {}
        }
    }

    pub fn call(&self, id: &str) -> Option<&Call> {
        self.calls.get(id)
    }

    /// If `event` is a checkpoint of the agent's changes, made by any tool, returns up to [`MAX_FILES`] of
    /// the changed files and the number of changed files in all.
    pub fn changes(&self, event: &Event, run: Option<&History>) -> (Vec<FileChange>, usize) {
        match (event, &self.previous_tree, &self.latest_tree, run) {
            (Event::Checkpoint(checkpoint), Some(from), Some(to), Some(run))
                if checkpoint.by == Author::Agent =>
            {
                // Ignore an error: the user may have deleted the checkpoint store, and the run is still worth
                // showing.
                run.changes(from, to, MAX_FILES).unwrap_or_default()
            }
            _ => Default::default(),
        }
    }
}
