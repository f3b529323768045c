//! Runs a program with the user's own rights, outside every sandbox: `git push`, `gh`, and the command of `[notify]`.

use std::ffi::OsString;
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bogie_rail::clip;
use tokio::process::Command;

/// What such programs must not get.
#[derive(Clone, Default)]
pub(crate) struct Unconfined {
    /// The agents' workspace, whose folders are taken off the `PATH`.
    pub workspace: PathBuf,
    /// The variables that hold the providers' keys.
    pub secret_variables: Vec<String>,
}

/// The `PATH` without the folders in which an agent of `workspace` could have put a program.
pub(crate) fn path_outside(workspace: &Path) -> OsString {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let is_safe = |folder: &PathBuf| {
        folder.is_absolute() && !folder.canonicalize().as_ref().unwrap_or(folder).starts_with(workspace)
    };
    std::env::join_paths(std::env::split_paths(&path).filter(is_safe)).unwrap_or_default()
}

impl Unconfined {
    /// `program`, to start in `folder`. Nobody is there to type a password, so git, ssh and gh must not ask for one.
    pub fn command(&self, program: &str, folder: &Path) -> Command {
        let mut command = Command::new(program);
        command.current_dir(if folder.is_dir() { folder } else { "/".as_ref() });
        command.env("PATH", path_outside(&self.workspace)).process_group(0).kill_on_drop(true);
        command.envs([
            ("GIT_TERMINAL_PROMPT", "0"),
            ("GH_PROMPT_DISABLED", "1"),
            ("GH_NO_UPDATE_NOTIFIER", "1"),
        ]);
        if std::env::var_os("SSH_ASKPASS").is_none() {
            command.envs([("SSH_ASKPASS", "false"), ("SSH_ASKPASS_REQUIRE", "force")]);
        }
        for name in &self.secret_variables {
            command.env_remove(name);
        }
        command
    }
}

/// Runs `command` with `input`, and gives what it printed. An error has its complaint, and calls it `name`.
pub(crate) async fn output_of(
    name: &str,
    command: &mut Command,
    input: &str,
    limit: Duration,
) -> Result<String, String> {
    // Files, unlike pipes, do not make this wait for a process that the program leaves behind.
    let run = async {
        let mut files = [tempfile::tempfile()?, tempfile::tempfile()?, tempfile::tempfile()?];
        files[0].write_all(input.as_bytes())?;
        files[0].rewind()?;
        command.stdin(files[0].try_clone()?).stdout(files[1].try_clone()?).stderr(files[2].try_clone()?);
        let status = tokio::time::timeout(limit, command.spawn()?.wait()).await??;
        let file = &mut files[if status.success() { 1 } else { 2 }];
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| io::copy(file, &mut bytes))?;
        io::Result::Ok((status, String::from_utf8_lossy(&bytes).trim().to_owned()))
    };
    match run.await {
        Ok((status, text)) if status.success() => Ok(text),
        Ok((status, text)) => {
            Err(format!("{name} failed ({status}). {}", clip(&text, 1500)).trim_end().into())
        }
        Err(error) if error.kind() == io::ErrorKind::TimedOut => {
            Err(format!("{name} did not end within {}", humantime::format_duration(limit)))
        }
        Err(error) => Err(format!("{name} cannot be run: {error}")),
    }
}
