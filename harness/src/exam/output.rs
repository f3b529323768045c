//! Runs a check, and says how it ended as a proof.

use std::io;
use std::time::Duration;

use bogie_rail::{Command, CommandOutput, Environment, Evidence, Proof, clip};

/// What is kept of the output of a check that passed.
const PASSED_BYTES: usize = 1024;

/// Runs `command` in `environment`. A failure that the sandbox caused says so.
pub(crate) async fn run_check(
    environment: &dyn Environment,
    command: &str,
    limit: Duration,
) -> io::Result<Proof> {
    let mut output = environment.run(Command::bash(command).timeout(limit)).await?;
    output.text = crate::text::plain_output(&output.text);
    let denial = environment.explain(&output.text).filter(|_| output.code != Some(0));
    let mut proof = proof_of(command, output, limit);
    proof.detail.extend(denial.map(|denial| format!("\n{denial}")));
    Ok(proof)
}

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
