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
