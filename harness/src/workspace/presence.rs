//! Detects what checkpoints cannot account for: other runs in the workspace, and changes to git's `HEAD`.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::Duration;

use git2::{ObjectType, Oid, Repository};

use crate::error::{Error, LogFailure, Result};
use crate::home::{Home, make_private};
use crate::repository::top_of;

/// Marks a workspace as being worked in, until it is dropped or the process dies.
pub(crate) struct InUseMarker {
    _lock: File,
    /// Whether another run was there first.
    pub shared: bool,
}

impl InUseMarker {
    pub fn enter(home: &Home, root: &Path) -> Result<Self> {
        let folder = home.data.join("locks");
        make_private(&folder)?;
        let path =
            folder.join(Oid::hash_object(ObjectType::Blob, root.as_os_str().as_encoded_bytes())?.to_string());
        let lock = File::create(&path).map_err(Error::at(&path))?;
        let shared = matches!(lock.try_lock(), Err(TryLockError::WouldBlock));
        lock.lock_shared().map_err(Error::at(&path))?;
        Ok(Self { _lock: lock, shared })
    }
}

/// The branch and commit that are checked out, if there are any.
pub(crate) async fn head(root: &Path) -> Option<String> {
    let root = root.to_owned();
    // The read has a time limit because the agent can replace a git reference with a pipe, which would block
    // it.
    let reading = tokio::task::spawn_blocking(move || read_head(&root));
    let finished = tokio::time::timeout(Duration::from_secs(2), reading).await;
    finished.or_log("to read git's HEAD in time")?.or_log("to read git's HEAD")?
}

fn read_head(root: &Path) -> Option<String> {
    let git = Repository::open(top_of(root)).ok()?;
    let head = git.head().ok()?;
    Some(format!("{} at {:.8}", String::from_utf8_lossy(head.shorthand_bytes()), head.target()?.to_string()))
}
