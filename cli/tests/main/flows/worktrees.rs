//! Writers that are kept apart, and how their work comes together.

use serde_json::json;

use super::*;
use crate::scenario::says;

const LINES: &str = "1\n2\n3\n4\n5\n6\n7\n8\n";

fn writers(commands: [&str; 2]) -> Scenario {
    flow(&format!(
        "const all = await wf.parallel({}.map((command) => () => wf.agent(`$ ${{command}} | done`, {{ worktree: true }})));
         const seen = (await wf.exec('cat a')).value, merges = [];
         for (const each of all) merges.push(await wf.merge(each));
         return {{ seen, diff: all[0].diff, merges }};",
        json!(commands)
    ))
    .file("a", LINES)
}

#[test]
fn writers_start_from_the_workspace_as_it_is_and_their_changes_merge() {
    for git in [
        "git init -q; git add a; git commit -qm first; echo dirty > b",
        "git init -q; echo dirty > b",
        "echo dirty > b",
    ] {
        let run = writers(["sed -i s/1/one/ a; mkdir d; mv b d/c", "sed -i s/8/eight/ a"]);
        run.sh(git);
        let result = run.result(SCRIPT, &[]);
        assert_eq!(
            (&result["seen"], &result["merges"][0]),
            (&json!(LINES), &json!({"ok": true, "value": ["a", "b", "d/c"]}))
        );
        says(result["diff"].as_str().unwrap(), "-1\n+one\n");
        assert_eq!(
            (run.text("a"), run.text("d/c")),
            (LINES.replace('1', "one").replace('8', "eight"), "dirty\n".into())
        );
        assert!(
            !run.has("../bogie/worktrees/r")
                && !run.sh("git branch && git worktree list || true").contains("bogie")
        );
        // The worktrees are gone, and come back for merges that must be made again.
        run.bogie(&["undo", "r"]).exits(0);
        assert_eq!(run.text("a"), LINES);
        run.resumed(&[]);
        assert!(run.text("a").ends_with("eight\n") && run.has("d/c") && run.requests().len() == 4);
    }
}

#[test]
fn a_conflict_is_a_value_changes_nothing_and_its_work_is_kept() {
    for (commands, conflict) in [
        (["sed -i s/1/one/ a", "sed -i s/1/uno/ a; touch new"], "a"),
        (["rm a", "sed -i s/1/uno/ a; touch new"], "a"),
        (["touch x", "mkdir x; touch x/y new"], "x/y"),
        (["true", "rm .gitignore; echo theirs > secret; touch new"], "secret"),
    ] {
        let run = writers(commands).file(".gitignore", "secret").file("secret", "mine").committed();
        let ran = run.run_flow(SCRIPT, &["--json"]).exits(0).tells("work that was not merged is in");
        let merge = ran.json()["result"]["merges"][1].take();
        assert_eq!((&merge["status"], &merge["conflicts"]), (&json!("conflict"), &json!([conflict])));
        assert!(!run.has("new") && run.text("secret") == "mine");
        assert_eq!(
            run.sh("git ls-tree --name-only $(git branch --list 'bogie/*' --format '%(refname)') new"),
            "new\n",
            "{commands:?}\n{}{}",
            ran.stderr,
            run.sh("git log --all --stat --decorate; git worktree list")
        );
    }
}

#[test]
fn a_writer_can_use_git_in_its_worktree_and_touch_no_other_place() {
    let run = flow(
        r#"const session = wf.agentSession({ worktree: true });
           await session.ask("$ touch a; git add a; git commit -qm mine | ok");
           const work = await session.ask(`$ touch ${args.task}/b || touch t.sh || git log --format=%s`);
           return [work.value.split("\n").slice(-2), (await wf.exec("ls", { worktree: work })).value];"#,
    );
    let run = run.file("t.sh", "").committed();
    let result = run.result(SCRIPT, &["--protect", "t.sh", run.path("").to_str().unwrap()]);
    assert_eq!(result, json!([["mine", "first"], "a\nt.sh\n"]));
    assert_eq!(run.sh("ls; git log --format=%s"), "t.sh\nfirst\n");
}

#[test]
fn a_run_with_its_own_worktree_commits_each_step_to_its_branch() {
    let run = Scenario::new().file("sub/a", "old").committed().file("dirty", "");
    let run = run.model([
        write("a", "new"),
        bash("mkdir __pycache__; touch b __pycache__/c"),
        answer("done"),
        bash("rm b"),
        answer("gone"),
    ]);
    run.run(&["--worktree", "-C", "sub"])
        .exits(0)
        .tells("without your uncommitted changes")
        .tells("branch  bogie/r");
    run.bogie(&["resume", "r", "remove b"]).exits(0);
    let log = run.sh("git log --format=%s --name-status bogie/r ^main; git status --short");
    assert_eq!(
        log,
        "Turn 4: bash\n\nD\tsub/b\nTurn 2: bash\n\nA\tsub/b\nTurn 1: write\n\nM\tsub/a\n?? dirty\n"
    );

    let run = flow("await wf.exec('touch a', { label: 'Make a' }); await wf.agent('$ touch b | ok', { label: 'Make b' });").committed();
    run.result(SCRIPT, &["--worktree"]);
    assert_eq!(run.sh("git log --format=%s bogie/r; ls"), "Make b\nMake a\nfirst\n");
}

#[test]
fn a_worktree_that_cannot_be_is_refused_and_leaves_nothing() {
    let run = Scenario::new().calls([]);
    run.run(&["--worktree"]).exits(2).tells("needs a git repository");
    let run = run.committed();
    run.run(&["--worktree", "--check", "no-such-program"]).exits(2);
    run.run(&["--with", "commits"]).exits(2).tells("comes with --worktree");
    assert_eq!(run.sh("git branch; git worktree list | wc -l"), "* main\n1\n");
    run.run(&[]).exits(0);
    run.bogie(&["resume", "r", "more", "--worktree"]).exits(2).tells("is for a new run");
}

#[test]
fn a_further_merge_brings_reverts_too() {
    let run = flow(
        "const first = await wf.exec('echo new > a; touch extra', { worktree: true }); await wf.merge(first);
         return (await wf.merge(await wf.exec('echo old > a; rm extra', { worktree: first }))).value;",
    );
    let run = run.file("a", "old\n");
    assert_eq!(
        (run.result(SCRIPT, &[]), run.text("a"), run.has("extra")),
        (json!(["a", "extra"]), "old\n".into(), false)
    );
}

#[test]
fn a_worktree_is_no_way_around_what_is_protected_or_hidden() {
    let run = flow(
        "const work = await wf.exec('cat key; rm .gitignore; mkdir data; touch data/new', { worktree: true });
         return [work.output.includes('secret'), (await wf.merge(work)).conflicts];",
    );
    let run = run.file(".gitignore", "data").file("data/old", "").file("key", "secret");
    run.put("../bogie/config.toml", format!("sandbox.hide = [{:?}]", run.path("key")));
    assert_eq!(run.result(SCRIPT, &["--protect", "data"]), json!([false, ["data/new"]]));
}

#[test]
fn work_outlasts_the_removal_of_its_worktree_and_is_not_redone_for_anothers_undone_change() {
    let run = flow(
        "const [work] = await wf.parallel([() => wf.agent('$ sleep 0.3; touch a | ok', { worktree: true }), () => wf.exec('touch b')]);
         await wf.human('Merge?'); return (await wf.merge(work)).value;",
    );
    let run = run.committed();
    run.run_flow(SCRIPT, &[]).exits(5);
    run.sh("git worktree remove --force ../bogie/worktrees/r/*/; rm b");
    run.bogie(&["resume", "r"]).exits(5);
    run.bogie(&["answer", "r", "yes"]).exits(0);
    assert_eq!((run.resumed(&[]), run.has("b"), run.requests().len()), (json!(["a"]), true, 2));
}
