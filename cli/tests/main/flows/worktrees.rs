//! Writers that are kept apart, and how their work comes together.

use serde_json::json;

use super::*;
use crate::scenario::{says, until};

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
        (["touch x", "touch new; ln -s a x"], "x"),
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
           const work = await session.ask(`$ touch ${args.task}/b; touch t.sh || git log --format=%s`);
           return [work.value.split("\n").slice(-2), (await wf.exec("ls", { worktree: work })).value];"#,
    );
    let run = run.file("t.sh", "").committed();
    let result = run.result(SCRIPT, &["--protect", "t.sh", run.path("").to_str().unwrap()]);
    assert_eq!(result, json!([["mine", "first"], "a\nb\nt.sh\n"]));
    assert_eq!(run.sh("ls; git log --format=%s"), "t.sh\nfirst\n");
}

#[test]
fn a_run_with_its_own_worktree_commits_to_its_branch_at_each_ending() {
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
    assert_eq!(log, "remove b\n\nD\tsub/b\nthe task\n\nM\tsub/a\nA\tsub/b\n?? dirty\n");

    let run = flow("await wf.exec('touch a', { label: 'Make a' }); await wf.agent('$ touch b | ok', { label: 'Make b' });").committed();
    run.result(SCRIPT, &["--worktree", "Make two files"]);
    assert_eq!(run.sh("git log --format=%s --name-only main..bogie/r; ls"), "Make two files\n\na\nb\n");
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
        "const work = await wf.exec('cat key; rm .gitignore; touch data/new', { worktree: true });
         return [work.output.includes('secret'), work.output.includes('Read-only'), (await wf.merge(work)).ok];",
    );
    let run = run.file(".gitignore", "data").file("data/old", "").file("key", "secret");
    run.put("../bogie/config.toml", format!("sandbox.hide = [{:?}]", run.path("key")));
    assert_eq!(run.result(SCRIPT, &["--protect", "data"]), json!([false, true, true]));
    assert!(!run.has("data/new"));

    let run = flow(
        "const work = await wf.exec('echo theirs >a.pem', { worktree: true });
         await wf.exec('touch a.pem');
         return (await wf.merge(work)).conflicts;",
    );
    assert_eq!(run.result(SCRIPT, &["--protect", "*.pem"]), json!(["a.pem"]));
}

#[test]
fn work_outlasts_the_removal_of_its_worktree_and_is_not_redone_for_anothers_undone_change() {
    let run = flow(
        "const [work] = await wf.parallel([() => wf.agent('$ sleep 0.3; touch a | ok', { worktree: true }), () => wf.exec('touch b')]);
         await wf.human('Merge?'); return (await wf.merge(work)).value;",
    );
    let run = run.committed();
    run.run_flow(SCRIPT, &[]).exits(5);
    run.sh("rm -r ../bogie/worktrees/r; rm b");
    run.bogie(&["resume", "r"]).exits(5);
    run.bogie(&["answer", "r", "yes"]).exits(0);
    assert_eq!((run.resumed(&[]), run.has("b"), run.requests().len()), (json!(["a"]), true, 2));
}

#[test]
fn a_reviewer_sees_the_change_in_a_private_workspace() {
    let run = Scenario::new().file("a", "old\n").committed().model_by(|request| {
        match (request.tools().contains(&"write"), request.turn()) {
            (true, 0) => write("a", "new\n"),
            (true, _) => answer("done"),
            (false, 0) => bash("git diff"),
            (false, _) => http(400, "that is enough"),
        }
    });
    run.run_flow("review-loop", &["--worktree", "change it"]);
    says(&run.last().results()[0], "-old\n+new");
}

#[test]
fn a_steps_mcp_server_and_hook_work_in_its_workspace() {
    let server = r#"
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    if request["method"] == "tools/call":
        open(sys.argv[1], "w").write("server")
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}},
        "tools/list": {"tools": [{"name": "touch", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": []},
    }.get(request["method"])
    reply = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"#;
    let run =
        flow("const work = await wf.agent('go', { worktree: true }); return work.diff.match(/b\\/.*/g);")
            .committed();
    let servers =
        json!({"mcpServers": {"s": {"command": "python3", "args": ["-c", server, run.path("by-server")]}}});
    let hook = format!(
        "[rails.hook]\ncommand = 'echo hook >{}'\non = ['after_tool']\nsandbox = false",
        run.path("by-hook").display()
    );
    let run = run.file("../bogie/mcp.json", servers.to_string()).config(&hook).model_by(|request| {
        match request.turn() {
            0 => call("more_tools", json!({"name": "mcp__s__touch", "arguments": {"now": true}})),
            _ => answer("done"),
        }
    });
    let files = json!(["b/by-hook", "b/by-hook", "b/by-server", "b/by-server"]);
    assert_eq!(run.result(SCRIPT, &[]), files, "{:?}", run.last().results());
    assert_eq!(run.sh("ls"), "");
}

#[test]
fn a_merge_is_all_or_nothing_whatever_stops_it() {
    let count = |run: &Scenario| run.sh("grep -lx new f* | wc -l").trim().to_owned();
    let merging = "return (await wf.merge(await wf.exec('for f in f* z/last; do echo new >$f; done', { worktree: true }))).reason;";
    for signal in ["INT", "KILL"] {
        let run = flow(merging).file("z/last", "old");
        run.sh("seq 1000 2499 | split -l1 -da4 - f");
        // Each rename is held up, so that the signal comes in the middle of the merge.
        let mut traced = run.program("strace");
        traced.args([
            "-fo",
            "/dev/null",
            "--seccomp-bpf",
            "-e",
            "trace=rename",
            "-e",
            "inject=rename:delay_exit=300",
        ]);
        traced.args([
            "bash",
            "-c",
            "echo $$ >../pid; exec \"$@\"",
            "-",
            env!("CARGO_BIN_EXE_bogie"),
            "flow",
            "run",
            SCRIPT,
        ]);
        let running =
            traced.args(["--id", "r", "--model", &run.model, "--base-url", &run.url()]).spawn().unwrap();
        until(|| std::fs::read(run.path("f0100")).is_ok_and(|content| content == b"new\n"));
        run.sh(&format!("kill -{signal} $(cat ../pid)"));
        run.wait(running);
        let listed =
            run.bogie(&["show", "r", "--json"]).exits(0).json()["changed_files"].as_array().unwrap().len();
        assert!(
            [("0".into(), 0), ("1500".into(), 1501)].contains(&(count(&run), listed)),
            "{signal}: {} and {listed}",
            count(&run)
        );
        run.resumed(&[]);
        assert_eq!((count(&run), run.sh("ls -A | wc -l")), ("1500".into(), "1501\n".into()));
        run.bogie(&["undo", "r"]).exits(0);
        assert_eq!(count(&run), "0");
    }

    // The last file cannot be written: a folder with an ignored file has taken its place since the snapshot.
    let run = flow(
        "const work = await wf.exec('echo new >f1; rm -r z; echo new >z', { worktree: true });
         await wf.exec('touch z/a.o');
         return (await wf.merge(work)).reason;",
    );
    let run = run.file("f1", "old").file("z/last", "old").file(".gitignore", "*.o");
    says(run.result(SCRIPT, &[]).as_str().unwrap(), "nothing was merged: z");
    assert_eq!(run.sh("cat f1 z/last; ls -A"), "oldold.gitignore\nf1\nz\n");
}
