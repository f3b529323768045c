//! What a flow needs from the layer above it, which opens agents.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use bogie_rail::{Budget, Ending, Inquiry, Rail, Role, State, async_trait};
use serde_json::Value;
use tokio::sync::SemaphorePermit;

use super::RunBacklog;
use crate::agent::{Agent, ChildSpec};
use crate::config::Config;
use crate::environment::{EnvironmentGuard, LocalEnvironment};
use crate::error::Result;
use crate::home::Home;
use crate::journal::Journal;
use crate::workspace::{PrivateWorkspace, PrivateWorkspaces, Snapshotter};

/// Starts the agents and sandboxes of one flow's steps.
#[async_trait]
pub(crate) trait StepRuntime: Send + Sync {
    fn role(&self, name: &str) -> Result<Role>;

    /// Waits until the limit on open files has room for one more step.
    async fn slot(&self) -> Option<SemaphorePermit<'_>>;

    /// Runs a step's agent until it ends, and gives its last state too. Dropping the future stops it as a crash
    /// would. An error is a refusal if no such agent can be.
    async fn run_child(&self, child: ChildSpec) -> Result<(Ending, Arc<State>)>;

    /// The same for a step that is a whole flow.
    async fn run_flow(&self, step: FlowStep) -> Result<(Ending, Arc<State>)>;

    /// Opens the agent whose rails guard an outside step, and the sandbox for the step's program if it has one.
    async fn open_outside(&self, step: OutsideStep<'_>) -> Result<(Arc<Agent>, Option<EnvironmentGuard>)>;

    /// Starts a sandbox like the flow's, for the command of `step` in another workspace.
    async fn environment_in(&self, step: &str, workspace: Arc<PrivateWorkspace>) -> Result<EnvironmentGuard>;

    fn workspaces(&self) -> Result<Arc<PrivateWorkspaces>>;
}

/// A step that another flow does.
pub(crate) struct FlowStep {
    pub child: ChildSpec,
    /// The flow's path, or the name of a built-in one.
    pub source: String,
    pub args: Value,
    /// One of the flow's questions, and a person's answer.
    pub answer: Option<(Inquiry, Value)>,
    /// What is left of the run's `max_turns`.
    pub turns_left: Option<Arc<AtomicU64>>,
}

/// A step that an ACP or A2A agent does.
pub(crate) struct OutsideStep<'a> {
    pub child: ChildSpec,
    /// The step's journal, which is open already.
    pub journal: Journal,
    /// What the journal names as the step's model, such as `acp/NAME`.
    pub label: String,
    /// The hosts that the agent's program may reach, if it is a local one.
    pub hosts: Option<&'a [String]>,
    /// The rail with the tool as which guards know the outside agent.
    pub rail: Arc<dyn Rail>,
}

/// Where and under which configuration one flow runs.
#[derive(Clone)]
pub(crate) struct FlowContext {
    pub runtime: Arc<dyn StepRuntime>,
    /// The agent that stands for the flow. Its rails guard the flow's commands and check its result.
    pub agent: Arc<Agent>,
    /// Where commands run, unless they have a worktree.
    pub environment: Arc<LocalEnvironment>,
    pub config: Arc<Config>,
    pub home: Home,
    /// The folder that the user started the run in.
    pub origin: PathBuf,
    /// The private workspace that takes its place for the whole flow, if there is one.
    pub private: Option<Arc<PrivateWorkspace>>,
    pub snapshotter: Arc<Snapshotter>,
    /// The run's name.
    pub run: String,
    /// The folder of the flow's journal.
    pub folder: PathBuf,
    /// False for a flow that a model started, since no person can answer its questions.
    pub may_ask: bool,
    /// The backlog, if this is the flow that works it off.
    pub backlog: Option<Arc<RunBacklog>>,
    /// True for every flow of a run that has a backlog.
    pub is_in_backlog: bool,
    /// What is left of `max_turns`, if that is set. The flows that are this one's steps share it.
    pub turns_left: Option<Arc<AtomicU64>>,
}

impl FlowContext {
    pub fn journal(&self) -> &Arc<Journal> {
        &self.agent.model.journal
    }

    pub fn budget(&self) -> &Budget {
        &self.agent.model.access.budget
    }

    /// The path by which this process changes the files of the flow's workspace.
    pub fn writable_folder(&self) -> PathBuf {
        self.private.as_ref().map_or(self.origin.clone(), |private| private.writable_folder())
    }
}
