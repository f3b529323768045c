//! Gets the diagnostics for exactly the texts that were last shown, by push or by pull.

use std::path::Path;
use std::time::Duration;

use lsp_types::request::{DocumentDiagnosticRequest, ExecuteCommand};
use lsp_types::{Diagnostic, ExecuteCommandParams, NumberOrString, Position, Range};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::server_state::DiagnosticsMode;
use super::{LspResult, Session};

pub(super) const TSSERVER: &str = "typescript.tsserverRequest";
/// Pushes that name no version count as final after this much silence.
const QUIET_PERIOD: Duration = Duration::from_millis(200);

impl Session<'_> {
    /// The diagnostics of an open file, as it was last shown.
    pub async fn diagnostics(&self, path: &Path) -> LspResult<Vec<Diagnostic>> {
        let server = self.server;
        // A server that supports pull diagnostics may register that only after its handshake.
        server.wait_until(|state| !state.awaits_push()).await?;
        let mode = server.state.borrow().mode;
        match mode {
            DiagnosticsMode::Pull => self.pull(path).await,
            DiagnosticsMode::Tsserver => self.pull_from_tsserver(path).await,
            DiagnosticsMode::Push => {
                let pushed = server.state.borrow().pushed.get(&server.locate(path)).cloned();
                Ok(pushed.and_then(|(_, diagnostics)| diagnostics).unwrap_or_default())
            }
        }
    }

    /// Waits until a server whose pushes name no version has stopped pushing.
    pub async fn settle(&self) -> LspResult<()> {
        self.server.wait_until(|state| !state.awaits_push()).await?;
        loop {
            let count = match &*self.server.state.borrow() {
                state if state.versioned || state.mode != DiagnosticsMode::Push => return Ok(()),
                state => state.pushes,
            };
            let Ok(more) = timeout(QUIET_PERIOD, self.server.wait_until(|state| state.pushes != count)).await
            else {
                return Ok(());
            };
            more?;
        }
    }

    async fn pull(&self, path: &Path) -> LspResult<Vec<Diagnostic>> {
        let params = serde_json::from_value(json!({"textDocument": self.identify(path)?}));
        let mut report = self.server.ask::<DocumentDiagnosticRequest>(params.map_err(unreadable)?).await?;
        let items = report.get_mut("items").map(Value::take).unwrap_or_default();
        serde_json::from_value(items).map(Option::unwrap_or_default).map_err(unreadable)
    }

    async fn pull_from_tsserver(&self, path: &Path) -> LspResult<Vec<Diagnostic>> {
        let mut all = Vec::new();
        for kind in ["syntacticDiagnosticsSync", "semanticDiagnosticsSync"] {
            let arguments = vec![json!(kind), json!({"file": self.identify(path)?.uri})];
            let params = ExecuteCommandParams { command: TSSERVER.into(), arguments, ..<_>::default() };
            let reply = self.server.ask::<ExecuteCommand>(params).await?;
            for item in
                reply["body"].as_array().into_iter().flatten().filter(|item| item["category"] == "error")
            {
                let index = |name| (item["start"][name].as_u64().unwrap_or(1) as u32).saturating_sub(1);
                let start = Position::new(index("line"), index("offset"));
                all.push(Diagnostic {
                    code: Some(NumberOrString::String(item["code"].to_string())),
                    ..Diagnostic::new_simple(
                        Range::new(start, start),
                        item["text"].as_str().unwrap_or_default().into(),
                    )
                });
            }
        }
        Ok(all)
    }
}

fn unreadable(error: serde_json::Error) -> String {
    format!("its diagnostics cannot be read: {error}")
}
