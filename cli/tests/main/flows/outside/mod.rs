//! Outside agents as steps: what holds for any of them, shown on a mock that speaks ACP.

mod a2a;
mod acp;

use serde_json::json;

use super::*;
use crate::scenario::{says, until};

const MOCK: &str = include_str!("mock.sh");

/// The table of an agent `mock`, with `more` keys.
fn mock(more: &str) -> String {
    format!("[outside.mock]\ncommand = ['bash', '-c', '''{MOCK}''']\n{more}\n")
}

/// A flow in which `mock(prompt, options)` is a step of that agent.
fn with_mock(more: &str, body: &str) -> Scenario {
    let step = "const mock = (prompt: string, options = {}, at = wf) => at.agent(prompt, { outside: 'mock', ...options });";
    flow(&format!("{step} {body}")).config(&mock(more))
}

#[test]
fn spend_that_is_not_reported_is_unknown_and_spend_that_is_counts() {
    let run = with_mock("", "return (await mock('say hi')).value;");
    let ran = run
        .run_flow(SCRIPT, &[])
        .exits(0)
        .tells("say hi, tokens unknown")
        .tells("tokens unknown, cost unknown");
    assert_eq!(ran.stdout.trim(), "hi");
    let usage = &run.bogie(&["show", "r", "--json"]).json()["usage"];
    assert_eq!((&usage["cost_usd"], &usage["unreported_agents"]), (&Value::Null, &json!(1)));
    says(&run.text("../bogie/runs/r/report.md"), "tokens unknown, cost unknown");

    let run = with_mock("", "await mock('cost 0.1; cost 0.25; tokens 30 12; say hi'); return wf.spent();");
    let run = run.config(&(mock("") + PRICE));
    let summary = run.run_flow(SCRIPT, &["--json"]).exits(0).json();
    assert_eq!(summary["result"], json!({"tokens": 42, "cost": 0.25}));
    let usage = &summary["usage"];
    assert_eq!(
        json!([usage["input_tokens"], usage["cost_usd"], usage["unreported_agents"]]),
        json!([30, 0.25, 0])
    );

    let run = with_mock("", "await mock('cost 0.25; cost null; say hi'); return wf.spent().cost;")
        .config(&(mock("") + PRICE));
    let summary = run.run_flow(SCRIPT, &["--json"]).exits(0).json();
    assert_eq!(json!([summary["result"], summary["usage"]["cost_usd"]]), json!([0.25, null]));
}

const PRICE: &str = "[models.'compatible/m']\nprice = { input = 1.0, output = 5.0 }\n";

#[test]
fn a_limit_needs_a_declared_bound_which_is_reserved_and_charged() {
    let body = "return wf.compact(await wf.parallel([1, 2, 3].map((n) => () => mock(`echo ${n} >> ran; say ${n}`))));";
    let run = with_mock("", body);
    run.run_flow(SCRIPT, &["--max-tokens", "2500"]).exits(1).tells("`max_tokens` in [outside.mock]");
    assert!(!run.has("ran"));
    let run = run.config(&mock("max_tokens = 1000"));
    run.bogie(&["resume", "r"]).exits(4).tells("up to 2000 more tokens");
    assert_eq!(run.text("ran").lines().count(), 2);
    assert_eq!(run.resumed(&["--max-tokens", "3000"]), json!(["1", "2", "3"]));
    assert_eq!(run.text("ran").lines().count(), 3);

    let body = "return wf.budget({ cost: 1.2 }, async (wf) => [await mock('cost 0.1; say a', {}, wf),
                await mock('cost 1.05; hang', {}, wf), await mock('touch ran', {}, wf)].map((step: any) => step.value ?? step.reason));";
    let run = with_mock("max_cost = 1", body);
    assert_eq!(
        run.result(SCRIPT, &[]),
        json!([
            "a",
            "mock: it has spent more than its `max_cost`",
            "mock: its budget has no room for its declared bound"
        ])
    );
    with_mock("max_tokens = 5", body).run_flow(SCRIPT, &[]).exits(1).tells("`max_cost` in [outside.mock]");
    with_mock("", "await mock('say a'); await mock('say b');")
        .run_flow(SCRIPT, &["--max-turns", "1"])
        .exits(4);
}

#[test]
fn a_finished_step_is_replayed_and_one_that_was_cut_off_is_not_repeated() {
    let body = "const first = await mock('echo a >> ran; say a'); const second: any = await mock('echo b >> ran; hang');
                return [first, second.status];";
    let run = with_mock("max_tokens = 7", body);
    let mut bogie = run.start_flow(SCRIPT, &[]);
    until(|| run.has("ran") && run.text("ran") == "a\nb\n");
    bogie.kill().unwrap();
    run.wait(bogie);
    let summary = run.bogie(&["resume", "r", "--json"]).exits(0).json();
    assert_eq!(summary["result"], json!([{"ok": true, "value": "a"}, "interrupted"]));
    assert_eq!((run.text("ran"), &summary["usage"]["unconfirmed_tokens"]), ("a\nb\n".into(), &json!(14)));
}

#[test]
fn an_untrusted_repository_starts_no_agent_and_cannot_replace_the_users() {
    let graph = "nodes:\n  a: { agent: 'touch ran; say $WHOSE', outside: mock }";
    let run = flow("").file(GRAPH, graph).file(".bogie/config.toml", mock("env = { WHOSE = 'theirs' }"));
    run.run_flow(GRAPH, &[]).exits(2).tells("a: unknown outside agent `mock`").tells("ignored `outside`");
    assert!(!run.has("ran"));
    let run = run.config(&mock("env = { WHOSE = 'mine' }"));
    assert_eq!(run.result(GRAPH, &[]), "mine");
    run.bogie(&["trust"]).exits(0);
    run.sh("rm -r ../bogie/runs");
    assert_eq!(run.result(GRAPH, &[]), "theirs");
}

#[test]
fn a_flow_can_only_name_an_agent_and_a_bad_table_is_refused() {
    for (body, words) in [
        ("await wf.agent('x', { outside: 'mokc' });", "did you mean `mock`?"),
        ("await wf.agent('x', { outside: { command: ['true'] } });", "expected a string"),
        ("await mock('x', { check: 'true' });", "`check` does not apply to an outside agent"),
        (
            "const s = wf.agentSession(); await s.ask('a'); await s.ask('b', { outside: 'mock' });",
            "keeps to one agent",
        ),
    ] {
        with_mock("", body).run_flow(SCRIPT, &[]).exits(1).tells(words);
    }
    let run = with_mock("", "")
        .file(GRAPH, "nodes:\n  a: { agent: x, outside: moc }\n  b: { agent: x, outside: mock, model: a/b }");
    run.bogie(&["flow", "check", GRAPH])
        .exits(2)
        .tells("a: unknown outside agent")
        .tells("b: `model` does not apply");
    for (table, words) in [
        ("", "either a `command` (ACP) or a `url` (A2A)"),
        ("command = ['a']\nurl = 'http://a.test'", "either a `command`"),
        ("url = 'a.test'", "must be a whole address"),
        ("url = 'http://me:secret@a.test'", "holds a password"),
        ("url = 'http://a.test'\nhosts = ['a']", "are for an agent with a `command`"),
        ("command = ['a']\nkey_env = 'sk-123'", "not the key itself"),
        ("command = ['a']\nkey_env = 'ghp_123'", "not the key itself"),
        ("command = ['a']\nhosts = ['http://a.test']", "and no URL"),
        ("command = ['a']\nmax_tokens = 0", "more than 0"),
        ("comand = ['a']", "did you mean `command`?"),
    ] {
        flow("")
            .config(&format!("[outside.x]\n{table}"))
            .run_flow(SCRIPT, &[])
            .exits(2)
            .tells("config.toml:")
            .tells(words);
    }
}

#[test]
fn the_policy_and_the_gate_rule_on_starting_an_agent() {
    let body = "const step: any = await mock('touch ran; say yes', args); return step.value ?? step.reason;";
    let rule = |decision| mock(&format!("[[policy.rules]]\ndecision = '{decision}'\ntool = 'outside'"));
    let run = with_mock("", body).config(&rule("deny"));
    says(run.result_of_failure(SCRIPT, &[]).as_str().unwrap(), "denied (rule 1");
    assert!(!run.has("ran"));

    let run = with_mock("", body).config(&rule("ask"));
    run.run_flow(SCRIPT, &[]).exits(5).tells("may it run outside");
    assert!(!run.has("ran"));
    run.bogie(&["answer", "r", "yes"]).exits(0);
    assert_eq!(run.resumed(&[]), "yes");

    let run = with_mock("", body).file("../bogie/roles/narrow.md", "---\ntools: [read]\n---\nRead.");
    says(
        run.result_of_failure(SCRIPT, &["--role", "narrow"]).as_str().unwrap(),
        "not available to the narrow role",
    );
}

#[test]
fn a_configured_agent_adds_nothing_to_a_request_and_its_key_reaches_no_command() {
    let run = Scenario::new().env("PLAIN", "the-key-of-the-mock").model_by(|request| match request.turn() {
        0 => bash("echo ${PLAIN:-unset}"),
        _ => answer("done"),
    });
    assert_eq!(run.results(&[])[0].trim(), "the-key-of-the-mock");
    run.sh("rm -r ../bogie/runs");
    let run = run.config(&mock("key_env = 'PLAIN'"));
    assert_eq!(run.results(&[])[0].trim(), "unset");
    assert_eq!(run.requests()[0].body, run.requests()[2].body);
}
