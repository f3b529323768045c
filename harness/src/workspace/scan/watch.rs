//! Tells which folders may have changed, so that a scan of a large workspace need not look at the others.
//!
//! The kernel queues each event before the call that caused it returns, so a scan that reads the queue first misses
//! nothing that a finished command did.

use std::collections::{BTreeSet, HashMap};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};
use nix::sys::statfs::{self, FsType};

use crate::error::LogFailure;

/// The file systems that only this kernel can change, so that inotify sees every change. The last three are
/// XFS, ZFS and bcachefs.
const LOCAL_FILE_SYSTEMS: [FsType; 8] = [
    statfs::EXT4_SUPER_MAGIC,
    statfs::BTRFS_SUPER_MAGIC,
    statfs::F2FS_SUPER_MAGIC,
    statfs::OVERLAYFS_SUPER_MAGIC,
    statfs::TMPFS_MAGIC,
    FsType(0x5846_5342),
    FsType(0x2fc1_2fc1),
    FsType(0xca45_1a4e),
];

/// A folder that is the upper layer of an overlay. Before Linux 6.5, a write raises an event only on the overlay.
#[derive(Clone)]
pub(crate) struct MountedFolder {
    pub folder: PathBuf,
    pub overlay: PathBuf,
}

pub(super) struct FolderWatcher {
    inotify: Inotify,
    folders: HashMap<WatchDescriptor, PathBuf>,
    mount: Option<MountedFolder>,
    /// What the next scan must look at.
    dirty: BTreeSet<PathBuf>,
}

impl FolderWatcher {
    /// `None` if the user has no inotify instances left.
    pub fn new(mount: Option<MountedFolder>) -> Option<Self> {
        let inotify =
            Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).or_log("to start inotify")?;
        Some(Self { inotify, folders: HashMap::new(), mount, dirty: BTreeSet::new() })
    }

    /// Watches `folder`. Call this before listing it. A folder that cannot be watched is visited by every scan.
    pub fn add(&mut self, folder: &Path) {
        use AddWatchFlags as Flag;
        // A write through a memory map shows only when the file is closed.
        let changes = Flag::IN_MODIFY
            | Flag::IN_ATTRIB
            | Flag::IN_CLOSE_WRITE
            | Flag::IN_MOVE
            | Flag::IN_CREATE
            | Flag::IN_DELETE;
        let flags = changes | Flag::IN_DELETE_SELF | Flag::IN_MOVE_SELF | Flag::IN_ONLYDIR;
        let is_local =
            statfs::statfs(folder).is_ok_and(|found| LOCAL_FILE_SYSTEMS.contains(&found.filesystem_type()));
        let mounted = self
            .mount
            .as_ref()
            .and_then(|mount| Some(mount.overlay.join(folder.strip_prefix(&mount.folder).ok()?)));
        if is_local
            && let Some(watch) = self
                .inotify
                .add_watch(mounted.as_deref().unwrap_or(folder), flags)
                .or_log("to watch a folder")
        {
            self.folders.insert(watch, folder.into());
        } else {
            self.mark_dirty(folder);
        }
    }

    /// Makes the next scan visit `folder`, whether or not an event comes for it.
    pub fn mark_dirty(&mut self, folder: &Path) {
        self.dirty.insert(folder.into());
    }

    /// Whether nothing has changed since the last scan.
    pub fn is_quiet(&self) -> bool {
        let mut events = [PollFd::new(self.inotify.as_fd(), PollFlags::POLLIN)];
        self.dirty.is_empty() && poll(&mut events, PollTimeout::ZERO) == Ok(0)
    }

    /// The folders that may have changed since the last call, unless events were lost.
    pub fn take(&mut self) -> Option<BTreeSet<PathBuf>> {
        let mut dirty = std::mem::take(&mut self.dirty);
        let mut is_complete = true;
        // The loop is bounded, so that a process that never stops writing cannot keep the scan from starting.
        for _ in 0..10_000 {
            let events = match self.inotify.read_events() {
                Ok(events) => events,
                Err(error) => return (is_complete && error == nix::Error::EAGAIN).then_some(dirty),
            };
            for event in events {
                is_complete &= !event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW);
                dirty.extend(self.folders.get(&event.wd).cloned());
                if event.mask.contains(AddWatchFlags::IN_IGNORED) {
                    self.folders.remove(&event.wd);
                }
            }
        }
        None
    }
}
