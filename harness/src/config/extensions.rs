//! The files that bring in the user's own programs: MCP servers and hooks.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::hooks::{self, ClaudeHook};
use super::mcp::{self, McpServers};
use super::{Settings, Source, SourceKind, untrusted};
use crate::error::{Error, Result};
use crate::home::Home;
use crate::text::{read_text, sha256};

const USER_SERVERS: &str = "mcp.json";
pub(super) const REPOSITORY_SERVERS: &str = ".mcp.json";
const MOST_PROGRAMS: usize = 200;
const PROGRAM_BYTES: u64 = 64 << 20;

/// The MCP servers and hooks of a run.
#[derive(Clone)]
pub(crate) struct Extensions {
    pub servers: McpServers,
    pub hooks: Vec<ClaudeHook>,
    /// The files that they and the prompts came from. Agents must not write to these, or they could have any
    /// program started and choose what judges them.
    pub files: Vec<PathBuf>,
}

impl Extensions {
    /// Of two servers with one name, the repository's replaces the user's, and a flag's replaces both.
    pub(super) fn load(
        home: &Home,
        repository_files: &[Source],
        trusted: bool,
        settings: &Settings,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let users = home.config.join(USER_SERVERS);
        let mut servers = McpServers::new();
        let mut hooks = Vec::new();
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
            if trusted {
                servers.extend(mcp::parse(path, text)?);
                files.push(path.clone());
            } else if !files.iter().any(|named| named.canonicalize().is_ok_and(|named| named == *path)) {
                warnings.push(untrusted(path, "mcpServers"));
            }
        }
        for path in &settings.mcp_config {
            servers.extend(mcp::parse(path, &read_text(path)?)?);
        }
        for path in &settings.claude_hooks {
            hooks.extend(hooks::read(path, warnings)?);
            files.extend(path.parent().filter(|folder| folder.ends_with(".claude")).map(Into::into));
        }
        files.extend(
            repository_files
                .iter()
                .filter(|source| source.kind == SourceKind::Program)
                .map(|source| source.path.clone()),
        );
        Ok(Self { servers, hooks, files })
    }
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
