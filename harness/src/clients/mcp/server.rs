//! One server through a whole run: it starts in the background, keeps its list up to date, and is started again
//! if it dies. Nothing waits for it but a call that needs it.

use std::sync::Arc;
use std::time::Duration;

use bogie_rail::{Tool, ToolError, Toolset, async_trait};
use rmcp::model::{ProtocolVersion, SubscriptionFilter};
use rmcp::{Peer, RoleClient};
use tokio::sync::{Notify, watch};

use super::connection::{self, Client, ServerProcess};
use super::{PoolContext, tool};
use crate::config::mcp::{McpSecrets, McpServer};
use crate::error::LogFailure;

const STARTUP_TIME: Duration = Duration::from_secs(30);
const TOOL_TIME: Duration = Duration::from_secs(600);
const MAX_RESTARTS: usize = 3;
/// How long a server is given to end by itself, and how often its connection is checked.
const SHORT_WAIT: Duration = Duration::from_millis(250);

/// One MCP server, as a set of tools.
pub(crate) struct Server {
    /// What the names of its tools begin with.
    name: String,
    start_requested: Arc<Notify>,
    state: watch::Receiver<ServerState>,
}

#[derive(Clone, Default)]
struct ServerState {
    /// The server's instructions, or why it cannot be used. It is `None` while the server starts or lists its tools.
    outcome: Option<Result<String, String>>,
    tools: Vec<Arc<dyn Tool>>,
    /// A hash of the tools' names.
    fingerprint: Option<u32>,
}

impl Server {
    /// Spawns the task that supervises the server. The server itself waits for [`start`](Self::start).
    pub(super) fn new(name: String, settings: McpServer, pool: Arc<PoolContext>) -> Self {
        let (sender, state) = watch::channel(ServerState::default());
        let start_requested = Arc::new(Notify::new());
        let server = Self { name: format!("mcp__{name}"), start_requested: start_requested.clone(), state };
        tokio::spawn(async move {
            if pool.closing.run_until_cancelled(start_requested.notified()).await.is_some() {
                Supervisor { name, state: sender, secrets: McpSecrets::default(), pool }.run(settings).await;
            }
        });
        server
    }

    /// Starts the server, unless it has been started.
    pub fn start(&self) {
        self.start_requested.notify_one();
    }

    /// A hash of the names of its tools, once they are known.
    pub fn fingerprint(&self) -> Option<u32> {
        self.state.borrow().fingerprint
    }

    /// Waits until the server's supervisor has ended.
    pub(super) async fn stopped(&self) {
        drop(self.state.clone().wait_for(|_| false).await);
    }
}

#[async_trait]
impl Toolset for Server {
    fn name(&self) -> &str {
        &self.name
    }

    async fn ready(&self) -> Result<String, ToolError> {
        let state = self
            .state
            .clone()
            .wait_for(|state| state.outcome.is_some())
            .await
            .map(|state| state.outcome.clone());
        Ok(state.ok().flatten().unwrap_or(Err("the MCP server has been stopped".into()))?)
    }

    fn tools(&self) -> Vec<Arc<dyn Tool>> {
        self.state.borrow().tools.clone()
    }
}

/// Starts one server, and starts it again if it dies.
struct Supervisor {
    name: String,
    state: watch::Sender<ServerState>,
    secrets: McpSecrets,
    pool: Arc<PoolContext>,
}

impl Supervisor {
    async fn run(mut self, settings: McpServer) {
        let settings = match settings.expanded() {
            Ok((settings, secrets)) => {
                self.secrets = secrets;
                settings
            }
            Err(cause) => return self.give_up(&cause),
        };
        for restart in 0.. {
            let mut process = ServerProcess::default();
            let mut client = None;
            let served =
                self.pool.closing.run_until_cancelled(self.serve(&settings, &mut process, &mut client)).await;
            let Some(cause) = served else { return disconnect(client, process).await };
            let had_started = client.take().is_some() && self.state.borrow().outcome.is_some();
            self.state.send_modify(|state| state.outcome = None);
            let stderr = process.stop().await;
            let cause =
                if stderr.is_empty() { cause.to_string() } else { format!("{cause}; it said: {stderr}") };
            let cause = self.secrets.redact(cause);
            if !had_started || restart == MAX_RESTARTS {
                return self.give_up(&cause);
            } else if restart == 0 {
                self.pool
                    .warnings
                    .lock()
                    .push(format!("the MCP server `{}` is started again: {cause:.600}", self.name));
            }
        }
    }

    fn give_up(&self, cause: &str) {
        let text = format!("the MCP server `{}` cannot be used: {cause:.600}", self.name);
        self.pool.warnings.lock().push(text.clone());
        self.state.send_modify(|state| {
            state.outcome = Some(Err(text));
            state.tools.clear();
        });
    }

    /// Connects to the server and keeps its tools up to date until it fails. Returns the cause of the failure.
    async fn serve(
        &self,
        settings: &McpServer,
        process: &mut ServerProcess,
        slot: &mut Option<Client>,
    ) -> ToolError {
        let time = settings.startup_timeout.unwrap_or(STARTUP_TIME);
        let changed = Arc::new(Notify::new());
        let timed_out = || {
            format!(
                "it did not list its tools within {} (`startupTimeout`)",
                humantime::format_duration(time)
            )
        };
        let serving = async {
            let start = async {
                let client = connection::connect(settings, &self.pool, process, &changed).await?;
                let peer = slot.insert(client).peer().clone();
                self.list(&peer, settings).await.map(|()| peer)
            };
            let peer = tokio::time::timeout(time, start).await.map_err(|_| timed_out())??;
            let mut subscription = std::pin::pin!(subscribe(&peer, &changed));
            while !peer.is_transport_closed() {
                let exit = async { Some(process.child.as_mut()?.wait().await) };
                tokio::select! {
                    () = changed.notified() => {
                        self.state.send_modify(|state| state.outcome = None);
                        tokio::time::timeout(time, self.list(&peer, settings)).await.map_err(|_| timed_out())??;
                    }
                    Some(code) = exit => return Ok(format!("it exited with code {}", code?).into()),
                    () = &mut subscription => {}
                    () = tokio::time::sleep(SHORT_WAIT) => {}
                }
            }
            Ok::<ToolError, ToolError>("it closed the connection".into())
        };
        serving.await.unwrap_or_else(|error| error)
    }

    async fn list(&self, peer: &Peer<RoleClient>, settings: &McpServer) -> Result<(), ToolError> {
        let info = peer.peer_info();
        let has_tools = info.as_ref().is_none_or(|info| info.capabilities.tools.is_some());
        let listed = if has_tools { peer.list_all_tools().await? } else { Vec::new() };
        let tools = tool::wrap(
            &format!("mcp__{}", self.name),
            listed,
            peer,
            settings.tool_timeout.unwrap_or(TOOL_TIME),
            &self.secrets,
        )?;
        let fingerprint =
            crc32fast::hash(tools.iter().map(|tool| tool.spec().name).collect::<String>().as_bytes());
        let instructions = info.and_then(|info| info.instructions.clone()).unwrap_or_default();
        self.state.send_replace(ServerState {
            outcome: Some(Ok(instructions)),
            tools,
            fingerprint: Some(fingerprint),
        });
        // Pause so that waiting callers see this list, even if the server says at once that it has changed
        // again.
        tokio::time::sleep(SHORT_WAIT / 5).await;
        Ok(())
    }
}

/// Subscribes to changes in the list of tools, which the newer protocol sends only on request. Never returns.
async fn subscribe(peer: &Peer<RoleClient>, changed: &Notify) {
    if peer.peer_info().is_some_and(|info| info.protocol_version == ProtocolVersion::LATEST)
        && let Ok(mut notifications) =
            peer.listen(SubscriptionFilter::builder().tools_list_changed().build()).await
    {
        // The list may have changed between the first listing and the subscription.
        changed.notify_one();
        while let Ok(Some(_)) = notifications.next().await {
            changed.notify_one();
        }
    }
    std::future::pending().await
}

/// Closes the connection, and gives the server a moment to end by itself.
async fn disconnect(client: Option<Client>, mut process: ServerProcess) {
    let leaving = async {
        client?.cancel().await.or_log("to close the connection to an MCP server")?;
        process.child.as_mut()?.wait().await.or_log("to wait for an MCP server's process")
    };
    tokio::time::timeout(SHORT_WAIT, leaving).await.or_log("to wait for an MCP server to end by itself");
}
