//! Copies files with their modes and times, so that build tools take the copies for up to date. It follows no link.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::workspace::files::{for_each_in_parallel, open_no_follow};

/// Up to this size, a read and a write take less time than a copy in the kernel.
const SMALL_FILE_BYTES: u64 = 16 << 10;

/// Copies the file or link at `from` to `to`, where nothing is. Anything else is left out, as is a file that has gone.
pub(super) fn copy_file(from: &Path, to: &Path) -> io::Result<()> {
    let mut source = match open_no_follow(from) {
        Err(error) if error.raw_os_error() == Some(libc::ELOOP) => return symlink(from.read_link()?, to),
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENXIO)) => return Ok(()),
        opened => opened?,
    };
    let metadata = source.metadata()?;
    if !metadata.is_file() {
        return Ok(());
    }
    let mut copy = File::options().write(true).create_new(true).mode(metadata.mode() & 0o777).open(to)?;
    if metadata.len() <= SMALL_FILE_BYTES {
        let mut bytes = Vec::with_capacity(metadata.len() as usize);
        source.take(metadata.len()).read_to_end(&mut bytes)?;
        copy.write_all(&bytes)?;
    } else {
        io::copy(&mut source, &mut copy)?;
    }
    copy.set_modified(metadata.modified()?)
}

/// Copies each of `files` from the folder `from` to the folder `to`, which has their folders.
pub(super) fn copy_files(from: &Path, to: &Path, files: &[PathBuf]) -> Result<()> {
    for_each_in_parallel(files, |file| {
        copy_file(&from.join(file), &to.join(file)).map_err(Error::at(&from.join(file)))
    })
}

/// Copies the file or folder at `from` to `to`, and gives hard links to the files that `is_linked` picks. What cannot
/// be read is left out, since an agent could not read it either.
pub(super) fn copy_tree(from: &Path, to: &Path, is_linked: &impl Fn(&Metadata) -> bool) -> io::Result<()> {
    let copy = || {
        let metadata = from.symlink_metadata()?;
        if !metadata.is_dir() {
            let has_link = metadata.is_file() && is_linked(&metadata) && fs::hard_link(from, to).is_ok();
            return if has_link { Ok(()) } else { copy_file(from, to) };
        }
        let entries = fs::read_dir(from)?;
        fs::create_dir_all(to)?;
        for entry in entries {
            let name = entry?.file_name();
            copy_tree(&from.join(&name), &to.join(&name), is_linked)?;
        }
        File::open(to)?.set_modified(metadata.modified()?)
    };
    match copy() {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied) => {
            Ok(())
        }
        outcome => outcome,
    }
}

/// Makes the folders above `path` in `root`, and returns where `path` is. It gives `None` if a file or a link is in the
/// way, or if something is there already.
pub(super) fn free_place(root: &Path, path: &Path) -> io::Result<Option<PathBuf>> {
    let is_blocked = |above: &Path| {
        root.join(above).symlink_metadata().is_ok_and(|found| above == path || !found.is_dir())
    };
    if path.ancestors().any(is_blocked) {
        return Ok(None);
    }
    let target = root.join(path);
    fs::create_dir_all(target.parent().unwrap_or(root))?;
    Ok(Some(target))
}

/// Removes a file or a folder, even one whose owner may not write to it.
pub(in crate::workspace) fn remove(path: &Path) {
    if fs::remove_file(path).is_err() && fs::remove_dir_all(path).is_err() {
        bogie_sandbox::Sandbox::discard(path);
    }
}
