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
use super::import::ImportSettings;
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
    /// `PROVIDER/NAME`.
    pub model: Option<String>,
    /// Where the provider is.
    pub base_url: Option<String>,
    /// The model's window, in tokens.
    pub context_window: Option<u64>,
    /// How hard the model thinks.
    pub effort: Option<Effort>,
    /// The models that take over, in this order, while the run's own is down.
    #[serde(deserialize_with = "one_or_many", skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "OneOrMany")]
    pub fallback_models: Vec<String>,
    /// The longest outage of a provider that is waited out; 12 hours by default.
    #[serde(with = "bogie_rail::duration", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<bogie_rail::Timeout>")]
    pub max_wait: Option<Duration>,
    /// How freely the model picks its words, from 0 to 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub temperature: Option<f64>,
    /// The share of the likeliest words that the model picks from, from 0 to 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_p: Option<f64>,
    /// The seed of the model's choices, on the Chat Completions wire.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed: Option<i64>,
    /// The kind of agent.
    pub role: Option<String>,
    /// Rails to add to the role's.
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany")]
    pub with: Vec<String>,
    /// Rails to leave out.
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany")]
    pub without: Vec<String>,
    /// The most replies in the whole run.
    pub max_turns: Option<u64>,
    /// The most tokens, in and out, in the whole run.
    pub max_tokens: Option<u64>,
    /// The most that the whole run may cost.
    pub max_cost: Option<Usd>,
    /// How long one `run` or `resume` may take.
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
    /// How long one check may take.
    #[serde(with = "bogie_rail::duration")]
    #[schemars(with = "Option<bogie_rail::Timeout>")]
    pub check_timeout: Option<Duration>,
    /// The most answers that may miss one goal.
    pub max_attempts: Option<u64>,
    /// The most agents that a flow may start, or that one agent may by delegating.
    pub max_agents: Option<u64>,
    /// Whether a new run works in a private workspace, and leaves its changes on a branch.
    pub worktree: Option<bool>,
    /// The commit that such a run starts from; `HEAD` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base: Option<String>,
    /// The new branch that gets its changes; `bogie/ID` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    /// A command that installs what the work needs. It runs before the agent, with the network.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setup: Option<String>,
    /// How the context is kept within the model's window.
    pub context_strategy: Option<ContextStrategy>,
    /// How a backlog is worked off.
    #[serde(skip_serializing_if = "is_default")]
    pub work: WorkSettings,
    /// Who is told of a question, a long wait and the ending.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) notify: NotifySettings,
    /// Where lessons are kept.
    pub reflections: ReflectionSettings,
    /// What commands and file tools may reach.
    pub sandbox: SandboxSettings,
    /// Files of MCP servers, besides the usual ones.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany")]
    pub mcp_config: Vec<PathBuf>,
    /// Files of Claude Code's settings whose hooks are run.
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
    /// The user's own descriptions of tools.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) tools: Tables,
    /// The `model` and the `prompt` of each role, in the place of those in its file.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) roles: Tables,
    /// The rails of the embedding program that last had a run. Only a journal sets this.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(skip)]
    pub(crate) embedded: Vec<String>,
    /// The most further tries of a model call that failed in passing. Without it, only `max_wait` ends them.
    pub(crate) retries: Option<usize>,
    /// The most calls in a minute that one run makes to each provider.
    pub(crate) requests_per_minute: Option<NonZeroU32>,
    /// How long a provider may be silent.
    #[serde(with = "bogie_rail::duration")]
    #[schemars(with = "Option<bogie_rail::Timeout>")]
    pub(crate) stall_timeout: Option<Duration>,
    /// More certificates to trust, in PEM.
    pub(crate) ca_file: Option<PathBuf>,
    /// The ACP and A2A agents that flows may name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) outside: OutsideAgents,
    /// Where traces go.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) otlp_endpoint: Option<String>,
    /// The user's own providers, and changes to the presets.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) providers: ProviderTable,
    /// Prices and windows, by `PROVIDER/NAME`.
    pub(crate) models: ModelTable,
    /// Language servers.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) diagnostics: DiagnosticsSettings,
    /// Rules about calls.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) policy: PolicySettings,
}

/// The `[reflections]` table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ReflectionSettings {
    /// Another file than the one among Bogie's data.
    pub store: Option<PathBuf>,
    /// Whether runs only read it.
    pub frozen: Option<bool>,
}

/// The `[sandbox]` table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SandboxSettings {
    /// Whether the kernel enforces the gate; it does by default.
    pub enabled: Option<bool>,
    /// Hosts that commands may reach.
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
    /// Whether commands may use TCP ports from 1024 up, on any address, where they have no localhost of their own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow_local_ports: Option<bool>,
    /// Patterns in the workspace that may not be written.
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany")]
    pub protect: Vec<String>,
    /// Patterns in the workspace whose present files may not be written. New files may be added there.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany")]
    pub protect_existing: Vec<String>,
    /// Patterns that may not be read.
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany")]
    pub(crate) hide: Vec<String>,
    /// With this, nothing else outside the workspace and the system's folders can be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) readable: Option<Vec<PathBuf>>,
    /// Variables that commands get although they look like secrets.
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany")]
    pub(crate) pass_env: Vec<String>,
    /// Whether what the agent leaves running outlives the run. It needs the sandbox to be off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) keep_processes: Option<bool>,
    /// The most processes in one sandbox.
    pub(crate) max_processes: Option<NonZeroU64>,
    /// The most memory in one sandbox, in MiB.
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
