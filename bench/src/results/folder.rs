//! The folder that a benchmark writes: one run, or an experiment with a run for each arm.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::files;
use crate::results::manifest::Manifest;

const EXPERIMENT: &str = "experiment.json";

#[derive(PartialEq, Serialize, Deserialize)]
struct Experiment {
    arms: Vec<String>,
}

/// The folder of each run in `out`, with its manifest.
pub(crate) fn runs(out: &Path) -> Result<Vec<(PathBuf, Manifest)>> {
    let folders = match files::load::<Experiment>(&out.join(EXPERIMENT))? {
        Some(experiment) => experiment.arms.iter().map(|arm| out.join(arm)).collect(),
        None => vec![out.to_owned()],
    };
    let read = |folder: PathBuf| {
        let none = || Error::in_file(&folder)("it holds no run; name the --out of `bogie bench run`");
        let manifest = files::load(&folder.join(Manifest::FILE))?.ok_or_else(none)?;
        Ok((folder, manifest))
    };
    folders.into_iter().map(read).collect()
}

/// Writes these runs' manifests in `out`, or refuses a folder that holds anything else. A run with an empty
/// name is the only one, and uses `out` itself.
pub(crate) fn claim(out: &Path, runs: &[(String, Manifest)]) -> Result<()> {
    let refuse =
        |folder: &Path, cause: &str| Error::in_file(folder)(format!("{cause}; choose another --out"));
    let is_empty = |folder: &Path| {
        folder
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .all(|entry| entry.file_name().to_string_lossy().starts_with('.'))
    };
    let arms = Vec::from_iter(runs.iter().map(|(name, _)| name.clone()).filter(|name| !name.is_empty()));
    match files::load::<Experiment>(&out.join(EXPERIMENT))? {
        Some(earlier) if !earlier.arms.iter().all(|arm| arms.contains(arm)) => {
            return Err(refuse(
                out,
                &format!("it holds an experiment with the arms {}", earlier.arms.join(", ")),
            ));
        }
        None if !arms.is_empty() && !is_empty(out) => return Err(refuse(out, "it holds something else")),
        _ => {}
    }
    let mut new = Vec::new();
    for (name, manifest) in runs {
        let folder = out.join(name);
        match files::load::<Manifest>(&folder.join(Manifest::FILE))? {
            Some(earlier) if let Some(difference) = earlier.difference(manifest) => {
                return Err(refuse(
                    &folder,
                    &format!("it holds a run with another configuration: {difference}"),
                ));
            }
            Some(earlier) if earlier.version.split(", ").any(|release| release == manifest.version) => {}
            Some(earlier) => {
                let version = format!("{}, {}", earlier.version, manifest.version);
                new.push((folder, Manifest { version, ..earlier }));
            }
            None if is_empty(&folder) => new.push((folder, manifest.clone())),
            None => return Err(refuse(&folder, "it holds something else")),
        }
    }
    if !arms.is_empty() {
        files::store(&out.join(EXPERIMENT), &Experiment { arms })?;
    }
    new.into_iter().try_for_each(|(folder, manifest)| files::store(&folder.join(Manifest::FILE), &manifest))
}
