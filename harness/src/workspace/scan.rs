//! Turns the workspace into a tree, reading only the files whose time stamps have moved. In a large
//! workspace it lists only the folders in which something has happened.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io::Read;
use std::ops::Bound;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use git2::{ObjectType, Oid};
use ignore::gitignore::Gitignore;

use super::watch::FolderWatcher;
use super::{EXECUTABLE, FILE, FOLDER, LINK, Store, UNSAVED, Version, filter};
use crate::error::{Error, LogFailure, Result};
use crate::home::Home;

const FILE_BYTES: u64 = 32 << 20;
const MAX_BYTES: u64 = 4 << 30;
const MAX_FILES: u64 = 500_000;
const MAX_DEPTH: usize = 200;
/// With fewer files, a walk costs less than a watch.
const MIN_FILES_TO_WATCH: u64 = 200;

/// A file's inode, size, mode and time of last change. A file with the same stamp is taken to be unchanged.
type Stamp = (u64, u64, u32, SystemTime);

/// A number of files, and their bytes.
#[derive(Clone, Copy, Default)]
struct Size {
    files: u64,
    bytes: u64,
}

/// What the last scan saw in one folder.
#[derive(Default)]
struct FolderCache {
    rules: Option<(Option<Stamp>, Gitignore)>,
    files: HashMap<OsString, (Stamp, Version)>,
    folders: HashMap<OsString, FolderCache>,
    entries: Vec<(OsString, Version)>,
    tree: Option<Oid>,
    /// The folder's device and inode, and whether it was ignored. If one changes, all below it is scanned
    /// again.
    identity: (u64, u64, bool),
    /// The files in and below the folder.
    size: Size,
}

pub(crate) struct Scanner {
    pub store: Store,
    root: PathBuf,
    /// Bogie's own data, in case it lies inside the workspace.
    data: PathBuf,
    outer_rules: Vec<Gitignore>,
    /// Files that are kept even if a rule ignores them.
    wanted: BTreeSet<PathBuf>,
    cache: FolderCache,
    watch: Option<FolderWatcher>,
}

struct Walk {
    started: SystemTime,
    reread_rules: bool,
    rules: Vec<Gitignore>,
    size: Size,
    watch: Option<FolderWatcher>,
    /// The folders that may have changed.
    dirty: BTreeSet<PathBuf>,
    /// Whether a file with several hard links has changed. Its other names may be in any folder.
    hard_link_changed: bool,
}

impl Scanner {
    pub fn new(home: &Home, root: &Path) -> Result<Self> {
        let store = Store::open(home)?;
        let data = home.data.canonicalize().map_err(Error::at(&home.data))?;
        let outer_rules = filter::outer_rules(root);
        let wanted = filter::tracked(root);
        Ok(Self {
            store,
            root: root.into(),
            data,
            outer_rules,
            wanted,
            cache: FolderCache::default(),
            watch: None,
        })
    }

    /// Keeps these paths whatever the rules say.
    pub fn want(&mut self, paths: impl Iterator<Item = PathBuf>) {
        self.wanted.extend(paths.map(|path| self.root.join(path)));
        self.watch = None;
    }

    /// The tree as the ignore rules now define it.
    pub fn scan(&mut self) -> Result<String> {
        self.walk(true)
    }

    /// The tree under the rules of the last scan. Otherwise a step that only changed `.gitignore` would
    /// seem to have made the user's ignored files, and undoing it would delete them.
    pub fn rescan(&mut self) -> Result<String> {
        self.walk(false)
    }

    fn walk(&mut self, reread_rules: bool) -> Result<String> {
        let mut watch = self.watch.take();
        let dirty = watch.as_mut().and_then(FolderWatcher::take);
        if watch.is_none() && self.cache.size.files.max(self.wanted.len() as u64) >= MIN_FILES_TO_WATCH {
            watch = FolderWatcher::new();
        }
        let is_full_scan = dirty.is_none();
        let mut walk = Walk {
            started: SystemTime::now(),
            reread_rules,
            rules: self.outer_rules.clone(),
            size: Size::default(),
            watch,
            dirty: dirty.unwrap_or_default(),
            hard_link_changed: false,
        };
        let mut cache = std::mem::take(&mut self.cache);
        let mut tree = self.scan_folder(&self.root, &mut cache, false, is_full_scan, &mut walk);
        if walk.hard_link_changed && !is_full_scan && tree.is_ok() {
            walk.size = Size::default();
            tree = self.scan_folder(&self.root, &mut cache, false, true, &mut walk);
        }
        self.cache = cache;
        // After an error, some changed folders have not been scanned. Without a watch, the next scan reads them
        // all.
        self.watch = walk.watch.filter(|_| tree.is_ok());
        Ok(tree?.to_string())
    }

    /// Scans the folder at `path` and returns its tree. With `is_full_scan`, no folder below it is skipped.
    fn scan_folder(
        &self,
        path: &Path,
        cache: &mut FolderCache,
        mut ignored: bool,
        mut is_full_scan: bool,
        walk: &mut Walk,
    ) -> Result<Oid> {
        let before = walk.size;
        if let Some(tree) = cache.tree.filter(|_| !is_full_scan && !holds_one_of(path, &walk.dirty)) {
            return walk.count(cache.size).map(|()| tree);
        }
        if let Some(watch) = &mut walk.watch {
            watch.add(path);
        }
        let mut listing: Vec<_> = fs::read_dir(path)
            .inspect_err(|error| tracing::debug!(%error, path = %path.display(), "failed to list a folder"))
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| (entry.file_name(), entry))
            .collect();
        listing.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let find = |wanted: &str| listing.iter().find(|(name, _)| name == wanted).map(|(_, entry)| entry);
        ignored |= path != self.root && filter::CACHE_MARKERS.iter().any(|marker| find(marker).is_some());
        let stamp =
            find(".gitignore").and_then(|entry| entry.metadata().ok()).map(|metadata| stamp(&metadata));
        let identity = fs::metadata(path).map_or((0, 0, ignored), |own| (own.dev(), own.ino(), ignored));
        is_full_scan |= std::mem::replace(&mut cache.identity, identity) != identity;
        is_full_scan |= cache.rules.take_if(|(known, _)| walk.reread_rules && *known != stamp).is_some();
        let (rules_stamp, rules) =
            cache.rules.get_or_insert_with(|| (stamp, filter::rules_in(path, &path.join(".gitignore"))));
        // The next scan must visit this folder even without an event if its ignore rules have changed and are
        // not yet read, as that event will not come again. The same holds if it has a hard link, as a write
        // through another name raises no event here.
        let mut must_revisit = *rules_stamp != stamp;
        let has_rules = !rules.is_empty();
        if has_rules {
            walk.rules.push(rules.clone());
        }
        let mut files = std::mem::take(&mut cache.files);
        let mut folders = std::mem::take(&mut cache.folders);
        let mut entries = Vec::new();
        for (name, entry) in listing {
            let (path, Ok(metadata)) = (entry.path(), entry.metadata()) else { continue };
            let ignored = ignored || filter::is_ignored(&walk.rules, &path, metadata.is_dir());

            if name == ".git" || path == self.data || (ignored && !holds_one_of(&path, &self.wanted)) {
                continue;
            }
            if metadata.is_dir() && path.components().count() < MAX_DEPTH {
                let mut inner = folders.remove(&name).unwrap_or_default();
                let id = self.scan_folder(&path, &mut inner, ignored, is_full_scan, walk)?;
                if !inner.entries.is_empty() {
                    entries.push((name.clone(), Version { mode: FOLDER, id }));
                }
                cache.folders.insert(name, inner);
            } else if metadata.is_file() || metadata.is_symlink() {
                let bytes = if metadata.len() <= FILE_BYTES { metadata.len() } else { 0 };
                walk.count(Size { files: 1, bytes })?;
                let known = files.remove(&name).filter(|(known, _)| *known == self::stamp(&metadata));
                must_revisit |= metadata.nlink() > 1;
                walk.hard_link_changed |= metadata.nlink() > 1 && known.is_none();
                let version = match known {
                    Some((_, version)) => version,
                    None => self.save(&path, &metadata)?,
                };
                if walk.has_settled(&metadata) {
                    cache.files.insert(name.clone(), (self::stamp(&metadata), version));
                }
                entries.push((name, version));
            }
        }
        if has_rules {
            walk.rules.pop();
        }
        let tree = match cache.tree {
            Some(tree) if entries == cache.entries => tree,
            _ => self.save_tree(&entries)?,
        };
        cache.entries = entries;
        cache.tree = Some(tree);
        cache.size = Size { files: walk.size.files - before.files, bytes: walk.size.bytes - before.bytes };
        if must_revisit && let Some(watch) = &mut walk.watch {
            watch.mark_dirty(path);
        }
        Ok(tree)
    }

    fn save(&self, path: &Path, metadata: &Metadata) -> Result<Version> {
        let read = || {
            // A background process may have put something else there since the folder was listed.
            let file = fs::File::options()
                .read(true)
                .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
                .open(path)?;
            let mut bytes = Vec::with_capacity(metadata.len() as usize);
            file.take(FILE_BYTES).read_to_end(&mut bytes).map(|_| bytes)
        };
        let (mode, bytes) = if metadata.is_symlink() {
            let target = fs::read_link(path).or_log("to read a link for a snapshot");
            (LINK, target.map(|target| target.into_os_string().into_encoded_bytes()))
        } else if metadata.len() > FILE_BYTES {
            (UNSAVED, None)
        } else {
            let mode = if metadata.mode() & 0o100 == 0 { FILE } else { EXECUTABLE };
            let bytes = read().inspect_err(|error| {
                tracing::debug!(%error, path = %path.display(), "failed to read a file for a snapshot");
            });
            (mode, bytes.ok())
        };
        let Some(bytes) = bytes else {
            let summary = format!("{} {} {}", metadata.len(), metadata.mtime(), metadata.mtime_nsec());
            return Ok(Version {
                mode: UNSAVED,
                id: Oid::hash_object(ObjectType::Blob, summary.as_bytes())?,
            });
        };
        Ok(Version { mode, id: self.store.0.odb()?.write(ObjectType::Blob, &bytes)? })
    }

    fn save_tree(&self, entries: &[(OsString, Version)]) -> Result<Oid> {
        let mut builder = self.store.0.treebuilder(None)?;
        for (name, version) in entries {
            // Git refuses a few names, such as `.GIT`, and could not track those files either.
            builder.insert(name.as_os_str(), version.id, version.mode).or_log("to add a file to a snapshot");
        }
        Ok(builder.write()?)
    }
}

impl Walk {
    /// Adds `size` to the total, and fails if the workspace is too large.
    fn count(&mut self, size: Size) -> Result<()> {
        self.size.files += size.files;
        self.size.bytes += size.bytes;
        if self.size.files <= MAX_FILES && self.size.bytes <= MAX_BYTES {
            return Ok(());
        }
        Err(Error::failed(format!(
            "the workspace has more than {MAX_FILES} files or {} GiB that git does not ignore; ignore some, \
             choose a smaller folder with -C, or give up undo with --without checkpoints",
            MAX_BYTES >> 30
        )))
    }

    /// Whether the file's stamp is old enough to be cached. File clocks tick coarsely, so a file that changed
    /// just now could change again under the same stamp.
    fn has_settled(&self, metadata: &Metadata) -> bool {
        let tick = Duration::from_millis(if metadata.ctime_nsec() == 0 { 2000 } else { 20 });
        changed_at(metadata) + tick < self.started
    }
}

/// Whether one of `paths` is `folder` or below it.
fn holds_one_of(folder: &Path, paths: &BTreeSet<PathBuf>) -> bool {
    paths
        .range::<Path, _>((Bound::Included(folder), Bound::Unbounded))
        .next()
        .is_some_and(|path| path.starts_with(folder))
}

fn stamp(metadata: &Metadata) -> Stamp {
    (metadata.ino(), metadata.len(), metadata.mode(), changed_at(metadata))
}

/// The file's `ctime`. Unlike the time of modification, it cannot be set back.
pub(super) fn changed_at(metadata: &Metadata) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_watched_scan_sees_what_a_whole_one_does() {
        const STEPS: [&str; 15] = [
            "mkdir -p $1; echo $RANDOM >$1/f",
            "echo $RANDOM >>$1/f",
            "rm $1/f",
            "rm -r $1",
            "mv -T $1 $2",
            "mv $1 t && mv $2 $1; mv t $2",
            "mv $1 ../away && echo $RANDOM >../away/f; mv ../away $1",
            "rm -r $1; mkdir -p $1/a; echo $RANDOM >$1/a/f",
            "chmod +x $1/f",
            "echo $RANDOM >>../linked",
            "ln -sfn $2 $1/l",
            "ln -f ../linked $1/h",
            "echo f >$1/.gitignore",
            "touch $1/CACHEDIR.TAG",
            "rm $1/.gitignore $1/CACHEDIR.TAG",
        ];
        for seed in 0..6 {
            let (mut rng, top) = (fastrand::Rng::with_seed(seed), tempfile::tempdir().unwrap());
            let (home, root) = (Home::at(&top.path().join("home")).unwrap(), top.path().join("work"));
            fs::create_dir_all(root.join("many")).unwrap();
            (0..MIN_FILES_TO_WATCH)
                .for_each(|number| fs::write(root.join(format!("many/{number}")), "").unwrap());
            let [mut watched, mut whole] = [(); 2].map(|()| Scanner::new(&home, &root).unwrap());
            for _ in 0..80 {
                let step = STEPS[rng.usize(..STEPS.len() + 3).saturating_sub(3)];
                let folders = [(); 2].map(|()| rng.choice(["a", "b", "a/a", "a/b", "b/a", "a/a/a"]).unwrap());
                let script = format!("RANDOM={}; {step}", rng.u16(..));
                std::process::Command::new("bash")
                    .args(["-c", &script, "-"])
                    .args(folders)
                    .current_dir(&root)
                    .output()
                    .unwrap();
                if rng.bool() {
                    let rereads = rng.bool();
                    whole.watch = None;
                    assert_eq!(
                        watched.walk(rereads).unwrap(),
                        whole.walk(rereads).unwrap(),
                        "seed {seed}: {step} {folders:?}"
                    );
                }
            }
            fs::create_dir_all(root.join("new"))
                .and_then(|()| fs::hard_link(root.join("many/0"), root.join("new/0")))
                .unwrap();
            fs::write(root.join("new/0"), "under both names").unwrap();
            whole.watch = None;
            assert!(watched.watch.is_some() && watched.scan().unwrap() == whole.scan().unwrap());
        }
    }
}
