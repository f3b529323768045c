//! The store of checkpoints: one bare git repository for all runs, so that a file is kept once however many runs see it.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use bogie_rail::Snapshot;
use git2::{ObjectType, Oid, Repository, RepositoryInitOptions};
use parking_lot::Mutex;

use crate::error::{Error, LogFailure, Result};
use crate::home::{Home, make_private};

/// libgit2 caches the trees of up to 4 KiB, and a tree with more entries than this may be larger.
const LARGE_TREE_ENTRIES: usize = 50;
const MOST_CACHED_TREES: usize = 32;

pub(super) const FILE: i32 = 0o100_644;
pub(super) const EXECUTABLE: i32 = 0o100_755;
pub(super) const LINK: i32 = 0o120_000;
pub(super) const FOLDER: i32 = 0o040_000;
/// The mode of an entry whose id names no object, such as a file that was too large to store or could not be read.
/// The id of such a file is a hash of its size and time.
pub(super) const UNSAVED: i32 = 0o160_000;

/// A file at one moment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Version {
    pub(super) mode: i32,
    pub(super) id: Oid,
}

impl Version {
    pub(super) fn folder(id: Oid) -> Self {
        Self { mode: FOLDER, id }
    }

    fn of(entry: &git2::TreeEntry<'_>) -> Self {
        Self { mode: entry.filemode(), id: entry.id() }
    }

    /// A version with no content, which differs whenever `summary` does.
    pub(super) fn unsaved(summary: &[u8]) -> Result<Self> {
        Ok(Self { mode: UNSAVED, id: Oid::hash_object(ObjectType::Blob, summary)? })
    }

    pub(super) fn is_unsaved(self) -> bool {
        self.mode == UNSAVED
    }

    pub(super) fn is_folder(self) -> bool {
        self.mode == FOLDER
    }

    pub(super) fn is_regular(self) -> bool {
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

impl Change {
    pub(super) fn has_unsaved_side(&self) -> bool {
        [self.from, self.to].into_iter().flatten().any(Version::is_unsaved)
    }
}

pub(super) type Entries = Vec<(OsString, Version)>;

pub(crate) struct Store {
    pub(super) git: Repository,
    /// An object folder with copies of the objects of users' repositories, under their own names.
    pub(super) imported: PathBuf,
    /// The entries of the large trees that paths were last looked up in. libgit2 would parse such a tree anew for each.
    large_trees: Mutex<HashMap<Oid, HashMap<Vec<u8>, Version>>>,
    /// A lock on the store's folder. It is shared, except while objects are removed.
    _lock: Arc<File>,
}

impl Store {
    /// Opens the store, once no other process is removing objects from it.
    pub fn open(home: &Home) -> Result<Self> {
        // A run may have hundreds of these open, and one file descriptor serves them all.
        static LOCKS: Mutex<BTreeMap<PathBuf, Weak<File>>> = Mutex::new(BTreeMap::new());
        let path = Self::make(home)?;
        let mut locks = LOCKS.lock();
        let lock = match locks.get(&path).and_then(Weak::upgrade) {
            Some(lock) => lock,
            None => Arc::new(
                File::open(&path)
                    .and_then(|file| file.lock_shared().map(|()| file))
                    .map_err(Error::at(&path))?,
            ),
        };
        locks.insert(path.clone(), Arc::downgrade(&lock));
        drop(locks);
        Self::open_locked(&path, lock)
    }

    /// Opens the store so that nobody else can, unless somebody has it open.
    pub fn open_alone(home: &Home) -> Result<Option<Self>> {
        let path = Self::make(home)?;
        let lock = File::open(&path).map_err(Error::at(&path))?;
        lock.try_lock().ok().map(|()| Self::open_locked(&path, Arc::new(lock))).transpose()
    }

    /// The store's folder, which is made if there is none.
    fn make(home: &Home) -> Result<PathBuf> {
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
        Ok(path)
    }

    fn open_locked(path: &Path, lock: Arc<File>) -> Result<Self> {
        let imported = path.join("imported");
        // libgit2 never looks for packs in a folder that was missing when it opened the repository.
        make_private(&imported.join("pack"))?;
        let git = Repository::open_bare(path)?;
        git.odb()?.add_disk_alternate(&imported.to_string_lossy())?;
        Ok(Self { git, imported, large_trees: Mutex::default(), _lock: lock })
    }

    /// Whether the store holds `snapshot`. It does not if the user has deleted the store since.
    pub fn has(&self, snapshot: &Snapshot) -> Result<bool> {
        // The tree of the tracked files may have come again with the objects of the user's repository.
        let tree = snapshot.extra.as_ref().unwrap_or(&snapshot.tree);
        let Ok(tree) = tree.parse() else { return Ok(false) };
        match self.git.find_tree(tree) {
            Err(error) if error.code() == git2::ErrorCode::NotFound => Ok(false),
            found => Ok(found.map(|_| true)?),
        }
    }

    pub(super) fn content(&self, version: Option<Version>) -> Result<Vec<u8>> {
        match version {
            Some(version) => Ok(self.git.find_blob(version.id)?.content().into()),
            None => Ok(Vec::new()),
        }
    }

    /// The bytes of a regular file, if they were stored and are at most `max_bytes`.
    pub fn source(&self, version: Version, max_bytes: usize) -> Option<Vec<u8>> {
        if !version.is_regular() {
            return None;
        }
        let blob = self.git.find_blob(version.id).or_log("to read a file of a snapshot")?;
        (blob.size() <= max_bytes).then(|| blob.content().into())
    }

    /// Stores `bytes` as a file that is not executable.
    pub(super) fn save_file(&self, bytes: &[u8]) -> Result<Version> {
        Ok(Version { mode: FILE, id: self.git.blob(bytes)? })
    }

    /// What `tree` has at `path`, which may be a folder. The empty path is the tree itself.
    pub(super) fn entry(&self, tree: Option<Oid>, path: &Path) -> Result<Option<Version>> {
        let mut found = tree.map(Version::folder);
        for name in names(path) {
            let Some(folder) = found.filter(|found| found.is_folder()) else { return Ok(None) };
            found = self.child(folder.id, name)?;
        }
        Ok(found)
    }

    fn child(&self, tree: Oid, name: &[u8]) -> Result<Option<Version>> {
        let mut large_trees = self.large_trees.lock();
        if let Some(entries) = large_trees.get(&tree) {
            return Ok(entries.get(name).copied());
        }
        let folder = self.git.find_tree(tree)?;
        if folder.len() > LARGE_TREE_ENTRIES {
            if large_trees.len() == MOST_CACHED_TREES {
                large_trees.clear();
            }
            large_trees.insert(
                tree,
                folder.iter().map(|entry| (entry.name_bytes().into(), Version::of(&entry))).collect(),
            );
        }
        Ok(folder.get_name_bytes(name).as_ref().map(Version::of))
    }

    /// The file that `tree` has at `path`.
    pub(super) fn file(&self, tree: Option<Oid>, path: &Path) -> Result<Option<Version>> {
        Ok(self.entry(tree, path)?.filter(|found| !found.is_folder()))
    }

    /// Every file in a tree, as if it had just been made.
    pub fn files(&self, tree: &str) -> Result<Vec<Change>> {
        self.compare(Path::new(""), [None, Some(tree.parse()?)])
    }

    /// The files that differ between two trees.
    pub fn changes(&self, from: &str, to: &str) -> Result<Vec<Change>> {
        self.compare(Path::new(""), [Some(from.parse()?), Some(to.parse()?)])
    }

    /// The differences between two trees that stand for `folder`. Unlike libgit2's diff, this skips folders that are
    /// the same, so its cost grows only with what changed.
    pub(super) fn compare(&self, folder: &Path, trees: [Option<Oid>; 2]) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        if trees[0] == trees[1] {
            return Ok(changes);
        }
        let mut names = BTreeMap::<OsString, [Option<Version>; 2]>::new();
        for (side, tree) in trees.into_iter().enumerate() {
            for (name, version) in self.read_tree(tree)? {
                names.entry(name).or_default()[side] = Some(version);
            }
        }
        for (name, sides) in names.into_iter().filter(|(_, [from, to])| from != to) {
            let path = folder.join(name);
            let folders = sides.map(|side| side.filter(|side| side.is_folder()).map(|side| side.id));
            changes.extend(self.compare(&path, folders)?);
            let [from, to] = sides.map(|side| side.filter(|side| !side.is_folder()));
            if from != to {
                changes.push(Change { path, from, to });
            }
        }
        Ok(changes)
    }

    /// `tree` with `changes` made.
    pub(super) fn changed<'a>(
        &self,
        tree: Option<Oid>,
        changes: impl IntoIterator<Item = &'a Change>,
    ) -> Result<Oid> {
        let edits = changes.into_iter().map(|change| (names(&change.path).collect(), change.to));
        let entries = self.edit(tree, edits.collect(), 0)?;
        self.write_tree(&entries)
    }

    /// The entries of `tree` after `edits`, whose paths lead to `tree` with their first `depth` names.
    fn edit(
        &self,
        tree: Option<Oid>,
        edits: Vec<(Vec<&[u8]>, Option<Version>)>,
        depth: usize,
    ) -> Result<Entries> {
        let mut entries = BTreeMap::from_iter(self.read_tree(tree)?);
        let mut inner_edits = BTreeMap::<_, Vec<_>>::new();
        let mut files = Vec::new();
        for (path, version) in edits {
            let Some(name) = path.get(depth).map(|name| OsStr::from_bytes(name)) else { continue };
            if path.len() > depth + 1 {
                inner_edits.entry(name).or_default().push((path, version));
            } else if let Some(version) = version {
                files.push((name.to_owned(), version));
            } else if entries.get(name).is_some_and(|old| !old.is_folder()) {
                entries.remove(name);
            }
        }
        for (name, edits) in inner_edits {
            let old = entries.get(name).filter(|old| old.is_folder()).map(|old| old.id);
            let inner = self.edit(old, edits, depth + 1)?;
            if !inner.is_empty() {
                entries.insert(name.into(), Version::folder(self.write_tree(&inner)?));
            } else if old.is_some() {
                entries.remove(name);
            }
        }
        entries.extend(files);
        Ok(entries.into_iter().collect())
    }

    pub(super) fn read_tree(&self, tree: Option<Oid>) -> Result<Entries> {
        let tree = tree.map(|tree| self.git.find_tree(tree)).transpose()?;
        let entry =
            |entry: git2::TreeEntry<'_>| (OsStr::from_bytes(entry.name_bytes()).into(), Version::of(&entry));
        Ok(tree.iter().flatten().map(entry).collect())
    }

    /// Stores a tree. libgit2's builder is not used, because it refuses names such as `.git`, and looks up the
    /// object of each entry.
    pub(super) fn write_tree(&self, entries: &[(OsString, Version)]) -> Result<Oid> {
        fn sort_key((name, version): &(OsString, Version)) -> impl Iterator<Item = u8> {
            name.as_bytes().iter().copied().chain(version.is_folder().then_some(b'/'))
        }
        let mut sorted = Vec::from_iter(entries);
        sorted.sort_by(|one, other| sort_key(one).cmp(sort_key(other)));
        let mut bytes = Vec::new();
        for (name, Version { mode, id }) in sorted {
            bytes.extend([format!("{mode:o} ").as_bytes(), name.as_bytes(), b"\0", id.as_bytes()].concat());
        }
        Ok(self.git.odb()?.write(ObjectType::Tree, &bytes)?)
    }
}

/// The names in `path`. Unlike `Path::components`, this keeps a `.`, which is a name in the tree of modes.
fn names(path: &Path) -> impl Iterator<Item = &[u8]> {
    path.as_os_str().as_bytes().split(|byte| *byte == b'/').filter(|name| !name.is_empty())
}
