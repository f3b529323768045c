//! The time for which a process has had a run. A night spent waiting for an answer is no part of it.

use bogie_rail::{Event, Record};

#[derive(Default)]
pub struct Clock {
    /// The first and the last moment of each process, in milliseconds since 1970.
    spells: Vec<(u64, u64)>,
    is_ticking: bool,
}

impl Clock {
    pub fn apply(&mut self, Record { at, event, .. }: &Record) {
        match event {
            Event::Opened { .. } => {
                self.spells.push((*at, *at));
                self.is_ticking = true;
            }
            // A checkpoint may be made up for long after a crash.
            Event::Checkpoint(_) => {}
            _ => self.tick(*at),
        }
        self.is_ticking &= !matches!(event, Event::Ended(_));
    }

    /// The run was still at work at `at`.
    pub fn tick(&mut self, at: u64) {
        self.spells
            .last_mut()
            .filter(|_| self.is_ticking)
            .into_iter()
            .for_each(|spell| spell.1 = at.max(spell.1));
    }

    /// The milliseconds of work before `at`.
    pub fn before(&self, at: u64) -> u64 {
        self.spells.iter().map(|&(from, to)| to.min(at).saturating_sub(from)).fold(0, u64::saturating_add)
    }

    pub fn total(&self) -> u64 {
        self.before(u64::MAX)
    }
}

/// Milliseconds since 1970.
pub fn now() -> u64 {
    std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}
