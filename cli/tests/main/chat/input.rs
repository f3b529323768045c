//! What can be typed besides a message: shell commands, pictures and the user's own slash commands.

use super::*;
use crate::providers::PNG;

const PNG_BASE64: &str = "iVBORw0KGgo";

#[test]
fn a_shell_command_has_the_users_rights_but_no_key_and_the_agent_hears_of_it() {
    let s = echoing().file("../home/notes", "my notes\n").env("BOGIE_API_KEY", "a-key-that-is-long");
    let terminal = s.chat(&[]);
    terminal
        .say("!cat ~/notes; echo \"<$BOGIE_API_KEY>\"; exit 3")
        .rests_after("    my notes\n    <>\n    It exited with 3.");
    terminal
        .say("!sleep 600")
        .shows("running your command")
        .press(ESC)
        .rests_after("The command was interrupted.");
    assert!(s.requests().is_empty());
    terminal.exchange("explain");
    assert!(s.last().mentions("It exited with 3, and printed:\nmy notes"));
}

#[test]
fn a_shell_command_sees_the_private_workspace() {
    let s = echoing().committed();
    s.chat(&["--worktree"]).exchange("$ touch made").say("!ls").rests_after("! ls\n    made");
    assert!(!s.has("made"));
}

#[test]
fn a_picture_goes_with_its_message_on_every_wire() {
    for (wire, part) in
        [(Wire::Chat, "image_url"), (Wire::Responses, "input_image"), (Wire::Messages, "media_type")]
    {
        let s = Scenario::on(wire)
            .file("a.png", PNG)
            .file("../home/my shot.png", PNG)
            .file("b.png", PNG)
            .file("c d.png", PNG)
            .calls([answer("Seen.")]);
        let dropped = s.path("../home/my shot.png").display().to_string().replace(' ', "\\ ");
        let terminal = s.chat(&[]);
        terminal
            .say(&format!("see @a.png, {dropped}, @\"c d.png\" and b.png"))
            .shows("with the picture WORK/a.png")
            .rests_after(DONE);
        terminal.say("and now?").rests_after(&format!("done\n\n{DONE}"));
        for request in s.requests() {
            assert!(request.mentions(part), "{}", request.body);
            assert_eq!(request.body.to_string().matches(PNG_BASE64).count(), 3, "{}", request.body);
        }
        s.assert_requests_only_grow();
    }
}

#[test]
fn a_picture_that_is_damaged_or_refused_loses_no_message() {
    let s = Scenario::new().file("a.png", PNG).file("bad.png", "text");
    let s = s.model_by(|request| if request.mentions(PNG_BASE64) { http(400, "no") } else { answer("done") });
    let terminal = s.chat(&[]);
    terminal.say("see @bad.png now").shows("it is not a PNG").shows("> see @bad.png now").press("\x03");
    terminal.say("see @a.png now").shows("refused an image").rests_after(DONE);
    assert!(s.last().mentions("see @a.png now") && s.last().mentions("which you cannot see"));
}

#[test]
fn a_picture_is_pasted_from_the_clipboard() {
    let s = Scenario::new()
        .file("../bin/a.png", PNG)
        .file("../bin/wl-paste", "#!/bin/sh\ncat \"${0%/*}/a.png\"")
        .calls([]);
    s.sh("chmod +x ../bin/wl-paste");
    let path = format!("{}:{}", s.path("../bin").display(), std::env::var("PATH").unwrap());
    let s = s.env("PATH", &path);
    s.chat(&[]).press("see\x16").shows("pasted-").press("\r").rests_after(DONE);
    assert!(s.last().mentions(PNG_BASE64));
}

#[test]
fn a_slash_command_is_run_or_refused_and_never_sent_as_it_is() {
    let s = echoing()
        .file(".claude/commands/fix-issue.md", "---\ndescription: Fixes one\n---\nFix issue $ARGUMENTS");
    let terminal = s.chat(&[]);
    terminal.say("/fix-isue 12").shows("unknown command /fix-isue; did you mean `fix-issue`?");
    terminal
        .say("/allow-host a.test")
        .shows("may now connect to a.test")
        .say("/allow-host a b")
        .shows("error: ");
    assert!(s.requests().is_empty());
    terminal
        .press("/fix")
        .shows("/fix-issue  Fixes one")
        .say("\t12")
        .rests_after(&format!("Heard Fix issue 12\n\n{DONE}"));
    assert!(s.last().mentions("reaches only a.test"));
    terminal.exchange("/usr is full");
}

#[test]
fn cost_context_and_effort_answer_without_the_model() {
    let s = Scenario::new().config("models.'compatible/m'.price = { input = 10.0, output = 100.0 }");
    let s = s.calls([answer("one").costing(2000, 500, 10)]);
    let terminal = s.chat(&[]);
    terminal.say("/cost").shows("Nothing has been spent yet.").say("go").rests_after(DONE);
    terminal.say("/cost").shows("Cost    $0.0210\n  Input   2000 tokens, of which 500 came from the cache\n  Output  10 tokens in 1 turn");
    terminal.say("/context").shows("of 128000 tokens are in use (1%)").shows("Descriptions of tools");
    terminal.say("/effort loud").shows("unknown effort").say("/effort high").shows("high effort");
    terminal.say("again").rests_after(&format!("done\n\n{DONE}"));
    assert_eq!((s.requests().len(), &s.last().body["reasoning_effort"]), (2, &json!("high")));
}

#[test]
fn continuing_takes_the_latest_chat_and_not_a_later_run() {
    let s = echoing();
    s.chat(&[]).exchange("hello").say("/quit").has_left();
    s.run(&[]).exits(0);
    s.chat(&["-c"]).exchange("again");
    assert!(s.last().mentions("Heard hello") && !s.last().mentions("Nobody can answer"));
}
