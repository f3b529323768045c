//! Reads the rules in a file of Claude Code's settings.

use std::path::Path;

use bogie_rail::{Decision, clip, suggest};
use lazy_regex::regex_is_match;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use super::matching::wildcard;
use super::rule::{Anchors, ImportedRule, Target, Unapplied};
use super::{ImportNote, line_of, quoted};
use crate::config::Settings;
use crate::error::Result;
use crate::text::{parse_error, parse_json, read_text};
use crate::tool_names::CLAUDE_TOOLS;

/// Gives the rule that an entry of a list stands for.
type AsRule = fn(&str) -> String;

/// Each list of rules by its dotted key in lower case, with its decision.
const LISTS: [(&str, Decision, AsRule); 8] = [
    ("permissions.deny", Decision::Deny, str::to_owned),
    ("permissions.ask", Decision::Ask, str::to_owned),
    ("deny", Decision::Deny, str::to_owned),
    ("ask", Decision::Ask, str::to_owned),
    ("ignorepatterns", Decision::Deny, |path| format!("Read({path})")),
    ("sandbox.filesystem.denyread", Decision::Deny, |path| format!("Read({})", sandbox_path(path))),
    ("sandbox.filesystem.denywrite", Decision::Deny, |path| format!("Edit({})", sandbox_path(path))),
    (DENIED_HOSTS, Decision::Deny, |host| format!("WebFetch(domain:{host})")),
];
const DENIED_HOSTS: &str = "sandbox.network.denieddomains";
/// The keys that are read with the hooks, or that mean nothing.
const READ_ELSEWHERE: [&str; 3] = ["hooks", "disableallhooks", "$schema"];

/// The keys that would lose rules if they stood twice, since only the last one counts. Serde refuses that.
#[derive(Deserialize)]
#[expect(dead_code, reason = "only the parsing matters")]
struct SingleKeys {
    permissions: Option<Box<Self>>,
    deny: Option<IgnoredAny>,
    ask: Option<IgnoredAny>,
}

/// A path of Claude Code's sandbox as a rule writes it. There a single `/` starts an absolute path.
fn sandbox_path(path: &str) -> String {
    if path.starts_with('/') { format!("//{}", path.trim_start_matches('/')) } else { path.into() }
}

/// The deny and ask rules in `path`. A path in them that starts with one `/` starts at `root`.
pub(super) fn read(
    path: &Path,
    root: &Path,
    workspace: &Path,
    settings: &Settings,
    notes: &mut Vec<ImportNote>,
) -> Result<Vec<ImportedRule>> {
    let text = read_text(path)?;
    let document = match parse_json::<Option<Map<String, Value>>>(path, &text) {
        Ok(document) => document.unwrap_or_default(),
        Err(error) if regex_is_match!(r"(?i)deny|denied|\bask\b|ignorePatterns", &text) => return Err(error),
        Err(error) => {
            notes.push(ImportNote::problem(path, error));
            return Ok(Vec::new());
        }
    };
    if let Err(error) = parse_json::<Option<SingleKeys>>(path, &text)
        && error.to_string().contains("duplicate")
    {
        return Err(error);
    }
    let mut rules = Vec::new();
    let (mut unused_keys, mut absent_tools) = (Vec::new(), Vec::new());
    for (key, value) in leaves("", &document) {
        let lower = key.to_lowercase();
        let Some((_, decision, as_rule)) = LISTS.iter().find(|(known, ..)| *known == lower) else {
            let is_slip_for =
                |known: &&str| (1..=known.len() / 8).contains(&strsim::damerau_levenshtein(&lower, known));
            if let Some(known) =
                LISTS.iter().map(|(known, ..)| *known).chain(["permissions"]).find(is_slip_for)
            {
                let line = line_of(&text, &format!("\"{}\"", key.rsplit('.').next().unwrap_or_default()));
                return Err(parse_error(
                    path,
                    line,
                    &format!("unknown key `{key}`; did you mean `{known}`?"),
                ));
            } else if lower == "permissions.allow" {
                notes.push(ImportNote::left(
                    path,
                    "its allow rules: Bogie asks nothing unless a rule or the mode says so",
                ));
            } else if !READ_ELSEWHERE.contains(&&*lower) {
                unused_keys.push(key);
            }
            continue;
        };
        let entries = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        for entry in entries.iter().filter(|entry| !entry.is_null()) {
            let line = match entry {
                Value::String(_) => line_of(&text, &entry.to_string()),
                _ => line_of(&text, &format!("\"{}\"", key.rsplit('.').next().unwrap_or_default())),
            };
            let wrong = |cause: &str| {
                parse_error(path, line, &format!("the rule {}: {cause}", clip(&entry.to_string(), 200)))
            };
            let written = entry.as_str().ok_or_else(|| wrong("a rule is a text, such as \"Bash(rm:*)\""))?;
            if written.trim().is_empty() || written.trim().starts_with(['#']) {
                continue;
            }
            match Target::parse(&as_rule(written), Anchors { workspace, root }) {
                Ok(Target::Host(host)) if lower == DENIED_HOSTS && is_opened(&host, settings) => {
                    return Err(wrong(
                        "`allow_hosts` opens this host, and Bogie's sandbox has no exceptions",
                    ));
                }
                Ok(target) => {
                    let label = format!("`{}` in {}", written.trim(), path.display());
                    rules.push(ImportedRule { decision: *decision, label, target });
                }
                Err(Unapplied::Malformed(cause)) => return Err(wrong(&cause)),
                Err(Unapplied::NoSuchTool) => match misspelt_tool(written) {
                    Some(hint) => return Err(wrong(&format!("no tool has that name; {hint}"))),
                    None => absent_tools.push(written),
                },
            }
        }
    }
    let count = |decision| rules.iter().filter(|rule| rule.decision == decision).count();
    if !rules.is_empty() {
        let (denials, questions) = (count(Decision::Deny), count(Decision::Ask));
        notes.push(ImportNote::taken(path, format!("rules: {denials} that deny, {questions} that ask")));
    }
    if !absent_tools.is_empty() {
        notes.push(ImportNote::left(
            path,
            format!("{}: Bogie has no such tool to stop", quoted(absent_tools)),
        ));
    }
    if !unused_keys.is_empty() {
        notes.push(ImportNote::left(path, format!("{}: only Claude Code reads these", quoted(unused_keys))));
    }
    Ok(rules)
}

/// The values of `table` by their dotted keys. Only the tables that may hold rules are opened.
fn leaves<'a>(prefix: &str, table: &'a Map<String, Value>) -> Vec<(String, &'a Value)> {
    let of_entry = |(key, value): (&String, &'a Value)| {
        let key = format!("{prefix}{}", key.trim());
        let inner = format!("{key}.");
        match value
            .as_object()
            .filter(|_| LISTS.iter().any(|(known, ..)| known.starts_with(&inner.to_lowercase())))
        {
            Some(table) => leaves(&inner, table),
            None => vec![(key, value)],
        }
    };
    table.iter().flat_map(of_entry).collect()
}

/// Whether commands may reach a host that matches the pattern `denied`.
fn is_opened(denied: &str, settings: &Settings) -> bool {
    let mut hosts = settings.sandbox.allow_hosts.iter().filter_map(|host| host.split(':').next());
    hosts.any(|host| wildcard(host, denied) || wildcard(denied, host))
}

/// A suggestion, if the tool of `rule` looks like a slip for one that Bogie has.
fn misspelt_tool(rule: &str) -> Option<String> {
    let name = rule.split('(').next()?.trim().to_lowercase();
    let names = CLAUDE_TOOLS.map(|(theirs, _)| theirs);
    let is_close =
        |known: &&str| known.len() > 3 && strsim::damerau_levenshtein(&name, &known.to_lowercase()) == 1;
    names.iter().any(is_close).then(|| suggest(rule.split('(').next().unwrap_or_default(), names))
}
