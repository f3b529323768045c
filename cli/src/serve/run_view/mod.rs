//! Folds a run's journal into the data that the dashboard and the API show.

mod active_time;
mod findings;
mod limit;
mod run;
mod steps;
mod transcript;
mod usage_history;

use std::collections::{BTreeMap, btree_map};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::SystemTime;

use bogie_harness::{Error, History, ItemSummary, QueuedMessage, Tail};
use bogie_rail::Event;

pub use active_time::{ActiveTime, now};
pub use findings::{DecisionReport, DiagnosticsNote, FindingOrigin};
pub use run::{Question, RunOverview};
pub use steps::{Step, Steps};
pub use transcript::{Call, EntryKind, PolicyDecision, Transcript, TranscriptEntry, search_phrase};
pub use usage_history::{UsageHistory, UsagePoint};

/// The identity and the length of a journal's file. The identity matters because a run can be deleted, and
/// another started under its name.
#[derive(Clone, Copy, PartialEq)]
pub struct JournalStamp {
    /// The file's inode and creation time. Where the file system keeps no creation time, the first record's
    /// time stands in.
    file: (u64, Option<SystemTime>),
    length: u64,
}

impl JournalStamp {
    pub fn of(run: &History) -> Option<Self> {
        let file = run.metadata().ok()?;
        let first = || run.cursor(0).and_then(|mut cursor| cursor.read(1)).ok()?.pop();
        let begun = || first().map(|(_, record)| bogie_rail::Record::time(record.at));
        Some(Self { file: (file.ino(), file.created().ok().or_else(begun)), length: file.len() })
    }

    /// True if this is the same file as `earlier`, and no shorter.
    pub fn continues(self, earlier: Self) -> bool {
        self.file == earlier.file && self.length >= earlier.length
    }
}

/// The transcript, steps and usage of one agent or flow, as far as its journal has been read.
pub struct RunView {
    /// The run's id or a benchmark's attempt, followed by `/AGENT` for each level below it.
    pub address: String,
    pub transcript: Transcript,
    pub steps: Steps,
    pub usage_history: UsageHistory,
    pub active_time: ActiveTime,
    /// When the last record was written.
    pub updated: u64,
    /// When the model call that has no outcome yet was sent, if there is one.
    pub awaited_reply: Option<u64>,
    /// A benchmark's own copy of the changes, which outlasts the workspace.
    pub graded_patch: Option<PathBuf>,
    tail: Tail,
    stamp: Option<JournalStamp>,
    run: Option<RunOverview>,
    /// The cached changes, and the number of checkpoints when they were computed.
    changes: Option<(usize, Changes)>,
    agents: BTreeMap<String, RunView>,
}

#[derive(Clone, Default)]
pub struct Changes {
    pub patch: Vec<u8>,
    /// Changed files that were too large to keep.
    pub omitted: Vec<PathBuf>,
}

impl RunView {
    pub fn new(history: History, address: String) -> Self {
        Self {
            address,
            transcript: Transcript::default(),
            steps: Steps::default(),
            usage_history: UsageHistory::default(),
            active_time: ActiveTime::default(),
            updated: 0,
            awaited_reply: None,
            graded_patch: None,
            stamp: JournalStamp::of(&history),
            tail: history.tail(),
            run: None,
            changes: None,
            agents: BTreeMap::new(),
        }
    }

    pub fn history(&self) -> &History {
        self.tail.history()
    }

    pub fn is_of_same_file(&self) -> bool {
        JournalStamp::of(self.history()).zip(self.stamp).is_some_and(|(now, before)| now.continues(before))
    }

    pub fn catch_up(&mut self) -> Result<(), Error> {
        let stamp = JournalStamp::of(self.history());
        if stamp == self.stamp && self.run.as_ref().is_some_and(|run| !run.is_running()) {
            return Ok(());
        }
        let summary = self.tail.catch_up(|record| {
            self.transcript.apply(record);
            self.steps.apply(record);
            self.usage_history.apply(record, self.transcript.turns);
            self.active_time.apply(record);
            self.updated = record.at;
            match record.event {
                Event::Requested { .. } => self.awaited_reply = Some(record.at),
                // Agents in the background report these while the call is under way.
                Event::Delegated { .. } | Event::Warning { .. } | Event::Paused(_) | Event::Unpaused => {}
                _ => self.awaited_reply = None,
            }
        })?;
        let run = RunOverview::new(self.address.clone(), summary, self.tail.state());
        for id in self.steps.delegates() {
            // A child agent that has not written its first record yet is described at the next call.
            let own = self.agent(&id).and_then(|agent| Ok((agent.run()?.summary.clone(), agent.updated)));
            if let Ok((summary, updated)) = own {
                self.steps.describe(&id, &summary, updated);
            }
        }
        if run.is_running() {
            self.active_time.tick(now());
        } else {
            self.steps.suspend(self.updated);
        }
        self.stamp = stamp;
        self.run = Some(run);
        Ok(())
    }

    /// The run as it was at the last [`catch_up`](Self::catch_up).
    pub fn run(&self) -> Result<&RunOverview, Error> {
        self.run.as_ref().ok_or_else(|| Error::Failed(format!("the run `{}` was not read", self.address)))
    }

    /// The messages that the agent has not taken yet, oldest first.
    pub fn queued_messages(&self) -> Result<Vec<QueuedMessage>, Error> {
        self.tail.queued_messages(&self.run()?.summary)
    }

    /// Returns the up-to-date view of the child agent whose name is, or begins with, `name`.
    pub fn agent(&mut self, name: &str) -> Result<&mut Self, Error> {
        let history = match self.agents.get(name) {
            Some(known) => known.history().clone(),
            None => self.history().agent(name)?,
        };
        let agent = self.child_view(history);
        agent.catch_up()?;
        Ok(agent)
    }

    /// Returns this view and that of every readable agent below it, each with its display name.
    pub fn with_descendants(&mut self) -> Vec<(String, &Self)> {
        self.load_descendants();
        let mut views = Vec::new();
        self.collect_descendants(String::new(), &mut views);
        views
    }

    /// Whether the agent of this step got as far as having a journal.
    pub fn has_agent(&self, step: &str) -> bool {
        self.history().folder().join("agents").join(step).join(bogie_rail::JOURNAL_FILE).exists()
    }

    /// True if the run records changes to files.
    pub fn has_checkpoints(&self) -> bool {
        !self.tail.state().checkpoints().is_empty()
    }

    pub fn changes(&mut self) -> Result<Changes, Error> {
        if let Some(file) = &self.graded_patch {
            let patch = std::fs::read(file).unwrap_or_else(|error| {
                tracing::debug!(%error, file = %file.display(), "cannot read the graded patch");
                Vec::new()
            });
            return Ok(Changes { patch: self.history().mask_patch(&patch)?, omitted: Vec::new() });
        }
        let count = self.tail.state().checkpoints().len();
        let state = self.tail.state();
        // After a crash the cache may be stale: `diff` then records the changes of the call that was cut off.
        let is_unsettled = state.acted() && !self.run()?.is_running();
        if is_unsettled || self.changes.as_ref().is_none_or(|(after, _)| *after != count) {
            let patch = self.history().diff()?;
            let masked = self.history().mask_patch(&patch.bytes)?;
            self.changes = Some((count, Changes { patch: masked, omitted: patch.omitted }));
        }
        Ok(self.changes.as_ref().map(|(_, changes)| changes.clone()).unwrap_or_default())
    }

    /// The change that one item of the run's backlog made.
    pub fn item_changes(&self, item: &ItemSummary) -> Result<Changes, Error> {
        let patch = self.history().item_diff(item)?;
        Ok(Changes { patch: self.history().mask_patch(&patch.bytes)?, omitted: patch.omitted })
    }

    fn child_view(&mut self, history: History) -> &mut Self {
        match self.agents.entry(history.id().rsplit('/').next().unwrap_or_default().to_owned()) {
            btree_map::Entry::Occupied(known) => known.into_mut(),
            btree_map::Entry::Vacant(slot) => {
                let address = format!("{}/{}", self.address, slot.key());
                slot.insert(Self::new(history, address))
            }
        }
    }

    fn load_descendants(&mut self) {
        for history in self.history().agents() {
            let agent = self.child_view(history);
            if agent.catch_up().is_ok() && !agent.steps.all().is_empty() {
                agent.load_descendants();
            }
        }
    }

    fn collect_descendants<'a>(&'a self, name: String, views: &mut Vec<(String, &'a Self)>) {
        views.push((name.clone(), self));
        for step in self.steps.all() {
            let Some(agent) = self.agents.get(&step.id).filter(|agent| agent.run.is_some()) else { continue };
            let parts = [&name, &step.phase, &step.label].into_iter().filter(|part| !part.is_empty());
            agent.collect_descendants(parts.cloned().collect::<Vec<_>>().join(" / "), views);
        }
    }
}
