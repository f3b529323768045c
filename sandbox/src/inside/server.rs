//! The server: the inner process of a sandbox. It is confined, and serves the host's requests without ever
//! blocking on one.

use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use rustix::process::{WaitOptions, wait};

use super::files::Files;
use super::watchdog::Watchdog;
use crate::plan::AccessPlan;
use crate::wire::{self, GroupAction, ReceiveBuffer, Reply, Request, ServerEvent};
use crate::{Policy, platform};

const TICK_MS: u16 = 250;

pub(super) struct Server<'a> {
    control: &'a UnixStream,
    policy: &'a Policy,
    files: Files<'a>,
    watchdog: Watchdog<'a>,
    /// A socket that becomes readable after SIGCHLD.
    exits: UnixStream,
    calls: Vec<Call>,
    /// The supervisor, if it guards Git's files and so must know when commands run.
    guard: Option<&'a UnixStream>,
    /// When the guard was last told that commands run. `None` while it knows that none does.
    busy_since: Option<Instant>,
    /// How many commands the host has asked to start.
    commands: u64,
}

/// One request, from its first byte until the host hangs up.
struct Call {
    socket: OwnedFd,
    streams: Vec<OwnedFd>,
    received: ReceiveBuffer,
    state: CallState,
    is_service: bool,
}

enum CallState {
    New,
    /// The content of a write is still arriving.
    Receiving(Request),
    /// The process group has members.
    Running(Pid),
    /// The host has asked about jobs. It is answered once all that it sent before has been acted on.
    AskedForJobs,
    Finished,
}

impl<'a> Server<'a> {
    pub(super) fn new(
        control: &'a UnixStream,
        policy: &'a Policy,
        plan: &'a AccessPlan,
        guard: Option<&'a UnixStream>,
    ) -> io::Result<Self> {
        let (exits, writer) = UnixStream::pair()?;
        signal_hook::low_level::pipe::register(libc::SIGCHLD, writer)?;
        let files = Files::new(policy, plan);
        let watchdog = Watchdog::new(policy);
        Ok(Self {
            control,
            policy,
            files,
            watchdog,
            exits,
            calls: Vec::new(),
            guard,
            busy_since: None,
            commands: 0,
        })
    }

    /// Serves until the host hangs up.
    pub(super) fn run(mut self) {
        let mut busy = false;
        while let Ok(ready) = self.poll(busy) {
            for (mut call, is_ready) in std::mem::take(&mut self.calls).into_iter().zip(&ready[2..]) {
                if !is_ready || self.advance(&mut call).is_ok() {
                    self.calls.push(call);
                }
            }
            if ready[0] && self.accept().is_err() {
                return;
            }
            if ready[1] {
                let _ = (&self.exits).read(&mut [0; 256]);
            }
            busy = self.reap();
            self.answer_about_jobs(busy);
            if busy && let Some(notice) = self.watchdog.enforce_limits() {
                let _ = wire::send_message(self.control, &notice, &[]);
            }
        }
    }

    /// Which of the control socket, the exit signal and the calls can be read.
    fn poll(&self, busy: bool) -> nix::Result<Vec<bool>> {
        let calls = self.calls.iter().map(|call| call.socket.as_fd());
        let fds = [self.control.as_fd(), self.exits.as_fd()].into_iter().chain(calls);
        let mut fds: Vec<_> = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        match poll(&mut fds, PollTimeout::from(busy.then_some(TICK_MS))) {
            Ok(_) | Err(Errno::EINTR) => Ok(fds.iter().map(|fd| fd.any() == Some(true)).collect()),
            Err(error) => Err(error),
        }
    }

    fn accept(&mut self) -> io::Result<()> {
        let mut arrived = ReceiveBuffer::default();
        arrived.fill(self.control)?;
        let mut fds = arrived.fds.into_iter();
        if let Some(socket) = fds.next() {
            self.calls.push(Call {
                socket,
                streams: fds.collect(),
                received: ReceiveBuffer::default(),
                state: CallState::New,
                is_service: false,
            });
        }
        Ok(())
    }

    /// Acts on what the host has sent. An error ends the call.
    fn advance(&mut self, call: &mut Call) -> io::Result<()> {
        if let Err(error) = call.received.fill(&call.socket) {
            call.signal(Signal::SIGKILL);
            return Err(error);
        }
        if let CallState::New = call.state {
            let Some(request) = call.received.take()? else { return Ok(()) };
            call.state = CallState::Receiving(request);
        }
        if let CallState::Receiving(request) = &call.state {
            if !matches!(request, Request::Write { length, .. } if call.received.bytes.len() < *length) {
                self.perform(call);
            }
            return Ok(());
        }
        while let Some(action) = call.received.take()? {
            match action {
                GroupAction::Terminate => {
                    call.signal(Signal::SIGTERM);
                    // A stopped process does not act on SIGTERM.
                    call.signal(Signal::SIGCONT);
                }
                GroupAction::Kill => call.signal(Signal::SIGKILL),
                GroupAction::Detach => call.state = CallState::Finished,
            }
        }
        Ok(())
    }

    fn perform(&mut self, call: &mut Call) {
        let CallState::Receiving(request) = std::mem::replace(&mut call.state, CallState::Finished) else {
            return;
        };
        let mut opened = None;
        let reply = match request {
            Request::Spawn { command, stdio } => {
                let mut streams = call.streams.drain(..);
                let stdio = stdio.map(|sent| sent.then(|| streams.next()).flatten());
                self.commands += 1;
                call.is_service = command.is_service;
                if !command.is_service && self.busy_since.is_none() {
                    self.tell_guard(ServerEvent::Busy);
                }
                let started = self.spawn(command, stdio);
                if let Ok(pid) = started {
                    call.state = CallState::Running(Pid::from_raw(pid.cast_signed()));
                }
                started.map(Reply::Started)
            }
            Request::Open(path) => match self.files.open(&path) {
                Ok(file) => {
                    opened = Some(file);
                    Ok(Reply::Done)
                }
                Err(error) => Err(error),
            },
            Request::Write { path, .. } => {
                self.files.write(&path, &std::mem::take(&mut call.received.bytes)).map(|()| Reply::Done)
            }
            Request::HasJobs => {
                call.state = CallState::AskedForJobs;
                return;
            }
            Request::Remove(path) => self.files.remove(&path).map(|()| Reply::Done),
            Request::Rename(from, to) => self.files.rename(&from, &to).map(|()| Reply::Done),
        };
        let reply = reply.unwrap_or_else(|error| Reply::Failed(error.into()));
        let _ = wire::send_message(&call.socket, &reply, opened.as_ref().map(AsFd::as_fd).as_slice());
    }

    fn spawn(
        &self,
        wire::Invocation { program, args, env, folder, .. }: wire::Invocation,
        stdio: [Option<OwnedFd>; 3],
    ) -> io::Result<u32> {
        let mut command = match program {
            Some(program) => Command::new(program),
            None => Command::new(platform::own_executable()?),
        };
        let [stdin, stdout, stderr] = stdio.map(|stream| stream.map_or_else(Stdio::null, Stdio::from));
        command.args(args).envs(env).current_dir(self.policy.workspace.join(folder)).process_group(0);
        Ok(command.stdin(stdin).stdout(stdout).stderr(stderr).spawn()?.id())
    }

    /// Reports the commands and groups that have ended. Returns whether any process is left.
    fn reap(&mut self) -> bool {
        let mut ended = Vec::new();
        let busy = loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some(process)) => ended.push(process),
                other => break other.is_ok(),
            }
        };
        // Git's files are put back before the host hears that a command has ended.
        let tick = Duration::from_millis(TICK_MS.into());
        if self.busy_since.is_some_and(|since| !busy || !ended.is_empty() || since.elapsed() >= tick) {
            let has_services = self.calls.iter().any(|call| call.is_service);
            let runs = busy && (!has_services || self.has_process_outside(|call| call.is_service));
            self.tell_guard(if runs { ServerEvent::StillBusy } else { ServerEvent::Idle });
        }
        for (pid, status) in ended {
            let code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
            let leads = |call: &&Call| call.has_group(pid.as_raw_pid());
            if let (Some(call), Some(code)) = (self.calls.iter().find(leads), code) {
                let exited = Reply::Exited { code, empty_after: (!busy).then_some(self.commands) };
                let _ = wire::send_message(&call.socket, &exited, &[]);
            }
        }
        for call in &mut self.calls {
            // An empty group must be forgotten, because its id can be given to another.
            if matches!(call.state, CallState::Running(group) if killpg(group, None) == Err(Errno::ESRCH)) {
                call.state = CallState::Finished;
                let _ = wire::send_message(&call.socket, &Reply::GroupEnded, &[]);
            }
        }
        busy
    }

    fn answer_about_jobs(&mut self, busy: bool) {
        let asks = |call: &Call| matches!(call.state, CallState::AskedForJobs);
        if !self.calls.iter().any(asks) {
            return;
        }
        let reply = Reply::HasJobs(busy && self.has_process_outside(|_| true));
        for call in self.calls.iter_mut().filter(|call| asks(call)) {
            call.state = CallState::Finished;
            let _ = wire::send_message(&call.socket, &reply, &[]);
        }
    }

    /// Whether any process is outside the groups of the chosen calls.
    fn has_process_outside(&self, is_chosen: impl Fn(&Call) -> bool) -> bool {
        let is_chosen_group = |group| self.calls.iter().any(|call| is_chosen(call) && call.has_group(group));
        platform::descendants().iter().any(|process| !is_chosen_group(process.group))
    }

    /// Waits for the guard to act on `event`, and passes its notices to the host.
    fn tell_guard(&mut self, event: ServerEvent) {
        let Some(guard) = self.guard else { return };
        let answer = wire::send_message(guard, &event, &[])
            .and_then(|()| ReceiveBuffer::default().receive::<Vec<String>>(guard));
        for notice in answer.unwrap_or_default() {
            let _ = wire::send_message(self.control, &notice, &[]);
        }
        self.busy_since = (!matches!(event, ServerEvent::Idle)).then(Instant::now);
    }
}

impl Call {
    fn has_group(&self, id: i32) -> bool {
        matches!(self.state, CallState::Running(group) if group.as_raw() == id)
    }

    fn signal(&self, signal: Signal) {
        if let CallState::Running(group) = self.state {
            let _ = killpg(group, signal);
        }
    }
}
