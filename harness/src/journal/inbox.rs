//! How other processes reach a run: they leave files in its `inbox` folder, which the agent cannot see.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::home::replace_private;

const STOP: &str = "stop";
/// The text of a request to stop that also asks a flow to merge its finished work.
const MERGE_FINISHED: &str = "merge finished";
/// Marks an inbox whose agent will read no more messages.
const CLOSED: &str = "closed";
/// The ending of the file of an [`ItemMessage`], with the version of its format.
const ITEM_SUFFIX: &str = ".item.v1";
const POLL: Duration = Duration::from_millis(100);

/// When a message reaches the agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Delivery {
    /// Before its next model call, to steer the work in hand.
    NextTurn,
    /// When it would otherwise finish.
    AfterAnswer,
}

impl Delivery {
    /// The ending of a message's file name, which also carries the version of its format: plain UTF-8.
    fn suffix(self) -> &'static str {
        match self {
            Self::NextTurn => ".steer.v1",
            Self::AfterAnswer => ".follow.v1",
        }
    }
}

/// A person's reply to a parked item of a backlog.
#[derive(Serialize, Deserialize)]
pub(crate) struct ItemMessage {
    pub key: String,
    /// The revision of the item that they replied to.
    pub revision: u64,
    /// Their answer. Without one, the item is to be tried again.
    pub text: Option<String>,
}

pub(crate) struct Inbox(PathBuf);

impl Inbox {
    pub fn of(run: &Path) -> Self {
        Self(run.join("inbox"))
    }

    /// Queues a message. Returns false, and queues nothing, if the inbox is closed.
    pub fn send(&self, text: &str, delivery: Delivery) -> Result<bool> {
        let _lock = self.lock()?;
        if self.0.join(CLOSED).exists() {
            return Ok(false);
        }
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        self.put(&format!("{time:020}-{}{}", std::process::id(), delivery.suffix()), text)?;
        Ok(true)
    }

    /// Refuses messages from now on. Every message that was accepted is in the folder when this returns.
    pub fn close(&self) -> Result<()> {
        let _lock = self.lock()?;
        std::fs::write(self.0.join(CLOSED), "").map_err(Error::at(&self.0))
    }

    pub fn reopen(&self) -> Result<()> {
        self.remove(CLOSED)
    }

    fn lock(&self) -> Result<File> {
        let lock = || -> io::Result<File> {
            std::fs::create_dir_all(&self.0)?;
            let folder = File::open(&self.0)?;
            folder.lock()?;
            Ok(folder)
        };
        lock().map_err(Error::at(&self.0))
    }

    /// Leaves `message` for the run's present process or its next, in the place of an earlier reply to the same revision.
    pub fn send_to_item(&self, message: &ItemMessage) -> Result<()> {
        let name = format!("{}-{}{ITEM_SUFFIX}", bogie_rail::short_hash(&message.key), message.revision);
        self.put(&name, &serde_json::to_string(message).map_err(Error::failed)?)
    }

    /// The replies to items, each with the name of its file.
    pub fn item_messages(&self) -> Vec<(String, ItemMessage)> {
        let read = |name: String| Some((name.clone(), serde_json::from_str(&self.read(&name).ok()?).ok()?));
        self.names_ending(&[ITEM_SUFFIX]).into_iter().filter_map(read).collect()
    }

    pub fn ask_to_stop(&self, merge_finished: bool) -> Result<()> {
        self.put(STOP, if merge_finished { MERGE_FINISHED } else { "" })
    }

    /// Whether a request to stop has asked for a flow's finished work.
    pub fn wants_finished_work(&self) -> bool {
        self.read(STOP).is_ok_and(|text| text == MERGE_FINISHED)
    }

    fn put(&self, name: &str, text: &str) -> Result<()> {
        std::fs::create_dir_all(&self.0)
            .and_then(|()| replace_private(&self.0, name, text))
            .map_err(Error::at(&self.0))
    }

    /// The names of the queued messages, in the order in which they were sent.
    pub fn names(&self) -> Vec<String> {
        self.names_ending(&[Delivery::NextTurn, Delivery::AfterAnswer].map(Delivery::suffix))
    }

    fn names_ending(&self, suffixes: &[&str]) -> Vec<String> {
        let entries = std::fs::read_dir(&self.0).into_iter().flatten().flatten();
        let is_message = |name: &String| suffixes.iter().any(|suffix| name.ends_with(suffix));
        let mut names: Vec<_> =
            entries.filter_map(|entry| entry.file_name().into_string().ok()).filter(is_message).collect();
        names.sort();
        names
    }

    /// The name, delivery and text of each queued message, in the order in which they were sent.
    pub fn messages(&self) -> Result<Vec<(String, Delivery, String)>> {
        let mut messages = Vec::new();
        for name in self.names() {
            let is_steering = name.ends_with(Delivery::NextTurn.suffix());
            let delivery = if is_steering { Delivery::NextTurn } else { Delivery::AfterAnswer };
            match self.read(&name) {
                Ok(text) => messages.push((name, delivery, text)),
                Err(error) if self.0.join(&name).exists() => return Err(error),
                // Another process has taken the message since the folder was listed.
                Err(_) => {}
            }
        }
        Ok(messages)
    }

    fn read(&self, name: &str) -> Result<String> {
        let path = self.0.join(name);
        std::fs::read_to_string(&path).map_err(Error::at(&path))
    }

    /// The name and text of the oldest message of this kind.
    pub fn peek(&self, delivery: Delivery) -> Result<Option<(String, String)>> {
        let oldest = self.messages()?.into_iter().find(|(_, kind, _)| *kind == delivery);
        Ok(oldest.map(|(name, _, text)| (name, text)))
    }

    /// Calls `keep`, and then removes the message `name`. Returns false, and does neither, if the message is gone. So
    /// when the agent delivers a message just as a person withdraws it, exactly one of them succeeds.
    pub fn take(&self, name: &str, keep: impl FnOnce() -> Result<()>) -> Result<bool> {
        let _lock = self.lock()?;
        if !self.0.join(name).exists() {
            return Ok(false);
        }
        keep()?;
        self.remove(name).map(|()| true)
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        match std::fs::remove_file(self.0.join(name)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(Error::at(&self.0)(error)),
            _ => Ok(()),
        }
    }

    /// Drops a request to stop that was meant for an earlier process.
    pub fn forget_stop(&self) -> Result<()> {
        self.remove(STOP)
    }

    pub async fn stopped(&self) {
        while !self.0.join(STOP).exists() {
            tokio::time::sleep(POLL).await;
        }
    }
}
