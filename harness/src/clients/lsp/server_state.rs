//! Tracks a language server's notifications, and answers its requests.

use std::collections::HashMap;
use std::path::PathBuf;

use lsp_types::notification::{Notification, PublishDiagnostics};
use lsp_types::request::{
    DocumentDiagnosticRequest, RegisterCapability, Request, ShowMessageRequest, UnregisterCapability,
    WorkDoneProgressCreate, WorkspaceConfiguration, WorkspaceDiagnosticRefresh,
};
use lsp_types::{Diagnostic, PublishDiagnosticsParams};
use serde_json::{Value, json};

use super::connection::jsonrpc;
use crate::error::LogFailure;

/// What is known of a running server.
#[derive(Default)]
pub(super) struct ServerState {
    pub initialized: bool,
    /// Why the server ended, if it has.
    pub ended: Option<String>,
    /// True if the server was ended on purpose, to be replaced.
    pub retired: bool,
    pub mode: DiagnosticsMode,
    pub loading: bool,
    /// What the server says is wrong with its view of the project.
    pub complaint: Option<String>,
    /// Whether the server's pushes say which version of a file they are about.
    pub versioned: bool,
    /// The version of each open file, and what was pushed for that version. No other push is kept.
    pub pushed: HashMap<PathBuf, (i32, Option<Vec<Diagnostic>>)>,
    /// Counts the pushes that were kept.
    pub pushes: u64,
}

/// How a server gives its diagnostics.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum DiagnosticsMode {
    #[default]
    Push,
    Pull,
    /// typescript-language-server pushes unversioned parts, but passes requests on to tsserver.
    Tsserver,
}

impl ServerState {
    /// Takes in a request or a notification. A server may stall until it has an answer.
    pub fn take(&mut self, method: &str, params: Value, options: Option<&Value>) -> jsonrpc::Result<Value> {
        let list = |name: &str| params[name].as_array().into_iter().flatten();
        match method {
            PublishDiagnostics::METHOD => {
                if let Some(push) =
                    serde_json::from_value(params).or_log("to parse a language server's diagnostics")
                {
                    self.keep(push);
                }
            }
            RegisterCapability::METHOD => {
                if list("registrations").any(|entry| entry["method"] == DocumentDiagnosticRequest::METHOD) {
                    self.mode = DiagnosticsMode::Pull;
                }
            }
            WorkspaceConfiguration::METHOD => return Ok(list("items").map(|_| json!(options)).collect()),
            "experimental/serverStatus" => {
                self.loading = params["quiescent"] == false;
                self.complaint =
                    params["message"].as_str().filter(|_| params["health"] != "ok").map(Into::into);
            }
            UnregisterCapability::METHOD
            | WorkDoneProgressCreate::METHOD
            | WorkspaceDiagnosticRefresh::METHOD
            | ShowMessageRequest::METHOD => {}
            _ => return Err(jsonrpc::Error::method_not_found()),
        }
        Ok(Value::Null)
    }

    fn keep(&mut self, push: PublishDiagnosticsParams) {
        self.versioned |= push.version.is_some();
        if let Ok(path) = push.uri.to_file_path()
            && let Some((version, diagnostics)) = self.pushed.get_mut(&path)
            && (push.version == Some(*version) || !self.versioned)
        {
            *diagnostics = Some(push.diagnostics);
            self.pushes += 1;
        }
    }

    /// Marks the server as ended. Only the first cause is kept.
    pub fn end(&mut self, cause: &str) {
        self.ended.get_or_insert(cause.into());
    }

    /// Whether a push is still due for an open file.
    pub fn awaits_push(&self) -> bool {
        self.mode == DiagnosticsMode::Push
            && self.pushed.values().any(|(_, diagnostics)| diagnostics.is_none())
    }
}
