//! What the host and the server say to each other: lines of JSON on Unix sockets.
//!
//! The control socket carries one [`StartupRequest`], one [`StartupReply`], and from then on notices towards the
//! host and descriptors towards the server. Each request has a socket of its own, sent over the
//! control socket, so requests need no ids and hanging up cancels one.

use std::ffi::OsString;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

use rustix::io::{FdFlags, fcntl_setfd, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, recvmsg,
    sendmsg,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Mode, Policy, platform};

/// The `argv[0]` by which a re-executed program knows that it is a supervisor.
pub(crate) const SUPERVISOR_ARG0: &str = "bogie-sandbox-keeper";
/// The same for the process that mounts an overlay.
pub(crate) const MOUNTER_ARG0: &str = "bogie-sandbox-mounter";

/// Why the server refuses a file operation. `Sandbox::explain` looks for these words in an error.
pub(crate) const HIDDEN: &str = "the sandbox hides this path";
pub(crate) const PROTECTED: &str = "the sandbox protects this path";

/// The most listening sockets that one startup reply can carry, besides the proxy's.
pub(crate) const MAX_FORWARDED: usize = 32;
const MAX_FDS: usize = 1 + MAX_FORWARDED;

/// The host's first message, which tells the supervisor what to start.
#[derive(Serialize, Deserialize)]
pub(crate) struct StartupRequest {
    pub policy: Policy,
    pub mode: Mode,
    pub environment: Vec<(OsString, OsString)>,
}

/// Whether the sandbox started.
#[derive(Serialize, Deserialize)]
pub(crate) enum StartupReply {
    /// Comes with the listening sockets that commands can reach: the proxy's, then the forwarded ports.
    Ready {
        gaps: Vec<String>,
        hidden_folders: HiddenFolders,
    },
    /// The system does not offer this mode, though it may offer a weaker one.
    Unavailable(String),
    Failed(String),
}

/// Enough of the access plan for the host to tell a hidden file from a missing one.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct HiddenFolders {
    pub hidden: Vec<String>,
    /// The paths in them that are open.
    pub open: Vec<String>,
}

/// What the server tells the supervisor. Each but the first is answered with a list of notices.
#[derive(Serialize, Deserialize)]
pub(crate) enum ServerEvent {
    /// Comes with the mount namespace.
    Confined,
    /// A command is about to start, and no other runs.
    Busy,
    /// A command has ended or some time has passed, and others still run.
    StillBusy,
    /// The last command has ended.
    Idle,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// Starts a command. `stdio` says which of the standard streams were sent along.
    Spawn {
        command: Invocation,
        stdio: [bool; 3],
    },
    Open(PathBuf),
    /// Writes a file. Its `length` bytes of content follow the message's line.
    Write {
        path: PathBuf,
        length: usize,
    },
    Remove(PathBuf),
    Rename(PathBuf, PathBuf),
    HasJobs,
}

/// A command to start.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Invocation {
    /// If `None`, the host's executable runs.
    pub program: Option<String>,
    pub args: Vec<String>,
    /// Variables to add to the sandbox's own.
    pub env: Vec<(String, String)>,
    /// The working directory: absolute, or relative to the workspace.
    pub folder: PathBuf,
    /// See `Sandbox::spawn_service`.
    pub is_service: bool,
}

/// What the host may ask of a process group after [`Request::Spawn`]. Hanging up kills the group.
#[derive(Serialize, Deserialize)]
pub(crate) enum GroupAction {
    Terminate,
    Kill,
    Detach,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    /// A file operation succeeded. In answer to [`Request::Open`], the file's descriptor comes along.
    Done,
    Failed(WireError),
    Started(u32),
    Exited {
        code: i32,
        /// If no process is left in the sandbox, how many commands it has been asked to start.
        empty_after: Option<u64>,
    },
    /// The last process of the group has ended.
    GroupEnded,
    HasJobs(bool),
}

/// An [`io::Error`] in transit.
#[derive(Serialize, Deserialize)]
pub(crate) enum WireError {
    Os(i32),
    Denied(String),
    Other(String),
}

impl From<io::Error> for WireError {
    fn from(error: io::Error) -> Self {
        match (error.raw_os_error(), error.kind()) {
            (Some(code), _) => Self::Os(code),
            (None, io::ErrorKind::PermissionDenied) => Self::Denied(error.to_string()),
            (None, _) => Self::Other(error.to_string()),
        }
    }
}

impl From<WireError> for io::Error {
    fn from(failure: WireError) -> Self {
        match failure {
            WireError::Os(code) => Self::from_raw_os_error(code),
            WireError::Denied(text) => Self::new(io::ErrorKind::PermissionDenied, text),
            WireError::Other(text) => Self::other(text),
        }
    }
}

pub(crate) fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

/// Sends a short message without waiting.
pub(crate) fn send_message(
    socket: impl AsFd,
    message: &impl Serialize,
    fds: &[BorrowedFd<'_>],
) -> io::Result<()> {
    send(socket, &encode(message)?, fds)
}

/// Sends a few bytes, and descriptors with them, without waiting.
pub(crate) fn send(socket: impl AsFd, bytes: &[u8], fds: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    if !fds.is_empty() {
        ancillary.push(SendAncillaryMessage::ScmRights(fds));
    }
    let sent = sendmsg(socket, &[IoSlice::new(bytes)], &mut ancillary, SendFlags::DONTWAIT)?;
    if sent == bytes.len() { Ok(()) } else { Err(io::ErrorKind::WriteZero.into()) }
}

/// What has arrived on a socket and has not been used yet.
#[derive(Debug, Default)]
pub(crate) struct ReceiveBuffer {
    pub bytes: Vec<u8>,
    pub fds: Vec<OwnedFd>,
}

impl ReceiveBuffer {
    /// Reads once. The end of the stream is an error.
    pub(crate) fn fill(&mut self, socket: impl AsFd) -> io::Result<()> {
        let mut buffer = [0; 16 << 10];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        let received = retry_on_intr(|| {
            recvmsg(&socket, &mut [IoSliceMut::new(&mut buffer)], &mut ancillary, platform::RECEIVE)
        })?;
        for message in ancillary.drain() {
            if let RecvAncillaryMessage::ScmRights(fds) = message {
                for fd in fds {
                    // Not every system can set close-on-exec as part of receiving.
                    fcntl_setfd(&fd, FdFlags::CLOEXEC)?;
                    self.fds.push(fd);
                }
            }
        }
        if received.bytes == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.bytes.extend_from_slice(&buffer[..received.bytes]);
        Ok(())
    }

    /// Waits on a blocking socket for the next message.
    pub(crate) fn receive<T: DeserializeOwned>(&mut self, socket: impl AsFd) -> io::Result<T> {
        loop {
            match self.take()? {
                Some(message) => return Ok(message),
                None => self.fill(&socket)?,
            }
        }
    }

    /// Takes the next message, if all of it is here.
    pub(crate) fn take<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let Some(end) = self.bytes.iter().position(|byte| *byte == b'\n') else { return Ok(None) };
        let message = serde_json::from_slice(&self.bytes[..end]);
        self.bytes.drain(..=end);
        Ok(Some(message?))
    }
}
