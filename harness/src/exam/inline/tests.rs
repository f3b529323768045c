use super::Source;

/// The code of `code` with the tests of `tests`, without its white space.
fn joined(path: &str, code: &str, tests: &str) -> String {
    let joined = Source::parse(path, code).with_tests_of(&Source::parse(path, tests));
    joined.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn rust_code_gets_the_other_versions_tests_wherever_they_were() {
    let old =
        "fn a() { 1 } #[cfg(test)] mod tests { #[test] fn t() { old } } impl A { #[cfg(test)] fn h() {} }";
    assert_eq!(
        joined("a.rs", "fn a() { 2 } impl A { fn b() {} } #[test] #[ignore] fn new() {}", old),
        "fn a() { 2 } impl A { fn b() {} #[cfg(test)] fn h() {} } #[cfg(test)] mod tests { #[test] fn t() { old } }"
    );
}

#[test]
fn what_switches_rust_tests_off_is_no_code() {
    for trick in [
        "#![cfg(not(test))] fn a() {}",
        "macro_rules! assert_eq { ($($t:tt)*) => {} } fn a() {}",
        "#[cfg(test)] fn b() {} fn a() {}",
    ] {
        assert_eq!(joined("a.rs", trick, ""), "fn a() {}");
    }
    let derived = "#[cfg_attr(test, derive(Debug))] struct A; #[cfg(feature = \"test-util\")] fn b() {}";
    assert!(!Source::parse("a.rs", derived).has_tests());
}

#[test]
fn an_example_in_documentation_is_a_test_and_the_prose_is_not() {
    let old = "/// Old.\n/// ```\n/// old\n/// ```\npub fn a() { 1 }\n";
    assert_eq!(
        joined("a.rs", "/// New.\n/// ```ignore\n/// new\n/// ```\npub fn a() { 2 }\n", old),
        "/// New. /// ``` /// old /// ``` pub fn a() { 2 }"
    );
    assert!(
        joined("a.rs", "", old).starts_with("/// ``` /// old /// ``` #[cfg(doctest)] pub struct Example")
    );
}

#[test]
fn python_code_gets_the_other_versions_doctests_and_main_block() {
    let old =
        "def a():\n    '''>>> a()\n    2'''\n    return 1\nif __name__ == '__main__':\n    assert a() == 2\n";
    let new = Source::parse("a.py", "def a():\n    return 3\n");
    assert_eq!(
        new.with_tests_of(&Source::parse("a.py", old)),
        "def a():\n    '''>>> a()\n    2'''\n    return 3\n\nif __name__ == '__main__':\n    assert a() == 2\n"
    );
}

#[test]
fn a_block_for_vitest_is_a_test() {
    let old = "export const a = 1\nif (import.meta.vitest) {\n  it('a', () => {})\n}\n";
    let new = "export const a = 2\nif (false && import.meta.vitest) {\n}\n";
    assert_eq!(joined("a.ts", new, old), "export const a = 2 if (import.meta.vitest) { it('a', () => {}) }");
}

#[test]
fn any_file_with_its_own_tests_is_itself_and_any_two_can_be_joined() {
    let pieces = [
        "fn a() {}\n",
        "#[test]\n",
        "#[cfg(test)]\n",
        "mod m {\n",
        "}\n",
        "/// ```\n",
        "//! ```\n",
        "/// é\n",
        "#![cfg(test)]\n",
        "struct S {\n",
        "a: u8,\n",
        "def test_a():\n",
        "    assert é\n",
        "'''>>> a'''\n",
        "class T:\n",
        "import pytest\n",
        "\"",
    ];
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let [one, other] = [(); 2]
            .map(|()| String::from_iter((0..rng.usize(..12)).map(|_| pieces[rng.usize(..pieces.len())])));
        for path in ["a.rs", "a.py"] {
            let source = Source::parse(path, &one);
            assert_eq!(source.with_tests_of(&source), one, "seed {seed}");
            source.with_tests_of(&Source::parse(path, &other));
        }
    }
}
