//! What a run's journal says, in the shapes that people read it in.

mod clock;
mod course;
mod findings;
mod run;
mod steps;
mod transcript;

use std::collections::{BTreeMap, btree_map};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::SystemTime;

use bogie_harness::{Error, History, Tail, without_keys};
use bogie_rail::Event;

pub use clock::{Clock, now};
pub use course::{Course, Point};
pub use findings::{Diagnostics, Origin, Ruled};
pub use run::{Question, Run};
pub use steps::{Step, Steps};
pub use transcript::{Call, Entry, Ruling, Said, Transcript};

/// Which file a journal is, and how long. A run can be deleted, and another started under its name.
#[derive(Clone, Copy, PartialEq)]
pub struct Mark {
    /// Its inode and its birth, or where that is not kept the time of its first record.
    file: (u64, Option<SystemTime>),
    length: u64,
}

impl Mark {
    pub fn of(run: &History) -> Option<Self> {
        let file = run.metadata().ok()?;
        let first = || run.cursor(0).and_then(|mut cursor| cursor.read(1)).ok()?.pop();
        let begun = || first().map(|(_, record)| bogie_rail::Record::time(record.at));
        Some(Self { file: (file.ino(), file.created().ok().or_else(begun)), length: file.len() })
    }

    pub fn continues(self, earlier: Self) -> bool {
        self.file == earlier.file && self.length >= earlier.length
    }
}

/// One agent or flow, as far as its journal has been read.
pub struct Story {
    /// What it is found by.
    pub address: String,
    pub transcript: Transcript,
    pub steps: Steps,
    pub course: Course,
    pub clock: Clock,
    /// When the last record was written.
    pub updated: u64,
    /// Whether a model call has been sent and has no outcome yet.
    pub is_asking: bool,
    /// A benchmark's own copy of the changes, which outlasts the workspace.
    pub graded_patch: Option<PathBuf>,
    tail: Tail,
    mark: Option<Mark>,
    run: Option<Run>,
    /// The changes, and after how many checkpoints they were worked out.
    changes: Option<(usize, Changes)>,
    agents: BTreeMap<String, Story>,
}

#[derive(Clone, Default)]
pub struct Changes {
    pub patch: Vec<u8>,
    /// Changed files that were too large to keep.
    pub omitted: Vec<PathBuf>,
}

impl Story {
    pub fn new(history: History, address: String) -> Self {
        Self {
            address,
            transcript: Transcript::default(),
            steps: Steps::default(),
            course: Course::default(),
            clock: Clock::default(),
            updated: 0,
            is_asking: false,
            graded_patch: None,
            mark: Mark::of(&history),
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
        Mark::of(self.history()).zip(self.mark).is_some_and(|(now, before)| now.continues(before))
    }

    pub fn catch_up(&mut self) -> Result<(), Error> {
        let mark = Mark::of(self.history());
        if mark == self.mark && self.run.as_ref().is_some_and(|run| !run.is_running()) {
            return Ok(());
        }
        let summary = self.tail.catch_up(|record| {
            self.transcript.apply(record);
            self.steps.apply(record);
            self.course.apply(record, self.transcript.turns);
            self.clock.apply(record);
            self.updated = record.at;
            self.is_asking = matches!(record.event, Event::Requested { .. });
        })?;
        let run = Run::new(self.address.clone(), summary, self.tail.state());
        for id in self.steps.delegates() {
            // One that has not written its first record yet is described next time.
            let own = self.agent(&id).and_then(|agent| Ok((agent.run()?.summary.clone(), agent.updated)));
            own.into_iter().for_each(|(summary, updated)| self.steps.describe(&id, &summary, updated));
        }
        if run.is_running() {
            self.clock.tick(now());
        } else {
            self.steps.suspend(self.updated);
        }
        (self.mark, self.run) = (mark, Some(run));
        Ok(())
    }

    /// The run as it was at the last [`catch_up`](Self::catch_up).
    pub fn run(&self) -> Result<&Run, Error> {
        self.run.as_ref().ok_or_else(|| Error::Failed(format!("the run `{}` was not read", self.address)))
    }

    /// The agent with this name, or the start of it, brought up to date.
    pub fn agent(&mut self, name: &str) -> Result<&mut Self, Error> {
        let history = match self.agents.get(name) {
            Some(known) => known.history().clone(),
            None => self.history().agent(name)?,
        };
        let agent = self.adopt(history);
        agent.catch_up().map(|()| agent)
    }

    /// This story and then each below it that can be read, each with its name for people.
    pub fn family(&mut self) -> Vec<(String, &Self)> {
        self.gather();
        let mut family = Vec::new();
        self.list(String::new(), &mut family);
        family
    }

    /// Whether the agent of this step got as far as having a journal.
    pub fn has_agent(&self, step: &str) -> bool {
        self.history().folder().join("agents").join(step).join("journal.jsonl").exists()
    }

    /// Whether it records changes to files.
    pub fn has_checkpoints(&self) -> bool {
        !self.tail.state().checkpoints().is_empty()
    }

    pub fn changes(&mut self) -> Result<Changes, Error> {
        let keyless = |patch: Vec<u8>| {
            let text = String::from_utf8_lossy(&patch);
            Some(without_keys(&text)).filter(|clean| *clean != text).map(String::into_bytes).unwrap_or(patch)
        };
        if let Some(file) = &self.graded_patch {
            return Ok(Changes {
                patch: keyless(std::fs::read(file).unwrap_or_default()),
                omitted: Vec::new(),
            });
        }
        let (count, state) = (self.tail.state().checkpoints().len(), self.tail.state());
        // After a crash, asking for the changes records those of the call that was cut off.
        let is_unsettled = state.acted() && !self.run()?.is_running();
        if is_unsettled || self.changes.as_ref().is_none_or(|(after, _)| *after != count) {
            let patch = self.history().diff()?;
            self.changes = Some((count, Changes { patch: keyless(patch.bytes), omitted: patch.omitted }));
        }
        Ok(self.changes.as_ref().map(|(_, changes)| changes.clone()).unwrap_or_default())
    }

    fn adopt(&mut self, history: History) -> &mut Self {
        match self.agents.entry(history.id().rsplit('/').next().unwrap_or_default().to_owned()) {
            btree_map::Entry::Occupied(known) => known.into_mut(),
            btree_map::Entry::Vacant(place) => {
                let address = format!("{}/{}", self.address, place.key());
                place.insert(Self::new(history, address))
            }
        }
    }

    fn gather(&mut self) {
        for history in self.history().agents() {
            let agent = self.adopt(history);
            if agent.catch_up().is_ok() && !agent.steps.all().is_empty() {
                agent.gather();
            }
        }
    }

    fn list<'a>(&'a self, name: String, family: &mut Vec<(String, &'a Self)>) {
        family.push((name.clone(), self));
        for step in self.steps.all() {
            let Some(agent) = self.agents.get(&step.id).filter(|agent| agent.run.is_some()) else { continue };
            let parts = [&name, &step.phase, &step.label].into_iter().filter(|part| !part.is_empty());
            agent.list(parts.cloned().collect::<Vec<_>>().join(" / "), family);
        }
    }
}
