//! Merges changes from a tree into a folder, all or none.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use bogie_rail::{Event, FlowEvent, Record};

use super::Scanner;
use super::store::{Change, Store, Version};
use super::write::{STAGING_PREFIX, draft, make_way, prune, refuse_links};
use crate::error::{Error, LogFailure, Result};

/// Changes the files in `root` from the tree `now` to the tree `wanted`, except those that were too large to store.
/// After an error nothing has changed. A new file gets the mode that it has in the folder `source`, if there is one.
pub(crate) fn copy_over(
    store: &Store,
    root: &Path,
    now: &str,
    wanted: &str,
    source: Option<&Path>,
) -> Result<()> {
    let mut changes = store.changes(now, wanted)?;
    changes.retain(|change| !change.to.is_some_and(Version::is_unsaved));
    apply(store, root, changes, source)
}

/// Makes all of `changes` or none. Every new file is written first, so that the rest is only renames, which need no
/// room on the disk and can be taken back.
fn apply(store: &Store, root: &Path, mut changes: Vec<Change>, source: Option<&Path>) -> Result<()> {
    if changes.is_empty() {
        return Ok(());
    }
    // What goes comes first, because a file may take the place of a folder.
    changes.sort_by_key(|change| change.to.is_some());
    let staging =
        tempfile::Builder::new().prefix(STAGING_PREFIX).tempdir_in(root).map_err(Error::at(root))?;
    let mut drafts = Vec::new();
    for Change { path, from, to } in &changes {
        let content = store.content(*to)?;
        let written = to.map(|to| draft(staging.path(), &root.join(path), *from, to, &content)).transpose();
        let written = written.map_err(Error::at(path))?;
        if let (None, Some(draft), Some(source)) = (from, &written, source)
            && let Some(original) = source.join(path).symlink_metadata().ok().filter(|found| found.is_file())
            && !draft.is_symlink()
        {
            let mode = fs::Permissions::from_mode(original.permissions().mode() & 0o777);
            fs::set_permissions(draft, mode).map_err(Error::at(path))?;
        }
        drafts.push(written);
    }
    let mut renames = Vec::new();
    let mut rename = |from: &Path, to: &Path| {
        fs::rename(from, to).map(|()| renames.push((from.to_owned(), to.to_owned())))
    };
    let outcome = changes.iter().zip(&drafts).enumerate().try_for_each(|(number, (change, draft))| {
        let (path, target) = (&change.path, root.join(&change.path));
        let mut replace = || {
            refuse_links(root, path)?;
            if change.from.is_some() {
                rename(&target, &staging.path().join(number.to_string()))?;
            }
            match draft {
                Some(draft) => make_way(root, path).and_then(|()| rename(draft, &target)),
                None => {
                    prune(root, path);
                    Ok(())
                }
            }
        };
        replace().map_err(Error::at::<io::Error>(path))
    });
    for (from, to) in renames.iter().rev().filter(|_| outcome.is_err()) {
        let way = from.strip_prefix(root).map_or(Ok(()), |path| make_way(root, path));
        way.and_then(|()| fs::rename(to, from)).or_log("to take back a part of a merge");
        if let Ok(path) = to.strip_prefix(root) {
            prune(root, path);
        }
    }
    outcome
}

/// A merge that has begun to change the workspace, by the trees that lead from its start to its end.
#[derive(Clone)]
pub(crate) struct PendingMerge {
    pub before: String,
    pub after: String,
}

impl PendingMerge {
    /// The merge that a flow's `records` leave unfinished.
    pub fn of(records: &[Record]) -> Option<Self> {
        let last = records.iter().rev().find_map(|record| match &record.event {
            Event::Flow(FlowEvent::Merging { before, after }) => {
                Some(Some(Self { before: before.clone(), after: after.clone() }))
            }
            Event::Flow(FlowEvent::Merged { .. }) => Some(None),
            _ => None,
        });
        last.flatten().filter(|merge| merge.before != merge.after)
    }

    /// The record that comes before the first change.
    pub fn intent(&self) -> Event {
        Event::Flow(FlowEvent::Merging { before: self.before.clone(), after: self.after.clone() })
    }

    /// The record that nothing of this merge is under way any more.
    pub fn abandoned(&self) -> Event {
        Event::Flow(FlowEvent::Merging { before: self.before.clone(), after: self.before.clone() })
    }

    /// Takes the merge back if it is half made in `root`, and returns the record of that.
    pub fn roll_back(&self, scanner: &mut Scanner, root: &Path) -> Result<Event> {
        let now = Some(scanner.scan()?.tree.parse()?);
        let mut back = Vec::new();
        let mut is_whole = true;
        for Change { path, from, to } in scanner.store.changes(&self.before, &self.after)? {
            let current = scanner.store.file(now, &path)?;
            // A file is missing for a moment while it is replaced. Any third version is the user's.
            is_whole &= current == to || (current != from && current.is_some());
            if current != from && (current == to || current.is_none()) {
                back.push(Change { path, from: current, to: from });
            }
        }
        if !is_whole {
            apply(&scanner.store, root, back, None)?;
        }
        for entry in fs::read_dir(root).map_err(Error::at(root))?.flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(STAGING_PREFIX.as_bytes()) {
                fs::remove_dir_all(entry.path()).or_log("to remove what a merge had prepared");
            }
        }
        Ok(self.abandoned())
    }
}

/// The tree that results from applying the changes from `base` to `theirs` to `root`, whose tree is `now`. If the
/// tree `merged` was merged earlier and has not been undone, only the changes since `merged` are applied.
///
/// The inner error holds the files that are in conflict or under a `guarded` path.
pub(crate) fn merged_tree(
    store: &Store,
    root: &Path,
    [now, base, merged, theirs]: [&str; 4],
    guarded: &[PathBuf],
) -> Result<Result<String, Vec<PathBuf>>> {
    let (missing, changed_since) = plan(store, root, [now, base, merged], &[])?;
    let undone = changed_since.is_empty() && missing.len() == store.changes(base, merged)?.len();
    let (changes, conflicts) = plan(store, root, [now, if undone { base } else { merged }, theirs], guarded)?;
    if !conflicts.is_empty() {
        return Ok(Err(conflicts));
    }
    Ok(Ok(store.changed(Some(now.parse()?), &changes)?.to_string()))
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
