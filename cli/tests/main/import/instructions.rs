//! Personal instructions, imports, and local and rule files.

use super::*;

#[test]
fn imports_local_files_and_rules_are_read_once_each() {
    let s = Scenario::new()
        .file("AGENTS.md", "Shared rule.")
        .file(
            "CLAUDE.md",
            "@AGENTS.md\nSee @docs/style.md, not `@docs/code.md`. Ask @maintainer.\n<!-- For people. -->\n",
        )
        .file("docs/style.md", "Style rule. @deep/more.md")
        .file("docs/deep/more.md", "Deep rule. @../style.md")
        .file("docs/code.md", "Not imported.")
        .file("CLAUDE.local.md", "Local rule.")
        .file(".claude/CLAUDE.md", "Folder rule.")
        .file(".claude/rules/all/general.md", "---\ndescription: Always\n---\nGeneral rule.")
        .file(".claude/rules/python.md", "---\npaths: \"src/**/*.{py,pyi}, setup.cfg\"\n---\nPython rule.")
        .file("src/a/b.py", "x")
        .file("b.py", "x")
        .calls([read("b.py"), read("src/a/b.py"), read("src/a/b.py")]);
    let results = s.results(&[]);
    let first = s.requests()[0].body.to_string();
    for rule in ["Shared", "Style", "Deep", "Local", "Folder", "General"] {
        assert_eq!(first.matches(&format!("{rule} rule.")).count(), 1, "{rule}");
    }
    assert!(!["Not imported", "For people", "Python rule"].iter().any(|words| first.contains(words)));
    assert_eq!(
        Vec::from_iter(results.iter().map(|result| result.contains("Python rule."))),
        [false, true, false]
    );
    assert_eq!(s.warnings(), [""; 0]);
}

#[test]
fn personal_instructions_are_bogies_own_or_else_claude_codes_or_else_codexs() {
    let files = ["../bogie/AGENTS.md", "../home/.claude/CLAUDE.md", "../home/.codex/AGENTS.md"];
    let s = Scenario::new().file("../home/notes.md", "My notes.").model_by(|_| answer("done"));
    files.iter().for_each(|file| s.put(file, format!("From {file} @~/notes.md")));
    for file in files {
        s.run(&[]).exits(0);
        assert_eq!(
            files.map(|other| s.last().mentions(&format!("From {other}"))),
            files.map(|other| other == file)
        );
        assert!(s.last().mentions("My notes."));
        s.sh(&format!("rm -r {file} ../bogie/runs"));
    }
}

#[test]
fn a_repositorys_import_cannot_reach_what_the_sandbox_hides() {
    let s = denying(&["Read(hidden.md)"])
        .file("CLAUDE.md", "@~/.ssh/key\n@../home/notes.md\n@link.md\n@/proc/self/environ")
        .file("CLAUDE.local.md", "@hidden.md")
        .file("hidden.md", "Denied words.")
        .file("../home/.ssh/key", "Private words.")
        .file("../home/notes.md", "Private words!")
        .model_by(|_| answer("done"));
    s.sh("ln -s ~/.ssh/key link.md; mkdir -p .claude/rules; ln -s ~/notes.md .claude/rules/a.md");
    s.run(&[]).exits(0).tells("CLAUDE.md:2: `@../home/notes.md` is left out");
    assert!(!["Private", "Denied words", "PATH="].iter().any(|words| s.last().mentions(words)));
    s.sh("rm -r ../bogie/runs");
    s.run(&["--sandbox", "off"]).exits(0);
    assert!(!["Private", "PATH="].iter().any(|words| s.last().mentions(words)));
}

#[test]
fn instructions_that_do_not_fit_are_named_to_the_model_and_the_user() {
    let s = Scenario::new().file("CLAUDE.local.md", "My own.").calls([]);
    (1..=4).for_each(|number| {
        s.put(&format!(".claude/rules/{number}.md"), format!("word{number} ").repeat(4000))
    });
    s.run(&[]).exits(0).tells("gets only the names of: .claude/rules/3.md, .claude/rules/4.md");
    let report = s.bogie(&["doctor"]).stdout;
    assert!(
        report.contains("took .claude/rules/2.md") && !report.contains("took .claude/rules/3.md"),
        "{report}"
    );
    assert!(report.contains("LEFT .claude/rules/3.md: the instructions are over 60 KiB"), "{report}");
    let first = &s.requests()[0];
    assert!(
        ["My own.", "word2", "rules/4.md"].iter().all(|words| first.mentions(words))
            && !first.mentions("word3")
    );
}
