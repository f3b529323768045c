//! Finds work in a private workspace that its snapshots do not show, so that it is not removed or committed by mistake.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bogie_rail::Author;

use super::PrivateWorkspace;
use crate::error::{Result, blocking};
use crate::repository::is_cache;
use crate::workspace::filter::CACHE_MARKERS;
use crate::workspace::snapshot::changed_at;
use crate::workspace::survey::Survey;

impl PrivateWorkspace {
    /// Whether git has stored anything here, as it does for a commit or a stash.
    pub fn has_own_objects(&self) -> bool {
        self.place.has_own_objects()
    }

    /// Whether removing it would lose nothing: no change, commit or stash, and no ignored file but the caches of tools.
    pub async fn is_untouched(&self) -> Result<bool> {
        if self.has_own_objects() || self.snapshotter.scan(Author::Agent).await?.tree != self.record.start {
            return Ok(false);
        }
        Ok(self.written_ignored_files().await?.is_empty())
    }

    /// The ignored files that have been written here, apart from the caches of tools, by their outermost ignored path.
    pub async fn written_ignored_files(&self) -> Result<BTreeMap<PathBuf, Vec<PathBuf>>> {
        let (top, data) = (self.place.top.clone(), self.home.data.clone());
        let mut ignored = blocking(move || Survey::of(&top, &data)).await?.ignored;
        ignored.retain(|path| !self.is_made_by_tool(path));
        let (top, made) = (self.place.top.clone(), self.place.made());
        blocking(move || {
            let written = ignored.into_iter().map(|path| (path.clone(), written_files(&top, path, made)));
            Ok(written.filter(|(_, files)| !files.is_empty()).collect())
        })
        .await
    }

    /// Whether `path` is or lies in the cache of a tool.
    pub(super) fn is_made_by_tool(&self, path: &Path) -> bool {
        let has_marker = |folder: &Path| {
            CACHE_MARKERS.iter().any(|name| self.outside_top().join(folder).join(name).exists())
        };
        path.ancestors()
            .filter(|above| *above != Path::new(""))
            .any(|above| is_cache(above) || has_marker(above))
    }

    /// Whether `path` is a file that the workspace has from the user or the set-up, whatever the agent did to it.
    pub(super) fn is_borrowed(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.record.borrowed.contains(above))
            && (self.origin_top.join(path).symlink_metadata().is_ok()
                || written_files(&self.place.top, path.into(), self.place.made()).is_empty())
    }
}

/// The files at or under `path` in `top` that have been written since `time`, apart from the caches of tools.
fn written_files(top: &Path, path: PathBuf, time: Option<SystemTime>) -> Vec<PathBuf> {
    match top.join(&path).symlink_metadata() {
        Ok(found) if found.is_dir() => {
            let entries = fs::read_dir(top.join(&path)).into_iter().flatten().flatten();
            let inner = entries.map(|entry| path.join(entry.file_name())).filter(|inner| !is_cache(inner));
            inner.flat_map(|inner| written_files(top, inner, time)).collect()
        }
        Ok(found) if (found.is_file() || found.is_symlink()) && Some(changed_at(&found)) > time => vec![path],
        _ => Vec::new(),
    }
}
