//! Git worktrees of the user's repository, each on a branch of Bogie's own. No hook of the repository's runs.

use std::path::{Path, PathBuf};

use git2::{
    BranchType, IndexAddOption, Repository, Signature, StatusOptions, WorktreeAddOptions,
    WorktreePruneOptions,
};

use crate::error::{Error, LogFailure, Result};
use crate::repository::{is_cache, top_of};

/// The repository around `workspace` if it has a commit, and where in it the workspace is.
fn repository_around(workspace: &Path) -> Option<(Repository, &Path)> {
    let top = top_of(workspace);
    let git = Repository::open(top).ok().filter(|git| git.head().is_ok())?;
    Some((git, workspace.strip_prefix(top).ok()?))
}

/// Where the counterpart of `workspace` is in a worktree at `folder`.
pub(crate) fn inside(workspace: &Path, folder: &Path) -> PathBuf {
    repository_around(workspace).map_or(folder.into(), |(_, inner)| folder.iter().chain(inner).collect())
}

fn add(git: &Repository, folder: &Path, branch: &str) -> Result<(), git2::Error> {
    let mut made = git.branch(branch, &git.head()?.peel_to_commit()?, false)?;
    let name = format!("{}-{:04x}", branch.replace('/', "-"), fastrand::u16(..));
    let added =
        git.worktree(&name, folder, Some(WorktreeAddOptions::new().reference(Some(made.get())))).map(drop);
    added.inspect_err(|_| {
        made.delete().or_log("to delete the branch of a worktree that could not be made");
    })
}

/// Makes a run's own worktree from the last commit. Returns its workspace, and a warning if the user has
/// uncommitted changes, which it lacks.
pub(crate) fn of_head(workspace: &Path, folder: &Path, branch: &str) -> Result<(PathBuf, Option<String>)> {
    let (git, _) = repository_around(workspace)
        .ok_or_else(|| Error::refused("--worktree needs a git repository that has a commit"))?;
    add(&git, folder, branch).map_err(|error| {
        Error::refused(format!("cannot make a worktree on {branch}: {}", error.message()))
    })?;
    let inner = inside(workspace, folder);
    std::fs::create_dir_all(&inner).map_err(Error::at(&inner))?;
    let dirty = git
        .statuses(Some(StatusOptions::new().include_untracked(true)))
        .is_ok_and(|changes| !changes.is_empty());
    let warning =
        dirty.then(|| "the worktree starts from the last commit, without your uncommitted changes".into());
    Ok((inner, warning))
}

/// A step's worktree, or an empty folder if there is no commit to start from. Returns its workspace.
pub(crate) fn for_step(workspace: &Path, folder: &Path, branch: &str) -> Result<PathBuf> {
    if let Some((git, _)) = repository_around(workspace) {
        // An earlier run of the same name may have left work on its branch.
        let names =
            std::iter::once(branch.to_owned()).chain((2..1000).map(|number| format!("{branch}.{number}")));
        let free = names
            .into_iter()
            .find(|name| git.find_branch(name, BranchType::Local).is_err())
            .unwrap_or_default();
        add(&git, folder, &free)
            .map_err(|error| Error::failed(format!("cannot make a worktree: {}", error.message())))?;
    }
    let inner = inside(workspace, folder);
    std::fs::create_dir_all(&inner).map_err(Error::at(&inner))?;
    Ok(inner)
}

/// The worktree's repository and branch, unless the branch is no longer one of Bogie's.
fn open_own_worktree(top: &Path) -> Option<(Repository, String)> {
    let git = Repository::open(top).ok().filter(Repository::is_worktree)?;
    let branch = String::from_utf8_lossy(git.head().ok()?.shorthand_bytes()).into_owned();
    branch.starts_with("bogie/").then_some((git, branch))
}

/// Commits all that has changed in the worktree around `workspace`, and returns its branch.
pub(crate) fn commit(workspace: &Path, message: &str) -> Result<String> {
    let top = top_of(workspace);
    let (git, branch) = open_own_worktree(top).ok_or_else(|| {
        Error::failed("no commit was made, because the worktree is not on a branch of Bogie's")
    })?;
    let commit = || {
        let mut index = git.index()?;
        let head = git.head()?.peel_to_commit()?;
        let mut skip = |path: &Path, _: &[u8]| i32::from(path.ancestors().any(is_cache));
        index.add_all(["*"], IndexAddOption::DEFAULT, Some(&mut skip))?;
        index.update_all(["*"], None)?;
        index.write()?;
        let tree = git.find_tree(index.write_tree()?)?;
        let author = git.signature().or_else(|_| Signature::now("Bogie", "bogie@bogie.invalid"))?;
        if tree.id() != head.tree_id() {
            git.commit(Some("HEAD"), &author, &author, message, &tree, &[&head])?;
        }
        Ok(())
    };
    commit().map_err(|error: git2::Error| {
        Error::failed(format!("cannot commit to {branch}: {}", error.message()))
    })?;
    Ok(branch)
}

/// Removes as much as it can of a worktree and its branch.
pub(crate) fn remove(folder: &Path) {
    let unlink = |(git, branch): (Repository, String)| {
        let main = Repository::open(git.commondir())?;
        git2::Worktree::open_from_repository(&git)?.prune(Some(WorktreePruneOptions::new().valid(true)))?;
        main.find_branch(&branch, BranchType::Local)?.delete()
    };
    if let Some(worktree) = open_own_worktree(folder) {
        unlink(worktree).or_log("to take a worktree out of git's records");
    }
    std::fs::remove_dir_all(folder).or_log("to remove a worktree");
    if let Some(parent) = folder.parent() {
        // This fails, as it should, while the run has other worktrees.
        let _not_empty = std::fs::remove_dir(parent);
    }
}
