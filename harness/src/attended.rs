//! What a run gains from a person who stays with it: answers at once, and a workplace that lasts between messages.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bogie_rail::{Call, FileChange, Rail, async_trait};
use bogie_sandbox::{Policy, Sandbox};
use parking_lot::{Mutex, MutexGuard};

use crate::annex::Tenancy;
use crate::config::{Config, Settings};
use crate::error::Result;
use crate::history::{Header, History};
use crate::home::Home;
use crate::launch::Launch;
use crate::providers;
use crate::rails::Site;
use crate::setup::{self, Setup};

/// The part of a [`Launch`] that an interactive front end fills in.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Attendance {
    /// Is asked what would otherwise end the run `waiting`, by any of its agents.
    pub person: Option<Arc<dyn Person>>,
    /// Keeps the sandbox for the next message.
    pub workshop: Option<Workshop>,
    /// Whether the earlier turns are summarised first.
    pub compacts: bool,
    /// Whether the launch's goal and checks, even if there are none, take the place of the run's.
    pub replaces_goal: bool,
    /// A role that is held to no goal, which the run keeps for its other roles.
    pub role_without_goal: Option<&'static str>,
    /// What the model is told along with the message.
    pub note: Option<String>,
    /// More MCP servers, as the usual JSON. They may hold tokens, so no run stores them.
    pub servers: Option<String>,
}

/// Someone who can be asked while the run waits.
#[async_trait]
pub trait Person: Send + Sync {
    /// Whether the call may run, and their words. The future is dropped if the run is cancelled.
    async fn decide(&self, petition: Petition) -> (bool, String);
}

/// A call that needs consent.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Petition {
    /// The call, as it would run.
    pub call: Call,
    /// Why it is asked about.
    pub rule: String,
    /// The role of the agent that makes it.
    pub role: String,
    /// Whether another agent, or a flow, started that one.
    pub is_child: bool,
    /// What it would do to files, as far as its tool can tell.
    pub changes: Vec<FileChange>,
}

/// A sandbox with its background jobs and servers, kept for as long as its policy is the one wanted.
/// It has a scratch folder of its own, so another process can take up the run meanwhile.
#[derive(Clone, Default)]
pub struct Workshop(Arc<Mutex<Option<Kept>>>);

struct Kept {
    site: Arc<Site>,
    covered: Vec<PathBuf>,
    diagnostics: Option<Arc<dyn Rail>>,
    annex: Option<Arc<Tenancy>>,
}

impl Workshop {
    fn kept(&self) -> MutexGuard<'_, Option<Kept>> {
        self.0.lock()
    }

    pub(crate) async fn site(&self, mut policy: Policy, artifacts: PathBuf) -> Result<Arc<Site>> {
        // A sandbox covers what its patterns matched when it started.
        let covered: Vec<_> =
            policy.hide.iter().chain(&policy.protect).flat_map(|glob| policy.matches(glob)).collect();
        if let Some(kept) =
            self.kept().as_ref().filter(|kept| kept.covered == covered && kept.site.sandbox.is_alive())
        {
            policy.scratch.set_extension(kept.site.policy.scratch.extension().unwrap_or_default());
            if kept.site.policy == policy {
                kept.site.background.store(0, std::sync::atomic::Ordering::SeqCst);
                return Ok(kept.site.clone());
            }
        }
        self.close().await;
        policy.scratch.set_extension(format!("{:08x}", fastrand::u32(..)));
        let site = Site::start(policy, artifacts).await?;
        *self.kept() = Some(Kept { site: site.clone(), covered, diagnostics: None, annex: None });
        Ok(site)
    }

    /// The end of what the latest command there has printed.
    pub fn printed(&self) -> String {
        self.kept().as_ref().map(|kept| kept.site.printed.text()).unwrap_or_default()
    }

    /// The rail that has the language servers of `site`: the one from before, if that site is kept.
    pub(crate) fn diagnostics(&self, site: &Arc<Site>, new: Arc<dyn Rail>) -> Arc<dyn Rail> {
        match self.kept().as_mut().filter(|kept| Arc::ptr_eq(&kept.site, site)) {
            Some(kept) => kept.diagnostics.get_or_insert(new).clone(),
            None => new,
        }
    }

    /// Likewise for MCP servers.
    pub(crate) fn annex(&self, site: &Arc<Site>, new: Arc<Tenancy>) -> Arc<Tenancy> {
        match self.kept().as_mut().filter(|kept| Arc::ptr_eq(&kept.site, site)) {
            Some(kept) => kept.annex.get_or_insert(new).clone(),
            None => new,
        }
    }

    /// Empties it at once, and then ends every process that was in it.
    pub fn close(&self) -> impl Future<Output = ()> + use<> {
        let kept = self.kept().take();
        async {
            let Some(Kept { site, annex, .. }) = kept else { return };
            if let Some(annex) = annex {
                annex.0.close().await;
            }
            site.sandbox.close().await;
            Sandbox::discard(&site.policy.scratch);
        }
    }
}

/// What a launch comes to, once the configuration is applied.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Outlook {
    /// `PROVIDER/NAME`.
    pub model: String,
    /// The settings that no file gives.
    pub flags: Settings,
    /// The model's window, in tokens.
    pub window: u64,
    /// The kind of agent.
    pub role: String,
    /// The kinds that there are.
    pub roles: Vec<String>,
    /// Whether it has the `approvals` rail.
    pub asks: bool,
    /// Whether the kernel enforces its gate.
    pub confined: bool,
    /// What a judge must find.
    pub goal: Option<String>,
    /// What must exit 0.
    pub checks: Vec<String>,
    /// The folder that it works in.
    pub workspace: PathBuf,
}

impl Outlook {
    /// That of a new run, or of `run` if it is taken up. It starts and sends nothing.
    pub fn of(home: &Home, run: Option<&History>, launch: &Launch) -> Result<Self> {
        let earlier = run.map(|run| Header::of(&run.contents()?.records)).transpose()?;
        let mut setup = Setup::new(home, launch, earlier)?;
        let (connection, _) = setup.connect()?;
        let (asks, role, settings) = (setup.config.asks(), setup.config.role, setup.config.settings);
        Ok(Self {
            window: providers::window(&connection.facts, &settings),
            model: connection.name,
            flags: setup.flags,
            roles: setup.config.roles,
            asks,
            role: role.name,
            confined: settings.sandbox.enabled != Some(false),
            goal: settings.goal,
            checks: settings.check,
            workspace: setup.workspace,
        })
    }

    /// Whether all that a new run lacks is a model: none is named, and no key is set.
    pub fn lacks_model(home: &Home, workspace: &Path, flags: &Settings) -> bool {
        Config::load(home, workspace, flags.clone()).is_ok_and(|Config { settings, .. }| {
            settings.model.is_none() && settings.base_url.is_none() && providers::choose(&settings).is_err()
        })
    }
}

/// The scratch folders in the folder of a run: its own, and those of workshops.
pub(crate) fn scratches(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let own = setup::scratch(folder);
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    entries.filter(move |path| path.with_extension("") == own)
}
