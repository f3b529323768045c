//! Puts an outside agent, and what it asks to do, before the role's gate and guards as calls of Bogie's tools.

use std::sync::Arc;

use bogie_rail::{Call, Decision, Effect, Event, Output, Rail, Tool, ToolError, ToolSpec, async_trait};
use serde_json::{Value, json};

use crate::agent::{Admission, Agent};
use crate::clients::outside::acp::CallGuard;
use crate::tool_names::OUTSIDE;

/// Brings a tool that is only ever judged. No model is offered it.
pub(super) struct OutsideRail;

impl Rail for OutsideRail {
    fn name(&self) -> &str {
        OUTSIDE
    }

    fn tools(&self) -> Vec<Arc<dyn Tool>> {
        vec![Arc::new(Self)]
    }
}

#[async_trait]
impl Tool for OutsideRail {
    fn spec(&self) -> ToolSpec {
        ToolSpec::new(OUTSIDE, "What an outside agent does.", json!({}), &[])
    }

    fn effect(&self) -> Effect {
        Effect::Execute
    }

    async fn run(&self, _arguments: Value) -> Result<Output, ToolError> {
        Err("only a flow can start an outside agent".into())
    }
}

/// Whether an outside agent may do something.
pub(super) enum Permission {
    Given,
    Denied(String),
    /// A person must answer this question, and none is attached.
    Open(String),
}

/// The call that stands for giving `prompt` to the agent `name`.
pub(super) fn starting_call(step: &str, name: &str, prompt: &str) -> Call {
    Call::new(step, OUTSIDE, json!({"agent": name, "prompt": prompt}).to_string())
}

/// Takes `call` through the gate and the guards of `guard`, and asks a person if need be.
///
/// `said` is the question that a person answered in an earlier process, and whether they allowed it.
pub(super) async fn ask(guard: &Agent, call: &Call, said: Option<(&str, bool)>) -> Permission {
    match guard.admit(call).await {
        Ok(Admission::Run(_, ran, _)) if *ran == *call => Permission::Given,
        Ok(Admission::Run(..)) => {
            Permission::Denied("a rail rewrote it, which an outside agent cannot follow".into())
        }
        Ok(Admission::Refuse(cause)) => Permission::Denied(cause),
        Ok(Admission::Ask(pending)) if pending.call != *call => {
            Permission::Denied("a rail rewrote it, which an outside agent cannot follow".into())
        }
        Ok(Admission::Ask(pending)) => {
            let said = match said.filter(|(asked, allow)| !allow || guard.was_asked(asked, &pending)) {
                Some((_, allow)) => Some(allow),
                None => guard.ask_approver(&pending).await.map(|approval| approval.allow),
            };
            let Some(allow) = said else { return Permission::Open(pending.question()) };
            let decision = if allow { Decision::Allow } else { Decision::Deny };
            let (call, rail, rule) = (call.id.clone(), OUTSIDE.into(), "the user's answer".into());
            match guard.model.journal.append(Event::Decided { call, rail, decision, rule }) {
                Ok(()) if allow => Permission::Given,
                Ok(()) => Permission::Denied("the user declined it".into()),
                Err(error) => Permission::Denied(error.to_string()),
            }
        }
        Err(ending) => Permission::Denied(ending.reason.unwrap_or_default()),
    }
}

#[async_trait]
impl CallGuard for Agent {
    async fn check(&self, call: &Call) -> Result<(), String> {
        match ask(self, call, None).await {
            Permission::Given => Ok(()),
            Permission::Denied(cause) => Err(cause),
            Permission::Open(_) => Err("the policy asks about it, and nobody is attached".into()),
        }
    }
}
