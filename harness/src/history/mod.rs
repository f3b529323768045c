//! Runs that exist: looking at them, and speaking to them from another process.

mod report;
mod rewind;
mod summary;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use bogie_rail::{Event, Record, State};

use crate::error::{Error, Result};
use crate::home::Home;
use crate::inbox::{Delivery, Inbox};
use crate::journal::{self, Contents, Journal};
pub(crate) use report::REPORT;
pub use rewind::Patch;
pub(crate) use summary::Header;
pub use summary::{Spent, Summary};

const TIME_TO_STOP: Duration = Duration::from_secs(30);

/// A stored run.
#[derive(Debug)]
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
        let names =
            std::fs::read_dir(home.runs()).into_iter().flatten().flatten().map(|entry| entry.file_name());
        let runs = names.filter_map(|name| Self::open(home, name.to_str()?).ok());
        let glance = |run: Self| run.read().map(|(summary, _)| summary).map_err(Error::in_file(&run.folder));
        let mut summaries: Vec<_> = runs.map(glance).collect();
        summaries
            .sort_by_key(|summary| std::cmp::Reverse(summary.as_ref().map(|summary| summary.started).ok()));
        summaries
    }

    /// The run's name.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Its journal's records, and the numbers of the lines that are damaged.
    pub fn records(&self) -> Result<(Vec<Record>, Vec<usize>)> {
        journal::read(&self.folder).map(|contents| (contents.records, contents.damaged))
    }

    /// The run at a glance.
    pub fn summary(&self) -> Result<Summary> {
        let (mut summary, state) = self.read_settled()?;
        summary.list_changes(&self.home, &state)?;
        Ok(summary)
    }

    /// Has the running agent given `message`.
    pub fn tell(&self, message: &str, delivery: Delivery) -> Result<()> {
        if message.trim().is_empty() {
            return Err(Error::refused("the message is empty"));
        }
        self.expect_live(&format!("; use `bogie resume {} MESSAGE`", self.id))?;
        let secrets = crate::secrets::Secrets::from_env(&crate::providers::key_variables());
        Inbox::of(&self.folder).send(&String::from_utf8_lossy(&secrets.redact(message.as_bytes())), delivery)
    }

    /// Cancels the run, and waits until it has ended.
    pub fn stop(&self) -> Result<()> {
        self.expect_live("")?;
        let asked = Instant::now();
        while journal::is_live(&self.folder) {
            if asked.elapsed() > TIME_TO_STOP {
                return Err(Error::failed("the run has not stopped yet; is its process suspended?"));
            }
            // Asked each time, because a run that is just starting throws old requests away.
            Inbox::of(&self.folder).ask_to_stop()?;
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(())
    }

    /// Records the answer to the open question, and returns whether it allows the call.
    /// `words` is `yes`, or `no` and then anything that the model should be told.
    pub fn answer(&self, words: &str) -> Result<bool> {
        let (mut journal, _) = self.lock()?;
        if journal.state().question().is_none() {
            return Err(Error::refused(format!("the run `{}` has no open question", self.id)));
        }
        let lower = words.to_lowercase();
        let parts: Vec<_> =
            lower.split(|c: char| !c.is_alphanumeric()).filter(|part| !part.is_empty()).collect();
        let allow = match parts[..] {
            ["yes" | "y" | "allow" | "approve" | "ok"] => true,
            ["no" | "n" | "deny", ..] => false,
            _ => {
                return Err(Error::refused(
                    "answer `yes`, or `no` and then anything that the agent should know",
                ));
            }
        };
        journal.attach(
            crate::secrets::Secrets::from_env(&crate::providers::key_variables()),
            Box::new(|_, _| ()),
        )?;
        journal.append(Event::Answered { allow, text: words.trim().into() })?;
        Ok(allow)
    }

    /// Becomes the journal's writer, and first accounts for the files of a step that a crash cut off.
    pub(crate) fn lock(&self) -> Result<(Journal, Contents)> {
        let (journal, mut contents) = Journal::open(&self.folder)?;
        if let Some(record) = self.lost_checkpoint(&journal, &contents.records)? {
            journal.copy(record.clone())?;
            contents.records.push(record);
        }
        Ok((journal, contents))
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
        records.iter().for_each(|record| state.apply(&record.event));
        Ok((Summary::new(&Header::of(&records)?, &state, live), state))
    }

    fn read_settled(&self) -> Result<(Summary, State)> {
        let (summary, state) = self.read()?;
        if state.acted() && !journal::is_live(&self.folder) {
            return Ok((summary, (*self.lock()?.0.state()).clone()));
        }
        Ok((summary, state))
    }
}
