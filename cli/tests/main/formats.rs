//! What the first version of each format stored must always open. Never regenerate these inputs.

use serde_json::json;

use crate::scenario::{Scenario, says};
use crate::server::*;

#[test]
fn a_run_of_version_1_can_be_shown_resumed_and_undone() {
    let s = Scenario::on(Wire::Messages).file("d/AGENTS.md", "Inner rule.\n").model([answer("Still here.")]);
    let root = s.path("../").canonicalize().unwrap();
    s.put(
        "../bogie/runs/r/journal.jsonl",
        include_str!("journal-1.jsonl").replace("/ROOT", root.to_str().unwrap()),
    );
    s.sh("export GIT_DIR=../bogie/checkpoints-v1.git; git init -q --bare
          for text in old new; do echo $text >a; git --work-tree . add -A; git write-tree; done");
    assert_eq!(
        s.bogie(&["show", "r", "--events"]).exits(0).lines().len(),
        include_str!("journal-1.jsonl").lines().count()
    );
    let resume = ["resume", "r", "more", "--model", &s.model, "--base-url", &s.url(), "--json"];
    let summary = s.bogie(&resume).exits(0).json();
    assert_eq!((&summary["turns"], &summary["changed_files"]), (&json!(4), &json!(["a"])));
    assert_eq!(s.last().tools(), ["read", "write", "edit", "task", "more_tools"]);
    says(&s.last().results()[0], "Inner rule.");
    s.bogie(&["undo", "r"]).exits(0);
    assert_eq!(s.text("a"), "old\n");
}

#[test]
fn trust_of_version_1_still_holds() {
    let s = Scenario::new().file(".bogie/config.toml", "sandbox.enabled = false");
    s.sh(r#"sum() { sha256sum | cut -c 1-64; }; mkdir -p ../bogie/trust
            content=$(printf '["%s","sandbox.enabled = false"]' $PWD/.bogie/config.toml | sum)
            printf '{"format":1,"root":"%s","sha256":"%s"}' $PWD $content >../bogie/trust/$(printf $PWD | sum).json"#);
    assert_eq!(s.bogie(&["rails", "--json"]).exits(0).json()["sandbox"], "off");
}
