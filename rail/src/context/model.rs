//! A rail's own calls to a model.

use std::sync::Arc;

use async_trait::async_trait;

use crate::{Allowance, Purpose, RailResult, Reply, State, short_hash};

/// Calls a model for a rail. Each call is reserved from the agent's budget and recorded in its journal. It is not
/// a turn, and does not enter the agent's context.
#[async_trait]
pub trait ModelCaller: Send + Sync {
    /// Makes one call. If the budget has no room, the error is a [`Limit`](crate::Limit), and a hook that returns
    /// that error ends the run `exhausted`.
    ///
    /// A hook that runs again after a crash, and asks the same question, gets the reply that was paid for.
    async fn ask(&self, consultation: Consultation) -> RailResult<Reply>;

    /// A caller of the model `name`, written `PROVIDER/NAME`. An empty name is the agent's own model.
    fn with_model(&self, name: &str) -> RailResult<Arc<dyn ModelCaller>>;

    /// What is left of each limit on the agent's turns, tokens, cost and time, those of its ancestors included.
    fn allowances(&self) -> Vec<Allowance>;
}

/// A question that a rail puts to a model.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Consultation {
    /// The question.
    pub question: String,
    /// The system prompt and messages that come before the question.
    pub context: State,
    /// What the call is for, as the journal and traces name it.
    pub purpose: Purpose,
    /// The most tokens in the reply, if the agent's own replies have a cap.
    pub max_tokens: u64,
    /// The most further tries after a failure that may pass.
    pub retries: usize,
    /// True if the call waits out an outage as the agent's turns do. `retries` then counts only HTTP 500s, which may
    /// be the question's own fault.
    pub waits: bool,
}

impl Consultation {
    /// A question with no context.
    pub fn new(question: impl Into<String>) -> Self {
        Self {
            question: question.into(),
            context: State::default(),
            purpose: Purpose::Rail,
            max_tokens: 4_000,
            retries: 2,
            waits: false,
        }
    }

    /// The hash by which the journal knows the question.
    pub fn hash(&self) -> String {
        short_hash(&self.question)
    }

    /// Asks after the context of `state`. The request then extends the agent's last, which the provider has cached.
    pub fn after(self, state: &State) -> Self {
        Self { context: state.clone(), ..self }
    }

    /// The same question with another purpose.
    pub fn purpose(self, purpose: Purpose) -> Self {
        Self { purpose, ..self }
    }

    /// The same question with another cap on the reply.
    pub fn max_tokens(self, max_tokens: u64) -> Self {
        Self { max_tokens, ..self }
    }
}
