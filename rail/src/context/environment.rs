//! Commands and files. Only bytes cross these traits, so that an environment could be on another machine.

use std::any::Any;
use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::ToolError;

/// An agent's workspace as seen through its sandbox. The kernel holds everything done here to the agent's gate.
///
/// A relative path starts at the workspace.
#[async_trait]
pub trait Environment: Any + Send + Sync {
    /// What the sandbox allows.
    fn sandbox(&self) -> &SandboxInfo;

    /// The folder that the agent works in.
    fn workspace(&self) -> &Path {
        &self.sandbox().workspace
    }

    /// Runs a command until it ends or its timeout does. Dropping the future kills the command.
    async fn run(&self, command: Command) -> io::Result<CommandOutput>;

    /// Starts a command that runs on until the agent ends, with its output going to an artifact.
    async fn start(&self, command: Command) -> io::Result<BackgroundJob>;

    /// Like [`run`](Self::run), but at its timeout the command goes on as if [`start`](Self::start) had started it.
    /// Returns its output so far, and the job if it became one.
    async fn run_or_detach(&self, command: Command) -> io::Result<(CommandOutput, Option<BackgroundJob>)>;

    /// The jobs that have been started, oldest first, whether they have ended or not.
    fn jobs(&self) -> Vec<BackgroundJob>;

    /// Waits until the job with this `pid` has ended, and its log is whole.
    async fn wait_for_job(&self, pid: u32);

    /// Starts a command with a pipe for each of its standard streams.
    async fn spawn(&self, command: Command) -> io::Result<Process>;

    /// Whether anything that a command started or left behind is still running.
    async fn has_jobs(&self) -> bool;

    /// Opens a regular file. Reading from it blocks the thread.
    async fn open(&self, path: &Path) -> io::Result<Box<dyn io::Read + Send>>;

    /// Reads a whole regular file, and fails if it has more than `max_bytes`.
    async fn read(&self, path: &Path, max_bytes: u64) -> io::Result<Vec<u8>>;

    /// Replaces or creates a file, and any missing folders above it.
    async fn write(&self, path: &Path, bytes: &[u8]) -> io::Result<()>;

    /// Removes a file.
    async fn remove(&self, path: &Path) -> io::Result<()>;

    /// Moves a file, and creates any missing folders above its new place.
    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Saves text in the agent's folder of artifacts, which the agent can read. Returns the file's path.
    async fn save_artifact(&self, name: &str, text: &str) -> io::Result<PathBuf>;

    /// The files and folders that a pattern of `--protect` matches now. It blocks the thread.
    fn matches(&self, glob: &str) -> Vec<PathBuf>;

    /// The path by which this process reaches what the agent sees at the absolute `path`, without the sandbox. The
    /// two differ in a private workspace, where `path` itself leads to the user's own files.
    fn outside_path(&self, path: &Path) -> PathBuf {
        path.into()
    }

    /// The absolute `path` without its links, as the agent sees it.
    fn real_path(&self, path: &Path) -> io::Result<PathBuf> {
        path.canonicalize()
    }

    /// If the output of a failure shows that the sandbox caused it, says which flag would allow the action.
    fn explain(&self, output: &str) -> Option<String>;

    /// If the `output` of a failed `command` shows the one host or path that the sandbox kept from it, gives the flag
    /// that would allow it, such as `--allow-host example.com`.
    fn missing_access(&self, _command: &str, _output: &str) -> Option<String> {
        None
    }

    /// What the sandbox has refused, killed or put back since the last call.
    fn notices(&self) -> Vec<String>;

    /// `text` with a mask in the place of each API key, and of each secret of the workspace.
    fn redact(&self, text: &str) -> String;

    /// True if `text` holds the mask that [`redact`](Self::redact) puts in the place of a key.
    fn holds_mask(&self, text: &str) -> bool;

    /// `text` with each secret of the workspace in the place of its mask. It fails on a mask whose secret is not
    /// known. Use it only for what stays in the sandbox: a file's content or a command.
    fn unmask(&self, text: &str) -> Result<Unmasked, ToolError> {
        Ok(Unmasked::new(text))
    }

    /// True if this environment has the same workspace as `other` and allows nothing that `other` does not.
    fn is_within(&self, other: &dyn Environment) -> bool;

    /// Words an error about a file for the model, and says so if the sandbox caused it.
    fn file_error(&self, verb: &str, path: &str, error: io::Error) -> ToolError {
        let text = format!("cannot {verb} {path}: {error}");
        match self.explain(&text) {
            Some(why) => format!("{text}\n{why}").into(),
            None => text.into(),
        }
    }
}

/// Runs the user's own programs, such as MCP servers and hooks, in processes that end with the run.
#[async_trait]
pub trait ExtensionHost: Send + Sync {
    /// Starts a command with the user's rights or, if `confined`, with those of the run's first agent. It gets no
    /// model's key.
    async fn spawn(&self, command: Command, confined: bool) -> io::Result<Process>;
}

/// A text in which secrets have been put back.
#[non_exhaustive]
pub struct Unmasked {
    /// The text, with the secrets.
    pub text: String,
    /// Each mask that the text held, and its secret.
    pub secrets: BTreeMap<String, String>,
}

impl Unmasked {
    /// A text that held no mask.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), secrets: BTreeMap::new() }
    }
}

/// What a sandbox allows.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SandboxInfo {
    /// The folder that the agent works in.
    pub workspace: PathBuf,
    /// The folder of long outputs and other files that are saved for the agent to read.
    pub artifacts: PathBuf,
    /// A private folder that lasts as long as the sandbox.
    pub scratch: PathBuf,
    /// False under `--sandbox off`, when the kernel enforces none of the rest.
    pub enforced: bool,
    /// True if the workspace may be changed.
    pub write: bool,
    /// Paths outside the workspace that may be changed.
    pub allow_write: Vec<PathBuf>,
    /// The hosts that may be reached.
    pub allow_hosts: Vec<String>,
    /// Patterns in the workspace that may not be changed.
    pub protect: Vec<String>,
    /// Files in the workspace that may not be changed, although others may be added beside them.
    pub protect_files: Vec<PathBuf>,
    /// True if nothing can be read outside the workspace, the system's folders and those that the user listed.
    pub system_only: bool,
    /// What the user should know about rules that do not hold on this machine.
    pub weakness: Option<String>,
}

/// A program to run.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Command {
    /// The program. `None` is the running executable, even if the sandbox hides its path.
    pub program: Option<String>,
    /// The program's arguments.
    pub args: Vec<String>,
    /// Variables to add to those that the sandbox passes on. They do not apply to the running executable.
    pub env: Vec<(String, String)>,
    /// The folder to start in, if not the workspace. It does not apply to the running executable.
    pub folder: Option<PathBuf>,
    /// The whole standard input. The program need not read it.
    pub input: Option<Vec<u8>>,
    /// How long [`Environment::run`] waits before it stops the program.
    pub timeout: Duration,
    /// The most output that [`Environment::run`] returns. It cuts the middle of more, and saves all as an artifact.
    pub output_bytes: usize,
    /// True if a person in a chat is shown the output while the program runs.
    pub shown: bool,
    /// True for a program such as a language server, which runs for long and takes no commands from the agent. While
    /// only such programs run, the sandbox takes a change to Git's hooks or configuration to be the user's.
    pub is_service: bool,
}

impl Command {
    /// The default of `output_bytes`.
    pub const OUTPUT_BYTES: usize = 16 * 1024;

    /// `program` with `args`, and a timeout of ten minutes.
    pub fn new(program: &str, args: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { program: Some(program.into()), ..Self::own_executable(args) }
    }

    /// A script for bash.
    pub fn bash(script: &str) -> Self {
        Self::new("bash", ["-c", "--", script])
    }

    /// The running executable with `args`, which its `main` must recognise.
    pub fn own_executable(args: impl IntoIterator<Item: Into<String>>) -> Self {
        Self {
            program: None,
            args: args.into_iter().map(Into::into).collect(),
            env: Vec::new(),
            folder: None,
            input: None,
            timeout: Duration::from_secs(600),
            output_bytes: Self::OUTPUT_BYTES,
            shown: false,
            is_service: false,
        }
    }

    /// The same command with another timeout.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// The same command with another limit on its output.
    pub fn output_bytes(self, output_bytes: usize) -> Self {
        Self { output_bytes, ..self }
    }
}

/// How a command ended.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CommandOutput {
    /// Its standard output and standard error together, with API keys masked.
    pub text: String,
    /// Its exit code, or `None` if it was stopped at its timeout.
    pub code: Option<i32>,
}

/// A command that was left running.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct BackgroundJob {
    /// The id of its process and of its process group, as commands in the sandbox see it.
    pub pid: u32,
    /// The file that gets its output and, last, its exit code.
    pub log: PathBuf,
    /// The command's last argument, which for a shell is its script.
    pub command: String,
    /// How many bytes the log had when the command became a job.
    pub logged_before: u64,
    /// Its exit code, once it has ended.
    pub code: Option<i32>,
}

/// A running program and its standard streams.
pub struct Process {
    /// Its standard input. What is written is lost if the command had an `input`.
    pub stdin: Box<dyn AsyncWrite + Send + Sync + Unpin>,
    /// Its standard output.
    pub stdout: Box<dyn AsyncRead + Send + Sync + Unpin>,
    /// Its standard error.
    pub stderr: Box<dyn AsyncRead + Send + Sync + Unpin>,
    /// Dropping this kills the program and its process group.
    pub handle: Box<dyn ProcessHandle>,
}

/// Waits for a program, and kills it when dropped.
#[async_trait]
pub trait ProcessHandle: Send + Sync {
    /// Waits for the exit code. The future may be dropped, and the method called again.
    async fn wait(&mut self) -> io::Result<i32>;

    /// Lets what the program left running go on until its sandbox ends.
    fn detach(self: Box<Self>);
}
