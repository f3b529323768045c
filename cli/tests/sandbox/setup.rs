//! `--setup`: what it may reach, who gets its result, and when it runs again.

use serde_json::json;

use crate::site::{CONFINED, Mode, Site, sites};

/// Each run of it makes another number. It installs the manifest, and notes whether an agent has been at the code.
const SETUP: &str =
    "mkdir -p deps; cat package.json >deps/installed; cat cod[e] >deps/saw; echo $RANDOM$RANDOM >deps/number";

fn projects() -> impl Iterator<Item = Site> {
    sites(CONFINED).inspect(|site| {
        site.setup("git init -q -b main; echo deps >.gitignore; echo 1 >package.json; echo user >code; git add -A; git commit -qm first");
    })
}

#[test]
fn its_result_is_kept_while_the_command_and_the_manifests_are_the_same() {
    for site in projects() {
        for place in [&["--worktree"][..], &[]] {
            let number = |id: &str, setup: &str| {
                site.run(
                    &format!("{id}{}", place.len()),
                    &[&["--setup", setup], place].concat(),
                    &["cat deps/number"],
                )
                .1
                .remove(0)
            };
            let first = number("a", SETUP);
            site.setup("echo other >>code; git commit -qam code");
            // Without mount namespaces each private workspace lies at a new path, and so is set up anew.
            let is_kept = place.is_empty() || site.mode == Mode::Namespaces;
            assert_eq!(number("b", SETUP) == first, is_kept, "{site:?}");
            site.setup("echo 2 >>package.json; git commit -qam manifest");
            let second = number("c", SETUP);
            assert!(second != first && number("d", &format!("{SETUP}; true")) != second);
            assert_eq!(site.path("work/deps").exists(), place.is_empty());
        }
        site.setup("rm -r deps");
        assert_eq!(site.run("e", &["--setup", &format!("{SETUP}; true")], &["ls deps | wc -l"]).1, ["3"]);
    }
}

#[test]
fn all_workspaces_get_it_and_it_never_runs_on_what_an_agent_wrote() {
    for site in projects() {
        let body = "await wf.exec('echo agent >code; echo 9 >package.json');
                    const look = () => wf.exec('cat deps/installed deps/saw code; git status --short; echo mine >deps/saw', { worktree: true });
                    return (await wf.parallel([look, look])).map((each) => each.output);";
        for (id, place) in [("private", &["--worktree"][..]), ("in-place", &[])] {
            let summary = site.flow(id, &[&["--setup", SETUP], place].concat(), body);
            let seen = "1\nuser\nagent\n M code\n M package.json\n";
            assert_eq!(summary["result"], json!([seen, seen]), "{id} {site:?}");
            assert_eq!(summary["changed_ignored"], json!([]));
        }

        site.setup("git checkout -q .");
        let (_, said) =
            site.run("r", &["--setup", SETUP, "--worktree"], &["echo 9 >package.json; cat deps/number"]);
        site.script(&["", "", "cat deps/installed deps/number"]);
        assert!(
            site.bogie(&["resume", "r", "more", "--events"]).ok().contains(&format!("\"1\\n{}\"", said[0]))
        );
        site.bogie(&["resume", "r", "more", "--setup", "true"]).fails(2, "--setup is for a new run");
    }
}

#[test]
fn what_was_built_for_other_code_looks_older_than_that_code() {
    for site in projects().filter(|site| site.mode == Mode::Namespaces) {
        site.setup("echo newer >code; git commit -qam second");
        let flags = ["--worktree", "--setup", SETUP];
        site.run("old", &[&flags[..], &["--base", "HEAD~"]].concat(), &[]);
        let (_, said) = site.run("new", &flags, &["cat deps/saw; find code package.json -newer deps/saw"]);
        assert_eq!(said, ["user\ncode"]);
    }
}

#[test]
fn one_that_fails_refuses_the_run_with_its_output_and_leaves_nothing() {
    for site in projects() {
        for place in [&["--worktree"][..], &[]] {
            let flags = [&["--setup", "echo no such package; exit 7"], place].concat();
            site.try_run("r", &flags, &["touch ran"]).fails(2, "exit code 7:\nno such package");
            assert_eq!(site.setup("ls -A ../bogie/runs; ls -A ../bogie/worktrees 2>/dev/null; git status --short; git branch"), "* main\n");
        }
        site.try_run("r", &["--setup", " "], &[]).fails(2, "must not be empty");
        site.try_run("r", &["--check", "deps/test"], &[]).fails(2, "--setup");
    }
}

#[test]
fn an_untrusted_repository_cannot_ask_for_one() {
    let site = projects().next().unwrap();
    site.file("work/.bogie/config.toml", "setup = 'touch ran'");
    let (summary, _) = site.run("r", &[], &[]);
    assert!(
        !site.path("work/ran").exists() && summary["warnings"].to_string().contains("setup"),
        "{summary}"
    );
    site.bogie(&["trust"]).ok();
    site.run("s", &[], &[]);
    assert!(site.path("work/ran").exists());
}

#[test]
fn at_another_path_it_sees_the_ignored_files_that_the_run_started_with() {
    for site in projects().filter(|site| site.mode == Mode::Landlock) {
        site.setup("echo .npmrc >>.gitignore; echo user >.npmrc");
        let body = "await wf.exec('echo agent >.npmrc'); return (await wf.exec('cat deps/saw', { worktree: true })).output;";
        assert_eq!(
            site.flow("r", &["--setup", "mkdir -p deps; cat .npmrc >deps/saw"], body)["result"],
            "user\n"
        );
    }
}
