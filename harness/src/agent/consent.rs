//! Calls that a guard leaves to a person.

use std::sync::Arc;

use bogie_rail::{Call, Decision, Ending, Event, Tool, clip};
use serde_json::Value;

use super::hooks::caught;
use super::{Admission, Agent, Flow};
use crate::attended::Petition;

/// A call as it would run, and the rule that has the last word on it.
pub(crate) struct Doubt {
    pub(super) tool: Arc<dyn Tool>,
    pub(super) call: Call,
    pub arguments: Value,
    pub(super) rule: String,
}

impl Doubt {
    pub fn question(&self) -> String {
        format!("may it run {} {}? ({})", self.call.name, clip(&self.call.arguments, 4000), self.rule)
    }
}

impl Agent {
    /// What comes of a call under this ruling, given what a person has said of it.
    pub(super) fn weigh_consent(&self, decision: Decision, doubt: Doubt) -> Admission {
        let state = self.state();
        let question = state.question().filter(|question| question.call == doubt.call.id);
        match (decision, question.and_then(|question| question.answer.as_ref())) {
            (_, Some((false, words))) => Admission::Refuse(format!("the user declined this call: {words}")),
            (Decision::Allow, _) | (Decision::Ask, Some(_)) => {
                Admission::Run(doubt.tool, doubt.call.into(), doubt.arguments)
            }
            (Decision::Ask, None) => Admission::Ask(doubt.into()),
            _ => Admission::Refuse(format!("denied ({}). Do not try to get around this.", doubt.rule)),
        }
    }

    /// Records the question and its answer. With nobody there, the run ends and a later process goes on.
    pub(super) async fn settle(&self, doubt: &Doubt) -> Flow {
        self.record(Event::Asked { call: doubt.call.id.clone(), question: doubt.question() })?;
        let (allow, text) =
            self.put_to_person(doubt).await.ok_or_else(|| Ending::waiting(doubt.question()))?;
        self.record(Event::Answered { allow, text })
    }

    pub async fn put_to_person(
        &self,
        Doubt { tool, call, arguments, rule }: &Doubt,
    ) -> Option<(bool, String)> {
        let person = self.person.as_ref()?;
        // A call that would fail has no preview, and is shown by its arguments.
        let changes = caught(tool.preview(arguments.clone())).await.unwrap_or_default();
        let role = self.stack.role().name.clone();
        Some(
            person
                .decide(Petition {
                    call: call.clone(),
                    rule: rule.clone(),
                    role,
                    is_child: self.is_child,
                    changes,
                })
                .await,
        )
    }
}
