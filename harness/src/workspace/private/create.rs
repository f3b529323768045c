//! Copies a checkout, with a git folder of its own for each repository in it.

use std::fs;
use std::path::{Path, PathBuf};

use git2::Oid;

use super::BranchEnds;
use super::copy::copy_files;
use super::git_folder::{self, NewGitFolder, SharedObjects, head_commit};

use crate::error::{Error, Result};
use crate::workspace::survey::Survey;

/// What was copied.
pub(super) struct Copied {
    /// The commit that the source has checked out.
    pub head: Option<Oid>,
    pub submodules: Vec<PathBuf>,
    /// The files that git neither tracks nor ignores.
    pub untracked: Vec<PathBuf>,
}

/// Copies the checkout at `source` to `top`, without its ignored files. With a `branch` to be on, it takes only what is
/// tracked. It blocks the thread.
pub(super) fn copy_checkout(
    source: &Path,
    top: &Path,
    data: &Path,
    objects: &SharedObjects,
    branch: Option<&BranchEnds>,
) -> Result<Copied> {
    let Survey { folders, mut tracked, untracked, mut repositories, .. } = Survey::of(source, data)?;
    let mut needed = std::collections::BTreeSet::new();
    match branch {
        Some(_) => {
            repositories.retain(|repository| repository.is_tracked);
            needed.extend(tracked.iter().filter_map(|file| file.parent()));
            needed.extend(repositories.iter().map(|repository| &*repository.path));
        }
        None => needed.extend(folders.iter().map(PathBuf::as_path)),
    }
    for folder in needed.into_iter().chain([Path::new("")]) {
        fs::create_dir_all(top.join(folder)).map_err(Error::at(top))?;
    }
    let mut head = None;
    // The indexes go first. A file that the user saves meanwhile then shows as changed.
    for path in repositories.iter().map(|repository| &repository.path) {
        let is_top = path == Path::new("");
        let git = match git_folder::open(&source.join(path)) {
            Err(_) if branch.is_none() && !is_top => continue,
            opened => opened?,
        };
        let alternates = [objects.add(&git, path)?];
        let up = |levels: usize| PathBuf::from_iter(std::iter::repeat_n("..", levels));
        let name =
            Path::new(".git/modules").join(path.to_string_lossy().replace('%', "%25").replace('/', "%2f"));
        let (folder, checkout) = match is_top || !top.join(".git").exists() {
            true => (top.join(path).join(".git"), up(1)),
            false => {
                let link = format!("gitdir: {}\n", up(path.iter().count()).join(&name).display());
                fs::write(top.join(path).join(".git"), link).map_err(Error::at(top))?;
                (top.join(&name), up(3).join(path))
            }
        };
        let new_branch =
            branch.filter(|_| is_top).map(|ends| ends.base.parse().map(|base| (&*ends.name, base)));
        NewGitFolder { source: &git, path: &folder, checkout: &checkout, alternates: &alternates }
            .make_clone(new_branch.transpose()?)?;
        head = head.or(head_commit(&git).filter(|_| is_top));
    }
    tracked.extend(untracked.iter().filter(|_| branch.is_none()).cloned());
    copy_files(source, top, &tracked)?;
    let submodules =
        repositories.into_iter().map(|repository| repository.path).filter(|path| path != Path::new(""));
    Ok(Copied { head, submodules: submodules.collect(), untracked })
}
