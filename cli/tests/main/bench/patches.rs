//! A patch holds the agent's changes, all of them and no others.

use serde_json::json;

use super::*;
use crate::scenario::says;

/// The files that the patch of `a` names, once git has applied it to `../applied`.
fn applied(s: &Scenario) -> Vec<String> {
    let names = s.sh("git clone -q -b base ../source ../applied; cd ../applied
                      git apply --index ../out/instances/a/1/patch.diff; git diff --cached --name-only -z");
    names.split_terminator('\0').map(Into::into).collect()
}

#[test]
fn new_files_and_commits_are_in_the_patch() {
    let s = suite(&["a"]);
    let work = "echo hello >greeting; git commit -qam mine; mkdir d; echo x >'d/new é.py'; : >empty; ln -s kept link";
    s.bench(&["--agent", work]).exits(0);
    assert_eq!(s.tally(), json!({"resolved": 1}));
    assert_eq!(applied(&s), ["d/new é.py", "empty", "greeting", "link"]);
}

#[test]
fn a_built_program_is_left_out_and_a_wanted_binary_file_is_kept() {
    let s = suite(&["a"]);
    let work = r"echo hello >greeting; cp /bin/true app; printf '\211PNG\0\1' >logo.png
                 mkdir __pycache__ target; touch __pycache__/a.pyc target/CACHEDIR.TAG target/a.d";
    s.bench(&["--agent", work]).exits(0);
    assert_eq!(s.tally(), json!({"resolved": 1}));
    assert_eq!(applied(&s), ["greeting", "logo.png"]);
    assert_eq!(std::fs::read(s.path("../applied/logo.png")).unwrap(), b"\x89PNG\0\x01");
}

#[test]
fn text_in_another_encoding_and_line_endings_arrive_byte_for_byte() {
    let s =
        suite(&["a"]).file("../home/.config/git/config", "[core]\nautocrlf = true\n[diff]\nnoprefix = true");
    s.bench(&["--agent", r"echo hello >greeting; printf 'caf\351\r\n' >latin"]).exits(0);
    s.sh("rm ../home/.config/git/config");
    assert_eq!((s.tally(), applied(&s)), (json!({"resolved": 1}), vec!["greeting".into(), "latin".into()]));
    assert_eq!(std::fs::read(s.path("../applied/latin")).unwrap(), b"caf\xe9\r\n");
}

#[test]
fn what_set_up_made_is_not_in_the_patch_and_is_made_once() {
    let s = suite(&[]);
    let setup = format!(
        "mkdir env; echo $PWD >env/root; echo built >kept; echo once >>{}",
        s.path("../set-ups").display()
    );
    // As an editable install does, the tests find the code by the absolute path that set-up stored.
    let changes = json!({"setup_cmd": setup, "test_cmd": "cd $(cat env/root) && sh test.sh"});
    s.put(SUITE, format!("{}\n{}", record("a", changes.clone()), record("b", changes)));
    s.bench(&["--agent", "echo hello >$(cat env/root)/greeting; touch env/more"]).exits(0);
    assert_eq!((s.tally(), applied(&s)), (json!({"resolved": 2}), vec!["greeting".into()]));
    assert_eq!(s.text("../set-ups"), "once\n");
}

#[test]
fn an_agent_that_wrecks_its_repository_still_has_a_patch() {
    let s = suite(&["a"]);
    s.bench(&["--agent", "echo hello >greeting; rm -rf .git/objects .git/index; git init -q inner; exit 3"])
        .exits(0);
    assert_eq!((s.tally(), applied(&s)), (json!({"resolved": 1}), vec!["greeting".into()]));
    assert_eq!(s.stored("instances/a/1/result.json")["ending"], "failed");
}

#[test]
fn a_patch_past_the_limit_counts_as_empty() {
    let s = suite(&["a"]);
    s.bench(&["--agent", "yes 'a line of a log' | head -c 17000000 >huge"]).exits(0);
    assert_eq!(s.tally(), json!({"empty_patch": 1}));
    says(&s.attempt("a", "result.json"), "16 MiB");
}
