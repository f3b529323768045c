//! Lessons and benchmarks.

use serde_json::json;

use super::each;
use crate::scenario::{Scenario, says};

#[test]
fn lessons_are_added_found_and_forgotten_in_this_repository_alone() {
    let s = Scenario::new().file("../other/.keep", "");
    let served = s.serve(&[]);
    assert_eq!(served.get("/api/lessons").json(), json!([]));
    let theirs = s.bogie(&["reflections", "add", "Theirs.", "-C", "../other"]).exits(0).stdout;
    let add = |lesson| served.post("/api/lessons", lesson);
    let own = add(json!({"when": "Changing the schema", "advice": "Run regen.", "examples": ["A column"]}))
        .is(201)
        .json();
    assert_eq!(own["examples"], json!(["A column"]));
    add(json!({"advice": "Read the logs.", "global": true})).is(201);
    add(json!({"advice": "a".repeat(701)})).refused(400, "longer than 700 bytes");
    let advice = |query: &str| each(&served.get(&format!("/api/lessons{query}")).json(), "advice");
    assert_eq!(
        [advice(""), advice("?search=schemas")],
        [json!(["Read the logs.", "Run regen."]), json!(["Run regen."])]
    );
    says(&s.bogie(&["reflections", "list", "-C", "../other"]).stdout, "Read the logs.");

    served.send(&format!("DELETE /api/lessons/{}", theirs.trim()), "").refused(404, "no lesson");
    served.send(&format!("DELETE /api/lessons/{}", own["id"]), "").is(200);
    assert_eq!(advice(""), json!(["Read the logs."]));
}

#[test]
fn each_attempt_of_a_benchmark_leads_to_its_run() {
    let s = Scenario::new().benchmarked("typos-1");
    let report = s.bogie(&["bench", "report", "../example/typos", "--json"]).exits(0).json();
    s.sh("rm ../example/typos/solo/report.json");
    let served = s.serve(&["--bench", "../example/typos", "--bench", "../example/typos/solo"]);
    assert_eq!(served.get("/api/benchmarks").json(), json!([{"name": "typos"}, {"name": "solo"}]));
    let benchmark = served.get("/api/benchmarks/typos").json();
    assert_eq!((&benchmark["report"], s.has("../example/typos/solo/report.json")), (&report, false));
    assert_eq!(each(&benchmark["attempts"], "arm"), json!(["solo", "plan-execute", "review-loop"]));

    let path = format!("/api/runs/{}", benchmark["attempts"][1]["run"].as_str().unwrap());
    assert_eq!(served.get(&path).json()["flow"], "plan-execute");
    assert_eq!(
        served.get(&format!("{path}/diff")).body,
        s.text("../example/typos/plan-execute/instances/typos-1/1/patch.diff")
    );
    served.post(&format!("{path}/resume"), json!({})).refused(400, "can only be looked at");
    served.get("/api/runs/typos:solo:..:1").refused(404, "there is no attempt");
    served.get("/api/benchmarks/other").refused(404, "--bench adds one");
}

#[test]
fn a_search_finds_every_matching_lesson_and_its_words_are_whole() {
    let s = Scenario::new();
    let served = s.serve(&[]);
    for number in 0..44 {
        served.post("/api/lessons", json!({"advice": format!("Migrate the table t{number} first.")})).is(201);
    }
    for advice in ["use basic authentication/authorization first", "Do it as it was."] {
        assert_eq!(served.post("/api/lessons", json!({"advice": advice})).json()["advice"], advice);
    }
    let count =
        |search| served.get(&format!("/api/lessons?search={search}")).json().as_array().unwrap().len();
    assert_eq!([count("tables"), count("%22as+it+was%22"), count("zebra")], [44, 1, 0]);
}

#[test]
fn an_attempt_is_headed_by_its_grade_and_a_live_one_is_running() {
    let s = Scenario::new().benchmarked("typos-1,typos-5,typos-13");
    let served = s.serve(&["--bench", "../example/typos"]);
    let attempts = served.get("/api/benchmarks/typos").json()["attempts"].take();
    let failed =
        attempts.as_array().unwrap().iter().find(|attempt| attempt["result"] == "unresolved").unwrap();
    let page = || served.get(&format!("/pages/runs/{}", failed["run"].as_str().unwrap())).is(200).body;
    for words in ["</h1><span class=\"status bad\">unresolved", "did not pass", "The tests' log"] {
        says(&page(), words);
    }

    // An attempt at work has no result yet, and its agent holds the lock of its journal.
    let [arm, instance] = ["arm", "instance_id"].map(|field| failed[field].as_str().unwrap());
    let folder = format!("../example/typos/{arm}/instances/{instance}/1");
    let journal = s.sh(&format!("rm {folder}/result.json; ls {folder}/agent/home/runs/*/journal.jsonl"));
    let journal = std::fs::File::open(s.path(journal.trim())).unwrap();
    journal.lock().unwrap();
    says(&page(), "</h1><span class=\"status live\">running");
    says(&served.get("/pages/benchmarks").body, "<span class=\"status live\">running");
    drop(journal);
    says(&page(), ">interrupted<");
}
