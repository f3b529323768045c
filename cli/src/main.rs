//! The `bogie` command. It sends inputs to the harness and renders its events; no agent logic is here.

mod acp;
mod chat;
mod commands;
mod conversation;
mod logging;
mod options;
mod render;
mod serve;
mod signals;

use std::ffi::OsString;
use std::process::ExitCode;

use bogie_harness::Error;
use clap::Parser;

use commands::{Cli, Command};
use render::terminal::{self, BAD};

/// musl's own allocator maps and unmaps memory many times a turn.
#[cfg(target_env = "musl")]
#[global_allocator]
static ALLOCATOR: dlmalloc::GlobalDlmalloc = dlmalloc::GlobalDlmalloc;

fn main() -> ExitCode {
    bogie_harness::init();
    let words = arguments();
    let wants_json = words.iter().take_while(|word| *word != "--").any(|word| word == "--json");
    let command = match Cli::try_parse_from(words) {
        Ok(cli) => cli.command,
        Err(error) => {
            if wants_json && error.use_stderr() {
                let text = error.to_string();
                print_failure(
                    "refused",
                    text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default(),
                );
            }
            error.exit()
        }
    };
    let code = run(command).unwrap_or_else(|error| {
        let cause = bogie_harness::without_keys(&error.to_string());
        terminal::eprint(format_args!("{BAD}error:{BAD:#} {}\n", terminal::sanitize(&cause)));
        if wants_json {
            print_failure(if error.is_refusal() { "refused" } else { "failed" }, &cause);
        }
        if error.is_refusal() { 2 } else { 1 }
    });
    tracing::debug!(code, "exiting");
    ExitCode::from(code)
}

/// Gives a script that asked for JSON an object to read, although the command did not get as far as its own.
fn print_failure(status: &str, reason: &str) {
    let failure = serde_json::json!({"status": status, "reason": bogie_harness::without_keys(reason)});
    if let Err(error) = terminal::print_json(&failure) {
        tracing::debug!(%error, "cannot print the failure as JSON");
    }
}

/// Runs `command`, and returns the process's exit code.
fn run(command: Command) -> Result<u8, Error> {
    logging::init()?;
    tracing::debug!(
        version = env!("CARGO_PKG_VERSION"),
        folder = %std::env::current_dir().unwrap_or_default().display(),
        "starting"
    );
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| Error::Failed(error.to_string()))?;
    let outcome = runtime.block_on(commands::execute(command));
    // Do not wait for blocking tasks, such as a cancelled read or scan.
    runtime.shutdown_background();
    outcome
}

/// Returns the process's arguments, with `chat` inserted if they name no command and there is a terminal.
fn arguments() -> Vec<OsString> {
    let mut words: Vec<_> = std::env::args_os().collect();
    let is_option =
        |word: &str| word.starts_with('-') && !["-h", "--help", "-V", "--version"].contains(&word);
    if words.get(1).is_none_or(|first| first.to_str().is_some_and(is_option)) && chat::has_terminal() {
        words.insert(words.len().min(1), "chat".into());
    }
    words
}
