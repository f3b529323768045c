//! Every run at a glance, whoever started it. A journal is read again only where it has grown.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use bogie_harness::{History, Home, Tail};

use super::story::{Mark, Run};

pub struct Board {
    home: Home,
    rows: BTreeMap<String, Row>,
    /// Grows with each change. It begins at the time, so that it has grown after a restart too.
    revision: u64,
    scanned: Option<Instant>,
}

struct Row {
    revision: u64,
    mark: Option<Mark>,
    /// Kept only while the run is live: it holds the agent's whole context.
    tail: Option<Tail>,
    standing: Standing,
}

pub enum Standing {
    Read(Box<Run>),
    Unreadable(String),
    Removed,
}

impl Board {
    pub fn new(home: Home) -> Self {
        let revision = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
        Self { home, rows: BTreeMap::new(), revision, scanned: None }
    }

    /// The runs as they are now, newest first.
    pub fn runs(&mut self) -> Vec<&Run> {
        self.scan();
        let runs = self.rows.values().filter_map(|row| match &row.standing {
            Standing::Read(run) => Some(&**run),
            _ => None,
        });
        let mut runs: Vec<_> = runs.collect();
        runs.sort_by_key(|run| std::cmp::Reverse(run.summary.started));
        runs
    }

    /// Each run that could not be read at the last look, and why.
    pub fn faults(&self) -> impl Iterator<Item = (&str, &str)> {
        self.rows.iter().filter_map(|(id, row)| match &row.standing {
            Standing::Unreadable(cause) => Some((&**id, &**cause)),
            _ => None,
        })
    }

    /// The runs that have changed after `revision`, in order, as they were at most `age` ago.
    pub fn since(&mut self, revision: u64, age: Duration) -> Vec<(u64, &str, &Standing)> {
        if self.scanned.is_none_or(|scanned| scanned.elapsed() >= age) {
            self.scan();
        }
        let changed = self.rows.iter().filter(|(_, row)| row.revision > revision || revision > self.revision);
        let mut changed: Vec<_> = changed.map(|(id, row)| (row.revision, &**id, &row.standing)).collect();
        changed.sort_by_key(|(revision, ..)| *revision);
        changed
    }

    fn scan(&mut self) {
        let mut found: BTreeMap<_, _> =
            History::all(&self.home).into_iter().map(|run| (run.id().to_owned(), run)).collect();
        for id in found.keys() {
            let unread = Row { revision: 0, mark: None, tail: None, standing: Standing::Removed };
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

impl Row {
    /// Returns whether anything has changed.
    fn update(&mut self, run: Option<History>) -> bool {
        let (mark, before) = (run.as_ref().and_then(Mark::of), self.mark);
        self.mark = mark;
        let (Some(run), Some(mark)) = (run, mark) else {
            (self.tail, self.standing) = (None, Standing::Removed);
            return before.is_some();
        };
        // A process that dies writes nothing, so a live run is asked again.
        if before == Some(mark) && (self.tail.is_none() || run.is_live()) {
            return false;
        }
        let kept = self.tail.take().filter(|_| before.is_some_and(|before| mark.continues(before)));
        let mut tail = kept.unwrap_or_else(|| run.tail());
        self.standing = match tail.catch_up(|_| ()) {
            Ok(summary) => {
                let run = Run::new(tail.history().id().into(), summary, tail.state());
                self.tail = run.is_running().then_some(tail);
                Standing::Read(run.into())
            }
            Err(error) => Standing::Unreadable(error.to_string()),
        };
        true
    }
}
