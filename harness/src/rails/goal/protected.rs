//! Hashes of the protected files. The sandbox may be off or weak, and cannot stop a new file that matches a
//! pattern, so a check does not rely on it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use bogie_rail::{Environment, Evidence, Proof, RailResult};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::repository::is_cache;

const FILES_NAMED: usize = 20;

/// A hash for each path.
type Files = BTreeMap<String, String>;

/// The files of each pattern when it was first given.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Baseline(BTreeMap<String, Files>);

/// Stands in the place of a pattern for the sandbox's single protected files. No pattern is empty.
const SINGLE_FILES: &str = "";

impl Baseline {
    /// Takes in the patterns that are new, and returns each with the number of its files.
    pub async fn cover(
        &mut self,
        environment: &Arc<dyn Environment>,
        patterns: &[String],
    ) -> RailResult<Vec<(String, usize)>> {
        let mut new = Vec::new();
        for glob in patterns {
            if !self.0.contains_key(glob) {
                let files = hash_files(environment, glob).await?;
                new.push((glob.clone(), files.len()));
                self.0.insert(glob.clone(), files);
            }
        }
        Ok(new)
    }

    /// Takes in those of the sandbox's single protected files that are new, and returns whether there were any.
    pub async fn cover_single_files(&mut self, environment: &Arc<dyn Environment>) -> RailResult<bool> {
        let mut files = hash_files(environment, SINGLE_FILES).await?;
        let known = self.0.remove(SINGLE_FILES).unwrap_or_default();
        let has_new = files.keys().any(|path| !known.contains_key(path));
        files.extend(known);
        self.0.extend((!files.is_empty()).then(|| (SINGLE_FILES.into(), files)));
        Ok(has_new)
    }

    /// Adds the patterns of `other`, in the place of any that are the same.
    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Removes Python's caches of the protected files, since it would run a planted cache in a file's place.
    pub async fn drop_bytecode(&self, environment: &dyn Environment) -> RailResult<()> {
        let sources = self.0.values().flat_map(Files::keys).filter(|path| path.ends_with(".py"));
        let caches: BTreeSet<_> = sources
            .map(|path| {
                environment.outside_path(&environment.workspace().join(path).with_file_name("__pycache__"))
            })
            .collect();
        let remove_all = move || {
            for cache in caches {
                // This follows no link.
                if let Err(error) = std::fs::remove_dir_all(&cache)
                    && error.kind() != io::ErrorKind::NotFound
                {
                    tracing::warn!(%error, cache = %cache.display(), "cannot remove a cache of protected files");
                }
            }
        };
        Ok(tokio::task::spawn_blocking(remove_all).await?)
    }

    /// A failed proof that names what differs, if anything does.
    pub async fn breach(&self, environment: &Arc<dyn Environment>) -> RailResult<Option<Proof>> {
        let mut differences = BTreeMap::new();
        for (glob, then) in &self.0 {
            let now = hash_files(environment, glob).await?;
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

async fn hash_files(environment: &Arc<dyn Environment>, glob: &str) -> RailResult<Files> {
    if glob == SINGLE_FILES && environment.sandbox().protect_files.is_empty() {
        return Ok(Files::new());
    }
    let (environment, glob) = (environment.clone(), glob.to_owned());
    let files = tokio::task::spawn_blocking(move || {
        let name = |path: &Path| path.strip_prefix(environment.workspace()).unwrap_or(path).to_owned();
        // A pattern such as `tests/*` also matches the caches that running the tests leaves there.
        let named = |top: &Path| top.file_name().is_some_and(|name| glob.contains(&*name.to_string_lossy()));
        let mut pending = environment.matches(&glob);
        if glob == SINGLE_FILES {
            pending.extend(
                environment.sandbox().protect_files.iter().map(|file| environment.workspace().join(file)),
            );
            pending.retain(|file| environment.outside_path(file).symlink_metadata().is_ok());
        }
        pending.retain(|top| named(top) || !name(top).ancestors().any(is_cache));
        let (mut files, mut entered) = (Files::new(), BTreeSet::new());
        pending.sort();
        while let Some(path) = pending.pop() {
            let outside = environment.outside_path(&path);
            if outside.is_symlink() || !outside.is_dir() {
                files.insert(
                    name(&path).to_string_lossy().into(),
                    hash(&outside).unwrap_or_else(|error| error.kind().to_string()),
                );
            }
            // A linked folder counts too, unless it lies outside the workspace, where the agent cannot write.
            let folder = environment.real_path(&path).ok().filter(|real| {
                outside.is_dir() && (!outside.is_symlink() || real.starts_with(environment.workspace()))
            });
            if folder.is_some_and(|real| entered.insert(real)) {
                let inner = std::fs::read_dir(&outside)
                    .into_iter()
                    .flatten()
                    .flatten()
                    .map(|entry| path.join(entry.file_name()));
                pending.extend(
                    inner.filter(|path| !path.ends_with(".git") && !is_cache(path)).collect::<BTreeSet<_>>(),
                );
            }
        }
        files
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
