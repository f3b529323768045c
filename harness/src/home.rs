//! Where Bogie keeps its own files.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;

use crate::error::{Error, Result};

/// The folder of private workspaces. It is the only part of Bogie's data that agents may work in.
pub(crate) const WORKTREES: &str = "worktrees";

/// The user's data and configuration folders.
#[derive(Clone, Debug)]
pub struct Home {
    pub(crate) data: PathBuf,
    pub(crate) config: PathBuf,
}

impl Home {
    /// `BOGIE_HOME` if it is set, or else the XDG folders.
    pub fn from_env() -> Result<Self> {
        if let Some(folder) = std::env::var_os("BOGIE_HOME").filter(|folder| !folder.is_empty()) {
            return Self::at(folder.as_ref());
        }
        let xdg = etcetera::base_strategy::Xdg::new()
            .map_err(|_| Error::refused("there is no home folder; set HOME or BOGIE_HOME"))?;
        Ok(Self { data: xdg.data_dir().join("bogie"), config: xdg.config_dir().join("bogie") })
    }

    /// Data and configuration in one folder.
    pub fn at(folder: &Path) -> Result<Self> {
        let folder = std::path::absolute(folder).map_err(Error::in_file(folder))?;
        Ok(Self { data: folder.clone(), config: folder })
    }

    /// Where runs and everything else that Bogie stores are.
    pub fn data(&self) -> &Path {
        &self.data
    }

    pub(crate) fn runs(&self) -> PathBuf {
        self.data.join("runs")
    }

    /// The folder of the run `id`, which need not exist.
    pub(crate) fn run(&self, id: &str) -> Result<PathBuf> {
        if is_plain_name(id) {
            return Ok(self.runs().join(id));
        }
        let id = bogie_rail::clip(id, 120);
        Err(Error::refused(format!(
            "`{id}` cannot name a run: use up to 100 letters, digits, `.`, `_` and `-`, with neither `.` \
             nor `-` first"
        )))
    }
}

/// Makes a folder that other users cannot enter: journals hold source code.
pub(crate) fn make_private(folder: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(Error::at(folder))
}

/// Replaces `file` with `value` as JSON. A crash leaves the old content or the new.
pub(crate) fn replace_json(file: &Path, value: &impl serde::Serialize) -> Result<()> {
    let draft = file.with_extension("new");
    let json = serde_json::to_vec(value).map_err(Error::at(file))?;
    std::fs::write(&draft, json).and_then(|()| std::fs::rename(&draft, file)).map_err(Error::at(file))
}

/// Replaces the file `name` in `folder` with `text`, which only the user can read. No reader sees a part of it.
pub(crate) fn replace_private(folder: &Path, name: &str, text: &str) -> std::io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    std::io::Write::write_all(&mut file, text.as_bytes())?;
    Ok(file.persist(folder.join(name)).map(drop)?)
}

/// Whether `name` is safe as the name of a run's or an agent's folder.
pub(crate) fn is_plain_name(name: &str) -> bool {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    (1..=100).contains(&name.len()) && name.bytes().all(legal) && !name.starts_with(['.', '-'])
}
