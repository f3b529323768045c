//! The two processes of a sandbox: the supervisor and the server. Neither ever starts a thread.

mod files;
mod git_guard;
mod git_snapshot;
mod mounter;
mod server;
mod supervisor;
mod watchdog;

use std::ffi::OsStr;
use std::io;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

pub(crate) use mounter::mount_overlay;
pub(crate) use supervisor::supervise;

use crate::wire::StartupReply;

/// What confining the server produced.
#[derive(Default)]
pub(crate) struct Confinement {
    /// The sockets on which commands reach the proxy, and then each forwarded port.
    pub listeners: Vec<TcpListener>,
    /// Writable folders of the sandbox's own, which may be mounted where the plan hides the host's.
    pub private_folders: Vec<PathBuf>,
    /// The mount namespace, for the supervisor to repair.
    pub mounts: Option<OwnedFd>,
    /// What could not be enforced, in words for the user.
    pub gaps: Vec<String>,
}

/// One entry of the process table.
pub(crate) struct Process {
    pub pid: i32,
    pub group: i32,
    pub name: String,
    pub threads: u64,
    pub resident_bytes: u64,
}

impl From<io::Error> for StartupReply {
    fn from(error: io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

/// Adds options to a variable that holds a command line, such as `MAVEN_OPTS`.
pub(crate) fn export_options(name: &str, options: &str) {
    let earlier = std::env::var(name).unwrap_or_default();
    export(name, format!("{earlier} {options}").trim_start());
}

/// Sets a variable for every command to come.
///
/// Commands inherit the server's own environment, which lets `std` use `posix_spawn` for them.
#[expect(unsafe_code, reason = "std has no safe way to change the environment")]
pub(crate) fn export(name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) {
    let name = name.as_ref();
    // `set_var` panics on a name that is empty or holds `=`, although such a name can be inherited.
    if !name.is_empty() && !name.as_encoded_bytes().contains(&b'=') {
        // SAFETY: only the supervisor and the server get here, and each has a single thread.
        unsafe { std::env::set_var(name, value) }
    }
}
