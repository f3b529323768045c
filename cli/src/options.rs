//! The flags that several commands share, above all those that start a run, and the `Launch` that they make.

use std::path::PathBuf;
use std::time::Duration;

use bogie_harness::{ContextStrategy, Effort, Launch};
use bogie_rail::Usd;
use clap::{Args, ValueEnum};

#[derive(Args, Clone, Copy, Default)]
pub struct Format {
    /// Print the result as one JSON object
    #[arg(long, conflicts_with = "events")]
    pub json: bool,
    /// Print every event as a line of JSON
    #[arg(long)]
    pub events: bool,
}

#[derive(Args)]
pub struct RunOptions {
    #[command(flatten)]
    pub format: Format,
    #[command(flatten)]
    agent: AgentOptions,
}

#[derive(Args)]
pub struct AgentOptions {
    #[command(flatten)]
    model: Model,
    /// How the context is kept within the window: progressive (the default), summary, mask or digest
    #[arg(long, value_name = "NAME", help_heading = "Model")]
    context_strategy: Option<ContextStrategy>,
    /// Work in a new git worktree, on the branch bogie/ID, with a commit for each step
    #[arg(long, help_heading = "Agent")]
    worktree: bool,
    /// Keep lessons in this file instead of the usual one
    #[arg(long, value_name = "FILE", help_heading = "Agent")]
    reflections_store: Option<PathBuf>,
    /// Recall lessons, but add none and count nothing for or against them
    #[arg(long, help_heading = "Agent")]
    freeze_reflections: bool,
    #[command(flatten)]
    goal: Goal,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    rails: Stack,
}

#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct Model {
    /// Providers: anthropic, openai, gemini, deepseek, openrouter, ollama, compatible, script [default: by
    /// the first key that is set]
    #[arg(long, value_name = "PROVIDER/NAME")]
    model: Option<String>,
    /// Where the provider is
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// The model's window; a reply may take up to a quarter of it
    #[arg(long, value_name = "TOKENS")]
    context_window: Option<u64>,
    /// How hard the model thinks: none, minimal, low, medium, high, xhigh or max
    #[arg(long, value_name = "LEVEL")]
    effort: Option<Effort>,
}

#[derive(Args)]
#[command(next_help_heading = "Goal")]
struct Goal {
    /// A command that must exit 0 for the run to be complete; repeat it for more
    #[arg(long, value_name = "COMMAND")]
    check: Vec<String>,
    /// What a separate, read-only agent must find to be true for the run to be complete
    #[arg(long, value_name = "TEXT")]
    goal: Option<String>,
    /// How long one check may take before it counts as failed [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    check_timeout: Option<Duration>,
}

#[derive(Args)]
#[command(next_help_heading = "Limits")]
struct Limits {
    /// Replies in the whole run
    #[arg(long, value_name = "N")]
    max_turns: Option<u64>,
    /// Tokens in and out, cached ones included, in the whole run
    #[arg(long, value_name = "N")]
    max_tokens: Option<u64>,
    /// Dollars for the whole run
    #[arg(long, value_name = "USD", value_parser = dollars, allow_negative_numbers = true)]
    max_cost: Option<Usd>,
    /// Answers that may miss the goal [default: 25]
    #[arg(long, value_name = "N")]
    max_attempts: Option<u64>,
    /// Agents that a flow may start [default: 10000], or that an agent may delegate to [default: 50]
    #[arg(long, value_name = "N")]
    max_agents: Option<u64>,
    /// Time from now, such as 90s, 20m or 2h
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
}

#[derive(Args)]
#[command(next_help_heading = "Agent")]
pub struct Place {
    /// The workspace [default: the current folder]
    #[arg(short = 'C', value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// coder (the default), explorer, planner, reviewer, tester, minimal, or one in .bogie/roles
    #[arg(long, value_name = "NAME")]
    role: Option<String>,
    /// `off` lets commands do whatever you can
    #[arg(long, ignore_case = true)]
    sandbox: Option<Switch>,
    /// Let commands reach a host, such as example.com, *.example.com or example.com:8443
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    allow_host: Vec<String>,
    /// Let the agent write to a path outside the workspace
    #[arg(long, value_name = "PATH")]
    allow_write: Vec<PathBuf>,
    /// Keep matching paths in the workspace read-only
    #[arg(long, value_name = "GLOB")]
    protect: Vec<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Agent")]
pub struct Stack {
    /// Add a rail to the role's
    #[arg(long, value_name = "RAIL", value_delimiter = ',')]
    with: Vec<String>,
    /// Leave a rail out
    #[arg(long, value_name = "RAIL", value_delimiter = ',')]
    without: Vec<String>,
    /// Use the MCP servers in this file too
    #[arg(long, value_name = "FILE")]
    mcp_config: Vec<PathBuf>,
    /// Run the hooks in this file of Claude Code's settings
    #[arg(long, value_name = "FILE")]
    claude_hooks: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Switch {
    On,
    Off,
}

impl RunOptions {
    pub fn launch(self) -> Launch {
        self.agent.launch()
    }
}

impl AgentOptions {
    pub fn launch(self) -> Launch {
        let mut launch = self.model.onto(self.rails.onto(self.place.launch()));
        let (settings, Limits { max_turns, max_tokens, max_cost, max_attempts, max_agents, timeout }) =
            (&mut launch.settings, self.limits);
        (settings.max_turns, settings.max_tokens, settings.max_cost, settings.timeout) =
            (max_turns, max_tokens, max_cost, timeout);
        (settings.max_agents, settings.worktree) = (max_agents, self.worktree.then_some(true));
        settings.reflections.store = self.reflections_store;
        settings.reflections.frozen = self.freeze_reflections.then_some(true);
        let Goal { check, goal, check_timeout } = self.goal;
        (settings.check, settings.goal, settings.check_timeout) = (check, goal, check_timeout);
        (settings.max_attempts, settings.context_strategy) = (max_attempts, self.context_strategy);
        launch
    }
}

impl Place {
    pub fn launch(self) -> Launch {
        let mut launch = Launch::default();
        (launch.workspace, launch.settings.role) = (self.workspace, self.role);
        let sandbox = &mut launch.settings.sandbox;
        sandbox.enabled = self.sandbox.map(|switch| switch == Switch::On);
        (sandbox.allow_hosts, sandbox.allow_write, sandbox.protect) =
            (self.allow_host, self.allow_write, self.protect);
        launch
    }
}

impl Model {
    pub fn onto(self, mut launch: Launch) -> Launch {
        let settings = &mut launch.settings;
        (settings.model, settings.base_url) = (self.model, self.base_url);
        (settings.context_window, settings.effort) = (self.context_window, self.effort);
        launch
    }
}

impl Stack {
    pub fn onto(self, mut launch: Launch) -> Launch {
        (launch.settings.with, launch.settings.without) = (self.with, self.without);
        (launch.settings.mcp_config, launch.settings.claude_hooks) = (self.mcp_config, self.claude_hooks);
        launch
    }
}

pub fn dollars(text: &str) -> Result<Usd, String> {
    text.trim_start_matches('$')
        .parse::<f64>()
        .map_err(|_| "write an amount such as 2.50".to_owned())?
        .try_into()
}

/// A bare number is in seconds.
pub fn duration(text: &str) -> Result<Duration, humantime::DurationError> {
    text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(&text.to_lowercase()))
}
