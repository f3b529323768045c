//! A team's tasks and messages, folded from the team's log.

use std::collections::BTreeSet;

use bogie_rail::{RailResult, TeamEntry, TeamLog, clip};
use serde::{Deserialize, Serialize};

const MOST_TASKS: usize = 200;
const MOST_MESSAGES: usize = 2000;

/// One change, as the flow's journal keeps it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub(super) enum Post {
    Add { id: u64, text: String, after: Vec<u64> },
    Claim { id: u64 },
    Done { id: u64, text: String },
    Release { id: u64 },
    Send { to: String, text: String },
}

struct Task {
    id: u64,
    text: String,
    after: Vec<u64>,
    holder: Option<String>,
    result: Option<String>,
}

#[derive(Default)]
pub(super) struct Board {
    tasks: Vec<Task>,
    pub messages: Vec<TeamMessage>,
    /// The members whose agents are at work in this process.
    present: BTreeSet<String>,
    /// How many entries of the log have been applied.
    applied: usize,
}

#[derive(PartialEq)]
pub(super) struct TeamMessage {
    pub from: String,
    pub to: String,
    pub text: String,
}

/// What a member that asks for work gets.
pub(super) enum ClaimOutcome {
    Task(u64),
    /// Tasks remain, behind one that a member who is present holds.
    Later,
    Nothing,
}

impl Board {
    /// Applies the entries of `log` that are new.
    pub fn catch_up(&mut self, log: &TeamLog) -> RailResult<()> {
        for entry in &log.entries[self.applied..] {
            match entry {
                TeamEntry::Posted { member, post } => {
                    let post = Post::deserialize(post)
                        .map_err(|error| format!("a post of the team cannot be read: {error}"))?;
                    self.apply(member, post);
                }
                TeamEntry::Left { member } => {
                    if let Some(id) = self.held_by(member) {
                        self.apply(member, Post::Release { id });
                    }
                }
                _ => {}
            }
            self.applied += 1;
        }
        self.present.clone_from(&log.present);
        Ok(())
    }

    fn apply(&mut self, member: &str, post: Post) {
        let mut change = |id: u64, change: &dyn Fn(&mut Task)| {
            if let Some(task) = self.tasks.iter_mut().find(|task| task.id == id) {
                change(task);
            }
        };
        match post {
            Post::Claim { id } => change(id, &|task| task.holder = Some(member.into())),
            Post::Done { id, text } => change(id, &|task| task.result = Some(text.clone())),
            Post::Release { id } => change(id, &|task| task.holder = None),
            Post::Add { id, .. } if self.task(id).is_ok() => {}
            Post::Add { id, text, after } => {
                self.tasks.push(Task { id, text, after, holder: None, result: None })
            }
            Post::Send { to, text } => self.messages.push(TeamMessage { from: member.into(), to, text }),
        }
    }

    fn task(&self, id: u64) -> Result<&Task, String> {
        self.tasks.iter().find(|task| task.id == id).ok_or_else(|| format!("there is no task {id}"))
    }

    /// The id for a new task. A task with the same text keeps its id, so a call that is repeated adds nothing. A task
    /// can come only after tasks that exist, so there is never a cycle.
    pub(super) fn id_for(&self, text: &str, after: &[u64]) -> Result<u64, String> {
        after.iter().try_for_each(|&id| self.task(id).map(drop))?;
        match self.tasks.iter().find(|task| task.text == text) {
            Some(same) => Ok(same.id),
            None if self.tasks.len() < MOST_TASKS => {
                Ok(self.tasks.iter().map(|task| task.id).max().unwrap_or(0) + 1)
            }
            None => Err(format!("a board holds at most {MOST_TASKS} tasks")),
        }
    }

    pub(super) fn may_send(&self) -> Result<(), String> {
        (self.messages.len() < MOST_MESSAGES)
            .then_some(())
            .ok_or_else(|| format!("a team may send at most {MOST_MESSAGES} messages"))
    }

    /// The unfinished task that `member` holds.
    pub(super) fn held_by(&self, member: &str) -> Option<u64> {
        self.tasks
            .iter()
            .find(|task| task.result.is_none() && task.holder.as_deref() == Some(member))
            .map(|task| task.id)
    }

    pub(super) fn expect_own(&self, member: &str, id: u64) -> Result<(), String> {
        (self.task(id)?.holder.as_deref() == Some(member))
            .then_some(())
            .ok_or_else(|| format!("you have not claimed task {id}"))
    }

    pub(super) fn claim_outcome(&self, member: &str, wanted: Option<u64>) -> Result<ClaimOutcome, String> {
        if let Some(holder) = wanted
            .map(|id| self.task(id))
            .transpose()?
            .and_then(|task| task.holder.as_ref())
            .filter(|holder| *holder != member)
        {
            return Err(format!("{holder} has claimed it"));
        }
        let free = || {
            self.tasks.iter().filter(|task| task.holder.is_none() && wanted.is_none_or(|id| id == task.id))
        };
        let is_ready = |task: &&Task| {
            task.after.iter().all(|&id| self.task(id).ok().is_none_or(|earlier| earlier.result.is_some()))
        };
        let is_in_hand = |task: &Task| {
            task.result.is_none() && task.holder.as_ref().is_some_and(|holder| self.present.contains(holder))
        };
        Ok(match self.held_by(member).or(free().find(is_ready).map(|task| task.id)) {
            Some(id) => ClaimOutcome::Task(id),
            None if free().next().is_some() && self.tasks.iter().any(is_in_hand) => ClaimOutcome::Later,
            None => ClaimOutcome::Nothing,
        })
    }

    /// A task, with the results of those that it comes after.
    pub(super) fn brief(&self, id: u64) -> Result<String, String> {
        let task = self.task(id)?;
        let earlier = task
            .after
            .iter()
            .filter_map(|&id| Some(format!("\nTask {id} gave: {}", self.task(id).ok()?.result.as_ref()?)));
        Ok(format!("You have task {id}: {}{}", task.text, earlier.collect::<String>()))
    }

    pub(super) fn list(&self) -> String {
        let line = |task: &Task| {
            let state = match (&task.holder, &task.result) {
                (holder, Some(result)) => {
                    format!("done by {}: {}", holder.as_deref().unwrap_or_default(), clip(result, 400))
                }
                (Some(holder), None) => format!("claimed by {holder}"),
                (None, None) if task.after.is_empty() => "open".into(),
                (None, None) => format!("open, after {:?}", task.after),
            };
            format!("{}. {} ({state})", task.id, clip(&task.text, 300))
        };
        if self.tasks.is_empty() {
            "The board is empty.".into()
        } else {
            self.tasks.iter().map(line).collect::<Vec<_>>().join("\n")
        }
    }
}
