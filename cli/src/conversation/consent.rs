//! Brings the run's questions to the front end one at a time, and remembers what is always allowed.

use std::collections::HashSet;

use bogie_harness::{Person, Petition};
use bogie_rail::async_trait;
use tokio::sync::{Mutex, oneshot};

use super::calls::{command_of, is_edit};
use super::{Sink, Update};

/// Rules, each with a kind of call that it need not ask about again.
pub(super) type Consents = Mutex<HashSet<(String, String)>>;

pub enum Ruling {
    Once,
    Always,
    /// With what the model should know, if anything.
    Deny(String),
}

pub struct Ask {
    pub petition: Petition,
    reply: oneshot::Sender<Ruling>,
}

impl Ask {
    /// What [`Ruling::Always`] allows.
    pub fn kind(&self) -> &'static str {
        match &self.petition.call {
            call if is_edit(call) => "such edits",
            call if command_of(call).is_some() => "this exact command",
            _ => "this exact call",
        }
    }

    /// Whether the run has stopped waiting for it.
    pub fn is_withdrawn(&self) -> bool {
        self.reply.is_closed()
    }

    pub fn settle(self, ruling: Ruling) {
        let _it_was_withdrawn = self.reply.send(ruling);
    }
}

pub(super) struct Porter(pub std::sync::Arc<Consents>, pub Sink);

#[async_trait]
impl Person for Porter {
    async fn decide(&self, petition: Petition) -> (bool, String) {
        let call = &petition.call;
        let kind = match is_edit(call) {
            true => String::new(),
            false => format!("{} {}", call.name, command_of(call).unwrap_or(call.arguments.clone())),
        };
        let (key, mut consents) = ((petition.rule.clone(), kind), self.0.lock().await);
        if consents.contains(&key) {
            return (true, "always".into());
        }
        let (reply, ruling) = oneshot::channel();
        self.1(Update::Ask(Ask { petition, reply }.into()));
        match ruling.await {
            Ok(Ruling::Once) => (true, "yes".into()),
            Ok(Ruling::Always) => {
                consents.insert(key);
                (true, "always".into())
            }
            Ok(Ruling::Deny(words)) => (false, if words.is_empty() { "no".into() } else { words }),
            // The front end drops a question only as it cancels the run, and that is no answer.
            Err(_) => std::future::pending().await,
        }
    }
}
