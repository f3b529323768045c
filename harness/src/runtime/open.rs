//! The one function that opens an agent: for a run, a child, a background flow and an outside step alike.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use bogie_rail::{Event, JOURNAL_FORMAT, Limit, RailFactory, Record, Team};
use serde_json::{Value, json};

use super::AgentConfig;
use super::parent::ParentAgent;
use super::stack::{BuiltStack, StackInputs};
use crate::agent::{Agent, ModelAccess, ModelClient, Route};
use crate::environment::LocalEnvironment;
use crate::error::{Error, Result};
use crate::flow::{FlowContext, FlowInvocation, FlowRun};
use crate::journal::inbox::Inbox;
use crate::journal::{Journal, Observer};

/// What an agent is put together from.
pub(crate) struct AgentParts {
    pub config: AgentConfig,
    /// The name of the run, or of the child within its parent.
    pub name: String,
    /// The folder of the agent's journal.
    pub folder: PathBuf,
    pub journal: Journal,
    pub observer: Observer,
    pub environment: Arc<LocalEnvironment>,
    pub access: ModelAccess,
    /// Rails that only this agent gets.
    pub own_rails: Vec<Arc<dyn RailFactory>>,
    pub team: Option<Arc<dyn Team>>,
    /// The `settings` of the `Opened` record.
    pub recorded_settings: Value,
    /// The time of that record.
    pub opened_at: u64,
}

/// An agent that is ready to run.
pub(crate) struct OpenAgent {
    pub agent: Arc<Agent>,
    parent: Arc<ParentAgent>,
    /// The record with which this process took up the journal.
    pub opened: Record,
}

/// Builds the agent's rails, lets each check that it can work, and records that the agent was opened. After an
/// error, nothing has been recorded.
pub(crate) async fn open_agent(parts: AgentParts) -> Result<OpenAgent> {
    let AgentParts {
        config, name, folder, mut journal, observer, environment, access, own_rails, team, ..
    } = parts;
    if config.nesting.is_child {
        // The run's first agent has told the user already.
        if let Some(weakness) = environment.weakness() {
            config.shared.mark_warned(weakness);
        }
        journal.attach_child(environment.secrets.clone(), observer)?;
    } else {
        journal.attach(environment.secrets.clone(), observer)?;
    }
    let client = ModelClient { journal: Arc::new(journal), access };
    let parent = Arc::new(ParentAgent::new(config, client.clone(), environment.clone(), folder.clone()));
    let config = &parent.config;

    let inputs = StackInputs {
        environment: &environment,
        model: client.access.own().connection.info.clone(),
        parent: Some(&parent),
        own_rails,
        team,
    };
    let built = config.build_stack(inputs)?;
    parent.set_inheritance(&built);
    for rail in built.stack.rails() {
        rail.preflight().await.map_err(|source| Error::Rail { rail: rail.name().into(), source })?;
    }
    if !config.nesting.is_child {
        config.shared.fetch_keys().await?;
    }

    let opened = Event::Opened {
        format: JOURNAL_FORMAT,
        id: name,
        workspace: config.folder(),
        configured_in: config.config.root.clone(),
        settings: parts.recorded_settings,
    };
    let opened = Record::new(parts.opened_at, opened);
    client.journal.copy(opened.clone())?;
    for text in model_warnings(&client.access) {
        // A child's warnings are passed on only once in a run, and not at all if its first agent has had them.
        if config.nesting.is_child || config.shared.mark_warned(&text) {
            client.journal.append(Event::Warning { text })?;
        }
    }
    let agent = Agent {
        prefix_key: prefix_key(config, &environment, &built),
        max_turns: config.config.settings.max_turns,
        inbox: Inbox::of(&folder),
        is_child: config.nesting.is_child,
        approver: config.shared.session.approver.clone(),
        model: client,
        stack: built.stack,
        capabilities: built.capabilities,
    };
    Ok(OpenAgent { agent: Arc::new(agent), parent, opened })
}

/// What the user should know about the agent's models.
fn model_warnings(access: &ModelAccess) -> Vec<String> {
    let mut warnings = Vec::new();
    for Route { connection, .. } in &access.routes {
        warnings.extend(connection.warnings.iter().cloned());
        if let Some(date) =
            connection.info.stale_price_date().filter(|_| access.budget.has_limit(Limit::Cost))
        {
            let name = &connection.name;
            warnings.push(format!(
                "the limit on cost rests on a price of {name} from {date}, which may be stale. Upgrade Bogie, or give \
                 today's under [models.\"{name}\"]"
            ));
        }
    }
    warnings
}

/// Names everything that the start of the agent's requests depends on. A stored prefix with another key is replaced.
fn prefix_key(config: &AgentConfig, environment: &LocalEnvironment, built: &BuiltStack) -> String {
    let (settings, policy, stack) = (&config.config.settings, &environment.policy, &built.stack);
    let rails = stack.rails().iter().map(|rail| rail.name());
    let names: Vec<_> = rails.chain(stack.tool_names()).chain(stack.toolset_names()).collect();
    let reach = (policy.enforce, policy.write, &policy.allow_write, &policy.allow_hosts);
    let goal = settings.has_goal().then_some((&settings.goal, &settings.check, &policy.protect));
    let mut key = vec![
        json!(settings.model),
        json!(stack.role().name),
        json!(names),
        json!(policy.workspace),
        json!(reach),
        json!(goal),
    ];
    key.extend(settings.sandbox.protect_existing.iter().map(|glob| json!(glob)));
    key.extend(built.has_chat_prompt.then(|| json!("chat")));
    key.extend(built.options_hash.clone().map(Value::String));
    Value::Array(key).to_string()
}

impl OpenAgent {
    /// Readies a flow to run in the place of the agent's loop. `records` are the agent's whole journal so far.
    /// `shared_turns` is what is left of the turns of the flow whose step this is.
    pub fn flow_run(
        &self,
        invocation: FlowInvocation,
        records: &[Record],
        shared_turns: Option<Arc<AtomicU64>>,
    ) -> FlowRun {
        let ParentAgent { config, environment, folder, .. } = &*self.parent;
        let turns_taken = self.agent.model.journal.state().turns();
        let own_turns =
            config.config.settings.max_turns.map(|most| Arc::new(most.saturating_sub(turns_taken).into()));
        let context = FlowContext {
            runtime: self.parent.clone(),
            agent: self.agent.clone(),
            environment: environment.clone(),
            config: Arc::new(config.config.clone()),
            home: config.home.clone(),
            origin: config.workspace.clone(),
            private: config.private.clone(),
            snapshotter: config.snapshotter(),
            run: config.shared.run().into(),
            folder: folder.clone(),
            may_ask: !config.nesting.is_delegated(),
            backlog: config.backlog.clone().filter(|_| !config.nesting.is_child),
            is_in_backlog: config.backlog.is_some(),
            turns_left: shared_turns.or(own_turns),
        };
        FlowRun::new(invocation, context, config.library(), records)
    }
}
