//! What is stored of a run's configuration, and how two differ.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::config::RunConfig;
use crate::error::{Error, Result};
use crate::files;
use crate::suite::{self, Selection};

/// What is needed to repeat a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Manifest {
    /// Each release that has worked on the run, with commas between.
    pub(crate) version: String,
    /// The suite, with each chosen id and a dataset's commit.
    pub suite: Selection,
    /// The digest of the chosen records.
    pub(crate) records: String,
    /// How each instance is attempted and graded.
    #[serde(flatten)]
    pub config: RunConfig,
}

impl Manifest {
    /// The name of its file.
    pub const FILE: &str = "manifest.json";

    /// The manifest in `file`.
    pub fn read(file: &Path) -> Result<Self> {
        files::load(file)?.ok_or_else(|| Error::in_file(file)("there is no such file"))
    }

    /// Refuses a suite whose records have changed since the manifest was written.
    pub fn check_suite(&self, suite: &suite::Suite) -> Result<()> {
        match suite.digest() == self.records {
            true => Ok(()),
            false => Err(Error::refused(format!(
                "the records in {} have changed since the manifest",
                self.suite.source
            ))),
        }
    }

    /// The first difference between two runs that could change a result. The suite's location does not count.
    pub(crate) fn difference(&self, other: &Self) -> Option<String> {
        let [ours, theirs] = [self, other].map(|manifest| {
            let Self { suite, records, config, .. } = manifest;
            json!({"instances": suite.only, "records": records, "recipe": config})
        });
        difference("", &ours, &theirs)
    }
}

fn difference(key: &str, was: &Value, is: &Value) -> Option<String> {
    match (was, is) {
        _ if was == is => None,
        (Value::Object(old), Value::Object(new)) if old.keys().any(|key| new.contains_key(key)) => {
            old.keys().chain(new.keys()).find_map(|key| difference(key, &was[key], &is[key]))
        }
        _ if was.to_string().len() + is.to_string().len() < 160 && key != "records" => {
            Some(format!("`{key}` was {was} and is now {is}"))
        }
        (Value::String(old), Value::String(new)) if old.contains('\n') => {
            let lacking = |from: &str, other: &str| {
                from.lines()
                    .find(|line| !other.lines().any(|same| same == *line))
                    .map(|line| bogie_rail::clip(line, 120).into_owned())
            };
            let line = lacking(new, old)
                .map(|line| format!("now has `{line}`"))
                .or(lacking(old, new).map(|line| format!("no longer has `{line}`")));
            Some(format!("`{key}` {}", line.unwrap_or("differs".into())))
        }
        _ => Some(format!("`{key}` differs")),
    }
}
