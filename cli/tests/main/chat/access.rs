//! Granting what the sandbox has refused.

use super::*;

const MENU: &str = "\n  1. Allow once, for this message\n  2. Always allow in this repository\n› 3. Deny";

/// A model that runs a message that begins with `$`, and runs it again whenever it is granted something.
fn insistent() -> Scenario {
    Scenario::new().file("../home/notes/a", "my notes\n").model_by(|request| {
        let last = request.messages().last().unwrap().to_string();
        match request.prompt().strip_prefix("$ ") {
            Some(command) if request.turn() == 0 || last.contains("now lets you") => bash(command),
            _ => answer(&format!("Heard {}", request.prompt())),
        }
    })
}

#[test]
fn a_path_is_granted_for_one_message_or_denied() {
    let s = insistent();
    let terminal = s.chat(&[]);
    terminal.say("$ cat ~/notes/a").shows(&format!("notes/a{MENU}").replace("a\n", "a\n\n")).say("1");
    terminal.rests_after(&format!("Heard $ cat ~/notes/a\n\n{DONE}"));
    assert_eq!((s.requests().len(), &*s.last().results()[1]), (3, "my notes"));
    terminal.say("$ cat ~/notes/a # again").shows(MENU).press("\r");
    terminal.rests_after(&format!("Heard $ cat ~/notes/a # again\n\n{DONE}"));
    assert!(s.last().mentions("does not let you read") && !s.last().results()[2].contains("my notes"));
}

#[test]
fn a_grant_for_the_repository_holds_for_later_runs_until_it_is_revoked() {
    let s = insistent();
    let site = listen(|_| (200, json!("the page")));
    let terminal = s.chat(&[]);
    terminal.say("$ touch ~/notes/b").shows("the agent write to").shows(MENU).say("2");
    terminal.rests_after(&format!("Heard $ touch ~/notes/b\n\n{DONE}"));
    terminal
        .say(&format!("$ curl -sS -d 1 {site}"))
        .shows("the agent connect to localhost:")
        .shows(MENU)
        .say("2");
    terminal.rests_after(&format!("{site}\n\n{DONE}"));
    let results = |run: &str| {
        let task = format!("$ touch ~/notes/{run}; curl -sS -d 1 {site}");
        s.bogie(&["run", &task, "--model", &s.model, "--base-url", &s.url()]).exits(0);
        (s.has(&format!("../home/notes/{run}")), s.last().mentions("the page"))
    };
    assert_eq!(results("c"), (true, true));
    says(&s.bogie(&["doctor"]).stdout, "you let agents write to");
    says(&s.bogie(&["trust", "--revoke"]).exits(0).stdout, "may no longer connect to localhost:");
    assert_eq!(results("d"), (false, false));
}

#[test]
fn credentials_are_never_offered_and_a_question_can_be_interrupted() {
    let s = insistent().file("../home/.ssh/key", "a key").file("../home/.config/a", "");
    let terminal = s.chat(&[]);
    terminal.exchange("$ cat ~/.ssh/key").exchange("$ touch ~/new").exchange("$ touch ~/.config/new");
    terminal
        .say("$ mkdir ~/.config/tool")
        .shows(".config/tool\n\n  1.")
        .say("1")
        .rests_after(&format!("tool\n\n{DONE}"));
    assert!(s.has("../home/.config/tool"));
    terminal.say("$ cat ~/notes/a").shows(MENU).press(ESC).rests_after("cancelled: it was interrupted");
    terminal
        .say("/allow-read ~/missing")
        .shows("~/missing: No such file")
        .say("/allow-read ~/notes")
        .shows("may now read");
    terminal.exchange("$ head ~/notes/a");
    assert_eq!(s.last().results().pop().unwrap(), "my notes");
}
