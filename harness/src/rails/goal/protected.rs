//! Hashes of the protected files. The sandbox may be off or weak, and cannot stop a new file that matches a
//! pattern, so a check does not rely on it.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use bogie_rail::{Evidence, Proof, RailResult};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::rails::Site;
use crate::workspace::is_cache;

const FILES_NAMED: usize = 20;

/// A hash for each path.
type Files = BTreeMap<String, String>;

/// The files of each pattern when it was first given.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Baseline(BTreeMap<String, Files>);

impl Baseline {
    /// Takes in the patterns that are new, and returns whether there were any.
    pub async fn cover(&mut self, site: &Arc<Site>) -> RailResult<bool> {
        let known = self.0.len();
        for glob in &site.policy.protect {
            if !self.0.contains_key(glob) {
                self.0.insert(glob.clone(), survey(site, glob).await?);
            }
        }
        Ok(self.0.len() > known)
    }

    /// A failed proof that names what differs, if anything does.
    pub async fn breach(&self, site: &Arc<Site>) -> RailResult<Option<Proof>> {
        let mut differences = BTreeMap::new();
        for (glob, then) in &self.0 {
            let now = survey(site, glob).await?;
            for path in then.keys().chain(now.keys()).filter(|&path| then.get(path) != now.get(path)) {
                let how = if !now.contains_key(path) {
                    "removed"
                } else if then.contains_key(path) {
                    "changed"
                } else {
                    "added"
                };
                differences.insert(path.clone(), how);
            }
        }
        let named = differences.iter().take(FILES_NAMED).map(|(path, how)| format!("{path} was {how}\n"));
        let more = (differences.len() > FILES_NAMED)
            .then(|| format!("and {} more\n", differences.len() - FILES_NAMED));
        let detail = named.chain(more).collect::<String>()
            + "Nothing counts until these are as they were at the start.";
        Ok((!differences.is_empty())
            .then(|| Proof::new(Evidence::Check, "the protected files are unchanged", false, detail)))
    }
}

async fn survey(site: &Arc<Site>, glob: &str) -> RailResult<Files> {
    let (site, glob) = (site.clone(), glob.to_owned());
    let files = tokio::task::spawn_blocking(move || {
        let walk = |top| {
            let mut walk = ignore::WalkBuilder::new(top);
            walk.standard_filters(false)
                .filter_entry(|entry| entry.file_name() != ".git" && !is_cache(entry.path()))
                .build()
        };
        let name = |path: &Path| path.strip_prefix(site.workspace()).unwrap_or(path).to_owned();
        // A pattern such as `tests/*` also matches the caches that running the tests leaves there.
        let named = |top: &Path| top.file_name().is_some_and(|name| glob.contains(&*name.to_string_lossy()));
        let tops = site
            .policy
            .matches(&glob)
            .into_iter()
            .filter(|top| named(top) || !name(top).ancestors().any(is_cache));
        let files = tops
            .flat_map(walk)
            .flatten()
            .filter(|entry| entry.file_type().is_some_and(|kind| !kind.is_dir()));
        let entry = |path: &Path| {
            (name(path).to_string_lossy().into(), hash(path).unwrap_or_else(|error| error.kind().to_string()))
        };
        files.map(|file| entry(file.path())).collect()
    });
    Ok(files.await?)
}

/// Covers where a link leads, the content there, and whether it can be run.
fn hash(path: &Path) -> io::Result<String> {
    let mut hash =
        Sha256::new_with_prefix(path.read_link().unwrap_or_default().as_os_str().as_encoded_bytes());
    if let Some(metadata) = path.metadata().ok().filter(|metadata| metadata.is_file()) {
        hash.update([0, u8::from(metadata.mode() & 0o100 != 0)]);
        let file = std::fs::File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        let (mut file, mut chunk) = (file.take(metadata.len()), vec![0; 64 * 1024]);
        while let count @ 1.. = file.read(&mut chunk)? {
            hash.update(&chunk[..count]);
        }
    }
    Ok(hash.finalize().iter().take(16).map(|byte| format!("{byte:02x}")).collect())
}
