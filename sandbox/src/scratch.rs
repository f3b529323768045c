//! The supervisor's lock on a scratch folder, and its record of when the last process there ended.
//!
//! A supervisor outlives a host that is killed. The next user of the folder waits for its lock.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use rustix::fs::{AtFlags, Mode, OFlags, openat, unlinkat};

/// The name of an empty file that records the end. Its time stamp comes from the same clock as those of the
/// files that commands wrote.
const MARKER: &str = "ended";

/// The name of a file with what the supervisor had to say after the host hung up, a notice a line.
const LAST_NOTICES: &str = "notices";

/// How long to wait for the lock. Killing a sandbox takes milliseconds, unless a process has much memory to
/// free or is waiting for a disk.
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

/// An exclusive lock on a scratch folder. It lasts until every process that inherited it has dropped it.
pub(crate) struct ScratchLock(File);

impl ScratchLock {
    pub(crate) fn acquire(scratch: &Path) -> io::Result<Self> {
        let scratch_lock = Self(lock(scratch, File::try_lock)?);
        scratch_lock.clear();
        Ok(scratch_lock)
    }

    /// Creates the marker. To be called when no command is left.
    ///
    /// With the sandbox off, a command may have put something in the marker's place or moved the folder. So
    /// the marker is always a new file, in the folder that was locked.
    pub(crate) fn record_end(&self) {
        self.clear();
        let _ = openat(&self.0, MARKER, OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY, Mode::RUSR);
    }

    pub(crate) fn leave_notices(&self, notices: &[String]) {
        let flags = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY;
        if !notices.is_empty()
            && let Ok(file) = openat(&self.0, LAST_NOTICES, flags, Mode::RUSR)
        {
            let _ = File::from(file).write_all(notices.join("\n").as_bytes());
        }
    }

    fn clear(&self) {
        let _ = unlinkat(&self.0, MARKER, AtFlags::empty());
    }
}

pub(crate) fn ended_at(scratch: &Path) -> Option<SystemTime> {
    let _settled = lock(scratch, File::try_lock_shared)
        .inspect_err(
            |error| tracing::debug!(%error, folder = %scratch.display(), "cannot tell when a sandbox ended"),
        )
        .ok()?;
    fs::symlink_metadata(scratch.join(MARKER)).ok().filter(fs::Metadata::is_file)?.modified().ok()
}

/// Takes the notices that a supervisor left as it ended.
pub(crate) fn take_notices(scratch: &Path) -> Vec<String> {
    let file = scratch.join(LAST_NOTICES);
    if !file.symlink_metadata().is_ok_and(|found| found.is_file()) {
        return Vec::new();
    }
    let text = fs::read_to_string(&file).unwrap_or_default();
    let _ = fs::remove_file(file);
    text.lines().map(Into::into).collect()
}

pub(crate) fn discard(scratch: &Path) {
    // Go's module cache, for one, makes its folders read-only.
    unlock(scratch);
    if let Err(error) = fs::remove_dir_all(scratch)
        && error.kind() != io::ErrorKind::NotFound
    {
        tracing::warn!(%error, folder = %scratch.display(), "cannot remove a scratch folder");
    }
}

/// Gives the owner every right to `top` and the folders in it.
pub(crate) fn unlock(top: &Path) {
    let mut folders = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        let _ = fs::set_permissions(&folder, Permissions::from_mode(0o700));
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        folders.extend(
            entries
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                .map(|entry| entry.path()),
        );
    }
}

fn lock(scratch: &Path, attempt: fn(&File) -> Result<(), TryLockError>) -> io::Result<File> {
    let folder = File::open(scratch)?;
    let began = Instant::now();
    loop {
        match attempt(&folder) {
            Ok(()) => return Ok(folder),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if began.elapsed() > LOCK_TIMEOUT => {
                return Err(io::Error::new(io::ErrorKind::ResourceBusy, "another sandbox is using it"));
            }
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(2)),
        }
    }
}
