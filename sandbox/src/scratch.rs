//! The keeper's hold on a scratch folder, and its record of when the last process there ended.
//!
//! A keeper outlives a host that is killed. Whoever comes next waits for its lock on the folder.

use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use rustix::fs::{AtFlags, Mode, OFlags, openat, unlinkat};

/// An empty file, whose time stamp comes from the same clock as those of the files that commands wrote.
const MARKER: &str = "ended";

/// Killing takes milliseconds, unless a process has much memory to free or is waiting for a disk.
const PATIENCE: Duration = Duration::from_secs(10);

/// Sole use of a scratch folder, until every copy of it is dropped.
pub(crate) struct Tenancy(File);

impl Tenancy {
    pub(crate) fn begin(scratch: &Path) -> io::Result<Self> {
        let tenancy = Self(lock(scratch, File::try_lock)?);
        tenancy.clear();
        Ok(tenancy)
    }

    /// To be called when no command is left.
    ///
    /// With the sandbox off, one may have put something in the marker's place or moved the folder. So the
    /// marker is always a new file, in the folder that was locked.
    pub(crate) fn record_end(&self) {
        self.clear();
        let _ = openat(&self.0, MARKER, OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY, Mode::RUSR);
    }

    fn clear(&self) {
        let _ = unlinkat(&self.0, MARKER, AtFlags::empty());
    }
}

pub(crate) fn ended_at(scratch: &Path) -> Option<SystemTime> {
    let _settled = lock(scratch, File::try_lock_shared).ok()?;
    fs::symlink_metadata(scratch.join(MARKER)).ok().filter(fs::Metadata::is_file)?.modified().ok()
}

pub(crate) fn discard(scratch: &Path) {
    // Go's module cache, for one, takes the right to write from its own folders.
    let mut folders = vec![scratch.to_owned()];
    while let Some(folder) = folders.pop() {
        let _ = fs::set_permissions(&folder, Permissions::from_mode(0o700));
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        folders.extend(
            entries
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                .map(|entry| entry.path()),
        );
    }
    let _ = fs::remove_dir_all(scratch);
}

fn lock(scratch: &Path, attempt: fn(&File) -> Result<(), TryLockError>) -> io::Result<File> {
    let (folder, began) = (File::open(scratch)?, Instant::now());
    loop {
        match attempt(&folder) {
            Ok(()) => return Ok(folder),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if began.elapsed() > PATIENCE => {
                return Err(io::Error::new(io::ErrorKind::ResourceBusy, "another sandbox is using it"));
            }
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(2)),
        }
    }
}
