//! The files that `--protect-existing` stands for: those that each pattern matched when it was first given.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bogie_sandbox::Policy;

use super::AgentConfig;
use crate::error::{Error, Result};
use crate::home::replace_json;
use crate::repository::is_cache;

/// Each file takes a mount in each sandbox.
const MOST_FILES: usize = 10_000;
/// The file in a run's folder that has the files of each pattern.
const LIST: &str = "protected-files.json";

impl AgentConfig {
    /// The files, relative to the workspace. The run's first agent asks first, so they are found under its `policy`.
    pub(super) fn protected_files(&self, policy: &Policy) -> Result<Vec<PathBuf>> {
        let globs = &self.config.settings.sandbox.protect_existing;
        if let Some(files) = self.shared.protected_files.get() {
            return Ok(files.clone());
        } else if globs.is_empty() {
            return Ok(Vec::new());
        }
        let run = self.shared.run();
        let list = (!run.is_empty()).then(|| self.home.run(run)).transpose()?.map(|folder| folder.join(LIST));
        let stored = list.as_ref().and_then(|list| serde_json::from_slice(&std::fs::read(list).ok()?).ok());
        let mut by_glob: BTreeMap<String, Vec<PathBuf>> = stored.unwrap_or_default();
        for glob in globs {
            if !by_glob.contains_key(glob) {
                by_glob.insert(glob.clone(), files_matching(policy, glob)?);
            }
        }
        if let Some(list) = list {
            replace_json(&list, &by_glob)?;
        }
        let files = globs.iter().filter_map(|glob| by_glob.remove(glob)).flatten().collect();
        Ok(self.shared.protected_files.get_or_init(|| files).clone())
    }
}

/// The files in and below the matches of `glob`, without the caches and environments of tools.
fn files_matching(policy: &Policy, glob: &str) -> Result<Vec<PathBuf>> {
    let root = policy.outside_path(&policy.workspace);
    let is_made_by_tool = |path: &Path| {
        path.ancestors().any(|above| is_cache(above) || root.join(above).join("pyvenv.cfg").exists())
    };
    let mut files = Vec::new();
    for top in policy.matches(glob) {
        let mut walk = ignore::WalkBuilder::new(policy.outside_path(&top));
        walk.standard_filters(false).filter_entry(|entry| entry.file_name() != ".git");
        let found =
            walk.build().flatten().filter(|entry| entry.file_type().is_some_and(|kind| !kind.is_dir()));
        let relative = found.filter_map(|entry| Some(entry.path().strip_prefix(&root).ok()?.to_owned()));
        files.extend(relative.filter(|path| !is_made_by_tool(path)).take(MOST_FILES + 1));
    }
    match files.len() {
        0 => Err(Error::refused(format!("--protect-existing `{glob}` matches no file in the workspace"))),
        1..=MOST_FILES => Ok(files),
        _ => Err(Error::refused(format!(
            "--protect-existing `{glob}` matches more than {MOST_FILES} files; use --protect for the large folders"
        ))),
    }
}
