//! Suites: where the records come from, and which of them are run.

mod hub;
mod instance;
mod predictions;
mod rows;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use bogie_rail::clip;
use lazy_regex::{Regex, regex_is_match};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::files;
pub(crate) use instance::Instance;

/// Where a suite is, and the part of it that is wanted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Selection {
    /// A JSON, JSON Lines or Parquet file, or `OWNER/NAME` on Hugging Face.
    pub source: String,
    /// A dataset's split; `test` by default.
    pub split: Option<String>,
    /// A dataset's branch or commit; `main` by default.
    pub revision: Option<String>,
    /// The ids to keep, or none for all.
    pub only: Vec<String>,
    /// A regular expression that an id must hold.
    #[serde(skip)]
    pub filter: Option<String>,
    /// The size of a random sample of the instances that `only` and `filter` leave, and its seed.
    #[serde(skip)]
    pub sample: Option<(usize, u64)>,
}

/// The chosen records, in the order of their source.
#[derive(Debug)]
pub struct Suite {
    /// A selection that gives exactly these records again.
    pub(crate) selection: Selection,
    pub(crate) instances: Vec<Instance>,
    pub(crate) files: Vec<PathBuf>,
    warnings: BTreeSet<String>,
}

impl Suite {
    /// Reads a suite, or refuses it by line and field. Downloads are kept under `cache`.
    pub async fn load(selection: &Selection, cache: &Path) -> Result<Self> {
        let mut pinned = selection.clone();
        let Selection { source, split, revision, .. } = selection;
        let is_dataset = regex_is_match!(r"^[\w-][\w.-]*/[\w-][\w.-]*$", source)
            && !regex_is_match!(r"(?i)\.(jsonl?|parquet)$", source)
            && !Path::new(source).exists();
        let files = if is_dataset {
            let split = split.as_deref().unwrap_or("test");
            let revision = revision.as_deref().unwrap_or("main");
            let (commit, files) = hub::fetch(source, split, revision, cache).await?;
            pinned.split = Some(split.into());
            pinned.revision = Some(commit);
            files
        } else if split.is_some() || revision.is_some() {
            return Err(Error::refused("--split and --revision are for a dataset, not for a file"));
        } else {
            let file = Path::new(source).canonicalize().map_err(Error::in_file(source.as_ref()))?;
            pinned.source = file.display().to_string();
            vec![file]
        };

        let mut instances = Vec::new();
        let mut seen = BTreeMap::new();
        let mut warnings = BTreeSet::new();
        for file in &files {
            for row in rows::read(file)? {
                let instance = Instance::new(&row, file.parent().unwrap_or(file))?;
                // A record from elsewhere must not be able to show the agent a folder of this machine.
                if is_dataset && instance.folder().is_some() {
                    return Err(row.field_error("repo", "a dataset cannot name a folder on this machine"));
                }
                if let Some(first) = seen.insert(instance.id.clone(), row.location.clone()) {
                    return Err(
                        row.field_error("instance_id", format!("`{}` is also at {first}", instance.id))
                    );
                }
                warnings.extend(instance::misspelled_fields(&row));
                instances.push(instance);
            }
        }
        if let Some(unknown) = selection.only.iter().find(|id| !seen.contains_key(*id)) {
            return Err(Error::refused(format!("{source} has no instance `{}`", clip(unknown, 120))));
        }
        choose(selection, &mut instances)?;
        instances.iter_mut().try_for_each(Instance::pin)?;
        pinned.only = instances.iter().map(|instance| instance.id.clone()).collect();
        pinned.filter = None;
        pinned.sample = None;
        Ok(Self { selection: pinned, instances, files, warnings })
    }

    /// Warnings for the user about the suite's records.
    pub fn warnings(&self) -> impl Iterator<Item = &str> {
        self.warnings.iter().map(String::as_str)
    }

    /// A digest that changes if any chosen record does.
    pub(crate) fn digest(&self) -> String {
        let each =
            self.instances.iter().map(|instance| files::digest(serde_json::json!(instance).to_string()));
        files::digest(each.collect::<String>())
    }
}

fn choose(selection: &Selection, instances: &mut Vec<Instance>) -> Result<()> {
    let all = instances.len();
    let filter = Regex::new(selection.filter.as_deref().unwrap_or_default())
        .map_err(|error| Error::bad_input("--filter", error))?;
    let only = BTreeSet::from_iter(&selection.only);
    instances
        .retain(|instance| filter.is_match(&instance.id) && (only.is_empty() || only.contains(&instance.id)));
    if let Some((size, seed)) = selection.sample {
        if size > instances.len() {
            return Err(Error::refused(format!(
                "--sample {size} is more than the {} instances",
                instances.len()
            )));
        }
        // Drawn by hash, so that a seed gives one sample on any machine, and a larger sample holds a smaller
        // one.
        let draw_key = |instance: &Instance| files::digest(format!("{seed}:{}", instance.id));
        let drawn: BTreeSet<_> =
            BTreeSet::from_iter(instances.iter().map(draw_key)).into_iter().take(size).collect();
        instances.retain(|instance| drawn.contains(&draw_key(instance)));
    }
    match instances.is_empty() {
        true if all == 0 => Err(Error::refused(format!("{}: it holds no record", selection.source))),
        true => Err(Error::refused(format!("{}: none of its {all} instances is chosen", selection.source))),
        false => Ok(()),
    }
}
