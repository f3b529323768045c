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
    /// A prefix of commands, one exact command, or a tool and its arguments. It is empty for edits, which are allowed all together.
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
    pub fn always_scope(&self) -> String {
        match &self.request.call {
            _ if let Some(prefixes) = self.request.command_prefixes() => {
                Vec::from_iter(prefixes.iter().map(|prefix| format!("`{prefix} …`"))).join(" and ")
            }
            call if is_edit(call) => "such edits".into(),
            call if command_of(call).is_some() => "this exact command".into(),
            _ => "this exact call".into(),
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
        let kinds = match command_of(call) {
            _ if is_edit(call) => vec![String::new()],
            Some(command) => request.command_prefixes().unwrap_or(vec![format!("exactly {command}")]),
            None => vec![format!("{}: {}", call.name, call.arguments)],
        };
        let keys =
            Vec::from_iter(kinds.into_iter().map(|call| AllowedCall { rule: request.rule.clone(), call }));
        // The lock is held until the user answers, so that only one request is shown at a time.
        let mut always_allowed = self.always_allowed.lock().await;
        if keys.iter().all(|key| always_allowed.contains(key)) {
            return Approval { allow: true, text: "always".into() };
        }
        let (reply, decision) = oneshot::channel();
        (self.sink)(TaskUpdate::Approval(ApprovalPrompt { request, reply }.into()));
        match decision.await {
            Ok(ApprovalDecision::Once) => Approval { allow: true, text: "yes".into() },
            Ok(ApprovalDecision::Always) => {
                always_allowed.extend(keys);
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
