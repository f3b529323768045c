//! An agent that remembers. Each question is a step that continues the one before, so a fork costs nothing.

use bogie_rail::{Event, FlowEvent};
use futures_util::lock::Mutex;

use crate::error::{Error, Result};
use crate::schema::Schema;
use crate::{AgentOptions, FailureKind, Outcome, StepWorkspace, Wf, Work};

/// How many more tries an agent gets when its answer does not fit its schema.
const SCHEMA_RETRIES: usize = 2;

/// An agent that remembers earlier questions; see [`Wf::agent_session`]. Calls that overlap run one at a
/// time.
pub struct Session {
    wf: Wf,
    conversation: Mutex<Conversation>,
}

#[derive(Clone)]
struct Conversation {
    options: AgentOptions,
    /// The id of the step that the next question continues.
    last: Option<String>,
    /// Whether the context is summarised before the next question.
    compact: bool,
}

impl Session {
    pub(crate) fn new(wf: Wf, options: AgentOptions) -> Self {
        let last = options.continues.clone();
        Self { wf, conversation: Mutex::new(Conversation { options, last, compact: false }) }
    }

    /// Asks the agent. `options` apply to this question alone.
    pub async fn ask(&self, prompt: impl Into<String>, options: AgentOptions) -> Result<Outcome> {
        self.ask_at(&self.wf, prompt.into(), options).await
    }

    /// As [`ask`](Self::ask), in the phase and the budget of `wf`.
    pub(crate) async fn ask_at(&self, wf: &Wf, prompt: String, options: AgentOptions) -> Result<Outcome> {
        let mut conversation = self.conversation.lock().await;
        let mut options = options.over(&conversation.options);
        options.reject_ignored(!options.check.is_empty()).map_err(Error::invalid)?;
        if conversation.last.is_some() && options.outside != conversation.options.outside {
            return Err(Error::invalid("a session keeps to one agent, so `outside` cannot change within it"));
        }
        conversation.options.outside.clone_from(&options.outside);
        let Some(wanted) = options.schema.clone().filter(|_| !prompt.trim().is_empty()) else {
            return conversation.send(wf, prompt, &mut options).await;
        };
        let schema = Schema::new(&wanted)?;
        options.label.get_or_insert_with(|| {
            prompt.trim().lines().next().unwrap_or_default().chars().take(60).collect()
        });
        let mut prompt =
            format!("{prompt}\n\nYour final answer must be only JSON that fits this schema:\n{wanted}");
        let mut retries = 0..SCHEMA_RETRIES;
        loop {
            let outcome = conversation.send(wf, prompt, &mut options).await?;
            let Some(answer) = outcome.value.as_str().filter(|_| outcome.ok) else { return Ok(outcome) };
            let problems = match schema.read(answer) {
                Ok(value) => return Ok(Outcome { value, ..outcome }),
                Err(problems) => problems,
            };
            let (reason, is_last) =
                (format!("the answer does not fit the schema: {problems}"), retries.next().is_none());
            let step = conversation.last.clone().unwrap_or_default();
            wf.scheduler.record(Event::Flow(FlowEvent::Rejected {
                step,
                reason: reason.clone(),
                is_last,
            }))?;
            if is_last {
                return Ok(Outcome { more: outcome.more, ..Outcome::failure(FailureKind::Failed, reason) });
            }
            prompt = format!(
                "That answer does not fit the schema:\n{problems}\nGive it again, as JSON and nothing else."
            );
        }
    }

    /// Another session with the same memory, in the same workspace or worktree.
    pub async fn fork(&self) -> Self {
        Self { wf: self.wf.clone(), conversation: Mutex::new(self.conversation.lock().await.clone()) }
    }

    /// Summarises the session's context before its next answer.
    pub async fn compact(&self) {
        let mut conversation = self.conversation.lock().await;
        conversation.compact = conversation.last.is_some();
    }
}

impl Conversation {
    async fn send(&mut self, wf: &Wf, prompt: String, options: &mut AgentOptions) -> Result<Outcome> {
        let work = Work::Agent {
            prompt,
            options: options.clone().into(),
            after: self.last.clone(),
            compact: self.compact,
        };
        let (id, outcome) = wf.step(work).await?;
        self.last = Some(id);
        self.compact = false;
        if let Some(name) = outcome.worktree() {
            for place in [&mut self.options.worktree, &mut options.worktree]
                .into_iter()
                .filter(|place| **place == StepWorkspace::New)
            {
                *place = StepWorkspace::Worktree(name.into());
            }
        }
        Ok(outcome)
    }
}
