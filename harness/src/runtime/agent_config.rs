//! From what the user asked for to the configuration of an agent.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use bogie_rail::{AgentKind, Capability, RailFactory, RailInfo, Record};

use super::nesting::Nesting;
use super::shared::SharedResources;
use super::{Launch, RunHeader, SessionScope};
use crate::agent::Route;
use crate::config::grants::Grant;
use crate::config::import::rule::ImportedRule;
use crate::config::{self, Config, Settings, WorkSettings};
use crate::environment::LocalEnvironment;
use crate::error::{Error, Result};
use crate::flow::RunBacklog;
use crate::home::Home;
use crate::providers;
use crate::rails;
use crate::repository::top_of;
use crate::secrets::WorkspaceSecrets;
use crate::text::read_text;
use crate::unconfined::Unconfined;
use crate::workspace::PrivateWorkspace;

/// Everything that decides what one agent is and where it works. A child's is made from its parent's.
#[derive(Clone)]
pub(crate) struct AgentConfig {
    pub home: Home,
    /// The folder that the user started the run in.
    pub workspace: PathBuf,
    /// The private workspace that takes its place, if the agent has one.
    pub private: Option<Arc<PrivateWorkspace>>,
    /// The branch that gets the run's changes, if it has a private workspace.
    pub branch: Option<String>,
    /// The extensions of the step whose private workspace this is. Without it, the agent has the run's.
    pub step_scope: Option<Arc<OnceLock<SessionScope>>>,
    /// When an earlier process began the run.
    pub began: Option<SystemTime>,
    /// The settings that did not come from files, which a run keeps for its next process.
    pub flags: Settings,
    pub config: Config,
    pub shared: Arc<SharedResources>,
    pub kind: AgentKind,
    pub nesting: Nesting,
    /// How many flows above the agent run as steps of others.
    pub flow_depth: usize,
    /// The run's backlog, once it has been checked.
    pub backlog: Option<Arc<RunBacklog>>,
    /// The only tools that the agent may have, if a model started it or one of its ancestors.
    pub tool_ceiling: Option<BTreeSet<String>>,
    /// The turn before which the context is summarised, however small it is.
    pub compact_at: Option<u64>,
    /// The checks that no earlier process of the run has tried.
    pub new_checks: Vec<String>,
    /// Whether the agent may finish as blocked although it has no goal.
    pub may_block: bool,
    /// Whether the agent is a step with a private workspace to itself.
    pub owns_workspace: bool,
}

impl AgentConfig {
    /// The configuration of a run's first agent. `earlier` is what the run's last process left, if it is resumed.
    pub fn new(home: &Home, launch: &Launch, earlier: Option<RunHeader>) -> Result<Self> {
        // The agent could hide the repository's configuration from a new search, with `git init`.
        let root =
            earlier.as_ref().filter(|_| launch.workspace.is_none()).and_then(|run| run.configured_in.clone());
        let began_in_worktree = earlier.as_ref().map(|run| run.flags.worktree == Some(true));
        let started = earlier.as_ref().map_or_else(crate::journal::now, |run| run.started);
        let began = earlier.as_ref().map(|run| Record::time(run.started));
        let (last_workspace, mut last_flags) =
            earlier.map(|run| (run.origin().to_owned(), run.flags)).unzip();
        if let Some(stored) = last_flags.as_mut().filter(|_| launch.session.replaces_flags) {
            stored.setup = launch.settings.setup.clone().or(stored.setup.take());
        }
        if let Some(stored) = &last_flags {
            expect_same_start(&launch.settings, stored)?;
        }
        let stored_setup =
            last_flags.as_ref().filter(|_| !launch.session.replaces_flags).map(|stored| stored.setup.clone());
        let workspace =
            existing_workspace(&launch.workspace.clone().or(last_workspace).unwrap_or(".".into()))?;
        let embedded = embedded_rails(launch)?;
        let mut flags = merged_flags(launch, last_flags.unwrap_or_default(), &embedded)?;

        let base_registry = rails::registry(&embedded, &BTreeMap::new());
        let mut config =
            Config::load(home, root.as_ref().unwrap_or(&workspace), flags.clone(), &base_registry)?;
        let registry = rails::registry(&embedded, &config.command_rails);
        let has_personal = config.settings.import.has_personal();
        // An agent could hide the rules above its workspace with `git init`, so a resumed run looks further up.
        let outermost = workspace.ancestors().filter(|folder| folder.join(".git").exists()).last();
        let top = outermost.filter(|_| began.is_some() && has_personal).unwrap_or(top_of(&workspace));
        let folders = Vec::from_iter(workspace.ancestors().take_while(|folder| folder.starts_with(top)));
        config.import_rules(&workspace, &folders)?;
        let kept_grants = if has_personal { Grant::kept(home, &workspace)? } else { Vec::new() };
        for grant in kept_grants.iter().chain(&launch.session.grants) {
            if !ImportedRule::forbid(&config.imported_rules, grant) {
                grant.apply(&mut config.settings.sandbox);
            }
        }
        let settings = &mut config.settings;
        settings.check()?;
        // Only a run that began in a worktree of its own may have commits made for it.
        if let Some(began_in_worktree) = began_in_worktree {
            if launch.settings.worktree == Some(true) && !began_in_worktree {
                return Err(Error::refused("--worktree is for a new run; this one began without it"));
            }
            flags.worktree = Some(began_in_worktree && launch.workspace.is_none());
            settings.worktree = flags.worktree;
        }
        if settings.worktree != Some(true)
            && launch.settings.base.as_ref().or(launch.settings.branch.as_ref()).is_some()
        {
            return Err(Error::refused(
                "--base and --branch name the ends of a private workspace's branch; add --worktree",
            ));
        }
        // A set-up has the network, so it must not run on what an agent has written.
        settings.setup = stored_setup.unwrap_or(settings.setup.take());
        flags.setup.clone_from(&settings.setup);
        let goal_rails: Vec<String> = registry.providers(Capability::Goal).map(Into::into).collect();
        if launch.settings.has_goal() && goal_rails.iter().all(|rail| settings.without.contains(rail)) {
            return Err(Error::refused(match goal_rails.first() {
                Some(rail) => {
                    format!("--check and --goal need the `{rail}` rail, which is left out; use --with {rail}")
                }
                None => "--check and --goal need a rail that provides `Capability::Goal`, and there is none"
                    .into(),
            }));
        }
        if launch.session.role_without_goal == Some(&config.role.name) {
            settings.with.retain(|rail| !goal_rails.contains(rail));
            settings.without.extend(goal_rails);
        }
        // A run keeps its goal whatever becomes of the file that set it.
        flags.check.clone_from(&settings.check);
        flags.goal.clone_from(&settings.goal);
        if let Some(servers) = &launch.session.servers {
            config
                .extensions
                .servers
                .extend(config::mcp::parse("the editor's MCP servers".as_ref(), servers)?);
        }
        let origin = config.root.clone().unwrap_or(workspace.clone());
        let secrets = WorkspaceSecrets::shared(home, &workspace, started);
        let mut shared = SharedResources::new(home, origin, base_registry, registry, launch, secrets);
        shared.role_flags.roles = flags.roles.clone();
        shared.role_flags.import = flags.import.clone();
        Ok(Self {
            home: home.clone(),
            workspace,
            private: None,
            branch: None,
            step_scope: None,
            began,
            flags,
            config,
            shared: Arc::new(shared),
            kind: AgentKind::Main,
            nesting: Nesting::default(),
            flow_depth: 0,
            backlog: None,
            tool_ceiling: None,
            compact_at: None,
            new_checks: Vec::new(),
            may_block: false,
            owns_workspace: false,
        })
    }

    /// Refuses a new run that would go without the check or the goal that its repository asks for.
    pub fn expect_repositorys_goal(&self) -> Result<()> {
        let Config { settings, has_untrusted_goal, root, .. } = &self.config;
        let mut goal_rails = self.shared.registry.providers(Capability::Goal);
        let is_waived =
            settings.has_goal() || goal_rails.all(|rail| settings.without.iter().any(|name| name == rail));
        match root.as_ref().filter(|_| *has_untrusted_goal && !is_waived) {
            Some(root) => Err(Error::in_file(&root.join(".bogie").join(config::FILE))(
                "it sets a `check` or a `goal`, which needs your trust. Review the file and run `bogie trust`, give a \
                 --check of your own, or go without by --without goal",
            )),
            None => Ok(()),
        }
    }

    /// Refuses a run that nobody watches and that could spend without end. `name` says what makes it such a run.
    pub fn expect_limit(&self, name: &str) -> Result<()> {
        let Settings { max_cost, max_tokens, timeout, .. } = &self.config.settings;
        let refusal = || {
            Error::refused(format!(
                "{name} needs a limit on the whole run: give --max-cost, --max-tokens or --timeout"
            ))
        };
        (max_cost.is_some() || max_tokens.is_some() || timeout.is_some()).then_some(()).ok_or_else(refusal)
    }

    /// How to run the user's own programs outside the sandbox.
    pub fn unconfined(&self) -> Unconfined {
        let secret_variables = providers::secret_variables(&self.config.settings.providers);
        Unconfined { workspace: top_of(&self.workspace).into(), secret_variables }
    }

    /// Whether the role or `--with` names a rail that does this job, and `--without` does not.
    pub fn asks_for(&self, capability: Capability) -> bool {
        let Config { settings, role, .. } = &self.config;
        self.shared.registry.providers(capability).map(String::from).any(|rail| {
            (settings.with.contains(&rail) || role.rails.contains(&rail)) && !settings.without.contains(&rail)
        })
    }

    /// The extension host and session state for the agent's workspace. The first agent there asks first, so its
    /// `environment` decides how extensions are confined.
    pub fn session_scope(&self, environment: &Arc<LocalEnvironment>) -> &SessionScope {
        match &self.step_scope {
            Some(scope) => scope.get_or_init(|| SessionScope::new(&self.home, &environment.policy)),
            None => self.shared.session_scope(environment),
        }
    }

    /// Settles the model, and gives the way to it and to each of its fallbacks. If no setting named it, this also
    /// returns the variable whose key decided it.
    pub fn connect(&mut self) -> Result<(Vec<Route>, Option<String>)> {
        let settings = &self.config.settings;
        let connected = match &settings.model {
            Some(model) => self.shared.connect(model, settings).map(|connection| (connection, None)),
            None => providers::choose(&settings.connect_options())
                .and_then(|(model, key)| Ok((self.shared.connect(&model, settings)?, Some(key)))),
        };
        let (connection, chosen_by) = connected.map_err(|error| self.config.with_warnings(error))?;
        self.config.settings.model = Some(connection.name.clone());
        self.flags.model = Some(connection.name.clone());
        self.flags.base_url.clone_from(&connection.base_url);
        self.flags.role = Some(self.config.role.name.clone());

        let settings = &self.config.settings;
        let own = self.shared.add_route(connection, settings);
        let routes = self.shared.routes(&own.connection.name, settings)?;
        let unpriced = routes.iter().find(|route| route.connection.info.price().is_none());
        let has_item_cost = settings.work.item_cost.is_some() && self.flags.work.begun.is_some();
        if let Some(route) = unpriced.filter(|_| settings.max_cost.is_some() || has_item_cost) {
            let flag = if settings.max_cost.is_some() { "--max-cost" } else { "--item-cost" };
            let (name, file) = (&route.connection.name, self.home.config.join("config.toml"));
            return Err(Error::refused(format!(
                "{flag} needs the price of {name}. Use --max-tokens, or add its dollars for a million tokens \
                 to {}:\n\n[models.\"{name}\"]\nprice = {{ input = 1.0, output = 5.0 }}",
                file.display()
            )));
        }
        Ok((routes, chosen_by))
    }
}

/// Refuses to change, for a run that has begun, a setting that decided how it began.
fn expect_same_start(given: &Settings, stored: &Settings) -> Result<()> {
    let flags = [
        ("setup", &given.setup, &stored.setup),
        ("base", &given.base, &stored.base),
        ("branch", &given.branch, &stored.branch),
        ("into", &given.work.into, &stored.work.into),
    ];
    match flags.into_iter().find(|(_, given, stored)| given.is_some() && given != stored) {
        Some((flag, ..)) => Err(Error::refused(format!("--{flag} is for a new run, and this one has begun"))),
        None => Ok(()),
    }
}

fn existing_workspace(named: &Path) -> Result<PathBuf> {
    let workspace = named.canonicalize().ok().filter(|folder| folder.is_dir());
    let workspace = workspace
        .ok_or("there is no such folder; name the workspace with -C")
        .map_err(Error::in_file(named))?;
    if workspace.to_str().is_none() {
        return Err(Error::in_file(&workspace)("the workspace's path must be UTF-8"));
    }
    Ok(workspace)
}

/// The factories of the embedding program's rails.
fn embedded_rails(launch: &Launch) -> Result<Vec<Arc<dyn RailFactory>>> {
    let mut factories = launch.factories.clone();
    for rail in &launch.rails {
        // A rail that happened to be called `policy` must not switch that guard off.
        if rails::registry(&[], &BTreeMap::new()).info(rail.name()).is_ok() {
            return Err(Error::refused(format!(
                "a built-in rail is named `{}`; choose another name, or replace it through `Launch::factories`",
                rail.name()
            )));
        }
        factories.push(RailInfo::of(&**rail).shared(rail.clone()));
    }
    Ok(factories)
}

/// The launch's settings over those that the run's last process stored.
fn merged_flags(
    launch: &Launch,
    mut stored: Settings,
    embedded: &[Arc<dyn RailFactory>],
) -> Result<Settings> {
    if launch.session.replaces_goal {
        stored.goal = None;
        stored.check.clear();
    }
    if launch.session.replaces_flags {
        // Nothing is pushed, and no guard is lifted, unless this command says so.
        let Settings { worktree, base, setup, embedded, work: WorkSettings { begun, into, .. }, .. } = stored;
        let work = WorkSettings { begun, into, ..WorkSettings::default() };
        stored = Settings { worktree, base, setup, embedded, work, ..Settings::default() };
    }
    let mut given = launch.settings.clone().anchored(&std::env::current_dir().unwrap_or_default());
    given.load_prompt_files(read_text)?;
    let mut flags = given.over(stored);

    // A run must not lose a guard merely because another program takes it up.
    let present: Vec<_> = embedded.iter().map(|factory| factory.info().name).collect();
    for rail in
        std::mem::replace(&mut flags.embedded, present.clone()).iter().filter(|rail| !present.contains(rail))
    {
        let Some(waiver) = flags.without.iter().position(|name| name.eq_ignore_ascii_case(rail)) else {
            return Err(Error::refused(format!(
                "the run has the rail `{rail}` of another program; resume it there, or give --without {rail}"
            )));
        };
        flags.without.remove(waiver);
        flags.with.retain(|name| name != rail);
        flags.rails.remove(rail);
    }
    Ok(flags)
}
