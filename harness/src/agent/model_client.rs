//! One model call: its tries, the pauses between them, and the model that each goes to.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use bogie_rail::transcript::breaks_alternation;
use bogie_rail::{
    Allowance, Block, Budget, Consultation, Ending, Event, Limit, Message, ModelError, ModelErrorKind,
    Output, Pause, Purpose, RailResult, Reply, Rewrite, State, Stop,
};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::repairs::is_refusal;
use super::request::{BilledReply, CallTerms, FailedTry};
use super::retries::{NextTry, Patience, Retries, SHORT_WAIT};
use super::time_limit::Waiting;
use super::{Route, TimeLimit, WaitClock, switching};
use crate::journal::{self, Journal};

/// An outage that lasts this long is recorded as a pause.
const PAUSE_AFTER: Duration = Duration::from_secs(10);

/// The models that one agent may call, and its terms.
#[derive(Clone)]
pub(crate) struct ModelAccess {
    /// The agent's own model, and then those that take over while it is down.
    pub routes: Vec<Route>,
    pub patience: Patience,
    pub budget: Budget,
    /// The limits on the time of the agent's ancestors, and on its own.
    pub time_limits: Vec<Arc<TimeLimit>>,
    pub waits: Arc<WaitClock>,
    /// A name for the agent that stays the same on resume, by which a provider routes it to its cache.
    pub affinity: String,
    /// What the agent's turns are for.
    pub purpose: Purpose,
    /// Cancelled once the whole run is interrupted or out of time.
    pub stopped: CancellationToken,
}

impl ModelAccess {
    pub fn own(&self) -> &Route {
        &self.routes[0]
    }

    /// What is left of each limit on tokens, cost and time.
    pub fn allowances(&self) -> Vec<Allowance> {
        let of_time = |limit: &Arc<TimeLimit>| {
            Allowance::new(Limit::Time, limit.left().as_secs_f64(), limit.total.as_secs_f64())
        };
        self.budget.allowances().into_iter().chain(self.time_limits.iter().map(of_time)).collect()
    }
}

/// Calls one agent's model. Every call is within the agent's budget and in its journal.
#[derive(Clone)]
pub(crate) struct ModelClient {
    pub journal: Arc<Journal>,
    pub access: ModelAccess,
}

/// A call that has no reply.
pub(super) struct Failure {
    pub error: ModelError,
    /// The model that failed.
    pub route: usize,
    /// The events that fit the agent's state to that model. None has been recorded.
    pub findings: Vec<Event>,
    /// False if the call can be tried further.
    pub is_final: bool,
}

impl ModelClient {
    /// Asks for the next turn as if the events of a `repair` had happened, and records both if the model replies.
    /// `waiting` keeps the agent's time from running out, from the first failure on.
    pub(super) async fn turn(
        &self,
        repair: &[Event],
        retries: &mut Retries,
        waiting: &mut Option<Waiting>,
    ) -> Result<Result<(), Failure>, Ending> {
        let state = self.journal.state().after(repair);
        let terms = CallTerms { purpose: self.access.purpose, max_output: u64::MAX };
        let (BilledReply { reply, cost_usd, unconfirmed }, findings) =
            match self.call(&state, terms, retries, waiting).await? {
                Ok(replied) => replied,
                Err(failure) => return Ok(Err(failure)),
            };
        let reply = with_unique_call_ids(reply, &state);
        // While this copy is held, recording would have to clone the messages.
        drop(state);
        let replied = Event::Replied { reply, cost_usd, unconfirmed };
        repair
            .iter()
            .cloned()
            .chain(findings)
            .chain([replied])
            .try_for_each(|event| self.record(event))
            .map(Ok)
    }

    /// Makes a rail's call. `is_other_model` says that the context was made with another model than this one.
    pub async fn consult(&self, consultation: Consultation, is_other_model: bool) -> RailResult<Reply> {
        let question_hash = consultation.hash();
        let Consultation { question, context: mut state, purpose, max_tokens, retries, waits, .. } =
            consultation;
        // No provider takes a call without its result.
        for (call, _) in state.open_calls().to_vec() {
            state.apply(&Event::CallEnded { call: call.id, output: Output::text("[no result yet]") });
        }
        state.apply(&Event::Note { rail: String::new(), text: self.journal.redact(&question) });
        if is_other_model {
            state.apply(&Event::ModelChanged { fallback: None });
        }
        let purpose = if matches!(purpose, Purpose::Turn | Purpose::Judge) { Purpose::Rail } else { purpose };
        let usual = self.access.patience;
        let patience = Patience {
            retries: if waits {
                usual.retries
            } else {
                Some(usual.retries.map_or(retries, |most| most.min(retries)))
            },
            internal_error_retries: Some(retries),
            // What a run does after its ending, such as noting lessons, must not hold it for hours.
            max_wait: if waits { usual.max_wait } else { usual.max_wait.min(Duration::from_secs(300)) },
        };
        let asking = self.ask(state, CallTerms { purpose, max_output: max_tokens }, patience);
        let BilledReply { reply, cost_usd, unconfirmed } =
            match self.access.stopped.run_until_cancelled(asking).await.ok_or("the run was stopped")? {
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

    /// Sends a rail's question. If a strict template may be what refuses it, it is sent once more in strict order.
    async fn ask(
        &self,
        mut state: State,
        terms: CallTerms,
        patience: Patience,
    ) -> Result<Result<BilledReply, ModelError>, Ending> {
        // Only the agent's own model has the prompt in its cache.
        let routes =
            if terms.purpose == Purpose::Cache { &self.access.routes[..1] } else { &self.access.routes };
        let mut retries = Retries::new(routes, patience);
        let mut waiting = None;
        loop {
            let Failure { error, route, is_final, .. } =
                match self.call(&state, terms, &mut retries, &mut waiting).await? {
                    Ok((billed, findings)) => {
                        // The agent's turns stay with their model, but the user is told where the question went.
                        if let [warning, Event::ModelChanged { fallback: Some(_) }, ..] = &findings[..] {
                            self.record(warning.clone())?;
                        }
                        return Ok(Ok(billed));
                    }
                    Err(failure) => failure,
                };
            if is_final {
                self.end_pause(&mut retries)?;
            }
            let is_refused = error.kind == ModelErrorKind::Rejected || error.is_internal_error();
            let may_be_strict = is_refused && terms.purpose != Purpose::Cache && !state.alternates_roles();
            if is_final
                && may_be_strict
                && breaks_alternation(&state.messages()[state.accepted().min(state.messages().len())..])
            {
                state.apply(&Event::Rewritten { rail: String::new(), rewrite: Rewrite::AlternateRoles });
                retries = Retries::new(routes, Patience { retries: Some(0), ..patience }).only(route);
            } else if is_final {
                return Ok(Err(error));
            }
        }
    }

    pub(super) fn record(&self, event: Event) -> Result<(), Ending> {
        self.journal.append(event).map_err(Ending::failed)
    }

    /// Tries until there is a reply, `retries` gives up, or the request itself is suspected. With a reply come the
    /// events that fit the agent's state to the model that gave it.
    async fn call(
        &self,
        state: &State,
        terms: CallTerms,
        retries: &mut Retries,
        waiting: &mut Option<Waiting>,
    ) -> Result<Result<(BilledReply, Vec<Event>), Failure>, Ending> {
        let routes = &self.access.routes;
        let mut next = retries.resume();
        loop {
            self.record_pause(retries, &next)?;
            next.wait().await;
            let index = next.route;
            let mut findings = switching::to_model(state, routes, index);
            let began = Instant::now();
            let mut failed = match self.send(&state.after(&findings), &routes[index], terms).await? {
                Ok(billed) => {
                    routes[index].provider.mark_replied();
                    routes[index].health.mark_replied(retries.has_failed);
                    findings.extend(switching::to_window(
                        &state.after(&findings),
                        routes,
                        index,
                        billed.reply.window,
                    ));
                    self.end_pause(retries)?;
                    return Ok(Ok((billed, findings)));
                }
                Err(failed) => failed,
            };
            if failed.error.kind.may_pass() {
                waiting.get_or_insert_with(|| self.access.waits.start());
            }
            let following = self.after_failure(retries, index, began, &mut failed)?;
            let error = failed.error;
            // A fallback's refusal is not what the call waits for.
            if error.kind.may_pass() {
                retries.waits_because = Some(error.message.clone());
            }
            match following {
                Some(following) if !(error.is_internal_error() && retries.suspects_request(index)) => {
                    next = following
                }
                following => {
                    findings.extend(switching::to_window(
                        &state.after(&findings),
                        routes,
                        index,
                        error.window,
                    ));
                    return Ok(Err(Failure { error, route: index, findings, is_final: following.is_none() }));
                }
            }
        }
    }

    /// Records a failed try of `route`, and gives the next if there is one.
    fn after_failure(
        &self,
        retries: &mut Retries,
        route: usize,
        began: Instant,
        FailedTry { error, unconfirmed }: &mut FailedTry,
    ) -> Result<Option<NextTry>, Ending> {
        let Route { connection, provider, .. } = &self.access.routes[route];
        if self.access.routes.len() > 1 {
            error.message = format!("{}: {}", connection.name, error.message);
        }
        let next = if error.kind.may_pass() {
            retries.mark_failed(route, began, error);
            retries.next()
        } else if route > 0 && error.is_providers_failure() {
            // A fallback's key or credit is no reason to stop waiting for the agent's own model.
            self.record(Event::Warning { text: format!("a fallback cannot be used: {error}") })?;
            // The fallbacks after it must not be used to get around its refusal.
            retries.give_up(route..self.access.routes.len());
            retries.next()
        } else if route > 0 && is_refusal(error) && retries.put_off(route) {
            retries.next()
        } else {
            None
        };
        let asked = error.retry_after.filter(|_| error.kind.may_pass());
        let wait = next.as_ref().map(|next| next.at.saturating_duration_since(Instant::now()));
        // The provider's other agents slow down too. A longer wait is theirs to find, so that they can fall back.
        if let Some(wait) =
            asked.or(wait.filter(|_| error.status == Some(429))).filter(|&wait| wait <= SHORT_WAIT)
        {
            provider.rate_limiter.hold(wait);
        }
        if next.is_none() && error.kind.may_pass() {
            error.message += &retries.why_given_up(asked);
        }
        self.record(Event::RequestFailed {
            reason: error.message.clone(),
            status: error.status,
            retry_in_ms: wait.map(|wait| wait.as_micros().div_ceil(1000) as u64),
            unconfirmed: *unconfirmed,
        })?;
        Ok(next)
    }

    /// Tells the user of the wait for the `next` try, if the outage is a long one.
    fn record_pause(&self, retries: &mut Retries, next: &NextTry) -> Result<(), Ending> {
        let wait = next.at.saturating_duration_since(Instant::now());
        let is_long = !wait.is_zero() && retries.down_for(next.route) + wait >= PAUSE_AFTER;
        let Some(reason) = is_long.then(|| retries.waits_because.clone()) else { return Ok(()) };
        let reason = reason.unwrap_or_else(|| format!("{} is down", self.access.own().connection.name));
        let moment =
            |at: Instant| journal::now() + at.saturating_duration_since(Instant::now()).as_millis() as u64;
        retries.is_paused = true;
        self.record(Event::Paused(Pause {
            reason,
            until: moment(next.at),
            deadline: moment(retries.deadline()),
        }))
    }

    /// Records the end of the call's pause, if it had one.
    pub(super) fn end_pause(&self, retries: &mut Retries) -> Result<(), Ending> {
        if std::mem::take(&mut retries.is_paused) { self.record(Event::Unpaused) } else { Ok(()) }
    }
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
