//! Writes and removes single files. This runs outside the sandbox in a tree that the agent shaped, so it follows
//! no link.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use super::store::{EXECUTABLE, LINK, Version};
use crate::error::LogFailure;

/// The start of the name of the folder in which a merge prepares its files. It must be on the workspace's file system.
pub(super) const STAGING_PREFIX: &str = ".bogie-merge-";

fn folders_of(path: &Path) -> impl Iterator<Item = &Path> {
    path.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty())
}

pub(super) fn refuse_links(root: &Path, path: &Path) -> io::Result<()> {
    match folders_of(path).find(|folder| root.join(folder).is_symlink()) {
        Some(link) => Err(io::Error::other(format!("{} is now a link", link.display()))),
        None => Ok(()),
    }
}

/// Removes the folders on the way to `path` in `root` that are empty.
pub(super) fn prune(root: &Path, path: &Path) {
    let _not_empty = folders_of(path).try_for_each(|folder| fs::remove_dir(root.join(folder)));
}

/// Makes the folders on the way to `path` in `root`, and removes an empty folder that is in its place.
pub(super) fn make_way(root: &Path, path: &Path) -> io::Result<()> {
    refuse_links(root, path)?;
    let target = root.join(path);
    fs::create_dir_all(target.parent().unwrap_or(root))?;
    if target.symlink_metadata().is_ok_and(|old| old.is_dir()) { fs::remove_dir(&target) } else { Ok(()) }
}

/// Writes `version` to a temporary file in `folder`, with the owner and mode of `target` if that is a file.
pub(super) fn draft(
    folder: &Path,
    target: &Path,
    was: Option<Version>,
    version: Version,
    content: &[u8],
) -> io::Result<tempfile::TempPath> {
    let mut builder = tempfile::Builder::new();
    if version.mode == LINK {
        let link =
            builder.make_in(folder, |path| std::os::unix::fs::symlink(OsStr::from_bytes(content), path))?;
        return Ok(link.into_temp_path());
    }
    let is_executable = version.mode == EXECUTABLE;
    let mut file = builder
        .permissions(Permissions::from_mode(if is_executable { 0o777 } else { 0o666 }))
        .tempfile_in(folder)?;
    file.write_all(content)?;
    if let Some(old) = target.symlink_metadata().ok().filter(fs::Metadata::is_file) {
        // Only a privileged user may give a file to another owner, so a failure is not an error.
        std::os::unix::fs::fchown(file.as_file(), Some(old.uid()), Some(old.gid()))
            .or_log("to keep a restored file's owner");
        let mode = match is_executable {
            _ if was.is_some_and(|was| was.mode == version.mode) => old.mode(),
            true => old.mode() | (old.mode() & 0o444) >> 2,
            false => old.mode() & !0o111,
        };
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
    }
    Ok(file.into_temp_path())
}
