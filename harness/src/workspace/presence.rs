//! Detects other runs in the workspace, whose changes checkpoints cannot tell from the agent's.

use std::fs::{File, TryLockError};
use std::path::Path;

use git2::{ObjectType, Oid};

use crate::error::{Error, Result};
use crate::home::{Home, make_private};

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
