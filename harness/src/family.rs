//! What the agents of one run share, and how far each is from the first.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use bogie_rail::{Rail, Role};
use bogie_swarm_flow::Library;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Semaphore;

use crate::agent::Pace;
use crate::annex::{Annex, Tenancy};
use crate::attended::Attendance;
use crate::config::{Config, Settings, lineage};
use crate::error::{Error, Result};
use crate::home::Home;
use crate::launch::Launch;
use crate::providers::{self, Connection};
use crate::rails::Site;
use crate::workspace::Camera;

/// How many agents one may start, with all that those start, unless `max_agents` says otherwise.
pub(crate) const MOST_DELEGATED: u64 = 50;
const DEEPEST: usize = 2;

pub(crate) struct Family {
    /// Where the repository's roles and flows are looked for.
    origin: PathBuf,
    /// The rails of the program that embeds Bogie.
    pub rails: Vec<Arc<dyn Rail>>,
    pub attendance: Attendance,
    pub lessons: OnceLock<Arc<bogie_reflections::Place>>,
    pub trace: crate::trace::Trace,
    /// How many children and steps the limit on open files has room for.
    pub slots: Semaphore,
    run: OnceLock<String>,
    annex: OnceLock<Arc<Tenancy>>,
    kept: Mutex<Kept>,
}

#[derive(Default)]
struct Kept {
    roles: HashMap<String, Role>,
    connections: HashMap<String, Connection>,
    paces: HashMap<String, Arc<Pace>>,
    cameras: HashMap<PathBuf, Weak<Camera>>,
    warnings: HashSet<String>,
}

impl Family {
    pub fn new(origin: PathBuf, launch: &Launch) -> Self {
        let (rails, attendance) = (launch.rails.clone(), launch.attendance.clone());
        Self {
            origin,
            rails,
            attendance,
            lessons: OnceLock::new(),
            trace: Default::default(),
            slots: Semaphore::new(crate::open_files::room_for_agents()),
            run: OnceLock::new(),
            annex: OnceLock::new(),
            kept: Mutex::default(),
        }
    }

    fn kept(&self) -> MutexGuard<'_, Kept> {
        self.kept.lock()
    }

    pub fn name_run(&self, id: &str) {
        self.run.get_or_init(|| id.into());
    }

    pub fn run(&self) -> &str {
        self.run.get().map_or("", String::as_str)
    }

    /// The first agent to ask for it is the run's own, whose `site` decides what it may confine.
    pub fn annex(&self, home: &Home, site: &Arc<Site>) -> Arc<Annex> {
        let first = || {
            let new = Arc::new(Tenancy(Annex::new(home, &site.policy).into()));
            self.attendance.workshop.as_ref().map_or(new.clone(), |workshop| workshop.annex(site, new))
        };
        self.annex.get_or_init(first).0.clone()
    }

    pub fn role(&self, home: &Home, name: &str) -> Result<Role> {
        let (roles, name) = (&mut self.kept().roles, name.trim().to_lowercase());
        if !roles.contains_key(&name) {
            let flags = Settings { role: Some(name.clone()), ..Settings::default() };
            roles.insert(name.clone(), Config::load(home, &self.origin, flags)?.role);
        }
        Ok(roles[&name].clone())
    }

    /// The built-in flows, the user's, and then the repository's. A model may use no others.
    pub fn library(&self, home: &Home, descent: &Descent) -> Library {
        let repository = lineage(&self.origin).into_iter().map(|folder| folder.join(".bogie/flows"));
        let library = Library::new([home.config.join("flows")].into_iter().chain(repository).collect());
        if descent.is_child { library.names_only() } else { library }
    }

    /// The way to the model that `settings` name. Agents share its connections.
    pub fn connection(&self, model: &str, settings: &Settings) -> Result<Connection> {
        let connections = &mut self.kept().connections;
        if !connections.contains_key(model) {
            connections.insert(model.into(), providers::connect(model, settings)?);
        }
        Ok(connections[model].clone())
    }

    pub fn pace(&self, model: &str, settings: &Settings) -> Arc<Pace> {
        let new = || Arc::new(Pace::new(settings.requests_per_minute));
        self.kept().paces.entry(providers::provider_of(model)).or_insert_with(new).clone()
    }

    /// Agents in one workspace share a camera, so that only the first reads every file.
    pub fn camera(&self, home: &Home, workspace: &Path) -> Arc<Camera> {
        let cameras = &mut self.kept().cameras;
        cameras.get(workspace).and_then(Weak::upgrade).unwrap_or_else(|| {
            let camera = Arc::new(Camera::new(home.clone(), workspace.into()));
            cameras.insert(workspace.into(), Arc::downgrade(&camera));
            camera
        })
    }

    /// Whether no agent has given this warning yet.
    pub fn is_news(&self, warning: &str) -> bool {
        self.kept().warnings.insert(warning.into())
    }
}

/// An agent's place among those that delegate.
#[derive(Clone, Default)]
pub(crate) struct Descent {
    /// Whether anything started it but the user.
    pub is_child: bool,
    /// How many models have delegated on the way to it.
    depth: usize,
    /// How many agents have been delegated to under the first of them.
    count: Arc<AtomicU64>,
}

impl Descent {
    pub fn may_delegate(&self) -> bool {
        self.depth < DEEPEST
    }

    /// The place of something that a model starts.
    pub fn deeper(&self) -> Self {
        Self { is_child: true, depth: self.depth + 1, count: self.count.clone() }
    }

    /// The place of one more agent here. Each step of a user's flow starts a count of its own.
    pub fn admit(&self, most: Option<u64>) -> Result<Self> {
        let most = most.unwrap_or(MOST_DELEGATED);
        match self.depth {
            0 => Ok(Self { is_child: true, ..Self::default() }),
            _ if self.count.fetch_add(1, Ordering::SeqCst) < most => Ok(self.clone()),
            _ => Err(Error::failed(format!("no more than {most} agents may be delegated to (--max-agents)"))),
        }
    }
}
