//! Nothing outlives its agent.

use std::fs::File;
use std::io::Read;

use crate::site::{CONFINED, EVERY_MODE, await_output, bash, finish, sites};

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
fn an_agents_daemon_ends_when_bogie_is_killed() {
    for site in sites(EVERY_MODE) {
        site.setup("mkfifo pipe");
        let mut bogie = site.start_agent(&[], &[bash(&format!("{DAEMON} > pipe")), bash("sleep 60")]);
        let mut pipe = File::open(site.path("work/pipe")).unwrap();
        pipe.read_exact(&mut [0]).unwrap();
        bogie.kill().unwrap();
        finish(bogie);
        pipe.read_to_end(&mut Vec::new()).unwrap();
        assert!(!site.path("work/survived").exists(), "{site:?}");
    }
}

#[test]
fn undo_after_a_kill_takes_back_the_very_last_write() {
    for site in sites(EVERY_MODE) {
        site.setup("mkfifo ../pipe");
        let script =
            "for line in {1..1000}; do echo >> log; done; echo > ../pipe; while :; do echo >> log; done";
        let mut bogie = site.start_agent(&["--allow-write", "../pipe"], &[bash(script)]);
        std::fs::read(site.path("pipe")).unwrap();
        bogie.kill().unwrap();
        bogie.wait().unwrap();
        finish(site.start("undo", &["test"])).ok();
        assert_eq!(site.setup("ls -A"), "", "{site:?}");
    }
}

#[test]
fn a_run_resumes_straight_after_a_kill() {
    for site in sites(CONFINED) {
        site.setup("mkfifo pipe; mkdir ~/.cache");
        let mut bogie = site.start_agent(&[], &[bash("echo > pipe; sleep 60")]);
        std::fs::read(site.path("work/pipe")).unwrap();
        bogie.kill().unwrap();
        bogie.wait().unwrap();
        assert_eq!(finish(site.start("resume", &["test"])).ok(), "done\n");
        assert_eq!(site.setup("ls -A"), "pipe\n", "{site:?}");
    }
}

#[test]
fn the_workspace_is_left_without_placeholders_or_a_redirected_git() {
    for site in sites(CONFINED) {
        site.setup("git init -q");
        site.sh(&[], "echo ../elsewhere > .git/commondir").ok();
        assert!(!site.path("work/.git/commondir").exists(), "{site:?}");
        assert_eq!(site.setup("ls -A"), ".git\n");
    }
}
