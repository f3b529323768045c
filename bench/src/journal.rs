//! Reads the journal of a Bogie run, which another process may still be writing.

use std::fs::File;
use std::io::{self, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bogie_rail::{Event, JOURNAL_FILE, JournalError, JournalReader, Record, State, Status};

/// What a run has recorded so far.
#[derive(Default)]
pub(crate) struct Journal {
    folder: PathBuf,
    offset: u64,
    last_at: Option<u64>,
    last_failure: Option<String>,
    /// True from a failed request until the next that follows from it.
    is_retrying: bool,
    /// True if the provider has refused a prompt as too long since the last reply.
    pub has_overflowed: bool,
    pub state: State,
    /// How long the run has been running, without the gaps between an interruption and a resume, and without its
    /// waits for a provider.
    pub active: Duration,
}

impl Journal {
    /// Reads the journal in a run's folder, and calls `each` on every record. A missing journal is empty.
    pub fn read(folder: &Path, each: impl FnMut(&Record)) -> Self {
        let mut journal = Self { folder: folder.into(), ..Self::default() };
        journal.catch_up(each);
        journal
    }

    /// Reads the records that were appended since the last call.
    pub fn catch_up(&mut self, each: impl FnMut(&Record)) {
        match self.read_new_records(each) {
            Err(JournalError::Io(error)) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => tracing::warn!(%error, run = %self.folder.display(), "cannot read the journal"),
            Ok(()) => {}
        }
    }

    fn read_new_records(&mut self, mut each: impl FnMut(&Record)) -> Result<(), JournalError> {
        let mut file = BufReader::new(File::open(self.folder.join(JOURNAL_FILE))?);
        let start = file.seek(SeekFrom::Start(self.offset))?;
        let mut reader = JournalReader::growing(file);
        while let Some(record) = reader.next().transpose()? {
            self.offset = start + reader.bytes_read();
            self.apply(&record);
            each(&record);
        }
        Ok(())
    }

    fn apply(&mut self, record: &Record) {
        let was_waiting = self.is_waiting();
        self.state.apply(&record.event);
        let since =
            self.last_at.replace(record.at).map(|last| Duration::from_millis(record.at.saturating_sub(last)));
        self.is_retrying = matches!(record.event, Event::RequestFailed { retry_in_ms: Some(_), .. });
        match &record.event {
            Event::Opened { .. } => {
                self.last_failure = None;
                return;
            }
            Event::RequestFailed { reason, .. } => self.last_failure = Some(reason.clone()),
            Event::Requested { .. } => self.last_failure = None,
            Event::Overflowed => self.has_overflowed = true,
            Event::Replied { .. } => self.has_overflowed = false,
            _ => {}
        }
        self.active += since.filter(|_| !was_waiting).unwrap_or_default();
    }

    /// Whether the run waits for a provider.
    pub fn is_waiting(&self) -> bool {
        self.is_retrying || self.state.pause().is_some()
    }

    /// Whether there is a run to resume.
    pub fn has_begun(&self) -> bool {
        self.state.user_messages() > 0
    }

    /// The folders of the agents that the run started.
    pub fn agents(&self) -> Vec<PathBuf> {
        let entries = std::fs::read_dir(self.folder.join("agents")).into_iter().flatten().flatten();
        let mut folders: Vec<_> = entries.map(|entry| entry.path()).collect();
        folders.sort();
        folders
    }

    /// The provider's error, if one made this agent or one of its descendants fail.
    pub fn provider_failure(&self) -> Option<String> {
        let failed = self.state.ending().is_some_and(|ending| ending.status == Status::Failed);
        let own = self.last_failure.clone().filter(|_| failed);
        own.or_else(|| self.agents().iter().find_map(|agent| Self::read(agent, |_| {}).provider_failure()))
    }
}
