//! How a check ended, as a proof.

use std::time::Duration;

use bogie_rail::{CommandOutput, Evidence, Proof, clip};

/// What is kept of the output of a check that passed.
const PASSED_BYTES: usize = 1024;

/// The proof of `command`, which had `limit` to run in.
pub(crate) fn proof_of(command: &str, CommandOutput { text, code }: CommandOutput, limit: Duration) -> Proof {
    let status = match code {
        Some(0) => return Proof::new(Evidence::Check, command, true, clip(text.trim_end(), PASSED_BYTES)),
        Some(code) => format!("[exit code {code}]"),
        None => format!(
            "[timed out after {} and was stopped (--check-timeout)]",
            humantime::format_duration(limit)
        ),
    };
    Proof::new(Evidence::Check, command, false, format!("{}\n{status}", text.trim_end()).trim_start())
}
