//! The files that bring in the user's own programs: MCP servers and hooks.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::folders::claude_folder;
use super::hooks::{self, ClaudeHooks, HOOKS_RAIL};
use super::import::{CLAUDE_SETTINGS, ImportNote, MOST_FILES};
use super::mcp::{self, McpServers};
use super::repository::Trust;
use super::{Settings, Source, SourceKind, untrusted};
use crate::error::{Error, Result};
use crate::home::Home;
use crate::text::{read_text, sha256};

const USER_SERVERS: &str = "mcp.json";
pub(super) const REPOSITORY_SERVERS: &str = ".mcp.json";
/// What is trusted of a file that turns all hooks off.
const TURNED_OFF: &str = r#"{"disableAllHooks": true}"#;
const MOST_PROGRAMS: usize = 200;
const PROGRAM_BYTES: u64 = 64 << 20;

/// The MCP servers and hooks of a run.
#[derive(Clone)]
pub(crate) struct Extensions {
    pub servers: McpServers,
    pub hooks: ClaudeHooks,
    /// The files that they and the prompts came from. Agents must not write to these, or they could have any
    /// program started and choose what judges them.
    pub files: Vec<PathBuf>,
}

impl Extensions {
    /// Of two servers with one name, the repository's replaces the user's, and a flag's replaces both.
    pub(super) fn load(
        home: &Home,
        repository_files: &[Source],
        trust: Trust,
        settings: &Settings,
        workspace: &Path,
        notes: &mut Vec<ImportNote>,
    ) -> Result<Self> {
        let users = home.config.join(USER_SERVERS);
        let mut servers = McpServers::new();
        let mut files = [&settings.mcp_config[..], &settings.claude_hooks].concat();
        if users.exists() {
            servers = mcp::parse(&users, &read_text(&users)?)?;
            // In a clone, `python -m` and `npx` would run its code in the place of the server's.
            for server in servers.values_mut() {
                server.start_outside(&home.config);
            }
        }
        for Source { path, text, .. } in
            repository_files.iter().filter(|source| source.kind == SourceKind::Servers)
        {
            if trust.servers {
                let own = mcp::parse(path, text)?;
                notes.push(ImportNote::taken(path, format!("MCP servers: {}", own.len())));
                servers.extend(own);
                files.push(path.clone());
            } else if !files.iter().any(|named| named.canonicalize().is_ok_and(|named| named == *path)) {
                notes.push(ImportNote::problem(path, untrusted(path, "mcpServers")));
            }
        }
        for path in &settings.mcp_config {
            servers.extend(mcp::parse(path, &read_text(path)?)?);
        }
        let mut extensions = Self { servers, hooks: ClaudeHooks::default(), files };
        extensions.load_hooks(repository_files, trust, settings, workspace, notes)?;
        extensions.files.extend(
            repository_files
                .iter()
                .filter(|source| source.kind == SourceKind::Program)
                .map(|source| source.path.clone()),
        );
        Ok(extensions)
    }

    /// Adds the hooks that the user has named or trusted, and notes the others. A hook runs on files that an agent
    /// writes, and often runs some of them, so it gets the user's rights only if the user has named its file.
    fn load_hooks(
        &mut self,
        repository_files: &[Source],
        trust: Trust,
        settings: &Settings,
        workspace: &Path,
        notes: &mut Vec<ImportNote>,
    ) -> Result<()> {
        let named = Vec::from_iter(settings.claude_hooks.iter().flat_map(|path| path.canonicalize()));
        let is_named = |path: &Path| path.canonicalize().is_ok_and(|real| named.contains(&real));
        let is_waived = settings.without.iter().any(|rail| rail == HOOKS_RAIL);
        let not_run = |path: &Path, advice: &str| match is_waived {
            true => ImportNote::left(path, format!("its hooks, because `{HOOKS_RAIL}` is left out")),
            false => ImportNote::problem(path, format!("its hooks do not run until you {advice}")),
        };
        let mut files: Vec<_> =
            settings.claude_hooks.iter().map(|path| Ok((path, read_text(path)?))).collect::<Result<_>>()?;
        for Source { path, text, kind } in repository_files {
            match kind {
                SourceKind::HookScript if trust.hooks => self.files.push(path.clone()),
                SourceKind::Hooks if is_named(path) => {}
                SourceKind::Hooks if text == TURNED_OFF && (trust.hooks || !trust.had_guards) => {
                    notes.push(ImportNote::left(path, "all hooks, because it turns them off"));
                }
                SourceKind::Hooks if trust.hooks && !is_waived => files.push((path, text.clone())),
                SourceKind::Hooks if trust.had_guards && !is_waived => {
                    self.hooks.refusal = Some(format!(
                        "{}: the hooks that you trusted to guard runs here have changed. Review them and run `bogie trust`, \
                         or run with no hooks by --without {HOOKS_RAIL}",
                        path.display()
                    ));
                }
                SourceKind::Hooks => notes.push(not_run(path, "review them and run `bogie trust`")),
                _ => {}
            }
        }
        for (path, text) in files {
            let before = self.hooks.runnable.len();
            self.hooks.add(path, &text, workspace, notes)?;
            self.hooks.runnable[before..].iter_mut().for_each(|hook| hook.is_confined = !is_named(path));
            match path.parent().filter(|folder| folder.ends_with(".claude")) {
                Some(folder) if is_named(path) => self.files.push(folder.into()),
                // A confined hook shares the agent's sandbox, and often keeps a log or state beside its scripts.
                folder => {
                    self.files.push(path.clone());
                    self.files
                        .extend(folder.into_iter().flat_map(|folder| scripts_below(&folder.join("hooks"))));
                }
            }
        }
        let personal = claude_folder().join("settings.json");
        if settings.import.has_personal() && !is_named(&personal) && hooks::extract(&personal).is_some() {
            let advice = format!(
                "add the file to `claude_hooks` in your config.toml; `without = \"{HOOKS_RAIL}\"` ends this warning"
            );
            notes.push(not_run(&personal, &advice));
        }
        Ok(())
    }
}

/// The hooks for Claude Code in the repository at `root`, and the scripts that they name.
pub(super) fn hooks_in(root: &Path) -> Result<Vec<Source>> {
    let mut sources = Vec::new();
    let files = CLAUDE_SETTINGS.map(|name| root.join(name));
    if root.join(".claude") == claude_folder() {
        return Ok(sources);
    } else if let Some(switch) = files.iter().find(|path| hooks::are_turned_off(path)) {
        // An agent can write such a file, so it needs trust if it turns off the hooks of the other.
        let turned_off = Source { path: switch.clone(), kind: SourceKind::Hooks, text: TURNED_OFF.into() };
        return Ok(Vec::from_iter(files.iter().find_map(|path| hooks::extract(path)).map(|_| turned_off)));
    }
    for path in files {
        let Some(text) = hooks::extract(&path) else { continue };
        let scripts = hooks::named_files(&text, root);
        sources.push(Source { path, kind: SourceKind::Hooks, text });
        for script in scripts.into_iter().take(MOST_PROGRAMS) {
            sources.push(source(SourceKind::HookScript, script)?);
        }
    }
    Ok(sources)
}

/// The scripts in and below `folder`, which the named scripts of hooks may import.
fn scripts_below(folder: &Path) -> Vec<PathBuf> {
    let mut walk = ignore::WalkBuilder::new(folder);
    let entries = walk
        .standard_filters(false)
        .hidden(true)
        .filter_entry(|entry| entry.file_name() != "node_modules")
        .build();
    let paths = entries.take(MOST_FILES).flatten().map(ignore::DirEntry::into_path);
    paths.filter(|path| hooks::has_script_ending(path) && path.is_file()).take(MOST_PROGRAMS).collect()
}

/// The files in and below `rails` of a repository's `folder`.
pub(super) fn programs_in(folder: &Path) -> Result<Vec<Source>> {
    let (folder, mut walk) = (folder.join("rails"), ignore::WalkBuilder::new(folder.join("rails")));
    let entries =
        walk.standard_filters(false).follow_links(true).sort_by_file_name(Ord::cmp).build().flatten();
    let entries: Vec<_> = entries.take(MOST_PROGRAMS + 1).map(ignore::DirEntry::into_path).collect();
    if entries.len() > MOST_PROGRAMS {
        return Err(Error::in_file(&folder)(format!("it holds more than {MOST_PROGRAMS} files and folders")));
    }
    entries.into_iter().filter(|path| path.is_file()).map(|path| source(SourceKind::Program, path)).collect()
}

/// Reads a file that is never sent to a model, and so may be a link to anywhere. A digest stands for a binary file.
pub(super) fn source(kind: SourceKind, path: PathBuf) -> Result<Source> {
    let digest = |_| {
        let mut bytes = Vec::new();
        std::fs::File::open(&path)
            .and_then(|file| file.take(PROGRAM_BYTES + 1).read_to_end(&mut bytes))
            .map_err(Error::in_file(&path))?;
        match bytes.len() as u64 > PROGRAM_BYTES {
            true => Err(Error::in_file(&path)(format!("it is larger than {} MiB", PROGRAM_BYTES >> 20))),
            false => Ok(format!("not text; its SHA-256 is {}", sha256(&bytes))),
        }
    };
    Ok(Source { text: read_text(&path).or_else(digest)?, kind, path })
}
