//! Does the steps of `wf.git`. A flow needs no trust, so these reach only the branches that the user's flags allow.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use bogie_rail::{Event, Goal, ItemChange, clip, short_hash};
use bogie_swarm_flow::{FailureKind, GitWork, Outcome, Step};
use lazy_regex::bytes_regex;
use serde_json::json;

use super::RunBacklog;
use super::host::FlowHost;
use super::worktrees::{Committed, FAILED_BRANCHES, path_names};
use crate::clients::github::PullRequest;
use crate::error::{Error, Result, blocking};
use crate::exam::run_check;
use crate::repository::{from_top, top_of};
use crate::workspace::{BranchTarget, Combination, Landing, PrivateWorkspace, Store, UserBranches};

const OUTPUT_BYTES: usize = 4000;
/// A larger file is not searched for the markers of a conflict.
const MERGED_BYTES: usize = 64 << 20;
/// GitHub's limits on a pull request.
const TITLE_CHARACTERS: usize = 256;
const BODY_BYTES: usize = 60_000;

impl FlowHost {
    pub(super) async fn git(&self, step: &Step, work: &GitWork) -> Result<Outcome> {
        let backlog = self.backlog()?;
        let owner_named = |owner: &str| format!("{} {}", backlog.owner, short_hash(owner));
        let (into, run) = (backlog.options.into.clone(), backlog.owner.clone());
        match work.clone() {
            GitWork::Head => {
                let start = backlog.start.clone();
                let Some(into) = into else { return Ok(Outcome::success(start)) };
                self.in_repository(move |git| git.tip_or_make(&into, &start, &run))
                    .await
                    .map(Outcome::success)
            }
            GitWork::Checkout { commit, apply } => {
                self.expect_commits(apply.iter().chain([&commit])).await?;
                let conflicts = self.worktrees.check_out(&step.id, &commit, &apply).await?;
                Ok(Outcome::success(path_names(conflicts)).with("worktree", &*step.id))
            }
            GitWork::Commit { worktree, branch, owner, message, checks } => {
                let is_own = branch.starts_with("bogie/") || branch.starts_with(FAILED_BRANCHES);
                if !is_own
                    || !git2::Branch::name_is_valid(&branch).unwrap_or(false)
                    || into.as_ref() == Some(&branch)
                {
                    return Err(Error::refused(format!(
                        "a flow may commit only to a branch under bogie/ or {FAILED_BRANCHES}"
                    )));
                }
                let target = BranchTarget { name: branch, owner: Some(owner_named(&owner)) };
                self.commit(step, &worktree, target, &message, checks.as_deref()).await
            }
            GitWork::Combine { onto, commits, message, merge } => {
                let message = self.plain_text(&message) + "\n";
                let combine = if merge { UserBranches::merge } else { UserBranches::pick };
                Ok(match self.in_repository(move |git| combine(git, &onto, &commits, &message)).await? {
                    Combination::Commit(commit) => Outcome::success(commit),
                    Combination::Conflicts(files) => super::worktrees::conflict(files),
                })
            }
            GitWork::Check { commit, checks } => self.check(step, &commit, &checks).await,
            GitWork::Land { commit } => {
                let into = into.ok_or_else(|| Error::refused("nothing can land without --into"))?;
                let landed = Outcome::success(&*commit);
                Ok(match self.in_repository(move |git| git.land(&into, &commit, &run)).await? {
                    Landing::Landed => landed,
                    Landing::Moved => Outcome::failure(FailureKind::Conflict, "the branch has moved"),
                })
            }
            GitWork::Missing { commits } => {
                let into = into.ok_or_else(|| Error::refused("nothing has landed without --into"))?;
                self.in_repository(move |git| git.missing(&into, commits)).await.map(Outcome::success)
            }
            GitWork::DeleteBranch { branch, owner } => {
                let owner = owner_named(&owner);
                self.in_repository(move |git| git.delete_own(&branch, &owner)).await?;
                Ok(Outcome::success(()))
            }
            GitWork::PullRequest { branch, title, body, base } => {
                let title = String::from_iter(self.plain_text(&title).chars().take(TITLE_CHARACTERS));
                let (body, base) =
                    (self.plain_text(&clip(&body, BODY_BYTES)), base.or(backlog.branch.clone()));
                let base = base.as_deref().filter(|base| *base != branch);
                self.pull_request(backlog, PullRequest { branch: &branch, base, title: &title, body: &body })
                    .await
            }
            other => Err(Error::refused(format!("this Bogie cannot do {other:?}"))),
        }
    }

    async fn in_repository<T: Send + 'static>(
        &self,
        work: impl FnOnce(&UserBranches) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let top = top_of(&self.context.origin).to_owned();
        blocking(move || work(&UserBranches::open(&top)?)).await
    }

    async fn expect_commits(&self, ids: impl IntoIterator<Item = &String>) -> Result<()> {
        let ids = Vec::from_iter(ids.into_iter().cloned());
        self.in_repository(move |git| ids.iter().try_for_each(|id| git.expect_commit(id))).await
    }

    /// `text` without secrets, and without the control characters that a terminal would obey in `git log`.
    fn plain_text(&self, text: &str) -> String {
        self.context
            .journal()
            .redact(text)
            .trim()
            .replace(|c: char| c.is_control() && c != '\n' && c != '\t', "")
    }

    async fn commit(
        &self,
        step: &Step,
        worktree: &str,
        target: BranchTarget,
        message: &str,
        checks: Option<&[String]>,
    ) -> Result<Outcome> {
        let message = self.plain_text(message) + "\n";
        let mut clean = None;
        let stands_alone = async |commit: &String| {
            let Some(checks) = checks else { return Ok(false) };
            Ok(clean.insert(self.check(step, commit, checks).await?).ok)
        };
        let Committed { changes, ignored, folder } =
            self.worktrees.commit(worktree, &target, &message, stands_alone).await?;
        let folder = json!(folder.map(|folder| folder.display().to_string()));
        let Some((published, [from, to])) = changes else {
            return Ok(Outcome::success(()).with("folder", folder));
        };
        for text in published.warnings {
            self.context.journal().append(Event::Warning { text })?;
        }
        let patch = self.worktrees.patch(from.clone(), to.clone()).await?;
        let mut change = measure(&String::from_utf8_lossy(&patch));
        let (home, trees) = (self.context.home.clone(), [from.clone(), to.clone()]);
        let marked = blocking(move || newly_marked(&Store::open(&home)?, &trees)).await?;
        let markers =
            path_names(marked.iter().map(|path| from_top(&self.context.origin).join(path)).collect());
        change.from = from;
        change.to = to;
        Ok(Outcome::success(published.commit)
            .with("branch", published.branch)
            .with("change", json!(change))
            .with("markers", markers)
            .with("ignored", path_names(ignored))
            .with("folder", folder)
            .with("clean", json!(clean)))
    }

    async fn check(&self, step: &Step, commit: &String, checks: &[String]) -> Result<Outcome> {
        self.expect_commits([commit]).await?;
        if checks.is_empty() {
            return Ok(Outcome::success("").with("seconds", 0));
        }
        let workspace = Arc::new(self.context.runtime.workspaces()?.throwaway_checkout(commit).await?);
        let outcome = self.check_in(step, &workspace, checks).await;
        if let Some(workspace) = Arc::into_inner(workspace) {
            workspace.discard().await;
        }
        outcome
    }

    async fn check_in(
        &self,
        step: &Step,
        workspace: &Arc<PrivateWorkspace>,
        checks: &[String],
    ) -> Result<Outcome> {
        checks.iter().try_for_each(|check| workspace.expect_own_files(check))?;
        let limit = self.context.config.settings.check_timeout.unwrap_or(Goal::default().check_timeout);
        let guard = self.context.runtime.environment_in(&step.id, workspace.clone()).await?;
        let began = Instant::now();
        let mut outcome = Outcome::success("");
        for check in checks {
            let proof = run_check(&*guard.0, check, limit).await.map_err(Error::failed)?;
            if !proof.passed {
                let reason = format!("a check failed: {}", clip(check, 200));
                outcome = Outcome::failure(FailureKind::Failed, reason)
                    .with("failed", &**check)
                    .with("output", clip(&proof.detail, OUTPUT_BYTES));
                break;
            }
        }
        let seconds = began.elapsed().as_secs_f64();
        guard.end().await;
        Ok(outcome.with("seconds", seconds))
    }

    async fn pull_request(&self, backlog: &RunBacklog, request: PullRequest<'_>) -> Result<Outcome> {
        let remote =
            backlog.remote.as_ref().ok_or_else(|| Error::refused("nothing is pushed without --pr"))?;
        let (branch, run) = (request.branch.to_owned(), backlog.owner.clone());
        let is_queue = backlog.options.into.as_ref() == Some(&branch);
        if !is_queue && !self.in_repository(move |git| Ok(git.was_made_for(&branch, &run))).await? {
            return Err(Error::failed(format!("{} is no branch of this run's", request.branch)));
        }
        let github = &backlog.reader.github;
        github.push(remote, request.branch).await.map_err(Error::Failed)?;
        github.open(&request).await.map(Outcome::success).map_err(Error::Failed)
    }
}

/// The size of a patch.
fn measure(patch: &str) -> ItemChange {
    let (mut change, mut is_in_hunk) = (ItemChange::default(), false);
    for line in patch.lines() {
        if line.starts_with("diff --git ") {
            change.files += 1;
            is_in_hunk = false;
        } else if is_in_hunk {
            change.added += usize::from(line.starts_with('+'));
            change.removed += usize::from(line.starts_with('-'));
        } else {
            is_in_hunk = line.starts_with("@@ ");
        }
    }
    change
}

/// The files that have more markers of conflicts in the tree `to` than in the tree `from`.
fn newly_marked(store: &Store, [from, to]: &[String; 2]) -> Result<Vec<PathBuf>> {
    let markers = |version: Option<_>| {
        let content = version.and_then(|version| store.source(version, MERGED_BYTES)).unwrap_or_default();
        bytes_regex!(r"(?m)^(<{7}|>{7}) ").find_iter(&content).count()
    };
    let marked =
        store.changes(from, to)?.into_iter().filter(|change| markers(change.to) > markers(change.from));
    Ok(marked.map(|change| change.path).collect())
}
