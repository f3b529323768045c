//! One model as the agents of a run share it: its connection, and what they have learnt of its health.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bogie_rail::{ModelError, ModelErrorKind};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::RateLimiter;
use crate::providers::Connection;

/// The longest pause between two tries of a model that is down, unless the provider asks for a longer one.
const LONGEST_GAP: Duration = Duration::from_secs(60);

/// A model that an agent can call.
#[derive(Clone)]
pub(crate) struct Route {
    pub connection: Connection,
    pub provider: Arc<ProviderState>,
    pub health: Arc<Health>,
}

/// What all models of one provider have in common.
pub(crate) struct ProviderState {
    pub rate_limiter: RateLimiter,
    has_answered: AtomicBool,
    has_replied: AtomicBool,
}

impl ProviderState {
    pub fn new(rate_limiter: RateLimiter) -> Self {
        Self { rate_limiter, has_answered: false.into(), has_replied: false.into() }
    }

    /// Notes that the provider has given a whole reply, in this process or an earlier one.
    pub fn mark_replied(&self) {
        self.has_answered.store(true, Ordering::Relaxed);
        self.has_replied.store(true, Ordering::Relaxed);
    }

    /// How often to try again after `error`, if it may come of a mistake in the settings and not of an outage.
    pub(super) fn retries_if_unproven(&self, error: &ModelError) -> Option<usize> {
        self.has_answered.fetch_or(error.kind != ModelErrorKind::Unreachable, Ordering::Relaxed);
        let says_it_is_busy = error.status.is_some_and(|status| status != 500);
        if self.has_replied.load(Ordering::Relaxed) || says_it_is_busy {
            None
        } else if self.has_answered.load(Ordering::Relaxed) {
            (error.kind != ModelErrorKind::Unreachable).then_some(7)
        } else {
            Some(2)
        }
    }
}

/// Whether one model is down.
#[derive(Default)]
pub(crate) struct Health(Mutex<HealthState>);

#[derive(Default)]
struct HealthState {
    outage: Option<Outage>,
    /// The last turn that a waiting call was given to try the model.
    last_turn: Option<Instant>,
    /// Cancelled when a call that has waited gets its reply.
    recovered: CancellationToken,
}

/// A run of failures with no reply among them.
#[derive(Clone, Copy)]
pub(super) struct Outage {
    pub since: Instant,
    /// Until when an agent that has another model does not try this one.
    pub avoid_until: Instant,
    /// After this, a failure begins a new outage: nobody has tried the model for a while.
    expires: Instant,
}

impl Health {
    pub(super) fn outage(&self) -> Option<Outage> {
        self.0.lock().outage.filter(|outage| Instant::now() <= outage.expires)
    }

    /// Notes a failure of a try that began at `began`. The model is left alone for `wait`.
    pub(super) fn mark_failed(&self, began: Instant, wait: Duration) -> Outage {
        let now = Instant::now();
        let earlier = self.0.lock().outage.filter(|outage| began <= outage.expires);
        let since = earlier.map_or(began, |outage| outage.since);
        // A try that stalls is costly, so the next comes much later.
        let avoid_until = now + wait.max(gap(since)).max((now - began) * 5);
        let outage = Outage { since, avoid_until, expires: avoid_until + LONGEST_GAP * 2 };
        self.0.lock().outage = Some(outage);
        outage
    }

    pub(super) fn mark_replied(&self, had_to_wait: bool) {
        let mut state = self.0.lock();
        state.outage = None;
        if had_to_wait {
            state.last_turn = None;
            std::mem::take(&mut state.recovered).cancel();
        }
    }

    /// The next turn to try the model, and a token that is cancelled if it is back sooner. Waiting calls take turns, so
    /// a swarm asks no more often than one agent does.
    pub(super) fn take_turn(&self, since: Instant) -> (Instant, CancellationToken) {
        let mut state = self.0.lock();
        let turn = state.last_turn.unwrap_or(since).max(Instant::now()) + gap(since);
        state.last_turn = Some(turn);
        (turn, state.recovered.clone())
    }
}

/// The least time between two tries in an outage that began at `since`. It adds at most a twentieth to the outage.
fn gap(since: Instant) -> Duration {
    (since.elapsed() / 20).clamp(Duration::from_millis(20), LONGEST_GAP)
}
