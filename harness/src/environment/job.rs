//! A process in the sandbox, and the pipe that carries all its output.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bogie_rail::{BackgroundJob, Command, CommandOutput};
use bogie_sandbox::{Child, Sandbox};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::time::{sleep, timeout};

use super::capture::OutputCapture;
use super::process::spawn_on;
use crate::error::LogFailure;

/// How long output may trail the process. A child that holds the pipe open is not waited for.
const DRAIN: Duration = Duration::from_millis(100);
/// Output that nobody will see is read this slowly, so that a runaway writer costs no CPU.
const THROTTLE: Duration = Duration::from_millis(20);
const CHUNK_BYTES: usize = 64 * 1024;

/// A command whose output is captured. Dropping the job kills the process and its group.
pub(super) struct Job {
    child: Child,
    output: pipe::Receiver,
    capture: OutputCapture,
}

impl Job {
    pub async fn start(sandbox: &Sandbox, command: &Command, capture: OutputCapture) -> io::Result<Self> {
        let (writer, output) = pipe::pipe()?;
        let writer = writer.into_blocking_fd()?;
        let stdio = [None, Some(writer.as_fd()), Some(writer.as_fd())];
        let child = spawn_on(sandbox, command, stdio).await?;
        Ok(Self { child, output, capture })
    }

    /// Waits for the process to end, and stops it after `limit`.
    pub async fn finish(mut self, limit: Duration) -> io::Result<CommandOutput> {
        let code = timeout(limit, self.follow()).await.ok().transpose()?;
        if code.is_none() {
            self.child.stop().await;
        }
        let ended =
            timeout(DRAIN, pump(&mut self.output, &mut self.capture, false)).await.ok().transpose()?;
        // What the command left running in the background may go on, until the agent ends.
        self.child.detach();
        if ended.is_none() {
            tokio::spawn(discard(self.output));
        }
        Ok(CommandOutput { text: self.capture.finish()?, code })
    }

    async fn follow(&mut self) -> io::Result<i32> {
        tokio::select! {
            code = self.child.wait() => return code,
            ended = pump(&mut self.output, &mut self.capture, false) => ended?,
        }
        self.child.wait().await
    }

    /// Lets the process run on, with its output going to a file. It counts in `running` until it has ended.
    pub fn leave_running(mut self, running: Arc<AtomicUsize>) -> io::Result<BackgroundJob> {
        let started = BackgroundJob { pid: self.child.pid(), log: self.capture.spill()? };
        running.fetch_add(1, Ordering::SeqCst);
        tokio::spawn(async move {
            let (code, _) = tokio::join!(self.child.wait(), pump(&mut self.output, &mut self.capture, true));
            self.child.detach();
            running.fetch_sub(1, Ordering::SeqCst);
            let logged =
                code.and_then(|code| self.capture.push(format!("\n[exit code {code}]\n").as_bytes()));
            logged.or_log("to log the end of a background command");
        });
        Ok(started)
    }
}

async fn pump(output: &mut pipe::Receiver, capture: &mut OutputCapture, throttled: bool) -> io::Result<()> {
    let mut chunk = Vec::with_capacity(CHUNK_BYTES);
    while output.read_buf(&mut chunk).await? > 0 {
        capture.push(&chunk)?;
        chunk.clear();
        if throttled && capture.is_full() {
            sleep(THROTTLE).await;
        }
    }
    Ok(())
}

/// Reads and drops all further output. Closing the pipe instead would kill a server when it next logs a line.
async fn discard(mut output: pipe::Receiver) {
    let mut chunk = vec![0; CHUNK_BYTES];
    while let Ok(1..) = output.read(&mut chunk).await {
        sleep(THROTTLE).await;
    }
}
