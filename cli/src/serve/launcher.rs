//! Starts `bogie` for a run. The process is on its own from then on: it outlives the server, and any front end can
//! pick its run up.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::PathBuf;
use std::process::Stdio;

use bogie_harness::Error;
use bogie_rail::{Event, Record};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use super::failure::{Failure, Result};

/// Linux takes no longer argument.
const ARGUMENT_BYTES: usize = 128 * 1024 - 1;
const REFUSED: i32 = 2;

pub struct Launcher {
    program: PathBuf,
    workspace: PathBuf,
}

impl Launcher {
    pub fn new(workspace: PathBuf) -> Result<Self, Error> {
        let program = std::env::current_exe()
            .map_err(|error| Error::Failed(format!("cannot find Bogie's own file: {error}")))?;
        Ok(Self { program, workspace })
    }

    /// Runs `bogie COMMAND FLAGS -- WORDS` with `input` to read, and gives the run's id once it is under way.
    pub async fn launch(
        &self,
        command: &[&str],
        flags: &[String],
        words: &[&str],
        input: &str,
    ) -> Result<String> {
        for argument in flags.iter().map(String::as_str).chain(words.iter().copied()) {
            if argument.len() > ARGUMENT_BYTES || argument.contains('\0') {
                return Err(Failure::bad("a setting or a flow's input is 128 KiB or more, or holds a NUL"));
            }
        }
        let failed = |error: io::Error| Failure::machine(format!("cannot start Bogie: {error}"));
        let mut errors = tempfile::tempfile().map_err(failed)?;
        let mut child = Command::new(&self.program)
            .args(command)
            .arg("--events")
            .args(flags)
            .arg("--")
            .args(words)
            .current_dir(&self.workspace)
            // Out of the reach of the terminal's Ctrl-C and hang-up.
            .process_group(0)
            .stdin(file_of(input).map_err(failed)?)
            .stdout(Stdio::piped())
            .stderr(errors.try_clone().map_err(failed)?)
            .spawn()
            .map_err(failed)?;
        // The pipe is closed on return. A run takes no notice of that, and can then never be held up by it.
        let events = child.stdout.take().ok_or_else(|| Failure::machine("Bogie has no output"))?;
        let (mut events, mut opened) = (BufReader::new(events).lines(), None);
        while let Some(line) = events.next_line().await.map_err(failed)? {
            let event = serde_json::from_str::<Record>(&line).map(|record| record.event);
            if let Ok(Event::Opened { id, .. }) = &event {
                opened = Some(id.clone());
            }
            // A new run is whole once it has its task.
            if let Some(id) =
                opened.take_if(|_| command == ["resume"] || matches!(event, Ok(Event::User { .. })))
            {
                tokio::spawn(async move { child.wait().await });
                return Ok(id);
            }
        }
        let (status, mut said) = (child.wait().await.map_err(failed)?, String::new());
        errors.rewind().and_then(|()| errors.read_to_string(&mut said)).map_err(failed)?;
        // clap adds advice on the command line, after an empty line.
        let cause = said.split("\n\nFor more information").next().unwrap_or_default();
        let cause = cause.trim().trim_start_matches("error: ");
        Err(match status.code() {
            Some(REFUSED) => Failure::bad(cause),
            _ => Failure::machine(format!("Bogie ended before the run began ({status}): {cause}")),
        })
    }
}

fn file_of(text: &str) -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    file.write_all(text.as_bytes())?;
    file.rewind().map(|()| file)
}
