//! Shows other processes the words of a reply that is still arriving. The journal gets a reply only when it is whole.
//!
//! A watcher holds a shared lock on the agent's folder. Only while one does, the agent writes the words to a file
//! beside its journal, which it removes when the reply ends. So an instant reply, or one that nobody watches, writes
//! nothing. The agent locks that file, so a file that is not locked was left by a kill, and its reader removes it.

use std::convert::Infallible;
use std::fs::{File, TryLockError};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Journal;
use crate::error::{Error, LogFailure, Result};

/// Holds [`PartialReply::requested`] on its first line, and then the words.
const FILE: &str = "partial-reply";
/// How long words are gathered before they are written.
const WRITE_INTERVAL: Duration = Duration::from_millis(40);
/// How often an agent that has words to show looks for a watcher.
const WATCHER_POLL: Duration = Duration::from_millis(250);

/// The words of a reply so far, with secrets masked.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct PartialReply {
    /// The time of the journal's `Requested` record for this reply.
    pub requested: u64,
    /// The words.
    pub text: String,
}

/// The agent's side, for one request to its model.
pub(crate) struct ReplyWriter<'a> {
    journal: &'a Journal,
    requested: u64,
    unwritten: Mutex<String>,
    has_new_words: Notify,
}

/// The file of a reply. Dropping this removes it.
struct ReplyFile {
    path: PathBuf,
    file: File,
}

impl<'a> ReplyWriter<'a> {
    pub fn new(journal: &'a Journal, requested: u64) -> Self {
        Self { journal, requested, unwritten: Mutex::default(), has_new_words: Notify::new() }
    }

    pub fn push(&self, words: &str) {
        self.unwritten.lock().push_str(words);
        self.has_new_words.notify_one();
    }

    /// Writes the words for watchers until the future is dropped. A failure to do so does not fail the run.
    pub async fn publish(&self) -> Infallible {
        self.write_words().await.or_log("to show a reply as it arrives");
        std::future::pending().await
    }

    async fn write_words(&self) -> io::Result<()> {
        let folder = self.journal.path.parent().unwrap_or(&self.journal.path);
        self.wait_for_words().await;
        while !is_locked(File::open(folder)?.try_lock()) {
            tokio::time::sleep(WATCHER_POLL).await;
        }
        let path = folder.join(FILE);
        let mut reply = ReplyFile { file: File::create(&path)?, path };
        reply.file.lock()?;
        writeln!(reply.file, "{}", self.requested)?;
        loop {
            let words = self.journal.secrets.take_settled_words(&mut self.unwritten.lock());
            reply.file.write_all(words.as_bytes())?;
            self.wait_for_words().await;
        }
    }

    async fn wait_for_words(&self) {
        self.has_new_words.notified().await;
        tokio::time::sleep(WRITE_INTERVAL).await;
    }
}

impl Drop for ReplyFile {
    fn drop(&mut self) {
        std::fs::remove_file(&self.path).or_log("to remove the words of a finished reply");
    }
}

/// The reader's side. The agent shows its replies for as long as this exists.
#[derive(Debug)]
pub struct ReplyWatcher {
    folder: PathBuf,
    _lock: File,
}

impl ReplyWatcher {
    pub(crate) fn new(folder: &Path) -> Result<Self> {
        let lock = File::open(folder).and_then(|lock| lock.lock_shared().map(|()| lock));
        Ok(Self { folder: folder.into(), _lock: lock.map_err(Error::at(folder))? })
    }

    /// The reply that is arriving, if one is.
    pub fn read(&self) -> Option<PartialReply> {
        remove_leftover(&self.folder);
        let mut bytes = Vec::new();
        File::open(self.folder.join(FILE)).ok()?.read_to_end(&mut bytes).ok()?;
        // The read may have ended within a character.
        let (requested, text) = bytes.utf8_chunks().next()?.valid().split_once('\n')?;
        Some(PartialReply { requested: requested.parse().ok()?, text: text.into() })
    }
}

impl Drop for ReplyWatcher {
    fn drop(&mut self) {
        remove_leftover(&self.folder);
    }
}

/// Removes the file of a reply whose agent was killed, if `folder` has one.
pub(super) fn remove_leftover(folder: &Path) {
    let path = folder.join(FILE);
    // A file that is still empty may be one that its agent is about to lock.
    if let Ok(file) = File::open(&path)
        && file.metadata().is_ok_and(|metadata| metadata.len() > 0)
        && !is_locked(file.try_lock_shared())
    {
        // The agent, or another watcher, may have been first.
        let _already_gone = std::fs::remove_file(path);
    }
}

fn is_locked(attempt: std::result::Result<(), TryLockError>) -> bool {
    matches!(attempt, Err(TryLockError::WouldBlock))
}
