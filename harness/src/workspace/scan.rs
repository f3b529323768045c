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

use super::watch::Watch;
use super::{FILE, FOLDER, LINK, PROGRAM, Store, UNSAVED, Version, filter};
use crate::error::{Error, Result};
use crate::home::Home;

const FILE_BYTES: u64 = 32 << 20;
const MOST_BYTES: u64 = 4 << 30;
const MOST_FILES: u64 = 500_000;
const DEEPEST: usize = 200;
/// With fewer files, a walk costs less than a watch.
const WATCHED_FROM: u64 = 200;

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
    /// Its device and inode, and whether it was ignored. If one differs, so may all that is below it.
    identity: (u64, u64, bool),
    /// The files in and below it, and their bytes.
    size: (u64, u64),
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
    watch: Option<Watch>,
}

struct Walk {
    started: SystemTime,
    reread_rules: bool,
    rules: Vec<Gitignore>,
    size: (u64, u64),
    watch: Option<Watch>,
    /// The folders that may have changed.
    due: BTreeSet<PathBuf>,
    /// Whether a file with several names has changed, which it may have under one in any other folder.
    met_link: bool,
}

impl Scanner {
    pub fn new(home: &Home, root: &Path) -> Result<Self> {
        let store = Store::open(home)?;
        let data = home.data.canonicalize().map_err(Error::at(&home.data))?;
        let (outer_rules, wanted) = (filter::outer_rules(root), filter::tracked(root));
        Ok(Self { store, root: root.into(), data, outer_rules, wanted, seen: Seen::default(), watch: None })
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
        let due = watch.as_mut().and_then(Watch::take);
        if watch.is_none() && self.seen.size.0.max(self.wanted.len() as u64) >= WATCHED_FROM {
            watch = Watch::new();
        }
        let (started, rules, is_whole) = (SystemTime::now(), self.outer_rules.clone(), due.is_none());
        let mut walk = Walk {
            started,
            reread_rules,
            rules,
            size: (0, 0),
            watch,
            due: due.unwrap_or_default(),
            met_link: false,
        };
        let mut seen = std::mem::take(&mut self.seen);
        let mut tree = self.folder(&self.root, &mut seen, false, is_whole, &mut walk);
        if walk.met_link && !is_whole && tree.is_ok() {
            walk.size = (0, 0);
            tree = self.folder(&self.root, &mut seen, false, true, &mut walk);
        }
        // After an error, some of what was due has not been looked at.
        (self.seen, self.watch) = (seen, walk.watch.filter(|_| tree.is_ok()));
        Ok(tree?.to_string())
    }

    /// With `is_whole`, nothing below it is taken to be as it was.
    fn folder(
        &self,
        path: &Path,
        seen: &mut Seen,
        mut ignored: bool,
        mut is_whole: bool,
        walk: &mut Walk,
    ) -> Result<Oid> {
        let before = walk.size;
        if let Some(tree) = seen.tree.filter(|_| !is_whole && !holds_one_of(path, &walk.due)) {
            return walk.count(seen.size).map(|()| tree);
        }
        walk.watch.iter_mut().for_each(|watch| watch.add(path));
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
        let identity = fs::metadata(path).map_or((0, 0, ignored), |own| (own.dev(), own.ino(), ignored));
        is_whole |= std::mem::replace(&mut seen.identity, identity) != identity;
        is_whole |= seen.rules.take_if(|(known, _)| walk.reread_rules && *known != stamp).is_some();
        let (rules_stamp, rules) =
            seen.rules.get_or_insert_with(|| (stamp, filter::rules_in(path, &path.join(".gitignore"))));
        // No event will tell again of rules that are yet to be read, nor at all of a write through another name.
        let mut is_restless = *rules_stamp != stamp;
        let has_rules = !rules.is_empty();
        walk.rules.extend(has_rules.then(|| rules.clone()));
        let (mut files, mut folders) = (std::mem::take(&mut seen.files), std::mem::take(&mut seen.folders));
        let mut entries = Vec::new();
        for (name, entry) in listing {
            let (path, Ok(metadata)) = (entry.path(), entry.metadata()) else { continue };
            let ignored = ignored || filter::is_ignored(&walk.rules, &path, metadata.is_dir());

            if name == ".git" || path == self.data || (ignored && !holds_one_of(&path, &self.wanted)) {
                continue;
            }
            if metadata.is_dir() && path.components().count() < DEEPEST {
                let mut inner = folders.remove(&name).unwrap_or_default();
                let id = self.folder(&path, &mut inner, ignored, is_whole, walk)?;
                entries.extend(
                    (!inner.entries.is_empty()).then(|| (name.clone(), Version { mode: FOLDER, id })),
                );
                seen.folders.insert(name, inner);
            } else if metadata.is_file() || metadata.is_symlink() {
                walk.count((1, Some(metadata.len()).filter(|&bytes| bytes <= FILE_BYTES).unwrap_or(0)))?;
                let known = files.remove(&name).filter(|(known, _)| *known == self::stamp(&metadata));
                is_restless |= metadata.nlink() > 1;
                walk.met_link |= metadata.nlink() > 1 && known.is_none();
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
        (seen.entries, seen.tree, seen.size) =
            (entries, Some(tree), (walk.size.0 - before.0, walk.size.1 - before.1));
        walk.watch.iter_mut().filter(|_| is_restless).for_each(|watch| watch.come_back_to(path));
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
    fn count(&mut self, (files, bytes): (u64, u64)) -> Result<()> {
        self.size = (self.size.0 + files, self.size.1 + bytes);
        if self.size.0 <= MOST_FILES && self.size.1 <= MOST_BYTES {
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

/// Unlike the time of modification, this cannot be set back.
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
            (0..WATCHED_FROM).for_each(|number| fs::write(root.join(format!("many/{number}")), "").unwrap());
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
