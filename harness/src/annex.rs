//! Where the user's own programs run: MCP servers, and the command rails that are not confined. A run's agents
//! share one, which starts nothing until it is used.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use bogie_sandbox::{Policy, Sandbox};
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use crate::error::{Error, Result};
use crate::home::{Home, make_private};
use crate::rails::mcp::Server;

pub(crate) struct Annex {
    temporary: PathBuf,
    /// That of the run's first agent.
    policy: Policy,
    /// The open one, and the confined one. Even the open one ends its processes when this process dies.
    sandboxes: [OnceCell<(Sandbox, TempDir)>; 2],
    pub servers: OnceLock<Vec<Arc<Server>>>,
    warnings: Mutex<Vec<String>>,
    /// Is cancelled when it closes.
    pub life: CancellationToken,
}

impl Annex {
    pub fn new(home: &Home, policy: &Policy) -> Self {
        let (sandboxes, servers, warnings, life) = Default::default();
        Self { temporary: home.data.join("tmp"), policy: policy.clone(), sandboxes, servers, warnings, life }
    }

    pub async fn sandbox(&self, confined: bool) -> Result<&Sandbox> {
        let start = async || {
            make_private(&self.temporary)?;
            let scratch = tempfile::tempdir_in(&self.temporary).map_err(Error::at(&self.temporary))?;
            let mut policy = self.policy.clone();
            (policy.enforce, policy.scratch) = (policy.enforce && confined, scratch.path().into());
            Ok::<_, Error>((Sandbox::start(&policy).await.map_err(Error::failed)?, scratch))
        };
        Ok(&self.sandboxes[usize::from(confined)].get_or_try_init(start).await?.0)
    }

    /// Keeps `text` for whichever agent next takes a turn.
    pub fn warn(&self, text: String) {
        self.warnings.lock().push(text);
    }

    pub fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.warnings.lock())
    }

    pub async fn close(&self) {
        self.life.cancel();
        for server in self.servers.get().into_iter().flatten() {
            server.stopped().await;
        }
        for (sandbox, scratch) in self.sandboxes.iter().filter_map(OnceCell::get) {
            sandbox.close().await;
            Sandbox::discard(scratch.path());
        }
    }
}

/// Closes an annex, as far as that can be done without waiting, when the last agent that could use it is gone.
pub(crate) struct Tenancy(pub Arc<Annex>);

impl Drop for Tenancy {
    fn drop(&mut self) {
        self.0.life.cancel();
    }
}
