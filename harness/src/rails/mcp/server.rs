//! One server through a whole run: it starts in the background, keeps its list up to date, and is started again
//! if it dies. Nothing waits for it but a call that needs it.

use std::sync::Arc;
use std::time::Duration;

use bogie_rail::{Tool, ToolError, Toolset, async_trait};
use rmcp::model::{ProtocolVersion, SubscriptionFilter};
use rmcp::{Peer, RoleClient};
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::link::{self, Client, Process};
use super::settings::{Entry, Tokens};
use super::tool;
use crate::annex::Annex;

const STARTUP_TIME: Duration = Duration::from_secs(30);
const TOOL_TIME: Duration = Duration::from_secs(600);
const RESTARTS: usize = 3;
/// How long a server is given to end by itself, and how often it is looked at.
const MOMENT: Duration = Duration::from_millis(250);

pub(crate) struct Server {
    /// What its tools' names begin with.
    name: String,
    /// Is cancelled to start it.
    pub(super) wanted: CancellationToken,
    state: watch::Receiver<State>,
}

#[derive(Clone, Default)]
struct State {
    /// There is none while it starts, or lists its tools.
    outcome: Option<Result<String, String>>,
    tools: Vec<Arc<dyn Tool>>,
    /// Of the tools' names.
    fingerprint: Option<u32>,
}

impl Server {
    pub(super) fn new(name: &str) -> (Self, Keeper) {
        let (sender, state) = watch::channel(State::default());
        (
            Self { name: format!("mcp__{name}"), wanted: CancellationToken::new(), state },
            Keeper { name: name.into(), state: sender, tokens: Tokens::default() },
        )
    }

    pub(super) fn fingerprint(&self) -> Option<u32> {
        self.state.borrow().fingerprint
    }

    /// Waits until it has been given up, which follows the closing of its annex.
    pub async fn stopped(&self) {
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

pub(super) struct Keeper {
    name: String,
    state: watch::Sender<State>,
    tokens: Tokens,
}

impl Keeper {
    pub async fn keep(mut self, entry: Entry, annex: Arc<Annex>) {
        let entry = match entry.expanded() {
            Ok((entry, tokens)) => {
                self.tokens = tokens;
                entry
            }
            Err(cause) => return self.give_up(&annex, &cause),
        };
        for restart in 0.. {
            let (mut process, mut client) = (Process::default(), None);
            let served =
                annex.life.run_until_cancelled(self.serve(&entry, &annex, &mut process, &mut client)).await;
            let Some(cause) = served else { return leave(client, process).await };
            let had_started = client.take().is_some() && self.state.borrow().outcome.is_some();
            self.state.send_modify(|state| state.outcome = None);
            let said = process.last_words().await;
            let cause = if said.is_empty() { cause.to_string() } else { format!("{cause}; it said: {said}") };
            let cause = self.tokens.redact(cause);
            if !had_started || restart == RESTARTS {
                return self.give_up(&annex, &cause);
            } else if restart == 0 {
                annex.warn(format!("the MCP server `{}` is started again: {cause:.600}", self.name));
            }
        }
    }

    fn give_up(&self, annex: &Annex, cause: &str) {
        let text = format!("the MCP server `{}` cannot be used: {cause:.600}", self.name);
        annex.warn(text.clone());
        self.state.send_modify(|state| (state.outcome, state.tools) = (Some(Err(text)), Vec::new()));
    }

    /// Goes on until the server fails, and says how it did.
    async fn serve(
        &self,
        entry: &Entry,
        annex: &Annex,
        process: &mut Process,
        slot: &mut Option<Client>,
    ) -> ToolError {
        let (time, changed) = (entry.startup_timeout.unwrap_or(STARTUP_TIME), Arc::new(Notify::new()));
        let late = || {
            format!(
                "it did not list its tools within {} (`startupTimeout`)",
                humantime::format_duration(time)
            )
        };
        let serving = async {
            let start = async {
                let peer = slot.insert(link::connect(entry, annex, process, &changed).await?).peer().clone();
                self.list(&peer, entry).await.map(|()| peer)
            };
            let peer = tokio::time::timeout(time, start).await.map_err(|_| late())??;
            let mut hearing = std::pin::pin!(hear(&peer, &changed));
            while !peer.is_transport_closed() {
                let exit = async { Some(process.child.as_mut()?.wait().await) };
                tokio::select! {
                    () = changed.notified() => {
                        self.state.send_modify(|state| state.outcome = None);
                        tokio::time::timeout(time, self.list(&peer, entry)).await.map_err(|_| late())??;
                    }
                    Some(code) = exit => return Ok(format!("it exited with code {}", code?).into()),
                    () = &mut hearing => {}
                    () = tokio::time::sleep(MOMENT) => {}
                }
            }
            Ok::<ToolError, ToolError>("it closed the connection".into())
        };
        serving.await.unwrap_or_else(|error| error)
    }

    async fn list(&self, peer: &Peer<RoleClient>, entry: &Entry) -> Result<(), ToolError> {
        let info = peer.peer_info();
        let has_tools = info.as_ref().is_none_or(|info| info.capabilities.tools.is_some());
        let listed = if has_tools { peer.list_all_tools().await? } else { Vec::new() };
        let tools = tool::wrap(
            &format!("mcp__{}", self.name),
            listed,
            peer,
            entry.tool_timeout.unwrap_or(TOOL_TIME),
            &self.tokens,
        )?;
        let fingerprint =
            crc32fast::hash(tools.iter().map(|tool| tool.spec().name).collect::<String>().as_bytes());
        let about = info.and_then(|info| info.instructions.clone()).unwrap_or_default();
        self.state.send_replace(State { outcome: Some(Ok(about)), tools, fingerprint: Some(fingerprint) });
        // Those who wait get their turn, even if the server says at once that the list has changed again.
        tokio::time::sleep(MOMENT / 5).await;
        Ok(())
    }
}

/// In the newer protocol, changes are told only to a client that asks. This never ends.
async fn hear(peer: &Peer<RoleClient>, changed: &Notify) {
    if peer.peer_info().is_some_and(|info| info.protocol_version == ProtocolVersion::LATEST)
        && let Ok(mut news) = peer.listen(SubscriptionFilter::builder().tools_list_changed().build()).await
    {
        // It may have changed between the first list and this.
        changed.notify_one();
        while let Ok(Some(_)) = news.next().await {
            changed.notify_one();
        }
    }
    std::future::pending().await
}

/// Closes the connection, and gives the server a moment to end by itself.
async fn leave(client: Option<Client>, mut process: Process) {
    let leaving = async {
        client?.cancel().await.ok()?;
        process.child.as_mut()?.wait().await.ok()
    };
    let _it_is_killed = tokio::time::timeout(MOMENT, leaving).await;
}
