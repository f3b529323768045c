//! A simulated clock for the real binary, so that a test can pass hours in a moment.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, SystemTime};

use serde_json::Value;

use crate::scenario::Scenario;

pub const HOUR: Duration = Duration::from_secs(3600);
const LONGEST_SILENCE: Duration = Duration::from_secs(20);

/// It runs as the real clock does, and jumps ahead when told to.
pub struct Clock {
    file: File,
    ahead: Mutex<Duration>,
}

impl Scenario {
    /// Gives Bogie a clock that skips each wait for a provider, once every agent of the run in `run` is in one.
    pub fn with_clock(self, run: &str) -> (Self, Arc<Clock>) {
        let s = self.file("../clock.c", include_str!("clock.c")).file("../clock", [0; 8]);
        s.sh("cc -Wall -Werror -shared -fPIC -o ../clock.so ../clock.c");
        let [library, file] = ["../clock.so", "../clock"].map(|name| s.path(name).display().to_string());
        let clock = Clock { file: File::options().write(true).open(&file).unwrap(), ahead: Mutex::default() };
        let (clock, run) = (Arc::new(clock), s.path(run));
        let weak = Arc::downgrade(&clock);
        std::thread::spawn(move || skip_waits(&weak, &run));
        (s.env("LD_PRELOAD", &library).env("SIMULATED_CLOCK", &file), clock)
    }
}

impl Clock {
    /// The time that has been skipped.
    pub fn skipped(&self) -> Duration {
        *self.ahead.lock().unwrap()
    }

    pub fn now(&self) -> SystemTime {
        SystemTime::now() + self.skipped()
    }

    pub fn skip(&self, time: Duration) {
        let mut ahead = self.ahead.lock().unwrap();
        *ahead += time;
        self.file.write_all_at(&(ahead.as_nanos() as u64).to_ne_bytes(), 0).unwrap();
    }
}

fn skip_waits(clock: &Weak<Clock>, run: &Path) {
    while let Some(clock) = clock.upgrade() {
        if let Some(wait) = next_try(run).and_then(|due| due.duration_since(clock.now()).ok()) {
            clock.skip(wait);
        }
        drop(clock);
        std::thread::sleep(Duration::from_millis(3));
    }
}

/// When the first of the run's agents asks again, if all that have not ended wait to.
fn next_try(run: &Path) -> Option<SystemTime> {
    let children =
        std::fs::read_dir(run.join("agents")).into_iter().flatten().flatten().map(|entry| entry.path());
    // An agent that found the disk full could not record its ending.
    let is_silent = |folder: &PathBuf| {
        let written = folder.join("journal.jsonl").metadata().and_then(|file| file.modified());
        written.is_ok_and(|written| written.elapsed().unwrap_or_default() > LONGEST_SILENCE)
    };
    let is_at_work = |(is_silent, record): &(bool, Value)| {
        record["type"] != "ended" && (!is_silent || record["type"] == "paused")
    };
    let children = children.map(|folder| (is_silent(&folder), last_record(folder)));
    let mut records = Vec::from_iter(children.filter(is_at_work).map(|(_, record)| record));
    if records.is_empty() {
        records.push(last_record(run.into()));
    }
    let due = |record: &Value| {
        record["until"]
            .as_u64()
            .or(record["retry_in_ms"].as_u64().map(|wait| wait + record["at"].as_u64().unwrap()))
    };
    let earliest = records.iter().map(due).min()??;
    Some(SystemTime::UNIX_EPOCH + Duration::from_millis(earliest))
}

fn last_record(folder: PathBuf) -> Value {
    let read = || {
        let file = File::open(folder.join("journal.jsonl")).ok()?;
        let length = file.metadata().ok()?.len();
        let mut end = vec![0; length.min(2048) as usize];
        file.read_exact_at(&mut end, length.saturating_sub(2048)).ok()?;
        serde_json::from_str(String::from_utf8_lossy(&end).lines().last()?).ok()
    };
    read().unwrap_or_default()
}
