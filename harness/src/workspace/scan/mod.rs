//! Turns the workspace into a snapshot, reading only the files whose time stamps have moved. In a large
//! workspace it lists only the folders in which something has happened.

mod file;
mod folder;
mod listing;
#[cfg(test)]
mod tests;
mod watch;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::ops::Bound;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bogie_rail::Snapshot;
use git2::Oid;
use ignore::gitignore::Gitignore;

use super::filter;
use super::index::{IndexTrust, TrackedFiles};
use super::snapshot::{Attributes, Extra};
use super::store::Store;
use crate::error::{Error, LogFailure, Result};
use crate::home::Home;
use crate::repository::common_folder;
use folder::{FolderCache, Zone};
use watch::FolderWatcher;
pub(crate) use watch::MountedFolder;

const MAX_BYTES: u64 = 4 << 30;
const MAX_FILES: u64 = 500_000;
/// Closing a watch takes the kernel some milliseconds, so a small workspace gets one only after a few scans.
const MIN_FILES_TO_WATCH: u64 = 200;
const MIN_SCANS_TO_WATCH: u32 = 8;
/// A long run packs the store each time that it has stored this much.
const BYTES_BETWEEN_PACKS: u64 = 256 << 20;

/// What the snapshots of a workspace cover.
#[derive(Clone)]
pub(crate) struct Coverage {
    pub kind: WorkspaceKind,
    pub index: IndexTrust,
}

#[derive(Clone)]
pub(crate) enum WorkspaceKind {
    /// The user's own folder, of which everything is recorded.
    InPlace {
        /// The repository's git folder, if it lies outside the workspace and the agent can write to it.
        outside_git: Option<PathBuf>,
    },
    /// A private workspace, of which only the files that git would track are recorded.
    Private {
        /// What the workspace was given of the user's ignored files. No change to a rule makes these the agent's.
        borrowed: BTreeSet<PathBuf>,
        /// Files that count as tracked whatever the rules come to say.
        untracked: BTreeSet<PathBuf>,
        mount: Option<MountedFolder>,
    },
}

impl Coverage {
    /// All of a folder in which no agent has worked yet.
    pub fn in_place(outside_git: Option<PathBuf>) -> Self {
        let index = IndexTrust { before: SystemTime::now(), of_copies: false };
        Self { kind: WorkspaceKind::InPlace { outside_git }, index }
    }
}

/// A number of files, and their bytes.
#[derive(Clone, Copy, Default)]
struct Size {
    files: u64,
    bytes: u64,
}

impl std::ops::Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { files: self.files + other.files, bytes: self.bytes + other.bytes }
    }
}

impl Size {
    fn is_within(self, limit: Self) -> bool {
        self.files <= limit.files && self.bytes <= limit.bytes
    }
}

/// How much is stored of the files that git would track, and of those that it ignores.
#[derive(Clone, Copy, Default)]
struct Totals {
    tracked: Size,
    ignored: Size,
}

pub(crate) struct Scanner {
    pub store: Store,
    root: PathBuf,
    coverage: Coverage,
    /// Bogie's own data, in case it lies inside the workspace.
    data: PathBuf,
    /// The device and inode of this process's own output, which may be going to a file in the workspace.
    own_output: Vec<(u64, u64)>,
    usual: Attributes,
    outer_rules: Vec<Gitignore>,
    tracked: TrackedFiles,
    /// Files that count as tracked even if a rule ignores them.
    wanted: BTreeSet<PathBuf>,
    cache: FolderCache,
    outside_git_cache: FolderCache,
    last_extra: Option<(Extra, Oid)>,
    watch: Option<FolderWatcher>,
    scans: u32,
    unpacked_bytes: u64,
}

/// The state of one scan.
struct Walk {
    started: SystemTime,
    reread_rules: bool,
    rules: Vec<Gitignore>,
    totals: Totals,
    stored_bytes: u64,
    watch: Option<FolderWatcher>,
    /// The folders that may have changed.
    dirty: BTreeSet<PathBuf>,
    /// Whether a file with several hard links has changed. Its other names may be in any folder.
    hard_link_changed: bool,
}

impl Scanner {
    pub fn new(home: &Home, root: &Path, coverage: Coverage) -> Result<Self> {
        let store = Store::open(home)?;
        if let (WorkspaceKind::InPlace { .. }, Some(git)) = (&coverage.kind, common_folder(root)) {
            store.import_all(&git.join("objects"))?;
        }
        let own_output = [std::io::stdout().as_fd(), std::io::stderr().as_fd()]
            .map(|stream| File::from(stream.try_clone_to_owned().ok()?).metadata().ok());
        let owner = Attributes::of(&root.metadata().map_err(Error::at(root))?);
        let wanted = match &coverage.kind {
            WorkspaceKind::Private { untracked, .. } => untracked.clone(),
            WorkspaceKind::InPlace { .. } => BTreeSet::new(),
        };
        Ok(Self {
            store,
            root: root.into(),
            coverage,
            data: home.data.canonicalize().map_err(Error::at(&home.data))?,
            own_output: own_output.iter().flatten().map(|file| (file.dev(), file.ino())).collect(),
            usual: Attributes { mode: libc::S_IFDIR | (0o777 & !umask()), ..owner },
            outer_rules: filter::outer_rules(root),
            tracked: TrackedFiles::around(root),
            wanted,
            cache: FolderCache::default(),
            outside_git_cache: FolderCache::default(),
            last_extra: None,
            watch: None,
            scans: 0,
            unpacked_bytes: 0,
        })
    }

    /// Keeps these paths among the tracked files whatever the rules say.
    pub fn want(&mut self, paths: impl Iterator<Item = PathBuf>) {
        self.wanted.extend(paths.map(|path| self.root.join(path)));
        self.forget_events();
    }

    /// Makes the next scan list every folder.
    fn forget_events(&mut self) {
        self.watch = None;
    }

    /// The snapshot as the ignore rules now define it.
    pub fn scan(&mut self) -> Result<Snapshot> {
        self.walk(true)
    }

    /// The snapshot under the rules of the last scan. Otherwise a step that only changed `.gitignore` would
    /// seem to have made the user's ignored files.
    pub fn rescan(&mut self) -> Result<Snapshot> {
        self.walk(false)
    }

    /// Whether the kernel has reported no change since the last scan, so that the next one is quick.
    pub fn is_quiet(&self) -> bool {
        self.watch.as_ref().is_some_and(FolderWatcher::is_quiet)
    }

    fn walk(&mut self, reread_rules: bool) -> Result<Snapshot> {
        let mut watch = self.watch.take();
        let dirty = watch.as_mut().and_then(FolderWatcher::take);
        self.scans = self.scans.saturating_add(1);
        let files = self.cache.files_seen().max(self.tracked.len() as u64);
        if watch.is_none() && (files >= MIN_FILES_TO_WATCH || self.scans >= MIN_SCANS_TO_WATCH) {
            watch = FolderWatcher::new(match &self.coverage.kind {
                WorkspaceKind::Private { mount, .. } => mount.clone(),
                WorkspaceKind::InPlace { .. } => None,
            });
        }
        let is_full_scan = dirty.is_none();
        let mut walk = Walk {
            started: SystemTime::now(),
            reread_rules,
            rules: self.outer_rules.clone(),
            totals: Totals::default(),
            stored_bytes: 0,
            watch,
            dirty: dirty.unwrap_or_default(),
            hard_link_changed: false,
        };
        let mut caches = [&mut self.cache, &mut self.outside_git_cache].map(std::mem::take);
        let mut scanned = self.scan_roots(&mut caches, is_full_scan, &mut walk);
        if walk.hard_link_changed && !is_full_scan && scanned.is_ok() {
            walk.totals = Totals::default();
            scanned = self.scan_roots(&mut caches, true, &mut walk);
        }
        // After an error the caches are half made, and some changed folders have not been scanned.
        scanned?;
        [self.cache, self.outside_git_cache] = caches;
        self.watch = walk.watch;
        self.unpacked_bytes += walk.stored_bytes;
        if self.unpacked_bytes > BYTES_BETWEEN_PACKS {
            self.unpacked_bytes = 0;
            self.store.pack_if_due().or_log("to pack the store");
        }
        self.snapshot()
    }

    fn scan_roots(
        &self,
        [root, git]: &mut [FolderCache; 2],
        is_full_scan: bool,
        walk: &mut Walk,
    ) -> Result<()> {
        self.scan_folder(&self.root, root, Zone::Tracked, is_full_scan, walk)?;
        if let Some(cause) = root.unreadable() {
            return Err(Error::at(&self.root)(std::io::Error::from(cause)));
        }
        match self.outside_git() {
            Some(folder) => self.scan_folder(folder, git, Zone::Git, is_full_scan, walk),
            None => Ok(()),
        }
    }

    fn outside_git(&self) -> Option<&Path> {
        match &self.coverage.kind {
            WorkspaceKind::InPlace { outside_git } => outside_git.as_deref(),
            WorkspaceKind::Private { .. } => None,
        }
    }

    fn is_in_place(&self) -> bool {
        matches!(self.coverage.kind, WorkspaceKind::InPlace { .. })
    }

    fn snapshot(&mut self) -> Result<Snapshot> {
        let files = match self.cache.tracked.tree {
            Some(tree) => tree,
            None => self.store.write_tree(&[])?,
        };
        let mut snapshot = Snapshot::from(files.to_string());
        if self.is_in_place() {
            let git = self.outside_git().map(|folder| (folder.into(), self.outside_git_cache.ignored.tree));
            let extra = Extra {
                ignored: self.cache.ignored.tree,
                modes: self.cache.modes.tree,
                usual: self.usual,
                git,
            };
            let id = match self.last_extra.take() {
                Some((last, id)) if last == extra => id,
                _ => self.store.write_extra(&extra)?,
            };
            self.last_extra = Some((extra, id));
            snapshot.extra = Some(id.to_string());
        }
        Ok(snapshot)
    }
}

impl Walk {
    /// Adds `size` to the total of the tracked files, and fails if the workspace is too large.
    fn count_tracked(&mut self, size: Size) -> Result<()> {
        self.totals.tracked = self.totals.tracked + size;
        if self.totals.tracked.is_within(Size { files: MAX_FILES, bytes: MAX_BYTES }) {
            return Ok(());
        }
        Err(Error::failed(format!(
            "the workspace has more than {MAX_FILES} files or {} GiB that git does not ignore; ignore some, \
             choose a smaller folder with -C, or give up undo with --without checkpoints",
            MAX_BYTES >> 30
        )))
    }

    fn may_have_changed(&self, folder: &Path) -> bool {
        holds_one_of(folder, &self.dirty)
    }
}

/// Whether one of `paths` is `folder` or below it.
fn holds_one_of(folder: &Path, paths: &BTreeSet<PathBuf>) -> bool {
    paths
        .range::<Path, _>((Bound::Included(folder), Bound::Unbounded))
        .next()
        .is_some_and(|path| path.starts_with(folder))
}

/// The process's umask. The system call cannot read it without setting it for every thread.
fn umask() -> u32 {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("Umask:"));
    mask.and_then(|mask| u32::from_str_radix(mask.trim(), 8).ok()).unwrap_or(0o022)
}
