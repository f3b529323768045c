//! `--detach`: gives the same command to a process in a session of its own, and returns once that has begun the run.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::process::Stdio;

use bogie_harness::{Error, Summary};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::render::terminal;

/// Starts the process, and passes on what it says until the run has begun or has been refused.
pub async fn start() -> Result<u8, Error> {
    let failed = |error: io::Error| Error::Failed(format!("cannot detach: {error}"));
    let mut words = Vec::from_iter(std::env::args_os().skip(1));
    if let Some(flag) = words.iter_mut().find(|word| *word == "--detach") {
        *flag = OsString::from("--detached");
    }
    let mut interrupt = Box::pin(crate::signals::shutdown_signal()?);
    // Pipes, so that the run holds nothing of this terminal. It ignores that they close when this process ends.
    let mut command = Command::new(std::env::current_exe().map_err(failed)?);
    let mut child =
        command.args(words).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().map_err(failed)?;
    let (Some(stdout), Some(stderr)) = (child.stdout.take(), child.stderr.take()) else {
        return Err(failed(io::ErrorKind::BrokenPipe.into()));
    };
    let (mut stdout, mut stderr) = (BufReader::new(stdout).lines(), BufReader::new(stderr).lines());
    let (mut has_stderr, mut is_interrupted) = (true, false);
    loop {
        tokio::select! {
            biased;
            line = stderr.next_line(), if has_stderr => match line.map_err(failed)? {
                Some(line) if line == BEGUN => {
                    let announcement = stdout.next_line().await.map_err(failed)?.unwrap_or_default();
                    return terminal::print_data(format!("{announcement}\n").as_bytes()).map(|()| 0);
                }
                Some(line) => terminal::eprint(format_args!("{line}\n")),
                None => has_stderr = false,
            },
            () = &mut interrupt, if !is_interrupted => {
                is_interrupted = true;
                if let Some(Err(error)) = child.id().map(|id| kill(Pid::from_raw(id as i32), Signal::SIGTERM)) {
                    tracing::debug!(%error, "cannot stop the run's process");
                }
            }
            status = child.wait(), if !has_stderr => {
                // Under --json, this is the refusal.
                if let Some(line) = stdout.next_line().await.map_err(failed)? {
                    terminal::print_data(format!("{line}\n").as_bytes())?;
                }
                return Ok(status.map_err(failed)?.code().and_then(|code| code.try_into().ok()).unwrap_or(1));
            }
        }
    }
}

/// The last line that the run's process writes to standard error for the one that started it. No sanitized text has it.
const BEGUN: &str = "\u{4}";

/// Takes the run's process out of reach of the terminal's signals.
pub fn leave_session() -> Result<(), Error> {
    nix::unistd::setsid().map(drop).map_err(|error| Error::Failed(format!("cannot detach: {error}")))
}

/// Tells the process that started this one that `run` has begun, and lets go of standard input.
pub fn announce(run: &Summary, as_json: bool) -> Result<(), Error> {
    let id = &run.id;
    terminal::eprint(format_args!(
        "It goes on without this terminal. `bogie show {id}` shows it, and `bogie stop {id}` ends it.\n"
    ));
    if let Err(error) = File::open("/dev/null").and_then(|null| Ok(nix::unistd::dup2_stdin(null)?)) {
        tracing::debug!(%error, "cannot close standard input");
    }
    // The mark goes first, since a pipe that nobody reads yet may not hold all of the JSON.
    let _closed = io::Write::write_all(&mut io::stderr(), format!("{BEGUN}\n").as_bytes());
    if as_json { terminal::print_json(run) } else { terminal::print_data(format!("{id}\n").as_bytes()) }
}
