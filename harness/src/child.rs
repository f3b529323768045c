//! An agent that another starts: the same loop with another role, within its parent's gate and budget.

use std::path::PathBuf;
use std::sync::Arc;

use bogie_rail::{Block, Ending, Event, Purpose, Rail, Role, Status};

use crate::agent::Meter;
use crate::config::Settings;
use crate::error::Result;
use crate::home::make_private;
use crate::journal::{self, Journal, Observer};
use crate::providers::Facts;
use crate::setup::Setup;

/// What a child inherits.
pub(crate) struct Parent {
    pub setup: Setup,
    pub facts: Facts,
    pub meter: Meter,
    pub folder: PathBuf,
}

pub(crate) struct Child {
    /// Names its journal. A child of the same name is taken up where it stopped, and costs nothing if it is done.
    pub name: String,
    pub role: Role,
    pub purpose: Purpose,
    pub task: String,
    pub max_turns: u64,
    /// Rails besides the role's.
    pub rails: Vec<Arc<dyn Rail>>,
}

impl Parent {
    /// Works until `child` ends. Dropping the future stops it as a crash would.
    pub async fn run(&self, child: Child) -> Result<Ending> {
        let folder = self.folder.join("agents").join(&child.name);
        make_private(&folder)?;
        let (mut journal, _) = Journal::open(&folder)?;
        let before = journal.state();
        if let Some(done) = before.ending().filter(|ending| ending.status == Status::Complete) {
            return Ok(done.clone());
        }
        let setup = self.setup_for(&child);
        let site = setup.site(&folder, &[]).await?;
        let ending = async {
            journal.attach(site.secrets.clone(), self.mirror(&child, 0))?;
            journal.append(Event::Opened {
                format: journal::FORMAT,
                id: child.name.clone(),
                workspace: setup.workspace.clone(),
                configured_in: setup.config.root.clone(),
                settings: serde_json::json!({"model": setup.flags.model, "role": child.role.name}),
            })?;
            if before.messages().is_empty() {
                journal.append(Event::User { text: child.task, queued: None })?;
            }
            let affinity = format!("{:.30}-{}", self.meter.affinity, child.name);
            let meter =
                Meter { journal: Arc::new(journal), affinity, purpose: child.purpose, ..self.meter.clone() };
            let agent = setup.agent(&site, &folder, &self.facts, meter, &child.rails)?;
            loop {
                match agent.run(std::future::pending()).await {
                    asks if asks.status == Status::Waiting => {
                        agent
                            .meter
                            .journal
                            .append(Event::Answered { allow: false, text: "nobody can be asked".into() })?;
                    }
                    ending => return Ok(ending),
                }
            }
        }
        .await;
        site.sandbox.close().await;
        bogie_sandbox::Sandbox::discard(&crate::setup::scratch(&folder));
        ending
    }

    fn setup_for(&self, child: &Child) -> Setup {
        let mut setup = self.setup.clone();
        let config = &mut setup.config;
        config.role = child.role.clone();
        config.role.gate = child.role.gate.intersect(&self.setup.config.role.gate);
        // A child's own tools, such as the one that it answers with, are no power over the workspace.
        let own = child.rails.iter().flat_map(|rail| rail.tools()).map(|tool| tool.spec().name);
        config.role.gate.tools.iter_mut().for_each(|tools| tools.extend(own.clone()));
        config.settings = Settings {
            with: Vec::new(),
            without: Vec::new(),
            check: Vec::new(),
            goal: None,
            max_turns: Some(child.max_turns),
            ..config.settings.clone()
        };
        setup
    }

    /// Copies the child's spend to the parent's journal before each request is sent, so that a crash loses
    /// none of it, and shows its calls.
    fn mirror(&self, child: &Child, inherited: u64) -> Observer {
        let (parent, agent, role) = (self.meter.journal.clone(), child.name.clone(), child.role.name.clone());
        Box::new(move |record, state| {
            if let Event::Requested { .. }
            | Event::Replied { .. }
            | Event::Consulted { .. }
            | Event::RequestFailed { .. } = record.event
            {
                // A disk that fails here fails the parent's next record too, which ends the run.
                let _ = parent.append(Event::Delegated {
                    agent: agent.clone(),
                    spend: state.spend(),
                    turns: state.turns() - inherited,
                });
            }
            match &record.event {
                Event::Replied { reply, .. } => Block::calls(&reply.blocks).for_each(|call| {
                    parent
                        .show(Event::Progress { text: format!("{role}: {} {}", call.name, call.arguments) });
                }),
                Event::RequestFailed { reason, retry_in_ms: Some(_), .. } => {
                    parent.show(Event::Progress { text: format!("{role}: retrying: {reason}") });
                }
                _ => {}
            }
        })
    }
}
