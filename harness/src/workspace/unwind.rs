//! Reverts the agent's steps in a tree, newest first, and keeps everyone else's changes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use bogie_rail::{Author, Checkpoint};
use git2::{DiffFormat, DiffOptions, MergeFileInput, Oid};

use super::{Change, FOLDER, Store, Version};
use crate::error::Result;
use crate::repository::top_of;

/// The changes that revert some steps in a tree.
#[derive(Default)]
pub(crate) struct RevertPlan {
    pub changes: Vec<Change>,
    /// Files in which someone else changed the same lines.
    pub conflicts: BTreeSet<PathBuf>,
    /// The contents that the steps replaced or removed.
    pub displaced: BTreeSet<Oid>,
}

impl Store {
    /// The changes of each step that came after `turn` and was not the user's, oldest first.
    pub fn steps_after(&self, history: &[Checkpoint], turn: u64) -> Result<Vec<Change>> {
        // An undo is a step too, and comes after the turn whose number it carries.
        let is_after = |step: &Checkpoint| step.turn > turn || (step.by == Author::Undo && step.turn == turn);
        let steps = history.array_windows().filter(|[_, step]| step.by != Author::User && is_after(step));
        let changes: Result<Vec<_>> =
            steps.map(|[before, after]| self.changes(&before.tree, &after.tree)).collect();
        Ok(changes?.concat())
    }

    /// The version `current` with `step` reverted. The outer `None` is a conflict, and the inner one is no
    /// file.
    pub(super) fn revert(&self, current: Option<Version>, step: &Change) -> Result<Option<Option<Version>>> {
        if current == step.to || current == step.from {
            return Ok(Some(step.from));
        }
        let regular =
            [step.to, current, step.from].map(|version| version.filter(|version| version.is_regular()));
        let [Some(after), Some(current), Some(before)] = regular else { return Ok(None) };
        let mode = if current.mode == after.mode { before.mode } else { current.mode };
        if current.id == after.id || before.id == after.id {
            let id = if current.id == after.id { before.id } else { current.id };
            return Ok(Some(Some(Version { mode, id })));
        }
        let contents =
            [self.content(Some(after))?, self.content(Some(current))?, self.content(Some(before))?];
        if contents.iter().any(|content| content.contains(&0)) {
            return Ok(None);
        }
        let [ancestor, ours, theirs] = contents.each_ref().map(|content| {
            let mut input = MergeFileInput::new();
            input.content(content);
            input
        });
        let merged = git2::merge_file(&ancestor, &ours, &theirs, None)?;
        if !merged.is_automergeable() {
            return Ok(None);
        }
        let id = self.0.blob(merged.content())?;
        Ok(Some(Some(Version { mode, id })))
    }
}

/// The changes that take `steps` out of `tree`. For a file with a conflict, the change is that of the steps
/// alone; whoever applies the changes should leave it.
pub(crate) fn unwind(store: &Store, tree: &str, steps: &[Change]) -> Result<RevertPlan> {
    let tree = store.tree(tree)?;
    let in_tree = |path: &Path| {
        let entry = tree.get_path(path).ok().filter(|entry| entry.filemode() != FOLDER)?;
        Some(Version { mode: entry.filemode(), id: entry.id() })
    };
    let mut files = BTreeMap::new();
    let mut conflicts = BTreeSet::new();
    for step in steps.iter().rev() {
        let file = files.entry(&step.path).or_insert_with(|| {
            let version = in_tree(&step.path);
            Change { path: step.path.clone(), from: version, to: version }
        });
        match store.revert(file.to, step)? {
            Some(version) => file.to = version,
            // Someone removed the file since, and the agent's change went with it.
            None if file.to.is_none() => {}
            None => {
                conflicts.insert(step.path.clone());
                if file.from == file.to {
                    file.from = step.to;
                }
                file.to = step.from;
            }
        }
    }
    let changes: Vec<_> = files.into_values().filter(|change| change.from != change.to).collect();
    conflicts.retain(|path| changes.binary_search_by(|change| change.path.cmp(path)).is_ok());
    let displaced = steps.iter().filter_map(|step| Some(step.from?.id)).collect();
    Ok(RevertPlan { changes, conflicts, displaced })
}

/// The changes that lead from the last checkpoint to the workspace as it would be without the agent.
pub(crate) fn net_changes(store: &Store, history: &[Checkpoint]) -> Result<Vec<Change>> {
    let Some(last) = history.last() else { return Ok(Vec::new()) };
    Ok(unwind(store, &last.tree, &store.steps_after(history, 0)?)?.changes)
}

/// The agent's net changes as a patch that `git apply` takes, and the files that are too large for one.
pub(crate) fn patch(store: &Store, root: &Path, history: &[Checkpoint]) -> Result<(Vec<u8>, Vec<PathBuf>)> {
    let is_unsaved =
        |change: &Change| [change.from, change.to].iter().flatten().any(|version| version.is_unsaved());
    let (unsaved, saved): (Vec<_>, Vec<_>) = net_changes(store, history)?.into_iter().partition(is_unsaved);
    // Git takes a patch's paths to start at the top of the repository, wherever it is applied.
    let inner = root.strip_prefix(top_of(root)).unwrap_or("".as_ref());
    let tree = |side: fn(&Change) -> Option<Version>| {
        let files = saved.iter().map(|change| Change {
            path: inner.join(&change.path),
            from: None,
            to: side(change),
        });
        let files: Vec<_> = files.filter(|file| file.to.is_some()).collect();
        let empty_tree = store.0.treebuilder(None)?.write()?.to_string();
        store.tree(&store.changed(&empty_tree, files.iter())?)
    };
    // The net changes revert the agent's work, so the patch runs the other way.
    let before = tree(|change| change.to)?;
    let after = tree(|change| change.from)?;
    let diff =
        store.0.diff_tree_to_tree(Some(&before), Some(&after), Some(DiffOptions::new().show_binary(true)))?;
    let mut patch = Vec::new();
    diff.print(DiffFormat::Patch, |_, _, line| {
        if matches!(line.origin(), '+' | '-' | ' ') {
            patch.push(line.origin() as u8);
        }
        patch.extend(line.content());
        true
    })?;
    Ok((patch, unsaved.into_iter().map(|change| change.path).collect()))
}
