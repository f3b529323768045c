//! Reverts changes to files, newest first, and keeps everyone else's.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use git2::MergeFileInput;

use crate::error::Result;
use crate::workspace::store::{Change, Store, Version};

/// The changes that revert some steps.
#[derive(Default)]
pub(in crate::workspace) struct Reverted {
    /// Sorted by path. For a file with a conflict, the change is that of the steps alone.
    pub changes: Vec<Change>,
    /// Files in which someone else changed the same lines.
    pub conflicts: BTreeSet<PathBuf>,
}

impl Store {
    /// The version `current` with `step` reverted. The outer `None` is a conflict, and the inner one is no
    /// file.
    pub(in crate::workspace) fn revert(
        &self,
        current: Option<Version>,
        step: &Change,
    ) -> Result<Option<Option<Version>>> {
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
        let Some(merged) = merge_text(contents.each_ref().map(Vec::as_slice))? else { return Ok(None) };
        Ok(Some(Some(Version { mode, id: self.git.blob(&merged)? })))
    }

    /// The changes that take `steps` out of the files, whose versions `current` gives.
    pub(in crate::workspace) fn revert_all(
        &self,
        steps: &[Change],
        current: impl Fn(&Path) -> Result<Option<Version>>,
    ) -> Result<Reverted> {
        let mut files = BTreeMap::<&Path, Change>::new();
        let mut conflicts = BTreeSet::new();
        for step in steps.iter().rev() {
            let mut file = match files.remove(&*step.path) {
                Some(file) => file,
                None => {
                    current(&step.path).map(|now| Change { path: step.path.clone(), from: now, to: now })?
                }
            };
            match self.revert(file.to, step)? {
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
            files.insert(&step.path, file);
        }
        let changes: Vec<_> = files.into_values().filter(|change| change.from != change.to).collect();
        conflicts.retain(|path| changes.binary_search_by(|change| change.path.cmp(path)).is_ok());
        Ok(Reverted { changes, conflicts })
    }
}

/// Merges two texts line by line, given their ancestor first. `None` is a conflict, which binary files always are.
pub(in crate::workspace) fn merge_text(contents: [&[u8]; 3]) -> Result<Option<Vec<u8>>> {
    if contents.iter().any(|content| content.contains(&0)) {
        return Ok(None);
    }
    let [ancestor, ours, theirs] = contents.map(|content| {
        let mut input = MergeFileInput::new();
        input.content(content);
        input
    });
    let merged = git2::merge_file(&ancestor, &ours, &theirs, None)?;
    Ok(merged.is_automergeable().then(|| merged.content().into()))
}
