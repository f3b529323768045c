//! When a provider may next be asked.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Spaces the requests to one provider. All agents of a run share it, so a 429 slows them all.
pub(crate) struct RateLimiter {
    next: Mutex<Instant>,
    gap: Duration,
}

impl RateLimiter {
    pub fn new(requests_per_minute: Option<NonZeroU32>) -> Self {
        let gap = requests_per_minute.map_or(Duration::ZERO, |count| Duration::from_secs(60) / count.get());
        Self { next: Mutex::new(Instant::now()), gap }
    }

    /// Waits until a request may be sent.
    pub(super) async fn wait(&self) {
        while let Some(left) = self.take() {
            tokio::time::sleep(left).await;
        }
    }

    /// Takes the next turn if it is due, and otherwise says how long that will be.
    fn take(&self) -> Option<Duration> {
        let mut next = self.next.lock();
        let now = Instant::now();
        let left = next.checked_duration_since(now).filter(|left| !left.is_zero());
        if left.is_none() {
            *next = now + self.gap;
        }
        left
    }

    /// Lets no request through for the next `wait`.
    pub(super) fn hold(&self, wait: Duration) {
        let mut next = self.next.lock();
        *next = (*next).max(Instant::now() + wait);
    }
}
