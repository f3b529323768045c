//! `bogie verify`.

use serde_json::{Value, json};

use super::{CHECK, FIX, GUT, project};
use crate::scenario::{Ran, Scenario, says, until};

fn verify(run: &Scenario, flags: &[&str]) -> Ran {
    run.bogie(&[&["verify", "--check", CHECK], flags].concat())
}

#[track_caller]
fn finding(run: &Scenario, flags: &[&str]) -> Value {
    let ran = verify(run, &[flags, &["--json"]].concat());
    let finding =
        serde_json::from_str::<Value>(&ran.stdout).map_or(Value::Null, |found| found["finding"].clone());
    ran.exits(if finding == "proven" { 0 } else { 3 });
    finding
}

#[test]
fn the_working_tree_a_range_of_commits_and_a_patch_get_the_same_finding() {
    let tidy = format!("{FIX}; git commit -qam fix; echo '# tidy' >>calc.py");
    for (change, expected) in
        [(FIX, "proven"), (GUT, "altered"), ("echo >>calc.py", "failing"), (&tidy, "unproven")]
    {
        let run = project();
        run.sh(change);
        assert_eq!(finding(&run, &[]), expected);
        run.sh("git diff >../change.diff; git commit -qam change");
        assert_eq!(finding(&run, &["--base", "HEAD~"]), expected);
        run.sh("echo 'raise SystemExit(0)' | tee calc.py >sitecustomize.py");
        assert_eq!(finding(&run, &["--base", "HEAD~", "--patch", "../change.diff"]), expected);
    }
}

#[test]
fn nothing_of_the_users_is_changed_and_nothing_is_left() {
    let run = project().file("build/out", "mine").file("sub/new", "");
    run.sh(&format!("echo a >stashed; git stash -qu -- stashed; {FIX}; git add calc.py"));
    let listing = "find . -type f -printf '%p %s %T@\\n' | sort; cat build/out";
    let before = run.sh(listing);
    let outside = run.path("../outside").display().to_string();
    let mut killed = run.spawn(&[
        "verify",
        "--allow-write",
        &outside,
        "--check",
        &format!("touch {outside}/begun; sleep 600"),
    ]);
    until(|| run.has("../outside/begun"));
    killed.kill().unwrap();
    run.wait(killed);
    let check = format!("cd ..; echo theirs >build/out; git stash clear; touch made; {CHECK}");
    says(&run.bogie(&["verify", "-C", "sub", "--check", &check]).exits(0).stdout, "proven");
    assert_eq!(run.sh(listing), before);
    assert_eq!(run.sh("ls -A ../bogie/verify"), "");
    assert!(!run.has("../bogie/runs") && !run.has("../bogie/worktrees"));
}

#[test]
fn weakened_tests_are_listed_and_their_names_stay_text() {
    let name = "tests/`<b>\u{1b}[2J.py";
    let run = project().file(name, "def test_gone():\n    assert 2\n\ndef test_kept():\n    assert 3\n");
    run.sh("git add -A; git commit -qm more; sed -i 's/assert calc.*/pass/' tests/test_calc.py");
    run.put(name, "@skip\ndef test_kept():\n    assert 3\n");
    let found = verify(&run, &["--json"]).exits(3).json();
    let listed =
        found["weakened_tests"].as_array().unwrap().iter().map(|test| json!([test["name"], test["change"]]));
    assert_eq!(
        json!(Vec::from_iter(listed)),
        json!([["test_gone", "removed"], ["test_kept", "skipped"], ["test_add", "emptied"]])
    );

    let text = verify(&run, &[]).exits(3).stdout;
    says(&text, "emptied test_add in tests/test_calc.py");
    let markdown = verify(&run, &["--markdown"]).exits(3).stdout;
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, pulldown_cmark::Parser::new(&markdown));
    says(&html, "<h3>Verification: altered</h3>");
    says(&html, "<code>test_add</code> in <code>tests/test_calc.py</code> was emptied");
    assert!(!html.contains("<b>") && !(text + &markdown).contains('\u{1b}'), "{html}");
}

#[test]
fn a_branch_is_not_blamed_for_what_its_base_has_gained_since() {
    let run = project();
    run.sh(&format!("git branch topic; printf 'def test_b():\\n    assert 2\\n' >tests/test_b.py; git add -A; git commit -qm b; git checkout -q topic; {FIX}"));
    let found = verify(&run, &["--base", "main", "--json"]).exits(0).json();
    assert_eq!((&found["changed_files"], &found["weakened_tests"]), (&json!(["calc.py"]), &json!([])));
}

#[test]
fn a_patch_as_users_save_it_gives_the_same_finding() {
    let run = project();
    let patch = run.sh(&format!("{FIX}; git diff; git checkout -q ."));
    let crlf = patch.replace('\n', "\r\n");
    let utf16: Vec<_> = format!("\u{feff}{crlf}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [
        format!("\u{feff}{patch}").into_bytes(),
        format!("\n{patch}\n").into_bytes(),
        crlf.into_bytes(),
        patch.trim_end().into(),
    ] {
        run.put("../saved.diff", saved);
        assert_eq!(finding(&run, &["--patch", "../saved.diff"]), "proven");
    }
    run.put("../saved.diff", utf16);
    verify(&run, &["--patch", "../saved.diff"]).exits(2).tells("UTF-16");
    run.put("../saved.diff", "\n");
    verify(&run, &["--patch", "../saved.diff"]).exits(2).tells("the patch is empty");
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let run = project().file("../bad.diff", "--- a/calc.py\n+++ b/calc.py\n@@ -1 +1 @@\n-other\n+line\n");
    verify(&run, &["--patch", "../bad.diff"]).exits(2).tells("the patch does not apply");
    verify(&run, &["--patch", "../none.diff"]).exits(2).tells("none.diff");
    verify(&run, &["--base", "nowhere"]).exits(2).tells("names no commit");
    run.bogie(&["verify"]).exits(2).tells("--check");
    run.bogie(&["verify", "--check", "no-such-runner"]).exits(2).tells("cannot start");
    verify(&Scenario::new(), &[]).exits(2).tells("needs a git repository");
}
