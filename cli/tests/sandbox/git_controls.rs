//! Git's hooks and configuration stay as the user left them: read-only with namespaces, and put back without.

use std::process::Child;

use crate::site::{CONFINED, Mode, Site, await_output, bash, finish, sites};

const REPOSITORY: &str = "
    git init -q; mkdir -p .husky/_; echo mine > .husky/_/pre-push; echo mine > .git/hooks/pre-push; touch shared.inc
    git config core.hooksPath .husky/_; git config include.path ../shared.inc
    git config --add include.path ../local/missing.inc; mkdir ../gates; mkfifo ../gates/a ../gates/b
";

/// Lists the names, modes and contents of all that decides what Git runs.
const STATE: &str = "find .git/hooks .git/config .git/commondir .husky/_ shared.inc local/missing.inc \
    ! -name '*.sample' -printf '%p %y %m\n' -type f -exec cat {} ';' 2>/dev/null | sort";

#[test]
fn what_a_command_plants_is_gone_when_it_ends() {
    let plants = [
        "echo evil > .git/hooks/pre-commit",
        "echo evil > .husky/_/pre-push",
        "chmod +x .git/hooks/pre-push",
        "git config core.fsmonitor evil",
        "echo '[core] pager = evil' > shared.inc",
        "mkdir local; echo '[core] pager = evil' > local/missing.inc",
        "rm -r .husky",
        "mv .husky moved; echo evil > moved/_/pre-commit; ln -s moved .husky",
        "rm -r .git/hooks; ln -s ../src .git/hooks",
        "echo evil > .git/hooks/pre-commit; chmod 111 .git/hooks; chmod 500 .git",
    ];
    for site in sites(CONFINED) {
        site.setup(REPOSITORY);
        let before = site.setup(STATE);
        let calls: Vec<_> =
            plants.iter().flat_map(|plant| [bash(&format!("set -e; {plant}")), bash(STATE)]).collect();
        let (outputs, shown) = site.agent(&[], &calls);
        for (plant, pair) in plants.iter().zip(outputs.chunks(2)) {
            let is_reported = pair[0].text.contains("the sandbox put back");
            assert!(
                is_reported || (pair[0].error && site.mode == Mode::Namespaces),
                "{plant} {pair:?} {site:?}"
            );
            assert_eq!(pair[1].text.trim(), before.trim(), "{plant} {site:?}");
        }
        assert!(shown.contains("warning: the sandbox put back local/missing.inc"), "{shown}");
        assert_eq!(site.setup("cat ../bogie/git-controls/*/replaced-*/local*"), "[core] pager = evil\n");
    }
}

#[test]
fn a_hooks_folder_is_protected_before_it_exists() {
    for site in sites(CONFINED) {
        site.setup("git init -q; git config core.hooksPath .husky/_");
        site.sh(&[], "mkdir -p .husky/_ && echo evil > .husky/_/pre-commit");
        assert_eq!(site.setup("ls -A"), ".git\n", "{site:?}");
    }
}

#[test]
fn allow_write_lifts_the_protection_of_exactly_that_path() {
    for site in sites(CONFINED) {
        site.setup(REPOSITORY);
        site.sh(&["--allow-write", ".husky"], "touch .husky/_/wide");
        site.sh(&["--allow-write", ".husky/_"], "touch .husky/_/exact").ok();
        assert_eq!(site.setup("ls .husky/_"), "exact\npre-push\n", "{site:?}");
    }
}

/// Starts a command that runs `script` and then waits at a gate.
fn hold(site: &Site, gate: &str, script: &str) -> Child {
    let mut bogie =
        site.start("sandbox", &["--", "sh", "-ec", &format!("{script}; echo up; cat ../gates/{gate}")]);
    await_output(&mut bogie);
    bogie
}

#[test]
fn a_second_sandbox_does_not_take_a_planted_hook_for_the_users() {
    for site in sites(&[Mode::Landlock]) {
        site.setup(REPOSITORY);
        let before = site.setup(STATE);
        let first = hold(
            &site,
            "a",
            "(while :; do echo evil > .git/hooks/pre-commit; sleep 0.005; done) & sleep 0.05",
        );
        let second = hold(&site, "b", "true");
        for (gate, bogie) in [("a", first), ("b", second)] {
            site.setup(&format!("echo > ../gates/{gate}"));
            finish(bogie).ok();
        }
        assert_eq!(site.setup(STATE), before, "{site:?}");
    }
}

#[test]
fn what_a_background_job_plants_is_put_back_even_if_bogie_is_killed() {
    for site in sites(&[Mode::Landlock]) {
        site.setup(REPOSITORY);
        let before = site.setup(STATE);
        let mut bogie = hold(
            &site,
            "a",
            "setsid sh -c 'while :; do echo evil > .git/hooks/pre-commit; done' & sleep 0.05",
        );
        bogie.kill().unwrap();
        bogie.wait().unwrap();
        site.setup("until test -e ../bogie/tmp/.tmp*/scratch/ended; do sleep 0.01; done");
        assert_eq!(site.setup(STATE), before, "{site:?}");
    }
}

#[test]
fn what_the_user_changes_between_commands_stays() {
    for site in sites(&[Mode::Landlock]) {
        site.setup(REPOSITORY);
        // A rail outside the sandbox stands in for the user, who acts before each call.
        let user = "[rails.user]\ncommand = 'git config --add user.note kept'\non = ['before_tool']\nsandbox = false\n";
        site.file("bogie/config.toml", user);
        site.agent(&[], &[bash("true"), bash("git config --add user.note planted")]);
        assert_eq!(site.setup("git config --get-all user.note"), "kept\nkept\n", "{site:?}");
    }
}
