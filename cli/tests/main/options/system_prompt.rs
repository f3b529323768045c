//! The options of the rails that only add to the system prompt.

use super::{Starts, filler, filler_in};
use crate::scenario::Scenario;
use crate::server::*;

cases! {
    [rails.sandbox]
    prompt = "Work in {workspace}, not {elsewhere}.", sandbox_paragraph,
        Starts("The workspace is WORKSPACE;") => Starts("Work in WORKSPACE, not {elsewhere}. A sandbox");
    confined_prompt = "Write to {writable}! {network}!", sentences_on_confinement,
        Starts("A sandbox lets you write only to the workspace")
            => "Write to the workspace and $TMPDIR! There is no outside network!";

    [rails.instructions]
    // The heading that names the file takes 30 of the bytes.
    max_bytes = 2048, bytes_of_instructions, 5000 => 2018;

    [rails.skills]
    prompt = "Recipes:", |set| with_three_skills(set).paragraph_with("/SKILL.md"),
        Starts("Skills. Before work") => Starts("Recipes:\n- skill-0 ");
    list_bytes = 1024, |set| with_three_skills(set).system_prompt().matches("/SKILL.md").count(), 3 => 2;
}

fn sandbox_paragraph(set: &[&str]) -> String {
    let s = Scenario::new().calls([]);
    s.run(set).exits(0);
    let workspace = s.path("").canonicalize().unwrap().display().to_string();
    s.last().paragraph_with(&workspace).replace(&workspace, "WORKSPACE")
}

fn sentences_on_confinement(set: &[&str]) -> String {
    sandbox_paragraph(set).split_once(". ").unwrap().1.into()
}

fn bytes_of_instructions(set: &[&str]) -> usize {
    let s = Scenario::new().file("AGENTS.md", filler(5000)).calls([]);
    s.run(set).exits(0);
    filler_in(s.last().system_prompt())
}

fn with_three_skills(set: &[&str]) -> Request {
    let s = Scenario::new().calls([]);
    for name in ["skill-0", "skill-1", "skill-2"] {
        let skill = format!("---\nname: {name}\ndescription: x{}\n---\n", filler(400));
        s.put(&format!(".agents/skills/{name}/SKILL.md"), skill);
    }
    s.run(set).exits(0);
    s.last()
}
