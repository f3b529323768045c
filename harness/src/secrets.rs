//! Keeps API keys out of everything that is stored or sent to a model.

use std::borrow::Cow;
use std::sync::Arc;

use bstr::ByteSlice;

/// Shorter values are placeholders for local servers, such as `ollama`, and occur in ordinary text.
const MIN_KEY_BYTES: usize = 12;
/// What replaces a key. The literal is split so that an agent can edit this file: a tool call that holds the
/// whole mask is denied.
const MASK: &str = concat!("[redacted", " key]");

/// The keys that this process knows.
#[derive(Clone, Default)]
pub(crate) struct Secrets(Arc<[String]>);

impl Secrets {
    /// The keys in these environment variables.
    pub fn held_by(variables: &[String]) -> Self {
        let values = variables.iter().filter_map(|name| std::env::var(name).ok());
        Self(
            values
                .map(|value| value.trim().to_owned())
                .filter(|value| value.len() >= MIN_KEY_BYTES)
                .collect(),
        )
    }

    /// `bytes` with each key replaced, borrowed if there was none.
    pub fn redact<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let mut bytes = Cow::Borrowed(bytes);
        for key in self.0.iter() {
            if bytes.contains_str(key) {
                bytes = bytes.replace(key, MASK).into();
            }
        }
        bytes
    }

    /// `text` with each key replaced.
    pub fn redact_text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.redact(text.as_bytes())).into()
    }

    /// Whether `text` holds the mask that stands for a key.
    pub fn is_masked_in(&self, text: &str) -> bool {
        !self.0.is_empty() && text.contains(MASK)
    }

    /// How many bytes at the end of a stream's chunk may be the start of a key, and must wait for the next.
    pub fn unfinished(&self, bytes: &[u8]) -> usize {
        let starts = self.0.iter().flat_map(|key| (1..key.len()).map(|length| &key.as_bytes()[..length]));
        starts.filter(|start| bytes.ends_with(start)).map(<[u8]>::len).max().unwrap_or(0)
    }
}
