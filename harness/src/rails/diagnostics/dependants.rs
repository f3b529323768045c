//! Guesses which files an edit can break, from the names that they share with it.
//!
//! The protocol has no dependable way to ask, and most servers judge only the files that are open.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use bogie_rail::{RailResult, Snapshots};
use similar::DiffTag;

use super::edits::{Edit, FILE_BYTES};
use super::pairing::line_diff;
use crate::clients::lsp::languages::{Language, is_importable, module_of};

/// A word that occurs in more files than this is too common to show a dependency.
const MAX_FILES_PER_WORD: usize = 200;
/// How much more a name counts in a file that may import the edited one, or is in the same folder.
const NEAR_WEIGHT: f64 = 8.0;

/// The hashes of the words in each file of one language, sorted.
#[derive(Default)]
pub(super) struct WordIndex {
    tree: Option<String>,
    files: BTreeMap<PathBuf, Vec<u32>>,
}

impl WordIndex {
    /// Reads the files that differ from the last tree's.
    pub fn update(&mut self, snapshots: &dyn Snapshots, language: &Language, tree: &str) -> RailResult<()> {
        let changes = snapshots.changes(self.tree.as_deref(), tree)?;
        for change in changes.into_iter().filter(|change| language.covers(&change.path)) {
            match change.to.and_then(|version| snapshots.content(&version, FILE_BYTES)) {
                Some(bytes) => self.files.insert(change.path, distinct(words(&bytes))),
                None => self.files.remove(&change.path),
            };
        }
        self.tree = Some(tree.into());
        Ok(())
    }

    /// The other files that are most likely to be affected. In a small project, that is all of them.
    pub fn dependants(&self, edits: &[Edit], limit: usize) -> Vec<PathBuf> {
        let others: Vec<_> =
            self.files.iter().filter(|(path, _)| edits.iter().all(|edit| edit.path != **path)).collect();
        let mut scores = BTreeMap::<&Path, f64>::new();
        for edit in edits.iter().filter(|edit| is_importable(&edit.path)) {
            let module = distinct(words(module_of(&edit.path).unwrap_or_default().as_bytes()));
            let imports = |known: &[u32]| {
                !module.is_empty() && module.iter().all(|word| known.binary_search(word).is_ok())
            };
            for (path, known) in others.iter().filter(|(_, known)| others.len() <= limit || imports(known)) {
                *scores.entry(path).or_default() += f64::from(imports(known)) / MAX_FILES_PER_WORD as f64;
            }
            for name in affected_names(edit) {
                let users = others.iter().filter(|(_, known)| known.binary_search(&name).is_ok());
                let users: Vec<_> = users.take(MAX_FILES_PER_WORD + 1).collect();
                for (path, known) in users.iter().filter(|_| users.len() <= MAX_FILES_PER_WORD) {
                    let near = imports(known) || path.parent() == edit.path.parent();
                    *scores.entry(path).or_default() +=
                        if near { NEAR_WEIGHT } else { 1.0 } / users.len() as f64;
                }
            }
        }
        let mut ranked = Vec::from_iter(scores);
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        ranked.into_iter().take(limit).map(|(path, _)| path.into()).collect()
    }
}

/// The words on the lines that an edit replaced, and on the lines that head the blocks around each change.
fn affected_names(edit: &Edit) -> BTreeSet<u32> {
    let [before, after] = [&edit.before, &edit.after].map(|text| text.as_deref().unwrap_or_default());
    let old: Vec<_> = before.lines().collect();
    let new: Vec<_> = after.lines().collect();
    let indent = |line: &&str| line.find(|c: char| !c.is_whitespace());
    let mut lines = Vec::new();
    for (_, removed, added) in line_diff(&old, &new).into_iter().filter(|(tag, ..)| *tag != DiffTag::Equal) {
        lines.extend(&old[removed.clone()]);
        let mut depth = old[removed.clone()].iter().chain(&new[added]).find_map(indent).unwrap_or(0);
        for line in old[..removed.start].iter().rev() {
            // A line such as `) -> int {` only ends a block's heading, so the search goes on to the heading's
            // start.
            let heads = line.trim_start().starts_with(char::is_alphabetic);
            if let Some(outer) = indent(line).filter(|outer| *outer < depth && heads) {
                depth = outer;
                lines.push(*line);
            }
        }
    }
    lines.into_iter().flat_map(|line| words(line.as_bytes())).collect()
}

fn words(text: &[u8]) -> impl Iterator<Item = u32> {
    let is_gap = |byte: &u8| byte.is_ascii() && !byte.is_ascii_alphanumeric() && *byte != b'_';
    text.split(is_gap)
        .filter(|word| word.first().is_some_and(|first| !first.is_ascii_digit()))
        .map(crc32fast::hash)
}

fn distinct(words: impl Iterator<Item = u32>) -> Vec<u32> {
    BTreeSet::from_iter(words).into_iter().collect()
}
