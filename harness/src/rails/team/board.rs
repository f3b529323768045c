//! A team's tasks and messages. All agents of a run are in one process, so a lock makes each change atomic.

use std::collections::BTreeSet;

use bogie_rail::clip;
use serde::{Deserialize, Serialize};

const MOST_TASKS: usize = 200;
const MOST_MESSAGES: usize = 2000;

/// One change, as the flow's journal keeps it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub(crate) enum Post {
    Add { id: u64, text: String, after: Vec<u64> },
    Claim { id: u64 },
    Done { id: u64, text: String },
    Release { id: u64 },
    Send { to: String, text: String },
}

struct Job {
    id: u64,
    text: String,
    after: Vec<u64>,
    holder: Option<String>,
    result: Option<String>,
}

#[derive(Default)]
pub(crate) struct Board {
    jobs: Vec<Job>,
    /// From whom, to whom, and what.
    pub messages: Vec<(String, String, String)>,
    /// The members whose agents are at work in this process.
    pub present: BTreeSet<String>,
}

/// What a member that asks for work gets.
pub(super) enum Offer {
    Job(u64),
    /// Tasks remain, behind one that a member who is present holds.
    Later,
    Nothing,
}

impl Board {
    pub fn apply(&mut self, member: &str, post: Post) {
        let (Post::Add { id, .. } | Post::Claim { id } | Post::Done { id, .. } | Post::Release { id }) = post
        else {
            let Post::Send { to, text } = post else { return };
            return self.messages.push((member.into(), to, text));
        };
        match (self.jobs.iter_mut().find(|job| job.id == id), post) {
            (None, Post::Add { id, text, after }) => {
                self.jobs.push(Job { id, text, after, holder: None, result: None })
            }
            (Some(job), Post::Claim { .. }) => job.holder = Some(member.into()),
            (Some(job), Post::Done { text, .. }) => job.result = Some(text),
            (Some(job), Post::Release { .. }) => job.holder = None,
            _ => {}
        }
    }

    fn job(&self, id: u64) -> Result<&Job, String> {
        self.jobs.iter().find(|job| job.id == id).ok_or_else(|| format!("there is no task {id}"))
    }

    /// The id for a task. One with the same text is the same task, so a call that is made again adds nothing.
    /// It can come only after tasks that exist, so there is never a cycle.
    pub(super) fn id_for(&self, text: &str, after: &[u64]) -> Result<u64, String> {
        after.iter().try_for_each(|&id| self.job(id).map(drop))?;
        match self.jobs.iter().find(|job| job.text == text) {
            Some(same) => Ok(same.id),
            None if self.jobs.len() < MOST_TASKS => {
                Ok(self.jobs.iter().map(|job| job.id).max().unwrap_or(0) + 1)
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
        self.jobs
            .iter()
            .find(|job| job.result.is_none() && job.holder.as_deref() == Some(member))
            .map(|job| job.id)
    }

    pub(super) fn expect_own(&self, member: &str, id: u64) -> Result<(), String> {
        (self.job(id)?.holder.as_deref() == Some(member))
            .then_some(())
            .ok_or_else(|| format!("you have not claimed task {id}"))
    }

    pub(super) fn offer(&self, member: &str, wanted: Option<u64>) -> Result<Offer, String> {
        if let Some(holder) = wanted
            .map(|id| self.job(id))
            .transpose()?
            .and_then(|job| job.holder.as_ref())
            .filter(|holder| *holder != member)
        {
            return Err(format!("{holder} has claimed it"));
        }
        let free =
            || self.jobs.iter().filter(|job| job.holder.is_none() && wanted.is_none_or(|id| id == job.id));
        let is_ready = |job: &&Job| {
            job.after.iter().all(|&id| self.job(id).ok().is_none_or(|earlier| earlier.result.is_some()))
        };
        let is_in_hand = |job: &Job| {
            job.result.is_none() && job.holder.as_ref().is_some_and(|holder| self.present.contains(holder))
        };
        Ok(match self.held_by(member).or(free().find(is_ready).map(|job| job.id)) {
            Some(id) => Offer::Job(id),
            None if free().next().is_some() && self.jobs.iter().any(is_in_hand) => Offer::Later,
            None => Offer::Nothing,
        })
    }

    /// A task, with the results of those that it comes after.
    pub(super) fn brief(&self, id: u64) -> Result<String, String> {
        let job = self.job(id)?;
        let earlier = job
            .after
            .iter()
            .filter_map(|&id| Some(format!("\nTask {id} gave: {}", self.job(id).ok()?.result.as_ref()?)));
        Ok(format!("You have task {id}: {}{}", job.text, earlier.collect::<String>()))
    }

    pub(super) fn list(&self) -> String {
        let line = |job: &Job| {
            let state = match (&job.holder, &job.result) {
                (holder, Some(result)) => {
                    format!("done by {}: {}", holder.as_deref().unwrap_or_default(), clip(result, 400))
                }
                (Some(holder), None) => format!("claimed by {holder}"),
                (None, None) if job.after.is_empty() => "open".into(),
                (None, None) => format!("open, after {:?}", job.after),
            };
            format!("{}. {} ({state})", job.id, clip(&job.text, 300))
        };
        if self.jobs.is_empty() {
            "The board is empty.".into()
        } else {
            self.jobs.iter().map(line).collect::<Vec<_>>().join("\n")
        }
    }
}
