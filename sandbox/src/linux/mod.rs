//! Confinement on Linux.

mod caches;
mod landlock;
mod mounts;
mod namespaces;
mod overlay;
mod processes;
mod repair;
mod seccomp;
mod short_path;
mod sockets;
#[expect(unsafe_code, reason = "system calls that no crate wraps")]
mod sys;
mod tree;

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};

use caps::{CapSet, Capability};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use rustix::net::RecvFlags;

pub(crate) use overlay::{join as join_overlay, mount as mount_overlay};
pub(crate) use processes::{descendants, proportional_bytes};
pub(crate) use repair::MountRepairer;
pub(crate) use sys::close_inherited;

use self::landlock::LandlockAbi;
use crate::error::ErrorContext;
use crate::host::AllowedHosts;
use crate::inside::{Confinement, export};
use crate::plan::{Access, AccessPlan};
use crate::wire::StartupReply;
use crate::{Mode, Policy};

pub(crate) const RECEIVE: RecvFlags = RecvFlags::CMSG_CLOEXEC;

/// What root needs to work on files that belong to others. None of them overrides a mount or Landlock.
const FILE_CAPABILITIES: [Capability; 3] =
    [Capability::CAP_DAC_OVERRIDE, Capability::CAP_FOWNER, Capability::CAP_CHOWN];

/// A path to this program that works even if its file is hidden, or has been replaced since it started.
pub(crate) fn own_executable() -> io::Result<PathBuf> {
    Ok("/proc/self/exe".into())
}

/// Sets up the supervisor, before it forks the server.
pub(crate) fn prepare(mode: Mode) -> Result<(), StartupReply> {
    let _ = prctl::set_name(c"bogie-keeper");
    prctl::set_child_subreaper(true).during("adopting orphans")?;
    if mode != Mode::Off && LandlockAbi::probe().is_none() {
        return Err(StartupReply::Unavailable(
            "this system has no Landlock (Linux 5.19 or later is needed)".into(),
        ));
    }
    if mode == Mode::Namespaces {
        namespaces::prepare().map_err(unavailable)?;
    }
    Ok(())
}

/// Confines the calling process and all that it will start.
pub(crate) fn confine(mode: Mode, policy: &Policy, plan: &AccessPlan) -> Result<Confinement, StartupReply> {
    let kernel = LandlockAbi::probe().ok_or_else(|| io::Error::other("Landlock has gone"))?;
    let mut confinement = match mode {
        Mode::Namespaces => with_namespaces(kernel, policy, plan)?,
        _ => without_namespaces(kernel, policy, plan)?,
    };
    if !kernel.allows_moves() {
        let gap =
            "before Linux 5.19 no file can be moved to another folder, so Cargo, npm and many others fail";
        confinement.gaps.insert(0, gap.into());
    }
    drop_capabilities().map_err(io::Error::other).during("dropping capabilities")?;
    Ok(confinement)
}

/// The last step before serving, in every mode.
pub(crate) fn become_server() -> io::Result<()> {
    let _ = prctl::set_name(c"bogie-sandbox");
    prctl::set_child_subreaper(true)?;
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    // Commands run as the same user, and could otherwise trace the server or take its sockets.
    Ok(prctl::set_dumpable(false)?)
}

/// Tidies what the sandbox leaves behind. The supervisor calls it when no command is left.
pub(crate) fn clean_up(policy: &Policy) {
    caches::remove_overlay_work(policy);
    caches::separate_downloads(policy);
    short_path::unlink_temporary(policy);
}

fn with_namespaces(
    kernel: LandlockAbi,
    policy: &Policy,
    plan: &AccessPlan,
) -> Result<Confinement, StartupReply> {
    let mut gaps = Vec::new();
    let mut sockets = Vec::new();
    if !kernel.guards_unix_sockets() {
        sockets = sockets::bound();
        gaps.push("outside Unix sockets that appear after the start can be reached".into());
    }
    let proc = namespaces::enter(policy).map_err(unavailable)?;
    let tree::Writable { all: writable, private: private_folders } =
        tree::build(policy, plan, proc, &sockets)?;
    let hosts = AllowedHosts::new(&policy.allow_hosts).map_err(io::Error::other)?;
    // The forwarded ports are bound first, so that the proxy cannot take one of their numbers.
    let forward = |address| TcpListener::bind(address).during(format_args!("forwarding {address}"));
    let mut listeners = hosts.forwarded().into_keys().map(forward).collect::<io::Result<Vec<_>>>()?;
    listeners.insert(0, listen()?);
    export_private_names(&hosts);
    landlock::limit_writes(&writable).during("applying Landlock")?;
    seccomp::apply(&seccomp::Sockets::Any).during("applying seccomp")?;
    let mounts = std::fs::File::open("/proc/self/ns/mnt").during("opening the mount namespace")?;
    Ok(Confinement { listeners, private_folders, mounts: Some(mounts.into()), gaps })
}

fn without_namespaces(kernel: LandlockAbi, policy: &Policy, plan: &AccessPlan) -> io::Result<Confinement> {
    let online = !policy.allow_hosts.is_empty();
    let listener = (online && kernel.guards_ports()).then(listen).transpose()?;
    let port = listener.as_ref().map(TcpListener::local_addr).transpose()?.map(|address| address.port());
    export_temporary(&short_path::link_temporary(policy));
    for cache in &plan.caches {
        caches::redirect(cache, policy, plan)?;
    }
    let local_ports = policy.allow_local_ports && kernel.guards_ports();
    if local_ports {
        export_private_names(&AllowedHosts::new(&policy.allow_hosts).map_err(io::Error::other)?);
    }
    landlock::limit_everything(plan, port, local_ports).during("applying Landlock")?;
    let sockets =
        seccomp::Sockets::Only { unix: kernel.guards_unix_sockets(), tcp: port.is_some() || local_ports };
    seccomp::apply(&sockets).during("applying seccomp")?;

    let is_exposed = |path: &&Path| plan.paths(Access::Write).any(|root| path.starts_with(root));
    let exposed: Vec<_> =
        plan.paths(Access::Hidden).filter(is_exposed).take(5).map(|path| path.to_string_lossy()).collect();
    let exposed_gap =
        format!("commands can read hidden paths in writable folders, such as {}", exposed.join(", "));
    let gaps = [
        (
            plan.paths(Access::Protected).next().is_some(),
            "commands can change .bogie and `--protect` paths, and .git/hooks and .git/config until they are put back",
        ),
        (!exposed.is_empty(), exposed_gap.as_str()),
        (true, "outside processes and the names of hidden files are visible"),
        (true, "the modes, owners and times of outside files can be changed"),
        (true, "there is no private localhost or /tmp"),
        (!kernel.guards_signals(), "outside processes can be signalled"),
        (!kernel.guards_truncation(), "outside files can be truncated"),
        (
            local_ports,
            "`--allow-local-ports` opens TCP ports from 1024 up on every address, since Landlock judges ports and not \
             addresses: commands can reach your own local servers and outside hosts on them, and be reached from outside",
        ),
        (policy.allow_local_ports && !local_ports, "`--allow-local-ports` has no effect before Linux 6.7"),
        (
            port.is_some() && !local_ports,
            "commands can accept connections, and reach any address on the proxy's port number",
        ),
        (online && port.is_none(), "`--allow-host` has no effect before Linux 6.7"),
    ];
    let gaps = gaps.into_iter().filter(|(open, _)| *open).map(|(_, gap)| gap.to_owned()).collect();
    Ok(Confinement { listeners: Vec::from_iter(listener), gaps, ..Confinement::default() })
}

fn export_temporary(folder: &Path) {
    export("TMPDIR", folder);
    // Chromium does not start, even headless, unless it can write its profile.
    export("CHROME_CONFIG_HOME", folder);
}

/// Makes clients reach the servers that commands start directly, and not through the proxy.
fn export_private_names(hosts: &AllowedHosts) {
    for name in ["NO_PROXY", "no_proxy"] {
        export(name, hosts.private_names());
    }
}

fn listen() -> io::Result<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).during("opening the proxy's port")
}

/// Drops every capability but root's over files. With `no_new_privs` set, no later program can regain one.
fn drop_capabilities() -> Result<(), caps::errors::CapsError> {
    let mut kept = caps::read(None, CapSet::Permitted)?;
    let is_root = nix::unistd::geteuid().is_root();
    kept.retain(|capability| is_root && FILE_CAPABILITIES.contains(capability));
    caps::clear(None, CapSet::Inheritable)?;
    caps::set(None, CapSet::Effective, &kept)?;
    caps::set(None, CapSet::Permitted, &kept)
}

fn unavailable(error: io::Error) -> StartupReply {
    StartupReply::Unavailable(error.to_string())
}
