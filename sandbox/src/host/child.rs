//! A command that runs in a sandbox.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::time::timeout;

use super::channel::Channel;
use crate::wire::{GroupAction, Reply};

/// How long a process group has to act on a signal.
const GRACE: Duration = Duration::from_secs(2);

/// Counts a sandbox's commands, so that the host can tell without asking that it has no process.
#[derive(Debug, Default)]
pub(super) struct CommandCount {
    asked: AtomicU64,
    /// How many had been asked for when the sandbox was last known to have no process.
    empty_after: AtomicU64,
}

impl CommandCount {
    /// To be called before the sandbox is asked to start a command.
    pub(super) fn add_one(&self) {
        self.asked.fetch_add(1, Ordering::SeqCst);
    }

    pub(super) fn is_surely_empty(&self) -> bool {
        self.empty_after.load(Ordering::SeqCst) == self.asked.load(Ordering::SeqCst)
    }
}

/// A command and its process group. Dropping it kills the group, even after the command has exited.
#[derive(Debug)]
pub struct Child {
    pid: u32,
    channel: Channel,
    commands: Arc<CommandCount>,
    code: Option<i32>,
    /// True once the last process of the group has ended.
    group_ended: bool,
}

impl Child {
    pub(super) fn new(pid: u32, channel: Channel, commands: Arc<CommandCount>) -> Self {
        Self { pid, channel, commands, code: None, group_ended: false }
    }

    /// The id of the process and its group, as other commands in the sandbox see it.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Waits for the command itself, not for what it left in the background.
    ///
    /// Returns its exit code, or 128 plus the signal that ended it. Cancel-safe and repeatable.
    pub async fn wait(&mut self) -> io::Result<i32> {
        loop {
            match self.code {
                Some(code) => return Ok(code),
                None => self.receive_reply().await?,
            }
        }
    }

    /// Sends the process group SIGTERM, and SIGKILL if any of it is left after two seconds.
    pub async fn stop(&mut self) {
        for action in [GroupAction::Terminate, GroupAction::Kill] {
            self.channel.send_message(&action);
            let ended = async { while !self.group_ended && self.receive_reply().await.is_ok() {} };
            if timeout(GRACE, ended).await.is_ok() {
                return;
            }
        }
    }

    /// Lets the process group run on until the sandbox ends.
    pub fn detach(self) {
        self.channel.send_message(&GroupAction::Detach);
    }

    async fn receive_reply(&mut self) -> io::Result<()> {
        match self.channel.receive().await? {
            Reply::Exited { code, empty_after } => {
                self.code = Some(code);
                self.commands.empty_after.fetch_max(empty_after.unwrap_or(0), Ordering::SeqCst);
            }
            Reply::GroupEnded => self.group_ended = true,
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }
        Ok(())
    }
}
