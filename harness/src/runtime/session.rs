//! What a chat or an editor adds to a run: a person to ask, and a sandbox that lasts from message to message.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bogie_rail::SharedState;
use bogie_sandbox::Policy;
use parking_lot::Mutex;

use crate::agent::Approver;
use crate::config::grants::Grant;
use crate::environment::{LocalEnvironment, LocalExtensionHost, discard_scratch};
use crate::error::Result;
use crate::home::Home;
use crate::image::Attachment;
use crate::workspace::PrivateWorkspaces;

/// The part of a [`Launch`](super::Launch) that an interactive front end fills in.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct SessionOptions {
    /// The person whom any agent of the run asks about a call, instead of ending `waiting`.
    pub approver: Option<Arc<dyn Approver>>,
    /// Keeps the sandbox for the next message.
    pub resources: Option<SessionResources>,
    /// True if the earlier turns are summarised first.
    pub compacts: bool,
    /// True if the launch's goal and checks, even if there are none, take the place of the run's.
    pub replaces_goal: bool,
    /// True if the launch's flags take the place of all that a backlog's run has stored, and its set-up is made anew.
    pub replaces_flags: bool,
    /// True if the run leaves its terminal, and so must have a limit.
    pub is_detached: bool,
    /// A role that is held to no goal. The run keeps its goal for its other roles.
    pub role_without_goal: Option<&'static str>,
    /// True if the person can widen the sandbox. The run then ends `waiting` when the sandbox refuses a host or a path.
    pub can_grant_access: bool,
    /// What the sandbox allows besides its settings. No run stores these.
    pub grants: Vec<Grant>,
    /// The pictures that go with the message.
    pub attachments: Vec<Attachment>,
    /// What the model is told along with the message.
    pub note: Option<String>,
    /// More MCP servers, as the usual JSON. They may hold tokens, so no run stores them.
    pub servers: Option<String>,
}

/// What lasts as long as the sandbox of a run's first agent: the user's own programs, and what rails keep of them.
#[derive(Clone)]
pub(crate) struct SessionScope {
    pub extensions: Arc<LocalExtensionHost>,
    pub state: SharedState,
}

impl SessionScope {
    pub(super) fn new(home: &Home, policy: &Policy) -> Self {
        Self { extensions: Arc::new(LocalExtensionHost::new(home, policy)), state: SharedState::default() }
    }

    /// Lets rails stop their servers, and then ends every process of the extensions.
    pub async fn close(&self) {
        self.state.close().await;
        self.extensions.close().await;
    }
}

/// A sandbox with its background jobs and servers, which a chat keeps for as long as its rules are the ones wanted.
///
/// It has a scratch folder of its own, so another process can take up the run meanwhile.
#[derive(Clone, Default)]
pub struct SessionResources {
    sandbox: Arc<Mutex<Option<KeptSandbox>>>,
    /// The private workspace that the sandbox is in, with the others of its run.
    workspaces: Arc<Mutex<Option<Arc<PrivateWorkspaces>>>>,
}

struct KeptSandbox {
    environment: Arc<LocalEnvironment>,
    /// The paths that the sandbox hides or protects. They are those that its patterns matched when it started.
    covered: Vec<PathBuf>,
    scope: SessionScope,
}

impl SessionResources {
    /// The kept sandbox if it has this policy, or else a new one that takes its place.
    pub(crate) async fn environment(
        &self,
        config: &super::AgentConfig,
        mut policy: Policy,
        artifacts: PathBuf,
    ) -> Result<Arc<LocalEnvironment>> {
        let covered: Vec<_> =
            policy.hide.iter().chain(&policy.protect).flat_map(|glob| policy.matches(glob)).collect();
        if let Some(kept) = &*self.sandbox.lock()
            && kept.covered == covered
            && kept.environment.sandbox.is_alive()
        {
            policy.scratch.set_extension(kept.environment.policy.scratch.extension().unwrap_or_default());
            if kept.environment.policy == policy {
                return Ok(kept.environment.clone());
            }
        }
        self.close_sandbox().await;
        policy.scratch.set_extension(format!("{:08x}", fastrand::u32(..)));
        let scope = SessionScope::new(&config.home, &policy);
        let environment = LocalEnvironment::launch(policy, artifacts, config.shared.secrets.clone()).await?;
        *self.sandbox.lock() = Some(KeptSandbox { environment: environment.clone(), covered, scope });
        Ok(environment)
    }

    /// The scope that goes with `environment`, if that is the kept sandbox.
    pub(super) fn scope_of(&self, environment: &Arc<LocalEnvironment>) -> Option<SessionScope> {
        let kept = self.sandbox.lock();
        kept.as_ref()
            .filter(|kept| Arc::ptr_eq(&kept.environment, environment))
            .map(|kept| kept.scope.clone())
    }

    /// The policy of the kept sandbox.
    pub(crate) fn policy(&self) -> Option<Policy> {
        self.sandbox.lock().as_ref().map(|kept| kept.environment.policy.clone())
    }

    /// The end of what the latest command in the sandbox has printed.
    pub fn printed(&self) -> String {
        self.sandbox.lock().as_ref().map(|kept| kept.environment.live_output.text()).unwrap_or_default()
    }

    /// The kept private workspaces, if they are those in `folder`.
    pub(super) fn workspaces(&self, folder: &Path) -> Option<Arc<PrivateWorkspaces>> {
        self.workspaces.lock().clone().filter(|kept| kept.folder() == folder)
    }

    pub(crate) fn keep_workspaces(&self, workspaces: Option<Arc<PrivateWorkspaces>>) {
        *self.workspaces.lock() = workspaces;
    }

    /// Gives up the sandbox and the private workspace at once. The future ends every process that was in them.
    pub fn close(&self) -> impl Future<Output = ()> + use<> {
        let (sandbox_closed, workspaces) = (self.close_sandbox(), self.workspaces.lock().take());
        async {
            sandbox_closed.await;
            if let Some(workspaces) = workspaces {
                workspaces.close().await;
            }
        }
    }

    fn close_sandbox(&self) -> impl Future<Output = ()> + use<> {
        let kept = self.sandbox.lock().take();
        async {
            let Some(KeptSandbox { environment, scope, .. }) = kept else { return };
            scope.close().await;
            environment.sandbox.close().await;
            discard_scratch(environment.policy.scratch.clone()).await;
        }
    }
}
