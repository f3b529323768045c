//! The log for debugging Bogie itself, which `BOGIE_LOG` turns on.

use std::env::{self, VarError};
use std::io::{self, Write};

use bogie_harness::Error;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::render::terminal;

pub const VARIABLE: &str = "BOGIE_LOG";

/// The start of the name of each of Bogie's crates. No other crate is ever logged: HTTP and protocol libraries
/// log headers and raw frames, where a key may be encoded or split so that no redaction finds it.
const OWN_CRATES: &str = "bogie";

/// A variable whose name holds one of these is taken to hold a secret.
const SECRET_NAMES: [&str; 4] = ["KEY", "TOKEN", "SECRET", "PASSWORD"];
/// Shorter values are placeholders or settings, and occur in ordinary text.
const SHORTEST_SECRET: usize = 12;

/// Starts logging to standard error, if `BOGIE_LOG` holds a filter.
pub fn init() -> Result<(), Error> {
    let filter = match env::var(VARIABLE) {
        Ok(text) if text.trim().is_empty() => return Ok(()),
        Err(VarError::NotPresent) => return Ok(()),
        Ok(text) => parse_filter(text.trim()),
        Err(VarError::NotUnicode(_)) => Err("it is not UTF-8".into()),
    };
    let filter = filter.map_err(|cause| {
        Error::Refused(format!(
            "{VARIABLE}: {cause}; use a level such as `debug`, or a list such as `warn,bogie_harness=debug`"
        ))
    })?;
    tracing_subscriber::registry()
        .with(tracing_subscriber::fmt::layer().with_writer(|| LogWriter))
        .with(filter)
        .try_init()
        .map_err(|error| Error::Failed(format!("cannot start the log: {error}")))
}

/// Reads a filter, and narrows it to Bogie's own crates.
fn parse_filter(text: &str) -> Result<Targets, String> {
    // `Targets` takes an empty level for `error`, and an empty target for every crate.
    if text.split([',', '=']).any(str::is_empty) {
        return Err(format!("a part of `{text}` is empty"));
    }
    let wanted: Targets = text.parse().map_err(|error| format!("cannot read `{text}`: {error}"))?;
    if let Some((target, _)) = wanted.iter().find(|(target, _)| !target.starts_with(OWN_CRATES)) {
        return Err(format!("`{target}` is neither a level nor one of Bogie's own crates"));
    }
    let default = wanted.default_level().map(|level| (OWN_CRATES, level));
    Ok(Targets::new().with_targets(default).with_targets(wanted.iter()))
}

/// Writes each event to standard error as one line of plain text, without secrets. The formatter hands over
/// a whole event in one write, so a key is never split between two.
struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let text = without_secrets(String::from_utf8_lossy(event).trim_end());
        terminal::eprint(format_args!("{}\n", terminal::sanitize(&text).replace('\n', "\\n")));
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Masks the providers' keys, the workspace's secrets, and the tokens that MCP servers, outside agents and the hub get
/// from variables.
fn without_secrets(text: &str) -> String {
    let mut text = bogie_harness::without_secrets(text);
    for (name, value) in env::vars_os() {
        let name = name.to_string_lossy().to_uppercase();
        let value = value.to_string_lossy();
        if value.trim().len() >= SHORTEST_SECRET && SECRET_NAMES.iter().any(|word| name.contains(word)) {
            text = text.replace(value.trim(), "[redacted]");
        }
    }
    text
}
