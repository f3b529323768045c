//! Starts an agent's children. Each is the same loop with another role, within its parent's gate and budget.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock, Weak};

use bogie_rail::{
    AgentKind, Budget, Capability, Ending, Event, Limit, Purpose, RailInfo, Record, Role, State, Status,
    async_trait,
};
use serde_json::{Value, json};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::background::BackgroundActivity;
use super::consultations::PaidReplies;
use super::mirror::MirroredPause;
use super::nesting::Nesting;
use super::stack::BuiltStack;
use super::stored_child::StoredChild;
use super::{AgentConfig, AgentParts, OpenAgent, open_agent};
use crate::agent::{Agent, ChildSpec, ModelAccess, ModelClient, TimeLimit};
use crate::config::Settings;
use crate::environment::{self, EnvironmentGuard, LocalEnvironment};
use crate::error::{Error, Result, blocking};
use crate::flow::{FlowStep, OutsideStep, StepRuntime};

use crate::journal::{self, Journal};
use crate::tool_names::with_equivalents;
use crate::workspace::{PrivateWorkspace, PrivateWorkspaces};

/// An open agent, in its part as the parent of the children that it may start.
pub(super) struct ParentAgent {
    pub config: AgentConfig,
    pub client: ModelClient,
    pub environment: Arc<LocalEnvironment>,
    /// The folder of the agent's journal.
    pub folder: PathBuf,
    pub background: BackgroundActivity,
    /// It is held during each call that a rail makes to the model.
    pub consulting: tokio::sync::Mutex<PaidReplies>,
    /// Held by each child that waits for a provider.
    pub pause: Arc<parking_lot::Mutex<Weak<MirroredPause>>>,
    /// The agent's own share of open files, which it lends to one child at a time.
    own_slot: Semaphore,
    inheritance: OnceLock<Inheritance>,
}

/// What children get from their parent's stack.
#[derive(Clone, Default)]
struct Inheritance {
    /// The only tools that they may have.
    tools: BTreeSet<String>,
    /// The rails that they get whatever their role.
    rails: Vec<String>,
}

impl ParentAgent {
    pub fn new(
        config: AgentConfig,
        client: ModelClient,
        environment: Arc<LocalEnvironment>,
        folder: PathBuf,
    ) -> Self {
        let paid_replies = PaidReplies::of(&client.journal.state());
        Self {
            config,
            client,
            environment,
            folder,
            background: BackgroundActivity::default(),
            consulting: paid_replies.into(),
            pause: Arc::default(),
            own_slot: Semaphore::new(1),
            inheritance: OnceLock::new(),
        }
    }

    pub fn set_inheritance(&self, built: &BuiltStack) {
        let tools = built.stack.tool_names().chain(built.stack.toolset_names()).map(Into::into).collect();
        self.inheritance
            .get_or_init(|| Inheritance { tools: with_equivalents(tools), rails: built.inherited.clone() });
    }

    /// The agent's configuration as a start for a child of this `kind`: with no goal, no limit on turns or time, and
    /// no tool that the agent lacks.
    pub fn child_config(&self, kind: AgentKind) -> AgentConfig {
        let mut child = self.config.clone();
        let Inheritance { mut tools, rails } = self.inheritance.get().cloned().unwrap_or_default();
        let settings = &mut child.config.settings;
        settings.check.clear();
        settings.goal = None;
        settings.max_turns = None;
        settings.timeout = None;
        settings.worktree = None;
        if kind == AgentKind::Judge {
            settings.with.clear();
            settings.without.clear();
            tools.extend(["read", "grep", "glob"].map(Into::into));
        }
        settings.with.extend(rails);
        // A flow has hardly any tools itself. Its steps may have those of whoever started the flow.
        if !matches!(kind, AgentKind::Step | AgentKind::Outside) {
            child.tool_ceiling = Some(tools);
        }
        child.kind = kind;
        child.compact_at = None;
        child.new_checks.clear();
        child.may_block = false;
        child.owns_workspace = false;
        child
    }

    /// Access to the model `name`, or to the agent's own, within `budget` or else the agent's own. The settings are
    /// those for that model.
    pub fn model_access(
        &self,
        name: Option<&str>,
        budget: Option<Budget>,
    ) -> Result<(ModelAccess, Settings)> {
        let own = &self.config.config.settings;
        let mut access = self.client.access.clone();
        if let Some(name) = name.filter(|&name| Some(name) != own.model.as_deref()) {
            access.routes = self.config.shared.routes(name, own)?;
        }
        access.budget = budget.unwrap_or(access.budget);
        let unpriced = access.routes.iter().find(|route| route.connection.info.price().is_none());
        if let Some(route) = unpriced.filter(|_| access.budget.has_limit(Limit::Cost)) {
            return Err(Error::refused(format!(
                "a limit on cost needs the price of {}",
                route.connection.name
            )));
        }
        Ok((access, name.map_or_else(|| own.clone(), |name| own.for_model(name))))
    }

    /// The configuration of `child`, and its access to its model.
    pub fn configure(&self, child: &ChildSpec) -> Result<(AgentConfig, ModelAccess)> {
        let kind = child.agent.kind;
        let mut config = self.child_config(kind);
        config.may_block = child.may_block;
        config.owns_workspace = child.owns_workspace;
        let settings = &mut config.config.settings;
        settings.check.clone_from(&child.checks);
        settings.goal.clone_from(&child.goal);
        settings.max_turns = child.agent.max_turns;
        settings.timeout = child.timeout;
        settings.check()?;
        if settings.has_goal() {
            let registry = &self.config.shared.registry;
            settings
                .without
                .retain(|rail| registry.providers(Capability::Goal).all(|goal_rail| goal_rail != rail));
        }
        config.nesting = match kind {
            AgentKind::Judge => Nesting::judge(),
            AgentKind::Subagent => config.nesting.deeper().add_agent(settings.max_agents)?,
            _ => config.nesting.add_agent(settings.max_agents)?,
        };

        let (mut access, for_model) =
            self.model_access(child.agent.role.model.as_deref(), child.budget.clone())?;
        access.purpose = if kind == AgentKind::Judge { Purpose::Judge } else { Purpose::Turn };
        settings.model = for_model.model;
        settings.base_url = for_model.base_url;
        settings.context_window = for_model.context_window;

        config.config.role = child.agent.role.clone();
        config.config.role.gate = child.agent.role.gate.intersect(&self.config.config.role.gate);
        config.config.role_file = child.agent.role.name.clone().into();
        if let Some(workspace) = &child.workspace {
            child.checks.iter().try_for_each(|check| workspace.expect_own_files(check))?;
            config.private = Some(workspace.clone());
            config.step_scope = Some(Arc::default());
        }
        Ok((config, access))
    }

    /// The parts of a child that has no rails of its own and whose records are mirrored to this agent.
    pub fn child_parts(
        &self,
        name: &str,
        config: AgentConfig,
        access: ModelAccess,
        journal: Journal,
        environment: Arc<LocalEnvironment>,
        inherited_turns: u64,
    ) -> AgentParts {
        AgentParts {
            name: name.into(),
            folder: journal::child_folder(&self.folder, name),
            observer: self.mirror(name, &config, inherited_turns),
            recorded_settings: recorded_settings(&config),
            opened_at: journal::now(),
            own_rails: Vec::new(),
            team: None,
            config,
            access,
            journal,
            environment,
        }
    }
}

/// What a child's journal says of its settings. A child is never resumed on its own, so it needs no more.
fn recorded_settings(config: &AgentConfig) -> Value {
    json!({"model": config.config.settings.model, "role": config.config.role.name})
}

#[async_trait]
impl StepRuntime for ParentAgent {
    fn role(&self, name: &str) -> Result<Role> {
        self.config.shared.role(name)
    }

    /// One child can always start in its parent's slot, so parents that wait for children cannot take all the room.
    async fn slot(&self) -> Option<SemaphorePermit<'_>> {
        tokio::select! {
            biased;
            slot = self.own_slot.acquire() => slot.ok(),
            slot = self.config.shared.slots.acquire() => slot.ok(),
        }
    }

    async fn run_child(&self, child: ChildSpec) -> Result<(Ending, Arc<State>)> {
        let (mut config, mut access) = self.configure(&child)?;
        let name = &child.agent.name;
        let (parent_folder, own_name, continues) =
            (self.folder.clone(), name.clone(), child.continues.clone());
        let workspace = config.folder();
        let StoredChild { journal, has_begun, ancestors, inherited_turns } =
            blocking(move || StoredChild::open(&parent_folder, &own_name, &workspace, continues)).await?;
        let before = journal.state();
        let is_final = |ending: &&Ending| {
            ending.status == Status::Complete || (ending.status == Status::Blocked && child.was_cut_off)
        };
        if let Some(ending) = before.ending().filter(|_| has_begun).filter(is_final) {
            // The last process may have died before it copied the child's spend to this journal.
            self.mirror(name, &config, inherited_turns)(
                &Record::new(0, Event::Ended(ending.clone())),
                &before,
            );
            return Ok((ending.clone(), before));
        }

        let settings = &mut config.config.settings;
        settings.max_turns = settings.max_turns.map(|own| own.saturating_add(inherited_turns));
        config.compact_at = child.compacts.then_some(inherited_turns);
        // A session keeps the name of its first step, and so its place in the provider's cache.
        let first = ancestors.last().and_then(|first| first.file_name()?.to_str()).unwrap_or(name);
        access.affinity = format!("{:.30}-{first:.33}", access.affinity);
        let clock = access.waits.child();
        access.waits = clock.0.clone();
        let time_limit = child.timeout.map(|timeout| TimeLimit::new(timeout, Some(access.waits.clone())));
        access.time_limits.extend(time_limit.clone());
        let folder = journal::child_folder(&self.folder, name);
        let guard =
            EnvironmentGuard(config.start_environment(&folder, &ancestors).await.map_err(Error::failed)?);
        let own_scope = config.step_scope.clone().filter(|_| child.workspace.is_some());
        let mut parts = self.child_parts(name, config, access, journal, guard.0.clone(), inherited_turns);
        parts.team = child.team.clone();
        for rail in &child.agent.rails {
            // A child's own tools, such as the one that it answers with, give no power over the workspace.
            let mut info = RailInfo::of(&**rail).always();
            info.ignores_tool_list = true;
            parts.own_rails.push(info.shared(rail.clone()));
        }
        let OpenAgent { agent, .. } = open_agent(parts).await?;
        for event in first_events(&child, &before, has_begun, inherited_turns) {
            agent.model.journal.append(event)?;
        }
        drop(before);

        let ending = Box::pin(run_to_end(&agent, &child, time_limit.as_deref())).await?;
        if let Some(scope) = own_scope.as_ref().and_then(|scope| scope.get()) {
            scope.close().await;
        }
        guard.end().await;
        // This fails, as it should, if anything is left in the folder.
        std::fs::remove_dir(environment::scratch(&folder)).ok();
        Ok((ending, agent.model.journal.state()))
    }

    async fn run_flow(&self, step: FlowStep) -> Result<(Ending, Arc<State>)> {
        super::child_flow::run_step(self, step).await
    }

    async fn open_outside(&self, step: OutsideStep<'_>) -> Result<(Arc<Agent>, Option<EnvironmentGuard>)> {
        let (config, access) = self.configure(&step.child)?;
        let name = &step.child.agent.name;
        let mut guard = None;
        if let Some(hosts) = step.hosts {
            // The program gets its own hosts in the place of those that commands get. Command rails run in this
            // sandbox too, so it is passed no variable that may be a key.
            let (mut policy, artifacts) =
                config.sandbox_policy(&journal::child_folder(&self.folder, name), &[])?;
            policy.allow_hosts = hosts.into();
            policy.pass_env.clear();
            guard = Some(EnvironmentGuard(
                LocalEnvironment::launch(policy, artifacts, config.shared.secrets.clone())
                    .await
                    .map_err(Error::failed)?,
            ));
        }
        let environment = guard.as_ref().map_or(&self.environment, |guard| &guard.0).clone();
        let mut parts = self.child_parts(name, config, access, step.journal, environment, 0);
        // The step's log reports its spend to the flow, so nothing is mirrored.
        parts.observer = self.traced(name, Box::new(|_, _| ()));
        parts.recorded_settings["model"] = step.label.into();
        // The rail is asked for by name, and is not automatic, so that the tool ceiling applies to its tool.
        parts.config.config.role.rails.push(step.rail.name().into());
        parts.own_rails.push(RailInfo::of(&*step.rail).on_request().shared(step.rail));
        Ok((open_agent(parts).await?.agent, guard))
    }

    async fn environment_in(&self, step: &str, workspace: Arc<PrivateWorkspace>) -> Result<EnvironmentGuard> {
        let mut config = self.config.clone();
        config.private = Some(workspace);
        let environment = config.start_environment(&journal::child_folder(&self.folder, step), &[]).await;
        Ok(EnvironmentGuard(environment.map_err(Error::failed)?))
    }

    fn workspaces(&self) -> Result<Arc<PrivateWorkspaces>> {
        self.config.workspaces()
    }
}

/// What follows `Opened` in a child's journal: its task, or what it needs in order to go on.
fn first_events(child: &ChildSpec, before: &State, has_begun: bool, inherited_turns: u64) -> Vec<Event> {
    if !has_begun {
        let forked = child.continues.clone().map(|from| Event::Forked { from, turn: inherited_turns });
        return forked
            .into_iter()
            .chain(child.first_checkpoints(before))
            .chain([Event::User { text: child.agent.task.clone(), queued: None }])
            .collect();
    }
    let mut events = Vec::from_iter(Agent::resume_note(before));
    if let Some(((asked, answer), open)) = child.answer.as_ref().zip(before.question())
        && asked.call.as_ref() == Some(&open.call)
        && asked.text.ends_with(&open.text)
    {
        events.push(answer.clone());
    }
    events
}

/// Runs a child until it ends or its timeout does. Unless it may ask, each call that needs approval is declined.
async fn run_to_end(agent: &Agent, child: &ChildSpec, time_limit: Option<&TimeLimit>) -> Result<Ending> {
    loop {
        let stop = async {
            TimeLimit::reached(time_limit).await;
            Ending::exhausted(Limit::Time)
        };
        let ending = agent.run(stop).await;
        let journal = &agent.model.journal;
        let has_open_question = journal.state().question().is_some_and(|question| question.answer.is_none());
        if ending.status != Status::Waiting || child.may_ask || !has_open_question {
            return Ok(ending);
        }
        journal
            .append(Event::Answered { allow: false, text: bogie_rail::Question::NOBODY_ATTACHED.into() })?;
    }
}
