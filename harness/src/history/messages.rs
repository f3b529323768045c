//! People's messages to a run's agent: queueing them, listing them, and taking them back.

use super::{History, Summary, Tail};
use crate::error::{Error, Result};
use crate::journal::inbox::{Delivery, Inbox};
use crate::providers::{self, ModelInfo, without_keys};
use crate::runtime::RunHeader;
use crate::tokens;

/// A message that the agent has not taken yet.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QueuedMessage {
    /// Names the message among those of its run.
    pub id: String,
    /// When the agent will take it.
    pub delivery: Delivery,
    /// Its words, masked as the journal will have them.
    pub text: String,
}

impl History {
    /// Queues `message` for the running agent.
    pub fn tell(&self, message: &str, delivery: Delivery) -> Result<()> {
        if message.trim().is_empty() {
            return Err(Error::refused("the message is empty"));
        }
        self.expect_agent("told anything; stop it, edit its file and resume it")?;
        self.expect_live(&format!("; use `bogie resume {} MESSAGE`", self.id))?;
        self.expect_to_fit(message)?;
        if Inbox::of(&self.folder).send(&without_keys(message), delivery)? {
            return Ok(());
        }
        let id = &self.id;
        Err(Error::refused(format!(
            "it is too late: the run `{id}` is ending; once it has, use `bogie resume {id} MESSAGE`"
        )))
    }

    /// Refuses a message that is larger than the window of the run's model.
    fn expect_to_fit(&self, message: &str) -> Result<()> {
        let settings = self.settings(RunHeader::of(&self.contents()?.records)?);
        let info = ModelInfo::of(settings.model.as_deref().unwrap_or_default(), &settings.models)?;
        tokens::expect_to_fit(message, providers::window(&info, &settings.connect_options()))
    }

    /// Takes back the messages that were to steer the run and came too late, oldest first.
    #[doc(hidden)]
    pub fn withdraw(&self) -> Result<Vec<String>> {
        let (inbox, mut texts) = (Inbox::of(&self.folder), Vec::new());
        while let Some((name, text)) = inbox.peek(Delivery::NextTurn)?.filter(|_| !self.is_live()) {
            inbox.remove(&name)?;
            texts.push(text);
        }
        Ok(texts)
    }

    /// Takes back the queued message `id`. It is refused if the agent has taken that message.
    #[doc(hidden)]
    pub fn withdraw_message(&self, id: &str) -> Result<()> {
        let inbox = Inbox::of(&self.folder);
        // A process that was killed may have recorded the message and left its file.
        let is_queued =
            inbox.names().iter().any(|name| name == id) && self.read()?.1.last_queued() != Some(id);
        if is_queued && inbox.take(id, || Ok(()))? {
            return Ok(());
        }
        Err(Error::refused(
            "that message is not queued any more: the agent has taken it, or it was withdrawn",
        ))
    }
}

impl Tail {
    /// The messages that the agent has not taken yet, oldest first. `run` is what [`catch_up`](Self::catch_up) gave.
    pub fn queued_messages(&self, run: &Summary) -> Result<Vec<QueuedMessage>> {
        let mut messages = Inbox::of(&self.history().folder).messages()?;
        messages.retain(|(id, ..)| self.state().last_queued() != Some(id));
        if messages.is_empty() {
            return Ok(Vec::new());
        }
        let secrets = self.history().secrets(run, self.state());
        let masked = |(id, delivery, text): (_, _, String)| QueuedMessage {
            id,
            delivery,
            text: secrets.redact_text(&text),
        };
        Ok(messages.into_iter().map(masked).collect())
    }
}
