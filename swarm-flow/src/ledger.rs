//! The operators of a flow that keeps its own ledger: it records where each piece of work stands, and a later process
//! goes on from those records. Only the attempts that were under way are replayed.

use std::sync::Arc;

use bogie_rail::{AttemptId, Event, FlowEvent, Item, OpenQuestion};
use serde::Deserialize;
use serde_json::Value;

use crate::error::{Error, Result};
use crate::runner::StepAnswer;
use crate::{Backlog, GitWork, NewItem, Outcome, Wf, Work, read_answer};

/// The most that one record of an item, or the remembered value, may hold.
const RECORD_BYTES: usize = 256 << 10;

/// A person's words in reply to the question at which an attempt stopped.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AttemptAnswer {
    /// The `question` of the step's outcome.
    pub question: OpenQuestion,
    /// The words.
    pub text: String,
}

impl Wf {
    /// These operators, for steps that depend on no step outside. Each call with the same `name` and `number` replays
    /// what the earlier ones did, in this process or another.
    ///
    /// A step that stops at a policy's question, or at a budget of the flow's, gives its outcome but has not ended. It
    /// goes on at the next call, with `answer`.
    pub fn attempt(&self, name: &str, number: u64, answer: Option<AttemptAnswer>) -> Result<Self> {
        let read = |AttemptAnswer { question, text }| {
            let value = read_answer(&question.inquiry, &text).map_err(Error::invalid)?;
            Ok(Arc::new(StepAnswer { question, value }))
        };
        let id = AttemptId::new(name, number);
        let mut inner = self.clone();
        inner.scope.answer = answer.map(read).transpose()?;
        inner.path = id.step_key("");
        self.scheduler.begin_attempt(&id);
        inner.scope.attempt = Some(id);
        Ok(inner)
    }

    /// These operators, for steps that no later process replays.
    pub fn afresh(&self) -> Self {
        let mut inner = self.clone();
        inner.scope.attempt =
            Some(AttemptId::new("", self.scheduler.with_history(|history| history.process())));
        inner.scope.answer = None;
        inner
    }

    /// The items as earlier processes left them.
    pub fn items(&self) -> Vec<Arc<Item>> {
        self.scheduler.with_history(|history| history.items().cloned().collect())
    }

    /// Records where an item stands, for the run's report and for later processes.
    pub fn record_item(&self, item: Item) -> Result<()> {
        if item.key.is_empty() || item.title.trim().is_empty() {
            return Err(Error::invalid("an item needs a `key` and a `title`"));
        }
        self.record_small(FlowEvent::Item { item: item.into() })
    }

    /// Stores `value` for later processes.
    pub fn remember(&self, value: Value) -> Result<()> {
        self.record_small(FlowEvent::Remembered { value })
    }

    /// What an earlier process last remembered.
    pub fn recall(&self) -> Value {
        self.scheduler.with_history(|history| history.remembered().clone())
    }

    fn record_small(&self, event: FlowEvent) -> Result<()> {
        if serde_json::to_vec(&event).map_err(Error::from_source)?.len() > RECORD_BYTES {
            return Err(Error::invalid(format!("a record may hold at most {} KiB", RECORD_BYTES >> 10)));
        }
        self.scheduler.record(Event::Flow(event))
    }

    /// The run's backlog as it is now. With `since`, this waits until it has another version, and that wait alone
    /// does not keep the run from ending.
    pub async fn backlog(&self, since: Option<&str>) -> Result<Backlog> {
        let _live = since.is_none().then(|| self.scheduler.count_as_live());
        self.scheduler.host.backlog(since).await.map_err(Error::invalid)
    }

    /// Appends `items` to the backlog that is planned from a specification. The error says why they do not fit.
    pub async fn add_items(&self, items: &[NewItem]) -> Result<(), String> {
        let _live = self.scheduler.count_as_live();
        self.scheduler.host.add_items(items).await
    }

    /// Works on the commits and branches of the user's repository.
    pub async fn git(&self, work: GitWork) -> Result<Outcome> {
        Ok(self.step(Work::Git(work)).await?.1)
    }
}
