//! `diff`, `undo` and `fork`.

use serde_json::json;

use crate::scenario::{Scenario, says, until};
use crate::server::*;

const FILES: &str = "seq 9 >numbers; echo bye >gone; echo 'echo' >tool; echo '*.out' >.gitignore";
const COMMIT: &str = "git init -q; git add .; git commit -qm base";
const LISTING: &str = "find . -name .git -prune -o -name .bogie -prune -o -name '*.out' -o -name __pycache__ -prune -o -type l -printf '%p %l\\n' -o -type f -printf '%m ' -exec cksum {} \\; | sort";

#[test]
fn diff_and_undo_work_in_every_kind_of_folder_and_leave_git_alone() {
    let dirty = "echo stashed >>tool; git stash -q; echo staged >staged; git add staged; echo mine >>numbers; echo x >loose";
    let setups = [
        FILES.to_owned(),
        format!("{FILES}; git init -q"),
        format!("{FILES}; {COMMIT}; {dirty}"),
        format!("mkdir ../main; cd ../main; {FILES}; {COMMIT}; git worktree add -q ../work"),
    ];
    for setup in setups {
        let shell = "rm gone; chmod +x tool; ln -s tool link; printf '\\0\\1' >blob; echo >a.out; echo >brief; mkdir __pycache__; echo >__pycache__/a";
        let s = Scenario::new().calls([
            edit("numbers", "2\n", "two\n").and(write("d/né w", "n\n")),
            bash(shell),
            bash("rm brief"),
        ]);
        s.sh(&setup);
        let git = || s.sh("find .git ../main/.git -type f -exec cksum {} + 2>/dev/null | sort");
        let (files, records) = (s.sh(LISTING), git());
        let changed = &s.run(&["--json"]).exits(0).json()["changed_files"];
        assert_eq!(*changed, json!(["blob", "d/né w", "gone", "link", "numbers", "tool"]), "{setup}");
        let (after, patch) = (s.sh(LISTING), s.bogie(&["diff", "r"]).exits(0).stdout);
        assert!(patch.contains("+two") && !patch.contains("+mine"), "{patch}");
        s.bogie(&["undo", "r"]).exits(0);
        assert_eq!((s.sh(LISTING), git(), s.has("d")), (files, records, false), "{setup}");
        assert_eq!(s.bogie(&["diff", "r"]).exits(0).stdout, "");
        s.put("../patch", patch);
        s.sh("git apply ../patch");
        assert_eq!(s.sh(LISTING), after, "{setup}");
    }
}

#[test]
fn what_the_user_edits_during_and_after_a_run_is_theirs() {
    let s = Scenario::new().file("f", "a\nb\nc\nd\ne\nf\ng\nh\ni\n");
    let (file, other) = (s.path("f"), s.path("notes"));
    let s = s.model_by(move |request| match request.results().len() {
        0 => edit("f", "a\n", "agent 1\n"),
        1 => {
            std::fs::write(&file, std::fs::read_to_string(&file).unwrap().replace("\nd\n", "\nduring\n"))
                .unwrap();
            std::fs::write(&other, "mine").unwrap();
            edit("f", "\nf\n", "\nagent 2\n")
        }
        _ => answer("done"),
    });
    assert_eq!(s.run(&["--json"]).exits(0).json()["changed_files"], json!(["f"]));
    s.sh("sed -i 's/^i$/since/' f");
    let patch = s.bogie(&["diff", "r"]).stdout;
    assert_eq!(
        patch.lines().filter(|line| line.starts_with('+')).collect::<Vec<_>>(),
        ["+++ b/f", "+agent 1", "+agent 2"]
    );
    s.bogie(&["undo", "r"]).exits(0);
    assert_eq!([s.text("f"), s.text("notes")], ["a\nb\nc\nduring\ne\nf\ng\nh\nsince\n", "mine"]);
}

#[test]
fn a_line_that_both_changed_is_left_and_reported() {
    let s = Scenario::new().file("a", "old\n").calls([write("a", "agent\n").and(write("b", "agent\n"))]);
    s.run(&[]).exits(0);
    s.put("a", "user\n");
    s.bogie(&["undo", "r"]).exits(3).tells("a was left as it is");
    assert!(s.text("a") == "user\n" && !s.has("b"));
    assert!(s.bogie(&["diff", "r"]).stdout.ends_with("\n-old\n+agent\n"));
}

#[test]
fn undo_goes_to_any_turn_and_back_and_the_model_is_told() {
    let s = Scenario::new().model([
        write("f", "1"),
        bash("rm f; mkdir f; echo 2 >f/g"),
        answer("done"),
        answer("seen"),
    ]);
    s.run(&[]).exits(0);
    s.bogie(&["undo", "r", "--to", "1"]).exits(0);
    assert_eq!(s.text("f"), "1");
    s.bogie(&["undo", "r"]).exits(0);
    s.bogie(&["undo", "r"]).exits(0).tells("nothing to undo");
    assert!(!s.has("f"));
    s.bogie(&["undo", "r", "--to", "3"]).exits(0);
    assert_eq!(s.text("f/g"), "2\n");
    s.bogie(&["resume", "r", "look"]).exits(0);
    assert!(s.last().mentions("put your changes to files back"));
}

#[test]
fn a_fork_goes_on_from_an_earlier_turn() {
    let s = Scenario::new().model([
        write("a", "1"),
        write("b", "2"),
        answer("done"),
        write("c", "3"),
        answer("other way"),
    ]);
    s.run(&[]).exits(0);
    s.bogie(&["fork", "r", "--at", "1", "--keep-files"]).exits(0);
    assert!(s.has("b"));
    assert_eq!(s.bogie(&["fork", "r", "--at", "1", "--id", "twin"]).exits(0).stdout, "twin\n");
    let summary = s.bogie(&["resume", "twin", "try c", "--json"]).exits(0).json();
    assert_eq!((&summary["turns"], &summary["changed_files"]), (&json!(3), &json!(["a", "c"])));
    assert_eq!(
        (s.last().results(), s.sh("ls")),
        (vec!["Wrote a.".into(), "Wrote c.".into()], "a\nc\n".into())
    );
    assert_eq!(s.bogie(&["show", "r", "--json"]).json()["result"], "done");
}

#[test]
fn a_file_too_large_to_keep_is_named_and_never_destroyed() {
    let s = Scenario::new().calls([bash("echo more >>big")]);
    s.sh("truncate -s 33M big");
    s.run(&[]).exits(0);
    s.bogie(&["diff", "r"]).exits(0).tells("too large");
    s.bogie(&["undo", "r"]).exits(3).tells("big was left");
    says(&s.sh("tail -c 5 big"), "more");
}

#[test]
fn undo_deletes_nothing_that_was_only_moved() {
    let s = Scenario::new().file(".gitignore", "/data\n").file("data/.env", "secret").file("kept", "text");
    let s = s.calls([bash(
        "mv data/.env env.old; mkdir d; mv big d/big; mv kept moved; cp -p moved copy; ln .gitignore twin",
    )]);
    s.sh("truncate -s 33M big; truncate -s 70M data/large; sleep 0.05");
    s.run(&[]).exits(0);
    s.bogie(&["undo", "r"])
        .exits(3)
        .tells("env.old was left as it is")
        .tells("removed copy")
        .tells("restored big");
    assert_eq!(s.sh("ls; stat -c %s big; cat env.old"), "big\ndata\nenv.old\nkept\n34603008\nsecret");
}

#[test]
fn the_patch_of_a_subfolder_applies_there() {
    let s = Scenario::new().file("sub/a", "old\n").calls([write("a", "new\n")]);
    s.sh(COMMIT);
    assert_eq!(s.run(&["-C", "sub", "--json"]).exits(0).json()["changed_files"], json!(["a"]));
    s.put("../patch", s.bogie(&["diff", "r"]).stdout);
    assert_eq!(s.sh("cd sub; git checkout -q .; git apply ../../patch; cat a"), "new\n");
}

#[test]
fn a_second_run_in_one_folder_is_warned() {
    let s = Scenario::new().model([bash("touch up; sleep 600"), answer("done"), answer("done")]);
    let (first, again) = (s.start(&[]), ["run", "x", "--model", &s.model, "--base-url", &s.url()]);
    until(|| s.has("up"));
    s.bogie(&again).exits(0).tells("another run is working");
    s.bogie(&["stop", "r"]).exits(0);
    s.wait(first).exits(130);
    assert!(!s.bogie(&again).exits(0).stderr.contains("another run"));
}

#[test]
fn pipes_and_huge_rules_in_gits_files_hang_nothing() {
    let s = Scenario::new().file("a", "old");
    let spoil = "echo new >a; truncate -s 30M .gitignore; for f in .git/index .git/refs/heads/*; do rm $f; mkfifo $f; done";
    let s = s.calls([bash(spoil), bash("true")]);
    s.sh(COMMIT);
    s.run(&[]).exits(0);
    s.bogie(&["undo", "r"]).exits(0);
    assert_eq!(s.text("a"), "old");
}

#[test]
fn any_series_of_changes_can_be_taken_back_to_any_turn() {
    for seed in 0..6 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut step = || {
            let [a, b] = [(); 2].map(|()| rng.choice(["a", "b", "d", "d/a", "d/e", "d/e/f"]).unwrap());
            let word = rng.u16(..);
            let actions = [
                format!("echo {word} >>{a}"),
                format!("rm -rf {a}; mkdir -p {a}; echo {word} >{a}/f"),
                format!("rm -rf {a}"),
                format!("mv {a} {b}"),
                format!("[ -f {a} ] && chmod +x {a}"),
                format!("rm -rf {a}; ln -s .gitignore {a}x"),
            ];
            rng.choice(actions).unwrap()
        };
        let turns: Vec<_> = (0..6)
            .map(|_| bash(&format!("({}; {}; {}) 2>/dev/null; {LISTING}", step(), step(), step())))
            .collect();
        let s = Scenario::new().file(".gitignore", "").file("a", "a").file("d/a", "d").calls(turns);
        let listing = || s.sh(LISTING).trim_end().to_owned();
        let states = [vec![listing()], s.results(&[])].concat();
        for turn in (0..5).map(|_| rng.usize(..states.len())) {
            s.bogie(&["undo", "r", "--to", &turn.to_string()]).exits(0);
            assert_eq!(listing(), states[turn], "seed {seed}, turn {turn}");
        }
    }
}
