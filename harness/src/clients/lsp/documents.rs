//! Opens a set of files in a language server, with texts that may differ from those on disk.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use lsp_types::notification::{
    DidChangeTextDocument, DidChangeWatchedFiles, DidCloseTextDocument, DidOpenTextDocument,
};
use lsp_types::request::DocumentSymbolRequest;
use lsp_types::*;
use serde_json::Value;
use tokio::sync::MutexGuard;
use tokio::time::{sleep, timeout};

use super::languages::Language;
use super::server_state::DiagnosticsMode;
use super::{LspResult, Server};
use crate::error::LogFailure;

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// The longest wait for rust-analyzer to stop seeing a file that was removed.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(30);
const ROUND_TRIP_TIMEOUT: Duration = Duration::from_secs(2);

/// A file's path in the workspace, and a text that need not be the one on disk.
pub(crate) type Document = (PathBuf, Arc<str>);

/// What the server has been told.
#[derive(Default)]
pub(crate) struct OpenDocuments {
    texts: BTreeMap<PathBuf, Arc<str>>,
    version: i32,
    /// True if a file that is not open has changed since the server last pushed diagnostics.
    others_changed: bool,
    /// The snapshot up to which the server has been told of changes on disk.
    pub tree: Option<String>,
}

/// Sole use of a server, for showing it files and asking about them.
pub(crate) struct Session<'a> {
    pub server: &'a Server,
    pub open: MutexGuard<'a, OpenDocuments>,
}

impl Session<'_> {
    pub fn identify(&self, path: &Path) -> LspResult<TextDocumentIdentifier> {
        let uri = Url::from_file_path(self.server.locate(path));
        uri.map(TextDocumentIdentifier::new).map_err(|()| format!("{} has no URL", path.display()))
    }

    /// Tells the server of changes on disk, as an editor's file watcher would.
    pub fn announce<'a>(&mut self, files: impl Iterator<Item = &'a (PathBuf, FileChangeType)>) {
        let mut changes = Vec::new();
        for (path, kind) in files {
            self.open.others_changed |= !self.open.texts.contains_key(path);
            changes.extend(self.identify(path).map(|file| FileEvent::new(file.uri, *kind)));
        }
        if !changes.is_empty() {
            self.server.connection.notify::<DidChangeWatchedFiles>(DidChangeWatchedFilesParams { changes });
        }
    }

    /// Makes `documents` the open files.
    pub async fn show(&mut self, language: &Language, documents: &[Document]) -> LspResult<()> {
        let server = self.server;
        // Wait for outstanding pushes: without a version, one could be mistaken for the answer to the next
        // change.
        server.wait_until(|state| state.versioned || !state.awaits_push()).await?;
        let (pushes, versioned) = {
            let state = server.state.borrow();
            (state.mode == DiagnosticsMode::Push, state.versioned)
        };
        let is_wanted = |path: &PathBuf| documents.iter().any(|(wanted, _)| wanted == path);
        // A file that is closed goes back to its text on disk.
        self.open.others_changed |= !self.open.texts.keys().all(is_wanted);
        let differs = |open: &OpenDocuments, (path, text): &Document| open.texts.get(path) != Some(text);
        let changed: Vec<_> = documents.iter().filter(|document| differs(&self.open, document)).collect();
        // A server need not push for a file that is unchanged, or still has no problems, but it does push for
        // one that was just opened. So a file is reopened unless its diagnostics are sure to be current.
        let stays_open = |path: &PathBuf| match changed.as_slice() {
            _ if !is_wanted(path) => false,
            _ if !pushes => true,
            [] => !self.open.others_changed,
            [(only, _)] => versioned && only == path && !self.open.others_changed,
            _ => false,
        };
        let closing: Vec<_> = self.open.texts.keys().filter(|path| !stays_open(path)).cloned().collect();
        for path in &closing {
            self.open.texts.remove(path);
            server.state.send_modify(|state| drop(state.pushed.remove(&server.locate(path))));
            let text_document = self.identify(path)?;
            server.connection.notify::<DidCloseTextDocument>(DidCloseTextDocumentParams { text_document });
        }
        if let Some(path) = closing.first().filter(|_| pushes && !versioned) {
            // Closing a file causes an empty push, which must arrive before the file is opened again. Any
            // answer to a later request shows that it has.
            timeout(ROUND_TRIP_TIMEOUT, self.outline(path))
                .await
                .or_log("to wait for a language server to close a file");
        }
        if server.launcher.answers_early() {
            // rust-analyzer rereads a closed file on another thread, and until then still sees one that was
            // removed.
            for path in closing.iter().filter(|path| !server.has_file(path)) {
                let is_seen = async || self.outline(path).await.is_ok_and(|symbols| !symbols[0].is_null());
                let forgotten = async {
                    while is_seen().await {
                        sleep(POLL_INTERVAL).await
                    }
                };
                timeout(REMOVAL_TIMEOUT, forgotten)
                    .await
                    .or_log("to wait for a language server to drop a removed file");
            }
        }
        self.open.others_changed = false;
        for document in documents {
            if differs(&self.open, document) {
                self.send(language, document)?;
            }
        }
        server.wait_until(|state| !state.loading).await
    }

    fn send(&mut self, language: &Language, (path, text): &Document) -> LspResult<()> {
        self.open.version += 1;
        let server = self.server;
        let uri = self.identify(path)?.uri;
        let version = self.open.version;
        server.state.send_modify(|state| drop(state.pushed.insert(server.locate(path), (version, None))));
        let was_open = self.open.texts.insert(path.clone(), text.clone()).is_some();
        let text = text.to_string();
        match was_open {
            true => server.connection.notify::<DidChangeTextDocument>(DidChangeTextDocumentParams {
                text_document: VersionedTextDocumentIdentifier::new(uri, version),
                content_changes: vec![TextDocumentContentChangeEvent {
                    range: None,
                    range_length: None,
                    text,
                }],
            }),
            false => server.connection.notify::<DidOpenTextDocument>(DidOpenTextDocumentParams {
                text_document: TextDocumentItem::new(uri, language.id_of(path).into(), version, text),
            }),
        }
        Ok(())
    }

    pub async fn outline(&self, path: &Path) -> LspResult<Value> {
        let params = DocumentSymbolParams {
            text_document: self.identify(path)?,
            work_done_progress_params: <_>::default(),
            partial_result_params: <_>::default(),
        };
        self.server.ask::<DocumentSymbolRequest>(params).await
    }
}
