//! Remote agents, on a server that is built on the official A2A SDK.

use super::*;
use crate::python::Python;

/// A flow in which `remote(prompt, options)` is a step of a server with these traits.
fn with_remote(traits: &[&str], more: &str, body: &str) -> (Scenario, Python) {
    let step = "const remote = (prompt: string, options = {}): any => wf.agent(prompt, { outside: 'remote', ...options });";
    let run = flow(&format!("{step} {body}")).file("../remote/log", "");
    let server =
        Python::serve("a2a_agent.py", &[&[run.path("../remote").to_str().unwrap()], traits].concat());
    // It has its port before it serves, and that wait must not count as silence.
    run.sh(&format!("curl -s --noproxy '*' http://127.0.0.1:{}", server.port));
    (run.config(&format!("[outside.remote]\nurl = 'http://127.0.0.1:{}'\n{more}", server.port)), server)
}

impl Scenario {
    fn remote_log(&self) -> Vec<String> {
        self.text("../remote/log").lines().map(Into::into).collect()
    }

    /// Whether a step's journal has the id of its task.
    fn knows_task(&self) -> bool {
        !self.sh(r#"grep -rs '"task":"' ../bogie/runs/r/agents || true"#).is_empty()
    }
}

const KINDS: [&[&str]; 4] = [&[], &["polled"], &["old"], &["old", "polled"]];

#[test]
#[ignore = "needs BOGIE_TEST_PYTHON"]
fn each_version_gives_answers_data_sessions_and_failures_streamed_or_polled() {
    let body = "const session = wf.agentSession({ outside: 'remote' }); await session.ask('one');
        const steps = [await session.ask('two'), await remote('greet'), await remote('paint', { schema: { type: 'object' } }),
                       await remote('fail'), await remote('reject'), await remote('log in')];
        return steps.map((step: any) => step.value ?? `${step.status}: ${step.reason}`);";
    for traits in KINDS {
        let (run, _server) = with_remote(traits, "", body);
        let expected = json!([
            "heard one, two",
            "hello",
            {"colour": "red"},
            "failed: remote: its task failed: out of paint",
            "blocked: remote: it declined: not my trade",
            "blocked: remote: it needs credentials: who are you?",
        ]);
        let summary = run.run_flow(SCRIPT, &["--json"]).exits(0).json();
        assert_eq!(summary["result"], expected, "{traits:?}");
        assert_eq!(
            (&summary["usage"]["unreported_agents"], &summary["usage"]["cost_usd"]),
            (&json!(7), &Value::Null)
        );
    }
}

#[test]
#[ignore = "needs BOGIE_TEST_PYTHON"]
fn a_task_that_needs_input_waits_for_a_person_and_is_charged_once() {
    for traits in KINDS {
        let (run, _server) = with_remote(traits, "max_tokens = 100", "");
        let run = run.file(GRAPH, "nodes:\n  a: { agent: ask, outside: remote }");
        run.run_flow(GRAPH, &["--max-tokens", "100"]).exits(5).tells("waiting: remote: Which colour?");
        run.bogie(&["resume", "r"]).exits(5);
        run.bogie(&["answer", "r", "again"]).exits(0);
        run.bogie(&["resume", "r"]).exits(5).tells("Which colour?");
        run.bogie(&["answer", "r", "red"]).exits(0);
        assert_eq!(run.resumed(&[]), "heard ask, again, red", "{traits:?}");
        assert_eq!(run.resumed(&[]), "heard ask, again, red");
        assert_eq!(run.remote_log(), ["ask", "again", "red"]);
    }
}

#[test]
#[ignore = "needs BOGIE_TEST_PYTHON"]
fn a_stop_a_timeout_or_silence_cancels_the_task() {
    let (run, _server) = with_remote(&[], "", "return (await remote('wait')).status;");
    let bogie = run.start_flow(SCRIPT, &[]);
    until(|| run.knows_task());
    run.bogie(&["stop", "r"]).exits(0);
    run.wait(bogie).exits(130);
    let summary = run.bogie(&["resume", "r", "--json"]).exits(3).json();
    assert_eq!(summary["failed_steps"][0]["status"], "interrupted");
    assert_eq!(run.remote_log(), ["wait", "cancelled"]);

    for (traits, more, options, words) in [
        (KINDS[2], "", "timeout: 5", "remote: it reached its timeout"),
        (KINDS[1], "stall_timeout = '5s'", "", "remote: it was silent for 5s (`stall_timeout`)"),
    ] {
        let (run, _server) =
            with_remote(traits, more, &format!("return (await remote('wait', {{ {options} }})).reason;"));
        assert_eq!(run.result_of_failure(SCRIPT, &[]), words);
        assert_eq!(run.remote_log(), ["wait", "cancelled"]);
    }
}

#[test]
#[ignore = "needs BOGIE_TEST_PYTHON"]
fn a_task_outlives_a_crash_or_an_outage_and_is_not_bought_twice() {
    let (run, _server) = with_remote(&["polled"], "", "");
    let run = run.file(GRAPH, "nodes:\n  a: { agent: wait, outside: remote }");
    let mut bogie = run.start_flow(GRAPH, &[]);
    until(|| run.knows_task());
    bogie.kill().unwrap();
    run.wait(bogie);
    run.put("../remote/down", "");
    run.bogie(&["resume", "r"]).exits(1).tells("HTTP 503");
    run.sh("mv ../remote/down ../remote/go");
    assert_eq!(run.resumed(&[]), "heard wait");
    assert_eq!(run.remote_log(), ["wait"]);
}

#[test]
#[ignore = "needs BOGIE_TEST_PYTHON"]
fn a_server_that_dies_in_a_stream_fails_that_step_alone() {
    let (run, server) = with_remote(&[], "stall_timeout = '8s'", "return (await remote('wait')).reason;");
    let bogie = run.start_flow(SCRIPT, &[]);
    until(|| run.knows_task());
    drop(server);
    let reason = run.wait(bogie).exits(1).stderr;
    says(&reason, "remote: cannot reach http://127.0.0.1:");
    says(&reason, "may still be at work");
}

#[test]
#[ignore = "needs BOGIE_TEST_PYTHON"]
fn polling_outlasts_a_refused_token() {
    let (run, _server) = with_remote(&["polled"], "", "return (await remote('wait')).value;");
    let bogie = run.start_flow(SCRIPT, &[]);
    until(|| run.knows_task());
    run.put("../remote/expired", "");
    until(|| run.remote_log().len() > 6);
    run.sh("mv ../remote/expired ../remote/go");
    assert_eq!(run.wait(bogie).exits(0).stdout.trim(), "heard wait");
}

#[test]
#[ignore = "needs BOGIE_TEST_PYTHON"]
fn the_key_goes_to_the_named_server_alone_and_into_no_record() {
    let (body, key) = (
        "const step = await remote('leak'); return step.value ?? step.reason;",
        "the-key-of-the-remote-agent",
    );
    let (run, _server) = with_remote(&["locked"], "key_env = 'REMOTE'", body);
    let run = run.env("REMOTE", key);
    assert_eq!(run.result(SCRIPT, &[]), concat!("heard [redacted", " key]"));
    run.sh(&format!("! grep -r {key} ../bogie"));
    for (traits, words) in
        [(["locked"], "HTTP 401; check its `key_env`"), (["moved"], "another server than its `url`")]
    {
        let (run, _server) = with_remote(&traits, "", body);
        says(run.result_of_failure(SCRIPT, &[]).as_str().unwrap(), words);
        assert_eq!(run.remote_log(), [""; 0]);
    }
}

#[test]
fn a_server_that_is_no_agent_fails_the_step_and_costs_nothing() {
    let body = "return (await wf.agent('x', { outside: 'remote', ...args }) as any).reason;";
    let run = flow(body).file("../bogie/roles/offline.md", "---\nnetwork: false\n---\nWork.");
    let config = format!("[outside.remote]\nurl = '{}'", run.url());
    let run = run.config(&config);
    let summary = run.run_flow(SCRIPT, &["--json"]).exits(1).json();
    says(summary["reason"].as_str().unwrap(), "cannot read its card at /v1/.well-known/agent-card.json");
    assert_eq!(summary["usage"]["unreported_agents"], 0);
    run.sh("rm -r ../bogie/runs");
    assert_eq!(
        run.result_of_failure(SCRIPT, &["--role", "offline"]),
        "remote: the offline role may not use the network"
    );
    run.sh("rm -r ../bogie/runs");
    run.run_flow(SCRIPT, &["--", r#"{"worktree": true}"#]).exits(1).tells("cannot work in a worktree");
}
