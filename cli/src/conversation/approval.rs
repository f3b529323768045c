//! Sends a run's approval requests to the front end one at a time, and remembers what the user always allows.

use std::collections::HashSet;

use bogie_harness::{Approval, ApprovalRequest, Approver};
use bogie_rail::async_trait;
use tokio::sync::{Mutex, oneshot};

use super::calls::{command_of, is_edit};
use super::{TaskUpdate, UpdateSink};

/// The calls that the user has allowed for the rest of the conversation.
pub(super) type AlwaysAllowed = Mutex<HashSet<AllowedCall>>;

/// A kind of call that one policy rule need not ask about again.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct AllowedCall {
    rule: String,
    /// The tool and its command or arguments. It is empty for edits, which are allowed all together.
    call: String,
}

/// The user's answer to an [`ApprovalPrompt`].
pub enum ApprovalDecision {
    Once,
    Always,
    /// Denies the call, with a reason for the model, which may be empty.
    Deny(String),
}

/// A call that waits for the user's approval, and the channel for the answer.
pub struct ApprovalPrompt {
    pub request: ApprovalRequest,
    reply: oneshot::Sender<ApprovalDecision>,
}

impl ApprovalPrompt {
    /// Describes the calls that [`ApprovalDecision::Always`] would allow.
    pub fn always_scope(&self) -> &'static str {
        match &self.request.call {
            call if is_edit(call) => "such edits",
            call if command_of(call).is_some() => "this exact command",
            _ => "this exact call",
        }
    }

    /// True if the run has stopped waiting for the answer.
    pub fn is_withdrawn(&self) -> bool {
        self.reply.is_closed()
    }

    pub fn answer(self, decision: ApprovalDecision) {
        let _it_was_withdrawn = self.reply.send(decision);
    }
}

/// Answers the harness's approval requests by sending each to the front end and waiting for its reply.
pub(super) struct ChannelApprover {
    pub always_allowed: std::sync::Arc<AlwaysAllowed>,
    pub sink: UpdateSink,
}

#[async_trait]
impl Approver for ChannelApprover {
    async fn decide(&self, request: ApprovalRequest) -> Approval {
        let call = &request.call;
        let kind = match is_edit(call) {
            true => String::new(),
            false => format!("{} {}", call.name, command_of(call).unwrap_or(call.arguments.clone())),
        };
        let key = AllowedCall { rule: request.rule.clone(), call: kind };
        // The lock is held until the user answers, so that only one request is shown at a time.
        let mut always_allowed = self.always_allowed.lock().await;
        if always_allowed.contains(&key) {
            return Approval { allow: true, text: "always".into() };
        }
        let (reply, decision) = oneshot::channel();
        (self.sink)(TaskUpdate::Approval(ApprovalPrompt { request, reply }.into()));
        match decision.await {
            Ok(ApprovalDecision::Once) => Approval { allow: true, text: "yes".into() },
            Ok(ApprovalDecision::Always) => {
                always_allowed.insert(key);
                Approval { allow: true, text: "always".into() }
            }
            Ok(ApprovalDecision::Deny(reason)) => {
                Approval { allow: false, text: if reason.is_empty() { "no".into() } else { reason } }
            }
            // The front end drops a prompt only when it cancels the run. That is not an answer, so wait for
            // the cancellation.
            Err(_) => std::future::pending().await,
        }
    }
}
