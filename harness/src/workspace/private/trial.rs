//! Throwaway private workspaces, in which a check is tried on other versions of the files.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bogie_rail::{Trial, WorkspaceChanges};

use super::borrowed::Borrowing;
use super::branch::find_commit;
use super::copy::{copy_file, copy_tree, free_place, remove};
use super::git::SandboxedGit;
use super::git_folder::head_commit;
use super::pool::remove_in_background;
use super::{BranchEnds, IgnoredBaseline, PrivateWorkspace, PrivateWorkspaces, StoredWorkspace};
use crate::error::{Error, LogFailure, Result, blocking};
use crate::repository;
use crate::workspace::files::is_real_folder;
use crate::workspace::store::Change;
use crate::workspace::write::{prune, refuse_links};
use crate::workspace::{Scanner, copy_over};

const PREFIX: &str = ".trial-";

impl PrivateWorkspaces {
    /// A workspace with the files of `trial`, made from the checkout of `baseline`.
    pub async fn for_trial(
        &self,
        baseline: &IgnoredBaseline,
        trial: &Trial,
        changes: &WorkspaceChanges,
    ) -> Result<PrivateWorkspace> {
        let (workspace, _) = self.create(&new_name(), &baseline.own, None, &baseline.files).await?;
        let (baseline, trial, changes) = (baseline.clone(), trial.clone(), changes.clone());
        blocking(move || {
            workspace.check_out(&trial.tree, &changes)?;
            workspace
                .arrange_ignored(&baseline, &trial, &changes)
                .map_err(Error::at(&workspace.place.top))?;
            workspace.exclude_borrowed_files().map_err(Error::at(&workspace.place.top))?;
            Ok(workspace)
        })
        .await
    }

    /// The tree of a clean checkout of the commit `base`, and that of the same with `patch` applied if there is one.
    /// Without a patch the change is in the checkout, so it starts at the last commit that `HEAD` shares with `base`.
    pub async fn trees_of_commit(
        &self,
        base: Option<&str>,
        patch: Option<&[u8]>,
    ) -> Result<(String, Option<String>)> {
        let commit = {
            let (git, commit) = find_commit(&self.origin_top, base, "`verify`")?;
            let fork = head_commit(&git)
                .filter(|_| patch.is_none())
                .and_then(|head| git.merge_base(commit, head).ok());
            fork.unwrap_or(commit)
        };
        let name = new_name();
        let ends = BranchEnds { base: commit.to_string(), name: format!("bogie{name}") };
        let borrowed = self.stage(Borrowing::SmallFiles).await?;
        let trees = async {
            let (workspace, _) = self.create(&name, &self.origin_top, Some(&ends), &borrowed).await?;
            let (workspace, before) = workspace.with_tree().await?;
            let Some(patch) = patch else { return Ok((before, None)) };
            workspace.apply(patch).await?;
            Ok((before, Some(workspace.with_tree().await?.1)))
        };
        let trees = trees.await;
        self.remove(&name).await;
        remove_in_background(move || borrowed.discard()).await;
        trees
    }
}

impl PrivateWorkspace {
    /// Whether its agents see it at the path of the user's checkout, under an overlay.
    pub fn has_overlay(&self) -> bool {
        self.overlay.is_some()
    }

    /// The top of its checkout, without the borrowed files.
    pub fn top(&self) -> &Path {
        &self.place.top
    }

    /// A folder for a sandbox's own files, which goes when the workspace does.
    pub fn sandbox_folder(&self) -> PathBuf {
        self.place.state("sandbox")
    }

    /// Removes a trial's workspace. Its sandbox must have ended.
    pub async fn discard(self) {
        let place = self.place.clone();
        drop(self);
        remove_in_background(move || place.remove()).await;
    }

    /// A scanner that reads every file. An agent can forge a file's size and time, and so its entry in the index.
    fn wary_scanner(&self) -> Result<Scanner> {
        Scanner::new(
            &self.home,
            &self.folder(),
            self.place.coverage_of(&self.record, SystemTime::UNIX_EPOCH, None),
        )
    }

    async fn with_tree(self) -> Result<(Self, String)> {
        blocking(move || self.wary_scanner()?.scan().map(|snapshot| (self, snapshot.tree))).await
    }

    async fn apply(&self, patch: &[u8]) -> Result<()> {
        let sandbox = SandboxedGit::start(&self.own_policy(self.place.state("scratch"))).await?;
        let git = sandbox.at(&self.seen_top);
        // The copies have other inodes than the index says, and `--index` would take that for changes.
        git.succeeds(&["update-index", "-q", "--refresh"]).await;
        let applied = git.run(&["apply", "--index", "--whitespace=nowarn", "-"], patch).await;
        sandbox.close().await;
        applied
            .map(drop)
            .map_err(|error| Error::refused(format!("the patch does not apply to the base: {error}")))
    }

    /// Gives the workspace the files of `tree`. Each of the `changes` gets a new time, so that it is built again.
    fn check_out(&self, tree: &str, changes: &WorkspaceChanges) -> Result<()> {
        let (mut scanner, root) = (self.wary_scanner()?, self.writable_folder());
        let now = scanner.scan()?.tree;
        let store = &scanner.store;
        let differences = store.changes(&now, tree)?;
        let is_missing = |change: &&Change| change.to.is_some_and(|file| file.is_unsaved());
        if let Some(change) = differences.iter().find(is_missing) {
            return Err(Error::failed(format!(
                "{} has changed, and is too large to keep",
                change.path.display()
            )));
        }
        copy_over(store, &root, &now, tree, None)?;
        self.update_index(&differences).or_log("to update a trial's index");
        for change in store.changes(&changes.start, &changes.tree)? {
            let file = root.join(&change.path);
            if refuse_links(&root, &change.path).is_ok()
                && file.symlink_metadata().is_ok_and(|found| found.is_file())
            {
                File::open(&file)
                    .and_then(|file| file.set_modified(SystemTime::now()))
                    .map_err(Error::at(&file))?;
            }
        }
        Ok(())
    }

    /// Has git's index follow the `changes` to the files, for a check that asks git which there are.
    fn update_index(&self, changes: &[Change]) -> Result<()> {
        if changes.is_empty() || !is_real_folder(&self.place.top.join(".git")) {
            return Ok(());
        }
        let mut git = repository::open(&self.place.top)?;
        git.set_workdir(&self.place.top, false)?;
        let mut index = git.index()?;
        for change in changes {
            let path = self.inner.join(&change.path);
            if change.to.is_none() {
                index.remove_path(&path)?;
            } else if change.from.is_none() || index.get_path(&path, 0).is_some() {
                index.add_path(&path)?;
            }
        }
        Ok(index.write()?)
    }

    /// Makes all that no tree shows as it was in the baseline, apart from what the trial wants as it is now.
    fn arrange_ignored(
        &self,
        baseline: &IgnoredBaseline,
        trial: &Trial,
        changes: &WorkspaceChanges,
    ) -> std::io::Result<()> {
        let root = self.writable_folder();
        for path in &changes.ignored {
            let is_new = baseline.files.locate(&self.inner.join(path)).symlink_metadata().is_err();
            if is_new && refuse_links(&root, path).is_ok() && fs::remove_dir(root.join(path)).is_ok() {
                prune(&root, path);
            }
        }
        for path in baseline.files.paths.iter().filter(|_| self.overlay.is_none()) {
            let source = baseline.files.locate(path);
            if (baseline.is_small || !source.is_dir())
                && let Some(target) = free_place(&self.place.top, path)?
            {
                copy_tree(&source, &target, &|_| false)?;
            }
        }
        // The change may have made the folder that a command starts in.
        for folder in trial.commands.iter().filter_map(|command| command.folder.as_ref()) {
            free_place(&root, &folder.join("any"))?;
        }
        let live = baseline.seen.join(&self.inner);
        for path in &trial.current_ignored {
            if refuse_links(&root, path).and(refuse_links(&live, path)).is_ok() {
                remove(&root.join(path));
                if let Some(target) = free_place(&root, path)? {
                    copy_file(&live.join(path), &target)?;
                }
            }
        }
        Ok(())
    }
}

pub(super) fn new_name() -> String {
    format!("{PREFIX}{:016x}", fastrand::u64(..))
}

/// Removes the trials in `folder` that a stop or a crash has left.
pub(super) fn remove_abandoned(folder: &Path) {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())) {
        let place = StoredWorkspace { top: entry.path().with_extension("") };
        if !place.is_open() {
            place.remove();
        }
    }
}
