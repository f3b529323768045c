//! What is shown of a run.

use serde_json::json;

use super::{HOSTILE, assert_inert, each, obedient};
use crate::scenario::{Scenario, says};
use crate::server::*;

#[test]
fn a_transcript_pairs_calls_with_results_and_shows_reasoning_without_its_signature() {
    for wire in WIRES {
        let both = answer("Looking.").and(bash("echo one")).and(read("missing")).thinking("I wonder.");
        let s = Scenario::on(wire).model([both.costing(100, 0, 10), answer("done").costing(150, 100, 5)]);
        s.run(&[]).exits(0);
        let served = s.serve(&[]);
        let mut entries = served.get("/api/runs/r/transcript").json();
        assert_eq!(entries.as_array_mut().unwrap().remove(1)["text"], "I wonder.", "{wire:?}");
        assert_eq!(
            each(&entries, "type"),
            json!(["user", "reply", "call", "call", "reply", "ended"]),
            "{wire:?}"
        );
        assert_eq!([&entries[2]["output"], &entries[3]["error"]], [&json!("one"), &json!(true)]);
        assert_eq!(each(&served.get("/api/runs/r/transcript?from=1&limit=2").json(), "index"), json!([1, 2]));
        let usage = served.get("/api/runs/r/usage").json();
        assert_eq!(
            [each(&usage, "context_tokens"), each(&usage, "tokens")],
            [json!([100, 150]), json!([110, 265])]
        );
    }
}

#[test]
fn the_list_is_that_of_the_command_and_names_a_run_that_it_cannot_read() {
    let s = obedient("");
    s.bogie(&["run", "Mend the Parser", "--id", "a"]).exits(0);
    s.bogie(&["run", "$ true", "--id", "b", "--max-turns", "1"]).exits(4);
    s.put(
        "../bogie/runs/new/journal.jsonl",
        s.text("../bogie/runs/a/journal.jsonl").replace("\"format\":1", "\"format\":9"),
    );
    let served = s.serve(&[]);
    let mut listed = served.get("/api/runs").json();
    listed.as_array_mut().unwrap().iter_mut().for_each(|run| {
        run.as_object_mut()
            .unwrap()
            .retain(|field, _| !["open_questions", "address", "attention"].contains(&&**field))
    });
    assert_eq!(listed, s.bogie(&["runs", "--json"]).json());
    let ids = |query| each(&served.get(&format!("/api/runs?{query}")).json(), "id");
    assert_eq!([ids("status=exhausted"), ids("search=the+parser")], [json!(["b"]), json!(["a"])]);
    says(&served.get("/pages/runs").body, "new cannot be read");
    served.get("/api/runs/new").refused(400, "upgrade Bogie");

    assert_eq!(served.get("/api/runs/a").json()["task"], "Mend the Parser");
    std::fs::remove_dir_all(s.path("../bogie/runs/a")).unwrap();
    s.bogie(&["run", "Another task under the same name", "--id", "a"]).exits(0);
    assert_eq!(served.get("/api/runs/a").json()["task"], "Another task under the same name");
    assert_eq!(ids("search=another"), json!(["a"]));
}

#[test]
fn a_flow_shows_its_steps_and_what_its_agents_were_told() {
    let flow = "export default { async run(wf) {
        wf.phase('build');
        await wf.agent('$ rm -r old | $ echo BAD > a.py', { label: 'coder' });
        await wf.exec('exit 3');
    } }";
    let s = obedient("[diagnostics]\nwait = '4m'\n[[policy.rules]]\ndecision = 'deny'\ncommand = 'rm'");
    let s = s.file("../flow.js", flow).with_language_server();
    s.run_flow("../flow.js", &[]).exits(0);
    let served = s.serve(&[]);
    let steps = served.get("/api/runs/r/steps").json();
    let glance = ["phase", "label", "status", "turns"].map(|field| each(&steps, field));
    assert_eq!(
        json!(glance),
        json!([["build", "build"], ["coder", "exit 3"], ["complete", "failed"], [3, 0]])
    );

    let agent = format!("r/{}", steps[0]["id"].as_str().unwrap());
    let diagnostics = &served.get("/api/runs/r/diagnostics").json()[0];
    assert_eq!([&diagnostics["run"], &diagnostics["agent"]], [&json!(agent), &json!("build / coder")]);
    says(diagnostics["text"].as_str().unwrap(), "a.py:1:1: error: BAD");
    let decisions = served.get("/api/runs/r/decisions").json();
    let denied = decisions.as_array().unwrap().iter().find(|ruling| ruling["decision"] == "deny").unwrap();
    says(denied["request"]["arguments"].as_str().unwrap(), "rm -r old");

    let path = format!("/api/runs/{}", agent.replace('/', "%2F"));
    assert_eq!(served.get(&path).json()["turns"], 3);
    served.post(&format!("{path}/resume"), json!({})).refused(400, "can only be looked at");
    assert_eq!(served.get("/api/runs/r").json()["changed_files"], json!(["a.py"]));
    assert_eq!(served.get("/api/runs/r/diff").body, s.bogie(&["diff", "r"]).stdout);
    let usage = (served.get("/api/runs/r/usage").json(), served.get("/api/runs/r").json()["usage"].take());
    assert_eq!(usage.0[2]["tokens"], usage.1["input_tokens"].as_u64().unwrap() + 30);
}

#[test]
fn a_subagent_is_a_step_with_its_own_ending() {
    let s = Scenario::new().model([
        call("task", json!({"prompt": "Look.", "role": "explorer"})),
        answer("seen"),
        answer("done"),
    ]);
    s.run(&["--with", "task"]).exits(0);
    let steps = s.serve(&[]).get("/api/runs/r/steps").json();
    assert_eq!(
        [each(&steps, "label"), each(&steps, "status")],
        [json!(["explorer: Look."]), json!(["complete"])]
    );
}

#[test]
fn a_long_transcript_comes_a_page_at_a_time() {
    let mut turn = 0;
    let s = Scenario::new().model_by(move |_| {
        turn += 1;
        if turn <= 150 {
            answer(&format!("Step {turn}.")).and(read(&format!("file-{turn}")))
        } else {
            answer("done")
        }
    });
    s.run(&["--without", "stall"]).exits(0);
    let served = s.serve(&[]);
    let shows = |query: &str| {
        let page = served.get(&format!("/pages/runs/r?{query}")).is(200).body;
        [1, 40, 150].map(|turn| page.contains(&format!("Step {turn}.")))
    };
    assert_eq!([shows(""), shows("from=0")], [[false, false, true], [true, true, false]]);
    assert_eq!([shows("turn=40"), shows("search=STEP+40")], [[false, true, false]; 2]);
    assert_eq!(shows(&format!("from={}", usize::MAX)), shows(""));
}

#[test]
fn markup_and_escapes_stay_text_on_every_page() {
    let flow = format!(
        "export default {{ meta: {{ description: {0}, group: {0} }}, async run(wf) {{
            wf.phase({0}); wf.log({0}); await wf.agent({0}, {{ label: {0} }}); await wf.human({0}, {{ options: [{0}] }});
        }} }}",
        json!(HOSTILE)
    );
    let script =
        [answer(HOSTILE).and(write("<script>.py", HOSTILE)).and(bash("cat *.py; false")), answer(HOSTILE)];
    let s = Scenario::new().file(".bogie/flows/odd.js", flow).model(script).configured("");
    s.run_flow("odd", &["--", HOSTILE]).exits(5);
    s.bogie(&["reflections", "add", HOSTILE]).exits(0);
    let served = s.serve(&[]);
    let agent = format!("runs/r%2F{}", served.get("/api/runs/r/steps").json()[0]["id"].as_str().unwrap());
    let pages = [
        "runs",
        "runs/r",
        "runs/r?tab=transcript",
        "runs/r?tab=changes",
        &agent,
        "questions",
        "flows",
        "lessons",
    ];
    for page in pages.into_iter().chain(["flows/odd"]) {
        // An answer is sent back exactly as the flow gave it, and is not shown.
        let hidden = format!("value=\"{}\"", HOSTILE.replace('<', "&lt;").replace('>', "&gt;"));
        assert_inert(&served.get(&format!("/pages/{page}")).is(200).body.replace(&hidden, ""));
    }
    assert!(!served.get("/pages/editor?flow=odd").is(200).body.contains("<script"));
    assert_inert(&s.bogie(&["show", "r", "--html"]).exits(0).stdout);
}

#[test]
fn a_key_is_in_no_response() {
    const KEY: &str = "sk-test-0123456789abcdef";
    let s = obedient("").env("BOGIE_API_KEY", KEY).file("secret", KEY);
    let s = s.file(".bogie/flows/keyed.yaml", format!("nodes: {{ a: {{ constant: {KEY} }} }}"));
    s.bogie(&["run", &format!("$ cat secret; cp secret copy | {KEY}"), "--id", "r"]).exits(0);
    let served = s.serve(&[]);
    let paths = ["runs", "runs/r/transcript", "runs/r/diff", "runs/r/html", "flows", "flows/keyed/file"];
    for response in paths
        .map(|path| served.get(&format!("/api/{path}")))
        .into_iter()
        .chain([served.get(&format!("/api/runs/{KEY}"))])
    {
        assert!(response.body.contains("[redacted") && !response.body.contains(KEY), "{response:?}");
    }
    let flow = served.get("/api/flows/keyed").json();
    let edit = json!({"source": flow["source"], "revision": flow["revision"]});
    served.send("PUT /api/flows/keyed", edit).refused(409, "holds an API key");
}

#[test]
fn a_search_finds_words_as_the_page_shows_them() {
    let code = write("a.py", "print(\"return a\")\nreturn b\n");
    let s = Scenario::new().model([code, answer("It will return a value.")]);
    s.run(&[]).exits(0);
    let served = s.serve(&[]);
    let finds = |search: &str| {
        let page = served.get(&format!("/pages/runs/r?search={search}")).is(200).body;
        ["a.py", "It will"].map(|words| page.contains(words))
    };
    assert_eq!([finds("return+a"), finds("%22return+a%22")], [[true, true], [true, false]]);
    assert_eq!([finds("%22will+return%22"), finds("%22nothing%22")], [[false, true], [false, false]]);
}

#[test]
fn an_exhausted_run_shows_the_figure_of_its_limit_wherever_that_was_set() {
    let s = obedient("max_turns = 2");
    s.bogie(&["run", "$ true | $ ls", "--id", "turns"]).exits(4);
    s.bogie(&["run", "a", "--id", "tokens", "--max-tokens", "10"]).exits(4);
    s.bogie(&["run", "$ sleep 600", "--id", "time", "--timeout", "1s"]).exits(4);
    let served = s.serve(&[]);
    for (id, figure) in [("turns", "2 turns"), ("tokens", "10 tokens"), ("time", "1s")] {
        says(&served.get(&format!("/pages/runs/{id}")).body, &format!("That limit is <b>{figure}</b>"));
    }
}
