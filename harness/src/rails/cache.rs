//! Keeps the provider's cache from expiring while a long command runs, for as long as that costs less than losing it.

use std::sync::Arc;
use std::time::Duration;

use bogie_rail::{
    Advice, AgentKind, Consultation, Ending, ModelCaller, ModelLimits, Purpose, Rail, RailFactory, RailInfo,
    RailResult, State, Usage, Usd, View, async_trait,
};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::AbortOnDropHandle;

const NAME: &str = "cache";

#[derive(Serialize, Deserialize, JsonSchema)]
struct Options {
    /// The cache is kept only if losing it would cost at least this many dollars.
    min_saving: Usd,
}

impl Default for Options {
    fn default() -> Self {
        Self { min_saving: Usd::try_from(0.01).unwrap_or_default() }
    }
}

pub(super) fn factory() -> Arc<dyn RailFactory> {
    RailInfo::new(NAME, "Keeps the provider's cache through a long command, where that is cheaper.")
        .when(|agent| {
            agent.model.cache_lifetime.is_some()
                && !matches!(agent.kind, AgentKind::Flow | AgentKind::Outside)
        })
        .factory(|options, context| {
            Ok(Cache {
                options,
                limits: context.agent.model.clone(),
                model: context.model.clone(),
                asked_at: Mutex::new(Instant::now()),
                refresher: Mutex::default(),
            })
        })
}

struct Cache {
    options: Options,
    limits: ModelLimits,
    model: Arc<dyn ModelCaller>,
    /// When the last turn was asked for. An entry's lifetime counts from the start of its request.
    asked_at: Mutex<Instant>,
    refresher: Mutex<Option<Refresher>>,
}

/// The task that sends the requests, from one reply until the next turn.
struct Refresher {
    task: AbortOnDropHandle<()>,
    stop: DropGuard,
}

impl Cache {
    /// How many refreshes cost as much as losing the cache. Nobody knows when a command will end, and stopping there
    /// never costs more than twice what knowing would.
    fn worthwhile_refreshes(&self, state: &State) -> Option<u64> {
        let (price, (tokens, _)) = self.limits.price.zip(state.measured())?;
        let mut read = Usage::new(tokens, 0);
        read.cached_tokens = tokens;
        let refreshes = price.cache_miss_in_reads()?;
        let saving = f64::from(price.cost(&read)) * refreshes as f64;
        (saving >= self.options.min_saving.into() && state.fallback().is_none()).then_some(refreshes)
    }

    /// A request that is under way is waited for. Cut off, it would be charged in full.
    async fn stop_refreshing(&self) {
        let refresher = self.refresher.lock().take();
        if let Some(Refresher { task, stop }) = refresher {
            drop(stop);
            task.await.ok();
        }
    }
}

#[async_trait]
impl Rail for Cache {
    fn name(&self) -> &str {
        NAME
    }

    async fn before_model(&self, _agent: &View<'_>) -> RailResult {
        self.stop_refreshing().await;
        *self.asked_at.lock() = Instant::now();
        Ok(Advice::none())
    }

    async fn after_model(&self, agent: &View<'_>) -> RailResult {
        let asked_at = *self.asked_at.lock();
        let lifetime = self.limits.cache_lifetime.filter(|&lifetime| asked_at.elapsed() < lifetime);
        if let Some((lifetime, refreshes)) = lifetime.zip(self.worthwhile_refreshes(&agent.state)) {
            let mut consultation = Consultation::new("Reply with one word.").after(&agent.state);
            consultation.retries = 0;
            let consultation = consultation.purpose(Purpose::Cache).max_tokens(1);
            let stop = CancellationToken::new();
            let task = refresh(self.model.clone(), consultation, asked_at, lifetime, refreshes, stop.clone());
            *self.refresher.lock() =
                Some(Refresher { task: AbortOnDropHandle::new(task), stop: stop.drop_guard() });
        }
        Ok(Advice::none())
    }

    async fn after_run(&self, _agent: &View<'_>, _ending: &Ending) -> RailResult {
        self.stop_refreshing().await;
        Ok(Advice::none())
    }
}

/// Asks shortly before each `lifetime` ends, up to `times` times. It stops if the cache turns out not to be kept.
fn refresh(
    model: Arc<dyn ModelCaller>,
    consultation: Consultation,
    mut asked_at: Instant,
    lifetime: Duration,
    times: u64,
    stop: CancellationToken,
) -> JoinHandle<()> {
    tokio::spawn(async move {
        for _ in 0..times {
            let due = tokio::time::sleep(lifetime.mul_f64(0.9).saturating_sub(asked_at.elapsed()));
            if stop.run_until_cancelled(due).await.is_none() {
                return;
            }
            asked_at = Instant::now();
            let usage = model.ask(consultation.clone()).await.ok().and_then(|reply| reply.usage);
            if usage.is_none_or(|usage| usage.cached_tokens == 0) {
                return;
            }
        }
    })
}
