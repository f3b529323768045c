//! Has git bring the copy of a checkout to a commit, with its filters and submodules.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::PrivateWorkspace;
use super::copy::{copy_file, free_place, remove};
use super::create::Copied;
use super::git::{SandboxedGit, path_list};
use crate::error::{Error, Result};
use crate::workspace::files::{is_real_folder, read_no_follow};
use crate::workspace::write::refuse_links;

/// The folders of the user's settings and hooks. A private workspace has them as the user trusted them, whatever is
/// committed.
pub(super) const CONFIGURATION: [&str; 2] = [".bogie", ".claude"];

impl PrivateWorkspace {
    /// Has git make the copy a clean checkout of its `HEAD`, and returns whether the source had uncommitted changes.
    pub(super) async fn reset(&mut self, copied: &Copied) -> Result<bool> {
        let mut policy = self.own_policy(self.place.state("scratch"));
        // No agent has been here yet, and git must be able to write every file.
        policy
            .hide
            .retain(|glob| glob.starts_with(['/', '~']) && !Path::new(glob).starts_with(&self.seen_top));
        policy.git_hooks.clear();
        policy.git_includes.retain(|path| !path.starts_with(&self.seen_top));
        let sandbox = SandboxedGit::start(&policy).await?;
        let reset = async {
            let is_dirty = self.reset_in(&sandbox, copied).await?;
            self.take_configuration(&sandbox).await.map(|()| is_dirty)
        };
        let reset = reset.await;
        sandbox.close().await;
        reset.map_err(|error| Error::refused(format!("cannot make a private workspace: {error}")))
    }

    /// Makes the configuration as it is in the user's checkout, and keeps git from committing what that changes.
    async fn take_configuration(&mut self, sandbox: &SandboxedGit) -> Result<()> {
        let mut taken = Vec::new();
        for name in CONFIGURATION
            .map(Path::new)
            .into_iter()
            .filter(|name| is_real_folder(&self.origin_top.join(name)))
        {
            self.take_from_origin(name, &mut taken).map_err(Error::at(&self.place.top))?;
        }
        if taken.is_empty() {
            return Ok(());
        }
        let git = sandbox.at(&self.seen_top);
        let tracked = git.paths(&[&["ls-files", "-z", "--"], &CONFIGURATION[..]].concat()).await?;
        let (changed, added): (Vec<_>, Vec<_>) = taken.into_iter().partition(|path| tracked.contains(path));
        git.run(&["update-index", "--skip-worktree", "-z", "--stdin"], &path_list(&changed)).await?;
        self.record.borrowed.extend(added);
        self.renew_snapshotter();
        Ok(())
    }

    /// Copies the files at `path` that differ in the user's checkout, and adds them to `taken`.
    fn take_from_origin(&self, path: &Path, taken: &mut Vec<PathBuf>) -> io::Result<()> {
        let (source, target) = (self.origin_top.join(path), self.outside_top().join(path));
        if self.record.borrowed.contains(path) || refuse_links(self.outside_top(), path).is_err() {
            return Ok(());
        }
        if is_real_folder(&source) {
            return fs::read_dir(source)?
                .try_for_each(|entry| self.take_from_origin(&path.join(entry?.file_name()), taken));
        }
        let content = |file: &Path| (read_no_follow(file).ok(), file.read_link().ok());
        if content(&source) != content(&target) {
            remove(&target);
            free_place(self.outside_top(), path)?.map_or(Ok(()), |target| copy_file(&source, &target))?;
            taken.push(path.into());
        }
        Ok(())
    }

    async fn reset_in(&self, sandbox: &SandboxedGit, copied: &Copied) -> Result<bool> {
        let git = sandbox.at(&self.seen_top).with("submodule.recurse", "false");
        let (cleaning, smudging) = (git.filters("clean").await, git.filters("smudge").await);
        let head = copied.head.map(|head| head.to_string()).unwrap_or_default();
        let is_dirty =
            !copied.untracked.is_empty() || !git.succeeds(&["diff", "--quiet", "--no-ext-diff", &head]).await;
        let both = Vec::from_iter(cleaning.iter().filter(|filter| smudging.contains(filter)));
        git.clone().requiring(both.clone()).run(&["reset", "-q", "--hard"], &[]).await?;
        // A filter that cannot work here would show only when the work is done.
        for filter in
            cleaning.iter().filter(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)))
        {
            let files = git.paths(&["ls-files", "-z", &format!(":(attr:filter={filter})")]).await?;
            let is_there = |file: &&PathBuf| self.outside_top().join(file).is_file();
            if let Some(file) = files.iter().find(is_there).and_then(|file| file.to_str()) {
                let tried = git.clone().requiring([filter]).run(&["hash-object", "--", file], &[]).await;
                tried.map_err(|error| {
                    Error::failed(format!("git's filter `{filter}` does not work in the sandbox: {error}"))
                })?;
            }
        }
        let mut repositories = vec![Path::new("")];
        for path in &copied.submodules {
            let above = repositories.iter().rfind(|above| path.starts_with(above)).copied().unwrap_or(path);
            let name = path.strip_prefix(above).unwrap_or(path).to_string_lossy();
            let listed =
                sandbox.at(&self.seen_top.join(above)).text(&["ls-tree", "HEAD", "--", &name]).await?;
            let Some(commit) = listed.strip_prefix("160000 commit ").and_then(|rest| rest.split('\t').next())
            else {
                if listed.is_empty() {
                    remove(&self.outside_top().join(path));
                }
                continue;
            };
            let inner = sandbox
                .at(&self.seen_top.join(path))
                .with("submodule.recurse", "false")
                .requiring(both.clone());
            let checked_out = inner.run(&["checkout", "-q", "--force", "--detach", commit], &[]).await;
            checked_out
                .map_err(|error| Error::failed(format!("the submodule {}: {error}", path.display())))?;
            repositories.push(path);
        }
        Ok(is_dirty)
    }
}
