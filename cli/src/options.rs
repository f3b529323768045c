//! The flags that several commands share, above all those that start a run, and the `Launch` that they make.

use std::path::PathBuf;
use std::time::Duration;

use bogie_harness::{ContextStrategy, Effort, Error, Launch};
use bogie_rail::Usd;
pub use bogie_rail::duration::parse as parse_duration;
use clap::{Args, ValueEnum};

/// The flags that choose JSON output.
#[derive(Args, Clone, Copy, Default)]
pub struct OutputFormat {
    /// Print the result as one JSON object
    #[arg(long, conflicts_with = "events")]
    pub json: bool,
    /// Print every event as a line of JSON
    #[arg(long)]
    pub events: bool,
}

/// The flags of a command that starts or resumes a run and prints its result.
#[derive(Args)]
pub struct RunOptions {
    #[command(flatten)]
    pub format: OutputFormat,
    /// Go on without this terminal, and print the run's name; it needs a limit on cost, tokens or time
    #[arg(long, conflicts_with = "events")]
    pub detach: bool,
    /// What --detach becomes in the process that it starts.
    #[arg(long, hide = true)]
    pub detached: bool,
    #[command(flatten)]
    agent: AgentOptions,
}

/// The flags that configure an agent, in a run, a chat or an editor.
#[derive(Args)]
pub struct AgentOptions {
    #[command(flatten)]
    model: ModelOptions,
    /// How the context is kept within the window: progressive (the default), summary, mask or digest
    #[arg(long, value_name = "NAME", help_heading = "Model")]
    context_strategy: Option<ContextStrategy>,
    /// Work in a private workspace, and leave the changes on a new branch
    #[arg(long, help_heading = "Agent")]
    worktree: bool,
    /// With --worktree, the commit to start from [default: HEAD]
    #[arg(long, value_name = "REF", help_heading = "Agent")]
    base: Option<String>,
    /// With --worktree, the name of the new branch [default: bogie/ID]
    #[arg(long, value_name = "NAME", help_heading = "Agent")]
    branch: Option<String>,
    /// A command that installs what the work needs; it runs first, in the sandbox but with the network
    #[arg(long, value_name = "COMMAND", help_heading = "Agent")]
    setup: Option<String>,
    /// Keep lessons in this file instead of the usual one
    #[arg(long, value_name = "FILE", help_heading = "Agent")]
    reflections_store: Option<PathBuf>,
    /// Recall lessons, but add none and count nothing for or against them
    #[arg(long, help_heading = "Agent")]
    freeze_reflections: bool,
    #[command(flatten)]
    goal: GoalOptions,
    #[command(flatten)]
    limits: LimitOptions,
    #[command(flatten)]
    workspace: WorkspaceOptions,
    #[command(flatten)]
    rails: RailOptions,
    #[command(flatten)]
    set: SetOptions,
}

#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct ModelOptions {
    /// Providers: anthropic, openai, gemini, deepseek, openrouter, ollama, compatible, script, or one of [providers] [default: by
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
struct GoalOptions {
    /// A command that must exit 0 for the run to be complete; repeat it for more
    #[arg(long, value_name = "COMMAND")]
    check: Vec<String>,
    /// What a separate, read-only agent must find to be true for the run to be complete
    #[arg(long, value_name = "TEXT")]
    goal: Option<String>,
    /// How long one check may take before it counts as failed [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    check_timeout: Option<Duration>,
}

#[derive(Args)]
#[command(next_help_heading = "Limits")]
struct LimitOptions {
    /// Replies in the whole run
    #[arg(long, value_name = "N")]
    max_turns: Option<u64>,
    /// Tokens in and out, cached ones included, in the whole run
    #[arg(long, value_name = "N")]
    max_tokens: Option<u64>,
    /// Dollars for the whole run
    #[arg(long, value_name = "USD", value_parser = parse_dollars, allow_negative_numbers = true)]
    max_cost: Option<Usd>,
    /// Answers that may miss the goal [default: 25]
    #[arg(long, value_name = "N")]
    max_attempts: Option<u64>,
    /// Agents that a flow may start [default: 10000], or that an agent may delegate to [default: 50]
    #[arg(long, value_name = "N")]
    max_agents: Option<u64>,
    /// Time from now, such as 90s, 20m or 2h
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// The longest outage of a provider that is waited out [default: 12h]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    max_wait: Option<Duration>,
}

/// The flags that say where an agent works, in which role, and what its sandbox allows.
#[derive(Args)]
#[command(next_help_heading = "Agent")]
pub struct WorkspaceOptions {
    /// The workspace [default: the current folder]
    #[arg(short = 'C', value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// coder (the default), explorer, planner, reviewer, tester, minimal, or one in .bogie/roles or .claude/agents
    #[arg(long, value_name = "NAME")]
    role: Option<String>,
    /// `off` lets commands do whatever you can
    #[arg(long, ignore_case = true)]
    sandbox: Option<OnOff>,
    /// Let commands reach a host, such as example.com, *.example.com or example.com:8443
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    allow_host: Vec<String>,
    /// Let the agent write to a path outside the workspace
    #[arg(long, value_name = "PATH")]
    allow_write: Vec<PathBuf>,
    /// Let the agent read a path in your home folder, which is hidden apart from toolchains
    #[arg(long, value_name = "PATH")]
    allow_read: Vec<PathBuf>,
    /// Without namespaces, let commands use TCP ports from 1024 up, on localhost and on any other address
    #[arg(long)]
    allow_local_ports: bool,
    /// Keep matching paths in the workspace read-only
    #[arg(long, value_name = "GLOB")]
    protect: Vec<String>,
    /// Keep the files that match now read-only, and allow new ones
    #[arg(long, value_name = "GLOB")]
    protect_existing: Vec<String>,
}

/// The flags that add and remove rails, MCP servers and hooks.
#[derive(Args)]
#[command(next_help_heading = "Agent")]
pub struct RailOptions {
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

/// The flag that sets any key of the configuration.
#[derive(Args)]
#[command(next_help_heading = "Agent")]
pub struct SetOptions {
    /// Set a key of config.toml, such as rails.context.recent_turns=4; `bogie rails --options` lists the rails' keys
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum OnOff {
    On,
    Off,
}

impl RunOptions {
    pub fn into_launch(self) -> Result<Launch, Error> {
        self.agent.into_launch()
    }
}

impl AgentOptions {
    pub fn into_launch(self) -> Result<Launch, Error> {
        let mut launch = self.model.apply_to(self.rails.apply_to(self.workspace.into_launch()));
        let settings = &mut launch.settings;
        let LimitOptions { max_turns, max_tokens, max_cost, max_attempts, max_agents, timeout, max_wait } =
            self.limits;
        settings.max_turns = max_turns;
        settings.max_tokens = max_tokens;
        settings.max_cost = max_cost;
        settings.timeout = timeout;
        settings.max_wait = max_wait;
        settings.max_agents = max_agents;
        settings.worktree = self.worktree.then_some(true);
        settings.base = self.base;
        settings.branch = self.branch;
        settings.setup = self.setup;
        settings.reflections.store = self.reflections_store;
        settings.reflections.frozen = self.freeze_reflections.then_some(true);
        let GoalOptions { check, goal, check_timeout } = self.goal;
        settings.check = check;
        settings.goal = goal;
        settings.check_timeout = check_timeout;
        settings.max_attempts = max_attempts;
        settings.context_strategy = self.context_strategy;
        self.set.apply_to(launch)
    }
}

impl WorkspaceOptions {
    pub fn into_launch(self) -> Launch {
        let mut launch = Launch::default();
        launch.workspace = self.workspace;
        launch.settings.role = self.role;
        let sandbox = &mut launch.settings.sandbox;
        sandbox.enabled = self.sandbox.map(|switch| switch == OnOff::On);
        sandbox.allow_hosts = self.allow_host;
        sandbox.allow_write = self.allow_write;
        sandbox.allow_read = self.allow_read;
        sandbox.allow_local_ports = self.allow_local_ports.then_some(true);
        sandbox.protect = self.protect;
        sandbox.protect_existing = self.protect_existing;
        launch
    }
}

impl ModelOptions {
    pub fn apply_to(self, mut launch: Launch) -> Launch {
        let settings = &mut launch.settings;
        settings.model = self.model;
        settings.base_url = self.base_url;
        settings.context_window = self.context_window;
        settings.effort = self.effort;
        launch
    }
}

impl RailOptions {
    pub fn apply_to(self, mut launch: Launch) -> Launch {
        launch.settings.with = self.with;
        launch.settings.without = self.without;
        launch.settings.mcp_config = self.mcp_config;
        launch.settings.claude_hooks = self.claude_hooks;
        launch
    }
}

impl SetOptions {
    /// Call this last: an assignment wins over the flag of the same name.
    pub fn apply_to(self, mut launch: Launch) -> Result<Launch, Error> {
        launch.settings.set(&self.set)?;
        Ok(launch)
    }
}

pub fn parse_dollars(text: &str) -> Result<Usd, String> {
    text.trim_start_matches('$')
        .parse::<f64>()
        .map_err(|_| "write an amount such as 2.50".to_owned())?
        .try_into()
}
