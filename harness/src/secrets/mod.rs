//! Keeps secrets out of everything that is stored or sent to a model.
//!
//! There are two kinds. A model's API key gets one fixed mask, and is never put back. A secret of the workspace, which
//! is a value in a `.env` file or in git's settings, or a password in a URL, gets a mask of its own, which the tools turn
//! back into it.

mod classify;
mod env_file;
mod git_config;
mod masks;
mod record;
mod search;
#[cfg(test)]
mod tests;
mod tracked;
mod urls;
mod values;
mod workspace;

use std::borrow::Cow;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bogie_rail::{ToolError, Unmasked};
use bstr::ByteSlice;
use parking_lot::RwLock;

pub(crate) use masks::replace_masks;
pub(crate) use search::env_files_named;
pub(crate) use workspace::WorkspaceSecrets;

/// Shorter values are placeholders for local servers, such as `ollama`, and occur in ordinary text.
const MIN_KEY_BYTES: usize = 12;
/// What replaces a key. The literal is split so that an agent can edit this file: a tool call that holds the
/// whole mask is denied.
const KEY_MASK: &str = concat!("[redacted", " key]");

/// The keys that this process knows. Every journal and sandbox masks them all, since one may be fetched at any time.
static KEYS: RwLock<Vec<String>> = RwLock::new(Vec::new());

/// Has `key` masked from now on.
pub(crate) fn add_key(key: &str) {
    let key = key.trim();
    if key.len() < MIN_KEY_BYTES || holds_key_mask(key) {
        return;
    }
    let mut keys = KEYS.write();
    for spelling in [key.to_owned(), values::in_json(key)] {
        if !keys.contains(&spelling) {
            keys.push(spelling);
        }
    }
    // A key that holds another must be masked first, or its rest would be left.
    keys.sort_by_key(|key| std::cmp::Reverse(key.len()));
}

pub(crate) fn holds_key_mask(text: &str) -> bool {
    text.contains(KEY_MASK)
}

/// The secrets that one agent's journal and sandbox mask: every key, and those of a workspace.
#[derive(Clone, Default)]
pub(crate) struct Secrets {
    pub workspace: Option<Arc<WorkspaceSecrets>>,
}

impl Secrets {
    /// The keys, and the secrets of `workspace`.
    pub fn of(workspace: Arc<WorkspaceSecrets>) -> Self {
        Self { workspace: Some(workspace) }
    }

    /// Takes in what has changed in the workspace's env files, and in `others`.
    pub fn refresh(&self, others: &[PathBuf]) {
        if let Some(workspace) = &self.workspace {
            workspace.refresh(others);
        }
    }

    /// `bytes` with each secret masked, borrowed if there was none.
    pub fn redact<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        // Keys come first, so that a key that is also in a `.env` file gets the mask that is never put back.
        let bytes = self.redact_keys(bytes);
        self.workspace.as_ref().and_then(|workspace| workspace.mask(&bytes)).map_or(bytes, Cow::Owned)
    }

    fn redact_keys<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let mut bytes = Cow::Borrowed(bytes);
        for key in KEYS.read().iter() {
            if bytes.contains_str(key) {
                bytes = bytes.replace(key, KEY_MASK).into();
            }
        }
        bytes
    }

    /// `text` with each secret masked.
    pub fn redact_text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.redact(text.as_bytes())).into()
    }

    /// `patch` with each secret masked, also those of the env files that it changes.
    pub fn redact_patch(&self, patch: &[u8]) -> Vec<u8> {
        if let Some(workspace) = &self.workspace {
            workspace.before_showing(patch);
        }
        self.redact(patch).into()
    }

    /// Whether `text` holds the mask that stands for a key.
    pub fn is_key_masked_in(&self, text: &str) -> bool {
        !KEYS.read().is_empty() && holds_key_mask(text)
    }

    /// `text` with each secret of the workspace in the place of its mask.
    pub fn unmask(&self, text: &str) -> Result<Unmasked, ToolError> {
        self.workspace.as_ref().map_or_else(|| Ok(Unmasked::new(text)), |workspace| workspace.unmask(text))
    }

    /// How many bytes at the start of `bytes` are masked in the same way whatever follows them in their stream.
    pub fn settled(&self, bytes: &[u8]) -> usize {
        let mut wholes: Vec<Range<usize>> = Vec::new();
        let mut cut = bytes.len();
        for key in KEYS.read().iter() {
            wholes.extend(bytes.find_iter(key).map(|start| start..start + key.len()));
            cut = cut.min(unfinished_from(bytes, key));
        }
        if let Some(workspace) = &self.workspace {
            let values = workspace.values();
            wholes.extend(values.find(bytes).map(|found| found.place));
            wholes.extend(urls::authorities(bytes));
            cut = cut.min(values.unfinished_from(bytes)).min(urls::unfinished_from(bytes));
        }
        wholes.sort_by_key(|whole| whole.start);
        wholes.iter().rfold(cut, |cut, whole| if whole.contains(&cut) { whole.start } else { cut })
    }
}

/// Where the longest end of `bytes` starts that more bytes could turn into `secret`, or else the length of `bytes`.
fn unfinished_from(bytes: &[u8], secret: &str) -> usize {
    let earliest = (bytes.len() + 1).saturating_sub(secret.len());
    (earliest..bytes.len())
        .find(|&start| secret.as_bytes().starts_with(&bytes[start..]))
        .unwrap_or(bytes.len())
}
