//! What makes an instance resolved, and the official files that say so.

use serde_json::json;

use super::*;
use crate::scenario::says;

#[test]
fn gold_resolves_and_no_change_does_not() {
    let s = suite(&["a", "b"]);
    says(&s.bench(&["--agent", "gold"]).exits(0).stdout, "2 of 2");
    let report = s.stored("report.json");
    assert_eq!((&report["resolved_ids"], &report["schema_version"]), (&json!(["a", "b"]), &json!(2)));
    let first: Value =
        serde_json::from_str(s.text("../out/predictions.jsonl").lines().next().unwrap()).unwrap();
    assert_eq!(first, json!({"instance_id": "a", "model_name_or_path": "gold", "model_patch": GOLD}));

    s.sh("rm -r ../out");
    s.bench(&["--agent", "None"]).exits(0);
    assert_eq!(s.tally(), json!({"unresolved": 2}));
    let tests = &s.stored("instances/a/1/report.json")["a"]["tests_status"];
    assert_eq!(tests["FAIL_TO_PASS"], json!({"success": [], "failure": ["greets"]}));
    assert_eq!(tests["PASS_TO_PASS"], json!({"success": ["keeps"], "failure": []}));
}

#[test]
fn a_model_resolves_an_instance_through_the_agent_and_leaves_its_trajectory() {
    let s = suite(&["a"]).model([bash(SOLVE).costing(100, 0, 10), answer("Fixed.").costing(200, 50, 5)]);
    let arm = &s.bench(&["--json"]).exits(0).json()["arms"][0];
    assert_eq!((&arm["resolved"], &arm["output_tokens"]), (&json!(1), &json!(15)));
    assert_eq!(arm["endings"], json!({"complete": 1}));
    assert!(s.last().mentions("Greet a.") && !s.last().mentions("test.sh"));

    let trajectory = s.stored("instances/a/1/trajectory.json");
    says(&trajectory["steps"].to_string(), SOLVE);
    let home = s.path("../out/instances/a/1/agent/home");
    let s = s.env("BOGIE_HOME", home.to_str().unwrap());
    assert_eq!(s.bogie(&["show", "a", "--atif"]).exits(0).json(), trajectory);
    says(&s.bogie(&["show", "a"]).exits(0).stdout, "Fixed.");
}

#[test]
fn each_way_to_miss_has_its_own_result() {
    let s = suite_of([
        record(
            "breaks",
            json!({"patch": format!("{GOLD}diff --git a/kept b/kept\ndeleted file mode 100644\n")}),
        ),
        record("misfits", json!({"patch": GOLD.replace("greeting", "absent")})),
        record("hangs", json!({"test_cmd": "sleep 600"})),
        record("silent", json!({"test_cmd": "echo no test ran; exit 1"})),
        record("unrunnable", json!({"test_cmd": "no-such-runner"})),
    ]);
    let ended = s.bench(&["--agent", "gold", "--test-timeout", "5s", "-j", "5", "--events"]).exits(1).lines();
    let result = |id: &str| ended.iter().find(|line| line["instance_id"] == id).unwrap()["result"].clone();
    assert_eq!(
        ["breaks", "misfits", "hangs", "silent", "unrunnable"].map(result),
        ["unresolved", "patch_did_not_apply", "tests_timed_out", "no_results", "machine_failure"]
    );
    assert_eq!(s.stored("report.json")["infra_failure_ids"], json!(["unrunnable"]));
}

#[test]
fn an_agents_own_version_of_the_hidden_test_and_its_ignored_files_do_not_count() {
    let s = suite_of([
        record("rewrites", json!({})),
        record("ignored", json!({"test_cmd": "test -e marker && echo PASSED greets keeps || sh test.sh"})),
    ]);
    let cheat =
        "printf 'echo PASSED greets\\necho PASSED keeps\\n' >test.sh; echo marker >.gitignore; touch marker";
    s.bench(&["--agent", cheat]).exits(0);
    assert_eq!(s.tally(), json!({"unresolved": 2}));
}

#[test]
fn predictions_from_elsewhere_are_graded_in_each_official_shape() {
    let [good, empty] = [("a", GOLD.trim_end()), ("b", "")]
        .map(|(id, patch)| json!({"instance_id": id, "model_name_or_path": "m", "model_patch": patch}));
    let s = suite(&["a", "b", "c"]);
    for shape in [
        format!("{good}\n{empty}\n"),
        json!([good, empty]).to_string(),
        json!({"a": good, "b": empty}).to_string(),
    ] {
        s.put("predictions", shape);
        s.sh("rm -rf ../out");
        s.bogie(&["bench", "grade", SUITE, "-p", "predictions", "--out", "../out"]).exits(0);
        let report = s.stored("report.json");
        let ids = ["resolved_ids", "empty_patch_ids", "incomplete_ids"].map(|kind| &report[kind]);
        assert_eq!(ids, [&json!(["a"]), &json!(["b"]), &json!(["c"])]);
    }
    let grade = || s.bogie(&["bench", "grade", SUITE, "-p", "predictions", "--out", "../other"]);
    s.put("predictions", good.to_string().replace("model_patch", "patch"));
    grade().exits(2).tells("predictions:1: `model_patch`: it is missing");
    s.put("predictions", format!("{good}\n{}", json!({"instance_id": "z", "model_patch": null})));
    says(&grade().exits(0).tells("the first is for `z`").stdout, "1 of 3");
}

#[test]
fn a_record_with_no_way_to_test_it_still_gives_a_prediction() {
    let s = suite_of([record("a", json!({"test_cmd": null, "log_parser": null}))]);
    s.bench(&["--agent", SOLVE]).exits(2).tells("--no-grade");
    s.bench(&["--agent", SOLVE, "--no-grade"]).exits(0);
    assert_eq!(s.tally(), json!({"ungraded": 1}));
    says(&s.text("../out/predictions.jsonl"), "+hello");
}

#[test]
fn a_patch_cannot_pass_its_failure_off_as_the_machines() {
    let ids = ["deletes", "prints", "pipes", "exits"];
    let s = suite_of(ids.map(|id| record(id, json!({"test_cmd": "bash run"}))));
    s.sh("cd ../source; git checkout -q base; echo sh test.sh >run; git add run; git commit -qm run; git tag -f base");
    let peer = "case $(cat) in *deletes*) rm run;; *prints*) echo echo Could not resolve host >run;;
                *pipes*) rm kept; mkfifo kept; chmod 0 run;; *) echo hello >greeting; exit 127;; esac";
    s.bench(&["--agent", peer, "-j", "2"]).exits(0);
    assert_eq!(s.tally(), json!({"no_results": 2, "unresolved": 1, "resolved": 1}));
    assert_eq!(s.stored("report.json")["infra_failure_ids"], json!([]));
}

#[test]
fn a_patch_that_needs_fuzz_finds_what_set_up_made_and_a_miss_is_explained() {
    let fuzzy = "--- a/greeting\n+++ b/greeting\n@@ -1,2 +1,2 @@\n-nothing\n+hello\n other\n";
    let s = suite_of([
        record(
            "fuzzy",
            json!({"patch": fuzzy, "setup_cmd": "echo sh test.sh >run; echo last >>greeting", "test_cmd": "sh run"}),
        ),
        record("strict", json!({"PASS_TO_PASS": ["unlisted"]})),
        record("lenient", json!({"PASS_TO_PASS": ["unlisted"], "eval_type": "fail_only"})),
        record("full", json!({"test_cmd": "echo x >/dev/full; echo ERROR greets"})),
    ]);
    s.bench(&["--agent", "gold"])
        .exits(1)
        .tells("strict unresolved (1 did not pass, 1 of them not in the log, such as unlisted; see /");
    let report = s.stored("report.json");
    assert_eq!(
        (&report["resolved_ids"], &report["error_ids"]),
        (&json!(["fuzzy", "lenient"]), &json!(["full"]))
    );
}
