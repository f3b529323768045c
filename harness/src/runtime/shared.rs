//! What the agents of one run share.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use bogie_rail::{Model, Registry, Role, SharedState};
use bogie_swarm_flow::Library;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Semaphore;

use super::{Launch, SessionOptions, SessionScope};
use crate::agent::RateLimiter;
use crate::config::{Config, Settings};
use crate::environment::LocalEnvironment;
use crate::error::Result;
use crate::home::Home;
use crate::providers::{self, Connection};
use crate::repository::lineage;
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
    roles: Mutex<HashMap<String, Role>>,
    connections: Mutex<HashMap<String, Connection>>,
    rate_limiters: Mutex<HashMap<String, Arc<RateLimiter>>>,
    /// The snapshotter of the user's own folder.
    pub snapshotter: OnceLock<Arc<Snapshotter>>,
    pub workspaces: OnceLock<Arc<PrivateWorkspaces>>,
    /// The files that `--protect-existing` stands for.
    pub protected_files: OnceLock<Vec<PathBuf>>,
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
            roles: Mutex::default(),
            connections: Mutex::default(),
            rate_limiters: Mutex::default(),
            snapshotter: OnceLock::new(),
            workspaces: OnceLock::new(),
            protected_files: OnceLock::new(),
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
            let flags = Settings { role: Some(name.clone()), ..Settings::default() };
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
            None => providers::connect(name, &settings.connect_options()),
        }
    }

    /// The connection to the model `name` that child agents and rails share.
    pub fn connection(&self, name: &str, settings: &Settings) -> Result<Connection> {
        let mut connections = self.connections.lock();
        if !connections.contains_key(name) {
            connections.insert(name.into(), self.connect(name, settings)?);
        }
        Ok(connections[name].clone())
    }

    pub fn rate_limiter(&self, model: &str, settings: &Settings) -> Arc<RateLimiter> {
        let new = || Arc::new(RateLimiter::new(settings.requests_per_minute));
        self.rate_limiters.lock().entry(providers::provider_of(model)).or_insert_with(new).clone()
    }

    /// Notes that the user has had this warning, and returns whether it is the first time.
    pub fn mark_warned(&self, warning: &str) -> bool {
        self.warnings.lock().insert(warning.into())
    }
}
