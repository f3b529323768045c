//! Where the user's own programs run: MCP servers, hooks, and the command rails that are not confined.

use std::io;
use std::path::PathBuf;

use bogie_rail::{Command, ExtensionHost, Process, async_trait};
use bogie_sandbox::{Policy, Sandbox};
use tempfile::TempDir;
use tokio::sync::OnceCell;

use super::{discard_scratch, process};
use crate::error::{Error, Result};
use crate::home::{Home, make_private};

/// Two sandboxes that all agents of a run share. Each starts when it is first used.
pub(crate) struct LocalExtensionHost {
    temporary: PathBuf,
    /// The policy of the run's first agent.
    policy: Policy,
    confined: OnceCell<(Sandbox, TempDir)>,
    /// This one enforces nothing, but still ends its processes when this process dies.
    unconfined: OnceCell<(Sandbox, TempDir)>,
}

impl LocalExtensionHost {
    pub fn new(home: &Home, policy: &Policy) -> Self {
        Self {
            temporary: home.data.join("tmp"),
            policy: policy.clone(),
            confined: OnceCell::new(),
            unconfined: OnceCell::new(),
        }
    }

    async fn sandbox(&self, confined: bool) -> Result<&Sandbox> {
        let start = async || {
            make_private(&self.temporary)?;
            let scratch = tempfile::tempdir_in(&self.temporary).map_err(Error::at(&self.temporary))?;
            let mut policy = self.policy.clone();
            policy.enforce &= confined;
            policy.scratch = scratch.path().into();
            Ok::<_, Error>((Sandbox::start(&policy).await.map_err(Error::Sandbox)?, scratch))
        };
        let cell = if confined { &self.confined } else { &self.unconfined };
        Ok(&cell.get_or_try_init(start).await?.0)
    }

    /// Ends every process in both sandboxes.
    pub async fn close(&self) {
        for (sandbox, scratch) in [&self.unconfined, &self.confined].into_iter().filter_map(OnceCell::get) {
            sandbox.close().await;
            discard_scratch(scratch.path().into()).await;
        }
    }
}

#[async_trait]
impl ExtensionHost for LocalExtensionHost {
    async fn spawn(&self, command: Command, confined: bool) -> io::Result<Process> {
        process::spawn(self.sandbox(confined).await.map_err(io::Error::other)?, &command).await
    }
}
