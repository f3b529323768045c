//! What the handlers share, and how a run is found by its address.

use std::path::PathBuf;
use std::sync::Arc;

use bogie_harness::{Error, History, Home, Launch};
use parking_lot::{Mutex, MutexGuard};

use super::benchmarks::Benchmarks;
use super::board::Board;
use super::failure::{Failure, Result};
use super::launcher::Launcher;
use super::story::Story;

/// How many runs stay in memory, so that looking again reads only what is new.
const STORIES_KEPT: usize = 8;

pub type Shared = Arc<Desk>;

pub struct Desk {
    pub home: Home,
    pub workspace: PathBuf,
    pub benchmarks: Benchmarks,
    pub launcher: Launcher,
    pen: Mutex<()>,
    board: Mutex<Board>,
    /// By address, with the one that was used last at the end.
    stories: Mutex<Vec<(String, Arc<Mutex<Story>>)>>,
}

impl Desk {
    pub fn new(home: Home, workspace: PathBuf, benchmarks: &[PathBuf]) -> Result<Self, Error> {
        let missing = || Error::Refused(format!("{}: there is no such folder", workspace.display()));
        let workspace = workspace.canonicalize().ok().filter(|folder| folder.is_dir()).ok_or_else(missing)?;
        Ok(Self {
            benchmarks: Benchmarks::new(benchmarks)?,
            launcher: Launcher::new(workspace.clone())?,
            pen: <_>::default(),
            board: Mutex::new(Board::new(home.clone())),
            stories: Mutex::default(),
            home,
            workspace,
        })
    }

    /// Does `work`, which may wait for a disk or a lock, off the thread that serves everyone.
    pub async fn work<T: Send + 'static>(
        self: &Shared,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let desk = self.clone();
        tokio::task::spawn_blocking(move || work(&desk)).await.map_err(Failure::machine)?
    }

    /// The served workspace, as the harness wants it named.
    pub fn place(&self) -> Launch {
        let mut launch = Launch::default();
        launch.workspace = Some(self.workspace.clone());
        launch
    }

    /// Held from looking at something until changing it, so that two viewers cannot both do so.
    pub fn pen(&self) -> MutexGuard<'_, ()> {
        self.pen.lock()
    }

    pub fn board(&self) -> MutexGuard<'_, Board> {
        self.board.lock()
    }

    /// The run `id`, if it is one that can be told, stopped, answered and resumed.
    pub fn own_run(&self, id: &str) -> Result<History> {
        if !Self::is_own(id) {
            return Err(Failure::bad(
                "an agent of a run, or an attempt of a benchmark, can only be looked at",
            ));
        }
        History::open(&self.home, id).map_err(Failure::missing)
    }

    pub fn is_own(address: &str) -> bool {
        !address.contains(['/', Benchmarks::SEPARATOR])
    }

    /// Shows `look` the story at `address`, which is up to date. An address is a run's id or a benchmark's attempt,
    /// and then `/AGENT` for each level below it.
    pub fn story<T>(&self, address: &str, look: impl FnOnce(&mut Story) -> Result<T>) -> Result<T> {
        let mut names = address.split('/');
        let root = self.root(names.next().unwrap_or_default())?;
        let mut root = root.lock();
        root.catch_up()?;
        look(names.try_fold(&mut *root, |story, name| story.agent(name).map_err(Failure::missing))?)
    }

    fn root(&self, address: &str) -> Result<Arc<Mutex<Story>>> {
        let open = || match Self::is_own(address) {
            true => Ok(Story::new(self.own_run(address)?, address.into())),
            false => self.benchmarks.story(address),
        };
        let kept = {
            let mut stories = self.stories.lock();
            stories.iter().position(|(known, _)| known == address).map(|place| {
                stories[place..].rotate_left(1);
                stories[stories.len() - 1].1.clone()
            })
        };
        if let Some(story) = kept.filter(|story| story.lock().is_of_same_file()) {
            return Ok(story);
        }
        let story = Arc::new(Mutex::new(open()?));
        let mut stories = self.stories.lock();
        stories.retain(|(known, _)| known != address);
        if stories.len() == STORIES_KEPT {
            stories.remove(0);
        }
        stories.push((address.into(), story.clone()));
        Ok(story)
    }
}
