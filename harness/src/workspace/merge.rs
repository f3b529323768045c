//! Merges changes from a tree into a folder, and finds the checkpoints whose changes have been undone.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bogie_rail::{Author, Checkpoint};

use super::{Change, RevertPlan, Store, Version, restore};
use crate::error::Result;

fn write(store: &Store, root: &Path, changes: Vec<Change>) -> Result<super::UndoOutcome> {
    restore(store, root, RevertPlan { changes, ..RevertPlan::default() }, SystemTime::UNIX_EPOCH)
}

/// Changes the files in `root` from the tree `now` to the tree `wanted`, except those that were too large to
/// store.
pub(crate) fn copy_over(store: &Store, root: &Path, now: &str, wanted: &str) -> Result<()> {
    write(store, root, store.changes(now, wanted)?).map(drop)
}

/// Applies the changes from `base` to `theirs` to `root`, whose tree is `now`. If the tree `merged` was merged
/// earlier and has not been undone, only the changes since `merged` are applied.
///
/// The inner result holds the files that changed. Its error holds the files that are in conflict or under a
/// `guarded` path, in which case nothing has changed.
pub(crate) fn merge(
    store: &Store,
    root: &Path,
    [now, base, merged, theirs]: [&str; 4],
    guarded: &[PathBuf],
) -> Result<Result<Vec<PathBuf>, Vec<PathBuf>>> {
    let (missing, changed_since) = plan(store, root, [now, base, merged], &[])?;
    let undone = changed_since.is_empty() && missing.len() == store.changes(base, merged)?.len();
    let (changes, conflicts) = plan(store, root, [now, if undone { base } else { merged }, theirs], guarded)?;
    if !conflicts.is_empty() {
        return Ok(Err(conflicts));
    }
    let written = write(store, root, changes)?;
    Ok(if written.left.is_empty() {
        Ok(written.restored)
    } else {
        Err(written.left.into_iter().map(|(path, _)| path).collect())
    })
}

/// The changes that a merge would make, and its conflicts.
fn plan(
    store: &Store,
    root: &Path,
    [now, base, theirs]: [&str; 3],
    guarded: &[PathBuf],
) -> Result<(Vec<Change>, Vec<PathBuf>)> {
    let ours: BTreeMap<_, _> =
        store.changes(base, now)?.into_iter().map(|change| (change.path, change.to)).collect();
    // Applying a change is the same as reverting its inverse.
    let inverses = store.changes(theirs, base)?;
    let removed: BTreeSet<_> =
        inverses.iter().filter(|change| change.from.is_none()).map(|change| &*change.path).collect();
    let mut changes = Vec::new();
    let mut conflicts = Vec::new();
    for inverse in &inverses {
        let path = inverse.path.clone();
        let from = ours.get(&path).copied().unwrap_or(inverse.to);
        // A new file can be blocked by an ignored file, by a file or link where a folder is wanted, or by a
        // folder where a file is wanted.
        let in_the_way = || {
            let stays = |place: &Path| !removed.iter().any(|gone| gone.starts_with(place));
            let taken = |place: &Path| {
                root.join(place).symlink_metadata().is_ok_and(|found| place == path || !found.is_dir())
            };
            path.ancestors().any(|place| taken(place) && stays(place))
        };
        match store.revert(from, inverse)? {
            Some(to) if to == from => {}
            _ if guarded.iter().any(|guarded| path.starts_with(guarded)) => conflicts.push(path),
            Some(to)
                if ![from, to].into_iter().flatten().any(Version::is_unsaved)
                    && (from.is_some() || !in_the_way()) =>
            {
                changes.push(Change { path, from, to });
            }
            _ => conflicts.push(path),
        }
    }
    Ok((changes, conflicts))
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
    let tree = store.tree(now)?;
    let gone = |(path, steps): (PathBuf, Vec<(usize, Change)>)| {
        let entry = tree.get_path(&path).ok().filter(|entry| entry.filemode() != super::FOLDER);
        let current = entry.map(|entry| Version { mode: entry.filemode(), id: entry.id() });
        let is_intact = steps.last().is_some_and(|(_, last)| last.to == current);
        steps
            .into_iter()
            .skip_while(move |(_, step)| is_intact || step.from != current)
            .map(|(index, _)| index)
    };
    Ok(files.into_iter().flat_map(gone).collect())
}
