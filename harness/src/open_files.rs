//! The process's limit on open files, which decides how many agents can work at once.

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// Commands inherit the limit, and some close every descriptor below it when they start.
const WANTED: u64 = 65_536;
/// Kept for the run's own agent, its servers and the runtime.
const RESERVED: u64 = 128;
/// What one agent may have open: its journal, its sandbox's channels, a connection and its commands' pipes.
const PER_AGENT: u64 = 32;

/// Raises the soft limit as far as the hard one allows, and returns how many agents fit under it.
pub(crate) fn room_for_agents() -> usize {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or((1024, 1024));
    let wanted = WANTED.clamp(soft.min(hard), hard);
    let limit = setrlimit(Resource::RLIMIT_NOFILE, wanted, hard).map_or(soft, |()| wanted);
    (limit.min(WANTED).saturating_sub(RESERVED) / PER_AGENT) as usize
}
