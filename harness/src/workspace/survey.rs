//! Sorts what a checkout holds into the files to copy, the ignored ones and the repositories.

use std::fs;
use std::path::{Path, PathBuf};

use ignore::gitignore::Gitignore;

use super::filter;
use super::index::TrackedFiles;
use super::write::STAGING_PREFIX;
use crate::error::{Error, Result};

/// The contents of a checkout. Each path is relative to its top, and a folder comes before what is in it.
#[derive(Default)]
pub(super) struct Survey {
    /// The folders that git does not ignore.
    pub folders: Vec<PathBuf>,
    pub tracked: Vec<PathBuf>,
    /// The other files that git does not ignore.
    pub untracked: Vec<PathBuf>,
    /// The outermost files and folders that git ignores.
    pub ignored: Vec<PathBuf>,
    /// The folders that have a `.git`.
    pub repositories: Vec<NestedRepository>,
}

pub(super) struct NestedRepository {
    pub path: PathBuf,
    /// True for the checkout's own repository and its submodules.
    pub is_tracked: bool,
}

struct Surveyor<'a> {
    top: &'a Path,
    /// A folder that is left out, with all in it.
    skipped: &'a Path,
    rules: Vec<Gitignore>,
    survey: Survey,
}

impl Survey {
    /// Walks the checkout at `top`, without entering an ignored folder or the folder `skipped`.
    pub fn of(top: &Path, skipped: &Path) -> Result<Self> {
        let mut surveyor =
            Surveyor { top, skipped, rules: filter::outer_rules(top), survey: Self::default() };
        let is_repository = top.join(".git").exists();
        surveyor
            .survey
            .repositories
            .extend(is_repository.then(|| NestedRepository { path: "".into(), is_tracked: true }));
        let tracked = if is_repository { TrackedFiles::around(top) } else { TrackedFiles::default() };
        surveyor.walk(top, &tracked, false)?;
        Ok(surveyor.survey)
    }
}

impl Surveyor<'_> {
    fn walk(&mut self, folder: &Path, tracked: &TrackedFiles, is_ignored: bool) -> Result<()> {
        let depth = self.rules.len();
        let entries = fs::read_dir(folder)
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
            .map_err(Error::at(folder))?;
        if entries.iter().any(|entry| entry.file_name() == ".gitignore") {
            self.rules.push(filter::rules_in(folder, &folder.join(".gitignore")));
        }
        for entry in entries {
            let (path, name) = (entry.path(), entry.file_name());
            let Some(kind) =
                entry.file_type().ok().filter(|kind| kind.is_dir() || kind.is_file() || kind.is_symlink())
            else {
                continue;
            };
            if name == ".git" || name.as_encoded_bytes().starts_with(STAGING_PREFIX.as_bytes()) {
                continue;
            }
            let relative = path.strip_prefix(self.top).unwrap_or(&path).to_owned();
            let is_tracked = tracked.holds(&path);
            if is_tracked && !kind.is_dir() {
                self.survey.tracked.push(relative);
                continue;
            }
            let is_made_by_tool = || filter::CACHE_MARKERS.iter().any(|marker| path.join(marker).exists());
            let is_ignored = is_ignored
                || filter::is_ignored(&self.rules, &path, kind.is_dir())
                || (kind.is_dir() && !is_tracked && is_made_by_tool());
            match kind.is_dir() {
                _ if path == self.skipped => {}
                _ if is_ignored && !is_tracked => self.survey.ignored.push(relative),
                false => self.survey.untracked.push(relative),
                true if path.join(".git").exists() => {
                    let is_submodule = tracked.is_submodule(&path);
                    self.survey.folders.push(relative.clone());
                    self.survey
                        .repositories
                        .push(NestedRepository { path: relative, is_tracked: is_submodule });
                    let inner =
                        if is_submodule { TrackedFiles::around(&path) } else { TrackedFiles::default() };
                    self.walk(&path, if is_submodule { &inner } else { tracked }, false)?;
                }
                true => {
                    self.survey.folders.push(relative);
                    self.walk(&path, tracked, is_ignored)?;
                }
            }
        }
        self.rules.truncate(depth);
        Ok(())
    }
}
