//! Private workspaces that are clean checkouts of a commit, for the items of a backlog and for its merge queue.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::git::SandboxedGit;
use super::{BranchEnds, PrivateWorkspace, PrivateWorkspaces, git_folder, trial};
use crate::error::{LogFailure, Result, blocking};

/// What the agent's own git calls the branch that it is on.
const BRANCH: &str = "bogie-item";
/// How many of the merge queue's checkouts are made from one template.
const TEMPLATE_USES: usize = 16;

/// A recent checkout of the merge queue's branch, in which nothing ever runs. Git rewrites each file in which a copy
/// differs from its commit, so copies of the user's checkout would take longer with each change that lands.
#[derive(Default)]
pub(super) struct Template {
    pub workspace: Mutex<Option<Arc<PrivateWorkspace>>>,
    uses: AtomicUsize,
}

impl PrivateWorkspaces {
    /// Makes the workspace `name` as a checkout of `commit`, and then gives it the files of the tree `latest`.
    pub(super) async fn check_out(
        &self,
        name: &str,
        commit: &str,
        latest: Option<&str>,
    ) -> Result<PrivateWorkspace> {
        let workspace = self.finish(self.copy_nearest(name, commit).await?, latest).await?;
        let built_on = self.setup_result().and_then(|result| result.built_on(&self.home));
        if let Some(tree) = built_on.filter(|_| workspace.has_overlay()) {
            workspace.touch_files_unlike(&tree).or_log("to mark the files that changed since the set-up");
        }
        Ok(workspace)
    }

    /// A checkout of `commit` that is to be [discarded](PrivateWorkspace::discard).
    pub async fn throwaway_checkout(&self, commit: &str) -> Result<PrivateWorkspace> {
        if self.template.uses.fetch_add(1, Ordering::Relaxed) % TEMPLATE_USES == TEMPLATE_USES - 1 {
            let new = Arc::new(self.copy_nearest(&trial::new_name(), commit).await?);
            let old = self.template.workspace.lock().replace(new);
            // One that is being copied stays until the workspaces are closed.
            if let Some(old) = old.and_then(Arc::into_inner) {
                old.discard().await;
            }
        }
        self.check_out(&trial::new_name(), commit, None).await
    }

    /// Copies the template, or else the user's checkout, and has git turn the copy into `commit`.
    async fn copy_nearest(&self, name: &str, commit: &str) -> Result<PrivateWorkspace> {
        let template = self.template.workspace.lock().clone();
        if template.is_some() {
            let (objects, origin) = (self.objects.clone(), self.origin_top.clone());
            blocking(move || objects.add(&git_folder::open(&origin)?, "".as_ref())).await?;
        }
        let source = template.as_ref().map_or(&self.origin_top, |template| &template.place.top);
        let ends = BranchEnds { base: commit.into(), name: BRANCH.into() };
        Ok(self.create(name, source, Some(&ends), &self.borrowed().await?).await?.0)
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
