//! Works out what an undo must change: files, their modes and git's state.
//!
//! Nothing tells who wrote a file. So an undo takes back only what changed while the agent or its jobs could have
//! changed it, and has not changed since. It names the rest.

mod git;
mod live;
mod renames;
mod restore;
mod revert;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use bogie_rail::{Author, Checkpoint, Snapshot};
use git2::Oid;

use super::snapshot::{Attributes, Trees};
use super::store::{Change, Store, Version};
use crate::error::Result;
use git::GitPlan;
pub(crate) use restore::Destination;
pub use restore::UndoOutcome;
pub(super) use revert::merge_text;

const CONFLICT: &str = "it was changed again in the same place";

/// What to take back.
#[derive(Clone, Debug, Default)]
pub struct UndoRequest {
    /// The last turn whose changes stay. A later turn than that of an earlier undo brings changes back.
    pub turn: u64,
    /// Files and folders that are to be as the run left them, relative to the workspace.
    pub keep: Vec<PathBuf>,
}

impl UndoRequest {
    fn keeps(&self, path: &Path) -> bool {
        self.keep.iter().any(|kept| path.starts_with(kept))
    }
}

/// The snapshots on both sides of a step.
struct StepTrees {
    before: Trees,
    after: Trees,
}

/// All that one undo would change.
#[derive(Default)]
pub(crate) struct UndoPlan {
    /// The files outside git's folders, sorted by path.
    changes: Vec<Change>,
    /// What cannot be taken back, each with the cause.
    left: BTreeMap<PathBuf, String>,
    /// The attributes that files and folders have, and those that they are to have. `None` is no such path.
    attributes: BTreeMap<PathBuf, [Option<Attributes>; 2]>,
    git: GitPlan,
    /// The contents that the steps replaced or removed.
    displaced: BTreeSet<Oid>,
    /// The files that changed only while a command ran, and that no file tool named.
    by_commands: BTreeSet<PathBuf>,
    /// The files that anyone has changed since the last checkpoint.
    changed_since: BTreeSet<PathBuf>,
    /// For each index, those of the files to change that the user has staged since, and not committed.
    staged_since: BTreeMap<PathBuf, Vec<PathBuf>>,
    /// False if some step has no record of folders, so that those left empty are taken to be the agent's.
    knows_folders: bool,
}

/// Whether `checkpoint` is of changes that an undo to `turn` takes back.
fn is_after(checkpoint: &Checkpoint, turn: u64) -> bool {
    // An undo is a step too, and comes after the turn whose number it carries.
    match checkpoint.by {
        Author::User => false,
        Author::Undo => checkpoint.turn >= turn,
        _ => checkpoint.turn > turn,
    }
}

/// The changes that the steps after `turn` made to the files that git would track, oldest first.
pub(crate) fn tracked_steps(store: &Store, history: &[Checkpoint], turn: u64) -> Result<Vec<Change>> {
    let steps = history.array_windows().filter(|[_, step]| is_after(step, turn));
    Ok(steps
        .map(|[before, after]| store.changes(&before.tree, &after.tree))
        .collect::<Result<Vec<_>>>()?
        .concat())
}

/// Says which steps an undo takes back for which paths.
struct Selection<'a> {
    request: &'a UndoRequest,
    /// The last turn in which the agent changed anything.
    last_turn: u64,
}

impl Selection<'_> {
    /// For a path that is kept, only the undos since the agent's last change are taken back.
    fn takes_back(&self, step: &Checkpoint, path: &Path) -> bool {
        // `.git` also stands for a git folder outside the workspace.
        let path = if path.is_absolute() { Path::new(".git") } else { path };
        is_after(step, if self.request.keeps(path) { self.last_turn } else { self.request.turn })
    }

    fn takes_back_any(&self, step: &Checkpoint) -> bool {
        is_after(step, self.request.turn.min(self.last_turn))
    }

    /// The stretches of steps with none of the user's between them, and what each changed in git folders. Git's state
    /// is costly to compare, so it is not compared for each step.
    fn git_steps(&self, store: &Store, history: &[Checkpoint]) -> Result<(Vec<StepTrees>, Vec<Vec<Change>>)> {
        let (mut steps, mut all_changes) = (Vec::new(), Vec::new());
        let Some((mut before, rest)) = history.split_first() else { return Ok((steps, all_changes)) };
        let kind =
            |step: &Checkpoint| (step.by, is_after(step, self.request.turn), is_after(step, self.last_turn));
        for after in rest.chunk_by(|one, next| kind(one) == kind(next)).filter_map(<[_]>::last) {
            if self.takes_back_any(after) {
                let step = StepTrees {
                    before: store.trees(&before.snapshot())?,
                    after: store.trees(&after.snapshot())?,
                };
                let mut changes = store.all_changes(&step.before, &step.after)?;
                changes.retain(|change| git::is_inside(&change.path) && self.takes_back(after, &change.path));
                all_changes.push(changes);
                steps.push(step);
            }
            before = after;
        }
        Ok((steps, all_changes))
    }
}

impl UndoPlan {
    /// The plan for a workspace that has this `history` and is as `now` shows it.
    pub fn new(store: &Store, history: &[Checkpoint], now: &Snapshot, request: &UndoRequest) -> Result<Self> {
        let Some(last) = history.last() else { return Ok(Self::default()) };
        let now = store.trees(now)?;
        let last_turn =
            history.iter().rfind(|checkpoint| checkpoint.by == Author::Agent).map_or(0, |last| last.turn);
        let selection = Selection { request, last_turn };
        let mut plan = Self { knows_folders: true, ..Self::default() };
        let mut file_steps = Vec::new();
        for [before, step] in history.array_windows().rev().filter(|[_, step]| selection.takes_back_any(step))
        {
            let trees =
                StepTrees { before: store.trees(&before.snapshot())?, after: store.trees(&step.snapshot())? };
            let mut changes = store.all_changes(&trees.before, &trees.after)?;
            changes.retain(|change| selection.takes_back(step, &change.path));
            let mut paths = BTreeSet::from_iter(store.changed_modes(&trees.before, &trees.after)?);
            paths.retain(|path| selection.takes_back(step, path));
            paths.extend(
                changes.iter().map(|change| change.path.clone()).filter(|path| !git::is_object(path)),
            );
            plan.revert_attributes(store, &trees, paths, &now)?;
            changes.retain(|change| !git::is_inside(&change.path));
            plan.displaced.extend(changes.iter().filter_map(|change| Some(change.from?.id)));
            let is_unnamed = |path: &&PathBuf| {
                step.by == Author::Agent && !step.edited.iter().any(|edited| *path == edited)
            };
            plan.by_commands.extend(changes.iter().map(|change| &change.path).filter(is_unnamed).cloned());
            file_steps.push(changes);
        }
        let file_steps = Vec::from_iter(file_steps.into_iter().rev().flatten());
        let reverted = store.revert_all(&file_steps, |path| store.version(&now, path))?;
        plan.changes = reverted.changes;
        plan.left = reverted.conflicts.into_iter().map(|path| (path, CONFLICT.into())).collect();
        plan.leave_unknown(store, &file_steps, &now)?;
        let start = store.trees(&history[0].snapshot())?;
        for (old, new) in renames::renamed_since(store, &file_steps, &start, &now)? {
            if !request.keeps(&new) {
                plan.left.insert(
                    new,
                    format!("the agent changed it as {}, and you have renamed it since", old.display()),
                );
            }
        }

        let (git_steps, git_changes) = selection.git_steps(store, history)?;
        plan.git = GitPlan::new(store, &git_steps, &git_changes, &now)?;
        let differs = |[current, wanted]: &[Option<Attributes>; 2]| {
            current.is_some() && wanted.is_some() && current != wanted
        };
        if plan.attributes.iter().any(|(path, sides)| git::is_inside(path) && differs(sides)) {
            plan.git.parts.insert("the modes of its files".into());
        }
        let since = store.all_changes(&store.trees(&last.snapshot())?, &now)?;
        plan.staged_since = git::staged_among(store, &since, &plan.changes)?;
        plan.changed_since = since.into_iter().map(|change| change.path).collect();
        plan.name_unattributed(store, history, request)?;
        Ok(plan)
    }

    /// Takes back what one step did to the attributes of `paths`, unless they have changed since. Later steps come first.
    fn revert_attributes(
        &mut self,
        store: &Store,
        step: &StepTrees,
        paths: BTreeSet<PathBuf>,
        now: &Trees,
    ) -> Result<()> {
        if step.before.extra.is_none() || step.after.extra.is_none() {
            self.knows_folders = false;
            return Ok(());
        }
        for path in paths {
            let [current, mut wanted] = match self.attributes.get(&path) {
                Some(known) => *known,
                None => [store.attributes(now, &path)?; 2],
            };
            if wanted == store.attributes(&step.after, &path)? {
                wanted = store.attributes(&step.before, &path)?;
            }
            self.attributes.insert(path, [current, wanted]);
        }
        Ok(())
    }

    /// Leaves each changed path whose state is unknown, because a folder has passed the limit on what is stored since.
    fn leave_unknown(&mut self, store: &Store, steps: &[Change], now: &Trees) -> Result<()> {
        let cause = "it has passed the limit on ignored files since, so the agent's changes in it cannot be told apart";
        let last_steps = BTreeMap::from_iter(steps.iter().map(|step| (&*step.path, step)));
        let folders = BTreeSet::from_iter(last_steps.keys().flat_map(|path| path.ancestors().skip(1)));
        for folder in folders {
            let current = store.extra_entry(now, folder)?.filter(|found| found.is_unsaved());
            if current.is_some() && last_steps.get(folder).is_none_or(|step| step.to != current) {
                self.left.insert(folder.into(), cause.into());
            }
        }
        for (path, _) in last_steps.into_iter().filter(|(_, step)| step.to.is_some_and(Version::is_unsaved)) {
            if store.extra_entry(now, path)?.is_some_and(Version::is_folder) {
                self.left.insert(path.into(), cause.into());
            }
        }
        Ok(())
    }

    /// Names what changed between a chat's messages while a background job ran. Either the job or the user did that.
    fn name_unattributed(
        &mut self,
        store: &Store,
        history: &[Checkpoint],
        request: &UndoRequest,
    ) -> Result<()> {
        let has_jobs = |checkpoint: &Checkpoint| checkpoint.has_jobs() && checkpoint.turn > request.turn;
        let mut paths = Vec::new();
        for [before, after] in
            history.array_windows().filter(|[before, after]| has_jobs(before) && after.by == Author::User)
        {
            let changes =
                store.all_changes(&store.trees(&before.snapshot())?, &store.trees(&after.snapshot())?)?;
            paths.extend(changes.into_iter().map(|change| change.path));
        }
        if history.last().is_some_and(has_jobs) {
            paths.extend(self.changed_since.iter().cloned());
        }
        paths.retain(|path| !git::is_inside(path) && !request.keeps(path));
        let cause = "it changed between messages, while a background job ran, so the change may be yours";
        self.left.extend(paths.into_iter().map(|path| (path, cause.into())));
        Ok(())
    }

    /// The files outside git's folders whose content differs because of the steps.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.changes.iter().map(|change| &*change.path)
    }

    /// The parts of git's state that differ because of the steps, in words.
    pub fn git_parts(&self) -> Vec<String> {
        self.git.parts.iter().cloned().collect()
    }

    /// The files that it would change although the user may have changed them, while a command of the agent's ran.
    pub fn unsure(&self) -> Vec<PathBuf> {
        let is_unsure = |path: &&Path| self.by_commands.contains(*path) && !self.left.contains_key(*path);
        self.paths()
            .filter(is_unsure)
            .filter(|path| !path.ancestors().any(crate::repository::is_cache))
            .map(Into::into)
            .collect()
    }

    /// The commits that it would take off their branches. The user may have made one while a command ran.
    pub fn dropped_commits(&self) -> &[String] {
        &self.git.dropped_commits
    }

    /// Whether it would change nothing and name nothing.
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
            && self.left.is_empty()
            && self.git.is_empty()
            && self
                .attributes
                .iter()
                .all(|(path, [current, wanted])| current == wanted || git::is_inside(path))
    }
}

/// The text of a file, without the white space at its ends.
fn text(store: &Store, version: Option<Version>) -> Result<Option<String>> {
    let content = version.filter(|version| version.is_regular()).map(|version| store.content(Some(version)));
    Ok(content.transpose()?.map(|bytes| String::from_utf8_lossy(&bytes).trim().into()))
}
