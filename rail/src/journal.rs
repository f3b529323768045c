//! The one reader of journals. A journal has a JSON record on each line, and a crash may have torn any of them.

use std::io::{self, BufRead};

use crate::{Event, Record};

/// The name of the journal in the folder of a run or of one of its agents.
pub const JOURNAL_FILE: &str = "journal.jsonl";
/// The version of the records that this build writes, and the newest that it reads.
pub const JOURNAL_FORMAT: u32 = 1;
const RECORD_START: &[u8] = b"{\"at\":";
/// How many places in a damaged line are tried as the start of a whole record.
const RECOVERY_TRIES: usize = 8;

/// Why a journal cannot be read at all.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum JournalError {
    /// The file could not be read.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// A newer Bogie wrote the journal, in this format.
    #[error("it has format {0} and this Bogie reads up to {JOURNAL_FORMAT}; upgrade Bogie")]
    NewerFormat(u32),
}

/// Yields the records of a journal, and skips the lines that are damaged.
pub struct JournalReader<R> {
    source: R,
    is_growing: bool,
    line: Vec<u8>,
    lines_read: usize,
    bytes_read: u64,
    damaged: Vec<usize>,
}

impl<R: BufRead> JournalReader<R> {
    /// Reads to the end, including a last record that has no line break.
    pub fn new(source: R) -> Self {
        Self {
            source,
            is_growing: false,
            line: Vec::new(),
            lines_read: 0,
            bytes_read: 0,
            damaged: Vec::new(),
        }
    }

    /// Reads a journal that may still be written to, and so stops before a last line that has no line break.
    pub fn growing(source: R) -> Self {
        Self { is_growing: true, ..Self::new(source) }
    }

    /// The bytes of the lines read so far. A later reader can go on from there.
    pub fn bytes_read(&self) -> u64 {
        self.bytes_read
    }

    /// The numbers of the damaged lines so far, counted from 1.
    pub fn damaged(&self) -> &[usize] {
        &self.damaged
    }

    fn next_record(&mut self) -> Result<Option<Record>, JournalError> {
        loop {
            self.line.clear();
            let length = self.source.read_until(b'\n', &mut self.line)?;
            if length == 0 || (self.is_growing && !self.line.ends_with(b"\n")) {
                return Ok(None);
            }
            self.lines_read += 1;
            self.bytes_read += length as u64;
            match self.parse_line() {
                Some(Record { event: Event::Opened { format, .. }, .. }) if format > JOURNAL_FORMAT => {
                    return Err(JournalError::NewerFormat(format));
                }
                Some(record) => return Ok(Some(record)),
                None => {}
            }
        }
    }

    fn parse_line(&mut self) -> Option<Record> {
        let line = &self.line;
        if let Ok(record) = serde_json::from_slice(line) {
            return Some(record);
        }
        if !line.trim_ascii().is_empty() {
            self.damaged.push(self.lines_read);
        }
        // A whole record may follow a torn one on the same line.
        let starts = (0..line.len()).rev().filter(|&start| line[start..].starts_with(RECORD_START));
        starts.take(RECOVERY_TRIES).find_map(|start| serde_json::from_slice(&line[start..]).ok())
    }
}

impl<R: BufRead> Iterator for JournalReader<R> {
    type Item = Result<Record, JournalError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_record().transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RECORD: &str = r#"{"at":1,"type":"warning","text":"w"}"#;

    #[test]
    fn damaged_lines_are_counted_and_a_record_after_a_torn_one_is_kept() {
        let text = format!("{RECORD}\n\nnoise\n{{\"at\":2,\"ty{RECORD}\n{RECORD}");
        let mut reader = JournalReader::new(text.as_bytes());
        assert_eq!(reader.by_ref().map(Result::unwrap).count(), 3);
        assert_eq!(reader.damaged(), [3, 4]);
    }

    #[test]
    fn a_growing_journal_is_read_up_to_its_last_line_break() {
        let text = format!("{RECORD}\n{RECORD}");
        let mut reader = JournalReader::growing(text.as_bytes());
        assert_eq!(reader.by_ref().count(), 1);
        assert_eq!(reader.bytes_read(), RECORD.len() as u64 + 1);
    }
}
