//! Damaged input for each parser of our own. `BOGIE_FUZZ_ROUNDS` sets how much.

use std::ops::Range;

use serde_json::json;

use crate::scenario::{Ran, Scenario};
use crate::server::*;

fn seeds() -> Range<u64> {
    0..std::env::var("BOGIE_FUZZ_ROUNDS").map_or(40, |rounds| rounds.parse().unwrap())
}

/// It ended with one of these codes, and nothing panicked on the way.
#[track_caller]
fn survives(s: &Scenario, args: &[&str], codes: &[i32], input: &str) -> Ran {
    let ran = Ran::from(s.spawn(args));
    let is_fine = ran.code.is_some_and(|code| codes.contains(&code)) && !ran.stderr.contains("panicked");
    assert!(is_fine, "{args:?} gave {:?}: {}\non {input}", ran.code, ran.stderr);
    ran
}

#[test]
fn a_role_is_used_or_refused_by_its_file() {
    const ROLE: &str = "---\nname: own\ndescription: \"A role: mine\"\nrails: [shell, read]\ntools:\n  - bash\n  - read\nwrite: false\n---\nBe brief.\n";
    let s = Scenario::new().config("sandbox.enabled = false");
    for role in seeds().map(|seed| garbled(ROLE, seed)) {
        s.put("../bogie/roles/own.md", &role);
        let ran = survives(&s, &["sandbox", "--role", "own", "true"], &[0, 2], &role);
        assert!(ran.code == Some(0) || ran.stderr.contains("own.md"), "{role}: {}", ran.stderr);
    }
}

#[test]
fn a_graph_that_passes_its_check_can_be_drawn_and_rehearsed() {
    let (s, sample) = (
        Scenario::new(),
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/feature.yaml")).unwrap(),
    );
    for graph in seeds().map(|seed| garbled(&sample, seed)) {
        s.put("g.yaml", &graph);
        if survives(&s, &["flow", "check", "g.yaml", "--mermaid"], &[0, 2], &graph).code == Some(0) {
            survives(&s, &["flow", "test", "g.yaml", "a task"], &[0, 1, 2, 3, 4], &graph);
        }
    }
}

#[test]
fn a_damaged_journal_is_shown_and_resumed_or_refused_and_is_only_added_to() {
    let s = Scenario::on(Wire::Messages).model_by(|_| answer("done"));
    let sample = include_str!("formats/journal-1.jsonl")
        .replace("/ROOT", s.path("../").canonicalize().unwrap().to_str().unwrap());
    let resume = ["resume", "r", "more", "--model", &s.model, "--base-url", &s.url(), "-C", "."];
    for journal in seeds().map(|seed| garbled(&sample, seed)) {
        s.put("../bogie/runs/r/journal.jsonl", &journal);
        survives(&s, &["show", "r"], &[0, 2], &journal);
        survives(&s, &["show", "r", "--atif"], &[0, 2], &journal);
        survives(&s, &resume, &[0, 1, 2, 3, 4], &journal);
        assert!(s.text("../bogie/runs/r/journal.jsonl").starts_with(&journal));
    }
}

#[test]
fn a_damaged_stream_fails_or_gives_a_reply_that_can_be_stored_and_sent_back() {
    for seed in seeds() {
        let reply = answer("Some words, é.").and(read("a")).and(read("b")).thinking("Hm.");
        let s = Scenario::on(WIRES[seed as usize % 3])
            .config("retries = 0")
            .calls([reply.failing(Fault::Garbled(seed))]);
        let run =
            ["run", "t", "--id", "r", "--model", &s.model, "--base-url", &s.url(), "--max-tokens", "1000000"];
        survives(&s, &run, &[0, 1, 3, 4], &format!("seed {seed}"));
        assert!(!survives(&s, &["show", "r"], &[0], &format!("seed {seed}")).stderr.contains("damaged"));
    }
}

#[test]
fn a_damaged_patch_is_applied_whole_or_not_at_all() {
    const PATCH: &str = "*** Begin Patch\n*** Update File: a\n@@ fn é\n one\n-two\n+2\n@@\n-four\n*** End of File\n\
                         *** Update File: b\n*** Move to: d/c\n-x\n+y\n*** Add File: e\n+new\n*** Delete File: f\n*** End Patch\n";
    const STATE: &str = "find . -type f -exec cksum {} + | sort";
    let reset = format!(
        r"find . -mindepth 1 -delete; printf 'fn é\r\none\r\ntwo\r\nthree\r\nfour' >a; echo x >b; touch f; {STATE}"
    );
    for batch in Vec::from_iter(seeds()).chunks(50) {
        let round = |seed: &u64| {
            bash(&reset).and(call("apply_patch", json!({"input": garbled(PATCH, *seed)}))).and(bash(STATE))
        };
        let s =
            Scenario::new().config("models.'compatible/m'.apply_patch = true").calls(batch.iter().map(round));
        s.run(&["--without", "stall,context,checkpoints"]).exits(0);
        for (seed, results) in batch.iter().zip(s.last().results().chunks(3)) {
            let is_untouched = results[0] == results[2];
            assert!(
                results[1].starts_with("Done") || results[1].contains("Only this much") || is_untouched,
                "seed {seed}: {results:?}"
            );
        }
    }
}

#[test]
fn a_patch_between_any_two_files_gives_the_second() {
    let pairs = Vec::from_iter(seeds().take(200).map(|seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        let signed: Vec<_> = (0..12)
            .map(|line| {
                (
                    rng.choice([' ', ' ', '-', '+']).unwrap(),
                    format!("{}é {line}\n", " ".repeat(rng.usize(..3))),
                )
            })
            .collect();
        let side = |left_out| {
            signed.iter().filter(|(sign, _)| *sign != left_out).map(|(_, line)| &**line).collect::<String>()
        };
        (side('+'), side('-'), signed.iter().map(|(sign, line)| format!("{sign}{line}")).collect::<String>())
    }));
    let files = pairs
        .iter()
        .enumerate()
        .map(|(name, (.., hunk))| format!("*** Update File: {name}\n@@\n{hunk}"))
        .collect::<String>();
    let s =
        Scenario::new().config("models.'compatible/m'.apply_patch = true").calls([patch(files.trim_end())]);
    pairs.iter().enumerate().for_each(|(name, (old, ..))| s.put(&name.to_string(), old));
    s.run(&[]).exits(0);
    pairs
        .iter()
        .enumerate()
        .for_each(|(name, (_, new, _))| assert_eq!(&s.text(&name.to_string()), new, "seed {name}"));
}
