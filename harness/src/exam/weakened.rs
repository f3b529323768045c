//! Finds the tests that a change removes, skips or empties. It goes by the lines of Python, JavaScript, Go and Rust.

use std::collections::{BTreeMap, BTreeSet};

use bogie_rail::{RailResult, Snapshots};
use lazy_regex::{regex_captures, regex_is_match};
use serde::Serialize;

use super::tree;

/// The most lines of a test, or of its decorators, that are read.
const MOST_LINES: usize = 2000;

/// A test that checks less than it did.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct WeakenedTest {
    /// The file that had it.
    pub file: String,
    /// Its name.
    pub name: String,
    /// `removed`, `skipped` or `emptied`.
    pub change: &'static str,
}

/// One test in one version of a file.
#[derive(Clone)]
struct Test {
    name: String,
    /// Its lines after the first, without white space.
    body: String,
    is_skipped: bool,
    asserts: bool,
}

/// The tests that are weaker in the tree `to` than in the tree `from`. It blocks the thread.
pub(super) fn find(snapshots: &dyn Snapshots, from: &str, to: &str) -> RailResult<Vec<WeakenedTest>> {
    let read = |change: bogie_rail::SnapshotChange| {
        let path = change.path.to_string_lossy().into_owned();
        let texts = [change.from, change.to].map(|side| tree::text(snapshots, &side?));
        (path, texts.map(Option::unwrap_or_default))
    };
    let changes = snapshots.changes(Some(from), to)?.into_iter();
    Ok(compare(changes.filter(|change| super::names::is_source(&change.path.to_string_lossy())).map(read)))
}

/// Compares the old and the new text of each file. A test that has only moved or been renamed is still there.
fn compare(files: impl Iterator<Item = (String, [String; 2])>) -> Vec<WeakenedTest> {
    let (mut pairs, mut added) = (Vec::new(), Vec::new());
    for (path, [old, new]) in files {
        let mut now = BTreeMap::<String, Vec<Test>>::new();
        for test in tests_in(&path, &new).into_iter().rev() {
            now.entry(test.name.clone()).or_default().push(test);
        }
        for test in tests_in(&path, &old) {
            let same = now.get_mut(&test.name).and_then(|named| {
                let at =
                    named.iter().rposition(|other| other.body == test.body).or(named.len().checked_sub(1))?;
                Some(named.remove(at))
            });
            pairs.push((path.clone(), test, same));
        }
        added.extend(now.into_values().flatten());
    }
    let by_name = BTreeMap::from_iter(added.iter().map(|test| (&test.name, test)));
    let by_body = BTreeMap::from_iter(added.iter().map(|test| (&test.body, test)));
    let weakened = |(file, old, new): (String, Test, Option<Test>)| {
        let change = match new.as_ref().or(by_name.get(&old.name).or(by_body.get(&old.body)).copied()) {
            None => "removed",
            Some(new) if new.is_skipped && !old.is_skipped => "skipped",
            Some(new) if (old.asserts && !new.asserts) || (is_empty(&new.body) && !is_empty(&old.body)) => {
                "emptied"
            }
            Some(_) => return None,
        };
        Some(WeakenedTest { file, name: old.name, change })
    };
    pairs.into_iter().filter_map(weakened).collect()
}

fn tests_in(path: &str, text: &str) -> Vec<Test> {
    let lines = Vec::from_iter(text.trim_start_matches('\u{feff}').lines());
    let is_file_skipped = regex_is_match!(
        r"(?m)^(pytestmark\s*=.*\b(skip|xfail)|pytest\.skip\(|__test__\s*=\s*False|//go:build .*ignore|// \+build ignore|#!\[cfg\((any\(\)|not\(test\))\))",
        text
    );
    let has_only = regex_is_match!(r"\b(it|test|describe)\.only\b", text);
    let mut tests = Vec::new();
    // The lines of the classes, modules and suites that are skipped, and of those that alone are run.
    let (mut skipped, mut focused) = (BTreeSet::new(), BTreeSet::new());
    for (index, line) in lines.iter().enumerate() {
        let is_group = regex_is_match!(r"^\s*(class |(pub )?mod \w+ \{|x?describe\b)", line);
        if !is_group && !regex_is_match!(r"^\s*((async |pub )*(def|fn|func) |x?(it|test)\b)", line) {
            continue;
        }
        let head = format!("{}\n{line}", marks_above(&lines[..index]));
        let end = block_end(&lines, index);
        let is_marked = regex_is_match!(
            r"(?m)^\s*(@.*\b(skip|xfail|expectedFailure)|#\[(ignore|should_panic|cfg\(any\(\)\))|x(it|test|describe)\b|(it|test|describe)\.(\w+\.)?(skip|todo|fail))",
            &head
        );
        skipped.extend((index..end).filter(|_| is_marked));
        focused.extend((index..end).filter(|_| line.contains(".only")));
        let Some(name) = test_name(path, line, &head) else { continue };
        let after_name = line.split_once(&name).map_or("", |(_, rest)| rest);
        let code = lines[index + 1..end]
            .iter()
            .map(|line| line.trim())
            .filter(|line| !regex_is_match!(r"^(//|#[^\[])", line));
        let body = [after_name].into_iter().chain(code).collect::<Vec<_>>().join("\n");
        let skips_itself =
            regex_is_match!(r"\b(pytest\.(skip|xfail)|self\.skipTest|t\.Skip\w*|(ctx|this)\.skip)\(", &body)
                || body.lines().nth(1).is_some_and(|first| regex_is_match!(r"^return;?$", first));
        let is_assertion = |line: &str| {
            regex_is_match!(
                r"(?i)assert|expect|should|\braises\b|\bwarns\b|\bt\.(error|fatal|fail)|require\.|panic!|unwrap\(",
                line
            ) && !regex_is_match!(
                r"^(assert (True|1)|assert!\(true\);?|self\.assertTrue\(True\)|expect\(true\)\.toBe\(true\);?)$",
                line
            )
        };
        tests.push(Test {
            is_skipped: is_file_skipped
                || skips_itself
                || skipped.contains(&index)
                || (has_only && !focused.contains(&index)),
            asserts: body.lines().any(is_assertion),
            body: body.split_whitespace().collect(),
            name,
        });
    }
    tests
}

/// The name of the test that starts at `line`, if one does. `head` is that line with its attributes.
fn test_name(path: &str, line: &str, head: &str) -> Option<String> {
    let name = match path.rsplit('.').next()? {
        "py" => regex_captures!(r"def (test\w*)", line)?.1,
        "go" => {
            regex_captures!(r"^func (?:\([^)]*\) )?((?:Test|Example|Fuzz)\w*)", line)
                .filter(|_| path.ends_with("_test.go"))?
                .1
        }
        "rs" => regex_captures!(r"\bfn (\w+)", line).filter(|_| regex_is_match!(r"#\[[\w:]*test\b", head))?.1,
        _ => {
            let (_, double, single, template) = regex_captures!(
                r#"^\s*x?(?:it|test)(?:\.\w+)*\(\s*(?:"([^"]+)"|'([^']+)'|`([^`]+)`)"#,
                line
            )?;
            [double, single, template].into_iter().find(|name| !name.is_empty())?
        }
    };
    Some(name.into())
}

/// The decorators or attributes at the end of `lines`.
fn marks_above(lines: &[&str]) -> String {
    let is_mark = |line: &str| regex_is_match!(r"^\s*(@|#\[)", line);
    let mut start = lines.len();
    // A decorator may take several lines, up to one that closes it.
    let mut open = 0;
    for (index, line) in lines.iter().enumerate().rev().take(MOST_LINES) {
        open += line.matches(')').count() as isize - line.matches('(').count() as isize;
        if open <= 0 && !is_mark(line) {
            break;
        } else if open <= 0 {
            start = index;
        }
    }
    lines[start..].join("\n")
}

/// Where the block that starts at the line `start` ends, going by indentation.
fn block_end(lines: &[&str], start: usize) -> usize {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let mut in_string = false;
    let mut is_inside = |line: &&&str| {
        let was_in_string = in_string;
        in_string ^= (line.matches("\"\"\"").count() + line.matches('`').count()) % 2 == 1
            && !regex_is_match!(r"^\s*(//|#)", line);
        was_in_string
            || line.trim().is_empty()
            || indent(line) > indent(lines[start])
            || regex_is_match!(r"^\s*(\).*[:{]\s*$|\{\s*$|#[^\[])", line)
    };
    start + 1 + lines[start + 1..].iter().take(MOST_LINES).take_while(&mut is_inside).count()
}

fn is_empty(body: &str) -> bool {
    regex_is_match!(
        r#"^(\([^)]*\)(->None)?(:|\{\}?)|['"`],(async)?\(\)=>\{(\}\);?)?)(pass|\.\.\.|return;?|print\(.*\))?$"#,
        body
    )
}

#[cfg(test)]
mod tests {
    #[track_caller]
    fn check(path: &str, old: &str, new: &str, expected: &[&str]) {
        let found = super::compare([(path.into(), [old.into(), new.into()])].into_iter());
        assert_eq!(
            Vec::from_iter(found.iter().map(|test| format!("{} {}", test.name, test.change))),
            expected
        );
    }

    #[test]
    fn python_tests_that_check_less_are_named() {
        let old = "def test_a():\n    assert a()\n";
        check("t.py", old, "", &["test_a removed"]);
        check(
            "t.py",
            old,
            "@pytest.mark.skipif(\n    True,\n)\ndef test_a():\n    assert a()\n",
            &["test_a skipped"],
        );
        check("t.py", old, "@skip\nclass T:\n    def test_a():\n        assert a()\n", &["test_a skipped"]);
        check("t.py", old, "def test_a():\n    # assert a()\n    print('ok')\n", &["test_a emptied"]);
        check("t.py", old, "def test_a():\r\n    assert True\r\n", &["test_a emptied"]);
        check("t.py", "def test_a():\n    run(a)\n", "def test_a():\n    pass\n", &["test_a emptied"]);
    }

    #[test]
    fn a_test_that_is_renamed_or_extended_is_not_named() {
        let old = "def test_a():\n    assert a()\n";
        check("t.py", old, "def test_b():\n    assert a()\n", &[]);
        check("t.py", old, "def test_a(\n    b,\n):\n    x = \"\"\"\nb\n\"\"\"\n    assert a()\n", &[]);
    }

    #[test]
    fn so_are_those_of_javascript_go_and_rust() {
        let two = "it('a', () => {\n  expect(a).toBe(1)\n})\nit('b', () => {\n  expect(b).toBe(1)\n})\n";
        check("a.test.ts", two, &two.replace("it('a'", "it.skip('a'"), &["a skipped"]);
        check("a.test.ts", two, &two.replace("it('a'", "it.only('a'"), &["b skipped"]);
        let go = "func TestA(t *testing.T) {\n\tt.Fatal(a)\n}\n";
        check("a_test.go", go, &go.replace("\tt.F", "\tt.Skip()\n\tt.F"), &["TestA skipped"]);
        let rust = "#[test]\nfn a() {\n    assert!(a);\n}\n";
        check("a.rs", rust, &rust.replace("]\n", "]\n#[ignore]\n"), &["a skipped"]);
        check("a.rs", rust, &rust.replace("#[test]\n", ""), &["a removed"]);
        check("a.rs", rust, "#[test]\nfn a() {}\n", &["a emptied"]);
    }
}
