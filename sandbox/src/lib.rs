//! A policy in, a confined process out.
//!
//! Each [`Sandbox`] re-executes the current program once, and so makes two processes:
//!
//! ```text
//! host ── supervisor      unconfined; kills everything below it when the host hangs up
//!           └─ server     confined once; runs commands and file operations on request
//!                └─ commands
//! ```
//!
//! Commands inherit their confinement, so starting one costs little more than it does outside, and
//! file operations meet the same kernel rules as commands do.
//!
//! `host` is the caller's side, `inside` is the supervisor and the server, and `wire` is what they say
//! to each other. `plan` turns a [`Policy`] into paths, which `linux` hands to the kernel.

mod environment;
mod error;
mod host;
mod inside;
mod mirrors;
mod mode;
mod overlay;
mod plan;
mod policy;
mod scratch;
mod secrets;
mod wire;

#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(not(target_os = "linux"), path = "unsupported.rs")]
mod platform;

pub use error::Error;
pub use host::{Child, Sandbox, Supervisor};
pub use mode::Mode;
pub use overlay::{Overlay, OverlayHandle, OverlayLayers};
pub use policy::Policy;

/// Must be the first call in `main`, before any thread starts.
///
/// It never returns in a process that [`Sandbox::start`] re-executed, and does nothing in any other.
pub fn init() {
    match std::env::args_os().next() {
        Some(name) if name == wire::SUPERVISOR_ARG0 => inside::supervise(),
        Some(name) if name == wire::MOUNTER_ARG0 => inside::mount_overlay(),
        _ => {}
    }
}
