//! What local servers do to a prompt and to a reply.

use serde_json::{Value, json};

use super::events;
use crate::scenario::{Scenario, says};
use crate::server::*;

fn deltas(deltas: impl IntoIterator<Item = Value>) -> Reply {
    events(deltas.into_iter().map(|delta| json!({"choices": [{"delta": delta}]})).collect())
}

#[test]
fn a_call_as_text_is_no_answer() {
    let as_text =
        || answer(r#"<tool_call>{"name": "bash", "arguments": {"command": "touch ran"}}</tool_call>"#);
    let s = Scenario::new().calls([as_text()]);
    assert_eq!(s.run(&[]).exits(0).tells("--jinja").stdout, "done\n");
    assert!(s.last().mentions("tool call as text, so nothing was run") && !s.has("ran"));
    Scenario::new()
        .model_by(move |_| as_text())
        .run(&[])
        .exits(1)
        .tells("failed: the model writes its tool calls as text");
}

#[test]
fn a_thought_in_tags_is_reasoning_and_goes_back_as_it_came() {
    let replies =
        [answer("<think>Only a thought.</think>"), answer("<think>Look.</think>").and(bash("true"))];
    let s = Scenario::new().model(replies.into_iter().chain([answer("<think>Sure?</think>\n\nFixed.")]));
    let ran = s.run(&[]).exits(0);
    assert!(ran.stdout == "Fixed.\n" && !ran.stderr.contains("Sure?"), "{ran:?}");
    assert!(s.last().mentions("Your reply was empty") && s.last().mentions("<think>Look.</think>"));
}

#[test]
fn no_shape_of_stream_loses_words_or_a_call() {
    let thought = json!({"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]});
    let whole =
        |message: Value| events(vec![json!({"choices": [{"message": message, "finish_reason": "stop"}]})]);
    let answers = [
        deltas([
            json!({"content": [thought, {"type": "text", "text": "Do not "}]}),
            json!({"content": "merge it."}),
        ]),
        deltas([json!({"content": {"type": "text", "text": "Do not merge it."}})]),
        whole(json!({"content": "Do not merge it."})),
    ];
    for reply in answers {
        assert_eq!(Scenario::new().model([reply]).run(&[]).exits(0).stdout, "Do not merge it.\n");
    }
    let function = json!({"name": "bash", "arguments": r#"{"command": "echo ran"}"#});
    for reply in
        [deltas([json!({"function_call": function})]), whole(json!({"tool_calls": [{"function": function}]}))]
    {
        assert_eq!(Scenario::new().calls([reply]).results(&[]), ["ran"]);
    }
    let without_items = vec![
        json!({"type": "response.output_text.delta", "delta": "Whole."}),
        json!({"type": "response.completed", "response": {"output": []}}),
    ];
    assert_eq!(
        Scenario::on(Wire::Responses).model([events(without_items)]).run(&[]).exits(0).stdout,
        "Whole.\n"
    );
}

#[test]
fn a_server_that_cuts_prompts_in_silence_is_noticed_and_its_window_is_kept_to() {
    for model in ["ollama/m", "compatible/m"] {
        let mut turn = 0;
        let s = Scenario::new().named(model).model_by(move |request| {
            let reply = match request.purpose() {
                _ if request.tokens() > 4096 => answer("I have lost the task."),
                "summary" => answer("NOTES"),
                _ if turn == 6 => answer("done"),
                _ => {
                    turn += 1;
                    bash(&format!("seq {turn} 5000"))
                }
            };
            reply.costing(request.tokens().min(4096), 0, 10)
        });
        let ran = s.run(&[]).exits(0).tells("a window of only 4096 tokens").tells("OLLAMA_CONTEXT_LENGTH");
        assert_eq!(ran.stdout, "done\n");
        assert_eq!(s.requests().iter().filter(|request| request.tokens() > 4096).count(), 1, "{model}");
    }
}

#[test]
fn a_count_that_leaves_out_the_cache_is_not_taken_for_a_window() {
    let s = Scenario::new().model([bash("seq 5000").costing(1500, 0, 1), answer("done").costing(1700, 0, 1)]);
    s.run(&[]).exits(0);
    says(&s.last().results()[0], "5000");
    assert!(s.warnings().is_empty());
}
