//! The options of subagents, of flows that a model starts, and of teams.

use serde_json::json;

use super::{Starts, filler, filler_in, on_demand};
use crate::flows::script;
use crate::scenario::Scenario;
use crate::server::*;

cases! {
    [rails.task]
    turns = 2, |set| result_of_a_subagent(set, "found".into()),
        "found" => "Error: the subagent did not finish in 2 turns";
    answer_bytes = 100, |set| filler_in(&result_of_a_subagent(set, filler(1000))), 1000 => 100;

    [rails.flows]
    max_running = 2, flows_started_of_five, 4 => 2;
    result_bytes = 100, bytes_of_a_flows_result, 1000 => 100;

    [rails.team]
    prompt = "Your name is {member}.", |set| team_member(set).paragraph_with("alice"),
        Starts("You are alice in a team.") => "Your name is alice.";
    text_bytes = 100, |set| filler_in(&team_member(set).results()[1]), 1000 => 100;
}

/// What the parent gets from a subagent that gives this answer in its third turn.
fn result_of_a_subagent(set: &[&str], text: String) -> String {
    let s = Scenario::new().model_by(move |request| match (request.prompt(), request.turn()) {
        ("the task", 0) => call("task", json!({"prompt": "look"})),
        ("the task", _) => answer("done"),
        (_, turn @ 0..2) => bash(&format!("echo {turn}")),
        _ => answer(&text),
    });
    s.results(set).remove(0)
}

fn start_flow(result: &str) -> Reply {
    let graph = json!({"nodes": {"a": {"constant": result}}, "output": "${a}"});
    on_demand("flow", json!({"action": "start", "graph": graph}))
}

/// The last request of a model that gives this reply, and then answers until its flows have ended.
fn after_flows(set: &[&str], reply: Reply) -> Request {
    let s = Scenario::new().model_by(move |request| match request.turn() {
        0 => reply.clone(),
        _ => answer("done"),
    });
    s.run(set).exits(0);
    s.last()
}

fn flows_started_of_five(set: &[&str]) -> usize {
    let five = ["a", "b", "c", "d", "e"].map(start_flow).into_iter().reduce(Reply::and).unwrap();
    after_flows(set, five).results().iter().filter(|result| result.starts_with("Started")).count()
}

fn bytes_of_a_flows_result(set: &[&str]) -> usize {
    let last = after_flows(set, start_flow(&filler(1000)));
    last.messages().iter().filter_map(|message| message["content"].as_str()).map(filler_in).sum()
}

/// The last request of `alice`, who adds a long task to her team's board and claims it.
pub(super) fn team_member(set: &[&str]) -> Request {
    let flow = script("return await wf.agent('work', { team: { name: 't', member: 'alice' } });");
    let s = Scenario::new().file("../flow.ts", flow).calls([
        call("team", json!({"action": "add", "text": filler(1000)})),
        call("team", json!({"action": "claim"})),
    ]);
    s.run_flow("../flow.ts", set).exits(0);
    s.last()
}
