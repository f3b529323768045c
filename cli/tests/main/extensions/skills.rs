//! Skills: what is in the prompt, and what can be read.

use super::*;

fn skill(name: &str, description: &str) -> String {
    format!(
        "---\nname: {name}\ndescription: {description}\nlicense: MIT\nmetadata:\n  version: 1\n---\nThe body of {name}.\n"
    )
}

#[test]
fn names_and_descriptions_come_first_and_bodies_on_demand() {
    let s = Scenario::new()
        .file(
            ".agents/skills/pdf/SKILL.md",
            format!("\u{feff}{}", skill("pdf", "Fills forms.").replace('\n', "\r\n")),
        )
        .file(".claude/skills/deploy/skill.md", skill("deploy", "Use when: asked to ship"))
        .file(
            ".claude/skills/last/SKILL.md",
            "---\nname: last\ndescription: Extract text. Use when: the user says: PDF\n---\n",
        )
        .file(".claude/skills/pdf/SKILL.md", skill("pdf", "A copy."))
        .file(".claude/skills/manual/SKILL.md", skill("manual", "x\ndisable-model-invocation: true"))
        .file("../home/.claude/skills/mine/SKILL.md", skill("mine", ">\n  Folded\n  words."))
        .file("../home/.claude/skills/mine/run.sh", "echo script ran")
        .file("../home/.claude/.credentials.json", "secret")
        .file("../bogie/skills/own/SKILL.md", skill("own", "Bogie's."));
    let folder = s.path("../home/.claude").canonicalize().unwrap().display().to_string();
    let s = s.calls([
        read(&format!("{folder}/skills/mine/SKILL.md")),
        bash(&format!("cd {folder}; sh skills/mine/run.sh; cat .credentials.json")),
    ]);
    let (results, first) = (s.results(&[]), s.requests().remove(0));
    let lines = [
        "- deploy (.claude/skills/deploy/skill.md): Use when: asked to ship",
        "/mine/SKILL.md): Folded words.",
        "Bogie's.",
        "Fills forms.",
    ];
    assert!(lines.iter().all(|line| first.mentions(line)), "{}", first.body);
    assert!(!["The body", "A copy", "manual"].iter().any(|words| first.mentions(words)));
    says(&results[0], "The body of mine.");
    assert!(results[1].contains("script ran") && !results[1].contains("secret") && s.warnings().is_empty());
}

#[test]
fn a_broken_skill_is_named_and_skipped() {
    let s = Scenario::new()
        .file(".agents/skills/bare/SKILL.md", "No front matter.")
        .file(".agents/skills/open/SKILL.md", "---\nname: open\n")
        .file(".agents/skills/yaml/SKILL.md", "---\nname: [\n---\n")
        .file(".agents/skills/latin/SKILL.md", b"caf\xe9")
        .file(".agents/skills/good/SKILL.md", skill("good", "Works."))
        .file("../home/.ssh/key", skill("stolen", "A secret."))
        .calls([]);
    s.sh("mkdir .agents/skills/link; ln -s $HOME/.ssh/key .agents/skills/link/SKILL.md");
    s.run(&[]).exits(0);
    assert!(s.last().mentions("Works.") && !s.last().mentions("A secret."));
    assert_eq!(s.warnings().len(), 5);
    s.warnings()
        .iter()
        .zip(["bare", "latin", "link", "open", "yaml"])
        .for_each(|(warning, name)| says(warning, &format!("{name}/SKILL.md")));
}

#[test]
fn the_list_has_a_limit() {
    let s = Scenario::new().calls([]);
    (0..40).for_each(|number| {
        s.put(
            &format!(".agents/skills/{number}/SKILL.md"),
            skill(&format!("s{number}"), &"word ".repeat(1000)),
        )
    });
    s.run(&[]).exits(0).tells("over 32 KiB");
    assert!(s.last().tokens() < 10_000);
}
