//! The one loop. It names no rail, and all that it knows is the journal's state, so a resumed run needs no
//! code of its own.

mod approval;
mod calls;
mod child;
mod hooks;
mod model_client;
mod rate_limiter;
mod repairs;
mod request;
mod retries;
mod route;
mod run_flow;
mod switching;
mod time_limit;

use std::sync::Arc;

use bogie_rail::{Capability, Ending, Event, Limit, ModelErrorKind, Stack, State, Status, Step, Stop};

use crate::journal::inbox::{Delivery, Inbox};
pub use approval::{Approval, ApprovalRequest, Approver};
pub(crate) use calls::Admission;
pub(crate) use child::ChildSpec;
use hooks::Hook;
pub(crate) use model_client::{ModelAccess, ModelClient};
pub(crate) use rate_limiter::RateLimiter;
pub(crate) use retries::Patience;
pub(crate) use route::{Health, ProviderState, Route};
pub(crate) use time_limit::{TimeLimit, WaitClock};

/// How often in a row rails may rewrite the context to cure a failed model call.
const MOST_RECOVERIES: usize = 8;

/// One agent: its rails, its model and its journal. In the methods here, an `Err` ends the run with that `Ending`.
pub(crate) struct Agent {
    pub stack: Stack,
    /// The jobs that the agent's rails do.
    pub capabilities: Vec<Capability>,
    pub model: ModelClient,
    pub inbox: Inbox,
    /// True if another agent or a flow started this one.
    pub is_child: bool,
    /// The person who can be asked about a call at once, if there is one.
    pub approver: Option<Arc<dyn Approver>>,
    /// Names everything that the prefix depends on.
    pub prefix_key: String,
    pub max_turns: Option<u64>,
}

impl Agent {
    /// Works until the run ends or `stop` does, and leaves every call paired with a result.
    pub async fn run(&self, stop: impl Future<Output = Ending>) -> Ending {
        let ending = tokio::select! {
            biased;
            ending = stop => ending,
            ending = self.work() => ending.unwrap_or_else(|ending| ending),
        };
        self.close(ending).await.unwrap_or_else(|ending| ending)
    }

    async fn work(&self) -> Result<Ending, Ending> {
        self.close_interrupted_calls()?;
        self.run_hook_or_end(Hook::BeforeRun).await?;
        self.ensure_prefix().await?;
        let mut recoveries = 0;
        loop {
            // A scripted model and its tools may never have to wait, and `stop` must get its turn.
            tokio::task::yield_now().await;
            match self.state().step() {
                Step::Model => self.take_turn(&mut recoveries).await?,
                Step::Calls => self.run_calls().await?,
                Step::Answer(answer, stop) => self.handle_answer(answer, stop).await?,
                step => return Err(Ending::failed(format!("this harness cannot take the step {step:?}"))),
            }
        }
    }

    async fn take_turn(&self, recoveries: &mut usize) -> Result<(), Ending> {
        if self.max_turns.is_some_and(|most| self.state().turns() >= most) {
            return Err(Ending::exhausted(Limit::Turns));
        }
        for note in self.state().queued_notes().to_vec() {
            self.record(Event::Note { rail: note.rail, text: note.text })?;
        }
        while self.deliver(Delivery::NextTurn)? {}
        self.run_hook_or_end(Hook::BeforeModel).await?;
        match Box::pin(self.ask_model()).await? {
            Ok(()) => {
                *recoveries = 0;
                self.run_hook_or_end(Hook::AfterModel).await
            }
            Err(error) => {
                if error.kind == ModelErrorKind::Overflow {
                    self.record(Event::Overflowed)?;
                }
                let outcome = self.run_hook(Hook::ModelError(&error)).await?;
                *recoveries += 1;
                match outcome.ending {
                    Some(ending) => Err(ending),
                    None if outcome.rewrote && *recoveries <= MOST_RECOVERIES => Ok(()),
                    None => Err(Ending::model_failed(&error)),
                }
            }
        }
    }

    async fn handle_answer(&self, answer: String, stop: Stop) -> Result<(), Ending> {
        let outcome = self.run_hook(Hook::Answer(&answer)).await?;
        let ending = match (outcome.ending, stop) {
            (Some(ending), _) if ending.status != Status::Complete => return Err(ending),
            _ if !matches!(self.state().step(), Step::Answer(..)) => return Ok(()),
            (Some(proven), Stop::Done) => proven,
            (_, Stop::Refused) => Ending::blocked(format!("the model declined. {answer}").trim()),
            (None, Stop::Done) if answer.trim().is_empty() => Ending::failed("the model's reply was empty"),
            (None, Stop::Done) => Ending::answered(answer),
            _ => Ending::failed("the model's reply was cut off"),
        };
        if self.deliver_any()? {
            return Ok(());
        }
        // A message may have come since the last look. After `close`, none can.
        self.close_inbox()?;
        if self.deliver_any()? { self.inbox.reopen().map_err(Ending::failed) } else { Err(ending) }
    }

    fn deliver_any(&self) -> Result<bool, Ending> {
        Ok(self.deliver(Delivery::NextTurn)? || self.deliver(Delivery::AfterAnswer)?)
    }

    /// Makes `bogie tell` refuse further messages as too late. A child agent has no inbox to close.
    fn close_inbox(&self) -> Result<(), Ending> {
        if self.is_child { Ok(()) } else { self.inbox.close().map_err(Ending::failed) }
    }

    async fn close(&self, ending: Ending) -> Result<Ending, Ending> {
        if ending.status != Status::Waiting {
            self.close_open_calls()?;
        }
        self.close_inbox()?;
        // A chat takes its undelivered messages back by itself.
        if let (count @ 1.., None) = (self.inbox.names().len(), &self.approver) {
            let messages = if count == 1 { "1 message".into() } else { format!("{count} messages") };
            let text =
                format!("the run ended with {messages} undelivered; `bogie resume` delivers what is queued");
            self.record(Event::Warning { text })?;
        }
        self.run_hook(Hook::AfterRun(&ending)).await?;
        self.record(Event::Ended(ending.clone()))?;
        Ok(ending)
    }

    /// A note for a run that is resumed with no message, if its last reply would end it in the same way again.
    /// A whole answer that could not be judged needs none.
    pub fn resume_note(before: &State) -> Option<Event> {
        let stuck = match (before.ending()?.status, before.step()) {
            (Status::Failed, Step::Answer(answer, stop)) => stop != Stop::Done || answer.trim().is_empty(),
            (status, step) => status == Status::Blocked && matches!(step, Step::Answer(..)),
        };
        stuck.then(|| Event::Note {
            rail: "resume".into(),
            text: "The run was resumed. Go on with the task.".into(),
        })
    }

    /// Renders the prefix if none is stored or its key has changed. Files that changed on disk do not change the key.
    async fn ensure_prefix(&self) -> Result<(), Ending> {
        if self.state().prefix().is_some_and(|prefix| prefix.key == self.prefix_key) {
            return Ok(());
        }
        let prefix = self.stack.prefix(self.prefix_key.clone()).await.map_err(Ending::failed)?;
        self.record(Event::Prefix(Arc::new(prefix)))
    }

    /// Passes on one queued message, if there is one.
    fn deliver(&self, delivery: Delivery) -> Result<bool, Ending> {
        while let Some((name, text)) = self.inbox.peek(delivery).map_err(Ending::failed)? {
            let record = || self.model.journal.append(Event::User { text, queued: Some(name.clone()) });
            if self.inbox.take(&name, record).map_err(Ending::failed)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn state(&self) -> Arc<State> {
        self.model.journal.state()
    }

    fn record(&self, event: Event) -> Result<(), Ending> {
        self.model.journal.append(event).map_err(Ending::failed)
    }
}
