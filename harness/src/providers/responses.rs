//! OpenAI's Responses API, with nothing stored at the provider.

use bogie_rail::{
    Block, Call, Extra, Message, ModelError, Output, Reply, Request, Stop, ToolSpec, Usage, Usd,
};
use serde_json::{Value, json};

use super::encoded::{EncodedMessages, Object};
use super::failure;
use super::http::{Decoder, OnText, Wire};
use super::shapes::{
    arguments, billed, data_url, items, replayable_arguments, sanitize_name, text, usage, user_text,
    with_extra,
};

pub(super) struct Responses {
    pub model: String,
    pub effort: Option<String>,
    /// Whether the model reasons. One that does not rejects a request that asks for its reasoning.
    pub reasons: bool,
    pub extra: Extra,
}

impl Wire for Responses {
    fn body(&self, request: &Request<'_>, encoded: &EncodedMessages) -> serde_json::Result<Vec<u8>> {
        let mut body = json!({"model": self.model, "stream": true, "store": false, "prompt_cache_key": request.affinity});
        if let Some(cap) = request.max_output {
            body["max_output_tokens"] = cap.into();
        }
        if self.reasons {
            body["include"] = json!(["reasoning.encrypted_content"]);
        }
        if let Some(effort) = &self.effort {
            body["reasoning"] = json!({"effort": effort});
        }
        // `strict` is off because a strict schema cannot have optional arguments.
        let tool = |t: &ToolSpec| json!({"type": "function", "name": t.name, "description": t.description, "parameters": t.parameters, "strict": false});
        body["tools"] = request.prefix.tools.iter().map(tool).collect();
        body["instructions"] = request.prefix.system.as_str().into();
        let messages = encoded.of(request.messages, encode)?;
        let input = Vec::from_iter(messages.iter().flat_map(|items| items.iter()));
        serde_json::to_vec(&Object::new(with_extra(body, &self.extra), "input", input))
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<PartialReply>::default()
    }
}

fn encode(message: &Message) -> Vec<Value> {
    match message {
        Message::Assistant(blocks) => encode_reply(blocks),
        Message::Image(_, image) => vec![json!({"role": "user", "content": [encode_image(image)]})],
        Message::Result(id, output) => vec![
            json!({"type": "function_call_output", "call_id": sanitize_name(id), "output": encode_output(output)}),
        ],
        other => Vec::from_iter(user_text(other).map(|text| json!({"role": "user", "content": text}))),
    }
}

fn encode_reply(blocks: &[Block]) -> Vec<Value> {
    // Reasoning is accepted only with the item that followed it, and that item's id only with its reasoning.
    let kept =
        blocks.iter().rposition(|block| !matches!(block, Block::Reasoning { .. })).map_or(0, |last| last + 1);
    let blocks = &blocks[..kept];
    let with_ids = blocks.iter().any(|block| matches!(block, Block::Reasoning { .. }));
    let item = |mut item: Value, extra: &Extra| {
        for (name, value) in extra {
            if with_ids || name != "id" {
                item[name] = value.clone();
            }
        }
        item
    };
    let encoded = blocks.iter().filter_map(|block| match block {
        Block::Text { text, extra } => {
            let content = json!([{"type": "output_text", "text": text, "annotations": []}]);
            Some(item(json!({"type": "message", "role": "assistant", "status": "completed", "content": content}), extra))
        }
        Block::Call(call) => {
            let fields = json!({"type": "function_call", "call_id": sanitize_name(&call.id), "name": sanitize_name(&call.name), "arguments": replayable_arguments(call), "status": "completed"});
            Some(item(fields, &call.extra))
        }
        Block::Reasoning { data } => Some(data.clone()),
        _ => None,
    });
    encoded.collect()
}

fn encode_image(image: &bogie_rail::Image) -> Value {
    json!({"type": "input_image", "image_url": data_url(image)})
}

fn encode_output(output: &Output) -> Value {
    if output.images.is_empty() {
        return output.text.as_str().into();
    }
    let images = output.images.iter().map(encode_image);
    [json!({"type": "input_text", "text": output.text})].into_iter().chain(images).collect()
}

/// A reply as it streams in. Only finished items count: an earlier copy may hold part of a signature.
#[derive(Default)]
pub(super) struct PartialReply {
    items: Vec<Value>,
    /// The words that were streamed. They count if no finished item holds any.
    words: String,
    has_output: bool,
    billed: Option<Usd>,
    end: Option<(Stop, Option<Usage>)>,
}

impl Decoder for PartialReply {
    fn take(&mut self, event: Value, on_text: OnText<'_>) -> Result<bool, ModelError> {
        let response = &event["response"];
        self.has_output |= text(&event["type"]).starts_with("response.output");
        match text(&event["type"]) {
            "response.output_text.delta" => {
                self.words += text(&event["delta"]);
                on_text(text(&event["delta"]));
            }
            "response.output_item.done" => self.items.push(event["item"].clone()),
            "response.failed" => return Err(failure::of_event(&response["error"])),
            "error" => return Err(failure::of_event(&event)),
            kind @ ("response.completed" | "response.incomplete") => {
                if self.items.len() < items(&response["output"]).len() {
                    self.items = items(&response["output"]).to_vec();
                }
                let stop = match text(&response["incomplete_details"]["reason"]) {
                    "content_filter" => Stop::Refused,
                    "" if kind == "response.completed" => Stop::Done,
                    _ => Stop::Cut,
                };
                self.billed = billed(&response["usage"]);
                self.end = Some((stop, usage(&response["usage"], "input_tokens", "output_tokens")));
            }
            _ => {}
        }
        Ok(self.end.is_some())
    }

    fn has_output(&self) -> bool {
        self.has_output
    }

    fn finish(self: Box<Self>, _closed: bool) -> Option<Reply> {
        let (stop, usage) = self.end?;
        let refused =
            self.items.iter().flat_map(|item| items(&item["content"])).any(|part| part["type"] == "refusal");
        let mut blocks: Vec<_> = self.items.into_iter().filter_map(decode_item).collect();
        if !self.words.is_empty() && Block::words(&blocks).is_empty() {
            blocks.push(Block::text(self.words));
        }
        let mut reply = Reply::new(blocks, if refused { Stop::Refused } else { stop }, usage);
        reply.billed = self.billed;
        Some(reply)
    }
}

fn decode_item(item: Value) -> Option<Block> {
    let kept = ["id", "phase"].into_iter().filter(|name| item[name].is_string());
    let extra: Extra = kept.map(|name| (name.into(), item[name].clone())).collect();
    match text(&item["type"]) {
        "message" => {
            let parts =
                items(&item["content"]).iter().flat_map(|part| [text(&part["text"]), text(&part["refusal"])]);
            Some(Block::Text { text: parts.collect(), extra })
        }
        "function_call" => {
            let mut call =
                Call::new(text(&item["call_id"]), text(&item["name"]), arguments(&item["arguments"]));
            call.extra = extra;
            Some(Block::Call(call))
        }
        // Reasoning with no content of either kind is a bare id, and the provider has stored nothing under it.
        "reasoning"
            if !text(&item["encrypted_content"]).is_empty() || !items(&item["content"]).is_empty() =>
        {
            Some(Block::Reasoning { data: item })
        }
        _ => None,
    }
}
