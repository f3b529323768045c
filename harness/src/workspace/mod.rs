//! The history of a workspace's files, as git trees in a store of Bogie's own. The user's repository, if
//! there is one, is only read.

mod filter;
mod local;
mod merge;
mod presence;
mod restore;
mod scan;
mod snapshotter;
mod unwind;
mod watch;
pub(crate) mod worktree;

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use git2::{Oid, Repository, RepositoryInitOptions, build::TreeUpdateBuilder};

use crate::error::{Error, LogFailure, Result};
use crate::home::{Home, make_private};
pub(crate) use presence::{InUseMarker, head};
pub(crate) use snapshotter::Snapshotter;

pub(crate) use local::{LocalWorkspace, StoredSnapshots};
pub(crate) use merge::{copy_over, merge, undone};
pub use restore::UndoOutcome;
pub(crate) use restore::restore;
pub(crate) use scan::Scanner;
pub(crate) use unwind::{RevertPlan, net_changes, patch, unwind};

const FILE: i32 = 0o100_644;
const EXECUTABLE: i32 = 0o100_755;
const LINK: i32 = 0o120_000;
const FOLDER: i32 = 0o040_000;
/// The mode of a file that was too large to store or could not be read. Its id is a hash of its size and time.
const UNSAVED: i32 = 0o160_000;

/// A file at one moment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Version {
    mode: i32,
    id: Oid,
}

impl Version {
    fn is_unsaved(self) -> bool {
        self.mode == UNSAVED
    }

    fn is_regular(self) -> bool {
        matches!(self.mode, FILE | EXECUTABLE)
    }
}

/// A difference in one file. `None` is no file.
#[derive(Clone, Debug)]
pub(crate) struct Change {
    pub path: PathBuf,
    pub from: Option<Version>,
    pub to: Option<Version>,
}

/// One bare repository for all runs, so that a file is kept once however many runs see it.
pub(crate) struct Store(Repository);

impl Store {
    pub fn open(home: &Home) -> Result<Self> {
        let path = home.data.join("checkpoints-v1.git");
        if !path.exists() {
            make_private(&home.data)?;
            // The store is built in a temporary folder and moved into place, because other runs may be starting
            // too.
            let fresh = tempfile::tempdir_in(&home.data).map_err(Error::at(&home.data))?;
            let made = fresh.path().join("store");
            make_private(&made)?;
            Repository::init_opts(&made, RepositoryInitOptions::new().bare(true).external_template(false))?;
            if let Err(error) = std::fs::rename(&made, &path)
                && !path.exists()
            {
                return Err(Error::at(&path)(error));
            }
        }
        Ok(Self(Repository::open_bare(&path)?))
    }

    fn tree(&self, id: &str) -> Result<git2::Tree<'_>> {
        Ok(self.0.find_tree(id.parse()?)?)
    }

    /// Whether the store holds `tree`. It does not if the user has deleted the store since.
    pub fn has(&self, tree: &str) -> Result<bool> {
        let Ok(tree) = tree.parse() else { return Ok(false) };
        match self.0.find_tree(tree) {
            Err(error) if error.code() == git2::ErrorCode::NotFound => Ok(false),
            found => Ok(found.map(|_| true)?),
        }
    }

    fn content(&self, version: Option<Version>) -> Result<Vec<u8>> {
        match version {
            Some(version) => Ok(self.0.find_blob(version.id)?.content().into()),
            None => Ok(Vec::new()),
        }
    }

    /// The bytes of a regular file, if they were stored and are at most `max_bytes`.
    pub fn source(&self, version: Version, max_bytes: usize) -> Option<Vec<u8>> {
        if !version.is_regular() {
            return None;
        }
        let blob = self.0.find_blob(version.id).or_log("to read a file of a snapshot")?;
        (blob.size() <= max_bytes).then(|| blob.content().into())
    }

    /// Every file in a tree, as if it had just been made.
    pub fn files(&self, tree: &str) -> Result<Vec<Change>> {
        let mut files = Vec::new();
        self.compare(Path::new(""), [None, Some(tree.parse()?)], &mut files)?;
        Ok(files)
    }

    /// The files that differ between two trees.
    pub fn changes(&self, from: &str, to: &str) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        self.compare(Path::new(""), [Some(from.parse()?), Some(to.parse()?)], &mut changes)?;
        Ok(changes)
    }

    /// Adds the differences between two trees to `changes`. Unlike libgit2's diff, this skips folders that are
    /// the same, so its cost grows only with what changed.
    fn compare(&self, folder: &Path, trees: [Option<Oid>; 2], changes: &mut Vec<Change>) -> Result<()> {
        let mut names = std::collections::BTreeMap::<Vec<u8>, [Option<Version>; 2]>::new();
        for (side, id) in trees.into_iter().enumerate() {
            for entry in id.map(|id| self.0.find_tree(id)).transpose()?.iter().flatten() {
                names.entry(entry.name_bytes().into()).or_default()[side] =
                    Some(Version { mode: entry.filemode(), id: entry.id() });
            }
        }
        for (name, sides) in names.into_iter().filter(|(_, [from, to])| from != to) {
            let path = folder.join(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(&name));
            let folders =
                sides.map(|side| side.filter(|version| version.mode == FOLDER).map(|version| version.id));
            if folders != [None; 2] {
                self.compare(&path, folders, changes)?;
            }
            let [from, to] = sides.map(|side| side.filter(|version| version.mode != FOLDER));
            if from != to {
                changes.push(Change { path, from, to });
            }
        }
        Ok(())
    }

    /// `tree` with `changes` made.
    fn changed<'a>(&self, tree: &str, changes: impl Iterator<Item = &'a Change> + Clone) -> Result<String> {
        // Removals go first, because a file may take the place of a folder.
        let mut removals = TreeUpdateBuilder::new();
        let mut additions = TreeUpdateBuilder::new();
        for change in changes {
            match change.to {
                None => removals.remove(&change.path)?,
                Some(version) => additions.upsert(&change.path, version.id, file_mode(version.mode))?,
            };
        }
        let removed = removals.create_updated(&self.0, &self.tree(tree)?)?;
        Ok(additions.create_updated(&self.0, &self.0.find_tree(removed)?)?.to_string())
    }

    /// The tree `before` with only those of the changes in `now` that were made in `period`, going by each
    /// file's time stamp. A removed file has no stamp, so its folder's is used. That may have advanced since,
    /// so a removal counts unless the stamp is earlier than `period`. At worst, an undo then brings a file
    /// back.
    pub fn changed_during(
        &self,
        root: &Path,
        before: &str,
        now: &str,
        period: std::ops::RangeInclusive<SystemTime>,
    ) -> Result<String> {
        let changes = self.changes(before, now)?;
        let in_period = |change: &&Change| {
            let stamped = root.join(&change.path).ancestors().find_map(|path| path.symlink_metadata().ok());
            let time = stamped.map(|metadata| scan::changed_at(&metadata));
            time.is_some_and(|time| time >= *period.start() && (change.to.is_none() || time <= *period.end()))
        };
        self.changed(before, changes.iter().filter(in_period))
    }
}

/// The files that differ because of the agent, relative to the workspace. It blocks the thread.
pub(crate) fn changed_files(home: &Home, checkpoints: &[bogie_rail::Checkpoint]) -> Result<Vec<String>> {
    if checkpoints.len() < 2 {
        return Ok(Vec::new());
    }
    let changes = net_changes(&Store::open(home)?, checkpoints)?;
    Ok(changes.iter().map(|change| change.path.to_string_lossy().into()).collect())
}

fn file_mode(mode: i32) -> git2::FileMode {
    match mode {
        EXECUTABLE => git2::FileMode::BlobExecutable,
        LINK => git2::FileMode::Link,
        UNSAVED => git2::FileMode::Commit,
        _ => git2::FileMode::Blob,
    }
}
