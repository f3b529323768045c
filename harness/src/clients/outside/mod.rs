//! Agents that are not Bogie's own loop: a program that speaks ACP, or a service that speaks A2A.

pub(crate) mod a2a;
pub(crate) mod acp;
mod acp_calls;
mod step_log;

use bogie_rail::{Ending, Limit};

pub(crate) use step_log::{OutsideStepLog, OutsideStepState};

/// The most that an answer, or one message on the way to it, may hold.
const MAX_BYTES: usize = 8 << 20;

fn too_long(what: &str) -> String {
    format!("{what} is longer than {} MiB", MAX_BYTES >> 20)
}

/// An ending for a step that reached a limit of its own. It takes a `reason` because the default one names a
/// flag of the run.
pub(crate) fn exhausted(limit: Limit, reason: &str) -> Ending {
    let mut ending = Ending::exhausted(limit);
    ending.reason = Some(reason.into());
    ending
}

fn answered(answer: &str) -> Ending {
    match answer.trim() {
        "" => Ending::failed("its answer was empty"),
        answer => Ending::answered(answer),
    }
}
