//! The user's set-up command, and its results, which later runs use again.
//!
//! A result is a folder in `setups`: `downloads` has the package caches, and `files` what the command made in a private
//! workspace. A `.json` file beside it says for which command and manifests it holds.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bogie_rail::{Command, CommandOutput, Environment, clip, short_hash};
use bogie_sandbox::Policy;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::survey::Survey;
use super::{Coverage, Scanner, Store};
use crate::environment::{EnvironmentGuard, LocalEnvironment};
use crate::error::{Error, Result, blocking};
use crate::home::{Home, make_private};
use crate::repository::is_cache;
use crate::secrets::WorkspaceSecrets;

const TIMEOUT: Duration = Duration::from_secs(2 * 3600);

/// The files that say what a set-up installs, by their names in lower case.
const MANIFESTS: [&str; 31] = [
    "package.json",
    "pnpm-workspace.yaml",
    "npm-shrinkwrap.json",
    ".npmrc",
    ".yarnrc.yml",
    ".nvmrc",
    "deno.json",
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "pipfile",
    "environment.yml",
    "tox.ini",
    ".python-version",
    "uv.toml",
    "cargo.toml",
    "rust-toolchain.toml",
    "go.mod",
    "go.sum",
    "go.work",
    "pom.xml",
    "gradle.properties",
    "libs.versions.toml",
    "gemfile",
    "composer.json",
    "mix.exs",
    "pubspec.yaml",
    "package.resolved",
    "makefile",
    "justfile",
    ".tool-versions",
];
const MANIFEST_ENDINGS: [&str; 11] = [
    ".lock",
    ".lockb",
    ".lockfile",
    "-lock.json",
    "-lock.yaml",
    ".lock.json",
    ".gradle",
    ".gradle.kts",
    ".gemspec",
    ".csproj",
    ".cabal",
];

/// The command of `--setup`.
#[derive(Clone)]
pub(crate) struct Setup {
    pub home: Home,
    pub command: String,
    /// The policy of the run's first agent in the user's folder.
    pub policy: Policy,
    pub secrets: Arc<WorkspaceSecrets>,
}

/// What a run's set-up left.
#[derive(Clone)]
pub(crate) struct SetupResult {
    /// The name of its folder.
    pub folder: String,
    /// The tree of the files that the user started the run from.
    pub tree: String,
}

/// Says for what a result holds.
#[derive(Serialize, Deserialize)]
pub(super) struct KeptResult {
    key: String,
    pub folder: String,
    /// The tree that the command ran on.
    pub tree: String,
    /// The outermost files and folders that it left, relative to the checkout's top.
    pub products: Vec<PathBuf>,
}

impl SetupResult {
    fn path(&self, home: &Home) -> PathBuf {
        home.data.join("setups").join(&self.folder)
    }

    /// The folder of its package caches, unless the user has deleted it.
    pub fn downloads(&self, home: &Home) -> Option<PathBuf> {
        Some(self.path(home).join("downloads")).filter(|folder| folder.is_dir())
    }

    pub(super) fn files(&self, home: &Home) -> PathBuf {
        self.path(home).join("files")
    }

    fn record(&self, home: &Home) -> Option<KeptResult> {
        serde_json::from_slice(&fs::read(self.path(home).join("result.json")).ok()?).ok()
    }

    /// What it made in a private workspace.
    pub(super) fn products(&self, home: &Home) -> Vec<PathBuf> {
        self.record(home).map(|kept| kept.products).unwrap_or_default()
    }

    /// The tree that the command ran on, which is an earlier run's if the result was used again.
    pub(super) fn built_on(&self, home: &Home) -> Option<String> {
        self.record(home).map(|kept| kept.tree)
    }
}

impl Setup {
    /// Sets up the user's own folder, unless it has been with these manifests and still has what that made.
    pub async fn in_place(&self, show: &impl Fn(String)) -> Result<SetupResult> {
        let slot = short_hash(self.policy.workspace.as_os_str().as_encoded_bytes());
        let tree = self.scan_in_place().await?;
        let has_products =
            |kept: &KeptResult| kept.products.iter().all(|path| self.policy.workspace.join(path).exists());
        if let Some(kept) = self.kept(&slot, &self.key(&tree)?).filter(has_products) {
            show(self.reused());
            return Ok(SetupResult { folder: kept.folder, tree });
        }
        show(self.running());
        let mut result = self.new_result(tree)?;
        self.run_or_discard(self.policy.clone(), &result).await?;
        // The command may have written a lock file.
        result.tree = self.scan_in_place().await?;
        let (workspace, data) = (self.policy.workspace.clone(), self.home.data.clone());
        let mut products = blocking(move || Survey::of(&workspace, &data)).await?.ignored;
        products.retain(|path| !is_cache(path) || path.ends_with("node_modules"));
        self.keep(&slot, &self.key(&result.tree)?, &result, products)?;
        Ok(result)
    }

    /// What the user is told while the command runs.
    pub(super) fn running(&self) -> String {
        format!("setting up: {}", self.command)
    }

    pub(super) fn reused(&self) -> String {
        format!("using an earlier run's result of the set-up: {}", self.command)
    }

    async fn scan_in_place(&self) -> Result<String> {
        let (home, workspace) = (self.home.clone(), self.policy.workspace.clone());
        blocking(move || Ok(Scanner::new(&home, &workspace, Coverage::in_place(None))?.scan()?.tree)).await
    }

    /// A hash of the command, the workspace's path, and the manifests and the command's own scripts in `tree`.
    pub(super) fn key(&self, tree: &str) -> Result<String> {
        let words =
            Vec::from_iter(self.command.split(|c: char| c.is_whitespace() || "\"';&|()<>=".contains(c)));
        let mut hash =
            Sha256::new_with_prefix(format!("{}\0{}\0", self.command, self.policy.workspace.display()));
        for file in Store::open(&self.home)?.files(tree)? {
            let is_named = words.iter().any(|word| file.path == Path::new(word.trim_start_matches("./")));
            if let Some(version) = file.to.filter(|_| is_named || is_manifest(&file.path)) {
                hash.update(
                    [file.path.as_os_str().as_encoded_bytes(), b"\0", version.id.as_bytes()].concat(),
                );
            }
        }
        Ok(hash.finalize().iter().take(16).map(|byte| format!("{byte:02x}")).collect())
    }

    fn slot(&self, name: &str) -> PathBuf {
        self.home.data.join("setups").join(name).with_extension("json")
    }

    /// The result that was last kept under the name `slot`, if it is for `key` and is still there.
    pub(super) fn kept(&self, slot: &str, key: &str) -> Option<KeptResult> {
        let kept: KeptResult = serde_json::from_slice(&fs::read(self.slot(slot)).ok()?).ok()?;
        let is_there = self.slot(slot).with_file_name(&kept.folder).join("result.json").exists();
        (kept.key == key && is_there).then_some(kept)
    }

    pub(super) fn keep(
        &self,
        slot: &str,
        key: &str,
        result: &SetupResult,
        products: Vec<PathBuf>,
    ) -> Result<()> {
        let kept = KeptResult {
            key: key.into(),
            folder: result.folder.clone(),
            tree: result.tree.clone(),
            products,
        };
        let json = serde_json::to_vec(&kept).map_err(Error::failed)?;
        let files = [result.path(&self.home).join("result.json"), self.slot(slot)];
        files.iter().try_for_each(|file| fs::write(file, &json).map_err(Error::at(file)))
    }

    pub(super) fn new_result(&self, tree: String) -> Result<SetupResult> {
        let result = SetupResult { folder: format!("{:016x}", fastrand::u64(..)), tree };
        make_private(&result.path(&self.home).join("downloads")).map(|()| result)
    }

    /// Runs the command for a new `result`, which is removed if it fails.
    pub(super) async fn run_or_discard(&self, policy: Policy, result: &SetupResult) -> Result<()> {
        self.run(policy, result)
            .await
            .inspect_err(|_| bogie_sandbox::Sandbox::discard(&result.path(&self.home)))
    }

    /// Runs the command in the workspace of `policy`, with its downloads going to `result`.
    pub(super) async fn run(&self, mut policy: Policy, result: &SetupResult) -> Result<()> {
        let folder = result.path(&self.home);
        make_private(&folder.join("downloads"))?;
        policy.scratch = folder.join(format!("scratch.{:08x}", fastrand::u32(..)));
        policy.downloads = Some(folder.join("downloads"));
        policy.is_setup = true;
        policy.write = true;
        policy.protect.clear();
        policy.protect_files.clear();
        let guard = EnvironmentGuard(LocalEnvironment::launch(policy, folder, self.secrets.clone()).await?);
        let ran = guard.0.run(Command::bash(&self.command).timeout(TIMEOUT)).await;
        let hints = ran.iter().filter_map(|ran| guard.0.explain(&ran.text)).chain(guard.0.notices());
        let hints: String = hints.map(|hint| format!("\n{hint}")).collect();
        guard.end().await;
        let CommandOutput { text, code } =
            ran.map_err(|error| Error::refused(format!("the set-up cannot start: {error}")))?;
        let failure = match code {
            Some(0) => return Ok(()),
            Some(code) => format!("failed with exit code {code}"),
            None => format!("did not end within {}", humantime::format_duration(TIMEOUT)),
        };
        Err(Error::refused(format!(
            "the set-up `{}` {failure}:\n{}{hints}",
            clip(&self.command, 200),
            text.trim_end()
        )))
    }
}

fn is_manifest(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_requirements = (name.ends_with(".txt") || name.ends_with(".in"))
        && path
            .iter()
            .map(|name| name.to_string_lossy())
            .any(|name| name.contains("requirements") || name.contains("constraints"));
    is_requirements
        || MANIFESTS.contains(&&*name)
        || MANIFEST_ENDINGS.iter().any(|ending| name.ends_with(ending))
}
