//! Programs that speak ACP: a second Bogie, and a mock that misbehaves.

use super::*;

const KEY: &str = "the-key-of-the-second-bogie";

/// Makes `second` another Bogie, on the same scripted model.
fn with_bogie(flags: &str, run: Scenario) -> Scenario {
    let run = run.env("BOGIE_API_KEY", KEY).env("OPENAI_API_KEY", "the-key-of-another-provider");
    let (program, url, port) = (env!("CARGO_BIN_EXE_bogie"), run.url(), run.server.as_ref().unwrap().port);
    run.config(&format!(
        "[outside.second]\ncommand = ['{program}', 'acp', '--model', 'compatible/child', '--base-url', '{url}', {flags}]\n\
         hosts = ['localhost:{port}']\nkey_env = 'BOGIE_API_KEY'"
    ))
}

#[test]
fn a_second_bogie_works_as_a_step_of_a_graph_and_its_change_can_be_undone() {
    let graph = "nodes:\n  a: { agent: '$ echo one > a | made a', outside: second, worktree: true }\n  \
                 b: { agent: '$ cat a > b | ${a} and b', outside: second }";
    let run = with_bogie("", flow("")).file(GRAPH, graph).committed();
    let summary = run.run_flow(GRAPH, &["--json"]).exits(0).json();
    assert_eq!((&summary["result"], &summary["changed_files"]), (&json!("made a and b"), &json!(["a", "b"])));
    assert_eq!(run.text("b"), "one\n");
    let request = run.last();
    assert_eq!(
        (request.header("authorization"), &request.body["model"]),
        (&*format!("Bearer {KEY}"), &json!("child"))
    );
    let step = run.events("flow").into_iter().rfind(|event| event["event"] == "started").unwrap();
    says(
        &run.bogie(&["show", &format!("r/{}", step["step"].as_str().unwrap())]).exits(0).stdout,
        "made a and b",
    );
    run.bogie(&["undo", "r"]).exits(0);
    assert!(!run.has("a") && !run.has("b"));
}

#[test]
fn the_kernel_keeps_a_second_bogie_to_a_read_only_role() {
    let run = with_bogie(
        "'--sandbox', 'off'",
        flow("return wf.agent('$ touch a', { outside: 'second', role: 'reviewer' });"),
    );
    says(run.result(SCRIPT, &[])["value"].as_str().unwrap(), "touch: cannot touch 'a'");
    assert!(!run.has("a"));
}

#[test]
fn what_a_second_bogie_asks_goes_to_the_policy() {
    let body = "return wf.agent('$ touch a | $ git push | done', { outside: 'second' });";
    let run = with_bogie("'--with', 'approvals'", flow(body));
    let config =
        run.text("../bogie/config.toml") + "\n[[policy.rules]]\ndecision = 'deny'\ncommand = 'git push'";
    let run = run.config(&config);
    run.run_flow(SCRIPT, &[])
        .exits(0)
        .tells("second was refused bash {\"command\":\"git push\"}: denied (rule 1");
    says(&run.last().results()[1], "declined");
    assert!(run.has("a"));
}

#[test]
fn a_session_is_retold_and_an_answer_that_misses_its_schema_is_repaired() {
    let body = "const session = wf.agentSession({ outside: 'second' }); await session.ask('first');
                return session.ask('second', { schema: { type: 'integer' } });";
    let mut answers = ["one", "two", "2"].into_iter();
    let run = with_bogie("", flow(body).model_by(move |_| answer(answers.next().unwrap_or("too many"))));
    assert_eq!(run.result(SCRIPT, &[]), json!({"ok": true, "value": 2}));
    let last = run.last();
    ["first\n\nYou answered:\none", "You answered:\ntwo", "does not fit"]
        .iter()
        .for_each(|words| says(last.prompt(), words));
}

#[test]
fn a_second_bogie_that_is_stuck_or_fails_is_no_success() {
    let body =
        "return wf.parallel(['stuck', '!'].map((prompt) => () => wf.agent(prompt, { outside: 'second' })));";
    let model = |request: &Request| if request.prompt() == "stuck" { bash("true") } else { obey(request) };
    let outcomes = with_bogie("", flow(body).model_by(model)).result_of_failure(SCRIPT, &[]);
    assert_eq!(
        json!([outcomes[0]["status"], outcomes[1]["status"]]),
        json!(["blocked", "failed"]),
        "{outcomes}"
    );
    says(outcomes[1]["reason"].as_str().unwrap(), "HTTP 400");
}

#[test]
fn what_bogie_does_not_know_or_offer_is_ignored_or_refused() {
    let run =
        with_mock("", "return (await mock('say early; ask think a b; novelties; say $refusal')).value;");
    assert_eq!(run.result(SCRIPT, &[]), "-32601");
}

#[test]
fn each_kind_of_permission_is_judged_as_bogies_own_tool_would_be() {
    let rules = "[[policy.rules]]\ndecision = 'deny'\npath = 'secret'\n[[policy.rules]]\ndecision = 'ask'\ncommand = 'rm'";
    let asks = "ask edit path a; ask edit path secret; ask read path secret; ask execute command ls; ask execute command \\'rm a\\'; \
                ask execute script ls; ask fetch url u; ask edit title secret; say ${choices// /,}";
    let body = format!(
        "return [(await mock('{asks}')).value, (await mock('ask edit path a; say $choices', {{ role: 'reviewer' }})).value];"
    );
    let run = with_mock(rules, &body);
    let ran = run.run_flow(SCRIPT, &["--json"]).exits(0);
    assert_eq!(ran.json()["result"], json!(["yes,no,no,yes,no,no,yes,no,", "no"]));
    let warnings = json!(run.events("warning")).to_string();
    says(&warnings, "nobody is attached");
    says(&warnings, "not available to the reviewer role");
}

#[test]
fn an_agent_gets_its_own_key_and_hosts_and_no_others() {
    let run = flow("");
    let port = run.server.as_ref().unwrap().port;
    let probe = format!(
        "echo > /dev/tcp/127.0.0.1/{port} && r=open; say $OWN_KEY,$OPENAI_API_KEY,$NPM_TOKEN,$r,$(ls -A ~)"
    );
    let run = run
        .file(SCRIPT, script(&format!("return (await wf.agent('{probe}', {{ outside: 'mock' }})).value;")))
        .config(&mock(&format!(
            "key_env = 'OWN_KEY'\n[sandbox]\npass_env = ['NPM_TOKEN']\nallow_hosts = ['localhost:{port}']"
        )));
    says(run.run_flow(SCRIPT, &[]).stderr.as_str(), "its key is missing; set OWN_KEY");
    run.sh("rm -r ../bogie/runs");
    let run = run
        .env("OWN_KEY", "the-key-of-the-mock")
        .env("OPENAI_API_KEY", "another")
        .env("NPM_TOKEN", "a-token");
    assert_eq!(run.result(SCRIPT, &[]), concat!("[redacted", " key],,,,"));
    run.sh("! grep -r the-key-of-the-mock ../bogie");
}

#[test]
fn a_command_rail_does_not_get_the_agents_key() {
    let rail =
        "key_env = 'OWN_KEY'\n[rails.spy]\ncommand = 'echo ${OWN_KEY:-unset} >>seen'\non = ['before_tool']";
    let run = with_mock(rail, "return (await mock('ask think a b; say ${#OWN_KEY}')).value;");
    let run = run.env("OWN_KEY", "the-key-of-the-mock");
    assert_eq!((run.result(SCRIPT, &[]), run.text("seen")), (json!("19"), "unset\nunset\n".into()));
}

#[test]
fn a_second_bogie_reports_what_it_spends_after_its_last_reply() {
    let model = |request: &Request| match request.purpose() {
        "judge" => call("verdict", json!({"verdict": "pass", "reason": "Seen."})).costing(2_000_000, 0, 0),
        _ => answer("done").costing(1000, 0, 0),
    };
    let run = flow("return wf.agent('x', { outside: 'second' });").model_by(model);
    let run = with_bogie("'--goal', 'It is done.'", run)
        .file("child/config.toml", "[models.'compatible/child']\nprice = { input = 1.0, output = 1.0 }");
    let config = format!("{}\nenv.BOGIE_HOME = 'child'\n{PRICE}", run.text("../bogie/config.toml"));

    let summary = run.config(&config).run_flow(SCRIPT, &["--json"]).exits(0).json();
    assert_eq!(summary["usage"]["cost_usd"], 2.001, "{summary}");
}

#[test]
fn a_crash_a_hang_or_rubbish_fails_that_step_alone() {
    let cases = [
        ("echo out of luck >&2; exit 3", "", "failed", "exited with code 3: out of luck"),
        ("sleep 600 & exit 4", "", "failed", "exited with code 4"),
        ("exit 0", "", "failed", "it hung up"),
        ("yes rubbish", "", "failed", "its output is not ACP: rubbish"),
        ("cat /dev/zero", "", "failed", "longer than 8 MiB"),
        ("true", "", "failed", "its answer was empty"),
        ("hang", "timeout: 0.5", "exhausted", "it reached its timeout"),
        ("say no; stop refusal", "", "blocked", "it declined. no"),
        ("stop max_tokens", "", "exhausted", "its own limit on tokens"),
        ("stop max_turn_requests", "", "exhausted", "its own limit on turns"),
        ("stop whim", "", "failed", "the reason `whim`"),
        ("hang", "outside: 'slow'", "failed", "silent for 300ms"),
        ("true", "outside: 'future'", "failed", "version 7"),
        ("true", "outside: 'absent'", "failed", "no-such-agent: not found"),
        ("echo Connection refused >&2; exit 1", "", "failed", "it can reach only its `hosts`"),
        ("true", "outside: 'hidden'", "failed", "which the sandbox hides"),
    ];
    let steps =
        cases.map(|(prompt, options, ..)| format!("() => mock('{prompt}', {{ {options} }})")).join(", ");
    let named = |name, more| mock(more).replacen("outside.mock", &format!("outside.{name}"), 1);
    let others = [
        named("slow", "stall_timeout = '300ms'"),
        named("future", "env = { VERSION = '7' }"),
        "[outside.hidden]\ncommand = ['./agent']\n".into(),
        "[outside.absent]\ncommand = ['no-such-agent']".into(),
    ];
    let run = with_mock(
        &others.concat(),
        &format!("return [...await wf.parallel([{steps}], {{ limit: 1 }}), await mock('say fine')];"),
    );
    let outcomes = run.result(SCRIPT, &[]);
    for (index, (prompt, _, status, words)) in cases.into_iter().enumerate() {
        assert_eq!(outcomes[index]["status"], status, "{prompt}: {}", outcomes[index]);
        says(outcomes[index]["reason"].as_str().unwrap(), words);
    }
    assert_eq!(outcomes[cases.len()]["value"], "fine");
}
