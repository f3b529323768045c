//! Tells the model what its last changes broke or fixed, as language servers see it.
//!
//! ```text
//! checkpoints -> edits + dependants -> check (old texts, then new) -> pairing -> ledger -> note
//! ```
//!
//! Each language has a `lane` that takes its files down that road, and `lsp` talks to the servers.

mod answers;
mod check;
mod dependants;
mod edits;
mod lane;
mod languages;
mod launcher;
mod ledger;
mod lsp;
mod note;
mod pairing;
mod settings;
mod tool;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bogie_rail::{Advice, Checkpoint, Rail, RailResult, Tool, View, async_trait};
use futures_util::future::join_all;
use tokio::sync::Mutex;

use super::Site;
use crate::error::Result;
use crate::home::Home;
use crate::workspace::Store;
use lane::{Lane, Progress};
use languages::Language;
use ledger::Ledger;
use lsp::Supply;
use note::{Bulletin, plain};
pub(crate) use settings::DiagnosticsSettings;

/// A ledger for each language that has been checked.
type Memo = BTreeMap<String, Ledger>;

pub(super) struct Diagnostics {
    home: Home,
    site: Arc<Site>,
    wait: Duration,
    lanes: Mutex<Vec<Lane>>,
    tool: Arc<dyn Tool>,
}

impl Diagnostics {
    pub fn new(home: Home, site: Arc<Site>, settings: &DiagnosticsSettings) -> Self {
        let supply = |language| Arc::new(Supply::new(site.clone(), language));
        let supplies: Vec<_> = Language::all(settings).into_iter().map(supply).collect();
        Self {
            wait: settings.wait(),
            lanes: Mutex::new(supplies.iter().cloned().map(Lane::new).collect()),
            tool: Arc::new(tool::Lookup(supplies)),
            home,
            site,
        }
    }

    fn catch_up(&self, lanes: &mut [Lane], checkpoints: &[Checkpoint], memo: &Memo) -> Result<()> {
        if lanes.iter().any(|lane| lane.is_behind(checkpoints)) {
            let (store, blank) = (Store::open(&self.home)?, Ledger::default());
            for lane in lanes {
                let ledger = memo.get(&lane.supply.language.name).unwrap_or(&blank);
                lane.catch_up(&self.home, &store, checkpoints, ledger)?;
            }
        }
        Ok(())
    }
}

/// Adds one lane's progress to the turn's news. Returns what is amiss with its server, if anything is.
fn gather(
    language: &str,
    progress: Progress,
    ledger: &mut Ledger,
    bulletin: &mut Bulletin,
) -> Option<String> {
    match progress {
        Progress::Nothing => None,
        Progress::Late => {
            bulletin.gaps.push(format!("Unknown for your {language} changes: the server is still working."));
            None
        }
        Progress::Failed(cause) => {
            let gap = format!("Unknown for {language} files: their server has failed.");
            bulletin.gaps.extend((!ledger.warned && !ledger.watched().is_empty()).then_some(gap));
            Some(format!("no {language} diagnostics from {cause}"))
        }
        Progress::Done(findings, skipped) => {
            let news = ledger.compare(&findings.before, &findings.after);
            bulletin.problems.extend(news.problems.into_iter().map(|problem| (language.into(), problem)));
            bulletin.fixed.extend(news.fixed);
            bulletin.gaps.extend(
                (skipped > 0).then(|| format!("Unknown for {skipped} more changed {language} files.")),
            );
            let (server, lacks) = findings.server;
            lacks.map(|lacks| format!("{language} diagnostics are limited; {server} says: {lacks}"))
        }
    }
}

#[async_trait]
impl Rail for Diagnostics {
    fn name(&self) -> &str {
        "diagnostics"
    }

    fn tools(&self) -> Vec<Arc<dyn Tool>> {
        vec![self.tool.clone()]
    }

    async fn before_model(&self, agent: &View<'_>) -> RailResult {
        let (mut lanes, remembered) = (self.lanes.lock().await, agent.memo::<Memo>().unwrap_or_default());
        let (mut memo, mut bulletin, mut advice) = (remembered.clone(), Bulletin::default(), Advice::none());
        if let Err(error) = self.catch_up(&mut lanes, agent.state.checkpoints(), &memo) {
            lanes.clear();
            return Ok(
                advice.warn(format!("diagnostics are off, because a checkpoint cannot be read: {error}"))
            );
        }
        let progress = join_all(lanes.iter_mut().map(|lane| lane.progress(self.wait))).await;
        for (lane, progress) in
            lanes.iter().zip(progress).filter(|(_, progress)| !matches!(progress, Progress::Nothing))
        {
            let language = &lane.supply.language.name;
            let ledger = memo.entry(language.clone()).or_default();
            ledger.checked = lane.settled();
            if let Some(trouble) = gather(language, progress, ledger, &mut bulletin)
                && !std::mem::replace(&mut ledger.warned, true)
            {
                advice = advice.warn(plain(&self.site.secrets, &trouble));
            }
        }
        let note = bulletin.write(&self.site.secrets, |language, problem, shown| {
            memo.entry(language.into()).or_default().enter(problem, shown);
        });
        advice = note.into_iter().fold(advice, Advice::note);
        Ok(if memo == remembered { advice } else { advice.remember(serde_json::to_value(memo)?) })
    }
}
