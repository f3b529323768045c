//! Starts each run in a `bogie` process of its own. That process outlives the server, and any front end can
//! attach to its run.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::PathBuf;
use std::process::Stdio;

use bogie_harness::Error;
use bogie_rail::{Event, Record};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use super::error::{ApiError, Result};

/// The longest command-line argument that Linux accepts.
const ARGUMENT_BYTES: usize = 128 * 1024 - 1;
const EXIT_REFUSED: i32 = 2;

pub struct RunLauncher {
    program: PathBuf,
    workspace: PathBuf,
}

impl RunLauncher {
    pub fn new(workspace: PathBuf) -> Result<Self, Error> {
        let program = std::env::current_exe()
            .map_err(|error| Error::Failed(format!("cannot find Bogie's own file: {error}")))?;
        Ok(Self { program, workspace })
    }

    /// Runs `bogie COMMAND FLAGS -- OPERANDS` with `input` on standard input, and returns the run's id once
    /// the run is under way.
    pub async fn launch(
        &self,
        command: &[&str],
        flags: &[String],
        operands: &[&str],
        input: &str,
    ) -> Result<String> {
        for argument in flags.iter().map(String::as_str).chain(operands.iter().copied()) {
            if argument.len() > ARGUMENT_BYTES || argument.contains('\0') {
                return Err(ApiError::bad_request(
                    "a setting or a flow's input is 128 KiB or more, or holds a NUL",
                ));
            }
        }
        let failed = |error: io::Error| ApiError::internal(format!("cannot start Bogie: {error}"));
        let mut errors = tempfile::tempfile().map_err(failed)?;
        let mut child = Command::new(&self.program)
            .args(command)
            .arg("--events")
            .args(flags)
            .arg("--")
            .args(operands)
            .current_dir(&self.workspace)
            // Its standard error becomes the text of a refusal, which a log would bury.
            .env_remove(crate::logging::VARIABLE)
            // Its own process group keeps the terminal's Ctrl-C and hang-up from reaching the run.
            .process_group(0)
            .stdin(temp_file_with(input).map_err(failed)?)
            .stdout(Stdio::piped())
            .stderr(errors.try_clone().map_err(failed)?)
            .spawn()
            .map_err(failed)?;
        // The pipe is closed on return. The run ignores that, and a closed pipe can never fill up and block
        // it.
        let events = child.stdout.take().ok_or_else(|| ApiError::internal("Bogie has no output"))?;
        let mut events = BufReader::new(events).lines();
        let mut opened = None;
        while let Some(line) = events.next_line().await.map_err(failed)? {
            let event = serde_json::from_str::<Record>(&line).map(|record| record.event);
            if let Ok(Event::Opened { id, .. }) = &event {
                opened = Some(id.clone());
            }
            // A new run is ready once it has recorded its task; one that may be resumed, once it is opened.
            if let Some(id) = opened.take_if(|_| {
                matches!(command, ["resume" | "work"]) || matches!(event, Ok(Event::User { .. }))
            }) {
                let run = id.clone();
                tokio::spawn(async move {
                    let status = child.wait().await;
                    tracing::debug!(run, ?status, "a run's process has ended");
                });
                return Ok(id);
            }
        }
        let status = child.wait().await.map_err(failed)?;
        let mut stderr = String::new();
        errors.rewind().and_then(|()| errors.read_to_string(&mut stderr)).map_err(failed)?;
        // Drop the advice about `--help` that clap adds after an empty line.
        let cause = stderr.split("\n\nFor more information").next().unwrap_or_default();
        let cause = cause.trim().trim_start_matches("error: ");
        Err(match status.code() {
            Some(EXIT_REFUSED) => ApiError::bad_request(cause),
            _ => ApiError::internal(format!("Bogie ended before the run began ({status}): {cause}")),
        })
    }
}

fn temp_file_with(text: &str) -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    file.write_all(text.as_bytes())?;
    file.rewind()?;
    Ok(file)
}
