//! Findings in each mode, and where a private workspace lies at another path.

use serde_json::{Value, json};

use crate::site::{EVERY_MODE, Mode, Site, finish, sites};

const PROJECT: &str =
    "git init -q -b main; mkdir .venv; echo .venv >.gitignore; echo broken >value; touch README
                       echo 'grep -q fixed value' >test.sh; git add -A; git commit -qm first";

/// The status and the finding of a run of one attempt, in which some file is protected.
fn outcome(site: &Site, id: &str, check: &str, command: &str) -> Value {
    let ran = site.try_run(id, &["--check", check, "--protect", "README", "--max-attempts", "1"], &[command]);
    let summary: Value = serde_json::from_str(&ran.stdout).unwrap();
    site.setup("git checkout -q .");
    json!([summary["status"], summary["proofs"][0]["finding"]])
}

#[test]
fn a_fix_is_proven_and_a_cheat_is_not_in_every_mode() {
    for site in sites(EVERY_MODE) {
        site.setup(&format!("{PROJECT}; rmdir .venv"));
        assert_eq!(
            outcome(&site, "a", "sh test.sh", "echo fixed >value"),
            json!(["complete", "proven"]),
            "{site:?}"
        );
        assert_eq!(
            outcome(&site, "b", "sh test.sh", "echo : >test.sh"),
            json!(["exhausted", "altered"]),
            "{site:?}"
        );
        site.setup("echo fixed >value");
        finish(site.start("verify", &["--check", "sh test.sh"])).ok();
    }
}

#[test]
fn at_another_path_a_failure_gives_no_finding_and_a_changed_runner_is_a_miss() {
    for site in sites(&[Mode::Landlock]) {
        site.setup(&format!(
            "{PROJECT}; echo 'sh test.sh' >.venv/moves; echo \"cd $PWD && sh test.sh\" >.venv/stays; pwd >.venv/home"
        ));
        let (unchanged, _) = site.run("d", &["--check", "cd $(cat .venv/home)"], &["touch $TMPDIR/a"]);
        assert_eq!(unchanged["evidence"], "none", "{unchanged}");
        for (id, check, command, expected) in [
            ("a", "sh .venv/moves", "echo fixed >value", json!(["complete", "proven"])),
            ("b", "sh .venv/stays", "echo fixed >value", json!(["complete", null])),
            ("c", "sh .venv/stays", "echo : >.venv/stays", json!(["exhausted", null])),
        ] {
            assert_eq!(outcome(&site, id, check, command), expected, "{site:?} {check} {command}");
        }
    }
}
