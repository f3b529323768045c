//! The host's end of a socket to the server.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::Interest;
use tokio::net::UnixStream;

use crate::wire::{self, ReceiveBuffer};

#[derive(Debug)]
pub(super) struct Channel {
    socket: UnixStream,
    received: Mutex<ReceiveBuffer>,
}

impl Channel {
    /// A new channel, and the socket at its other end.
    pub(super) fn pair() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        Ok((Self { socket: UnixStream::from_std(ours)?, received: Mutex::default() }, theirs.into()))
    }

    pub(super) async fn send(&self, message: &impl Serialize, content: &[u8]) -> io::Result<()> {
        for mut rest in [&wire::encode(message)?, content] {
            while !rest.is_empty() {
                let sent = self.write(|socket| Ok(rustix::io::write(socket, rest)?)).await?;
                rest = &rest[sent..];
            }
        }
        Ok(())
    }

    /// Sends descriptors along with a single byte, so that concurrent senders cannot interleave.
    pub(super) async fn send_fds(&self, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        self.write(|socket| wire::send(socket, &[0], fds)).await
    }

    /// Sends a short message that needs no answer. Failure is harmless: if the server has gone, so have the
    /// processes that the message is about.
    pub(super) fn send_message(&self, message: &impl Serialize) {
        if let Err(error) = wire::send_message(&self.socket, message, &[]) {
            tracing::debug!(%error, "cannot send a message to the sandbox");
        }
    }

    /// Waits for the next message. Cancel-safe: a partial message stays in the buffer.
    pub(super) async fn receive<T: DeserializeOwned>(&self) -> io::Result<T> {
        loop {
            if let Some(message) = self.received().take()? {
                return Ok(message);
            }
            self.socket
                .async_io(Interest::READABLE, || self.received().fill(&self.socket))
                .await
                .map_err(explain_hang_up)?;
        }
    }

    pub(super) fn try_receive<T: DeserializeOwned>(&self) -> io::Result<Option<T>> {
        let mut received = self.received();
        while received.fill(&self.socket).is_ok() {}
        received.take()
    }

    pub(super) fn take_fds(&self) -> Vec<OwnedFd> {
        std::mem::take(&mut self.received().fds)
    }

    pub(super) fn hang_up(&self) {
        if let Err(error) = rustix::net::shutdown(&self.socket, rustix::net::Shutdown::Both) {
            tracing::debug!(%error, "cannot hang up on the sandbox");
        }
    }

    /// Tries `operation` before waiting, because waiting to hear that a new socket is writable costs a turn
    /// of the runtime.
    async fn write<T>(&self, operation: impl Fn(&UnixStream) -> io::Result<T>) -> io::Result<T> {
        match operation(&self.socket) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                self.socket.async_io(Interest::WRITABLE, || operation(&self.socket)).await
            }
            result => result,
        }
        .map_err(explain_hang_up)
    }

    fn received(&self) -> MutexGuard<'_, ReceiveBuffer> {
        self.received.lock()
    }
}

fn explain_hang_up(error: io::Error) -> io::Error {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    match error.kind() {
        BrokenPipe | ConnectionReset | UnexpectedEof => io::Error::new(BrokenPipe, "the sandbox has ended"),
        _ => error,
    }
}
