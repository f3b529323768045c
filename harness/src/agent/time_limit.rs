//! Limits on time, and the time that does not count towards them because it was spent waiting for a provider.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// How long one agent has waited for a provider: in a call of its own, or because all of its children did.
#[derive(Default)]
pub(crate) struct WaitClock {
    parent: Option<Arc<Self>>,
    waits: Mutex<Waits>,
}

#[derive(Default)]
struct Waits {
    waiting_calls: usize,
    children: usize,
    waiting_children: usize,
    /// When the present wait began.
    since: Option<Instant>,
    earlier: Duration,
}

/// Keeps a clock running until it is dropped.
pub(super) struct Waiting(Arc<WaitClock>);

/// The clock of a child, which counts among its parent's children until this is dropped.
pub(crate) struct ChildClock(pub Arc<WaitClock>);

impl WaitClock {
    pub fn child(self: &Arc<Self>) -> ChildClock {
        self.update(|waits| waits.children += 1);
        ChildClock(Arc::new(Self { parent: Some(self.clone()), waits: Mutex::default() }))
    }

    pub(super) fn start(self: &Arc<Self>) -> Waiting {
        self.update(|waits| waits.waiting_calls += 1);
        Waiting(self.clone())
    }

    /// Makes a change, and starts or stops this clock and those above it as that demands.
    fn update(&self, change: fn(&mut Waits)) {
        let mut waits = self.waits.lock();
        change(&mut waits);
        let is_waiting =
            waits.waiting_calls > 0 || (waits.children > 0 && waits.waiting_children >= waits.children);
        match (waits.since, is_waiting) {
            (None, true) => waits.since = Some(Instant::now()),
            (Some(since), false) => {
                waits.earlier += since.elapsed();
                waits.since = None;
            }
            _ => return,
        }
        match &self.parent {
            Some(parent) if is_waiting => parent.update(|waits| waits.waiting_children += 1),
            Some(parent) => parent.update(|waits| waits.waiting_children -= 1),
            None => {}
        }
    }

    fn total(&self) -> Duration {
        let waits = self.waits.lock();
        waits.earlier + waits.since.map(|since| since.elapsed()).unwrap_or_default()
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.update(|waits| waits.waiting_calls -= 1);
    }
}

impl Drop for ChildClock {
    fn drop(&mut self) {
        if let Some(parent) = &self.0.parent {
            parent.update(|waits| waits.children -= 1);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parent_waits_only_while_all_of_its_children_do() {
        let parent = Arc::new(WaitClock::default());
        let is_waiting = || parent.waits.lock().since.is_some();
        let (one, other) = (parent.child(), parent.child());
        let first = one.0.start();
        assert!(!is_waiting());
        let second = other.0.start();
        assert!(is_waiting());
        drop(second);
        assert!(!is_waiting());
        drop(other);
        assert!(is_waiting());
        drop((first, one));
        assert!(!is_waiting());
    }
}
