//! What the user's settings name for a sandbox to run or read. It may lie in the hidden home folder.

use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::clients::lsp::languages::SEARCH_VARIABLE;
use crate::config::Config;
use crate::config::outside::Protocol;

/// The files that the commands of language servers, ACP agents, confined command rails and confined MCP servers
/// name by their full paths, and the programs in the folders that are searched for language servers.
pub(super) fn named_files(config: &Config) -> Vec<PathBuf> {
    let settings = &config.settings;
    let mut words: Vec<&str> = Vec::new();
    words
        .extend(settings.diagnostics.servers.values().flat_map(|server| &server.command).map(String::as_str));
    for agent in settings.outside.values() {
        if let Protocol::Acp { command, .. } = &agent.protocol {
            words.extend(command.iter().map(String::as_str));
        }
    }
    for server in config.extensions.servers.values().filter(|server| server.sandbox) {
        words.extend([&server.command].into_iter().chain(&server.args).map(String::as_str));
    }
    for rail in config.command_rails.values().filter(|rail| rail.sandbox != Some(false)) {
        words.extend(rail.command.split(|c: char| c.is_whitespace() || "\"';|&()<>".contains(c)));
    }
    let home = env::home_dir().unwrap_or_default();
    let in_home = |word: &str| {
        ["~/", "$HOME/", "${HOME}/"].iter().find_map(|start| Some(home.join(word.strip_prefix(start)?)))
    };
    let mut files: Vec<_> =
        words.into_iter().map(|word| in_home(word).unwrap_or_else(|| word.into())).collect();
    let searched = env::var_os(SEARCH_VARIABLE).unwrap_or_default();
    files.extend(env::split_paths(&searched).flat_map(|folder| entries(&folder)));
    files.retain(|file| file.is_absolute() && file.is_file());
    files
}

/// The links in a folder of skills or rails, which often lead to a repository elsewhere in the home folder.
pub(super) fn links_in(folder: &Path) -> impl Iterator<Item = PathBuf> {
    entries(folder).into_iter().filter(|entry| entry.is_symlink())
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut entries: Vec<_> =
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    entries.sort();
    entries
}
