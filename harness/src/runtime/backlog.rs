//! Readies a run that works off a backlog, and refuses it before any spend if it could not.

use std::path::Path;
use std::sync::Arc;

use bogie_rail::{State, short_hash};
use bogie_swarm_flow::Flow;
use serde_json::json;

use super::AgentConfig;
use crate::backlog::BacklogReader;
use crate::clients::github::GitHub;
use crate::config::{BacklogSource, BegunBacklog};
use crate::error::{Error, Result};
use crate::flow::{
    FAILED_BRANCHES, FlowInvocation, LatestListing, RunBacklog, backlog_options, complete_keys,
};
use crate::repository::top_of;
use crate::workspace::UserBranches;

impl AgentConfig {
    /// Makes this a run of the backlog in `source`. It works in a private workspace, so no step can change the user's files.
    pub fn set_backlog(&mut self, source: &BacklogSource) -> Result<BacklogSource> {
        let real = |path: &Path| path.canonicalize().map_err(Error::in_file(path));
        let source = match source {
            BacklogSource::Path(path) => BacklogSource::Path(real(path)?),
            BacklogSource::Plan(path) => BacklogSource::Plan(real(path)?),
            BacklogSource::Issues(label) if label.trim().is_empty() => {
                return Err(Error::refused("--issues needs a label"));
            }
            issues => issues.clone(),
        };
        self.begin_backlog(source.clone());
        Ok(source)
    }

    fn begin_backlog(&mut self, source: BacklogSource) {
        self.flags.work.begun = Some(BegunBacklog { source, branch: None });
        self.flags.work.into.clone_from(&self.config.settings.work.into);
        self.config.settings.worktree = Some(true);
    }

    /// The name that the run of this backlog has, whenever the same command is given in the same folder.
    pub fn backlog_run_id(&self) -> String {
        let settings = &self.config.settings;
        let source = self.flags.work.begun.as_ref().map(|begun| begun.source.location());
        let identity =
            json!([self.workspace, source, settings.work.into, settings.work.scheduler, settings.base]);
        format!("work-{:.8}", short_hash(identity.to_string()))
    }

    /// The flow `work`, or the user's own in its place, on `source`.
    pub async fn invoke_scheduler(&self, source: &BacklogSource) -> Result<FlowInvocation> {
        let flow = self.open_flow(self.config.settings.work.scheduler.as_deref().unwrap_or("work")).await?;
        if !flow.takes_backlog() {
            return Err(Error::refused(format!(
                "the flow {} takes no `backlog`, so it cannot be the scheduler",
                flow.meta.name
            )));
        }
        let args = flow.accept(json!({"backlog": source.to_string()})).map_err(Error::refused)?;
        Ok(FlowInvocation { flow, args, seed: fastrand::u32(..).into() })
    }

    /// `flow` on the backlog whose path is the first of `argv`, or is its input `backlog`.
    pub(super) async fn invoke_on_words(&mut self, flow: Flow, argv: &[String]) -> Result<FlowInvocation> {
        let is_bare = argv
            .first()
            .is_some_and(|first| !first.starts_with(['-', '{']) && !first.starts_with("backlog="));
        let argv = [Vec::from_iter(is_bare.then(|| "--backlog".to_owned())), argv.to_vec()].concat();
        let args = flow.prepare(&argv, &[], None).await.map_err(Error::refused)?;
        // Only what the user typed: a flow needs no trust, so it must not choose a file to read.
        let [path] = &bogie_swarm_flow::typed_values(&argv, "backlog")[..] else {
            return Err(Error::refused(format!("give the flow {} the path of one backlog", flow.meta.name)));
        };
        self.begin_backlog(BacklogSource::Path(std::path::absolute(path).map_err(Error::refused)?));
        Ok(FlowInvocation { flow, args, seed: fastrand::u32(..).into() })
    }

    /// The reader of the run's backlog, if it has one.
    pub fn backlog_reader(&self) -> Option<BacklogReader> {
        let source = self.flags.work.begun.as_ref()?.source.clone();
        Some(BacklogReader { source, github: GitHub::new(self.unconfined()) })
    }

    /// Reads and checks the run's backlog, if it has one. `state` is what its last process left, and `started` when its
    /// first began.
    pub async fn open_backlog(&mut self, state: &State, started: u64) -> Result<()> {
        let Some(reader) = self.backlog_reader() else { return Ok(()) };
        self.flags.work.plan_only = None;
        self.config.settings.work.into.clone_from(&self.flags.work.into);
        let options = backlog_options(&self.config.settings);
        let listing = reader.read(complete_keys(state)).await?;
        self.expect_limit("a backlog")?;
        self.expect_to_do_items(listing.spec.is_some()).await?;
        self.config.warnings.extend(listing.warnings.iter().cloned());

        let (base, branch) = self.backlog_start()?;
        let git = UserBranches::open(top_of(&self.workspace))?;
        let start = options.into.as_ref().and_then(|into| git.tip(into)).unwrap_or(base.clone());
        let remote = git.push_remote(branch.as_deref()).filter(|_| options.pr);
        drop(git);
        if options.pr {
            self.expect_to_push(&reader.github, remote.as_deref(), &start, state).await?;
            reader
                .github
                .expect_program()
                .await
                .map_err(|cause| Error::refused(format!("--pr needs GitHub's `gh`: {cause}")))?;
        }
        self.flags.work.begun = Some(BegunBacklog { source: reader.source.clone(), branch: branch.clone() });
        let owner = format!("the run {} of {started}", self.shared.run());
        let latest = LatestListing::new(listing).into();
        self.backlog =
            Some(Arc::new(RunBacklog { reader, options, base, start, branch, remote, owner, latest }));
        Ok(())
    }

    /// Refuses --pr where it could not push, or would push unreviewed work to a branch that others use.
    async fn expect_to_push(
        &self,
        github: &GitHub,
        remote: Option<&str>,
        start: &str,
        state: &State,
    ) -> Result<()> {
        let remote = remote
            .ok_or_else(|| Error::refused("--pr needs a remote to push to, and the repository has none"))?;
        let Some(into) = &self.config.settings.work.into else { return Ok(()) };
        let mut items = state.items().iter().map(|recorded| &recorded.item);
        if items.clone().any(|item| item.pull_request.is_some()) {
            return Ok(());
        }
        let unreachable = |cause| Error::refused(format!("--pr cannot push to {remote}: {cause}"));
        let tip = github.remote_tip(remote, into, start).await.map_err(unreachable)?;
        if tip.is_none() || items.any(|item| item.commit == tip) {
            return Ok(());
        }
        Err(Error::refused(format!(
            "--pr would push straight to {remote}/{into}, which is not this run's; give --into a new branch, and --base {into}"
        )))
    }

    async fn expect_to_do_items(&self, has_plan: bool) -> Result<()> {
        let settings = &self.config.settings;
        let refusal = if !self.config.role.gate.write {
            "a backlog needs a role that may write"
        } else if settings.worktree != Some(true) {
            "a backlog stays in the folder that it began in, so leave out -C"
        } else if self.flags.branch.is_some() {
            "each item has a branch of its own; use --into in the place of --branch"
        } else if self.config.settings.work.plan_only == Some(true) && !has_plan {
            "--plan-only is for --plan"
        } else if let Some(name) = &settings.work.flow {
            let flow = self.open_flow(name).await?;
            let fits = flow
                .prepare_input(&json!({"task": "a task"}), &settings.check, settings.goal.as_deref())
                .await;
            return fits
                .map(drop)
                .map_err(|error| Error::refused(format!("--flow must take a task alone: {error}")));
        } else {
            return Ok(());
        };
        Err(Error::refused(refusal))
    }

    /// The user's commit that this process starts from, and the user's branch that pull requests are for.
    fn backlog_start(&self) -> Result<(String, Option<String>)> {
        let (top, settings) = (top_of(&self.workspace), &self.config.settings);
        let mut start = UserBranches::resolve(top, settings.base.as_deref())?;
        let git = UserBranches::open(top)?;
        let mut branch = git.branch_named(settings.base.as_deref().unwrap_or("HEAD"));
        // Someone who is reviewing one item does not mean the others to start from it.
        let is_reviewing = branch
            .as_ref()
            .is_some_and(|name| name.starts_with("bogie/") || name.starts_with(FAILED_BRANCHES));
        let earlier = self.flags.work.begun.as_ref().and_then(|begun| begun.branch.clone());
        if let Some((tip, earlier)) =
            earlier.and_then(|name| Some((git.tip(&name)?, name))).filter(|_| is_reviewing)
        {
            (start, branch) = (tip, Some(earlier));
        }
        let is_taken = |name: &&str| settings.work.into.as_deref() == Some(name) || git.tip(name).is_some();
        if let Some(name) = ["bogie", FAILED_BRANCHES.trim_end_matches('/')].into_iter().find(is_taken) {
            return Err(Error::refused(format!(
                "a branch named {name} leaves no room for the items' branches, {name}/TITLE"
            )));
        }
        settings.work.into.iter().try_for_each(|into| git.expect_to_land_on(into))?;
        Ok((start, branch))
    }
}
