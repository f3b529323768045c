//! Runs a flow that has a journal of its own under its parent's: a step of another flow, or one that a model started.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use bogie_rail::{AgentKind, Ending, Event, FlowEvent, Record, State};

use super::parent::ParentAgent;
use super::{AgentConfig, open_agent};
use crate::agent::ModelAccess;
use crate::environment::EnvironmentGuard;
use crate::error::{Error, Result, blocking};
use crate::flow::{FlowInvocation, FlowStep};
use crate::home::make_private;
use crate::journal::{self, Journal};

const MAX_DEPTH: usize = 8;

pub(super) struct ChildFlow<'a> {
    pub name: &'a str,
    pub config: AgentConfig,
    pub access: ModelAccess,
    pub invocation: FlowInvocation,
    pub turns_left: Option<Arc<AtomicU64>>,
}

impl ChildFlow<'_> {
    /// Starts the flow or goes on with it. `first_events` gives what to record first, from the state that it was left in.
    pub async fn run(
        self,
        parent: &ParentAgent,
        first_events: impl FnOnce(&State) -> Vec<Event>,
        stop: impl Future<Output = Ending>,
    ) -> Result<(Ending, Arc<State>)> {
        let Self { name, config, mut access, invocation, turns_left } = self;
        let folder = journal::child_folder(&parent.folder, name);
        let guard = EnvironmentGuard(config.start_environment(&folder, &[]).await?);
        let (journal, contents) =
            blocking(move || make_private(&folder).and_then(|()| Journal::open(&folder))).await?;
        let before = journal.state();
        access.affinity = format!("{:.16}-{name}", access.affinity);

        let open = open_agent(parent.child_parts(name, config, access, journal, guard.0.clone(), 0)).await?;
        let mut records = contents.records;
        records.push(open.opened.clone());
        for event in
            before.flow().is_none().then(|| invocation.began()).into_iter().chain(first_events(&before))
        {
            let record = Record::new(journal::now(), event);
            open.agent.model.journal.copy(record.clone())?;
            records.push(record);
        }
        let ending = open.flow_run(invocation, &records, turns_left).run(stop).await;
        guard.end().await;
        Ok((ending, open.agent.model.journal.state()))
    }
}

/// Runs the flow of a step, whose agents may have all that the parent's other steps may.
pub(super) async fn run_step(parent: &ParentAgent, step: FlowStep) -> Result<(Ending, Arc<State>)> {
    let FlowStep { child, source, args, answer, turns_left } = step;
    let (mut config, access) = parent.configure(&child)?;
    config.kind = AgentKind::Flow;
    config.flow_depth += 1;
    if config.flow_depth > MAX_DEPTH {
        return Err(Error::refused(format!("flows may call flows only {MAX_DEPTH} deep")));
    }
    let name = &child.agent.name;
    let seed = name.bytes().fold(0_u32, |seed, byte| seed.wrapping_mul(31) ^ u32::from(byte));
    let invocation = FlowInvocation { flow: config.open_flow(&source).await?, args, seed: seed.into() };
    let own_scope = config.step_scope.clone().filter(|_| child.workspace.is_some());
    let first_events = |before: &State| {
        let answered = answer.and_then(|(asked, value)| {
            let (step, _) = before.inquiries().iter().find(|(_, open)| *open == asked)?;
            Some(Event::Flow(FlowEvent::Answered { step: step.clone(), value }))
        });
        let checkpoints = if before.flow().is_none() { child.first_checkpoints(before) } else { Vec::new() };
        checkpoints.into_iter().chain(answered).collect()
    };
    let flow = ChildFlow { name, config, access, invocation, turns_left };
    let ended = Box::pin(flow.run(parent, first_events, std::future::pending())).await;
    if let Some(scope) = own_scope.as_ref().and_then(|scope| scope.get()) {
        scope.close().await;
    }
    ended
}
