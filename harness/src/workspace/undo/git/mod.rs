//! Takes back the agent's changes to git's own state. Git rewrites its files even when nothing has changed, so
//! references, their logs and the index are compared by what they say and not by their bytes.

mod index;
mod pruned;
mod references;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::revert::Reverted;
use super::{CONFLICT, StepTrees};
use crate::error::Result;
use crate::workspace::objects::{object_name, object_size};
use crate::workspace::snapshot::Trees;
use crate::workspace::store::{Change, Store, Version};
pub(super) use index::staged_among;
pub(super) use pruned::restore_pruned;

/// Git's notes to itself, which it can make again and which each later command may overwrite.
const NOTES: [&str; 9] = [
    "ORIG_HEAD",
    "FETCH_HEAD",
    "COMMIT_EDITMSG",
    "AUTO_MERGE",
    "gc.log",
    "info/refs",
    "objects/info/packs",
    "objects/info/commit-graph",
    "objects/info/commit-graphs",
];

/// Where a command that is under way keeps its state, besides the files with names in capitals.
const COMMAND_FOLDERS: [&str; 3] = ["rebase-merge", "rebase-apply", "sequencer"];

/// Whether `path` is in a git folder. A snapshot's only absolute paths are those of one outside the workspace.
pub(super) fn is_inside(path: &Path) -> bool {
    path.is_absolute() || path.iter().any(|name| name == ".git")
}

pub(super) fn is_object(path: &Path) -> bool {
    is_inside(path) && object_name(path).is_some()
}

/// What an undo changes in all the git folders of a workspace.
#[derive(Default)]
pub(super) struct GitPlan {
    pub changes: Vec<Change>,
    /// The files of objects that must be there and whole.
    pub objects: Vec<(PathBuf, Version)>,
    pub left: BTreeMap<PathBuf, String>,
    /// What differs because of the steps, in words.
    pub parts: BTreeSet<String>,
    /// Those of the parts that cannot be taken back.
    pub left_parts: BTreeSet<String>,
    pub dropped_commits: Vec<String>,
}

/// Whose checkout a git folder's `HEAD` and index belong to.
#[derive(Clone, Copy, PartialEq)]
enum Checkout {
    /// The workspace, or a folder in it.
    Workspace,
    /// The user's main checkout, of which the workspace is a linked worktree. The rest of the folder is shared.
    Main,
    /// A linked worktree outside the workspace.
    OtherWorktree,
}

/// How a git folder's existence has changed since before the first step.
#[derive(Clone, Copy, PartialEq)]
enum Existence {
    Stayed,
    Made,
    Removed,
}

/// One git folder, and the steps that changed it.
struct GitFolder<'a> {
    store: &'a Store,
    path: PathBuf,
    now: &'a Trees,
    /// Every step from the first that changed this folder, oldest first.
    steps: &'a [StepTrees],
    /// The steps' changes to it, oldest first, each after the place of its step.
    changes: Vec<(usize, &'a Change)>,
}

impl GitPlan {
    /// `changes` has what each of the `steps` changed in git folders.
    pub fn new(store: &Store, steps: &[StepTrees], changes: &[Vec<Change>], now: &Trees) -> Result<Self> {
        let mut folders = BTreeMap::<PathBuf, Vec<(usize, &Change)>>::new();
        for (index, (step, changes)) in steps.iter().zip(changes).enumerate() {
            let mut known = BTreeMap::new();
            for change in changes {
                let parent = change.path.parent().unwrap_or(&change.path);
                if !known.contains_key(parent) {
                    known.insert(parent, git_folder_around(store, step, parent)?);
                }
                folders.entry(known[parent].clone()).or_default().push((index, change));
            }
        }
        let mut plan = Self::default();
        for (path, changes) in folders {
            let first = changes.first().map_or(0, |(index, _)| *index);
            let changes = changes.into_iter().map(|(index, change)| (index - first, change)).collect();
            GitFolder { store, path, now, steps: &steps[first..], changes }.plan(&mut plan)?;
        }
        Ok(plan)
    }

    pub fn is_empty(&self) -> bool {
        self.parts.is_empty() && self.left.is_empty()
    }
}

fn is_of_linked_worktree(git_folder: &Path) -> bool {
    git_folder.parent().is_some_and(|parent| parent.ends_with("worktrees"))
}

/// The innermost git folder around `folder`, which may be that of a submodule or a linked worktree.
fn git_folder_around(store: &Store, step: &StepTrees, folder: &Path) -> Result<PathBuf> {
    for above in folder.ancestors() {
        for trees in [&step.before, &step.after] {
            let has = |name: &str| store.version(trees, &above.join(name)).map(|found| found.is_some());
            if above.ends_with(".git") || (has("HEAD")? && (has("config")? || has("commondir")?)) {
                return Ok(above.into());
            }
        }
    }
    Ok(folder.into())
}

impl GitFolder<'_> {
    fn plan(&self, plan: &mut GitPlan) -> Result<()> {
        let checkout = self.checkout()?;
        let existence = match (self.file(&self.steps[0].before, "HEAD")?, self.file(self.now, "HEAD")?) {
            (None, Some(_)) => Existence::Made,
            (Some(_), None) => Existence::Removed,
            _ => Existence::Stayed,
        };
        let has_user_moved_head = self.has_user_moved_head()?;
        match (existence, checkout) {
            (Existence::Made, Checkout::OtherWorktree) => return Ok(()),
            (Existence::Made, _) if has_user_moved_head => {
                self.leave(plan, "", "the repository", "the agent made it, and you have worked in it since");
                return Ok(());
            }
            _ => {}
        }
        self.plan_plain_files(plan, existence, checkout)?;
        self.plan_objects(plan, existence)?;
        // A repository that came or went as a whole has nothing of the user's to merge with.
        match (existence, checkout) {
            (Existence::Stayed, Checkout::Workspace) => {
                self.plan_references(plan, has_user_moved_head)?;
                self.plan_index(plan, has_user_moved_head)
            }
            (Existence::Stayed, Checkout::Main) => {
                self.plan_references(plan, has_user_moved_head)?;
                self.plan_index_if_broken(plan)
            }
            (Existence::Stayed, Checkout::OtherWorktree) => self.plan_index_if_broken(plan),
            _ => Ok(()),
        }
    }

    /// Plans the files that are compared by their bytes.
    fn plan_plain_files(&self, plan: &mut GitPlan, existence: Existence, checkout: Checkout) -> Result<()> {
        let is_plain = |change: &Change| {
            let name = self.name(&change.path);
            let is_command_state = name.to_string_lossy().starts_with(char::is_uppercase)
                || COMMAND_FOLDERS.iter().any(|folder| name.starts_with(folder));
            match existence {
                _ if is_object(&change.path) => false,
                // In another checkout, the user's own commands change these.
                Existence::Stayed if checkout != Checkout::Workspace && is_command_state => false,
                Existence::Stayed => name != "index" && !references::is_reference_file(name),
                _ => true,
            }
        };
        let reverted = self.revert(is_plain)?;
        for change in reverted.changes {
            let name = self.name(&change.path).to_owned();
            let is_note = NOTES.iter().any(|note| name.starts_with(note));
            let part = match name.to_str() {
                _ if existence != Existence::Stayed => "the repository",
                Some("config") => "the configuration",
                _ => "other files",
            };
            match reverted.conflicts.contains(&change.path) {
                true if is_note => {}
                // Git has only refreshed it, and the repository is to go.
                true if existence == Existence::Made && name == Path::new("index") => {
                    plan.changes.push(Change { from: self.file(self.now, "index")?, ..change });
                }
                // It went with the repository when an undo was undone, and comes back as it was then.
                true if existence == Existence::Removed && name == Path::new("index") => {
                    let last = self.changes.iter().rfind(|(_, step)| step.path == change.path);
                    let to = last.and_then(|(_, step)| step.from);
                    plan.changes.push(Change { from: self.file(self.now, "index")?, to, ..change });
                }
                true => self.leave(plan, &name, part, CONFLICT),
                false => {
                    plan.parts.extend((!is_note).then(|| self.describe(part)));
                    plan.changes.push(change);
                }
            }
        }
        Ok(())
    }

    fn plan_objects(&self, plan: &mut GitPlan, existence: Existence) -> Result<()> {
        for change in self.revert(|change| is_object(&change.path))?.changes {
            // A snapshot holds a damaged object as it would any file.
            let is_damaged = change.from.is_some_and(|from| !from.is_unsaved());
            match change.to {
                Some(version) if version.is_unsaved() => {
                    // Git only renews the time stamp of an object that it would have written again.
                    let is_gone = is_damaged
                        || change.from.is_none_or(|from| object_size(from) != object_size(version));
                    plan.parts.extend(
                        (is_gone && existence == Existence::Stayed).then(|| self.describe("stored objects")),
                    );
                    plan.objects.push((change.path, version));
                }
                // The user's later commits may need an object that the agent added.
                None if existence != Existence::Made && !is_damaged => {}
                _ => plan.changes.push(change),
            }
        }
        Ok(())
    }

    /// Reverts those of the steps' changes that are `wanted`.
    fn revert(&self, wanted: impl Fn(&Change) -> bool) -> Result<Reverted> {
        let changes = Vec::from_iter(
            self.changes.iter().map(|(_, change)| *change).filter(|change| wanted(change)).cloned(),
        );
        self.store.revert_all(&changes, |path| self.store.version(self.now, path))
    }

    fn checkout(&self) -> Result<Checkout> {
        let link =
            super::text(self.store, self.store.version(self.now, ".git".as_ref())?)?.unwrap_or_default();
        let own = Some(Path::new(&link)).filter(|own| is_of_linked_worktree(own));
        Ok(match is_of_linked_worktree(&self.path) {
            false if own.is_some() && self.path.is_absolute() => Checkout::Main,
            true if own.and_then(Path::file_name) != self.path.file_name()
                && self.has_checkout_elsewhere()? =>
            {
                Checkout::OtherWorktree
            }
            _ => Checkout::Workspace,
        })
    }

    /// Whether the linked worktree of this folder exists, and lies outside the workspace.
    fn has_checkout_elsewhere(&self) -> Result<bool> {
        // The agent can add a worktree only in the workspace, or among temporary files that have gone since.
        let mut is_in_workspace = false;
        let mut exists = false;
        for trees in self.steps.iter().flat_map(|step| [&step.before, &step.after]) {
            let link = super::text(self.store, self.file(trees, "gitdir")?)?.unwrap_or_default();
            let names = Vec::from_iter(Path::new(&link).iter());
            for start in 1..names.len().saturating_sub(1) {
                is_in_workspace |= self.store.version(trees, &PathBuf::from_iter(&names[start..]))?.is_some();
            }
            exists |= Path::new(&link).exists();
        }
        Ok(exists && !is_in_workspace)
    }

    /// `path` from within the git folder.
    fn name<'p>(&self, path: &'p Path) -> &'p Path {
        path.strip_prefix(&self.path).unwrap_or(path)
    }

    fn file(&self, trees: &Trees, name: impl AsRef<Path>) -> Result<Option<Version>> {
        self.store.version(trees, &self.path.join(name))
    }

    /// The steps that changed a file whose name is `wanted`, newest first.
    fn steps_changing(&self, wanted: impl Fn(&Path) -> bool) -> Vec<&StepTrees> {
        let changing = self.changes.iter().filter(|(_, change)| wanted(self.name(&change.path)));
        let places = BTreeSet::from_iter(changing.map(|(place, _)| *place));
        places.into_iter().rev().map(|place| &self.steps[place]).collect()
    }

    /// Words for a `part` of this repository, which say where it is unless it is the workspace's own.
    fn describe(&self, part: &str) -> String {
        match self.path.is_absolute() || self.path == Path::new(".git") || self.path == Path::new("") {
            true => part.into(),
            false => format!("{part} of {}", self.path.display()),
        }
    }

    fn leave(&self, plan: &mut GitPlan, name: impl AsRef<Path>, part: &str, cause: &str) {
        plan.left.insert(self.path.join(name).components().collect(), cause.into());
        plan.parts.insert(self.describe(part));
        plan.left_parts.insert(self.describe(part));
    }

    /// Plans to give the file `name` this content, or to remove it.
    fn write(&self, plan: &mut GitPlan, name: impl AsRef<Path>, content: Option<&[u8]>) -> Result<()> {
        let from = self.file(self.now, &name)?;
        let to = content.map(|content| self.store.save_file(content)).transpose()?;
        plan.changes.extend((from != to).then(|| Change { path: self.path.join(name), from, to }));
        Ok(())
    }
}
