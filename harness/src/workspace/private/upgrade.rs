//! Takes over the git worktrees in which stored runs of the first release worked.

use std::path::{Path, PathBuf};

use git2::{BranchType, Repository, Worktree, WorktreePruneOptions};

use super::StoredWorkspace;
use super::branch::reflog_message;
use crate::error::{Error, Result};
use crate::home::Home;
use crate::repository::{self, from_top};
use crate::workspace::{Coverage, Scanner};

/// What a git worktree held.
pub(crate) struct OldWorktree {
    /// The user's folder that it stood for.
    pub origin: PathBuf,
    pub branch: String,
    pub commit: String,
    /// Its files.
    pub tree: String,
}

/// Reads the git worktree that `workspace` lies in, if it lies in one of Bogie's.
pub(crate) fn read(home: &Home, workspace: &Path) -> Result<Option<OldWorktree>> {
    let Some(git) = StoredWorkspace::around(home, workspace).and_then(|place| open(&place)) else {
        return Ok(None);
    };
    let main = Repository::open(git.commondir())?;
    let checkout = main.workdir().ok_or_else(|| Error::refused("the run's repository has no checkout"))?;
    let head = git.head()?;
    Ok(Some(OldWorktree {
        origin: checkout.iter().chain(from_top(workspace)).collect(),
        branch: String::from_utf8_lossy(head.shorthand_bytes()).into(),
        commit: head.peel_to_commit()?.id().to_string(),
        tree: Scanner::new(home, workspace, Coverage::in_place(None))?.scan()?.tree,
    }))
}

fn open(place: &StoredWorkspace) -> Option<Repository> {
    let is_old = |git: &Repository| git.is_worktree() && repository::belongs_to(git, &place.top);
    repository::open(&place.top).ok().filter(is_old).filter(|_| place.record().is_none())
}

/// Moves a git worktree at `place` to `NAME.old`, for the sake of its ignored files, and lets the private workspace that
/// takes its place go on with its branch.
pub(super) fn retire(place: &StoredWorkspace) -> Result<()> {
    let Some(git) = open(place) else { return Ok(()) };
    let (main, head) = (Repository::open(git.commondir())?, git.head()?);
    if let Ok(branch) = main.find_branch(&String::from_utf8_lossy(head.shorthand_bytes()), BranchType::Local)
    {
        let name = String::from_utf8_lossy(branch.get().name_bytes());
        let mut log = main.reflog(&name)?;
        let committer = git2::Signature::now("Bogie", "bogie@bogie.invalid")?;
        log.append(head.peel_to_commit()?.id(), &committer, Some(&reflog_message(place)))?;
        log.write()?;
    }
    Worktree::open_from_repository(&git)?.prune(Some(WorktreePruneOptions::new().valid(true)))?;
    std::fs::rename(&place.top, place.top.with_added_extension("old")).map_err(Error::at(&place.top))
}
