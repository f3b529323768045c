//! Works out from a failed command's output the one host or path that the sandbox kept from it.
//!
//! A command can print anything, so the result is only ever put to the user. Credentials are never named.

use std::path::{Path, PathBuf};

use lazy_regex::{regex, regex_captures};

use super::explain::{DENIED, MISSING, NETWORK, READ_ONLY, REFUSED, paths_in};
use crate::wire::{HIDDEN, HiddenFolders};
use crate::{Policy, plan};

/// The flag and value that would let `command` do what its `output` shows was refused.
pub(super) fn missing_access(
    policy: &Policy,
    folders: &HiddenFolders,
    command: &str,
    output: &str,
) -> Option<String> {
    let host = || refused_host(command, output).filter(|host| !policy.allow_hosts.contains(host));
    let path = || output.lines().take(2000).find_map(|line| refused_path(policy, folders, line));
    host().map(|host| format!("--allow-host {host}")).or_else(path).filter(|_| policy.enforce)
}

fn shows(text: &str, signs: &[&str]) -> bool {
    let text = text.to_lowercase();
    signs.iter().any(|sign| text.contains(sign))
}

fn refused_host(command: &str, output: &str) -> Option<String> {
    // The proxy's own notice is exact.
    if let Some((_, host)) = regex_captures!(r"`--allow-host ([\w.:-]+)` would allow it", output) {
        return Some(host.into());
    } else if shows(output, NETWORK) {
        let named = regex!(
            r"(?i)(?:https?://(?:[^\s/@]+@)?|host(?:name)?[:= ]+'?|eai_again |enotfound )((?:[a-z0-9-]+\.)+[a-z][a-z0-9-]+)\b"
        );
        let failures = output.lines().filter(|line| shows(line, NETWORK));
        let mut places = failures.chain([command, output]);
        // pip names only the path of what it could not get.
        let of_pip = || output.contains(": /simple/").then(|| "pypi.org".into());
        return places.find_map(|text| Some(named.captures(text)?[1].to_lowercase())).or_else(of_pip);
    }
    let ports = regex!(r"(?:localhost|127\.0\.0\.1)(?::|\W.{0,20}?port[ =])(\d{2,5})\b");
    let mut ports = ports
        .captures_iter(output)
        .chain(ports.captures_iter(command))
        .filter_map(|found| found[1].parse().ok());
    let port = ports.find(|port| shows(output, REFUSED) && is_listening(*port))?;
    Some(format!("localhost:{port}"))
}

/// Whether a server outside the sandbox listens on this TCP port. If none does, the sandbox is not why a connection failed.
fn is_listening(port: u16) -> bool {
    let tables =
        ["/proc/net/tcp", "/proc/net/tcp6"].map(|table| std::fs::read_to_string(table).unwrap_or_default());
    let listens = |row: &str| {
        let columns = Vec::from_iter(row.split_whitespace().take(4));
        matches!(columns[..], [_, address, _, "0A"] if address.ends_with(&format!(":{port:04X}")))
    };
    tables.iter().any(|table| table.lines().any(listens))
}

fn refused_path(policy: &Policy, folders: &HiddenFolders, line: &str) -> Option<String> {
    let is_read_only = shows(line, READ_ONLY);
    if !is_read_only && !shows(line, DENIED) && !shows(line, MISSING) && !shows(line, &[HIDDEN]) {
        return None;
    }
    let writes = is_read_only || shows(line, &["creat", "touch", "writ", "mkdir", "remov"]);
    let access = |path: &Path| {
        let existing = path.ancestors().find(|above| above.exists())?;
        // A folder that a tool would make for itself is offered alone, without the rest of what lies beside it.
        let is_folder = Some(existing) != path.parent() || shows(line, &["mkdir", "create directory"]);
        let new_folder = path.strip_prefix(existing).ok()?.iter().next().filter(|_| is_folder);
        // The shell names no verb when a redirection fails.
        let is_redirection =
            line.starts_with("bash: ") && existing != path && Some(existing) == path.parent();
        let (flag, path) = match folders.hides(path) {
            true if !writes && existing == path => ("--allow-read", path),
            is_hidden if (writes || is_redirection) && (is_hidden || !shows(line, MISSING)) => {
                ("--allow-write", existing)
            }
            _ => return None,
        };
        let path = path
            .canonicalize()
            .ok()?
            .join(new_folder.filter(|_| flag == "--allow-write").unwrap_or_default());
        let path =
            Some(PathBuf::from_iter(path.components())).filter(|path| plan::may_be_offered(policy, path))?;
        Some(format!("{flag} {}", path.to_str()?))
    };
    // A message often starts with the path of the program that gives it.
    Vec::from_iter(paths_in(line, policy)).iter().rev().find_map(|path| access(path))
}

#[cfg(test)]
mod tests {
    use super::refused_host;

    #[test]
    fn the_host_is_read_from_the_errors_of_common_tools() {
        for (command, output, host) in [
            ("curl x", "curl: (6) Could not resolve host: a.test", Some("a.test")),
            ("npm i", "see https://docs.test\nnpm error getaddrinfo EAI_AGAIN a.test", Some("a.test")),
            ("git clone https://me@A.test/r", "failure in name resolution", Some("a.test")),
            ("x", "403 from proxy\nrefused b.test:443; `--allow-host b.test` would allow it", Some("b.test")),
            ("curl https://a.test", "HTTP 404", None),
        ] {
            assert_eq!(refused_host(command, output).as_deref(), host, "{output}");
        }
    }
}
