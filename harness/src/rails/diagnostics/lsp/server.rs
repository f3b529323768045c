//! One server's process: its start in a sandbox, its handshake and its end.

use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bogie_sandbox::{Child, Policy};
use lsp_types::notification::{DidChangeConfiguration, Initialized};
use lsp_types::request::{Initialize, Request};
use lsp_types::{DidChangeConfigurationParams, InitializedParams, Url};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::{Mutex, watch};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::connection::Connection;
use super::documents::Open;
use super::heard::{Delivery, Heard};
use super::{Outcome, Session};
use crate::rails::Site;
use crate::rails::diagnostics::launcher::Launcher;

const PRELUDE: &str = include_str!("prelude.sh");
const HANDSHAKE: Duration = Duration::from_secs(120);
const LAST_WORDS: Duration = Duration::from_secs(1);
/// The request was overtaken by a change, and may be made again.
const OVERTAKEN: [i64; 3] = [-32800, -32801, -32802];
const RETRY: Duration = Duration::from_millis(50);

/// Dropping it kills the process and its group, as the end of its sandbox does.
pub(in super::super) struct Server {
    pub launcher: Launcher,
    /// The rules of the sandbox that it runs in.
    pub(super) policy: Policy,
    pub(super) connection: Arc<Connection>,
    pub(super) heard: watch::Sender<Heard>,
    open: Mutex<Open>,
    _life: AbortOnDropHandle<()>,
}

impl Server {
    /// Returns once the process exists. The handshake goes on whether or not anyone waits for it.
    pub(super) async fn start(site: &Site, launcher: &Launcher) -> io::Result<Self> {
        let ((to_server, stdin), (stdout, from_server), (stderr, log)) =
            (pipe::pipe()?, pipe::pipe()?, pipe::pipe()?);
        let streams = [stdin.into_blocking_fd()?, stdout.into_blocking_fd()?, stderr.into_blocking_fd()?];
        let private = if site.policy.enforce { "".into() } else { site.policy.scratch.to_string_lossy() };
        let mut argv = vec!["/bin/sh", "-c", PRELUDE, "sh", &private];
        argv.extend(launcher.argv.iter().map(String::as_str));
        let child = site.sandbox.spawn(&argv, streams.each_ref().map(|stream| Some(stream.as_fd()))).await?;

        let heard = watch::Sender::new(Heard { loading: launcher.answers_early(), ..Heard::default() });
        let (listener, options) = (heard.clone(), launcher.options());
        let (connection, traffic) = Connection::new(from_server, to_server, move |method, params| {
            let mut answer = Ok(Value::Null);
            listener.send_modify(|heard| answer = heard.take(method, params, options.as_ref()));
            answer
        });
        let connection = Arc::new(connection);
        let greeting = greet(connection.clone(), heard.clone(), introduction(site.workspace(), launcher));
        let life = tokio::spawn(live(child, log, traffic, greeting, heard.clone()));
        Ok(Self {
            launcher: launcher.clone(),
            policy: site.policy.clone(),
            connection,
            heard,
            open: Mutex::default(),
            _life: AbortOnDropHandle::new(life),
        })
    }

    /// Sole use of the server, once it is ready.
    pub async fn session(&self) -> Outcome<Session<'_>> {
        let open = self.open.lock().await;
        self.until(|heard| heard.initialized && !heard.loading).await?;
        Ok(Session { server: self, open })
    }

    pub fn complaint(&self) -> Option<String> {
        self.heard.borrow().complaint.clone()
    }

    /// Ends it so that a new one takes its place.
    pub fn retire(&self) {
        self.heard.send_modify(|heard| heard.retired = true);
        self.end("it was replaced");
    }

    pub fn has_ended(&self) -> bool {
        self.heard.borrow().ended.is_some()
    }

    pub(super) fn end(&self, cause: &str) {
        self.heard.send_modify(|heard| heard.end(cause));
    }

    pub(super) fn locate(&self, path: &Path) -> PathBuf {
        self.policy.workspace.join(path)
    }

    pub(super) async fn until(&self, holds: impl Fn(&Heard) -> bool) -> Outcome<()> {
        let mut heard = self.heard.subscribe();
        let heard = heard.wait_for(|heard| heard.ended.is_some() || holds(heard)).await;
        heard.map_err(|error| error.to_string())?.ended.clone().map_or(Ok(()), Err)
    }

    /// The result is left as JSON, because servers bend the protocol's types.
    pub async fn ask<R: Request>(&self, params: R::Params) -> Outcome<Value> {
        let mut params = json!(params);
        // lsp-types writes some absent fields as null, which TypeScript refuses.
        params.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        loop {
            let result = tokio::select! {
                result = self.connection.call(R::METHOD, params.clone()) => result,
                Err(cause) = self.until(|_| false) => return Err(cause),
            };
            match result {
                Err(error) if OVERTAKEN.contains(&error.code.code()) => sleep(RETRY).await,
                result => {
                    return result.map_err(|error| format!("it refused {}: {}", R::METHOD, error.message));
                }
            }
        }
    }
}

/// Carries the server's messages until something ends it, and then records what did.
async fn live(
    mut child: Child,
    mut log: pipe::Receiver,
    traffic: impl Future<Output = ()>,
    greeting: impl Future<Output = Outcome<()>>,
    heard: watch::Sender<Heard>,
) {
    let mut first_words = Vec::new();
    let mut read_log = async || {
        let _ = (&mut log).take(1024 - first_words.len() as u64).read_to_end(&mut first_words).await;
        let _ = tokio::io::copy(&mut log, &mut tokio::io::sink()).await;
    };
    let mut dismissal = heard.subscribe();
    let refusal = tokio::select! {
        Err(cause) = greeting => Some(cause),
        _ = dismissal.wait_for(|heard| heard.ended.is_some()) => return,
        () = traffic => None,
        _ = child.wait() => None,
        () = async { read_log().await; std::future::pending().await } => None,
    };
    let _held_open = timeout(LAST_WORDS, read_log()).await;
    let words = String::from_utf8_lossy(&first_words);
    let words = words.trim().lines().next().map(|line| format!(" ({line})")).unwrap_or_default();
    let cause = match (refusal, timeout(LAST_WORDS, child.wait()).await) {
        (Some(cause), _) => cause,
        (None, Ok(Ok(code @ 1..))) => format!("it exited with code {code}{words}"),
        (None, _) => "it hung up, or sent something that is not the protocol".into(),
    };
    heard.send_modify(|heard| heard.end(&cause));
}

async fn greet(connection: Arc<Connection>, heard: watch::Sender<Heard>, introduction: Value) -> Outcome<()> {
    let settings = introduction["initializationOptions"].clone();
    let reply = timeout(HANDSHAKE, connection.call(Initialize::METHOD, introduction)).await;
    let reply = reply
        .map_err(|_| "it never answered")?
        .map_err(|error| format!("it would not start: {}", error.message))?;
    let capabilities = &reply["capabilities"];
    let mut commands = capabilities["executeCommandProvider"]["commands"].as_array().into_iter().flatten();
    connection.notify::<Initialized>(InitializedParams {});
    connection.notify::<DidChangeConfiguration>(DidChangeConfigurationParams { settings });
    heard.send_modify(|heard| {
        heard.initialized = true;
        if capabilities["diagnosticProvider"].is_object() {
            heard.delivery = Delivery::Pull;
        } else if commands.any(|command| command == super::reports::TSSERVER) {
            heard.delivery = Delivery::Tsserver;
        }
    });
    Ok(())
}

fn introduction(workspace: &Path, launcher: &Launcher) -> Value {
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
