//! Keeps what is folded from a run's journal beside it, so that a list of runs need not read the journals.
//!
//! A journal only grows, so such a file holds for as long as the journal has the same length. It can be deleted.

use bogie_rail::{Ending, Usd};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{History, Summary};
use crate::error::{Error, LogFailure, Result};

/// Raise this when the same journal would fold into something else.
const VERSION: u32 = 1;
const LISTING: &str = "summary.json";

#[derive(Serialize, Deserialize)]
struct Folded<T> {
    version: u32,
    journal_bytes: u64,
    value: T,
}

/// A summary, with the fields that its JSON leaves out.
#[derive(Serialize, Deserialize)]
struct Listing {
    summary: Summary,
    ending: Option<Ending>,
    own_report: Option<String>,
    unconfirmed_cost: Usd,
}

impl From<Summary> for Listing {
    fn from(mut summary: Summary) -> Self {
        let (ending, own_report) = (summary.ending.take(), summary.own_report.take());
        Self { unconfirmed_cost: summary.usage.unconfirmed_cost, summary, ending, own_report }
    }
}

impl History {
    /// The run at a glance, without its changed files.
    pub fn glance(&self) -> Result<Summary> {
        let listing = self.folded(LISTING, || Ok(Listing::from(self.read()?.0)))?;
        let Listing { mut summary, ending, own_report, unconfirmed_cost } = listing;
        summary.id.clone_from(&self.id);
        summary.result = ending.as_ref().and_then(|ending| ending.result.clone());
        summary.ending = ending;
        summary.own_report = own_report;
        summary.usage.unconfirmed_cost = unconfirmed_cost;
        self.mark_replies(&mut summary);
        Ok(summary)
    }

    /// Stores the summary of a run that this process has just ended.
    pub(crate) fn keep_listing(&self, summary: &Summary) -> Result<()> {
        self.keep(LISTING, self.metadata()?.len(), &Listing::from(summary.clone()))
    }

    /// What `fold` gives, from the file `name` if that still holds.
    pub(super) fn folded<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        fold: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let bytes = self.metadata()?.len();
        let kept =
            std::fs::read(self.folder.join(name)).ok().and_then(|json| serde_json::from_slice(&json).ok());
        if let Some(Folded { version: VERSION, journal_bytes, value }) = kept
            && journal_bytes == bytes
        {
            return Ok(value);
        }
        // A process that dies adds no record, so what is true of a live run would not be seen to have changed.
        let was_live = self.is_live();
        let value = fold()?;
        if !was_live && !self.is_live() {
            self.keep(name, bytes, &value).or_log("to keep what was folded from a journal");
        }
        Ok(value)
    }

    fn keep(&self, name: &str, journal_bytes: u64, value: &impl Serialize) -> Result<()> {
        let json =
            serde_json::to_vec(&Folded { version: VERSION, journal_bytes, value }).map_err(Error::failed)?;
        // A reader that meets half of the file takes it for missing.
        std::fs::write(self.folder.join(name), json).map_err(Error::at(&self.folder))
    }
}
