//! The command that starts a server, and what particular servers need.

use lsp_types::{Diagnostic, NumberOrString};
use serde_json::{Value, json};

/// The errors that rust-analyzer gets right even if libraries are missing. Others are unreliable then, as it
/// reports the libraries' names as undefined.
const RELIABLE_CODES: [&str; 5] = ["syntax-error", "E0063", "E0107", "E0308", "E0583"];

/// One way to start a server.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ServerCommand {
    pub argv: Vec<String>,
}

impl ServerCommand {
    pub fn name(&self) -> &str {
        self.argv.first().and_then(|program| program.rsplit('/').next()).unwrap_or_default()
    }

    /// Whether the server gives wrong answers while it is still reading files. Such a server reports when it
    /// has loaded the project.
    pub fn answers_early(&self) -> bool {
        self.name() == "rust-analyzer"
    }

    pub fn options(&self) -> Option<Value> {
        Some(match self.name() {
            // `cargo check` reads the disk, so it can give no baseline, and its results outlive their version.
            // The experimental checks find undefined names in its place. `--locked` keeps Cargo.lock as it is.
            "rust-analyzer" => json!({
                "checkOnSave": false,
                "cachePriming": {"enable": false},
                "diagnostics": {"experimental": {"enable": true}, "disabled": ["macro-error", "unresolved-proc-macro"]},
                "cargo": {"extraArgs": ["--locked"]},
            }),
            "gopls" => json!({"pullDiagnostics": true}),
            "typescript-language-server" => {
                json!({"disableAutomaticTypingAcquisition": true, "tsserver": {"useSyntaxServer": "never"}})
            }
            _ => return None,
        })
    }
}

/// The part of a server's complaint which means that it cannot see some of the project's libraries.
pub(crate) fn blind_spot(complaint: &str) -> Option<&str> {
    // Build scripts fail wherever there is no Cargo.lock yet, and little is lost.
    let rest = complaint.split_once("details on the errors.").map_or(complaint, |(_, rest)| rest).trim();
    (!rest.is_empty()).then_some(rest)
}

/// Whether `diagnostic` can be trusted even if the server cannot see some libraries.
pub(crate) fn is_sure(diagnostic: &Diagnostic) -> bool {
    matches!(&diagnostic.code, Some(NumberOrString::String(code)) if RELIABLE_CODES.contains(&code.as_str()))
}
