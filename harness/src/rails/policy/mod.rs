//! Allows, asks about or denies each call by the user's rules and Rego policies. The strictest ruling wins,
//! so no file can weaken another.

mod imported;
mod rego;
mod rules;

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use bogie_rail::transcript::latest_user_message;
use bogie_rail::{
    Advice, Call, Decision, Ending, Environment, NoOptions, Rail, RailContext, RailFactory, RailInfo,
    RailResult, Verdict, View, async_trait,
};
use serde_json::{Value, json};

use crate::config::import::matching::CallFacts;
use crate::config::policy::SourcedPolicy;
use crate::repository::{from_top, top_of};
use crate::shell_syntax::Script;
use imported::ImportedRuleSet;
use rego::Rego;
use rules::{RuleSubject, RuleTable};

const NAME: &str = "policy";

/// The kernel's own limits, past which a path leads nowhere.
const MOST_LINKS: usize = 40;
const LONGEST_PATH: usize = 4096;

pub(super) fn factory() -> Arc<dyn RailFactory> {
    let mut info =
        RailInfo::new(NAME, "Allows, asks about or denies each call by the user's rules.").always();
    info.guards = true;
    info.factory(|_: NoOptions, context| Policy::new(context))
}

struct Policy {
    environment: Arc<dyn Environment>,
    model: Option<String>,
    tables: Vec<RuleTable>,
    rego: Vec<Rego>,
    imported: ImportedRuleSet,
    /// The folder that the user started in. The paths in imported rules start there.
    run_workspace: PathBuf,
}

impl Policy {
    fn new(context: &RailContext) -> RailResult<Self> {
        let RailContext { agent, environment, .. } = context;
        let mut tables = Vec::new();
        let mut rego = Vec::new();
        for sourced in agent.setting::<Vec<SourcedPolicy>>("policies")? {
            tables.extend(RuleTable::compile(&sourced, environment.workspace(), &agent.known_tools)?);
            for file in &sourced.policy.rego {
                rego.push(Rego::load(file)?);
            }
        }
        Ok(Self {
            environment: environment.clone(),
            model: agent.model.name.clone(),
            tables,
            rego,
            imported: ImportedRuleSet::of(agent)?,
            run_workspace: agent.run_workspace.clone(),
        })
    }

    /// Each Rego policy's decision on `input`, to which the facts of the agent are added.
    fn consult_rego(&self, agent: &View<'_>, mut input: Value) -> RailResult<Vec<(Decision, String)>> {
        let policy = self.environment.sandbox();
        let sandbox = json!({"enabled": policy.enforced, "write": policy.write, "allow_hosts": policy.allow_hosts, "allow_write": policy.allow_write});
        input["role"] = agent.stack.role().name.as_str().into();
        input["model"] = self.model.as_deref().into();
        input["workspace"] = policy.workspace.to_string_lossy().into();
        input["turn"] = agent.state.turns().into();
        input["sandbox"] = sandbox;
        self.rego.iter().map(|rego| rego.judge(&input)).collect()
    }

    /// Where `path` is as written, and where it is once links are followed.
    fn places(&self, path: &str) -> [PathBuf; 2] {
        let home = path.strip_prefix("~/").zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
        let path = home.unwrap_or_else(|| self.environment.workspace().join(path));
        [normalised(&path), follow_links(&*self.environment, &path, &mut (0..MOST_LINKS))]
    }

    /// The [`places`](Self::places) of `path` in the user's own checkout, if the agent works in a copy elsewhere.
    fn users_places(&self, path: &str) -> Vec<PathBuf> {
        let depth = from_top(&self.run_workspace).components().count();
        let own_top = self.environment.workspace().ancestors().nth(depth).unwrap_or(&self.run_workspace);
        let moved = |place: PathBuf| match place.strip_prefix(own_top) {
            Ok(inner) => top_of(&self.run_workspace).join(inner),
            Err(_) => place,
        };
        self.places(path).map(moved).into()
    }
}

#[async_trait]
impl Rail for Policy {
    fn name(&self) -> &str {
        NAME
    }

    async fn before_run(&self, agent: &View<'_>) -> RailResult {
        let task = latest_user_message(&agent.state);
        let rulings = self.consult_rego(agent, json!({"event": "start", "task": task}));
        let rulings = rulings.unwrap_or_else(|error| vec![(Decision::Deny, error.to_string())]);
        Ok(match strictest(rulings) {
            None | Some((Decision::Allow, _)) => Advice::none(),
            Some((_, rule)) => Advice::none()
                .end(Ending::blocked(format!("the policy does not let this run start ({rule})"))),
        })
    }

    async fn before_tool(&self, agent: &View<'_>, call: &Call) -> RailResult<Verdict> {
        if self.tables.is_empty() && self.rego.is_empty() && self.imported.is_empty() {
            return Ok(Verdict::Pass);
        }
        let (tool, arguments) = (call.name.as_str(), Value::Object(call.parsed()?));
        let script =
            arguments["command"].as_str().filter(|_| tool == "bash").map(Script::parse).unwrap_or_default();
        let named = agent.stack.paths(call);
        let places = &|path: &str| self.users_places(path);
        let mut rulings = self.imported.judge(&CallFacts {
            tool,
            arguments: &arguments,
            script: &script,
            paths: &named,
            places,
        });
        let files: Vec<_> = named.iter().chain(&script.redirected).map(|path| self.places(path)).collect();
        let mut subjects = Vec::new();
        for command in &script.commands {
            let named = command.words.iter().skip(1).flatten().flat_map(|word| self.places(word));
            let redirected = files.iter().flatten().filter(|_| subjects.is_empty()).cloned();
            subjects.push(RuleSubject {
                tool,
                command: Some(command),
                paths: named.chain(redirected).collect(),
            });
        }
        if subjects.is_empty() {
            subjects.extend(files.iter().map(|places| RuleSubject {
                tool,
                command: None,
                paths: places.into(),
            }));
        }
        if subjects.is_empty() {
            subjects.push(RuleSubject { tool, command: None, paths: Vec::new() });
        }
        let commands: Vec<_> = script.commands.iter().map(|command| &command.words).collect();
        let relative = |path: &PathBuf| {
            path.strip_prefix(self.environment.workspace()).unwrap_or(path).to_string_lossy().into_owned()
        };
        let paths: std::collections::BTreeSet<_> = files.iter().flatten().map(relative).collect();
        let input = json!({"event": "call", "tool": tool, "arguments": arguments, "commands": commands, "paths": paths});
        rulings.extend(self.tables.iter().flat_map(|table| subjects.iter().filter_map(|s| table.judge(s))));
        rulings.extend(self.consult_rego(agent, input)?);
        Ok(strictest(rulings).map_or(Verdict::Pass, |(decision, rule)| Verdict::Rule(decision, rule)))
    }
}

/// The strictest decision and its rule. If that decision is to ask, every rule that asks is named.
fn strictest(rulings: Vec<(Decision, String)>) -> Option<(Decision, String)> {
    let (decision, first) = rulings.iter().rev().max_by_key(|(decision, _)| *decision)?.clone();
    let asking = rulings.into_iter().filter(|(other, _)| *other == decision).map(|(_, rule)| rule);
    let all = Vec::from_iter(std::collections::BTreeSet::from_iter(asking)).join("; ");
    Some((decision, if decision == Decision::Ask { all } else { first }))
}

/// `path` without `.` and `..`.
fn normalised(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut normalised, part| {
        if part == Component::ParentDir {
            normalised.pop();
        } else {
            normalised.push(part);
        }
        normalised
    })
}

/// Where a write to `path` would land: its end need not exist, and may be a link to nothing yet.
fn follow_links(environment: &dyn Environment, path: &Path, links: &mut std::ops::Range<usize>) -> PathBuf {
    if path.as_os_str().len() > LONGEST_PATH {
        return path.into();
    }
    path.components().fold(PathBuf::new(), |real, part| {
        let next = normalised(&real.join(part));
        match environment.outside_path(&next).read_link() {
            Ok(target) if links.next().is_some() => follow_links(environment, &real.join(target), links),
            _ => next,
        }
    })
}
