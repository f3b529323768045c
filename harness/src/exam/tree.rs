//! Reads the files of a stored tree as text.

use std::collections::BTreeMap;

use bogie_rail::{FileVersion, RailResult, Snapshots};

/// A larger file is judged by its name alone.
const MOST_BYTES: usize = 2 << 20;

/// The files of one snapshot, by their paths. Each method blocks the thread.
pub(super) struct Tree<'a> {
    snapshots: &'a dyn Snapshots,
    files: BTreeMap<String, FileVersion>,
}

impl<'a> Tree<'a> {
    pub fn open(snapshots: &'a dyn Snapshots, tree: &str) -> RailResult<Self> {
        let files = snapshots.changes(None, tree)?.into_iter();
        let files = files.filter_map(|file| Some((file.path.to_string_lossy().into(), file.to?)));
        Ok(Self { snapshots, files: files.collect() })
    }

    pub fn has(&self, path: &str) -> bool {
        self.files.contains_key(path)
    }

    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.files.keys().map(String::as_str)
    }

    /// The files in and below `folder`, which is empty for the top.
    pub fn below(&self, folder: &str) -> impl Iterator<Item = &str> {
        let prefix = join(folder, "");
        let from_there = self.files.range(prefix.clone()..).map(|(path, _)| path.as_str());
        from_there.take_while(move |path| path.starts_with(&prefix))
    }

    pub fn text(&self, path: &str) -> Option<String> {
        text(self.snapshots, self.files.get(path)?)
    }
}

/// A file's content, if it is UTF-8 and not too large.
pub(super) fn text(snapshots: &dyn Snapshots, file: &FileVersion) -> Option<String> {
    String::from_utf8(snapshots.content(file, MOST_BYTES)?).ok()
}

/// The folder and the name of the file at `path`.
pub(super) fn split_path(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

pub(super) fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.into() } else { format!("{folder}/{name}") }
}

/// Where the relative `path` leads from `folder`.
pub(super) fn resolve(folder: &str, path: &str) -> String {
    let mut names = Vec::new();
    for name in folder.split('/').chain(path.split('/')) {
        match name {
            "" | "." => {}
            ".." => drop(names.pop()),
            name => names.push(name),
        }
    }
    names.join("/")
}
