//! What goes to a provider and what comes back, when nothing fails.

use serde_json::json;

use crate::scenario::{Scenario, says};
use crate::server::*;

#[test]
fn each_wire_carries_calls_reasoning_and_a_follow_up() {
    for wire in WIRES {
        let first = answer("Looking. ").and(bash("echo héllo")).and(read("a.txt")).thinking("First «look».");
        let replies =
            [first, bash("false").thinking("Then try."), answer("Done.").thinking("Over."), answer("Again.")];
        let s = Scenario::on(wire).file("a.txt", "one\n").model(replies);
        assert_eq!(s.run(&[]).exits(0).stdout, "Done.\n");
        assert_eq!(s.bogie(&["resume", "r", "once more"]).exits(0).stdout, "Again.\n");
        let last = s.last();
        assert_eq!(
            (last.wire, last.results()),
            (wire, ["héllo", "1\tone\n", "[exit code 1]"].map(Into::into).into())
        );
        assert!(
            ["First «look».", "Then try.", "Over.", "once more"].iter().all(|words| last.mentions(words))
        );
        assert_eq!(wire == Wire::Responses, last.mentions("commentary"));
        s.assert_requests_only_grow();
        for request in s.requests() {
            assert_eq!(request.header("x-bogie-purpose"), "turn");
            assert_eq!(request.header("x-session-affinity"), last.header("x-session-affinity"));
        }
        assert_ne!(last.header("x-session-affinity"), "");
    }
}

#[test]
fn each_provider_gets_its_key_path_effort_and_cache_marks() {
    let cases = [
        (
            "anthropic/claude-sonnet-5-5",
            "ANTHROPIC_API_KEY",
            "/v1/messages",
            "/output_config/effort",
            Some("cache_control"),
        ),
        (
            "openai/gpt-6.2-sol",
            "OPENAI_API_KEY",
            "/v1/responses",
            "/reasoning/effort",
            Some("prompt_cache_key"),
        ),
        (
            "openrouter/anthropic/claude-sonnet-5.5",
            "OPENROUTER_API_KEY",
            "/v1/chat/completions",
            "/reasoning/effort",
            Some("cache_control"),
        ),
        ("gemini/gemini-3.8-flash", "GEMINI_API_KEY", "/v1/chat/completions", "/reasoning_effort", None),
        ("deepseek/deepseek-v4-pro", "DEEPSEEK_API_KEY", "/v1/chat/completions", "/reasoning_effort", None),
        ("ollama/qwen", "OLLAMA_API_KEY", "/v1/chat/completions", "/reasoning_effort", None),
        ("compatible/gpt-6.2-sol", "BOGIE_API_KEY", "/v1/chat/completions", "/reasoning_effort", None),
    ];
    for (model, variable, path, effort, cache) in cases {
        let s = Scenario::new().named(model).env(variable, "key-0123456789\n").calls([bash("true")]);
        s.run(&["--effort", "HIGH", "--context-window", "8000"]).exits(0);
        let request = s.last();
        assert_eq!((request.path.as_str(), request.output_cap()), (path, Some(2000)), "{model}");
        assert_eq!(request.body["model"], model.split_once('/').unwrap().1);
        assert_eq!(request.body.pointer(effort).unwrap(), "high");
        assert!(cache.is_none_or(|field| !request.body[field].is_null()), "{model}");
        let sent = [request.header("x-api-key"), request.header("authorization")];
        let older_header = if path.ends_with("messages") { "key-0123456789" } else { "" };
        assert_eq!(sent, [older_header, "Bearer key-0123456789"], "{model}");
    }
}

#[test]
fn with_no_model_the_key_that_is_set_chooses_one() {
    let s = Scenario::new().calls([]);
    s.bogie(&["run", "x"]).exits(2).tells("ANTHROPIC_API_KEY").tells("bogie demo");
    let url = s.url();
    let s =
        s.env("OPENAI_API_KEY", "key-0123456789").env("OPENAI_BASE_URL", &url).env("ANTHROPIC_API_KEY", " ");
    s.bogie(&["run", "x"]).exits(0).tells("openai/").tells("because OPENAI_API_KEY is set");
    assert!(s.last().tools().contains(&"apply_patch") && !s.last().tools().contains(&"edit"));
}

#[test]
fn usage_and_cost_are_exact() {
    for wire in WIRES {
        let s = Scenario::on(wire)
            .model([bash("true").costing(1000, 0, 50), answer("ok").costing(1200, 1000, 30)]);
        let prices =
            format!("[models.\"{}\"]\nprice = {{ input = 2, output = 10, cache_read = 0.2 }}", s.model);
        let usage = &s.config(&prices).run(&["--json"]).exits(0).json()["usage"];
        let expected = json!({"input_tokens": 2200, "cached_tokens": 1000, "output_tokens": 80, "cost_usd": 0.0034, "unconfirmed_tokens": 0, "unreported_agents": 0});
        assert_eq!(*usage, expected, "{wire:?}");
    }
}

#[test]
fn a_users_facts_about_a_model_are_used() {
    let facts = "[models.\"anthropic/m\"]\nmax_output = 700\ncontext_window = 9000\nreasoning = true\napply_patch = true\n\
                 price = { input = 1, output = 1, cache_write = 5 }\nlong_prompt = { above = 1500, price = { input = 3, output = 3 } }";
    let written =
        json!({"type": "message_start", "message": {"usage": {"cache_creation_input_tokens": 1000}}});
    let end = json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}});
    let empty = Reply::default().failing(Fault::Events(vec![written, end]));
    let s = Scenario::on(Wire::Messages).config(facts).model([empty, answer("ok").costing(2000, 0, 1000)]);
    assert_eq!(s.run(&["--json"]).exits(0).json()["usage"]["cost_usd"], 0.014);
    let request = s.last();
    assert_eq!((request.output_cap(), &request.body["thinking"]), (Some(700), &json!({"type": "adaptive"})));
    assert!(request.tools().contains(&"apply_patch"));
}

#[test]
fn an_unknown_price_is_null_and_refuses_a_cost_limit() {
    let s = Scenario::new().calls([]);
    s.run(&["--max-cost", "1"]).exits(2).tells("[models.\"compatible/m\"]");
    assert!(s.requests().is_empty());
    assert_eq!(s.run(&["--json"]).exits(0).json()["usage"]["cost_usd"], json!(null));
}

#[test]
fn an_image_reaches_the_model_on_each_wire() {
    let png = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x02\0\0\0\x03\x08\x02\0\0\0";
    for wire in WIRES {
        let s = Scenario::on(wire).file("a.png", png).calls([read("a.png").and(bash("echo next"))]);
        assert_eq!(s.results(&[]), ["An image of 2 by 3 pixels.", "next"]);
        assert!(
            s.last().mentions("iVBORw0KGgoAAAANSUhEUgAAAAIAAAADCAIAAAA=") && s.last().mentions("image/png")
        );
    }
}

fn chunks(deltas: serde_json::Value) -> Reply {
    let events = deltas.as_array().unwrap().iter().map(|delta| json!({"choices": [{"delta": delta}]}));
    Reply::default().failing(Fault::Events(events.collect()))
}

#[test]
fn calls_are_told_apart_without_an_index_or_an_id() {
    let whole = |word: &str| json!({"name": "bash", "arguments": json!({"command": format!("echo {word}")}).to_string()});
    let same_index = chunks(
        json!([{"tool_calls": [{"index": 0, "function": whole("a")}]}, {"tool_calls": [{"index": 0, "function": whole("b")}]}]),
    );
    let no_index = chunks(
        json!([{"tool_calls": [{"id": "x.1", "function": whole("c")}, {"id": "y", "function": whole("d")}]}]),
    );
    let reused_id = chunks(
        json!([{"tool_calls": [{"id": "y", "function": {"name": "bash", "arguments": {"command": "echo e"}}}]}]),
    );
    let s = Scenario::new().calls([same_index, no_index, reused_id]);
    let usage = s.run(&["--json"]).exits(0).json()["usage"].clone();
    assert_eq!(s.last().results(), ["a", "b", "c", "d", "e"]);
    assert!(usage["unconfirmed_tokens"].as_u64() > Some(1000), "{usage}");
}

#[test]
fn each_servers_opaque_reasoning_goes_back_unchanged() {
    let signed = json!({"google": {"thought_signature": "c2ln"}});
    let reply = chunks(json!([
        {"reasoning_details": [{"type": "reasoning.text", "index": 0, "text": "Let "}]},
        {"reasoning_details": [{"type": "reasoning.text", "index": 0, "text": "me", "signature": "s"}]},
        {"tool_calls": [{"id": "c", "function": {"name": "bash", "arguments": "{\"command\":\"true\"}"}, "extra_content": signed}]},
    ]));
    let s = Scenario::new().calls([reply]);
    s.run(&[]).exits(0);
    let message = &s.last().body["messages"][2];
    assert_eq!(
        message["reasoning_details"],
        json!([{"type": "reasoning.text", "index": 0, "text": "Let me", "signature": "s"}])
    );
    assert_eq!(message["tool_calls"][0]["extra_content"], signed);
}

#[test]
fn a_run_can_go_on_with_another_provider() {
    let models = ["anthropic/m", "openai/m", "deepseek/deepseek-x", "gemini/gemini-x", "anthropic/n"];
    let s = Scenario::on(Wire::Messages).model_by(|_| bash("echo hi").thinking("Hm."));
    s.run(&["--max-turns", "1"]).exits(4);
    for (model, turns) in models[1..].iter().zip(2..) {
        s.bogie(&[
            "resume",
            "r",
            "--model",
            model,
            "--base-url",
            &s.url(),
            "--max-turns",
            &turns.to_string(),
        ])
        .exits(4);
    }
    assert_eq!(s.last().results(), ["hi"; 4]);
}

#[test]
fn a_key_reaches_no_command_record_or_screen() {
    let key = "sk-secret-0123456789";
    let replies = [
        bash("env; cat .env; yes $(cat .env) | head -n 3000").and(read(".env")),
        http(401, &format!("bad key {key}")),
    ];
    let s = Scenario::new().env("BOGIE_API_KEY", key).file(".env", key).model(replies);
    let ran = s.run(&["--sandbox", "off", "--events"]).exits(1).tells("refused the key");
    assert!(!ran.stdout.contains(key) && !ran.stderr.contains(key) && !s.last().mentions(key));
    assert!(!s.last().mentions("BOGIE_API_KEY="));
    says(&s.sh(&format!("grep -rl {key} ../bogie || echo nowhere")), "nowhere");
}

#[test]
fn a_masked_key_is_never_written_over_the_real_one() {
    let s =
        Scenario::new().env("BOGIE_API_KEY", "sk-secret-0123456789").file(".env", "KEY=sk-secret-0123456789");
    let s = s.model_by(|request| match &request.results()[..] {
        [] => bash("cat .env"),
        [content] => write(".env", &format!("{content}\nDEBUG=1")),
        _ => answer("done"),
    });
    says(&s.results(&[])[1], "would write the mask");
    assert_eq!(s.text(".env"), "KEY=sk-secret-0123456789");
}
