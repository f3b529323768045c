//! Starts the sandbox's own processes and waits for their first reply.

use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::{env, io};

use tokio::process::{Child, Command};

use super::channel::Channel;
use crate::error::ErrorContext;
use crate::wire::{HiddenFolders, MOUNTER_ARG0, SUPERVISOR_ARG0, StartupReply, StartupRequest};
use crate::{OverlayLayers, platform};

pub(super) enum LaunchOutcome {
    Started(Box<StartedSandbox>),
    Unavailable(String),
}

pub(super) struct StartedSandbox {
    pub supervisor: Child,
    pub control: Channel,
    pub listeners: Vec<OwnedFd>,
    pub hidden_folders: HiddenFolders,
    pub gaps: Vec<String>,
}

/// The outer process of a sandbox, before it has a policy. It takes some milliseconds to load, in which its starter can
/// work out that policy. It exits if it is dropped.
#[derive(Debug)]
pub struct Supervisor {
    process: Child,
    control: Channel,
}

impl Supervisor {
    /// Starts the process. The program must have called [`init`](crate::init).
    pub fn spawn() -> io::Result<Self> {
        run_again(SUPERVISOR_ARG0).map(|(process, control)| Self { process, control })
    }
}

/// Runs this program again under the name `arg0`, with a channel as its standard input.
fn run_again(arg0: &str) -> io::Result<(Child, Channel)> {
    // Without this check, a program that forgot to call `init` would start copies of itself without end.
    if env::args_os().next().is_some_and(|name| name == SUPERVISOR_ARG0 || name == MOUNTER_ARG0) {
        return Err(io::Error::other("`bogie_sandbox::init` was not called"));
    }
    let (control, theirs) = Channel::pair()?;
    // A fresh image and an empty environment keep the host's secrets out of the server's memory.
    let child = Command::new(platform::own_executable()?)
        .arg0(arg0)
        .env_clear()
        .envs(env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)))
        .stdin(theirs)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .during("running this program again")?;
    Ok((child, control))
}

/// Has another process mount the overlay, and returns the descriptors that keep it mounted.
pub(crate) async fn mount_overlay(layers: &OverlayLayers) -> io::Result<Vec<OwnedFd>> {
    let (mut mounter, channel) = run_again(MOUNTER_ARG0)?;
    channel.send(layers, &[]).await?;
    let failure: Option<String> = channel.receive().await?;
    mounter.wait().await?;
    failure.map_or_else(|| Ok(channel.take_fds()), |cause| Err(io::Error::other(cause)))
}

pub(super) async fn launch(supervisor: Supervisor, setup: &StartupRequest) -> io::Result<LaunchOutcome> {
    let Supervisor { process: mut supervisor, control } = supervisor;
    control.send(setup, &[]).await?;
    let outcome = match control.receive().await? {
        StartupReply::Ready { gaps, hidden_folders } => {
            let listeners = control.take_fds();
            return Ok(LaunchOutcome::Started(Box::new(StartedSandbox {
                supervisor,
                control,
                listeners,
                hidden_folders,
                gaps,
            })));
        }
        StartupReply::Unavailable(reason) => Ok(LaunchOutcome::Unavailable(reason)),
        StartupReply::Failed(reason) => Err(io::Error::other(reason)),
    };
    supervisor.wait().await?;
    outcome
}
