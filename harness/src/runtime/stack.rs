//! Chooses an agent's rails from the registry, and builds each from a `RailContext`.

use std::collections::BTreeSet;
use std::sync::Arc;

use bogie_rail::{
    AgentInfo, AgentKind, Capability, Gate, RailContext, RailFactory, RailInfo, Registry, Stack, Stacking,
    Team, short_hash,
};
use serde_json::{Value, json};

use super::parent::ParentAgent;
use super::rail_services::RailServices;
use super::{AgentConfig, LocalTrials};
use crate::config::Config;
use crate::config::folders::check_lessons_file;
use crate::environment::LocalEnvironment;
use crate::error::{Error, Result};
use crate::providers::{self, Connection, ModelInfo};
use crate::tool_names::{OUTSIDE, known_tool};
use crate::workspace::{LocalWorkspace, OwnBranch, StoredSnapshots};

/// What an agent's rails are built from, besides its configuration.
pub(super) struct StackInputs<'a> {
    pub environment: &'a Arc<LocalEnvironment>,
    pub model: ModelInfo,
    /// The running agent. A stack that is only described has none.
    pub parent: Option<&'a Arc<ParentAgent>>,
    /// Rails that only this agent gets.
    pub own_rails: Vec<Arc<dyn RailFactory>>,
    pub team: Option<Arc<dyn Team>>,
}

/// An agent's rails, and what the harness must know of them.
pub(super) struct BuiltStack {
    pub stack: Stack,
    pub capabilities: Vec<Capability>,
    /// The rails that the agent's children get too.
    pub inherited: Vec<String>,
    /// A hash of the options and tool descriptions that the user set, if any apply.
    pub options_hash: Option<String>,
    /// True if the role's prompt is the one for a chat.
    pub has_chat_prompt: bool,
    /// The models that the rails' options name.
    named_models: BTreeSet<String>,
}

impl AgentConfig {
    /// Builds the stack that the agent would get, with no model and no journal behind it.
    pub fn described_stack(&self, environment: &Arc<LocalEnvironment>, model: ModelInfo) -> Result<Stack> {
        Ok(self.build_described(environment, model)?.stack)
    }

    fn build_described(&self, environment: &Arc<LocalEnvironment>, model: ModelInfo) -> Result<BuiltStack> {
        self.build_stack(StackInputs { environment, model, parent: None, own_rails: Vec::new(), team: None })
    }

    /// Builds the agent's stack without running it, and connects to each model that the rails' options name.
    pub async fn connect_named_models(&self) -> Result<Vec<Connection>> {
        // A step of a flow may have a goal of its own, and so need a judge.
        let mut with_goal = self.clone();
        with_goal.config.settings.goal.get_or_insert_default();
        let (environment, _folder) = self.temporary_environment().await?;
        let built = with_goal.build_described(&environment, ModelInfo::default());
        environment.sandbox.close().await;
        let connect = |name: &String| self.shared.connect(name, &self.config.settings.for_model(name));
        let connections: Vec<_> = built?.named_models.iter().map(connect).collect::<Result<_>>()?;
        for connection in &connections {
            connection.fetch_key().await?;
        }
        Ok(connections)
    }

    pub(super) fn build_stack(&self, inputs: StackInputs<'_>) -> Result<BuiltStack> {
        let settings = &self.config.settings;
        let mut registry = self.shared.registry.clone();
        for factory in &inputs.own_rails {
            // It would take the place of the other rail, which may be a guard.
            let name = factory.info().name;
            if registry.info(&name).is_ok() {
                return Err(Error::refused(format!("two rails are named `{name}`; rename one")));
            }
            registry.add(factory.clone());
        }
        let mut agent = self.agent_info(&registry, &inputs)?;
        self.check_choice(&registry, &agent.known_tools)?;
        agent.role.rails = self.wanted_rails(&registry, &agent);
        let chosen = registry.select(&agent.role.rails, &settings.without).map_err(Error::refused)?;
        let infos = || chosen.iter().map(|(info, _)| *info);
        agent.role.gate = self.narrowed_gate(infos());
        let is_chat = self.kind == AgentKind::Main && self.shared.session.approver.is_some();
        let chat_prompt = agent.role.chat_prompt.take().filter(|_| is_chat);
        let has_chat_prompt = chat_prompt.is_some();
        agent.role.prompt = chat_prompt.unwrap_or(agent.role.prompt);
        agent.capabilities = infos().filter_map(|info| info.provides).collect();

        let services = Arc::new(RailServices::new(inputs.parent.cloned()));
        let mut context = self.rail_context(agent, inputs, services.clone());
        let mut rails = Vec::new();
        let mut options_set = Vec::new();
        for (info, factory) in &chosen {
            context.options = settings.rails.get(&info.name).cloned().unwrap_or_default();
            if !context.options.is_empty() && !self.config.command_rails.contains_key(&info.name) {
                options_set.push(json!([info.name, context.options]));
            }
            let rail =
                factory.build(&context).map_err(|source| Error::Rail { rail: info.name.clone(), source })?;
            if rail.name() != info.name {
                let (declared, built) = (&info.name, rail.name());
                return Err(Error::refused(format!(
                    "the factory of `{declared}` built a rail named `{built}`"
                )));
            }
            rails.push(rail);
        }
        let descriptions = &self.config.tool_descriptions;
        let stack = Stack::new(context.agent.role.clone(), rails, descriptions).map_err(Error::refused)?;
        options_set
            .extend(stack.tool_names().filter_map(|tool| Some(json!([tool, descriptions.get(tool)?]))));
        Ok(BuiltStack {
            stack,
            has_chat_prompt,
            named_models: services.named_models(),
            capabilities: context.agent.capabilities.clone(),
            inherited: infos().filter(|info| info.inherited).map(|info| info.name.clone()).collect(),
            options_hash: (!options_set.is_empty()).then(|| {
                let mut options = Value::Array(options_set);
                options.sort_all_objects();
                short_hash(options.to_string())
            }),
        })
    }

    fn agent_info(&self, registry: &Registry, inputs: &StackInputs<'_>) -> Result<AgentInfo> {
        let settings = &self.config.settings;
        let mut agent = AgentInfo::default();
        agent.run = self.shared.run().into();
        agent.key = inputs.parent.map(|parent| parent.client.access.affinity.clone()).unwrap_or_default();
        agent.kind = self.kind;
        agent.is_child = self.nesting.is_child;
        agent.is_attended = self.shared.session.approver.is_some();
        agent.can_be_granted_access = self.kind == AgentKind::Main && self.shared.session.can_grant_access;
        agent.may_delegate = self.nesting.may_delegate();
        agent.in_team = inputs.team.is_some();
        agent.own_branch = settings.worktree == Some(true);
        agent.own_workspace = agent.own_branch || self.owns_workspace;
        agent.role = self.config.role.clone();
        agent.model.name.clone_from(&settings.model);
        agent.model.window = providers::window(&inputs.model, &settings.connect_options());
        agent.model.reply_tokens = providers::reply_room(&inputs.model, &settings.connect_options());
        agent.model.prefers_patches = inputs.model.apply_patch == Some(true);
        agent.model.is_text_only = inputs.model.vision == Some(false);
        agent.model.price = inputs.model.price();
        agent.model.cache_lifetime = inputs.model.cache_lifetime;
        agent.goal.checks.clone_from(&settings.check);
        agent.goal.new_checks.clone_from(&self.new_checks);
        agent.goal.may_block = self.may_block;
        agent.goal.text.clone_from(&settings.goal);
        agent.goal.check_timeout = settings.check_timeout.unwrap_or(agent.goal.check_timeout);
        agent.goal.max_attempts = settings.max_attempts.unwrap_or(agent.goal.max_attempts);
        agent.compact_at = self.compact_at;
        agent.configuration_patterns = self.configuration_patterns();
        agent.protect_existing.clone_from(&settings.sandbox.protect_existing);
        agent.known_tools = registry.infos().flat_map(tool_names).chain([OUTSIDE.into()]).collect();
        agent.known_tools.sort();
        agent.known_tools.dedup();
        agent.run_workspace.clone_from(&self.workspace);
        agent.configured_in.clone_from(&self.config.root);
        agent.config_folder.clone_from(&self.home.config);
        agent.data_folder.clone_from(&self.home.data);
        agent.settings = self.shared.settings_json(&self.config)?;
        Ok(agent)
    }

    /// Refuses a role or a choice of rails that no stack can honour.
    fn check_choice(&self, registry: &Registry, known_tools: &[String]) -> Result<()> {
        let (settings, role) = (&self.config.settings, &self.config.role);
        let in_role_file = Error::in_file::<String>(&self.config.role_file);
        for rail in &settings.without {
            if let Some(refusal) = registry.info(rail).map_err(Error::refused)?.refuse_without {
                return Err(Error::refused(refusal));
            }
            if settings.with.contains(rail) {
                return Err(Error::refused(format!("the rail `{rail}` is in both --with and --without")));
            }
        }
        let by_role = role
            .rails
            .iter()
            .map(|rail| registry.info(rail).map_err(|error| in_role_file(error.to_string())));
        let by_flag = settings.with.iter().map(|rail| registry.info(rail).map_err(Error::refused));
        for info in by_role.chain(by_flag) {
            if let Some(refusal) = info?.refuse_with {
                return Err(Error::refused(refusal));
            }
        }
        for tool in role.gate.tools.iter().flatten().chain(&role.on_demand) {
            known_tool(tool, known_tools).map_err(&in_role_file)?;
        }
        // Any agent of the run may use the store, so the first one checks it.
        let is_left_out = |rail: &str| settings.without.iter().any(|name| name == rail);
        if !self.nesting.is_child && !registry.providers(Capability::Lessons).all(is_left_out) {
            check_lessons_file(settings, &self.workspace)?;
        }
        Ok(())
    }

    /// The rails that the role and `--with` name, and the automatic ones that apply to the agent.
    fn wanted_rails(&self, registry: &Registry, agent: &AgentInfo) -> Vec<String> {
        let Config { role, settings, .. } = &self.config;
        let is_named = |rail: &str| role.rails.iter().chain(&settings.with).any(|name| name == rail);
        let shells = || {
            registry
                .providers(Capability::Shell)
                .filter(|shell| !settings.without.iter().any(|name| name == shell))
        };
        let shell = shells().find(|shell| is_named(shell)).or_else(|| shells().next());
        let is_wanted = |info: &&RailInfo| {
            let is_named = is_named(&info.name);
            let is_automatic = matches!(info.stacking, Stacking::Automatic(applies) if applies(agent));
            if self.kind != AgentKind::Flow {
                return is_named || is_automatic;
            }
            // A flow takes no turns, and needs only its guards and a shell. The user's own flow may run commands
            // whatever its default role is, and a model's flow only if the model may.
            let is_shell = shell == Some(info.name.as_str());
            is_automatic
                || (is_named && (info.inherited || info.guards))
                || (is_shell && (is_named || !agent.is_child))
        };
        registry.infos().filter(is_wanted).map(|info| info.name.clone()).collect()
    }

    /// The role's gate, less the tools that the agent's parent lacks.
    fn narrowed_gate<'a>(&self, chosen: impl Iterator<Item = &'a RailInfo> + Clone) -> Gate {
        let mut ceiling = Gate::default();
        ceiling.tools = self.tool_ceiling.clone().map(|mut tools| {
            // An automatic rail's tool, such as `finish`, comes with the agent's own job and not from its parent.
            tools.extend(chosen.clone().filter(|info| info.is_automatic()).flat_map(tool_names));
            tools
        });
        let mut gate = self.config.role.gate.intersect(&ceiling);
        if let Some(tools) = &mut gate.tools {
            tools.extend(chosen.filter(|info| info.ignores_tool_list).flat_map(tool_names));
        }
        gate
    }

    fn rail_context(
        &self,
        agent: AgentInfo,
        inputs: StackInputs<'_>,
        services: Arc<RailServices>,
    ) -> RailContext {
        let scope = self.session_scope(inputs.environment);
        let branch = || {
            let journal = inputs.parent.filter(|_| agent.own_branch)?.client.journal.clone();
            Some(OwnBranch { workspace: self.private.clone()?, name: self.branch.clone()?, journal })
        };
        let workspace =
            LocalWorkspace { home: self.home.clone(), snapshotter: self.snapshotter(), branch: branch() };
        RailContext {
            options: serde_json::Map::new(),
            agent: Arc::new(agent),
            environment: inputs.environment.clone(),
            model: services.clone(),
            agents: services.clone(),
            progress: services,
            workspace: Arc::new(workspace),
            snapshots: Arc::new(StoredSnapshots::new(self.home.clone())),
            trials: Arc::new(LocalTrials::new(
                self.clone(),
                inputs.parent.map(|parent| parent.folder.clone()),
            )),
            extensions: scope.extensions.clone(),
            team: inputs.team,
            run_state: self.shared.run_state.clone(),
            session_state: scope.state.clone(),
        }
    }
}

fn tool_names(info: &RailInfo) -> impl Iterator<Item = String> {
    info.tools.iter().map(|(name, _)| name.clone())
}
