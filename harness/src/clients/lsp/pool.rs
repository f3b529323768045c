//! The servers of this process, which its agents share, and how often each agent restarts one.

use std::sync::{Arc, Weak};
use std::time::Duration;

use bogie_rail::Environment;
use futures_util::future::BoxFuture;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::{LspResult, Server};

use super::languages::Language;
use super::launcher::ServerCommand;

/// How many times one agent may start a server that keeps failing after its handshake.
const MAX_STARTS: usize = 3;
/// A server that takes this long over one piece of work has hung.
const HANG_TIMEOUT: Duration = Duration::from_secs(300);

/// A server lives while some agent holds it and the sandbox that it runs in is open.
static POOL: Mutex<Vec<Weak<Server>>> = Mutex::const_new(Vec::new());

/// A running server whose sandbox allows no more than `environment` does, or else a new server in
/// `environment`.
async fn shared_server(
    environment: &Arc<dyn Environment>,
    launcher: &ServerCommand,
) -> LspResult<Arc<Server>> {
    // The lock is held while the server starts, so that agents who ask at once get one process.
    let mut pool = POOL.lock().await;
    pool.retain(|server| server.upgrade().is_some_and(|server| !server.has_ended()));
    let is_reusable = |server: &Arc<Server>| {
        server.launcher == *launcher
            && server.environment.upgrade().is_some_and(|its| its.is_within(&**environment))
    };
    if let Some(server) = pool.iter().filter_map(Weak::upgrade).find(is_reusable) {
        return Ok(server);
    }
    let server = Arc::new(Server::start(environment, launcher).await.map_err(|error| error.to_string())?);
    pool.push(Arc::downgrade(&server));
    Ok(server)
}

/// One agent's access to the servers of one language.
pub(crate) struct LanguageServers {
    pub environment: Arc<dyn Environment>,
    pub language: Language,
    held: Mutex<HeldServer>,
}

#[derive(Default)]
struct HeldServer {
    server: Option<Arc<Server>>,
    /// The command and the cause, for each time that a server failed.
    failures: Vec<(ServerCommand, String)>,
}

impl LanguageServers {
    pub fn new(environment: Arc<dyn Environment>, language: Language) -> Self {
        Self { environment, language, held: Mutex::default() }
    }

    /// Does `work` with a server. If the server dies, the work is repeated with a new one, or with the next
    /// best.
    pub async fn with<'a, T>(
        &self,
        work: impl Fn(Arc<Server>) -> BoxFuture<'a, LspResult<T>>,
    ) -> LspResult<T> {
        loop {
            let server = self.server().await?;
            match timeout(HANG_TIMEOUT, work(server.clone())).await {
                Err(_) => server.end("it stopped answering"),
                Ok(Err(_)) if server.has_ended() => {}
                Ok(done) => return done.map_err(|cause| format!("{}: {cause}", server.launcher.name())),
            }
        }
    }

    async fn server(&self) -> LspResult<Arc<Server>> {
        let mut held = self.held.lock().await;
        // A server in another agent's sandbox ends when that agent does, which does not count as a failure.
        if let Some(server) = held.server.take_if(|server| server.has_ended())
            && server.environment.ptr_eq(&Arc::downgrade(&self.environment))
            && !server.state.borrow().retired
        {
            let state = server.state.borrow();
            let failure = (server.launcher.clone(), state.ended.clone().unwrap_or_default());
            // A server that failed before its handshake uses up all its starts, so it is not tried again.
            let starts_used = if state.initialized { 1 } else { MAX_STARTS };
            held.failures.extend(std::iter::repeat_n(failure, starts_used));
        }
        if let Some(server) = &held.server {
            return Ok(server.clone());
        }
        let has_starts_left = |launcher: &ServerCommand| {
            held.failures.iter().filter(|(failed, _)| failed == launcher).count() < MAX_STARTS
        };
        let Some(launcher) = self.language.launchers().into_iter().find(has_starts_left) else {
            return Err(match (held.failures.last(), self.language.programs()) {
                (Some((launcher, cause)), _) => format!("{}: {cause}", launcher.name()),
                (None, programs) if programs.is_empty() => "its server is turned off".into(),
                (None, programs) => format!("{} is not on PATH", programs.join(" or ")),
            });
        };
        Ok(held.server.insert(shared_server(&self.environment, &launcher).await?).clone())
    }
}
