//! The [`Workspace`] and [`Snapshots`] that rails get in a real run.

use std::sync::Arc;

use bogie_rail::{
    Author, Checkpoint, Event, FileVersion, RailResult, Snapshot, SnapshotChange, Snapshots, Workspace,
    async_trait,
};
use parking_lot::Mutex;

use super::store::{Change, Version};
use super::{PrivateWorkspace, Snapshotter, Store, commit_message};
use crate::error::{LogFailure, Result, blocking};
use crate::home::Home;
use crate::journal::Journal;

/// One agent's workspace on this machine.
pub(crate) struct LocalWorkspace {
    pub home: Home,
    pub snapshotter: Arc<Snapshotter>,
    /// Where the agent's commits go, if it has a branch of its own.
    pub branch: Option<OwnBranch>,
}

pub(crate) struct OwnBranch {
    pub workspace: Arc<PrivateWorkspace>,
    pub name: String,
    /// The journal that records each commit.
    pub journal: Arc<Journal>,
}

#[async_trait]
impl Workspace for LocalWorkspace {
    async fn snapshot(&self, by: Author) -> RailResult<Snapshot> {
        Ok(self.snapshotter.scan(by).await?)
    }

    fn warm_up(&self) {
        self.snapshotter.warm_up();
    }

    fn enter(&self) -> RailResult<bool> {
        Ok(self.snapshotter.enter()?)
    }

    async fn commit(&self, task: &str, outcome: &str) -> RailResult<()> {
        let OwnBranch { workspace, name, journal } = self
            .branch
            .as_ref()
            .ok_or("no commit was made, because the agent has no branch of its own; use --worktree")?;
        let message = journal.redact(&commit_message(task, outcome));
        let published = workspace.publish(name, &message).await.map_err(|error| {
            format!(
                "nothing was committed to {name}, and the work is only in {}: {error}",
                workspace.folder().display()
            )
        })?;
        if let Some(published) = published {
            journal.append(Event::Committed { branch: published.branch, commit: published.commit })?;
            published.warnings.into_iter().try_for_each(|text| journal.append(Event::Warning { text }))?;
        }
        Ok(())
    }

    async fn changed_files(&self, checkpoints: &[Checkpoint]) -> RailResult<Vec<String>> {
        let home = self.home.clone();
        let checkpoints = checkpoints.to_vec();
        Ok(blocking(move || super::changed_files(&home, &checkpoints)).await?)
    }
}

/// Reads the store of checkpoints, which it opens when first asked.
pub(crate) struct StoredSnapshots {
    home: Home,
    store: Mutex<Option<Store>>,
}

impl StoredSnapshots {
    pub fn new(home: Home) -> Self {
        Self { home, store: Mutex::default() }
    }

    fn with_store<T>(&self, read: impl FnOnce(&Store) -> Result<T>) -> Result<T> {
        match &mut *self.store.lock() {
            Some(store) => read(store),
            empty => read(empty.insert(Store::open(&self.home)?)),
        }
    }
}

impl Snapshots for StoredSnapshots {
    fn changes(&self, from: Option<&str>, to: &str) -> RailResult<Vec<SnapshotChange>> {
        let changes = self.with_store(|store| match from {
            Some(from) => store.changes(from, to),
            None => store.files(to),
        })?;
        let changes = changes.into_iter().map(|change| SnapshotChange {
            path: change.path,
            from: change.from.map(public),
            to: change.to.map(public),
        });
        Ok(changes.collect())
    }

    fn content(&self, version: &FileVersion, max_bytes: usize) -> Option<Vec<u8>> {
        let version = stored(version).ok()?;
        self.with_store(|store| Ok(store.source(version, max_bytes))).or_log("to read a snapshot")?
    }

    fn save_file(&self, mode: i32, bytes: &[u8]) -> RailResult<FileVersion> {
        Ok(public(Version { mode, ..self.with_store(|store| store.save_file(bytes))? }))
    }

    fn save_tree(&self, tree: &str, changes: &[SnapshotChange]) -> RailResult<String> {
        let change = |change: &SnapshotChange| {
            Ok(Change {
                path: change.path.clone(),
                from: None,
                to: change.to.as_ref().map(stored).transpose()?,
            })
        };
        let changes = changes.iter().map(change).collect::<Result<Vec<_>>>()?;
        Ok(self.with_store(|store| store.changed(Some(tree.parse()?), &changes))?.to_string())
    }
}

fn public(version: Version) -> FileVersion {
    FileVersion { mode: version.mode, id: version.id.to_string() }
}

fn stored(version: &FileVersion) -> Result<Version> {
    Ok(Version { mode: version.mode, id: version.id.parse()? })
}
