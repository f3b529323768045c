//! One request to a model: reserve, record, send, settle.

use bogie_rail::{
    Amount, Consultation, Ending, Event, Limit, Message, ModelError, Purpose, Record, Reply, Request, State,
    Usd,
};

use super::{ModelClient, Route};
use crate::journal::{self, partial_reply::ReplyWriter};

const PROBE: &str = "Reply with one word.";

/// What differs from one kind of call to another.
#[derive(Clone, Copy)]
pub(super) struct CallTerms {
    pub purpose: Purpose,
    /// A cap on the reply that is lower than the model's.
    pub max_output: u64,
}

/// A reply, and what it is charged.
pub(super) struct BilledReply {
    pub reply: Reply,
    pub cost_usd: Option<Usd>,
    /// The charge, if the reply reported no usage.
    pub unconfirmed: Option<Amount>,
}

/// One try's error, and what it is charged.
pub(super) struct FailedTry {
    pub error: ModelError,
    pub unconfirmed: Option<Amount>,
}

impl ModelClient {
    /// Makes one try. The caller records its outcome.
    pub(super) async fn send(
        &self,
        state: &State,
        Route { connection, provider, .. }: &Route,
        CallTerms { purpose, max_output }: CallTerms,
    ) -> Result<Result<BilledReply, FailedTry>, Ending> {
        let access = &self.access;
        let known_price = connection.info.price();
        let price = known_price.unwrap_or_default();
        let has_budget = access.budget.has_limit(Limit::Cost) || access.budget.has_limit(Limit::Tokens);
        let cap = (connection.is_capped || has_budget).then(|| connection.reply_room.min(max_output));
        let prompt = state.prompt_bound();
        let room = access.budget.reserve(prompt, cap.unwrap_or(0), &price).await;
        let mut reservation = room.map_err(Ending::exhausted)?;
        reservation.hold_unsent(provider.rate_limiter.wait()).await;

        let prefix = state.prefix().cloned().unwrap_or_default();
        let mut request = Request::new(&prefix, state.messages(), &access.affinity);
        request.turn = state.turns();
        request.purpose = purpose;
        request.alternates_roles = state.alternates_roles();
        request.max_output = cap.map(|_| reservation.output());
        // The charge for this many bytes of reply, if the provider reports no usage.
        let bound = |bytes: u64| price.bound(prompt, bytes.min(request.max_output.unwrap_or(u64::MAX)));
        let requested = journal::now();
        let event = Event::Requested { purpose, bound: bound(reservation.output()) };
        self.journal.copy(Record::new(requested, event)).map_err(Ending::failed)?;
        let partial_reply = ReplyWriter::new(&self.journal, requested);
        let on_text = |text: &str| {
            if purpose == access.purpose {
                self.journal.show(Event::Delta { text: text.into() });
                partial_reply.push(text);
            }
        };
        let outcome = tokio::select! {
            biased;
            outcome = connection.model.complete(&request, &on_text) => outcome,
            never = partial_reply.publish() => match never {},
        };
        match outcome {
            Ok(reply) => {
                let cost_usd = reply.cost(known_price);
                let charge = match reply.usage {
                    Some(usage) => Amount { tokens: usage.total(), cost: cost_usd.unwrap_or_default() },
                    None => bound(Message::Assistant(reply.blocks.clone()).token_bound()),
                };
                reservation.settle(charge);
                let unconfirmed = reply.usage.is_none().then_some(charge);
                Ok(Ok(BilledReply { reply, cost_usd, unconfirmed }))
            }
            Err(error) => {
                let unconfirmed = error.streamed.map(bound);
                reservation.settle(unconfirmed.unwrap_or_default());
                Ok(Err(FailedTry { error, unconfirmed }))
            }
        }
    }

    /// Whether the model of `route` answers a question that no server could refuse.
    pub(super) async fn probe(&self, route: usize) -> Result<bool, Ending> {
        let state = State::default().after(&[Event::Note { rail: String::new(), text: PROBE.into() }]);
        let terms = CallTerms { purpose: Purpose::Rail, max_output: 16 };
        let outcome = self.send(&state, &self.access.routes[route], terms).await?;
        let is_up = outcome.is_ok();
        self.record(match outcome {
            Ok(BilledReply { reply, cost_usd, unconfirmed }) => {
                Event::Consulted { reply, question: Consultation::new(PROBE).hash(), cost_usd, unconfirmed }
            }
            Err(FailedTry { error, unconfirmed }) => Event::RequestFailed {
                reason: error.message,
                status: error.status,
                retry_in_ms: None,
                unconfirmed,
            },
        })?;
        Ok(is_up)
    }
}
