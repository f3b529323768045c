//! What differs because of the agent: files as a list or a patch, and a summary of the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use bogie_rail::{Author, Checkpoint};
use git2::{DiffFormat, DiffOptions};

use super::snapshot::Trees;
use super::store::{Change, Store, Version};
use super::undo::{self, UndoPlan, UndoRequest};
use crate::error::Result;
use crate::home::Home;
use crate::repository::is_cache;

/// With more changed files than this, an ignored folder is named in their place.
const IGNORED_FILES_NAMED: usize = 5;

/// The agent's changes that a patch does not show.
#[derive(Default)]
pub(crate) struct OtherChanges {
    /// Ignored files, and ignored folders with a `/` at the end. The caches of tools come last.
    pub ignored: Vec<String>,
    /// Parts of git's own state, in words.
    pub git: Vec<String>,
}

/// The changes that lead from the last checkpoint to the tracked files as they would be without the agent.
pub(super) fn net_changes(store: &Store, history: &[Checkpoint]) -> Result<Vec<Change>> {
    let Some(last) = history.last() else { return Ok(Vec::new()) };
    let tree = last.tree.parse()?;
    Ok(store
        .revert_all(&undo::tracked_steps(store, history, 0)?, |path| store.file(Some(tree), path))?
        .changes)
}

/// The files that differ because of the agent, relative to the workspace. It blocks the thread.
pub(crate) fn changed_files(home: &Home, history: &[Checkpoint]) -> Result<Vec<String>> {
    if history.len() < 2 {
        return Ok(Vec::new());
    }
    let changes = net_changes(&Store::open(home)?, history)?;
    Ok(changes.iter().map(|change| change.path.to_string_lossy().into()).collect())
}

/// The tree of the last checkpoint as it would be without the agent. It blocks the thread.
pub(crate) fn tree_without_agent(home: &Home, history: &[Checkpoint]) -> Result<String> {
    let store = Store::open(home)?;
    let last = history.last().map(|last| last.tree.parse()).transpose()?;
    Ok(store.changed(last, &net_changes(&store, history)?)?.to_string())
}

/// What else differs because of the agent. It blocks the thread.
pub(crate) fn other_changes(home: &Home, history: &[Checkpoint]) -> Result<OtherChanges> {
    let [first, .., last] = history else { return Ok(OtherChanges::default()) };
    if history.iter().all(|checkpoint| checkpoint.extra == first.extra) {
        return Ok(OtherChanges::default());
    }
    let store = Store::open(home)?;
    let plan = UndoPlan::new(&store, history, &last.snapshot(), &UndoRequest::default())?;
    let tracked = net_changes(&store, history)?;
    let ends = [store.trees(&first.snapshot())?, store.trees(&last.snapshot())?];
    let mut by_top = BTreeMap::<PathBuf, Vec<&Path>>::new();
    for path in plan.paths().filter(|path| tracked.binary_search_by(|file| (*file.path).cmp(path)).is_err()) {
        by_top.entry(ignored_top(&store, &ends, path)?).or_default().push(path);
    }
    let mut ignored = Vec::new();
    for (top, paths) in by_top {
        let is_noise = top.ancestors().any(is_cache);
        for path in if paths.len() > IGNORED_FILES_NAMED || is_noise { vec![&*top] } else { paths.clone() } {
            let attributes = [store.attributes(&ends[0], path)?, store.attributes(&ends[1], path)?];
            let is_folder =
                !paths.contains(&path) || attributes.iter().flatten().any(|found| found.is_folder());
            let is_last = is_noise && !top.ends_with("node_modules");
            ignored.push((is_last, format!("{}{}", path.display(), if is_folder { "/" } else { "" })));
        }
    }
    ignored.sort();
    Ok(OtherChanges { ignored: ignored.into_iter().map(|(_, name)| name).collect(), git: plan.git_parts() })
}

/// The outermost folder around the ignored `path` that holds no tracked file, or else `path` itself.
fn ignored_top(store: &Store, snapshots: &[Trees; 2], path: &Path) -> Result<PathBuf> {
    let mut top = PathBuf::new();
    for name in path {
        top.push(name);
        if store
            .entry(Some(snapshots[0].files), &top)?
            .or(store.entry(Some(snapshots[1].files), &top)?)
            .is_none()
        {
            break;
        }
    }
    Ok(top)
}

/// The agent's net changes as a patch that `git apply` takes, and the files that are too large for one. Git takes a
/// patch's paths to start at the top of the repository, so they start with `inner`, the way from there to the workspace.
pub(crate) fn patch(store: &Store, inner: &Path, history: &[Checkpoint]) -> Result<(Vec<u8>, Vec<PathBuf>)> {
    let (unsaved, saved): (Vec<_>, Vec<_>) =
        net_changes(store, history)?.into_iter().partition(Change::has_unsaved_side);
    let tree = |side: fn(&Change) -> Option<Version>| {
        let file = |change: &Change| Change { path: inner.join(&change.path), from: None, to: side(change) };
        let files = Vec::from_iter(saved.iter().map(file));
        Ok::<_, crate::error::Error>(store.git.find_tree(store.changed(None, &files)?)?)
    };
    // The net changes revert the agent's work, so the patch runs the other way.
    let before = tree(|change| change.to)?;
    let after = tree(|change| change.from)?;
    let diff = store.git.diff_tree_to_tree(
        Some(&before),
        Some(&after),
        Some(DiffOptions::new().show_binary(true)),
    )?;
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

/// The changes between two trees, as [`patch`] gives them.
pub(crate) fn patch_between(
    store: &Store,
    inner: &Path,
    from: &str,
    to: &str,
) -> Result<(Vec<u8>, Vec<PathBuf>)> {
    let history =
        [Checkpoint::new(0, from.to_owned(), Author::User), Checkpoint::new(1, to.to_owned(), Author::Agent)];
    patch(store, inner, &history)
}

/// The indices in `history` of the agents' checkpoints that changed a file which is now as it was before them.
/// A file that someone has edited further does not count.
pub(crate) fn undone(store: &Store, history: &[Checkpoint], now: &str) -> Result<BTreeSet<usize>> {
    let mut files = BTreeMap::<PathBuf, Vec<(usize, Change)>>::new();
    for (index, [before, after]) in
        history.array_windows().enumerate().filter(|(_, [_, after])| after.by == Author::Agent)
    {
        for change in store.changes(&before.tree, &after.tree)? {
            files.entry(change.path.clone()).or_default().push((index + 1, change));
        }
    }
    let now = Some(now.parse()?);
    let mut gone = BTreeSet::new();
    for (path, steps) in files {
        let current = store.file(now, &path)?;
        let is_intact = steps.last().is_some_and(|(_, last)| last.to == current);
        gone.extend(
            steps.iter().skip_while(|(_, step)| is_intact || step.from != current).map(|(index, _)| index),
        );
    }
    Ok(gone)
}
