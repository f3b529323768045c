//! How the rules of a `[policy]` table match calls.

use std::path::{Path, PathBuf};

use bogie_rail::Decision;
use globset::{Glob, GlobMatcher};
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::config::policy::{PolicyRule, SourcedPolicy};
use crate::shell_syntax::{ShellCommand, program, short_flags};
use crate::text::plain_characters;
use crate::tool_names::{known_tool, names_tool};

pub(super) const UNREADABLE: &str =
    "part of this script cannot be read without running it; write its commands out plainly";

/// One thing that a call does: a command of a script, a file, or just the use of a tool.
pub(super) struct RuleSubject<'a> {
    pub tool: &'a str,
    pub command: Option<&'a ShellCommand>,
    /// Absolute, each both as it was written and as links lead.
    pub paths: Vec<PathBuf>,
}

struct Rule {
    decision: Decision,
    tool: Option<String>,
    path: Option<Gitignore>,
    command: Option<Vec<GlobMatcher>>,
    label: String,
}

/// One file's rules, ready to match.
pub(super) struct RuleTable {
    rules: Vec<Rule>,
    default: (Decision, String),
}

impl RuleTable {
    /// Returns `None` if the policy has neither rules nor a default. `tools` are the names that a rule may use.
    pub fn compile(
        sourced: &SourcedPolicy,
        workspace: &Path,
        tools: &[String],
    ) -> Result<Option<Self>, String> {
        let SourcedPolicy { source, policy } = sourced;
        let compile = |(written, number): (&PolicyRule, usize)| {
            let label = format!("rule {number} in {source}");
            Rule::compile(written, &label, workspace, tools)
                .map_err(|cause| format!("policy {label}: {cause}"))
        };
        let rules: Vec<_> = policy.rules.iter().zip(1..).map(compile).collect::<Result<_, _>>()?;
        let default = (
            policy.default.map_or(Decision::Allow, |decision| decision.0),
            format!("the default in {source}"),
        );
        Ok((policy.default.is_some() || !rules.is_empty()).then_some(Self { rules, default }))
    }
}

impl Rule {
    fn compile(
        written: &PolicyRule,
        label: &str,
        workspace: &Path,
        tools: &[String],
    ) -> Result<Self, Box<dyn std::error::Error>> {
        let tool =
            written.tool.as_deref().map(|tool| known_tool(&plain_characters(tool), tools)).transpose()?;
        if written.command.is_some() && tool.as_ref().is_some_and(|tool| tool != "bash") {
            return Err("only `bash` has a `command`".into());
        }
        let what = [("tool", &written.tool), ("path", &written.path), ("command", &written.command)];
        let what: Vec<_> =
            what.iter().filter_map(|(key, value)| Some(format!("{key} `{}`", value.as_ref()?))).collect();
        if what.is_empty() || what.iter().any(|part| part.ends_with("``")) {
            return Err("it needs a `tool`, a `path` or a `command`, and none may be empty".into());
        }
        let reason = written.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        Ok(Self {
            decision: written.decision.0,
            tool,
            path: written.path.as_deref().map(|path| path_pattern(path, workspace)).transpose()?,
            command: written.command.as_deref().map(command_pattern).transpose()?,
            label: format!("{label}, {}{reason}", what.join(", ")),
        })
    }
}

fn path_pattern(pattern: &str, workspace: &Path) -> Result<Gitignore, ignore::Error> {
    let home = std::env::home_dir().unwrap_or_default();
    let pattern =
        pattern.trim_matches(|c: char| c.is_whitespace() || plain_characters(&c.to_string()).is_empty());
    let (root, pattern) = match pattern.strip_prefix("~/").or(pattern.strip_prefix("./")) {
        Some(rest) => (if pattern.starts_with('~') { &home } else { workspace }, format!("/{rest}")),
        None => (if pattern.starts_with('/') { Path::new("/") } else { workspace }, pattern.into()),
    };
    let line = pattern.trim_end_matches('/');
    // A no-break space in a path may have been pasted in, or may really be in the file's name.
    GitignoreBuilder::new(root).add_line(None, line)?.add_line(None, &plain_characters(line))?.build()
}

fn command_pattern(pattern: &str) -> Result<Vec<GlobMatcher>, Box<dyn std::error::Error>> {
    let mut words = shlex::split(&plain_characters(pattern))
        .filter(|words| !words.is_empty())
        .ok_or("`command` is not a list of words")?;
    if words.iter().any(|word| matches!(word.as_str(), "|" | "||" | "&&" | ";")) {
        return Err(
            "`command` is matched against each command of a script, so it cannot hold `|`, `&&` or `;`"
                .into(),
        );
    }
    // More arguments may always follow.
    if words.len() > 1 {
        words.pop_if(|word| word == "*");
    }
    Ok(words
        .iter()
        .map(|word| Glob::new(word).map(|glob| glob.compile_matcher()))
        .collect::<Result<_, _>>()?)
}

impl RuleTable {
    /// The strictest rule that names a path or a command; else the strictest about the tool; else the default.
    pub fn judge(&self, subject: &RuleSubject<'_>) -> Option<(Decision, String)> {
        let specific = |rule: &Rule| rule.path.is_some() || rule.command.is_some();
        let matching = self.rules.iter().rev().filter(|rule| rule.matches(subject));
        let found = matching.max_by_key(|rule| (specific(rule), rule.decision));
        match (found, subject.command) {
            (Some(rule), Some(command)) if command.words[0].is_none() && rule.command.is_some() => {
                Some((rule.decision, format!("{}; {UNREADABLE}", rule.label)))
            }
            (found, Some(command)) if !command.certain && !found.is_some_and(specific) => None,
            (Some(rule), _) => Some((rule.decision, rule.label.clone())),
            (None, _) => Some(self.default.clone()),
        }
    }
}

impl Rule {
    /// A rule that allows must match for certain. One that restricts matches whatever may be meant.
    fn matches(&self, subject: &RuleSubject<'_>) -> bool {
        let allows = self.decision == Decision::Allow;
        let tool = |tool: &String| names_tool(tool, subject.tool);
        let path = |pattern: &Gitignore| {
            let covers = |path: &PathBuf| {
                path.strip_prefix(pattern.path())
                    .is_ok_and(|path| pattern.matched_path_or_any_parents(path, false).is_ignore())
            };
            match allows {
                true => {
                    subject.command.is_none() && !subject.paths.is_empty() && subject.paths.iter().all(covers)
                }
                false => subject.paths.iter().any(covers),
            }
        };
        let command = |pattern: &Vec<GlobMatcher>| {
            subject.command.is_some_and(|command| {
                if allows { begins_with(command, pattern) } else { may_be(command, pattern) }
            })
        };
        self.tool.as_ref().is_none_or(tool)
            && self.path.as_ref().is_none_or(path)
            && self.command.as_ref().is_none_or(command)
    }
}

fn begins_with(command: &ShellCommand, pattern: &[GlobMatcher]) -> bool {
    let fits =
        |(word, glob): (&Option<String>, &GlobMatcher)| word.as_ref().is_some_and(|word| glob.is_match(word));
    command.words.len() >= pattern.len() && command.words.iter().zip(pattern).all(fits)
}

/// The same program, with each of the pattern's words somewhere among its arguments.
fn may_be(command: &ShellCommand, pattern: &[GlobMatcher]) -> bool {
    let (Some((Some(name), arguments)), Some((wanted, rest))) =
        (command.words.split_first(), pattern.split_first())
    else {
        return true;
    };
    let flags: String = arguments.iter().flatten().filter_map(|word| short_flags(word)).collect();
    // A subcommand that comes from a variable could be any.
    let open =
        arguments.iter().find(|word| word.as_ref().is_none_or(|word| !word.starts_with('-'))) == Some(&None);
    let present = |glob: &GlobMatcher| match short_flags(glob.glob().glob()) {
        Some(wanted) => wanted.chars().all(|letter| flags.contains(letter)),
        None => open || arguments.iter().flatten().any(|word| glob.is_match(word)),
    };
    (wanted.is_match(program(name)) || wanted.is_match(name)) && rest.iter().all(present)
}
