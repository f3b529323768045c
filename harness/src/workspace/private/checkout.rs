//! Private workspaces that are clean checkouts of a commit, for the items of a backlog and for its merge queue.

use std::path::PathBuf;

use super::git::SandboxedGit;
use super::{BranchEnds, PrivateWorkspace, PrivateWorkspaces, trial};
use crate::error::{LogFailure, Result};

/// What the agent's own git calls the branch that it is on.
const BRANCH: &str = "bogie-item";

impl PrivateWorkspaces {
    /// Makes the workspace `name` as a checkout of `commit`, and then gives it the files of the tree `latest`.
    pub(super) async fn check_out(
        &self,
        name: &str,
        commit: &str,
        latest: Option<&str>,
    ) -> Result<PrivateWorkspace> {
        let ends = BranchEnds { base: commit.into(), name: BRANCH.into() };
        let (workspace, _) =
            self.create(name, &self.origin_top, Some(&ends), &self.borrowed().await?).await?;
        let workspace = self.finish(workspace, latest).await?;
        let built_on = self.setup_result().and_then(|result| result.built_on(&self.home));
        if let Some(tree) = built_on.filter(|_| workspace.has_overlay()) {
            workspace.touch_files_unlike(&tree).or_log("to mark the files that changed since the set-up");
        }
        Ok(workspace)
    }

    /// A checkout of `commit` that is to be [discarded](PrivateWorkspace::discard).
    pub async fn throwaway_checkout(&self, commit: &str) -> Result<PrivateWorkspace> {
        self.check_out(&trial::new_name(), commit, None).await
    }
}

impl PrivateWorkspace {
    /// Has git make the changes of `commits` in the files, and returns the files that then have conflicts.
    pub async fn apply_commits(&self, commits: &[String]) -> Result<Vec<PathBuf>> {
        if commits.is_empty() {
            return Ok(Vec::new());
        }
        let sandbox = SandboxedGit::start(&self.own_policy(self.place.state("scratch"))).await?;
        let apply = async {
            let git = sandbox.at(&self.seen_top).with("rerere.enabled", "false");
            let mut conflicts = Vec::new();
            for commit in commits {
                let picked = git.run(&["cherry-pick", "--no-commit", commit], &[]).await;
                let unmerged = git.paths(&["diff", "--name-only", "-z", "--diff-filter=U"]).await?;
                if unmerged.is_empty() {
                    picked?;
                }
                git.run(&["add", "--update"], &[]).await?;
                conflicts.extend(unmerged);
            }
            // The changes then show in `git diff`, as the agent's own do.
            git.run(&["reset", "--quiet"], &[]).await?;
            conflicts.sort();
            conflicts.dedup();
            Ok(conflicts)
        };
        let conflicts = apply.await;
        sandbox.close().await;
        conflicts
    }
}
