//! The history of a workspace's files.

use std::path::PathBuf;

use async_trait::async_trait;

use crate::{Author, Checkpoint, RailResult, Snapshot};

/// The folder that an agent works in, as Bogie sees it from outside the sandbox.
#[async_trait]
pub trait Workspace: Send + Sync {
    /// Stores the files as they are now, for a [`Checkpoint`]. A snapshot by the agent keeps
    /// to the ignore rules from before it acted, so that it cannot hide a change.
    async fn snapshot(&self, by: Author) -> RailResult<Snapshot>;

    /// Starts to read the files in the background, so that the first snapshot is quick.
    fn warm_up(&self);

    /// Marks the folder as being worked in, and returns whether another run was there first.
    fn enter(&self) -> RailResult<bool>;

    /// Puts the agent's changes on its branch in the user's repository, with a message made of the `task` and its
    /// `outcome`. It fails unless the agent has a branch of its own.
    async fn commit(&self, task: &str, outcome: &str) -> RailResult<()>;

    /// The files that differ because of the agent, relative to the workspace.
    async fn changed_files(&self, checkpoints: &[Checkpoint]) -> RailResult<Vec<String>>;
}

/// Reads stored snapshots, including files that the sandbox hides. Each method blocks the thread.
pub trait Snapshots: Send + Sync {
    /// The files that differ between two trees. Without `from`, every file in `to`.
    fn changes(&self, from: Option<&str>, to: &str) -> RailResult<Vec<SnapshotChange>>;

    /// The bytes of a regular file, if they were kept and are at most `max_bytes`.
    fn content(&self, version: &FileVersion, max_bytes: usize) -> Option<Vec<u8>>;

    /// Stores a file with this mode in git.
    fn save_file(&self, mode: i32, bytes: &[u8]) -> RailResult<FileVersion>;

    /// Stores the tree that is `tree` with each of `changes` made, and returns its id.
    fn save_tree(&self, tree: &str, changes: &[SnapshotChange]) -> RailResult<String>;
}

/// A file that differs between two snapshots.
#[derive(Clone, Debug)]
pub struct SnapshotChange {
    /// The path, relative to the workspace.
    pub path: PathBuf,
    /// The file in the earlier snapshot, if it was there.
    pub from: Option<FileVersion>,
    /// The file in the later snapshot, if it is there.
    pub to: Option<FileVersion>,
}

/// Names one file's content in a snapshot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileVersion {
    /// The file's mode in git.
    pub mode: i32,
    /// The id of the content in git.
    pub id: String,
}
