//! Works out what an undo must change: files, their modes and git's state.
//!
//! Nothing tells who wrote a file. So an undo takes back only what changed while the agent or its jobs could have
//! changed it, and has not changed since. It names the rest.

mod git;
mod live;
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

/// A stretch of the history in which only the agent, or only an undo, changed anything.
struct Step<'a> {
    before: &'a Checkpoint,
    /// The checkpoints of the stretch. There is at least one.
    checkpoints: &'a [Checkpoint],
}

/// The snapshots on both sides of a step.
struct StepTrees {
    before: Trees,
    after: Trees,
    /// True if the step came after the turn that the undo goes back to.
    is_after_turn: bool,
    /// True if the step is an undo since the agent's last turn.
    is_late_undo: bool,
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

/// The steps after `turn`, oldest first.
fn steps(history: &[Checkpoint], turn: u64) -> Vec<Step<'_>> {
    let mut steps = Vec::new();
    let Some((mut before, rest)) = history.split_first() else { return steps };
    for checkpoints in
        rest.chunk_by(|one, next| one.by == next.by && is_after(one, turn) == is_after(next, turn))
    {
        if is_after(&checkpoints[0], turn) {
            steps.push(Step { before, checkpoints });
        }
        before = checkpoints.last().unwrap_or(before);
    }
    steps
}

impl Step<'_> {
    fn after(&self) -> &Checkpoint {
        self.checkpoints.last().unwrap_or(self.before)
    }
}

/// The changes that the steps after `turn` made to the files that git would track, oldest first.
pub(crate) fn tracked_steps(store: &Store, history: &[Checkpoint], turn: u64) -> Result<Vec<Change>> {
    let changes =
        steps(history, turn).into_iter().map(|step| store.changes(&step.before.tree, &step.after().tree));
    Ok(changes.collect::<Result<Vec<_>>>()?.concat())
}

impl UndoPlan {
    /// The plan for a workspace that has this `history` and is as `now` shows it.
    pub fn new(store: &Store, history: &[Checkpoint], now: &Snapshot, request: &UndoRequest) -> Result<Self> {
        let Some(last) = history.last() else { return Ok(Self::default()) };
        let now = store.trees(now)?;
        let last_turn =
            history.iter().rfind(|checkpoint| checkpoint.by == Author::Agent).map_or(0, |last| last.turn);
        let is_kept = |path: &Path| request.keep.iter().any(|kept| path.starts_with(kept));
        let mut plan = Self { knows_folders: true, ..Self::default() };
        let mut all_trees = Vec::new();
        let (mut file_steps, mut git_steps) = (Vec::new(), Vec::new());
        let mut paths = BTreeSet::new();
        for step in steps(history, request.turn.min(last_turn)) {
            let trees = StepTrees {
                before: store.trees(&step.before.snapshot())?,
                after: store.trees(&step.after().snapshot())?,
                is_after_turn: is_after(step.after(), request.turn),
                is_late_undo: is_after(step.after(), last_turn),
            };
            plan.knows_folders &= trees.before.extra.is_some() && trees.after.extra.is_some();
            let mut changes = store.all_changes(&trees.before, &trees.after)?;
            changes.retain(|change| trees.applies(is_kept(&change.path)));
            paths.extend(store.changed_modes(&trees.before, &trees.after)?);
            paths.extend(changes.iter().map(|change| change.path.clone()));
            plan.displaced.extend(changes.iter().filter_map(|change| Some(change.from?.id)));
            let (in_git, files): (Vec<_>, Vec<_>) =
                changes.into_iter().partition(|change| git::is_inside(&change.path));
            if step.after().by == Author::Agent {
                let edited =
                    BTreeSet::from_iter(step.checkpoints.iter().flat_map(|each| &each.edited).map(Path::new));
                let unnamed = files.iter().filter(|change| !edited.contains(&*change.path));
                plan.by_commands.extend(unnamed.map(|change| change.path.clone()));
            }
            file_steps.extend(files);
            git_steps.push(in_git);
            all_trees.push(trees);
        }

        let reverted = store.revert_all(&file_steps, |path| store.version(&now, path))?;
        plan.changes = reverted.changes;
        plan.left = reverted.conflicts.into_iter().map(|path| (path, CONFLICT.into())).collect();
        plan.git = GitPlan::new(store, &all_trees, &git_steps, &now)?;
        for path in paths {
            let current = store.attributes(&now, &path)?;
            let mut wanted = current;
            for trees in all_trees.iter().rev().filter(|trees| trees.applies(is_kept(&path))) {
                if trees.before.extra.is_some() && wanted == store.attributes(&trees.after, &path)? {
                    wanted = store.attributes(&trees.before, &path)?;
                }
            }
            plan.attributes.insert(path, [current, wanted]);
        }
        let since = store.all_changes(&store.trees(&last.snapshot())?, &now)?;
        plan.changed_since = since.into_iter().map(|change| change.path).collect();
        plan.name_unattributed(store, history, request)?;
        Ok(plan)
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
        paths.retain(|path| !git::is_inside(path) && !request.keep.iter().any(|kept| path.starts_with(kept)));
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
        self.paths().filter(is_unsure).map(Into::into).collect()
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

impl StepTrees {
    /// Whether the step is taken back for a path. For one that is kept, only the undos since the last turn are.
    fn applies(&self, is_kept: bool) -> bool {
        if is_kept { self.is_late_undo } else { self.is_after_turn }
    }
}

/// The text of a file, without the white space at its ends.
fn text(store: &Store, version: Option<Version>) -> Result<Option<String>> {
    let content = version.filter(|version| version.is_regular()).map(|version| store.content(Some(version)));
    Ok(content.transpose()?.map(|bytes| String::from_utf8_lossy(&bytes).trim().into()))
}
