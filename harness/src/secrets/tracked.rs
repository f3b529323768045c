//! Which would-be secrets the repository's committed files hold. Those are no secrets, and masks would only get in the
//! way of work on the files.

use std::collections::{HashSet, VecDeque};
use std::path::Path;

use git2::{ObjectType, Oid};

use super::urls;
use super::values::Values;

const MOST_FILES: usize = 20_000;
const MOST_BYTES: usize = 128 << 20;
const FILE_BYTES: usize = 1 << 20;
const MOST_COMMITS_BACK: usize = 1_000;

/// The commit that was `HEAD` at `time`, in milliseconds since 1970. A secret that the agent commits stays a secret.
pub(super) fn head_at(workspace: &Path, time: u64) -> Option<Oid> {
    let repository = crate::repository::open(crate::repository::top_of(workspace)).ok()?;
    let head = repository.head().ok()?.peel_to_commit().ok()?;
    let mut commits =
        std::iter::successors(Some(head), |commit| commit.parent(0).ok()).take(MOST_COMMITS_BACK);
    commits.find(|commit| commit.time().seconds() <= (time / 1000) as i64).map(|commit| commit.id())
}

/// The `values` and the logins of URLs that are in the files of `commit`. The files nearest the top are searched first.
pub(super) fn held(workspace: &Path, commit: Oid, values: &Values) -> Result<HashSet<Vec<u8>>, git2::Error> {
    let repository = crate::repository::open(crate::repository::top_of(workspace))?;
    let objects = repository.odb()?;
    let mut trees = VecDeque::from([repository.find_commit(commit)?.tree_id()]);
    let mut held = HashSet::new();
    let mut files_read = 0;
    let mut bytes_read = 0;
    while let Some(tree) = trees.pop_front() {
        // A partial clone lacks some objects.
        let Ok(tree) = repository.find_tree(tree) else { continue };
        for entry in &tree {
            if files_read >= MOST_FILES || bytes_read >= MOST_BYTES {
                return Ok(held);
            }
            if entry.kind() == Some(ObjectType::Tree) {
                trees.push_back(entry.id());
            } else if objects.read_header(entry.id()).is_ok_and(|(size, _)| size <= FILE_BYTES) {
                let file = objects.read(entry.id())?;
                let bytes = file.data();
                let logins = urls::credentials(bytes).map(|credential| credential.login);
                let places = values.find(bytes).map(|found| found.place).chain(logins);
                held.extend(places.map(|place| bytes[place].to_vec()));
                files_read += 1;
                bytes_read += bytes.len();
            }
        }
    }
    Ok(held)
}
