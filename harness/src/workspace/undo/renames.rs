//! Finds the files that the agent changed and that the user has renamed since. They still hold the agent's change.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use git2::{Delta, DiffFindOptions};

use crate::error::Result;
use crate::workspace::snapshot::Trees;
use crate::workspace::store::{Change, Store, Version};

/// The old and the new path of each such file. `steps` lead from `start` towards `now`.
pub(super) fn renamed_since(
    store: &Store,
    steps: &[Change],
    start: &Trees,
    now: &Trees,
) -> Result<Vec<(PathBuf, PathBuf)>> {
    let mut net = BTreeMap::<&Path, Change>::new();
    for step in steps {
        net.entry(&step.path).or_insert_with(|| step.clone()).to = step.to;
    }
    let has_content =
        |change: &Change| change.from != change.to && change.to.is_some_and(Version::is_regular);
    let mut gone = Vec::new();
    for change in net.values().filter(|change| has_content(change)) {
        gone.extend(store.version(now, &change.path)?.is_none().then_some(change));
    }
    if gone.is_empty() {
        return Ok(Vec::new());
    }
    let mut added = store.all_changes(start, now)?;
    added.retain(|change| {
        change.from.is_none()
            && has_content(change)
            && !net.contains_key(&*change.path)
            && !super::git::is_inside(&change.path)
    });
    let before = store.git.find_tree(store.changed(None, gone)?)?;
    let after = store.git.find_tree(store.changed(None, &added)?)?;
    let mut diff = store.git.diff_tree_to_tree(Some(&before), Some(&after), None)?;
    diff.find_similar(Some(DiffFindOptions::new().renames(true)))?;
    let mut renames = Vec::new();
    for delta in diff.deltas().filter(|delta| delta.status() == Delta::Renamed) {
        // All empty files are alike.
        if let (Some(old), Some(new)) = (delta.old_file().path(), delta.new_file().path())
            && store.git.odb()?.read_header(delta.old_file().id())?.0 > 0
        {
            renames.push((old.into(), new.into()));
        }
    }
    Ok(renames)
}
