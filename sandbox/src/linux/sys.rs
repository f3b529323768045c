//! System calls that no crate wraps.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use nix::errno::Errno;
use rustix::mount::MountAttrFlags;
use rustix::net::{AddressFamily, SocketType, socket};

/// Closes every descriptor but the standard three. Only for a process that has just started.
pub(crate) fn close_inherited() {
    // SAFETY: nothing in this process owns a descriptor yet. Every kernel with Landlock has the call.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
}

/// The version of the kernel's Landlock interface, or a negative number if it has none.
pub(super) fn landlock_version() -> libc::c_long {
    const LANDLOCK_CREATE_RULESET_VERSION: u32 = 1;
    // SAFETY: with this flag the call takes no buffer and creates nothing.
    unsafe {
        libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, LANDLOCK_CREATE_RULESET_VERSION)
    }
}

/// Sets attributes on a mount, and on those below it if `recursive`.
pub(super) fn restrict_mount(
    mount: impl AsFd,
    attributes: MountAttrFlags,
    recursive: bool,
) -> io::Result<()> {
    // `struct mount_attr`: what to set, what to clear, propagation, user namespace.
    let request: [u64; 4] = [attributes.bits().into(), 0, 0, 0];
    let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    let fd = mount.as_fd().as_raw_fd();
    let size = size_of_val(&request);
    // SAFETY: the path is a C string, and the request is as large as is claimed.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), flags, &request, size)
    })?;
    Ok(())
}

pub(super) fn raise_loopback() -> io::Result<()> {
    let socket = socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as libc::c_short },
    };
    request.ifr_name[..2].copy_from_slice(&[b'l' as libc::c_char, b'o' as libc::c_char]);
    // SAFETY: this request takes an `ifreq`, of which it reads the name and the flags.
    Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) })?;
    Ok(())
}
