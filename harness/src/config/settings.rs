//! One layer of settings: a configuration file, or the flags of a command.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bogie_rail::Usd;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::context_strategy::ContextStrategy;
use super::diagnostics::DiagnosticsSettings;
use super::effort::Effort;
use super::import_settings::ImportSettings;
use super::notify::NotifySettings;
use super::options::{self, Tables};
use super::outside::OutsideAgents;
use super::policy::PolicySettings;
use super::work::WorkSettings;
use crate::error::Error;
use crate::providers::{self, ConnectOptions, ModelTable, ProviderTable};
use crate::text::{OneOrMany, one_or_many};

/// How many agents one may start, with all that those start, unless `max_agents` says otherwise.
pub(crate) const DEFAULT_MAX_DELEGATED: u64 = 50;
pub(crate) const DEFAULT_MAX_WAIT: Duration = Duration::from_secs(12 * 3600);
const LEAST_WINDOW: u64 = 1024;
/// A goal is part of every request.
const GOAL_BYTES: usize = 16 * 1024;

/// What a user can set. Each field is the key of the same name in `config.toml`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// The model, as `PROVIDER/NAME`. By default, the first provider whose API key is set decides.
    pub model: Option<String>,
    /// The address of the provider's API.
    pub base_url: Option<String>,
    /// The model's context window, in tokens. It must be at least 1024.
    pub context_window: Option<u64>,
    /// How much reasoning the model is asked for.
    pub effort: Option<Effort>,
    /// The models that take over, in this order, while the run's own model is down.
    #[serde(deserialize_with = "one_or_many", skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "OneOrMany")]
    pub fallback_models: Vec<String>,
    /// How long a run waits for a provider that is down; 12 hours by default.
    #[serde(with = "bogie_rail::duration", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<bogie_rail::Timeout>")]
    pub max_wait: Option<Duration>,
    /// The sampling temperature, from 0 to 2; the provider's by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub temperature: Option<f64>,
    /// The threshold of nucleus sampling, from 0 to 1; the provider's by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_p: Option<f64>,
    /// The sampling seed; the provider's by default. Only the Chat Completions API takes one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed: Option<i64>,
    /// The agent's role; `coder` by default.
    pub role: Option<String>,
    /// Rails to add to those of the role.
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany")]
    pub with: Vec<String>,
    /// Rails to leave out.
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany")]
    pub without: Vec<String>,
    /// The most model replies in the whole run; no limit by default.
    pub max_turns: Option<u64>,
    /// The most input and output tokens in the whole run; no limit by default.
    pub max_tokens: Option<u64>,
    /// The most US dollars that the whole run may cost; no limit by default.
    pub max_cost: Option<Usd>,
    /// How long one `run` or `resume` may take; no limit by default.
    #[serde(with = "bogie_rail::duration")]
    #[schemars(with = "Option<bogie_rail::Timeout>")]
    pub timeout: Option<Duration>,
    /// Whether waiting for a provider counts towards `timeout`; it does by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_counts_waits: Option<bool>,
    /// Commands that must all exit 0 for the run to be complete.
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany")]
    pub check: Vec<String>,
    /// What a separate agent must find to be true for the run to be complete.
    pub goal: Option<String>,
    /// How long one check may take before it counts as failed; 10 minutes by default.
    #[serde(with = "bogie_rail::duration")]
    #[schemars(with = "Option<bogie_rail::Timeout>")]
    pub check_timeout: Option<Duration>,
    /// The most final answers that may miss one goal; 25 by default.
    pub max_attempts: Option<u64>,
    /// The most agents that a flow may start (10,000 by default), or that one agent may start by delegating
    /// (50 by default).
    pub max_agents: Option<u64>,
    /// Whether a new run works in a private workspace and leaves its changes on a branch; off by default.
    pub worktree: Option<bool>,
    /// With `worktree`, the commit that the run starts from; `HEAD` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base: Option<String>,
    /// With `worktree`, the new branch that gets the changes; `bogie/ID` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    /// A command that installs what the work needs. It runs before the agent, with the network.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setup: Option<String>,
    /// How the context is kept within the model's window; `progressive` by default.
    pub context_strategy: Option<ContextStrategy>,
    /// How `bogie work` goes through a backlog.
    #[serde(skip_serializing_if = "is_default")]
    pub work: WorkSettings,
    /// Where to send a notification when a run asks a question, waits for long or ends.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) notify: NotifySettings,
    /// Where lessons are kept.
    pub reflections: ReflectionSettings,
    /// What commands and file tools may reach.
    pub sandbox: SandboxSettings,
    /// More files of MCP servers, besides the usual ones. A repository cannot set this.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany")]
    pub mcp_config: Vec<PathBuf>,
    /// Claude Code settings files whose hooks are run. A repository cannot set this.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany")]
    pub claude_hooks: Vec<PathBuf>,
    /// What is taken from your set-up for Claude Code and Codex CLI.
    #[serde(skip_serializing_if = "is_default")]
    pub import: ImportSettings,
    /// Each rail's options, and the definitions of command rails.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) rails: Tables,
    /// Your own descriptions of tools, which the model gets instead of the built-in ones.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) tools: Tables,
    /// A `model` and a `prompt` for a role, which replace those in the role's file.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) roles: Tables,
    /// The rails of the embedding program that last had a run. Only a journal sets this.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(skip)]
    pub(crate) embedded: Vec<String>,
    /// How often a model call is retried after a transient failure. By default, only `max_wait` ends the
    /// retries.
    pub(crate) retries: Option<usize>,
    /// The most calls per minute that one run makes to each provider; no limit by default.
    pub(crate) requests_per_minute: Option<NonZeroU32>,
    /// How long a provider may send nothing before the call fails; 5 minutes by default.
    #[serde(with = "bogie_rail::duration")]
    #[schemars(with = "Option<bogie_rail::Timeout>")]
    pub(crate) stall_timeout: Option<Duration>,
    /// A PEM file with more CA certificates to trust.
    pub(crate) ca_file: Option<PathBuf>,
    /// The ACP and A2A agents that flows may name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) outside: OutsideAgents,
    /// The address of the OpenTelemetry collector that gets the traces.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) otlp_endpoint: Option<String>,
    /// Your own providers, and changes to the built-in ones.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) providers: ProviderTable,
    /// The prices, limits and abilities of models, each under its `PROVIDER/NAME`.
    pub(crate) models: ModelTable,
    /// The language servers that check the agent's changes.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) diagnostics: DiagnosticsSettings,
    /// Rules that allow, ask about or deny tool calls.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) policy: PolicySettings,
}

/// The `[reflections]` table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ReflectionSettings {
    /// The file that holds the lessons; by default, one in Bogie's data folder.
    pub store: Option<PathBuf>,
    /// Whether runs only read the lessons and never change them; off by default.
    pub frozen: Option<bool>,
}

/// The `[sandbox]` table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SandboxSettings {
    /// Whether the kernel enforces what the role may do; it does by default.
    pub enabled: Option<bool>,
    /// Hosts that commands may reach: `name`, `*.name` or `*`, each with an optional `:port`; none by
    /// default.
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany")]
    pub allow_hosts: Vec<String>,
    /// Paths outside the workspace that may be written.
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany")]
    pub allow_write: Vec<PathBuf>,
    /// Paths in the home folder, or among the usual places of credentials, that may be read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany")]
    pub allow_read: Vec<PathBuf>,
    /// Whether commands may use TCP ports from 1024 up, on any address; off by default. It matters only where
    /// the sandbox has no namespaces.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow_local_ports: Option<bool>,
    /// Globs of paths in the workspace that may not be written.
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany")]
    pub protect: Vec<String>,
    /// Globs of files in the workspace that may not be written if they exist at the start. New files may be
    /// added.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany")]
    pub protect_existing: Vec<String>,
    /// Globs of paths that may not be read: absolute, under `~/` or in the workspace.
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany")]
    pub(crate) hide: Vec<String>,
    /// If set, the only paths that can be read besides the workspace, the system's folders and `allow_read`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) readable: Option<Vec<PathBuf>>,
    /// Globs of environment variables that commands get although they look like secrets.
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany")]
    pub(crate) pass_env: Vec<String>,
    /// Whether processes that the agent leaves running outlive the run; off by default. It needs the sandbox
    /// to be off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) keep_processes: Option<bool>,
    /// The most processes and threads in one sandbox; 4096 by default.
    pub(crate) max_processes: Option<NonZeroU64>,
    /// The most resident memory in one sandbox, in MiB; three quarters of the machine's by default.
    pub(crate) max_memory_mb: Option<NonZeroU64>,
}

impl Settings {
    /// These settings on top of `below`: a value replaces the one below it, and a list adds to it.
    /// Checks and fallback models replace those below them, so that they can be changed.
    pub(crate) fn over(self, below: Self) -> Self {
        // An address is meant for one provider. With another, it would get that provider's key.
        let provider = |model: &Option<String>| model.as_deref().map(providers::provider_of);
        let has_own_address = |name: &str| {
            let mut tables = self.providers.iter().chain(&below.providers);
            tables.any(|(known, table)| known.eq_ignore_ascii_case(name) && table.base_url.is_some())
        };
        let moved = match (provider(&self.model), provider(&below.model)) {
            (Some(new), Some(old)) => new != old,
            (Some(new), None) => below.base_url.is_some() && has_own_address(&new),
            (None, _) => false,
        };
        let kept = |below: Vec<String>, undone: &[String]| {
            below.into_iter().filter(|name| !undone.contains(name)).collect()
        };
        Self {
            model: self.model.or(below.model),
            base_url: self.base_url.or(below.base_url.filter(|_| !moved)),
            context_window: self.context_window.or(below.context_window.filter(|_| !moved)),
            effort: self.effort.or(below.effort),
            fallback_models: if self.fallback_models.is_empty() {
                below.fallback_models
            } else {
                self.fallback_models
            },
            max_wait: self.max_wait.or(below.max_wait),
            temperature: self.temperature.or(below.temperature),
            top_p: self.top_p.or(below.top_p),
            seed: self.seed.or(below.seed),
            timeout_counts_waits: self.timeout_counts_waits.or(below.timeout_counts_waits),
            providers: providers::merge_tables(below.providers, self.providers),
            role: self.role.or(below.role),
            with: joined(kept(below.with, &self.without), self.with.clone()),
            without: joined(kept(below.without, &self.with), self.without),
            max_turns: self.max_turns.or(below.max_turns),
            max_tokens: self.max_tokens.or(below.max_tokens),
            max_cost: self.max_cost.or(below.max_cost),
            timeout: self.timeout.or(below.timeout),
            check: if self.check.is_empty() { below.check } else { self.check },
            goal: self.goal.or(below.goal),
            check_timeout: self.check_timeout.or(below.check_timeout),
            max_attempts: self.max_attempts.or(below.max_attempts),
            max_agents: self.max_agents.or(below.max_agents),
            worktree: self.worktree.or(below.worktree),
            base: self.base.or(below.base),
            branch: self.branch.or(below.branch),
            setup: self.setup.or(below.setup),
            requests_per_minute: self.requests_per_minute.or(below.requests_per_minute),
            context_strategy: self.context_strategy.or(below.context_strategy),
            reflections: ReflectionSettings {
                store: self.reflections.store.or(below.reflections.store),
                frozen: self.reflections.frozen.or(below.reflections.frozen),
            },
            work: self.work.over(below.work),
            notify: self.notify.over(below.notify),
            sandbox: self.sandbox.over(below.sandbox),
            mcp_config: joined(below.mcp_config, self.mcp_config),
            claude_hooks: joined(below.claude_hooks, self.claude_hooks),
            import: self.import.over(below.import),
            embedded: below.embedded,
            rails: options::merge(below.rails, self.rails),
            tools: options::merge(below.tools, self.tools),
            roles: options::merge(below.roles, self.roles),
            retries: self.retries.or(below.retries),
            stall_timeout: self.stall_timeout.or(below.stall_timeout),
            ca_file: self.ca_file.or(below.ca_file),
            outside: below.outside.into_iter().chain(self.outside).collect(),
            otlp_endpoint: self.otlp_endpoint.or(below.otlp_endpoint),
            models: below.models.into_iter().chain(self.models).collect(),
            diagnostics: self.diagnostics.over(below.diagnostics),
            // Each file's policy is consulted on its own, in `Config::policies`, so that none can weaken another.
            policy: PolicySettings {
                default: self.policy.default.or(below.policy.default),
                rules: joined(below.policy.rules, self.policy.rules),
                rego: joined(below.policy.rego, self.policy.rego),
            },
        }
    }

    /// The settings that decide how a model is reached.
    pub(crate) fn connect_options(&self) -> ConnectOptions<'_> {
        ConnectOptions {
            base_url: self.base_url.as_deref(),
            context_window: self.context_window,
            effort: self.effort.map(Effort::name),
            stall_timeout: self.stall_timeout,
            ca_file: self.ca_file.as_deref(),
            models: &self.models,
            providers: &self.providers,
            temperature: self.temperature,
            top_p: self.top_p,
            seed: self.seed,
        }
    }

    /// These settings for another `model`. The address and the window are kept only if it is of the same provider.
    pub(crate) fn for_model(&self, model: &str) -> Self {
        Self { model: Some(model.into()), ..Self::default() }.over(self.clone())
    }

    /// The keys that these settings give a value. Those of `[sandbox]` are dotted.
    #[doc(hidden)]
    pub fn given_keys(&self) -> Vec<String> {
        fn differing<T: Serialize + Default>(table: &T, prefix: &str) -> Vec<String> {
            let [given, usual] = [table, &T::default()].map(|table| serde_json::json!(table));
            let fields = given.as_object().into_iter().flatten();
            let differing = fields.filter(|(key, value)| *key != "sandbox" && **value != usual[key]);
            differing.map(|(key, _)| format!("{prefix}{key}")).collect()
        }
        [differing(self, ""), differing(&self.sandbox, "sandbox.")].concat()
    }

    /// Whether anything but the model's word decides if the run is complete.
    pub(crate) fn has_goal(&self) -> bool {
        self.goal.is_some() || !self.check.is_empty()
    }

    /// Refuses a limit under which nothing could be done. Many programs take 0 to mean no limit.
    pub(crate) fn check(&self) -> Result<(), Error> {
        // An unset shell variable gives an empty text, and an empty command would always pass.
        let texts = self
            .check
            .iter()
            .map(|check| ("check", check))
            .chain(self.goal.iter().map(|goal| ("goal", goal)))
            .chain(self.setup.iter().map(|setup| ("setup", setup)));
        for (key, text) in texts {
            if text.trim().is_empty() || text.len() > GOAL_BYTES || text.contains('\0') {
                return Err(Error::refused(format!(
                    "a `{key}` must not be empty, hold a NUL or be over {} KiB",
                    GOAL_BYTES >> 10
                )));
            }
        }
        if self.check.iter().chain(&self.goal).map(String::len).sum::<usize>() > 2 * GOAL_BYTES {
            return Err(Error::refused(format!(
                "the goal and checks are over {} KiB together; put the checks in a script",
                GOAL_BYTES >> 9
            )));
        }
        if self.context_window.is_some_and(|window| (1..LEAST_WINDOW).contains(&window)) {
            return Err(Error::refused(format!(
                "`context_window` is in tokens, and must be at least {LEAST_WINDOW}"
            )));
        }
        for (key, value, most) in [("temperature", self.temperature, 2.0), ("top_p", self.top_p, 1.0)] {
            if value.is_some_and(|value| !(0.0..=most).contains(&value)) {
                return Err(Error::refused(format!("`{key}` must be from 0 to {most}")));
            }
        }
        providers::check_tables(&self.providers)?;
        self.notify.parsed_url()?;
        let zeroes = [
            ("max_turns", self.max_turns == Some(0)),
            ("max_tokens", self.max_tokens == Some(0)),
            ("context_window", self.context_window == Some(0)),
            ("timeout", self.timeout == Some(Duration::ZERO)),
            ("check_timeout", self.check_timeout == Some(Duration::ZERO)),
            ("item_cost", self.work.item_cost == Some(Usd::default())),
            ("max_agents", self.max_agents == Some(0)),
            ("max_attempts", self.max_attempts == Some(0)),
            ("stall_timeout", self.stall_timeout == Some(Duration::ZERO)),
        ];
        let zero = zeroes.into_iter().find(|(_, is_zero)| *is_zero);
        zero.map_or(Ok(()), |(key, _)| {
            Err(Error::refused(format!("`{key}` must be more than 0; leave it out to have the default")))
        })
    }

    /// The names of the run's model and the roles' models, where those are scripts.
    pub(crate) fn scripted_models(&mut self) -> impl Iterator<Item = &mut String> {
        let of_roles = self.roles.values_mut().filter_map(|table| match table.get_mut("model") {
            Some(serde_json::Value::String(model)) => Some(model),
            _ => None,
        });
        self.model.iter_mut().chain(of_roles).filter(|model| providers::is_script(model))
    }

    /// Makes each path mean the same from anywhere, taking relative ones to start at `folder`.
    pub(crate) fn anchored(mut self, folder: &Path) -> Self {
        let anchor = |path: &Path| match (path.strip_prefix("~"), std::env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => folder.join(path),
        };
        let paths = self.sandbox.allow_write.iter_mut().chain(&mut self.ca_file).chain(&mut self.policy.rego);
        let paths = paths
            .chain(&mut self.reflections.store)
            .chain(&mut self.mcp_config)
            .chain(&mut self.claude_hooks)
            .chain(&mut self.sandbox.allow_read)
            .chain(self.sandbox.readable.iter_mut().flatten());
        for path in paths {
            *path = anchor(path);
        }
        for agent in self.outside.values_mut() {
            agent.anchor(anchor);
        }
        for flow in
            self.work.flow.iter_mut().chain(&mut self.work.scheduler).filter(|flow| flow.contains(['/', '.']))
        {
            *flow = anchor(flow.as_ref()).to_string_lossy().into();
        }
        self.anchor_prompt_files(anchor);
        for model in self.scripted_models() {
            if let Some((_, file)) = model.split_once('/').filter(|(_, file)| !file.is_empty()) {
                *model = format!("script/{}", anchor(file.as_ref()).display());
            }
        }
        // A pattern that is pasted with a space around it would guard nothing.
        let SandboxSettings { protect, protect_existing, hide, .. } = &mut self.sandbox;
        for pattern in protect.iter_mut().chain(protect_existing).chain(hide) {
            *pattern = pattern.trim().into();
        }
        for rail in self.with.iter_mut().chain(&mut self.without) {
            *rail = rail.trim().to_lowercase();
        }
        self
    }
}

impl SandboxSettings {
    fn over(self, below: Self) -> Self {
        Self {
            enabled: self.enabled.or(below.enabled),
            allow_hosts: joined(below.allow_hosts, self.allow_hosts),
            allow_write: joined(below.allow_write, self.allow_write),
            allow_read: joined(below.allow_read, self.allow_read),
            allow_local_ports: self.allow_local_ports.or(below.allow_local_ports),
            protect: joined(below.protect, self.protect),
            protect_existing: joined(below.protect_existing, self.protect_existing),
            hide: joined(below.hide, self.hide),
            readable: self.readable.or(below.readable),
            pass_env: joined(below.pass_env, self.pass_env),
            keep_processes: self.keep_processes.or(below.keep_processes),
            max_processes: self.max_processes.or(below.max_processes),
            max_memory_mb: self.max_memory_mb.or(below.max_memory_mb),
        }
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn joined<T: PartialEq>(mut first: Vec<T>, mut second: Vec<T>) -> Vec<T> {
    second.retain(|item| !first.contains(item));
    first.append(&mut second);
    first
}
