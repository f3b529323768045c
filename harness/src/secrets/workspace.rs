//! The secrets of one workspace, which all agents that started from it share.
//!
//! Nothing here may log: the log is masked too, and would wait for the locks that are held.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};

use bogie_rail::{ToolError, Unmasked};
use bstr::ByteSlice;
use git2::Oid;
use parking_lot::Mutex;

use super::env_file::{self, Assignment};
use super::masks::{self, MaskTable};
use super::values::{Values, in_json};
use super::{classify, git_config, search, tracked, urls};
use crate::home::Home;

const MOST_VALUES: usize = 10_000;
/// The label of the mask of a password in a URL.
const PASSWORD: &str = "password";

/// The workspaces that this process works in. A chat's messages are separate runs, which must know each other's masks.
static IN_USE: Mutex<Vec<Weak<WorkspaceSecrets>>> = Mutex::new(Vec::new());

/// The secret values of a workspace's env files, and the passwords that have been seen in URLs.
pub(crate) struct WorkspaceSecrets {
    folder: PathBuf,
    data: PathBuf,
    /// When the run began, in milliseconds since 1970.
    started: u64,
    head: OnceLock<Option<Oid>>,
    masks: MaskTable,
    /// The env files that are checked for changes before each command and while it prints.
    watched: Vec<PathBuf>,
    /// The inode, size and change time that each env file had when it was read.
    stamps: Mutex<HashMap<PathBuf, (u64, u64, i64, i64)>>,
    /// Values are only ever added: one that is removed from its file may still be printed by a running program.
    values: Mutex<Arc<Values>>,
    /// What committed files hold of `values` and of logins. It is looked up when the first of either is seen.
    committed: Mutex<Option<HashSet<Vec<u8>>>>,
    /// Whether each login that has been seen in a URL came first from a model, and so is left unmasked.
    is_models_own: Mutex<HashMap<Vec<u8>, bool>>,
}

impl WorkspaceSecrets {
    /// Reads the env files and git's settings of `folder`, for a run that began at the time `started`.
    pub fn load(home: &Home, folder: &Path, started: u64) -> Self {
        let secrets = Self {
            folder: folder.into(),
            data: home.data().into(),
            started,
            head: OnceLock::new(),
            masks: MaskTable::new(home.data()),
            watched: search::env_files(folder),
            stamps: Mutex::default(),
            values: Mutex::default(),
            committed: Mutex::default(),
            is_models_own: Mutex::default(),
        };
        secrets.read_changed(secrets.watched.iter().cloned());
        secrets.add(git_config::assignments(folder));
        if secrets.has_values() {
            // Settled now, before the agent can commit a secret with an earlier date or remove the repository.
            secrets.head();
        }
        secrets
    }

    /// Like [`load`](Self::load), unless this process has the secrets of `folder` in use already.
    pub fn shared(home: &Home, folder: &Path, started: u64) -> Arc<Self> {
        let is_same = |known: &Arc<Self>| known.folder == folder && known.data == home.data();
        if let Some(known) = Self::in_use().into_iter().find(is_same) {
            known.read_changed(search::env_files(folder));
            return known;
        }
        let secrets = Arc::new(Self::load(home, folder, started));
        let mut in_use = IN_USE.lock();
        in_use.retain(|known| known.strong_count() > 0);
        in_use.push(Arc::downgrade(&secrets));
        secrets
    }

    pub fn in_use() -> Vec<Arc<Self>> {
        IN_USE.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// Takes in what has changed in the workspace's env files, and in `others`.
    pub fn refresh(&self, others: &[PathBuf]) {
        self.read_changed(self.watched.iter().chain(others).cloned());
    }

    /// Takes in the file at `path`, if it is an env file.
    pub fn before_reading(&self, path: &Path) {
        if env_file::is_env_file(path) {
            self.read_changed([path.into()]);
        }
    }

    /// Takes in the env files that `patch` changes. Their old values may be nowhere else by now.
    pub fn before_showing(&self, patch: &[u8]) {
        self.add(
            env_file::texts_in_patch(&patch.to_str_lossy()).flat_map(|text| env_file::parse(&text)).collect(),
        );
    }

    fn read_changed(&self, paths: impl IntoIterator<Item = PathBuf>) {
        let mut assignments = Vec::new();
        for path in paths {
            let Ok(file) = path.metadata() else { continue };
            let stamp = (file.ino(), file.size(), file.ctime(), file.ctime_nsec());
            if self.stamps.lock().insert(path.clone(), stamp) != Some(stamp) {
                assignments.extend(env_file::parse(&env_file::read(&path).unwrap_or_default()));
            }
        }
        self.add(assignments);
    }

    fn add(&self, assignments: Vec<Assignment>) {
        if assignments.is_empty() {
            return;
        }
        let mut values = self.values.lock();
        let mut names = values.names.clone();
        // A value that is part of a path or of a variable's name would be masked within those, and within masks.
        let mut ordinary = format!("{}\n{}", self.folder.display(), self.data.display());
        ordinary.extend(assignments.iter().flat_map(|assignment| ["\n", &assignment.name]));
        for Assignment { name, value } in &assignments {
            // Each mask is made now, so that a resumed run can put back what an earlier process masked.
            for credential in urls::credentials(value.as_bytes()) {
                self.masks.mask(PASSWORD, &value[credential.secret]);
            }
            for secret in classify::secrets_in(name, value) {
                if names.len() < MOST_VALUES && !ordinary.contains(&secret) {
                    let escaped = in_json(&secret);
                    for spelling in [in_json(&escaped), escaped, secret] {
                        self.masks.mask(name, &spelling);
                        names.entry(spelling).or_insert_with(|| name.clone());
                    }
                }
            }
        }
        if names.len() > values.names.len() {
            *values = Arc::new(Values::new(names));
            drop(values);
            *self.committed.lock() = None;
        }
    }

    pub(super) fn values(&self) -> Arc<Values> {
        self.values.lock().clone()
    }

    fn head(&self) -> Option<Oid> {
        *self.head.get_or_init(|| tracked::head_at(&self.folder, self.started))
    }

    fn is_committed(&self, text: &[u8]) -> bool {
        let look_up = || tracked::held(&self.folder, self.head()?, &self.values()).ok();
        self.committed.lock().get_or_insert_with(|| look_up().unwrap_or_default()).contains(text)
    }

    /// Notes that a model wrote `text`. The passwords that it made up for URLs stay as it wrote them.
    pub(super) fn note_models_words(&self, text: &[u8]) {
        for credential in urls::credentials(text) {
            self.is_models_own.lock().entry(text[credential.login].into()).or_insert(true);
        }
    }

    fn is_secret_login(&self, login: &[u8]) -> bool {
        let mut is_models_own = self.is_models_own.lock();
        let is_own = is_models_own.get(login) == Some(&true);
        if !is_own && is_models_own.len() < MOST_VALUES {
            is_models_own.insert(login.into(), false);
        }
        !is_own && !self.is_committed(login)
    }

    /// Whether any secret value is known.
    pub fn has_values(&self) -> bool {
        !self.values().names.is_empty()
    }

    /// The name of a secret value that `bytes` holds whole.
    pub fn name_in(&self, bytes: &[u8]) -> Option<String> {
        let values = self.values();
        let mut found = values.find(bytes).filter(|found| found.is_whole);
        found.find(|found| !self.is_committed(&bytes[found.place.clone()])).map(|found| found.name.into())
    }

    /// Whether a string in `json` may hold a secret. It is much faster than a search of each string.
    pub(super) fn may_be_in_json(&self, json: &[u8]) -> bool {
        self.values().may_be_in_json(json) || urls::credentials(json).next().is_some()
    }

    /// `bytes` with each secret masked, if there is one.
    pub(super) fn mask(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let mut places: Vec<(Range<usize>, String)> = Vec::new();
        for found in self.values().find(bytes).filter(|found| !self.is_committed(&bytes[found.place.clone()]))
        {
            let label = if found.is_whole { found.name.into() } else { format!("part of {}", found.name) };
            places.push((found.place, label));
        }
        let credentials =
            urls::credentials(bytes).filter(|url| self.is_secret_login(&bytes[url.login.clone()]));
        places.extend(credentials.map(|credential| (credential.secret, PASSWORD.into())));
        if places.is_empty() {
            return None;
        }
        places.sort_by_key(|(place, _)| (place.start, std::cmp::Reverse(place.end)));
        let mut masked = Vec::with_capacity(bytes.len());
        let mut done = 0;
        for (place, label) in places {
            if place.end > done {
                let start = place.start.max(done);
                masked.extend(&bytes[done..start]);
                masked.extend(self.masks.mask(&label, &bytes[start..place.end].to_str_lossy()).bytes());
                done = place.end;
            }
        }
        masked.extend(&bytes[done..]);
        Some(masked)
    }

    pub(super) fn unmask(&self, text: &str) -> Result<Unmasked, ToolError> {
        let mut unmasked = Unmasked::new("");
        let mut done = 0;
        for found in masks::find(text) {
            let mask = &text[found.place.clone()];
            if let Some(secret) = self.masks.secret_of(mask) {
                unmasked.text.extend([&text[done..found.place.start], &secret]);
                unmasked.secrets.insert(mask.into(), secret);
                done = found.place.end;
            } else if found.has_tag || self.is_label(found.label) {
                return Err(format!(
                    "{mask} stands for no secret that is known now, so nothing was done. Read the text again and copy \
                     its mask exactly, or leave that part as it is"
                )
                .into());
            }
        }
        unmasked.text += &text[done..];
        Ok(unmasked)
    }

    /// Whether a mask with no proper tag starts with the name of a secret, and so was most likely copied wrongly.
    fn is_label(&self, label: &str) -> bool {
        let first_word = label.split(' ').next();
        self.values().names.values().any(|name| Some(name.as_str()) == first_word)
    }
}
