//! Runs of commands on other versions of a workspace's files.

use std::path::PathBuf;

use async_trait::async_trait;

use crate::{Checkpoint, Command, CommandOutput, RailResult};

/// Runs commands in throwaway private workspaces, under the agent's gate. Nothing here changes the agent's files.
#[async_trait]
pub trait Trials: Send + Sync {
    /// Keeps a copy of the files that git ignores, which each trial then starts with. Call it before the agent acts.
    async fn keep_ignored_files(&self, checkpoints: &[Checkpoint]) -> RailResult<()>;

    /// Frees that copy. Unless the agent's changes are `accepted`, the next copy is made without them.
    async fn release_ignored_files(&self, accepted: bool) -> RailResult<()>;

    /// What differs because of the agent.
    async fn changes(&self, checkpoints: &[Checkpoint]) -> RailResult<WorkspaceChanges>;

    /// Runs a trial in a workspace and a sandbox of its own. `changes` are the latest from [`changes`](Self::changes).
    async fn run(&self, trial: &Trial, changes: &WorkspaceChanges) -> RailResult<TrialOutcome>;
}

/// What an agent has made of a workspace. Paths are relative to the workspace.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct WorkspaceChanges {
    /// The tree of the files as they would be without the agent.
    pub start: String,
    /// The tree of the files as they are.
    pub tree: String,
    /// What has changed and is in neither tree: ignored files and empty folders.
    pub ignored: Vec<PathBuf>,
    /// True if the agent has changed git's own state, such as its commits.
    pub git: bool,
    /// True if the workspace began with ignored folders. Tools that keep their state there may not work in a trial.
    pub has_ignored_folders: bool,
    /// Why a command may fail in a trial although it would pass on the same files in the workspace.
    pub trial_limitation: Option<String>,
}

/// Commands to run in order, on one version of the files.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Trial {
    /// The tree of the files that git would track.
    pub tree: String,
    /// The ignored files to take as they are now. The others are as they were kept.
    pub current_ignored: Vec<PathBuf>,
    /// The commands. A relative folder starts at the workspace.
    pub commands: Vec<Command>,
}

/// What happened in a [`Trial`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TrialOutcome {
    /// How each command ended.
    pub outputs: Vec<CommandOutput>,
    /// The files that the commands wrote or removed, even if they put them back.
    pub written: Vec<PathBuf>,
}
