//! Makes, opens and removes the private workspaces of one run.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};
use std::time::SystemTime;

use bogie_rail::Author;
use bogie_sandbox::{Overlay, OverlayLayers, Policy};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::borrowed::{BorrowedFiles, Borrowing};
use super::checkout::Template;
use super::copy::remove;
use super::create::copy_checkout;
use super::git_folder::SharedObjects;
use super::{BranchEnds, PrivateWorkspace, Record, Start, StoredWorkspace, trial, upgrade};
use crate::error::{Error, LogFailure, Result, blocking};
use crate::home::{Home, make_private};
use crate::repository::{from_top, top_of};
use crate::workspace::survey::Survey;
use crate::workspace::{Setup, SetupResult, Snapshotter};

/// The name of the workspace of a run with `--worktree`.
const MAIN: &str = "main";

/// The trees that a step's workspace began with and last had.
#[derive(Clone, Copy)]
pub(crate) struct StepTrees<'a> {
    pub start: &'a str,
    pub latest: &'a str,
}

/// What a step's workspace is made from.
#[derive(Clone, Copy)]
pub(crate) enum StepSource<'a> {
    /// The files of this workspace as they are, or else those of the user's.
    Files(Option<&'a PrivateWorkspace>),
    /// A clean checkout of this commit.
    Commit(&'a str),
}

/// The private workspaces of one run, and what they share.
pub(crate) struct PrivateWorkspaces {
    pub(super) home: Home,
    pub(super) folder: PathBuf,
    /// The top of the user's checkout.
    pub(super) origin_top: PathBuf,
    /// The policy of the run's first agent in the user's folder.
    policy: Policy,
    pub(super) setup: Option<Setup>,
    setup_result: OnceLock<SetupResult>,
    pub(super) objects: Arc<SharedObjects>,
    pub(super) template: Template,
    can_mount: OnceCell<bool>,
    borrowed: OnceCell<Arc<BorrowedFiles>>,
    /// It is held while a set-up runs, since all write to the same downloads.
    pub(super) setting_up: tokio::sync::Mutex<()>,
    /// For each name, the workspace if it is open. Its lock is held while it is made or opened.
    slots: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Weak<PrivateWorkspace>>>>>,
    main: Mutex<Option<Arc<PrivateWorkspace>>>,
}

impl PrivateWorkspaces {
    /// The workspaces in `folder`. `policy` is that of the run's first agent in the user's folder.
    pub fn new(home: &Home, folder: PathBuf, policy: Policy, setup: Option<Setup>) -> Self {
        Self {
            home: home.clone(),
            origin_top: top_of(&policy.workspace).into(),
            setup,
            setup_result: OnceLock::new(),
            objects: Arc::new(SharedObjects::new(folder.join(".objects"))),
            template: Template::default(),
            can_mount: OnceCell::new(),
            borrowed: OnceCell::new(),
            setting_up: tokio::sync::Mutex::default(),
            slots: Mutex::default(),
            main: Mutex::default(),
            policy,
            folder,
        }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn setup_result(&self) -> Option<&SetupResult> {
        self.setup_result.get()
    }

    /// Takes the result of a set-up that has run already. No workspace must have been made yet.
    pub fn use_setup_result(&self, result: SetupResult) {
        self.setup_result.get_or_init(|| result);
    }

    pub(super) fn place(&self, name: &str) -> StoredWorkspace {
        StoredWorkspace { top: self.folder.join(name) }
    }

    fn inner(&self) -> &Path {
        from_top(&self.policy.workspace)
    }

    /// The run's own workspace, on the branch `ends`. If it has to be made again, it gets the files of the tree `latest`.
    /// The flag says whether it has just been made of a checkout with uncommitted changes.
    pub async fn main(
        &self,
        ends: &BranchEnds,
        latest: Option<&str>,
        show: &impl Fn(String),
    ) -> Result<(Arc<PrivateWorkspace>, bool)> {
        if let Some(main) = self.main.lock().clone() {
            return Ok((main, false));
        }
        let mut built_on = None;
        if let Some(setup) = self.setup.as_ref().filter(|_| self.setup_result().is_none()) {
            built_on = self.set_up_for_all(setup, ends, show).await?;
        }
        let (workspace, is_dirty) = match self.place(MAIN).record() {
            Some(record) => (self.open(MAIN, record, Start::Commit, &*self.borrowed().await?).await?, false),
            None => {
                let borrowed = self.borrowed().await?;
                let (workspace, is_dirty) =
                    self.create(MAIN, &self.origin_top, Some(ends), &borrowed).await?;
                let workspace = self.finish(workspace, latest).await?;
                if let Some(tree) = built_on {
                    workspace
                        .touch_files_unlike(&tree)
                        .or_log("to mark the files that changed since the set-up");
                }
                (workspace, is_dirty)
            }
        };
        Ok((self.main.lock().insert(Arc::new(workspace)).clone(), is_dirty))
    }

    /// The workspace `name` of a flow's step, which is made from `source` if it is not there. It has `trees` if it has
    /// been made before.
    pub async fn for_step(
        &self,
        name: &str,
        source: StepSource<'_>,
        trees: Option<StepTrees<'_>>,
    ) -> Result<Arc<PrivateWorkspace>> {
        let slot = self.slots.lock().entry(name.into()).or_default().clone();
        let mut slot = slot.lock().await;
        if let Some(open) = slot.upgrade() {
            return Ok(open);
        }
        let borrowed = self.borrowed().await?;
        let latest = trees.map(|trees| trees.latest);
        let workspace = match (self.place(name).record().filter(|_| trees.is_some()), source) {
            (Some(record), StepSource::Files(_)) => self.open(name, record, Start::Files, &borrowed).await?,
            (Some(record), StepSource::Commit(_)) => {
                self.open(name, record, Start::Commit, &borrowed).await?
            }
            (None, StepSource::Commit(commit)) => self.check_out(name, commit, latest).await?,
            (None, StepSource::Files(source)) => {
                let (home, folder) = (self.home.clone(), self.place(name).top.join(self.inner()));
                let old = blocking(move || upgrade::read(&home, &folder)).await?;
                let source = source.map_or(&self.origin_top, |source| &source.place.top);
                let (workspace, _) = self.create(name, source, None, &borrowed).await?;
                if let Some(trees) = trees {
                    workspace.change_files_to(trees.start).await?;
                }
                self.finish(workspace, old.as_ref().map(|old| &*old.tree).or(latest)).await?
            }
        };
        let workspace = Arc::new(workspace);
        *slot = Arc::downgrade(&workspace);
        Ok(workspace)
    }

    /// Whether the folder of the workspace `name` is there.
    pub fn has(&self, name: &str) -> bool {
        self.place(name).top.is_dir()
    }

    /// Copies the checkout at `source`, and returns whether that has uncommitted changes which a `branch` lacks.
    pub(super) async fn create(
        &self,
        name: &str,
        source: &Path,
        branch: Option<&BranchEnds>,
        borrowed: &Arc<BorrowedFiles>,
    ) -> Result<(PrivateWorkspace, bool)> {
        let (place, home, objects, source) =
            (self.place(name), self.home.clone(), self.objects.clone(), source.to_owned());
        let (ends, files, workspace) =
            (branch.cloned(), borrowed.clone(), self.place(name).top.join(self.inner()));
        let copied = blocking(move || {
            upgrade::retire(&place)?;
            place.remove();
            make_private(&place.state(""))?;
            let copied = copy_checkout(&source, &place.top, &home.data, &objects, ends.as_ref())?;
            files.copy_into(&place.top)?;
            fs::create_dir_all(&workspace).map_err(Error::at(&workspace))?;
            objects.share_with(&home)?;
            Ok(copied)
        });
        let copied = copied.await?;
        let base = branch.map(|ends| ends.base.clone()).or(copied.head.map(|head| head.to_string()));
        let untracked = copied.untracked.iter().filter(|_| branch.is_none()).cloned().collect();
        let record = Record { base, untracked, ..Record::default() };
        let start = if branch.is_some() { Start::Commit } else { Start::Files };
        let mut workspace = self.open(name, record, start, borrowed).await?;
        let is_dirty = if branch.is_some() { workspace.reset(&copied).await? } else { false };
        fs::create_dir_all(workspace.writable_folder()).map_err(Error::at(&workspace.folder()))?;
        Ok((workspace, is_dirty))
    }

    /// Runs a new workspace's own set-up if it needs one, records how it starts, and gives it the files of `latest`.
    pub(super) async fn finish(
        &self,
        mut workspace: PrivateWorkspace,
        latest: Option<&str>,
    ) -> Result<PrivateWorkspace> {
        if workspace.overlay.is_none() {
            self.set_up_alone(&mut workspace).await?;
        }
        workspace.exclude_borrowed_files().map_err(Error::at(&workspace.place.top))?;
        workspace.record.start = workspace.snapshotter.scan(Author::User).await?.tree;
        if let Some(latest) = latest {
            workspace.change_files_to(latest).await?;
        }
        workspace.place.write_record(&workspace.record)?;
        Ok(workspace)
    }

    async fn open(
        &self,
        name: &str,
        mut record: Record,
        start: Start,
        borrowed: &BorrowedFiles,
    ) -> Result<PrivateWorkspace> {
        let place = self.place(name);
        let lock = place.lock(None)?;
        let layers = OverlayLayers {
            at: self.origin_top.clone(),
            lower: borrowed.lower(),
            upper: place.top.clone(),
            work: place.state("work"),
        };
        let overlay = match self.can_mount().await {
            true => Some(Overlay::mount(&layers).await.map_err(Error::at(&place.top))?),
            false => None,
        };
        let root = overlay.as_ref().map(|overlay| overlay.handle().root());
        place.record_mount(root)?;
        make_private(&self.objects.folder)?;
        record.borrowed.extend(borrowed.paths.iter().cloned());
        let coverage = place.coverage_of(&record, place.made().unwrap_or(SystemTime::now()), root);
        let mut policy = self.policy.clone();
        policy.downloads = self.setup_result().and_then(|result| result.downloads(&self.home));
        Ok(PrivateWorkspace {
            snapshotter: Arc::new(Snapshotter::new(
                self.home.clone(),
                place.top.iter().chain(self.inner()).collect(),
                coverage,
            )),
            seen_top: if overlay.is_some() { self.origin_top.clone() } else { place.top.clone() },
            home: self.home.clone(),
            origin_top: self.origin_top.clone(),
            inner: self.inner().into(),
            objects: self.objects.clone(),
            _lock: lock,
            place,
            record,
            start,
            policy,
            overlay,
        })
    }

    /// Whether an overlay can be mounted on the user's checkout.
    pub async fn can_mount(&self) -> bool {
        let probe = async || {
            make_private(&self.folder).ok()?;
            // The overlay would cover Bogie's own data.
            (!self.folder.starts_with(&self.origin_top)).then_some(())?;
            let folder = tempfile::tempdir_in(&self.folder).ok()?.keep();
            let [lower, upper, work] = ["lower", "upper", "work"].map(|name| folder.join(name));
            fs::create_dir(&lower).and(fs::create_dir(&upper)).ok()?;
            let mounted = Overlay::mount(&OverlayLayers { at: self.origin_top.clone(), lower, upper, work })
                .await
                .map(drop);
            remove(&folder);
            mounted.or_log("to mount an overlay")
        };
        *self.can_mount.get_or_init(async || probe().await.is_some()).await
    }

    pub(super) async fn borrowed(&self) -> Result<Arc<BorrowedFiles>> {
        let stage = async || match self.can_mount().await {
            true => self.stage(Borrowing::Everything).await,
            false if self.setup.is_some() => self.stage_start_files().await,
            false => self.stage(Borrowing::SmallFiles).await,
        };
        self.borrowed.get_or_try_init(stage).await.cloned()
    }

    /// Stages what the set-up made, and then the user's ignored files.
    pub(super) async fn stage(&self, borrowing: Borrowing) -> Result<Arc<BorrowedFiles>> {
        let (home, folder, top) = (self.home.clone(), self.folder.clone(), self.origin_top.clone());
        let result = self.setup_result().cloned();
        blocking(move || {
            make_private(&folder)?;
            let mut sources = Vec::new();
            if let Some(result) = result.filter(|result| result.files(&home).is_dir()) {
                sources.extend(result.products(&home).into_iter().map(|path| (result.files(&home), path)));
            }
            let data = home.data.canonicalize().map_err(Error::at(&home.data))?;
            let ignored =
                Survey::of(&top, &data)?.ignored.into_iter().filter(|path| !data.starts_with(top.join(path)));
            sources.extend(ignored.map(|path| (top.clone(), path)));
            BorrowedFiles::stage(&folder, sources, borrowing).map(Arc::new)
        })
        .await
    }

    /// Removes the workspace `name`, which must not be open.
    pub async fn remove(&self, name: &str) {
        let place = self.place(name);
        remove_in_background(move || place.remove()).await;
    }

    /// Removes what this process staged, the run's own workspace if nothing has happened in it, and all else once no
    /// workspace is left. Every sandbox must have ended.
    pub async fn close(&self) {
        self.template.workspace.lock().take();
        let main = self.main.lock().take();
        if let Some(main) = main
            && main.is_untouched().await.or_log("to look at a private workspace") == Some(true)
        {
            self.remove(MAIN).await;
        }
        let (folder, borrowed) = (self.folder.clone(), self.borrowed.get().cloned());
        remove_in_background(move || {
            if let Some(borrowed) = borrowed {
                borrowed.discard();
            }
            trial::remove_abandoned(&folder);
            let Ok(entries) = fs::read_dir(&folder) else { return };
            if entries.flatten().all(|entry| entry.file_name() == ".objects" || entry.path().is_file()) {
                remove(&folder);
            }
        })
        .await;
    }

    /// Removes everything, for a run that never started.
    pub fn discard(&self) {
        self.main.lock().take();
        remove(&self.folder);
    }
}

pub(super) async fn remove_in_background(work: impl FnOnce() + Send + 'static) {
    tokio::task::spawn_blocking(work).await.or_log("to remove the files of private workspaces");
}
