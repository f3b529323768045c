//! What the agent has changed in one language's files since they were last checked.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use bogie_rail::{Author, Checkpoint};

use super::languages::Language;
use crate::error::Result;
use crate::rails::Site;
use crate::workspace::{Store, Version};

/// A larger file is generated, or data.
pub(super) const FILE_BYTES: usize = 1 << 20;

/// A file's text before and after. `None` is no file.
pub(super) struct Edit {
    pub path: PathBuf,
    pub before: Option<Arc<str>>,
    pub after: Option<Arc<str>>,
}

/// Whether anyone changed a file of `language` from one of these checkpoints to the next.
pub(super) fn touch(store: &Store, language: &Language, checkpoints: &[Checkpoint]) -> Result<bool> {
    for [from, to] in checkpoints.array_windows() {
        if store.changes(&from.tree, &to.tree)?.iter().any(|change| language.covers(&change.path)) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The first `most` of the agent's edits over these checkpoints, and how many more there are.
pub(super) fn of_agent(
    store: &Store,
    language: &Language,
    checkpoints: &[Checkpoint],
    most: usize,
) -> Result<(Vec<Edit>, usize)> {
    let mut net = BTreeMap::<PathBuf, [Option<Version>; 2]>::new();
    for [from, to] in checkpoints.array_windows() {
        for change in
            store.changes(&from.tree, &to.tree)?.into_iter().filter(|change| language.covers(&change.path))
        {
            match to.by {
                Author::Agent => net.entry(change.path).or_insert([change.from; 2])[1] = change.to,
                // Nobody can say any more whose errors these are.
                _ => drop(net.remove(&change.path)),
            }
        }
    }
    let (mut edits, unread) = (Vec::new(), net.len().saturating_sub(most));
    for (path, versions) in net.into_iter().take(most) {
        let [before, after] =
            versions.map(|version| version.map(|version| store.source(version, FILE_BYTES)));
        // A file with a side that cannot be read has nothing to be compared with.
        if let (None | Some(Some(_)), None | Some(Some(_))) = (&before, &after)
            && before != after
        {
            let [before, after] = [before, after].map(|bytes| bytes.flatten().map(|bytes| decode(&bytes)));
            edits.push(Edit { path, before, after });
        }
    }
    Ok((edits, unread))
}

/// A file as it is on disk, if the agent may read it. The checkpoints also hold files that it may not.
pub(super) async fn read(site: &Site, path: &std::path::Path) -> Option<Arc<str>> {
    site.read(path.to_str()?, FILE_BYTES as u64).await.ok().map(|bytes| decode(&bytes))
}

pub(super) fn decode(bytes: &[u8]) -> Arc<str> {
    String::from_utf8_lossy(bytes).trim_start_matches('\u{feff}').into()
}
