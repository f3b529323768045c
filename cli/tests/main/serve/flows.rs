//! Listing, checking, importing and editing flows.

use serde_json::json;

use super::each;
use crate::scenario::{Scenario, says};

const GRAPH: &str = "group: Mine\nnodes:\n  a: { agent: one }\n  b: { gate: '${a}', revises: a }\n";

#[test]
fn an_import_never_overwrites_and_an_export_gives_it_back() {
    let s = Scenario::new().file("inner/.keep", "").file("../bogie/flows/personal.yaml", GRAPH);
    let served = s.serve(&["-C", "inner"]);
    let import =
        |file: &str, source: &str| served.post("/api/flows", json!({"file": file, "source": source}));
    let flow = import("mine.yaml", &format!("\u{feff}{}", GRAPH.replace('\n', "\r\n"))).is(201).json();
    assert_eq!(
        [each(&flow["nodes"], "needs"), each(&flow["nodes"], "revises")],
        [json!([[], [0]]), json!([null, 0])]
    );
    says(&s.bogie(&["flow", "list", "-C", "inner"]).stdout, "mine");

    let other = "{\"nodes\": {\"c\": {\"constant\": 1}}}";
    for (file, status, words) in [
        ("mine.yaml", 409, "exists already"),
        ("MINE.json", 409, "exists already"),
        ("personal.yaml", 409, "exists already"),
        ("solo.yaml", 409, "built in"),
        ("../up.yaml", 400, "a flow's name is"),
        ("a.yaml/../../b.yaml", 400, "its name and then"),
        ("a.txt", 400, "its name and then"),
    ] {
        import(file, other).refused(status, words);
    }
    import("big.yaml", &"#".repeat(300_000)).refused(400, "larger than 256 KiB");
    import("bad.yaml", "nodes: { a: { agent: '${b}' } }").refused(400, "was not saved");
    assert_eq!(s.sh("find inner -type f | sort"), "inner/.bogie/flows/mine.yaml\ninner/.keep\n");
    let export = served.get("/api/flows/mine/file").is(200);
    assert_eq!([export.body, s.text("inner/.bogie/flows/mine.yaml")], [GRAPH; 2]);
    says(&export.head, "filename=\"mine.yaml\"");
}

#[test]
fn a_broken_flow_is_listed_and_mended_but_not_over_an_edit_from_elsewhere() {
    let s = Scenario::new().file(".bogie/flows/mine.yaml", "nodes: [");
    let served = s.serve(&[]);
    let broken = served.get("/api/flows").json().as_array().unwrap().last().unwrap().clone();
    assert!(broken["name"] == "mine" && broken["problems"][0].is_string(), "{broken}");
    let save = |name: &str, revision| {
        served.send(&format!("PUT /api/flows/{name}"), json!({"source": GRAPH, "revision": revision}))
    };
    let mended = save("mine", &broken["revision"]).json();
    assert_eq!((s.text(".bogie/flows/mine.yaml"), &mended["group"]), (GRAPH.into(), &json!("Mine")));

    s.put(".bogie/flows/mine.yaml", "# theirs");
    save("mine", &mended["revision"]).refused(409, "has changed since you opened it");
    save("gone", &mended["revision"]).refused(404, "there is no flow");
    save("solo", &mended["revision"]).refused(409, "built in");
    assert_eq!(s.text(".bogie/flows/mine.yaml"), "# theirs");
}

#[test]
fn a_check_lists_every_problem_and_still_gives_the_nodes() {
    let s = Scenario::new();
    let served = s.serve(&[]);
    let check = |file: &str, source: &str| {
        served.post("/api/flow-checks", json!({"file": file, "source": source})).json()
    };
    let flow = check("a.yaml", "nodes:\n  a: { agent: '${b}', role: codr }\n  b: { command: 'echo ${a}' }");
    assert_eq!(each(&flow["nodes"], "kind"), json!(["agent", "command"]));
    says(&flow["problems"].to_string(), "did you mean `coder`?");
    assert_eq!(flow["problems"].as_array().unwrap().len(), 2, "{flow}");
    says(check("a.ts", "\nexport default {").to_string().as_str(), "line 2");
    assert!(!s.has(".bogie"));
}

#[test]
fn a_script_is_drawn_from_a_rehearsal_with_its_parallel_steps_side_by_side() {
    let flow = "export default { async run(wf) {
        await wf.parallel(['a', 'b'].map((label) => () => wf.agent('work', { label })));
        await wf.exec('touch ran', { label: 'c' });
    } }";
    let s = Scenario::new().file(".bogie/flows/fan.js", flow);
    says(&s.serve(&[]).get("/pages/flows/fan").body, "agent a. agent b. exec c, after a and b.");
    assert!(!s.has("ran"));
}

#[test]
fn an_export_holds_every_file_that_the_flow_needs() {
    let s = Scenario::new()
        .file(".bogie/flows/outer.yaml", "nodes: { a: { flow: inner } }")
        .file(
            ".bogie/flows/inner.ts",
            "import { word } from './_lib.ts'; export default { run: () => word };",
        )
        .file(".bogie/flows/_lib.ts", "export { word } from './parts/word.js';")
        .file(".bogie/flows/parts/word.ts", "export const word: string = 'whole';")
        .file(".bogie/flows/other.yaml", GRAPH);
    let served = s.serve(&[]);
    says(&served.get("/pages/flows/inner").body, "/api/flows/inner/archive");
    says(&served.get("/pages/flows/other").body, "/api/flows/other/file");
    s.put("../outer.tar", served.get("/api/flows/outer/archive").is(200).body);
    let unpacked = s.sh("rm -r .bogie/flows/*; tar -xvf ../outer.tar -C .bogie/flows");
    assert_eq!(unpacked, "_lib.ts\ninner.ts\nouter.yaml\nparts/word.ts\n");
    says(&s.bogie(&["flow", "test", "outer"]).exits(0).stdout, "whole");
}
