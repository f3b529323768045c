//! Models that go round in circles, and some that only seem to.

use crate::scenario::Scenario;
use crate::server::*;

/// A model whose reply depends on the turn alone, and that answers after `turns`.
fn by_turn(run: Scenario, turns: usize, reply: fn(usize) -> Reply) -> Scenario {
    run.calls((0..turns).map(reply))
}

#[track_caller]
fn check(reply: fn(usize) -> Reply, warned_after: usize, blocked_after: usize) {
    let run = by_turn(Scenario::new(), 40, reply);
    run.run(&["--check", "true"]).exits(3).tells("no progress");
    let warned = run.requests().iter().position(|request| request.mentions("Warning: no progress"));
    assert_eq!((warned, run.requests().len()), (Some(warned_after), blocked_after));
}

#[test]
fn the_same_call_and_result_draws_a_warning_at_three_and_ends_at_six() {
    check(|_| bash("ls"), 3, 6);
    check(|_| bash("ls").and(bash("ls")), 3, 6);
    check(|_| bash("echo \"1 failed in 0.${RANDOM}s\"; false"), 3, 6);
    check(|_| bash("seq 100000"), 3, 6);
    check(|turn| raw_call("bash", &format!("{{\"command\":{}\"ls\"}}", " ".repeat(turn))), 3, 6);
    check(|_| write("a", "same"), 3, 6);
}

#[test]
fn longer_circles_end_too() {
    check(|turn| bash(["ls", "pwd"][turn % 2]), 6, 12);
    check(|turn| write("a", ["one", "two"][turn % 2]), 12, 22);
    check(|_| bash("echo x >> a"), 11, 21);
    check(|turn| read(&format!("missing-{turn}")), 10, 20);
}

#[test]
fn a_policy_that_denies_everything_cannot_keep_a_run_going() {
    let denies = Scenario::new().config("[policy]\ndefault = 'deny'");
    let run = by_turn(denies, 40, |turn| finish("blocked", &format!("attempt {turn}")));
    run.run(&["--check", "false"]).exits(3).tells("every call of the last 20 turns was refused");
}

#[test]
fn repeats_among_real_work_are_left_alone() {
    let polls = by_turn(Scenario::new(), 25, |_| bash("echo x >> $TMPDIR/n; wc -l < $TMPDIR/n"));
    let tests = by_turn(Scenario::new(), 25, |turn| {
        if turn % 2 == 0 { bash("false") } else { bash(&format!("echo {turn}")) }
    });
    let errors = by_turn(Scenario::new(), 25, |turn| bash(&format!("echo Error: stage {turn}; false")));
    for run in [polls, tests, errors] {
        run.run(&[]).exits(0);
        assert!(!run.last().mentions("no progress"));
    }
    by_turn(Scenario::new(), 8, |_| bash("ls")).run(&["--without", "stall"]).exits(0);
}

#[test]
fn the_count_outlasts_a_process_and_starts_again_after_the_stop() {
    let run = by_turn(Scenario::new(), 9, |_| bash("ls"));
    run.run(&["--max-turns", "4"]).exits(4);
    run.bogie(&["resume", "r", "--max-turns", "99"]).exits(3);
    assert_eq!(run.requests().len(), 6);
    run.bogie(&["resume", "r"]).exits(0);
}
