//! Starts a supervisor process and waits for its startup reply.

use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::{env, io};

use tokio::process::{Child, Command};

use super::channel::Channel;
use crate::error::ErrorContext;
use crate::platform;
use crate::wire::{SUPERVISOR_ARG0, StartupReply, StartupRequest};

pub(super) enum LaunchOutcome {
    Started(Box<StartedSandbox>),
    Unavailable(String),
}

pub(super) struct StartedSandbox {
    pub supervisor: Child,
    pub control: Channel,
    pub listeners: Vec<OwnedFd>,
    pub emptied_folders: Vec<String>,
    pub gaps: Vec<String>,
}

pub(super) async fn launch(setup: &StartupRequest) -> io::Result<LaunchOutcome> {
    // Without this check, a program that forgot to call `init` would start copies of itself without end.
    if env::args_os().next().is_some_and(|name| name == SUPERVISOR_ARG0) {
        return Err(io::Error::other("`bogie_sandbox::init` was not called"));
    }
    let (control, theirs) = Channel::pair()?;
    // A fresh image and an empty environment keep the host's secrets out of the server's memory.
    let mut supervisor = Command::new(platform::own_executable()?)
        .arg0(SUPERVISOR_ARG0)
        .env_clear()
        .envs(env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)))
        .stdin(theirs)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .during("running this program again")?;
    control.send(setup, &[]).await?;
    let outcome = match control.receive().await? {
        StartupReply::Ready { gaps, emptied_folders } => {
            let listeners = control.take_fds();
            return Ok(LaunchOutcome::Started(Box::new(StartedSandbox {
                supervisor,
                control,
                listeners,
                emptied_folders,
                gaps,
            })));
        }
        StartupReply::Unavailable(reason) => Ok(LaunchOutcome::Unavailable(reason)),
        StartupReply::Failed(reason) => Err(io::Error::other(reason)),
    };
    supervisor.wait().await?;
    outcome
}
