//! OpenAI's Responses, for a client that stores nothing there.

use serde_json::{Value, json};

use super::*;

pub(super) fn check(request: &Request) -> Check {
    let (body, input) = (&request.body, request.messages());
    only_fields(
        body,
        "model stream store prompt_cache_key max_output_tokens include reasoning tools instructions input",
    )?;
    require(body["store"] == false, "this account may not store responses")?;
    require(text(&body["prompt_cache_key"]).len() <= 64, "prompt_cache_key: string too long")?;
    require(request.output_cap().is_none_or(|cap| cap >= 16), "max_output_tokens: below the minimum of 16")?;
    for tool in items(&body["tools"]) {
        legal_name(&tool["name"])?;
        require(tool["strict"] == false, "a strict schema must list every property as required")?;
    }
    let (mut open, mut reasoned) = (Vec::new(), false);
    for (index, item) in input.iter().enumerate() {
        match text(&item["type"]) {
            "reasoning" => {
                require(
                    item["encrypted_content"] == seal(&item["id"]),
                    "the encrypted content could not be verified",
                )?;
                let follower = input.get(index + 1).is_some_and(|next| next["id"].is_string());
                require(follower, "an item of type 'reasoning' lacks its required following item")?;
                reasoned = true;
            }
            "function_call" => {
                legal_name(&item["name"]).and(json_object(&item["arguments"]))?;
                open.push(&item["call_id"]);
            }
            "function_call_output" => {
                open.remove(open.iter().position(|id| *id == &item["call_id"]).ok_or("No tool call found")?);
                reasoned = false;
            }
            _ => reasoned &= item["role"] == "assistant",
        }
        require(item["id"].is_null() || reasoned, "an item lacks its required 'reasoning' item")?;
    }
    require(open.is_empty(), "No tool output found for function call")
}

pub(super) fn events(reply: &Reply, request: &Request, usage: [u64; 3]) -> (Vec<Value>, Vec<Value>) {
    let turn = request.messages().len();
    let mut output = Vec::new();
    if let Some(thought) = &reply.thought {
        let (id, summary) = (json!(format!("rs_{turn}")), json!([{"type": "summary_text", "text": thought}]));
        output
            .push(json!({"type": "reasoning", "id": id, "summary": summary, "encrypted_content": seal(&id)}));
    }
    if !reply.text.is_empty() {
        let phase = if reply.calls.is_empty() { "final_answer" } else { "commentary" };
        let content = json!([{"type": "output_text", "text": reply.text}]);
        output.push(json!({"type": "message", "id": format!("msg_{turn}"), "role": "assistant", "phase": phase, "content": content}));
    }
    for (index, (name, arguments)) in reply.calls.iter().enumerate() {
        let (id, call_id) = (format!("fc_{turn}_{index}"), format!("call_{turn}_{index}"));
        output.push(json!({"type": "function_call", "id": id, "call_id": call_id, "name": name, "arguments": arguments}));
    }
    let mut events = vec![json!({"type": "response.created", "response": {}})];
    events.extend(
        pieces(&reply.text).iter().map(|part| json!({"type": "response.output_text.delta", "delta": part})),
    );
    for item in &output {
        let early = json!({"type": item["type"], "id": item["id"], "encrypted_content": "sea"});
        events.push(json!({"type": "response.output_item.added", "item": early}));
        events.push(json!({"type": "response.output_item.done", "item": item}));
    }
    let (kind, details) = match () {
        () if reply.hit_cap => ("response.incomplete", json!({"reason": "max_output_tokens"})),
        () if reply.refused => ("response.incomplete", json!({"reason": "content_filter"})),
        () => ("response.completed", Value::Null),
    };
    let [input, cached, produced] = usage;
    let usage = json!({"input_tokens": input, "output_tokens": produced, "input_tokens_details": {"cached_tokens": cached}});
    (
        events,
        vec![
            json!({"type": kind, "response": {"output": output, "incomplete_details": details, "usage": usage}}),
        ],
    )
}
