//! One workspace's scanner, for all the agents that work there.

use std::path::PathBuf;
use std::sync::{Arc, Once, OnceLock};

use bogie_rail::Author;
use tokio::sync::Mutex;

use super::{InUseMarker, Scanner};
use crate::error::{Result, blocking};
use crate::home::Home;

/// Takes the snapshots of one workspace, one at a time.
pub(crate) struct Snapshotter {
    home: Home,
    workspace: PathBuf,
    scanner: Arc<Mutex<Option<Scanner>>>,
    warm: Once,
    presence: OnceLock<InUseMarker>,
}

impl Snapshotter {
    pub fn new(home: Home, workspace: PathBuf) -> Self {
        Self { home, workspace, scanner: Arc::default(), warm: Once::new(), presence: OnceLock::new() }
    }

    /// Stores the files and returns their tree. A scan by the agent keeps to the ignore rules from before it acted.
    pub async fn scan(self: &Arc<Self>, by: Author) -> Result<String> {
        let snapshotter = self.clone();
        let mut slot = self.scanner.clone().lock_owned().await;
        blocking(move || snapshotter.take(&mut slot, by)).await
    }

    fn take(&self, slot: &mut Option<Scanner>, by: Author) -> Result<String> {
        let scanner = match slot {
            Some(scanner) => scanner,
            empty => empty.insert(Scanner::new(&self.home, &self.workspace)?),
        };
        if by == Author::User { scanner.scan() } else { scanner.rescan() }
    }

    /// Starts the first scan, which reads every file, so that it runs while the model thinks. If it fails, the next
    /// scan reports the error.
    pub fn warm_up(self: &Arc<Self>) {
        self.warm.call_once(|| {
            let snapshotter = self.clone();
            std::thread::spawn(move || {
                snapshotter.take(&mut snapshotter.scanner.blocking_lock(), Author::User)
            });
        });
    }

    /// Marks the workspace as being worked in, and returns whether another run was there first.
    pub fn enter(&self) -> Result<bool> {
        let presence = InUseMarker::enter(&self.home, &self.workspace)?;
        Ok(self.presence.get_or_init(|| presence).shared)
    }
}
