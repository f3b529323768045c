//! Empty folders that stand in for protected ones that do not exist, since a mount needs a target.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

/// The sticky bit tells a placeholder from a folder that the user made.
const MARK: u32 = 0o1000;

/// A shared lock on a placeholder folder. The last sandbox to drop its lock removes the folder, because
/// removing it sooner would undo the mounts of the others.
pub(super) struct Placeholder {
    pub path: PathBuf,
    lock: File,
}

impl Placeholder {
    /// Whether `path` is missing, or is a placeholder. A folder such as `/tmp` is sticky too, but is not empty.
    pub(super) fn fits(path: &Path) -> bool {
        let is_empty = || fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none());
        path.symlink_metadata().ok().is_none_or(|found| found.mode() & MARK != 0 && is_empty())
    }

    /// Creates or joins the placeholder at `path`. Returns `None` if a real folder is there, or if none can
    /// be created, in which case commands cannot create one either.
    pub(super) fn hold(path: &Path) -> Option<Self> {
        loop {
            let _ = DirBuilder::new().mode(MARK | 0o777).create(path);
            if !path.symlink_metadata().is_ok_and(|found| found.is_dir() && found.mode() & MARK != 0) {
                return None;
            }
            let lock = match File::open(path) {
                Ok(lock) => lock,
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => continue,
                Err(_) => return None,
            };
            lock.lock_shared().ok()?;
            // Another sandbox may have removed it before the lock was granted.
            let held = lock.metadata().ok()?.ino();
            if path.metadata().is_ok_and(|found| found.ino() == held) {
                return Some(Self { path: path.to_owned(), lock });
            }
        }
    }
}

impl Drop for Placeholder {
    fn drop(&mut self) {
        if self.lock.try_lock().is_ok() {
            // This fails, as it should, if the user has put something there since.
            let _ = fs::remove_dir(&self.path);
        }
    }
}
