//! Where an agent works: its workspace, seen through its sandbox. Tools touch files only through this, so
//! the kernel binds them as it binds commands.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use bogie_rail::ToolError;
use bogie_sandbox::{Policy, Sandbox};

use super::shell::Printed;
use crate::error::Error;
use crate::secrets::Secrets;

pub(crate) struct Site {
    pub policy: Policy,
    pub sandbox: Sandbox,
    /// Where long output goes. The agent may read it.
    pub artifacts: PathBuf,
    pub secrets: Secrets,
    /// How many flows of the agent's are at work beside it, or have been since its last turn.
    pub background: AtomicUsize,
    pub printed: Printed,
}

impl Site {
    pub async fn start(policy: Policy, artifacts: PathBuf) -> Result<Arc<Self>, Error> {
        policy.check().map_err(Error::refused)?;
        let sandbox = Sandbox::start(&policy).await.map_err(Error::refused)?;
        Ok(Arc::new(Self {
            secrets: Secrets::held_by(&policy.secret_env),
            policy,
            sandbox,
            artifacts,
            background: 0.into(),
            printed: Printed::default(),
        }))
    }

    pub fn workspace(&self) -> &Path {
        &self.policy.workspace
    }

    pub(super) async fn open(&self, path: &str) -> io::Result<std::fs::File> {
        let file = self.sandbox.open(&self.workspace().join(path)).await?;
        match file.metadata()?.file_type() {
            kind if kind.is_dir() => Err(io::Error::new(io::ErrorKind::IsADirectory, "it is a folder")),
            kind if !kind.is_file() => Err(io::Error::other("it is not a regular file")),
            _ => Ok(file),
        }
    }

    /// A whole file of at most `most` bytes.
    pub(super) async fn read(&self, path: &str, most: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open(path).await?.take(most + 1).read_to_end(&mut bytes)?;
        match bytes.len() as u64 > most {
            true => Err(io::Error::other(format!("it is larger than {} MiB; use the shell", most >> 20))),
            false => Ok(bytes),
        }
    }

    pub(super) async fn write(&self, path: &str, bytes: &[u8]) -> Result<(), ToolError> {
        self.sandbox.write(&self.workspace().join(path), bytes).await.map_err(self.cannot("write", path))
    }

    pub(super) async fn remove(&self, path: &str) -> Result<(), ToolError> {
        self.sandbox.remove(&self.workspace().join(path)).await.map_err(self.cannot("delete", path))
    }

    pub(super) async fn rename(&self, from: &str, to: &str) -> Result<(), ToolError> {
        self.sandbox.rename(from.as_ref(), to.as_ref()).await.map_err(self.cannot("move", from))
    }

    /// Words an error about `path`, and says so if the sandbox is behind it.
    pub(super) fn cannot(&self, verb: &str, path: &str) -> impl FnOnce(io::Error) -> ToolError {
        move |error| {
            let text = format!("cannot {verb} {path}: {error}");
            self.sandbox.explain(&text).map_or(text.clone(), |why| format!("{text}\n{why}")).into()
        }
    }
}
