//! A folder of its own for some sandboxes, at the path of another.
//!
//! Two mounts of one overlay do not see each other's changes. So it is mounted once, in a mount namespace that no
//! process needs to stay in, and each sandbox starts from that namespace.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::host::mount_overlay;

/// The folders of an overlay. `upper` and `work` must be on one file system.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OverlayLayers {
    /// The path at which sandboxes see the overlay.
    pub at: PathBuf,
    /// Files that are copied to `upper` when they are changed.
    pub lower: PathBuf,
    /// Files that are changed in place. It gets every new file.
    pub upper: PathBuf,
    /// A folder for the kernel's use, which is made anew.
    pub work: PathBuf,
}

/// A mounted overlay. It lasts until it is dropped and its last sandbox has ended.
#[derive(Debug)]
pub struct Overlay {
    handle: OverlayHandle,
    _descriptors: Vec<OwnedFd>,
}

/// Names a live [`Overlay`] in a [`Policy`](crate::Policy).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OverlayHandle {
    pub(crate) at: PathBuf,
    root: PathBuf,
    pub(crate) mount_namespace: PathBuf,
    /// Root needs none.
    pub(crate) user_namespace: Option<PathBuf>,
}

impl Overlay {
    /// Mounts the layers. The program must have called [`init`](crate::init). It fails where the system allows no
    /// mount namespace, or the file system cannot be an overlay's upper layer.
    pub async fn mount(layers: &OverlayLayers) -> io::Result<Self> {
        // A volatile overlay leaves a marker in its work folder that prevents the next mount.
        crate::scratch::discard(&layers.work);
        fs::create_dir_all(&layers.work)?;
        let descriptors = mount_overlay(layers).await?;
        // The kernel makes its folders with no rights, so that the user could not remove them.
        crate::scratch::unlock(&layers.work);
        let path =
            |fd: &OwnedFd| PathBuf::from(format!("/proc/{}/fd/{}", std::process::id(), fd.as_raw_fd()));
        let [root, mounts, user @ ..] = &descriptors[..] else {
            return Err(io::Error::other("too many open files"));
        };
        let handle = OverlayHandle {
            at: layers.at.clone(),
            root: path(root).join("."),
            mount_namespace: path(mounts),
            user_namespace: user.first().map(path),
        };
        Ok(Self { handle, _descriptors: descriptors })
    }

    /// What a policy needs in order to start a sandbox with this overlay.
    pub fn handle(&self) -> &OverlayHandle {
        &self.handle
    }
}

impl OverlayHandle {
    /// The path by which the user's processes outside any sandbox reach the overlay.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The path by which they reach what a sandbox sees at `path`.
    pub(crate) fn outside(&self, path: &Path) -> PathBuf {
        path.strip_prefix(&self.at).map_or(path.into(), |inner| self.root.join(inner))
    }

    /// The inverse of `outside`.
    pub(crate) fn inside(&self, path: PathBuf) -> PathBuf {
        path.strip_prefix(&self.root).map_or(path.clone(), |inner| self.at.iter().chain(inner).collect())
    }
}
