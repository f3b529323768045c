//! Commands, skills and prompts as slash commands.

use super::*;

/// The message that the model gets for this task.
fn sent(s: &Scenario, task: &str) -> String {
    s.bogie(&["run", task, "--model", &s.model, "--base-url", &s.url()]).exits(0);
    s.last().prompt().into()
}

#[test]
fn each_kind_of_command_is_filled_in() {
    let s = Scenario::new()
        .file(".claude/commands/gh/fix-issue.md", "---\nargument-hint: [a] [b]\n---\nFix issue $1 by $2.")
        .file(
            ".claude/skills/ship/SKILL.md",
            "---\ndescription: Ships.\ndisable-model-invocation: yes\n---\nShip it.",
        )
        .file(
            ".claude/skills/lore/SKILL.md",
            "---\ndescription: Lore.\nuser-invocable: false\nargument-hint: [a] [b]\n---\nLore.",
        )
        .file("../home/.claude/commands/mine.md", "Mine: $ARGUMENTS")
        .file("../home/.codex/prompts/draft.md", "Draft $FILE.")
        .file("../bogie/commands/own.md", "Own.")
        .model_by(|_| answer("done"));
    for (task, message) in [
        ("/gh:fix-issue 12 'next week'", "Fix issue 12 by next week."),
        ("/Fix-Issue 1 2", "Fix issue 1 by 2."),
        ("/mine a  b", "Mine: a  b"),
        ("/prompts:draft FILE=a", "Draft a."),
        ("/own", "Own."),
        ("/lore", "/lore"),
    ] {
        assert_eq!(sent(&s, task), message);
    }
    assert!(sent(&s, "/ship now").ends_with(".claude/skills/ship.\n\nShip it.\n\nARGUMENTS: now"));
    assert!(s.last().mentions("- lore (") && !s.last().mentions("Ships."));
}

#[test]
fn a_command_in_a_prompt_runs_at_once_only_if_it_is_a_read_that_no_rule_is_about() {
    let s = denying(&["Bash(tail:*)"]).file("a", "the text\n").file("../home/key", "Private words.");
    let s = s
        .file(".claude/commands/go.md", "1 !`cat a`\n2 !`touch b`\n3 !`tail a`\n4 !`cat ../home/key`")
        .model_by(|_| answer("done"));
    let later = |command| format!("[run this first, and use its output here: `{command}`]");
    assert_eq!(
        sent(&s, "/go"),
        format!("1 the text\n2 {}\n3 {}\n4 {}", later("touch b"), later("tail a"), later("cat ../home/key"))
    );
    assert!(!s.has("b"));
}

#[test]
fn a_command_that_is_broken_guarded_or_a_link_to_elsewhere_is_refused() {
    let s = Scenario::new()
        .file(".claude/commands/broken.md", "---\nmodel: [\n---\nText")
        .file(".claude/commands/guarded.md", "---\ndisallowed-tools: Bash\n---\nText")
        .file("../home/notes.md", "Private words.");
    s.sh("ln -s ~/notes.md .claude/commands/link.md");
    for (name, cause) in
        [("/broken", "broken.md:2:"), ("/guarded", "`disallowed-tools`"), ("/link", "inside the repository")]
    {
        s.bogie(&["run", name]).exits(2).tells(cause);
    }
}
