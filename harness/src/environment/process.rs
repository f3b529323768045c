//! Starts a [`Command`] in a sandbox.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd};

use bogie_rail::{Command, Process, ProcessHandle, async_trait};
use bogie_sandbox::{Child, Sandbox};
use tokio::net::unix::pipe;

/// Starts `command` on these standard streams. The command's `input`, if it has one, replaces the first.
pub(super) async fn spawn_on(
    sandbox: &Sandbox,
    command: &Command,
    [stdin, stdout, stderr]: [Option<BorrowedFd<'_>>; 3],
) -> io::Result<Child> {
    let input = command.input.as_deref().map(input_file).transpose()?;
    let stdio = [input.as_ref().map(File::as_fd).or(stdin), stdout, stderr];
    let Some(program) = &command.program else {
        return sandbox.spawn_self(&Vec::from_iter(command.args.iter().map(String::as_str)), stdio).await;
    };
    let mut invocation = std::process::Command::new(program);
    invocation.args(&command.args).envs(command.env.iter().cloned());
    if let Some(folder) = &command.folder {
        invocation.current_dir(folder);
    }
    match command.is_service {
        true => sandbox.spawn_service(&invocation, stdio).await,
        false => sandbox.spawn_command(&invocation, stdio).await,
    }
}

/// Input goes through a file and not a pipe, so that a program need not read it.
fn input_file(bytes: &[u8]) -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    file.write_all(bytes)?;
    file.rewind()?;
    Ok(file)
}

/// Starts `command` with a pipe for each of its standard streams.
pub(super) async fn spawn(sandbox: &Sandbox, command: &Command) -> io::Result<Process> {
    let (stdin, its_stdin) = pipe::pipe()?;
    let (its_stdout, stdout) = pipe::pipe()?;
    let (its_stderr, stderr) = pipe::pipe()?;
    let its_ends =
        [its_stdin.into_blocking_fd()?, its_stdout.into_blocking_fd()?, its_stderr.into_blocking_fd()?];
    let child = spawn_on(sandbox, command, its_ends.each_ref().map(|end| Some(end.as_fd()))).await?;
    Ok(Process {
        stdin: Box::new(stdin),
        stdout: Box::new(stdout),
        stderr: Box::new(stderr),
        handle: Box::new(ChildHandle(child)),
    })
}

struct ChildHandle(Child);

#[async_trait]
impl ProcessHandle for ChildHandle {
    async fn wait(&mut self) -> io::Result<i32> {
        self.0.wait().await
    }

    fn detach(self: Box<Self>) {
        self.0.detach();
    }
}
