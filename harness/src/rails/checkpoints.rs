//! Records the workspace just before and just after each turn's calls. What changes between those two is
//! the agent's; what changes at any other time is the user's.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use bogie_rail::{Advice, Author, Checkpoint, Ending, Rail, RailResult, View, async_trait};

use crate::error::Result;
use crate::home::Home;
use crate::workspace::{self, Presence, Scanner};

pub(super) struct Checkpoints(Arc<Camera>);

struct Camera {
    home: Home,
    workspace: PathBuf,
    /// If the kernel lets the agent change nothing, there is nothing to record.
    writable: bool,
    scanner: Mutex<Option<Scanner>>,
    presence: OnceLock<Presence>,
}

impl Camera {
    fn scan(&self, by: Author) -> Result<String> {
        let mut slot = self.scanner.lock().unwrap_or_else(PoisonError::into_inner);
        let scanner = match &mut *slot {
            Some(scanner) => scanner,
            empty => empty.insert(Scanner::new(&self.home, &self.workspace)?),
        };
        if by == Author::User { scanner.scan() } else { scanner.rescan() }
    }
}

impl Checkpoints {
    pub fn new(home: Home, workspace: PathBuf, writable: bool) -> Self {
        Self(Arc::new(Camera {
            home,
            workspace,
            writable,
            scanner: Mutex::default(),
            presence: OnceLock::new(),
        }))
    }

    async fn record(&self, agent: &View<'_>, by: Author) -> RailResult {
        let due = match by {
            Author::User => agent.state.open_calls().iter().any(|(call, _)| agent.stack.acts(call)),
            _ => agent.state.acted() && !agent.state.checkpoints().is_empty(),
        };
        if !due || !self.0.writable {
            return Ok(Advice::none());
        }
        let camera = self.0.clone();
        let tree = tokio::task::spawn_blocking(move || camera.scan(by)).await??;
        Ok(match agent.state.checkpoints().last() {
            Some(last) if last.tree == tree => Advice::none(),
            _ => Advice::none().checkpoint(Checkpoint::new(agent.state.turns(), tree, by)),
        })
    }
}

#[async_trait]
impl Rail for Checkpoints {
    fn name(&self) -> &str {
        "checkpoints"
    }

    async fn before_run(&self, agent: &View<'_>) -> RailResult {
        let camera = self.0.clone();
        if !camera.writable {
            return Ok(Advice::none());
        }
        let (presence, head) =
            (Presence::enter(&camera.home, &camera.workspace)?, workspace::head(&camera.workspace).await);
        let shared = camera.presence.get_or_init(|| presence).shared;
        // The first scan reads every file, so it runs while the model thinks. The next one reports any error.
        std::thread::spawn(move || camera.scan(Author::User));
        let mut advice = self.record(agent, Author::User).await?;
        if shared {
            advice = advice.warn("another run is working in this folder, so each may take some of the other's changes for its own; `git worktree` keeps them apart");
        }
        // After a crash, the commit to compare with is still the one that the dead process began at.
        Ok(if agent.memo::<String>().is_some() { advice } else { advice.remember(head) })
    }

    async fn after_model(&self, agent: &View<'_>) -> RailResult {
        self.record(agent, Author::User).await
    }

    async fn before_model(&self, agent: &View<'_>) -> RailResult {
        self.record(agent, Author::Agent).await
    }

    async fn on_answer(&self, agent: &View<'_>, _answer: &str) -> RailResult {
        self.record(agent, Author::Agent).await
    }

    async fn after_run(&self, agent: &View<'_>, _ending: &Ending) -> RailResult {
        let advice = self.record(agent, Author::Agent).await?;
        let Some(before) = agent.memo::<String>() else { return Ok(advice) };
        let advice = advice.remember(());
        Ok(match workspace::head(&self.0.workspace).await.filter(|now| *now != before) {
            Some(now) => advice.warn(format!("git's HEAD moved from {before} to {now}; `bogie undo` restores files, not commits or branches")),
            None => advice,
        })
    }
}
