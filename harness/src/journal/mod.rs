//! The append-only log of one run: a JSON record on each line.
//!
//! A record is with the kernel before `append` returns, so `kill -9` loses nothing. A thread flushes to
//! disk each second, so no turn waits for that. The writer holds a lock on the file, which is how other
//! processes tell a live run from an interrupted one.

pub(crate) mod inbox;
pub(crate) mod partial_reply;

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Once, Weak};
use std::time::{Duration, Instant, SystemTime};

use bogie_rail::{Event, JOURNAL_FILE, JournalError, JournalReader, Record, State};
use parking_lot::Mutex;

use crate::error::{Error, LogFailure, Result};
use crate::home::{Home, make_private};
use crate::secrets::Secrets;

/// How often the file is flushed and its time stamp renewed.
pub(crate) const HEARTBEAT: Duration = Duration::from_secs(1);
/// How long a process may hold a journal after its run has ended.
const CLOSING_TIME: Duration = Duration::from_secs(120);

/// A function that is called with each record as it is written, and with the state that follows from it.
pub(crate) type Observer = Box<dyn Fn(&Record, &State) + Send + Sync>;

/// What a journal holds.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct JournalContents {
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
    /// The handle through which the shared thread flushes a child's journal.
    shared: Option<Arc<File>>,
}

impl Journal {
    /// Locks the journal in `folder`, making it if need be, and reads it.
    pub fn open(folder: &Path) -> Result<(Self, JournalContents)> {
        Self::open_after(folder, State::default())
    }

    /// Like [`open`](Self::open), for a journal that goes on from `state`. Both block the thread.
    pub fn open_after(folder: &Path, mut state: State) -> Result<(Self, JournalContents)> {
        let path = folder.join(JOURNAL_FILE);
        let options = OpenOptions::new().read(true).append(true).create(true).open(&path);
        let file = options.map_err(Error::at(&path))?;
        lock(&file, folder)?;
        let contents = read(folder)?;
        if !contents.records.is_empty() {
            partial_reply::remove_leftover(folder);
        }
        for record in &contents.records {
            state.apply(&record.event);
        }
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

    /// Keeps every other process from taking up the journal in `folder`, until the file is dropped.
    pub fn lock(folder: &Path) -> Result<File> {
        let file = File::open(folder.join(JOURNAL_FILE)).map_err(Error::at(folder))?;
        lock(&file, folder).map(|()| file)
    }

    /// Readies the journal for a run: records are redacted and shown, and the heartbeat starts.
    pub fn attach(&mut self, secrets: Secrets, observer: Observer) -> Result<()> {
        let file = self.file.try_clone().map_err(Error::at(&self.path))?;
        let (alive, closed) = mpsc::channel();
        let thread = std::thread::spawn(move || {
            while closed.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                // A disk that fails here fails the next append too, which ends the run.
                file.sync_data()
                    .and_then(|()| file.set_modified(SystemTime::now()))
                    .or_log("to flush a journal");
            }
        });
        secrets.recall(&self.state());
        self.secrets = secrets;
        self.observer = observer;
        self.flusher = Some((alive, thread));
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
                    for file in files.iter().filter_map(Weak::upgrade) {
                        file.sync_data().or_log("to flush a journal");
                    }
                }
            });
        });
        // Opened anew, so that the thread never holds the lock.
        let file = Arc::new(File::open(&self.path).map_err(Error::at(&self.path))?);
        open().push(Arc::downgrade(&file));
        secrets.recall(&self.state());
        self.secrets = secrets;
        self.observer = observer;
        self.shared = Some(file);
        Ok(())
    }

    /// When the last writer was last known to be alive.
    pub fn last_heartbeat(&self) -> Result<SystemTime> {
        self.file.metadata().and_then(|metadata| metadata.modified()).map_err(Error::at(&self.path))
    }

    /// `text` as a record would store it.
    pub fn redact(&self, text: &str) -> String {
        self.secrets.redact_text(text)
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
    pub fn show(&self, mut event: Event) {
        if let Event::Progress { text } | Event::Warning { text } = &mut event {
            *text = self.redact(text);
        }
        (self.observer)(&Record::new(now(), event), &self.state());
    }

    /// Returns the record as a later reader will get it.
    fn write(&self, record: Record) -> io::Result<Record> {
        let (json, record) = self.secrets.redact_record(record)?;
        let separator: &[u8] = if self.is_torn()? { b"\n" } else { b"" };
        (&self.file).write_all(&[separator, &json, b"\n"].concat())?;
        Ok(record)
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
            thread.join().map_err(|_| "it panicked").or_log("to end a journal's flusher");
        }
        if self.shared.is_none() {
            self.file.sync_data().or_log("to flush a journal");
        }
    }
}

/// Takes the journal's lock. It waits for a process whose run has ended, and which still writes the report or notifies.
fn lock(file: &File, folder: &Path) -> Result<()> {
    let began = Instant::now();
    loop {
        // A reader that asks whether the run is live holds the lock for a moment.
        for _ in 0..25 {
            match file.try_lock() {
                Ok(()) => return Ok(()),
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(20)),
                Err(TryLockError::Error(error)) => return Err(Error::at(folder)(error)),
            }
        }
        let state = State::default().after(read_if_any(folder)?.iter().map(|record| &record.event));
        if state.ending().is_none() || began.elapsed() > CLOSING_TIME {
            break;
        }
    }
    let id = folder.file_name().unwrap_or_default().display();
    Err(Error::refused(format!(
        "the run `{id}` is still running; wait for it, or end it with `bogie stop {id}`"
    )))
}

/// Whether `folder` holds a journal.
pub(crate) fn exists(folder: &Path) -> bool {
    folder.join(JOURNAL_FILE).metadata().is_ok_and(|metadata| metadata.len() > 0)
}

/// Whether a process is writing the journal in `folder`.
pub(crate) fn is_live(folder: &Path) -> bool {
    File::open(folder.join(JOURNAL_FILE))
        .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// Reads every record that is whole.
pub(crate) fn read(folder: &Path) -> Result<JournalContents> {
    let path = folder.join(JOURNAL_FILE);
    let mut reader = JournalReader::new(BufReader::new(File::open(&path).map_err(Error::at(&path))?));
    let records = reader.by_ref().collect::<Result<_, _>>().map_err(|error| read_error(&path, error))?;
    Ok(JournalContents { records, damaged: reader.damaged().into() })
}

/// Reads the journal in `folder`, and takes a missing one to be empty.
pub(crate) fn read_if_any(folder: &Path) -> Result<Vec<Record>> {
    if exists(folder) { Ok(read(folder)?.records) } else { Ok(Vec::new()) }
}

/// The error for the journal at `path`. A newer format is a refusal, and anything else a failure.
pub(crate) fn read_error(path: &Path, error: JournalError) -> Error {
    match error {
        JournalError::NewerFormat(_) => Error::in_file(path)(error),
        _ => Error::at(path)(error),
    }
}

/// Makes the folder of a new run, and a name for the run if it has none.
pub(crate) fn new_run(home: &Home, id: Option<&str>) -> Result<(String, PathBuf)> {
    let id = id.map_or_else(|| format!("{:08x}", fastrand::u32(..)), Into::into);
    let folder = home.run(&id)?;
    if exists(&folder) {
        return Err(name_is_taken(&id));
    }
    make_private(&folder)?;
    Ok((id, folder))
}

pub(crate) fn name_is_taken(id: &str) -> Error {
    Error::refused(format!(
        "there is already a run `{id}`; choose another --id, or go on with `bogie resume {id}`"
    ))
}

/// The folder of the agent `name`, which the agent in `folder` started.
pub(crate) fn child_folder(folder: &Path, name: &str) -> PathBuf {
    folder.join("agents").join(name)
}

/// Milliseconds since 1970.
pub(crate) fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as u64)
}
