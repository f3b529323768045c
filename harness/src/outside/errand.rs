//! The books of one outside step: what a later process must know of it, and what it has spent.

use std::sync::Arc;

use bogie_rail::{Amount, Block, Ending, Event, FlowEvent, Record, Reply, Spend, Stop, Usage, Usd, clip};
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use super::leave::NAME;
use crate::journal::Journal;
use crate::secrets::Secrets;

const HISTORY_BYTES: usize = 256 << 10;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Memo {
    /// Whether the agent may have the prompt and the step has not ended since.
    pub sent: bool,
    /// The remote task, for as long as it can be taken up again.
    pub task: Option<String>,
    /// The remote conversation.
    pub context: Option<String>,
    /// The task's question, until the answer is on its way.
    pub asking: Option<String>,
    /// The session's prompts and answers, for an agent that keeps no conversation.
    pub history: String,
}

impl Memo {
    pub fn in_records(records: &[Record]) -> Self {
        let last = records.iter().rev().find_map(|record| match &record.event {
            Event::Remembered { rail, memo } if rail == NAME => Self::deserialize(memo).ok(),
            _ => None,
        });
        last.unwrap_or_default()
    }
}

pub(crate) struct Errand {
    step: String,
    journal: Arc<Journal>,
    flow: Arc<Journal>,
    secrets: Secrets,
    /// What the step's earlier attempts spent.
    before: Spend,
    bound: Amount,
    notes: Mutex<Notes>,
}

#[derive(Default)]
struct Notes {
    memo: Memo,
    /// Whether this process has sent the prompt.
    began: bool,
}

impl Errand {
    pub fn new(
        step: &str,
        [journal, flow]: [Arc<Journal>; 2],
        secrets: Secrets,
        bound: Amount,
        memo: Memo,
    ) -> Self {
        let before = flow.state().delegated(step);
        Self {
            step: step.into(),
            journal,
            flow,
            secrets,
            before,
            bound,
            notes: Notes { memo, began: false }.into(),
        }
    }

    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock()
    }

    pub fn memo(&self) -> Memo {
        self.notes().memo.clone()
    }

    pub fn remember(&self, change: impl FnOnce(&mut Memo)) -> Result<(), Ending> {
        let memo = &mut self.notes().memo;
        change(memo);
        let event = Event::Remembered { rail: NAME.into(), memo: serde_json::json!(memo) };
        self.journal.append(event).map_err(Ending::failed)
    }

    /// `prompt`, after what the session has said so far unless the agent remembers that itself.
    pub fn retold(&self, prompt: &str) -> String {
        match &self.notes().memo {
            Memo { context: None, history, .. } if !history.is_empty() => {
                format!("Earlier in this conversation:\n\n{history}Now:\n{prompt}")
            }
            _ => prompt.into(),
        }
    }

    /// Comes before the prompt is sent, so that a crash neither repeats it nor loses its cost.
    pub fn begin(&self) -> Result<(), Ending> {
        self.remember(|memo| memo.sent = true)?;
        self.notes().began = true;
        self.report(None, None, Usd::default())
    }

    /// Records the final figures that the agent gave. Without a final cost, it is at least `so_far`.
    pub fn report(&self, usage: Option<Usage>, cost: Option<Usd>, so_far: Usd) -> Result<(), Ending> {
        if !self.notes().began {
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
            let (reply, cost_usd) = (Reply::new(vec![words], Stop::Done, None), Some(Usd::default()));
            // The answer is for `bogie show`. Its cost has been reported apart.
            record(Event::Replied { reply, cost_usd, unconfirmed: None })?;
        }
        record(Event::Ended(ending.clone()))?;
        self.remember(|memo| {
            (memo.sent, memo.task) = (false, memo.task.take().filter(|_| ending.result.is_none()))
        })
    }

    /// What this process has added to the step's charge.
    pub fn charge(&self) -> Amount {
        self.flow.state().delegated(&self.step).charged() - self.before.charged()
    }

    /// `text` without any key.
    pub fn clean(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.secrets.redact(text.as_bytes())).into()
    }

    pub fn doing(&self, text: &str) {
        let text = clip(&self.clean(text), 200).into();
        self.flow.show(Event::Flow(FlowEvent::Doing { step: self.step.clone(), text }));
    }

    pub fn warn(&self, text: String) {
        // A disk that fails here fails the flow's next record too, which ends the run.
        let _ = self.flow.append(Event::Warning { text });
    }
}
