//! Reads patches that were made elsewhere, in SWE-bench's format for predictions.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::{Suite, instance, rows};
use crate::config::Agent;
use crate::error::{Error, Result};

impl Agent {
    /// Reads the patches for `suite` from a file of SWE-bench predictions. Also returns the ids in the file
    /// that are not among the suite's chosen instances.
    pub fn predictions(file: &Path, suite: &Suite) -> Result<(Self, Vec<String>)> {
        let chosen = BTreeSet::from_iter(&suite.selection.only);
        let (patches, others): (BTreeMap<_, _>, _) =
            read(file)?.into_iter().partition(|(id, _)| chosen.contains(id));
        match patches.is_empty() {
            true => Err(Error::in_file(file)("it has no prediction for any of the chosen instances")),
            false => Ok((Self::Predictions(patches), others.into_keys().collect())),
        }
    }
}

/// The patches in a file of SWE-bench predictions, by instance.
fn read(file: &Path) -> Result<BTreeMap<String, String>> {
    let mut patches = BTreeMap::new();
    for row in rows::read(file)? {
        for row in row.unkeyed()? {
            if row.names().all(|name| name != "model_patch") {
                return Err(row.field_error("model_patch", "it is missing"));
            }
            let patch = instance::with_final_newline(row.optional("model_patch")?.unwrap_or_default());
            if patches.insert(row.required("instance_id")?, patch).is_some() {
                return Err(row.field_error("instance_id", "it has an earlier prediction"));
            }
        }
    }
    Ok(patches)
}
