//! A short name for the sandbox's temporary folder, where there is no private `/tmp`.
//!
//! A Unix socket's path has at most 107 bytes, and Chromium and others put theirs deep in `$TMPDIR`.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::PathBuf;

use crate::{Policy, plan};

/// A link in `/tmp` to the temporary folder, or the folder's own path if none can be made.
pub(super) fn link_temporary(policy: &Policy) -> PathBuf {
    let _ = symlink(plan::temporary(policy), name(policy));
    own_link(policy).unwrap_or_else(|| plan::temporary(policy))
}

pub(super) fn unlink_temporary(policy: &Policy) {
    if let Some(link) = own_link(policy) {
        let _ = fs::remove_file(link);
    }
}

/// The name follows from the scratch folder, so that it holds when a run is resumed.
fn name(policy: &Policy) -> PathBuf {
    let mut hash = DefaultHasher::new();
    policy.scratch.hash(&mut hash);
    format!("/tmp/bogie-{:016x}", hash.finish()).into()
}

/// The link, unless it is missing or another user has taken its name.
fn own_link(policy: &Policy) -> Option<PathBuf> {
    let link = name(policy);
    let is_own = link.symlink_metadata().ok()?.uid() == nix::unistd::geteuid().as_raw();
    (is_own && link.read_link().ok()? == plan::temporary(policy)).then_some(link)
}
