//! The append-only log of one run: a JSON record on each line.
//!
//! A record is with the kernel before `append` returns, so `kill -9` loses nothing. A thread flushes to
//! disk each second, so no turn waits for that. The writer holds a lock on the file, which is how other
//! processes tell a live run from an interrupted one.

use std::borrow::Cow;
use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Once, Weak};
use std::time::{Duration, SystemTime};

use bogie_rail::{Event, Record, State};
use bstr::ByteSlice;
use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::secrets::Secrets;

/// The version of the records that this build writes, and the newest that it reads.
pub(crate) const FORMAT: u32 = 1;
/// How often the file is flushed and its time stamp renewed.
pub(crate) const HEARTBEAT: Duration = Duration::from_secs(1);
pub(crate) const FILE: &str = "journal.jsonl";
const RECORD_START: &str = "{\"at\":";

/// Is shown each record as it is written, with the state that follows from it.
pub(crate) type Observer = Box<dyn Fn(&Record, &State) + Send + Sync>;

/// What a journal holds.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Contents {
    /// Its records, oldest first.
    pub records: Vec<Record>,
    /// The numbers of the lines that could not be read.
    pub damaged: Vec<usize>,
}

/// The one writer of a journal.
pub(crate) struct Journal {
    path: PathBuf,
    file: File,
    state: Mutex<Arc<State>>,
    secrets: Secrets,
    observer: Observer,
    flusher: Option<(mpsc::Sender<()>, std::thread::JoinHandle<()>)>,
    /// Marks a journal as one that the shared thread flushes.
    shared: Option<Arc<File>>,
}

impl Journal {
    /// Locks the journal in `folder`, making it if need be, and reads it.
    pub fn open(folder: &Path) -> Result<(Self, Contents)> {
        Self::open_after(folder, State::default())
    }

    /// The same, for a journal that goes on from `state`.
    pub fn open_after(folder: &Path, mut state: State) -> Result<(Self, Contents)> {
        let path = folder.join(FILE);
        let options = OpenOptions::new().read(true).append(true).create(true).open(&path);
        let file = options.map_err(Error::at(&path))?;
        lock(&file, folder)?;
        let contents = read(folder)?;
        contents.records.iter().for_each(|record| state.apply(&record.event));
        let journal = Self {
            path,
            file,
            state: Mutex::new(Arc::new(state)),
            secrets: Secrets::default(),
            observer: Box::new(|_, _| ()),
            flusher: None,
            shared: None,
        };
        Ok((journal, contents))
    }

    /// Readies it for a run: records are redacted and shown, and the heartbeat starts.
    pub fn attach(&mut self, secrets: Secrets, observer: Observer) -> Result<()> {
        let file = self.file.try_clone().map_err(Error::at(&self.path))?;
        let (alive, closed) = mpsc::channel();
        let thread = std::thread::spawn(move || {
            while closed.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                // A disk that fails here fails the next append too, which ends the run.
                let _ = file.sync_data().and_then(|()| file.set_modified(SystemTime::now()));
            }
        });
        (self.secrets, self.observer, self.flusher) = (secrets, observer, Some((alive, thread)));
        Ok(())
    }

    /// As [`attach`](Self::attach), for one of a run's many agents. One thread flushes them all, and closing
    /// one does not wait for the disk: what became of it is in its parent's journal.
    pub fn attach_child(&mut self, secrets: Secrets, observer: Observer) -> Result<()> {
        static OPEN: Mutex<Vec<Weak<File>>> = Mutex::new(Vec::new());
        static FLUSHER: Once = Once::new();
        let open = || OPEN.lock();
        FLUSHER.call_once(|| {
            std::thread::spawn(move || {
                loop {
                    std::thread::sleep(HEARTBEAT);
                    open().retain(|file| file.strong_count() > 0);
                    let files = open().clone();
                    files.iter().filter_map(Weak::upgrade).for_each(|file| drop(file.sync_data()));
                }
            });
        });
        // Opened anew, so that the thread never holds the lock.
        let file = Arc::new(File::open(&self.path).map_err(Error::at(&self.path))?);
        open().push(Arc::downgrade(&file));
        (self.secrets, self.observer, self.shared) = (secrets, observer, Some(file));
        Ok(())
    }

    /// When the last writer was last known to be alive.
    pub fn last_heartbeat(&self) -> Result<SystemTime> {
        self.file.metadata().and_then(|metadata| metadata.modified()).map_err(Error::at(&self.path))
    }

    /// `text` as a record would store it.
    pub fn redact(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.secrets.redact(text.as_bytes())).into()
    }

    /// The state after the last record.
    pub fn state(&self) -> Arc<State> {
        self.state.lock().clone()
    }

    /// Stores `event`, then applies it, then shows it.
    pub fn append(&self, event: Event) -> Result<()> {
        self.copy(Record::new(now(), event))
    }

    /// Appends a record that keeps its own time.
    pub fn copy(&self, record: Record) -> Result<()> {
        let record = self.write(record).map_err(Error::at(&self.path))?;
        let mut state = self.state.lock();
        Arc::make_mut(&mut state).apply(&record.event);
        (self.observer)(&record, &state);
        Ok(())
    }

    /// Shows `event` without storing it.
    pub fn show(&self, event: Event) {
        (self.observer)(&Record::new(now(), event), &self.state());
    }

    /// Returns the record as a later reader will get it.
    fn write(&self, record: Record) -> io::Result<Record> {
        let json = serde_json::to_vec(&record)?;
        let redacted = self.secrets.redact(&json);
        let separator: &[u8] = if self.is_torn()? { b"\n" } else { b"" };
        (&self.file).write_all(&[separator, &redacted, b"\n"].concat())?;
        Ok(if let Cow::Owned(redacted) = redacted { serde_json::from_slice(&redacted)? } else { record })
    }

    fn is_torn(&self) -> io::Result<bool> {
        let Some(last) = self.file.metadata()?.len().checked_sub(1) else { return Ok(false) };
        let mut byte = [0];
        self.file.read_exact_at(&mut byte, last)?;
        Ok(byte != *b"\n")
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        if let Some((alive, thread)) = self.flusher.take() {
            drop(alive);
            let _ = thread.join();
        }
        if self.shared.is_none() {
            let _ = self.file.sync_data();
        }
    }
}

fn lock(file: &File, folder: &Path) -> Result<()> {
    // A reader that asks whether the run is live holds the lock for a moment.
    for _ in 0..25 {
        match file.try_lock() {
            Ok(()) => return Ok(()),
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(20)),
            Err(TryLockError::Error(error)) => return Err(Error::at(folder)(error)),
        }
    }
    let id = folder.file_name().unwrap_or_default().display();
    Err(Error::refused(format!(
        "the run `{id}` is still running; wait for it, or end it with `bogie stop {id}`"
    )))
}

/// Whether `folder` holds a journal.
pub(crate) fn exists(folder: &Path) -> bool {
    folder.join(FILE).metadata().is_ok_and(|metadata| metadata.len() > 0)
}

/// Whether a process is writing the journal in `folder`.
pub(crate) fn is_live(folder: &Path) -> bool {
    File::open(folder.join(FILE))
        .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// Reads every record that is whole.
pub(crate) fn read(folder: &Path) -> Result<Contents> {
    let path = folder.join(FILE);
    let mut contents = Contents::default();
    let lines = BufReader::new(File::open(&path).map_err(Error::at(&path))?).split(b'\n');
    for (index, line) in lines.enumerate() {
        let line = line.map_err(Error::at(&path))?;
        let record = parse(&path, &line, || contents.damaged.push(index + 1))?;
        contents.records.extend(record);
    }
    Ok(contents)
}

/// The record on one line of the journal at `path`. It calls `damaged` if the line holds anything else.
pub(crate) fn parse(path: &Path, line: &[u8], damaged: impl FnOnce()) -> Result<Option<Record>> {
    let record = serde_json::from_slice::<Record>(line).ok().or_else(|| {
        (!line.trim_ascii().is_empty()).then(damaged);
        // A whole record may follow a torn one on the same line.
        line.rfind_iter(RECORD_START).take(8).find_map(|start| serde_json::from_slice(&line[start..]).ok())
    });
    if let Some(Record { event: Event::Opened { format, .. }, .. }) = &record
        && *format > FORMAT
    {
        let cause = format!("it has format {format} and this Bogie reads up to {FORMAT}; upgrade Bogie");
        return Err(Error::in_file(path)(cause));
    }
    Ok(record)
}

/// Milliseconds since 1970.
pub(crate) fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as u64)
}
