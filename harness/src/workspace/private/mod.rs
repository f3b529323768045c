//! Private workspaces: checkouts of their own that agents see at the path of the user's.
//!
//! A private workspace is a copy of the checkout with a git folder of its own. It is the upper layer of an overlay whose
//! lower layer has the user's ignored files. Where no overlay can be mounted, agents see the copy at its own path.

mod borrowed;
mod branch;
mod checkout;
mod checks;
mod commit;
mod copy;
mod create;
mod git;
mod git_folder;
mod ignored_changes;
mod ignored_work;
mod kept;
mod leftovers;
mod pool;
mod preparation;
mod reset;
mod set_up;
mod stored;
mod trial;
pub(crate) mod upgrade;
mod user_branches;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bogie_sandbox::{Overlay, Policy};

use super::Snapshotter;
use crate::environment::paths_matching;
use crate::home::Home;
use crate::repository::common_folder;
pub(crate) use branch::{BranchEnds, BranchTarget, Published};
pub(crate) use commit::commit_message;
use git_folder::SharedObjects;
pub(crate) use ignored_changes::IgnoredBaseline;
pub(crate) use kept::KeptFiles;
pub(crate) use pool::{PrivateWorkspaces, StepSource, StepTrees};
use stored::Record;
pub(crate) use stored::StoredWorkspace;
pub(crate) use user_branches::{Combination, Landing, UserBranches};

/// What a private workspace starts from.
#[derive(Clone, Copy, PartialEq)]
enum Start {
    /// A clean checkout of a commit.
    Commit,
    /// Another workspace's files as they are, with its uncommitted changes.
    Files,
}

/// A private workspace that this process has open.
pub(crate) struct PrivateWorkspace {
    home: Home,
    place: StoredWorkspace,
    record: Record,
    start: Start,
    /// The top of the user's checkout.
    origin_top: PathBuf,
    /// Where agents see the top of this one.
    seen_top: PathBuf,
    /// The way from a checkout's top to the workspace.
    inner: PathBuf,
    objects: Arc<SharedObjects>,
    /// The policy of the run's first agent, as it would be in the user's folder.
    policy: Policy,
    overlay: Option<Overlay>,
    pub snapshotter: Arc<Snapshotter>,
    _lock: File,
}

impl PrivateWorkspace {
    /// The workspace's folder as its agents see it.
    pub fn path(&self) -> PathBuf {
        self.seen_top.iter().chain(&self.inner).collect()
    }

    /// The tree of its files before any agent worked on them.
    pub fn start_tree(&self) -> &str {
        &self.record.start
    }

    /// The folder that holds its files, apart from the borrowed ones. Only reading is safe there.
    pub fn folder(&self) -> PathBuf {
        self.place.top.iter().chain(&self.inner).collect()
    }

    /// The path by which this process changes its files.
    pub fn writable_folder(&self) -> PathBuf {
        self.outside_top().join(&self.inner)
    }

    fn outside_top(&self) -> &Path {
        self.overlay.as_ref().map_or(&self.place.top, |overlay| overlay.handle().root())
    }

    /// Moves a `policy` for the user's folder to this workspace.
    pub fn confine(&self, policy: &mut Policy) {
        let literal = |path: &Path| globset::escape(&path.to_string_lossy());
        policy.overlay = self.overlay.as_ref().map(|overlay| overlay.handle().clone());
        policy.visible.push(self.objects.folder.clone());
        if self.overlay.is_none() {
            // What an absolute path protects or hides in the user's folder is so in the copy too.
            for globs in [&mut policy.protect, &mut policy.hide] {
                let absolute =
                    Vec::from_iter(globs.iter().filter(|glob| glob.starts_with(['/', '~'])).cloned());
                globs.extend(
                    paths_matching(&policy.workspace, &absolute)
                        .iter()
                        .map(|path| format!("./{}", literal(path))),
                );
            }
            for path in policy.git_hooks.iter_mut().chain(&mut policy.git_includes) {
                *path = path
                    .strip_prefix(&self.origin_top)
                    .map_or(path.clone(), |inner| self.seen_top.join(inner));
            }
            // A check must not pass by testing the user's files, as it would through an editable install.
            policy.allow_write.retain(|path| !self.is_users(path));
            policy.visible.retain(|path| !self.is_users(path));
            policy.allow_read.retain(|path| !self.is_users(path));
            policy.needs.retain(|path| !self.is_users(path));
            policy.hide.push(literal(&self.origin_top));
            policy.visible.extend(
                reset::CONFIGURATION
                    .iter()
                    .map(|name| self.origin_top.join(name))
                    .filter(|path| path.is_dir()),
            );
            policy.visible.extend((self.inner != Path::new("")).then(|| self.seen_top.clone()));
            policy.workspace = self.path();
        }
        let outside_git = common_folder(&self.origin_top).filter(|git| !git.starts_with(&self.origin_top));
        policy.allow_write.retain(|path| outside_git.as_ref().is_none_or(|git| !path.starts_with(git)));
        policy.hide.extend(outside_git.as_deref().map(literal));
        if policy.write && self.inner != Path::new("") && self.place.top.join(".git").is_dir() {
            policy.allow_write.push(self.seen_top.join(".git"));
        }
    }

    /// Whether `path` is in the user's checkout, and not in Bogie's data, which may lie there.
    fn is_users(&self, path: &Path) -> bool {
        path.starts_with(&self.origin_top) && !path.starts_with(&self.home.data)
    }

    /// The policy for Bogie's own commands in the whole checkout, with no network.
    fn own_policy(&self, scratch: PathBuf) -> Policy {
        let mut policy = self.policy.clone();
        policy.scratch = scratch;
        policy.write = true;
        policy.protect.clear();
        policy.protect_files.clear();
        policy.allow_hosts.clear();
        policy.workspace.clone_from(&self.origin_top);
        self.confine(&mut policy);
        policy.workspace.clone_from(&self.seen_top);
        policy
    }
}
