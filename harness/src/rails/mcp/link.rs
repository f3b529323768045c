//! One connection to a server, over either transport.

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use bogie_rail::ToolError;
use bogie_sandbox::Child;
use parking_lot::Mutex;
use rmcp::model::{ClientConfig, Implementation, ProtocolVersion};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, ClientServiceExt, NotificationContext, RunningService,
};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{ClientHandler, RoleClient};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use super::settings::Entry;
use crate::annex::Annex;

const MESSAGE_BYTES: usize = 32 << 20;
const LOG_BYTES: usize = 2048;
/// How long a process's last words may trail its end.
const DRAIN: Duration = Duration::from_millis(200);

pub(super) type Client = RunningService<RoleClient, Listener>;

/// Is told when the list of tools has changed.
pub(super) struct Listener(pub Arc<Notify>);

impl ClientHandler for Listener {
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

/// A server's process, if it has one. Dropping it kills that.
#[derive(Default)]
pub(super) struct Process {
    pub child: Option<Child>,
    log: Arc<Mutex<Vec<u8>>>,
    logger: Option<JoinHandle<()>>,
}

impl Process {
    /// Ends it, and gives the end of what it wrote to standard error.
    pub async fn last_words(mut self) -> String {
        self.child = None;
        if let Some(logger) = self.logger {
            let _something_holds_the_pipe = tokio::time::timeout(DRAIN, logger).await;
        }
        let log = self.log.lock();
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<_> = log.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        lines[lines.len().saturating_sub(3)..].join(" / ")
    }

    async fn start(
        &mut self,
        entry: &Entry,
        annex: &Annex,
    ) -> Result<(pipe::Receiver, pipe::Sender), ToolError> {
        let [(input, its_input), (its_output, output), (its_errors, mut errors)] =
            [pipe::pipe()?, pipe::pipe()?, pipe::pipe()?];
        let ends =
            [its_input.into_blocking_fd()?, its_output.into_blocking_fd()?, its_errors.into_blocking_fd()?];
        let mut command = std::process::Command::new(&entry.command);
        command.args(&entry.args).envs(&entry.env).current_dir(&entry.cwd);
        let child = annex
            .sandbox(entry.sandbox)
            .await?
            .spawn_command(&command, ends.each_ref().map(|end| Some(end.as_fd())))
            .await;
        self.child = Some(child.map_err(|error| {
            format!(
                "cannot run `{}` in {}: {error}",
                entry.command,
                if entry.cwd.is_empty() { "the workspace" } else { &entry.cwd }
            )
        })?);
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

/// Nearly every server takes the handshake, and some older ones die of anything else. Only one that turns it down
/// is asked in the newer way.
pub(super) async fn connect(
    entry: &Entry,
    annex: &Annex,
    process: &mut Process,
    changed: &Arc<Notify>,
) -> Result<Client, ToolError> {
    let first = match attempt(entry, annex, process, changed, ClientLifecycleMode::Initialize).await? {
        Ok(client) => return Ok(client),
        Err(error) => error,
    };
    if matches!(first, ClientInitializeError::JsonRpcError(_)) || !entry.url.is_empty() {
        let newer = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] };
        if let Ok(client) = attempt(entry, annex, process, changed, newer).await? {
            return Ok(client);
        }
    }
    Err(match first {
        _ if first.is_authorization_required() => {
            "it wants authorisation; put a token in its `headers`".into()
        }
        ClientInitializeError::TransportError { error, .. } if !entry.url.is_empty() => error.error,
        ClientInitializeError::ConnectionClosed(_) | ClientInitializeError::TransportError { .. } => {
            "it ended before it answered".into()
        }
        other => other.to_string().into(),
    })
}

async fn attempt(
    entry: &Entry,
    annex: &Annex,
    process: &mut Process,
    changed: &Arc<Notify>,
    mode: ClientLifecycleMode,
) -> Result<Result<Client, ClientInitializeError>, ToolError> {
    let listener = Listener(changed.clone());
    if entry.kind.eq_ignore_ascii_case("sse") || (entry.kind.is_empty() && entry.url.ends_with("/sse")) {
        return Err("the old `sse` transport is not supported; use its streamable HTTP address".into());
    } else if entry.url.is_empty() {
        let (output, input) = process.start(entry, annex).await?;
        let transport = AsyncRwTransport::new_client(output, input).with_max_line_length(MESSAGE_BYTES);
        return Ok(listener.serve_with_lifecycle(transport, mode).await);
    }
    let url = reqwest::Url::parse(&entry.url)
        .ok()
        .filter(|url| url.scheme().starts_with("http"))
        .ok_or("its `url` must be an address that begins with http:// or https://")?;
    let header = |(name, value): (&String, &String)| Some((name.parse().ok()?, value.trim().parse().ok()?));
    let headers = entry
        .headers
        .iter()
        .map(header)
        .collect::<Option<HashMap<_, _>>>()
        .ok_or("one of its `headers` is not valid")?;
    let config = StreamableHttpClientTransportConfig::with_uri(url.as_str()).custom_headers(headers);
    let config = config.max_sse_event_size(MESSAGE_BYTES).max_json_response_size(MESSAGE_BYTES);
    // Loading the system's certificates takes long enough to delay a turn.
    let client = tokio::task::spawn_blocking(move || {
        crate::providers::client_for(&url, None)?.build().map_err(crate::Error::failed)
    });
    let transport = StreamableHttpClientTransport::with_client(client.await??, config);
    Ok(listener.serve_with_lifecycle(transport, mode).await)
}
