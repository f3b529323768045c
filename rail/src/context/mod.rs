//! [`RailContext`]: everything that a rail may use, whether it is built in or not.

mod agent;
mod environment;
mod model;
mod shared;
mod spawner;
mod team;
mod trials;
mod workspace;

use std::sync::Arc;

use serde_json::{Map, Value};

pub use agent::{AgentInfo, AgentKind, Goal, ModelLimits};
pub use environment::{
    BackgroundJob, Command, CommandOutput, Environment, ExtensionHost, Process, ProcessHandle, SandboxInfo,
    Unmasked,
};
pub use model::{Consultation, ModelCaller};
pub use shared::SharedState;
pub use spawner::{AgentSpawner, BackgroundFlow, ChildAgent, ChildRecord};
pub use team::{Team, TeamEntry, TeamLog};
pub use trials::{Trial, TrialOutcome, Trials, WorkspaceChanges};
pub use workspace::{FileVersion, SnapshotChange, Snapshots, Workspace};

/// What a [`RailFactory`](crate::RailFactory) builds a rail from. The rail keeps clones of what it needs.
///
/// The harness and the [test kit](crate::testing) make it. Later releases may add fields.
#[derive(Clone)]
pub struct RailContext {
    /// The keys that the user set in the rail's `[rails.NAME]` table.
    pub options: Map<String, Value>,
    /// Facts about the agent that the rail is for.
    pub agent: Arc<AgentInfo>,
    /// Commands, files and artifacts, inside the agent's sandbox.
    pub environment: Arc<dyn Environment>,
    /// Model calls, within the agent's budget and recorded in its journal.
    pub model: Arc<dyn ModelCaller>,
    /// Child agents and flows, within the agent's tools and budget.
    pub agents: Arc<dyn AgentSpawner>,
    /// Status lines for the user, which are shown and not stored.
    pub progress: Arc<dyn Progress>,
    /// Takes snapshots of the agent's workspace, and reads and commits its git state.
    pub workspace: Arc<dyn Workspace>,
    /// Reads the snapshots that checkpoints name, and makes others from them.
    pub snapshots: Arc<dyn Snapshots>,
    /// Runs commands on other versions of the workspace's files.
    pub trials: Arc<dyn Trials>,
    /// Runs the user's own programs, such as MCP servers, apart from any one agent.
    pub extensions: Arc<dyn ExtensionHost>,
    /// The agent's team, if it is a step of a flow that names one.
    pub team: Option<Arc<dyn Team>>,
    /// Values that all agents of the run share.
    pub run_state: SharedState,
    /// Like `run_state`, but a chat keeps these values from message to message for as long as it keeps its
    /// sandbox. They must not hold `model`, `agents`, `progress` or `workspace`, which belong to one message.
    pub session_state: SharedState,
}

/// Tells the user what a rail is doing while it takes long.
pub trait Progress: Send + Sync {
    /// Shows one line.
    fn show(&self, text: &str);
}
