//! OpenAI's Chat Completions API, and the variants of it that other servers speak.

use std::sync::Arc;

use bogie_rail::{
    Block, Call, Extra, Message, ModelError, ModelErrorKind, Prefix, Reply, Request, Stop, ToolSpec, Usage,
    Usd,
};
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::alternation::{BRIDGE, alternated};
use super::encoded::{EncodedMessages, Object, Parts};
use super::http::{Decoder, OnText, Wire};
use super::settings::Dialect;
use super::shapes::{
    append, arguments, billed, data_url, items, replayable_arguments, sanitize_name, text, usage, user_text,
    with_extra,
};
use super::think_tags::{self, Words};

/// The fields of a reasoning block that hold a thought which came within the content: between tags, or as a part.
const TAGGED_THOUGHT: &str = "think";
const THOUGHT_PART: &str = "thinking_part";

pub(super) struct Chat {
    pub model: String,
    pub effort: Option<String>,
    pub dialect: Dialect,
    pub extra: Extra,
}

impl Wire for Chat {
    fn body(&self, request: &Request<'_>, encoded: &EncodedMessages) -> serde_json::Result<Vec<u8>> {
        let mut body =
            json!({"model": self.model, "stream": true, "stream_options": {"include_usage": true}});
        if let Some(cap) = request.max_output {
            // OpenAI's reasoning models refuse the older name, and many other servers ignore the newer.
            let field =
                if super::is_openai_reasoner(&self.model) { "max_completion_tokens" } else { "max_tokens" };
            body[field] = cap.into();
        }
        match (&self.effort, self.dialect) {
            (Some(effort), Dialect::OpenRouter) => body["reasoning"] = json!({"effort": effort}),
            (Some(effort), _) => body["reasoning_effort"] = effort.as_str().into(),
            (None, _) => {}
        }
        if self.dialect == Dialect::OpenRouter && self.model.starts_with("anthropic/") {
            body["cache_control"] = json!({"type": "ephemeral"});
        }
        if !request.prefix.tools.is_empty() {
            let tool = |spec: &ToolSpec| json!({"type": "function", "function": spec});
            body["tools"] = request.prefix.tools.iter().map(tool).collect();
        }
        let parts = encoded.of(request.messages, |message| self.encode(message))?;
        serde_json::to_vec(&Object::new(with_extra(body, &self.extra), "messages", arrange(request, &parts)))
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<PartialReply>::default()
    }
}

/// A context as the `messages` of a request on this wire. `alternates_roles` is as in a [`Request`].
pub fn chat_messages(prefix: &Prefix, messages: &[Arc<Message>], alternates_roles: bool) -> Vec<Value> {
    let alternated = alternates_roles.then(|| alternated(messages));
    let mut request = Request::new(prefix, alternated.as_deref().unwrap_or(messages), "");
    request.alternates_roles = alternates_roles;
    let wire = Chat { model: String::new(), effort: None, dialect: Dialect::default(), extra: Extra::new() };
    let parts =
        EncodedMessages::default().of(request.messages, |message| wire.encode(message)).unwrap_or_default();
    let json = serde_json::to_vec(&arrange(&request, &parts));
    json.and_then(|json| serde_json::from_slice(&json)).unwrap_or_default()
}

#[derive(Serialize)]
#[serde(tag = "role", content = "content")]
enum ChatMessage<'a> {
    #[serde(rename = "system")]
    System(&'a str),
    #[serde(rename = "user")]
    Images(Vec<&'a RawValue>),
    #[serde(rename = "assistant")]
    Bridge(&'a str),
    #[serde(untagged)]
    Encoded(&'a RawValue),
}

/// The messages of `request`, given the `parts` of each.
fn arrange<'a>(request: &Request<'a>, parts: &'a [Parts]) -> Vec<ChatMessage<'a>> {
    let system = Some(&*request.prefix.system).filter(|system| !system.is_empty());
    let mut messages = Vec::from_iter(system.map(ChatMessage::System));
    let mut images = Vec::new();
    for (index, parts) in parts.iter().enumerate() {
        let mut parts = parts.iter().map(Box::as_ref);
        messages.extend(parts.next().map(ChatMessage::Encoded));
        images.extend(parts);
        // A tool message holds only text, and nothing may come between the results of one reply. So images
        // follow the last result, in a user message.
        let more_results =
            matches!(request.messages.get(index + 1).map(|next| &**next), Some(Message::Result(..)));
        if !images.is_empty() && !more_results {
            messages.extend(request.alternates_roles.then_some(ChatMessage::Bridge(BRIDGE)));
            messages.push(ChatMessage::Images(std::mem::take(&mut images)));
        }
    }
    messages
}

impl Chat {
    /// A message unless it is empty, and then its images.
    fn encode(&self, message: &Message) -> Vec<Value> {
        let image = |image| json!({"type": "image_url", "image_url": {"url": data_url(image)}});
        match message {
            Message::Assistant(blocks) => Vec::from_iter(self.encode_reply(blocks)),
            Message::Image(_, picture) => vec![json!({"role": "user", "content": [image(picture)]})],
            Message::Result(id, output) => {
                let result =
                    json!({"role": "tool", "tool_call_id": sanitize_name(id), "content": output.text});
                std::iter::once(result).chain(output.images.iter().map(image)).collect()
            }
            other => Vec::from_iter(user_text(other).map(|text| json!({"role": "user", "content": text}))),
        }
    }

    fn encode_reply(&self, blocks: &[Block]) -> Option<Value> {
        let words = Block::words(blocks);
        let mut calls: Vec<Value> = Block::calls(blocks).map(encode_call).collect();
        if words.is_empty() && calls.is_empty() {
            return None;
        }
        let mut message =
            json!({"role": "assistant", "content": Some(words).filter(|words| !words.is_empty())});
        // After a change of model, earlier replies have no reasoning. DeepSeek and Gemini then need a
        // placeholder.
        match (self.dialect, calls.first_mut()) {
            (Dialect::DeepSeek, _) => message["reasoning_content"] = "".into(),
            (Dialect::Gemini, Some(first)) if first["extra_content"].is_null() => {
                first["extra_content"] =
                    json!({"google": {"thought_signature": "skip_thought_signature_validator"}});
            }
            _ => {}
        }
        for block in blocks {
            if let Block::Reasoning { data: Value::Object(fields) } = block {
                for (name, value) in fields {
                    match name.as_str() {
                        TAGGED_THOUGHT => {
                            message["content"] =
                                think_tags::joined(text(value), text(&message["content"])).into();
                        }
                        THOUGHT_PART => {}
                        _ => message[name] = value.clone(),
                    }
                }
            }
        }
        if !calls.is_empty() {
            message["tool_calls"] = calls.into();
        }
        Some(message)
    }
}

fn encode_call(call: &Call) -> Value {
    let function = json!({"name": sanitize_name(&call.name), "arguments": replayable_arguments(call)});
    let mut encoded = json!({"id": sanitize_name(&call.id), "type": "function", "function": function});
    for (name, value) in &call.extra {
        encoded[name] = value.clone();
    }
    encoded
}

/// A reply as it streams in.
#[derive(Default)]
pub(super) struct PartialReply {
    words: Words,
    /// The message's reasoning fields, which later requests send back unchanged.
    reasoning: Extra,
    details: Vec<Value>,
    /// Each call with the index that the server gave it.
    calls: Vec<(Option<u64>, Call)>,
    refused: bool,
    stop: Option<Stop>,
    usage: Option<Usage>,
    billed: Option<Usd>,
}

impl PartialReply {
    /// Adds a piece of content, which is a string, a part or a list of parts.
    fn take_content(&mut self, content: &Value, on_text: OnText<'_>) {
        for part in content.as_array().map_or(std::slice::from_ref(content), Vec::as_slice) {
            if let Some(thought) = part.get("thinking") {
                let slot = self.reasoning.entry(THOUGHT_PART).or_insert(Value::Null);
                append(slot, text(thought));
                for piece in items(thought) {
                    append(slot, text(&piece["text"]));
                }
                continue;
            }
            self.refused |= part["type"] == "refusal";
            let words = part.as_str().or(part["text"].as_str()).unwrap_or(text(&part["refusal"]));
            let shown = self.words.push(words);
            if !shown.is_empty() {
                on_text(shown);
            }
        }
    }

    /// Adds a piece of a tool call. Servers leave out the index, reuse it, or leave out the id, so a new index,
    /// a new id or a new name can each start a new call.
    fn take_call(&mut self, delta: &Value) {
        let index = delta["index"].as_u64();
        let id = text(&delta["id"]);
        let name = text(&delta["function"]["name"]);
        let same =
            self.calls.iter().rposition(|(at, _)| index.is_none() || *at == index).filter(|&position| {
                let call = &self.calls[position].1;
                match (id, name) {
                    ("", "") => true,
                    ("", _) if call.name == name => !call.arguments.ends_with('}') || call.parsed().is_err(),
                    ("", _) => call.name.is_empty(),
                    _ => call.id == id || call.id.is_empty() && call.name.is_empty(),
                }
            });
        let position = same.unwrap_or_else(|| {
            self.calls.push((index, Call::default()));
            self.calls.len() - 1
        });
        let call = &mut self.calls[position].1;
        for (field, value) in [(&mut call.id, id), (&mut call.name, name)] {
            if field.is_empty() {
                field.push_str(value);
            }
        }
        call.arguments += &arguments(&delta["function"]["arguments"]);
        if let Some(extra) = delta.get("extra_content") {
            call.extra.insert("extra_content".into(), extra.clone());
        }
    }

    /// Adds a piece of `reasoning_details`. OpenRouter streams each detail in pieces, and wants it back whole.
    fn take_detail(&mut self, piece: &Value) {
        let continues = |last: &&mut Value| {
            last["type"] == piece["type"] && last["index"] == piece["index"] && piece["data"].is_null()
        };
        let (Some(last @ Value::Object(_)), Some(fields)) =
            (self.details.last_mut().filter(continues), piece.as_object())
        else {
            return self.details.push(piece.clone());
        };
        for (name, value) in fields.iter().filter(|(_, value)| !value.is_null() && *value != "") {
            match name.as_str() {
                "text" | "summary" => append(&mut last[name], text(value)),
                _ => last[name] = value.clone(),
            }
        }
    }
}

impl Decoder for PartialReply {
    fn take(&mut self, event: Value, on_text: OnText<'_>) -> Result<bool, ModelError> {
        self.usage = usage(&event["usage"], "prompt_tokens", "completion_tokens").or(self.usage);
        let choice = &event["choices"][0];
        self.billed = billed(&event["usage"]).or(self.billed);
        // Some servers send the whole message at once. Others repeat it at the end of its pieces.
        let is_whole = choice["message"].is_object() && self.words.is_empty() && self.calls.is_empty();
        let is_streamed = !text(&choice["delta"]["content"]).is_empty()
            || !items(&choice["delta"]["tool_calls"]).is_empty();
        let delta = &choice[if is_whole && !is_streamed { "message" } else { "delta" }];
        self.take_content(&delta["content"], on_text);
        self.take_content(&delta["refusal"], on_text);
        self.refused |= !text(&delta["refusal"]).is_empty();
        for field in ["reasoning_content", "reasoning"] {
            if let Some(more) = delta[field].as_str() {
                append(self.reasoning.entry(field).or_insert(Value::Null), more);
            }
        }
        if let Some(extra) = delta.get("extra_content") {
            self.reasoning.insert("extra_content".into(), extra.clone());
        }
        for piece in items(&delta["reasoning_details"]) {
            self.take_detail(piece);
        }
        for call in items(&delta["tool_calls"]) {
            self.take_call(call);
        }
        let older_call = &delta["function_call"];
        if items(&delta["tool_calls"]).is_empty()
            && ["name", "arguments"].iter().any(|name| !text(&older_call[name]).is_empty())
        {
            self.take_call(&json!({"function": older_call}));
        }
        self.stop = match text(&choice["finish_reason"]).to_lowercase().as_str() {
            "" => self.stop,
            "stop" | "tool_calls" | "function_call" | "end_turn" | "stop_sequence" | "eos" | "eos_token" => {
                Some(Stop::Done)
            }
            "safety" | "prohibited_content" | "sensitive" | "refusal" => Some(Stop::Refused),
            reason if reason.starts_with("content_filter") => Some(Stop::Refused),
            reason @ ("error" | "abort" | "insufficient_system_resource") => {
                return Err(ModelError::new(
                    ModelErrorKind::Transient,
                    format!("the server gave up on the reply ({reason})"),
                ));
            }
            _ => Some(Stop::Cut),
        };
        Ok(false)
    }

    fn has_output(&self) -> bool {
        !(self.words.is_empty()
            && self.calls.is_empty()
            && self.reasoning.is_empty()
            && self.details.is_empty())
    }

    fn finish(self: Box<Self>, closed: bool) -> Option<Reply> {
        let Self { words, mut reasoning, details, calls, refused, stop, usage, billed } = *self;
        let stop = stop.or(closed.then_some(Stop::Done))?;
        if !details.is_empty() {
            reasoning = Extra::from_iter([("reasoning_details".into(), details.into())]);
        }
        let (thought, words) = words.finish();
        reasoning.extend(thought.map(|thought| (TAGGED_THOUGHT.into(), thought.into())));
        let reasoning = (!reasoning.is_empty()).then(|| Block::Reasoning { data: reasoning.into() });
        let words = (!words.is_empty()).then(|| Block::text(words));
        let blocks =
            reasoning.into_iter().chain(words).chain(calls.into_iter().map(|(_, call)| Block::Call(call)));
        let mut reply = Reply::new(blocks.collect(), if refused { Stop::Refused } else { stop }, usage);
        reply.billed = billed;
        Some(reply)
    }
}
