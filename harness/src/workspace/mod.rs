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

use crate::error::{Error, Result};
use crate::home::{Home, make_private};
pub(crate) use presence::{Presence, head};
pub(crate) use snapshotter::Snapshotter;

pub(crate) use local::{LocalWorkspace, StoredSnapshots};
pub(crate) use merge::{copy_over, merge, undone};
pub use restore::Rewound;
pub(crate) use restore::restore;
pub(crate) use scan::Scanner;
pub(crate) use unwind::{Unwound, net_changes, patch, unwind};

const FILE: i32 = 0o100_644;
const PROGRAM: i32 = 0o100_755;
const LINK: i32 = 0o120_000;
const FOLDER: i32 = 0o040_000;
/// A file that was too large to keep or could not be read. Its id stands for its size and time.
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
        matches!(self.mode, FILE | PROGRAM)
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
            // Made aside and moved into place, because other runs may be starting too.
            let fresh = tempfile::tempdir_in(&home.data).map_err(Error::at(&home.data))?;
            let made = fresh.path().join("store");
            make_private(&made)?;
            Repository::init_opts(&made, RepositoryInitOptions::new().bare(true).external_template(false))?;
            std::fs::rename(&made, &path)
                .or_else(|error| path.exists().then_some(()).ok_or(error))
                .map_err(Error::at(&path))?;
        }
        Ok(Self(Repository::open_bare(&path)?))
    }

    fn tree(&self, id: &str) -> Result<git2::Tree<'_>> {
        Ok(self.0.find_tree(id.parse()?)?)
    }

    /// A tree is gone once the user has deleted the store.
    pub fn has(&self, tree: &str) -> Result<bool> {
        let Ok(tree) = tree.parse() else { return Ok(false) };
        match self.0.find_tree(tree) {
            Err(error) if error.code() == git2::ErrorCode::NotFound => Ok(false),
            found => Ok(found.map(|_| true)?),
        }
    }

    fn content(&self, version: Option<Version>) -> Result<Vec<u8>> {
        Ok(version
            .map(|version| self.0.find_blob(version.id))
            .transpose()?
            .map_or(Vec::new(), |blob| blob.content().into()))
    }

    /// The bytes of a regular file, if they were kept and are at most `most`.
    pub fn source(&self, version: Version, most: usize) -> Option<Vec<u8>> {
        let blob = version.is_regular().then(|| self.0.find_blob(version.id).ok())??;
        (blob.size() <= most).then(|| blob.content().into())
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

    /// Unlike libgit2's diff, this does not enter folders that are the same, so a step costs what it changed.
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
            changes.extend((from != to).then_some(Change { path, from, to }));
        }
        Ok(())
    }

    /// `tree` with `changes` made.
    fn changed<'a>(&self, tree: &str, changes: impl Iterator<Item = &'a Change> + Clone) -> Result<String> {
        // Removals go first, because a file may take the place of a folder.
        let (mut removals, mut additions) = (TreeUpdateBuilder::new(), TreeUpdateBuilder::new());
        for change in changes {
            match change.to {
                None => removals.remove(&change.path)?,
                Some(version) => additions.upsert(&change.path, version.id, file_mode(version.mode))?,
            };
        }
        let removed = removals.create_updated(&self.0, &self.tree(tree)?)?;
        Ok(additions.create_updated(&self.0, &self.0.find_tree(removed)?)?.to_string())
    }

    /// `before` with only those of the changes in `now` that were made in `period`, by each file's own
    /// time stamp. A removal has none, and its folder's may have moved on since, so it counts if that is late
    /// enough: the worst that follows is that an undo brings a file back.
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
        PROGRAM => git2::FileMode::BlobExecutable,
        LINK => git2::FileMode::Link,
        UNSAVED => git2::FileMode::Commit,
        _ => git2::FileMode::Blob,
    }
}
