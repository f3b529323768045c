//! One model call: reserve, record, send, retry, settle.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use bogie_rail::{
    Amount, Block, Budget, Ending, Event, Failure, Message, Model, ModelError, Price, Purpose, Reply,
    Request, State, Stop, Usd,
};
use tokio_util::sync::CancellationToken;

use super::{Flow, Pace};
use crate::journal::Journal;

/// A provider that asks for a longer wait has run out of something, and the run is better resumed later.
const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// An endpoint that has never answered is more likely mistyped than down.
const RETRIES_IF_NEVER_REACHED: usize = 2;

/// One agent's way to the model. Whatever goes through it is within the budget and in the journal.
#[derive(Clone)]
pub(crate) struct Meter {
    pub journal: Arc<Journal>,
    pub model: Arc<dyn Model>,
    pub affinity: String,
    /// What the agent's turns are for.
    pub purpose: Purpose,
    pub budget: Budget,
    pub price: Option<Price>,
    /// Without a cap the server's own applies, which is allowed only when there is no budget to keep.
    pub max_output: Option<u64>,
    pub retries: usize,
    pub pace: Arc<Pace>,
    /// Cancelled once the whole run is interrupted or out of time. A call made while an agent ends must heed it.
    pub stopped: CancellationToken,
}

/// A reply with its cost and, if it reported no usage, its charge; or an error that retries did not cure.
type Billed = Result<(Reply, Option<Usd>, Option<Amount>), ModelError>;

impl Meter {
    /// Asks for the next turn and records it.
    pub(super) async fn turn(&self) -> Flow<Result<(), ModelError>> {
        let state = self.journal.state();
        let billed = self.call(&state, self.purpose, self.max_output).await?;
        let event = billed.map(|(reply, cost_usd, unconfirmed)| Event::Replied {
            reply: tidy(reply, &state),
            cost_usd,
            unconfirmed,
        });
        drop(state);
        event.map_or_else(|error| Ok(Err(error)), |event| self.record(event).map(Ok))
    }

    /// Asks `question` after the context of `state`, for a rail's own use. The reply takes at most `cap` tokens.
    pub async fn consult(
        &self,
        mut state: State,
        question: String,
        purpose: Purpose,
        cap: u64,
    ) -> Flow<Result<Reply, ModelError>> {
        state.apply(&Event::Note { rail: String::new(), text: question });
        let billed = self.call(&state, purpose, self.max_output.map(|most| most.min(cap))).await?;
        if let Ok((reply, cost_usd, unconfirmed)) = billed.clone() {
            self.record(Event::Consulted { reply, cost_usd, unconfirmed })?;
        }
        Ok(billed.map(|(reply, ..)| reply))
    }

    fn record(&self, event: Event) -> Flow {
        self.journal.append(event).map_err(Ending::failed)
    }

    async fn call(&self, state: &State, purpose: Purpose, cap: Option<u64>) -> Flow<Billed> {
        let price = self.price.unwrap_or_default();
        let prompt = state.prompt_bound();
        let prefix = state.prefix().cloned().unwrap_or_default();
        let mut request = Request::new(&prefix, state.messages(), &self.affinity);
        (request.turn, request.purpose) = (state.turns(), purpose);
        let mut waits = self.waits();
        let mut attempt = 0;
        loop {
            let room = self.budget.reserve(prompt, cap.unwrap_or(0), &price).await;
            let mut reservation = room.map_err(Ending::exhausted)?;
            reservation.hold_unsent(self.pace.wait()).await;
            request.max_output = cap.map(|_| reservation.output());
            // What is charged for work that the provider did not count for us.
            let bound = |bytes: u64| price.bound(prompt, bytes.min(request.max_output.unwrap_or(u64::MAX)));
            self.record(Event::Requested { purpose, bound: bound(reservation.output()) })?;
            let on_text = |text: &str| {
                if purpose == self.purpose {
                    self.journal.show(Event::Delta { text: text.into() });
                }
            };
            let mut error = match self.model.complete(&request, &on_text).await {
                Ok(reply) => {
                    let cost_usd = self.price.zip(reply.usage).map(|(price, usage)| price.cost(&usage));
                    let charge = match reply.usage {
                        Some(usage) => Amount { tokens: usage.total(), cost: cost_usd.unwrap_or_default() },
                        None => bound(Message::Assistant(reply.blocks.clone()).token_bound()),
                    };
                    reservation.settle(charge);
                    let unconfirmed = reply.usage.is_none().then_some(charge);
                    return Ok(Ok((reply, cost_usd, unconfirmed)));
                }
                Err(error) => error,
            };
            let unconfirmed = error.streamed.map(bound);
            reservation.settle(unconfirmed.unwrap_or_default());
            let wait = match (error.kind, error.retry_after) {
                (Failure::Unreachable, _) if state.turns() == 0 && attempt >= RETRIES_IF_NEVER_REACHED => {
                    None
                }
                (Failure::Transient, Some(wait)) if wait > LONGEST_WAIT => {
                    let wait = humantime::format_duration(Duration::from_secs(wait.as_secs()));
                    error.message += &format!(" (the provider asks for a wait of {wait}; resume then)");
                    None
                }
                (Failure::Transient | Failure::Unreachable, asked) => {
                    waits.next().map(|own| asked.unwrap_or(own))
                }
                _ => None,
            };
            if let Some(wait) = wait.filter(|_| error.retry_after.is_some() || error.status == Some(429)) {
                self.pace.hold(wait);
            }
            let retry_in_ms = wait.map(|wait| wait.as_millis() as u64);
            self.record(Event::RequestFailed {
                reason: error.message.clone(),
                status: error.status,
                retry_in_ms,
                unconfirmed,
            })?;
            match wait {
                Some(wait) => tokio::time::sleep(wait).await,
                None => return Ok(Err(error)),
            }
            attempt += 1;
        }
    }

    fn waits(&self) -> impl Iterator<Item = Duration> + use<> {
        ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(500))
            .with_max_delay(Duration::from_secs(20))
            .with_max_times(self.retries)
            .with_jitter()
            .build()
    }
}

/// Gives each call an id that no other has, and drops the calls of a reply that was withdrawn.
fn tidy(mut reply: Reply, state: &State) -> Reply {
    reply.blocks.retain(|block| reply.stop != Stop::Refused || !matches!(block, Block::Call(_)));
    let earlier =
        |id: &str| state.messages().iter().any(|m| matches!(&**m, Message::Result(used, _) if used == id));
    let mut used = HashSet::new();
    for (index, block) in reply.blocks.iter_mut().enumerate() {
        if let Block::Call(call) = block {
            while call.id.is_empty() || earlier(&call.id) || !used.insert(call.id.clone()) {
                call.id = format!("call_{}_{index}_{:04x}", state.turns() + 1, fastrand::u16(..));
            }
        }
    }
    reply
}
