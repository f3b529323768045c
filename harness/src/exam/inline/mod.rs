//! Parts the tests in a file of code from the code, so that one version's code can be joined with another's tests.

mod python;
mod rust;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Range;

use lazy_regex::regex;
use tree_sitter::{Language, Parser};

/// Items that lie deeper in others are not looked at.
const MAX_DEPTH: usize = 16;

/// One version of a source file.
#[derive(Default)]
pub(super) struct Source {
    text: String,
    tests: Vec<Region>,
    /// Where a test that another version has would go, by the name of the place.
    places: BTreeMap<String, Place>,
    /// The modules that the file declares and that lie in other files, each with its declaration.
    pub modules: Vec<Module>,
}

/// A test, or something that only tests use.
struct Region {
    range: Range<usize>,
    /// The name of its [`Place`], such as the module that it is in.
    place: String,
    /// Tells it from the others in that place, in any version.
    name: String,
    /// What is left when it is taken out.
    filler: &'static str,
    /// What goes before and after it at the end of a file that lacks its place.
    stand_in: [String; 2],
}

struct Place {
    offset: usize,
    /// What goes before and after a test that is put there.
    around: [String; 2],
}

#[derive(Clone, PartialEq)]
pub(super) struct Module {
    pub name: String,
    pub attributes: String,
}

impl Source {
    /// Reads `text`, which is of the file at `path`. In a language that has no inline tests, all of it is code.
    pub fn parse(path: &str, text: &str) -> Self {
        let mut source = Self { text: text.into(), ..Self::default() };
        let parse = |language: Language| {
            let mut parser = Parser::new();
            parser.set_language(&language).ok()?;
            parser.parse(text, None)
        };
        match path.rsplit('.').next().unwrap_or_default() {
            "rs" if let Some(tree) = parse(tree_sitter_rust::LANGUAGE.into()) => {
                rust::read(&mut source, tree.root_node(), text)
            }
            "py" if let Some(tree) = parse(tree_sitter_python::LANGUAGE.into()) => {
                python::read(&mut source, tree.root_node(), text)
            }
            "js" | "mjs" | "jsx" | "ts" | "mts" | "tsx" => {
                for block in regex!(r"(?ms)^if \([^\n]*import\.meta\.vitest.*?^\}").find_iter(text) {
                    source.add(Region::item(block.range(), "", "vitest"));
                }
            }
            _ => {}
        }
        source.tests.sort_by_key(|test| test.range.start);
        source
    }

    fn add(&mut self, region: Region) {
        self.tests.push(region);
    }

    fn add_place(&mut self, name: &str, offset: usize, around: [&str; 2]) {
        self.places.entry(name.into()).or_insert(Place { offset, around: around.map(Into::into) });
    }

    pub fn has_tests(&self) -> bool {
        !self.tests.is_empty()
    }

    pub fn has_same_tests(&self, other: &Self) -> bool {
        let texts = |source: &Self| {
            BTreeMap::from_iter(
                source.by_id().into_iter().map(|(id, test)| (id, source.text[test.range.clone()].to_owned())),
            )
        };
        texts(self) == texts(other)
    }

    /// The lines that are no tests and not blank.
    pub fn code(&self) -> String {
        let code = self.with_tests_of(&Self::default());
        code.lines()
            .map(str::trim_end)
            .filter(|line| !line.is_empty())
            .flat_map(|line| [line, "\n"])
            .collect()
    }

    /// This version's code with the tests of `other`.
    pub fn with_tests_of(&self, other: &Self) -> String {
        let mut theirs = other.by_id();
        let mut edits = Vec::new();
        for (id, test) in self.by_id() {
            let text = theirs.remove(&id).map_or(test.filler, |theirs| &other.text[theirs.range.clone()]);
            edits.push((test.range.clone(), text.to_owned()));
        }
        let mut missing = Vec::from_iter(theirs.into_values());
        missing.sort_by_key(|test| test.range.start);
        let mut tail = String::new();
        for test in missing {
            let text = &other.text[test.range.clone()];
            match (self.places.get(&test.place), &test.stand_in) {
                (Some(Place { offset, around: [before, after] }), _) => {
                    edits.push((*offset..*offset, format!("{before}{text}{after}")))
                }
                (None, [before, after]) => tail += &format!("\n{before}{text}{after}\n"),
            }
        }
        edits.sort_by_key(|(range, _)| (range.start, range.end));
        let (mut joined, mut done) = (String::new(), 0);
        for (range, text) in edits {
            // In a file that does not parse, one test may lie within another.
            if range.start >= done {
                joined += &self.text[done..range.start];
                joined += &text;
                done = range.end;
            }
        }
        joined + &self.text[done..] + &tail
    }

    /// Each test by its place, its name and how many of that name come before it.
    fn by_id(&self) -> BTreeMap<(String, String, usize), &Region> {
        let mut counts = BTreeMap::<_, usize>::new();
        let mut tests = BTreeMap::new();
        for test in &self.tests {
            let count = counts.entry((&test.place, &test.name)).or_default();
            tests.insert((test.place.clone(), test.name.clone(), *count), test);
            *count += 1;
        }
        tests
    }
}

impl Region {
    /// A test that can stand at the end of any file.
    fn item(range: Range<usize>, place: &str, name: &str) -> Self {
        Self { range, place: place.into(), name: name.into(), filler: "", stand_in: Default::default() }
    }
}
