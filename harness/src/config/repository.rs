//! A repository's own `.bogie` folder, and whether the user trusts what it holds now.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{FILE, Source, SourceKind, extensions, read_source, settings_in, sources};
use crate::error::{Error, Result};
use crate::home::{Home, make_private};
use crate::repository::{lineage, top_of};
use crate::text::sha256;

const FORMAT: u32 = 1;

pub(super) struct Repository {
    pub root: PathBuf,
    /// Read once, so that what is parsed is what was compared with the trusted content.
    pub sources: Vec<Source>,
    /// Why a prompt file is not among the sources. The repository cannot be trusted until it is.
    pub prompt_error: Option<Error>,
}

#[derive(Serialize, Deserialize)]
struct TrustRecord {
    format: u32,
    root: PathBuf,
    sha256: String,
    /// The digest of `.mcp.json`. It is kept apart because an agent can create that file, and doing so must not end
    /// the trust in the guards of `.bogie`.
    #[serde(default)]
    servers: String,
    /// The digest of the hooks for Claude Code and of the scripts that they name. It is kept apart for the same reason.
    #[serde(default)]
    hooks: String,
    /// True if a guard was among those hooks.
    #[serde(default)]
    had_guards: bool,
}

/// Which parts of a repository's configuration the user trusts as they are now.
#[derive(Clone, Copy)]
pub(super) struct Trust {
    /// Its `.bogie` folder.
    pub settings: bool,
    /// Its `.mcp.json`.
    pub servers: bool,
    /// Its hooks for Claude Code.
    pub hooks: bool,
    /// True if the user once trusted a hook that guards, and has not withdrawn that.
    pub had_guards: bool,
}

impl Trust {
    pub const ALL: Self = Self { settings: true, servers: true, hooks: true, had_guards: false };
}

impl Repository {
    /// The nearest `.bogie` folder that holds anything, with the `.mcp.json` and the hooks beside it. Without such a
    /// folder, those at the top.
    pub fn find(workspace: &Path, home: &Home) -> Result<Option<Self>> {
        for root in lineage(workspace) {
            let folder = root.join(".bogie");
            let mut sources = if folder == home.config { Vec::new() } else { sources(&folder, Some(root))? };
            let mut prompt_error = None;
            if !sources.is_empty() {
                sources.extend(extensions::programs_in(&folder)?);
                for path in settings_in(&sources, root)?.prompt_files() {
                    match read_prompt(path, root) {
                        Ok(source) => sources.push(source),
                        Err(error) => {
                            prompt_error = Some(Error::in_file(&folder.join(FILE))(format!(
                                "it names a prompt that cannot be read: {error}"
                            )))
                        }
                    }
                }
            }
            let servers = root.join(extensions::REPOSITORY_SERVERS);
            if !sources.is_empty() || root == top_of(workspace) {
                if servers.is_file() {
                    sources.push(extensions::source(SourceKind::Servers, servers)?);
                }
                sources.extend(extensions::hooks_in(root)?);
            }
            if !sources.is_empty() {
                return Ok(Some(Self { root: root.into(), sources, prompt_error }));
            }
        }
        Ok(None)
    }

    fn trust(&self) -> TrustRecord {
        let digest = |is_wanted: fn(&SourceKind) -> bool| {
            let sources = self.sources.iter().filter(|source| is_wanted(&source.kind));
            let parts = sources
                .map(|source| serde_json::json!([source.path.to_string_lossy(), source.text]).to_string());
            sha256(parts.collect::<String>().as_bytes())
        };
        TrustRecord {
            format: FORMAT,
            root: self.root.clone(),
            sha256: digest(|kind| {
                !matches!(kind, SourceKind::Servers | SourceKind::Hooks | SourceKind::HookScript)
            }),
            servers: digest(|kind| *kind == SourceKind::Servers),
            hooks: digest(|kind| matches!(kind, SourceKind::Hooks | SourceKind::HookScript)),
            had_guards: self
                .sources
                .iter()
                .any(|source| source.kind == SourceKind::Hooks && super::hooks::has_guard(&source.text)),
        }
    }

    fn record(&self, home: &Home) -> PathBuf {
        home.data.join("trust").join(sha256(self.root.as_os_str().as_encoded_bytes()) + ".json")
    }

    pub fn trusted_parts(&self, home: &Home) -> Trust {
        let stored = std::fs::read(self.record(home))
            .ok()
            .and_then(|json| serde_json::from_slice::<TrustRecord>(&json).ok());
        let now = self.trust();
        let had_guards = stored.as_ref().is_some_and(|was| was.had_guards);
        let stored = stored.filter(|was| {
            self.prompt_error.is_none()
                && (was.format, &was.root, &was.sha256) == (now.format, &now.root, &now.sha256)
        });
        Trust {
            had_guards,
            settings: stored.is_some(),
            servers: stored.as_ref().is_some_and(|was| was.servers == now.servers),
            hooks: stored.is_some_and(|was| was.hooks == now.hooks),
        }
    }

    pub fn set_trusted(&self, home: &Home, trusted: bool) -> Result<()> {
        let record = self.record(home);
        make_private(&home.data.join("trust"))?;
        match trusted {
            true => std::fs::write(&record, serde_json::to_vec(&self.trust()).map_err(Error::failed)?),
            false if record.exists() => std::fs::remove_file(&record),
            false => Ok(()),
        }
        .map_err(Error::at(&record))
    }
}

/// Reads a prompt file of the repository at `root`. The path may pass through no link, because only the file itself
/// is protected: an agent could point the link elsewhere, and so end the trust in the repository's guards.
fn read_prompt(path: PathBuf, root: &Path) -> Result<Source> {
    if path.ancestors().take_while(|part| *part != root).any(Path::is_symlink) {
        return Err(Error::in_file(&path)(
            "a repository's prompt cannot be reached through a link; name the file itself",
        ));
    }
    read_source(SourceKind::Prompt, path, Some(root))
}
