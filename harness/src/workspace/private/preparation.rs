//! The last changes to a new private workspace, before an agent sees it.

use std::fs;
use std::io::Write;
use std::sync::Arc;
use std::time::SystemTime;

use super::PrivateWorkspace;
use super::copy::remove;
use crate::error::Result;
use crate::workspace::files::{is_real_folder, read_no_follow};
use crate::workspace::write::refuse_links;
use crate::workspace::{Scanner, Snapshotter, copy_over};

impl PrivateWorkspace {
    pub(super) fn renew_snapshotter(&mut self) {
        let root = self.overlay.as_ref().map(|overlay| overlay.handle().root());
        let coverage = self.place.coverage_of(&self.record, SystemTime::now(), root);
        self.snapshotter = Arc::new(Snapshotter::new(self.home.clone(), self.folder(), coverage));
    }

    pub(super) async fn change_files_to(&self, wanted: &str) -> Result<()> {
        let (root, wanted) = (self.writable_folder(), wanted.to_owned());
        let change = move |scanner: &mut Scanner| {
            let now = scanner.rescan()?.tree;
            copy_over(&scanner.store, &root, &now, &wanted, None)
        };
        self.snapshotter.exclusively(change).await
    }

    /// Makes git ignore the borrowed files that no rule names, such as a `node_modules` that the set-up made.
    pub(super) fn exclude_borrowed_files(&self) -> std::io::Result<()> {
        let info = self.outside_top().join(".git/info");
        if !is_real_folder(&self.outside_top().join(".git")) || self.record.borrowed.is_empty() {
            return Ok(());
        }
        refuse_links(self.outside_top(), ".git/info/exclude".as_ref())?;
        fs::create_dir_all(&info)?;
        let mut rules = read_no_follow(&info.join("exclude")).unwrap_or_default();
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
}
