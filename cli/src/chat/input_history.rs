//! Earlier messages, which the arrow keys bring back.

use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;

use bogie_harness::{Home, without_keys};

/// The history's file in the data folder. Each line is a message, as a JSON string.
const FILE: &str = "messages-v1.jsonl";
const MAX_ENTRIES: usize = 1000;
/// A longer message is not saved in the history's file; only its run's journal keeps it.
const MAX_BYTES: usize = 16 << 10;

pub struct InputHistory {
    file: PathBuf,
    /// The messages, the latest first.
    entries: Vec<String>,
    /// The index of the entry in the editor, and the draft that it replaced.
    shown: Option<(usize, String)>,
}

impl InputHistory {
    pub fn load(home: &Home) -> Self {
        let file = home.data().join(FILE);
        let text = std::fs::read_to_string(&file).unwrap_or_else(|error| {
            tracing::debug!(%error, file = %file.display(), "cannot read the history of messages");
            String::new()
        });
        let entries = text.lines().rev().filter_map(|line| serde_json::from_str(line).ok());
        Self { entries: entries.take(MAX_ENTRIES).collect(), shown: None, file }
    }

    pub fn add(&mut self, message: &str) -> std::io::Result<()> {
        let message = without_keys(message);
        self.shown = None;
        if self.entries.first() == Some(&message) {
            return Ok(());
        }
        self.entries.insert(0, message.clone());
        if message.len() > MAX_BYTES {
            return Ok(());
        }
        std::fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(self.file.parent().unwrap_or(&self.file))?;
        let mut file = std::fs::File::options().append(true).create(true).mode(0o600).open(&self.file)?;
        file.write_all(format!("{}\n", serde_json::Value::from(message)).as_bytes())
    }

    pub fn older(&mut self, typed: String) -> Option<String> {
        let next = self.shown.as_ref().map_or(0, |(at, _)| at + 1);
        let entry = self.entries.get(next)?.clone();
        self.shown.get_or_insert((0, typed)).0 = next;
        Some(entry)
    }

    pub fn newer(&mut self) -> Option<String> {
        let (at, typed) = self.shown.take()?;
        let Some(next) = at.checked_sub(1) else { return Some(typed) };
        self.shown = Some((next, typed));
        Some(self.entries[next].clone())
    }
}
