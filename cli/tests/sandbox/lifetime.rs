//! Nothing outlives its agent.

use crate::site::{Mode, await_output, finish, sites};

const EVERY_MODE: &[Mode] = &[Mode::Namespaces, Mode::Landlock, Mode::Off];

/// Leaves its group and session, and holds the output pipe for as long as it lives.
const DAEMON: &str = "(setsid sh -c 'trap \"\" TERM HUP; echo up; touch up; sleep 60; touch survived' &)";

#[test]
fn a_daemon_ends_with_the_command() {
    for site in sites(EVERY_MODE) {
        site.sh(&[], &format!("{DAEMON}; until test -e up; do sleep 0.01; done")).ok();
        assert!(!site.path("work/survived").exists(), "{site:?}");
    }
}

#[test]
fn a_daemon_ends_when_bogie_is_killed() {
    for site in sites(EVERY_MODE) {
        let mut bogie = site.start("sandbox", &["--", "sh", "-c", &format!("{DAEMON}; sleep 60")]);
        await_output(&mut bogie);
        bogie.kill().unwrap();
        finish(bogie);
        assert!(!site.path("work/survived").exists(), "{site:?}");
    }
}

#[test]
fn the_workspace_is_left_without_placeholders_or_a_redirected_git() {
    for site in sites(&[Mode::Namespaces, Mode::Landlock]) {
        site.setup("git init -q");
        site.sh(&[], "echo ../elsewhere > .git/commondir").ok();
        assert!(!site.path("work/.git/commondir").exists(), "{site:?}");
        assert_eq!(site.setup("ls -A"), ".git\n");
    }
}
