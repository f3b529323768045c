//! Fills a new private workspace: copies a checkout, and has git bring the copy to a commit.

use std::fs;
use std::path::{Path, PathBuf};

use git2::Oid;

use super::copy::{copy_files, copy_tree, remove, vacancy};
use super::git::SandboxedGit;
use super::git_folder::{self, NewGitFolder, SharedObjects, head_commit};
use super::survey::Survey;
use super::{BranchEnds, PrivateWorkspace};
use crate::error::{Error, Result};

/// The folders of the user's settings and hooks. A private workspace has them as the user trusted them, whatever is
/// committed.
pub(super) const CONFIGURATION: [&str; 2] = [".bogie", ".claude"];

/// What was copied.
pub(super) struct Copied {
    /// The commit that the source has checked out.
    pub head: Option<Oid>,
    pub submodules: Vec<PathBuf>,
    pub has_untracked_files: bool,
}

/// Copies the checkout at `source` to `top`, without its ignored files. With a `branch` to be on, it takes only what is
/// tracked. It blocks the thread.
pub(super) fn copy_checkout(
    source: &Path,
    top: &Path,
    data: &Path,
    objects: &SharedObjects,
    branch: Option<&BranchEnds>,
) -> Result<Copied> {
    let Survey { folders, mut tracked, untracked, mut repositories, .. } = Survey::of(source, data)?;
    let has_untracked_files = !untracked.is_empty();
    let mut needed = std::collections::BTreeSet::new();
    match branch {
        Some(_) => {
            repositories.retain(|repository| repository.is_tracked);
            needed.extend(tracked.iter().filter_map(|file| file.parent()));
            needed.extend(repositories.iter().map(|repository| &*repository.path));
        }
        None => needed.extend(folders.iter().map(PathBuf::as_path)),
    }
    for folder in needed.into_iter().chain([Path::new("")]) {
        fs::create_dir_all(top.join(folder)).map_err(Error::at(top))?;
    }
    let mut head = None;
    // The indexes go first. A file that the user saves meanwhile then shows as changed.
    for path in repositories.iter().map(|repository| &repository.path) {
        let is_top = path == Path::new("");
        let git = match git_folder::open(&source.join(path)) {
            Err(_) if branch.is_none() && !is_top => continue,
            opened => opened?,
        };
        let alternates = [objects.add(&git, path)?];
        let up = |levels: usize| PathBuf::from_iter(std::iter::repeat_n("..", levels));
        let name =
            Path::new(".git/modules").join(path.to_string_lossy().replace('%', "%25").replace('/', "%2f"));
        let (folder, checkout) = match is_top || !top.join(".git").exists() {
            true => (top.join(path).join(".git"), up(1)),
            false => {
                let link = format!("gitdir: {}\n", up(path.iter().count()).join(&name).display());
                fs::write(top.join(path).join(".git"), link).map_err(Error::at(top))?;
                (top.join(&name), up(3).join(path))
            }
        };
        let new_branch =
            branch.filter(|_| is_top).map(|ends| ends.base.parse().map(|base| (&*ends.name, base)));
        NewGitFolder { source: &git, path: &folder, checkout: &checkout, alternates: &alternates }
            .make_clone(new_branch.transpose()?)?;
        head = head.or(head_commit(&git).filter(|_| is_top));
    }
    tracked.extend(untracked.into_iter().filter(|_| branch.is_none()));
    copy_files(source, top, &tracked)?;
    let submodules =
        repositories.into_iter().map(|repository| repository.path).filter(|path| path != Path::new(""));
    Ok(Copied { head, submodules: submodules.collect(), has_untracked_files })
}

impl PrivateWorkspace {
    /// Has git make the copy a clean checkout of its `HEAD`, and returns whether the source had uncommitted changes.
    pub(super) async fn reset(&self, copied: &Copied) -> Result<bool> {
        let mut policy = self.own_policy(self.place.state("scratch"));
        // No agent has been here yet, and git must be able to write every file.
        policy
            .hide
            .retain(|glob| glob.starts_with(['/', '~']) && !Path::new(glob).starts_with(&self.seen_top));
        policy.git_hooks.clear();
        policy.git_includes.retain(|path| !path.starts_with(&self.seen_top));
        let sandbox = SandboxedGit::start(&policy).await?;
        let reset = self.reset_in(&sandbox, copied).await;
        sandbox.close().await;
        let is_dirty =
            reset.map_err(|error| Error::refused(format!("cannot make a private workspace: {error}")))?;
        for name in
            CONFIGURATION.map(Path::new).into_iter().filter(|name| self.origin_top.join(name).is_dir())
        {
            self.take_from_origin(name).map_err(Error::at(&self.place.top))?;
        }
        Ok(is_dirty)
    }

    /// Makes the files at `path` as they are in the user's checkout, unless they are borrowed anyway.
    fn take_from_origin(&self, path: &Path) -> std::io::Result<()> {
        let source = self.origin_top.join(path);
        if self.record.borrowed.contains(path) {
            return Ok(());
        }
        if source.symlink_metadata()?.is_dir() {
            return fs::read_dir(source)?
                .try_for_each(|entry| self.take_from_origin(&path.join(entry?.file_name())));
        }
        if crate::workspace::write::refuse_links(self.outside_top(), path).is_ok() {
            remove(&self.outside_top().join(path));
        }
        vacancy(self.outside_top(), path)?.map_or(Ok(()), |target| copy_tree(&source, &target, &|_| false))
    }

    async fn reset_in(&self, sandbox: &SandboxedGit, copied: &Copied) -> Result<bool> {
        let git = sandbox.at(&self.seen_top).with("submodule.recurse", "false");
        let (cleaning, smudging) = (git.filters("clean").await, git.filters("smudge").await);
        let head = copied.head.map(|head| head.to_string()).unwrap_or_default();
        let is_dirty =
            copied.has_untracked_files || !git.succeeds(&["diff", "--quiet", "--no-ext-diff", &head]).await;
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
