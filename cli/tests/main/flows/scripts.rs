//! The operators as a script sees them, and what becomes of a script's mistakes.

use serde_json::json;

use super::*;
use crate::scenario::{says, until};

#[test]
fn agents_run_side_by_side_and_a_failure_is_a_value() {
    let run = flow(
        r#"const all = await wf.parallel(["$ sleep 0.3; echo slow", "!", "quick"].map((p) => () => wf.agent(p)));
           wf.log("got", all.length);
           return { all: all.map((each) => each.status ?? "ok"), kept: wf.compact(all), spent: wf.spent().tokens > 0 };"#,
    );
    let summary = run.run_flow(SCRIPT, &["--json"]).exits(0).tells("got 3").tells("done   quick").json();
    assert_eq!(
        summary["result"],
        json!({"all": ["ok", "failed", "ok"], "kept": ["slow", "quick"], "spent": true})
    );
    assert_eq!(
        (&summary["turns"], &summary["usage"]["output_tokens"], &summary["flow"]),
        (&json!(3), &json!(30), &json!("flow"))
    );
    let step = run.events("flow").iter().find(|event| event["label"] == "quick").unwrap()["step"]
        .as_str()
        .unwrap()
        .to_owned();
    says(&run.bogie(&["show", &format!("r/{}", &step[..8])]).exits(0).stdout, "quick");
}

#[test]
fn limit_bounds_what_runs_at_once_and_a_pipeline_has_no_barrier() {
    let alone = r#"const one = () => wf.exec("mkdir lock && sleep 0.05 && rmdir lock");
                   return (await wf.parallel([one, one, one], { limit: 1 })).map((each) => each.ok);"#;
    assert_eq!(flow(alone).result(SCRIPT, &[]), json!([true, true, true]));
    // The first item's first stage ends only after the second item's second stage.
    let staged = r#"return wf.pipeline(["until test -e 1; do sleep 0.01; done; printf a", "printf b"],
                      (command) => wf.exec(command), async (first, _, index) => (await wf.exec(`touch ${index}`), first.value));"#;
    assert_eq!(flow(staged).result(SCRIPT, &[]), json!(["a", "b"]));
}

#[test]
fn an_answer_under_a_schema_is_validated_and_repaired_a_few_times() {
    let body = r#"return wf.agent("count", { schema: { type: "object", properties: { n: { type: "integer" } }, required: ["n"] } });"#;
    let run = flow(body).model([
        answer("three"),
        answer(r#"{"n": "3"}"#),
        answer("Here:\n```json\n{\"n\": 3}\n```"),
    ]);
    assert_eq!(run.result(SCRIPT, &[]), json!({"ok": true, "value": {"n": 3}}));
    assert!(run.last().mentions("/n: \"3\" is not of type \"integer\""));
    run.assert_requests_only_grow();
    let run = flow(body).model_by(|_| answer("never"));
    assert_eq!(
        (run.result_of_failure(SCRIPT, &[])["status"].take(), run.requests().len()),
        (json!("failed"), 3)
    );
}

#[test]
fn a_session_remembers_forks_and_compacts() {
    let run = flow(
        r#"const first = wf.agentSession({ role: "explorer" });
           await first.ask("alpha");
           const second = first.fork();
           await first.ask("beta");
           await second.ask("gamma");
           await first.compact();
           await first.ask("delta");"#,
    );
    let run = run.model_by(|request| {
        answer(&if request.purpose() == "summary" { "NOTES".into() } else { request.prompt().to_uppercase() })
    });
    let summary = run.run_flow(SCRIPT, &["--json"]).exits(0).json();
    let [alpha, beta, gamma, delta] = &run.requests_for("turn")[..] else { panic!() };
    assert!(beta.cached_form().starts_with(&alpha.cached_form()) && beta.mentions("ALPHA"));
    assert!(gamma.mentions("ALPHA") && !gamma.mentions("beta"));
    assert!(
        delta.mentions("NOTES")
            && delta.mentions("beta")
            && !delta.mentions("BETA")
            && delta.prompt() == "delta"
    );
    assert_eq!(alpha.header("x-session-affinity"), delta.header("x-session-affinity"));
    assert_eq!((&summary["turns"], &summary["usage"]["output_tokens"]), (&json!(4), &json!(50)));
}

#[test]
fn each_option_of_an_agent_has_its_effect() {
    let run = flow(
        r#"const all = [
             await wf.agent("$ touch no || echo denied", { role: "reviewer" }),
             await wf.agent("hello", { model: "compatible/other" }),
             await wf.agent("$ sleep 600", { timeout: "1s" }),
             await wf.agent("$ echo 1 | $ echo 2", { maxTurns: 1 }),
             await wf.agent("claim | $ touch made | made", { check: "test -e made" }),
             await wf.agent("claim", { goal: "x", label: "judged" }),
           ];
           return all.map((each) => each.status ?? each.evidence ?? each.value.split("\n").pop());"#,
    );
    let judged = |request: &Request| {
        if request.purpose() == "judge" {
            answer(r#"{"verdict": "pass", "reason": "x"}"#)
        } else {
            obey(request)
        }
    };
    let run = run.model_by(judged);
    assert_eq!(
        run.result(SCRIPT, &[]),
        json!(["denied", "hello", "exhausted", "exhausted", "check", "judge"])
    );
    assert_eq!(run.requests()[2].body["model"], "other");
}

#[test]
fn no_step_gets_past_the_runs_own_gate() {
    let run =
        flow(r#"await wf.agent("$ touch a", { role: "coder" }); return (await wf.exec("touch b")).code;"#);
    assert_eq!(run.result(SCRIPT, &["--role", "reviewer"]), 1);
    assert!(!run.has("a") && !run.has("b") && !run.last().tools().contains(&"write"));
}

#[test]
fn a_command_gives_its_code_and_output_and_a_list_is_quoted() {
    let run = flow(
        r#"return [await wf.exec(["printf", "%s", "$(touch x); 'a'"]), await wf.exec("echo no; exit 3"),
                   (await wf.exec("sleep 600", { timeout: 0.2 })).status, (await wf.exec("git push")).status];"#,
    );
    let run = run.config("[[policy.rules]]\ndecision = 'deny'\ncommand = 'git push'");
    let failed =
        json!({"ok": false, "status": "failed", "reason": "exit code 3", "code": 3, "output": "no\n"});
    let text = "$(touch x); 'a'";
    assert_eq!(
        run.result(SCRIPT, &[]),
        json!([{"ok": true, "value": text, "code": 0, "output": text}, failed, "exhausted", "blocked"])
    );
}

#[test]
fn a_mistake_gives_its_own_file_and_line() {
    for (body, code, words) in [
        ("type A = {\n a: 1 };\n\nconst x: any = null;\nreturn x.y;", 1, "flow.ts:7: TypeError"),
        ("\nconst = 1;", 2, "flow.ts:4: "),
        ("await wf.parallel([() => {\n throw new Error('mine') }]);", 1, "flow.ts:4: mine"),
        ("await wf.parallel([wf.exec('true')]);", 1, "`parallel` takes functions"),
        ("\nawait wf.agent('x', { rol: 'coder' });", 1, "flow.ts:4: unknown key `rol`; did you mean `role`?"),
        (
            "\n\nawait wf.agent('x', { role: 'reveiwer' });",
            1,
            "flow.ts:5: unknown role `reveiwer`; did you mean `reviewer`?",
        ),
        ("await wf.agent('x', { schema: { type: 'strnig' } });", 1, "flow.ts:3: this is no JSON Schema"),
        ("await wf.agent('x', { model: 'script/x' });", 1, "only a run on a scripted model"),
        ("await wf.agent(undefined);", 1, "flow.ts:3: a prompt must be a string"),
        ("await wf.merge({ ok: true });", 1, "takes the outcome of a step that had a worktree"),
        ("await wf.exec('ls', { worktree: '../..' });", 1, "has no worktree"),
        ("await import('node:fs');", 1, "may import only \"bogie\""),
        ("await new Promise(() => {});", 1, "nothing will settle"),
        ("const a: any = {}; a.a = a; return a;", 1, "circular"),
        ("const f = (): any => [f()]; f();", 1, "stack"),
        (
            "const a = []; for (;;) a.push('x'.repeat(1 << 20) + a.length, new Uint8Array(1 << 24));",
            1,
            "out of memory",
        ),
        ("try { wf.stop('enough') } catch {} await wf.agent('x');", 3, "blocked: enough"),
    ] {
        let run = flow(body);
        run.run_flow(SCRIPT, &[]).exits(code).tells(words);
        assert!(run.requests().is_empty(), "{body}");
    }
}

#[test]
fn a_script_that_only_computes_is_stopped() {
    let runs = ["for (;;) try { for (;;) {} } catch {}", "for (;;) await 0;"].map(flow);
    let started = runs.each_ref().map(|run| run.start_flow(SCRIPT, &[]));
    for (run, bogie) in runs.iter().zip(started) {
        run.wait(bogie).exits(1).tells("computed for 5 s without a step");
    }
}

#[test]
fn a_file_that_is_too_deep_or_too_large_is_refused() {
    flow(&format!("return {}1{};", "(".repeat(100_000), ")+1".repeat(50_000))).run_flow(SCRIPT, &[]).exits(2);
    flow(&"// padding\n".repeat(30_000)).run_flow(SCRIPT, &[]).exits(2).tells("larger than 256 KiB");
}

#[test]
fn the_optional_functions_shape_the_run_and_the_last_two_cannot_fail_it() {
    let source = |present: &str| {
        format!(
            "\u{feff}import {{ twice, Kind }} from './lib/words.js';\r\nexport default {{
               meta: {{ input: {{ type: 'object', properties: {{ n: {{ type: 'integer' }} }} }} }},
               prepare: ({{ argv }}) => ({{ n: JSON.parse(argv[0]) }}), id: ({{ n }}) => `of-${{n}}`,
               run: async (wf, {{ n }}) => twice(n) + Kind.One, present: {present}, report: (n) => `## Mine\\n${{n}}` }};"
        )
    };
    let lib = "export enum Kind { Zero, One }\nexport const twice = (n: number): number =>\n  n < 9 ? n * 2 : (n as any).a.b;";
    let run = Scenario::new()
        .file(SCRIPT, source("(n, args) => `${args.n} gave ${n}`"))
        .file("../lib/words.ts", lib)
        .file("../s", "{}");
    let start = |n| run.bogie(&["flow", "run", SCRIPT, "--model", "script/../s", "--", n]);
    assert_eq!(start("2").exits(0).stdout, "2 gave 5\n");
    says(&run.text("../bogie/runs/of-2/report.md"), "\n## Mine\n5\n");
    start("\"x\"").exits(2).tells("/n: \"x\" is not of type \"integer\"");
    start("9").exits(1).tells("lib/words.ts:3: TypeError");
    run.put(SCRIPT, source("() => missing"));
    assert_eq!(start("3").exits(0).tells("`present` was left out").stdout, "7\n");
}

#[test]
fn flows_call_flows_to_a_bounded_depth_and_number() {
    let run = flow("return [await wf.flow('./child.ts', { n: 1 }), await wf.flow('solo', { task: '!' })];");
    let run = run.file("../child.ts", script("return (await wf.agent(`got ${args.n}`)).value;"));
    let result = run.result(SCRIPT, &[]);
    assert_eq!(
        (&result[0], &result[1]["status"]),
        (&json!({"ok": true, "value": "got 1"}), &json!("blocked"))
    );
    flow("return wf.flow('./flow.ts');").run_flow(SCRIPT, &[]).exits(1).tells("only 8 deep");
    let run = flow("for (let n = 0; n < 4; n++) await wf.agent('x');");
    run.run_flow(SCRIPT, &["--max-agents", "3"]).exits(4).tells("resume r --max-agents HIGHER");
    run.resumed(&["--max-agents", "4"]);
    assert_eq!(run.requests().len(), 4);
}

#[test]
fn a_flows_word_is_no_evidence() {
    let run = flow("await wf.exec('touch a; echo true > t.sh'); return 'all is well';").file("t.sh", "false");
    run.run_flow(SCRIPT, &["--check", "test -e b"]).exits(3).tells("its goal is not met");
    assert_eq!(
        run.bogie(&["resume", "r", "--check", "test -e a", "--json"]).exits(0).json()["evidence"],
        "check"
    );
    let run = flow("await wf.exec('echo true > t.sh');").file("t.sh", "false");
    run.run_flow(SCRIPT, &["--check", "sh t.sh", "--protect", "t.sh", "--sandbox", "off"])
        .exits(3)
        .tells("t.sh was changed");
}

#[test]
fn stopping_a_flow_reaches_every_step_and_keeps_its_changes_for_undo() {
    let run = flow(
        r#"await wf.parallel([() => wf.agent("$ flock a sleep 600"), () => wf.exec("flock b sleep 600")]);"#,
    );
    let bogie = run.start_flow(SCRIPT, &[]);
    until(|| run.has("a") && run.has("b"));
    run.bogie(&["tell", "r", "hello"]).exits(2).tells("is of a flow");
    run.bogie(&["stop", "r"]).exits(0);
    run.wait(bogie).exits(130).tells("changed a, b");
    run.sh("flock a true; flock b true");
    run.bogie(&["undo", "r"]).exits(0);
    assert!(!run.has("a") && !run.has("b"));
}

#[test]
fn a_step_that_is_not_awaited_still_runs_to_its_end() {
    let run = flow("wf.agent('$ touch a | ok').then(() => wf.exec('touch b')); return 'early';");
    assert_eq!((run.result(SCRIPT, &[]), run.has("a"), run.has("b")), (json!("early"), true, true));
    flow("wf.agent('x', { role: 'nobody' });")
        .run_flow(SCRIPT, &[])
        .exits(1)
        .tells("flow.ts:3: unknown role");
}
