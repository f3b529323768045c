//! What a resumed flow replays, and what it does again.

use std::collections::BTreeMap;

use serde_json::json;

use super::*;
use crate::scenario::until;

const BUSY: &str = r#"
    const luck = Math.random(), session = wf.agentSession();
    const first = await wf.parallel([() => wf.agent("$ true | one"), () => wf.agent("two"), () => wf.agent("two")]);
    await session.ask(`three\n${luck} ${Date.now()} ${wf.spent().tokens}`);
    const last = await wf.budget({ tokens: 1e6 }, () => session.ask("four"));
    return [...wf.compact(first), last.value, (await wf.exec("echo a | tee a", { repeatable: true })).value];"#;

/// Kills the process as it is about to make each of its writes in turn, which include every record of every journal.
#[test]
fn a_flow_killed_before_any_write_resumes_to_the_same_result_and_buys_nothing_twice() {
    let expected = json!(["one", "two", "two", "four", "a\n"]);
    for write in 1.. {
        let run = flow(BUSY);
        let kill = format!("inject=write:signal=KILL:when={write}");
        let mut strace = run.program("strace");
        strace.args([
            "-qq",
            "-o",
            "/dev/null",
            "-e",
            "trace=write",
            "-e",
            &kill,
            env!("CARGO_BIN_EXE_bogie"),
        ]);
        strace.args([
            "flow",
            "run",
            SCRIPT,
            "--id",
            "r",
            "--model",
            &run.model,
            "--base-url",
            &run.url(),
            "--json",
        ]);
        let ran = run.wait(strace.spawn().unwrap());
        if ran.code == Some(0) {
            assert!(write > 80 && ran.json()["result"] == expected, "{write}");
            return;
        }
        assert_eq!(ran.code, None, "{}", ran.stderr);
        if !std::fs::read_to_string(run.path("../bogie/runs/r/journal.jsonl"))
            .is_ok_and(|journal| journal.contains("\"began\""))
        {
            continue;
        }
        let (sent, answered) = (run.requests().len(), replies(&run));
        assert_eq!(run.resumed(&[]), expected, "write {write}");
        assert_eq!((run.requests().len() - sent, replies(&run)), (6 - answered, 6), "write {write}");
        let thirds: BTreeMap<_, _> = run
            .requests()
            .iter()
            .filter(|r| r.prompt().starts_with("three"))
            .map(|r| (r.prompt().to_owned(), ()))
            .collect();
        assert_eq!(thirds.len(), 1, "write {write}");
        let summary = run.bogie(&["show", "r", "--json"]).json();
        assert_eq!(
            (&summary["usage"]["output_tokens"], &summary["changed_files"]),
            (&json!(60), &json!(["a"])),
            "write {write}"
        );
    }
}

/// How many replies the agents' journals hold.
fn replies(run: &Scenario) -> usize {
    run.sh("cat ../bogie/runs/r/agents/*/journal.jsonl 2>/dev/null || true")
        .matches("\"type\":\"replied\"")
        .count()
}

#[test]
fn steps_are_replayed_in_the_order_in_which_they_ended() {
    let run = flow(
        r#"const order = [];
           await wf.parallel(["$ sleep 0.5 | slow", "quick"].map((p) => async () => order.push((await wf.agent(p)).value)));
           await wf.agent(order.join());
           await wf.human("Go on?");
           return order;"#,
    );
    run.run_flow(SCRIPT, &[]).exits(5);
    run.bogie(&["answer", "r", "yes"]).exits(0);
    let first = run.resumed(&[]);
    assert_eq!((run.resumed(&[]), run.requests().len()), (first, 4));
}

#[test]
fn an_edited_script_replays_what_still_matches_and_says_what_runs_again() {
    let body = |middle: &str| {
        format!(
            "await wf.agent('first', {{ label: 'L{middle}' }}); await wf.agent('{middle}'); return (await wf.agent('last')).value;"
        )
    };
    let run = flow(&body("old"));
    run.result(SCRIPT, &[]);
    run.put(SCRIPT, script("await wf.agent('first'); typo();"));
    run.bogie(&["resume", "r"]).exits(1);
    run.put(SCRIPT, script(&body("new")));
    let ran = run
        .bogie(&["resume", "r"])
        .exits(0)
        .tells("replayed 1 step")
        .tells("`new` runs, because it is new or has changed");
    ran.tells("`last` runs again, because a step before it did");
    // A step that is only added undoes nothing.
    run.put(SCRIPT, script(&format!("await wf.exec('true'); {}", body("new"))));
    assert_eq!(run.resumed(&[]), "last");
    assert_eq!(run.prompts(), ["first", "old", "last", "new", "last"]);
}

#[test]
fn a_step_whose_changes_were_undone_runs_again_and_one_that_was_edited_further_does_not() {
    let run = flow(
        "await wf.agent('look'); await wf.exec('echo one > a'); await wf.agent('$ echo two >> a | wrote');",
    );
    run.result(SCRIPT, &[]);
    run.sh("echo mine >> a");
    run.resumed(&[]);
    assert_eq!(run.requests().len(), 3);
    run.sh("echo one > a");
    run.bogie(&["resume", "r"])
        .exits(0)
        .tells("replayed 2 steps")
        .tells("runs again, because its changes were undone");
    run.bogie(&["undo", "r"]).exits(0);
    assert!(!run.has("a"));
    run.resumed(&[]);
    run.resumed(&[]);
    assert_eq!((run.text("a"), run.requests().len()), ("one\ntwo\n".into(), 7));
}

#[test]
fn a_command_that_a_kill_cut_off_is_reported_and_not_repeated() {
    let run = flow("return (await wf.exec('echo once >> log; sleep 600')).status;");
    let mut bogie = run.start_flow(SCRIPT, &[]);
    until(|| run.path("log").metadata().is_ok_and(|log| log.len() > 0));
    bogie.kill().unwrap();
    run.wait(bogie);
    assert_eq!((run.resumed(&[]), run.text("log")), (json!("interrupted"), "once\n".into()));
}

#[test]
fn an_agent_that_the_provider_failed_is_tried_again_if_the_flow_then_gave_up() {
    let run = flow(
        "const all = await wf.parallel(['$ until test -e go; do sleep 0.01; done | a', 'b', 'c'].map((p) => () => wf.agent(p)), { limit: 2 });
         return all.every((each) => each.ok) ? wf.compact(all) : wf.stop('one failed');",
    );
    let (mut down, go) = (true, run.path("go"));
    let run = run.model_by(move |request| {
        // `a` must fail after `c` has begun: a failure that later work succeeded after is not tried again.
        if request.prompt() == "c" {
            std::fs::write(&go, "").unwrap();
        }
        if request.turn() == 1 && std::mem::take(&mut down) {
            http(400, "bad request")
        } else {
            obey(request)
        }
    });
    run.run_flow(SCRIPT, &[]).exits(3);
    assert_eq!((run.resumed(&[]), run.requests().len()), (json!(["a", "b", "c"]), 5));
}

#[test]
fn a_step_that_followed_a_failure_is_kept_when_that_is_cut_off_in_its_next_try() {
    let steps = "const [a, b] = ['$ sleep 600 | a', 'b'].map((prompt) => () => wf.agent(prompt));";
    let mut refusals = 0..2;
    let run = flow(&format!("{steps} await a(); await b(); wf.stop('both failed');"))
        .model_by(move |request| refusals.next().map_or_else(|| obey(request), |_| http(400, "bad request")));
    run.run_flow(SCRIPT, &[]).exits(3);
    run.put(SCRIPT, script(&format!("{steps} return wf.compact(await wf.parallel([a, b]));")));
    let mut bogie = run.program(env!("CARGO_BIN_EXE_bogie")).args(["resume", "r"]).spawn().unwrap();
    until(|| {
        run.events("flow").iter().any(|event| event["outcome"]["value"] == "b")
            && !run.sh("grep -rl call_started ../bogie/runs/r/agents || true").is_empty()
    });
    bogie.kill().unwrap();
    run.wait(bogie);
    assert_eq!(run.resumed(&[]), json!(["a", "b"]));
    assert_eq!(run.requests().iter().filter(|request| request.prompt() == "b").count(), 2);
}

#[test]
fn only_a_failure_that_the_flow_ended_on_is_tried_again() {
    let run = flow(
        "await wf.agent('!'); await wf.agent('a'); await wf.exec('echo x >> log'); const last = await wf.exec('test -e fixed'); return last.ok || wf.stop('no');",
    );
    run.run_flow(SCRIPT, &[]).exits(3);
    run.put("fixed", "");
    run.bogie(&["resume", "r"]).exits(0).tells("`test -e fixed` is tried again");
    assert_eq!((run.resumed(&[]), run.text("log"), run.requests().len()), (json!(true), "x\n".into(), 2));

    let body = |tokens| {
        format!(
            "const work = await wf.budget({{ tokens: {tokens} }}, (wf) => wf.agent('x')); return work.value ?? wf.stop(work.reason);"
        )
    };
    let run = flow(&body(10));
    run.run_flow(SCRIPT, &[]).exits(3).tells("its budget leaves no room");
    run.put(SCRIPT, script(&body(1_000_000)));
    assert_eq!(run.resumed(&[]), "x");
}

/// A release that changed one of these would buy every stored step again.
#[test]
fn the_keys_of_steps_never_change() {
    let run = flow(
        "const options = { role: 'coder', model: 'compatible/m', check: 'true', timeout: '90s', maxTurns: 9, worktree: true };
         const session = wf.agentSession({ team: { name: 't', member: 'm' } });
         await wf.merge(await wf.agent('1', { ...options, schema: { type: 'integer' } }));
         await session.ask('a'); await session.ask('a'); await wf.flow('solo', { task: 'a' });
         await wf.exec('true', { timeout: 5 }); await wf.human('Well?', { options: ['yes'] });",
    );
    run.run_flow(SCRIPT, &[]).exits(5);
    let started = run.events("flow").into_iter().filter(|event| event["event"] == "started");
    let ids: Vec<_> = started.map(|event| event["step"].as_str().unwrap().to_owned()).collect();
    assert_eq!(
        ids.join(" "),
        "2bbc47524e14-0-0 b3c6ef6d9d48-0-0 88f7e11e60cf-0-0 b8aba1c83048-0-0 2237e8807bab-0-0 abbf67536b9f-0-0 bea670c99b37-0-0"
    );
}
