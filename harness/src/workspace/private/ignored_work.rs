//! Keeps the ignored files that were written in an item's checkout. No commit has them, and the checkout is removed.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::PathBuf;

use super::PrivateWorkspace;
use super::copy::{copy_file, free_place, remove};
use crate::error::{Error, Result, blocking};
use crate::workspace::write::refuse_links;

/// An ignored file or folder with more than this written in it is taken for the product of a build, and is not kept.
const KEPT_BYTES: u64 = 10 << 20;

impl PrivateWorkspace {
    /// Copies the ignored files that have been `written` here to a folder that lasts as long as the run. It returns that
    /// folder if it has any, from now or from an earlier checkout of this name.
    pub async fn keep_ignored_work(
        &self,
        written: BTreeMap<PathBuf, Vec<PathBuf>>,
    ) -> Result<Option<PathBuf>> {
        let top = self.place.top.clone();
        let folder = self.place.run_folder().join(".ignored").join(top.file_name().unwrap_or_default());
        blocking(move || {
            let size = |file: &PathBuf| top.join(file).symlink_metadata().map_or(0, |found| found.len());
            let small = written.values().filter(|files| files.iter().map(size).sum::<u64>() <= KEPT_BYTES);
            for file in small.flatten() {
                // Through a link from an earlier copy, the removal would reach a file elsewhere.
                if refuse_links(&folder, file).is_ok() {
                    remove(&folder.join(file));
                }
                let Some(target) = free_place(&folder, file).map_err(Error::at(&folder))? else { continue };
                match copy_file(&top.join(file), &target) {
                    Err(error) if error.kind() == ErrorKind::PermissionDenied => {}
                    copied => copied.map_err(Error::at(&target))?,
                }
            }
            Ok(folder.is_dir().then_some(folder))
        })
        .await
    }
}
