//! Runs one command of the user's under a role's sandbox.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use crate::environment::LocalEnvironment;
use crate::error::{Error, Result};
use crate::home::Home;
use crate::runtime::AgentConfig;
use crate::runtime::Launch;

const DRAIN: Duration = Duration::from_millis(100);
const TAIL_BYTES: usize = 8 * 1024;

/// What a confined command has to say besides its standard output.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum SandboxOutput<'a> {
    /// Part of the command's standard error.
    Stderr(&'a [u8]),
    /// Something that the user should know about the sandbox.
    Warning(&'a str),
}

/// Runs `argv` on this process's standard input and output until it ends or `interrupt` does, and returns
/// its exit code.
pub async fn confine(
    home: &Home,
    launch: Launch,
    argv: &[&str],
    tell: impl Fn(SandboxOutput<'_>),
    interrupt: impl Future<Output = ()>,
) -> Result<i32> {
    let agent = AgentConfig::new(home, &launch, None)?;
    let (environment, folder) = agent.temporary_environment().await?;
    for warning in agent.config.warnings.iter().map(String::as_str).chain(environment.weakness()) {
        tell(SandboxOutput::Warning(warning));
    }
    let (stdin, stdout) = (io::stdin(), io::stdout());
    let code = tokio::select! {
        code = run(&environment, argv, [stdin.as_fd(), stdout.as_fd()], &tell) => code,
        () = interrupt => Ok(130),
    };
    environment.sandbox.close().await;
    for notice in environment.sandbox.notices() {
        tell(SandboxOutput::Warning(&notice));
    }
    bogie_sandbox::Sandbox::discard(folder.path());
    code.map_err(|error| Error::refused(format!("cannot run `{}`: {error}", argv.first().unwrap_or(&""))))
}

/// Standard error passes through here, so that a denial in it can be explained.
async fn run(
    environment: &LocalEnvironment,
    argv: &[&str],
    [stdin, stdout]: [BorrowedFd<'_>; 2],
    tell: &impl Fn(SandboxOutput<'_>),
) -> io::Result<i32> {
    let (writer, mut errors) = pipe::pipe()?;
    let writer = writer.into_blocking_fd()?;
    let mut child =
        environment.sandbox.spawn(argv, [Some(stdin), Some(stdout), Some(writer.as_fd())]).await?;
    drop(writer);
    let mut tail = Vec::new();
    let mut relay = async || {
        let mut chunk = [0; TAIL_BYTES];
        while let Ok(length @ 1..) = errors.read(&mut chunk).await {
            tell(SandboxOutput::Stderr(&chunk[..length]));
            tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
            tail.extend(&chunk[..length]);
        }
    };
    let code = tokio::select! {
        code = child.wait() => code?,
        () = relay() => child.wait().await?,
    };
    // A process that the command left behind may hold the pipe open.
    tokio::time::timeout(DRAIN, relay()).await.ok();
    let denial = environment.sandbox.explain(&String::from_utf8_lossy(&tail)).filter(|_| code != 0);
    if let Some(denial) = denial {
        tell(SandboxOutput::Warning(&denial));
    }
    Ok(code)
}
