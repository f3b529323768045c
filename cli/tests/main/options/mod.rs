//! Every option of every rail and tool, changed and seen to have its effect; and the ways of giving options.
//!
//! A *probe* runs Bogie with the flags that it is handed, and returns one thing that it saw. A case runs its probe
//! with no flags and then with one `--set`, so nothing but that option can explain the difference.

/// Makes a test of each `key = VALUE, probe, what the default gives => what VALUE gives;`, and lists the keys in
/// `COVERED`. An option's name is written once, for both the `--set` and the list.
macro_rules! cases {
    ($(
        [$section:ident.$table:ident]
        $($(#[$attribute:meta])* $key:ident = $value:expr, $probe:expr, $default:expr => $changed:expr;)+
    )+) => {
        pub const COVERED: &[&str] = &[$($(cases!(@name $section $table $key),)+)+];

        $(mod $table {
            use super::*;
            $(
                #[test]
                $(#[$attribute])*
                fn $key() {
                    let assignment = format!("{}={}", cases!(@name $section $table $key), $value);
                    let probe: fn(&[&str]) -> _ = $probe;
                    let (default, changed) = (probe(&[]), probe(&["--set", &assignment]));
                    assert_eq!(default, $default, "by default");
                    assert_eq!(changed, $changed, "with {assignment}");
                    assert_ne!(default, changed, "a case must show a difference");
                }
            )+
        })+
    };
    (@name $section:ident $table:ident $key:ident) => {
        concat!(stringify!($section), ".", stringify!($table), ".", stringify!($key))
    };
}

mod assignments;
mod context;
mod delegation;
mod descriptions;
mod diagnostics;
mod files;
mod goal;
mod progress;
mod proof;
mod reflections;
mod schemas;
mod seat;
mod system_prompt;
mod tool_limits;

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::scenario::Scenario;
use crate::server::{Reply, Request, call};

/// Equals any text that begins with these words, so that a case need not repeat a whole prompt.
#[derive(Debug)]
struct Starts(&'static str);

impl PartialEq<Starts> for String {
    fn eq(&self, words: &Starts) -> bool {
        self.starts_with(words.0)
    }
}

/// Text whose bytes [`filler_in`] can count after it has been cut, since Bogie's own words have none of them.
fn filler(bytes: usize) -> String {
    "~".repeat(bytes)
}

fn filler_in(text: &str) -> usize {
    text.matches('~').count()
}

/// A call of a tool that is described only on demand.
fn on_demand(name: &str, arguments: Value) -> Reply {
    call("more_tools", json!({"name": name, "arguments": arguments}))
}

impl Request {
    fn system_prompt(&self) -> &str {
        self.messages()[0]["content"].as_str().unwrap()
    }

    /// The one paragraph of the system prompt that has these words.
    #[track_caller]
    fn paragraph_with(&self, words: &str) -> String {
        let found: Vec<_> = self.system_prompt().split("\n\n").filter(|part| part.contains(words)).collect();
        assert_eq!(found.len(), 1, "`{words}` in:\n{}", self.system_prompt());
        found[0].into()
    }

    /// The last message, without the mark of a note.
    fn last_message(&self) -> String {
        self.messages().last().unwrap()["content"].as_str().unwrap().trim_start_matches("[Bogie] ").into()
    }

    fn model(&self) -> String {
        self.body["model"].as_str().unwrap().into()
    }
}

impl Scenario {
    /// How many turns had been taken when the model was first warned that it makes no progress.
    fn turns_before_warning(&self) -> usize {
        self.requests().iter().position(|request| request.mentions("Warning: no progress")).unwrap()
    }
}

#[test]
fn every_option_has_a_case() {
    let printed = Scenario::new().bogie(&["rails", "--options"]).exits(0).stdout;
    let as_key = |line: &str| match line.strip_prefix("# ").and_then(|line| line.strip_suffix(" is not set"))
    {
        Some(key) => format!("{key} = 'not set'\n"),
        None => format!("{line}\n"),
    };
    let printed: Value = toml::from_str(&printed.lines().map(as_key).collect::<String>()).unwrap();
    let mut options = BTreeSet::new();
    for (section, tables) in printed.as_object().unwrap() {
        for (table, keys) in tables.as_object().unwrap() {
            options.extend(keys.as_object().unwrap().keys().map(|key| format!("{section}.{table}.{key}")));
        }
    }
    let covered = [
        context::COVERED,
        delegation::COVERED,
        descriptions::COVERED,
        diagnostics::COVERED,
        goal::COVERED,
        progress::COVERED,
        proof::COVERED,
        reflections::COVERED,
        seat::COVERED,
        system_prompt::COVERED,
        tool_limits::COVERED,
    ];
    let covered: BTreeSet<_> = covered.concat().into_iter().map(String::from).collect();
    assert_eq!(Vec::from_iter(options.difference(&covered)), [""; 0], "these options have no case");
    assert_eq!(Vec::from_iter(covered.difference(&options)), [""; 0], "these cases have no option");
}
