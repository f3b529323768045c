//! From what the user asked for to a configured place for an agent to work.

mod confinement;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use bogie_rail::Rail;
use bogie_sandbox::Policy;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::agent::{Agent, Meter};
use crate::config::{Config, Settings};
use crate::error::{Error, Result};
use crate::family::{Descent, Family};
use crate::history::Header;
use crate::home::Home;
use crate::inbox::Inbox;
use crate::launch::Launch;
use crate::providers::{self, Connection, Facts};
use crate::rails::{self, Site};
use crate::workspace::worktree;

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
    /// The tools of the agent that is built from this, once they are known. Its children get no others.
    pub own_tools: Arc<OnceLock<BTreeSet<String>>>,
    /// The only tools that it may have, if a model started it.
    pub tool_ceiling: Option<BTreeSet<String>>,
    /// The agent's own share of open files, which it lends to one child at a time.
    pub own_slot: Arc<Semaphore>,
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
            own_tools: Arc::default(),
            tool_ceiling: None,
            own_slot: Arc::new(Semaphore::new(1)),
            compact_at: None,
        })
    }

    /// Waits until the limit on open files has room for one more child or step. One can always start in its
    /// parent's slot, so parents that wait for their children cannot take all the room.
    pub async fn slot(&self) -> Option<SemaphorePermit<'_>> {
        tokio::select! {
            biased;
            slot = self.own_slot.acquire() => slot.ok(),
            slot = self.family.slots.acquire() => slot.ok(),
        }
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

    /// Refuses rails that cannot be stacked at `site`, and closes it.
    pub async fn try_stack(&self, site: Arc<Site>) -> Result<()> {
        let stacked = rails::stack(self, &site, &Facts::default(), None, &[]).map(drop);
        site.sandbox.close().await;
        stacked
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
        let rails: Vec<_> = stack
            .rails()
            .iter()
            .map(|rail| rail.name())
            .chain(stack.tool_names())
            .chain(stack.toolset_names())
            .collect();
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
