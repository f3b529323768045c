//! The process's limit on open files, which decides how many agents can work at once.

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// The limit to ask for. It is no higher because commands inherit it, and some close every descriptor below it
/// when they start.
const WANTED_LIMIT: u64 = 65_536;
/// The descriptors kept for the run's main agent, its servers and the runtime.
const RESERVED: u64 = 128;
/// What one agent may have open: its journal, its sandbox's channels, a connection and its commands' pipes.
const PER_AGENT: u64 = 32;

/// Raises the soft limit as far as the hard one allows, and returns how many agents fit under it.
pub(crate) fn room_for_agents() -> usize {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or((1024, 1024));
    let wanted = WANTED_LIMIT.clamp(soft.min(hard), hard);
    let limit = match setrlimit(Resource::RLIMIT_NOFILE, wanted, hard) {
        Ok(()) => wanted,
        Err(error) => {
            tracing::debug!(%error, soft, wanted, "failed to raise the limit on open files");
            soft
        }
    };
    (limit.min(WANTED_LIMIT).saturating_sub(RESERVED) / PER_AGENT) as usize
}
