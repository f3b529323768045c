//! Keeps the ignored files that were written in an item's checkout. No commit has them, and the checkout is removed.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::PrivateWorkspace;
use super::copy::{copy_file, free_place, remove};
use crate::error::{Error, Result, blocking};

/// An ignored file or folder with more than this written in it is taken for the product of a build, and is not kept.
const KEPT_BYTES: u64 = 10 << 20;

/// The ignored files that were written in a checkout.
pub(crate) struct IgnoredWork {
    /// The outermost ignored files and folders with any, relative to the checkout's top.
    pub paths: Vec<PathBuf>,
    /// Where the copies are, if there are any.
    pub folder: Option<PathBuf>,
}

impl PrivateWorkspace {
    pub(super) fn ignored_work_folder(&self) -> PathBuf {
        self.place.run_folder().join(".ignored").join(self.place.top.file_name().unwrap_or_default())
    }

    /// Copies the ignored files that have been written here to a folder that lasts as long as the run.
    pub async fn keep_ignored_work(&self) -> Result<IgnoredWork> {
        let written = self.written_ignored_files().await?;
        let (top, folder) = (self.place.top.clone(), self.ignored_work_folder());
        blocking(move || {
            let size = |file: &PathBuf| top.join(file).symlink_metadata().map_or(0, |found| found.len());
            let small = written.values().filter(|files| files.iter().map(size).sum::<u64>() <= KEPT_BYTES);
            for file in small.flatten() {
                // Through a link from an earlier copy, the removal would reach a file elsewhere.
                if !file.ancestors().skip(1).any(|above| folder.join(above).is_symlink()) {
                    remove(&folder.join(file));
                }
                copy_unless_there(&top, &folder, file).map_err(Error::at(&folder))?;
            }
            let paths = Vec::from_iter(written.into_keys());
            Ok(IgnoredWork {
                folder: Some(folder).filter(|folder| !paths.is_empty() && folder.is_dir()),
                paths,
            })
        })
        .await
    }

    /// Gives a checkout that has been made again the ignored files that were kept of it.
    pub(super) async fn restore_ignored_work(&self) -> Result<()> {
        let (top, folder) = (self.outside_top().to_owned(), self.ignored_work_folder());
        blocking(move || restore(&folder, &top, "".as_ref()).map_err(Error::at(&folder))).await
    }
}

fn copy_unless_there(from: &Path, to: &Path, file: &Path) -> io::Result<()> {
    free_place(to, file)?.map_or(Ok(()), |target| copy_file(&from.join(file), &target))
}

fn restore(folder: &Path, top: &Path, path: &Path) -> io::Result<()> {
    match folder.join(path).symlink_metadata() {
        Ok(found) if found.is_dir() => fs::read_dir(folder.join(path))?
            .try_for_each(|entry| restore(folder, top, &path.join(entry?.file_name()))),
        Ok(_) => copy_unless_there(folder, top, path),
        Err(_) => Ok(()),
    }
}
