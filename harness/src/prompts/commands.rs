//! Finds the user's own slash commands: files in `commands` folders, skills, and Codex CLI's prompts.

use std::path::{Path, PathBuf};

use lazy_regex::regex_captures;
use serde_json::{Map, Value};

use super::skills::{self, switch, unhonoured_guard};
use super::template::Template;
use crate::config::folders::{SKILL_FOLDERS, claude_folder, codex_folder, user_skill_folders};
use crate::config::import::agents::{tool_list, value_of};
use crate::config::import::{ImportNote, markdown_below, quoted};
use crate::error::{Error, Result};
use crate::front_matter::front_matter;
use crate::repository::{lineage, top_of};
use crate::text::{one_line, read_markdown};

/// Keys of the front matter that change how Claude Code runs a command, and have no effect here.
const UNUSED_KEYS: [&str; 6] = ["model", "effort", "context", "agent", "hooks", "allowed-tools"];

/// A prompt that the user sends by typing `/NAME`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CustomCommand {
    /// Its name in lower case, without the slash. The command `a/b.md` is named `a:b`.
    pub name: String,
    /// One line on what it does.
    pub description: String,
    /// What to type after the name. It may be empty.
    pub hint: String,
    path: PathBuf,
    /// Its prompt, or why it may not run.
    template: Result<Template, String>,
}

impl CustomCommand {
    /// Splits a slash command into its name in lower case and its argument. Returns `None` for other text, including a
    /// path such as `/usr/bin`.
    pub fn split(text: &str) -> Option<(String, &str)> {
        let text = text.strip_prefix('/')?;
        let (_, name, argument) = regex_captures!(r"(?s)^(\w[\w:.-]*)(?:\s+(.*))?$", text)?;
        Some((name.to_lowercase(), argument.trim()))
    }

    /// The one of `commands` that is called `name`, with or without its folders.
    pub fn named<'a>(commands: &'a [Self], name: &str) -> Option<&'a Self> {
        let exact = commands.iter().find(|command| command.name == name);
        exact.or_else(|| commands.iter().find(|command| command.name.rsplit(':').next() == Some(name)))
    }

    /// The shell commands in its prompt, with `argument` filled in.
    pub(crate) fn shell_commands(&self, argument: &str, workspace: &Path) -> Result<Vec<String>> {
        let mut scripts = Vec::new();
        self.fill(argument, workspace, |script| {
            scripts.push(script);
            String::new()
        })?;
        Ok(scripts)
    }

    /// Its prompt with `argument` filled in. `embed` gives the text for each shell command that stands in it.
    pub(crate) fn fill(
        &self,
        argument: &str,
        workspace: &Path,
        embed: impl FnMut(String) -> String,
    ) -> Result<String> {
        let template = self
            .template
            .as_ref()
            .map_err(|cause| Error::refused(format!("/{} cannot run: {cause}", self.name)))?;
        let folder = self.path.parent().unwrap_or(workspace);
        let prompt = template.fill(argument, folder, top_of(workspace), embed);
        Ok(match self.path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(skills::FILE)) {
            true => format!("Follow this skill. Paths in it start at {}.\n\n{prompt}", folder.display()),
            false => prompt,
        })
    }

    /// The repository's commands and then, if there is a `config_folder`, the user's. Of two with one name, the first counts.
    pub(crate) fn find(workspace: &Path, config_folder: Option<&Path>) -> (Vec<Self>, Vec<ImportNote>) {
        let mut notes = Vec::new();
        let mut files = Vec::new();
        let personal = claude_folder();
        for folder in lineage(workspace).into_iter().filter(|folder| folder.join(".claude") != personal) {
            let own = SKILL_FOLDERS.iter().flat_map(|skills| skills_in(&folder.join(skills)));
            let commands = commands_in(&folder.join(".claude/commands"), "", &mut notes);
            files.extend(own.chain(commands).map(|file| (file, Some(top_of(workspace)))));
        }
        if let Some(config_folder) = config_folder {
            let mut own =
                Vec::from_iter(user_skill_folders(config_folder).iter().flat_map(|folder| skills_in(folder)));
            for (folder, prefix) in [
                (config_folder.join("commands"), ""),
                (personal.join("commands"), ""),
                (codex_folder().join("prompts"), "prompts:"),
            ] {
                own.extend(commands_in(&folder, prefix, &mut notes));
            }
            files.extend(own.into_iter().map(|file| (file, None)));
        }
        let mut commands = Vec::<Self>::new();
        for ((name, path), root) in files {
            if let Some(first) = commands.iter().find(|known| known.name == name) {
                let is_link = first.path.canonicalize().ok() == path.canonicalize().ok();
                let reason = format!("/{name} comes from {}", first.path.display());
                notes.extend((!is_link).then(|| ImportNote::left(&path, reason)));
            } else {
                commands.extend(Self::read(name, path, root, &mut notes));
            }
        }
        (commands, notes)
    }

    /// Reads the command in `path`, unless it is a skill that only models may use. One that is broken is kept, so that
    /// the user who types it is told why.
    fn read(name: String, path: PathBuf, root: Option<&Path>, notes: &mut Vec<ImportNote>) -> Option<Self> {
        let parsed =
            read_markdown(&path, root).and_then(|text| front_matter::<Map<String, Value>>(&path, &text));
        let (front, body) = match parsed {
            Ok(parts) => parts,
            Err(error) => {
                notes.push(ImportNote::problem(&path, &error));
                let description = "Its file cannot be read".into();
                return Some(Self {
                    name,
                    description,
                    hint: String::new(),
                    path,
                    template: Err(error.to_string()),
                });
            }
        };
        if switch(value_of(&front, "userinvocable")) == Some(false) {
            return None;
        }
        let first_line =
            body.lines().map(|line| line.trim_start_matches('#').trim()).find(|line| !line.is_empty());
        let description =
            one_line(value_of(&front, "description").as_str().or(first_line).unwrap_or_default());
        let hint = match value_of(&front, "argumenthint") {
            Value::Null => String::new(),
            Value::String(hint) => one_line(hint),
            // YAML takes `[file]` for a list.
            other => other.to_string().replace('"', ""),
        };
        let template = match unhonoured_guard(&front) {
            Some(guard) => Err(guard.to_owned()),
            None if body.trim().is_empty() => Err("its file holds no prompt".into()),
            None => {
                Ok(Template { text: body.trim().into(), names: tool_list(value_of(&front, "arguments")) })
            }
        };
        let unused = Vec::from_iter(UNUSED_KEYS.into_iter().filter(|key| front.contains_key(*key)));
        notes.push(match &template {
            Err(cause) => ImportNote::left(&path, format!("/{name} cannot run: {cause}")),
            Ok(_) if unused.is_empty() => ImportNote::taken(&path, format!("the command /{name}")),
            Ok(_) => ImportNote::taken(&path, format!("the command /{name}, without {}", quoted(unused))),
        });
        Some(Self { name, description, hint, path, template })
    }
}

fn command_name(path: &Path) -> String {
    path.to_string_lossy().to_lowercase().replace('/', ":").replace(char::is_whitespace, "-")
}

/// The name and file of each skill in `folder`. A skill is typed by the name of its own folder.
fn skills_in(folder: &Path) -> Vec<(String, PathBuf)> {
    let paths = |folder: &Path| {
        Vec::from_iter(folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()))
    };
    let skill = |own: PathBuf| {
        Some((command_name(own.file_name()?.as_ref()), super::named(&paths(&own), skills::FILE)?))
    };
    let mut skills = Vec::from_iter(paths(folder).into_iter().filter_map(skill));
    skills.sort();
    skills
}

/// The name and file of each command in and below `folder`.
fn commands_in(folder: &Path, prefix: &str, notes: &mut Vec<ImportNote>) -> Vec<(String, PathBuf)> {
    let command = |path: PathBuf| {
        let name = command_name(&path.strip_prefix(folder).unwrap_or(&path).with_extension(""));
        (format!("{prefix}{name}"), path)
    };
    markdown_below(folder, notes).into_iter().map(command).collect()
}
