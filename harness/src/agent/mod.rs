//! The one loop. It names no rail, and all that it knows is the journal's state, so a resumed run needs no
//! code of its own.

mod calls;
mod conduct;
mod consent;
mod hooks;
mod meter;
mod pace;

use std::sync::Arc;

use bogie_rail::{Ending, Event, Limit, Stack, State, Status, Step, Stop};

use crate::attended::Person;
use crate::inbox::{Delivery, Inbox};
pub(crate) use calls::Admission;
use hooks::Hook;
pub(crate) use meter::Meter;
pub(crate) use pace::Pace;

/// How often in a row rails may rewrite the context to cure a failed model call.
const MOST_RECOVERIES: usize = 8;

/// A step either lets the run go on or ends it.
pub(crate) type Flow<T = ()> = Result<T, Ending>;

pub(crate) struct Agent {
    pub stack: Stack,
    pub meter: Meter,
    pub inbox: Inbox,
    /// Whether another agent, or a flow, started it.
    pub is_child: bool,
    pub person: Option<Arc<dyn Person>>,
    /// Names what the prefix depends on.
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

    async fn work(&self) -> Flow<Ending> {
        self.close_interrupted_calls()?;
        self.advise(Hook::BeforeRun).await?;
        self.fix_prefix().await?;
        let mut recoveries = 0;
        loop {
            // A scripted model and its tools may never have to wait, and `stop` must get its turn.
            tokio::task::yield_now().await;
            match self.state().step() {
                Step::Model => self.take_turn(&mut recoveries).await?,
                Step::Calls => self.run_calls().await?,
                Step::Answer(answer, stop) => self.weigh(answer, stop).await?,
                step => return Err(Ending::failed(format!("this harness cannot take the step {step:?}"))),
            }
        }
    }

    async fn take_turn(&self, recoveries: &mut usize) -> Flow {
        if self.max_turns.is_some_and(|most| self.state().turns() >= most) {
            return Err(Ending::exhausted(Limit::Turns));
        }
        for note in self.state().queued_notes().to_vec() {
            self.record(Event::Note { rail: note.rail, text: note.text })?;
        }
        while self.deliver(Delivery::NextTurn)? {}
        self.advise(Hook::BeforeModel).await?;
        match self.meter.turn().await? {
            Ok(()) => {
                *recoveries = 0;
                self.advise(Hook::AfterModel).await
            }
            Err(error) => {
                let counsel = self.consult(Hook::ModelError(&error)).await?;
                *recoveries += 1;
                match counsel.ending {
                    Some(ending) => Err(ending),
                    None if counsel.rewrote && *recoveries <= MOST_RECOVERIES => Ok(()),
                    None => Err(Ending::failed(error)),
                }
            }
        }
    }

    async fn weigh(&self, answer: String, stop: Stop) -> Flow {
        let counsel = self.consult(Hook::Answer(&answer)).await?;
        let ending = match (counsel.ending, stop) {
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

    fn deliver_any(&self) -> Flow<bool> {
        Ok(self.deliver(Delivery::NextTurn)? || self.deliver(Delivery::AfterAnswer)?)
    }

    /// Has later messages refused as too late. Nobody can send one to a child agent.
    fn close_inbox(&self) -> Flow {
        if self.is_child { Ok(()) } else { self.inbox.close().map_err(Ending::failed) }
    }

    async fn close(&self, ending: Ending) -> Flow<Ending> {
        if ending.status != Status::Waiting {
            self.close_open_calls()?;
        }
        self.close_inbox()?;
        // A chat takes its undelivered messages back by itself.
        if let (count @ 1.., None) = (self.inbox.names().len(), &self.person) {
            let messages = if count == 1 { "1 message".into() } else { format!("{count} messages") };
            let text =
                format!("the run ended with {messages} undelivered; `bogie resume` delivers what is queued");
            self.record(Event::Warning { text })?;
        }
        self.consult(Hook::AfterRun(&ending)).await?;
        self.record(Event::Ended(ending.clone()))?;
        Ok(ending)
    }

    /// A note for a run that is resumed with no message, if its last reply would end it in the same way again.
    /// A whole answer that could not be judged needs none.
    pub fn nudge(before: &State) -> Option<Event> {
        let stuck = match (before.ending()?.status, before.step()) {
            (Status::Failed, Step::Answer(answer, stop)) => stop != Stop::Done || answer.trim().is_empty(),
            (status, step) => status == Status::Blocked && matches!(step, Step::Answer(..)),
        };
        stuck.then(|| Event::Note {
            rail: "resume".into(),
            text: "The run was resumed. Go on with the task.".into(),
        })
    }

    /// Keeps the stored prefix, whatever has changed on disk since, unless it was made for another agent.
    async fn fix_prefix(&self) -> Flow {
        if self.state().prefix().is_some_and(|prefix| prefix.key == self.prefix_key) {
            return Ok(());
        }
        let prefix = self.stack.prefix(self.prefix_key.clone()).await.map_err(Ending::failed)?;
        self.record(Event::Prefix(Arc::new(prefix)))
    }

    /// Passes on one queued message, if there is one.
    fn deliver(&self, delivery: Delivery) -> Flow<bool> {
        let Some((name, text)) = self.inbox.peek(delivery).map_err(Ending::failed)? else { return Ok(false) };
        self.record(Event::User { text, queued: Some(name.clone()) })?;
        self.inbox.remove(&name).map_err(Ending::failed)?;
        Ok(true)
    }

    fn state(&self) -> Arc<State> {
        self.meter.journal.state()
    }

    fn record(&self, event: Event) -> Flow {
        self.meter.journal.append(event).map_err(Ending::failed)
    }
}
