//! Starts a run, or takes one up again.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bogie_rail::{
    AgentKind, Author, Budget, Checkpoint, Ending, Event, Limit, Purpose, Record, State, Status, Step,
};
use bogie_sandbox::Supervisor;
use futures_util::FutureExt;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use crate::agent::{Agent, ModelAccess, Patience, Route, TimeLimit, WaitClock};
use crate::config::{BacklogSource, BegunBacklog, DEFAULT_MAX_WAIT, Settings};
use crate::environment::{self, LocalEnvironment};
use crate::error::{Error, LogFailure, Result, blocking};
use crate::flow::{FlowInvocation, FlowRun};
use crate::history::{CHAT_MARK, History, REPORT, Summary};
use crate::home::Home;
use crate::image::Attachment;
use crate::journal::inbox::Inbox;
use crate::journal::{self, Journal, JournalContents};
use crate::notify::Notifier;
use crate::runtime::{AgentConfig, AgentParts, Launch, RunHeader, SessionScope, open_agent};
use crate::telemetry::Trace;
use crate::tokens;
use crate::workspace::Store;

const DAMAGED_LINES_NAMED: usize = 10;

/// A run that is ready to work. Nothing has been spent until [`finish`](Self::finish).
pub struct Run {
    home: Home,
    folder: PathBuf,
    header: RunHeader,
    agent: Arc<Agent>,
    /// The flow that runs in the place of the agent's own loop, if there is one.
    flow: Option<FlowRun>,
    resources: RunResources,
    chosen_by: Option<String>,
    trace: Trace,
    notifier: Option<Notifier>,
}

/// The processes of a run, which it must end.
struct RunResources {
    environment: Arc<LocalEnvironment>,
    config: AgentConfig,
    scope: SessionScope,
    /// True if a chat owns the sandbox and the MCP servers, so the run must not close them.
    kept_by_session: bool,
}

impl RunResources {
    async fn end_processes(&self) {
        self.config.shared.run_state.close().await;
        if !self.kept_by_session {
            self.scope.close().await;
            self.environment.sandbox.close().await;
        }
    }

    /// Records what background jobs wrote until they were ended.
    async fn settle_jobs(&self, journal: &Journal) -> Result<()> {
        let state = journal.state();
        if self.kept_by_session || !state.checkpoints().last().is_some_and(Checkpoint::has_jobs) {
            return Ok(());
        }
        let snapshot = self.config.snapshotter().scan(Author::Agent).await?;
        journal.append(Event::Checkpoint(Checkpoint::new(state.turns().max(1), snapshot, Author::Agent)))
    }

    /// Puts the private workspaces away, unless a chat is still in one.
    async fn close_workspaces(&self) {
        let is_kept = self.kept_by_session && self.config.private.is_some();
        if let Some(workspaces) = self.config.shared.workspaces.get().filter(|_| !is_kept) {
            workspaces.close().await;
        }
    }
}

/// Removes the folders of a new run unless it starts, even if the future that starts it is dropped.
struct UnstartedRun {
    folder: Option<PathBuf>,
    config: AgentConfig,
}

impl Drop for UnstartedRun {
    fn drop(&mut self) {
        let Some(folder) = &self.folder else { return };
        bogie_sandbox::Sandbox::discard(folder);
        if let Some(workspaces) = self.config.shared.workspaces.get() {
            workspaces.discard();
            self.config.shared.session.resources.iter().for_each(|resources| resources.keep_workspaces(None));
        }
    }
}

/// What a process has in hand when it takes up a run, new or old.
struct RunOpening<'a> {
    id: &'a str,
    journal: Journal,
    contents: JournalContents,
    /// The task, or a further message.
    message: Option<&'a str>,
    invocation: Option<FlowInvocation>,
    /// The process of the run's sandbox, if it was spawned ahead.
    supervisor: Option<Supervisor>,
}

impl Run {
    /// Starts a run of `task`, named `id` or else given a name.
    pub async fn start(home: &Home, id: Option<&str>, task: &str, launch: Launch) -> Result<Self> {
        if task.trim().is_empty() {
            return Err(Error::refused("the task is empty"));
        }
        // It loads while the configuration is read. A chat has a sandbox of its own.
        let supervisor =
            launch.session.resources.is_none().then(environment::spawn_supervisor).transpose()?;
        Self::begin(AgentConfig::new(home, &launch, None)?, launch, id, task, None, supervisor).await
    }

    /// Starts a run of the flow with this name or path, on the words of a command line.
    pub async fn start_flow(
        home: &Home,
        id: Option<&str>,
        flow: &str,
        argv: &[String],
        launch: Launch,
    ) -> Result<Self> {
        let mut config = AgentConfig::new(home, &launch, None)?;
        let invocation = config.invoke_flow(flow, argv).await?;
        connect_steps_models(&config, &launch).await?;
        let id = match id {
            Some(id) => Some(id.to_owned()),
            None => invocation.flow.id(&invocation.args).await.map_err(Error::refused)?,
        };
        Self::begin(config, launch, id.as_deref(), &invocation.task(), Some(invocation), None).await
    }

    /// Works off the backlog in `source`. If the same backlog has a run already, or `id` names one, that run goes on.
    pub async fn work(
        home: &Home,
        id: Option<&str>,
        source: &BacklogSource,
        mut launch: Launch,
    ) -> Result<Self> {
        launch.settings.worktree = Some(true);
        let mut config = AgentConfig::new(home, &launch, None)?;
        let source = config.set_backlog(source)?;
        let id = id.map_or_else(|| config.backlog_run_id(), Into::into);
        if let Ok(earlier) = History::open(home, &id) {
            let header = blocking(move || RunHeader::of(&earlier.contents()?.records)).await?;
            let is_same = header
                .flags
                .work
                .begun
                .as_ref()
                .is_some_and(|begun| begun.source.location() == source.location());
            if !is_same || header.origin() != config.workspace {
                return Err(journal::name_is_taken(&id));
            }
            launch.workspace = None;
            if let BacklogSource::Plan(_) = source {
                let branch = header.flags.work.begun.and_then(|begun| begun.branch);
                launch.settings.work.begun = Some(BegunBacklog { source, branch });
            }
            launch.session.replaces_flags = true;
            config.expect_repositorys_goal()?;
            return Self::resume(home, &id, None, launch).await;
        }
        let invocation = config.invoke_scheduler(&source).await?;
        connect_steps_models(&config, &launch).await?;
        Self::begin(config, launch, Some(&id), &invocation.task(), Some(invocation), None).await
    }

    /// Makes a new run's folder, and removes all that was made for it if the run is refused.
    async fn begin(
        config: AgentConfig,
        launch: Launch,
        id: Option<&str>,
        task: &str,
        invocation: Option<FlowInvocation>,
        supervisor: Option<Supervisor>,
    ) -> Result<Self> {
        config.expect_repositorys_goal()?;
        let home = config.home.clone();
        let (id, folder) = journal::new_run(&home, id)?;
        let own_folder = folder.clone();
        let (journal, contents) = blocking(move || Journal::open(&own_folder)).await?;
        if !contents.records.is_empty() {
            return Err(journal::name_is_taken(&id));
        }
        let mut unstarted = UnstartedRun { folder: Some(folder), config: config.clone() };
        let opening = RunOpening { id: &id, journal, contents, message: Some(task), invocation, supervisor };
        let run = Self::open(config, launch, opening).await?;
        unstarted.folder = None;
        Ok(run)
    }

    /// Takes up the run `id` where it stopped, after passing on `message` if there is one.
    pub async fn resume(home: &Home, id: &str, message: Option<&str>, launch: Launch) -> Result<Self> {
        let history = History::open(home, id)?;
        let inbox = Inbox::of(history.folder());
        let (journal, contents) = blocking(move || history.lock()).await?;
        inbox.reopen()?;
        let mut header = RunHeader::of(&contents.records)?;
        header.flags.notify.load_url(&home.run(id)?);
        let message = message.filter(|message| !message.trim().is_empty());
        check_resumable(id, &journal.state(), message)?;
        let config = AgentConfig::new(home, &launch, Some(header))?;
        let invocation = config.stored_flow(&contents.records).await?;
        Self::open(
            config,
            launch,
            RunOpening { id, journal, contents, message, invocation, supervisor: None },
        )
        .await
    }

    async fn open(mut config: AgentConfig, launch: Launch, opening: RunOpening<'_>) -> Result<Self> {
        let RunOpening {
            id,
            journal,
            contents: JournalContents { mut records, damaged },
            message,
            invocation,
            supervisor,
        } = opening;
        if launch.session.is_detached {
            config.expect_limit("--detach")?;
        }
        let (routes, chosen_by) = config.connect()?;
        let window = routes[0].connection.window;
        if let Some(message) = message.filter(|message| invocation.is_none() && message.len() as u64 > window)
        {
            let message = message.to_owned();
            blocking(move || tokens::expect_to_fit(&message, window)).await?;
        }

        let before = journal.state();
        let earlier = RunHeader::of(&records).ok();
        let now = journal::now();
        let is_same_endpoint = |run: &RunHeader| {
            run.flags.model == config.flags.model && run.flags.base_url == config.flags.base_url
        };
        if before.turns() > 0 && earlier.as_ref().is_some_and(is_same_endpoint) {
            routes[0].provider.mark_replied();
        }
        let started = earlier.as_ref().map_or(now, |run| run.started);
        let access = model_access(&config, routes, id, started, &before);
        let tried = tried_checks(&records, launch.session.role_without_goal);
        config.new_checks =
            config.config.settings.check.iter().filter(|check| !tried.contains(check)).cloned().collect();
        config.kind = if invocation.is_some() { AgentKind::Flow } else { AgentKind::Main };
        config.compact_at = launch.session.compacts.then(|| before.turns());
        config.shared.name_run(id);
        Box::pin(config.open_backlog(&before, started)).await?;

        let home = config.home.clone();
        let folder = home.run(id)?;
        let inbox = Inbox::of(&folder);
        inbox.forget_stop()?;
        let show = |text| {
            launch.observer.iter().for_each(|observer| {
                observer(&Record::new(now, Event::Progress { text: String::clone(&text) }), &before)
            })
        };
        let mut events = Box::pin(config.enter_workspace(earlier.as_ref(), &before, show)).await?;
        events.extend(first_events(&inbox, &before, message, invocation.as_ref())?);
        let attached = |Attachment { name, image }| Event::Attached { name, image };
        events.extend(launch.session.attachments.iter().cloned().map(attached));
        if launch.session.approver.is_some() {
            // A chat takes its run up at each message, and the user needs to hear of a problem only once.
            config.config.warnings.retain(|warning| !before.warnings().contains(warning));
            if invocation.is_none() {
                std::fs::write(folder.join(CHAT_MARK), "").or_log("to mark the run as a chat");
            }
        }
        config.flags.notify.store_url(&folder)?;
        let recorded_settings = serde_json::to_value(&config.flags).map_err(Error::refused)?;
        let resources = start_resources(&config, &folder, &records, supervisor).await?;
        let trace = config.shared.trace.clone();
        let mut warnings = config.config.warnings.clone();
        warnings.extend(config.denied_files_warning());
        warnings.extend(trace.begin(id, &config.config.settings).err());
        let skipped = damaged.iter().take(DAMAGED_LINES_NAMED);
        warnings.extend(skipped.map(|line| format!("line {line} of the journal is damaged and was skipped")));
        let observer = launch.observer.unwrap_or_else(|| Box::new(|_, _| ()));
        let (notifier, observer) = Notifier::follow(&config, &before, observer);
        let parts = AgentParts {
            name: id.into(),
            folder: folder.clone(),
            observer: trace.follow(&folder, None, observer),
            environment: resources.environment.clone(),
            own_rails: Vec::new(),
            team: None,
            opened_at: now,
            recorded_settings,
            config,
            journal,
            access,
        };
        let open = match open_agent(parts).await {
            Ok(open) => open,
            Err(error) => {
                resources.end_processes().await;
                resources.close_workspaces().await;
                return Err(error);
            }
        };
        records.push(open.opened.clone());
        let agent = open.agent.clone();
        // The report is of an ending that no longer holds. A new run has none.
        std::fs::remove_file(folder.join(REPORT)).ok();

        events.extend(launch.session.note.map(|text| Event::Note { rail: "chat".into(), text }));
        events.extend(warnings.into_iter().map(|text| Event::Warning { text }));
        for event in events {
            let record = Record::new(now, event);
            let store = || agent.model.journal.copy(record.clone());
            match &record.event {
                // The message may have been withdrawn while the sandbox started.
                Event::User { queued: Some(name), .. } => {
                    if !inbox.take(name, store)? {
                        continue;
                    }
                }
                _ => store()?,
            }
            records.push(record);
        }
        let mut header = RunHeader::of(&records)?;
        header.task = agent.model.journal.redact(&header.task);
        let flow = invocation.map(|invocation| open.flow_run(invocation, &records, None));
        Ok(Self { home, folder, header, agent, flow, resources, chosen_by, trace, notifier })
    }

    /// What is known of the run so far, without its changed files.
    pub fn summary(&self) -> Summary {
        Summary::new(&self.header, &self.agent.model.journal.state(), true)
    }

    /// The variable whose key decided the model, if no setting named one.
    #[doc(hidden)]
    pub fn model_chosen_by(&self) -> Option<&str> {
        self.chosen_by.as_deref()
    }

    /// Works until the run ends, or until `interrupt` does, which cancels it.
    pub async fn finish(self, interrupt: impl Future<Output = ()>) -> Summary {
        let (journal, access) = (&self.agent.model.journal, &self.agent.model.access);
        let timed_out = TimeLimit::reached(access.time_limits.first().map(Arc::as_ref));
        let stop = async {
            tokio::select! {
                () = interrupt => Ending::cancelled("it was interrupted"),
                () = self.agent.inbox.stopped() => Ending::cancelled("it was stopped with `bogie stop`"),
                () = timed_out => Ending::exhausted(Limit::Time),
            }
        };
        let stop = stop.inspect(|_| access.stopped.cancel()).shared();
        let work = async {
            match self.flow {
                Some(flow) => flow.run(stop.clone()).await,
                None => self.agent.run(stop.clone()).await,
            }
        };
        let notifying =
            self.notifier.map(|notifier| notifier.start(self.header.clone(), journal.clone(), &self.folder));
        // An agent stops polling `stop` once it has its ending, but a model call in `after_run` must still be stopped.
        let ending = tokio::select! {
            ending = work => ending,
            ending = stop.clone().then(|_| std::future::pending()) => ending,
        };
        self.resources.end_processes().await;
        self.resources.settle_jobs(journal).await.or_log("to record what background jobs wrote");
        self.resources.close_workspaces().await;

        // Unless the disk has failed, the journal has the ending already, with any key taken out.
        let mut state = (*journal.state()).clone();
        if state.ending().is_none() {
            state.apply(&Event::Ended(ending));
        }
        let mut summary = Summary::new(&self.header, &state, false);
        let is_cost_known = state.turns() > 0 || access.own().connection.info.price().is_some();
        summary.usage.cost_usd = summary.usage.cost_usd.filter(|_| is_cost_known);
        let (home, folder, mut reported) = (self.home.clone(), self.folder, summary.clone());
        let reporting = blocking(move || {
            let written =
                reported.list_changes(&home, &state).and_then(|()| write_report(&folder, &reported));
            if !state.checkpoints().is_empty() {
                Store::open(&home).and_then(|store| store.pack_if_due()).or_log("to pack the store");
            }
            Ok((reported, written))
        });
        let (mut summary, written) = reporting.await.unwrap_or_else(|error| (summary, Err(error)));
        if let Err(error) = written {
            journal.show(Event::Warning { text: error.to_string() });
        }
        if let Some(notifying) = notifying {
            notifying.finish(&summary).await;
            summary.warnings = journal.state().warnings().into();
        }
        // A run's first agent is its journal's only writer, so the state is that of the whole file.
        History::open(&self.home, &summary.id)
            .and_then(|run| run.keep_listing(&Summary::new(&self.header, &journal.state(), false)))
            .or_log("to keep what a list of runs shows");
        if let Err(text) = self.trace.finish().await {
            journal.show(Event::Warning { text });
        }
        summary
    }
}

/// Connects to the models that rails' options name. Only a flow's steps use them, and the first may start hours later.
async fn connect_steps_models(config: &AgentConfig, launch: &Launch) -> Result<()> {
    if !config.config.settings.rails.is_empty() {
        let mut step = AgentConfig::new(&config.home, launch, None)?;
        step.connect()?;
        step.connect_named_models().await?;
    }
    Ok(())
}

/// Refuses a message that the run cannot take, and the lack of one that it needs.
fn check_resumable(id: &str, state: &State, message: Option<&str>) -> Result<()> {
    let is_complete = state.ending().is_some_and(|ending| ending.status == Status::Complete);
    let refusal = match (message, state.flow()) {
        (Some(_), Some(_)) => {
            format!("a flow takes no message; to answer its question, use `bogie answer {id} TEXT`")
        }
        (Some(_), None) if state.question().is_some_and(|question| question.answer.is_none()) => {
            format!("the run waits for an answer first: bogie answer {id} yes|no")
        }
        (None, None) if state.messages().is_empty() || (is_complete && state.step() == Step::Model) => {
            format!("say what to do next: bogie resume {id} MESSAGE")
        }
        _ => return Ok(()),
    };
    Err(Error::Refused(refusal))
}

/// The checks of the last process that tried its checks. One in the role `role_without_goal` has not.
fn tried_checks(records: &[Record], role_without_goal: Option<&str>) -> Vec<String> {
    let recorded = records.iter().rev().filter_map(|record| match &record.event {
        Event::Opened { settings, .. } => Settings::deserialize(settings).ok(),
        _ => None,
    });
    let mut with_goal =
        recorded.filter(|flags| role_without_goal.is_none_or(|role| flags.role.as_deref() != Some(role)));
    with_goal.next().map(|flags| flags.check).unwrap_or_default()
}

/// The first agent's access to its model, with what is left of the run's budget after `before`.
fn model_access(
    config: &AgentConfig,
    routes: Vec<Route>,
    id: &str,
    started: u64,
    before: &State,
) -> ModelAccess {
    let settings = &config.config.settings;
    let waits = Arc::new(WaitClock::default());
    let excused = (settings.timeout_counts_waits == Some(false)).then(|| waits.clone());
    let max_wait = settings.max_wait.unwrap_or(DEFAULT_MAX_WAIT);
    ModelAccess {
        routes,
        patience: Patience { retries: settings.retries, internal_error_retries: None, max_wait },
        time_limits: Vec::from_iter(settings.timeout.map(|timeout| TimeLimit::new(timeout, excused))),
        waits,
        budget: Budget::new(settings.max_tokens, settings.max_cost, before.spend().charged()),
        affinity: format!("{started:x}-{id:.50}"),
        purpose: Purpose::Turn,
        stopped: CancellationToken::new(),
    }
}

/// Starts the run's sandbox, or takes the one that a chat has kept.
async fn start_resources(
    config: &AgentConfig,
    folder: &Path,
    records: &[Record],
    supervisor: Option<Supervisor>,
) -> Result<RunResources> {
    // A fork's context may point to the artifacts of the runs that it was forked from.
    let source = |record: &Record| match &record.event {
        Event::Forked { from, .. } => config.home.run(from).ok(),
        _ => None,
    };
    let (policy, artifacts) =
        config.sandbox_policy(folder, &Vec::from_iter(records.iter().filter_map(source)))?;
    let session = config.shared.session.resources.as_ref();
    let environment = match session {
        Some(resources) => resources.environment(config, policy, artifacts).await?,
        None => {
            let supervisor = supervisor.map_or_else(environment::spawn_supervisor, Ok)?;
            LocalEnvironment::launch_in(supervisor, policy, artifacts, config.shared.secrets.clone()).await?
        }
    };
    Ok(RunResources {
        config: config.clone(),
        scope: config.shared.session_scope(&environment).clone(),
        kept_by_session: session.is_some(),
        environment,
    })
}

/// What follows `Opened` in the journal: the start of a flow, and the messages for the agent.
fn first_events(
    inbox: &Inbox,
    before: &State,
    message: Option<&str>,
    invocation: Option<&FlowInvocation>,
) -> Result<Vec<Event>> {
    // The last process may have died between recording a queued message and removing its file.
    if let Some(delivered) = before.last_queued() {
        inbox.remove(delivered)?;
    }
    let mut events =
        Vec::from_iter(invocation.filter(|_| before.flow().is_none()).map(FlowInvocation::began));
    if let Some(text) = message {
        // What was sent earlier comes first, so that the new message has the last word.
        for (name, _, text) in inbox.messages()? {
            events.push(Event::User { text, queued: Some(name) });
        }
        events.push(Event::User { text: text.into(), queued: None });
    } else if invocation.is_none() {
        events.extend(Agent::resume_note(before));
    }
    Ok(events)
}

/// Writes `report.md`. A run that is complete also gives up its temporary files.
fn write_report(folder: &Path, summary: &Summary) -> Result<()> {
    if summary.ending.as_ref().is_some_and(|ending| ending.status == Status::Complete) {
        bogie_sandbox::Sandbox::discard(&environment::scratch(folder));
    }
    let report = folder.join(REPORT);
    std::fs::write(&report, summary.report()).map_err(Error::at(&report))
}
