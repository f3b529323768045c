//! Reads the hooks in a file of Claude Code's settings.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use lazy_regex::{regex, regex_is_match};
use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::command_rail::DEFAULT_TIMEOUT;
use super::import::agents::value_of;
use super::import::rule::{Anchors, Target, Unapplied};
use super::import::{ImportNote, line_of, quoted};
use crate::error::Result;
use crate::text::{parse_error, parse_json, plain_characters, read_text};
use crate::tool_names::{CLAUDE_TOOLS, known_tool};

/// The rail that runs the hooks.
pub(crate) const HOOKS_RAIL: &str = "claude-hooks";
const EVENTS: [&str; 6] =
    ["SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop", "SessionEnd"];
/// The events at which a hook can keep something from happening.
const GUARD_EVENTS: [&str; 2] = ["UserPromptSubmit", "PreToolUse"];

/// One command that runs at one of Claude Code's events.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ClaudeHook {
    pub event: String,
    /// A regular expression for the tool's name, or for whatever else the event is about.
    pub matcher: String,
    /// The only calls that it runs for, if it has an `if`.
    pub condition: Option<Target>,
    pub env: BTreeMap<String, String>,
    /// A script for bash.
    pub command: String,
    pub timeout: Duration,
    /// True if Claude Code would not wait for it, so that its answer does not count.
    pub is_async: bool,
    /// True if it runs in the agent's sandbox, and not with the user's rights.
    pub is_confined: bool,
}

/// The hooks of some files.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct ClaudeHooks {
    pub runnable: Vec<ClaudeHook>,
    /// Why a guard among them cannot run. A run that has these hooks is then refused.
    pub refusal: Option<String>,
}

#[derive(Deserialize)]
struct HookGroup {
    matcher: Option<String>,
    hooks: Vec<HookHandler>,
}

#[derive(Deserialize)]
struct HookHandler {
    command: Option<String>,
    /// With these, `command` is a program and no script.
    args: Option<Vec<String>>,
    shell: Option<String>,
    #[serde(default, with = "bogie_rail::duration")]
    timeout: Option<Duration>,
    #[serde(rename = "if")]
    condition: Option<String>,
    #[serde(default, rename = "async")]
    is_async: bool,
}

/// The part of the settings in `path` that decides what its hooks do, as JSON, or `None` if it has no hook that Bogie
/// would run. Trust covers only this, since Claude Code adds to the rest of the file all the time.
pub(super) fn extract(path: &Path) -> Option<String> {
    let text = Some(path).filter(|path| path.is_file()).and_then(|path| read_text(path).ok())?;
    let Ok(mut settings) = parse_json::<Map<String, Value>>(path, &text) else {
        // A guard must not vanish with a slip in its file.
        return has_guard(&text).then_some(text);
    };
    settings.retain(|key, _| ["hooks", "env", "disableallhooks"].contains(&&*key.to_lowercase()));
    let is_used = |(event, groups): (&String, &Value)| known_event(event).is_some() && !groups[0].is_null();
    let has_hooks = value_of(&settings, "hooks").as_object()?.iter().any(is_used);
    (has_hooks && value_of(&settings, "disableallhooks") != true)
        .then(|| format!("{:#}", Value::Object(settings)))
}

/// Whether the settings in `text` have a hook that can keep something from happening.
pub(super) fn has_guard(text: &str) -> bool {
    GUARD_EVENTS.iter().any(|event| text.to_lowercase().contains(&format!("\"{}\"", event.to_lowercase())))
}

/// Whether the settings in `path` turn all hooks off, those of other files too.
pub(super) fn are_turned_off(path: &Path) -> bool {
    let text = Some(path).filter(|path| path.is_file()).and_then(|path| read_text(path).ok());
    text.and_then(|text| parse_json(path, &text).ok())
        .is_some_and(|settings| value_of(&settings, "disableallhooks") == true)
}

/// The files of the repository at `root` that the hooks in `text` name.
pub(super) fn named_files(text: &str, root: &Path) -> Vec<PathBuf> {
    let words = regex!(r"(?:CLAUDE_PROJECT_DIR[^/\s]*/)?([\w.][\w./@+-]*)").captures_iter(text);
    let mut files = Vec::from_iter(words.map(|word| root.join(&word[1])).filter(|file| file.is_file()));
    // A file that a hook only looks at, such as `package.json`, must stay open to change.
    files.retain(|file| {
        has_script_ending(file) || !file.file_name().unwrap_or_default().to_string_lossy().contains('.')
    });
    files.sort();
    files.dedup();
    files
}

pub(super) fn has_script_ending(file: &Path) -> bool {
    regex_is_match!(r"\.(sh|bash|zsh|py|[cm]?[jt]s|rb|pl|php|go|ps1)$", &file.to_string_lossy())
}

fn known_event(name: &str) -> Option<&'static str> {
    EVENTS.into_iter().find(|known| known.eq_ignore_ascii_case(name.trim()))
}

impl ClaudeHooks {
    /// Adds the hooks in `text`, which is from the file `path`.
    pub fn add(
        &mut self,
        path: &Path,
        text: &str,
        workspace: &Path,
        notes: &mut Vec<ImportNote>,
    ) -> Result<()> {
        let settings: Map<String, Value> = parse_json(path, text)?;
        let wrong =
            |key: &str, cause: String| parse_error(path, line_of(text, &format!("\"{key}\"")), &cause);
        let events = Option::<Map<String, Value>>::deserialize(value_of(&settings, "hooks"))
            .map_err(|error| wrong("hooks", error.to_string()))?
            .unwrap_or_default();
        if events.is_empty() || value_of(&settings, "disableallhooks") == true {
            notes.push(ImportNote::problem(path, "it has no `hooks`, or turns them off"));
            return Ok(());
        }
        let as_text = |(name, value): (&String, &Value)| {
            (name.clone(), value.as_str().map_or(value.to_string(), Into::into))
        };
        let env =
            BTreeMap::from_iter(value_of(&settings, "env").as_object().into_iter().flatten().map(as_text));
        let before = self.runnable.len();
        let mut other_events = Vec::new();
        for (name, groups) in &events {
            let Some(event) = known_event(name) else {
                other_events.push(name);
                continue;
            };
            let groups = Vec::<HookGroup>::deserialize(groups)
                .map_err(|error| wrong(name, format!("`{name}`: {error}")))?;
            for HookGroup { matcher, hooks } in groups {
                let matcher = matcher.unwrap_or_default();
                let pattern = matcher_pattern(&matcher);
                let compiled = Regex::new(&pattern);
                let is_idle =
                    |compiled: &Regex| CLAUDE_TOOLS.iter().all(|(name, _)| !compiled.is_match(name));
                if event.ends_with("ToolUse")
                    && !pattern.contains("mcp")
                    && compiled.as_ref().is_ok_and(is_idle)
                {
                    let cause = format!(
                        "the matcher `{matcher}` matches none of the tools Bash, Read, Write, Edit and so on"
                    );
                    notes.push(ImportNote::problem(path, cause));
                }
                for handler in hooks {
                    let guards = GUARD_EVENTS.contains(&event) && !handler.is_async;
                    let hook = match &compiled {
                        Ok(_) => handler.into_hook(event, &pattern, &env, workspace),
                        Err(_) => Err(format!("Bogie cannot read its matcher, `{matcher}`")),
                    };
                    match hook {
                        Ok(hook) => self.runnable.extend(hook),
                        Err(cause) if guards => {
                            let refusal =
                                wrong(name, format!("a `{event}` hook cannot guard the run: {cause}"));
                            self.refusal.get_or_insert(format!(
                                "{refusal}. Change the hook, or run with no hooks by --without {HOOKS_RAIL}"
                            ));
                        }
                        Err(cause) => notes.push(ImportNote::problem(
                            path,
                            wrong(name, format!("a `{event}` hook is left out: {cause}")),
                        )),
                    }
                }
            }
        }
        notes.push(ImportNote::taken(path, format!("hooks: {}", self.runnable.len() - before)));
        if !other_events.is_empty() {
            let cause =
                format!("the hooks for {} are left out: Bogie has no such event", quoted(other_events));
            notes.push(ImportNote::problem(path, cause));
        }
        Ok(())
    }
}

/// A matcher as a regular expression. In Claude Code a list of names matches exactly, and anything else is a regular
/// expression that may match a part of the name.
fn matcher_pattern(matcher: &str) -> String {
    let matcher = plain_characters(matcher);
    match matcher.trim() {
        "" | "*" => String::new(),
        list if regex_is_match!(r"^[\w ,|-]+$", list) => {
            let names = list.split([',', '|', ' ']).filter(|name| !name.is_empty());
            let names =
                Vec::from_iter(names.map(|name| known_tool(name, &[]).unwrap_or_else(|_| name.into())));
            format!("^(?i:{})(__.*)?$", names.join("|"))
        }
        expression => format!("(?i){expression}"),
    }
}

impl HookHandler {
    /// The hook, or `None` if its `if` can never hold. The error says why it cannot run.
    fn into_hook(
        self,
        event: &str,
        matcher: &str,
        env: &BTreeMap<String, String>,
        workspace: &Path,
    ) -> Result<Option<ClaudeHook>, String> {
        let command = self.command.ok_or("only hooks of the type `command` run")?;
        let command = match (self.args, self.shell.as_deref()) {
            (Some(args), _) => format!(
                "exec {}",
                Vec::from_iter([command].iter().chain(&args).map(|word| shell_word(word))).join(" ")
            ),
            (None, None | Some("bash" | "sh")) => command,
            (None, Some(shell)) => return Err(format!("it is written for {shell}")),
        };
        let condition =
            match self.condition.map(|rule| Target::parse(&rule, Anchors { workspace, root: workspace })) {
                Some(Err(Unapplied::Malformed(cause))) => return Err(format!("its `if` is wrong: {cause}")),
                Some(Ok(target)) if event.ends_with("ToolUse") => Some(target),
                Some(_) => return Ok(None),
                None => None,
            };
        Ok(Some(ClaudeHook {
            event: event.into(),
            matcher: matcher.into(),
            condition,
            env: env.clone(),
            command,
            timeout: self.timeout.unwrap_or(DEFAULT_TIMEOUT),
            is_async: self.is_async,
            is_confined: false,
        }))
    }
}

/// `word` in quotes for the shell, which is left to fill in only the project's folder.
fn shell_word(word: &str) -> String {
    let parts = regex!(r"\$\{CLAUDE_PROJECT_DIR\}|\$CLAUDE_PROJECT_DIR\b").split(word);
    Vec::from_iter(parts.map(|part| format!("'{}'", part.replace('\'', r"'\''"))))
        .join("\"$CLAUDE_PROJECT_DIR\"")
}
