//! One model call: reserve, record, send, retry, settle.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use bogie_rail::{
    Amount, Block, Budget, Consultation, Ending, Event, Message, Model, ModelError, ModelErrorKind, Output,
    Price, Purpose, RailResult, Reply, Request, Rewrite, State, Stop, Usd,
};
use tokio_util::sync::CancellationToken;

use super::RateLimiter;
use crate::journal::Journal;
use crate::providers::ModelInfo;

/// A provider that asks for a longer wait has run out of something, and the run is better resumed later.
const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// An endpoint that has never answered is more likely mistyped than down.
const RETRIES_IF_NEVER_REACHED: usize = 2;

/// A model, and the terms on which one agent may call it.
#[derive(Clone)]
pub(crate) struct ModelAccess {
    pub model: Arc<dyn Model>,
    pub info: ModelInfo,
    pub price: Option<Price>,
    /// The cap on each reply. Without one the server's own applies, which is allowed only if there is no budget.
    pub max_output: Option<u64>,
    pub rate_limiter: Arc<RateLimiter>,
    pub retries: usize,
    pub budget: Budget,
    /// A name for the agent that stays the same on resume, by which a provider routes it to its cache.
    pub affinity: String,
    /// What the agent's turns are for.
    pub purpose: Purpose,
    /// Cancelled once the whole run is interrupted or out of time.
    pub stopped: CancellationToken,
}

/// Calls one agent's model. Every call is within the agent's budget and in its journal.
#[derive(Clone)]
pub(crate) struct ModelClient {
    pub journal: Arc<Journal>,
    pub access: ModelAccess,
}

/// What differs from one kind of call to another.
struct CallTerms {
    purpose: Purpose,
    /// An upper bound on the prompt's tokens.
    prompt_bound: u64,
    max_output: Option<u64>,
    retries: usize,
}

/// A reply, and what it is charged.
struct BilledReply {
    reply: Reply,
    cost_usd: Option<Usd>,
    /// The charge, if the reply reported no usage.
    unconfirmed: Option<Amount>,
}

impl ModelClient {
    /// Asks for the next turn and records it. The inner error is one that retries did not cure.
    pub(super) async fn turn(&self) -> Result<Result<(), ModelError>, Ending> {
        let state = self.journal.state();
        let ModelAccess { purpose, max_output, retries, .. } = self.access;
        let terms = CallTerms { purpose, prompt_bound: state.prompt_bound(), max_output, retries };
        let BilledReply { reply, cost_usd, unconfirmed } = match self.call(&state, terms).await? {
            Ok(billed) => billed,
            Err(error) => return Ok(Err(error)),
        };
        let reply = with_unique_call_ids(reply, &state);
        // While this copy is held, recording would have to clone the whole state.
        drop(state);
        self.record(Event::Replied { reply, cost_usd, unconfirmed }).map(Ok)
    }

    /// Makes a rail's call. `is_other_model` says that the context was made with another model than this one.
    pub async fn consult(&self, consultation: Consultation, is_other_model: bool) -> RailResult<Reply> {
        let question_hash = consultation.hash();
        let Consultation { question, context: mut state, purpose, max_tokens, retries, .. } = consultation;
        // No provider takes a call without its result.
        for (call, _) in state.open_calls().to_vec() {
            state.apply(&Event::CallEnded { call: call.id, output: Output::text("[no result yet]") });
        }
        state.apply(&Event::Note { rail: String::new(), text: self.journal.redact(&question) });
        let mut prompt_bound = state.prompt_bound();
        if is_other_model {
            // Another model accepts no signature of the first, and counts tokens in its own way.
            state.apply(&Event::Rewritten { rail: String::new(), rewrite: Rewrite::DropReasoning });
            prompt_bound = state.prefix().map_or(0, |prefix| prefix.token_bound())
                + state.messages().iter().map(|message| message.token_bound()).sum::<u64>();
        }
        let terms = CallTerms {
            purpose: if matches!(purpose, Purpose::Turn | Purpose::Judge) { Purpose::Rail } else { purpose },
            prompt_bound,
            max_output: self.access.max_output.map(|most| most.min(max_tokens)),
            retries: retries.min(self.access.retries),
        };
        let called = self.access.stopped.run_until_cancelled(self.call(&state, terms)).await;
        let BilledReply { reply, cost_usd, unconfirmed } = match called.ok_or("the run was stopped")? {
            Ok(billed) => billed?,
            Err(Ending { limit: Some(limit), .. }) => return Err(limit.into()),
            Err(ending) => return Err(ending.reason.unwrap_or_default().into()),
        };
        self.journal.append(Event::Consulted {
            reply: reply.clone(),
            question: question_hash,
            cost_usd,
            unconfirmed,
        })?;
        Ok(reply)
    }

    fn record(&self, event: Event) -> Result<(), Ending> {
        self.journal.append(event).map_err(Ending::failed)
    }

    async fn call(&self, state: &State, terms: CallTerms) -> Result<Result<BilledReply, ModelError>, Ending> {
        let CallTerms { purpose, prompt_bound: prompt, max_output: cap, retries } = terms;
        let access = &self.access;
        let price = access.price.unwrap_or_default();
        let prefix = state.prefix().cloned().unwrap_or_default();
        let mut request = Request::new(&prefix, state.messages(), &access.affinity);
        request.turn = state.turns();
        request.purpose = purpose;
        let mut waits = retry_waits(retries);
        let mut attempt = 0;
        loop {
            let room = access.budget.reserve(prompt, cap.unwrap_or(0), &price).await;
            let mut reservation = room.map_err(Ending::exhausted)?;
            reservation.hold_unsent(access.rate_limiter.wait()).await;
            request.max_output = cap.map(|_| reservation.output());
            // The charge for this many bytes of reply, if the provider reports no usage.
            let bound = |bytes: u64| price.bound(prompt, bytes.min(request.max_output.unwrap_or(u64::MAX)));
            self.record(Event::Requested { purpose, bound: bound(reservation.output()) })?;
            let on_text = |text: &str| {
                if purpose == access.purpose {
                    self.journal.show(Event::Delta { text: text.into() });
                }
            };
            let mut error = match access.model.complete(&request, &on_text).await {
                Ok(reply) => {
                    let cost_usd = access.price.zip(reply.usage).map(|(price, usage)| price.cost(&usage));
                    let charge = match reply.usage {
                        Some(usage) => Amount { tokens: usage.total(), cost: cost_usd.unwrap_or_default() },
                        None => bound(Message::Assistant(reply.blocks.clone()).token_bound()),
                    };
                    reservation.settle(charge);
                    let unconfirmed = reply.usage.is_none().then_some(charge);
                    return Ok(Ok(BilledReply { reply, cost_usd, unconfirmed }));
                }
                Err(error) => error,
            };
            let unconfirmed = error.streamed.map(bound);
            reservation.settle(unconfirmed.unwrap_or_default());
            let wait = match (error.kind, error.retry_after) {
                (ModelErrorKind::Unreachable, _)
                    if state.turns() == 0 && attempt >= RETRIES_IF_NEVER_REACHED =>
                {
                    None
                }
                (ModelErrorKind::Transient, Some(wait)) if wait > LONGEST_WAIT => {
                    let wait = humantime::format_duration(Duration::from_secs(wait.as_secs()));
                    error.message += &format!(" (the provider asks for a wait of {wait}; resume then)");
                    None
                }
                (ModelErrorKind::Transient | ModelErrorKind::Unreachable, asked) => {
                    waits.next().map(|own| asked.unwrap_or(own))
                }
                _ => None,
            };
            if let Some(wait) = wait.filter(|_| error.retry_after.is_some() || error.status == Some(429)) {
                access.rate_limiter.hold(wait);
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
}

fn retry_waits(retries: usize) -> impl Iterator<Item = Duration> {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(500))
        .with_max_delay(Duration::from_secs(20))
        .with_max_times(retries)
        .with_jitter()
        .build()
}

/// Gives each call an id that no other has, and drops the calls of a reply that was withdrawn.
fn with_unique_call_ids(mut reply: Reply, state: &State) -> Reply {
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
