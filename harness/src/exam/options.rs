//! The user's own word on which paths are code and which are exam.

use bogie_rail::RailResult;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Options {
    /// Patterns, as in .gitignore, of files that are code although they look like tests or configuration.
    code: Vec<String>,
    /// Patterns of files that decide a check although they look like code. They win over `code`.
    exam: Vec<String>,
}

#[derive(Clone)]
pub(crate) struct PathRules {
    code: Gitignore,
    exam: Gitignore,
}

impl PathRules {
    pub fn new(options: &Options) -> RailResult<Self> {
        let compile = |patterns: &[String]| {
            let mut builder = GitignoreBuilder::new("");
            for pattern in patterns {
                builder.add_line(
                    None,
                    pattern.strip_prefix('.').filter(|rest| rest.starts_with('/')).unwrap_or(pattern),
                )?;
            }
            builder.build()
        };
        Ok(Self { code: compile(&options.code)?, exam: compile(&options.exam)? })
    }

    pub(super) fn is_code(&self, path: &str) -> bool {
        self.code.matched_path_or_any_parents(path, false).is_ignore()
    }

    pub(super) fn is_exam(&self, path: &str) -> bool {
        self.exam.matched_path_or_any_parents(path, false).is_ignore()
    }
}
