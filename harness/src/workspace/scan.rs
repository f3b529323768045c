//! Turns the workspace into a tree, reading only the files whose time stamps have moved.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use git2::{ObjectType, Oid};
use ignore::gitignore::Gitignore;

use super::{FILE, FOLDER, LINK, PROGRAM, Store, UNSAVED, Version, filter};
use crate::error::{Error, Result};
use crate::home::Home;

const FILE_BYTES: u64 = 32 << 20;
const MOST_BYTES: u64 = 4 << 30;
const MOST_FILES: u64 = 500_000;
const DEEPEST: usize = 200;

/// What tells that a file is as it was: inode, size, mode, and the time of its last change.
type Stamp = (u64, u64, u32, SystemTime);

/// What the last scan saw in one folder.
#[derive(Default)]
struct Seen {
    rules: Option<(Option<Stamp>, Gitignore)>,
    files: HashMap<OsString, (Stamp, Version)>,
    folders: HashMap<OsString, Seen>,
    entries: Vec<(OsString, Version)>,
    tree: Option<Oid>,
}

pub(crate) struct Scanner {
    pub store: Store,
    root: PathBuf,
    /// Bogie's own data, in case it lies inside the workspace.
    data: PathBuf,
    outer_rules: Vec<Gitignore>,
    /// Files that are kept even if a rule ignores them.
    wanted: BTreeSet<PathBuf>,
    seen: Seen,
}

struct Walk {
    started: SystemTime,
    reread_rules: bool,
    rules: Vec<Gitignore>,
    files: u64,
    bytes: u64,
}

impl Scanner {
    pub fn new(home: &Home, root: &Path) -> Result<Self> {
        let store = Store::open(home)?;
        let data = home.data.canonicalize().map_err(Error::at(&home.data))?;
        let (outer_rules, wanted) = (filter::outer_rules(root), filter::tracked(root));
        Ok(Self { store, root: root.into(), data, outer_rules, wanted, seen: Seen::default() })
    }

    /// Keeps these paths whatever the rules say.
    pub fn want(&mut self, paths: impl Iterator<Item = PathBuf>) {
        self.wanted.extend(paths.map(|path| self.root.join(path)));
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
        let rules = self.outer_rules.clone();
        let mut walk = Walk { started: SystemTime::now(), reread_rules, rules, files: 0, bytes: 0 };
        let mut seen = std::mem::take(&mut self.seen);
        let tree = self.folder(&self.root, &mut seen, false, &mut walk);
        self.seen = seen;
        Ok(tree?.to_string())
    }

    fn folder(&self, path: &Path, seen: &mut Seen, mut ignored: bool, walk: &mut Walk) -> Result<Oid> {
        let mut listing: Vec<_> = fs::read_dir(path)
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
        seen.rules.take_if(|(known, _)| walk.reread_rules && *known != stamp);
        let (_, rules) =
            seen.rules.get_or_insert_with(|| (stamp, filter::rules_in(path, &path.join(".gitignore"))));
        let has_rules = !rules.is_empty();
        walk.rules.extend(has_rules.then(|| rules.clone()));
        let (mut files, mut folders) = (std::mem::take(&mut seen.files), std::mem::take(&mut seen.folders));
        let mut entries = Vec::new();
        for (name, entry) in listing {
            let (path, Ok(metadata)) = (entry.path(), entry.metadata()) else { continue };
            let ignored = ignored || filter::is_ignored(&walk.rules, &path, metadata.is_dir());
            let wanted =
                || self.wanted.range(path.clone()..).next().is_some_and(|wanted| wanted.starts_with(&path));
            if name == ".git" || path == self.data || (ignored && !wanted()) {
                continue;
            }
            if metadata.is_dir() && path.components().count() < DEEPEST {
                let mut inner = folders.remove(&name).unwrap_or_default();
                let id = self.folder(&path, &mut inner, ignored, walk)?;
                entries.extend(
                    (!inner.entries.is_empty()).then(|| (name.clone(), Version { mode: FOLDER, id })),
                );
                seen.folders.insert(name, inner);
            } else if metadata.is_file() || metadata.is_symlink() {
                walk.count(&metadata)?;
                let known = files.remove(&name).filter(|(known, _)| *known == self::stamp(&metadata));
                let version =
                    known.map_or_else(|| self.save(&path, &metadata), |(_, version)| Ok(version))?;
                if walk.has_settled(&metadata) {
                    seen.files.insert(name.clone(), (self::stamp(&metadata), version));
                }
                entries.push((name, version));
            }
        }
        walk.rules.truncate(walk.rules.len() - usize::from(has_rules));
        let tree =
            seen.tree.filter(|_| entries == seen.entries).map_or_else(|| self.save_tree(&entries), Ok)?;
        (seen.entries, seen.tree) = (entries, Some(tree));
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
        let (mode, bytes) = match metadata.is_symlink() {
            true => {
                (LINK, fs::read_link(path).map(|target| target.into_os_string().into_encoded_bytes()).ok())
            }
            false if metadata.len() > FILE_BYTES => (UNSAVED, None),
            false => (if metadata.mode() & 0o100 == 0 { FILE } else { PROGRAM }, read().ok()),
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
            let _refused = builder.insert(name.as_os_str(), version.id, version.mode);
        }
        Ok(builder.write()?)
    }
}

impl Walk {
    fn count(&mut self, metadata: &Metadata) -> Result<()> {
        self.files += 1;
        self.bytes += Some(metadata.len()).filter(|&bytes| bytes <= FILE_BYTES).unwrap_or(0);
        if self.files <= MOST_FILES && self.bytes <= MOST_BYTES {
            return Ok(());
        }
        Err(Error::failed(format!(
            "the workspace has more than {MOST_FILES} files or {} GiB that git does not ignore; ignore some, \
             choose a smaller folder with -C, or give up undo with --without checkpoints",
            MOST_BYTES >> 30
        )))
    }

    /// File clocks tick coarsely, so a file that changed just now could change again under the same stamp.
    fn has_settled(&self, metadata: &Metadata) -> bool {
        let tick = Duration::from_millis(if metadata.ctime_nsec() == 0 { 2000 } else { 20 });
        changed_at(metadata) + tick < self.started
    }
}

fn stamp(metadata: &Metadata) -> Stamp {
    (metadata.ino(), metadata.len(), metadata.mode(), changed_at(metadata))
}

/// Unlike the time of modification, this cannot be set back.
pub(super) fn changed_at(metadata: &Metadata) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32)
}
