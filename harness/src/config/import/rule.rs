//! A rule of Claude Code's permissions, such as `Bash(rm:*)` or `Read(./.env)`, in the terms of Bogie's tools.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use bogie_rail::Decision;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use lazy_regex::regex_captures;
use serde::{Deserialize, Serialize};

use crate::config::grants::Grant;
use crate::text::{one_line, plain_characters};
use crate::tool_names::{claude_tool, known_tool};

/// Arguments of Claude Code's `Bash` and `Agent` that a rule may name as `Tool(argument:value)`.
const ARGUMENTS: [&str; 7] = [
    "run_in_background",
    "dangerouslyDisableSandbox",
    "timeout",
    "description",
    "model",
    "isolation",
    "subagent_type",
];

/// A deny or ask rule from another tool's file.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ImportedRule {
    pub decision: Decision,
    /// The rule as it was written, and its file.
    pub label: String,
    pub target: Target,
}

/// The calls that a rule is about. A `*` in a pattern stands for any text.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Target {
    /// Every call of a tool whose name matches one of these patterns.
    Tools(Vec<String>),
    /// A shell command that matches this pattern.
    Command(String),
    /// Reading a path that matches one of these, and changing it.
    Read(Vec<PathPattern>),
    /// Changing a path that matches one of these.
    Edit(Vec<PathPattern>),
    /// Fetching a page from a host that matches this pattern.
    Host(String),
    /// Starting a subagent whose role matches this pattern.
    Role(String),
    /// A call of one of `tools` in which the argument `name` matches `value`.
    Argument { tools: Vec<String>, name: String, value: String },
}

/// A line as in a `.gitignore` that lies in `root`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PathPattern {
    pub root: PathBuf,
    pub line: String,
    #[serde(skip)]
    compiled: OnceLock<Gitignore>,
}

/// The folders that the paths in a file's rules start at.
#[derive(Clone, Copy)]
pub(crate) struct Anchors<'a> {
    pub workspace: &'a Path,
    /// What a single `/` at the start stands for.
    pub root: &'a Path,
}

/// Why a rule is not applied.
pub(crate) enum Unapplied {
    /// Bogie has no such tool, so there is no call to stop.
    NoSuchTool,
    Malformed(String),
}

impl ImportedRule {
    /// The paths that `rules` deny reading, or ask about.
    pub fn unreadable(rules: &[Self]) -> Vec<PathPattern> {
        let patterns = |rule: &Self| {
            if let Target::Read(patterns) = &rule.target { patterns.clone() } else { Vec::new() }
        };
        rules.iter().flat_map(patterns).collect()
    }

    /// Whether one of `rules` denies the host that `grant` would open.
    pub fn forbid(rules: &[Self], grant: &Grant) -> bool {
        let Grant::Host(host) = grant else { return false };
        let host = host.split(':').next().unwrap_or_default();
        let denies = |rule: &Self| matches!(&rule.target, Target::Host(denied) if super::matching::wildcard(denied, host));
        rules.iter().any(|rule| rule.decision == Decision::Deny && denies(rule))
    }
}

impl Target {
    pub fn parse(written: &str, anchors: Anchors<'_>) -> Result<Self, Unapplied> {
        let malformed = |cause: &str| Unapplied::Malformed(cause.into());
        let rule = plain_characters(written);
        let (_, tool, brackets, inner) = regex_captures!(r"(?s)^\s*([\w*.-]+)\s*(\((.*)\))?\s*$", &rule)
            .ok_or_else(|| malformed("a rule is written `Tool` or `Tool(pattern)`"))?;
        if lazy_regex::regex_is_match!(r"\)[\s,;]+[A-Z]\w+\(", inner) {
            return Err(malformed("each rule needs quotes of its own"));
        }
        let inner = inner.trim().replace("\\(", "(").replace("\\)", ")");
        let tools = tools_named(tool);
        let is_bare = brackets.is_empty() || ["", "*", ":*"].contains(&&*inner);
        let paths = |pattern: &str| {
            let mut patterns = PathPattern::of_rule(pattern, anchors)?;
            // A file's name may really hold a no-break space.
            if let Some((_, exact)) = regex_captures!(r"(?s)\((.*)\)", written).filter(|_| rule != written) {
                patterns.extend(PathPattern::of_rule(exact.trim(), anchors)?);
            }
            Ok(patterns)
        };
        let argument = regex_captures!(r"(?s)^(\w+)\s*:\s*(.*)$", &inner)
            .filter(|(_, name, _)| ARGUMENTS.contains(name) || tool.starts_with("mcp__"))
            .filter(|(_, name, value)| (*name, *value) != ("timeout", "*"));
        Ok(match &*tool.to_lowercase() {
            "notebookedit" if is_bare => Self::Edit(paths("*.ipynb")?),
            "skill" => {
                let name = inner.split([' ', ':']).next().filter(|_| !is_bare).unwrap_or("*");
                Self::Read(vec![PathPattern::new("/".as_ref(), &format!("**/skills/{name}/SKILL.md"))?])
            }
            _ if tools.is_empty() => return Err(Unapplied::NoSuchTool),
            _ if is_bare => Self::Tools(tools),
            _ if let Some((_, name, value)) = argument => {
                let name = match name {
                    "run_in_background" => "background",
                    "subagent_type" => "role",
                    name => name,
                };
                Self::Argument { tools, name: name.into(), value: value.into() }
            }
            "bash" => {
                let prefix =
                    regex_captures!(r"(?s)^(.*):\s*\*$", &inner).map(|(_, prefix)| format!("{prefix} *"));
                Self::Command(one_line(prefix.as_ref().unwrap_or(&inner)))
            }
            "read" | "grep" | "glob" | "ls" | "lsp" => Self::Read(paths(&inner)?),
            "edit" | "write" | "multiedit" | "notebookedit" => Self::Edit(paths(&inner)?),
            "webfetch" => {
                let host = regex_captures!(
                    r"(?i)^(?:domain\s*:\s*)?(?:https?://)?([\w*.-]+?)\.?(?:[:/].*)?$",
                    &inner
                );
                Self::Host(host.ok_or_else(|| malformed("write `WebFetch(domain:HOST)`"))?.1.to_lowercase())
            }
            "agent" | "task" => Self::Role(inner.to_lowercase()),
            _ => return Err(malformed("this tool takes no such pattern")),
        })
    }
}

/// Patterns for the names of Bogie's tools that Claude Code's `name` stands for. The name may itself hold a `*`.
pub(crate) fn tools_named(name: &str) -> Vec<String> {
    if let Some(rest) = name.get(5..).filter(|_| name[..5].eq_ignore_ascii_case("mcp__")) {
        let own = known_tool(name, &[]).unwrap_or_else(|_| format!("mcp__{rest}"));
        let is_server = own.matches("__").count() == 1 && !own.ends_with('*');
        return vec![if is_server { own + "__*" } else { own }];
    }
    let mut tools =
        claude_tool(|theirs| super::matching::wildcard(&name.to_lowercase(), &theirs.to_lowercase()));
    // Such a pattern may also cover the tools of MCP servers.
    tools.extend(name.contains('*').then(|| name.into()));
    tools
}

impl PathPattern {
    pub fn new(root: &Path, line: &str) -> Result<Self, Unapplied> {
        let pattern = Self { root: root.into(), line: line.into(), compiled: OnceLock::new() };
        let compiled = pattern.compile().map_err(|error| Unapplied::Malformed(error.to_string()))?;
        Ok(Self { compiled: compiled.into(), ..pattern })
    }

    /// The patterns for the path in a rule. Where its start can be read in two ways, both readings are kept.
    pub fn of_rule(path: &str, Anchors { workspace, root }: Anchors<'_>) -> Result<Vec<Self>, Unapplied> {
        if path.starts_with('!') {
            return Err(Unapplied::Malformed("a path cannot be negated".into()));
        }
        // A folder stands for all that is in it.
        let within = |root: &Path, line: &str| match line.trim_end_matches("/**").trim_end_matches('/') {
            "" | "." => Self::new(root, "*"),
            line => Self::new(root, line),
        };
        let home = std::env::home_dir().unwrap_or_default();
        if let Some(rest) = ["~/", "$HOME/"].iter().find_map(|start| path.strip_prefix(start)) {
            return Ok(vec![within(&home, &format!("/{rest}"))?]);
        } else if let Some(absolute) = path.strip_prefix('/').filter(|rest| rest.starts_with('/')) {
            return Ok(vec![within("/".as_ref(), absolute)?]);
        } else if path.starts_with('/') {
            // Claude Code starts such a path at the project, but people often mean the root of the file system.
            let absolute = Some(within("/".as_ref(), path)?).filter(|pattern| !pattern.covers(workspace));
            return Ok([within(root, path)?].into_iter().chain(absolute).collect());
        }
        let mut starts = vec![workspace];
        starts.extend(Some(root).filter(|root| workspace.starts_with(root) && *root != workspace));
        let rest = path.trim_start_matches("./");
        let below = rest.trim_start_matches("../");
        let up = (rest.len() - below.len()) / "../".len();
        let line = if up > 0 { format!("/{below}") } else { rest.into() };
        starts
            .into_iter()
            .map(|start| within(start.ancestors().nth(up).unwrap_or("/".as_ref()), &line))
            .collect()
    }

    fn compile(&self) -> Result<Gitignore, ignore::Error> {
        // In a `.gitignore`, a line that starts with `#` is a comment.
        let line = if self.line.starts_with('#') { format!("\\{}", self.line) } else { self.line.clone() };
        GitignoreBuilder::new("").add_line(None, &line)?.build()
    }

    /// Whether the absolute `path`, or a folder above it, matches.
    pub fn covers(&self, path: &Path) -> bool {
        let compiled = self.compiled.get_or_init(|| self.compile().unwrap_or_else(|_| Gitignore::empty()));
        path.strip_prefix(&self.root).is_ok_and(|inner| {
            inner.ancestors().any(|above| above != "" && compiled.matched(above, false).is_ignore())
        })
    }
}
