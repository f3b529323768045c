//! Finds work in a private workspace that its snapshots do not show, so that it is not removed or committed by mistake.

use std::fs;
use std::path::Path;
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
        let (top, data) = (self.place.top.clone(), self.home.data.clone());
        let mut ignored = blocking(move || Survey::of(&top, &data)).await?.ignored;
        ignored.retain(|path| !self.is_made_by_tool(path));
        let (top, made) = (self.place.top.clone(), self.place.made());
        blocking(move || Ok(!ignored.iter().any(|path| has_changed(&top.join(path), made)))).await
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
                || !has_changed(&self.place.top.join(path), self.place.made()))
    }
}

/// Whether any file at or under `path` has been written since `time`, apart from the caches of tools.
fn has_changed(path: &Path, time: Option<SystemTime>) -> bool {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => {
            let inner = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
            inner.filter(|inner| !is_cache(inner)).any(|inner| has_changed(&inner, time))
        }
        Ok(found) => (found.is_file() || found.is_symlink()) && Some(changed_at(&found)) > time,
        Err(_) => false,
    }
}
