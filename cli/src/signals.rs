//! The signals that ask a command to stop.

use bogie_harness::Error;
use tokio::signal::unix::{SignalKind, signal};

/// Returns a future that completes at Ctrl-C or `kill`. Both signals are caught from this call on, even
/// before the future is polled.
pub fn shutdown_signal() -> Result<impl Future<Output = ()>, Error> {
    let listen = |kind| signal(kind).map_err(|error| Error::Failed(format!("cannot catch signals: {error}")));
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut terminate = listen(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
