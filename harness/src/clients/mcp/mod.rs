//! A client of the Model Context Protocol. Each server is a [`Toolset`](bogie_rail::Toolset).

mod connection;
mod http;
mod server;
mod tool;

use std::path::PathBuf;
use std::sync::Arc;

use bogie_rail::ExtensionHost;
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::config::mcp::McpServers;
pub(crate) use server::Server;

/// The MCP servers of a run, which its agents share. Each starts when it is first wanted, and all stop when the
/// pool is closed or dropped.
pub(crate) struct ServerPool {
    pub servers: Vec<Arc<Server>>,
    context: Arc<PoolContext>,
    _stop_on_drop: DropGuard,
}

/// What the tasks that supervise a pool's servers share.
struct PoolContext {
    host: Arc<dyn ExtensionHost>,
    ca_file: Option<PathBuf>,
    warnings: Mutex<Vec<String>>,
    closing: CancellationToken,
}

impl ServerPool {
    pub fn new(configured: McpServers, host: Arc<dyn ExtensionHost>, ca_file: Option<PathBuf>) -> Self {
        let closing = CancellationToken::new();
        let context =
            Arc::new(PoolContext { host, ca_file, warnings: Mutex::default(), closing: closing.clone() });
        let enabled = configured.into_iter().filter(|(_, settings)| !settings.disabled);
        let servers = enabled.map(|(name, settings)| Arc::new(Server::new(name, settings, context.clone())));
        Self { servers: servers.collect(), context, _stop_on_drop: closing.drop_guard() }
    }

    /// What the user should know about the servers, since the last call.
    pub fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.context.warnings.lock())
    }

    /// A future that, once awaited, asks each server to end and waits until it has.
    pub fn closer(&self) -> impl Future<Output = ()> + use<> {
        let (closing, servers) = (self.context.closing.clone(), self.servers.clone());
        async move {
            closing.cancel();
            for server in servers {
                server.stopped().await;
            }
        }
    }
}
