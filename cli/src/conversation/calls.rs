//! What front ends read out of a run's calls.

use std::collections::HashMap;

use bogie_harness::History;
use bogie_rail::{Author, Block, Call, Event, FileChange};
use serde::Deserialize;

const MOST_FILES: usize = 20;

/// A step of the `plan` tool's checklist.
#[derive(Clone, Deserialize)]
pub struct Item {
    pub step: String,
    pub status: Stage,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Pending,
    InProgress,
    Completed,
}

pub fn plan_of(call: &Call) -> Option<Vec<Item>> {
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

/// The latest turn's calls as they really ran, and the files as they were before it.
#[derive(Default)]
pub struct Turn {
    calls: HashMap<String, Call>,
    /// The trees of the last two checkpoints.
    trees: [Option<String>; 2],
}

impl Turn {
    pub fn apply(&mut self, event: &Event) {
        match event {
            Event::Replied { reply, .. } => {
                self.calls =
                    Block::calls(&reply.blocks).map(|call| (call.id.clone(), call.clone())).collect();
            }
            Event::CallStarted { call, name, arguments, .. } => {
                if let Some(call) = self.calls.get_mut(call) {
                    call.name.clone_from(name);
                    arguments.iter().for_each(|arguments| call.arguments.clone_from(arguments));
                }
            }
            Event::Checkpoint(checkpoint) => {
                self.trees = [self.trees[1].take(), Some(checkpoint.tree.clone())]
            }
            _ => {}
        }
    }

    pub fn call(&self, id: &str) -> Option<&Call> {
        self.calls.get(id)
    }

    /// What the agent changed, by any means, if `event` has just recorded that: some files, and how many in all.
    pub fn changes(&self, event: &Event, run: Option<&History>) -> (Vec<FileChange>, usize) {
        match (event, &self.trees, run) {
            (Event::Checkpoint(checkpoint), [Some(from), Some(to)], Some(run))
                if checkpoint.by == Author::Agent =>
            {
                // The user may have deleted the store, and the run is still worth showing.
                run.changes(from, to, MOST_FILES).unwrap_or_default()
            }
            _ => Default::default(),
        }
    }
}
