//! What Bogie itself reads and changes among a private workspace's files.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use bogie_rail::Author;
use bogie_sandbox::Policy;

use super::copy::remove;
use super::{PrivateWorkspace, Survey};
use crate::error::{Error, Result, blocking};
use crate::repository::is_cache;
use crate::workspace::objects::{object_files, object_name};
use crate::workspace::{Scanner, Snapshotter, Store, copy_over, filter};

impl PrivateWorkspace {
    /// The tree of its files before any agent worked on them.
    pub fn start_tree(&self) -> &str {
        &self.record.start
    }

    pub(super) fn setup_policy(&self) -> Policy {
        let mut policy = self.policy.clone();
        policy.write = true;
        policy.protect.clear();
        self.confine(&mut policy);
        policy
    }

    pub(super) fn renew_snapshotter(&mut self) {
        let root = self.overlay.as_ref().map(|overlay| overlay.handle().root());
        let coverage = self.place.coverage_of(&self.record, SystemTime::now(), root);
        self.snapshotter = Arc::new(Snapshotter::new(self.home.clone(), self.folder(), coverage));
    }

    pub(super) async fn change_files_to(&self, wanted: &str) -> Result<()> {
        let (root, wanted) = (self.writable_folder(), wanted.to_owned());
        let change = move |scanner: &mut Scanner| {
            let now = scanner.rescan()?.tree;
            copy_over(&scanner.store, &root, &now, &wanted)
        };
        self.snapshotter.exclusively(change).await
    }

    /// What has been added to the checkout since it had the files of `tree`, with paths from its top.
    pub(super) async fn products_since(&self, tree: &str) -> Result<Vec<PathBuf>> {
        let now = self.snapshotter.scan(Author::Agent).await?.tree;
        let added =
            Store::open(&self.home)?.changes(tree, &now)?.into_iter().filter(|change| change.from.is_none());
        let mut products = Vec::from_iter(added.map(|change| self.inner.join(change.path)));
        let (top, data) = (self.place.top.clone(), self.home.data.clone());
        products.extend(blocking(move || Survey::of(&top, &data)).await?.ignored);
        products.retain(|path| !self.record.borrowed.contains(path));
        Ok(products)
    }

    /// Makes git ignore the borrowed files that no rule names, such as a `node_modules` that the set-up made.
    pub(super) fn exclude_borrowed_files(&self) -> std::io::Result<()> {
        let info = self.outside_top().join(".git/info");
        if !self.outside_top().join(".git").is_dir() || self.record.borrowed.is_empty() {
            return Ok(());
        }
        fs::create_dir_all(&info)?;
        let mut rules = fs::read(info.join("exclude")).unwrap_or_default();
        for path in &self.record.borrowed {
            let escaped = path.to_string_lossy().chars().fold(String::new(), |mut escaped, c| {
                escaped.extend("\\*?[ ".contains(c).then_some('\\').into_iter().chain([c]));
                escaped
            });
            write!(rules, "\n/{escaped}")?;
        }
        rules.push(b'\n');
        // The copy may be a link to the user's own file.
        remove(&info.join("exclude"));
        fs::write(info.join("exclude"), rules)
    }

    /// Gives a new time stamp to each file that differs from `tree`, so that what was built from `tree` is built again.
    pub(super) fn touch_files_unlike(&self, tree: &str) -> Result<()> {
        for change in Store::open(&self.home)?.changes(tree, &self.record.start)? {
            if change.to.is_some_and(|file| file.is_regular()) {
                let file = File::open(self.writable_folder().join(&change.path));
                file.and_then(|file| file.set_modified(SystemTime::now()))
                    .map_err(Error::at(&change.path))?;
            }
        }
        Ok(())
    }

    /// Whether removing it would lose nothing: no change, commit or stash, and no ignored file but the caches of tools.
    pub(super) async fn is_untouched(&self) -> Result<bool> {
        if self.snapshotter.scan(Author::Agent).await?.tree != self.record.start {
            return Ok(false);
        }
        let (top, data, borrowed) =
            (self.place.top.clone(), self.home.data.clone(), self.record.borrowed.clone());
        blocking(move || {
            let has_objects =
                object_files(&top.join(".git/objects")).any(|file| object_name(&file).is_some());
            let is_by_product = |path: &PathBuf| {
                borrowed.contains(path)
                    || is_cache(path)
                    || filter::CACHE_MARKERS.iter().any(|marker| top.join(path).join(marker).exists())
            };
            Ok(!has_objects && Survey::of(&top, &data)?.ignored.iter().all(is_by_product))
        })
        .await
    }
}
