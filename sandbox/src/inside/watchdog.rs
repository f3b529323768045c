//! Limits on all of a sandbox's processes together.
//!
//! Resource limits count per process or per user, and control groups are rarely ours to create,
//! so the totals are sampled.

use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::Process;
use crate::{Policy, platform};

const INTERVAL: Duration = Duration::from_millis(240);

/// How many times to look again for processes that were forked during the killing.
const ROUNDS: usize = 20;

pub(super) struct Watchdog<'a> {
    policy: &'a Policy,
    due: Instant,
}

impl<'a> Watchdog<'a> {
    pub(super) fn new(policy: &'a Policy) -> Self {
        Self { policy, due: Instant::now() + INTERVAL }
    }

    /// Enforces the limits if it is time to, and says what it killed.
    pub(super) fn enforce_limits(&mut self) -> Option<String> {
        let started = Instant::now();
        if !self.policy.enforce || started < self.due {
            return None;
        }
        let processes = platform::descendants();
        // Reading a long process table must not take more than a twentieth of a core.
        self.due = started + INTERVAL.max(started.elapsed() * 20);
        self.limit_count(&processes).or_else(|| self.limit_memory(&processes))
    }

    fn limit_count(&self, processes: &[Process]) -> Option<String> {
        let limit = self.policy.max_processes;
        if processes.iter().map(|process| process.threads).sum::<u64>() <= limit {
            return None;
        }
        let mut seen = std::collections::HashSet::new();
        for _ in 0..ROUNDS {
            let mut fresh = platform::descendants();
            fresh.retain(|process| !seen.contains(&process.pid));
            if fresh.is_empty() {
                break;
            }
            for process in &fresh {
                seen.insert(process.pid);
                kill_process(process);
            }
        }
        Some(format!(
            "the sandbox killed all commands: they had over {limit} processes and threads (`max_processes`)"
        ))
    }

    fn limit_memory(&self, processes: &[Process]) -> Option<String> {
        let limit = self.policy.max_memory_mb;
        let fits = |bytes: u64| bytes >> 20 <= limit;
        // Resident size is cheap to read but counts shared pages many times, so the exact figure confirms it.
        if fits(processes.iter().map(|process| process.resident_bytes).sum())
            || fits(processes.iter().map(platform::proportional_bytes).sum())
        {
            return None;
        }
        let largest = processes.iter().max_by_key(|process| process.resident_bytes)?;
        kill_process(largest);
        Some(format!(
            "the sandbox killed `{}`: commands used over {limit} MiB (`max_memory_mb`)",
            largest.name
        ))
    }
}

fn kill_process(process: &Process) {
    let _ = kill(Pid::from_raw(process.pid), Signal::SIGKILL);
}
