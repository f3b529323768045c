//! A private workspace on disk: its checkout `NAME`, and its record, lock and overlay's work folder in `NAME.state`.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::copy::remove;
use crate::error::{Error, Result};
use crate::home::{Home, WORKTREES, replace_json};
use crate::workspace::index::IndexTrust;
use crate::workspace::objects::{object_files, object_name};
use crate::workspace::scan::{Coverage, MountedFolder, Scanner, WorkspaceKind};

/// What is fixed when a private workspace is made. It is written last, so one that a crash left half made has none.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Record {
    /// The commit that its branch starts from, if it has a repository with a commit.
    pub base: Option<String>,
    /// The tree of its files before any agent worked on them.
    pub start: String,
    /// The files and folders that are not the agent's work whatever git's rules say, relative to the checkout's top.
    pub borrowed: BTreeSet<PathBuf>,
    /// The untracked files that it began with. Ignoring one must not pass for deleting it.
    pub untracked: BTreeSet<PathBuf>,
}

/// The place of a private workspace, whether or not one is there.
#[derive(Clone)]
pub(crate) struct StoredWorkspace {
    /// The top of its checkout.
    pub(super) top: PathBuf,
}

impl StoredWorkspace {
    /// The place of the private workspace that `path` lies in, if it lies in one.
    pub fn around(home: &Home, path: &Path) -> Option<Self> {
        let all = home.data.canonicalize().ok()?.join(WORKTREES);
        let names = Vec::from_iter(path.strip_prefix(&all).ok()?.iter().take(2));
        (names.len() == 2).then(|| Self { top: all.join(PathBuf::from_iter(names)) })
    }

    /// The workspaces in the folder of a run's, apart from the throwaway ones.
    pub fn all_in(run_folder: &Path) -> Vec<Self> {
        let folders = fs::read_dir(run_folder).into_iter().flatten().flatten().filter(|entry| {
            let name = entry.file_name().to_string_lossy().into_owned();
            !name.starts_with('.') && !name.ends_with(".state") && entry.path().is_dir()
        });
        folders.map(|entry| Self { top: entry.path() }).collect()
    }

    pub fn top(&self) -> &Path {
        &self.top
    }

    /// The tree of its files before any agent worked on them.
    pub fn start_tree(&self) -> Option<String> {
        Some(self.record()?.start)
    }

    /// Whether git has stored anything here, as it does for a commit or a stash.
    pub(super) fn has_own_objects(&self) -> bool {
        object_files(&self.top.join(".git/objects")).any(|file| object_name(&file).is_some())
    }

    /// Whether it has work beyond the trees that are `saved` elsewhere, or may have. `inner` leads from its top to the
    /// run's folder. It blocks the thread.
    pub fn has_unsaved_work(&self, home: &Home, inner: &Path, saved: &HashSet<String>) -> bool {
        // One that was half made has a state but no record. One of the first release has neither.
        let (Some(start), Some(coverage)) = (self.start_tree(), self.coverage()) else {
            return !self.state("").is_dir();
        };
        let scanned = Scanner::new(home, &self.top.iter().chain(inner).collect::<PathBuf>(), coverage)
            .and_then(|mut scanner| scanner.scan());
        // The references that it began with are packed, apart from the one that it is on.
        let heads = ignore::WalkBuilder::new(self.top.join(".git/refs/heads"))
            .standard_filters(false)
            .build()
            .flatten();
        let has_other_work = heads.filter(|entry| entry.path().is_file()).count() > 1
            || self.top.join(".git/refs/stash").exists();
        match scanned {
            Ok(now) if now.tree == start => self.has_own_objects(),
            Ok(now) => !saved.contains(&now.tree) || (has_other_work && self.has_own_objects()),
            Err(_) => true,
        }
    }

    /// The folder of all the private workspaces of its run.
    pub fn run_folder(&self) -> &Path {
        self.top.parent().unwrap_or(&self.top)
    }

    pub(super) fn state(&self, name: &str) -> PathBuf {
        self.top.with_added_extension("state").join(name)
    }

    pub(super) fn record(&self) -> Option<Record> {
        serde_json::from_slice(&fs::read(self.state("record.json")).ok()?).ok().filter(|_| self.top.is_dir())
    }

    pub(super) fn write_record(&self, record: &Record) -> Result<()> {
        replace_json(&self.state("record.json"), record)
    }

    /// Takes the workspace for this process, which writes to it through `overlay`, until the file is dropped.
    pub(super) fn lock(&self, overlay: Option<&Path>) -> Result<File> {
        let path = self.state("lock");
        let lock =
            File::options().write(true).create(true).truncate(false).open(&path).map_err(Error::at(&path))?;
        lock.try_lock().map_err(|_| {
            Error::refused(
                "another process has this run's private workspace open; if it is a chat, leave it first",
            )
        })?;
        self.record_mount(overlay).map(|()| lock)
    }

    /// Tells other processes the path by which to write while the lock is held.
    pub(super) fn record_mount(&self, overlay: Option<&Path>) -> Result<()> {
        let path = self.state("lock");
        fs::write(&path, overlay.unwrap_or(&self.top).as_os_str().as_encoded_bytes())
            .map_err(Error::at(&path))
    }

    /// Whether a process has it open.
    pub fn is_open(&self) -> bool {
        File::open(self.state("lock")).is_ok_and(|lock| lock.try_lock_shared().is_err())
    }

    /// The path by which to change `path` in the checkout. While an overlay is mounted, it would not see a change that
    /// went past it.
    pub fn writable(&self, path: &Path) -> PathBuf {
        let lock = self.state("lock");
        match (fs::read_to_string(&lock).ok().filter(|_| self.is_open()), path.strip_prefix(&self.top)) {
            (Some(root), Ok(inner)) => Path::new(&root).join(inner),
            _ => path.into(),
        }
    }

    /// When it was ready for its first agent.
    pub(super) fn made(&self) -> Option<SystemTime> {
        self.state("record.json").metadata().and_then(|record| record.modified()).ok()
    }

    /// What its snapshots cover, if it has been made.
    pub fn coverage(&self) -> Option<Coverage> {
        Some(self.coverage_of(&self.record()?, self.made()?, None))
    }

    pub(super) fn coverage_of(&self, record: &Record, made: SystemTime, overlay: Option<&Path>) -> Coverage {
        let borrowed = record.borrowed.iter().map(|path| self.top.join(path)).collect();
        let untracked = record.untracked.iter().map(|path| self.top.join(path)).collect();
        let mount =
            overlay.map(|overlay| MountedFolder { folder: self.top.clone(), overlay: overlay.into() });
        Coverage {
            kind: WorkspaceKind::Private { borrowed, untracked, mount },
            index: IndexTrust { before: made, of_copies: true },
        }
    }

    /// Removes it, with its record first. It blocks the thread.
    pub(super) fn remove(&self) {
        for path in [self.state("record.json"), self.top.clone(), self.top.with_added_extension("state")] {
            remove(&path);
        }
    }
}
