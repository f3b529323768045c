//! A process in the sandbox, and the pipe that carries all its output.

use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;

use bogie_sandbox::Child;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::time::{sleep, timeout};

use super::capture::Capture;
use crate::rails::Site;

/// How long output may trail the process. A child that holds the pipe open is not waited for.
const DRAIN: Duration = Duration::from_millis(100);
/// Output that nobody will see is read this slowly, so that a runaway writer costs no CPU.
const THROTTLE: Duration = Duration::from_millis(20);
const CHUNK_BYTES: usize = 64 * 1024;

pub(crate) enum Program<'a> {
    Other(&'a [&'a str]),
    /// Bogie itself, with these arguments.
    Own(&'a [&'a str]),
}

/// Dropping it kills the process and its group.
pub(crate) struct Job {
    child: Child,
    output: pipe::Receiver,
    capture: Capture,
}

impl Job {
    pub async fn start(site: &Site, program: Program<'_>) -> io::Result<Self> {
        let (writer, output) = pipe::pipe()?;
        let writer = writer.into_blocking_fd()?;
        let stdio = [None, Some(writer.as_fd()), Some(writer.as_fd())];
        let child = match program {
            Program::Other(argv) => site.sandbox.spawn(argv, stdio).await?,
            Program::Own(arguments) => site.sandbox.spawn_self(arguments, stdio).await?,
        };
        Ok(Self { child, output, capture: Capture::new(site) })
    }

    pub(super) fn shown_in(mut self, site: &Site) -> Self {
        self.capture.shown = Some(site.printed.clone());
        self
    }

    /// The output and the exit code, or no code if the process had to be stopped after `limit`.
    pub async fn finish(mut self, limit: Duration) -> io::Result<(String, Option<i32>)> {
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
        Ok((self.capture.finish()?, code))
    }

    async fn follow(&mut self) -> io::Result<i32> {
        tokio::select! {
            code = self.child.wait() => return code,
            ended = pump(&mut self.output, &mut self.capture, false) => ended?,
        }
        self.child.wait().await
    }

    /// Lets it run on. Returns its process id and the file that gets its output and, last, its exit code.
    pub fn background(mut self) -> io::Result<(u32, PathBuf)> {
        let started = (self.child.pid(), self.capture.spill()?);
        tokio::spawn(async move {
            let (code, _) = tokio::join!(self.child.wait(), pump(&mut self.output, &mut self.capture, true));
            self.child.detach();
            self.capture.push(format!("\n[exit code {}]\n", code?).as_bytes())
        });
        Ok(started)
    }
}

async fn pump(output: &mut pipe::Receiver, capture: &mut Capture, throttled: bool) -> io::Result<()> {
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

/// Closing the pipe instead would kill a server at its next line of log.
async fn discard(mut output: pipe::Receiver) {
    let mut chunk = vec![0; CHUNK_BYTES];
    while let Ok(1..) = output.read(&mut chunk).await {
        sleep(THROTTLE).await;
    }
}
