//! The supervisor: the outer process of a sandbox. It stays unconfined so that it can clean up, however the
//! host ends.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::exit;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork, setsid};

use super::server::Server;
use super::{Confinement, export};
use crate::error::During;
use crate::plan::Plan;
use crate::scratch::Tenancy;
use crate::wire::{self, Greeting, Inbox, Setup};
use crate::{Mode, platform};

const SWEEP_EVERY_MS: u16 = 250;

/// How many rounds may kill nothing before the supervisor stops trying. A process that is left then has
/// changed its user, as `sudo` does when the sandbox is off.
const GIVE_UP_AFTER: u32 = 200;

/// Runs the keeper, whose standard input is the control socket.
pub(crate) fn keep() -> ! {
    platform::close_inherited();
    let Ok(control) = io::stdin().as_fd().try_clone_to_owned().map(UnixStream::from) else { exit(1) };
    let outcome = run(&control);
    finish(&control, outcome)
}

fn finish(control: &UnixStream, outcome: Result<(), Greeting>) -> ! {
    match outcome {
        Ok(()) => exit(0),
        Err(greeting) => {
            let _ = wire::tell(control, &greeting, &[]);
            exit(1)
        }
    }
}

fn run(control: &UnixStream) -> Result<(), Greeting> {
    // A signal to the host's group, such as Ctrl-C, must leave the keeper alive to do its job.
    setsid().during("starting a session")?;
    let mut inbox = Inbox::default();
    let setup: Setup = loop {
        match inbox.take()? {
            Some(setup) => break setup,
            None => inbox.fill(control)?,
        }
    };
    for (name, value) in &setup.environment {
        export(name, value);
    }
    let tenancy = Tenancy::begin(&setup.policy.scratch).during(setup.policy.scratch.display())?;
    let plan = Plan::new(&setup.policy)?;
    platform::prepare(setup.mode)?;

    let mut repairs = platform::Repairs::new(&plan);
    let (to_server, to_keeper) = UnixStream::pair()?;
    to_server.set_nonblocking(true)?;
    #[expect(unsafe_code, reason = "the server must be a child to become process 1")]
    // SAFETY: `init` runs before any thread starts, so the child may do anything.
    let forked = unsafe { fork() }.during("starting the server")?;
    let ForkResult::Parent { child: server } = forked else {
        drop(tenancy);
        finish(control, serve(control, &to_keeper, &setup, &plan))
    };
    drop(to_keeper);

    let mut from_server = Inbox::default();
    while !has_ended(control, &to_server) {
        plan.sweep();
        let _ = from_server.fill(&to_server);
        if let Some(mounts) = from_server.fds.first() {
            repairs.run(mounts.as_fd());
        }
    }
    drop(from_server);
    kill_all(server, setup.mode);
    tenancy.record_end();
    platform::tidy(&setup.policy);
    plan.sweep();
    Ok(())
}

/// Confines the forked child, and runs the server in it.
fn serve(control: &UnixStream, keeper: &UnixStream, setup: &Setup, plan: &Plan) -> Result<(), Greeting> {
    // The supervisor must also survive a command that signals the server's group.
    setsid().during("starting a session")?;
    let Confinement { listeners, veiled, mounts, gaps } = match setup.mode {
        Mode::Off => Confinement::default(),
        mode => platform::confine(mode, &setup.policy, plan)?,
    };
    platform::become_server()?;
    if let Some(mounts) = mounts {
        wire::send(keeper, &[0], &[mounts.as_fd()])?;
    }
    if let Some(listener) = listeners.first() {
        let url = format!("http://{}", listener.local_addr()?);
        for name in ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"] {
            export(name, &url);
        }
        // Node's built-in clients ignore the variables above without this one.
        if !setup.policy.allow_hosts.is_empty() {
            export("NODE_USE_ENV_PROXY", "1");
        }
    }
    export("PWD", &setup.policy.workspace);
    let server = Server::new(control, &setup.policy, plan)?;
    let fds: Vec<_> = listeners.iter().map(AsFd::as_fd).collect();
    wire::tell(control, &Greeting::Ready { gaps, veiled }, &fds)?;
    drop(listeners);
    server.run();
    Ok(())
}

/// Waits a short while for the host to hang up or the server to die.
fn has_ended(control: &UnixStream, server: &UnixStream) -> bool {
    // No events are requested: `poll` always reports a hang-up, and reading requests is the server's job.
    let mut fds =
        [PollFd::new(control.as_fd(), PollFlags::empty()), PollFd::new(server.as_fd(), PollFlags::empty())];
    !matches!(poll(&mut fds, PollTimeout::from(SWEEP_EVERY_MS)), Ok(0) | Err(Errno::EINTR))
}

fn kill_all(server: Pid, mode: Mode) {
    if mode == Mode::Namespaces {
        // The kernel kills the rest of the namespace before it lets process 1 be reaped.
        let _ = kill(server, Signal::SIGKILL);
        while waitpid(server, None) == Err(Errno::EINTR) {}
        return;
    }
    let _ = killpg(server, Signal::SIGKILL);
    let _ = kill(server, Signal::SIGKILL);
    let _ = waitpid(server, None);
    // The supervisor adopts orphans, so having no children means having no descendants.
    let mut fruitless = 0;
    while fruitless < GIVE_UP_AFTER {
        match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
            Err(Errno::ECHILD) => return,
            Ok(WaitStatus::StillAlive) => {
                let mut has_killed = false;
                for process in platform::descendants() {
                    has_killed |= kill(Pid::from_raw(process.pid), Signal::SIGKILL).is_ok();
                }
                if !has_killed {
                    fruitless += 1;
                }
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
            _ => {}
        }
    }
}
