//! Plain facts about one agent.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Capability, Price, RailResult, Role};

/// What is known of an agent before its rails are built.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct AgentInfo {
    /// The run's name. It is empty if the agent is only being described, as by `bogie rails`.
    pub run: String,
    /// A name that no other agent has, in any run, and that stays the same when the run is resumed.
    pub key: String,
    /// What the agent is for.
    pub kind: AgentKind,
    /// True if another agent or a flow started this agent.
    pub is_child: bool,
    /// True if a person follows the run in a chat or an editor, and can be asked about a call at once.
    pub is_attended: bool,
    /// True if that person can also widen the agent's sandbox, once the agent has ended `waiting`.
    pub can_be_granted_access: bool,
    /// True if the agent is not too deeply nested to start subagents and flows.
    pub may_delegate: bool,
    /// True if the agent is a member of a team.
    pub in_team: bool,
    /// True if the agent works on a git branch that Bogie made for it.
    pub own_branch: bool,
    /// True if the agent has a private workspace in which only it and its children work.
    pub own_workspace: bool,
    /// The agent's role, with the gate narrowed to that of its parent.
    pub role: Role,
    /// The jobs that the agent's rails do.
    pub capabilities: Vec<Capability>,
    /// The agent's model.
    pub model: ModelLimits,
    /// What the user requires for the agent to be complete.
    pub goal: Goal,
    /// The turn before which the user asked for the context to be summarised, however small it is.
    pub compact_at: Option<u64>,
    /// Those of the sandbox's protected patterns that the user did not give, and that name files of the configuration.
    pub configuration_patterns: Vec<String>,
    /// The patterns of `--protect-existing`, which the sandbox's protected files come from.
    pub protect_existing: Vec<String>,
    /// The tool names that configuration files may use, whether or not this agent has those tools.
    pub known_tools: Vec<String>,
    /// The folder that the user started the run in. Without mount namespaces, a private workspace lies elsewhere.
    pub run_workspace: PathBuf,
    /// The folder whose `.bogie` configured the run, if any did.
    pub configured_in: Option<PathBuf>,
    /// The folder of the user's `config.toml`.
    pub config_folder: PathBuf,
    /// The folder in which Bogie stores runs and lessons.
    pub data_folder: PathBuf,
    /// The run's merged configuration. Read it with [`setting`](Self::setting).
    pub settings: Arc<Value>,
}

impl AgentInfo {
    /// Reads a top-level key of the run's configuration, or gives the default if the key is not set.
    ///
    /// Besides the keys of `config.toml` there are `policies`, `mcp_servers`, `hooks`, `imported_rules` and
    /// `imported_agents`, which hold what the files of those kinds say.
    pub fn setting<T: DeserializeOwned + Default>(&self, key: &str) -> RailResult<T> {
        match &self.settings[key] {
            Value::Null => Ok(T::default()),
            value => T::deserialize(value).map_err(|error| format!("the setting `{key}`: {error}").into()),
        }
    }
}

/// What an agent is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum AgentKind {
    /// It works on the user's task.
    #[default]
    Main,
    /// Another agent delegated to it.
    Subagent,
    /// It judges another agent's work. The user's `--with` and `--without` do not apply to it.
    Judge,
    /// It is a step of a flow.
    Step,
    /// It stands for a flow as a whole. It takes no turns: its rails guard the flow's commands and check the
    /// flow's result.
    Flow,
    /// It stands for an ACP or A2A agent. It takes no turns: its rails guard what that agent asks to do.
    Outside,
}

/// A model's name, sizes and price.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ModelLimits {
    /// `PROVIDER/NAME`.
    pub name: Option<String>,
    /// The tokens that a prompt and its reply may take together.
    pub window: u64,
    /// The tokens of the window that are kept free for the reply.
    pub reply_tokens: u64,
    /// True if the model was trained to edit files with `apply_patch`.
    pub prefers_patches: bool,
    /// True if the model is known not to take images.
    pub is_text_only: bool,
    /// What the model costs, if that is known.
    pub price: Option<Price>,
    /// How long the provider keeps a prompt in its cache after a request, if reading it there extends that.
    pub cache_lifetime: Option<Duration>,
}

/// The user's `--check` and `--goal`, and the limits on testing them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Goal {
    /// Commands that must all exit 0.
    pub checks: Vec<String>,
    /// The checks that the user has just given, which have not been tried yet.
    pub new_checks: Vec<String>,
    /// What a judge must find to be true.
    pub text: Option<String>,
    /// How long one check may take.
    pub check_timeout: Duration,
    /// The most answers that may miss the goal.
    pub max_attempts: u64,
    /// Whether the agent may finish as blocked although it has no check and no text.
    pub may_block: bool,
}

impl Goal {
    /// True if more than the model's word decides whether the agent is complete.
    pub fn is_set(&self) -> bool {
        self.text.is_some() || !self.checks.is_empty()
    }
}

impl Default for Goal {
    fn default() -> Self {
        Self {
            checks: Vec::new(),
            new_checks: Vec::new(),
            text: None,
            may_block: false,
            check_timeout: Duration::from_secs(600),
            max_attempts: 25,
        }
    }
}
