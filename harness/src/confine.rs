//! Runs one command of the user's under a role's sandbox.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use crate::error::{Error, Result};
use crate::home::Home;
use crate::launch::Launch;
use crate::rails::Site;
use crate::setup::Setup;

const DRAIN: Duration = Duration::from_millis(100);
const TAIL_BYTES: usize = 8 * 1024;

/// What a confined command has to say besides its standard output.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Aside<'a> {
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
    tell: impl Fn(Aside<'_>),
    interrupt: impl Future<Output = ()>,
) -> Result<i32> {
    let setup = Setup::new(home, &launch, None)?;
    let (site, folder) = setup.passing_site().await?;
    setup.config.warnings.iter().chain(&site.weakness()).for_each(|warning| tell(Aside::Warning(warning)));
    let (stdin, stdout) = (io::stdin(), io::stdout());
    let code = tokio::select! {
        code = run(&site, argv, [stdin.as_fd(), stdout.as_fd()], &tell) => code,
        () = interrupt => Ok(130),
    };
    site.sandbox.notices().iter().for_each(|notice| tell(Aside::Warning(notice)));
    site.sandbox.close().await;
    bogie_sandbox::Sandbox::discard(folder.path());
    code.map_err(|error| Error::refused(format!("cannot run `{}`: {error}", argv.first().unwrap_or(&""))))
}

/// Standard error passes through here, so that a denial in it can be explained.
async fn run(
    site: &Site,
    argv: &[&str],
    [stdin, stdout]: [BorrowedFd<'_>; 2],
    tell: &impl Fn(Aside<'_>),
) -> io::Result<i32> {
    let (writer, mut errors) = pipe::pipe()?;
    let writer = writer.into_blocking_fd()?;
    let mut child = site.sandbox.spawn(argv, [Some(stdin), Some(stdout), Some(writer.as_fd())]).await?;
    drop(writer);
    let mut tail = Vec::new();
    let mut relay = async || {
        let mut chunk = [0; TAIL_BYTES];
        while let Ok(length @ 1..) = errors.read(&mut chunk).await {
            tell(Aside::Stderr(&chunk[..length]));
            tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
            tail.extend(&chunk[..length]);
        }
    };
    let code = tokio::select! {
        code = child.wait() => code?,
        () = relay() => child.wait().await?,
    };
    let _held_open = tokio::time::timeout(DRAIN, relay()).await;
    let denial = site.sandbox.explain(&String::from_utf8_lossy(&tail)).filter(|_| code != 0);
    denial.inspect(|denial| tell(Aside::Warning(denial)));
    Ok(code)
}
