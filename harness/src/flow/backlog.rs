//! Gives a flow the run's backlog and people's replies, as they change.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use bogie_rail::{Ending, Event, Evidence, ItemStatus, State, short_hash};
use bogie_swarm_flow::{Backlog, BacklogOptions, ItemReply, NewItem};
use tokio::sync::Mutex;

use crate::backlog::{BacklogReader, Listing};
use crate::config::Settings;
use crate::error::{LogFailure, Result, blocking};
use crate::journal::Journal;
use crate::journal::inbox::Inbox;

const POLL: Duration = Duration::from_millis(200);
/// The source is looked at on every this many polls. It is read once it has stayed the same from one look to the next,
/// so that a file which is half saved starts no work.
const POLLS_PER_LOOK: u32 = 5;

/// The backlog of a run, which has been found to be sound.
pub(crate) struct RunBacklog {
    pub reader: BacklogReader,
    pub options: BacklogOptions,
    /// The user's commit that this process starts from.
    pub base: String,
    /// The same, or the tip of --into if that exists.
    pub start: String,
    /// The user's branch that has that commit, if there is one.
    pub branch: Option<String>,
    /// Under `--pr`, the remote to push to.
    pub remote: Option<String>,
    /// Names the run in the logs of its branches.
    pub owner: String,
    pub latest: Mutex<LatestListing>,
}

/// The last listing that could be read.
#[derive(Default)]
pub(crate) struct LatestListing {
    listing: Listing,
    version: String,
    /// The source's stamp at the last reading.
    stamp: String,
    /// Why that reading failed, if it did.
    problem: Option<String>,
}

impl LatestListing {
    pub fn new(listing: Listing) -> Self {
        let version = short_hash(format!("{:?}", listing.items));
        Self { listing, version, ..Self::default() }
    }
}

/// The keys of the items that are complete.
pub(crate) fn complete_keys(state: &State) -> HashSet<String> {
    let items = state.items().iter().map(|recorded| &recorded.item);
    items.filter(|item| item.status == ItemStatus::Complete).map(|item| item.key.clone()).collect()
}

pub(crate) fn backlog_options(settings: &Settings) -> BacklogOptions {
    let (work, mut options) = (&settings.work, BacklogOptions::default());
    options.jobs = work.jobs.map_or(4, Into::into);
    options.batch = work.batch.map_or(8, Into::into);
    options.audits = work.audits.unwrap_or(2);
    options.flow.clone_from(&work.flow);
    options.into.clone_from(&work.into);
    options.item_cost = work.item_cost;
    options.pr = work.pr == Some(true);
    options.plan_only = work.plan_only == Some(true);
    options.checks.clone_from(&settings.check);
    options.goal.clone_from(&settings.goal);
    options
}

impl RunBacklog {
    /// The backlog as it is now, or with `since` as soon as it has another version.
    pub(super) async fn next(
        &self,
        journal: &Journal,
        inbox: &Inbox,
        since: Option<&str>,
    ) -> Result<Backlog> {
        let mut seen = String::new();
        for poll in 0.. {
            if since.is_none() || poll % POLLS_PER_LOOK == 0 {
                let reader = self.reader.clone();
                let stamp = blocking(move || Ok(reader.stamp())).await?;
                if since.is_none() || (stamp == seen && stamp != self.latest.lock().await.stamp) {
                    self.read_again(journal, stamp.clone()).await?;
                }
                seen = stamp;
            }
            let latest = self.latest.lock().await;
            let replies = replies(&journal.state(), inbox);
            let version = short_hash(format!("{}{replies:?}", latest.version));
            if since != Some(&version) {
                let mut backlog = Backlog::default();
                backlog.version = version;
                backlog.items.clone_from(&latest.listing.items);
                backlog.replies = replies;
                backlog.spec.clone_from(&latest.listing.spec);
                backlog.spec_version = backlog.spec.as_ref().map(short_hash);
                backlog.exists = latest.listing.exists;
                backlog.options = self.options.clone();
                return Ok(backlog);
            }
            drop(latest);
            tokio::time::sleep(POLL).await;
        }
        std::future::pending().await
    }

    /// Reads the source. If that fails, the run goes on with the items that it has.
    async fn read_again(&self, journal: &Journal, stamp: String) -> Result<()> {
        let mut latest = self.latest.lock().await;
        match self.reader.read(complete_keys(&journal.state())).await {
            Ok(listing) => *latest = LatestListing::new(listing),
            Err(error) if latest.problem != Some(error.to_string()) => {
                journal.append(Event::Warning {
                    text: format!("the backlog stays as it was last read: {error}"),
                })?;
                latest.problem = Some(error.to_string());
            }
            Err(_) => {}
        }
        latest.stamp = stamp;
        Ok(())
    }

    pub(super) async fn add(&self, journal: &Journal, items: &[NewItem]) -> Result<()> {
        let (reader, complete) = (self.reader.clone(), complete_keys(&journal.state()));
        let items = items.to_vec();
        blocking(move || reader.add(&items, &complete)).await
    }

    /// How a run ends whose flow has returned `text`. Its checks were each item's, so its evidence is theirs too.
    pub(super) async fn ending(&self, state: Arc<State>, text: &str) -> Ending {
        let items = state.items().iter().map(|recorded| &recorded.item);
        let items = Vec::from_iter(items.filter(|item| item.status != ItemStatus::Dropped));
        let count = |status| items.iter().filter(|item| item.status == status).count();
        let (complete, parked) = (count(ItemStatus::Complete), count(ItemStatus::Parked));
        let problem =
            self.latest.lock().await.problem.clone().filter(|_| self.reader.source.items_path().is_some());
        if complete < items.len() {
            let verb = if parked == 1 { "needs" } else { "need" };
            return Ending::blocked(format!(
                "{complete} of {} items are complete, and {parked} {verb} you",
                items.len()
            ));
        } else if let Some(problem) = problem {
            return Ending::blocked(format!(
                "the backlog can no longer be read, so it may have more items: {problem}"
            ));
        } else if let Some(warning) = items.iter().find_map(|item| item.warning.as_deref()) {
            let warning = warning.lines().next().unwrap_or_default();
            return Ending::blocked(format!("every item is complete, but for at least one, {warning}"));
        }
        let weakest = [Evidence::None, Evidence::Judge, Evidence::Check]
            .into_iter()
            .find(|evidence| items.iter().any(|item| item.evidence == *evidence));
        Ending::proven(text, weakest.unwrap_or_default())
    }
}

/// The replies to items that are still as the person saw them. All others have been taken, or have come too late.
fn replies(state: &State, inbox: &Inbox) -> Vec<ItemReply> {
    let mut replies = Vec::new();
    for (name, message) in inbox.item_messages() {
        let is_current = state
            .items()
            .iter()
            .any(|recorded| recorded.item.key == message.key && recorded.revision == message.revision);
        if is_current {
            replies.push(ItemReply { key: message.key, text: message.text });
        } else {
            inbox.remove(&name).or_log("to remove a reply that has been taken");
        }
    }
    replies
}
