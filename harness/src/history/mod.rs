//! Runs that exist: looking at them, and speaking to them from another process.

mod items;
mod listing;
mod masking;
mod messages;
mod questions;
mod removal;
mod report;
mod rewind;
mod status;
mod summary;
mod tail;
mod usage;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use bogie_rail::{Event, State};

use crate::config::{Config, Settings};
use crate::error::{Error, LogFailure, Result};
use crate::home::Home;
use crate::journal::inbox::Inbox;
use crate::journal::{self, Journal, JournalContents};
use crate::rails;
use crate::runtime::RunHeader;
pub use items::{ItemSummary, ReplyStatus};
pub use messages::QueuedMessage;
pub use removal::Removal;
pub(crate) use report::REPORT;
pub use rewind::{Fork, Patch};
pub use status::RunStatus;
pub use summary::{Spent, StepCounts, Summary};
pub use tail::{Cursor, Tail};
pub use usage::{UsageRow, UsageSum};

/// An empty file in the folder of a run that a person has led in a chat or an editor.
pub(crate) const CHAT_MARK: &str = "chat";
const TIME_TO_STOP: Duration = Duration::from_secs(30);

/// A stored run.
#[derive(Clone, Debug)]
pub struct History {
    home: Home,
    id: String,
    folder: PathBuf,
}

impl History {
    /// The run `id`.
    pub fn open(home: &Home, id: &str) -> Result<Self> {
        let folder = home.run(id)?;
        if !journal::exists(&folder) {
            return Err(Error::refused(format!("there is no run `{id}`; `bogie runs` lists them")));
        }
        Ok(Self { home: home.clone(), id: id.into(), folder })
    }

    /// Every run without its changed files, newest first, and then an error for each that cannot be read.
    pub fn list(home: &Home) -> Vec<Result<Summary>> {
        let glance = |run: Self| run.glance().map_err(Error::in_file(&run.folder));
        let mut summaries: Vec<_> = Self::all(home).into_iter().map(glance).collect();
        summaries
            .sort_by_key(|summary| std::cmp::Reverse(summary.as_ref().map(|summary| summary.started).ok()));
        summaries
    }

    /// Where its journal is.
    pub fn folder(&self) -> &std::path::Path {
        &self.folder
    }

    /// True if a person has led the run in a chat or an editor.
    pub fn is_chat(&self) -> bool {
        self.folder.join(CHAT_MARK).exists()
    }

    /// An agent that this run started, by its name or the start of it. It can only be read.
    pub fn agent(&self, name: &str) -> Result<Self> {
        let (id, mut found) = (format!("{}/{name}", self.id), self.agents());
        found.retain(|agent| agent.id.starts_with(&id));
        found.sort_by(|one, other| one.id.cmp(&other.id));
        match &found[..] {
            [agent, more @ ..] if more.is_empty() || agent.id == id => Ok(agent.clone()),
            [] => Err(Error::refused(format!("the run `{}` has no agent `{name}`", self.id))),
            many => {
                let names = Vec::from_iter(many.iter().take(20).map(|agent| &agent.id[self.id.len() + 1..]));
                Err(Error::refused(format!("name one of: {}", names.join(", "))))
            }
        }
    }

    /// Every run, in no order, and with none of them read.
    pub fn all(home: &Home) -> Vec<Self> {
        let names =
            std::fs::read_dir(home.runs()).into_iter().flatten().flatten().map(|entry| entry.file_name());
        names.filter_map(|name| Self::open(home, name.to_str()?).ok()).collect()
    }

    /// The agents that this run started, in no order. They can only be read.
    pub fn agents(&self) -> Vec<Self> {
        let folders = std::fs::read_dir(self.folder.join("agents")).into_iter().flatten().flatten();
        let agent = |folder: PathBuf| {
            let id = format!("{}/{}", self.id, folder.file_name()?.to_str()?);
            journal::exists(&folder).then(|| Self { home: self.home.clone(), id, folder })
        };
        folders.filter_map(|entry| agent(entry.path())).collect()
    }

    /// Whether a process has the run. That lasts a moment longer than the run itself.
    pub fn is_live(&self) -> bool {
        journal::is_live(&self.folder)
    }

    /// The run's name.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// What its journal holds.
    pub fn contents(&self) -> Result<JournalContents> {
        journal::read(&self.folder)
    }

    /// The run at a glance.
    pub fn summary(&self) -> Result<Summary> {
        let (mut summary, state) = self.read_settled()?;
        // A run outlives its checkpoints, which are large and may be deleted. Only `diff` cannot do without them.
        summary.list_changes(&self.home, &state).or_log("to list a run's changed files");
        self.mark_replies(&mut summary);
        Ok(summary)
    }

    /// The run's flags, on top of the configuration files as they are now.
    fn settings(&self, header: RunHeader) -> Settings {
        let workspace = header.origin().to_owned();
        let RunHeader { flags, configured_in, .. } = header;
        // A configuration file that was broken after the run began must not keep anyone from reaching the run.
        let config = Config::load(
            &self.home,
            &configured_in.unwrap_or(workspace),
            flags.clone(),
            &rails::registry(&[], &BTreeMap::new()),
        );
        config.map_or(flags, |config| config.settings)
    }

    /// Cancels the run, and blocks the thread until it has ended. A run that waits for an answer is abandoned.
    pub fn stop(&self) -> Result<()> {
        self.cancel(false)
    }

    /// Like [`stop`](Self::stop), but a flow first merges its finished work, as it does at a limit.
    pub fn stop_and_merge_finished(&self) -> Result<()> {
        self.cancel(true)
    }

    fn cancel(&self, merge_finished: bool) -> Result<()> {
        if !self.is_live() && questions::is_waiting(&self.read()?.1) {
            return self.abandon_if(|_| Ok(()));
        }
        self.expect_live("")?;
        let asked = Instant::now();
        let mut cursor = self.cursor(0)?;
        let mut has_ended = false;
        while !cursor.read(1024)?.is_empty() {}
        while journal::is_live(&self.folder) {
            for (_, record) in cursor.read(usize::MAX)? {
                match record.event {
                    Event::Ended(_) => has_ended = true,
                    // Someone has resumed it since, and that is not to be stopped.
                    Event::Opened { .. } if has_ended => return Ok(()),
                    _ => {}
                }
            }
            if asked.elapsed() > TIME_TO_STOP {
                return Err(Error::failed("the run has not stopped yet; is its process suspended?"));
            }
            // Asked each time, because a run that is just starting throws old requests away.
            if !has_ended {
                Inbox::of(&self.folder).ask_to_stop(merge_finished)?;
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(())
    }

    /// Becomes the journal's writer, and first accounts for the files of a step that a crash cut off.
    pub(crate) fn lock(&self) -> Result<(Journal, JournalContents)> {
        let (journal, mut contents) = Journal::open(&self.folder)?;
        self.finish_cut_off_merge(&journal, &mut contents.records)?;
        if let Some(record) = self.lost_checkpoint(&journal, &contents.records)? {
            journal.copy(record.clone())?;
            contents.records.push(record);
        }
        Ok((journal, contents))
    }

    fn expect_agent(&self, done: &str) -> Result<()> {
        let (id, (summary, state)) = (&self.id, self.read()?);
        match (summary.backlog, state.flow()) {
            (Some(_), _) => Err(Error::refused(format!(
                "the run `{id}` is of a backlog; edit that, or use `bogie answer` or `bogie retry` for a parked item"
            ))),
            (_, Some(_)) => {
                Err(Error::refused(format!("the run `{id}` is of a flow, which cannot be {done}")))
            }
            _ => Ok(()),
        }
    }

    fn expect_live(&self, advice: &str) -> Result<()> {
        let ended = || Error::refused(format!("the run `{}` is not running{advice}", self.id));
        journal::is_live(&self.folder).then_some(()).ok_or_else(ended)
    }

    fn read(&self) -> Result<(Summary, State)> {
        // Asked first, so that a run that ends just now is not taken for one that died.
        let live = journal::is_live(&self.folder);
        let records = journal::read(&self.folder)?.records;
        let mut state = State::default();
        for record in &records {
            state.apply(&record.event);
        }
        let header = RunHeader { id: self.id.clone(), ..RunHeader::of(&records)? };
        Ok((Summary::new(&header, &state, live), state))
    }

    fn read_settled(&self) -> Result<(Summary, State)> {
        let (summary, state) = self.read()?;
        if rewind::is_unsettled(&state) && !self.id.contains('/') && !journal::is_live(&self.folder) {
            return Ok((summary, (*self.lock()?.0.state()).clone()));
        }
        Ok((summary, state))
    }
}
