//! The steps that work on the commits and branches of the user's repository.

use serde::{Deserialize, Serialize};

/// One operation of `wf.git`. A host allows these only to a run that the user gave a backlog.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub enum GitWork {
    /// Gives the commit that new work starts from: the tip of the merge queue's branch, or else the run's base.
    Head,
    /// Makes a worktree that is a clean checkout.
    Checkout {
        /// The commit to check out.
        commit: String,
        /// Commits whose changes are then made to the files, with markers where they conflict.
        #[serde(default)]
        apply: Vec<String>,
    },
    /// Puts all changes of a checkout on a branch, as one commit.
    Commit {
        /// The checkout.
        worktree: String,
        /// The branch, under `bogie/` or `bogie-failed/`.
        branch: String,
        /// Who the branch belongs to. One that belongs to anyone else is left alone, and another name is taken.
        owner: String,
        /// The commit's message.
        message: String,
        /// What the commit must pass in a clean checkout, for a checkout with new ignored files to be removed.
        #[serde(default)]
        checks: Option<Vec<String>>,
    },
    /// Makes a commit that no branch has yet.
    Combine {
        /// The commit to build on.
        onto: String,
        /// The commits whose changes it gets.
        commits: Vec<String>,
        /// Its message.
        message: String,
        /// Whether `commits` become its parents too. Otherwise only their own changes are taken.
        #[serde(default)]
        merge: bool,
    },
    /// Runs commands on a clean checkout, up to the first that fails.
    Check {
        /// The commit to check out.
        commit: String,
        /// The commands.
        checks: Vec<String>,
    },
    /// Moves the merge queue's branch to a commit whose parent is its tip.
    Land {
        /// The commit.
        commit: String,
    },
    /// Finds those of some commits that the merge queue's branch lacks.
    Missing {
        /// The commits.
        commits: Vec<String>,
    },
    /// Deletes a branch that `Commit` made, unless someone has moved it or checked it out.
    DeleteBranch {
        /// The branch.
        branch: String,
        /// Who it was made for.
        owner: String,
    },
    /// Pushes a branch, and opens a draft pull request for it unless one is open.
    PullRequest {
        /// The branch.
        branch: String,
        /// The request's title.
        title: String,
        /// Its description.
        body: String,
        /// The branch to merge it into, if that is not the one that the run started from.
        #[serde(default)]
        base: Option<String>,
    },
}

impl GitWork {
    /// What the operation does, in words.
    pub(crate) fn describe(&self) -> &'static str {
        match self {
            Self::Head => "find the latest commit",
            Self::Checkout { .. } => "check out",
            Self::Commit { .. } => "commit",
            Self::Combine { .. } => "combine the changes",
            Self::Check { .. } => "run the checks",
            Self::Land { .. } => "land",
            Self::Missing { .. } => "look for what has landed",
            Self::DeleteBranch { .. } => "delete a branch",
            Self::PullRequest { .. } => "open a pull request",
        }
    }
}
