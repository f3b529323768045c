//! Lists what Bogie takes from the user's set-up for other agents, and what it leaves.

use std::path::{Path, PathBuf};

use bogie_rail::Environment;
use serde_json::Value;

use crate::config::folders::{claude_folder, codex_folder, user_skill_folders};
use crate::config::grants::{self, Grant};
use crate::config::import::{ImportNote, ImportStatus, quoted};
use crate::prompts::commands::CustomCommand;
use crate::prompts::instruction_section::{FILE_BYTES, InstructionSection, SECTION_BYTES};
use crate::prompts::instructions::Instructions;
use crate::prompts::skills::{LIST_BYTES, SkillList};
use crate::repository::lineage;
use crate::runtime::AgentConfig;
use crate::text::{parse_json, read_text};

/// What Bogie reads in a `.claude` or `.codex` folder of a repository.
const READ: [&str; 7] =
    ["agents", "claude.md", "commands", "rules", "settings.json", "settings.local.json", "skills"];
/// What Bogie does not read in the user's own folders. Those also hold much that is no set-up, such as past chats.
const PERSONAL_UNREAD: [&str; 5] =
    ["output-styles", "plugins", "keybindings.json", "config.toml", "hooks.json"];

/// A note on each file. The problems come last, where a long list leaves them on the screen.
pub(super) async fn notes(agent: &AgentConfig, environment: &dyn Environment) -> Vec<ImportNote> {
    let settings = &agent.config.settings;
    let personal = Some(&*agent.home.config).filter(|_| settings.import.has_personal());
    let mut notes = agent.config.import_notes.clone();
    if let [first, more @ ..] = &agent.denied_files().tracked[..] {
        let others = if more.is_empty() { String::new() } else { format!(" and {} more", more.len()) };
        let gap = format!(
            "git tracks this{others}, so a deny rule stops the agent's tools but not the programs that it runs"
        );
        notes.push(ImportNote::left(first, gap));
    }
    let option = |rail: &str, name: &str| Some(settings.rails.get(rail)?.get(name)?.as_u64()? as usize);
    let instructions = Instructions::at_start(environment, personal, &agent.config.imported_rules).await;
    let file_bytes = option("instructions", "max_bytes").unwrap_or(FILE_BYTES);
    let section = InstructionSection::of(&instructions.files, environment.workspace(), file_bytes);
    let is_lost =
        |note: &ImportNote| note.status == ImportStatus::Taken && section.left_out.contains(&&*note.path);
    notes.extend(instructions.notes.iter().filter(|note| !is_lost(note)).cloned());
    let too_many = format!(
        "the instructions are over {} KiB, so the model gets only this file's name",
        SECTION_BYTES >> 10
    );
    notes.extend(section.left_out.iter().map(|path| ImportNote::problem(path, &too_many)));
    let too_long = format!("its middle, because it is longer than {} KiB", file_bytes >> 10);
    notes.extend(section.cut.iter().map(|path| ImportNote::problem(path, &too_long)));
    let skill_folders = personal.filter(|_| settings.sandbox.readable.is_none()).map(user_skill_folders);
    let list_bytes = option("skills", "list_bytes").unwrap_or(LIST_BYTES);
    notes.extend(SkillList::find(environment, &skill_folders.unwrap_or_default(), list_bytes).await.notes);
    for note in CustomCommand::find(&agent.workspace, personal).1 {
        // A broken skill is also a broken command, and is named once.
        if note.warning().is_none()
            || !notes.iter().any(|known| known.path == note.path && known.warning().is_some())
        {
            notes.push(note);
        }
    }
    for folder in lineage(&agent.workspace)
        .into_iter()
        .flat_map(|folder| [folder.join(".claude"), folder.join(".codex")])
    {
        if folder != claude_folder() && folder != codex_folder() {
            notes.extend(unread(&folder, |name| {
                !READ.contains(&name) || (folder.ends_with(".codex") && name == "agents")
            }));
        }
    }
    if personal.is_some() {
        notes.extend(
            [claude_folder(), codex_folder()]
                .iter()
                .filter_map(|folder| unread(folder, |name| PERSONAL_UNREAD.contains(&name))),
        );
        notes.extend(personal_servers(&settings.mcp_config));
        let file = grants::file(&agent.home, &agent.workspace);
        let grants = Grant::kept(&agent.home, &agent.workspace).unwrap_or_default();
        let taken = |grant| {
            ImportNote::taken(&file, format!("you let agents {grant}; `bogie trust --revoke` ends that"))
        };
        notes.extend(grants.iter().map(taken));
    }
    notes.sort_by(|one, other| (one.status, &one.path).cmp(&(other.status, &other.path)));
    notes
}

/// Names the entries of `folder` for which `is_unread` holds.
fn unread(folder: &Path, is_unread: impl Fn(&str) -> bool) -> Option<ImportNote> {
    let names =
        folder.read_dir().ok()?.flatten().map(|entry| entry.file_name().to_string_lossy().into_owned());
    let mut names =
        Vec::from_iter(names.filter(|name| !name.starts_with('.') && is_unread(&name.to_lowercase())));
    names.sort();
    let reason = "Bogie loads none of these, unless an instruction file imports one or a hook runs one";
    (!names.is_empty()).then(|| ImportNote::left(folder, format!("{}: {reason}", quoted(names))))
}

/// A note on the MCP servers that the user has given Claude Code for all projects, unless they are among those `named`.
fn personal_servers(named: &[PathBuf]) -> Option<ImportNote> {
    let places = [claude_folder().join(".claude.json"), std::env::home_dir()?.join(".claude.json")];
    let file = places.into_iter().find(|file| file.is_file()).filter(|file| !named.contains(file))?;
    let state: Value = parse_json(&file, &read_text(&file).ok()?).ok()?;
    let names = quoted(state["mcpServers"].as_object().filter(|servers| !servers.is_empty())?.keys());
    let advice =
        "they would run unattended with your rights, so add the file to `mcp_config` if you want them";
    Some(ImportNote::left(&file, format!("the MCP servers {names}: {advice}")))
}
