//! What any version of each format stored must always open. Never regenerate these inputs.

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

const LESSONS: &str = "../bogie/reflections.db";

#[test]
fn a_store_and_an_export_of_lessons_of_version_1_are_recalled() {
    let stored = Scenario::new().file(LESSONS, include_bytes!("lessons-1.db"));
    let imported = Scenario::new().file("../export", include_str!("lessons-1.jsonl"));
    imported.bogie(&["reflections", "import", "../export"]).exits(0);
    for s in [stored, imported] {
        let found = s.bogie(&["reflections", "search", "a column for the table", "--json"]).exits(0).json();
        assert_eq!(
            (&found[0]["advice"], &found[0]["created"]),
            (&json!("Run ./regen.sh first."), &json!(1_798_306_007_703_u64))
        );
        s.bogie(&["reflections", "add", "Another lesson."]).exits(0);
    }
}

#[test]
fn a_store_of_lessons_of_version_1_is_read_as_it_is_and_upgraded_whole_by_its_first_writers() {
    let s = Scenario::new().file(LESSONS, include_bytes!("lessons-1.db")).model([answer("Done.")]);
    let export = || s.bogie(&["reflections", "export"]).exits(0).stdout;
    s.bogie(&["run", "a column for the table", "--model", &s.model, "--base-url", &s.url()]).exits(0);
    assert!(s.last().mentions("./regen.sh"));
    assert_eq!(export(), include_str!("lessons-1.jsonl"));
    assert_eq!(std::fs::read(s.path(LESSONS)).unwrap(), include_bytes!("lessons-1.db"));

    s.sh(concat!(
        "seq 16 | xargs -P 16 -I N ",
        env!("CARGO_BIN_EXE_bogie"),
        " reflections add 'Fact N' --example N"
    ));
    assert!(export().starts_with(include_str!("lessons-1.jsonl")));
    assert_eq!(export().matches("examples").count(), 16);
    says(&s.bogie(&["reflections", "search", "a column for the table"]).stdout, "1  [recalled]");
}

#[test]
fn a_store_and_an_export_of_lessons_of_version_2_keep_their_examples() {
    let stored = Scenario::new().file(LESSONS, include_bytes!("lessons-2.db"));
    let imported = Scenario::new().file("../export", include_str!("lessons-2.jsonl"));
    imported.bogie(&["reflections", "import", "../export"]).exits(0);
    for s in [stored, imported] {
        assert_eq!(s.bogie(&["reflections", "export"]).exits(0).stdout, include_str!("lessons-2.jsonl"));
        says(&s.bogie(&["reflections", "search", "save a birthday"]).stdout, "1  [recalled]");
    }
}

#[test]
fn an_experiment_of_version_1_is_reported() {
    let s = Scenario::new();
    s.sh(concat!("cp -r ", env!("CARGO_MANIFEST_DIR"), "/tests/main/formats/bench-1 out"));
    let report = s.bogie(&["bench", "report", "out", "--json"]).exits(0).json();
    let (arms, solo) = (report["arms"].as_array().unwrap(), &report["arms"][0]);
    assert_eq!(
        (arms.len(), &solo["results"], &solo["endings"]),
        (3, &json!({"resolved": 1}), &json!({"complete": 1}))
    );
    assert_eq!(solo["input_tokens"], 2500);
    says(&s.text("out/solo/predictions.jsonl"), "+the");
}

#[test]
fn a_run_of_an_earlier_release_goes_on_from_a_suite_that_has_moved() {
    let s = Scenario::new();
    s.sh(concat!("cp -r ", env!("CARGO_MANIFEST_DIR"), "/tests/main/formats/bench-1/solo out"));
    s.sh(concat!(
        "TZ=UTC GIT_AUTHOR_DATE=@100000000 GIT_COMMITTER_DATE=@100000000 ",
        env!("CARGO_MANIFEST_DIR"),
        "/../examples/bench/prepare moved"
    ));
    s.sh(r#"sed -i "s|/ROOT|$PWD/moved|; s|0\.1\.0|0.0.1|" out/manifest.json"#);
    let report = s.bogie(&["bench", "run", "out/manifest.json", "--out", "out", "--json"]).exits(0).json();
    says(&report["notes"].to_string(), "more than one release");
    says(&s.text("out/manifest.json"), concat!("0.0.1, ", env!("CARGO_PKG_VERSION")));
}

/// What the first release left of a run in a git worktree: `journal` with its paths, and the worktree on its branch.
fn run_in_a_git_worktree(journal: &str, name: &str, branch: &str) -> Scenario {
    let s = Scenario::new().file("a", "old\n").committed();
    let root = s.path("../").canonicalize().unwrap();
    s.put("../bogie/runs/r/journal.jsonl", journal.replace("/ROOT", root.to_str().unwrap()));
    s.sh(&format!(
        "git worktree add -q -b {branch} ../bogie/worktrees/r/{name}; cd ../bogie/worktrees/r/{name}; touch ../{name}.ready
         export GIT_DIR={0}/bogie/checkpoints-v1.git; git init -q --bare
         for text in old new; do echo $text >a; git --work-tree . add -A; git write-tree; done",
        root.display()
    ));
    s
}

#[test]
fn a_run_of_version_1_in_a_git_worktree_can_be_shown_undone_and_resumed_on_its_branch() {
    let s =
        run_in_a_git_worktree(include_str!("worktree-1.jsonl"), "main", "bogie/r").calls([bash("cat a >b")]);
    s.sh("cd ../bogie/worktrees/r/main; git commit -qam 'Turn 1: bash'");
    assert_eq!(s.bogie(&["show", "r", "--json"]).exits(0).json()["branch"], "bogie/r");
    s.bogie(&["undo", "r"]).exits(0);
    assert_eq!(s.text("../bogie/worktrees/r/main/a"), "old\n");
    s.bogie(&["undo", "r", "--to", "2"]).exits(0);
    let resume = ["resume", "r", "Copy it", "--model", &s.model, "--base-url", &s.url(), "--json"];
    let summary = s.bogie(&resume).exits(0).json();
    assert_eq!((&summary["branch"], &summary["changed_files"]), (&json!("bogie/r"), &json!(["a", "b"])));
    assert_eq!(
        s.sh("git log --format=%s bogie/r; git show bogie/r:b; git worktree list | wc -l"),
        "Copy it\nTurn 1: bash\nfirst\nnew\n1\n"
    );
}

#[test]
fn a_flow_of_version_1_goes_on_with_the_work_in_its_git_worktree() {
    let journal = include_str!("step-worktree-1.jsonl");
    let step = journal.split("\"worktree\":\"").nth(1).unwrap().split('"').next().unwrap();
    let s = run_in_a_git_worktree(journal, step, &format!("bogie/r-{step}")).calls([]);
    let body = "const work = await wf.exec('echo new >a', { worktree: true }); await wf.human('Merge?'); return (await wf.merge(work)).value;";
    s.put("../flow.ts", crate::flows::script(body));
    s.bogie(&["answer", "r", "yes"]).exits(0);
    let resume = ["resume", "r", "--model", &s.model, "--base-url", &s.url(), "--json"];
    assert_eq!((&s.bogie(&resume).exits(0).json()["result"], &*s.text("a")), (&json!(["a"]), "new\n"));
    assert_eq!(s.sh("git worktree list | wc -l"), "1\n");
}
