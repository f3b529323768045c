//! The records of one outside step: what a later process must know of it, and what it has spent.

use std::sync::Arc;

use bogie_rail::{Amount, Block, Ending, Event, FlowEvent, Reply, Spend, State, Stop, Usage, Usd, clip};
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use crate::error::{Error, LogFailure};
use crate::journal::Journal;
use crate::secrets::Secrets;
use crate::tool_names::OUTSIDE;

const HISTORY_BYTES: usize = 256 << 10;

/// What a later process must know of an outside step.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct OutsideStepState {
    /// True if the prompt may have reached the agent, and the step has not ended since.
    pub sent: bool,
    /// The id of the remote task, for as long as it can be resumed.
    pub task: Option<String>,
    /// The remote conversation.
    pub context: Option<String>,
    /// The task's question, until the answer is on its way.
    pub asking: Option<String>,
    /// The session's prompts and answers, for an agent that keeps no conversation.
    pub history: String,
}

impl OutsideStepState {
    /// The memo in the journal of a step.
    pub fn of(state: &State) -> Result<Self, Error> {
        let Some(memo) = state.memo(OUTSIDE) else { return Ok(Self::default()) };
        Self::deserialize(memo)
            .map_err(|error| Error::failed(format!("the step's memo in its journal cannot be read: {error}")))
    }
}

/// Writes an outside step's memo and spend to the step's journal and to the flow's.
pub(crate) struct OutsideStepLog {
    step: String,
    journal: Arc<Journal>,
    flow: Arc<Journal>,
    secrets: Secrets,
    /// What the step's earlier attempts spent.
    before: Spend,
    bound: Amount,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    memo: OutsideStepState,
    /// Whether this process has sent the prompt.
    has_sent: bool,
}

impl OutsideStepLog {
    pub fn new(
        step: &str,
        [journal, flow]: [Arc<Journal>; 2],
        secrets: Secrets,
        bound: Amount,
        memo: OutsideStepState,
    ) -> Self {
        let before = flow.state().delegated(step);
        Self {
            step: step.into(),
            journal,
            flow,
            secrets,
            before,
            bound,
            progress: Progress { memo, has_sent: false }.into(),
        }
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock()
    }

    pub fn memo(&self) -> OutsideStepState {
        self.progress().memo.clone()
    }

    pub fn remember(&self, change: impl FnOnce(&mut OutsideStepState)) -> Result<(), Ending> {
        let memo = &mut self.progress().memo;
        change(memo);
        let event = Event::Remembered { rail: OUTSIDE.into(), memo: serde_json::json!(memo) };
        self.journal.append(event).map_err(Ending::failed)
    }

    /// `prompt`, after what the session has said so far unless the agent remembers that itself.
    pub fn with_history(&self, prompt: &str) -> String {
        match &self.progress().memo {
            OutsideStepState { context: None, history, .. } if !history.is_empty() => {
                format!("Earlier in this conversation:\n\n{history}Now:\n{prompt}")
            }
            _ => prompt.into(),
        }
    }

    /// Records that the prompt is about to be sent, so that a crash neither repeats it nor loses its cost.
    pub fn begin(&self) -> Result<(), Ending> {
        self.remember(|memo| memo.sent = true)?;
        self.progress().has_sent = true;
        self.report(None, None, Usd::default())
    }

    /// Records the usage and cost that the agent reported. Without a final `cost`, the step is charged at least
    /// `so_far`.
    pub fn report(&self, usage: Option<Usage>, cost: Option<Usd>, so_far: Usd) -> Result<(), Ending> {
        if !self.progress().has_sent {
            return Ok(());
        }
        let bound = Amount { cost: self.bound.cost.max(so_far), ..self.bound };
        let spend = self.before.and_outside(usage, cost, bound);
        let event = Event::Delegated { agent: self.step.clone(), spend, turns: 1 };
        self.flow.append(event.clone()).and_then(|()| self.journal.append(event)).map_err(Ending::failed)
    }

    /// Records how the step ended, and then that it may be tried again.
    pub fn close(&self, prompt: &str, ending: &Ending) -> Result<(), Ending> {
        let record = |event| self.journal.append(event).map_err(Ending::failed);
        if let Some(answer) = &ending.result {
            let exchange = format!("You were asked:\n{prompt}\n\nYou answered:\n{answer}\n\n");
            if self.memo().context.is_none() {
                self.remember(|memo| {
                    memo.history = clip(&(memo.history.clone() + &exchange), HISTORY_BYTES).into()
                })?;
            }
            let words = Block::Text { text: answer.clone(), extra: <_>::default() };
            let reply = Reply::new(vec![words], Stop::Done, None);
            // The answer is recorded for `bogie show`. Its cost is zero here because `report` has recorded it.
            let cost_usd = Some(Usd::default());
            record(Event::Replied { reply, cost_usd, unconfirmed: None })?;
        }
        record(Event::Ended(ending.clone()))?;
        self.remember(|memo| {
            memo.sent = false;
            if ending.result.is_some() {
                memo.task = None;
            }
        })
    }

    /// What this process has added to the step's charge.
    pub fn charge(&self) -> Amount {
        self.flow.state().delegated(&self.step).charged() - self.before.charged()
    }

    /// `text` without any key.
    pub fn redact(&self, text: &str) -> String {
        self.secrets.redact_text(text)
    }

    pub fn show_progress(&self, text: &str) {
        let text = clip(&self.redact(text), 200).into();
        self.flow.show(Event::Flow(FlowEvent::Doing { step: self.step.clone(), text }));
    }

    pub fn warn(&self, text: String) {
        // A disk that fails here fails the flow's next record too, which ends the run.
        self.flow.append(Event::Warning { text }).or_log("to record a warning");
    }
}
