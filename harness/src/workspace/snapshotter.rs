//! One workspace's scanner, for all the agents that work there.

use std::path::PathBuf;
use std::sync::{Arc, Once, OnceLock};

use bogie_rail::{Author, Snapshot};
use tokio::sync::Mutex;

use super::presence::InUseMarker;
use super::{Coverage, Scanner};
use crate::error::{Result, blocking};
use crate::home::Home;

/// Takes the snapshots of one workspace, one at a time.
pub(crate) struct Snapshotter {
    home: Home,
    workspace: PathBuf,
    coverage: Coverage,
    scanner: Arc<Mutex<Option<Scanner>>>,
    warm: Once,
    presence: OnceLock<InUseMarker>,
}

impl Snapshotter {
    pub fn new(home: Home, workspace: PathBuf, coverage: Coverage) -> Self {
        Self {
            home,
            workspace,
            coverage,
            scanner: Arc::default(),
            warm: Once::new(),
            presence: OnceLock::new(),
        }
    }

    /// Stores the files. A scan by the agent keeps to the ignore rules from before it acted.
    pub async fn scan(self: &Arc<Self>, by: Author) -> Result<Snapshot> {
        let scan =
            move |scanner: &mut Scanner| if by == Author::User { scanner.scan() } else { scanner.rescan() };
        // Most scans find nothing to do, and waking another thread would take longer than they do.
        if let Ok(mut slot) = self.scanner.try_lock()
            && let Some(scanner) = slot.as_mut().filter(|scanner| scanner.is_quiet())
        {
            return scan(scanner);
        }
        self.exclusively(scan).await
    }

    /// Does `work` on another thread. No snapshot is taken until it is done, even if the future is dropped.
    pub async fn exclusively<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Scanner) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let snapshotter = self.clone();
        let mut slot = self.scanner.clone().lock_owned().await;
        blocking(move || work(snapshotter.scanner_in(&mut slot)?)).await
    }

    /// Waits for the work that is under way.
    pub async fn wait(&self) {
        drop(self.scanner.lock().await);
    }

    fn scanner_in<'a>(&self, slot: &'a mut Option<Scanner>) -> Result<&'a mut Scanner> {
        Ok(match slot {
            Some(scanner) => scanner,
            empty => empty.insert(Scanner::new(&self.home, &self.workspace, self.coverage.clone())?),
        })
    }

    /// Starts the first scan, which is the slowest, so that it runs while the model thinks. If it fails, the next
    /// scan reports the error.
    pub fn warm_up(self: &Arc<Self>) {
        self.warm.call_once(|| {
            let snapshotter = self.clone();
            std::thread::spawn(move || {
                snapshotter.scanner_in(&mut snapshotter.scanner.blocking_lock())?.scan()
            });
        });
    }

    /// Marks the workspace as being worked in, and returns whether another run was there first.
    pub fn enter(&self) -> Result<bool> {
        let presence = InUseMarker::enter(&self.home, &self.workspace)?;
        Ok(self.presence.get_or_init(|| presence).shared)
    }
}
