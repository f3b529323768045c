//! Runs `git` for Bogie itself. It always runs in a sandbox, because filters and a git folder's settings are code.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bogie_rail::clip;
use bogie_sandbox::{Policy, Sandbox};

use crate::environment::discard_scratch;
use crate::error::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(30 * 60);

pub(super) struct SandboxedGit {
    sandbox: Sandbox,
    scratch: PathBuf,
}

/// Git in one repository.
#[derive(Clone)]
pub(super) struct Git<'a> {
    sandbox: &'a Sandbox,
    folder: PathBuf,
    options: Vec<String>,
}

impl SandboxedGit {
    pub async fn start(policy: &Policy) -> Result<Self> {
        Ok(Self {
            sandbox: Sandbox::start(policy).await.map_err(Error::Sandbox)?,
            scratch: policy.scratch.clone(),
        })
    }

    /// Git in the checkout that the sandbox sees at `folder`. No hook runs.
    pub fn at(&self, folder: &Path) -> Git<'_> {
        Git { sandbox: &self.sandbox, folder: folder.into(), options: Vec::new() }
            .with("core.hooksPath", "/dev/null")
    }

    pub async fn close(self) {
        self.sandbox.close().await;
        discard_scratch(self.scratch).await;
    }
}

impl Git<'_> {
    pub fn with(mut self, key: &str, value: &str) -> Self {
        self.options.extend(["-c".into(), format!("{key}={value}")]);
        self
    }

    pub fn with_git_folder(mut self, folder: &Path) -> Self {
        self.options.push(format!("--git-dir={}", folder.display()));
        self
    }

    /// The filters that have a command for one of `directions`, which are `clean` and `smudge`.
    pub async fn filters(&self, direction: &str) -> Vec<String> {
        let pattern = format!(r"^filter\..*\.({direction}|process)$");
        let keys = self.text(&["config", "--name-only", "--get-regexp", &pattern]).await.unwrap_or_default();
        let names =
            keys.lines().filter_map(|key| Some(key.strip_prefix("filter.")?.rsplit_once('.')?.0.to_owned()));
        Vec::from_iter(std::collections::BTreeSet::from_iter(names))
    }

    /// Git that fails if one of these filters does. By default it would take the file as it is.
    pub fn requiring<'f>(self, filters: impl IntoIterator<Item = &'f String>) -> Self {
        filters.into_iter().fold(self, |git, filter| git.with(&format!("filter.{filter}.required"), "true"))
    }

    pub async fn succeeds(&self, arguments: &[&str]) -> bool {
        self.run(arguments, &[]).await.is_ok()
    }

    /// The output, without the white space at its end.
    pub async fn text(&self, arguments: &[&str]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.run(arguments, &[]).await?).trim_end().into())
    }

    /// The output of a command that ends each path with a NUL.
    pub async fn paths(&self, arguments: &[&str]) -> Result<Vec<PathBuf>> {
        Ok(fields(&self.run(arguments, &[]).await?).map(|path| OsStr::from_bytes(path).into()).collect())
    }

    /// Runs git with `input`, and gives its output. An error has what git said.
    pub async fn run(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        let mut command = std::process::Command::new("git");
        command.args(&self.options).args(arguments).current_dir(&self.folder);
        let run = async {
            let mut files = [tempfile::tempfile()?, tempfile::tempfile()?, tempfile::tempfile()?];
            files[0].write_all(input)?;
            files[0].rewind()?;
            let mut git =
                self.sandbox.spawn_command(&command, files.each_ref().map(|file| Some(file.as_fd()))).await?;
            let code = tokio::time::timeout(TIMEOUT, git.wait()).await??;
            io::Result::Ok((code, read(&files[1])?, read(&files[2])?))
        };
        let name = arguments.first().unwrap_or(&"");
        let (code, output, errors) =
            run.await.map_err(|error| Error::failed(format!("cannot run `git {name}`: {error}")))?;
        if code == 0 {
            return Ok(output);
        }
        let errors = String::from_utf8_lossy(&errors);
        let hint = self.sandbox.explain(&errors).map(|hint| format!("\n{hint}")).unwrap_or_default();
        Err(Error::failed(format!("`git {name}` failed: {}{hint}", clip(errors.trim(), 2000))))
    }
}

fn read(mut file: &File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes).map(|_| bytes)
}

/// The fields of an output in which a NUL ends each.
pub(super) fn fields(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split_inclusive(|byte| *byte == 0).filter_map(|field| field.strip_suffix(b"\0"))
}

/// The input for a command that takes a NUL after each path.
pub(super) fn path_list<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Vec<u8> {
    paths.into_iter().flat_map(|path| [path.as_os_str().as_bytes(), b"\0"]).flatten().copied().collect()
}
