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

use super::borrowed::BorrowedFiles;
use super::copy::{remove, vacancy};
use super::create::copy_checkout;
use super::git_folder::SharedObjects;
use super::{BranchEnds, PrivateWorkspace, Record, Start, StoredWorkspace, Survey, upgrade};
use crate::error::{Error, LogFailure, Result, blocking};
use crate::home::{Home, make_private};
use crate::repository::{from_top, top_of};
use crate::workspace::{Setup, SetupResult, Snapshotter};

/// The name of the workspace of a run with `--worktree`.
const MAIN: &str = "main";

/// The private workspaces of one run, and what they share.
pub(crate) struct PrivateWorkspaces {
    home: Home,
    folder: PathBuf,
    /// The top of the user's checkout.
    origin_top: PathBuf,
    /// The policy of the run's first agent in the user's folder.
    policy: Policy,
    setup: Option<Setup>,
    setup_result: OnceLock<SetupResult>,
    objects: Arc<SharedObjects>,
    can_mount: OnceCell<bool>,
    borrowed: OnceCell<Arc<BorrowedFiles>>,
    /// It is held while a set-up runs, since all write to the same downloads.
    setting_up: tokio::sync::Mutex<()>,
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

    fn place(&self, name: &str) -> StoredWorkspace {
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
        on_setup: impl FnOnce(),
    ) -> Result<(Arc<PrivateWorkspace>, bool)> {
        if let Some(main) = self.main.lock().clone() {
            return Ok((main, false));
        }
        let (workspace, is_dirty) = match self.place(MAIN).record() {
            Some(record) => (self.open(MAIN, record, Start::Commit, &*self.borrowed().await?).await?, false),
            None => {
                let mut built_on = None;
                if let Some(setup) = self.setup.as_ref().filter(|_| self.setup_result().is_none()) {
                    built_on = self.set_up_for_all(setup, ends, on_setup).await?;
                }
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

    /// Gets the result of the set-up for a run that starts from a commit. Returns the tree on which it was built, unless
    /// each workspace has to build its own.
    async fn set_up_for_all(
        &self,
        setup: &Setup,
        ends: &BranchEnds,
        on_setup: impl FnOnce(),
    ) -> Result<Option<String>> {
        // The user's own `.venv` is left out, so that the result does not depend on it.
        let borrowed = self.stage(false).await?;
        let made = async {
            let (workspace, _) = self.create(".setup", &self.origin_top, Some(ends), &borrowed).await?;
            let tree = workspace.snapshotter.scan(Author::User).await?.tree;
            let key = setup.key(&tree)?;
            let slot = format!("{key}{}", if workspace.overlay.is_some() { "" } else { "-downloads" });
            if let Some(kept) = setup.kept(&slot, &key) {
                self.use_setup_result(SetupResult { folder: kept.folder, tree });
                return Ok(workspace.overlay.is_some().then_some(kept.tree));
            }
            on_setup();
            let result = setup.new_result(tree.clone())?;
            if workspace.overlay.is_none() {
                setup.keep(&slot, &key, &result, Vec::new())?;
                self.use_setup_result(result);
                return Ok(None);
            }
            setup.run_or_discard(workspace.setup_policy(), &result).await?;
            let products = workspace.products_since(&tree).await?;
            let top = workspace.place.top.clone();
            drop(workspace);
            for path in &products {
                let target = vacancy(&result.files(&self.home), path).map_err(Error::at(path))?;
                target
                    .map_or(Ok(()), |target| fs::rename(top.join(path), target))
                    .map_err(Error::at(path))?;
            }
            setup.keep(&slot, &key, &result, products)?;
            self.use_setup_result(result);
            Ok(Some(tree))
        };
        let made = made.await;
        let place = self.place(".setup");
        tidy(move || {
            place.remove();
            borrowed.discard();
        })
        .await;
        made
    }

    /// The workspace `name` of a flow's step. If it is not there, it is made of the files of `source`, or else of the
    /// user's. `trees` are those that it began with and last had, if it has been made before.
    pub async fn for_step(
        &self,
        name: &str,
        source: Option<&PrivateWorkspace>,
        trees: Option<[&str; 2]>,
    ) -> Result<Arc<PrivateWorkspace>> {
        let slot = self.slots.lock().entry(name.into()).or_default().clone();
        let mut slot = slot.lock().await;
        if let Some(open) = slot.upgrade() {
            return Ok(open);
        }
        let borrowed = self.borrowed().await?;
        let workspace = match self.place(name).record().filter(|_| trees.is_some()) {
            Some(record) => self.open(name, record, Start::Files, &borrowed).await?,
            None => {
                let (home, folder) = (self.home.clone(), self.place(name).top.join(self.inner()));
                let old = blocking(move || upgrade::read(&home, &folder)).await?;
                let source = source.map_or(&self.origin_top, |source| &source.place.top);
                let (workspace, _) = self.create(name, source, None, &borrowed).await?;
                if let Some([start, _]) = trees {
                    workspace.change_files_to(start).await?;
                }
                self.finish(workspace, old.as_ref().map(|old| &*old.tree).or(trees.map(|[_, latest]| latest)))
                    .await?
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
    async fn create(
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
        let record = Record { base, ..Record::default() };
        let start = if branch.is_some() { Start::Commit } else { Start::Files };
        let workspace = self.open(name, record, start, borrowed).await?;
        let is_dirty = if branch.is_some() { workspace.reset(&copied).await? } else { false };
        fs::create_dir_all(workspace.writable_folder()).map_err(Error::at(&workspace.folder()))?;
        Ok((workspace, is_dirty))
    }

    /// Runs a new workspace's own set-up if it needs one, records how it starts, and gives it the files of `latest`.
    async fn finish(
        &self,
        mut workspace: PrivateWorkspace,
        latest: Option<&str>,
    ) -> Result<PrivateWorkspace> {
        let mut start = workspace.snapshotter.scan(Author::User).await?.tree;
        if let (Some(setup), Some(result), None) = (&self.setup, self.setup_result(), &workspace.overlay) {
            // The set-up has the network, so it must see nothing that an agent wrote.
            workspace.change_files_to(&result.tree).await?;
            let _only_one = self.setting_up.lock().await;
            setup.run(workspace.setup_policy(), result).await?;
            let products = workspace.products_since(&result.tree).await?;
            workspace.record.borrowed.extend(products);
            workspace.renew_snapshotter();
            workspace.change_files_to(&start).await?;
            start = workspace.snapshotter.scan(Author::User).await?.tree;
        }
        workspace.exclude_borrowed_files().map_err(Error::at(&workspace.place.top))?;
        workspace.record.start = start;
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
        place.announce(root)?;
        make_private(&self.objects.folder)?;
        record.borrowed.extend(borrowed.paths.iter().cloned());
        let made = place.state("record.json").metadata().and_then(|record| record.modified());
        let coverage = place.coverage_of(&record, made.unwrap_or(SystemTime::now()), root);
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
    async fn can_mount(&self) -> bool {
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

    async fn borrowed(&self) -> Result<Arc<BorrowedFiles>> {
        self.borrowed.get_or_try_init(async || self.stage(self.can_mount().await).await).await.cloned()
    }

    /// Stages what the set-up made, and then the user's ignored files. Without `takes_folders`, only small files.
    async fn stage(&self, takes_folders: bool) -> Result<Arc<BorrowedFiles>> {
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
            BorrowedFiles::stage(&folder, sources, takes_folders).map(Arc::new)
        })
        .await
    }

    /// Removes the workspace `name`, which must not be open.
    pub async fn remove(&self, name: &str) {
        let place = self.place(name);
        tidy(move || place.remove()).await;
    }

    /// Removes what this process staged, the run's own workspace if nothing has happened in it, and all else once no
    /// workspace is left. Every sandbox must have ended.
    pub async fn close(&self) {
        let main = self.main.lock().take();
        if let Some(main) = main
            && main.is_untouched().await.or_log("to look at a private workspace") == Some(true)
        {
            self.remove(MAIN).await;
        }
        let (folder, borrowed) = (self.folder.clone(), self.borrowed.get().cloned());
        tidy(move || {
            if let Some(borrowed) = borrowed {
                borrowed.discard();
            }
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

async fn tidy(work: impl FnOnce() + Send + 'static) {
    tokio::task::spawn_blocking(work).await.or_log("to remove the files of private workspaces");
}
