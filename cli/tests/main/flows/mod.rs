//! Flows, through the binary.

mod budgets;
mod built_in;
mod commands;
mod endings;
mod graphs;
mod outside;
mod people;
mod replay;
mod scripts;
mod teams;
mod worktrees;

use serde_json::Value;

use crate::scenario::Scenario;
use crate::server::*;

/// Beside the workspace, so that editing it is no change to that.
const SCRIPT: &str = "../flow.ts";
const GRAPH: &str = "../flow.yaml";

/// A flow whose `run` has this body, which begins on line 3.
pub fn script(body: &str) -> String {
    format!(
        "import {{ defineFlow }} from \"bogie\";\nexport default defineFlow({{ async run(wf, args: any) {{\n{body}\n}} }});\n"
    )
}

/// A model that does what the first line of its prompt says, one part for each turn: `$ COMMAND` is run,
/// `!` is a provider's error, and anything else is the answer. Parts are split by ` | `.
fn obey(request: &Request) -> Reply {
    let line = request.prompt().lines().next().unwrap_or_default();
    match line.split(" | ").nth(request.turn()) {
        Some("!") => http(400, "no"),
        Some(part) => part.strip_prefix("$ ").map_or_else(|| answer(part), bash),
        None => answer(&request.results().pop().unwrap_or_default()),
    }
}

fn flow(body: &str) -> Scenario {
    Scenario::new().file(SCRIPT, script(body)).model_by(obey)
}

impl Scenario {
    /// What a flow returns although none of its agents succeeds.
    #[track_caller]
    fn result_of_failure(&self, flow: &str, flags: &[&str]) -> Value {
        let ran = self.run_flow(flow, flags).tells("the flow returned, but");
        assert!(matches!(ran.code, Some(1 | 3)), "{}", ran.stderr);
        self.events("flow").into_iter().rfind(|event| event["event"] == "returned").unwrap()["value"].take()
    }

    /// The result of the flow in `file`, which must be complete.
    #[track_caller]
    fn result(&self, file: &str, flags: &[&str]) -> Value {
        self.run_flow(file, &[&["--json"], flags].concat()).exits(0).json()["result"].take()
    }

    #[track_caller]
    fn resumed(&self, flags: &[&str]) -> Value {
        self.bogie(&[&["resume", "r", "--json"], flags].concat()).exits(0).json()["result"].take()
    }

    /// The first line of each request's prompt.
    fn prompts(&self) -> Vec<String> {
        self.requests()
            .iter()
            .map(|request| request.prompt().lines().next().unwrap_or_default().into())
            .collect()
    }
}
