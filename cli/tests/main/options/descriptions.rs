//! What the model is told of each tool.

use serde_json::{Value, json};

use super::Starts;
use super::delegation::team_member;
use super::goal::judges_request;
use crate::scenario::Scenario;
use crate::server::*;

const OWN: &str = "My own words.";

cases! {
    [tools.bash]
    description = OWN, |set| offered(set, "bash", &[]), Starts("Run a command") => OWN;
    [tools.wait_job]
    description = OWN, |set| offered(set, "wait_job", &[]), Starts("Wait until") => OWN;
    [tools.read]
    description = OWN, |set| offered(set, "read", &[]), Starts("Read a text file") => OWN;
    [tools.write]
    description = OWN, |set| offered(set, "write", &[]), Starts("Create a file") => OWN;
    [tools.edit]
    description = OWN, |set| offered(set, "edit", &[]), Starts("Replace text") => OWN;
    [tools.apply_patch]
    description = OWN, |set| offered(set, "apply_patch", &["--set", "rails.edit.format=patch"]),
        Starts("Add, change, move") => OWN;
    [tools.grep]
    description = OWN, |set| offered(set, "grep", &[]), Starts("Find lines") => OWN;
    [tools.glob]
    description = OWN, |set| offered(set, "glob", &[]), Starts("List the files") => OWN;
    [tools.plan]
    description = OWN, |set| offered(set, "plan", &[]), Starts("Keep a checklist") => OWN;
    [tools.task]
    description = OWN, |set| offered(set, "task", &[]), Starts("Give a part of the work") => OWN;
    [tools.finish]
    description = OWN, |set| offered(set, "finish", &["--check", "true"]), Starts("End your work") => OWN;
    [tools.web_fetch]
    description = OWN, |set| offered(set, "web_fetch", &["--allow-host", "example.test"]),
        Starts("Get a page") => OWN;
    [tools.more_tools]
    description = "Ask for {tools}.", |set| offered(set, "more_tools", &[]),
        Starts("Reaches these tools: lsp, flow, lessons.") => "Ask for lsp, flow, lessons.";

    [tools.verdict]
    description = OWN, |set| description_in(&judges_request(set), "verdict"),
        Starts("Give your verdict") => OWN;
    [tools.team]
    description = OWN, |set| description_in(&team_member(set), "team"), Starts("`add` a task") => OWN;

    [tools.lsp]
    description = OWN, |set| asked_about(set, "lsp"), Starts("Ask a language server") => OWN;
    [tools.flow]
    description = OWN, |set| asked_about(set, "flow"), Starts("Run a graph") => OWN;
    [tools.lessons]
    description = OWN, |set| asked_about(set, "lessons"), Starts("Search the notes") => OWN;
}

#[track_caller]
pub(super) fn description_in(request: &Request, tool: &str) -> String {
    let index = request.tools().iter().position(|name| *name == tool).unwrap();
    request.body["tools"][index]["function"]["description"].as_str().unwrap().into()
}

/// The description of a tool that is offered up front in a run with these `flags`.
fn offered(set: &[&str], tool: &str, flags: &[&str]) -> String {
    let s = Scenario::new().calls([]);
    s.run(&[set, flags].concat()).exits(0);
    description_in(&s.last(), tool)
}

/// The description that `more_tools` gives of a tool.
fn asked_about(set: &[&str], tool: &str) -> String {
    let results = Scenario::new().calls([call("more_tools", json!({"name": tool}))]).results(set);
    let specs: Value = serde_json::from_str(&results[0]).unwrap();
    specs[0]["description"].as_str().unwrap().into()
}
