//! Readies the place in which a run works: its private workspace if it has one, and its set-up.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bogie_rail::{Event, State};

use super::{AgentConfig, RunHeader};
use crate::error::{Error, Result, blocking};
use crate::home::{WORKTREES, make_private};
use crate::repository::{common_folder, top_of};
use crate::workspace::{
    BranchEnds, Coverage, PrivateWorkspaces, Setup, SetupResult, Snapshotter, StoredWorkspace, upgrade,
};

impl AgentConfig {
    /// The folder that holds the agent's files.
    pub fn folder(&self) -> PathBuf {
        self.private.as_ref().map_or(self.workspace.clone(), |private| private.folder())
    }

    /// Agents in one workspace share a snapshotter, so that only the first reads every file.
    pub fn snapshotter(&self) -> Arc<Snapshotter> {
        if let Some(private) = &self.private {
            return private.snapshotter.clone();
        }
        let new = || {
            let sandbox = &self.config.settings.sandbox;
            // Where the agent cannot write, each change to the repository is the user's.
            let is_writable = |git: &PathBuf| {
                top_of(&self.workspace) == self.workspace
                    || sandbox.enabled == Some(false)
                    || sandbox
                        .allow_write
                        .iter()
                        .filter_map(|path| path.canonicalize().ok())
                        .any(|path| git.starts_with(path))
            };
            let outside_git = common_folder(&self.workspace).filter(|git| !git.starts_with(&self.workspace));
            let mut coverage = Coverage::in_place(outside_git.filter(is_writable));
            coverage.index.before = self.began.unwrap_or(coverage.index.before);
            Arc::new(Snapshotter::new(self.home.clone(), self.workspace.clone(), coverage))
        };
        self.shared.snapshotter.get_or_init(new).clone()
    }

    /// The run's private workspaces.
    pub fn workspaces(&self) -> Result<Arc<PrivateWorkspaces>> {
        if let Some(workspaces) = self.shared.workspaces.get() {
            return Ok(workspaces.clone());
        }
        make_private(&self.home.data)?;
        let data = self.home.data.canonicalize().map_err(Error::at(&self.home.data))?;
        self.workspaces_in(data.join(WORKTREES).join(self.shared.run()), &self.home.run(self.shared.run())?)
    }

    /// The same, with the `folder` to keep them in if there are none yet. `run` is the folder of the run's own files.
    pub fn workspaces_in(&self, folder: PathBuf, run: &Path) -> Result<Arc<PrivateWorkspaces>> {
        if let Some(workspaces) = self.shared.workspaces.get() {
            return Ok(workspaces.clone());
        }
        let kept = self.shared.session.resources.as_ref().and_then(|resources| resources.workspaces(&folder));
        let (policy, _) = self.policy_in_place(run, &[])?;
        let setup = self.setup()?;
        let new = || Arc::new(PrivateWorkspaces::new(&self.home, folder, policy, setup));
        Ok(self.shared.workspaces.get_or_init(|| kept.unwrap_or_else(new)).clone())
    }

    fn setup(&self) -> Result<Option<Setup>> {
        let Some(command) = self.config.settings.setup.clone() else { return Ok(None) };
        let (policy, _) = self.policy_in_place(&self.home.run(self.shared.run())?, &[])?;
        Ok(Some(Setup { home: self.home.clone(), command, policy, secrets: self.shared.secrets.clone() }))
    }

    /// Runs a new run's set-up, and moves the run into its private workspace if it has one. `earlier` and `state` are
    /// what its last process left, and `show` tells the user of slow work. Returns what the journal must record.
    pub async fn enter_workspace(
        &mut self,
        earlier: Option<&RunHeader>,
        state: &State,
        show: impl Fn(String),
    ) -> Result<Vec<Event>> {
        let stored_result = self.stored_setup_result(earlier);
        let mut events = Vec::new();
        if self.config.settings.worktree == Some(true) {
            events = self.enter_private_workspace(earlier, state, &show).await?;
        } else if let Some(result) = stored_result.clone() {
            self.workspaces()?.use_setup_result(result);
        } else if let Some(setup) = self.setup()? {
            let result = setup.in_place(&show).await?;
            self.workspaces()?.use_setup_result(result);
            self.workspaces()?.keep_start_files().await?;
        }
        if let Some(result) = self.shared.workspaces.get().and_then(|workspaces| workspaces.setup_result()) {
            if stored_result.is_none() {
                events.push(Event::SetUp { folder: result.folder.clone(), tree: result.tree.clone() });
            } else if result.downloads(&self.home).is_none() {
                self.config
                    .warnings
                    .push("what the set-up made has been deleted, and only a new run sets up again".into());
            }
        }
        Ok(events)
    }

    /// A backlog lasts many nights, in which its dependencies change. So `bogie work` gets its set-up each time.
    fn stored_setup_result(&self, earlier: Option<&RunHeader>) -> Option<SetupResult> {
        earlier.and_then(|run| run.setup.clone()).filter(|_| !self.shared.session.replaces_flags)
    }

    async fn enter_private_workspace(
        &mut self,
        earlier: Option<&RunHeader>,
        state: &State,
        show: &impl Fn(String),
    ) -> Result<Vec<Event>> {
        let mut latest = state.checkpoints().last().map(|last| last.tree.clone());
        let mut events = Vec::new();
        let stored_ends = earlier.and_then(|run| run.isolation.clone()).map(|isolation| isolation.ends);
        let mut ends = match (stored_ends.clone(), earlier) {
            (Some(ends), _) => ends,
            (None, Some(run)) => {
                let (home, folder) = (self.home.clone(), run.workspace.clone());
                let old = blocking(move || upgrade::read(&home, &folder)).await?;
                let old =
                    old.ok_or("the run's git worktree is gone").map_err(Error::in_file(&run.workspace))?;
                self.workspace = old.origin;
                latest = Some(old.tree);
                events.push(Event::Committed { branch: old.branch.clone(), commit: old.commit.clone() });
                BranchEnds { base: old.commit, name: old.branch }
            }
            (None, None) => {
                let settings = &self.config.settings;
                let name = settings.branch.clone().unwrap_or(format!("bogie/{}", self.shared.run()));
                BranchEnds::resolve(top_of(&self.workspace), settings.base.as_deref(), &name)?
            }
        };
        if let Some(backlog) = &self.backlog {
            // A set-up has the network, so it must not run on what agents have landed.
            ends.base.clone_from(if self.config.settings.setup.is_some() {
                &backlog.base
            } else {
                &backlog.start
            });
        }
        // A fork works in the workspace of the run that it came from.
        let workspaces = match earlier.and_then(|run| StoredWorkspace::around(&self.home, &run.workspace)) {
            Some(place) => {
                self.workspaces_in(place.run_folder().into(), &self.home.run(self.shared.run())?)?
            }
            None => self.workspaces()?,
        };
        if let Some(result) = self.stored_setup_result(earlier) {
            workspaces.use_setup_result(result);
        }
        let (private, is_dirty) = workspaces.main(&ends, latest.as_deref(), show).await?;
        for check in &self.config.settings.check {
            private.expect_own_files(check)?;
        }
        if let Some(resources) = &self.shared.session.resources {
            resources.keep_workspaces(Some(workspaces));
        }
        if is_dirty && earlier.is_none() && self.config.settings.base.is_none() {
            let what = if self.backlog.is_some() { "each item" } else { "the worktree" };
            self.config
                .warnings
                .push(format!("{what} starts from the last commit, without your uncommitted changes"));
        }
        if stored_ends.is_none() {
            events.push(Event::Isolated {
                origin: self.workspace.clone(),
                base: ends.base,
                branch: ends.name.clone(),
            });
        }
        self.flags.worktree = Some(true);
        self.branch = Some(ends.name);
        self.private = Some(private);
        Ok(events)
    }
}
