//! The editor.

use super::*;

#[test]
fn a_message_may_have_several_lines_and_pastes() {
    let s = echoing();
    let (terminal, long) = (s.chat(&[]), "line é\r\n".repeat(500));
    terminal.press("one\ntwo\x1b\rthree\\\rfour\x1b[13;2u\x1b[200~a\r\tb\x1b[201~");
    terminal
        .press(&format!("\x1b[200~{long}\x1b[201~"))
        .shows("> one\n  two\n  three\n  four\n  a\n      b[paste 1: 500 lines]\n");
    terminal.press("\r").rests_after(DONE);
    assert_eq!(s.last().prompt(), format!("one\ntwo\nthree\nfour\na\n\tb{}", long.replace('\r', "").trim()));
}

#[test]
fn earlier_messages_come_back_in_a_later_chat_but_no_key_does() {
    const KEY: &str = "sk-long-enough-to-be-a-key";
    let s = echoing().env("BOGIE_API_KEY", KEY);
    s.chat(&[]).exchange("first").say(&format!("use {KEY}")).shows("Heard use");
    s.chat(&[])
        .press("draft")
        .press(UP)
        .shows("> use [redacted")
        .press(UP)
        .shows("> first")
        .press(DOWN)
        .press(DOWN)
        .shows("> draft");
    assert_eq!(s.sh(&format!("grep -rl {KEY} ../bogie || true")), "");
}

#[test]
fn a_files_name_is_completed_unless_it_is_ignored() {
    let s = echoing()
        .file("src/parser.rs", "")
        .file("src/main.rs", "")
        .file("build/parser.rs", "")
        .file(".gitignore", "build");
    let terminal = s.chat(&[]);
    terminal
        .press("fix @prs")
        .ends_with("> fix @prs\n────\n› @src/parser.rs")
        .press("\tand @mai\r")
        .say("now");
    terminal.rests_after(&format!("Heard fix @src/parser.rs and @src/main.rs now\n\n{DONE}"));
}

#[test]
fn control_c_clears_then_warns_then_leaves() {
    let s = echoing();
    let terminal = s.chat(&[]);
    terminal
        .press("words\x03")
        .shows(">  Describe")
        .press("\x03")
        .shows("Ctrl-C again leaves")
        .press("\x03")
        .has_left();
    assert!(!s.has("../bogie/runs"));
}

#[test]
fn it_can_be_suspended_and_brought_back() {
    let s = echoing();
    let terminal = s.chat_under(&["bash", "-mc", r#""$@"; echo in the shell; fg >/dev/null"#, "-"], &[]);
    terminal.press("\x1a").shows("in the shell\n\n────").exchange("back").press("\x04").has_left();
}
