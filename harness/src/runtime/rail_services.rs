//! The `ModelCaller`, `AgentSpawner` and `Progress` that the rails of a real agent get.

use std::collections::BTreeSet;
use std::sync::Arc;

use bogie_rail::{
    AgentKind, AgentSpawner, Allowance, BackgroundFlow, ChildAgent, ChildRecord, Consultation, Ending, Event,
    Limit, ModelCaller, Progress, RailResult, Reply, Role, async_trait, clip,
};
use parking_lot::Mutex;

use super::background;
use super::parent::ParentAgent;
use crate::agent::{ModelAccess, ModelClient};
use crate::error::blocking;
use crate::flow::StepRuntime;
use crate::home::is_plain_name;
use crate::journal;

/// Gives rails the use of their agent's model, budget and journal, and checks what they ask for.
pub(super) struct RailServices {
    /// `None` for a stack that is only described. Calls then fail.
    agent: Option<Arc<ParentAgent>>,
    /// The model that calls go to, if not the agent's own.
    other_model: Option<ModelAccess>,
    /// The models that rails have asked for by name.
    named_models: Mutex<BTreeSet<String>>,
}

impl RailServices {
    pub fn new(agent: Option<Arc<ParentAgent>>) -> Self {
        Self { agent, other_model: None, named_models: Mutex::default() }
    }

    pub fn named_models(&self) -> BTreeSet<String> {
        self.named_models.lock().clone()
    }

    fn agent(&self) -> RailResult<&Arc<ParentAgent>> {
        Ok(self.agent.as_ref().ok_or("the agent is only being described, and is not running")?)
    }

    fn delegating_agent(&self) -> RailResult<&Arc<ParentAgent>> {
        let agent = self.agent()?;
        if agent.config.nesting.may_delegate() {
            Ok(agent)
        } else {
            Err("this agent may not delegate".into())
        }
    }
}

/// A child's name becomes the name of a folder.
fn check_name(name: &str) -> RailResult<()> {
    if is_plain_name(name) {
        return Ok(());
    }
    Err(format!(
        "`{}` cannot name an agent: use up to 100 letters, digits, `.`, `_` and `-`",
        clip(name, 120)
    )
    .into())
}

#[async_trait]
impl ModelCaller for RailServices {
    async fn ask(&self, consultation: Consultation) -> RailResult<Reply> {
        let agent = self.agent()?;
        // A journal accounts for one request at a time, and tools that run side by side may each make one.
        let mut paid_replies = agent.consulting.lock().await;
        if let Some(reply) = paid_replies.take(&consultation, &agent.client.journal.state()) {
            return Ok(reply);
        }
        match self.other_model.clone() {
            Some(access) => {
                ModelClient { journal: agent.client.journal.clone(), access }
                    .consult(consultation, true)
                    .await
            }
            None => agent.client.consult(consultation, false).await,
        }
    }

    fn with_model(&self, name: &str) -> RailResult<Arc<dyn ModelCaller>> {
        let mut services = Self::new(self.agent.clone());
        if name.is_empty() {
            return Ok(Arc::new(services));
        }
        self.named_models.lock().insert(name.into());
        if let Some(agent) = &self.agent
            && agent.config.config.settings.model.as_deref() != Some(name)
        {
            services.other_model = Some(agent.model_access(Some(name), None)?.0);
        }
        Ok(Arc::new(services))
    }

    fn allowances(&self) -> Vec<Allowance> {
        let Some(agent) = &self.agent else { return Vec::new() };
        let taken = agent.client.journal.state().turns();
        let of_turns =
            |most: u64| Allowance::new(Limit::Turns, most.saturating_sub(taken) as f64, most as f64);
        agent
            .client
            .access
            .allowances()
            .into_iter()
            .chain(agent.config.config.settings.max_turns.map(of_turns))
            .collect()
    }
}

#[async_trait]
impl AgentSpawner for RailServices {
    fn role(&self, name: &str) -> RailResult<Role> {
        Ok(self.agent()?.role(name)?)
    }

    async fn run(&self, child: ChildAgent) -> RailResult<Ending> {
        check_name(&child.name)?;
        let parent = match child.kind {
            AgentKind::Subagent => self.delegating_agent()?,
            AgentKind::Judge if self.agent()?.config.kind != AgentKind::Judge => self.agent()?,
            _ => {
                return Err(
                    "a rail can start only a subagent, or a judge of an agent that is no judge".into()
                );
            }
        };
        let _slot = parent.slot().await;
        Ok(parent.run_child(child.into()).await?.0)
    }

    async fn children(&self, prefix: &str) -> RailResult<Vec<ChildRecord>> {
        let parent = self.agent()?;
        let state = parent.client.journal.state();
        let names: Vec<String> =
            state.children().filter(|name| name.starts_with(prefix)).map(Into::into).collect();
        drop(state);
        let mut children = Vec::new();
        for name in names {
            let folder = journal::child_folder(&parent.folder, &name);
            let last = blocking(move || Ok(journal::read_if_any(&folder)?.pop())).await?;
            let ending = match last.map(|record| record.event) {
                Some(Event::Ended(ending)) => Some(ending),
                _ => None,
            };
            children.push(ChildRecord { name, ending });
        }
        Ok(children)
    }

    async fn check_flow(&self, graph: &str) -> RailResult<()> {
        background::read_graph(self.delegating_agent()?, graph).await?;
        Ok(())
    }

    async fn start_flow(&self, name: &str, graph: &str) -> RailResult<Arc<dyn BackgroundFlow>> {
        check_name(name)?;
        let parent = self.delegating_agent()?;
        let flow = background::read_graph(parent, graph).await?;
        Ok(Arc::new(background::start(parent.clone(), name.into(), flow)))
    }

    fn works_in_background(&self) -> bool {
        self.agent
            .as_ref()
            .is_some_and(|agent| agent.background.may_have_written(agent.client.journal.state().turns()))
    }
}

impl Progress for RailServices {
    fn show(&self, text: &str) {
        if let Some(agent) = &self.agent {
            agent.client.journal.show(Event::Progress { text: text.into() });
        }
    }
}
