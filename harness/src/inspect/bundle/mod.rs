//! Packs an agent's whole configuration into files that mean the same in any home, on any machine.

mod files;
mod programs;
mod refusals;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use bogie_swarm_flow::Library;

use crate::config::ImportSettings;
use crate::config::options::defines_command;
use crate::config::{self, Settings};
use crate::error::{Error, Result};
use crate::home::Home;
use crate::providers::{self, Connection};
use crate::runtime::{AgentConfig, Launch};
use crate::text::sha256;

/// The input through which a flow asks for the fields of a benchmark's instance.
const INSTANCE_INPUT: &str = "instance";
/// Stands for an instance's task while a flow is checked.
const TASK: &str = "a task";

/// The contents of a `BOGIE_HOME` in which an agent works on other repositories.
#[derive(Default)]
#[non_exhaustive]
pub struct ConfigBundle {
    /// Texts by their relative paths.
    pub files: BTreeMap<String, String>,
    /// What `config.toml` says.
    pub settings: Settings,
    /// The name of a built-in flow, or the path of one among the files.
    pub flow: Option<String>,
    /// True if the flow has an input named `instance`.
    pub takes_instance: bool,
    /// The agent's own role, and those that its flow or its settings name.
    pub roles: BTreeSet<String>,
    /// What tells apart each program of this machine that the agent's settings name, by its path.
    pub programs: BTreeMap<String, String>,
    /// The language servers that this machine would give the agent, as [`program`](Self::program) names them.
    pub language_servers: BTreeMap<String, String>,
    /// The variables that hold the keys and headers of the agent's model, of the models that options name, and of the
    /// user's own providers.
    pub key_variables: BTreeSet<String>,
    /// The other variables that its providers read, such as a region.
    pub variables: BTreeSet<String>,
    /// What the user should know.
    pub warnings: Vec<String>,
}

impl ConfigBundle {
    /// Merges `layers`, with the last on top. The relative paths in each start at its folder.
    pub fn merge(layers: impl IntoIterator<Item = (Settings, PathBuf)>) -> Settings {
        layers
            .into_iter()
            .fold(Settings::default(), |below, (layer, folder)| layer.anchored(&folder).over(below))
    }

    /// Refuses whatever would stop the agent, or the flow with these words after its task, from starting. The scripts of
    /// the settings' commands are in `rails` of `folder`, or else beside the user's configuration.
    pub async fn pack(
        home: &Home,
        mut launch: Launch,
        flow: Option<(&str, &[String])>,
        folder: &Path,
    ) -> Result<Self> {
        refusals::check_settings(&launch.settings)?;
        launch.settings.import = ImportSettings::none();
        let mut agent = AgentConfig::new(home, &launch, None)?;
        refusals::check_models(&launch.settings, &agent.config.settings)?;
        let role = agent.config.role.name.clone();
        // A lone agent's model is its role's, if both are asked for.
        let roles_model = launch.settings.roles.get(&role).and_then(|table| table.get("model")?.as_str());
        if let Some(model) = roles_model.filter(|_| flow.is_none()) {
            launch.settings = launch.settings.for_model(model);
            agent = AgentConfig::new(home, &launch, None)?;
        }
        let mut bundle = Self::default();
        let mut connections = vec![bundle.connect(&mut agent).await?];
        connections.extend(agent.connect_named_models().await?);
        let mut flow_text = String::new();
        if let Some((name, words)) = flow {
            flow_text = bundle.pack_flow(&mut agent, name, words).await?;
        }

        let is_named = |name: &&String| {
            let mut words = flow_text.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c));
            **name == role || launch.settings.roles.contains_key(*name) || words.any(|word| word == *name)
        };
        bundle.roles = agent.config.roles.iter().filter(is_named).cloned().collect();
        for name in bundle.roles.iter().filter(|name| flow.is_some() || **name != role) {
            if let Some(model) = agent.shared.role(name)?.model {
                connections.push(agent.shared.connect(&model, &agent.config.settings.for_model(&model))?);
            }
        }
        files::pack_roles(home, &agent.config, &mut bundle.files)?;

        let mut settings = bundle.asked_for(&agent, launch.settings);
        bundle.language_servers = programs::language_servers(&agent, &settings);
        bundle.pack_programs(
            &settings,
            if folder.join("rails").is_dir() { folder } else { &home.config },
            folder,
        )?;
        files::pack_named(&mut settings, &mut bundle.files)?;
        bundle.finish(settings, connections)
    }

    /// Like [`pack`](Self::pack), for a proxy to the launch's model. Only what the proxy reads is packed.
    pub async fn pack_model(home: &Home, launch: Launch) -> Result<Self> {
        let mut agent = AgentConfig::new(home, &launch, None)?;
        refusals::check_models(&launch.settings, &agent.config.settings)?;
        let mut bundle = Self::default();
        let connection = bundle.connect(&mut agent).await?;
        if providers::is_script(&connection.name) {
            return Err(Error::refused("a command cannot reach a scripted model, which has no address"));
        }
        let all = agent.config.settings;
        let mut settings = Settings {
            model: all.model,
            base_url: all.base_url,
            context_window: all.context_window,
            temperature: all.temperature,
            top_p: all.top_p,
            seed: all.seed,
            max_turns: all.max_turns,
            max_tokens: all.max_tokens,
            max_cost: all.max_cost,
            max_wait: all.max_wait,
            timeout: all.timeout,
            retries: all.retries,
            stall_timeout: all.stall_timeout,
            ca_file: all.ca_file,
            providers: all.providers,
            models: all.models,
            ..Settings::default()
        };
        files::pack_named(&mut settings, &mut bundle.files)?;
        bundle.finish(settings, vec![connection])
    }

    /// Refuses a model that cannot be reached, as far as that shows without a call.
    pub async fn check_model(home: &Home, launch: &Launch) -> Result<()> {
        Self::default().connect(&mut AgentConfig::new(home, launch, None)?).await.map(drop)
    }

    /// A digest of this build's prompts, descriptions and roles, and of `flow` if that is built in.
    pub fn prompts(flow: Option<&str>) -> Result<String> {
        let texts = String::from_iter(config::built_in_roles().chain(flow.and_then(Library::built_in)));
        Ok(format!("{:.16}", sha256((super::default_options()? + &texts).as_bytes())))
    }

    /// Whether `model` begins with the name of a provider that the launch knows.
    pub fn has_provider(home: &Home, launch: &Launch, model: &str) -> Result<bool> {
        let tables = AgentConfig::new(home, launch, None)?.config.settings.providers;
        Ok(model.contains('/') && providers::is_known(model, &tables))
    }

    /// Settles the agent's own model.
    async fn connect(&mut self, agent: &mut AgentConfig) -> Result<Connection> {
        if !std::mem::take(&mut agent.config.settings.fallback_models).is_empty() {
            self.warnings
                .push("`fallback_models` do not apply to a benchmark, where an outage is waited out".into());
        }
        let own = agent.connect()?.0.swap_remove(0).connection;
        if let Some(unsent) = own.warnings.first() {
            return Err(Error::refused(unsent));
        }
        own.fetch_key().await?;
        // It may have come from a variable, which a container would lack.
        agent.config.settings.base_url.clone_from(&own.base_url);
        Ok(own)
    }

    /// Checks and adds the flow, and returns the text of all its files.
    async fn pack_flow(&mut self, agent: &mut AgentConfig, name: &str, words: &[String]) -> Result<String> {
        let flow = agent.open_flow(name).await?;
        if flow.takes_backlog() {
            return Err(Error::refused(format!(
                "the flow {name} takes a backlog, and an instance is one task"
            )));
        }
        self.takes_instance =
            flow.meta.input.as_ref().is_some_and(|input| input["properties"].get(INSTANCE_INPUT).is_some());
        let mut argv = [&[TASK.into()], words].concat();
        if self.takes_instance {
            let stand_in = r#"{"instance_id": "", "repo": "", "base_commit": "", "problem_statement": ""}"#;
            argv.push(format!("--{INSTANCE_INPUT}={stand_in}"));
        }
        let invocation = agent.invoke_flow(name, &argv).await?;
        let added =
            invocation.args["task"].as_str().and_then(|task| task.strip_prefix(TASK)).unwrap_or_default();
        if let Some(loose) = words.iter().find(|word| added.starts_with(&format!(" {word}"))) {
            return Err(Error::refused(format!(
                "`{loose}` is no input of the flow {name}, and would be added to each task. Give an input as two words, such as \"--n\", \"3\""
            )));
        }
        refusals::check_flow(agent, invocation).await?;
        match Library::built_in(&flow.source) {
            Some(text) => {
                self.flow = Some(flow.source);
                Ok(text.into())
            }
            None => {
                self.flow = Some(files::pack_flow(flow.source.as_ref(), &mut self.files)?);
                Ok(self.files.values().cloned().collect())
            }
        }
    }

    /// The agent's settings, with only what is `asked` for where the user's files speak of the user's own repositories,
    /// programs and machine.
    fn asked_for(&mut self, agent: &AgentConfig, asked: Settings) -> Settings {
        let config = &agent.config;
        self.warnings.extend(config.warnings.iter().cloned());
        let asked_policies = usize::from(asked.policy != Default::default());
        for sourced in &config.policies[..config.policies.len() - asked_policies] {
            self.warnings.push(format!("{}: its policy does not apply to a benchmark", sourced.source));
        }
        let mut settings = config.settings.clone();
        let is_asked_rail = |name: &String| asked.rails.get(name).is_some_and(defines_command);
        let has_own_programs = !config.command_rails.keys().all(is_asked_rail)
            || (asked.mcp_config.is_empty() && !config.extensions.servers.is_empty())
            || (asked.claude_hooks.is_empty() && !config.extensions.hooks.runnable.is_empty());
        if has_own_programs {
            let warning = "your own MCP servers, command rails and hooks do not apply to a benchmark, unless it names them";
            self.warnings.push(warning.into());
        }
        settings.without.retain(|rail| !config.command_rails.contains_key(rail) || is_asked_rail(rail));
        settings.rails.retain(|name, table| !defines_command(table) || is_asked_rail(name));
        settings.roles.retain(|name, _| self.roles.contains(name) || config::built_in_role(name).is_some());
        settings.check = asked.check;
        settings.goal = asked.goal;
        settings.diagnostics = asked.diagnostics;
        settings.outside = asked.outside;
        settings.policy = asked.policy;
        settings.mcp_config = asked.mcp_config;
        settings.claude_hooks = asked.claude_hooks;
        settings.otlp_endpoint = asked.otlp_endpoint;
        settings.import = <_>::default();
        settings.worktree = None;
        settings.base = None;
        settings.branch = None;
        settings.setup = None;
        settings.notify = <_>::default();
        settings.work = <_>::default();
        settings.reflections.store = None;
        settings.sandbox.allow_hosts = asked.sandbox.allow_hosts;
        settings.sandbox.protect = asked.sandbox.protect;
        settings.sandbox.protect_existing = asked.sandbox.protect_existing;
        settings.sandbox.allow_local_ports = asked.sandbox.allow_local_ports;
        settings.sandbox.allow_write.clear();
        settings.sandbox.allow_read.clear();
        settings.sandbox.readable = None;
        settings.sandbox.keep_processes = None;
        settings
    }

    /// Writes `settings` as `config.toml`, and notes the variables that they and the `connections` read.
    fn finish(mut self, settings: Settings, connections: Vec<Connection>) -> Result<Self> {
        let tables = &settings.providers;
        let secret = providers::secret_variables(tables);
        let read =
            connections.into_iter().flat_map(|used| used.variables).chain(providers::variables_of(tables));
        for name in read {
            if secret.contains(&name) { &mut self.key_variables } else { &mut self.variables }.insert(name);
        }
        self.key_variables.extend(settings.outside.values().filter_map(|agent| agent.key.clone()));
        let written = toml::to_string(tables).map_err(Error::failed)?;
        if providers::without_keys(&written) != written {
            return Err(refusals::holds_secret("a table of [providers]"));
        }
        self.files.insert(config::FILE.into(), toml::to_string(&settings).map_err(Error::failed)?);
        // The files go into the manifest, which is published.
        for text in self.files.values_mut() {
            *text = providers::without_keys(text);
        }
        Ok(Self { settings, ..self })
    }
}
