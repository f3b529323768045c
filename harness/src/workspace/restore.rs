//! Makes changes to the real files. This runs outside the sandbox in a tree that the agent shaped, so it
//! follows no link.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::{Change, LINK, PROGRAM, Store, Unwound, Version};
use crate::error::Result;

/// What an undo did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Rewound {
    /// The files that it changed.
    pub restored: Vec<PathBuf>,
    /// The files that it had to leave as they are, each with the cause.
    pub left: Vec<(PathBuf, String)>,
}

/// Applies what has no conflict.
pub(crate) fn restore(store: &Store, root: &Path, way: Unwound) -> Result<Rewound> {
    let mut changes = way.changes;
    changes.sort_by_key(|change| change.to.is_some());
    let (mut restored, mut left) = (Vec::new(), Vec::new());
    for Change { path, from, to } in changes {
        let outcome = match to {
            Some(version) if version.mode == super::UNSAVED => Err("it was too large to keep".into()),
            _ if way.conflicts.contains(&path) => Err("it was changed again in the same place".into()),
            None => remove(root, &path).map_err(|error| error.to_string()),
            Some(version) => {
                put(root, &path, from, version, &store.content(to)?).map_err(|error| error.to_string())
            }
        };
        match outcome {
            Ok(()) => restored.push(path),
            Err(cause) => left.push((path, cause)),
        }
    }
    restored.sort();
    Ok(Rewound { restored, left })
}

fn folders_of(path: &Path) -> impl Iterator<Item = &Path> {
    path.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty())
}

fn refuse_links(root: &Path, path: &Path) -> io::Result<()> {
    match folders_of(path).find(|folder| root.join(folder).is_symlink()) {
        Some(link) => Err(io::Error::other(format!("{} is now a link", link.display()))),
        None => Ok(()),
    }
}

fn remove(root: &Path, path: &Path) -> io::Result<()> {
    refuse_links(root, path)?;
    fs::remove_file(root.join(path))?;
    let _still_in_use = folders_of(path).try_for_each(|folder| fs::remove_dir(root.join(folder)));
    Ok(())
}

fn put(root: &Path, path: &Path, was: Option<Version>, version: Version, content: &[u8]) -> io::Result<()> {
    refuse_links(root, path)?;
    let target = root.join(path);
    let folder = target.parent().unwrap_or(root);
    fs::create_dir_all(folder)?;
    let old = target.symlink_metadata().ok();
    if old.as_ref().is_some_and(fs::Metadata::is_dir) {
        fs::remove_dir(&target)?;
    }
    let mut builder = tempfile::Builder::new();
    if version.mode == LINK {
        let link =
            builder.make_in(folder, |path| std::os::unix::fs::symlink(OsStr::from_bytes(content), path))?;
        return Ok(link.persist(&target)?);
    }
    let program = version.mode == PROGRAM;
    let mut file = builder
        .permissions(Permissions::from_mode(if program { 0o777 } else { 0o666 }))
        .tempfile_in(folder)?;
    file.write_all(content)?;
    if let Some(old) = old.filter(fs::Metadata::is_file) {
        let _not_ours_to_give = std::os::unix::fs::fchown(file.as_file(), Some(old.uid()), Some(old.gid()));
        let mode = match program {
            _ if was.is_some_and(|was| was.mode == version.mode) => old.mode(),
            true => old.mode() | (old.mode() & 0o444) >> 2,
            false => old.mode() & !0o111,
        };
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
    }
    Ok(file.persist(&target).map(drop)?)
}
