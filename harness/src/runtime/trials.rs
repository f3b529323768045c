//! The [`Trials`] that rails get in a real run.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use bogie_rail::{
    Author, Checkpoint, Environment, RailResult, Trial, TrialOutcome, Trials, WorkspaceChanges, async_trait,
};
use tokio::sync::Mutex;

use super::AgentConfig;
use crate::environment::EnvironmentGuard;
use crate::error::{Error, Result, blocking};
use crate::file_stamps::FileStamps;
use crate::repository::{from_top, top_of};
use crate::workspace::{self, IgnoredBaseline, KeptFiles, PrivateWorkspace};

/// The folder, beside an agent's journal, of the ignored files as they were when it began.
const KEPT_FILES: &str = "ignored-at-start";

/// Runs one agent's trials on this machine.
pub(crate) struct LocalTrials {
    config: AgentConfig,
    /// The folder of the agent's journal. An agent that is only described has none.
    folder: Option<PathBuf>,
    kept: Mutex<Option<KeptFiles>>,
}

impl LocalTrials {
    pub fn new(config: AgentConfig, folder: Option<PathBuf>) -> Self {
        Self { config, folder, kept: Mutex::default() }
    }

    /// The top of the agent's checkout.
    fn top(&self) -> PathBuf {
        self.config.private.as_ref().map_or(top_of(&self.config.workspace), |private| private.top()).into()
    }

    fn data(&self) -> Result<PathBuf> {
        self.config.home.data.canonicalize().map_err(Error::at(&self.config.home.data))
    }

    /// Whether the agent's ignored files lie in the lower layer of an overlay, where it cannot change them.
    fn has_overlay(&self) -> bool {
        self.config.private.as_ref().is_some_and(|private| private.has_overlay())
    }

    async fn baseline(&self) -> Result<IgnoredBaseline> {
        let mut slot = self.kept.lock().await;
        if let Some(mut kept) = slot.clone() {
            let top = self.top();
            *slot = Some(blocking(move || kept.drop_overwritten(&top).map(|()| kept)).await?);
        } else if !self.has_overlay() {
            return Err(Error::failed("no copy of the ignored files was kept"));
        }
        self.config.workspaces()?.baseline(self.config.private.as_deref(), slot.as_ref()).await
    }

    /// Notes in `changes` how far a trial is like the workspace.
    pub async fn describe_trials(&self, changes: &mut WorkspaceChanges) -> Result<()> {
        let baseline = self.baseline().await?;
        changes.has_ignored_folders = baseline.first_folder().is_some();
        changes.trial_limitation = baseline.limitation(self.config.workspaces()?.can_mount().await);
        Ok(())
    }

    async fn changed_ignored(&self) -> Result<Vec<PathBuf>> {
        let (baseline, data) = (self.baseline().await?, self.data()?);
        blocking(move || baseline.changes(&data)).await
    }

    async fn run_in(
        &self,
        workspace: &Arc<PrivateWorkspace>,
        trial: &Trial,
        changes: &WorkspaceChanges,
    ) -> Result<TrialOutcome> {
        for script in trial.commands.iter().filter_map(|command| command.args.last()) {
            workspace.expect_own_files(script)?;
        }
        let mut config = self.config.clone();
        config.private = Some(workspace.clone());
        let stamps = async || {
            let folder = workspace.folder();
            blocking(move || Ok(FileStamps::of(&folder))).await
        };
        let before = stamps().await?;
        let guard = EnvironmentGuard(config.start_environment(&workspace.sandbox_folder(), &[]).await?);
        let environment = &*guard.0;
        // uv takes a copy of `pyproject.toml` for a changed one, and would build the project again with no network.
        let is_synced = environment.policy.allow_hosts.is_empty()
            && workspace.writable_folder().join(".venv/pyvenv.cfg").exists()
            && !changes.ignored.iter().any(|path| path.starts_with(".venv") && path.ends_with("RECORD"));
        let mut outcome = TrialOutcome::default();
        for mut command in trial.commands.iter().cloned() {
            command.folder = command.folder.map(|folder| workspace.path().join(folder));
            command.env.extend(is_synced.then(|| ("UV_NO_SYNC".into(), "1".into())));
            let mut output = environment.run(command).await.map_err(Error::failed)?;
            let denial = environment.explain(&output.text).filter(|_| output.code != Some(0));
            output.text.extend(denial.map(|denial| format!("\n{denial}")));
            outcome.outputs.push(output);
        }
        guard.end().await;
        outcome.written = stamps().await?.changed_since(&before);
        Ok(outcome)
    }
}

#[async_trait]
impl Trials for LocalTrials {
    async fn keep_ignored_files(&self, checkpoints: &[Checkpoint]) -> RailResult<()> {
        let mut slot = self.kept.lock().await;
        if slot.is_some() || self.has_overlay() {
            return Ok(());
        }
        let folder = self.folder.as_ref().ok_or("the agent is not running")?.join(KEPT_FILES);
        // An agent that gets its first check on resume may have changed ignored files already.
        let has_worked = checkpoints.iter().any(|checkpoint| checkpoint.by == Author::Agent);
        let began: Option<SystemTime> =
            self.config.began.filter(|_| has_worked && !self.config.nesting.is_child);
        let (top, data) = (self.top(), self.data()?);
        *slot = Some(blocking(move || KeptFiles::keep(&folder, &top, &data, began)).await?);
        Ok(())
    }

    async fn release_ignored_files(&self, accepted: bool) -> RailResult<()> {
        if self.kept.lock().await.is_none() {
            return Ok(());
        }
        let changed = if accepted { Vec::new() } else { self.changed_ignored().await? };
        let (kept, top) = (self.kept.lock().await.take(), self.top());
        Ok(blocking(move || kept.map_or(Ok(()), |kept| kept.release(&top, changed))).await?)
    }

    async fn changes(&self, checkpoints: &[Checkpoint]) -> RailResult<WorkspaceChanges> {
        let mut changes = WorkspaceChanges::default();
        if let Some(last) = checkpoints.last() {
            changes.tree.clone_from(&last.tree);
            let (home, history) = (self.config.home.clone(), checkpoints.to_vec());
            let read = move || {
                let has_git_changes = !workspace::other_changes(&home, &history)?.git.is_empty();
                Ok((workspace::tree_without_agent(&home, &history)?, has_git_changes))
            };
            (changes.start, changes.git) = blocking(read).await?;
        } else {
            changes.tree = self.config.snapshotter().scan(Author::User).await?.tree;
            changes.start.clone_from(&changes.tree);
        }
        let inner = from_top(&self.config.workspace);
        let inside = |path: PathBuf| path.strip_prefix(inner).map(Path::to_owned).ok();
        changes.ignored = self.changed_ignored().await?.into_iter().filter_map(inside).collect();
        self.describe_trials(&mut changes).await?;
        Ok(changes)
    }

    async fn run(&self, trial: &Trial, changes: &WorkspaceChanges) -> RailResult<TrialOutcome> {
        let workspaces = self.config.workspaces()?;
        let workspace =
            Arc::new(Box::pin(workspaces.for_trial(&self.baseline().await?, trial, changes)).await?);
        let outcome = Box::pin(self.run_in(&workspace, trial, changes)).await;
        if let Some(workspace) = Arc::into_inner(workspace) {
            workspace.discard().await;
        }
        Ok(outcome?)
    }
}
