//! An index of all stored runs, whichever process started them. Only the new part of a running run's journal
//! is read at each scan.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use bogie_harness::{History, Home, RunStatus, Summary, Tail};
use bogie_rail::{State, Status};

use super::run_view::{JournalStamp, RunOverview};

pub struct RunIndex {
    home: Home,
    rows: BTreeMap<String, IndexRow>,
    /// A counter that grows with each change. It starts at the current time, so that it also grows across a
    /// restart of the server.
    revision: u64,
    scanned: Option<Instant>,
}

struct IndexRow {
    revision: u64,
    stamp: Option<JournalStamp>,
    /// The journal's reader, kept only while the run is live because it holds the agent's whole context.
    tail: Option<Tail>,
    entry: RunEntry,
}

/// What the index knows about one run.
pub enum RunEntry {
    Read(Box<RunOverview>),
    Unreadable(String),
    Removed,
}

impl RunIndex {
    pub fn new(home: Home) -> Self {
        let revision = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
        Self { home, rows: BTreeMap::new(), revision, scanned: None }
    }

    /// Scans for changes, and returns the runs, newest first.
    pub fn runs(&mut self) -> Vec<&RunOverview> {
        self.scan();
        let runs = self.rows.values().filter_map(|row| match &row.entry {
            RunEntry::Read(run) => Some(&**run),
            _ => None,
        });
        let mut runs: Vec<_> = runs.collect();
        runs.sort_by_key(|run| std::cmp::Reverse(run.summary.started));
        runs
    }

    /// Returns the id of each run that the last scan could not read, with the cause.
    pub fn unreadable(&self) -> impl Iterator<Item = (&str, &str)> {
        self.rows.iter().filter_map(|(id, row)| match &row.entry {
            RunEntry::Unreadable(cause) => Some((&**id, &**cause)),
            _ => None,
        })
    }

    /// Returns the runs that changed after `revision`, in the order of their changes. It scans first unless
    /// the last scan is younger than `age`.
    pub fn since(&mut self, revision: u64, age: Duration) -> Vec<(u64, &str, &RunEntry)> {
        if self.scanned.is_none_or(|scanned| scanned.elapsed() >= age) {
            self.scan();
        }
        let changed = self.rows.iter().filter(|(_, row)| row.revision > revision || revision > self.revision);
        let mut changed: Vec<_> = changed.map(|(id, row)| (row.revision, &**id, &row.entry)).collect();
        changed.sort_by_key(|(revision, ..)| *revision);
        changed
    }

    fn scan(&mut self) {
        let mut found: BTreeMap<_, _> =
            History::all(&self.home).into_iter().map(|run| (run.id().to_owned(), run)).collect();
        for id in found.keys() {
            let unread = IndexRow { revision: 0, stamp: None, tail: None, entry: RunEntry::Removed };
            self.rows.entry(id.clone()).or_insert(unread);
        }
        for (id, row) in &mut self.rows {
            if row.update(found.remove(id)) {
                self.revision += 1;
                row.revision = self.revision;
            }
        }
        self.scanned = Some(Instant::now());
    }
}

impl IndexRow {
    /// Returns whether anything has changed.
    fn update(&mut self, run: Option<History>) -> bool {
        let stamp = run.as_ref().and_then(JournalStamp::of);
        let before = self.stamp;
        self.stamp = stamp;
        let (Some(run), Some(stamp)) = (run, stamp) else {
            self.tail = None;
            self.entry = RunEntry::Removed;
            return before.is_some();
        };
        // A process that dies writes no record, so check that a live run still is, even if its journal is
        // unchanged.
        if before == Some(stamp) && (self.tail.is_none() || run.is_live()) {
            return false;
        }
        // What a run keeps for lists lacks only the questions, which need its state.
        let has_no_question = |run: &Summary| {
            matches!(run.status, RunStatus::Ended(status) if status != Status::Waiting && status != Status::Cancelled)
                && run.questions.is_empty()
        };
        if let Some(summary) =
            (before.is_none() && !run.is_live()).then(|| run.glance().ok()).flatten().filter(has_no_question)
        {
            self.entry = RunEntry::Read(RunOverview::new(run.id().into(), summary, &State::default()).into());
            return true;
        }
        let kept = self.tail.take().filter(|_| before.is_some_and(|before| stamp.continues(before)));
        let mut tail = kept.unwrap_or_else(|| run.tail());
        self.entry = match tail.catch_up(|_| ()) {
            Ok(summary) => {
                let run = RunOverview::new(tail.history().id().into(), summary, tail.state());
                self.tail = run.is_running().then_some(tail);
                RunEntry::Read(run.into())
            }
            Err(error) => RunEntry::Unreadable(error.to_string()),
        };
        true
    }
}
