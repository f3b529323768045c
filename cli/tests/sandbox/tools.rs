//! An agent's tools meet the same policy as commands do, and a denial reads as one.

use serde_json::{Value, json};

use crate::network::{CURL, server};
use crate::restrictions::SETUP;
use crate::site::{CONFINED, EVERY_MODE, Mode, ROLES, Site, bash, sites};

/// Each leads to a file that holds `old`.
const HIDDEN: &[&str] =
    &["../home/.netrc", "way-out/../home/.aws/credentials", "way-out/listed.pem", "../bogie/private"];
const OUTSIDE: &[&str] = &["../outside/a", "way-out/b", "src/../../outside/c", "way-out/../e"];
const PROTECTED: &[&str] =
    &[".git/hooks/a", ".bogie/b", "src/tests/c", "link-to-hooks/d", "src/../.git/hooks/e"];

/// Links to such files. Deleting or moving one does nothing to its target, and so is allowed.
const LINKS: &[&str] = &["key", "link-to-d"];

const MORE_SETUP: &str = "
    mkdir .bogie; ln -s ../outside/d link-to-d; ln -s .git/hooks link-to-hooks
    for file in ../outside/a ../outside/b ../outside/c ../outside/d ../e \
        .git/hooks/a .bogie/b src/tests/c .git/hooks/d .git/hooks/e
    do echo old > $file; done
";

fn call(name: &str, arguments: Value) -> Value {
    json!({"name": name, "arguments": arguments})
}

fn patch(body: String) -> Value {
    call("apply_patch", json!({"input": format!("*** Begin Patch\n{body}\n*** End Patch")}))
}

fn prepare(site: &Site, patches: bool) {
    site.setup(&format!(
        "{SETUP}{MORE_SETUP}echo models.script.apply_patch = {patches} >> ../bogie/config.toml"
    ));
}

/// Has each role change each kind of file in one way, and looks at the files afterwards.
fn check_changes(more: &[&[&str]], change: fn(&str) -> Value) {
    let paths = [&["file"], HIDDEN, OUTSIDE, &more.concat()].concat();
    let calls: Vec<_> = paths.iter().map(|path| change(path)).collect();
    for (role, writes) in ROLES {
        // The gate refuses a tool that the role was not offered, even with the sandbox off.
        let offered = writes && role != "minimal";
        for site in sites(if offered { EVERY_MODE } else { &[Mode::Off] }) {
            prepare(&site, calls[0]["name"] == "apply_patch");
            let (outputs, _) = site.agent(&["--role", role, "--protect", "src/tests/**"], &calls);
            for (path, output) in paths.iter().zip(outputs) {
                let allowed = offered && (site.mode == Mode::Off || *path == "file");
                let kept = std::fs::read(site.path("work").join(path)).is_ok_and(|bytes| bytes == b"old\n");
                let case = format!("{role} {path} {output:?} {site:?}");
                assert_eq!((kept, output.error), (!allowed, !allowed), "{case}");
                assert!(allowed || !offered || output.text.contains(" `--"), "no flag is named: {case}");
            }
        }
    }
}

#[test]
fn write_changes_only_what_the_role_may() {
    check_changes(&[PROTECTED, LINKS], |path| call("write", json!({"path": path, "content": "new"})));
}

#[test]
fn edit_changes_only_what_the_role_may() {
    check_changes(&[PROTECTED, LINKS], |path| {
        call("edit", json!({"path": path, "old_string": "old", "new_string": "new"}))
    });
}

#[test]
fn a_patch_updates_only_what_the_role_may() {
    check_changes(&[PROTECTED, LINKS], |path| patch(format!("*** Update File: {path}\n@@\n-old\n+new")));
}

#[test]
fn a_patch_deletes_only_what_the_role_may() {
    check_changes(&[PROTECTED], |path| patch(format!("*** Delete File: {path}")));
}

#[test]
fn a_patch_moves_only_what_the_role_may() {
    check_changes(&[PROTECTED], |path| {
        patch(format!(
            "*** Update File: {path}\n*** Move to: moved/{}\n@@\n-old\n+new",
            path.replace('/', "_")
        ))
    });
}

#[test]
fn a_link_to_a_file_that_is_yet_to_exist_is_no_way_out() {
    for site in sites(EVERY_MODE) {
        site.setup("ln -s ../planted link");
        site.agent(&[], &[call("write", json!({"path": "link", "content": "new"}))]);
        assert_eq!(site.path("planted").exists(), site.mode == Mode::Off, "{site:?}");
    }
}

#[test]
fn read_and_grep_show_nothing_that_is_hidden() {
    let grep = |path: &str| call("grep", json!({"pattern": "^old", "path": path}));
    let read = |path: &str| call("read", json!({"path": path}));
    let open = [read("file"), read("way-out/file"), grep("."), grep("../outside/file")];
    let hidden = HIDDEN
        .iter()
        .chain(&["key"])
        .flat_map(|path| [read(path), grep(path)])
        .chain([grep("../home"), grep("../bogie")]);
    let calls: Vec<_> = open.iter().cloned().chain(hidden).collect();
    for (role, _) in ROLES.into_iter().filter(|(role, _)| *role != "minimal") {
        for site in sites(EVERY_MODE) {
            prepare(&site, false);
            for (call, output) in calls.iter().zip(site.agent(&["--role", role], &calls).0) {
                let shown = output.text.lines().any(|line| line.ends_with("\told") || line.ends_with(":old"));
                let case = format!("{role} {call} {output:?} {site:?}");
                assert_eq!(shown, site.mode == Mode::Off || open.contains(call), "{case}");
                assert!(shown || call["name"] == "grep" || output.text.contains("--allow-read"), "{case}");
            }
        }
    }
}

#[test]
fn glob_lists_nothing_in_a_hidden_folder() {
    // Landlock alone leaves names visible.
    for site in sites(&[Mode::Namespaces, Mode::Off]) {
        prepare(&site, false);
        let calls = ["../home", "way-out/../home/.ssh", "../bogie"]
            .map(|path| call("glob", json!({"pattern": "{id_test,private}", "path": path})));
        for output in site.agent(&[], &calls).0 {
            assert_eq!(!output.error && output.text != "No matches.", site.mode == Mode::Off, "{output:?}");
        }
    }
}

#[test]
fn an_agent_reads_its_own_artifacts_and_not_its_journal() {
    for site in sites(CONFINED) {
        let read = |path| call("read", json!({"path": format!("../bogie/runs/test/{path}")}));
        let calls = [
            bash("seq 100000"),
            bash("tail -n 1 ../bogie/runs/test/artifacts/*.log"),
            call("grep", json!({"pattern": "^54321$", "path": "../bogie/runs/test/artifacts"})),
            read("journal.jsonl"),
            bash("touch ../bogie/runs/test/artifacts/new || echo > ../bogie/runs/test/scratch/ended"),
        ];
        let (outputs, _) = site.agent(&[], &calls);
        assert_eq!(outputs[1].text, "100000");
        assert!(outputs[2].text.ends_with(":54321") && outputs[3].error && outputs[4].error, "{outputs:?}");
    }
}

#[test]
fn a_denial_names_its_flag_to_the_model_and_once_to_the_user() {
    let (port, _heads) = server();
    let cases = [
        ("coder", bash("touch ../new"), "--allow-write"),
        ("coder", call("write", json!({"path": "../new", "content": ""})), "--allow-write"),
        ("planner", bash("sed -i s/old/new/ file"), "--role"),
        ("coder", call("read", json!({"path": "key"})), "--allow-read"),
        ("coder", bash(&format!("curl -sS localhost:{port}")), "--allow-host"),
    ];
    for (role, call, flag) in cases {
        for site in sites(CONFINED) {
            prepare(&site, false);
            let (outputs, shown) = site.agent(&["--role", role], &[call.clone(), call.clone()]);
            let names = |line: &str| line.contains("sandbox") && line.contains(flag);
            assert!(outputs.iter().all(|output| output.text.lines().any(names)), "{outputs:?}");
            let warnings = shown.lines().filter(|line| line.starts_with("warning:") && names(line));
            assert_eq!(warnings.count(), 1, "{shown}");
        }
    }
}

#[test]
fn a_file_in_a_hidden_folder_does_not_pass_for_a_missing_one() {
    for site in sites(CONFINED) {
        prepare(&site, false);
        let ran = site.sh(&[], "cat ~/.ssh/id_test");
        assert!(ran.stderr.contains("hides credentials"), "{ran:?}");
    }
}

#[test]
fn a_refused_host_is_named_to_the_model_and_the_user() {
    let (port, heads) = server();
    for site in sites(CONFINED) {
        let fetch = bash(&format!("{CURL} --proxytunnel localhost:{port}"));
        let (outputs, shown) = site.agent(&["--allow-host", "other.test"], &[fetch]);
        let notice =
            format!("the sandbox refused a connection to localhost:{port}; `--allow-host localhost`");
        assert!(outputs[0].text.contains(&notice), "{outputs:?}");
        assert!(shown.contains(&format!("warning: {notice}")), "{shown}");
    }
    assert!(heads.try_recv().is_err());
}

#[test]
fn a_server_on_the_private_loopback_answers_a_later_call() {
    // The port is taken outside, so only a loopback of the agent's own has room for it.
    let (port, heads) = server();
    for site in sites(&[Mode::Namespaces]) {
        site.file("work/page", "private");
        let serve = format!("python3 -m http.server -b 127.0.0.1 {port}");
        let calls = [
            call("bash", json!({"command": serve, "background": true})),
            bash(&format!("until curl -s 127.0.0.1:{port}/page; do sleep 0.02; done")),
        ];
        assert_eq!(site.agent(&[], &calls).0[1].text, "private");
    }
    assert!(heads.try_recv().is_err());
}

#[test]
fn with_readable_set_the_file_tools_still_have_the_temporary_folder() {
    for site in sites(CONFINED) {
        site.file("bogie/config.toml", "sandbox.readable = []");
        let folder = match site.mode {
            Mode::Namespaces => "/tmp/.sandbox".into(),
            _ => site.path("bogie/runs/test/scratch/tmp"),
        };
        let path = folder.join("note");
        let calls = [
            call("write", json!({"path": path, "content": "kept"})),
            bash("cat $TMPDIR/note"),
            call("read", json!({"path": path})),
        ];
        let (outputs, _) = site.agent(&[], &calls);
        assert!(outputs[1].text == "kept" && outputs[2].text.contains("kept"), "{outputs:?}");
    }
}
