//! Slash commands.

use super::*;

#[test]
fn undo_goes_back_a_message_at_a_time_and_keeps_the_users_edits() {
    let s = echoing();
    let terminal = s.chat(&[]);
    terminal.exchange("$ echo 1 >a").exchange("$ echo 2 >>a; touch b").exchange("only talk");
    s.put("mine", "");
    terminal
        .say("/diff")
        .shows("  +1\n  +2\n")
        .say("/undo")
        .shows("may hold edits of yours: a, b")
        .say("/undo")
        .rests_after("  Took back a\n  Took back b\n  To redo: /undo 5");
    assert_eq!((s.text("a"), s.has("b")), ("1\n".into(), false));
    terminal.exchange("$ touch c kept").say("/undo --keep kept").shows("Took back c\n  To redo: /undo 7");
    assert!(s.last().mentions("put your changes to files back") && !s.has("b"));
    terminal
        .say("/undo --keep kept")
        .shows("Took back a\n  To redo: /undo 7")
        .say("/undo")
        .shows("no message is left");
    assert_eq!(s.sh("ls"), "kept\nmine\n");
    terminal.say("/undo 2 --keep kept");
    until(|| s.has("a"));
}

#[test]
fn model_and_role_apply_from_the_next_message_and_a_wrong_one_changes_nothing() {
    let s = echoing();
    let terminal = s.chat(&[]);
    terminal.exchange("one").say("/role reviwer").shows("did you mean `reviewer`?");
    terminal.say("/model anthropic/x").shows("ANTHROPIC_API_KEY");
    terminal
        .say("/role rev")
        .say("/MODEL compatible/other")
        .shows("auto · reviewer · compatible/other")
        .exchange("two");
    assert!(
        s.last().body["model"] == "other"
            && s.last().mentions("Heard one")
            && !s.last().tools().contains(&"edit")
    );
    terminal.say("/new").exchange("three");
    assert!(!s.last().mentions("Heard one"));
}

#[test]
fn a_goal_is_judged_until_it_is_met_and_a_check_until_it_is_dropped() {
    let s = Scenario::new().model_by(|request| match request.purpose() {
        "judge" => call("verdict", json!({"verdict": "pass", "reason": "seen"})),
        _ => answer(&format!("Heard {}", request.prompt())),
    });
    let terminal = s.chat(&["--max-attempts", "1"]);
    terminal.say("/goal all is well").shows("judge passed").rests_after("the goal is met").exchange("thanks");
    assert_eq!(s.requests_for("judge").len(), 1);
    terminal
        .say("/check false")
        .say("/check true")
        .say("try")
        .shows("check failed: false")
        .shows("exhausted")
        .rests_after("(--max-attempts)");
    terminal.say("/goal off").shows("There is no goal or check.").exchange("free");
}

#[test]
fn compact_summarises_before_the_next_message_and_only_then() {
    let s = echoing();
    s.chat(&[]).exchange("$ echo old-output").say("/compact").exchange("next").exchange("later");
    assert_eq!(s.requests_for("summary").len(), 1);
    assert!(s.last().mentions("the notes") && s.last().results().is_empty());
}

#[test]
fn a_flow_runs_asks_and_gives_the_conversation_back() {
    let flow = r#"import { defineFlow } from "bogie";
        export default defineFlow({ meta: { name: "paint", description: "d" }, async run(wf, args) {
          const colour = await wf.human("Which **colour**?", { options: ["red", "blue"] });
          return (await wf.agent(`${args.task} in ${colour}, ${args.coats} coats`)).value;
        }});"#;
    let s = echoing().file(".bogie/flows/paint.js", flow);
    let terminal = s.chat(&[]);
    terminal.exchange("before").say("/flow paint the wall's top --coats 2");
    terminal
        .shows("  Which colour?\n\n  Answer: red|blue. Esc leaves it for later.\n\n────\n>  Your answer")
        .say("bleu")
        .shows("did you mean `blue`?");
    terminal
        .shows("> bleu\n")
        .press("\x03")
        .say("blue")
        .rests_after(&format!("Heard the wall's top in blue, 2 coats\n\n{DONE}"));
    terminal.exchange("after");
    assert!(s.last().mentions("Heard before") && s.last().mentions("It ended complete: Heard the wall"));
}

#[test]
fn resume_offers_the_runs_and_goes_on_with_one_that_was_killed() {
    let s = Scenario::new().model([bash("touch began; sleep 600"), answer("Recovered.")]);
    let mut first = s.start(&[]);
    until(|| s.has("began"));
    first.kill().unwrap();
    s.wait(first);
    let terminal = s.chat(&[]);
    terminal
        .say("/resume")
        .shows("› r  interrupted the task")
        .press("\r")
        .shows("> the task")
        .shows("It is interrupted.");
    terminal.say("/resume r").rests_after(&format!("Recovered.\n\n{DONE}"));
}

#[test]
fn help_lists_commands_and_a_mistyped_one_is_not_sent() {
    let s = echoing();
    let terminal = s.chat(&[]);
    terminal
        .say("/he")
        .shows("/undo [all|TURN]")
        .shows("Shift-Tab")
        .say("/unod")
        .shows("did you mean `undo`?");
    terminal
        .exchange("/usr/bin is odd")
        .say("$ sleep 600")
        .shows("• bash")
        .say("/new")
        .shows("the agent is working");
    terminal.say("/quit").has_left();
}
