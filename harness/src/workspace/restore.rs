//! Makes changes to the real files. This runs outside the sandbox in a tree that the agent shaped, so it
//! follows no link.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::{Change, EXECUTABLE, LINK, RevertPlan, Store, Version};
use crate::error::{LogFailure, Result};

/// What an undo did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct UndoOutcome {
    /// The files that it changed.
    pub restored: Vec<PathBuf>,
    /// The files that it had to leave as they are, each with the cause.
    pub left: Vec<(PathBuf, String)>,
}

/// Applies the changes that have no conflict and would destroy nothing of the user's. The run began at `began`.
pub(crate) fn restore(
    store: &Store,
    root: &Path,
    unwound: RevertPlan,
    began: SystemTime,
) -> Result<UndoOutcome> {
    let mut changes = unwound.changes;
    changes.sort_by_key(|change| change.to.is_some());
    let mut rewound = UndoOutcome::default();
    for (from, to) in take_moves(&mut changes) {
        let outcome = move_back(root, &from, &to).map_err(|error| error.to_string());
        rewound.add(from, outcome.clone());
        rewound.add(to, outcome);
    }
    for Change { path, from, to } in changes {
        let outcome = match to {
            _ if [from, to].into_iter().flatten().any(Version::is_unsaved) => {
                Err("it is too large to keep a copy of".into())
            }
            _ if unwound.conflicts.contains(&path) => Err("it was changed again in the same place".into()),
            _ if from.is_some_and(|from| !unwound.displaced.contains(&from.id))
                && is_older(&root.join(&path), began) =>
            {
                Err("it is older than the run, which moved it from a place that is not recorded".into())
            }
            None => remove(root, &path).map_err(|error| error.to_string()),
            Some(version) => {
                write_file(root, &path, from, version, &store.content(to)?).map_err(|error| error.to_string())
            }
        };
        rewound.add(path, outcome);
    }
    rewound.restored.sort();
    Ok(rewound)
}

impl UndoOutcome {
    fn add(&mut self, path: PathBuf, outcome: Result<(), String>) {
        match outcome {
            Ok(()) => self.restored.push(path),
            Err(cause) => self.left.push((path, cause)),
        }
    }
}

/// Removes from `changes` the pairs that only move a file of which the store has no copy, and returns each
/// move.
fn take_moves(changes: &mut Vec<Change>) -> Vec<(PathBuf, PathBuf)> {
    let unsaved = |change: &mut Change| change.from.xor(change.to).is_some_and(Version::is_unsaved);
    let (mut sources, targets): (Vec<_>, Vec<_>) =
        changes.extract_if(.., unsaved).partition(|change| change.to.is_none());
    let mut moves = Vec::new();
    for target in targets {
        match sources.iter().position(|source| source.from == target.to) {
            Some(found) => moves.push((sources.remove(found).path, target.path)),
            None => changes.push(target),
        }
    }
    changes.extend(sources);
    moves
}

fn move_back(root: &Path, from: &Path, to: &Path) -> io::Result<()> {
    refuse_links(root, from).and(refuse_links(root, to))?;
    fs::create_dir_all(root.join(to).parent().unwrap_or(root))?;
    // Unlike a rename, this cannot replace something that has appeared there.
    fs::hard_link(root.join(from), root.join(to))?;
    remove(root, from)
}

/// Whether `path` is the only name of a file that was neither made nor written since `time`.
fn is_older(path: &Path, time: SystemTime) -> bool {
    path.symlink_metadata().is_ok_and(|file| {
        file.nlink() == 1 && [file.created(), file.modified()].into_iter().flatten().all(|then| then < time)
    })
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
    // Remove the folders that are now empty. This stops at the first that is not.
    let _not_empty = folders_of(path).try_for_each(|folder| fs::remove_dir(root.join(folder)));
    Ok(())
}

fn write_file(
    root: &Path,
    path: &Path,
    was: Option<Version>,
    version: Version,
    content: &[u8],
) -> io::Result<()> {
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
    let is_executable = version.mode == EXECUTABLE;
    let mut file = builder
        .permissions(Permissions::from_mode(if is_executable { 0o777 } else { 0o666 }))
        .tempfile_in(folder)?;
    file.write_all(content)?;
    if let Some(old) = old.filter(fs::Metadata::is_file) {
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
    Ok(file.persist(&target).map(drop)?)
}
