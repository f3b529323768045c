//! Finds the outside Unix sockets to cover, on kernels whose Landlock cannot refuse them.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

/// Sockets that are often mounted into a container, where `/proc/net/unix` does not list them.
const FOREIGN: &[&str] = &["/run/docker.sock", "/var/run/docker.sock", "/run/podman/podman.sock"];

/// The real paths of the sockets that are bound now.
pub(super) fn bound() -> Vec<PathBuf> {
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    let listed = table.lines().filter_map(|line| Some(&line[line.find(" /")? + 1..]));
    let mut paths: Vec<_> = listed.chain(FOREIGN.iter().copied()).collect();
    paths.sort_unstable();
    paths.dedup();
    let real = paths.into_iter().filter_map(|path| Path::new(path).canonicalize().ok());
    real.filter(|path| path.metadata().is_ok_and(|found| found.file_type().is_socket())).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_listening_socket_is_found() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().canonicalize().unwrap().join("with space.sock");
        let _listener = std::os::unix::net::UnixListener::bind(&path).unwrap();
        assert!(super::bound().contains(&path));
    }
}
