//! The signals that ask a command to stop.

use bogie_harness::Error;
use tokio::signal::unix::{SignalKind, signal};

/// Ends at Ctrl-C or `kill`. Both are caught from this call on.
pub fn interrupt() -> Result<impl Future<Output = ()>, Error> {
    let listen = |kind| signal(kind).map_err(|error| Error::Failed(format!("cannot catch signals: {error}")));
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
