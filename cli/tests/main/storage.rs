//! `bogie runs`, `usage`, `rm` and `prune`.

use serde_json::{Value, json};

use crate::scenario::{Scenario, says, until};
use crate::work::{backlog, making, obey};

impl Scenario {
    /// Runs the lines of `task` as the run `id`.
    #[track_caller]
    fn run_as(&self, id: &str, task: &str, flags: &[&str]) -> Option<i32> {
        self.bogie(
            &[&["run", task, "--id", id, "--model", &self.model, "--base-url", &self.url()], flags].concat(),
        )
        .code
    }

    fn listed(&self, flags: &[&str]) -> String {
        let runs = self.bogie(&[&["runs", "--json"], flags].concat()).exits(0).json();
        let mut ids = Vec::from_iter(runs.as_array().unwrap().iter().map(|run| run["id"].as_str().unwrap()));
        ids.sort();
        ids.join(" ")
    }

    fn stored_kib(&self) -> u64 {
        self.sh("du -sk --apparent-size ../bogie | cut -f1").trim().parse().unwrap()
    }
}

#[test]
fn runs_are_filtered_by_folder_and_status_and_show_their_folder() {
    let s = backlog("").file("../other/deep/file", "");
    s.run_as("here", "Hello.", &["--worktree"]);
    s.run_as("there", "? Stuck.", &["-C", "../other/deep", "--check", "false"]);
    assert_eq!(
        [s.listed(&[]), s.listed(&["-C", "."]), s.listed(&["--folder", "../other"])],
        ["here there", "here", "there"]
    );
    assert_eq!(
        [s.listed(&["--status", "complete"]), s.listed(&["--status", "blocked,complete", "-C", "../other"])],
        ["here", "there"]
    );
    let attention = s.bogie(&["runs", "--status", "attention"]).exits(0).stdout;
    assert!(
        attention.contains("other/deep")
            && attention.contains("\n  the model cannot go on: Stuck.")
            && !attention.contains("Hello"),
        "{attention}"
    );
    s.bogie(&["runs", "--status", "done"]).exits(2).tells("complete");
}

#[test]
fn the_list_of_runs_is_never_stale_whatever_became_of_its_cache() {
    let s = backlog("");
    s.run_as("r", "$ true", &["--max-turns", "1"]);
    let list = || s.bogie(&["runs", "--json"]).exits(0).json()[0].take();
    assert_eq!(list()["status"], "exhausted");
    let stale = s.text("../bogie/runs/r/summary.json");
    s.bogie(&["resume", "r", "--max-turns", "5"]).exits(0);
    let fresh = list();
    assert_eq!(fresh["status"], "complete");
    for cache in [&stale, "{\"cut", ""] {
        s.put("../bogie/runs/r/summary.json", cache);
        assert_eq!(list(), fresh);
    }
}

#[test]
fn usage_sums_every_agent_once_by_day_model_and_repository_and_outlives_removal() {
    let s = backlog(&making("a"))
        .file("../other/file", "")
        .config("models.'compatible/m'.price = { input = 1.0, output = 10.0 }");
    let s = s.model_by(|request| obey(request).costing(1000, 0, 100));
    s.work(&[]).exits(0);
    s.run_as("lone", "Hello.", &["-C", "../other"]);
    s.bogie(&["fork", "lone", "--id", "copy", "--at", "1"]).exits(0);
    let s = s.named("compatible/free");
    s.run_as("free", "Hello.", &[]);

    let usage = |by: &str| s.bogie(&["usage", "--json", "--by", by]).exits(0).json();
    let columns = |rows: &Value, names: [&str; 2]| {
        Value::from_iter(rows.as_array().unwrap().iter().map(|row| json!(names.map(|name| &row[name]))))
    };
    assert_eq!(
        columns(&usage("model"), ["model", "cost_usd"]),
        json!([["compatible/free", null], ["compatible/m", 0.006]])
    );
    let [other, work] = ["../other", "../work"].map(|folder| s.path(folder));
    assert_eq!(
        columns(&usage("repository"), ["repository", "input_tokens"]),
        json!([[other, 1000], [work, 3000]])
    );
    says(&s.bogie(&["usage", "--since", "2d"]).exits(0).stdout, "$0.0060+?");

    let before = usage("day,model,repository");
    s.bogie(&["prune", "--older-than", "0s"]).exits(0);
    assert_eq!((s.listed(&[]), usage("day,model,repository")), (String::new(), before));
}

#[test]
fn rm_frees_what_a_run_stored_and_keeps_its_branches_and_what_other_runs_need() {
    let s = backlog(
        "- [ ] Big\n  $ head -c 3000000 /dev/urandom >big\n- [ ] Stuck\n  $ head -c 1000000 /dev/urandom >half\n  ? Why?\n  check: false\n",
    );
    s.run_as("other", "$ echo other >>log", &[]);
    let before = s.stored_kib();
    s.work(&["--setup", "head -c 1000000 /dev/urandom >made"]).exits(3);
    assert!(s.stored_kib() > before + 5000);
    s.bogie(&["rm", "r", "missing"]).exits(2).tells("missing");
    s.bogie(&["rm", "r"]).exits(0);
    assert!(s.stored_kib() < before + 50, "{}", s.sh("du -ak ../bogie | sort -n | tail -20"));
    assert_eq!(
        s.sh(
            "git fsck --no-dangling; git cat-file -s bogie/big:big; git cat-file -s bogie-failed/stuck:half"
        ),
        "3000000\n1000000\n"
    );
    s.bogie(&["undo", "other"]).exits(0);
    assert_eq!(s.text("log"), "first\n");
}

#[test]
fn work_that_is_on_no_branch_and_a_live_run_are_kept_unless_the_user_insists() {
    let s = backlog("");
    let mut bogie = s.spawn(&[
        "run",
        "$ echo precious >new; sleep 600",
        "--id",
        "r",
        "--worktree",
        "--model",
        &s.model,
        "--base-url",
        &s.url(),
    ]);
    until(|| !s.sh("find ../bogie -name new 2>/dev/null || true").is_empty());
    s.bogie(&["rm", "r", "--force"]).exits(2).tells("bogie stop r");
    bogie.kill().unwrap();
    s.wait(bogie);
    s.run_as("done", "$ touch made", &["--worktree"]);

    s.bogie(&["rm", "r"]).exits(2).tells("on no branch");
    assert_eq!(s.bogie(&["prune", "--older-than", "1d"]).exits(0).stdout, "");
    assert_eq!(s.bogie(&["prune", "--older-than", "0s", "--dry-run"]).exits(0).stdout, "done\n");
    assert_eq!(s.listed(&[]), "done r");
    s.bogie(&["prune", "--older-than", "0s"]).exits(0).tells("Kept: the run `r`");
    assert_eq!(
        (s.listed(&[]), s.sh("find ../bogie -name new -exec cat {} +")),
        ("r".into(), "precious\n".into())
    );
    s.bogie(&["rm", "r", "--force"]).exits(0);
    assert_eq!(
        (s.listed(&[]), s.sh("find ../bogie -name new; git show bogie/done:made")),
        Default::default()
    );
}
