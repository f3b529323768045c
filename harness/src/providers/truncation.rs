//! Notices a server that cuts a prompt down to its window without saying so, as Ollama does.

use std::sync::Arc;
use std::time::Duration;

use bogie_rail::{Block, Message, ModelError, ModelErrorKind, Prefix, Reply, Request};
use reqwest::header::HeaderMap;
use reqwest::{Client, Url};
use serde_json::Value;
use tokio::sync::OnceCell;

use super::settings::Dialect;
use super::shapes::{items, text};
use crate::tokens::count_tokens;

/// What Ollama puts in each event's `system_fingerprint`.
pub(super) const OLLAMA_FINGERPRINT: &str = "fp_ollama";
const LEAST_WINDOW: u64 = 1024;
const ASK_TIME: Duration = Duration::from_secs(5);

pub(super) struct Detector {
    model: String,
    is_ollama: bool,
    /// The window with which Ollama has loaded the model. It can be asked only after a reply.
    window: OnceCell<Option<u64>>,
}

/// How to ask the server that gave a reply.
pub(super) struct Server<'a> {
    pub client: &'a Client,
    pub url: &'a Url,
    pub headers: HeaderMap,
    pub has_ollamas_fingerprint: bool,
}

impl Detector {
    pub fn new(model: &str, dialect: Dialect) -> Self {
        Self { model: model.into(), is_ollama: dialect == Dialect::Ollama, window: OnceCell::new() }
    }

    /// Adds the server's window to `reply`. A reply to a prompt that was cut is an overflow: the model may not have seen
    /// its task.
    pub async fn check(
        &self,
        server: Server<'_>,
        request: &Request<'_>,
        mut reply: Reply,
    ) -> Result<Reply, ModelError> {
        let is_ollama = self.is_ollama || server.has_ollamas_fingerprint;
        if is_ollama {
            reply.window = *self.window.get_or_init(|| self.ask_window(server)).await;
        }
        let counted = reply.usage.map_or(0, |usage| usage.input_tokens);
        // Other servers may count only what they had not cached. They are suspected only at a window's usual size.
        let is_at_a_limit =
            is_ollama || counted.is_power_of_two() || counted.saturating_add(1).is_power_of_two();
        let Some(window) = reply.window.or((counted >= LEAST_WINDOW && is_at_a_limit).then_some(counted))
        else {
            return Ok(reply);
        };
        // Counting is slow, so it is spared for a prompt of which the server has plausibly counted all.
        let bytes = texts(request.prefix, request.messages).map(str::len).sum::<usize>() as u64;
        if bytes <= window || bytes < counted * 3 {
            return Ok(reply);
        }
        let (prefix, messages) = (request.prefix.clone(), request.messages.to_vec());
        let sent =
            tokio::task::spawn_blocking(move || texts(&prefix, &messages).map(count_tokens).sum::<u64>());
        let sent = sent.await.unwrap_or_default();
        // Another tokeniser may need somewhat fewer tokens. Without a known window, more doubt is due.
        if sent <= if reply.window.is_some() { window + window / 10 } else { window + window / 2 } {
            return Ok(reply);
        }
        let mut error = ModelError::new(
            ModelErrorKind::Overflow,
            format!(
                "the context no longer fits the model's window; the server read only {counted} of about {sent} tokens"
            ),
        );
        error.window = Some(window);
        error.streamed = Some(Message::Assistant(reply.blocks).token_bound());
        Err(error)
    }

    async fn ask_window(&self, Server { client, url, headers, .. }: Server<'_>) -> Option<u64> {
        let request = client.get(url.join("../../api/ps").ok()?).headers(headers).timeout(ASK_TIME);
        let loaded: Value = serde_json::from_slice(&request.send().await.ok()?.bytes().await.ok()?).ok()?;
        let untagged = |name: &str| name.trim_end_matches(":latest").to_lowercase();
        let model = items(&loaded["models"])
            .iter()
            .find(|model| untagged(text(&model["name"])) == untagged(&self.model));
        model?["context_length"].as_u64().filter(|&tokens| tokens >= LEAST_WINDOW)
    }
}

/// The texts of a prompt that every chat template keeps.
fn texts<'a>(prefix: &'a Prefix, messages: &'a [Arc<Message>]) -> impl Iterator<Item = &'a str> {
    let of_block = |block: &'a Block| match block {
        Block::Text { text, .. } => text.as_str(),
        Block::Call(call) => &call.arguments,
        _ => "",
    };
    let of_message = move |message: &'a Arc<Message>| match &**message {
        Message::User(text) | Message::Note(text) => vec![text.as_str()],
        Message::Assistant(blocks) => blocks.iter().map(of_block).collect(),
        Message::Result(_, output) => vec![output.text.as_str()],
        _ => Vec::new(),
    };
    let tools = prefix.tools.iter().map(|tool| tool.description.as_str());
    [prefix.system.as_str()].into_iter().chain(tools).chain(messages.iter().flat_map(of_message))
}
