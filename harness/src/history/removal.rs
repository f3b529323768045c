//! Removes stored runs, and then frees what only they used. It never touches the user's repository.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use bogie_rail::{Event, FlowEvent, JOURNAL_FILE};
use bogie_sandbox::Sandbox;
use lazy_regex::bytes_regex;

use super::{History, Summary};
use crate::error::{Error, LogFailure, Result};
use crate::home::{Home, WORKTREES};
use crate::journal::{self, Journal};
use crate::repository::from_top;
use crate::workspace::{Store, StoredWorkspace};

/// Removes runs one by one. [`finish`](Self::finish) then frees their checkpoints and set-ups.
pub struct Removal {
    home: Home,
    /// The folder of private workspaces that each remaining run works in, with the run. A fork shares its source's.
    users: Vec<(PathBuf, String)>,
}

impl Removal {
    /// Begins a removal from `home`.
    pub fn new(home: &Home) -> Self {
        let runs = History::list(home).into_iter().flatten();
        let users = runs.flat_map(|run| {
            Vec::from_iter(workspace_folders(home, &run).into_iter().map(|folder| (folder, run.id.clone())))
        });
        Self { home: home.clone(), users: users.collect() }
    }

    /// The folders of private workspaces that only `run` uses.
    fn own_folders(&self, run: &History) -> Vec<PathBuf> {
        let own = self.users.iter().filter(|(_, id)| *id == run.id).map(|(folder, _)| folder.clone());
        let mut folders = BTreeSet::from_iter(own.chain(worktrees(&self.home).map(|all| all.join(&run.id))));
        folders.retain(|folder| self.users.iter().all(|(used, id)| used != folder || *id == run.id));
        folders.into_iter().collect()
    }

    /// Refuses a run that is in use, and unless `force` one whose removal would lose work.
    pub fn check(&self, run: &History, force: bool) -> Result<()> {
        let (id, folders) = (&run.id, self.own_folders(run));
        let workspaces = Vec::from_iter(folders.iter().flat_map(|folder| StoredWorkspace::all_in(folder)));
        if run.is_live() || workspaces.iter().any(StoredWorkspace::is_open) {
            return Err(Error::refused(format!(
                "the run `{id}` is in use; end it with `bogie stop {id}`, or leave its chat"
            )));
        }
        if force {
            return Ok(());
        }
        let unreadable = |error| {
            Error::refused(format!(
                "the run `{id}` cannot be read, so it may hold work: {error}. --force removes it"
            ))
        };
        let origin = run.glance().map_err(unreadable)?.origin;
        let mut saved = HashSet::new();
        if !workspaces.is_empty() {
            run.add_saved_trees(&mut saved)?;
        }
        let unmerged =
            workspaces.iter().filter(|each| each.has_unsaved_work(&self.home, from_top(&origin), &saved));
        let set_aside = Some(run.folder.join("set-aside"))
            .filter(|folder| folder.read_dir().is_ok_and(|mut all| all.next().is_some()));
        let places = Vec::from_iter(
            unmerged
                .map(|each| each.top().into())
                .chain(set_aside)
                .map(|path: PathBuf| path.display().to_string()),
        );
        match places.is_empty() {
            true => Ok(()),
            false => Err(Error::refused(format!(
                "the run `{id}` has work that is on no branch, in {}. Copy what you want, and then give --force",
                bogie_rail::clip(&places.join(", "), 2000)
            ))),
        }
    }

    /// Removes the run's journals, artifacts and private workspaces, if [`check`](Self::check) allows.
    pub fn remove(&mut self, run: &History, force: bool) -> Result<()> {
        self.check(run, force)?;
        run.keep_usage().or_log("to keep what a run has spent");
        let _nobody_resumes = Journal::lock(&run.folder)?;
        // The journal goes last, so that a removal which is cut off can be made again.
        let inner =
            fs::read_dir(&run.folder).map_err(Error::at(&run.folder))?.flatten().map(|entry| entry.path());
        let inner = inner.filter(|path| path.is_dir());
        for folder in self.own_folders(run).into_iter().chain(inner).chain([run.folder.clone()]) {
            Sandbox::discard(&folder);
            if folder.symlink_metadata().is_ok() {
                fs::remove_dir_all(&folder).map_err(Error::at(&folder))?;
            }
        }
        self.users.retain(|(_, id)| *id != run.id);
        Ok(())
    }

    /// Frees the checkpoints and set-ups that no remaining run uses. Returns false, and frees nothing, while any run is
    /// at work, since that may have stored what no journal names yet.
    pub fn finish(self) -> Result<bool> {
        let Some(store) = Store::open_alone(&self.home)? else { return Ok(false) };
        let runs = entries(&self.home.runs());
        if runs.iter().any(|run| journal::is_live(run)) {
            return Ok(false);
        }
        let mut named = HashSet::new();
        runs.iter().try_for_each(|run| add_named_in_journals(run, &mut named))?;
        let setups = self.home.data.join("setups");
        for path in entries(&setups).into_iter().filter(|path| path.is_dir()) {
            match named.contains(&*path.file_name().unwrap_or_default().to_string_lossy()) {
                true => add_named(&path.join("result.json"), &mut named)?,
                false => Sandbox::discard(&path),
            }
        }
        if !entries(&setups).iter().any(|path| path.is_dir()) {
            Sandbox::discard(&setups);
        }
        for workspace in
            entries(&self.home.data.join(WORKTREES)).iter().flat_map(|run| StoredWorkspace::all_in(run))
        {
            named.extend(workspace.start_tree());
        }
        store.sweep(&named).map(|()| true)
    }
}

impl History {
    /// Adds the trees of this run's private workspaces that a branch or a merge has taken.
    fn add_saved_trees(&self, saved: &mut HashSet<String>) -> Result<()> {
        let mut latest = None;
        for record in self.contents()?.records {
            match record.event {
                Event::Checkpoint(checkpoint) => latest = Some(checkpoint.tree),
                Event::Committed { .. } => saved.extend(latest.clone()),
                Event::Flow(FlowEvent::Merged { tree, .. } | FlowEvent::Kept { tree, .. }) => {
                    _ = saved.insert(tree)
                }
                _ => {}
            }
        }
        self.agents().iter().try_for_each(|agent| agent.add_saved_trees(saved))
    }
}

fn worktrees(home: &Home) -> Option<PathBuf> {
    Some(home.data.canonicalize().ok()?.join(WORKTREES))
}

fn workspace_folders(home: &Home, run: &Summary) -> Vec<PathBuf> {
    let shared = StoredWorkspace::around(home, &run.workspace).map(|place| place.run_folder().to_owned());
    worktrees(home).map(|all| all.join(&run.id)).into_iter().chain(shared).collect()
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn add_named_in_journals(folder: &Path, named: &mut HashSet<String>) -> Result<()> {
    add_named(&folder.join(JOURNAL_FILE), named)?;
    entries(&folder.join("agents")).iter().try_for_each(|agent| add_named_in_journals(agent, named))
}

/// Adds each string in a file of JSON that could name an object of the store or a set-up. It does not go by fields, so
/// it also finds those in a rail's memo and in the records of a later release.
fn add_named(file: &Path, named: &mut HashSet<String>) -> Result<()> {
    let bytes = match fs::read(file) {
        Err(error)
            if matches!(error.kind(), std::io::ErrorKind::NotFound | std::io::ErrorKind::NotADirectory) =>
        {
            return Ok(());
        }
        read => read.map_err(Error::at(file))?,
    };
    let found = bytes_regex!(r#""(?:[0-9a-f]{40}|[0-9a-f]{16})""#).find_iter(&bytes);
    named.extend(
        found.map(|quoted| String::from_utf8_lossy(&quoted.as_bytes()[1..quoted.len() - 1]).into_owned()),
    );
    Ok(())
}
