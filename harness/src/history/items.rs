//! The items of a run that works off a backlog: what is said of them, and people's replies to them.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use bogie_rail::{AttemptId, Event, Evidence, Finding, FlowEvent, Item, ItemStatus, Spend, State, clip};
use serde::{Deserialize, Serialize};

use super::{History, Patch, Spent, Summary};
use crate::error::{Error, Result};
use crate::journal::inbox::{Inbox, ItemMessage};
use crate::providers::without_keys;
use crate::repository::from_top;
use crate::workspace::{self, Store};

const ANSWER_BYTES: usize = 64 << 10;
const TIME_TO_TAKE: Duration = Duration::from_secs(30);

/// What has become of the replies to a run's items.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplyStatus {
    /// The run's process has taken them up.
    Taken,
    /// A process has the run, and has yet to look at them.
    Queued,
    /// No process has the run.
    NeedsResume,
}

/// One item of a backlog, as a run's summary has it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ItemSummary {
    /// Its place among the run's items, from 1. It never changes.
    pub number: usize,
    /// Where it stands.
    #[serde(flatten)]
    pub item: Item,
    /// What its checks show about its change.
    pub finding: Option<Finding>,
    /// What its agents have spent.
    pub usage: Spent,
    /// Changes whenever the item does.
    pub revision: u64,
}

impl ItemSummary {
    pub(super) fn all(state: &State, is_live: bool) -> Vec<Self> {
        let mut spends = HashMap::<String, Spend>::new();
        for step in state.children().filter(|_| !state.items().is_empty()) {
            if let Some(attempt) = AttemptId::of_step(step) {
                let sum = spends.entry(attempt.hash().into()).or_default();
                *sum = sum.and(&state.delegated(step));
            }
        }
        let mut items = Vec::new();
        for (index, recorded) in state.items().iter().enumerate() {
            let mut item = Item::clone(&recorded.item);
            item.state.take();
            if item.status == ItemStatus::Running && !is_live {
                item.status = ItemStatus::Pending;
                item.reason = Some("it was cut off, and goes on where it stopped".into());
            }
            let spend = spends.remove(&AttemptId::hash_of(&item.key));
            if item.status != ItemStatus::Dropped || spend.is_some() {
                let (finding, usage) = (item.finding(), spend.unwrap_or_default().into());
                items.push(Self { number: index + 1, item, finding, usage, revision: recorded.revision });
            }
        }
        items
    }

    /// Why a person must look at the item, if one must.
    pub fn needs_person(&self) -> Option<&str> {
        match self.item.status {
            ItemStatus::Parked => Some(self.item.reason.as_deref().unwrap_or("it is parked")),
            _ => self.item.warning.as_deref(),
        }
    }

    /// Its finding, or for a complete item that has none, what that rests on.
    pub fn basis(&self) -> Option<&'static str> {
        let other = if self.item.evidence == Evidence::Judge { "judged" } else { "model's word" };
        self.finding
            .map(Finding::name)
            .or((self.item.status == ItemStatus::Complete && self.item.evidence != Evidence::Check)
                .then_some(other))
    }

    /// The branch and the pull request with its work, in words.
    pub fn place(&self) -> String {
        let places = self.item.branch.iter().chain(&self.item.pull_request);
        places.map(String::as_str).collect::<Vec<_>>().join(", ")
    }
}

impl History {
    /// Says of each parked item in `run` that has a reply which no process has taken yet that it has one.
    pub(super) fn mark_replies(&self, run: &mut Summary) {
        if !run.items.iter().any(|each| each.item.status == ItemStatus::Parked) {
            return;
        }
        for (_, message) in Inbox::of(&self.folder).item_messages() {
            let is_its =
                |each: &&mut ItemSummary| each.item.key == message.key && each.revision == message.revision;
            if let Some(each) = run.items.iter_mut().find(is_its) {
                each.item.reason =
                    Some(format!("it has your reply, and goes on with `bogie resume {}`", self.id));
            }
        }
    }

    /// The item with this number or title, or else the only one that has `name` in its title.
    pub fn item(&self, name: &str) -> Result<ItemSummary> {
        let (items, words) = (self.glance()?.items, name.trim().to_lowercase());
        let is_named = |each: &&ItemSummary| {
            each.number.to_string() == words
                || each.item.key == words
                || each.item.title.to_lowercase() == words
        };
        let is_number = words.parse::<usize>().is_ok();
        let similar = Vec::from_iter(
            items.iter().filter(|each| !is_number && each.item.title.to_lowercase().contains(&words)),
        );
        match (items.iter().find(is_named), &similar[..]) {
            (Some(only), _) | (None, &[only]) => Ok(only.clone()),
            (None, []) => {
                Err(Error::refused(format!("the run `{}` has no item `{}`", self.id, clip(name, 200))))
            }
            (None, many) => {
                let names =
                    many.iter().take(20).map(|each| format!("\n  {} {}", each.number, each.item.title));
                Err(Error::refused(format!("name one of these by its number:{}", String::from_iter(names))))
            }
        }
    }

    /// Answers a parked item, or without `text` has it tried again. A process that has the run takes that up at once,
    /// and otherwise the next one does.
    pub fn reply_to_item(&self, parked: &ItemSummary, text: Option<&str>) -> Result<()> {
        let (ItemSummary { number, item, revision, .. }, text) = (parked, text.map(str::trim));
        if item.status != ItemStatus::Parked {
            return Err(Error::refused(format!("item {number} is {}, and not parked", item.status.name())));
        }
        if text.is_some_and(|text| text.is_empty() || text.len() > ANSWER_BYTES) {
            return Err(Error::refused(format!(
                "an answer must not be empty or over {} KiB",
                ANSWER_BYTES >> 10
            )));
        }
        if let Some((question, text)) = item.question.as_ref().zip(text) {
            bogie_swarm_flow::read_answer(&question.inquiry, text).map_err(Error::Refused)?;
        }
        let message =
            ItemMessage { key: item.key.clone(), revision: *revision, text: text.map(without_keys) };
        Inbox::of(&self.folder).send_to_item(&message)
    }

    /// Blocks the thread until the run's process has taken every reply, for half a minute at the most.
    pub fn wait_for_replies(&self) -> ReplyStatus {
        let (inbox, began) = (Inbox::of(&self.folder), Instant::now());
        while self.is_live() {
            if inbox.item_messages().is_empty() {
                return ReplyStatus::Taken;
            } else if began.elapsed() > TIME_TO_TAKE {
                return ReplyStatus::Queued;
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        ReplyStatus::NeedsResume
    }

    /// The change that an item made. Until that is committed, it is what the item's last agent has changed so far.
    pub fn item_diff(&self, item: &ItemSummary) -> Result<Patch> {
        let missing = || Error::refused(format!("item {} has no change yet", item.number));
        let Some(change) = &item.item.change else {
            let hash = AttemptId::hash_of(&item.item.key);
            let started = self.contents()?.records.into_iter().filter_map(|record| match record.event {
                Event::Flow(FlowEvent::Started { step, .. }) => Some(step),
                _ => None,
            });
            let steps =
                started.rev().filter(|step| AttemptId::of_step(step).is_some_and(|its| its.hash() == hash));
            let mut agents = steps.filter_map(|step| self.agent(&step).ok());
            let patch = agents.next().ok_or_else(missing)?.diff()?;
            return if patch.bytes.is_empty() { Err(missing()) } else { Ok(patch) };
        };
        let origin = self.glance()?.origin;
        let (bytes, omitted) =
            workspace::patch_between(&Store::open(&self.home)?, from_top(&origin), &change.from, &change.to)?;
        Ok(Patch { bytes, omitted, ignored: Vec::new(), git: Vec::new() })
    }
}
