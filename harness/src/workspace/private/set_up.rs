//! Runs the user's set-up for private workspaces: once for all under an overlay, and else in each.

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use bogie_rail::Author;
use bogie_sandbox::Policy;

use super::borrowed::{BorrowedFiles, Borrowing};
use super::copy::free_place;
use super::pool::remove_in_background;
use super::{BranchEnds, PrivateWorkspace, PrivateWorkspaces};
use crate::error::{Error, Result, blocking};
use crate::home::make_private;
use crate::workspace::survey::Survey;
use crate::workspace::{Setup, SetupResult, Store};

impl PrivateWorkspaces {
    /// Gets the result of the set-up for a run that starts from a commit. Returns the tree on which it was built, unless
    /// each workspace has to build its own.
    pub(super) async fn set_up_for_all(
        &self,
        setup: &Setup,
        ends: &BranchEnds,
        show: &impl Fn(String),
    ) -> Result<Option<String>> {
        self.keep_start_files().await?;
        // The user's own `.venv` is left out, so that the result does not depend on it.
        let borrowed = self.stage(Borrowing::SmallFiles).await?;
        let made = async {
            let (workspace, _) = self.create(".setup", &self.origin_top, Some(ends), &borrowed).await?;
            let tree = workspace.snapshotter.scan(Author::User).await?.tree;
            let key = setup.key(&tree)?;
            let slot = format!("{key}{}", if workspace.overlay.is_some() { "" } else { "-downloads" });
            if let Some(kept) = setup.kept(&slot, &key) {
                show(if workspace.overlay.is_some() { setup.reused() } else { setup.running() });
                self.use_setup_result(SetupResult { folder: kept.folder, tree });
                return Ok(workspace.overlay.is_some().then_some(kept.tree));
            }
            show(setup.running());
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
                let target = free_place(&result.files(&self.home), path).map_err(Error::at(path))?;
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
        remove_in_background(move || {
            place.remove();
            borrowed.discard();
        })
        .await;
        made
    }

    /// Runs the set-up in a new workspace that lies at a path of its own. The set-up has the network, so it must see
    /// nothing that an agent wrote.
    pub(super) async fn set_up_alone(&self, workspace: &mut PrivateWorkspace) -> Result<()> {
        let (Some(setup), Some(result)) = (&self.setup, self.setup_result()) else { return Ok(()) };
        let wanted = workspace.snapshotter.scan(Author::User).await?.tree;
        workspace.change_files_to(&result.tree).await?;
        let _only_one = self.setting_up.lock().await;
        setup.run(workspace.setup_policy(), result).await?;
        let products = workspace.products_since(&result.tree).await?;
        workspace.record.borrowed.extend(products);
        workspace.renew_snapshotter();
        workspace.change_files_to(&wanted).await
    }

    /// The folder with the small ignored files as they were when the run started.
    fn start_files(&self) -> Result<PathBuf> {
        Ok(self.home.run(&self.folder.file_name().unwrap_or_default().to_string_lossy())?.join("start-files"))
    }

    /// Keeps the small ignored files, such as `.npmrc`, for the set-ups that run after an agent may have changed them.
    pub async fn keep_start_files(&self) -> Result<()> {
        if self.can_mount().await {
            return Ok(());
        }
        let (staged, folder) = (self.stage(Borrowing::SmallFiles).await?, self.start_files()?);
        blocking(move || {
            let kept = make_private(&folder).and_then(|()| staged.copy_into(&folder));
            staged.discard();
            kept
        })
        .await
    }

    pub(super) async fn stage_start_files(&self) -> Result<Arc<BorrowedFiles>> {
        let (kept, folder) = (self.start_files()?, self.folder.clone());
        blocking(move || {
            make_private(&folder)?;
            let files = ignore::WalkBuilder::new(&kept).standard_filters(false).build().flatten();
            let files = files.filter(|entry| entry.file_type().is_some_and(|kind| !kind.is_dir()));
            let sources =
                files.filter_map(|file| Some((kept.clone(), file.path().strip_prefix(&kept).ok()?.into())));
            BorrowedFiles::stage(&folder, sources.collect(), Borrowing::SmallFiles).map(Arc::new)
        })
        .await
    }
}

impl PrivateWorkspace {
    fn setup_policy(&self) -> Policy {
        let mut policy = self.policy.clone();
        policy.write = true;
        policy.protect.clear();
        policy.protect_files.clear();
        self.confine(&mut policy);
        policy
    }

    /// What has been added to the checkout since it had the files of `tree`, with paths from its top.
    async fn products_since(&self, tree: &str) -> Result<Vec<PathBuf>> {
        let now = self.snapshotter.scan(Author::Agent).await?.tree;
        let added =
            Store::open(&self.home)?.changes(tree, &now)?.into_iter().filter(|change| change.from.is_none());
        let mut products = Vec::from_iter(added.map(|change| self.inner.join(change.path)));
        let (top, data) = (self.place.top.clone(), self.home.data.clone());
        products.extend(blocking(move || Survey::of(&top, &data)).await?.ignored);
        products.retain(|path| !self.record.borrowed.contains(path));
        Ok(products)
    }

    /// Gives a new time stamp to each file that differs from `tree`, so that what was built from `tree` is built again.
    pub(super) fn touch_files_unlike(&self, tree: &str) -> Result<()> {
        for change in Store::open(&self.home)?.changes(tree, &self.record.start)? {
            if change.to.is_some_and(|file| file.is_regular()) {
                let file = File::open(self.writable_folder().join(&change.path));
                file.and_then(|file| file.set_modified(SystemTime::now()))
                    .map_err(Error::at(&change.path))?;
            }
        }
        Ok(())
    }
}
