//! Masks the secrets in a journal's record, and leaves its structure and identifiers whole.

use std::borrow::Cow;

use bogie_rail::{Block, Event, Message, Record, State};
use serde_json::Value;

use super::{Secrets, WorkspaceSecrets};

/// The fields of events in which the workspace's secrets are not masked.
const KEPT: &[&[&str]] = &[
    // Tags and identifiers, which are compared.
    &[
        "type",
        "event",
        "purpose",
        "stop",
        "status",
        "evidence",
        "finding",
        "limit",
        "by",
        "decision",
        "kind",
        "media_type",
    ],
    &["id", "call", "name", "rail", "agent", "from", "queued", "step", "steps", "team", "member", "worktree"],
    &["tree", "fingerprint", "key", "workspace", "configured_in"],
    &["origin", "base", "branch", "commit", "folder", "before", "after", "edited", "unsettled"],
    // The user's flags and flow, which a resumed run must get as they were.
    &["settings", "source", "args"],
    // What a provider has signed, and pictures.
    &["data", "extra", "base64"],
];
/// The fields that hold any JSON, in which the names above mean nothing.
const FREE_FORM: &[&str] = &["memo", "outcome", "value", "post"];

impl Secrets {
    /// The JSON of `record` without secrets, and the record that a reader will get from it.
    pub fn redact_record(&self, mut record: Record) -> serde_json::Result<(Vec<u8>, Record)> {
        let mut json = serde_json::to_vec(&record)?;
        if let Cow::Owned(redacted) = self.redact_keys(&json) {
            record = serde_json::from_slice(&redacted)?;
            json = redacted;
        }
        let Some(workspace) = self.workspace.as_ref().filter(|workspace| workspace.may_be_in_json(&json))
        else {
            return Ok((json, record));
        };
        if let Event::Replied { .. } | Event::Consulted { .. } = record.event {
            workspace.note_models_words(&json);
        }
        let mut value = serde_json::from_slice(&json)?;
        if mask_strings(workspace, &mut value, false) {
            json = serde_json::to_vec(&value)?;
            record = serde_json::from_slice(&json)?;
        }
        Ok((json, record))
    }

    /// Takes from `words`, which begin or continue a model's reply, the start that no later words can turn into a
    /// secret. Returns that start masked as the record of the whole reply will be.
    pub fn take_settled_words(&self, words: &mut String) -> String {
        let settled = words.floor_char_boundary(self.settled(words.as_bytes()));
        let settled = String::from_iter(words.drain(..settled));
        if let Some(workspace) = &self.workspace {
            workspace.note_models_words(settled.as_bytes());
        }
        self.redact_text(&settled)
    }

    /// Recalls which passwords in URLs the model made up in earlier processes of its run.
    pub fn recall(&self, state: &State) {
        let Some(workspace) = &self.workspace else { return };
        for message in state.messages() {
            if let Message::Assistant(blocks) = &**message {
                workspace.note_models_words(Block::words(blocks).as_bytes());
                for call in Block::calls(blocks) {
                    workspace.note_models_words(call.arguments.as_bytes());
                }
            }
        }
    }
}

/// Returns whether anything was masked.
fn mask_strings(workspace: &WorkspaceSecrets, value: &mut Value, is_free_form: bool) -> bool {
    let mut masked = false;
    match value {
        Value::String(text) => {
            if let Some(bytes) = workspace.mask(text.as_bytes()) {
                *text = String::from_utf8_lossy(&bytes).into();
                masked = true;
            }
        }
        Value::Array(items) => {
            for item in items {
                masked |= mask_strings(workspace, item, is_free_form);
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                masked |= match name.as_str() {
                    name if is_free_form || FREE_FORM.contains(&name) => mask_strings(workspace, field, true),
                    name if KEPT.iter().any(|names| names.contains(&name)) => false,
                    "arguments" => mask_arguments(workspace, field),
                    _ => mask_strings(workspace, field, false),
                };
            }
        }
        _ => {}
    }
    masked
}

/// A call's arguments are JSON in a string. Their values are masked as the tool reads them, so that it puts back the
/// same.
fn mask_arguments(workspace: &WorkspaceSecrets, arguments: &mut Value) -> bool {
    let Some(mut parsed) = arguments.as_str().and_then(|json| serde_json::from_str::<Value>(json).ok())
    else {
        return mask_strings(workspace, arguments, true);
    };
    let masked = mask_strings(workspace, &mut parsed, true);
    if masked {
        *arguments = parsed.to_string().into();
    }
    masked
}
