//! The caller's side of a sandbox.

mod channel;
mod child;
mod explain;
mod hosts;
mod launch;
mod missing_access;
mod notices;
mod proxy;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use tokio::sync::Mutex;

use channel::Channel;
pub use child::Child;
use child::CommandCount;
pub(crate) use hosts::AllowedHosts;
pub use launch::Supervisor;
pub(crate) use launch::mount_overlay;
use launch::{LaunchOutcome, launch};
use notices::Notices;
use proxy::Proxy;

use crate::error::ErrorContext;
use crate::wire::{HiddenFolders, Invocation, Reply, Request, StartupRequest};
use crate::{Error, Mode, Policy, environment, mirrors};

/// A confined environment in which one agent's commands run and its files are read and written.
///
/// Its loopback network and temporary files last across calls. Every process in it ends when it is
/// closed or dropped, or when this process dies.
#[derive(Debug)]
pub struct Sandbox {
    mode: Mode,
    policy: Policy,
    weakness: Option<String>,
    hidden_folders: HiddenFolders,
    control: Channel,
    commands: Arc<CommandCount>,
    supervisor: Mutex<tokio::process::Child>,
    proxy: Proxy,
    notices: Arc<Notices>,
}

impl Sandbox {
    /// Starts a sandbox in the strongest mode that the system offers.
    ///
    /// The program must have called [`init`](crate::init). If an earlier sandbox with the same scratch
    /// folder is still ending, this waits for it.
    pub async fn start(policy: &Policy) -> Result<Self, Error> {
        Self::start_in(Supervisor::spawn()?, policy).await
    }

    /// Like [`start`](Self::start), with a supervisor that was spawned ahead.
    pub async fn start_in(mut supervisor: Supervisor, policy: &Policy) -> Result<Self, Error> {
        policy.check()?;
        let mut policy = policy.clone();
        std::fs::create_dir_all(&policy.scratch).during(policy.scratch.display())?;
        policy.scratch = policy.scratch.canonicalize()?;
        policy.workspace = policy.workspace.canonicalize()?;
        if let Some(downloads) = &mut policy.downloads {
            if policy.is_setup {
                std::fs::create_dir_all(&downloads).during(downloads.display())?;
            }
            *downloads = downloads.canonicalize().during(downloads.display())?;
        }
        if policy.is_setup {
            mirrors::open_to(&mut policy);
        }

        let environment = environment::scrub(&policy, std::env::vars_os())?;
        let mode = if policy.enforce { Mode::Namespaces } else { Mode::Off };
        let mut setup = StartupRequest { policy, mode, environment };
        let mut why_no_namespaces = None;
        let started = loop {
            match launch(supervisor, &setup).await? {
                LaunchOutcome::Started(started) => break started,
                LaunchOutcome::Unavailable(reason) if setup.mode == Mode::Namespaces => {
                    why_no_namespaces = Some(reason);
                    setup.mode = Mode::Landlock;
                    supervisor = Supervisor::spawn()?;
                }
                LaunchOutcome::Unavailable(reason) => return Err(Error::Unsupported(reason)),
            }
        };

        let StartupRequest { policy, mode, .. } = setup;
        let gaps = started.gaps.join("; ");
        let weakness = match why_no_namespaces {
            Some(reason) => Some(format!(
                "namespaces are unavailable ({reason}), so the sandbox uses Landlock and seccomp alone: {gaps}"
            )),
            None => (!gaps.is_empty()).then(|| format!("this kernel weakens the sandbox: {gaps}")),
        };
        let unmatched = policy
            .unmatched_protections()
            .map(|glob| format!("`{glob}` matches nothing, so it protects nothing"));
        let weakness = weakness.into_iter().chain(unmatched).reduce(|all, next| format!("{all}; {next}"));
        let notices = Arc::new(Notices::default());
        let hosts = AllowedHosts::new(&policy.allow_hosts)?;
        let proxy = Proxy::start(started.listeners, hosts, notices.clone())?;
        let supervisor = Mutex::new(started.supervisor);
        Ok(Self {
            mode,
            policy,
            weakness,
            hidden_folders: started.hidden_folders,
            control: started.control,
            commands: Arc::default(),
            supervisor,
            proxy,
            notices,
        })
    }

    /// When the last process of the latest sandbox with this scratch folder ended, even if its host was
    /// killed. No file that its commands wrote has a later time stamp.
    ///
    /// Blocks while that sandbox is ending. Returns `None` if the sandbox is still running, or if its
    /// supervisor was killed too.
    pub fn ended_at(scratch: &Path) -> Option<SystemTime> {
        crate::scratch::ended_at(scratch)
    }

    /// Removes as much as it can of the scratch folder of a sandbox that has been closed.
    pub fn discard(scratch: &Path) {
        crate::scratch::discard(scratch);
    }

    /// Whether the sandbox can still start processes.
    pub fn is_alive(&self) -> bool {
        self.supervisor.try_lock().is_ok_and(|mut supervisor| matches!(supervisor.try_wait(), Ok(None)))
    }

    /// How the sandbox is confined.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// Whether the commands that are running when the sandbox is closed go on.
    pub fn keeps_processes(&self) -> bool {
        self.mode == Mode::Off && self.policy.keep_processes
    }

    /// What the policy asks for but the sandbox does not enforce, to be shown to the user once. `None` when
    /// the mode is off.
    pub fn weakness(&self) -> Option<String> {
        self.weakness.clone()
    }

    /// Starts a command in the workspace, in a process group of its own.
    ///
    /// A standard stream that is `None` is `/dev/null`.
    pub async fn spawn(&self, argv: &[&str], stdio: [Option<BorrowedFd<'_>>; 3]) -> io::Result<Child> {
        let (program, args) = argv
            .split_first()
            .ok_or_else(|| io::Error::new(io::ErrorKind::InvalidInput, "no command given"))?;
        self.spawn_command(std::process::Command::new(program).args(args), stdio).await
    }

    /// Like [`spawn`](Self::spawn), with the program, arguments, folder and added variables of `command`.
    /// The other variables are the policy's, so `env_remove` is refused and `env_clear` does nothing.
    pub async fn spawn_command(
        &self,
        command: &std::process::Command,
        stdio: [Option<BorrowedFd<'_>>; 3],
    ) -> io::Result<Child> {
        self.run(invocation(command)?, stdio).await
    }

    /// Like [`spawn_command`](Self::spawn_command), for a program such as a language server, which runs for
    /// long and takes no commands from the agent. While only services run, a change to Git's hooks or
    /// configuration is taken to be the user's, and is not put back.
    pub async fn spawn_service(
        &self,
        command: &std::process::Command,
        stdio: [Option<BorrowedFd<'_>>; 3],
    ) -> io::Result<Child> {
        self.run(Invocation { is_service: true, ..invocation(command)? }, stdio).await
    }

    /// Whether any process lives outside the process groups of the commands whose [`Child`] is still held: one
    /// that was detached, or that left its group. A sandbox that has ended has none.
    pub async fn has_jobs(&self) -> bool {
        !self.commands.is_surely_empty()
            && matches!(self.request(&Request::HasJobs, &[], &[]).await, Ok((Reply::HasJobs(true), _)))
    }

    /// Like [`spawn`](Self::spawn) for this program's own executable, even if its path is hidden.
    pub async fn spawn_self(&self, args: &[&str], stdio: [Option<BorrowedFd<'_>>; 3]) -> io::Result<Child> {
        self.run(
            Invocation { args: args.iter().map(|arg| (*arg).into()).collect(), ..Invocation::default() },
            stdio,
        )
        .await
    }

    /// Opens a regular file or a folder for reading. Anything else is an error, so reads never block.
    pub async fn open(&self, path: &Path) -> io::Result<File> {
        let channel = self.file_request(&Request::Open(path.into()), &[]).await?;
        channel.take_fds().pop().map(File::from).ok_or_else(|| io::Error::other("too many open files"))
    }

    /// Replaces or creates a file, and any missing folders above it.
    ///
    /// It follows symbolic links and keeps the mode and owner. The change is atomic, unless that
    /// would break the file's hard links or change its owner.
    pub async fn write(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        self.file_request(&Request::Write { path: path.into(), length: content.len() }, content)
            .await
            .map(drop)
    }

    /// Removes a file, or a symbolic link itself.
    pub async fn remove(&self, path: &Path) -> io::Result<()> {
        self.file_request(&Request::Remove(path.into()), &[]).await.map(drop)
    }

    /// Moves a file, or a symbolic link itself, and creates any missing folders above its new place.
    pub async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.file_request(&Request::Rename(from.into(), to.into()), &[]).await.map(drop)
    }

    /// One line for the model, if the output of a failed command or the text of an error looks like
    /// a denial. It names the flag that would allow the action.
    pub fn explain(&self, output: &str) -> Option<String> {
        explain::explain(&self.policy, self.mode, &self.hidden_folders, output)
    }

    /// If the `output` of a failed `command` shows the one host or path that the sandbox kept from it, gives the flag
    /// that would allow it, such as `--allow-host example.com`.
    pub fn missing_access(&self, command: &str, output: &str) -> Option<String> {
        missing_access::missing_access(&self.policy, &self.hidden_folders, command, output)
    }

    /// What the sandbox has refused, killed or put back since the last call.
    pub fn notices(&self) -> Vec<String> {
        while let Ok(Some(notice)) = self.control.try_receive() {
            self.notices.push(notice);
        }
        self.notices.drain()
    }

    /// Kills every process in the sandbox and waits until they are gone.
    pub async fn close(&self) {
        self.proxy.stop();
        self.control.hang_up();
        if let Err(error) = self.supervisor.lock().await.wait().await {
            tracing::warn!(%error, "cannot wait for the sandbox to end");
        }
        for notice in crate::scratch::take_notices(&self.policy.scratch) {
            tracing::warn!("{notice}");
            self.notices.push(notice);
        }
    }

    async fn run(&self, command: Invocation, stdio: [Option<BorrowedFd<'_>>; 3]) -> io::Result<Child> {
        let request = Request::Spawn { command, stdio: stdio.map(|stream| stream.is_some()) };
        let streams: Vec<_> = stdio.into_iter().flatten().collect();
        self.commands.add_one();
        match self.request(&request, &[], &streams).await? {
            (Reply::Started(pid), channel) => Ok(Child::new(pid, channel, self.commands.clone())),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }

    async fn file_request(&self, request: &Request, content: &[u8]) -> io::Result<Channel> {
        self.request(request, content, &[]).await.map(|(_, channel)| channel)
    }

    async fn request(
        &self,
        request: &Request,
        content: &[u8],
        fds: &[BorrowedFd<'_>],
    ) -> io::Result<(Reply, Channel)> {
        let (channel, theirs) = Channel::pair()?;
        self.control.send_fds(&[&[theirs.as_fd()], fds].concat()).await?;
        drop(theirs);
        channel.send(request, content).await?;
        match channel.receive().await? {
            Reply::Failed(failure) => Err(failure.into()),
            reply => Ok((reply, channel)),
        }
    }
}

fn invocation(command: &std::process::Command) -> io::Result<Invocation> {
    let invalid = |cause| io::Error::new(io::ErrorKind::InvalidInput, cause);
    let text = |word: &std::ffi::OsStr| {
        word.to_str().map(str::to_owned).ok_or_else(|| invalid("a command must be UTF-8"))
    };
    let env = command.get_envs().map(|(name, value)| {
        Ok((text(name)?, text(value.ok_or_else(|| invalid("only a policy can remove a variable"))?)?))
    });
    Ok(Invocation {
        program: Some(text(command.get_program())?),
        args: command.get_args().map(text).collect::<io::Result<_>>()?,
        env: env.collect::<io::Result<_>>()?,
        folder: command.get_current_dir().map(Into::into).unwrap_or_default(),
        is_service: false,
    })
}
