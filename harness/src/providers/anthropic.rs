//! Anthropic's Messages API.

use std::collections::BTreeMap;

use bogie_rail::{Block, Call, Extra, Message, ModelError, Output, Reply, Request, Stop, Usage, Usd};
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::encoded::{EncodedMessages, Object};
use super::http::{Decoder, OnText, Wire};
use super::settings::Dialect;
use super::shapes::{append, billed, sanitize_name, text, user_text, with_extra};

pub(super) struct Messages {
    pub model: String,
    pub effort: Option<String>,
    /// Whether the model decides for itself when to think.
    pub adaptive: bool,
    pub dialect: Dialect,
    pub extra: Extra,
}

impl Wire for Messages {
    fn body(&self, request: &Request<'_>, encoded: &EncodedMessages) -> serde_json::Result<Vec<u8>> {
        let cache = json!({"type": "ephemeral"});
        // The top-level cache mark moves with the end of the context, so no message has to carry one.
        let mut body = json!({"model": self.model, "stream": true, "max_tokens": request.max_output, "cache_control": cache});
        if self.adaptive {
            body["thinking"] = json!({"type": "adaptive"});
        }
        if let Some(effort) = &self.effort {
            body["output_config"] = json!({"effort": effort});
        }
        let tools = request.prefix.tools.iter();
        if tools.len() > 0 {
            // Otherwise the API is silent until a call is whole, and a large file looks like a stall. A lone tool is the
            // shell of the baseline role, whose requests stay as they have been measured.
            let is_eager = self.dialect == Dialect::Anthropic && tools.len() > 1;
            let tool = |t: &bogie_rail::ToolSpec| {
                let mut tool =
                    json!({"name": t.name, "description": t.description, "input_schema": t.parameters});
                if is_eager {
                    tool["eager_input_streaming"] = true.into();
                }
                tool
            };
            body["tools"] = tools.map(tool).collect();
        }
        if !request.prefix.system.is_empty() {
            // This cache mark lets other runs of the same role reuse the cached tools and prompt.
            body["system"] = json!([{"type": "text", "text": request.prefix.system, "cache_control": cache}]);
        }
        let contents = encoded.of(request.messages, encode)?;
        let mut turns: Vec<Turn<'_>> = Vec::new();
        for (message, content) in
            request.messages.iter().zip(&contents).filter(|(_, content)| !content.is_empty())
        {
            let role = if matches!(**message, Message::Assistant(_)) { "assistant" } else { "user" };
            let content = content.iter().map(Box::as_ref);
            match turns.last_mut() {
                Some(last) if last.role == role => last.content.extend(content),
                _ => turns.push(Turn { role, content: content.collect() }),
            }
        }
        serde_json::to_vec(&Object::new(with_extra(body, &self.extra), "messages", turns))
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<PartialReply>::default()
    }
}

#[derive(Serialize)]
struct Turn<'a> {
    role: &'static str,
    content: Vec<&'a RawValue>,
}

/// The blocks of a message's content.
fn encode(message: &Message) -> Vec<Value> {
    match message {
        Message::Assistant(blocks) => {
            let mut content: Vec<Value> = blocks.iter().filter_map(encode_block).collect();
            // A message may not end in thinking.
            while content.pop_if(|block| text(&block["type"]).contains("thinking")).is_some() {}
            content
        }
        Message::Result(id, output) => vec![encode_result(id, output)],
        Message::Image(_, image) => vec![encode_image(image)],
        other => Vec::from_iter(user_text(other).map(|text| json!({"type": "text", "text": text}))),
    }
}

fn encode_block(block: &Block) -> Option<Value> {
    match block {
        Block::Text { text, .. } if !text.trim().is_empty() => Some(json!({"type": "text", "text": text})),
        Block::Call(call) => {
            let input = call.parsed().unwrap_or_default();
            Some(
                json!({"type": "tool_use", "id": sanitize_name(&call.id), "name": sanitize_name(&call.name), "input": input}),
            )
        }
        Block::Reasoning { data } => Some(data.clone()),
        _ => None,
    }
}

fn encode_image(image: &bogie_rail::Image) -> Value {
    json!({"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": image.base64}})
}

fn encode_result(id: &str, output: &Output) -> Value {
    let mut result = json!({"type": "tool_result", "tool_use_id": sanitize_name(id), "content": output.text});
    if !output.images.is_empty() {
        let images = output.images.iter().map(encode_image);
        result["content"] =
            [json!({"type": "text", "text": output.text})].into_iter().chain(images).collect();
    } else if output.error {
        // The API refuses an image in a result that has this flag.
        result["is_error"] = true.into();
    }
    result
}

/// A reply as it streams in.
#[derive(Default)]
pub(super) struct PartialReply {
    /// Each block by its index, with the arguments of a call so far.
    blocks: BTreeMap<u64, (Value, String)>,
    counts: BTreeMap<String, u64>,
    billed: Option<Usd>,
    stop: Option<Stop>,
    /// Why the model declined, if the API says.
    refusal: Option<String>,
}

impl PartialReply {
    /// Records the token counts in `usage`. They are running totals, so a later one replaces an earlier one.
    fn count(&mut self, usage: &Value) {
        self.billed = billed(usage).or(self.billed);
        for (name, count) in usage.as_object().into_iter().flatten() {
            if let Some(count @ 1..) = count.as_u64() {
                self.counts.insert(name.clone(), count);
            }
        }
    }

    fn usage(&self) -> Option<Usage> {
        let count = |name: &str| self.counts.get(name).copied().unwrap_or(0);
        let read = count("cache_read_input_tokens");
        let written = count("cache_creation_input_tokens");
        let input = count("input_tokens").saturating_add(read).saturating_add(written);
        let mut usage = Usage::new(input, count("output_tokens"));
        usage.cached_tokens = read;
        usage.cache_write_tokens = written;
        (input > 0).then_some(usage)
    }
}

impl Decoder for PartialReply {
    fn take(&mut self, event: Value, on_text: OnText<'_>) -> Result<bool, ModelError> {
        let index = event["index"].as_u64().unwrap_or(0);
        let delta = &event["delta"];
        match text(&event["type"]) {
            "message_start" => self.count(&event["message"]["usage"]),
            "content_block_start" if event["content_block"].is_object() => {
                self.blocks.insert(index, (event["content_block"].clone(), String::new()));
            }
            "content_block_delta" => {
                let (block, arguments) =
                    self.blocks.entry(index).or_insert_with(|| (json!({"type": "text"}), String::new()));
                arguments.push_str(text(&delta["partial_json"]));
                for field in ["text", "thinking", "signature"] {
                    if let Some(more) = delta[field].as_str() {
                        append(&mut block[field], more);
                    }
                }
                if let Some(more) = delta["text"].as_str() {
                    on_text(more);
                }
            }
            "message_delta" => {
                self.count(&event["usage"]);
                let details = ["category", "explanation"].map(|name| delta["stop_details"][name].as_str());
                match details {
                    [Some(category), Some(why)] => self.refusal = Some(format!("{why} ({category})")),
                    [Some(cause), None] | [None, Some(cause)] => self.refusal = Some(format!("({cause})")),
                    [None, None] => {}
                }
                self.stop = self.stop.or(delta["stop_reason"].as_str().map(|reason| match reason {
                    "end_turn" | "tool_use" | "stop_sequence" => Stop::Done,
                    "refusal" => Stop::Refused,
                    _ => Stop::Cut,
                }));
            }
            "message_stop" => return Ok(true),
            _ => {}
        }
        Ok(false)
    }

    fn has_output(&self) -> bool {
        !self.blocks.is_empty()
    }

    fn finish(self: Box<Self>, _closed: bool) -> Option<Reply> {
        let usage = self.usage();
        let blocks = self.blocks.into_values().filter_map(|(block, arguments)| match text(&block["type"]) {
            "text" => Some(Block::text(text(&block["text"]))),
            "tool_use" => {
                let arguments = if arguments.is_empty() {
                    super::shapes::arguments(&block["input"]).into()
                } else {
                    arguments
                };
                Some(Block::Call(Call::new(text(&block["id"]), text(&block["name"]), arguments)))
            }
            "thinking" | "redacted_thinking" => Some(Block::Reasoning { data: block }),
            _ => None,
        });
        let refusal = self.refusal.filter(|_| self.stop == Some(Stop::Refused)).map(Block::text);
        let mut reply = Reply::new(blocks.chain(refusal).collect(), self.stop?, usage);
        reply.billed = self.billed;
        Some(reply)
    }
}
