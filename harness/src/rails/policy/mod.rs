//! Allows, asks about or denies each call by the user's rules and Rego policies. The strictest ruling wins,
//! so no file can weaken another.

mod command;
mod rego;
mod rules;

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use bogie_rail::{Advice, Call, Decision, Ending, Rail, RailResult, Verdict, View, async_trait};
use serde_json::{Value, json};

use super::Site;
use crate::error::{Error, Result};
use command::Script;
use rego::Rego;
use rules::{Compiled, Subject};
pub(crate) use rules::{Rules, names_tool};

/// The kernel's own limits, past which a path leads nowhere.
const MOST_LINKS: usize = 40;
const LONGEST_PATH: usize = 4096;

pub(super) struct Policy {
    site: Arc<Site>,
    model: Option<String>,
    tables: Vec<Compiled>,
    rego: Vec<Rego>,
}

impl Policy {
    /// `tools` are the names that a rule may use.
    pub fn new(
        site: Arc<Site>,
        model: Option<String>,
        files: &[(PathBuf, Rules)],
        tools: &[String],
    ) -> Result<Self> {
        let (mut tables, mut rego) = (Vec::new(), Vec::new());
        for (file, rules) in files {
            tables.extend(rules.compile(file, site.workspace(), tools).map_err(Error::Refused)?);
            for file in &rules.rego {
                rego.push(Rego::load(file)?);
            }
        }
        Ok(Self { site, model, tables, rego })
    }

    /// What Rego is told whatever it judges, together with `particulars`.
    fn consult_rego(&self, agent: &View<'_>, mut particulars: Value) -> RailResult<Vec<(Decision, String)>> {
        let policy = &self.site.policy;
        let sandbox = json!({"enabled": policy.enforce, "write": policy.write, "allow_hosts": policy.allow_hosts, "allow_write": policy.allow_write});
        particulars["role"] = agent.stack.role().name.as_str().into();
        particulars["model"] = self.model.as_deref().into();
        particulars["workspace"] = policy.workspace.to_string_lossy().into();
        particulars["turn"] = agent.state.turns().into();
        particulars["sandbox"] = sandbox;
        self.rego.iter().map(|rego| rego.judge(&particulars)).collect()
    }

    /// Where `path` is as written, and where it is once links are followed.
    fn places(&self, path: &str) -> [PathBuf; 2] {
        let home = path.strip_prefix("~/").zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
        let path = home.unwrap_or_else(|| self.site.workspace().join(path));
        [tidy(&path), follow(&path, &mut (0..MOST_LINKS))]
    }
}

/// The programs that `command` names outright.
pub(super) fn programs(command: &str) -> Vec<String> {
    let commands = Script::parse(command).commands.into_iter().filter(|command| command.certain);
    commands.filter_map(|command| command.words.into_iter().next()?).collect()
}

#[async_trait]
impl Rail for Policy {
    fn name(&self) -> &str {
        "policy"
    }

    async fn before_run(&self, agent: &View<'_>) -> RailResult {
        let task = super::latest_message(&agent.state);
        let rulings = self.consult_rego(agent, json!({"event": "start", "task": task}));
        let rulings = rulings.unwrap_or_else(|error| vec![(Decision::Deny, error.to_string())]);
        Ok(match strictest(rulings) {
            None | Some((Decision::Allow, _)) => Advice::none(),
            Some((_, rule)) => Advice::none()
                .end(Ending::blocked(format!("the policy does not let this run start ({rule})"))),
        })
    }

    async fn before_tool(&self, agent: &View<'_>, call: &Call) -> RailResult<Verdict> {
        if self.tables.is_empty() && self.rego.is_empty() {
            return Ok(Verdict::Pass);
        }
        let (tool, arguments) = (call.name.as_str(), Value::Object(call.parsed()?));
        let script =
            arguments["command"].as_str().filter(|_| tool == "bash").map(Script::parse).unwrap_or_default();
        let files: Vec<_> =
            super::paths_of(call).iter().chain(&script.redirected).map(|path| self.places(path)).collect();
        let mut subjects = Vec::new();
        for command in &script.commands {
            let named = command.words.iter().skip(1).flatten().flat_map(|word| self.places(word));
            let redirected = files.iter().flatten().filter(|_| subjects.is_empty()).cloned();
            subjects.push(Subject { tool, command: Some(command), paths: named.chain(redirected).collect() });
        }
        if subjects.is_empty() {
            subjects.extend(files.iter().map(|places| Subject { tool, command: None, paths: places.into() }));
        }
        if subjects.is_empty() {
            subjects.push(Subject { tool, command: None, paths: Vec::new() });
        }
        let commands: Vec<_> = script.commands.iter().map(|command| &command.words).collect();
        let relative = |path: &PathBuf| {
            path.strip_prefix(self.site.workspace()).unwrap_or(path).to_string_lossy().into_owned()
        };
        let paths: std::collections::BTreeSet<_> = files.iter().flatten().map(relative).collect();
        let input = json!({"event": "call", "tool": tool, "arguments": arguments, "commands": commands, "paths": paths});
        let mut rulings: Vec<_> =
            self.tables.iter().flat_map(|table| subjects.iter().filter_map(|s| table.judge(s))).collect();
        rulings.extend(self.consult_rego(agent, input)?);
        Ok(strictest(rulings).map_or(Verdict::Pass, |(decision, rule)| Verdict::Rule(decision, rule)))
    }
}

/// A question names every rule that asks it.
fn strictest(rulings: Vec<(Decision, String)>) -> Option<(Decision, String)> {
    let (decision, first) = rulings.iter().rev().max_by_key(|(decision, _)| *decision)?.clone();
    let asking = rulings.into_iter().filter(|(other, _)| *other == decision).map(|(_, rule)| rule);
    let all = Vec::from_iter(std::collections::BTreeSet::from_iter(asking)).join("; ");
    Some((decision, if decision == Decision::Ask { all } else { first }))
}

/// `path` without `.` and `..`.
fn tidy(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut tidy, part| {
        if part == Component::ParentDir {
            tidy.pop();
        } else {
            tidy.push(part);
        }
        tidy
    })
}

/// Where a write to `path` would land: its end need not exist, and may be a link to nothing yet.
fn follow(path: &Path, links: &mut std::ops::Range<usize>) -> PathBuf {
    if path.as_os_str().len() > LONGEST_PATH {
        return path.into();
    }
    path.components().fold(PathBuf::new(), |real, part| {
        let next = tidy(&real.join(part));
        match next.read_link() {
            Ok(target) if links.next().is_some() => follow(&real.join(target), links),
            _ => next,
        }
    })
}
