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

#[derive(PartialEq, Serialize, Deserialize)]
struct TrustRecord {
    format: u32,
    root: PathBuf,
    sha256: String,
    /// The digest of `.mcp.json`. It is kept apart because an agent can create that file, and doing so must not end
    /// the trust in the guards of `.bogie`.
    #[serde(default)]
    servers: String,
}

impl Repository {
    /// The nearest `.bogie` folder that holds anything, with the `.mcp.json` beside it. Without such a folder,
    /// the `.mcp.json` at the top.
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
            if (!sources.is_empty() || root == top_of(workspace)) && servers.is_file() {
                sources.push(extensions::source(SourceKind::Servers, servers)?);
            }
            if !sources.is_empty() {
                return Ok(Some(Self { root: root.into(), sources, prompt_error }));
            }
        }
        Ok(None)
    }

    fn trust(&self) -> TrustRecord {
        let digest = |of_servers: bool| {
            let sources =
                self.sources.iter().filter(|source| (source.kind == SourceKind::Servers) == of_servers);
            let parts = sources
                .map(|source| serde_json::json!([source.path.to_string_lossy(), source.text]).to_string());
            sha256(parts.collect::<String>().as_bytes())
        };
        TrustRecord { format: FORMAT, root: self.root.clone(), sha256: digest(false), servers: digest(true) }
    }

    fn record(&self, home: &Home) -> PathBuf {
        home.data.join("trust").join(sha256(self.root.as_os_str().as_encoded_bytes()) + ".json")
    }

    /// Whether its `.bogie` is trusted, and whether its `.mcp.json` is too.
    pub fn is_trusted(&self, home: &Home) -> (bool, bool) {
        let stored = std::fs::read(self.record(home))
            .ok()
            .and_then(|json| serde_json::from_slice::<TrustRecord>(&json).ok());
        let now = self.trust();
        let stored = stored.filter(|was| {
            self.prompt_error.is_none()
                && (was.format, &was.root, &was.sha256) == (now.format, &now.root, &now.sha256)
        });
        (stored.is_some(), stored == Some(now))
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
