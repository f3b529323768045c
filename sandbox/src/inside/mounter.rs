//! The process that mounts an overlay, hands it to the host and exits.

use std::io;
use std::os::fd::AsFd;

use crate::platform;
use crate::wire::{self, ReceiveBuffer};

/// Serves one request on standard input. The reply is the cause of a failure, or else comes with descriptors.
pub(crate) fn mount_overlay() -> ! {
    let socket = io::stdin();
    let mount = || {
        let mut received = ReceiveBuffer::default();
        loop {
            match received.take()? {
                Some(layers) => return platform::mount_overlay(&layers),
                None => received.fill(&socket)?,
            }
        }
    };
    let (failure, descriptors) = match mount() {
        Ok(descriptors) => (None, descriptors),
        Err(error) => (Some(error.to_string()), Vec::new()),
    };
    let sent = wire::send_message(&socket, &failure, &Vec::from_iter(descriptors.iter().map(AsFd::as_fd)));
    std::process::exit(sent.is_err().into())
}
