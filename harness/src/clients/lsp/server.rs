//! One server's process: its start in a sandbox, its handshake and its end.

use std::io;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bogie_rail::{Command, Environment, Process, ProcessHandle};
use lsp_types::notification::{DidChangeConfiguration, Initialized};
use lsp_types::request::{Initialize, Request};
use lsp_types::{DidChangeConfigurationParams, InitializedParams, Url};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::{Mutex, watch};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::connection::Connection;
use super::documents::OpenDocuments;
use super::launcher::ServerCommand;
use super::server_state::{DiagnosticsMode, ServerState};
use super::{LspResult, Session};
use crate::error::LogFailure;

const PRELUDE: &str = include_str!("prelude.sh");
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(120);
const EXIT_GRACE: Duration = Duration::from_secs(1);
/// The error codes of a request that was cancelled or overtaken by a change, and may be sent again.
const RETRYABLE_CODES: [i64; 3] = [-32800, -32801, -32802];
const RETRY_DELAY: Duration = Duration::from_millis(50);

/// A language server. Dropping it kills the process and its group, as the end of its sandbox does.
pub(crate) struct Server {
    pub launcher: ServerCommand,
    /// The sandbox that it runs in.
    pub(super) environment: Weak<dyn Environment>,
    workspace: PathBuf,
    pub(super) connection: Arc<Connection>,
    pub(super) state: watch::Sender<ServerState>,
    open: Mutex<OpenDocuments>,
    _supervisor: AbortOnDropHandle<()>,
}

impl Server {
    /// Returns once the process exists. The handshake goes on whether or not anyone waits for it.
    pub(super) async fn start(
        environment: &Arc<dyn Environment>,
        launcher: &ServerCommand,
    ) -> io::Result<Self> {
        let sandbox = environment.sandbox();
        let private = if sandbox.enforced { "".into() } else { sandbox.scratch.to_string_lossy() };
        let args =
            ["-c", PRELUDE, "sh", &private].into_iter().chain(launcher.argv.iter().map(String::as_str));
        let mut command = Command::new("/bin/sh", args);
        command.is_service = true;
        let Process { stdin: to_server, stdout: from_server, stderr: log, handle: child } =
            environment.spawn(command).await?;

        let state =
            watch::Sender::new(ServerState { loading: launcher.answers_early(), ..ServerState::default() });
        let listener = state.clone();
        let options = launcher.options();
        let (connection, traffic) = Connection::new(from_server, to_server, move |method, params| {
            let mut answer = Ok(Value::Null);
            listener.send_modify(|state| answer = state.take(method, params, options.as_ref()));
            answer
        });
        let connection = Arc::new(connection);
        let handshaking = handshake(
            connection.clone(),
            state.clone(),
            initialize_params(environment.workspace(), launcher),
        );
        let supervisor = tokio::spawn(supervise(child, log, traffic, handshaking, state.clone()));
        Ok(Self {
            launcher: launcher.clone(),
            environment: Arc::downgrade(environment),
            workspace: environment.workspace().into(),
            connection,
            state,
            open: Mutex::default(),
            _supervisor: AbortOnDropHandle::new(supervisor),
        })
    }

    /// Sole use of the server, once it is ready.
    pub async fn session(&self) -> LspResult<Session<'_>> {
        let open = self.open.lock().await;
        self.wait_until(|state| state.initialized && !state.loading).await?;
        Ok(Session { server: self, open })
    }

    pub fn complaint(&self) -> Option<String> {
        self.state.borrow().complaint.clone()
    }

    /// Ends the server so that a new one takes its place. This does not count as a failure.
    pub fn retire(&self) {
        self.state.send_modify(|state| state.retired = true);
        self.end("it was replaced");
    }

    pub fn has_ended(&self) -> bool {
        self.state.borrow().ended.is_some()
    }

    pub(super) fn end(&self, cause: &str) {
        self.state.send_modify(|state| state.end(cause));
    }

    pub(super) fn has_file(&self, path: &Path) -> bool {
        self.environment
            .upgrade()
            .is_some_and(|environment| environment.outside_path(&self.locate(path)).exists())
    }

    pub(super) fn locate(&self, path: &Path) -> PathBuf {
        self.workspace.join(path)
    }

    /// Waits until the server's state satisfies `holds`. It is an error if the server ends first.
    pub(super) async fn wait_until(&self, holds: impl Fn(&ServerState) -> bool) -> LspResult<()> {
        let mut state = self.state.subscribe();
        let state = state.wait_for(|state| state.ended.is_some() || holds(state)).await;
        state.map_err(|error| error.to_string())?.ended.clone().map_or(Ok(()), Err)
    }

    /// Sends a request. The result is left as JSON, because servers deviate from the protocol's types.
    pub async fn ask<R: Request>(&self, params: R::Params) -> LspResult<Value> {
        let mut params = json!(params);
        // lsp-types writes some absent fields as null, which TypeScript refuses.
        if let Some(fields) = params.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        loop {
            let result = tokio::select! {
                result = self.connection.call(R::METHOD, params.clone()) => result,
                Err(cause) = self.wait_until(|_| false) => return Err(cause),
            };
            match result {
                Err(error) if RETRYABLE_CODES.contains(&error.code.code()) => sleep(RETRY_DELAY).await,
                result => {
                    return result.map_err(|error| format!("it refused {}: {}", R::METHOD, error.message));
                }
            }
        }
    }
}

/// Carries the server's messages until something ends it, and then records what did.
async fn supervise(
    mut child: Box<dyn ProcessHandle>,
    mut log: impl AsyncRead + Unpin,
    traffic: impl Future<Output = ()>,
    handshaking: impl Future<Output = LspResult<()>>,
    state: watch::Sender<ServerState>,
) {
    let mut log_start = Vec::new();
    let mut read_log = async || {
        let room = 1024 - log_start.len() as u64;
        (&mut log).take(room).read_to_end(&mut log_start).await.or_log("to read a language server's log");
        tokio::io::copy(&mut log, &mut tokio::io::sink()).await.or_log("to drain a language server's log");
    };
    let mut changes = state.subscribe();
    let refusal = tokio::select! {
        Err(cause) = handshaking => Some(cause),
        _ = changes.wait_for(|state| state.ended.is_some()) => return,
        () = traffic => None,
        _ = child.wait() => None,
        () = async { read_log().await; std::future::pending().await } => None,
    };
    // The server, or a child of it, may still hold the log's pipe open.
    timeout(EXIT_GRACE, read_log()).await.or_log("to read the end of a language server's log");
    let words = String::from_utf8_lossy(&log_start);
    let words = words.trim().lines().next().map(|line| format!(" ({line})")).unwrap_or_default();
    let cause = match (refusal, timeout(EXIT_GRACE, child.wait()).await) {
        (Some(cause), _) => cause,
        (None, Ok(Ok(code @ 1..))) => format!("it exited with code {code}{words}"),
        (None, _) => "it hung up, or sent something that is not the protocol".into(),
    };
    state.send_modify(|state| state.end(&cause));
}

async fn handshake(
    connection: Arc<Connection>,
    state: watch::Sender<ServerState>,
    initialize_params: Value,
) -> LspResult<()> {
    let settings = initialize_params["initializationOptions"].clone();
    let reply = timeout(HANDSHAKE_TIMEOUT, connection.call(Initialize::METHOD, initialize_params)).await;
    let reply = reply
        .map_err(|_| "it never answered")?
        .map_err(|error| format!("it would not start: {}", error.message))?;
    let capabilities = &reply["capabilities"];
    let mut commands = capabilities["executeCommandProvider"]["commands"].as_array().into_iter().flatten();
    connection.notify::<Initialized>(InitializedParams {});
    connection.notify::<DidChangeConfiguration>(DidChangeConfigurationParams { settings });
    state.send_modify(|state| {
        state.initialized = true;
        if capabilities["diagnosticProvider"].is_object() {
            state.mode = DiagnosticsMode::Pull;
        } else if commands.any(|command| command == super::reports::TSSERVER) {
            state.mode = DiagnosticsMode::Tsserver;
        }
    });
    Ok(())
}

fn initialize_params(workspace: &Path, launcher: &ServerCommand) -> Value {
    let root = Url::from_file_path(workspace).ok();
    json!({
        // Bogie's process is not visible in the sandbox, and a server that cannot find its parent exits.
        "processId": null,
        "clientInfo": {"name": "bogie"},
        "rootUri": root,
        "workspaceFolders": [{"uri": root, "name": "workspace"}],
        "initializationOptions": launcher.options(),
        "capabilities": {
            "workspace": {"configuration": true, "didChangeWatchedFiles": {"dynamicRegistration": true}},
            "textDocument": {
                "synchronization": {"didSave": true},
                "publishDiagnostics": {"versionSupport": true},
                "diagnostic": {"dynamicRegistration": true},
                "hover": {"contentFormat": ["plaintext", "markdown"]},
                "documentSymbol": {"hierarchicalDocumentSymbolSupport": true},
            },
            "experimental": {"serverStatusNotification": true},
        },
    })
}
