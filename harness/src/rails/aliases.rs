//! Takes a call as the model meant it: with the argument names that it learnt on other harnesses, and with paths that
//! start as a shell's do. The call is replaced before any guard judges it.

use std::sync::Arc;

use bogie_rail::{
    AgentKind, AgentSpawner, Call, Command, Environment, Extra, NoOptions, Rail, RailFactory, RailInfo,
    RailResult, Verdict, View, async_trait,
};
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::tool_names::ROLE_ALIASES;

const NAME: &str = "aliases";

/// For each tool, its own name for an argument and the names that other harnesses have for it.
const ALIASES: [(&str, &str, &[&str]); 20] = [
    ("bash", "command", &["cmd"]),
    ("bash", "background", &["run_in_background", "is_background"]),
    ("read", "path", &["filePath", "target_file", "absolute_path"]),
    ("read", "offset", &["start_line"]),
    ("write", "path", &["filePath"]),
    ("write", "content", &["file_text", "contents"]),
    ("edit", "path", &["filePath"]),
    ("edit", "old_string", &["oldString", "old_str", "oldText", "old_text"]),
    ("edit", "new_string", &["newString", "new_str", "newText", "new_text"]),
    ("edit", "replace_all", &["replaceAll"]),
    ("apply_patch", "input", &["patch", "patchText"]),
    ("grep", "pattern", &["query", "regex"]),
    ("grep", "path", &["dir_path"]),
    ("grep", "glob", &["include"]),
    ("grep", "context", &["-C"]),
    ("grep", "head_limit", &["limit"]),
    ("grep", "-i", &["ignoreCase", "ignore_case", "case_insensitive"]),
    ("glob", "path", &["dir_path"]),
    ("task", "role", &["subagent_type", "agent_type"]),
    ("wait_job", "job", &["id", "pid", "job_id", "task_id"]),
];
/// Arguments of other harnesses that change nothing here.
const IGNORED: [(&str, &[&str]); 5] = [
    ("bash", &["justification", "explanation", "login", "yield_time_ms", "max_output_tokens"]),
    ("grep", &["-n"]),
    ("glob", &["limit"]),
    ("task", &["model", "run_in_background"]),
    ("web_fetch", &["prompt", "format"]),
];
const FILE_TOOLS: [&str; 6] = ["read", "write", "edit", "grep", "glob", "lsp"];
/// The starts of a path that are expanded, and the variable that each stands for.
const PREFIXES: [(&str, usize); 8] = [
    ("$TMPDIR", 0),
    ("${TMPDIR:-/tmp}", 0),
    ("${TMPDIR}", 0),
    ("~", 1),
    ("$HOME", 1),
    ("${HOME}", 1),
    ("$PWD", 2),
    ("${PWD}", 2),
];

pub(super) fn factory() -> Arc<dyn RailFactory> {
    RailInfo::new(
        NAME,
        "Takes the arguments that models learnt on other harnesses, and expands `~` and `$TMPDIR` in paths.",
    )
    .when(|agent| !matches!(agent.kind, AgentKind::Flow | AgentKind::Outside))
    .factory(|_: NoOptions, context| {
        Ok(Aliases {
            environment: context.environment.clone(),
            agents: context.agents.clone(),
            folders: OnceCell::new(),
        })
    })
}

struct Aliases {
    environment: Arc<dyn Environment>,
    agents: Arc<dyn AgentSpawner>,
    /// The sandbox's `$TMPDIR`, `$HOME` and `$PWD`.
    folders: OnceCell<Vec<String>>,
}

impl Aliases {
    /// `path` with its start expanded, if that is one of `PREFIXES`.
    async fn expanded(&self, path: &str) -> Option<String> {
        let (rest, index) = PREFIXES.iter().find_map(|&(prefix, index)| {
            Some((path.strip_prefix(prefix).filter(|rest| rest.is_empty() || rest.starts_with('/'))?, index))
        })?;
        let ask = || async {
            let printed = self
                .environment
                .run(Command::bash(r#"printf '%s\n' "${TMPDIR:-/tmp}" "$HOME" "$PWD""#))
                .await;
            printed.unwrap_or_default().text.lines().map(Into::into).collect()
        };
        let folder =
            self.folders.get_or_init(ask).await.get(index).filter(|folder| folder.starts_with('/'))?;
        Some(format!("{folder}{rest}"))
    }

    async fn expand_in_patch(&self, patch: &str) -> String {
        let mut expanded = String::new();
        for line in patch.split_inclusive('\n') {
            let header = line.strip_prefix("*** ").and_then(|header| header.split_once(": "));
            match header {
                Some((kind, path)) if let Some(path) = self.expanded(path).await => {
                    expanded += &format!("*** {kind}: {path}")
                }
                _ => expanded += line,
            }
        }
        expanded
    }

    /// Makes the start of a pattern such as `$TMPDIR/*.py` the folder to look in.
    async fn expand_in_glob(&self, arguments: &mut Extra) {
        let pattern = arguments.get("pattern").and_then(Value::as_str).unwrap_or_default().to_owned();
        if let Some((start, rest)) = pattern.split_once('/')
            && let Some(folder) = self.expanded(start).await
        {
            arguments.extend([("path".into(), folder.into()), ("pattern".into(), rest.into())]);
        }
    }

    /// Names the built-in role that another harness's name stands for, unless the user has a role of that name.
    fn translate_role(&self, arguments: &mut Extra) {
        if let Some(Value::String(role)) = arguments.get_mut("role")
            && let Some((_, own)) = ROLE_ALIASES.iter().find(|(theirs, _)| role.eq_ignore_ascii_case(theirs))
            && self.agents.role(role).is_err()
        {
            *role = (*own).into();
        }
    }

    /// Makes a command of `bash`'s other forms: a list of words, and a folder to start in.
    async fn translate_command(&self, arguments: &mut Extra) {
        if let Some(words) = arguments.get("command").and_then(Value::as_array) {
            let words: Option<Vec<_>> = words.iter().map(Value::as_str).collect();
            let command = match words.as_deref() {
                Some(["bash" | "sh", "-c" | "-lc", script]) => Some((*script).to_owned()),
                Some(words) => shlex::try_join(words.iter().copied()).ok(),
                None => None,
            };
            arguments.extend(command.map(|command| ("command".into(), command.into())));
        }
        let Some(name) =
            ["workdir", "cwd"].into_iter().find(|&name| arguments.get(name).is_some_and(Value::is_string))
        else {
            return;
        };
        let folder = arguments.shift_remove(name).unwrap_or_default();
        let folder = folder.as_str().unwrap_or_default();
        let folder = self.expanded(folder).await.unwrap_or(folder.into());
        let workspace = self.environment.workspace();
        if let (Some(Value::String(command)), Ok(quoted)) =
            (arguments.get_mut("command"), shlex::try_quote(&folder))
            && workspace.join(&folder) != workspace
        {
            *command = format!("cd -- {quoted} && {{\n{command}\n}}");
        }
    }
}

#[async_trait]
impl Rail for Aliases {
    fn name(&self) -> &str {
        NAME
    }

    async fn before_tool(&self, agent: &View<'_>, call: &Call) -> RailResult<Verdict> {
        let name = call.name.as_str();
        if !ALIASES.iter().any(|(tool, ..)| *tool == name) && !["web_fetch", "lsp"].contains(&name) {
            return Ok(Verdict::Pass);
        }
        let (Ok(given), Ok((tool, _))) = (call.parsed(), agent.stack.resolve(call)) else {
            return Ok(Verdict::Pass);
        };
        // A tool of the same name that someone else wrote keeps every argument that it declares.
        let declared = tool.spec().parameters["properties"].take();
        let (own, mut arguments): (Extra, Extra) = given
            .clone()
            .into_iter()
            .partition(|(name, _)| !declared[name].is_null() && !is_translated(name));
        rename(name, &mut arguments, &own);
        match name {
            "bash" => {
                self.translate_command(&mut arguments).await;
                timeout_in_seconds(&mut arguments);
            }
            "wait_job" => timeout_in_seconds(&mut arguments),
            "read" => range_as_limit(&mut arguments, &own),
            "glob" => self.expand_in_glob(&mut arguments).await,
            "task" => self.translate_role(&mut arguments),
            "apply_patch" if let Some(Value::String(patch)) = arguments.get_mut("input") => {
                *patch = self.expand_in_patch(patch).await;
            }
            _ => {}
        }
        for key in ["path", "file_path"].into_iter().filter(|_| FILE_TOOLS.contains(&name)) {
            if let Some(Value::String(path)) = arguments.get_mut(key)
                && let Some(expanded) = self.expanded(path).await
            {
                *path = expanded;
            }
        }
        arguments.extend(own);
        Ok(if arguments == given {
            Verdict::Pass
        } else {
            Verdict::Replace(call.name.clone(), arguments.into())
        })
    }
}

/// True for a declared argument whose value may need translating.
fn is_translated(name: &str) -> bool {
    ["command", "timeout", "path", "file_path", "input", "role", "pattern"].contains(&name)
}

/// Gives each of the `arguments` of `tool` its own name, unless that is taken by one of them or of the `others`.
fn rename(tool: &str, arguments: &mut Extra, others: &Extra) {
    for (_, own, aliases) in ALIASES.iter().filter(|(name, ..)| *name == tool) {
        for alias in aliases.iter() {
            if !arguments.contains_key(*own)
                && !others.contains_key(*own)
                && let Some(value) = arguments.shift_remove(*alias)
            {
                arguments.insert((*own).into(), value);
            }
        }
    }
    for (_, ignored) in IGNORED.iter().filter(|(name, _)| *name == tool) {
        arguments.retain(|name, _| !ignored.contains(&name.as_str()));
    }
}

fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
}

/// Most harnesses count a timeout in milliseconds. Nobody asks for 5,000 seconds, or for more than four hours.
fn timeout_in_seconds(arguments: &mut Extra) {
    let is_milliseconds = |count: &f64| *count > 14_400.0 || (*count >= 5000.0 && count % 1000.0 == 0.0);
    let named = arguments.shift_remove("timeout_ms").as_ref().and_then(number);
    if let Some(milliseconds) = named.or(arguments.get("timeout").and_then(number).filter(is_milliseconds)) {
        let seconds = (milliseconds / 1000.0).min(14_400.0);
        // The replaced call comes here again, and must not be divided twice.
        let seconds = if is_milliseconds(&seconds) { seconds + 1.0 } else { seconds };
        arguments.insert("timeout".into(), seconds.into());
    }
}

/// Turns `end_line` or `view_range` into `offset` and `limit`.
fn range_as_limit(arguments: &mut Extra, others: &Extra) {
    let mut last = arguments.shift_remove("end_line");
    if let Some(range) = arguments.shift_remove("view_range") {
        arguments.insert("offset".into(), range[0].clone());
        last = Some(range[1].clone());
    }
    let first = arguments.get("offset").or(others.get("offset")).and_then(number).unwrap_or(1.0);
    if let Some(last) = last.as_ref().and_then(number).filter(|&last| last >= first) {
        arguments.insert("limit".into(), ((last - first) as u64).saturating_add(1).into());
    }
}
