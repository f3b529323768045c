//! Agents and flows that a rail starts.

use std::sync::Arc;

use async_trait::async_trait;

use crate::{AgentKind, Ending, Rail, RailResult, Role};

/// Starts children of one agent. A child has a journal and a sandbox of its own, spends from its parent's budget,
/// and gets no tool and no access that its parent lacks.
#[async_trait]
pub trait AgentSpawner: Send + Sync {
    /// Finds a built-in role, or one of the user's or the repository's.
    fn role(&self, name: &str) -> RailResult<Role>;

    /// Runs a child until it ends. Dropping the future stops the child as a crash would.
    async fn run(&self, child: ChildAgent) -> RailResult<Ending>;

    /// The children whose names start with `prefix` and that have called a model, in this process or an earlier one.
    async fn children(&self, prefix: &str) -> RailResult<Vec<ChildRecord>>;

    /// Fails with every problem that a graph, in JSON or YAML, shows without being run.
    async fn check_flow(&self, graph: &str) -> RailResult<()>;

    /// Starts a graph beside the agent, or takes up the one of this name where it stopped.
    async fn start_flow(&self, name: &str, graph: &str) -> RailResult<Arc<dyn BackgroundFlow>>;

    /// True if a flow of this agent's may have changed files since the agent's last turn began.
    fn works_in_background(&self) -> bool;
}

/// An agent to start.
#[derive(Clone)]
#[non_exhaustive]
pub struct ChildAgent {
    /// Up to 100 letters, digits, `.`, `_` and `-`. A child of the same name is taken up where it stopped, and
    /// costs nothing if it is complete.
    pub name: String,
    /// What the child is for.
    pub kind: AgentKind,
    /// Its prompt, rails, gate and model.
    pub role: Role,
    /// Its first message.
    pub task: String,
    /// The most replies that it may give.
    pub max_turns: Option<u64>,
    /// Rails besides those of its role, such as one with a tool to answer with.
    pub rails: Vec<Arc<dyn Rail>>,
}

impl ChildAgent {
    /// A child that does a part of the work. It counts towards `--max-agents`.
    pub fn subagent(name: String, role: Role, task: String) -> Self {
        Self { name, kind: AgentKind::Subagent, role, task, max_turns: None, rails: Vec::new() }
    }

    /// A child that judges its parent's work. It may read and search files even if its parent has no such tools.
    pub fn judge(name: String, role: Role, task: String) -> Self {
        Self { kind: AgentKind::Judge, ..Self::subagent(name, role, task) }
    }
}

/// What a child's journal says of it.
#[derive(Clone, Debug)]
pub struct ChildRecord {
    /// The child's name.
    pub name: String,
    /// How the child ended, or `None` if it is running or was cut off.
    pub ending: Option<Ending>,
}

/// A flow that works beside the agent that started it. It stops when it is dropped.
#[async_trait]
pub trait BackgroundFlow: Send + Sync {
    /// Waits for the flow to end.
    async fn ending(&self) -> Ending;

    /// Asks the flow to stop.
    fn stop(&self);

    /// Describes the flow and its latest steps for a model.
    async fn status(&self) -> RailResult<String>;
}
