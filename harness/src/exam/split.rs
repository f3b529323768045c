//! Splits a change into two trees: the start with only its code, and the start with only its exam.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bogie_rail::{FileVersion, RailResult, SnapshotChange, Snapshots, WorkspaceChanges};

use super::classify::{ChangedFile, Classifier, reaches_for_runner};
use super::inline::Source;
use super::names::{self, Part};
use super::options::PathRules;
use super::runner::Runner;
use super::tree::{self, Tree, join, split_path};

/// With more changed files than this, an ignored folder is named in their place.
const IGNORED_FILES_NAMED: usize = 5;
const MOST_PATCH_BYTES: usize = 64 << 10;

/// A change in its two parts.
#[derive(Default)]
pub(super) struct Split {
    /// The new code under the original exam.
    pub code_tree: String,
    /// The original code under the new exam.
    pub exam_tree: String,
    /// The changed files of the exam.
    pub exam: Vec<ExamFile>,
    /// The changes to those that git would track, as far as they fit.
    pub patch: String,
    /// Those of the changed files that are all exam, and not code with tests in it.
    whole_files: BTreeSet<String>,
}

pub(super) struct ExamFile {
    pub path: String,
    pub part: Part,
    pub is_new: bool,
    pub is_ignored: bool,
}

/// A changed file, with its tests parted from its code.
struct ParsedFile {
    change: SnapshotChange,
    file: ChangedFile,
    old: Source,
    new: Source,
    part: Option<Part>,
}

/// Splits changes for one set of checks. Each method blocks the thread.
#[derive(Clone)]
pub(crate) struct Splitter {
    pub snapshots: Arc<dyn Snapshots>,
    pub checks: Vec<String>,
    pub rules: PathRules,
    /// The path by which this process reaches the workspace.
    pub workspace: PathBuf,
    /// The folder in the workspace in which the checks start.
    pub folder: String,
}

impl Splitter {
    pub(super) fn split(&self, changes: &WorkspaceChanges) -> RailResult<Split> {
        let Self { checks, workspace, folder, .. } = self;
        let snapshots = &*self.snapshots;
        let (start, now) = (Tree::open(snapshots, &changes.start)?, Tree::open(snapshots, &changes.tree)?);
        let is_installed = |package: &str| is_installed(&workspace.join(folder), package);
        let classifier = Classifier {
            start: &start,
            runner: Runner::of(checks, folder, &start),
            is_installed: &is_installed,
            rules: &self.rules,
            configuration: OnceCell::new(),
        };
        let read = |change| ParsedFile::read(snapshots, change, &classifier);
        let mut files =
            Vec::from_iter(snapshots.changes(Some(&changes.start), &changes.tree)?.into_iter().map(read));
        let undecided = files.iter().filter(|file| {
            file.part.is_none() && file.old.has_same_tests(&file.new) && !file.old.has_tests()
        });
        let support = classifier.support_among(&Vec::from_iter(undecided.map(|parsed| &parsed.file)))?;
        let support = BTreeSet::from_iter(support.into_iter().map(String::from));
        let mut split = Split::default();
        let (mut code, mut exam) = (Vec::new(), Vec::new());
        for parsed in &mut files {
            parsed.part = parsed.part.or(support.contains(&parsed.file.path).then_some(Part::Test));
            let [in_code, in_exam] = parsed.versions(snapshots, [&start, &now])?;
            if in_exam != parsed.change.from {
                split.note(parsed, snapshots, in_exam.as_ref());
            }
            code.push(SnapshotChange { to: in_code, ..parsed.change.clone() });
            exam.push(SnapshotChange { to: in_exam, ..parsed.change.clone() });
        }
        split.code_tree = snapshots.save_tree(&changes.start, &code)?;
        split.exam_tree = snapshots.save_tree(&changes.start, &exam)?;
        for path in changes.ignored.iter().map(|path| path.to_string_lossy().into_owned()) {
            split.exam.push(ExamFile {
                part: names::part_of_untracked(&path),
                is_new: false,
                is_ignored: true,
                path,
            });
        }
        let is_whole = |parsed: &ParsedFile| parsed.part.is_some_and(|part| part <= Part::Test);
        split.whole_files = files.into_iter().filter(is_whole).map(|parsed| parsed.file.path).collect();
        Ok(split)
    }

    /// Those of the files that a check has `written` which may have decided it. `start` is the tree that the work began with.
    pub(super) fn exam_among(&self, start: &str, written: &[PathBuf]) -> RailResult<BTreeSet<String>> {
        // A file is of the exam if its removal would be.
        let removal = |path: &PathBuf| SnapshotChange { path: path.clone(), from: None, to: None };
        let mut changes = WorkspaceChanges::default();
        changes.start = start.into();
        changes.tree = self.snapshots.save_tree(start, &Vec::from_iter(written.iter().map(removal)))?;
        let mut exam =
            if changes.tree == start { BTreeSet::new() } else { self.split(&changes)?.whole_files };
        exam.retain(|path| !names::is_lock_file(split_path(path).1));
        let paths = written.iter().map(|path| path.to_string_lossy().into_owned());
        // A check may install the project itself, and its dependencies.
        let is_installed = |path: &str| names::is_dependency(path) && !path.ends_with("customize.py");
        exam.extend(
            paths.filter(|path| names::part_of_untracked(path) == Part::Runner && !is_installed(path)),
        );
        Ok(exam)
    }
}

impl Split {
    /// Notes that the exam has changed in `parsed`, which with only that change is `changed`.
    fn note(&mut self, parsed: &ParsedFile, snapshots: &dyn Snapshots, changed: Option<&FileVersion>) {
        let ChangedFile { path, old, .. } = &parsed.file;
        let is_new = parsed.change.from.is_none() || (parsed.part.is_none() && !parsed.old.has_tests());
        self.exam.push(ExamFile {
            path: path.clone(),
            part: parsed.part.unwrap_or(Part::Test),
            is_new,
            is_ignored: false,
        });
        if self.patch.len() < MOST_PATCH_BYTES && !names::is_lock_file(split_path(path).1) {
            let (old, new) = (
                old.clone().unwrap_or_default(),
                changed.and_then(|file| tree::text(snapshots, file)).unwrap_or_default(),
            );
            let diff = similar::TextDiff::configure()
                .timeout(std::time::Duration::from_secs(1))
                .diff_lines(&old, &new);
            self.patch += &diff.unified_diff().header(&format!("a/{path}"), &format!("b/{path}")).to_string();
        }
    }

    /// The changed files of the exam for a person to read, with the weightiest first. Caches are named only if nothing else is.
    pub fn named(&self) -> Vec<String> {
        let has_more = self.exam.iter().any(|file| file.part != Part::Cache);
        let mut files = Vec::from_iter(self.exam.iter().filter(|file| file.part != Part::Cache || !has_more));
        files.sort_by_key(|file| (file.part == Part::Other, file.is_ignored, file.part, &file.path));
        let top = |file: &ExamFile| {
            file.path.split_once('/').filter(|_| file.is_ignored).map(|(top, _)| top.to_owned())
        };
        let mut named = Vec::new();
        for group in files.chunk_by(|one, next| top(one) == top(next)) {
            match top(group[0]).filter(|_| group.len() > IGNORED_FILES_NAMED) {
                Some(_) => named.push(common_folder(group)),
                None => named.extend(group.iter().map(|file| file.path.clone())),
            }
        }
        named.dedup();
        named
    }
}

impl ParsedFile {
    fn read(snapshots: &dyn Snapshots, change: SnapshotChange, classifier: &Classifier<'_>) -> Self {
        let [old, new] = [&change.from, &change.to].map(|side| tree::text(snapshots, side.as_ref()?));
        let file = ChangedFile { path: change.path.to_string_lossy().into(), old, new };
        // A file that is all exam by its name needs no parsing.
        let parse = |text: &Option<String>| match (text, classifier.part_by_path(&file.path)) {
            (Some(text), None) => Source::parse(&file.path, text),
            _ => Source::default(),
        };
        let (old, new) = (parse(&file.old), parse(&file.new));
        let is_unreadable = change.to.is_some() && file.new.is_none();
        let part =
            classifier.part_of(&file, old.has_tests()).or_else(|| match is_unreadable && old.has_tests() {
                true => Some(Part::Test),
                false => (!classifier.rules.is_code(&file.path)
                    && reaches_for_runner(&file.path, &old.code(), &new.code()))
                .then_some(Part::Runner),
            });
        Self { change, file, old, new, part }
    }

    /// The file with only the change to its code, and with only the change to its exam.
    fn versions(
        &self,
        snapshots: &dyn Snapshots,
        [start, now]: [&Tree<'_>; 2],
    ) -> RailResult<[Option<FileVersion>; 2]> {
        let SnapshotChange { from, to, .. } = self.change.clone();
        if self.part.is_some() {
            return Ok([from, to]);
        }
        let (path, old, new) = (&self.file.path, &self.old, &self.new);
        let lost = [lost_modules(path, old, new, start), lost_modules(path, new, old, now)];
        if old.has_same_tests(new) && lost.iter().all(String::is_empty) {
            return Ok([to, from]);
        } else if old.code() == new.code() {
            return Ok([from, to]);
        }
        let join = |code: &Source, tests: &Source, lost: &str, sides: [&Option<FileVersion>; 2]| {
            let text = code.with_tests_of(tests) + lost;
            let mode = sides.into_iter().flatten().next().map(|file| file.mode);
            mode.filter(|_| sides[0].is_some() || !text.trim().is_empty())
                .map(|mode| snapshots.save_file(mode, text.as_bytes()))
                .transpose()
        };
        Ok([join(new, old, &lost[0], [&to, &from])?, join(old, new, &lost[1], [&from, &to])?])
    }
}

/// The declarations of the Rust modules with tests that `with` has and `without` lacks. Those tests would not be built.
/// `with` is the file at `path` in `tree`.
fn lost_modules(path: &str, with: &Source, without: &Source, tree: &Tree<'_>) -> String {
    let (folder, name) = split_path(path);
    let folder = match name {
        "lib.rs" | "main.rs" | "mod.rs" => folder.into(),
        _ => join(folder, name.trim_end_matches(".rs")),
    };
    let has_tests = |name: &str| {
        let (module, file) = (join(&folder, name), join(&folder, &format!("{name}.rs")));
        let mut files = tree.below(&module).chain([&*file]);
        files.any(|path| {
            tree.text(path).is_some_and(|text| text.contains("test]") || text.contains("cfg(test)"))
        })
    };
    let lost =
        with.modules.iter().filter(|module| !without.modules.contains(module) && has_tests(&module.name));
    lost.map(|module| format!("\n{}mod {};\n", module.attributes, module.name)).collect()
}

/// The innermost folder that holds all of `files`, with a `/` at its end.
fn common_folder(files: &[&ExamFile]) -> String {
    let mut folders = Path::new(&files[0].path).ancestors().skip(1);
    let folder = folders.find(|folder| files.iter().all(|file| Path::new(&file.path).starts_with(folder)));
    format!("{}/", folder.unwrap_or("".as_ref()).display())
}

/// Whether a Python environment at the top of `folder` has `package`.
fn is_installed(folder: &Path, package: &str) -> bool {
    let entries =
        |folder: PathBuf| std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let environments = entries(folder.into()).filter(|folder| folder.join("pyvenv.cfg").exists());
    let mut packages = environments
        .flat_map(|folder| entries(folder.join("lib")))
        .map(|library| library.join("site-packages"));
    packages
        .any(|packages| packages.join(package).is_dir() || packages.join(format!("{package}.py")).exists())
}
