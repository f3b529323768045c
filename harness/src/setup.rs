//! From what the user asked for to a configured place for an agent to work.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bogie_rail::{Rail, Record, State};
use bogie_sandbox::Policy;

use crate::agent::{Agent, Meter};
use crate::attended::Attendance;
use crate::config::{Config, Settings};
use crate::error::{Error, Result};
use crate::family::{Descent, Family};
use crate::history::Header;
use crate::home::{Home, WORKTREES, make_private};
use crate::inbox::Inbox;
use crate::journal::Observer;
use crate::providers::{self, Connection, Facts};
use crate::rails::{self, Site};
use crate::workspace::worktree;

/// What a caller asks for, on top of the configuration files.
#[derive(Default)]
#[non_exhaustive]
pub struct Launch {
    /// The folder to work in. Without one, the current folder, or the run's own when it is resumed.
    pub workspace: Option<PathBuf>,
    /// The topmost layer of settings. Its paths start at the current folder.
    pub settings: Settings,
    /// The caller's own rails, stacked after the built-in ones.
    pub rails: Vec<Arc<dyn Rail>>,
    #[doc(hidden)]
    pub attendance: Attendance,
    pub(crate) observer: Option<Observer>,
}

impl Launch {
    /// Has `observer` shown each event as it happens, with the state that follows from it.
    pub fn observe(&mut self, observer: impl Fn(&Record, &State) + Send + Sync + 'static) {
        self.observer = Some(Box::new(observer));
    }
}

#[derive(Clone)]
pub(crate) struct Setup {
    pub home: Home,
    pub workspace: PathBuf,
    /// The settings that did not come from files, which a run keeps for its next process.
    pub flags: Settings,
    pub config: Config,
    /// What all agents of the run share.
    pub family: Arc<Family>,
    pub descent: Descent,
    /// The turn before which the context is summarised, however small it is.
    pub compact_at: Option<u64>,
}

impl Setup {
    /// `earlier` is what the process that had the run last left of itself.
    pub fn new(home: &Home, launch: &Launch, earlier: Option<Header>) -> Result<Self> {
        // The agent could hide the repository's configuration from a new search, with `git init`.
        let root =
            earlier.as_ref().filter(|_| launch.workspace.is_none()).and_then(|run| run.configured_in.clone());
        let began_so = earlier.as_ref().map(|run| run.flags.worktree == Some(true));
        let (last_workspace, mut last_flags) = earlier.map(|run| (run.workspace, run.flags)).unzip();
        if let Some(flags) = last_flags.as_mut().filter(|_| launch.attendance.replaces_goal) {
            (flags.goal, flags.check) = Default::default();
        }
        let here = std::env::current_dir().unwrap_or_default();
        let named = launch.workspace.clone().or(last_workspace).unwrap_or(".".into());
        let workspace = named.canonicalize().ok().filter(|folder| folder.is_dir());
        let workspace = workspace
            .ok_or("there is no such folder; name the workspace with -C")
            .map_err(Error::in_file(&named))?;
        if workspace.to_str().is_none() {
            return Err(Error::in_file(&workspace)("the workspace's path must be UTF-8"));
        }
        let mut flags = launch.settings.clone().anchored(&here).over(last_flags.unwrap_or_default());
        // A run must not lose a guard merely because another program takes it up.
        let own: Vec<_> = launch.rails.iter().map(|rail| rail.name().to_owned()).collect();
        for rail in
            std::mem::replace(&mut flags.embedded, own.clone()).iter().filter(|rail| !own.contains(rail))
        {
            let waived = flags.without.iter().position(|name| name.eq_ignore_ascii_case(rail));
            flags.without.remove(waived.ok_or_else(|| {
                Error::refused(format!("the run has the rail `{rail}` of another program; resume it there, or give --without {rail}"))
            })?);
        }
        let mut config = Config::load(home, root.as_ref().unwrap_or(&workspace), flags.clone())?;
        config.settings.check()?;
        // Only a run that began in a worktree of its own may have commits made for it.
        if let Some(began_so) = began_so {
            if launch.settings.worktree == Some(true) && !began_so {
                return Err(Error::refused("--worktree is for a new run; this one began without it"));
            }
            flags.worktree = Some(began_so && launch.workspace.is_none());
            config.settings.worktree = flags.worktree;
        }
        if launch.settings.has_goal() && config.settings.without.iter().any(|rail| rail == "goal") {
            return Err(Error::refused(
                "--check and --goal need the `goal` rail, which is left out; use --with goal",
            ));
        }
        if launch.attendance.role_without_goal == Some(&config.role.name) {
            config.settings.with.retain(|rail| rail != "goal");
            config.settings.without.push("goal".into());
        }
        // A run keeps its goal whatever becomes of the file that set it.
        (flags.check, flags.goal) = (config.settings.check.clone(), config.settings.goal.clone());
        if let Some(servers) = &launch.attendance.servers {
            config
                .extensions
                .servers
                .extend(rails::mcp::parse("the editor's MCP servers".as_ref(), servers)?);
        }
        let family = Arc::new(Family::new(config.root.clone().unwrap_or(workspace.clone()), launch));
        Ok(Self {
            home: home.clone(),
            workspace,
            flags,
            config,
            family,
            descent: Descent::default(),
            compact_at: None,
        })
    }

    /// Moves a new run into a worktree of its own, if it asks for one.
    pub fn branch_off(&mut self, id: &str) -> Result<()> {
        if self.config.settings.worktree == Some(true) {
            let (folder, branch) = (self.home.worktree(id, "main")?, format!("bogie/{id}"));
            let (workspace, warning) = worktree::of_head(&self.workspace, &folder, &branch)?;
            self.config.warnings.extend(warning);
            self.move_to(workspace);
            let sandbox = self.config.settings.sandbox.clone();
            (self.flags.worktree, self.flags.sandbox.protect, self.flags.sandbox.hide) =
                (Some(true), sandbox.protect, sandbox.hide);
        }
        Ok(())
    }

    /// The paths in the workspace that these patterns of the sandbox's name now, relative to it.
    pub fn named_by(&self, globs: &[String]) -> Vec<PathBuf> {
        let policy = Policy::new(self.workspace.clone(), PathBuf::new());
        let found = globs.iter().flat_map(|glob| policy.matches(glob));
        found.filter_map(|path| Some(path.strip_prefix(&self.workspace).ok()?.to_owned())).collect()
    }

    /// Moves to a copy of the workspace. What an absolute path protects or hides here is so there too.
    pub fn move_to(&mut self, copy: PathBuf) {
        let relative = |globs: &[String]| {
            let absolute: Vec<_> =
                globs.iter().filter(|glob| glob.starts_with(['/', '~'])).cloned().collect();
            self.named_by(&absolute)
                .iter()
                .map(|path| format!("./{}", globset::escape(&path.to_string_lossy())))
                .collect::<Vec<_>>()
        };
        let (protect, hide) =
            (relative(&self.config.settings.sandbox.protect), relative(&self.config.settings.sandbox.hide));
        self.config.settings.sandbox.protect.extend(protect);
        self.config.settings.sandbox.hide.extend(hide);
        self.workspace = copy;
    }

    /// Settles the model, and tells which key's variable chose it if no setting did.
    pub fn connect(&mut self) -> Result<(Connection, Option<&'static str>)> {
        let settings = &mut self.config.settings;
        let connected = match &settings.model {
            Some(model) => providers::connect(model, settings).map(|connection| (connection, None)),
            None => providers::choose(settings)
                .and_then(|(model, key)| Ok((providers::connect(&model, settings)?, Some(key)))),
        };
        let (connection, chosen_by) =
            connected.map_err(|error| Config::explain(&self.config.warnings, error))?;
        if settings.max_cost.is_some() && connection.price.is_none() {
            let (name, file) = (&connection.name, self.home.config.join("config.toml"));
            return Err(Error::refused(format!(
                "--max-cost needs the price of {name}. Use --max-tokens, or add its dollars for a million tokens \
                 to {}:\n\n[models.\"{name}\"]\nprice = {{ input = 1.0, output = 5.0 }}",
                file.display()
            )));
        }
        settings.model = Some(connection.name.clone());
        (self.flags.model, self.flags.base_url) = (settings.model.clone(), connection.base_url.clone());
        self.flags.role = Some(self.config.role.name.clone());
        Ok((connection, chosen_by))
    }

    /// Starts the sandbox that the role's gate calls for. The agent's own files go under `folder`, and it
    /// may also read the artifacts of the runs in `ancestors`.
    pub async fn site(&self, folder: &Path, ancestors: &[PathBuf]) -> Result<Arc<Site>> {
        let (policy, artifacts) = self.confinement(folder, ancestors)?;
        Site::start(policy, artifacts).await
    }

    /// The policy of that sandbox, and the folder for its artifacts.
    pub fn confinement(&self, folder: &Path, ancestors: &[PathBuf]) -> Result<(Policy, PathBuf)> {
        let (wishes, gate) = (&self.config.settings.sandbox, &self.config.role.gate);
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
        policy.enforce = wishes.enabled != Some(false);
        policy.write = gate.write;
        // No flag opens the workspace to a role that may not write to it.
        let outside =
            |path: &&PathBuf| path.canonicalize().map_or(true, |path| !self.workspace.starts_with(path));
        policy.allow_write =
            wishes.allow_write.iter().filter(|path| gate.write || outside(path)).cloned().collect();
        policy.allow_hosts = if gate.network { wishes.allow_hosts.clone() } else { Vec::new() };
        policy.protect = wishes.protect.clone();
        // The agent must not be able to rewrite the rules that judge it.
        let rego = self
            .config
            .policies
            .iter()
            .flat_map(|(_, rules)| &rules.rego)
            .chain(&self.config.extensions.files)
            .filter_map(|file| file.canonicalize().ok());
        policy.protect.extend(rego.filter_map(|file| {
            Some(format!("./{}", globset::escape(file.strip_prefix(&self.workspace).ok()?.to_str()?)))
        }));
        policy.hide = wishes.hide.clone();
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
        if wishes.readable.is_none() {
            let rails = Some(self.home.config.join("rails")).filter(|folder| folder.is_dir());
            policy.visible.extend(
                rails
                    .into_iter()
                    .chain(rails::skills::users_folders(&self.home))
                    .filter(|folder| !folder.starts_with(&self.workspace)),
            );
        }
        policy.system_only = wishes.readable.is_some();
        let readable = wishes.readable.iter().flatten().filter_map(|path| path.canonicalize().ok());
        policy.visible.extend(readable.filter(|path| !path.starts_with(&self.workspace)));
        policy.pass_env = wishes.pass_env.clone();
        policy.secret_env = providers::key_variables();
        policy.secret_env.extend(self.config.settings.outside.values().filter_map(|agent| agent.key.clone()));
        policy.secret_env.extend(crate::trace::HEADER_VARIABLES.map(Into::into));
        policy.max_processes = wishes.max_processes.map_or(policy.max_processes, Into::into);
        policy.max_memory_mb = wishes.max_memory_mb.map_or(policy.max_memory_mb, Into::into);
        Ok((policy, artifacts))
    }

    /// A site for a command that is not a run. Its files go when the folder is dropped.
    pub async fn passing_site(&self) -> Result<(Arc<Site>, tempfile::TempDir)> {
        let parent = self.home.data.join("tmp");
        make_private(&parent)?;
        let folder = tempfile::tempdir_in(&parent).map_err(Error::at(&parent))?;
        Ok((self.site(folder.path(), &[]).await?, folder))
    }

    /// The agent that works at `site` and keeps its records in `folder`. `own` are the caller's rails.
    pub fn agent(
        &self,
        site: &Arc<Site>,
        folder: &Path,
        facts: &Facts,
        meter: Meter,
        own: &[Arc<dyn Rail>],
    ) -> Result<Agent> {
        let stack = rails::stack(self, site, facts, Some((&meter, folder)), own)?;
        let (settings, policy) = (&self.config.settings, &site.policy);
        let rails: Vec<_> = stack.rails().iter().map(|rail| rail.name()).chain(stack.tool_names()).collect();
        let reach = (policy.enforce, policy.write, &policy.allow_write, &policy.allow_hosts);
        let goal = settings.has_goal().then_some((&settings.goal, &settings.check, &policy.protect));
        let key =
            serde_json::json!([settings.model, stack.role().name, rails, policy.workspace, reach, goal]);
        Ok(Agent {
            prefix_key: key.to_string(),
            max_turns: settings.max_turns,
            inbox: Inbox::of(folder),
            is_child: self.descent.is_child,
            person: self.family.attendance.person.clone(),
            meter,
            stack,
        })
    }
}

/// The sandbox's own folder within a run's.
pub(crate) fn scratch(folder: &Path) -> PathBuf {
    folder.join("scratch")
}
