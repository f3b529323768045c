//! The inputs of one attempt, and its share of the budget.

use std::cell::Cell;
use std::path::{Path, PathBuf};

use bogie_rail::Amount;

use crate::config::RunConfig;
use crate::machine::Machine;
use crate::results::outcome::Outcome;
use crate::suite::{Instance, Suite};

/// A key shorter than this is not redacted: it is a placeholder for a local server, and occurs in ordinary
/// text.
const SHORTEST_KEY: usize = 12;

/// One attempt, and all that it needs.
pub(crate) struct Job<'a> {
    pub arm: &'a str,
    pub machine: &'a Machine,
    pub suite: &'a Suite,
    pub instance: &'a Instance,
    pub config: &'a RunConfig,
    pub repeat: u32,
    /// The folder of the run that the attempt belongs to.
    pub out: &'a Path,
    /// The attempt's own folder.
    pub folder: PathBuf,
    /// The paths that hold answers, which the agent must not read.
    pub answer_paths: &'a [PathBuf],
    /// What the attempt has spent so far.
    pub charged: Cell<Amount>,
    /// The most that the attempt can spend in all. Set only while it runs.
    pub reserved: Cell<Option<Amount>>,
}

impl Job<'_> {
    pub fn secrets(&self) -> Vec<String> {
        [&self.machine.secrets[..], &self.config.keys].concat()
    }

    pub fn redact_keys(&self, text: String) -> String {
        let keys = self.secrets().into_iter().filter_map(|name| std::env::var(name).ok());
        keys.filter(|key| key.trim().len() >= SHORTEST_KEY)
            .fold(text, |text, key| text.replace(key.trim(), "[redacted]"))
    }

    /// The most that the attempt can spend in all. Its limits include what earlier starts have spent.
    pub fn max_charge(&self, outcome: &Outcome) -> Amount {
        let spent = self.charged.get();
        let bogie = self.config.bogie().filter(|_| outcome.ending.is_none());
        let (tokens, cost) = bogie.map(|bogie| (bogie.max_tokens, bogie.max_cost)).unwrap_or_default();
        Amount {
            tokens: spent.tokens.max(tokens.unwrap_or(0)),
            cost: spent.cost.max(cost.unwrap_or_default()),
        }
    }
}
