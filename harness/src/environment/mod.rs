//! The [`Environment`] of a real agent: a sandbox on this machine.

mod capture;
mod extension_host;
mod job;
mod process;

use std::any::Any;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bogie_rail::{
    BackgroundJob, Command, CommandOutput, Environment, Process, SandboxInfo, ToolError, Unmasked,
    async_trait,
};
use bogie_sandbox::{Mode, Policy, Sandbox, Supervisor};
use tokio::task::spawn_blocking;

use crate::error::{Error, LogFailure, Result};
use crate::secrets::{Secrets, WorkspaceSecrets, add_key, env_files_named};
use crate::variables::variable;
use capture::{LiveOutput, OutputCapture};
pub(crate) use extension_host::LocalExtensionHost;
use job::{Job, JobList};

/// One agent's sandbox, and the folder of its artifacts.
pub(crate) struct LocalEnvironment {
    pub policy: Policy,
    pub sandbox: Sandbox,
    pub secrets: Secrets,
    /// The end of what the latest shown command has printed.
    pub live_output: LiveOutput,
    jobs: JobList,
    info: SandboxInfo,
}

/// Starts the outer process of a sandbox.
pub(crate) fn spawn_supervisor() -> Result<Supervisor> {
    // Commands inherit the limit from it.
    crate::open_files::room_for_agents();
    Supervisor::spawn().map_err(|error| Error::Sandbox(error.into()))
}

impl LocalEnvironment {
    pub async fn launch(
        policy: Policy,
        artifacts: PathBuf,
        secrets: Arc<WorkspaceSecrets>,
    ) -> Result<Arc<Self>> {
        Self::launch_in(spawn_supervisor()?, policy, artifacts, secrets).await
    }

    /// Like `launch`, with a supervisor that was spawned ahead.
    pub async fn launch_in(
        supervisor: Supervisor,
        policy: Policy,
        artifacts: PathBuf,
        secrets: Arc<WorkspaceSecrets>,
    ) -> Result<Arc<Self>> {
        let sandbox = Sandbox::start_in(supervisor, &policy).await.map_err(Error::Sandbox)?;
        let mut info = SandboxInfo::default();
        info.workspace.clone_from(&policy.workspace);
        info.artifacts = artifacts;
        info.scratch.clone_from(&policy.scratch);
        info.enforced = policy.enforce;
        info.write = policy.write;
        info.allow_write.clone_from(&policy.allow_write);
        info.allow_hosts.clone_from(&policy.allow_hosts);
        info.protect.clone_from(&policy.protect);
        info.protect_files.clone_from(&policy.protect_files);
        info.system_only = policy.system_only;
        info.weakness = match sandbox.mode() {
            Mode::Off => {
                Some("the sandbox is off: commands can do whatever you can, whatever the role".into())
            }
            _ => sandbox.weakness(),
        };
        for key in policy.secret_env.iter().filter_map(|name| variable(name)) {
            add_key(&key);
        }
        let secrets = Secrets::of(secrets);
        Ok(Arc::new(Self {
            policy,
            sandbox,
            secrets,
            live_output: LiveOutput::default(),
            jobs: JobList::default(),
            info,
        }))
    }

    /// What the user should know about rules that do not hold in this sandbox.
    pub fn weakness(&self) -> Option<&str> {
        self.info.weakness.as_deref()
    }

    async fn start_job(&self, command: &Command) -> io::Result<Job> {
        let env_files = env_files_named(self.workspace(), &command.args);
        self.secrets.refresh(&env_files);
        let mut capture =
            OutputCapture::new(self.info.artifacts.clone(), self.secrets.clone(), command.output_bytes);
        capture.env_files = env_files;
        if command.shown {
            self.live_output.set(b"");
            capture.shown = Some(self.live_output.clone());
        }
        Job::start(&self.sandbox, command, capture).await
    }

    /// Refuses to make a folder such as `~` or `$OUT` in the workspace, which whoever named it did not mean.
    fn expect_no_shell_syntax(&self, path: &Path) -> io::Result<()> {
        let path = path.strip_prefix(self.workspace()).or(path.strip_prefix(".")).unwrap_or(path);
        let Some((first, _)) = path.to_str().and_then(|path| path.split_once('/')) else { return Ok(()) };
        let is_variable = first.starts_with('$')
            && (!first.contains(char::is_lowercase) || first.starts_with("${") || first.starts_with("$("));
        if (is_variable || first.starts_with('~'))
            && !self.outside_path(&self.workspace().join(first)).exists()
        {
            return Err(io::Error::other(format!("`{first}` is not expanded here; give the real path")));
        }
        Ok(())
    }

    async fn open_regular_file(&self, path: &Path) -> io::Result<File> {
        let path = self.workspace().join(path);
        let file = self.sandbox.open(&path).await?;
        if let Some(secrets) = &self.secrets.workspace {
            secrets.before_reading(&path);
        }
        match file.metadata()?.file_type() {
            kind if kind.is_dir() => Err(io::Error::new(io::ErrorKind::IsADirectory, "it is a folder")),
            kind if !kind.is_file() => Err(io::Error::other("it is not a regular file")),
            _ => Ok(file),
        }
    }
}

#[async_trait]
impl Environment for LocalEnvironment {
    fn sandbox(&self) -> &SandboxInfo {
        &self.info
    }

    async fn run(&self, command: Command) -> io::Result<CommandOutput> {
        self.start_job(&command).await?.finish(command.timeout).await
    }

    async fn start(&self, command: Command) -> io::Result<BackgroundJob> {
        self.start_job(&command).await?.leave_running(self.jobs.clone())
    }

    async fn run_or_detach(&self, command: Command) -> io::Result<(CommandOutput, Option<BackgroundJob>)> {
        self.start_job(&command).await?.finish_or_leave(command.timeout, self.jobs.clone()).await
    }

    fn jobs(&self) -> Vec<BackgroundJob> {
        self.jobs.borrow().clone()
    }

    async fn wait_for_job(&self, pid: u32) {
        let has_ended =
            |jobs: &Vec<BackgroundJob>| jobs.iter().all(|job| job.pid != pid || job.code.is_some());
        // The list outlives this call, so the wait cannot fail.
        self.jobs.subscribe().wait_for(has_ended).await.ok();
    }

    async fn spawn(&self, command: Command) -> io::Result<Process> {
        process::spawn(&self.sandbox, &command).await
    }

    async fn has_jobs(&self) -> bool {
        let has_own = self.jobs.borrow().iter().any(|job| job.code.is_none());
        has_own || self.sandbox.has_jobs().await
    }

    async fn open(&self, path: &Path) -> io::Result<Box<dyn Read + Send>> {
        Ok(Box::new(self.open_regular_file(path).await?))
    }

    async fn read(&self, path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
        let mut file = self.open_regular_file(path).await?.take(max_bytes.saturating_add(1));
        let read = spawn_blocking(move || {
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes).map(|_| bytes)
        });
        let bytes = read.await??;
        if bytes.len() as u64 <= max_bytes {
            return Ok(bytes);
        }
        let limit = match max_bytes >> 20 {
            0 => format!("{max_bytes} bytes"),
            mebibytes => format!("{mebibytes} MiB"),
        };
        Err(io::Error::new(io::ErrorKind::FileTooLarge, format!("it is larger than {limit}; use the shell")))
    }

    async fn write(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.expect_no_shell_syntax(path)?;
        self.sandbox.write(&self.workspace().join(path), bytes).await
    }

    async fn remove(&self, path: &Path) -> io::Result<()> {
        self.sandbox.remove(&self.workspace().join(path)).await
    }

    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.expect_no_shell_syntax(to)?;
        self.sandbox.rename(from, to).await
    }

    async fn save_artifact(&self, name: &str, text: &str) -> io::Result<PathBuf> {
        // This write is outside the sandbox, so the name must not lead out of the folder.
        if !crate::home::is_plain_name(name) {
            return Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                format!("`{name}` cannot name an artifact"),
            ));
        }
        let (path, text) = (self.info.artifacts.join(name), self.redact(text));
        spawn_blocking(move || std::fs::write(&path, text).map(|()| path)).await?
    }

    fn matches(&self, glob: &str) -> Vec<PathBuf> {
        self.policy.matches(glob)
    }

    fn outside_path(&self, path: &Path) -> PathBuf {
        self.policy.outside_path(path)
    }

    fn real_path(&self, path: &Path) -> io::Result<PathBuf> {
        if self.policy.overlay.is_none() {
            return path.canonicalize();
        }
        // `canonicalize` would follow the link to the overlay by its text, which names the user's own folder.
        let file = File::options().read(true).custom_flags(libc::O_PATH).open(self.outside_path(path))?;
        std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))
    }

    fn explain(&self, output: &str) -> Option<String> {
        self.sandbox.explain(output)
    }

    fn missing_access(&self, command: &str, output: &str) -> Option<String> {
        self.sandbox.missing_access(command, output)
    }

    fn notices(&self) -> Vec<String> {
        self.sandbox.notices()
    }

    fn redact(&self, text: &str) -> String {
        self.secrets.redact_text(text)
    }

    fn holds_mask(&self, text: &str) -> bool {
        self.secrets.is_key_masked_in(text)
    }

    fn unmask(&self, text: &str) -> Result<Unmasked, ToolError> {
        self.secrets.unmask(text)
    }

    fn is_within(&self, other: &dyn Environment) -> bool {
        (other as &dyn Any).downcast_ref::<Self>().is_some_and(|other| self.policy.is_within(&other.policy))
    }
}

/// Ends an environment's processes even if the future that works in it is dropped.
pub(crate) struct EnvironmentGuard(pub Arc<LocalEnvironment>);

impl EnvironmentGuard {
    /// Ends the processes, and removes the temporary files.
    pub async fn end(self) {
        self.0.sandbox.close().await;
        discard_scratch(self.0.policy.scratch.clone()).await;
    }
}

impl Drop for EnvironmentGuard {
    fn drop(&mut self) {
        let environment = self.0.clone();
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { environment.sandbox.close().await });
        }
    }
}

/// The paths in `workspace` that these patterns of a sandbox match now, relative to the workspace.
pub(crate) fn paths_matching(workspace: &Path, globs: &[String]) -> Vec<PathBuf> {
    let policy = Policy::new(workspace.into(), PathBuf::new());
    let found = globs.iter().flat_map(|glob| policy.matches(glob));
    found.filter_map(|path| Some(path.strip_prefix(workspace).ok()?.to_owned())).collect()
}

/// The sandbox's own folder within the folder of a run or an agent.
pub(crate) fn scratch(folder: &Path) -> PathBuf {
    folder.join("scratch")
}

/// Every scratch folder in the folder of a run: its own, and those of chats, which have an extension.
pub(crate) fn scratches(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let own = scratch(folder);
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    entries.filter(move |path| path.with_extension("") == own)
}

/// Removes the scratch folder of a sandbox that has been closed. It may hold many files.
pub(crate) async fn discard_scratch(scratch: PathBuf) {
    spawn_blocking(move || Sandbox::discard(&scratch)).await.or_log("to remove a scratch folder");
}
