//! From a role's gate and the user's settings to the policy of a sandbox.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bogie_sandbox::Policy;

use super::denied_files::{DeniedFiles, MOST_PATHS};
use super::{AgentConfig, GitPaths, user_programs};
use crate::config::folders::user_skill_folders;
use crate::environment::{LocalEnvironment, scratch};
use crate::error::{Error, Result};
use crate::home::{WORKTREES, make_private};
use crate::providers;

impl AgentConfig {
    /// Starts the sandbox that the role's gate calls for. The agent's own files go under `folder`, and it
    /// may also read the artifacts of the runs in `ancestors`.
    pub async fn start_environment(
        &self,
        folder: &Path,
        ancestors: &[PathBuf],
    ) -> Result<Arc<LocalEnvironment>> {
        let (policy, artifacts) = self.sandbox_policy(folder, ancestors)?;
        LocalEnvironment::launch(policy, artifacts, self.shared.secrets.clone()).await
    }

    /// The policy of the agent's sandbox, and the folder for its artifacts.
    pub fn sandbox_policy(&self, folder: &Path, ancestors: &[PathBuf]) -> Result<(Policy, PathBuf)> {
        let (mut policy, artifacts) = self.policy_in_place(folder, ancestors)?;
        policy.downloads =
            self.shared.workspaces.get().and_then(|all| all.setup_result()?.downloads(&self.home));
        if let Some(private) = &self.private {
            private.confine(&mut policy);
        }
        policy.protect_files = self.protected_files(&policy)?;
        Ok((policy, artifacts))
    }

    /// The same for the user's own folder, before any set-up.
    pub(super) fn policy_in_place(&self, folder: &Path, ancestors: &[PathBuf]) -> Result<(Policy, PathBuf)> {
        let (settings, gate) = (&self.config.settings.sandbox, &self.config.role.gate);
        let artifacts = folder.join("artifacts");
        make_private(&artifacts)?;
        let is_private = |data: PathBuf| {
            let inner = self.workspace.strip_prefix(data);
            inner.is_ok_and(|inner| !inner.starts_with(WORKTREES) || inner.components().count() < 3)
        };
        if self.home.data.canonicalize().is_ok_and(is_private) {
            return Err(Error::in_file(&self.workspace)(
                "this is inside Bogie's data, which agents may not see; set BOGIE_HOME to another folder",
            ));
        }
        let mut policy = Policy::new(self.workspace.clone(), scratch(folder));
        policy.enforce = settings.enabled != Some(false);
        policy.keep_processes = settings.keep_processes == Some(true);
        if policy.keep_processes && policy.enforce {
            return Err(Error::refused(
                "`sandbox.keep_processes` needs --sandbox off: nothing outlives a sandbox",
            ));
        }
        policy.write = gate.write;
        // No flag opens the workspace to a role that may not write to it.
        let outside =
            |path: &&PathBuf| path.canonicalize().map_or(true, |path| !self.workspace.starts_with(path));
        policy.allow_write =
            settings.allow_write.iter().filter(|path| gate.write || outside(path)).cloned().collect();
        policy.allow_hosts = if gate.network { settings.allow_hosts.clone() } else { Vec::new() };
        policy.allow_read = settings.allow_read.clone();
        policy.allow_local_ports = gate.network && settings.allow_local_ports == Some(true);
        if policy.enforce {
            let git = GitPaths::of(&self.workspace);
            policy.git_hooks = git.hook_folders;
            policy.git_includes = git.control_files;
            policy.git_records = Some(self.home.data.join("git-controls"));
            policy.needs = [git.user_files, user_programs::named_files(&self.config)].concat();
            // A run in another checkout still takes its command rails from the one that it was configured in.
            let configuration = self.config.root.iter().map(|root| root.join(".bogie"));
            policy.needs.extend(configuration.filter(|folder| !folder.is_symlink()));
        }
        policy.protect = settings.protect.clone();
        policy.protect.extend(self.configuration_patterns());
        policy.hide = settings.hide.clone();
        policy
            .hide
            .extend(self.denied_files().hidden.iter().map(|path| globset::escape(&path.to_string_lossy())));
        policy.hide.extend(
            [&self.home.data, &self.home.config].map(|folder| globset::escape(&folder.to_string_lossy())),
        );
        policy.hide.extend(
            self.config
                .settings
                .reflections
                .store
                .iter()
                .map(|file| globset::escape(&file.to_string_lossy())),
        );
        policy.visible = ancestors
            .iter()
            .map(|run| run.join("artifacts"))
            .filter(|folder| folder.read_dir().is_ok_and(|mut files| files.next().is_some()))
            .collect();
        policy.visible.push(artifacts.clone());
        let rails = Some(self.home.config.join("rails")).filter(|folder| folder.is_dir());
        let skills = user_skill_folders(&self.home.config)
            .into_iter()
            .filter(|_| settings.readable.is_none() && self.config.settings.import.has_personal());
        for folder in rails.into_iter().chain(skills).filter(|folder| !folder.starts_with(&self.workspace)) {
            policy.needs.extend(user_programs::links_in(&folder));
            policy.visible.push(folder);
        }
        policy.system_only = settings.readable.is_some();
        let readable = settings.readable.iter().flatten().filter_map(|path| path.canonicalize().ok());
        policy.visible.extend(readable.filter(|path| !path.starts_with(&self.workspace)));
        policy.pass_env = settings.pass_env.clone();
        policy.secret_env = providers::secret_variables(&self.config.settings.providers);
        policy.secret_env.extend(self.config.settings.outside.values().filter_map(|agent| agent.key.clone()));
        policy.secret_env.extend(crate::telemetry::HEADER_VARIABLES.map(Into::into));
        policy.max_processes = settings.max_processes.map_or(policy.max_processes, Into::into);
        policy.max_memory_mb = settings.max_memory_mb.map_or(policy.max_memory_mb, Into::into);
        Ok((policy, artifacts))
    }

    pub fn denied_files(&self) -> &DeniedFiles {
        self.shared.denied_files.get_or_init(|| match self.config.settings.sandbox.enabled {
            Some(false) => DeniedFiles::default(),
            _ => DeniedFiles::find(&self.config.imported_rules, &self.workspace),
        })
    }

    /// A warning if imported rules deny more paths than the kernel is told of.
    pub fn denied_files_warning(&self) -> Option<String> {
        let DeniedFiles { hidden, protected, .. } = self.denied_files();
        (hidden.len() + protected.len() >= MOST_PATHS).then(|| {
            format!("deny rules match over {MOST_PATHS} paths; the rest are kept from the tools, but not from programs")
        })
    }

    /// A pattern for each file of the configuration that lies in the workspace. These are protected, so that the agent
    /// cannot rewrite the rules that judge it. So are the files that an imported rule keeps from change.
    pub(super) fn configuration_patterns(&self) -> Vec<String> {
        let rego = self.config.policies.iter().flat_map(|sourced| &sourced.policy.rego);
        let pattern = |file: &PathBuf| {
            let real = file.canonicalize().ok()?;
            Some(format!("./{}", globset::escape(real.strip_prefix(&self.workspace).ok()?.to_str()?)))
        };
        let patterns = rego
            .chain(&self.config.extensions.files)
            .chain(&self.denied_files().protected)
            .filter_map(pattern);
        patterns.filter(|pattern| !self.config.settings.sandbox.protect.contains(pattern)).collect()
    }

    /// An environment for a command that is not a run. Its files go when the folder is dropped.
    pub async fn temporary_environment(&self) -> Result<(Arc<LocalEnvironment>, tempfile::TempDir)> {
        let folder = self.temporary_folder()?;
        Ok((self.start_environment(folder.path(), &[]).await?, folder))
    }

    /// A folder among Bogie's data, which goes when it is dropped.
    pub fn temporary_folder(&self) -> Result<tempfile::TempDir> {
        let parent = self.home.data.join("tmp");
        make_private(&parent)?;
        tempfile::tempdir_in(&parent).map_err(Error::at(&parent))
    }
}
