//! What the agents of one run share.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use bogie_rail::{Model, Registry, Role, SharedState};
use bogie_swarm_flow::Library;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Semaphore;

use super::denied_files::DeniedFiles;
use super::{Launch, SessionOptions, SessionScope};
use crate::agent::{Health, ProviderState, RateLimiter, Route};
use crate::config::{Config, Settings};
use crate::environment::LocalEnvironment;
use crate::error::{Error, Result};
use crate::home::Home;
use crate::providers::{self, CommandPlace, Connection};
use crate::repository::{lineage, top_of};
use crate::secrets::WorkspaceSecrets;
use crate::telemetry::Trace;
use crate::workspace::{PrivateWorkspaces, Snapshotter};

/// The rails, roles, connections and limits that all agents of a run have in common.
pub(crate) struct SharedResources {
    home: Home,
    /// Where the repository's roles and flows are looked for.
    origin: PathBuf,
    /// Every rail that an agent of the run can get.
    pub registry: Registry,
    /// The same without the user's command rails, for reading the configuration again.
    base_registry: Registry,
    /// The models that the embedding program supplies, by name.
    supplied_models: BTreeMap<String, Arc<dyn Model>>,
    pub session: SessionOptions,
    pub trace: Trace,
    /// The secrets of the folder that the user started in.
    pub secrets: Arc<WorkspaceSecrets>,
    /// A permit for each child or step that the limit on open files has room for.
    pub slots: Semaphore,
    /// The values that rails share.
    pub run_state: SharedState,
    run: OnceLock<String>,
    settings_json: OnceLock<Arc<Value>>,
    session_scope: OnceLock<SessionScope>,
    /// Those of the flags that decide what a role is.
    pub role_flags: Settings,
    roles: Mutex<HashMap<String, Role>>,
    /// The models that the run's agents and rails call, by name.
    routes: Mutex<HashMap<String, Route>>,
    providers: Mutex<HashMap<String, Arc<ProviderState>>>,
    /// The snapshotter of the user's own folder.
    pub snapshotter: OnceLock<Arc<Snapshotter>>,
    pub workspaces: OnceLock<Arc<PrivateWorkspaces>>,
    /// The files that `--protect-existing` stands for.
    pub protected_files: OnceLock<Vec<PathBuf>>,
    /// The files that imported rules have the sandbox hide or protect.
    pub(super) denied_files: OnceLock<DeniedFiles>,
    warnings: Mutex<HashSet<String>>,
}

impl SharedResources {
    pub fn new(
        home: &Home,
        origin: PathBuf,
        base_registry: Registry,
        registry: Registry,
        launch: &Launch,
        secrets: Arc<WorkspaceSecrets>,
    ) -> Self {
        Self {
            home: home.clone(),
            origin,
            registry,
            base_registry,
            supplied_models: launch.models.clone(),
            session: launch.session.clone(),
            trace: Trace::default(),
            secrets,
            slots: Semaphore::new(crate::open_files::room_for_agents()),
            run_state: SharedState::default(),
            run: OnceLock::new(),
            settings_json: OnceLock::new(),
            session_scope: OnceLock::new(),
            role_flags: Settings::default(),
            roles: Mutex::default(),
            routes: Mutex::default(),
            providers: Mutex::default(),
            snapshotter: OnceLock::new(),
            workspaces: OnceLock::new(),
            protected_files: OnceLock::new(),
            denied_files: OnceLock::new(),
            warnings: Mutex::default(),
        }
    }

    pub fn name_run(&self, id: &str) {
        self.run.get_or_init(|| id.into());
    }

    /// The run's name. It is empty for a command that starts no run.
    pub fn run(&self) -> &str {
        self.run.get().map_or("", String::as_str)
    }

    /// The run's configuration as rails read it. The run's first agent asks first, so it is that agent's `config`.
    pub fn settings_json(&self, config: &Config) -> Result<Arc<Value>> {
        if let Some(json) = self.settings_json.get() {
            return Ok(json.clone());
        }
        let json = config.to_json()?;
        Ok(self.settings_json.get_or_init(|| Arc::new(json)).clone())
    }

    /// The run's extension host and session state. The run's first agent asks first, so its `environment` decides
    /// how extensions are confined.
    pub fn session_scope(&self, environment: &Arc<LocalEnvironment>) -> &SessionScope {
        self.session_scope.get_or_init(|| {
            let kept = self.session.resources.as_ref().and_then(|resources| resources.scope_of(environment));
            kept.unwrap_or_else(|| SessionScope::new(&self.home, &environment.policy))
        })
    }

    pub fn role(&self, name: &str) -> Result<Role> {
        let name = name.trim().to_lowercase();
        let mut roles = self.roles.lock();
        if !roles.contains_key(&name) {
            let flags = Settings { role: Some(name.clone()), ..self.role_flags.clone() };
            roles.insert(
                name.clone(),
                Config::load(&self.home, &self.origin, flags, &self.base_registry)?.role,
            );
        }
        Ok(roles[&name].clone())
    }

    /// The built-in flows, the user's, and then the repository's.
    pub fn library(&self) -> Library {
        let repository = lineage(&self.origin).into_iter().map(|folder| folder.join(".bogie/flows"));
        Library::new([self.home.config.join("flows")].into_iter().chain(repository).collect())
    }

    /// A new connection to the model `name`.
    pub fn connect(&self, name: &str, settings: &Settings) -> Result<Connection> {
        match self.supplied_models.get(name) {
            Some(model) => providers::connect_supplied(name, model.clone(), &settings.connect_options()),
            None => {
                let place =
                    CommandPlace { folder: self.home.config.clone(), workspace: top_of(&self.origin).into() };
                providers::connect(name, &settings.connect_options(), &place)
            }
        }
    }

    /// Makes `connection` the way to its model for all agents of the run.
    pub fn add_route(&self, connection: Connection, settings: &Settings) -> Route {
        let new = || Arc::new(ProviderState::new(RateLimiter::new(settings.requests_per_minute)));
        let provider =
            self.providers.lock().entry(providers::provider_of(&connection.name)).or_insert_with(new).clone();
        let route = Route { connection, provider, health: Arc::new(Health::default()) };
        self.routes.lock().entry(route.connection.name.clone()).or_insert(route).clone()
    }

    /// The way to the model `name`. `settings` are those of the agent that asks.
    fn route(&self, name: &str, settings: &Settings) -> Result<Route> {
        if let Some(route) = self.routes.lock().get(name) {
            return Ok(route.clone());
        }
        if providers::is_script(name) && !settings.model.as_deref().is_some_and(providers::is_script) {
            return Err(Error::refused("only a run on a scripted model can start an agent on one"));
        }
        Ok(self.add_route(self.connect(name, &settings.for_model(name))?, settings))
    }

    /// The way to the model `name`, and then to each of its fallbacks.
    pub fn routes(&self, name: &str, settings: &Settings) -> Result<Vec<Route>> {
        let mut routes = vec![self.route(name, settings)?];
        for fallback in &settings.fallback_models {
            let route = self
                .route(fallback, settings)
                .map_err(|error| Error::refused(format!("fallback_models: {error}")))?;
            if routes.iter().all(|known| known.connection.name != route.connection.name) {
                routes.push(route);
            }
        }
        Ok(routes)
    }

    /// Runs the `key_command` of each provider that is known to be needed, so that a failure comes before any spend.
    pub async fn fetch_keys(&self) -> Result<()> {
        let routes = Vec::from_iter(self.routes.lock().values().cloned());
        for route in routes {
            route.connection.fetch_key().await?;
        }
        Ok(())
    }

    /// Notes that the user has had this warning, and returns whether it is the first time.
    pub fn mark_warned(&self, warning: &str) -> bool {
        self.warnings.lock().insert(warning.into())
    }
}
