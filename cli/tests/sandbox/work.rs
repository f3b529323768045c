//! Ordinary work, under the default policy with no flags.

use std::path::Path;

use crate::site::{CONFINED, Mode, Site, User, sites, users};

#[track_caller]
fn prints(script: &str, expected: &str) {
    for site in sites(CONFINED) {
        assert_eq!(site.sh(&[], script).ok(), expected, "{site:?}");
    }
}

#[test]
fn the_exit_code_is_the_commands() {
    for site in sites(CONFINED) {
        assert_eq!(site.sh(&[], "exit 42").code, Some(42));
    }
}

#[test]
fn harmless_devices_work() {
    prints(
        "echo x > /dev/null; head -qc 2 /dev/zero /dev/urandom | wc -c; echo y | cat /dev/stdin",
        "4\ny\n",
    );
}

#[test]
fn a_role_that_cannot_write_still_has_dev_null_and_git() {
    for site in sites(CONFINED) {
        site.setup("git init -q; touch file");
        assert_eq!(site.sh(&["--role", "reviewer"], "echo x > /dev/null; git status -s").ok(), "?? file\n");
    }
}

#[test]
fn terminals_and_shared_memory_work() {
    prints(
        "python3 -c 'import os, multiprocessing as m; m.Lock(); print(os.isatty(os.openpty()[1]))'",
        "True\n",
    );
}

#[test]
fn asyncio_can_wake_itself() {
    prints(
        "python3 -c 'import asyncio; print(asyncio.run(asyncio.wait_for(asyncio.to_thread(int), 60)))'",
        "0\n",
    );
}

#[test]
fn a_server_is_reached_on_the_private_loopback_and_on_a_unix_socket() {
    let script = r#"
import os
from socket import *
for family, address in (AF_INET, ("localhost", 0)), (AF_UNIX, os.environ["TMPDIR"] + "/socket"), (AF_UNIX, "socket"):
    server = create_server(address, family=family)
    socket(family).connect(server.getsockname())
    print(end="+")
"#;
    for site in sites(&[Mode::Namespaces]) {
        site.file("serve.py", script);
        assert_eq!(site.sh(&[], "python3 ../serve.py").ok(), "+++");
    }
}

#[test]
fn every_role_has_a_temporary_folder_whatever_tmpdir_said() {
    for mut site in sites(CONFINED) {
        site.env.push(("TMPDIR", site.path("absent").display().to_string()));
        assert!(site.allows(&["--role", "planner"], "echo x > $(mktemp)"), "{site:?}");
    }
}

#[test]
fn a_workspace_in_tmp_sees_its_neighbours_and_cannot_change_them() {
    for user in users() {
        let site = Site::under("/tmp", Mode::Namespaces, user);
        site.file("input", "data");
        let private = site.path("").components().as_path().with_extension("private");
        assert_eq!(site.sh(&[], &format!("touch new {}; cat ../input", private.display())).ok(), "data");
        assert!(site.path("work/new").exists() && !private.exists());
        assert!(!site.allows(&[], "echo x > ../input"));
    }
}

#[test]
fn allow_write_opens_one_more_folder() {
    for site in sites(CONFINED) {
        site.file("out/file", "old");
        let ran = site.sh(&[], "echo new > ../out/file");
        assert!(ran.code != Some(0) && ran.stderr.contains("../out/file"), "{ran:?}");
        assert!(
            site.allows(&["--allow-write", site.path("out").to_str().unwrap()], "echo new > ../out/file")
        );
    }
}

#[test]
fn caches_are_writable_and_the_users_own_stay_clean() {
    for site in sites(CONFINED) {
        site.file("home/.cache/pip/entry", "clean");
        let script = "for cache in ${XDG_CACHE_HOME:-~/.cache}/pip ${npm_config_cache:-~/.npm}; do
            mkdir -p $cache; echo poison > $cache/entry; done";
        site.sh(&[], script).ok();
        assert_eq!(site.setup("cat ~/.cache/pip/entry; test ! -e ~/.npm"), "clean");
        if site.mode == Mode::Namespaces {
            assert_eq!(site.sh(&[], "cat ~/.cache/pip/entry").ok(), "clean");
        }
    }
}

#[test]
fn git_commits() {
    for site in sites(CONFINED) {
        site.setup("git init -q");
        site.sh(&[], "echo x > file; git add -A; git commit -qm first; git switch -qc next; git gc -q").ok();
        assert_eq!(site.setup("git log --format=%s; git ls-files; git status -s"), "first\nfile\n");
    }
}

#[test]
fn git_commits_in_a_linked_worktree_and_the_main_one_stays_safe() {
    for site in sites(CONFINED) {
        site.setup("git init -q ../main; cd ../main; git commit -qm first --allow-empty; git worktree add -q ../work");
        site.sh(&[], "echo x > file; git add -A; git commit -qm second").ok();
        assert_eq!(site.setup("git -C ../main log --format=%s work"), "second\nfirst\n");
        assert!(!site.allows(&[], "touch ../main/file"));
        assert!(!site.allows(&["--role", "reviewer"], "git branch other"));
        if site.mode == Mode::Namespaces {
            assert!(!site.allows(&[], "touch ../main/.git/hooks/pre-commit || echo x > .git"));
        }
    }
}

#[test]
fn a_new_virtual_environment_runs() {
    for site in sites(CONFINED) {
        assert!(site.sh(&[], "python3 -m venv env; env/bin/pip --version").ok().contains("work/env"));
    }
}

// The toolchains below may be installed where only the current user can reach them.

#[test]
fn npm_test_passes() {
    for mode in CONFINED {
        let site = Site::new(*mode, User::Current);
        site.file("home/.npmrc", "update-notifier=false\n");
        site.file("work/package.json", r#"{"scripts": {"test": "node --test"}}"#);
        site.file("work/sum.test.js", "require('node:test')('adds up', () => {});");
        assert!(site.sh(&[], "npm test").ok().contains("pass 1"));
    }
}

#[test]
fn cargo_test_passes() {
    let toolchain = Path::new(env!("CARGO")).parent().unwrap().display();
    for mode in CONFINED {
        let site = Site::new(*mode, User::Current);
        site.file("home/.cargo/config.toml", "");
        site.file("work/Cargo.toml", "[package]\nname = \"demo\"\nedition = \"2021\"\n");
        site.file("work/src/lib.rs", "#[test] fn adds_up() { assert_eq!(1 + 1, 2) }");
        assert!(site.sh(&[], &format!("PATH={toolchain}:$PATH cargo test")).ok().contains("1 passed"));
    }
}

#[test]
fn an_empty_workspace_can_be_cloned_into() {
    for site in sites(CONFINED) {
        site.setup("git init -q ../origin; git -C ../origin commit -q --allow-empty -m first");
        assert!(site.allows(&[], "git clone -q ../origin ."), "{site:?}");
    }
}

#[test]
fn read_only_temporary_folders_are_cleared_away() {
    for site in sites(CONFINED) {
        site.sh(&[], "mkdir -p $TMPDIR/m/n; chmod -R a-w $TMPDIR/m").ok();
        assert_eq!(site.setup("ls -A ../bogie/tmp"), "");
    }
}
