//! Recognises a denial in the output of a failed command.

use crate::wire::{HIDDEN, PROTECTED};
use crate::{Mode, Policy};

const READ_ONLY: &[&str] = &["read-only file system", "erofs", "readonly database"];
const BUSY: &[&str] = &["resource busy", "ebusy"];
const DENIED: &[&str] = &["permission denied", "eacces"];
const PRIVILEGE: &[&str] = &["operation not permitted", "eperm", "no new privileges"];
const REFUSED: &[&str] =
    &["connection refused", "econnrefused", "couldn't connect to server", "could not connect to server"];
const NETWORK: &[&str] = &[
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
];

pub(super) fn explain(
    policy: &Policy,
    mode: Mode,
    emptied_folders: &[String],
    output: &str,
) -> Option<String> {
    if mode == Mode::Off {
        return None;
    }
    let output = output.to_lowercase();
    let shows = |signs: &[&str]| signs.iter().any(|sign| output.contains(sign));
    let mut missing = output.lines().filter(|line| line.contains("no such file"));
    let misses_hidden_file = missing
        .any(|line| emptied_folders.iter().any(|folder| line.contains(&(folder.to_lowercase() + "/"))));
    let writes = if policy.write {
        "only the workspace and $TMPDIR are writable, apart from .bogie, Git's hooks and configuration, \
         and `--protect` paths; the user can open another path with `--allow-write PATH`"
    } else {
        "this role may write only to $TMPDIR; the user can choose another `--role`, or open a path with \
         `--allow-write PATH`"
    };
    Some(if shows(&[HIDDEN]) || misses_hidden_file {
        "The sandbox hides credentials, Bogie's data and `sandbox.hide` paths; the user can lift that with \
         `--sandbox off`."
            .into()
    } else if shows(&[PROTECTED]) {
        "The sandbox keeps .bogie, Git's hooks and configuration, and `--protect` paths as they are; the user \
         can leave out a `--protect`, or lift the rest with `--sandbox off`."
            .into()
    } else if shows(NETWORK) {
        match mode {
            Mode::Landlock => {
                "The sandbox blocks the network, localhost included; the user can open a host with \
                 `--allow-host HOST`, or lift the block with `--sandbox off`."
            }
            _ => {
                "The sandbox blocks the network, apart from its own localhost; the user can open a host to \
                 programs that honour HTTPS_PROXY with `--allow-host HOST`."
            }
        }
        .into()
    } else if shows(READ_ONLY) || (shows(BUSY) && mode == Mode::Namespaces) {
        format!("The sandbox refused a write: {writes}.")
    } else if shows(DENIED) {
        format!("This may be the sandbox: it hides credentials and outside sockets, and {writes}.")
    } else if shows(PRIVILEGE) {
        "This may be the sandbox: it grants no privileges and no control of outside processes; the user can \
         lift that with `--sandbox off`."
            .into()
    } else if shows(REFUSED) && mode == Mode::Namespaces {
        "If that server runs outside the sandbox, which has a localhost of its own, the user can open its \
         port with `--allow-host localhost:PORT`."
            .into()
    } else if shows(REFUSED) {
        "This may be the sandbox: it blocks the network, localhost included; the user can open a host to \
         programs that honour HTTPS_PROXY with `--allow-host HOST`."
            .into()
    } else {
        return None;
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hint(mode: Mode, output: &str) -> Option<String> {
        explain(&Policy::new("/w".into(), "/s".into()), mode, &["/h/.ssh".into()], output)
    }

    #[test]
    fn a_denial_names_its_flag() {
        for (output, flag) in [
            ("touch: cannot touch '/usr/x': Read-only file system", "--allow-write"),
            ("error: could not write config file .git/config: Device or resource busy", "--allow-write"),
            ("curl: (56) CONNECT tunnel failed, response 403", "--allow-host"),
            ("psql: error: Connection refused", "--allow-host localhost:PORT"),
            ("cat: /h/.ssh/key: No such file or directory", "--sandbox off"),
            ("mount: Operation not permitted", "--sandbox off"),
        ] {
            assert!(hint(Mode::Namespaces, output).unwrap().contains(flag), "{output}");
        }
    }

    #[test]
    fn other_failures_are_left_alone() {
        assert_eq!(hint(Mode::Namespaces, "assertion failed: 1 == 2"), None);
        assert_eq!(hint(Mode::Namespaces, "cat: /h/.sshrc: No such file or directory"), None);
        assert_eq!(hint(Mode::Off, "Permission denied"), None);
    }
}
