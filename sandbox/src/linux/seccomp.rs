//! A seccomp filter that refuses the system calls that get round namespaces and Landlock.

use std::collections::BTreeMap;
use std::io;

use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

/// The bits of a socket's type that are not flags.
const TYPE_MASK: u64 = 0xf;

/// The sockets that commands may create.
pub(super) enum Sockets {
    /// Any family that a network namespace confines.
    Any,
    /// Only the kinds that this kernel's Landlock can restrict.
    Only { unix: bool, tcp: bool },
}

/// For each call, the cases in which it is refused. No cases means always.
type Rules = BTreeMap<libc::c_long, Vec<SeccompRule>>;

pub(super) fn apply(sockets: &Sockets) -> io::Result<()> {
    let program = rules(sockets).and_then(compile).map_err(io::Error::other)?;
    seccompiler::apply_filter(&program).map_err(io::Error::other)
}

fn rules(sockets: &Sockets) -> Result<Rules, BackendError> {
    // io_uring makes calls that no filter sees. The kernel's keyrings hold the user's tickets.
    let always = [libc::SYS_io_uring_setup, libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key];
    let mut rules: Rules = always.into_iter().map(|call| (call, Vec::new())).collect();
    // These requests type into a terminal that was handed in as a standard stream.
    let typing = [libc::TIOCSTI, libc::TIOCLINUX].map(|request| when(&[(1, Eq, request as libc::c_int)]));
    rules.insert(libc::SYS_ioctl, typing.into_iter().collect::<Result<_, _>>()?);

    let (unix, inet) = match *sockets {
        Sockets::Any => (true, true),
        Sockets::Only { unix, tcp } => (unix, tcp),
    };
    let mut families = vec![libc::AF_NETLINK];
    if unix {
        families.push(libc::AF_UNIX);
    }
    if inet {
        families.extend([libc::AF_INET, libc::AF_INET6]);
    }
    let mut socket = vec![when(&families.iter().map(|family| (0, Ne, *family)).collect::<Vec<_>>())?];
    if let Sockets::Only { .. } = sockets {
        // Listing interfaces is harmless, but other netlink protocols talk to outside processes.
        socket.push(when(&[(0, Eq, libc::AF_NETLINK), (2, Ne, libc::NETLINK_ROUTE)])?);
        for family in [libc::AF_INET, libc::AF_INET6] {
            for kind in [libc::SOCK_DGRAM, libc::SOCK_RAW, libc::SOCK_SEQPACKET, libc::SOCK_DCCP] {
                socket.push(when(&[(0, Eq, family), (1, MaskedEq(TYPE_MASK), kind)])?);
            }
            socket.push(when(&[(0, Eq, family), (2, Ne, 0), (2, Ne, libc::IPPROTO_TCP)])?);
        }
        // TCP Fast Open connects without the call that Landlock watches.
        for (call, flags) in [(libc::SYS_sendto, 3), (libc::SYS_sendmsg, 2), (libc::SYS_sendmmsg, 3)] {
            let fast_open = (flags, MaskedEq(libc::MSG_FASTOPEN as u64), libc::MSG_FASTOPEN);
            rules.insert(call, vec![when(&[fast_open])?]);
        }
    }
    if !unix {
        // Either socket of a datagram pair can still send to any path. A raw Unix socket is a datagram
        // socket.
        let pairs = [libc::SOCK_DGRAM, libc::SOCK_RAW].map(|kind| when(&[(1, MaskedEq(TYPE_MASK), kind)]));
        rules.insert(libc::SYS_socketpair, pairs.into_iter().collect::<Result<_, _>>()?);
    }
    rules.insert(libc::SYS_socket, socket);
    Ok(rules)
}

/// A case that applies when each numbered argument compares as given.
fn when(conditions: &[(u8, SeccompCmpOp, libc::c_int)]) -> Result<SeccompRule, BackendError> {
    let conditions = conditions.iter().map(|(argument, operator, value)| {
        SeccompCondition::new(
            *argument,
            SeccompCmpArgLen::Dword,
            operator.clone(),
            value.cast_unsigned().into(),
        )
    });
    SeccompRule::new(conditions.collect::<Result<_, _>>()?)
}

fn compile(mut rules: Rules) -> Result<BpfProgram, BackendError> {
    if cfg!(target_arch = "x86_64") {
        // The x32 interface passes the check of the architecture, with other numbers for the same calls.
        const X32: libc::c_long = 0x4000_0000;
        for (call, cases) in rules.clone() {
            let number = match call {
                libc::SYS_ioctl => 514,
                libc::SYS_sendmsg => 518,
                libc::SYS_sendmmsg => 538,
                same => same,
            };
            rules.insert(X32 | number, cases);
        }
    }
    let refuse = SeccompAction::Errno(libc::EACCES.cast_unsigned());
    SeccompFilter::new(rules, SeccompAction::Allow, refuse, std::env::consts::ARCH.try_into()?)?.try_into()
}
