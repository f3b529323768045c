//! Starts a run, or takes one up again.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bogie_rail::{Budget, Ending, Event, Limit, Purpose, Record, Status, Step};
use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

use crate::agent::{Agent, Meter};
use crate::annex::Annex;
use crate::child::Parent;
use crate::error::{Error, Result};
use crate::flow::{Performance, Plot};
use crate::history::{Header, History, REPORT, Summary};
use crate::home::Home;
use crate::inbox::Inbox;
use crate::journal::{self, Contents, Journal};
use crate::launch::Launch;
use crate::rails::{Context, Site, goal};
use crate::setup::{self, Setup};
use crate::workspace::worktree;

const RETRIES: usize = 7;

/// A run that is ready to work. Nothing has been spent until [`finish`](Self::finish).
pub struct Run {
    home: Home,
    folder: PathBuf,
    header: Header,
    agent: Arc<Agent>,
    site: Arc<Site>,
    annex: Arc<Annex>,
    /// Whether a workshop has both after this.
    keeps_site: bool,
    timeout: Option<Duration>,
    chosen_by: Option<&'static str>,
    /// The flow that is run in the place of the agent's own loop.
    flow: Option<Performance>,
    trace: crate::trace::Trace,
}

impl Run {
    /// Starts a run of `task`, named `id` or else given a name.
    pub async fn start(home: &Home, id: Option<&str>, task: &str, launch: Launch) -> Result<Self> {
        if task.trim().is_empty() {
            return Err(Error::refused("the task is empty"));
        }
        Self::begin(Setup::new(home, &launch, None)?, launch, id, task, None).await
    }

    /// Starts a run of the flow with this name or path, on the words of a command line.
    pub async fn start_flow(
        home: &Home,
        id: Option<&str>,
        flow: &str,
        argv: &[String],
        launch: Launch,
    ) -> Result<Self> {
        let mut setup = Setup::new(home, &launch, None)?;
        let plot = Plot::new(&mut setup, flow, argv).await?;
        let id = match id {
            Some(id) => Some(id.to_owned()),
            None => plot.flow.id(&plot.args).await.map_err(Error::refused)?,
        };
        Self::begin(setup, launch, id.as_deref(), &plot.task(), Some(plot)).await
    }

    async fn begin(
        mut setup: Setup,
        launch: Launch,
        id: Option<&str>,
        task: &str,
        plot: Option<Plot>,
    ) -> Result<Self> {
        let (home, origin) = (setup.home.clone(), setup.workspace.clone());
        let (id, folder) = home.new_run(id)?;
        let opened = Journal::open(&folder)?;
        if !opened.1.records.is_empty() {
            return Err(Home::taken(&id));
        }
        let branched = setup.branch_off(&id).map(|()| setup.workspace != origin);
        let has_worktree = matches!(branched, Ok(true));
        let started =
            async { Self::open(branched.map(|_| setup)?, launch, &id, opened, Some(task), plot).await }.await;
        if started.is_err() {
            let _never_started = std::fs::remove_dir_all(&folder);
            if has_worktree {
                worktree::remove(&home.worktree(&id, "main")?);
            }
        }
        started
    }

    /// Takes up the run `id` where it stopped, after passing on `message` if there is one.
    pub async fn resume(home: &Home, id: &str, message: Option<&str>, launch: Launch) -> Result<Self> {
        let history = History::open(home, id)?;
        let (journal, contents) = history.lock()?;
        Inbox::of(history.folder()).reopen()?;
        let header = Header::of(&contents.records)?;
        let message = message.filter(|message| !message.trim().is_empty());
        let state = journal.state();
        if state.flow().is_some() {
            if message.is_some() {
                return Err(Error::refused(format!(
                    "a flow takes no message; to answer its question, use `bogie answer {id} TEXT`"
                )));
            }
            let setup = Setup::new(home, &launch, Some(header))?;
            let plot = Plot::of(&setup, &contents.records).await?;
            return Self::open(setup, launch, id, (journal, contents), None, plot).await;
        }
        let complete = state.ending().is_some_and(|ending| ending.status == Status::Complete);
        if message.is_none() && (state.messages().is_empty() || (complete && state.step() == Step::Model)) {
            return Err(Error::refused(format!("say what to do next: bogie resume {} MESSAGE", header.id)));
        }
        if message.is_some() && state.question().is_some_and(|question| question.answer.is_none()) {
            return Err(Error::refused(format!(
                "the run waits for an answer first: bogie answer {} yes|no",
                header.id
            )));
        }
        let setup = Setup::new(home, &launch, Some(header))?;
        Self::open(setup, launch, history.id(), (journal, contents), message, None).await
    }

    async fn open(
        mut setup: Setup,
        launch: Launch,
        id: &str,
        opened: (Journal, Contents),
        message: Option<&str>,
        plot: Option<Plot>,
    ) -> Result<Self> {
        let (mut journal, Contents { mut records, damaged }) = opened;
        let (connection, chosen_by) = setup.connect()?;
        message
            .filter(|_| plot.is_none())
            .map(|text| Context::expect_to_fit(text, &connection.facts, &setup.config.settings))
            .transpose()?;
        let folder = setup.home.run(id)?;
        setup.family.name_run(id);
        let (policy, artifacts) = setup.confinement(&folder, &ancestors(&setup.home, &records))?;
        let workshop = launch.attendance.workshop;
        let site = match &workshop {
            Some(workshop) => workshop.site(policy, artifacts).await?,
            None => Site::start(policy, artifacts).await?,
        };
        let before = journal.state();
        setup.compact_at = launch.attendance.compacts.then(|| before.turns());
        let trace = setup.family.trace.clone();
        setup.config.warnings.extend(trace.begin(id, &setup.config.settings).err());
        let observer = launch.observer.unwrap_or_else(|| Box::new(|_, _| ()));
        journal.attach(site.secrets.clone(), trace.follow(&folder, None, observer))?;
        let (journal, settings) = (Arc::new(journal), &setup.config.settings);
        let earlier = Header::of(&records).ok();
        let (now, short_id) = (journal::now(), &id[..id.len().min(50)]);
        let meter = Meter {
            journal: journal.clone(),
            pace: setup.family.pace(&connection.name, settings),
            model: connection.model,
            affinity: format!("{:x}-{short_id}", earlier.as_ref().map_or(now, |run| run.started)),
            purpose: Purpose::Turn,
            budget: Budget::new(settings.max_tokens, settings.max_cost, before.spend().charged()),
            price: connection.price,
            max_output: connection.max_output,
            retries: settings.retries.unwrap_or(RETRIES),
            stopped: CancellationToken::new(),
        };
        let ready = async {
            let agent = match &plot {
                Some(_) => {
                    setup.conductor().agent(&site, &folder, &connection.facts, meter, &launch.rails)?
                }
                None => setup.agent(&site, &folder, &connection.facts, meter, &launch.rails)?,
            };
            // A check that the agent has broken since it was first tried is the agent's to mend.
            let tried = earlier.map(|run| run.flags.check).unwrap_or_default();
            for check in settings.check.iter().filter(|check| !tried.contains(check)) {
                goal::expect_to_start(&site, check).await?;
            }
            Ok(agent)
        };
        let agent = match ready.await {
            Ok(agent) => agent,
            Err(error) => {
                if workshop.is_none() {
                    site.sandbox.close().await;
                }
                return Err(error);
            }
        };
        agent.inbox.forget_stop()?;
        let _no_longer_true = std::fs::remove_file(folder.join(REPORT));
        before.last_queued().map(|delivered| agent.inbox.remove(delivered)).transpose()?;

        let mut events = vec![Event::Opened {
            format: journal::FORMAT,
            id: id.into(),
            workspace: setup.workspace.clone(),
            configured_in: setup.config.root.clone(),
            settings: serde_json::to_value(&setup.flags).map_err(Error::refused)?,
        }];
        events.extend(plot.as_ref().filter(|_| before.flow().is_none()).map(Plot::began));
        // What was sent earlier comes first, so that the new message has the last word.
        for name in agent.inbox.names().into_iter().filter(|_| message.is_some()) {
            events.push(Event::User { text: agent.inbox.read(&name)?, queued: Some(name) });
        }
        events.extend(match message {
            Some(text) => Some(Event::User { text: text.into(), queued: None }),
            None => Agent::nudge(&before).filter(|_| plot.is_none()),
        });
        events.extend(launch.attendance.note.map(|text| Event::Note { rail: "chat".into(), text }));
        let skipped =
            damaged.iter().map(|line| format!("line {line} of the journal is damaged and was skipped"));
        events.extend(
            setup.config.warnings.iter().cloned().chain(skipped.take(10)).map(|text| Event::Warning { text }),
        );
        for event in events {
            let record = Record::new(now, event);
            journal.copy(record.clone())?;
            if let Event::User { queued: Some(name), .. } = &record.event {
                agent.inbox.remove(name)?;
            }
            records.push(record);
        }

        let (header, annex) = (Header::of(&records)?, setup.family.annex(&setup.home, &site));
        let (timeout, home, agent) = (settings.timeout, setup.home.clone(), Arc::new(agent));
        let flow = plot.map(|plot| {
            let parent =
                Parent { setup, facts: connection.facts, meter: agent.meter.clone(), folder: folder.clone() };
            Performance::new(plot, parent, agent.clone(), site.clone(), &records)
        });
        Ok(Self {
            keeps_site: workshop.is_some(),
            annex,
            timeout,
            home,
            folder,
            header,
            agent,
            site,
            chosen_by,
            flow,
            trace,
        })
    }

    /// What is known of the run so far, without its changed files.
    pub fn summary(&self) -> Summary {
        Summary::new(&self.header, &self.agent.meter.journal.state(), true)
    }

    /// The variable whose key decided the model, if no setting named one.
    #[doc(hidden)]
    pub fn model_chosen_by(&self) -> Option<&str> {
        self.chosen_by
    }

    /// Works until the run ends, or until `interrupt` does, which cancels it.
    pub async fn finish(self, interrupt: impl Future<Output = ()>) -> Summary {
        let stop = async {
            tokio::select! {
                () = interrupt => Ending::cancelled("it was interrupted"),
                () = self.agent.inbox.stopped() => Ending::cancelled("it was stopped with `bogie stop`"),
                () = tokio::time::sleep(self.timeout.unwrap_or_default()), if self.timeout.is_some() => Ending::exhausted(Limit::Time),
            }
        };
        let stop = stop.inspect(|_| self.agent.meter.stopped.cancel()).shared();
        let work = async {
            match self.flow {
                Some(flow) => flow.run(stop.clone()).await,
                None => self.agent.run(stop.clone()).await,
            }
        };
        // An agent no longer listens for `stop` once it has its ending.
        let ending = tokio::select! {
            ending = work => ending,
            ending = stop.clone().then(|_| std::future::pending()) => ending,
        };
        if !self.keeps_site {
            self.annex.close().await;
            self.site.sandbox.close().await;
        }
        // Unless the disk has failed, this is the journal's own ending, with any key taken out.
        let mut state = (*self.agent.meter.journal.state()).clone();
        if state.ending().is_none() {
            state.apply(&Event::Ended(ending));
        }
        let mut summary = Summary::new(&self.header, &state, false);
        summary.usage.cost_usd = summary.usage.cost_usd.filter(|_| self.agent.meter.price.is_some());
        let tidied = summary.list_changes(&self.home, &state).and_then(|()| tidy(&self.folder, &summary));
        if let Err(error) = tidied {
            self.agent.meter.journal.show(Event::Warning { text: error.to_string() });
        }
        if let Err(text) = self.trace.finish().await {
            self.agent.meter.journal.show(Event::Warning { text });
        }
        summary
    }
}

/// Writes the report. A run that is complete also gives up its temporary files.
fn tidy(folder: &Path, summary: &Summary) -> Result<()> {
    if summary.ending.as_ref().is_some_and(|ending| ending.status == Status::Complete) {
        bogie_sandbox::Sandbox::discard(&setup::scratch(folder));
    }
    let report = folder.join(REPORT);
    std::fs::write(&report, summary.report()).map_err(Error::at(&report))
}

/// The folders of the runs that this one was forked from.
fn ancestors(home: &Home, records: &[Record]) -> Vec<PathBuf> {
    let source = |record: &Record| match &record.event {
        Event::Forked { from, .. } => home.run(from).ok(),
        _ => None,
    };
    records.iter().filter_map(source).collect()
}
