//! One connection to a server, over either transport.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bogie_rail::{Command, ExtensionHost, Process, ProcessHandle, ToolError};
use parking_lot::Mutex;
use rmcp::model::{ClientConfig, Implementation, ProtocolVersion};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, ClientServiceExt, NotificationContext, RunningService,
};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{ClientHandler, RoleClient};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use super::PoolContext;
use super::http::HttpClient;
use crate::config::mcp::McpServer;
use crate::error::LogFailure;

const MESSAGE_BYTES: usize = 32 << 20;
const LOG_BYTES: usize = 2048;
/// How long a process's last output may trail its end.
const DRAIN: Duration = Duration::from_millis(200);

pub(super) type Client = RunningService<RoleClient, ToolListWatcher>;

/// Wakes the server's supervisor when the list of tools has changed.
pub(super) struct ToolListWatcher(pub Arc<Notify>);

impl ClientHandler for ToolListWatcher {
    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.0.notify_one();
    }

    fn get_info(&self) -> ClientConfig {
        let mut info =
            ClientConfig::new(<_>::default(), Implementation::new("bogie", env!("CARGO_PKG_VERSION")));
        info.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        info
    }
}

/// A server's process, if it has one. Dropping this kills the process.
#[derive(Default)]
pub(super) struct ServerProcess {
    pub child: Option<Box<dyn ProcessHandle>>,
    log: Arc<Mutex<Vec<u8>>>,
    logger: Option<JoinHandle<()>>,
}

impl ServerProcess {
    /// Kills the process, and gives the end of what it wrote to standard error.
    pub async fn stop(mut self) -> String {
        self.child = None;
        if let Some(logger) = self.logger {
            tokio::time::timeout(DRAIN, logger).await.or_log("to read the end of an MCP server's log");
        }
        let log = self.log.lock();
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<_> = log.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        lines[lines.len().saturating_sub(3)..].join(" / ")
    }

    async fn start(
        &mut self,
        settings: &McpServer,
        host: &dyn ExtensionHost,
    ) -> Result<(impl AsyncRead + use<>, impl AsyncWrite + use<>), ToolError> {
        let mut command = Command::new(&settings.command, &settings.args);
        command.env = settings.env.clone().into_iter().collect();
        command.folder = Some(settings.cwd.clone().into());
        let process = host.spawn(command, settings.sandbox).await.map_err(|error| {
            let folder = if settings.cwd.is_empty() { "the workspace" } else { &settings.cwd };
            format!("cannot run `{}` in {folder}: {error}", settings.command)
        })?;
        let Process { stdin: input, stdout: output, stderr: mut errors, handle } = process;
        self.child = Some(handle);
        let log = self.log.clone();
        self.logger = Some(tokio::spawn(async move {
            let mut chunk = [0; LOG_BYTES];
            while let Ok(count @ 1..) = errors.read(&mut chunk).await {
                let mut log = log.lock();
                let old = (log.len() + count).saturating_sub(LOG_BYTES);
                log.drain(..old);
                log.extend(&chunk[..count]);
            }
        }));
        Ok((output, input))
    }
}

/// Connects with the `initialize` handshake, which nearly every server takes; some older ones crash on anything
/// else. The newer discovery is tried only if that handshake is refused.
pub(super) async fn connect(
    settings: &McpServer,
    pool: &PoolContext,
    process: &mut ServerProcess,
    changed: &Arc<Notify>,
) -> Result<Client, ToolError> {
    let first = match attempt(settings, pool, process, changed, ClientLifecycleMode::Initialize).await? {
        Ok(client) => return Ok(client),
        Err(error) => error,
    };
    if matches!(first, ClientInitializeError::JsonRpcError(_)) || !settings.url.is_empty() {
        let newer = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] };
        if let Ok(client) = attempt(settings, pool, process, changed, newer).await? {
            return Ok(client);
        }
    }
    Err(match first {
        _ if first.is_authorization_required() => {
            "it wants authorisation; put a token in its `headers`".into()
        }
        ClientInitializeError::TransportError { error, .. } if !settings.url.is_empty() => error.error,
        ClientInitializeError::ConnectionClosed(_) | ClientInitializeError::TransportError { .. } => {
            "it ended before it answered".into()
        }
        other => other.to_string().into(),
    })
}

async fn attempt(
    settings: &McpServer,
    pool: &PoolContext,
    process: &mut ServerProcess,
    changed: &Arc<Notify>,
    mode: ClientLifecycleMode,
) -> Result<Result<Client, ClientInitializeError>, ToolError> {
    let watcher = ToolListWatcher(changed.clone());
    if settings.kind.eq_ignore_ascii_case("sse")
        || (settings.kind.is_empty() && settings.url.ends_with("/sse"))
    {
        return Err("the old `sse` transport is not supported; use its streamable HTTP address".into());
    } else if settings.url.is_empty() {
        let (output, input) = process.start(settings, &*pool.host).await?;
        let transport = AsyncRwTransport::new_client(output, input).with_max_line_length(MESSAGE_BYTES);
        return Ok(watcher.serve_with_lifecycle(transport, mode).await);
    }
    let url = reqwest::Url::parse(&settings.url)
        .ok()
        .filter(|url| url.scheme().starts_with("http"))
        .ok_or("its `url` must be an address that begins with http:// or https://")?;
    let header = |(name, value): (&String, &String)| Some((name.parse().ok()?, value.trim().parse().ok()?));
    let headers = settings
        .headers
        .iter()
        .map(header)
        .collect::<Option<HashMap<_, _>>>()
        .ok_or("one of its `headers` is not valid")?;
    let config = StreamableHttpClientTransportConfig::with_uri(url.as_str()).custom_headers(headers);
    let config = config.max_sse_event_size(MESSAGE_BYTES).max_json_response_size(MESSAGE_BYTES);
    // Loading the system's certificates takes long enough to delay a turn.
    let ca_file = pool.ca_file.clone();
    let client = tokio::task::spawn_blocking(move || HttpClient::new(&url, ca_file.as_deref()));
    let transport = StreamableHttpClientTransport::with_client(client.await??, config);
    Ok(watcher.serve_with_lifecycle(transport, mode).await)
}
