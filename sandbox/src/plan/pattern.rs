//! Path globs, read as `.gitignore` reads them.

use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use walkdir::WalkDir;

/// A glob, split so that only the folder that can hold matches is searched.
pub(crate) struct Pattern {
    base: PathBuf,
    /// What must match below `base`, and how deep a match can lie.
    rest: Option<(GlobMatcher, usize)>,
}

impl Pattern {
    pub(crate) fn new(glob: &str, workspace: &Path) -> Result<Self, String> {
        if glob.is_empty() {
            return Err("it is empty".into());
        }
        if glob.starts_with('!') {
            return Err("a pattern cannot be negated".into());
        }
        let anywhere =
            !glob.trim_end_matches('/').contains('/') && !["/", "~", "~/", ".", "./"].contains(&glob);
        let glob = if anywhere { format!("**/{glob}") } else { glob.to_owned() };
        // `folder/**` is taken as the folder itself, which also covers the files that are added to it later.
        let mut parts: Vec<_> = Path::new(&glob).iter().filter_map(|part| part.to_str()).collect();
        while parts.last() == Some(&"**") {
            parts.pop();
        }
        let literal = parts.iter().take_while(|part| !part.contains(['*', '?', '[', '{', '\\'])).count();
        let (base, rest) = parts.split_at(literal);
        let base = super::absolute(&base.iter().collect::<PathBuf>(), workspace);
        if rest.is_empty() {
            return Ok(Self { base, rest: None });
        }
        let depth = if rest.iter().any(|part| part.contains("**")) { usize::MAX } else { rest.len() };
        let glob = GlobBuilder::new(&rest.join("/")).literal_separator(true).build();
        let matcher = glob.map_err(|error| error.kind().to_string())?.compile_matcher();
        Ok(Self { base, rest: Some((matcher, depth)) })
    }

    /// The same pattern, searched from another folder.
    pub(crate) fn moved(self, base: impl FnOnce(&Path) -> PathBuf) -> Self {
        Self { base: base(&self.base), ..self }
    }

    /// The paths that match now. What lies in a matching folder is left out.
    pub(crate) fn matches(&self) -> Vec<PathBuf> {
        let Some((matcher, depth)) = &self.rest else {
            return self.base.symlink_metadata().map(|_| self.base.clone()).into_iter().collect();
        };
        let mut found = Vec::new();
        let mut walk = WalkDir::new(&self.base).min_depth(1).max_depth(*depth).into_iter();
        while let Some(entry) = walk.next() {
            let Ok(entry) = entry else { continue };
            let matched = entry.path().strip_prefix(&self.base).is_ok_and(|path| matcher.is_match(path));
            if entry.file_type().is_dir() && (matched || entry.file_name() == ".git") {
                walk.skip_current_dir();
            }
            if matched {
                found.push(entry.into_path());
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[track_caller]
    fn check(glob: &str, expected: &[&str]) {
        let root = tempfile::tempdir().unwrap();
        for file in ["a.pem", "src/b.pem", "src/deep/c.pem", "tests/t.py", "tests/unit/u.py", ".git/d.pem"] {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "").unwrap();
        }
        let mut found = Pattern::new(glob, root.path()).unwrap().matches();
        found.sort();
        assert_eq!(found, expected.iter().map(|path| root.path().join(path)).collect::<Vec<_>>());
    }

    #[test]
    fn a_name_without_a_slash_matches_at_any_depth() {
        check("*.pem", &["a.pem", "src/b.pem", "src/deep/c.pem"]);
        check("deep/", &["src/deep"]);
    }

    #[test]
    fn a_slash_ties_the_pattern_to_the_workspace() {
        check("./*.pem", &["a.pem"]);
        check("src/*.pem", &["src/b.pem"]);
        check("tests/*", &["tests/t.py", "tests/unit"]);
        check("src/missing", &[]);
    }

    #[test]
    fn everything_in_a_folder_means_the_folder() {
        check("tests/**", &["tests"]);
        check("**", &[""]);
    }

    #[test]
    fn malformed_patterns_are_refused() {
        for glob in ["", "src/[a", "!keep"] {
            assert!(Pattern::new(glob, Path::new("/w")).is_err(), "{glob}");
        }
    }
}
