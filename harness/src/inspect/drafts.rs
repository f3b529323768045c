//! A flow as text: reading it, checking a draft, and storing one in the repository.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use bogie_swarm_flow::{Flow, Library};

use super::Flows;
use crate::error::{Error, Result};
use crate::text::{decode_text, read_text};

const MOST_BYTES: usize = 256 * 1024;

/// A flow's text, which need not be stored yet.
#[derive(Debug)]
#[non_exhaustive]
pub struct Draft {
    /// The name that it is found by.
    pub name: String,
    /// Its file, or where a new one would go.
    pub path: PathBuf,
    /// What it says, with no byte order mark and with `\n` between lines.
    pub text: String,
}

impl Flows {
    /// The text of the flow with this name, whether or not it is sound. A built-in flow's path is only a file name.
    pub fn source(&self, name: &str) -> Result<Option<Draft>> {
        let name = name.to_lowercase();
        if let Some(text) = Library::built_in(&name) {
            return Ok(Some(Draft { path: format!("{name}.ts").into(), text: text.into(), name }));
        }
        let path = self.0.library().file(&name).filter(|path| path.is_file());
        path.map(|path| Ok(Draft { text: read_text(&path)?, path, name })).transpose()
    }

    /// `text` as the content of `file`, which is a name such as `audit.yaml`.
    pub fn draft(&self, file: &str, text: &str) -> Result<Draft> {
        let (name, ending) = file.split_once('.').unwrap_or((file, ""));
        super::flows::expect_name(name)?;
        if ending.contains(['.', '/']) || !Library::is_source(Path::new(file)) {
            return Err(Error::refused("a flow's file is its name and then .ts, .js, .yaml or .json"));
        }
        if text.len() > MOST_BYTES {
            return Err(Error::refused(format!("{file}: it is larger than {} KiB", MOST_BYTES >> 10)));
        }
        let stored = self.0.library().file(name).filter(|path| path.ends_with(file));
        Ok(Draft {
            name: name.to_lowercase(),
            path: stored.unwrap_or_else(|| self.folder().join(file)),
            text: decode_text(text.as_bytes()).map_err(Error::Refused)?,
        })
    }

    /// The flow in `draft`, if it can be read at all, and every problem that shows without running it.
    pub async fn check(&self, draft: &Draft) -> (Option<Flow>, Vec<String>) {
        let (flow, checked) = match Flow::parse(&draft.path, &draft.text).await {
            Ok(flow) => {
                let checked = self.0.check_flow(&flow).await;
                (Some(flow), checked)
            }
            Err(error) => (None, Err(Error::refused(error))),
        };
        let problems = checked.err().map(|error| error.to_string()).unwrap_or_default();
        let file = draft.path.display().to_string();
        let bare = |line: &str| match line.strip_prefix(&file).and_then(|rest| rest.strip_prefix(':')) {
            Some(rest) if rest.starts_with(' ') => rest.trim_start().into(),
            Some(rest) => format!("line {rest}"),
            None => line.to_owned(),
        };
        (flow, problems.lines().map(bare).collect())
    }

    /// Writes `draft`, all of it or nothing. Unless it is to `replace` a file, there must be none in its place.
    pub fn store(&self, draft: &Draft, replace: bool) -> Result<()> {
        let write = || -> std::io::Result<()> {
            let folder = draft.path.parent().unwrap_or(&draft.path);
            std::fs::create_dir_all(folder)?;
            let mode = draft.path.metadata().map_or(<_>::from_mode(0o644), |file| file.permissions());
            let mut file = tempfile::Builder::new().permissions(mode).tempfile_in(folder)?;
            file.write_all(draft.text.as_bytes())?;
            Ok(if replace { file.persist(&draft.path) } else { file.persist_noclobber(&draft.path) }
                .map(drop)?)
        };
        write().map_err(Error::at(&draft.path))
    }
}
