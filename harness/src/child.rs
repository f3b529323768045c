//! An agent that another starts: the same loop with another role, within its parent's gate and budget.

use std::path::PathBuf;
use std::sync::Arc;

use bogie_rail::{
    Block, Budget, Ending, Event, FlowEvent, Inquiry, Limit, Purpose, Rail, Record, Role, State, Status,
};

use tokio::sync::Semaphore;

use crate::agent::{Agent, Meter};
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::home::make_private;
use crate::journal::{self, Journal, Observer};
use crate::providers::{self, Facts};
use crate::rails::Site;
use crate::setup::{self, Setup};

/// What a child inherits.
pub(crate) struct Parent {
    pub setup: Setup,
    pub facts: Facts,
    pub meter: Meter,
    pub folder: PathBuf,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    /// It has only the rails that its role names, whatever the user's flags say.
    Judge,
    /// A model delegates to it.
    Subagent,
    /// It is a step of a flow.
    Step,
}

pub(crate) struct Child {
    /// Names its journal. A child of the same name is taken up where it stopped, and costs nothing if it is done.
    pub name: String,
    pub kind: Kind,
    pub role: Role,
    pub task: String,
    /// Its own model, goal and limits on turns and time.
    pub settings: Settings,
    /// Rails besides the role's.
    pub rails: Vec<Arc<dyn Rail>>,
    /// A budget within its parent's.
    pub budget: Option<Budget>,
    /// A folder other than its parent's.
    pub workspace: Option<PathBuf>,
    /// The child whose context it goes on from, and whether that is summarised first.
    pub after: Option<(String, bool)>,
    /// Whether a policy's question may end it `waiting`. Otherwise the call is declined.
    pub may_ask: bool,
    /// The question that a person was asked about one of its calls, and their answer.
    pub answer: Option<(Inquiry, Event)>,
}

impl Child {
    pub fn new(name: String, kind: Kind, role: Role, task: String) -> Self {
        let settings = Settings { model: role.model.clone(), ..Settings::default() };
        Self {
            name,
            kind,
            role,
            task,
            settings,
            rails: Vec::new(),
            budget: None,
            workspace: None,
            after: None,
            may_ask: false,
            answer: None,
        }
    }
}

/// Ends a sandbox's processes even if the future that works in it is dropped.
pub(crate) struct Lease(pub Arc<Site>);

impl Lease {
    pub async fn end(self) {
        self.0.sandbox.close().await;
        bogie_sandbox::Sandbox::discard(&self.0.policy.scratch);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let site = self.0.clone();
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { site.sandbox.close().await });
        }
    }
}

impl Parent {
    pub fn folder_of(&self, child: &str) -> PathBuf {
        self.folder.join("agents").join(child)
    }

    /// Works until `child` ends, and gives its last state too. Dropping the future stops it as a crash would.
    /// An error is `Refused` if no such child can be.
    pub async fn run(&self, child: Child) -> Result<(Ending, Arc<State>)> {
        // A flow has taken a slot for its step already.
        let _slot = if child.kind == Kind::Step { None } else { self.setup.slot().await };
        let (mut setup, facts, meter) = self.inherit(&child)?;
        let folder = self.folder_of(&child.name);
        make_private(&folder)?;
        let (ancestors, inherited) = self.ancestry(child.after.as_ref().map(|(name, _)| name.clone()))?;
        let turns = inherited.turns();
        let (mut journal, contents) = Journal::open_after(&folder, inherited)?;
        let (before, mirror) =
            (journal.state(), self.mirror(&child.name, child.kind, &child.role.name, turns));
        let begun = contents.records.iter().any(|record| matches!(record.event, Event::User { .. }));
        let is_final = |ending: &&Ending| {
            ending.status == Status::Complete
                || (ending.status == Status::Blocked && child.kind == Kind::Step)
        };
        if let Some(done) = before.ending().filter(|_| begun).filter(is_final) {
            mirror(&Record::new(0, Event::Ended(done.clone())), &before);
            return Ok((done.clone(), before));
        }
        drop(contents);
        let settings = &mut setup.config.settings;
        settings.max_turns = settings.max_turns.map(|own| own.saturating_add(turns));
        let timeout = settings.timeout;
        setup.compact_at = child.after.as_ref().and_then(|(_, compact)| compact.then_some(turns));
        let lease = Lease(setup.site(&folder, &ancestors).await.map_err(Error::failed)?);
        lease.0.weakness().inspect(|weakness| _ = setup.family.is_news(weakness));
        journal.attach_child(lease.0.secrets.clone(), mirror)?;
        // A session keeps the name of its first step, and so its place in the provider's cache.
        let first = ancestors.last().and_then(|first| first.file_name()?.to_str()).unwrap_or(&child.name);
        let meter = Meter {
            journal: Arc::new(journal),
            affinity: format!("{:.30}-{first}", meter.affinity),
            ..meter
        };
        let rails =
            [&child.rails[..], if child.kind == Kind::Judge { &[] } else { &setup.family.rails }].concat();
        let agent = setup.agent(&lease.0, &folder, &facts, meter, &rails)?;

        let mut events = vec![opened(&setup, &child.name)];
        if begun {
            events.extend(Agent::nudge(&before));
            events.extend(
                child
                    .answer
                    .filter(|(asked, _)| {
                        before.question().is_some_and(|open| {
                            asked.call.as_ref() == Some(&open.call) && asked.text.ends_with(&open.text)
                        })
                    })
                    .map(|(_, answer)| answer),
            );
        } else {
            events.extend(child.after.map(|(from, _)| Event::Forked { from, turn: turns }));
            events.push(Event::User { text: child.task, queued: None });
        }
        drop(before);
        events.into_iter().try_for_each(|event| agent.meter.journal.append(event))?;
        let deadline = timeout.and_then(|timeout| tokio::time::Instant::now().checked_add(timeout));
        let stop = || async move {
            match deadline {
                Some(deadline) => tokio::time::sleep_until(deadline).await,
                None => std::future::pending().await,
            }
            Ending::exhausted(Limit::Time)
        };
        let mut ending = Box::pin(agent.run(stop())).await;
        let has_open_question =
            || agent.meter.journal.state().question().is_some_and(|question| question.answer.is_none());
        while ending.status == Status::Waiting && !child.may_ask && has_open_question() {
            agent
                .meter
                .journal
                .append(Event::Answered { allow: false, text: "nobody can be asked".into() })?;
            ending = Box::pin(agent.run(stop())).await;
        }
        lease.end().await;
        let _unless_in_use = std::fs::remove_dir(setup::scratch(&folder));
        Ok((ending, agent.meter.journal.state()))
    }

    /// The child's configuration, and a meter that still writes to the parent's journal.
    pub fn inherit(&self, child: &Child) -> Result<(Setup, Facts, Meter)> {
        let (mut setup, ours) = (self.setup.clone(), &self.setup.config.settings);
        let Settings { model, check, goal, max_turns, timeout, .. } = child.settings.clone();
        let chosen = Settings { model: model.clone(), ..Settings::default() }.over(ours.clone());
        let mut settings = Settings { check, goal, max_turns, timeout, worktree: None, ..chosen };
        settings.check()?;
        if settings.has_goal() {
            settings.without.retain(|rail| rail != "goal");
        }
        setup.descent = match child.kind {
            Kind::Judge => {
                (settings.with, settings.without) = Default::default();
                crate::family::Descent::default().admit(None)?
            }
            Kind::Subagent => setup.descent.deeper().admit(ours.max_agents)?,
            Kind::Step => setup.descent.admit(ours.max_agents)?,
        };
        settings.with.extend(self.setup.config.asks().then(|| "approvals".into()));
        let (mut facts, mut meter) = (self.facts, self.meter.clone());
        if let Some(model) = model.filter(|model| Some(model) != ours.model.as_ref()) {
            if providers::is_script(&model) && !ours.model.as_deref().is_some_and(providers::is_script) {
                return Err(Error::refused("only a run on a scripted model can start an agent on one"));
            }
            let connection = setup.family.connection(&model, &settings)?;
            meter.pace = setup.family.pace(&model, &settings);
            (facts, meter.model, meter.price, meter.max_output) =
                (connection.facts, connection.model, connection.price, connection.max_output);
        }
        meter.budget = child.budget.clone().unwrap_or(meter.budget);
        meter.purpose = if child.kind == Kind::Judge { Purpose::Judge } else { Purpose::Turn };
        match (meter.budget.has_limit(Limit::Tokens), meter.budget.has_limit(Limit::Cost)) {
            (_, true) if meter.price.is_none() => {
                return Err(Error::refused(format!(
                    "a limit on cost needs the price of {}",
                    settings.model.unwrap_or_default()
                )));
            }
            (false, false) => {}
            _ => meter.max_output = meter.max_output.or(Some(providers::reply_room(&facts, &settings))),
        }
        let mut role = child.role.clone();
        role.gate = role.gate.intersect(&self.setup.config.role.gate);
        // A child's own tools, such as the one that it answers with, are no power over the workspace.
        let own = child.rails.iter().flat_map(|rail| rail.tools()).map(|tool| tool.spec().name);
        role.gate.tools.iter_mut().for_each(|tools| tools.extend(own.clone()));
        setup.own_slot = Arc::new(Semaphore::new(1));
        setup.tool_ceiling = std::mem::take(&mut setup.own_tools).get().cloned().map(|mut tools| {
            if child.kind == Kind::Judge {
                tools.extend(["read", "grep", "glob"].map(Into::into));
            }
            tools.extend(own);
            tools
        });
        (setup.config.role_file, setup.config.role, setup.config.settings) =
            (role.name.clone().into(), role, settings);
        child.workspace.clone().into_iter().for_each(|copy| setup.move_to(copy));
        Ok((setup, facts, meter))
    }

    /// The folders of the children that one goes on from, latest first, and the state that they leave.
    fn ancestry(&self, mut after: Option<String>) -> Result<(Vec<PathBuf>, State)> {
        let (mut folders, mut journals) = (Vec::new(), Vec::new());
        while let Some(folder) =
            after.take().map(|name| self.folder_of(&name)).filter(|folder| !folders.contains(folder))
        {
            // A step that failed before it began has no journal, and so ends the line.
            let records = if journal::exists(&folder) { journal::read(&folder)?.records } else { Vec::new() };
            after = records.iter().find_map(|record| match &record.event {
                Event::Forked { from, .. } => Some(from.clone()),
                _ => None,
            });
            folders.push(folder);
            journals.push(records);
        }
        let mut state = State::default();
        journals.iter().rev().flatten().for_each(|record| state.apply(&record.event));
        Ok((folders, state))
    }

    /// Copies a child's spend to the parent's journal before each request is sent, so that a crash loses none of
    /// it, and passes on its calls and warnings.
    pub fn mirror(&self, name: &str, kind: Kind, role: &str, inherited_turns: u64) -> Observer {
        let (parent, family, agent, role) =
            (self.meter.journal.clone(), self.setup.family.clone(), name.to_owned(), role.to_owned());
        let mirror: Observer = Box::new(move |record, state| {
            let show = |text: String| {
                parent.show(match kind {
                    Kind::Step => Event::Flow(FlowEvent::Doing { step: agent.clone(), text }),
                    _ => Event::Progress { text: format!("{role}: {text}") },
                });
            };
            match &record.event {
                Event::Replied { reply, .. } => Block::calls(&reply.blocks)
                    .for_each(|call| show(format!("{} {:.200}", call.name, call.subject()))),
                Event::RequestFailed { reason, retry_in_ms: Some(_), .. } => {
                    show(format!("retrying: {reason}"))
                }
                Event::Progress { text } => show(text.clone()),
                Event::Flow(FlowEvent::Started { label, .. }) => show(label.clone()),
                _ => {}
            }
            // A disk that fails here fails the parent's next record too, which ends the run.
            let _ = match &record.event {
                Event::Warning { text } if family.is_news(text) => {
                    parent.append(Event::Warning { text: format!("{role}: {text}") })
                }
                Event::Ended(_) if parent.state().delegated(&agent) == state.spend() => Ok(()),
                Event::Requested { .. }
                | Event::Replied { .. }
                | Event::Consulted { .. }
                | Event::RequestFailed { .. }
                | Event::Delegated { .. }
                | Event::Ended(_) => parent.append(Event::Delegated {
                    agent: agent.clone(),
                    spend: state.spend(),
                    turns: state.turns() - inherited_turns,
                }),
                _ => Ok(()),
            };
        });
        self.traced(name, mirror)
    }

    /// `observer`, which also makes spans of the records of the child `name` if the run is traced.
    pub fn traced(&self, name: &str, observer: Observer) -> Observer {
        self.setup.family.trace.follow(&self.folder_of(name), Some(&self.folder), observer)
    }
}

/// The first record of a child's process.
pub(crate) fn opened(setup: &Setup, name: &str) -> Event {
    Event::Opened {
        format: journal::FORMAT,
        id: name.into(),
        workspace: setup.workspace.clone(),
        configured_in: setup.config.root.clone(),
        settings: serde_json::json!({"model": setup.config.settings.model, "role": setup.config.role.name}),
    }
}
