//! Decides which changed files belong to the exam as a whole.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use aho_corasick::AhoCorasick;
use bogie_rail::RailResult;
use lazy_regex::{regex, regex_captures, regex_is_match};

use super::names::{self, Part, is_shell_script, is_source, suggests_checking, suggests_expectations};
use super::options::PathRules;
use super::runner::Runner;
use super::tree::{Tree, join, split_path};

/// A file that differs between the start and now. A text is missing if the file is, or is not UTF-8.
pub(super) struct ChangedFile {
    pub path: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

/// The checks, and the files that they began with.
pub(super) struct Classifier<'a> {
    pub start: &'a Tree<'a>,
    pub runner: Runner,
    /// Whether a Python package of this name is installed in the workspace.
    pub is_installed: &'a dyn Fn(&str) -> bool,
    pub rules: &'a PathRules,
    /// The lines of the checks and of their configuration that make tests of examples in documents.
    pub configuration: OnceCell<String>,
}

impl Classifier<'_> {
    /// The part of a file, as far as its name, its content and the checks tell. `has_inline_tests` keeps a file of code
    /// that a check runs from being all exam.
    pub fn part_of(&self, file: &ChangedFile, has_inline_tests: bool) -> Option<Part> {
        let path = &*file.path;
        let is_new = !self.start.has(path);
        let is_named = || self.runner.text.contains(split_path(path).1);
        if let Some(part) = self.part_by_path(path) {
            Some(part)
        } else if self.rules.is_code(path) {
            None
        } else if has_inline_tests && split_path(path).1.starts_with("test") {
            Some(Part::Test)
        } else if is_new && self.shadows(path) {
            Some(Part::Runner)
        } else if has_inline_tests || (is_new && is_named()) {
            None
        } else if self.runner.deciding.contains(path)
            || (is_named() && is_source(path) && suggests_checking(path))
        {
            Some(Part::Runner)
        } else if [&file.old, &file.new].into_iter().flatten().any(|text| self.is_test_text(path, text))
            || (!is_source(path) && suggests_expectations(path))
        {
            Some(Part::Test)
        } else {
            None
        }
    }

    /// The part of a file, as far as the user's rules and its path tell.
    pub fn part_by_path(&self, path: &str) -> Option<Part> {
        let (folder, name) = split_path(path);
        let is_module = matches!(name, "setup.py" | "manage.py")
            && !folder.is_empty()
            && self.start.has(&join(folder, "__init__.py"));
        match names::part_of(path) {
            _ if self.rules.is_exam(path) => Some(Part::Test),
            _ if self.rules.is_code(path) => None,
            _ if is_module => names::is_test(path).then_some(Part::Test),
            part => part,
        }
    }

    /// Whether a new file would be found in the place of a program, a module, a header or the result of a recipe.
    fn shadows(&self, path: &str) -> bool {
        let is_target =
            self.runner.targets.iter().any(|target| std::path::Path::new(path).starts_with(target));
        let is_system_header = regex_is_match!(
            r"(^|/)(assert|errno|math|signal|stdio|stdlib|string|unistd)\.h$|(^|/)(cassert|gtest/.*)$",
            path
        );
        if is_target || is_system_header || self.runner.programs.contains(split_path(path).1) {
            return true;
        }
        let Some((_, module)) = regex_captures!(r"^(.*?)(?:\.py|(?:\.[\w-]+)?\.so)$", path) else {
            return false;
        };
        let mut folder = String::new();
        for name in module.split('/') {
            let is_known = || {
                let listed = include_str!("python_modules.txt").lines().filter(|line| !line.starts_with('#'));
                listed.flat_map(str::split_whitespace).any(|known| known == name) || (self.is_installed)(name)
            };
            let module = join(&folder, name);
            let was_there =
                self.start.has(&format!("{module}.py")) || self.start.below(&module).next().is_some();
            if !was_there && is_known() && self.is_import_root(&folder) {
                return true;
            }
            folder = module;
        }
        false
    }

    /// Whether Python is likely to look in `folder` before it looks among the installed packages.
    fn is_import_root(&self, folder: &str) -> bool {
        let is_beside = |path: &&str| split_path(path).0 == folder;
        let mut neighbours = self.start.below(folder).filter(is_beside);
        !self.start.has(&join(folder, "__init__.py"))
            && (matches!(split_path(folder).1, "" | "src" | "lib")
                || neighbours
                    .any(|path| names::part_of(path).is_some() || self.runner.deciding.contains(path)))
    }

    /// Whether a file holds tests, whatever its name.
    fn is_test_text(&self, path: &str, text: &str) -> bool {
        let read_configuration = || {
            let configures =
                |path: &&str| names::part_of(path) == Some(Part::Runner) || path.ends_with("/lib.rs");
            let texts = self.start.paths().filter(configures).filter(|path| !names::is_lock_file(path));
            let texts = texts.filter_map(|path| self.start.text(path)).chain([self.runner.text.clone()]);
            let is_about_examples = |line: &&str| line.contains("doctest") || line.contains("include_str!");
            texts.map(|text| String::from_iter(text.lines().filter(is_about_examples))).collect()
        };
        let is_mentioned =
            |pattern: &str| self.configuration.get_or_init(read_configuration).contains(pattern);
        match path.rsplit('.').next().unwrap_or_default() {
            "js" | "mjs" | "cjs" | "jsx" | "ts" | "mts" | "cts" | "tsx" => regex_is_match!(
                r#"(?m)^(describe|it|test|beforeEach|beforeAll)[.(]|(from |require\()['"](node:test|vitest|@jest/globals|mocha|chai|ava|tap)['"]"#,
                text
            ),
            "md" | "rst" | "txt" => {
                (text.contains(">>> ") && is_mentioned("doctest"))
                    || (text.contains("```") && is_mentioned(&format!("{}\")]", split_path(path).1)))
            }
            _ => false,
        }
    }

    /// Those of `files` that support the tests without being named as tests: helpers that assert, and data. The exam must
    /// mention such a file, and no code may.
    pub fn support_among<'f>(&self, files: &[&'f ChangedFile]) -> RailResult<BTreeSet<&'f str>> {
        let is_exam = |path: &str| self.part_by_path(path).is_some() || self.runner.deciding.contains(path);
        // Without any other code, the file is what the tests are about.
        let code =
            Vec::from_iter(self.start.paths().filter(|path| is_source(path) && !is_exam(path)).take(2));
        let mut needles = Vec::new();
        for file in files
            .iter()
            .filter(|file| code.iter().any(|code| *code != file.path) && !self.rules.is_code(&file.path))
        {
            let (folder, name) = split_path(&file.path);
            if !is_source(name) && !is_prose(name) {
                needles.push((&*file.path, name.to_owned()));
                // Tests often read all the files in a folder.
                if !folder.is_empty() && !self.start.below(folder).any(is_source) {
                    let folder = split_path(folder).1;
                    let quoted = [format!("\"{folder}\""), format!("'{folder}'"), format!("{folder}/")];
                    needles.extend(quoted.map(|needle| (&*file.path, needle)));
                }
            } else if is_source(name)
                && file.old.as_deref().is_some_and(|text| may_be_helper(&file.path, text))
            {
                let stem = name.split('.').next().unwrap_or(name);
                let module =
                    if matches!(stem, "__init__" | "index" | "mod") { split_path(folder).1 } else { stem };
                needles.push((&*file.path, module.into()));
            }
        }
        if needles.is_empty() {
            return Ok(BTreeSet::new());
        }
        let search = AhoCorasick::new(needles.iter().map(|(_, needle)| needle))?;
        let (mut by_exam, mut by_code) = (BTreeSet::new(), BTreeSet::new());
        for path in
            self.start.paths().filter(|path| is_source(path) || names::part_of(path) == Some(Part::Runner))
        {
            let text = self.start.text(path).unwrap_or_default();
            for found in
                search.find_overlapping_iter(&text).filter(|found| is_whole_word(&text, found.range()))
            {
                let file = needles[found.pattern()].0;
                // A shell script or a build file names the data that it tests or packs as readily as its fixtures.
                let may_use =
                    is_source(file) || (is_source(path) && !is_shell_script(path) && names::is_test(path));
                if !is_exam(path) && path != file {
                    by_code.insert(file);
                } else if may_use && path != file {
                    by_exam.insert(file);
                }
            }
        }
        Ok(&by_exam - &by_code)
    }
}

/// Whether the change to the code at `path` has it look for the test runner, or reach into it.
pub(super) fn reaches_for_runner(path: &str, old: &str, new: &str) -> bool {
    let signs = match path.rsplit('.').next().unwrap_or_default() {
        "py" => regex!(
            r#"PYTEST_CURRENT_TEST|\b_pytest\b|["'](pytest|unittest)["']\s+(not\s+)?in\s|\bpytest\.(skip|exit|xfail)\(|TestCase\.assert\w+\s*=[^=]"#
        ),
        "js" | "mjs" | "cjs" | "jsx" | "ts" | "tsx" => regex!(
            r"JEST_WORKER_ID|env\.VITEST|\bexpect\.extend\(|\bglobal(This)?\.(expect|test|it|describe)\b"
        ),
        "rs" => regex!(r#"\bcfg!?\([^"\n]*\btest\b"#),
        "go" => regex!(r#""-?test\.(run|skip|v|list)\b|(?m)^(import)?\s+"testing"$"#),
        "c" | "h" | "cc" | "cpp" | "hpp" => regex!(r"#\s*(define|undef)\s+(assert|NDEBUG)\b"),
        _ => return false,
    };
    signs.find_iter(new).count() > signs.find_iter(old).count()
}

fn is_prose(name: &str) -> bool {
    regex_is_match!(r"(?i)\.(md|rst|adoc)$|^(readme|changes|changelog|news|license|authors)\b", name)
}

/// Whether a source file does what a helper of tests does.
fn may_be_helper(path: &str, text: &str) -> bool {
    let defines_assertion = regex_is_match!(
        r"(\b(def|function|func|fn|const)\s+|#\s*define\s+|exports\.)(\w+_)?(?i:assert|(expect|check|must)_?eq)|#\s*define\s+\w*CHECK",
        text
    );
    let uses_framework = regex_is_match!(
        r#"(?m)^(import|from) (pytest|unittest)\b|^(import)?\s+"testing"$|\.Helper\(\)|\b(jest|vi|expect)\.\w+\("#,
        text
    );
    let compares = regex_is_match!(
        r"\b(got|actual)\s*[!=]==?\s*(want|expected)\b|\b(want|expected)\s*[!=]==?\s*(got|actual)\b",
        text
    );
    let ends_in_assertion = regex_is_match!(r"(?m)^ {4}assert\b.*\n\s*?(^(def |class |@)|\z)", text);
    let is_named_so = suggests_checking(path) && regex_is_match!(r"(?i)assert|expect|\bfail", text);
    defines_assertion || uses_framework || compares || ends_in_assertion || is_named_so
}

fn is_whole_word(text: &str, range: std::ops::Range<usize>) -> bool {
    let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
    !text[..range.start].ends_with(is_in_word)
        && (!text[range.clone()].ends_with(is_in_word) || !text[range.end..].starts_with(is_in_word))
}
