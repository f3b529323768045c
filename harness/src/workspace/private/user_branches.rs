//! Combines commits and moves branches in the user's repository. It touches no checkout, and runs no filter or hook.

use std::collections::HashSet;
use std::path::Path;

use git2::{Commit, Index, Oid, Repository, Signature};

use super::branch::{
    branch_in_the_way, find_commit, is_checked_out, is_own, move_branch, owners_reflog_message,
};
use super::commit::{FALLBACK_EMAIL, FALLBACK_NAME};
use super::git_folder;
use crate::error::{Error, Result};

/// The user's repository. Each method blocks the thread.
pub(crate) struct UserBranches(Repository);

/// What came of combining commits.
pub(crate) enum Combination {
    Commit(String),
    /// The files that conflict.
    Conflicts(Vec<String>),
}

/// What came of landing a commit.
pub(crate) enum Landing {
    Landed,
    /// The branch is no longer at the commit's parent.
    Moved,
}

fn failed(error: git2::Error) -> Error {
    Error::failed(error.message())
}

impl UserBranches {
    pub fn open(top: &Path) -> Result<Self> {
        git_folder::open(top).map(Self)
    }

    /// The id of the commit `base`, or of `HEAD`, in the repository whose checkout is `top`.
    pub fn resolve(top: &Path, base: Option<&str>) -> Result<String> {
        Ok(find_commit(top, base, "a backlog")?.1.to_string())
    }

    /// The branch that `revision` names, without its remote.
    pub fn branch_named(&self, revision: &str) -> Option<String> {
        let reference = self.0.revparse_ext(revision).ok()?.1?.resolve().ok()?;
        let name = String::from_utf8_lossy(reference.name_bytes()).into_owned();
        let remote = || Some(name.strip_prefix("refs/remotes/")?.split_once('/')?.1);
        name.strip_prefix("refs/heads/").or_else(remote).map(Into::into)
    }

    /// The remote that `git push` would use from `branch`.
    pub fn push_remote(&self, branch: Option<&str>) -> Option<String> {
        let config = self.0.config().ok()?;
        let of_branch = |key: &str| config.get_string(&format!("branch.{}.{key}", branch?)).ok();
        let named =
            of_branch("pushRemote").or(config.get_string("remote.pushDefault").ok()).or(of_branch("remote"));
        let remotes = self.0.remotes().ok()?;
        let only =
            || Some(String::from_utf8_lossy(remotes.get_bytes(0).filter(|_| remotes.len() == 1)?).into());
        named
            .filter(|name| name != ".")
            .or(self.0.find_remote("origin").ok().map(|_| "origin".into()))
            .or_else(only)
    }

    pub fn tip(&self, branch: &str) -> Option<String> {
        self.0.refname_to_id(&format!("refs/heads/{branch}")).ok().map(|id| id.to_string())
    }

    /// Refuses a `branch` on which nothing could land.
    pub fn expect_to_land_on(&self, branch: &str) -> Result<()> {
        let problem = if !git2::Branch::name_is_valid(branch).unwrap_or(false) {
            "that cannot name a branch".into()
        } else if is_checked_out(&self.0, branch) {
            "that branch is checked out; switch to another, or name a new one".into()
        } else if let Some(other) = branch_in_the_way(&self.0, branch)?.filter(|other| other != branch) {
            format!("it cannot be made, as there is a branch {other}")
        } else {
            return Ok(());
        };
        Err(Error::refused(format!("--into {branch}: {problem}")))
    }

    /// The tip of `branch`, which is made at `start` if there is none.
    pub fn tip_or_make(&self, branch: &str, start: &str, owner: &str) -> Result<String> {
        match self.tip(branch) {
            Some(tip) => Ok(tip),
            None => move_branch(&self.0, &owners_reflog_message(owner), branch, None, start.parse()?)
                .map(|()| start.into()),
        }
    }

    fn commit(&self, id: &str) -> Result<Commit<'_>> {
        let found = id.parse().ok().filter(|_| id.len() == 40).and_then(|id| self.0.find_commit(id).ok());
        found.ok_or_else(|| Error::failed(format!("the repository has no commit {id:.40}")))
    }

    /// Fails unless `id` is the whole id of a commit, which no command could take for a flag.
    pub fn expect_commit(&self, id: &str) -> Result<()> {
        self.commit(id).map(drop)
    }

    fn contains(&self, tip: Oid, commit: Oid) -> Result<bool> {
        Ok(tip == commit || self.0.graph_descendant_of(tip, commit).map_err(failed)?)
    }

    /// Commits `index` on `parents`, unless it has conflicts.
    fn commit_index(
        &self,
        mut index: Index,
        parents: &[&Commit<'_>],
        message: &str,
    ) -> Result<Result<Oid, Vec<String>>> {
        let mut make = || {
            if index.has_conflicts() {
                let sides = index
                    .conflicts()?
                    .flatten()
                    .filter_map(|sides| sides.our.or(sides.their).or(sides.ancestor));
                return Ok(Err(sides.map(|entry| String::from_utf8_lossy(&entry.path).into()).collect()));
            }
            let tree = self.0.find_tree(index.write_tree_to(&self.0)?)?;
            let signature = self.0.signature().or_else(|_| Signature::now(FALLBACK_NAME, FALLBACK_EMAIL))?;
            self.0.commit(None, &signature, &signature, message, &tree, parents).map(Ok)
        };
        make().map_err(failed)
    }

    /// One commit on `onto` with the changes that each of `commits` made, or `onto` itself if it has them all.
    pub fn pick(&self, onto: &str, commits: &[String], message: &str) -> Result<Combination> {
        let onto = self.commit(onto)?;
        let mut result = onto.clone();
        for commit in commits {
            let index = self.0.cherrypick_commit(&self.commit(commit)?, &result, 0, None).map_err(failed)?;
            match self.commit_index(index, &[&onto], message)? {
                Ok(id) => result = self.0.find_commit(id).map_err(failed)?,
                Err(files) => return Ok(Combination::Conflicts(files)),
            }
        }
        Ok(Combination::Commit(
            if result.tree_id() == onto.tree_id() { onto.id() } else { result.id() }.to_string(),
        ))
    }

    /// A commit that has `onto` and each of `commits` in its history. It is one of them if that has all the others.
    pub fn merge(&self, onto: &str, commits: &[String], message: &str) -> Result<Combination> {
        let mut result = self.commit(onto)?;
        // The later commits often hold the earlier ones, which then need no merge.
        for commit in commits.iter().rev() {
            let other = self.commit(commit)?;
            if self.contains(other.id(), result.id())? {
                result = other;
            } else if !self.contains(result.id(), other.id())? {
                let index = self.0.merge_commits(&result, &other, None).map_err(failed)?;
                match self.commit_index(index, &[&result, &other], message)? {
                    Ok(id) => result = self.0.find_commit(id).map_err(failed)?,
                    Err(files) => return Ok(Combination::Conflicts(files)),
                }
            }
        }
        Ok(Combination::Commit(result.id().to_string()))
    }

    /// Moves `branch` from the parent of `commit` to `commit`, unless it has that already.
    pub fn land(&self, branch: &str, commit: &str, owner: &str) -> Result<Landing> {
        let (commit, Some(tip)) = (self.commit(commit)?, self.tip(branch)) else { return Ok(Landing::Moved) };
        let tip = tip.parse()?;
        if commit.parent_ids().next() != Some(tip) {
            return Ok(if self.contains(tip, commit.id())? { Landing::Landed } else { Landing::Moved });
        }
        if is_checked_out(&self.0, branch) {
            return Err(Error::failed(format!("the branch {branch} is checked out")));
        }
        move_branch(&self.0, &owners_reflog_message(owner), branch, Some(tip), commit.id())
            .map(|()| Landing::Landed)
    }

    /// Those of `commits` that are not in the history of `branch`.
    pub fn missing(&self, branch: &str, mut commits: Vec<String>) -> Result<Vec<String>> {
        let mut walk = self.0.revwalk()?;
        for commit in commits.iter().filter_map(|id| self.commit(id).ok()) {
            walk.push(commit.id())?;
        }
        walk.hide_ref(&format!("refs/heads/{branch}"))?;
        let outside = walk.map(|id| Ok(id?.to_string())).collect::<Result<HashSet<_>>>()?;
        commits.retain(|id| outside.contains(id) || self.commit(id).is_err());
        Ok(commits)
    }

    /// Deletes `branch` if it is as it was made for `owner`.
    pub fn delete_own(&self, branch: &str, owner: &str) -> Result<()> {
        let Ok(mut reference) = self.0.find_reference(&format!("refs/heads/{branch}")) else { return Ok(()) };
        match reference.target() {
            Some(tip) if is_own(&self.0, &owners_reflog_message(owner), branch, tip)? => {
                reference.delete().map_err(failed)
            }
            _ => Ok(()),
        }
    }

    /// Whether Bogie has ever moved `branch` for an owner whose name starts with `owner`.
    pub fn was_made_for(&self, branch: &str, owner: &str) -> bool {
        let mark = owners_reflog_message(owner);
        let is_marked = |entry: git2::ReflogEntry<'_>| {
            entry.message_bytes().is_some_and(|text| text.starts_with(mark.as_bytes()))
        };
        self.0.reflog(&format!("refs/heads/{branch}")).is_ok_and(|log| log.iter().any(is_marked))
    }
}
