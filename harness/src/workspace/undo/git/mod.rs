//! Takes back the agent's changes to git's own state. Git rewrites its files even when nothing has changed, so
//! references, their logs and the index are compared by what they say and not by their bytes.

mod index;
mod references;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::{CONFLICT, StepTrees};
use crate::error::Result;
use crate::workspace::objects::{object_name, object_size};
use crate::workspace::snapshot::Trees;
use crate::workspace::store::{Change, Store, Version};

/// Git's notes to itself, which each later command overwrites.
const PASSING_FILES: [&str; 7] =
    ["ORIG_HEAD", "FETCH_HEAD", "COMMIT_EDITMSG", "AUTO_MERGE", "gc.log", "info/refs", "objects/info"];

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
        let is_own = |name: &Path| name == "index" || references::is_reference_file(name);
        let others = self.changes.iter().map(|(_, change)| *change);
        let (objects, others): (Vec<_>, Vec<_>) = others.cloned().partition(|change| is_object(&change.path));
        let was_there = self.file(&self.steps[0].before, "HEAD")?.is_some();
        let is_there = self.file(self.now, "HEAD")?.is_some();
        let has_user_moved_head = self.has_user_moved_head()?;
        let is_other_worktree = self.is_other_worktree()?;
        if !was_there && is_there && is_other_worktree {
            return Ok(());
        }
        if !was_there && is_there && has_user_moved_head {
            self.leave(plan, "", "the repository", "the agent made it, and you have worked in it since");
            return Ok(());
        }
        // A repository that came or went as a whole has nothing of the user's to merge with.
        let is_whole = was_there != is_there;
        if is_other_worktree && !is_whole {
            return Ok(());
        }
        let others =
            Vec::from_iter(others.into_iter().filter(|change| is_whole || !is_own(self.name(&change.path))));
        let is_main_checkouts = self.is_main_checkouts()?;
        let reverted = self.store.revert_all(&others, |path| self.store.version(self.now, path))?;
        for change in reverted.changes {
            let name = self.name(&change.path).to_owned();
            let is_passing = PASSING_FILES.iter().any(|passing| name.starts_with(passing));
            let is_command_state = name.to_string_lossy().starts_with(char::is_uppercase)
                || COMMAND_FOLDERS.iter().any(|folder| name.starts_with(folder));
            if is_main_checkouts && is_command_state && !is_whole {
                continue;
            }
            let part = match name.to_str() {
                _ if is_whole => "the repository",
                Some("config") => "the configuration",
                _ => "other files",
            };
            match reverted.conflicts.contains(&change.path) {
                true if is_passing => {}
                // Git has only refreshed it, and the repository is to go.
                true if is_whole && is_there && name == Path::new("index") => {
                    plan.changes.push(Change { from: self.file(self.now, "index")?, ..change });
                }
                true => self.leave(plan, &name, part, CONFLICT),
                false => {
                    plan.parts.extend((!is_passing).then(|| self.describe(part)));
                    plan.changes.push(change);
                }
            }
        }
        let reverted = self.store.revert_all(&objects, |path| self.store.version(self.now, path))?;
        for change in reverted.changes {
            let is_damaged = change.from.is_some_and(|from| !from.is_unsaved());
            match change.to {
                Some(version) if version.is_unsaved() => {
                    // Git only renews the time stamp of an object that it would have written again.
                    let is_gone = is_damaged
                        || change.from.is_none_or(|from| object_size(from) != object_size(version));
                    plan.parts.extend((is_gone && !is_whole).then(|| self.describe("stored objects")));
                    plan.objects.push((change.path, version));
                }
                // The user's later commits may need an object that the agent added.
                None if was_there && !is_damaged => {}
                _ => plan.changes.push(change),
            }
        }
        if !is_whole {
            self.plan_references(plan, has_user_moved_head)?;
            if !has_user_moved_head && (!is_main_checkouts || self.file(self.now, "index")?.is_none()) {
                self.plan_index(plan)?;
            }
        }
        Ok(())
    }

    /// Whether the workspace is a linked worktree of this folder, whose own `HEAD` and index are then the user's.
    fn is_main_checkouts(&self) -> Result<bool> {
        let link =
            super::text(self.store, self.store.version(self.now, ".git".as_ref())?)?.unwrap_or_default();
        let is_linked = Path::new(&link).parent().is_some_and(|parent| parent.ends_with("worktrees"));
        Ok(is_linked
            && self.path.is_absolute()
            && !self.path.parent().is_some_and(|parent| parent.ends_with("worktrees")))
    }

    /// Whether this is the folder of a linked worktree outside the workspace, in which only the user can work.
    fn is_other_worktree(&self) -> Result<bool> {
        if !self.path.parent().is_some_and(|parent| parent.ends_with("worktrees")) {
            return Ok(false);
        }
        let own = super::text(self.store, self.store.version(self.now, ".git".as_ref())?)?;
        let is_own = own.is_some_and(|own| Path::new(&own).file_name() == self.path.file_name());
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
        Ok(exists && !is_own && !is_in_workspace)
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
        match self.path.is_absolute() || self.path == Path::new(".git") {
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
