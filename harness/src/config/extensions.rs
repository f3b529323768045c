//! The files that bring in the user's own programs: MCP servers and hooks.

use std::path::{Path, PathBuf};

use super::{Kind, Settings, Source, read_text, source, untrusted};
use crate::error::{Error, Result};
use crate::home::Home;
use crate::rails::command::claude;
use crate::rails::mcp;

const USERS_SERVERS: &str = "mcp.json";
pub(super) const REPOSITORYS_SERVERS: &str = ".mcp.json";
const MOST_PROGRAMS: usize = 200;

#[derive(Clone)]
pub(crate) struct Extensions {
    pub servers: mcp::Servers,
    pub hooks: Vec<claude::Hook>,
    /// Where they came from. An agent that could write to one could have any program started.
    pub files: Vec<PathBuf>,
}

impl Extensions {
    /// Of two servers with one name, the repository's replaces the user's, and a flag's replaces both.
    pub(super) fn load(
        home: &Home,
        repositorys: &[Source],
        trusted: bool,
        settings: &Settings,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let (users, mut servers, mut hooks) =
            (home.config.join(USERS_SERVERS), mcp::Servers::new(), Vec::new());
        let mut files = [&settings.mcp_config[..], &settings.claude_hooks].concat();
        if users.exists() {
            servers = mcp::parse(&users, &read_text(&users)?)?;
        }
        for Source { path, text, .. } in repositorys.iter().filter(|source| source.kind == Kind::Servers) {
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
            hooks.extend(claude::read(path, warnings)?);
        }
        Ok(Self { servers, hooks, files })
    }
}

/// The files in and below `rails` of a repository's `folder`.
pub(super) fn programs_in(folder: &Path, root: &Path) -> Result<Vec<Source>> {
    let mut walk = ignore::WalkBuilder::new(folder.join("rails"));
    walk.standard_filters(false).sort_by_file_name(Ord::cmp);
    let files = walk.build().flatten().filter(|entry| entry.file_type().is_some_and(|kind| !kind.is_dir()));
    let files: Vec<_> = files.take(MOST_PROGRAMS + 1).collect();
    if files.len() > MOST_PROGRAMS {
        return Err(Error::in_file(&folder.join("rails"))(format!(
            "it holds more than {MOST_PROGRAMS} files"
        )));
    }
    files.into_iter().map(|file| source(Kind::Program, file.into_path(), Some(root))).collect()
}
