//! Starting, steering, answering, stopping and resuming.

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::json;

use super::{HOLD, HOSTILE, each, obedient};
use crate::scenario::{Scenario, says, until};
use crate::server::{answer, bash, http_with};

#[test]
fn a_run_outlives_the_server_that_started_it() {
    let s = obedient("");
    let mut served = s.serve(&[]);
    let run = served.post("/api/runs", json!({"task": format!("$ {HOLD} | survived")})).is(201).json();
    until(|| s.has("held"));
    killpg(Pid::from_raw(served.process.id() as i32), Signal::SIGINT).unwrap();
    assert!(served.process.wait().unwrap().success());
    s.put("go", "");
    assert_eq!(s.serve(&[]).when(run["id"].as_str().unwrap(), "complete")["result"], "survived");
}

#[test]
fn a_run_from_a_terminal_is_steered_stopped_and_resumed() {
    let s = obedient("");
    let (served, terminal) = (s.serve(&[]), s.spawn(&["run", &format!("$ {HOLD}"), "--id", "r"]));
    until(|| s.has("held"));
    served.post("/api/runs/r/resume", json!({})).refused(409, "still running");
    served.post("/api/runs/r/tell", json!({"message": " "})).refused(400, "empty");
    served.post("/api/runs/r/tell", json!({"message": "$ touch later; sleep 600", "after": true})).is(200);
    served.post("/api/runs/r/tell", json!({"message": "steered"})).is(200);
    s.put("go", "");
    until(|| s.has("later"));
    assert_eq!(s.requests()[1].prompt(), "steered");

    assert_eq!(served.post("/api/runs/r/stop", json!({})).json()["status"], "cancelled");
    s.wait(terminal).exits(130);
    served.post("/api/runs/r/stop", json!({})).refused(409, "not running");
    served.post("/api/runs/r/tell", json!({"message": "late"})).refused(409, "not running");
    served.post("/api/runs/r/resume", json!({"message": "--json $(again)"})).is(200);
    assert_eq!(served.when("r", "complete")["result"], "--json $(again)");
}

#[test]
fn each_setting_reaches_the_run_as_one_value() {
    let s = obedient("[models.'compatible/other']\nprice = { input = 1.0, output = 1.0 }");
    let s = s.file("inner/a b", "").committed();
    let served = s.serve(&[]);
    let settings = json!({
        "model": "compatible/other", "base_url": s.url() + "/", "role": "tester", "check": ["false", "true --x"],
        "goal": "-all is well", "max_turns": 1, "max_tokens": 900_000, "max_cost": 2.5, "max_attempts": 7,
        "max_agents": 3, "timeout": "1h",
    });
    let mut start =
        json!({"task": "$ true", "id": "r", "workspace": "inner", "worktree": true, "settings": settings});
    start["settings"]["protect"] = json!(["a b"]);
    served.post("/api/runs", start.clone()).is(201);
    let run = served.when("r", "exhausted");
    assert!(
        run["origin"] == json!(s.path("inner"))
            && run["workspace"].as_str().unwrap().ends_with("/main/inner"),
        "{run}"
    );
    let stored = &s.events("opened")[0]["settings"];
    settings.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(stored[name], *value, "{name}"));
    assert_eq!(stored["sandbox"]["protect"], json!(["a b"]));

    served.post("/api/runs", start).refused(409, "there is already a run `r`");
    served.post("/api/runs/r/resume", json!({"settings": {"max_turns": 2}})).is(200);
    assert_eq!(served.when("r", "exhausted")["turns"], 2);
}

#[test]
fn a_gate_is_sent_back_accepted_or_rejected_and_never_by_a_stale_answer() {
    let graph = "nodes:\n  plan: { agent: '${input.task}' }\n  ok: { gate: 'Right? ${plan}', revises: plan }";
    let s = obedient("").file(".bogie/flows/gated.yaml", graph);
    let served = s.serve(&[]);
    let question = |id| served.when(id, "waiting")["open_questions"][0].take();
    served.post("/api/runs", json!({"flow": "gated", "input": {"task": "first"}, "id": "r"})).is(201);
    let (first, answer) = (question("r"), |body| served.post("/api/runs/r/answer", body));
    assert_eq!([&first["text"], &first["gate"]], [&json!("Right? first"), &json!(true)]);
    served.post("/api/runs/r/tell", json!({"message": "a"})).refused(409, "of a flow");
    answer(json!({"choice": "acept"})).refused(400, "accept, reject or revise");
    answer(json!({"choice": "revise"})).refused(400, "say what to revise");
    answer(json!({"choice": "accept", "text": "but shorter"})).refused(400, "takes no comments");
    answer(json!({"key": first["key"], "choice": "revise", "text": "no"})).is(200);

    let second = question("r");
    assert!(s.last().prompt().ends_with("no"), "{}", s.last().prompt());
    answer(json!({"key": first["key"], "choice": "accept"})).refused(409, "has been answered");
    let run = answer(json!({"key": second["key"], "choice": "accept", "resume": false})).json();
    assert_eq!([&run["status"], &run["open_questions"]], [&json!("waiting"), &json!([])]);
    answer(json!({"choice": "accept"})).refused(409, "no open question");
    s.bogie(&["resume", "r"]).exits(0);

    served.post("/api/runs", json!({"flow": "gated", "args": ["other", "words"], "id": "no"})).is(201);
    assert_eq!(question("no")["text"], "Right? other words");
    served.post("/api/runs/no/answer", json!({"choice": "reject", "text": "too costly"})).is(200);
    says(served.when("no", "blocked")["reason"].as_str().unwrap(), "too costly");
    says(&served.get("/pages/runs/no").body, ">rejected<");
    says(&served.get("/pages/runs/r").body, ">sent back<");
}

#[test]
fn a_flow_goes_on_once_its_last_question_has_a_fitting_answer() {
    let flow = "export default { id: () => 'own', run: (wf) => Promise.all([
        wf.human('Which?', { options: ['red', 'blue'] }), wf.human('How many?', { schema: { type: 'integer' } })]) }";
    let s = obedient("").file(".bogie/flows/asks.js", flow);
    let served = s.serve(&[]);
    assert_eq!(served.post("/api/runs", json!({"flow": "asks"})).json()["id"], "own");
    assert_eq!(
        each(&served.when("own", "waiting")["open_questions"], "text"),
        json!(["Which?", "How many?"])
    );
    let answer = |body| served.post("/api/runs/own/answer", body);
    answer(json!({"choice": "green"})).refused(400, "not an answer to this question");
    assert_eq!(answer(json!({"choice": "blue"})).json()["status"], "waiting");
    answer(json!({"text": "a dozen"})).refused(400, "must fit");
    answer(json!({"text": "12"})).is(200);
    assert_eq!(served.when("own", "complete")["result"], json!(["blue", 12]));
}

#[test]
fn a_policys_question_shows_the_exact_command_and_holds_for_one_call() {
    let s = obedient("[[policy.rules]]\ndecision = 'ask'\ncommand = 'touch'");
    let served = s.serve(&[]);
    s.bogie(&["run", "$ touch a | $ touch b", "--id", "r"]).exits(5);
    says(&served.get("/pages/questions").body, "<pre class=\"command\">touch a</pre>");
    served.post("/api/runs/r/answer", json!({"choice": "yes"})).is(200);
    until(|| served.when("r", "waiting")["turns"] == 2);
    served.post("/api/runs/r/answer", json!({"choice": "no", "text": "not b"})).is(200);
    served.when("r", "complete");
    assert_eq!([s.has("a"), s.has("b")], [true, false]);
    says(&s.last().results()[1], "declined this call: no: not b");
}

#[test]
fn a_flow_that_reads_its_own_words_takes_no_input() {
    let s = obedient("").file(
        ".bogie/flows/own.js",
        "export default { prepare: (given) => given.argv, run: (_, args) => args };",
    );
    let served = s.serve(&[]);
    served.post("/api/runs", json!({"flow": "own", "input": {"a": 1}})).refused(400, "give `args`");
    served.post("/api/runs", json!({"flow": "own", "args": ["a"], "id": "r"})).is(201);
    assert_eq!(served.when("r", "complete")["result"], json!(["a"]));
}

#[test]
fn an_approval_shows_all_of_a_long_command_and_a_fence_sets_no_class() {
    let command = format!("echo {0} MIDDLE {0}", "x".repeat(40_000));
    let s = Scenario::new().model([answer("```x\tunseen\ncode\n```").and(bash(&command))]);
    let s = s.configured("[[policy.rules]]\ndecision = 'ask'\ncommand = 'echo'");
    s.run(&[]).exits(5);
    let served = s.serve(&[]);
    says(&served.get("/pages/questions").body, "MIDDLE");
    says(&served.get("/pages/runs/r").body, "<pre><code>code");
    served.post("/api/runs/r/answer", json!({"choice": "no", "resume": false})).is(200);
    assert_eq!(each(&served.get("/api/runs/r/decisions").json(), "decision"), json!(["ask", "deny"]));
}

#[test]
fn a_pause_is_on_the_list_and_the_page_of_its_run() {
    let s = Scenario::new().model([http_with(429, "retry-after: 600", HOSTILE)]);
    let (bogie, served) = (s.start(&[]), s.serve(&[]));
    until(|| served.get("/pages/runs").body.contains("Paused until"));
    let page = served.get("/pages/runs/r").is(200).body;
    says(&page, "Paused until");
    assert!(!page.contains("<img"));
    s.bogie(&["stop", "r"]).exits(0);
    s.wait(bogie).exits(130);
}

#[test]
fn a_tilde_in_a_typed_path_is_the_home_folder() {
    let s = obedient("").file("../home/work/shop/BACKLOG.md", "- [ ] Oil the hinges");
    s.sh("cd ~/work/shop; git init -q; git add -A; git commit -qm first");
    let (served, shop) = (s.serve(&[]), json!(s.path("../home/work/shop")));
    assert_eq!(
        served.post("/api/runs", json!({"task": "a", "workspace": " ~/work/shop "})).json()["origin"],
        shop
    );
    let backlog = json!({"source": "~/work/shop/BACKLOG.md", "workspace": "~/work/shop", "settings": {"timeout": "1h"}});
    served.post("/api/backlogs", backlog).is(201);
    until(|| served.get("/api/runs?status=running").json() == json!([]));
    assert_eq!(each(&served.get("/api/runs").json(), "origin"), json!([shop, shop]));
}

#[test]
fn a_graph_with_no_input_gets_its_whole_task() {
    let graph = "nodes: { a: { constant: ['${input.task}', '${input.copies}'] } }";
    let s = obedient("").file(".bogie/flows/bare.yaml", graph);
    let served = s.serve(&[]);
    says(&served.get("/pages/flows/bare").body, "name=\"input.task\"");
    let args = ["Add the flag", "--verbose", "to the parser", "--copies", "2"];
    served.post("/api/runs", json!({"flow": "bare", "args": args, "id": "r"})).is(201);
    assert_eq!(served.when("r", "complete")["result"], json!(["Add the flag --verbose to the parser", "2"]));
}
