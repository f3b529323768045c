//! Tells which files in a folder were written between two moments, even if their content was put back.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The inode, size and `ctime` of each file in and below a folder, apart from git's own.
#[derive(PartialEq)]
pub(crate) struct FileStamps(BTreeMap<PathBuf, (u64, u64, i64, i64)>);

impl FileStamps {
    /// It blocks the thread.
    pub fn of(folder: &Path) -> Self {
        let mut walk = ignore::WalkBuilder::new(folder);
        walk.standard_filters(false).filter_entry(|entry| entry.file_name() != ".git");
        let stamp = |entry: ignore::DirEntry| {
            let found = entry.metadata().ok().filter(|found| !found.is_dir())?;
            let path = entry.path().strip_prefix(folder).ok()?.to_owned();
            Some((path, (found.ino(), found.len(), found.ctime(), found.ctime_nsec())))
        };
        Self(walk.build().flatten().filter_map(stamp).collect())
    }

    /// The files that were added, written or removed since `before`, relative to the folder.
    pub fn changed_since(&self, before: &Self) -> Vec<PathBuf> {
        let written = self.0.iter().filter(|(path, stamp)| before.0.get(*path) != Some(stamp));
        let removed = before.0.iter().filter(|(path, _)| !self.0.contains_key(*path));
        written.chain(removed).map(|(path, _)| path.clone()).collect()
    }
}
