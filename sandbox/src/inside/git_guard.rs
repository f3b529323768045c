//! Puts back Git's hooks and configuration where no mount protects them.
//!
//! Nothing tells who changed a file. So a change counts as a command's while any sandbox of the repository runs
//! one, and as the user's otherwise. The sandboxes of a repository share a folder for that:
//!
//! - `running` has a shared lock from each sandbox that runs a command.
//! - `baseline` is how the files were when the first of those locks was taken.
//!
//! The file `lock` beside that folder is held while either of them, or a guarded file, is changed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirBuilder, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::git_snapshot::{Entry, Folder, Snapshot};
use crate::plan::{Access, AccessPlan};
use crate::{Mode, Policy};

/// How often one path is compared and restored. A round may uncover more, as when it makes a folder readable.
const ROUNDS: usize = 8;

/// The most paths that a notice names.
const MAX_NAMED: usize = 5;

/// The paths that need the guard. With namespaces, a mount protects each one that exists.
pub(super) fn guarded(plan: &AccessPlan, mode: Mode) -> &[PathBuf] {
    if mode == Mode::Landlock { &plan.git_controls } else { &plan.missing_includes }
}

pub(super) struct GitGuard<'a> {
    workspace: &'a Path,
    plan: &'a AccessPlan,
    roots: &'a [PathBuf],
    shared: PathBuf,
    baseline: BTreeMap<PathBuf, Snapshot>,
    is_busy: bool,
    /// This sandbox's shared lock on `running`.
    running: Option<File>,
}

/// What one call of [`GitGuard::put_back`] found.
#[derive(Default)]
struct Changes {
    paths: BTreeSet<PathBuf>,
    /// The folder with copies of the files that were replaced.
    kept_in: Option<PathBuf>,
}

impl<'a> GitGuard<'a> {
    pub(super) fn new(policy: &'a Policy, plan: &'a AccessPlan, mode: Mode) -> Self {
        let mut key = DefaultHasher::new();
        plan.git_folder.hash(&mut key);
        // Private copies of one workspace have the same path, but each is a file system of its own.
        plan.git_folder
            .parent()
            .and_then(|folder| folder.metadata().ok())
            .map(|found| found.dev())
            .hash(&mut key);
        let records = policy.git_records.as_ref().unwrap_or(&policy.scratch);
        Self {
            workspace: &policy.workspace,
            plan,
            roots: guarded(plan, mode),
            shared: records.join(format!("{:016x}", key.finish())),
            baseline: BTreeMap::new(),
            is_busy: false,
            running: None,
        }
    }

    /// Settles how the files should be. To be called before a command starts. Returns notices.
    pub(super) fn begin(&mut self) -> Vec<String> {
        self.is_busy = true;
        let Err(error) = self.join_others() else { return Vec::new() };
        self.take_baseline();
        vec![format!(
            "the sandbox cannot record Git's hooks and configuration in {}: {error}",
            self.shared.display()
        )]
    }

    /// Puts back what has changed, and lets the user change the files again. Returns notices.
    pub(super) fn end(&mut self) -> Vec<String> {
        let notices = self.put_back();
        self.is_busy = false;
        self.running = None;
        notices
    }

    /// Like [`end`](Self::end), when the sandbox ends. The last one to do so removes the shared files.
    pub(super) fn close(mut self) -> Vec<String> {
        let notices = self.end();
        if !self.baseline.is_empty()
            && let Ok(_lock) = self.lock()
            && File::open(self.shared.join("running")).is_ok_and(|running| running.try_lock().is_ok())
        {
            let _ = fs::remove_file(self.shared.join("running"));
            let _ = fs::remove_file(self.shared.join("baseline"));
            // This fails, as it should, if the folder keeps something that was replaced.
            let _ = fs::remove_dir(&self.shared);
        }
        notices
    }

    /// Puts back what has changed since the baseline. Returns notices.
    pub(super) fn put_back(&self) -> Vec<String> {
        let guarded = self.roots.iter().filter(|_| self.is_busy);
        let guarded = guarded.filter_map(|root| Some((root, self.baseline.get(root)?)));
        let changed: Vec<_> = guarded.filter(|(root, wanted)| differs(root, wanted)).collect();
        if changed.is_empty() {
            return Vec::new();
        }
        let _lock = self.lock();
        let mut changes = Changes::default();
        let mut notices = Vec::new();
        for (root, wanted) in changed {
            let is_restored = (0..ROUNDS).any(|_| {
                self.restore(root, wanted, &mut changes);
                !differs(root, wanted)
            });
            if !is_restored {
                let root = self.shorten(root);
                notices.push(format!("the sandbox could not put back {root}; look at it before you run git"));
            }
        }
        if !changes.paths.is_empty() {
            let mut names: Vec<_> =
                changes.paths.iter().take(MAX_NAMED).map(|path| self.shorten(path)).collect();
            names.extend((changes.paths.len() > MAX_NAMED).then(|| "more".into()));
            let kept = changes.kept_in.map(|folder| format!("; what it replaced is in {}", folder.display()));
            notices.push(format!(
                "the sandbox put back {}: Git's hooks and configuration may not change while a command runs{}",
                names.join(", "),
                kept.unwrap_or_default()
            ));
        }
        notices
    }

    fn join_others(&mut self) -> io::Result<()> {
        let _lock = self.lock()?;
        fs::create_dir_all(&self.shared)?;
        let running = File::create(self.shared.join("running"))?;
        let file = self.shared.join("baseline");
        let stored = fs::read(&file).unwrap_or_default();
        if running.try_lock().is_ok() {
            self.take_baseline();
        } else {
            // Another sandbox runs a command, which may have planted something that is yet to be put back.
            self.baseline = serde_json::from_slice(&stored)?;
            for root in self.roots.iter().filter(|root| has_real_parent(root)) {
                self.baseline.entry(root.clone()).or_insert_with(|| Snapshot::take(root));
            }
        }
        let current = serde_json::to_vec(&self.baseline)?;
        if current != stored {
            fs::write(file, current)?;
        }
        running.lock_shared()?;
        self.running = Some(running);
        Ok(())
    }

    fn take_baseline(&mut self) {
        self.baseline.retain(|root, _| self.roots.contains(root));
        for root in self.roots {
            if has_real_parent(root) || (!is_in_git_folder(root) && is_cut_off(root)) {
                self.baseline.insert(root.clone(), Snapshot::take(root));
            } else if !is_cut_off(root) {
                // The user has put a link above it.
                self.baseline.remove(root);
            }
            // Otherwise `.git` is gone. Its baseline stays, for a `.git` that a command makes in its place.
        }
    }

    fn lock(&self) -> io::Result<File> {
        let records = self.shared.parent().unwrap_or(&self.shared);
        DirBuilder::new().recursive(true).mode(0o700).create(records)?;
        let lock = File::create(records.join("lock"))?;
        lock.lock().map(|()| lock)
    }

    /// One round of restoring `root`. What fails is found again by the next round.
    fn restore(&self, root: &Path, wanted: &Snapshot, changes: &mut Changes) {
        let creates_folders = !is_in_git_folder(root) && !wanted.0.is_empty();
        if self.open_parent(root, creates_folders, changes).is_err() {
            return;
        }
        let found = Snapshot::take(root);
        let paths: BTreeSet<_> = found.0.keys().chain(wanted.0.keys()).collect();
        for path in paths.into_iter().filter(|path| found.0.get(*path) != wanted.0.get(*path)) {
            self.record(path, found.0.get(path), changes);
            if let (Ok(folder), Some(name)) = (self.open_parent(path, false, changes), path.file_name()) {
                let _ = folder.restore(name.as_ref(), wanted.0.get(path));
            }
        }
    }

    /// Opens the folder that holds `path`. A link or a file in the place of a folder on the way is removed.
    fn open_parent(&self, path: &Path, creates_folders: bool, changes: &mut Changes) -> io::Result<Folder> {
        let parent = path.parent().ok_or(io::ErrorKind::NotFound)?;
        // Commands cannot replace the outermost writable folder.
        let top = self.plan.paths(Access::Write).find(|top| parent.starts_with(top)).unwrap_or(parent);
        let mut reached = top.to_owned();
        let mut folder = Folder::open(top)?;
        for name in parent.strip_prefix(top).map_err(io::Error::other)? {
            reached.push(name);
            let next = folder.path().join(name);
            if let Some(found) = Entry::read(&next).filter(|found| !matches!(found, Entry::Folder { .. })) {
                self.record(&reached, Some(&found), changes);
                fs::remove_file(&next)?;
            }
            if creates_folders {
                let _ = fs::create_dir(&next);
            }
            folder = Folder::open(&next)?;
        }
        Ok(folder)
    }

    /// Notes that `path` is being restored, and keeps a copy of it that cannot be executed.
    fn record(&self, path: &Path, found: Option<&Entry>, changes: &mut Changes) {
        if !changes.paths.insert(path.to_owned()) {
            return;
        }
        let Some(Entry::File { bytes, .. }) = found else { return };
        if changes.kept_in.is_none() {
            let folder = tempfile::Builder::new().prefix("replaced-").tempdir_in(&self.shared);
            changes.kept_in = folder.ok().map(tempfile::TempDir::keep);
        }
        if let Some(folder) = &changes.kept_in {
            let _ =
                fs::write(folder.join(self.shorten(path).replace('/', "_").trim_start_matches('.')), bytes);
        }
    }

    /// A path for a notice. A command chose its name, so control characters are escaped.
    fn shorten(&self, path: &Path) -> String {
        path.strip_prefix(self.workspace).unwrap_or(path).to_string_lossy().escape_debug().take(200).collect()
    }
}

fn differs(root: &Path, wanted: &Snapshot) -> bool {
    if is_cut_off(root) {
        // A repository that was deleted runs nothing, and half of one would only confuse Git.
        return !is_in_git_folder(root) && !wanted.0.is_empty();
    }
    let found = Snapshot::take(root);
    // `git worktree remove` deletes a worktree's files one by one.
    let is_being_removed = || {
        root.ancestors().nth(2).is_some_and(|above| above.ends_with("worktrees"))
            && !root.with_file_name("HEAD").exists()
    };
    !has_real_parent(root) || (found != *wanted && !(found.0.is_empty() && is_being_removed()))
}

/// Whether the folder above `path` can be entered, with no link on the way.
fn has_real_parent(path: &Path) -> bool {
    path.parent().is_some_and(|parent| {
        parent.join(".").exists() && parent.canonicalize().is_ok_and(|real| real == parent)
    })
}

/// Whether a folder above `path` is missing, with no link on the way.
fn is_cut_off(path: &Path) -> bool {
    let is_missing =
        |above: &Path| above.symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
    path.ancestors().skip(1).take_while(|above| is_missing(above)).last().is_some_and(has_real_parent)
}

fn is_in_git_folder(path: &Path) -> bool {
    path.ancestors().skip(1).any(|above| above.to_string_lossy().ends_with(".git"))
}
