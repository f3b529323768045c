//! Systems other than Linux, where only [`Mode::Off`] is offered.

use std::io;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;

use rustix::net::RecvFlags;

use crate::inside::{Confinement, Process};
use crate::plan::AccessPlan;
use crate::wire::StartupReply;
use crate::{Mode, Policy};

pub(crate) const RECEIVE: RecvFlags = RecvFlags::empty();

pub(crate) struct MountRepairer;

impl MountRepairer {
    pub(crate) fn new(_: &AccessPlan) -> Self {
        Self
    }

    pub(crate) fn run(&mut self, _: BorrowedFd<'_>) {}
}

pub(crate) fn own_executable() -> io::Result<PathBuf> {
    std::env::current_exe()
}

pub(crate) fn close_inherited() {}

pub(crate) fn mount_overlay(_: &crate::OverlayLayers) -> io::Result<Vec<std::os::fd::OwnedFd>> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(crate) fn join_overlay(_: &crate::OverlayHandle) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(crate) fn clean_up(_: &Policy) {}

pub(crate) fn prepare(mode: Mode) -> Result<(), StartupReply> {
    if mode == Mode::Off { Ok(()) } else { Err(unavailable()) }
}

pub(crate) fn confine(_: Mode, _: &Policy, _: &AccessPlan) -> Result<Confinement, StartupReply> {
    Err(unavailable())
}

pub(crate) fn become_server() -> io::Result<()> {
    Ok(())
}

pub(crate) fn descendants() -> Vec<Process> {
    Vec::new()
}

pub(crate) fn proportional_bytes(process: &Process) -> u64 {
    process.resident_bytes
}

fn unavailable() -> StartupReply {
    StartupReply::Unavailable("the sandbox needs Linux".into())
}
