//! Follows a journal as it grows. It only reads, so the run never waits for it.

use std::fs::File;
use std::io::{BufReader, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use bogie_rail::{Event, JournalReader, Record, State};

use super::{History, Summary};
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::journal::{self, partial_reply::ReplyWatcher};
use crate::runtime::RunHeader;

/// A place in a journal, from which its later records are read.
#[derive(Debug)]
pub struct Cursor {
    path: PathBuf,
    offset: u64,
}

impl Cursor {
    /// The next whole records, `most` of them at the most. Each comes with the offset of its end, at which
    /// [another cursor](History::cursor) can go on.
    pub fn read(&mut self, most: usize) -> Result<Vec<(u64, Record)>> {
        let mut file = File::open(&self.path).map(BufReader::new).map_err(Error::at(&self.path))?;
        file.seek(SeekFrom::Start(self.offset)).map_err(Error::at(&self.path))?;
        let mut reader = JournalReader::growing(file);
        let mut records = Vec::new();
        while records.len() < most
            && let Some(record) = reader.next()
        {
            records.push((
                self.offset + reader.bytes_read(),
                record.map_err(|error| journal::read_error(&self.path, error))?,
            ));
        }
        self.offset += reader.bytes_read();
        Ok(records)
    }
}

/// A run's state, which is brought up to date without reading any record twice.
#[derive(Debug)]
pub struct Tail {
    history: History,
    cursor: Cursor,
    state: State,
    /// The records that a [`RunHeader`] is made from.
    header_records: Vec<Record>,
}

impl Tail {
    /// Shows `each` the records that are new since the last call, and gives the run without its changed files.
    pub fn catch_up(&mut self, mut each: impl FnMut(&Record)) -> Result<Summary> {
        // Asked first, so that a run that ends just now is not taken for one that died.
        let mut live = self.history.is_live();
        loop {
            let records = self.cursor.read(1024)?;
            if records.is_empty() {
                break;
            }
            for (_, record) in records {
                let is_task = matches!(record.event, Event::User { .. }) && self.state.messages().is_empty();
                self.state.apply(&record.event);
                each(&record);
                if is_task
                    || matches!(
                        record.event,
                        Event::Opened { .. } | Event::Forked { .. } | Event::Isolated { .. }
                    )
                {
                    self.header_records.push(record);
                }
            }
        }
        // Asked again, so that a run that was resumed just now is not taken for one that died either.
        live = live || (self.state.ending().is_none() && self.history.is_live());
        Ok(Summary::new(&RunHeader::of(&self.header_records)?, &self.state, live))
    }

    /// The state after the last record that was read.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// The settings that the run would be resumed with.
    pub fn settings(&self) -> Result<Settings> {
        Ok(self.history.settings(RunHeader::of(&self.header_records)?))
    }

    /// The run that it follows.
    pub fn history(&self) -> &History {
        &self.history
    }
}

impl History {
    /// A cursor at `offset`, which is 0 or the end of a record.
    #[doc(hidden)]
    pub fn cursor(&self, offset: u64) -> Result<Cursor> {
        let path = self.folder.join(bogie_rail::JOURNAL_FILE);
        let (file, mut before) = (File::open(&path).map_err(Error::at(&path))?, [0]);
        if offset > 0 && !(file.read_exact_at(&mut before, offset - 1).is_ok() && before == *b"\n") {
            return Err(Error::refused(format!("no record of the run `{}` ends at {offset}", self.id)));
        }
        Ok(Cursor { path, offset })
    }

    /// Follows the run from its first record.
    #[doc(hidden)]
    pub fn tail(self) -> Tail {
        let cursor = Cursor { path: self.folder.join(bogie_rail::JOURNAL_FILE), offset: 0 };
        Tail { history: self, cursor, state: State::default(), header_records: Vec::new() }
    }

    /// Has the agent show each of its replies as it arrives, until the watcher is dropped.
    #[doc(hidden)]
    pub fn watch_replies(&self) -> Result<ReplyWatcher> {
        ReplyWatcher::new(&self.folder)
    }

    /// The time of the run's last record. A copy of its folder keeps that, unlike the time of its file.
    pub fn last_active(&self) -> Result<std::time::SystemTime> {
        const END_BYTES: u64 = 64 << 10;
        let (path, found) = (self.folder.join(bogie_rail::JOURNAL_FILE), self.metadata()?);
        let mut file = File::open(&path).map_err(Error::at(&path))?;
        file.seek(SeekFrom::Start(found.len().saturating_sub(END_BYTES))).map_err(Error::at(&path))?;
        let last = JournalReader::new(BufReader::new(file)).map_while(Result::ok).last();
        last.map_or_else(|| found.modified().map_err(Error::at(&path)), |record| Ok(Record::time(record.at)))
    }

    /// What the system knows of the journal's file.
    #[doc(hidden)]
    pub fn metadata(&self) -> Result<std::fs::Metadata> {
        self.folder.join(bogie_rail::JOURNAL_FILE).metadata().map_err(Error::at(&self.folder))
    }
}
