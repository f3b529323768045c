//! Calls that a guard leaves to a person.

use std::sync::Arc;

use bogie_rail::{Call, Decision, Ending, Event, FileChange, Question, Tool, async_trait, clip};
use serde_json::Value;

use super::hooks::catch_panic;
use super::{Admission, Agent};
use crate::text::sha256;

const SHOWN_BYTES: usize = 4000;

/// Someone who can be asked about a call while the run waits.
#[async_trait]
pub trait Approver: Send + Sync {
    /// Decides whether the call may run. The future is dropped if the run is cancelled.
    async fn decide(&self, request: ApprovalRequest) -> Approval;
}

/// A call that needs a person's approval.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ApprovalRequest {
    /// The call, as it would run.
    pub call: Call,
    /// The rule that asks for approval.
    pub rule: String,
    /// The role of the agent that makes the call.
    pub role: String,
    /// True if another agent or a flow started that agent.
    pub is_child: bool,
    /// What the call would do to files, as far as its tool can tell.
    pub changes: Vec<FileChange>,
}

impl ApprovalRequest {
    /// The prefixes, such as `cargo test`, that a person may allow for good in the place of this one command.
    pub fn command_prefixes(&self) -> Option<Vec<String>> {
        let arguments = self.call.parsed().ok().filter(|_| self.call.name == "bash")?;
        crate::plain_commands::command_prefixes(arguments.get("command")?.as_str()?, &self.rule)
    }
}

/// A person's answer to an [`ApprovalRequest`].
#[derive(Clone, Debug)]
pub struct Approval {
    /// True if the call may run.
    pub allow: bool,
    /// The person's words, which the model is told if the call is declined.
    pub text: String,
}

/// A call that waits for a person's approval, with the rule that asks for it.
pub(crate) struct PendingApproval {
    pub(super) tool: Arc<dyn Tool>,
    pub call: Call,
    pub arguments: Value,
    pub(super) rule: String,
}

impl PendingApproval {
    /// The question for a person. Any two calls or rules give different questions, so a stored answer can be matched
    /// to the call that it was about.
    pub fn question(&self) -> String {
        let Call { name, arguments, .. } = &self.call;
        let mut question = format!("may it run {name} {}? ({})", clip(arguments, SHOWN_BYTES), self.rule);
        if arguments.len() > SHOWN_BYTES {
            question += &format!(" [SHA-256 {}]", sha256(arguments.as_bytes()));
        }
        question
    }
}

impl Agent {
    /// Combines the guards' `decision` with any answer that a person has already given about the call.
    pub(super) fn apply_decision(&self, decision: Decision, pending: PendingApproval) -> Admission {
        let state = self.state();
        let question = state.question().filter(|question| question.call == pending.call.id);
        let is_same = question.is_some_and(|asked| self.was_asked(&asked.text, &pending));
        match (decision, question.and_then(|question| question.answer.as_ref())) {
            (_, Some((false, words))) if words == Question::NOBODY_ATTACHED => {
                Admission::Refuse(format!("this call needs a person's approval, and {words}"))
            }
            (_, Some((false, words))) => Admission::Refuse(format!("the user declined this call: {words}")),
            (Decision::Allow, _) => Admission::Run(pending.tool, pending.call.into(), pending.arguments),
            (Decision::Ask, Some(_)) if is_same => {
                Admission::Run(pending.tool, pending.call.into(), pending.arguments)
            }
            (Decision::Ask, _) => Admission::Ask(pending.into()),
            _ => Admission::Refuse(format!("denied ({}). Do not try to get around this.", pending.rule)),
        }
    }

    /// Whether the stored question `asked` was about this very call and rule.
    pub fn was_asked(&self, asked: &str, pending: &PendingApproval) -> bool {
        asked.ends_with(&self.model.journal.redact(&pending.question()))
    }

    /// Records the question and its answer, and returns whether the call may run. With nobody there, the run
    /// ends and a later process goes on.
    pub(super) async fn request_approval(&self, pending: &PendingApproval) -> Result<bool, Ending> {
        self.record(Event::Asked { call: pending.call.id.clone(), question: pending.question() })?;
        let Approval { allow, text } =
            self.ask_approver(pending).await.ok_or_else(|| Ending::waiting(pending.question()))?;
        self.record(Event::Answered { allow, text })?;
        Ok(allow)
    }

    /// Asks the person who is attached to the run. Returns `None` if nobody is.
    pub async fn ask_approver(&self, pending: &PendingApproval) -> Option<Approval> {
        let approver = self.approver.as_ref()?;
        // A call that would fail has no preview, and is shown by its arguments.
        let changes = catch_panic(pending.tool.preview(pending.arguments.clone())).await.unwrap_or_default();
        let request = ApprovalRequest {
            call: pending.call.clone(),
            rule: pending.rule.clone(),
            role: self.stack.role().name.clone(),
            is_child: self.is_child,
            changes,
        };
        Some(approver.decide(request).await)
    }
}
