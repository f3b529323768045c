//! Starts a supervisor process and waits for its startup reply.

use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::{env, io};

use tokio::process::{Child, Command};

use super::channel::Channel;
use crate::error::During;
use crate::platform;
use crate::wire::{Greeting, KEEPER, Setup};

pub(super) enum Launch {
    Started(Box<Started>),
    Unavailable(String),
}

pub(super) struct Started {
    pub keeper: Child,
    pub control: Channel,
    pub listeners: Vec<OwnedFd>,
    pub veiled: Vec<String>,
    pub gaps: Vec<String>,
}

pub(super) async fn launch(setup: &Setup) -> io::Result<Launch> {
    // Without this check, a program that forgot to call `init` would start copies of itself without end.
    if env::args_os().next().is_some_and(|name| name == KEEPER) {
        return Err(io::Error::other("`bogie_sandbox::init` was not called"));
    }
    let (control, theirs) = Channel::pair()?;
    // A fresh image and an empty environment keep the host's secrets out of the server's memory.
    let mut keeper = Command::new(platform::own_executable()?)
        .arg0(KEEPER)
        .env_clear()
        .envs(env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)))
        .stdin(theirs)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .during("running this program again")?;
    control.send(setup, &[]).await?;
    let outcome = match control.receive().await? {
        Greeting::Ready { gaps, veiled } => {
            let listeners = control.take_fds();
            return Ok(Launch::Started(Box::new(Started { keeper, control, listeners, veiled, gaps })));
        }
        Greeting::Unavailable(reason) => Ok(Launch::Unavailable(reason)),
        Greeting::Failed(reason) => Err(io::Error::other(reason)),
    };
    keeper.wait().await?;
    outcome
}
