//! Agents that start subagents and flows.

use serde_json::{Value, json};

use crate::scenario::{Scenario, says, until};
use crate::server::*;

fn task(prompt: &str, role: &str) -> Reply {
    call("task", json!({"prompt": prompt, "role": role}))
}

fn flow(arguments: Value) -> Reply {
    call("more_tools", json!({"name": "flow", "arguments": arguments}))
}

/// The first agent gives `replies`. Any other runs its prompt as a command and answers with the output.
fn led_by(replies: impl IntoIterator<Item = Reply>) -> Scenario {
    let replies = Vec::from_iter(replies);
    Scenario::new().model_by(move |request| match (request.prompt(), request.turn()) {
        ("the task", turn) => replies.get(turn).cloned().unwrap_or(answer("done")),
        (command, 0) => bash(command),
        _ => answer(&request.results()[0]),
    })
}

#[test]
fn a_subagent_has_its_own_context_and_its_changes_and_spend_are_the_runs() {
    let run = led_by([task("touch a; echo made", "coder"), task("x", "nobody"), task(" ", "coder")]);
    let summary = run.run(&["--json"]).exits(0).tells("coder: bash").json();
    assert_eq!(
        (&summary["changed_files"], &summary["turns"], &summary["usage"]["output_tokens"]),
        (&json!(["a"]), &json!(4), &json!(60))
    );
    let results = run.last().results();
    assert!(results[0] == "made" && results[1].contains("unknown role") && results[2].contains("is empty"));
    assert!(!run.requests()[1].mentions("the task\""));
}

#[test]
fn read_only_subagents_run_at_once_and_equal_calls_get_one_each() {
    let mut arrived = 0;
    let run = Scenario::new().model_by(move |request| match (request.prompt(), request.turn()) {
        ("the task", 0) => task("wait", "explorer").and(task("wait", "explorer")),
        ("the task", _) => answer("done"),
        (_, turn) => {
            arrived += usize::from(turn == 0);
            if arrived < 2 { bash("sleep 0.02; date +%N") } else { answer("met") }
        }
    });
    assert_eq!(run.results(&[]), ["met", "met"]);
}

#[test]
fn a_subagent_gets_no_more_than_its_parents_gate() {
    let run = led_by([task("touch a", "coder")]);
    run.run(&["--role", "reviewer", "--with", "task"]).exits(0);
    assert!(!run.has("a") && !run.requests()[1].tools().contains(&"write"));
}

#[test]
fn delegation_without_end_is_capped_in_depth_and_number() {
    let recursive = |request: &Request| match request.turn() {
        0 => (0..3).map(|n| task(&format!("{}.{n}", request.prompt()), "coder")).reduce(Reply::and).unwrap(),
        _ => answer("done"),
    };
    for (flags, agents) in [(&[][..], 13), (&["--max-agents", "5"], 6)] {
        let run = Scenario::new().model_by(recursive);
        run.run(flags).exits(0);
        assert_eq!(run.requests().len(), 2 * agents);
        let deepest = run
            .requests()
            .into_iter()
            .find(|request| request.prompt() == "the task.0.0" && request.turn() == 1)
            .unwrap();
        says(&deepest.results()[0], "the tool `task` is not available");
    }
}

#[test]
fn a_kill_loses_none_of_a_subagents_turns_and_a_stop_reaches_its_commands() {
    for kill in [true, false] {
        let run = led_by([task("flock lock sleep 600", "coder")]);
        let mut bogie = run.start(&[]);
        until(|| run.has("lock"));
        if kill {
            bogie.kill().unwrap()
        } else {
            drop(run.bogie(&["stop", "r"]).exits(0))
        }
        run.wait(bogie);
        run.sh("flock lock true");
        run.bogie(&["resume", "r"]).exits(0);
        says(&run.last().results()[0], "interrupted, outcome unknown");
        assert_eq!(run.requests().len(), if kill { 4 } else { 3 });
    }
}

#[test]
fn a_subagent_that_spends_the_budget_ends_the_run_and_is_taken_up_again() {
    let replies = [
        task("work", "coder"),
        bash("echo one").costing(30_000, 0, 10),
        task("work", "coder"),
        answer("worked"),
        answer("done"),
    ];
    let run = Scenario::new().model(replies);
    run.run(&["--max-tokens", "50000"]).exits(4);
    run.bogie(&["resume", "r", "--max-tokens", "500000"]).exits(0);
    assert_eq!((run.requests()[3].results(), &*run.last().results()[1]), (vec!["one".into()], "worked"));
}

#[test]
fn a_model_starts_a_graph_and_its_answer_waits_for_the_end() {
    let graph = json!({"nodes": {"a": {"agent": "until test -e go; do sleep 0.01; done; sleep 0.2; touch a; echo made"}}});
    let start = flow(json!({"action": "start", "graph": graph}));
    let run = Scenario::new().model_by(move |request| match (request.prompt(), request.turn()) {
        ("the task", 0) => flow(json!({"action": "check", "graph": "nodes: {a: {agent: '${b}'}}"})),
        ("the task", 1) => flow(json!({"action": "start", "graph": {"nodes": {"a": {"gate": "Well?"}}}})),
        ("the task", 2) => start.clone(),
        ("the task", 3) => {
            let id = request.results()[2].split([' ', '.']).nth(1).unwrap().to_owned();
            flow(json!({"action": "status", "id": id})).and(bash("touch go"))
        }
        ("the task", _) => {
            answer(if request.mentions("ended complete:\nmade") { "heard" } else { "too early" })
        }
        (command, 0) => bash(command),
        _ => answer(&request.results()[0]),
    });
    let summary = run.run(&["--json"]).exits(0).json();
    assert_eq!((&summary["result"], &summary["changed_files"]), (&json!("heard"), &json!(["a", "go"])));
    assert_eq!(summary["usage"]["output_tokens"], 10 * run.requests().len());
    for (result, words) in run.last().results().iter().zip([
        "unknown name `b`",
        "nobody can answer a gate",
        "Started flow-",
        "The flow is running",
    ]) {
        says(result, words);
    }
}

#[test]
fn a_models_graph_can_be_stopped_and_is_bound_by_the_models_gate_and_policy() {
    let command =
        |command: &str| flow(json!({"action": "start", "graph": {"nodes": {"a": {"command": command}}}}));
    let start = command("flock lock sleep 600");
    let run = Scenario::new().model_by(move |request| match request.turn() {
        0 => start.clone().and(bash("until test -e lock; do sleep 0.01; done")),
        1 => flow(json!({"action": "stop", "id": request.results()[0].split([' ', '.']).nth(1)}))
            .and(bash("flock lock true")),
        _ => answer("done"),
    });
    says(&run.results(&[])[2], "The flow is cancelled.\na: not finished");
    let denies = led_by([command("touch a")]).config("[[policy.rules]]\ndecision = 'ask'\ncommand = 'touch'");
    for (run, flags) in [(denies, &[][..]), (led_by([command("touch a")]), &["--without", "shell"])] {
        run.run(flags).exits(0);
        assert!(!run.has("a") && run.last().mentions("ended blocked"));
    }
}

#[test]
fn a_models_graph_goes_on_after_a_kill() {
    let nodes = json!({"a": {"agent": "echo first"}, "b": {"command": "test -e seen || { touch seen; sleep 600; }", "needs": "a", "repeatable": true}});
    let run = led_by([flow(json!({"action": "start", "graph": {"nodes": nodes, "output": "${a}"}}))]);
    let mut bogie = run.start(&[]);
    until(|| run.has("seen"));
    bogie.kill().unwrap();
    run.wait(bogie);
    run.bogie(&["resume", "r"]).exits(0);
    assert!(run.last().mentions("ended complete:\nfirst"));
    assert_eq!(run.requests().iter().filter(|request| request.prompt() == "echo first").count(), 2);
}

#[test]
fn a_models_graph_can_neither_smuggle_a_command_in_a_check_nor_load_a_file() {
    let start = |node: Value| flow(json!({"action": "start", "graph": {"nodes": {"a": node}}}));
    let run = led_by([
        start(json!({"flow": "./own.js"})),
        start(json!({"flow": "solo", "input": {"task": "true", "check": "touch a"}})),
    ]);
    let run = run
        .file("own.js", "export default { run: async () => 1 }")
        .config("[[policy.rules]]\ndecision = 'deny'\ncommand = 'touch'");
    says(&run.results(&[])[0], "unknown flow `./own.js`");
    assert!(!run.has("a") && run.last().mentions("its check is not allowed to run"));
}

#[test]
fn a_child_has_no_tool_that_its_parent_lacks() {
    let graph = json!({"nodes": {"a": {"agent": "child", "role": "coder"}}});
    let by_flow =
        call("more_tools", json!({"name": "flow", "arguments": {"action": "start", "graph": graph}}));
    for delegate in [call("task", json!({"prompt": "child"})), by_flow] {
        let s = Scenario::new()
            .file("../bogie/roles/lead.md", "---\nrails: [read, search, task, flows]\n---\nLead.")
            .model_by(move |request| match (request.prompt(), request.turn()) {
                ("the task", 0) => delegate.clone(),
                ("child", 0) => bash("touch made").and(write("made", "")),
                _ => answer("done"),
            });
        s.run(&["--role", "lead"]).exits(0);
        let requests = s.requests();
        let child = requests.iter().find(|request| request.prompt() == "child").unwrap();
        assert_eq!(child.tools(), ["read", "grep", "glob", "task", "more_tools"]);
        assert!(!s.has("made"));
    }
}

#[test]
fn a_judge_runs_no_command_for_an_agent_that_may_not() {
    let s = Scenario::new()
        .file("../bogie/roles/lead.md", "---\nrails: [read]\n---\nLead.")
        .model([answer("done"), call("verdict", json!({"verdict": "pass", "reason": "seen"}))]);
    s.run(&["--role", "lead", "--goal", "it holds"]).exits(0);
    assert_eq!(s.last().tools(), ["read", "grep", "glob", "verdict"]);
}
