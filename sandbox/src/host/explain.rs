//! Recognises a denial in the output of a failed command.

use std::path::{Component, Path, PathBuf};

use crate::wire::{HIDDEN, HiddenFolders, PROTECTED};
use crate::{Mode, Policy, plan};

const HIDDEN_HINT: &str = "The sandbox hides credentials, the home folder apart from toolchains, Bogie's data and \
    `sandbox.hide` paths; the user can open a path of the first two kinds with `--allow-read PATH`.";
const PORTS_HINT: &str = "This may be the sandbox: it blocks the network, localhost included; the user can let commands \
    bind and connect to TCP ports from 1024 up with `--allow-local-ports`, or open a host to programs that honour \
    HTTPS_PROXY with `--allow-host HOST`.";
const CHROMIUM_HINT: &str = "Chromium cannot start its own sandbox inside this one; pass it `--no-sandbox`. It stays confined by this one.";
const UNIX_SOCKET_HINT: &str = "The sandbox blocks outside Unix sockets, and on an older kernel without namespaces a \
    command's own too. Use `chromium-headless-shell` in place of Chromium, as Playwright does; the user can run \
    `bogie doctor` to learn how to get namespaces.";

pub(super) const READ_ONLY: &[&str] = &["read-only file system", "erofs", "readonly database"];
const BUSY: &[&str] = &["resource busy", "ebusy"];
pub(super) const DENIED: &[&str] = &["permission denied", "eacces"];
pub(super) const MISSING: &[&str] = &["no such file", "enoent", "not found", "cannot find", "does not exist"];
/// Words that show a denial to be about a socket.
const SOCKET_WORDS: &[&str] =
    &["bind", "bindexception", "connect", "listen", "socket", "socketexception", "tcplistener"];
/// Signs that it is a Unix socket, in the errors of Python, Chromium, Node and Go.
const UNIX_SOCKET: &[&str] = &["af_unix", "process_singleton", ".pipe'", "dial unix", "listen unix"];
const PRIVILEGE: &[&str] = &["operation not permitted", "eperm", "no new privileges"];
pub(super) const REFUSED: &[&str] =
    &["connection refused", "econnrefused", "couldn't connect to server", "could not connect to server"];
pub(super) const NETWORK: &[&str] = &[
    "network is unreachable",
    "enetunreach",
    "could not resolve host",
    "couldn't resolve host",
    "failure in name resolution",
    "name or service not known",
    "eai_again",
    "address family not supported",
    "eafnosupport",
    "tunnel failed",
    "tunnel connection failed",
    "tunnel error",
    "403 from proxy",
    "the network was disabled",
    "network connectivity is disabled",
];

pub(super) fn explain(policy: &Policy, mode: Mode, folders: &HiddenFolders, output: &str) -> Option<String> {
    if mode == Mode::Off {
        return None;
    }
    let mut failures = output.lines().filter(|line| {
        let line = line.to_lowercase();
        // A write outside the workspace is denied in the same words, and reading would not help it.
        let reads = || !["creat", "touch", "writ", "mkdir", "remov"].iter().any(|verb| line.contains(verb));
        MISSING.iter().chain(DENIED).any(|sign| line.contains(sign)) && reads()
    });
    let names_hidden_path = failures.any(|line| paths_in(line, policy).any(|path| folders.hides(&path)));
    let output = output.to_lowercase();
    let shows = |signs: &[&str]| signs.iter().any(|sign| output.contains(sign));
    let blocks_ports = mode == Mode::Landlock && !policy.allow_local_ports;
    let is_about_socket =
        || output.split(|c: char| !c.is_alphanumeric()).any(|word| SOCKET_WORDS.contains(&word));
    let writes = if policy.write {
        "only the workspace and $TMPDIR are writable, apart from .bogie, Git's hooks and configuration, \
         and `--protect` paths; the user can open another path with `--allow-write PATH`"
    } else {
        "this role may write only to $TMPDIR; the user can choose another `--role`, or open a path with \
         `--allow-write PATH`"
    };
    Some(if shows(&[HIDDEN]) && shows(&["cannot write"]) {
        "The sandbox hides this path, so it cannot be written either. Scratch files go in $TMPDIR; the user can open \
         a path in the home folder with `--allow-write PATH`."
            .into()
    } else if shows(&[HIDDEN]) || names_hidden_path {
        HIDDEN_HINT.into()
    } else if shows(&["no usable sandbox!"]) {
        CHROMIUM_HINT.into()
    } else if shows(&[PROTECTED]) {
        "The sandbox keeps .bogie, Git's hooks and configuration, and `--protect` paths as they are; the user \
         can leave out a `--protect`, or lift the rest with `--sandbox off`."
            .into()
    } else if shows(NETWORK) {
        match mode {
            Mode::Landlock => {
                "The sandbox blocks the network; the user can open a host with `--allow-host HOST`, or lift \
                 the block with `--sandbox off`."
            }
            _ => {
                "The sandbox blocks the network, apart from its own localhost; the user can open a host to \
                 programs that honour HTTPS_PROXY with `--allow-host HOST`."
            }
        }
        .into()
    } else if shows(READ_ONLY) || (shows(BUSY) && mode == Mode::Namespaces) {
        format!("The sandbox refused a write: {writes}.")
    } else if mode == Mode::Landlock && shows(DENIED) && shows(UNIX_SOCKET) {
        UNIX_SOCKET_HINT.into()
    } else if blocks_ports && (shows(REFUSED) || (shows(DENIED) && is_about_socket())) {
        PORTS_HINT.into()
    } else if shows(DENIED) {
        let ports = if blocks_ports { " It blocks TCP ports without `--allow-local-ports`." } else { "" };
        format!(
            "This may be the sandbox: {writes}. It hides credentials and the home folder without \
             `--allow-read PATH`, and outside sockets.{ports}"
        )
    } else if shows(PRIVILEGE) {
        "This may be the sandbox: it grants no privileges and no control of outside processes; the user can \
         lift that with `--sandbox off`."
            .into()
    } else if shows(REFUSED) && mode == Mode::Namespaces {
        "If that server runs outside the sandbox, which has a localhost of its own, the user can open its \
         port with `--allow-host localhost:PORT`."
            .into()
    } else {
        return None;
    })
}

/// The words of a line that may be paths outside the workspace, made absolute.
pub(super) fn paths_in(line: &str, policy: &Policy) -> impl Iterator<Item = PathBuf> {
    let words = line.split(|c: char| c.is_whitespace() || "'\"`‘’:,()[]".contains(c));
    words.filter(|word| ["/", "../", "~/"].iter().any(|start| word.starts_with(start))).map(|word| {
        let mut path = PathBuf::new();
        for part in plan::absolute(word.as_ref(), &policy.workspace).components() {
            match part {
                Component::ParentDir => drop(path.pop()),
                part => path.push(part),
            }
        }
        path
    })
}

impl HiddenFolders {
    pub(super) fn hides(&self, path: &Path) -> bool {
        let deepest =
            |all: &[String]| all.iter().filter(|above| path.starts_with(above)).map(String::len).max();
        deepest(&self.hidden) > deepest(&self.open)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hint(mode: Mode, output: &str) -> Option<String> {
        let folders = HiddenFolders { hidden: vec!["/h".into()], open: vec!["/h/work".into()] };
        explain(&Policy::new("/h/work".into(), "/s".into()), mode, &folders, output)
    }

    #[test]
    fn a_denial_names_its_flag() {
        for (output, flag) in [
            ("touch: cannot touch '/usr/x': Read-only file system", "--allow-write"),
            ("error: could not write config file .git/config: Device or resource busy", "--allow-write"),
            ("curl: (56) CONNECT tunnel failed, response 403", "--allow-host"),
            ("psql: error: Connection refused", "--allow-host localhost:PORT"),
            ("cat: /h/.ssh/key: No such file or directory", "--allow-read"),
            ("python3: can't open file '../other/a.py': [Errno 2] No such file or directory", "--allow-read"),
            ("ERROR:zygote_host_impl_linux.cc:130] No usable sandbox! If this is", "--no-sandbox"),
            ("mount: Operation not permitted", "--sandbox off"),
        ] {
            assert!(hint(Mode::Namespaces, output).unwrap().contains(flag), "{output}");
        }
    }

    #[test]
    fn other_failures_are_left_alone() {
        assert_eq!(hint(Mode::Namespaces, "assertion failed: 1 == 2"), None);
        assert_eq!(hint(Mode::Namespaces, "cat: /h/work/a: No such file or directory"), None);
        assert_eq!(hint(Mode::Off, "Permission denied"), None);
    }
}
