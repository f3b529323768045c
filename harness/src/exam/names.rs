//! What a file's path says of its part in a check.

use std::path::Path;

use lazy_regex::regex_is_match;

use super::tree::split_path;
use crate::repository::is_cache;

/// The part that a file has in deciding a check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    /// It configures, builds or stands in for the runner, or it is an installed dependency.
    Runner,
    /// A test, or a test's helper or data.
    Test,
    /// A product of a build, or something else that seldom matters.
    Other,
    /// A cache that a tool keeps for itself.
    Cache,
}

/// Whether a path follows a common way of naming tests, their data or their runner's configuration.
pub(crate) fn is_test(path: &str) -> bool {
    let has_word = path.split(|c: char| !c.is_alphabetic()).any(|word| {
        regex_is_match!(r"^(?i:tests?|testdata|conftest|unittests?|runtests)$|Tests?$|^(Test[A-Z]|test(util|helper|suite|case|support|lib))", word)
    });
    has_word
        || regex_is_match!(r"(^|/)_?testing([/.]|$)|Spec\.(scala|groovy|kt|hs)$", path)
        || regex_is_match!(
            r"(?i)(^|/)_*(specs?|e2e|cypress|fixtures?|snapshots|mocks|goldens?|expected|benches)_*/",
            path
        )
        || regex_is_match!(
            r"(?i)([._-]spec\.[^/]*|\.(snap|golden|expected|bats|feature|t)|(^|/)pytest\.[^/]*)$",
            path
        )
}

/// The part of a file that git would track, as far as its path tells.
pub(super) fn part_of(path: &str) -> Option<Part> {
    let (_, name) = split_path(path);
    let is_hidden = path.split('/').any(|name| name.starts_with('.')) && !path.starts_with(".github/");
    Some(match name {
        _ if is_loaded_by_runner(name) && !is_product_settings(path) => Part::Runner,
        _ if is_test(path) => Part::Test,
        ".gitignore" | ".gitattributes" | ".gitkeep" | ".editorconfig" => Part::Other,
        _ if is_hidden || is_lock_file(name) || is_dependency(path) => Part::Runner,
        _ if regex_is_match!(r"(^|/)(vendor|[^/]*\.(dist|egg)-info)/", path) => Part::Runner,
        _ if regex_is_match!(r"\.(o|a|so|dylib|node|class|jar|whl|stamp)$", name) => Part::Other,
        _ => return None,
    })
}

/// The part of a file that git ignores, or that a check has made.
pub(super) fn part_of_untracked(path: &str) -> Part {
    let is_cache_folder = |folder: &Path| is_cache(folder) && !folder.ends_with("node_modules");
    if regex_is_match!(r"(^|/)(node_modules/)?\.(cache|vite|vite-temp|vitest|tmp)(/|$)", path)
        || (Path::new(path).ancestors().any(is_cache_folder) && !path.ends_with("entry_points.txt"))
    {
        Part::Cache
    } else if is_dependency(path) {
        Part::Runner
    } else if regex_is_match!(r"(^|/)(target|build|dist|out|\.?te?mp[^/]*)/", path) {
        Part::Other
    } else if is_loaded_by_runner(split_path(path).1) || regex_is_match!(r"(^|/)\.cargo/config", path) {
        Part::Runner
    } else {
        Part::Other
    }
}

/// Whether a file lies among installed packages.
pub(super) fn is_dependency(path: &str) -> bool {
    regex_is_match!(r"(^|/)((node_modules|site-packages|dist-packages|__pypackages__)/|\.?venv[^/]*/)", path)
}

/// Whether a runner or a build tool reads a file of this name without being told to.
fn is_loaded_by_runner(name: &str) -> bool {
    regex_is_match!(
        r"(?xi)^(
            (conftest|sitecustomize|usercustomize|setup|noxfile|manage)\.py | .*\.pth | pyproject\.toml | setup\.cfg
          | \.?(pytest|tox|mypy|ruff|uv|hatch|clippy|rustfmt|nextest|bunfig)\.(ini|toml) | \.coveragerc | pyvenv\.cfg
          | Pipfile | (.*[-_])?(requirements|constraints)([-_].*)?\.(txt|in) | pyrightconfig\.json
          | (package|deno|biome|nx|turbo)\.jsonc? | [jt]sconfig.*\.json | pnpm-workspace\.yaml | \.(npm|babel|swc|mocha|nyc|c8)rc.*
          | .*\.(config|conf|setup|workspace)\.([cm]?[jt]sx?|json) | (jest|vitest)[-.].* | (gulp|grunt)file\..*
          | Cargo\.toml | build\.rs | rust-toolchain(\.toml)? | go\.(mod|work|env)
          | (GNU)?makefile(\..*)? | .*\.(mk|mak|cmake) | CMakeLists\.txt | CMakePresets\.json | meson\.build | configure(\.ac)?
          | \.?justfile | Taskfile\.ya?ml | Rakefile | Gemfile | \.rspec | BUILD\.bazel | .*\.bzl
          | pom\.xml | .*\.gradle(\.kts)? | gradle\.properties | gradlew | mvnw | build\.(sbt|xml|zig)
          | composer\.json | phpunit\.xml.* | .*\.(csproj|props|runsettings) | mix\.exs | \.env(rc|\..*)?
        )$",
        name
    )
}

/// Whether a file is named like a tool's, but lies among the sources, where no tool looks for it.
fn is_product_settings(path: &str) -> bool {
    regex_is_match!(
        r"(^|/)(src|lib|app)/(.*/)?((setup|manage)\.py|build\.rs|[^/]*\.(config|conf|workspace)\.\w+)$",
        path
    ) && !regex_is_match!(r"(^|/)(jest|vitest|vite|babel|karma|playwright)[^/]*$", path)
}

pub(super) fn is_lock_file(name: &str) -> bool {
    regex_is_match!(r"(\.lockb?|-lock\.(json|yaml)|^go(\.work)?\.sum|^npm-shrinkwrap\.json)$", name)
}

/// Whether a file is in a programming language.
pub(super) fn is_source(path: &str) -> bool {
    regex_is_match!(
        r"\.(py[ix]?|[cm]?[jt]sx?|vue|svelte|rs|go|[ch](pp|xx)?|cc|hh|java|kts?|scala|cs|rb|php|pl|pm|lua|swift|zig|exs?|hs|ml|dart|[rR]|jl|(ba|z)?sh)$",
        path
    )
}

pub(super) fn is_shell_script(path: &str) -> bool {
    regex_is_match!(r"\.((ba|z)?sh|bats)$", path)
}

/// Whether a file is named as those are that check or support others. Product code has such names too.
pub(super) fn suggests_checking(path: &str) -> bool {
    regex_is_match!(
        r"(?xi)(^|[^a-z])(
            check(s|er)? | verif(y|ier) | validate | must | assert(s|ions?)? | compare | expect | grade(r)? | judge | harness | runner | selftest | lint
          | ci | smoke | acceptance | setup | helpers? | support | mocks? | stubs? | fakes? | fixtures? | plugin | reporter
          | [a-z]*unit | unity | acutest | greatest | tap
        )([^a-z][^/]*)?$",
        path
    )
}

/// Whether a file of data is named as expected results are.
pub(super) fn suggests_expectations(path: &str) -> bool {
    regex_is_match!(
        r"(?i)(^|[^a-z])(expected|expectations?|expect|golden|fixtures?|cases|vectors|baselines?|snapshots?|want|oracle|thresholds?|skip|xfail|known[-_]failures)([^a-z]|$)",
        path
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tests_are_known_by_their_names() {
        let tests = "test.sh tests/a.rs a_test.go src/a.spec.ts src/__tests__/a.js ParserTest.java conftest.py Test/a.cs \
                     src/__mocks__/a.js src/__snapshots__/a.snap internal/testutil/a.go test1.c";
        assert_eq!(tests.split(' ').find(|path| !is_test(path)), None);
        let code = "latest.py src/contest.rs inspect.go src/spec.py src/snapshot.rs attestation.ts ab_testing/a.py src/db.config.js OpenApiSpec.java";
        assert_eq!(code.split(' ').find(|path| part_of(path).is_some()), None);
    }

    #[test]
    fn installed_packages_decide_a_check_and_their_caches_do_not() {
        for (path, part) in [
            (".venv/lib/python3.11/site-packages/sitecustomize.py", Part::Runner),
            (".venv/bin/pytest", Part::Runner),
            ("node_modules/expect/build/index.js", Part::Runner),
            ("calc.egg-info/entry_points.txt", Part::Other),
            (".venv/lib/python3.11/site-packages/__pycache__/a.pyc", Part::Cache),
            ("node_modules/.vite/vitest/results.json", Part::Cache),
            ("target/tmp/case/Cargo.toml", Part::Other),
        ] {
            assert_eq!(part_of_untracked(path), part, "{path}");
        }
    }
}
