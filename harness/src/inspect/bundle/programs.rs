//! The user's programs that shape what a model sees: checks, command rails, MCP servers, hooks and language servers.

use std::collections::BTreeMap;
use std::path::Path;

use super::{ConfigBundle, files, refusals};
use crate::clients::lsp::languages::Language;
use crate::config::outside::Protocol;
use crate::config::{Settings, hooks, mcp};
use crate::error::{Error, Result};
use crate::runtime::AgentConfig;
use crate::text::{read_text, sha256};
use crate::variables::{Expanded, is_secret_name};

/// A file above this size is taken to be a built program, and is told apart by its size alone.
const SCRIPT_BYTES: u64 = 1 << 20;
/// The variable through which a command finds the bundle's files.
const CONFIG_VARIABLE: &str = "BOGIE_CONFIG";

impl ConfigBundle {
    /// Adds the scripts in `rails` of `scripts`, if a command of `settings` uses them, and notes the other files and the
    /// variables that those commands name. `beside` is the folder of the file that gave the settings.
    pub(super) fn pack_programs(&mut self, settings: &Settings, scripts: &Path, beside: &Path) -> Result<()> {
        let mut commands = Vec::from_iter(
            settings.rails.values().filter_map(|table| table.get("command")?.as_str()).map(String::from),
        );
        commands.extend(settings.diagnostics.servers.values().map(|server| server.command.join(" ")));
        commands.extend(settings.check.clone());
        let mut values = BTreeMap::new();
        for (name, agent) in &settings.outside {
            if let Protocol::Acp { command, env, .. } = &agent.protocol {
                commands.push(command.join(" "));
                values.insert(format!("[outside.{name}]"), Vec::from_iter(env.clone()));
            }
        }
        for file in &settings.claude_hooks {
            let mut hooks = hooks::ClaudeHooks::default();
            hooks.add(file, &read_text(file)?, beside, &mut Vec::new())?;
            for hook in hooks.runnable {
                commands.push(hook.command);
                values.entry(file.display().to_string()).or_default().extend(hook.env);
            }
        }
        for file in &settings.mcp_config {
            for server in mcp::parse(file, &read_text(file)?)?.into_values() {
                let words = Vec::from_iter([server.command].into_iter().chain(server.args));
                let is_beside = |word: &&String| {
                    Path::new(word).is_relative()
                        && server.cwd.is_empty()
                        && [beside, file.parent().unwrap_or(file)]
                            .iter()
                            .any(|folder| folder.join(word).is_file())
                };
                if let Some(word) = words.iter().find(is_beside) {
                    return Err(Error::in_file(file)(format!(
                        "a server starts in the attempt's copy, which has no `{word}`. Give its whole path, or put it in \
                         `rails` beside the experiment and write ${{{CONFIG_VARIABLE}}}/rails/{word}"
                    )));
                }
                let query = server.url.split_once('?').unwrap_or_default().1.split('&');
                let query = query
                    .filter_map(|pair| pair.split_once('='))
                    .map(|(name, value)| (name.into(), value.into()));
                let named = server.env.into_iter().chain(server.headers).chain(query);
                let unnamed = words.iter().chain([&server.url]).map(|text| (String::new(), text.clone()));
                values.entry(file.display().to_string()).or_default().extend(named.chain(unnamed));
                commands.push(format!("{} {}", words.join(" "), server.cwd));
            }
        }
        for (place, pairs) in values {
            pairs.iter().try_for_each(|(name, value)| self.note_variables(&place, name, value))?;
        }
        if commands.iter().any(|command| command.contains(CONFIG_VARIABLE)) {
            files::pack_programs(scripts, &mut self.files)?;
        }
        let words = commands
            .iter()
            .flat_map(|command| command.split(|c: char| c.is_whitespace() || "\"';|&()<>".contains(c)));
        let named = words.map(Path::new).filter(|file| file.is_absolute() && file.is_file());
        self.programs.extend(named.map(|file| (file.display().to_string(), fingerprint(file))));
        Ok(())
    }

    /// What tells apart the file at the path `name`, or the server of `the NAME language server` under the `config.toml` with
    /// this text.
    pub fn program(name: &str, config: &str) -> String {
        let settings: Settings = toml::from_str(config).unwrap_or_default();
        let mut languages = Language::all(&settings.diagnostics).into_iter().map(server);
        languages
            .find(|(known, _)| known == name)
            .map_or_else(|| fingerprint(name.as_ref()), |(_, server)| server)
    }

    /// Notes the variables in the `value` of the header or variable `name`, and refuses a secret that is written out.
    fn note_variables(&mut self, place: &str, name: &str, value: &str) -> Result<()> {
        let is_secret = !name.is_empty() && is_secret_name(name);
        if is_secret && !value.is_empty() && !value.contains("${") {
            return Err(refusals::holds_secret(&format!("`{name}` in {place}")));
        }
        let Expanded { used, unset, .. } = Expanded::of(value);
        if let Some(unset) = unset.filter(|unset| !unset.contains(CONFIG_VARIABLE)) {
            return Err(Error::refused(format!("{place}: the variable {unset} is not set")));
        }
        // A container has a home and a search path of its own.
        for (variable, _) in used.into_iter().filter(|(variable, _)| !["HOME", "PATH"].contains(&&**variable))
        {
            let is_key = is_secret || is_secret_name(&variable);
            if is_key { &mut self.key_variables } else { &mut self.variables }.insert(variable);
        }
        Ok(())
    }
}

/// The servers that this machine has for each language, unless the agent has no rail that starts them.
pub(super) fn language_servers(agent: &AgentConfig, settings: &Settings) -> BTreeMap<String, String> {
    const RAIL: &str = "diagnostics";
    let has = |rails: &[String]| rails.iter().any(|rail| rail == RAIL);
    let is_used = (has(&agent.config.role.rails) || has(&settings.with)) && !has(&settings.without);
    Language::all(&settings.diagnostics).into_iter().filter(|_| is_used).map(server).collect()
}

/// A name for the language's server, and what tells it from another.
fn server(language: Language) -> (String, String) {
    let program = language.launchers().into_iter().next().and_then(|first| first.argv.into_iter().next());
    let described = program.map(|program| {
        format!("{}, {}", program.rsplit('/').next().unwrap_or_default(), fingerprint(program.as_ref()))
    });
    (format!("the {} language server", language.name), described.unwrap_or("none".into()))
}

/// Words that change when the file does.
fn fingerprint(file: &Path) -> String {
    let Ok(size) = file.metadata().map(|found| found.len()) else { return "missing".into() };
    match (size <= SCRIPT_BYTES).then(|| std::fs::read(file)) {
        Some(Ok(bytes)) => format!("SHA-256 {:.16}", sha256(&bytes)),
        _ => format!("{size} bytes"),
    }
}
