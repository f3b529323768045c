//! `bogie work`.

mod branches;
mod budgets;
mod github;
mod left_out;
mod night;
mod parking;
mod plans;
mod queue;
mod sources;

use std::process::Child;

use serde_json::Value;

use crate::scenario::{Ran, Scenario};
use crate::server::*;

pub const LIST: &str = "../BACKLOG.md";
/// Removes the markers of a conflict from the file after it, and so keeps both sides.
const KEEP_BOTH: &str = "sed -i '/^[<=>|]\\{7\\}/d'";

/// The first thing that the agent was told.
fn task(request: &Request) -> &str {
    let first = request.messages().iter().find(|message| message["role"] == "user").unwrap();
    first["content"].as_str().unwrap()
}

/// A model that does what the lines of its prompt say, one for each turn: `$ COMMAND` is run, and `? QUESTION` ends the
/// agent as blocked. When its change is sent back, it runs the `mend $ COMMAND` lines of its task.
pub fn obey(request: &Request) -> Reply {
    let (text, mark) = match request.prompt().strip_prefix("The user says: ") {
        Some(said) => (said, ""),
        None if request.prompt().contains("Your workspace now has") => (task(request), "mend "),
        None if request.prompt().contains("have conflicts with other work") => (task(request), "mend "),
        None => (request.prompt(), ""),
    };
    let lines = text.lines().filter_map(|line| line.trim().strip_prefix(mark));
    match lines
        .filter_map(|line| line.split_at_checked(2))
        .filter(|(kind, _)| ["$ ", "? "].contains(kind))
        .nth(request.turn())
    {
        Some(("$ ", command)) => bash(command),
        Some((_, question)) => finish("blocked", question),
        None => answer("It is made."),
    }
}

/// A repository with one commit, and `list` beside it.
pub fn backlog(list: &str) -> Scenario {
    Scenario::new().file("log", "first\n").committed().file(LIST, list).model_by(obey)
}

/// An item that makes the file `name`, which its check looks for.
pub fn making(name: &str) -> String {
    format!("- [ ] Make {name}\n  $ echo {name} >{name}\n  check: test -s {name}\n")
}

impl Scenario {
    /// Starts `bogie work` as the run `r`, with a limit that it does not reach unless `flags` has another.
    pub fn start_work(&self, flags: &[&str]) -> Child {
        let has_limit = flags.iter().any(|flag| ["--max-tokens", "--max-cost"].contains(flag));
        let limit: &[&str] = if has_limit { &[] } else { &["--max-tokens", "100000000"] };
        self.spawn(
            &[&["work", "--id", "r", "--model", &self.model, "--base-url", &self.url()], limit, flags]
                .concat(),
        )
    }

    #[track_caller]
    pub fn work(&self, flags: &[&str]) -> Ran {
        self.wait(self.start_work(&[&[LIST], flags].concat()))
    }

    pub fn items(&self) -> Vec<Value> {
        let shown = self.bogie(&["show", "r", "--json"]);
        let summary = serde_json::from_str::<Value>(&shown.stdout).unwrap_or_default();
        summary["items"].as_array().cloned().unwrap_or_default()
    }

    /// One field of each item, as words.
    pub fn of_items(&self, field: &str) -> String {
        Vec::from_iter(self.items().iter().map(|item| item[field].as_str().unwrap_or("-").to_owned()))
            .join(" ")
    }

    pub fn branches(&self) -> String {
        self.sh("git branch --format='%(refname:short)' | xargs").trim().into()
    }

    fn files_on(&self, branch: &str) -> String {
        self.sh(&format!("git ls-tree -r --name-only {branch} | xargs")).trim().into()
    }

    /// How many requests the agents of the item with this title have made.
    fn requests_of(&self, title: &str) -> usize {
        self.requests().iter().filter(|request| task(request).starts_with(title)).count()
    }
}
