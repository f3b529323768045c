//! The state that the request handlers share, and the look-up of a run by its address.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bogie_harness::{Error, History, Home, Launch};
use parking_lot::{Mutex, MutexGuard};

use super::benchmarks::Benchmarks;
use super::error::{ApiError, Result};
use super::launcher::RunLauncher;
use super::run_index::RunIndex;
use super::run_view::RunView;

/// How many runs stay in memory, so that looking again reads only what is new.
const MAX_CACHED_VIEWS: usize = 8;

pub type SharedState = Arc<AppState>;

pub struct AppState {
    pub home: Home,
    pub workspace: PathBuf,
    pub benchmarks: Benchmarks,
    pub launcher: RunLauncher,
    write_lock: Mutex<()>,
    run_index: Mutex<RunIndex>,
    /// The cached views by address, the most recently used last.
    cached_views: Mutex<Vec<(String, Arc<Mutex<RunView>>)>>,
}

impl AppState {
    pub fn new(home: Home, workspace: PathBuf, benchmarks: &[PathBuf]) -> Result<Self, Error> {
        let missing = || Error::Refused(format!("{}: there is no such folder", workspace.display()));
        let workspace = workspace.canonicalize().ok().filter(|folder| folder.is_dir()).ok_or_else(missing)?;
        Ok(Self {
            benchmarks: Benchmarks::new(benchmarks)?,
            launcher: RunLauncher::new(workspace.clone())?,
            write_lock: <_>::default(),
            run_index: Mutex::new(RunIndex::new(home.clone())),
            cached_views: Mutex::default(),
            home,
            workspace,
        })
    }

    /// Runs `work`, which may wait for a disk or a lock, off the thread that serves all requests.
    pub async fn blocking<T: Send + 'static>(
        self: &SharedState,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let app = self.clone();
        tokio::task::spawn_blocking(move || work(&app)).await.map_err(ApiError::internal)?
    }

    /// Returns a `Launch` for the served workspace, which is how the harness takes a workspace.
    pub fn launch(&self) -> Launch {
        let mut launch = Launch::default();
        launch.workspace = Some(self.workspace.clone());
        launch
    }

    /// The folder that a person typed, or the served one if they typed none.
    pub fn folder(&self, typed: Option<&str>) -> PathBuf {
        typed.map_or_else(|| self.workspace.clone(), |typed| self.workspace.join(expand_home(typed)))
    }

    /// Hold this lock from checking something until changing it, so that two requests cannot both pass the
    /// check.
    pub fn lock_writes(&self) -> MutexGuard<'_, ()> {
        self.write_lock.lock()
    }

    pub fn run_index(&self) -> MutexGuard<'_, RunIndex> {
        self.run_index.lock()
    }

    /// Opens the run `id`, which must be one that can be told, stopped, answered and resumed.
    pub fn controllable_run(&self, id: &str) -> Result<History> {
        if !Self::is_controllable(id) {
            return Err(ApiError::bad_request(
                "an agent of a run, or an attempt of a benchmark, can only be looked at",
            ));
        }
        History::open(&self.home, id).map_err(ApiError::not_found)
    }

    /// True if `address` is a top-level run's, and not a child agent's or a benchmark attempt's.
    pub fn is_controllable(address: &str) -> bool {
        !address.contains(['/', Benchmarks::SEPARATOR])
    }

    /// Calls `read` with the up-to-date view of the run at `address`. An address is a run's id or a
    /// benchmark's attempt, followed by `/AGENT` for each level below it.
    pub fn with_run<T>(&self, address: &str, read: impl FnOnce(&mut RunView) -> Result<T>) -> Result<T> {
        let mut names = address.split('/');
        let root = self.root(names.next().unwrap_or_default())?;
        let mut root = root.lock();
        root.catch_up()?;
        read(names.try_fold(&mut *root, |view, name| view.agent(name).map_err(ApiError::not_found))?)
    }

    fn root(&self, address: &str) -> Result<Arc<Mutex<RunView>>> {
        let open = || match Self::is_controllable(address) {
            true => Ok(RunView::new(self.controllable_run(address)?, address.into())),
            false => self.benchmarks.run_view(address),
        };
        let cached = {
            let mut cached_views = self.cached_views.lock();
            match cached_views.iter().position(|(known, _)| known == address) {
                Some(index) => {
                    cached_views[index..].rotate_left(1);
                    cached_views.last().map(|(_, view)| view.clone())
                }
                None => None,
            }
        };
        if let Some(view) = cached.filter(|view| view.lock().is_of_same_file()) {
            return Ok(view);
        }
        let view = Arc::new(Mutex::new(open()?));
        let mut cached_views = self.cached_views.lock();
        cached_views.retain(|(known, _)| known != address);
        if cached_views.len() == MAX_CACHED_VIEWS {
            cached_views.remove(0);
        }
        cached_views.push((address.into(), view.clone()));
        Ok(view)
    }
}

/// A typed path as a shell would pass it on: without spaces around it, and with the home folder for a leading `~`.
pub fn expand_home(typed: &str) -> PathBuf {
    let path = Path::new(typed.trim());
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(below), Some(home)) => home.join(below),
        _ => path.into(),
    }
}
