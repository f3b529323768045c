//! The servers of this process, which its agents share, and each agent's patience with them.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::{Outcome, Server};
use crate::rails::Site;
use crate::rails::diagnostics::languages::Language;
use crate::rails::diagnostics::launcher::Launcher;

/// How often one agent starts a server that has worked, or has seemed to.
const MOST_STARTS: usize = 3;
/// A server that takes this long over one piece of work has hung.
const HUNG: Duration = Duration::from_secs(300);

/// A server lives while some agent holds it and the sandbox that it runs in is open.
static POOL: Mutex<Vec<Weak<Server>>> = Mutex::const_new(Vec::new());

/// A running server that reaches no further than `site` does, or else a new one there.
async fn lease(site: &Site, launcher: &Launcher) -> Outcome<Arc<Server>> {
    // Held through the start, so that agents who ask at once get one process.
    let mut pool = POOL.lock().await;
    pool.retain(|server| server.upgrade().is_some_and(|server| !server.has_ended()));
    let suits = |server: &Arc<Server>| server.launcher == *launcher && server.policy.is_within(&site.policy);
    if let Some(server) = pool.iter().filter_map(Weak::upgrade).find(suits) {
        return Ok(server);
    }
    let server = Arc::new(Server::start(site, launcher).await.map_err(|error| error.to_string())?);
    pool.push(Arc::downgrade(&server));
    Ok(server)
}

/// One agent's access to the servers of one language.
pub(in super::super) struct Supply {
    pub site: Arc<Site>,
    pub language: Language,
    stock: Mutex<Stock>,
}

#[derive(Default)]
struct Stock {
    held: Option<Arc<Server>>,
    /// A server, and why it ended, for each time that one did.
    failures: Vec<(Launcher, String)>,
}

impl Supply {
    pub fn new(site: Arc<Site>, language: Language) -> Self {
        Self { site, language, stock: Mutex::default() }
    }

    /// Does `work` with a server. If that ends, the work is done again with a new one, or the next best.
    pub async fn with<'a, T>(&self, work: impl Fn(Arc<Server>) -> BoxFuture<'a, Outcome<T>>) -> Outcome<T> {
        loop {
            let server = self.server().await?;
            match timeout(HUNG, work(server.clone())).await {
                Err(_) => server.end("it stopped answering"),
                Ok(Err(_)) if server.has_ended() => {}
                Ok(done) => return done.map_err(|cause| format!("{}: {cause}", server.launcher.name())),
            }
        }
    }

    async fn server(&self) -> Outcome<Arc<Server>> {
        let mut stock = self.stock.lock().await;
        // A borrowed server also ends with its owner, which is no fault of its own.
        if let Some(server) = stock.held.take_if(|server| server.has_ended())
            && server.policy.scratch == self.site.policy.scratch
            && !server.heard.borrow().retired
        {
            let heard = server.heard.borrow();
            let failure = (server.launcher.clone(), heard.ended.clone().unwrap_or_default());
            // One that could not even start is not tried again.
            stock
                .failures
                .extend(std::iter::repeat_n(failure, if heard.initialized { 1 } else { MOST_STARTS }));
        }
        if let Some(server) = &stock.held {
            return Ok(server.clone());
        }
        let is_left = |launcher: &Launcher| {
            stock.failures.iter().filter(|(failed, _)| failed == launcher).count() < MOST_STARTS
        };
        let Some(launcher) = self.language.launchers().into_iter().find(is_left) else {
            return Err(match (stock.failures.last(), self.language.programs()) {
                (Some((launcher, cause)), _) => format!("{}: {cause}", launcher.name()),
                (None, programs) if programs.is_empty() => "its server is turned off".into(),
                (None, programs) => format!("{} is not on PATH", programs.join(" or ")),
            });
        };
        Ok(stock.held.insert(lease(&self.site, &launcher).await?).clone())
    }
}
