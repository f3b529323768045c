//! Chat Completions. The model's name turns on the rules of DeepSeek, Gemini and OpenAI's reasoning models.

use serde_json::{Value, json};

use super::*;

pub(super) fn check(request: &Request) -> Check {
    let (body, model) = (&request.body, text(&request.body["model"]));
    let fields = "model stream stream_options messages tools max_tokens max_completion_tokens reasoning_effort temperature top_p top_k seed";
    only_fields(
        body,
        &format!("{fields} {}", if model.contains('/') { "reasoning cache_control" } else { "" }),
    )?;
    require(!model.starts_with("gpt-6") || body["max_tokens"].is_null(), "Use max_completion_tokens")?;
    require(body["tools"] != json!([]), "tools must not be empty")?;
    items(&body["tools"]).iter().try_for_each(|tool| legal_name(&tool["function"]["name"]))?;
    let (mut open, mut used) = (Vec::new(), Vec::new());
    for message in request.messages() {
        if message["role"] == "tool" {
            let position = open.iter().position(|id| *id == &message["tool_call_id"]);
            open.remove(position.ok_or("a tool message must answer a preceding call")?);
            require(message["content"].is_string(), "a tool message holds only text")?;
            continue;
        }
        require(open.is_empty(), "each tool call must be followed by its tool message")?;
        let calls = items(&message["tool_calls"]);
        require(!message["content"].is_null() || !calls.is_empty(), "a message needs content or tool_calls")?;
        for call in calls {
            legal_name(&call["function"]["name"])?;
            json_object(&call["function"]["arguments"])?;
            require(!used.contains(&&call["id"]), "duplicate tool call id")?;
            [&mut open, &mut used].into_iter().for_each(|ids| ids.push(&call["id"]));
        }
        if let Some(first) = calls.first() {
            let signature = &first["extra_content"]["google"]["thought_signature"];
            require(!model.starts_with("gemini") || signature.is_string(), "missing thought_signature")?;
            let reasoning = &message["reasoning_content"];
            require(!model.starts_with("deepseek") || reasoning.is_string(), "missing reasoning_content")?;
        }
    }
    require(open.is_empty(), "each tool call must be followed by its tool message")
}

pub(super) fn events(reply: &Reply, request: &Request, usage: [u64; 3]) -> (Vec<Value>, Vec<Value>) {
    let mut deltas = vec![json!({"role": "assistant", "content": null})];
    deltas.extend(
        reply.thought.iter().flat_map(|all| pieces(all)).map(|part| json!({"reasoning_content": part})),
    );
    deltas.extend(pieces(&reply.text).into_iter().map(|part| json!({"content": part})));
    for (index, (name, arguments)) in reply.calls.iter().enumerate() {
        let id = format!("call_{}_{index}", request.messages().len());
        deltas.push(json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name}}]}));
        let more = |part| json!({"tool_calls": [{"index": index, "function": {"arguments": part}}]});
        deltas.extend(pieces(arguments).into_iter().map(more));
    }
    let reason = match () {
        () if reply.hit_cap => "length",
        () if reply.refused => "content_filter",
        () if reply.calls.is_empty() => "stop",
        () => "tool_calls",
    };
    let [input, cached, output] = usage;
    let usage = json!({"prompt_tokens": input, "completion_tokens": output, "prompt_tokens_details": {"cached_tokens": cached}});
    let mut closing = vec![json!({"choices": [{"delta": {}, "finish_reason": reason}]})];
    closing.extend(
        (request.body["stream_options"]["include_usage"] == true)
            .then(|| json!({"choices": [], "usage": usage})),
    );
    (deltas.into_iter().map(|delta| json!({"choices": [{"index": 0, "delta": delta}]})).collect(), closing)
}
