//! What the agent has changed in one language's files since they were last checked.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use bogie_rail::{Author, Checkpoint, Environment, FileVersion, RailResult, Snapshots};

use crate::clients::lsp::languages::Language;

/// A larger file is taken to be generated code or data, and is not checked.
pub(super) const FILE_BYTES: usize = 1 << 20;

/// A file's text before and after. `None` is no file.
pub(super) struct Edit {
    pub path: PathBuf,
    pub before: Option<Arc<str>>,
    pub after: Option<Arc<str>>,
}

/// Whether anyone changed a file of `language` from one of these checkpoints to the next.
pub(super) fn any_changed(
    snapshots: &dyn Snapshots,
    language: &Language,
    checkpoints: &[Checkpoint],
) -> RailResult<bool> {
    for [from, to] in checkpoints.array_windows() {
        if snapshots.changes(Some(&from.tree), &to.tree)?.iter().any(|change| language.covers(&change.path)) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The first `limit` of the agent's edits over these checkpoints, and how many more there are.
pub(super) fn of_agent(
    snapshots: &dyn Snapshots,
    language: &Language,
    checkpoints: &[Checkpoint],
    limit: usize,
) -> RailResult<(Vec<Edit>, usize)> {
    let mut net = BTreeMap::<PathBuf, [Option<FileVersion>; 2]>::new();
    for [from, to] in checkpoints.array_windows() {
        let changes = snapshots.changes(Some(&from.tree), &to.tree)?;
        for change in changes.into_iter().filter(|change| language.covers(&change.path)) {
            match to.by {
                Author::Agent => net.entry(change.path).or_insert([change.from, None])[1] = change.to,
                // Once someone else has changed the file too, its errors cannot be blamed on the agent.
                _ => {
                    net.remove(&change.path);
                }
            }
        }
    }
    let mut edits = Vec::new();
    let unread = net.len().saturating_sub(limit);
    for (path, versions) in net.into_iter().take(limit) {
        let [before, after] =
            versions.map(|version| version.map(|version| snapshots.content(&version, FILE_BYTES)));
        // A file cannot be compared if either of its versions cannot be read.
        let is_readable = before != Some(None) && after != Some(None);
        if is_readable && before != after {
            let [before, after] = [before, after].map(|bytes| bytes.flatten().map(|bytes| decode(&bytes)));
            edits.push(Edit { path, before, after });
        }
    }
    Ok((edits, unread))
}

/// A file as it is on disk, if the agent may read it. The checkpoints also hold files that it may not.
pub(super) async fn read(environment: &dyn Environment, path: &std::path::Path) -> Option<Arc<str>> {
    environment.read(path, FILE_BYTES as u64).await.ok().map(|bytes| decode(&bytes))
}

pub(super) fn decode(bytes: &[u8]) -> Arc<str> {
    String::from_utf8_lossy(bytes).trim_start_matches('\u{feff}').into()
}
