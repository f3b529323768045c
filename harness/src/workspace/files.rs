//! Reads files in trees that an agent has shaped, and works on many at once.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};

/// An ignored file of up to this size is copied for a private workspace, and not linked.
pub(super) const TINY_BYTES: u64 = 1024;
/// Fewer files are not worth a thread.
const FILES_PER_THREAD: usize = 200;
const MOST_THREADS: usize = 8;
const MOST_NAMED: usize = 20;

/// Opens `path` for reading. It fails on a link, and does not wait on a pipe.
pub(super) fn open_no_follow(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)
}

pub(super) fn read_no_follow(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open_no_follow(path)?.read_to_end(&mut bytes).map(|_| bytes)
}

/// Whether `path` is a folder, and not a link to one.
pub(super) fn is_real_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_dir())
}

/// Does `work` for each of `files`, on several threads if they are many.
pub(super) fn for_each_in_parallel(
    files: &[PathBuf],
    work: impl Fn(&Path) -> Result<()> + Sync,
) -> Result<()> {
    let work_on = |share: &[PathBuf]| share.iter().try_for_each(|file| work(file));
    if files.len() <= FILES_PER_THREAD {
        return work_on(files);
    }
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    std::thread::scope(|scope| {
        let shares = files.chunks(files.len().div_ceil(threads).max(FILES_PER_THREAD));
        let workers = Vec::from_iter(shares.map(|share| scope.spawn(move || work_on(share))));
        workers
            .into_iter()
            .try_for_each(|worker| worker.join().map_err(|_| Error::failed("a thread failed"))?)
    })
}

/// The first few of `files`, for a message.
pub(super) fn name_some(files: &[PathBuf]) -> String {
    let mut names = Vec::from_iter(files.iter().take(MOST_NAMED).map(|file| file.to_string_lossy()));
    names.extend((files.len() > MOST_NAMED).then(|| format!("and {} more", files.len() - MOST_NAMED).into()));
    names.join(", ")
}
