//! Finds what has changed in a checkout that no snapshot's tree shows: ignored files and empty folders.

use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use super::borrowed::BorrowedFiles;
use super::{KeptFiles, PrivateWorkspace, PrivateWorkspaces};
use crate::error::Result;
use crate::workspace::files::{is_real_folder, name_some, read_no_follow};
use crate::workspace::snapshot::changed_at;
use crate::workspace::survey::Survey;

/// A larger file that may have changed is taken to have, without being read.
const COMPARED_BYTES: u64 = 32 << 20;

/// An agent's checkout, and the ignored files that it began with.
#[derive(Clone)]
pub(crate) struct IgnoredBaseline {
    pub(super) files: Arc<BorrowedFiles>,
    /// The top of the checkout as the agent sees it, by a path that this process can use.
    pub(super) seen: PathBuf,
    /// The folder that holds the checkout's own files. Under an overlay it lacks the borrowed ones.
    pub(super) own: PathBuf,
    /// A file whose `ctime` is earlier has not been written since the agent began.
    since: SystemTime,
    known_changes: Vec<PathBuf>,
    lost: Vec<PathBuf>,
    /// Whether a workspace that can mount no overlay gets copies of the folders.
    pub(super) is_small: bool,
}

impl PrivateWorkspaces {
    /// The baseline of the user's checkout, or of a `private` workspace. One under an overlay needs no `kept` files, since
    /// its agent cannot change the lower layer.
    pub async fn baseline(
        &self,
        private: Option<&PrivateWorkspace>,
        kept: Option<&KeptFiles>,
    ) -> Result<IgnoredBaseline> {
        let files = match kept {
            Some(kept) => Arc::new(kept.files()?),
            None => self.borrowed().await?,
        };
        let made = private.and_then(|private| private.place.made());
        Ok(IgnoredBaseline {
            files,
            seen: private.map_or(&*self.origin_top, PrivateWorkspace::outside_top).into(),
            own: private.map_or(&self.origin_top, |private| &private.place.top).clone(),
            since: kept.map(KeptFiles::made).or(made).unwrap_or(SystemTime::UNIX_EPOCH),
            known_changes: kept.into_iter().flat_map(KeptFiles::changed).cloned().collect(),
            lost: kept.into_iter().flat_map(KeptFiles::lost).cloned().collect(),
            is_small: kept.is_some_and(KeptFiles::is_small),
        })
    }
}

impl IgnoredBaseline {
    /// What differs from the baseline, relative to the top of the checkout. `data` is Bogie's own folder. It blocks the thread.
    pub fn changes(&self, data: &Path) -> Result<Vec<PathBuf>> {
        let Survey { ignored, folders, .. } = Survey::of(&self.own, data)?;
        let mut changed = BTreeSet::from_iter(self.known_changes.iter().cloned());
        let outermost = BTreeSet::from_iter(ignored.iter().chain(&self.files.paths));
        for path in outermost.into_iter().filter(|path| !data.starts_with(self.own.join(path))) {
            self.compare(path, &mut changed);
        }
        changed.extend(folders.into_iter().filter(|folder| self.is_new_empty_folder(folder)));
        Ok(changed.into_iter().collect())
    }

    /// Why a command may fail in a trial and not in the checkout, on a machine that `can_mount` overlays or cannot.
    pub fn limitation(&self, can_mount: bool) -> Option<String> {
        match self.first_folder().filter(|_| !can_mount) {
            Some(folder) => Some(format!(
                "this system cannot put a private workspace at your folder's path, which {} may need",
                folder.display()
            )),
            None if self.lost.is_empty() => None,
            None => Some(format!("there is no copy from the start of {}", name_some(&self.lost))),
        }
    }

    /// One of the ignored folders that the agent began with, if there were any.
    pub fn first_folder(&self) -> Option<&PathBuf> {
        self.files.paths.iter().find(|path| self.files.locate(path).is_dir())
    }

    fn compare(&self, path: &Path, changed: &mut BTreeSet<PathBuf>) {
        let sides = [self.files.locate(path), self.seen.join(path)];
        let [was, is] = sides.each_ref().map(|side| side.symlink_metadata().ok());
        let differs = match [&was, &is].map(|side| side.as_ref().filter(|found| !found.is_dir())) {
            [Some(was), Some(is)] => !self.is_same_file(path, &sides, was, is),
            [Some(_), None] => true,
            // The baseline lacks caches, and what there was no room for.
            [None, Some(_)] => self.was_written(path),
            [None, None] => was.is_none() && self.is_new_empty_folder(path),
        };
        if differs {
            changed.insert(path.into());
        }
        let folders =
            sides.iter().zip([was, is]).filter(|(_, found)| found.as_ref().is_some_and(Metadata::is_dir));
        let entries = folders.flat_map(|(folder, _)| fs::read_dir(folder).into_iter().flatten().flatten());
        for name in BTreeSet::from_iter(entries.map(|entry| entry.file_name())) {
            self.compare(&path.join(name), changed);
        }
    }

    fn is_same_file(&self, path: &Path, [old, new]: &[PathBuf; 2], was: &Metadata, is: &Metadata) -> bool {
        if was.file_type() != is.file_type() || was.len() != is.len() || (was.mode() ^ is.mode()) & 0o100 != 0
        {
            return false;
        }
        if is.is_symlink() {
            return old.read_link().ok() == new.read_link().ok();
        }
        // A build tool goes by the time of modification, so a change to that alone counts.
        was.modified().ok() == is.modified().ok()
            && ((was.dev(), was.ino()) == (is.dev(), is.ino())
                || !self.was_written(path)
                || (is.len() <= COMPARED_BYTES && read_no_follow(old).ok() == read_no_follow(new).ok()))
    }

    fn was_written(&self, path: &Path) -> bool {
        self.own.join(path).symlink_metadata().is_ok_and(|found| changed_at(&found) >= self.since)
    }

    /// An empty folder can decide a check: make takes one named `test` for a target that is up to date.
    fn is_new_empty_folder(&self, path: &Path) -> bool {
        let folder = self.seen.join(path);
        // A sandbox holds the place of a missing `.bogie` with an empty folder that has the sticky bit.
        let is_placeholder = || folder.metadata().is_ok_and(|found| found.mode() & 0o1000 != 0);
        self.was_written(path)
            && is_real_folder(&folder)
            && !is_placeholder()
            && fs::read_dir(&folder).is_ok_and(|mut entries| entries.next().is_none())
    }
}
