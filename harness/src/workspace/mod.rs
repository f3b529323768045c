//! The history of a workspace's files, as git trees in a store of Bogie's own, and private workspaces.

mod diff;
mod files;
mod filter;
mod index;
mod local;
mod merge;
mod objects;
mod presence;
mod private;
mod scan;
mod setup;
mod snapshot;
mod snapshotter;
mod store;
mod survey;
mod sweep;
mod undo;
mod write;

pub(crate) use diff::{changed_files, other_changes, patch, patch_between, tree_without_agent, undone};
pub(crate) use local::{LocalWorkspace, OwnBranch, StoredSnapshots};
pub(crate) use merge::{PendingMerge, copy_over, merged_tree};
pub(crate) use private::{
    BranchEnds, BranchTarget, Combination, IgnoredBaseline, KeptFiles, Landing, PrivateWorkspace,
    PrivateWorkspaces, Published, StepSource, StepTrees, StoredWorkspace, UserBranches, commit_message,
    upgrade,
};
pub(crate) use scan::{Coverage, Scanner};
pub(crate) use setup::{Setup, SetupResult};
pub(crate) use snapshotter::Snapshotter;
pub(crate) use store::Store;
pub(crate) use undo::{Destination, UndoPlan, tracked_steps};
pub use undo::{UndoOutcome, UndoRequest};

/// Starts the message of each entry that Bogie makes in a log of references.
const REFLOG_MARK: &str = "bogie: ";
