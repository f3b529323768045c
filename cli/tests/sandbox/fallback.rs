//! Systems that lack something: the sandbox says so, or refuses.

use crate::site::{CONFINED, Mode, Site, finish, sites};

#[test]
fn without_namespaces_the_weakness_is_stated_once() {
    for site in sites(&[Mode::Landlock]) {
        site.file("work/file", "");
        let ran = site.sh(&[], "true");
        assert_eq!(ran.stderr.matches("namespaces are unavailable").count(), 1, "{ran:?}");
        assert!(ran.stderr.contains(".git/hooks"), "{ran:?}");
        ran.ok();
    }
}

#[test]
fn without_namespaces_doctor_gives_the_apparmor_profile() {
    let executable = std::fs::canonicalize(env!("CARGO_BIN_EXE_bogie")).unwrap();
    let profile = format!("profile bogie \"{}\" flags=(unconfined) {{\n  userns,\n}}", executable.display());
    for site in sites(CONFINED) {
        site.file("model.jsonl", r#"{"text": "done"}"#);
        let said = finish(site.start("doctor", &["--model", "script/../model.jsonl"])).ok();
        let has_cure =
            said.contains(&profile) && said.contains("\nsudo apparmor_parser -r /etc/apparmor.d/bogie");
        assert_eq!(has_cure, site.mode == Mode::Landlock, "{said}");
    }
}

/// Ubuntu lets a namespace be created, and then refuses everything in it.
#[test]
fn namespaces_that_cannot_mount_count_as_closed() {
    for mut site in sites(&[Mode::Namespaces]) {
        site.missing = vec![libc::SYS_mount];
        assert!(site.sh(&[], "true").stderr.contains("namespaces are unavailable"));
        assert!(site.allows(&[], "touch new") && !site.allows(&[], "touch ../new"));
    }
}

#[test]
fn with_the_landlock_of_ubuntu_24_04_a_test_opens_a_port_and_a_unix_socket_is_explained() {
    let site = Site::with_landlock_abi(Mode::Landlock, 4);
    let port = "python3 -c 'import socket as s; l = s.create_server((\"127.0.0.1\", 0)); s.create_connection(l.getsockname())'";
    assert!(!site.allows(&[], port) && site.allows(&["--allow-local-ports"], port));
    site.file("work/own.py", "import socket\nsocket.socket(socket.AF_UNIX)");
    let ran = site.sh(&[], "python3 own.py");
    assert!(ran.code == Some(1) && ran.stderr.contains("a command's own too"), "{ran:?}");
    assert!(
        Site::with_landlock_abi(Mode::Namespaces, 4)
            .allows(&[], "python3 -c 'import socket as s; s.socket(s.AF_UNIX)'")
    );
}

#[test]
fn the_first_landlock_says_that_it_moves_no_file() {
    for mode in CONFINED {
        let ran = Site::with_landlock_abi(*mode, 1).sh(&[], "mkdir a; touch b; ln b a/b");
        assert!(ran.code == Some(1) && ran.stderr.contains("no file can be moved"), "{ran:?}");
    }
}

#[test]
fn without_landlock_nothing_runs_unless_the_sandbox_is_off() {
    for mut site in sites(&[Mode::Namespaces]) {
        site.missing = vec![libc::SYS_landlock_create_ruleset];
        let ran = site.sh(&[], "touch ran");
        assert!(ran.code != Some(0) && ran.stderr.contains("--sandbox off"), "{ran:?}");
        assert!(!site.path("work/ran").exists());
        assert!(site.allows(&["--sandbox", "off"], "touch ran"));
    }
}

#[test]
fn a_malformed_policy_runs_nothing() {
    for site in sites(&[Mode::Namespaces]) {
        for flags in [
            ["--protect", "src/[a"],
            ["--allow-host", "https://a.test/"],
            ["--allow-write", "absent"],
            ["--allow-read", "absent"],
        ] {
            let ran = site.sh(&flags, "touch ran");
            assert!(ran.code != Some(0) && ran.stderr.contains(flags[1]), "{ran:?}");
            assert!(!site.path("work/ran").exists());
        }
    }
}
