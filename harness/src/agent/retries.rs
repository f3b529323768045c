//! Decides, after each failure of one call, which model is tried next and when.

use std::ops::Range;
use std::time::Duration;

use bogie_rail::{ModelError, ModelErrorKind};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Route;

/// The failures in a row after which another model takes over, or the request itself is suspected.
const SUSPICIOUS_FAILURES: usize = 3;
/// The failures in a row after which a call takes turns with the others that wait.
const QUICK_RETRIES: usize = 5;
const FIRST_WAIT: Duration = Duration::from_millis(500);
/// The longest wait of a call's own choosing, and the longest that is preferred to another model.
pub(super) const SHORT_WAIT: Duration = Duration::from_secs(15);
/// Until a model has failed for this long, nothing is given up that the agent could not get back.
pub(super) const LASTING_FAILURE: Duration = Duration::from_secs(600);
/// After this many failures that may have been billed, each wait is twice the last.
const BILLED_FAILURES: u32 = 8;
const LONGEST_BILLED_WAIT: Duration = Duration::from_secs(3600);
/// No wait is longer, so that sums of times cannot overflow.
const A_YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// How long one call keeps trying.
#[derive(Clone, Copy)]
pub(crate) struct Patience {
    /// The most further tries of each model. Without it, only `max_wait` ends them.
    pub retries: Option<usize>,
    /// The same, for HTTP 500s alone.
    pub internal_error_retries: Option<usize>,
    /// The longest outage that is waited out.
    pub max_wait: Duration,
}

/// The tries of one call so far.
pub(super) struct Retries {
    patience: Patience,
    /// The agent's own model and then its fallbacks.
    routes: Vec<RouteTries>,
    pub has_failed: bool,
    /// The last failure that may pass.
    pub waits_because: Option<String>,
    /// True once a pause has been recorded.
    pub is_paused: bool,
    billed_failures: u32,
}

struct RouteTries {
    route: Route,
    failures: usize,
    internal_errors: usize,
    /// When the model went down, if it has.
    down_since: Option<Instant>,
    /// True if that was before this call began.
    was_down: bool,
    next: NextTry,
    is_given_up: bool,
}

/// When and where a call is tried.
#[derive(Clone)]
pub(super) struct NextTry {
    pub route: usize,
    pub at: Instant,
    /// How soon it may be tried if `recovered` is cancelled.
    earliest: Instant,
    recovered: CancellationToken,
}

impl NextTry {
    fn new(route: usize, at: Instant) -> Self {
        Self { route, at, earliest: at, recovered: CancellationToken::new() }
    }

    pub async fn wait(&self) {
        // Even a sleep that is over takes a tick of the timer.
        if self.at > Instant::now() {
            tokio::time::sleep_until(self.earliest).await;
            self.recovered.run_until_cancelled(tokio::time::sleep_until(self.at)).await;
        }
    }
}

impl Retries {
    pub fn new(routes: &[Route], patience: Patience) -> Self {
        let tries = |(index, route): (usize, &Route)| {
            let outage = route.health.outage().filter(|_| routes.len() > 1);
            RouteTries {
                route: route.clone(),
                failures: 0,
                internal_errors: 0,
                down_since: outage.map(|outage| outage.since),
                was_down: outage.is_some(),
                next: NextTry::new(index, outage.map_or_else(Instant::now, |outage| outage.avoid_until)),
                is_given_up: false,
            }
        };
        let patience = Patience { max_wait: patience.max_wait.min(A_YEAR), ..patience };
        Self {
            patience,
            routes: routes.iter().enumerate().map(tries).collect(),
            has_failed: false,
            waits_because: None,
            is_paused: false,
            billed_failures: 0,
        }
    }

    /// The same, for only one of the models.
    pub fn only(mut self, route: usize) -> Self {
        for (index, tries) in self.routes.iter_mut().enumerate() {
            tries.is_given_up = index != route;
        }
        self
    }

    /// When the call gives up. The wait began when the last of its models went down.
    pub fn deadline(&self) -> Instant {
        let since = self.routes.iter().filter_map(|tries| tries.down_since).max();
        since.unwrap_or_else(Instant::now) + self.patience.max_wait
    }

    /// The first try, or the one that was due when the call was put aside. The deadline may have passed since.
    pub fn resume(&self) -> NextTry {
        let first_open = self.routes.iter().position(|tries| !tries.is_given_up).unwrap_or(0);
        self.next().unwrap_or_else(|| NextTry::new(first_open, Instant::now()))
    }

    /// What is added to the last failure, if it is `max_wait` that ends the tries. `asked` is the provider's wait.
    pub fn why_given_up(&self, asked: Option<Duration>) -> String {
        let words = |time: Duration| {
            humantime::format_duration(Duration::from_secs(time.as_secs_f64().round() as u64))
        };
        if self.routes.iter().all(|tries| tries.is_given_up) {
            return String::new();
        }
        match asked.filter(|&wait| {
            wait > self.deadline().saturating_duration_since(Instant::now()) && wait > SHORT_WAIT
        }) {
            Some(wait) => format!(
                " (the provider asks for a wait of {}, which --max-wait does not allow; resume then)",
                words(wait.min(A_YEAR))
            ),
            None => format!(" (still so after {}, the limit of --max-wait)", words(self.patience.max_wait)),
        }
    }

    /// The next try, or `None` if the call has failed for good.
    pub fn next(&self) -> Option<NextTry> {
        let now = Instant::now();
        let deadline = self.deadline();
        let is_open = |tries: &&RouteTries| {
            let is_in_time = tries.next.earliest <= deadline && now < deadline;
            !tries.is_given_up && (!self.has_failed || tries.down_since.is_none() || is_in_time)
        };
        let open = || self.routes.iter().filter(is_open);
        let is_worth_waiting_for = |tries: &&RouteTries| {
            let has_hiccup = !tries.was_down && tries.failures < SUSPICIOUS_FAILURES;
            let is_untried = tries.failures == 0;
            (has_hiccup && tries.next.at <= now + SHORT_WAIT) || (is_untried && tries.next.at <= now)
        };
        let tries = open().find(is_worth_waiting_for).or_else(|| open().min_by_key(|tries| tries.next.at))?;
        let mut next = tries.next.clone();
        // A call has one try at once, so that it has a failure of its own to report.
        next.at = if self.has_failed { next.at.min(deadline.max(next.earliest)) } else { now };
        Some(next)
    }

    /// Takes in a failure that may pass, of a try that began at `began`.
    pub fn mark_failed(&mut self, route: usize, began: Instant, error: &ModelError) {
        self.has_failed = true;
        self.billed_failures += u32::from(error.streamed.is_some());
        let tries = &mut self.routes[route];
        tries.failures += 1;
        tries.internal_errors = if error.is_internal_error() { tries.internal_errors + 1 } else { 0 };
        let unproven = tries.route.provider.retries_if_unproven(error);
        let most = match self.patience.retries {
            Some(retries) if error.kind == ModelErrorKind::Unreachable => {
                Some(unproven.map_or(retries, |few| few.min(retries)))
            }
            retries => retries.or(unproven),
        };
        tries.is_given_up = most.is_some_and(|most| tries.failures > most)
            || self.patience.internal_error_retries.is_some_and(|most| tries.internal_errors > most);

        let asked = error.retry_after.map(|wait| wait.min(A_YEAR));
        let outage = tries.route.health.mark_failed(began, asked.unwrap_or_default());
        // After a long wait of its own, the call finds a new outage where for itself the old one goes on.
        let down_since = *tries.down_since.get_or_insert(outage.since);
        let own_wait = backoff(tries.failures, self.billed_failures);
        let now = Instant::now();
        let least_wait = if self.billed_failures >= BILLED_FAILURES { own_wait } else { Duration::ZERO };
        tries.next = NextTry::new(route, now + asked.unwrap_or(own_wait).max(least_wait));
        if tries.failures > QUICK_RETRIES {
            let (turn, recovered) = tries.route.health.take_turn(down_since);
            tries.next = NextTry { at: tries.next.at.max(turn), recovered, ..tries.next };
        }
        // A wait that is only the call's own choice is cut short for one last try.
        if asked.is_none() {
            tries.next.earliest = tries.next.earliest.min(down_since + self.patience.max_wait);
        }
    }

    /// Tries these `routes` no more.
    pub fn give_up(&mut self, routes: Range<usize>) {
        self.has_failed = true;
        for tries in &mut self.routes[routes] {
            tries.is_given_up = true;
        }
    }

    /// Puts off a fallback that has refused the request until the outage of the agent's own model is a lasting one, since
    /// a repair or a cut for the fallback's sake cannot be taken back. Returns false if the outage is that already.
    pub fn put_off(&mut self, fallback: usize) -> bool {
        let own = &self.routes[0];
        let Some(since) = own.down_since.filter(|_| !own.is_given_up) else { return false };
        let lasting = since + LASTING_FAILURE.min(self.patience.max_wait);
        if own.next.earliest.max(Instant::now()) >= lasting {
            return false;
        }
        self.has_failed = true;
        self.routes[fallback].next = NextTry::new(fallback, lasting);
        true
    }

    /// True now and then in a run of HTTP 500s from `route`, when it is time to try whether the request causes them.
    pub fn suspects_request(&self, route: usize) -> bool {
        self.routes[route].internal_errors % 10 == SUSPICIOUS_FAILURES
    }

    /// How long `route` has been down.
    pub fn down_for(&self, route: usize) -> Duration {
        self.routes[route].down_since.map(|since| since.elapsed()).unwrap_or_default()
    }
}

/// The wait after a call's `failures`, of which some were `billed`. Jitter keeps the agents of a swarm apart.
fn backoff(failures: usize, billed: u32) -> Duration {
    let doubled = |wait: Duration, times: u32| wait.saturating_mul(1 << times.min(16));
    let wait = match billed.checked_sub(BILLED_FAILURES) {
        Some(times) => doubled(SHORT_WAIT, times).min(LONGEST_BILLED_WAIT),
        None => doubled(FIRST_WAIT, failures.min(16) as u32 - 1).min(SHORT_WAIT),
    };
    wait.mul_f64(1.0 - fastrand::f64() / 4.0)
}
