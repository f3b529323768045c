//! Brings a private workspace's changes to a branch of the user's repository. Only objects cross, each under its hash.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bogie_rail::Author;
use git2::{FileMode, Oid, Repository};
use sha2::{Digest, Sha256};

use super::commit::{Committer, NewCommit};
use super::git::SandboxedGit;
use super::git_folder::{self, NewGitFolder, lfs_files, lfs_name};
use super::{PrivateWorkspace, StoredWorkspace};
use crate::error::{Error, LogFailure, Result, blocking};
use crate::workspace::files::name_some;
use crate::workspace::store::Store;
use crate::workspace::{REFLOG_MARK, objects};

/// The lock of a branch is taken to have no owner once it is this old.
const STALE_LOCK: Duration = Duration::from_secs(10);
/// A pack below both of these is stored as loose objects.
const LOOSE_OBJECTS: u32 = 100;
const LOOSE_BYTES: usize = 1 << 20;

/// The two ends of a run's own branch.
#[derive(Clone)]
pub(crate) struct BranchEnds {
    /// The id of the commit that it starts from.
    pub base: String,
    pub name: String,
}

/// The branch that is to get a private workspace's changes.
pub(crate) struct BranchTarget {
    pub name: String,
    /// Who the branch is for, if that is not the workspace. It then gets one commit, in the place of any that the
    /// agent made and any that it had for this owner.
    pub owner: Option<String>,
}

/// A branch that has a private workspace's changes.
pub(crate) struct Published {
    pub branch: String,
    pub commit: String,
    /// False if the agent has also left work on another branch or in its stash.
    pub is_whole: bool,
    pub warnings: Vec<String>,
}

impl BranchEnds {
    /// Checks the `base` and the `name` that a new run asks for, in the repository whose checkout is `top`.
    pub fn resolve(top: &Path, base: Option<&str>, name: &str) -> Result<Self> {
        let (git, base) = find_commit(top, base, "--worktree")?;
        if !git2::Branch::name_is_valid(name).unwrap_or(false) {
            return Err(Error::refused(format!(
                "`{name}` cannot name a branch; choose another with --branch"
            )));
        }
        if let Some(other) = branch_in_the_way(&git, name)? {
            return Err(Error::refused(format!(
                "the branch {name} cannot be made, as there is a branch {other}; choose another with --branch"
            )));
        }
        Ok(Self { base: base.to_string(), name: name.into() })
    }
}

/// A branch because of which `name` cannot be made: one of that name, or one above or below it.
pub(super) fn branch_in_the_way(git: &Repository, name: &str) -> Result<Option<String>> {
    let references = git.references_glob("refs/heads/*")?.flatten();
    let mut others = references.map(|reference| {
        String::from_utf8_lossy(&reference.name_bytes()["refs/heads/".len()..]).into_owned()
    });
    Ok(others.find(|other| Path::new(other).starts_with(name) || Path::new(name).starts_with(other)))
}

/// The repository whose checkout is `top`, and its commit `base` or else `HEAD`. An error says that `feature` needs them.
pub(super) fn find_commit(top: &Path, base: Option<&str>, feature: &str) -> Result<(Repository, Oid)> {
    let needs_commit = || Error::refused(format!("{feature} needs a git repository that has a commit"));
    let git = if top.join(".git").exists() { git_folder::open(top)? } else { return Err(needs_commit()) };
    let commit = match base {
        None => git_folder::head_commit(&git).ok_or_else(needs_commit)?,
        Some(base) => git
            .revparse_single(base)
            .and_then(|found| Ok(found.peel_to_commit()?.id()))
            .map_err(|_| Error::refused(format!("--base `{base}` names no commit of this repository")))?,
    };
    Ok((git, commit))
}

/// What the log of a branch says of each commit that the workspace at `place` put there.
pub(super) fn reflog_message(place: &StoredWorkspace) -> String {
    let names = Vec::from_iter(place.top.iter().map(|name| name.to_string_lossy()));
    format!("{REFLOG_MARK}the workspace {}", names[names.len().saturating_sub(2)..].join("/"))
}

/// What the log of a branch says of a commit that was put there for `owner`.
pub(super) fn owners_reflog_message(owner: &str) -> String {
    format!("{REFLOG_MARK}{owner}")
}

impl PrivateWorkspace {
    /// Commits the agent's changes to the branch `name` of the user's repository, and gives `None` if there are none.
    pub async fn publish(&self, name: &str, message: &str) -> Result<Option<Published>> {
        self.publish_to(&BranchTarget { name: name.into(), owner: None }, message).await
    }

    pub async fn publish_to(&self, target: &BranchTarget, message: &str) -> Result<Option<Published>> {
        let BranchTarget { name, owner } = target;
        let mark = owner.as_deref().map_or_else(|| reflog_message(&self.place), owners_reflog_message);
        let Some(base) = self.record.base.clone() else { return Ok(None) };
        let now = self.snapshotter.scan(Author::Agent).await?.tree;
        let (origin, own_mark, wanted) = (self.origin_top.clone(), mark.clone(), name.clone());
        let (branch, previous) =
            blocking(move || own_branch(&git_folder::open(&origin)?, &own_mark, &wanted)).await?;
        let mut changes = Store::open(&self.home)?.changes(&self.record.start, &now)?;
        for change in &mut changes {
            change.path = self.inner.join(&change.path);
        }

        let folder = tempfile::tempdir_in(self.place.state("")).map_err(Error::at(&self.place.top))?;
        let git_folder = folder.path().join("git");
        let origin = git_folder::open(&self.origin_top)?;
        let alternates = [self.objects.add(&origin, "".as_ref())?, self.seen_top.join(".git/objects")];
        NewGitFolder {
            source: &origin,
            path: &git_folder,
            checkout: &self.seen_top,
            alternates: &alternates,
        }
        .make_empty()?;
        drop(origin);
        let mut policy = self.own_policy(folder.path().join("scratch"));
        policy.write = false;
        policy.allow_write = vec![git_folder.clone()];
        let sandbox = SandboxedGit::start(&policy).await?;
        let committer =
            Committer { workspace: self, sandbox: &sandbox, git_folder: &git_folder, base: &base, changes };
        let made = match owner {
            Some(_) => committer.commit_on_base(message).await,
            None => committer.commit(previous.map(|id| id.to_string()).as_deref(), message).await,
        };
        let others = committer.other_references().await;
        sandbox.close().await;
        let left_out = new_among(&git_folder::open(&self.origin_top)?, others);
        let made = match (made?, &left_out) {
            (Some(made), _) => made,
            (None, Some(names)) => return Err(Error::failed(format!("it is only in the agent's {names}"))),
            (None, None) => return Ok(None),
        };

        let mut warnings = Vec::from_iter(left_out.iter().map(|names| {
            format!(
                "{branch} lacks the work in the agent's {names}, which stays in {}",
                self.folder().display()
            )
        }));
        if branch != *name && previous.is_none() && owner.is_none() {
            warnings.push(format!(
                "the branch {name} is checked out or has been moved, so the work is on {branch}"
            ));
        }
        if let Some(file) = &made.dropped {
            let file = file.display();
            warnings.push(format!("the agent committed your own file {file}, so {branch} has its changes as one commit without that"));
        }
        if !made.mixed.is_empty() {
            let files = name_some(&made.mixed);
            warnings.push(format!(
                "the branch {branch} has your uncommitted changes too where the agent built on them: {files}"
            ));
        }
        let published = Published {
            branch: branch.clone(),
            commit: made.id.clone(),
            is_whole: left_out.is_none(),
            warnings,
        };
        let (origin, place) = (self.origin_top.clone(), self.place.clone());
        blocking(move || {
            let git = git_folder::open(&origin)?;
            let lfs = lfs_files(&folder.path().join("git")).chain(lfs_files(&place.top.join(".git")));
            receive(&git, &made, &base, lfs).and_then(|tip| move_branch(&git, &mark, &branch, previous, tip))
        })
        .await?;
        Ok(Some(published))
    }
}

/// Words for those of the agent's `references` whose commit the user's repository `git` lacks.
fn new_among(git: &Repository, references: Vec<(String, String)>) -> Option<String> {
    let is_new = |id: &str| id.parse().is_ok_and(|id| git.find_commit(id).is_err());
    let new = references.into_iter().filter(|(id, _)| is_new(id)).take(20);
    let names =
        Vec::from_iter(new.map(|(_, name)| if name == "stash" { name } else { format!("branch {name}") }));
    (!names.is_empty()).then(|| names.join(", "))
}

/// The first of `name`, `name.2` and so on that is free or was last moved with `mark` in its log, and its tip. A branch
/// that the user has checked out or moved is never changed.
fn own_branch(git: &Repository, mark: &str, name: &str) -> Result<(String, Option<Oid>)> {
    for branch in std::iter::once(name.to_owned()).chain((2..1000).map(|number| format!("{name}.{number}"))) {
        let Ok(tip) = git.refname_to_id(&format!("refs/heads/{branch}")) else { return Ok((branch, None)) };
        if is_own(git, mark, &branch, tip)? {
            return Ok((branch, Some(tip)));
        }
    }
    Err(Error::failed(format!("every branch named like {name} is taken")))
}

/// Whether `branch` was last moved to its `tip` with `mark` in its log, and is not checked out.
pub(super) fn is_own(git: &Repository, mark: &str, branch: &str, tip: Oid) -> Result<bool> {
    let log = git.reflog(&format!("refs/heads/{branch}"))?;
    let is_marked = log
        .get(0)
        .is_some_and(|entry| entry.id_new() == tip && entry.message_bytes() == Some(mark.as_bytes()));
    Ok(is_marked && !is_checked_out(git, branch))
}

/// Whether any checkout of the repository is on `branch`, or is rebasing it.
pub(super) fn is_checked_out(git: &Repository, branch: &str) -> bool {
    let worktrees = std::fs::read_dir(git.commondir().join("worktrees")).into_iter().flatten().flatten();
    let folders = worktrees.map(|worktree| worktree.path()).chain([git.commondir().into()]);
    let files = folders.flat_map(|folder| {
        ["HEAD", "rebase-merge/head-name", "rebase-apply/head-name"].map(|name| folder.join(name))
    });
    let mut heads = files.filter_map(|file| std::fs::read_to_string(file).ok());
    heads.any(|head| head.trim().trim_start_matches("ref: ").strip_prefix("refs/heads/") == Some(branch))
}

/// Adds the commit's objects and the `lfs` files to `git`, and returns the commit.
fn receive(
    git: &Repository,
    made: &NewCommit,
    base: &str,
    lfs: impl Iterator<Item = PathBuf>,
) -> Result<Oid> {
    let failed = |error: git2::Error| Error::failed(error.message());
    add_pack(git, &made.pack)?;
    let tree = |commit: &str| git.find_commit(commit.parse()?)?.tree();
    let diff = git.diff_tree_to_tree(
        Some(&tree(base).map_err(failed)?),
        Some(&tree(&made.id).map_err(failed)?),
        None,
    );
    for file in diff
        .map_err(failed)?
        .deltas()
        .map(|delta| delta.new_file())
        .filter(|file| file.mode() == FileMode::Commit)
    {
        let path = file.path().unwrap_or("".as_ref());
        let submodule = git.workdir().and_then(|top| crate::repository::open(&top.join(path)).ok());
        if submodule.is_none_or(|submodule| submodule.find_commit(file.id()).is_err()) {
            return Err(Error::failed(format!(
                "the submodule {} is at a commit that yours lacks",
                path.display()
            )));
        }
    }
    for file in lfs {
        let target = git.commondir().join("lfs").join(lfs_name(&file));
        if !target.exists() && has_its_hash_as_name(&file).unwrap_or(false) {
            objects::copy(&file, &target).map_err(Error::at(&target))?;
        }
    }
    Ok(made.id.parse()?)
}

/// Adds the objects of `pack` to `git`. As git does, it unpacks a small one, since each pack slows every lookup.
fn add_pack(git: &Repository, pack: &[u8]) -> Result<()> {
    let count = pack.get(8..).and_then(<[u8]>::first_chunk).map(|count| u32::from_be_bytes(*count));
    let write_to = |objects: &git2::Odb<'_>| {
        let mut writer = objects.packwriter()?;
        writer.write_all(pack).map_err(Error::failed)?;
        Result::Ok(writer.commit().map(drop)?)
    };
    let objects = git.odb()?;
    if count >= Some(LOOSE_OBJECTS) || pack.len() >= LOOSE_BYTES {
        return write_to(&objects);
    }
    let folder = tempfile::tempdir().map_err(Error::failed)?;
    let scratch = Repository::init_bare(folder.path())?;
    let (packed, mut ids) = (scratch.odb()?, Vec::new());
    write_to(&packed)?;
    packed.foreach(|id| {
        ids.push(*id);
        true
    })?;
    for id in ids {
        let object = packed.read(id)?;
        objects.write(object.kind(), object.data())?;
    }
    Ok(())
}

fn has_its_hash_as_name(file: &Path) -> io::Result<bool> {
    let (mut source, mut hash, mut chunk) = (File::open(file)?, Sha256::new(), vec![0; 1 << 16]);
    while let count @ 1.. = source.read(&mut chunk)? {
        hash.update(&chunk[..count]);
    }
    let hash: String = hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect();
    Ok(lfs_name(file) == Path::new("objects").join(&hash[..2]).join(&hash[2..4]).join(&hash))
}

/// Removes the lock that a process left on a branch by dying while it moved that. A living one holds it for a moment.
fn clear_stale_lock(lock: &Path) {
    let made = || lock.symlink_metadata().and_then(|found| found.modified()).ok();
    let Some(first) = made() else { return };
    std::thread::sleep(STALE_LOCK.saturating_sub(first.elapsed().unwrap_or_default()));
    if made() == Some(first) {
        std::fs::remove_file(lock).or_log("to remove a stale lock of a branch");
    }
}

pub(super) fn move_branch(
    git: &Repository,
    mark: &str,
    branch: &str,
    previous: Option<Oid>,
    tip: Oid,
) -> Result<()> {
    let name = format!("refs/heads/{branch}");
    clear_stale_lock(&git.commondir().join(format!("{name}.lock")));
    let moved = git.reference_ensure_log(&name).and_then(|()| match previous {
        Some(previous) => git.reference_matching(&name, tip, true, previous, mark),
        None => git.reference(&name, tip, false, mark),
    });
    moved.map(drop).map_err(|error| Error::failed(error.message()))
}
