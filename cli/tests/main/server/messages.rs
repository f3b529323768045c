//! Anthropic's Messages. A signature covers its thought and everything before it, as the newest models' do.

use serde_json::{Value, json};

use super::*;

fn signature(request: &Request, earlier: usize, thought: &str) -> String {
    seal((&request.body["system"], &request.body["tools"], &request.messages()[..earlier], thought))
}

pub(super) fn check(request: &Request) -> Check {
    let (body, messages) = (&request.body, request.messages());
    only_fields(body, "model stream max_tokens cache_control thinking output_config tools system messages")?;
    require(request.header("anthropic-version") == "2023-06-01", "anthropic-version: header is required")?;
    require(body["max_tokens"].as_u64() > Some(0), "max_tokens: Field required")?;
    require(body.to_string().matches("\"cache_control\"").count() <= 4, "at most 4 cache_control blocks")?;
    for tool in items(&body["tools"]) {
        legal_name(&tool["name"])?;
        require(tool["input_schema"]["type"] == "object", "input_schema.type: Field required")?;
    }
    require(messages.len() % 2 == 1, "the conversation must end with a user message")?;
    let (mut open, mut used) = (Vec::new(), Vec::new());
    for (index, message) in messages.iter().enumerate() {
        require(message["role"] == ["user", "assistant"][index % 2], "roles must alternate")?;
        let blocks = items(&message["content"]);
        let (results, rest) = blocks.split_at(open.len().min(blocks.len()));
        let answered: Vec<_> = results.iter().map(|result| &result["tool_use_id"]).collect();
        require(
            answered == std::mem::take(&mut open),
            "tool_use ids were found without tool_result blocks immediately after",
        )?;
        require(
            blocks.last().is_some_and(|last| last["type"] != "thinking"),
            "a message may not be empty or end in thinking",
        )?;
        for block in rest {
            match text(&block["type"]) {
                "text" => require(!text(&block["text"]).trim().is_empty(), "text blocks must not be blank")?,
                "image" => require(
                    block["source"]["type"] == "base64",
                    "image.source.type: Input should be 'base64'",
                )?,
                "thinking" => {
                    let expected = signature(request, index, text(&block["thinking"]));
                    require(block["signature"] == expected, "Invalid `signature` in `thinking` block")?;
                }
                "tool_use" => {
                    legal_name(&block["id"]).and(legal_name(&block["name"]))?;
                    require(block["input"].is_object(), "tool_use.input: Input should be an object")?;
                    require(!used.contains(&&block["id"]), "tool_use ids must be unique")?;
                    [&mut open, &mut used].into_iter().for_each(|ids| ids.push(&block["id"]));
                }
                other => return Err(format!("unexpected `{other}` block")),
            }
        }
    }
    Ok(())
}

pub(super) fn events(reply: &Reply, request: &Request, usage: [u64; 3]) -> (Vec<Value>, Vec<Value>) {
    let deltas = |kind: &str, field: &str, whole: &str| -> Vec<Value> {
        pieces(whole).into_iter().map(|part| json!({"type": kind, field: part})).collect()
    };
    let turn = request.messages().len();
    let mut blocks = Vec::new();
    if let Some(thought) = &reply.thought {
        let signed = deltas("signature_delta", "signature", &signature(request, turn, thought));
        let start = json!({"type": "thinking", "thinking": "", "signature": ""});
        blocks.push((start, [deltas("thinking_delta", "thinking", thought), signed].concat()));
    }
    blocks.push((json!({"type": "text", "text": ""}), deltas("text_delta", "text", &reply.text)));
    for (index, (name, arguments)) in reply.calls.iter().enumerate() {
        let start =
            json!({"type": "tool_use", "id": format!("toolu_{turn}_{index}"), "name": name, "input": {}});
        blocks.push((start, deltas("input_json_delta", "partial_json", arguments)));
    }
    let [input, cached, output] = usage;
    let usage =
        json!({"input_tokens": input - cached, "cache_read_input_tokens": cached, "output_tokens": 1});
    let mut events =
        vec![json!({"type": "message_start", "message": {"usage": usage}}), json!({"type": "ping"})];
    for (index, (start, deltas)) in blocks.into_iter().enumerate() {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": start}));
        events.extend(
            deltas.iter().map(|delta| json!({"type": "content_block_delta", "index": index, "delta": delta})),
        );
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    let reason = match () {
        () if reply.hit_cap => "max_tokens",
        () if reply.refused => "refusal",
        () if reply.calls.is_empty() => "end_turn",
        () => "tool_use",
    };
    let last = json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": output}});
    (events, vec![last, json!({"type": "message_stop"})])
}
