//! Calls that a guard leaves to a person.

use std::sync::Arc;

use bogie_rail::{Call, Decision, Ending, Event, Tool, clip};
use serde_json::Value;

use super::hooks::caught;
use super::{Admission, Agent, Flow};
use crate::attended::Petition;

const SHOWN_BYTES: usize = 4000;

/// A call as it would run, and the rule that has the last word on it.
pub(crate) struct Doubt {
    pub(super) tool: Arc<dyn Tool>,
    pub call: Call,
    pub arguments: Value,
    pub(super) rule: String,
}

impl Doubt {
    /// What a person is asked. It differs for any two calls or rules, so an approval is held against it.
    pub fn question(&self) -> String {
        let Call { name, arguments, .. } = &self.call;
        let mut question = format!("may it run {name} {}? ({})", clip(arguments, SHOWN_BYTES), self.rule);
        if arguments.len() > SHOWN_BYTES {
            question += &format!(" [SHA-256 {}]", crate::config::sha256(arguments.as_bytes()));
        }
        question
    }
}

impl Agent {
    /// What comes of a call under this ruling, given what a person has said of it.
    pub(super) fn weigh_consent(&self, decision: Decision, doubt: Doubt) -> Admission {
        let state = self.state();
        let question = state.question().filter(|question| question.call == doubt.call.id);
        let is_same = question.is_some_and(|asked| self.was_asked(&asked.text, &doubt));
        match (decision, question.and_then(|question| question.answer.as_ref())) {
            (_, Some((false, words))) => Admission::Refuse(format!("the user declined this call: {words}")),
            (Decision::Allow, _) => Admission::Run(doubt.tool, doubt.call.into(), doubt.arguments),
            (Decision::Ask, Some(_)) if is_same => {
                Admission::Run(doubt.tool, doubt.call.into(), doubt.arguments)
            }
            (Decision::Ask, _) => Admission::Ask(doubt.into()),
            _ => Admission::Refuse(format!("denied ({}). Do not try to get around this.", doubt.rule)),
        }
    }

    /// Whether the stored question `asked` was about this very call and rule.
    pub fn was_asked(&self, asked: &str, doubt: &Doubt) -> bool {
        asked.ends_with(&self.meter.journal.redact(&doubt.question()))
    }

    /// Records the question and its answer, and returns whether the call may run. With nobody there, the run
    /// ends and a later process goes on.
    pub(super) async fn settle(&self, doubt: &Doubt) -> Flow<bool> {
        self.record(Event::Asked { call: doubt.call.id.clone(), question: doubt.question() })?;
        let (allow, text) =
            self.put_to_person(doubt).await.ok_or_else(|| Ending::waiting(doubt.question()))?;
        self.record(Event::Answered { allow, text })?;
        Ok(allow)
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
