//! Measures the time during which a process worked on a run. Time between processes, such as a night spent
//! waiting for an answer, does not count.

use bogie_rail::{Event, Record};

#[derive(Default)]
pub struct ActiveTime {
    /// One for each process that has had the run.
    intervals: Vec<Interval>,
    is_active: bool,
}

/// The first and the last moment of a process, in milliseconds since 1970.
struct Interval {
    start: u64,
    end: u64,
}

impl ActiveTime {
    pub fn apply(&mut self, Record { at, event, .. }: &Record) {
        match event {
            Event::Opened { .. } => {
                self.intervals.push(Interval { start: *at, end: *at });
                self.is_active = true;
            }
            // A checkpoint may be recorded long after a crash, so it does not extend the interval.
            Event::Checkpoint(_) => {}
            _ => self.tick(*at),
        }
        if matches!(event, Event::Ended(_)) {
            self.is_active = false;
        }
    }

    /// Extends the current interval to `at`, unless the run has ended.
    pub fn tick(&mut self, at: u64) {
        if self.is_active
            && let Some(latest) = self.intervals.last_mut()
        {
            latest.end = at.max(latest.end);
        }
    }

    /// Returns the milliseconds of work before the time `at`.
    pub fn before(&self, at: u64) -> u64 {
        self.intervals
            .iter()
            .map(|Interval { start, end }| at.min(*end).saturating_sub(*start))
            .fold(0, u64::saturating_add)
    }

    pub fn total(&self) -> u64 {
        self.before(u64::MAX)
    }
}

/// Returns the time in milliseconds since 1970.
pub fn now() -> u64 {
    std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}
