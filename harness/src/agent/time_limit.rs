//! Limits on time, and the time that does not count towards them because it was spent waiting for a provider.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// How long one agent, or any that it started, has waited for a provider.
#[derive(Default)]
pub(crate) struct WaitClock {
    parent: Option<Arc<Self>>,
    waits: Mutex<Waits>,
}

#[derive(Default)]
struct Waits {
    /// How many calls wait now, and since when there has been one.
    current: Option<(usize, Instant)>,
    earlier: Duration,
}

/// Keeps a clock and those of its ancestors running until it is dropped.
pub(super) struct Waiting(Arc<WaitClock>);

impl WaitClock {
    pub fn child(self: &Arc<Self>) -> Arc<Self> {
        Arc::new(Self { parent: Some(self.clone()), waits: Mutex::default() })
    }

    pub(super) fn start(self: &Arc<Self>) -> Waiting {
        for clock in self.lineage() {
            clock.waits.lock().current.get_or_insert((0, Instant::now())).0 += 1;
        }
        Waiting(self.clone())
    }

    fn lineage(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |clock| clock.parent.as_deref())
    }

    fn total(&self) -> Duration {
        let waits = self.waits.lock();
        waits.earlier + waits.current.map(|(_, since)| since.elapsed()).unwrap_or_default()
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        for clock in self.0.lineage() {
            let mut waits = clock.waits.lock();
            match waits.current.take() {
                Some((1, since)) => waits.earlier += since.elapsed(),
                more => waits.current = more.map(|(count, since)| (count - 1, since)),
            }
        }
    }
}

/// The time that a run or a step may take. It starts when it is first asked about.
pub(crate) struct TimeLimit {
    pub total: Duration,
    /// The waits that do not count.
    excused: Option<Arc<WaitClock>>,
    began: OnceLock<Instant>,
}

impl TimeLimit {
    pub fn new(total: Duration, excused: Option<Arc<WaitClock>>) -> Arc<Self> {
        Arc::new(Self { total, excused, began: OnceLock::new() })
    }

    pub fn left(&self) -> Duration {
        let elapsed = self.began.get_or_init(Instant::now).elapsed();
        let waited = self.excused.as_ref().map(|clock| clock.total()).unwrap_or_default();
        self.total.saturating_sub(elapsed.saturating_sub(waited))
    }

    /// Waits until `limit` is reached, and for ever if there is none.
    pub async fn reached(limit: Option<&Self>) {
        let Some(limit) = limit else { return std::future::pending().await };
        while !limit.left().is_zero() {
            // While an agent waits, what is left stays the same, however little that is.
            tokio::time::sleep(limit.left().max(Duration::from_millis(10))).await;
        }
    }
}
