//! Keeps the context within the window and cheap, by the least step that will do: large results go to files,
//! old results become pointers, old turns become a summary, and failing that a digest.

mod carried;
mod circles;
mod old;
mod shelf;
mod strategy;
mod tokens;

use bogie_rail::{
    Advice, Block, Ending, Event, Failure, Message, ModelError, Purpose, Rail, RailResult, Rewrite, State,
    Stop, View, async_trait, clip,
};
use serde::{Deserialize, Serialize};

use super::Site;
use super::progress::replies;
use crate::agent::Meter;
use crate::config::Settings;
use crate::error::Error;
use crate::providers::{self, Facts};
use crate::setup::Setup;
use carried::Summary;
use old::Old;
use shelf::Shelf;
pub use strategy::ContextStrategy;
pub(crate) use tokens::count_tokens;

/// The turns whose results stay whole for as long as there is room.
const RECENT_TURNS: usize = 8;
/// The most of one result, in bytes: a little more than `read` gives.
const RESULT_BYTES: usize = 64 * 1024;
const SUMMARY_TOKENS: u64 = 8_000;
/// A digest can stand in, so a summary is not waited for as long as a turn.
const SUMMARY_RETRIES: usize = 2;
/// An overflow may have had another cause, such as a busy server, so it teaches no less room than this, and only
/// for this many turns.
const LEAST_ROOM: u64 = 6_000;
const OVERFLOW_TURNS: u64 = 100;
/// Cuts after nothing new at which the model is warned, and at which the run ends.
const IDLE_CUTS: (u8, u8) = (2, 4);

pub(crate) struct Context {
    strategy: ContextStrategy,
    /// The turn before which all earlier turns are cut, however few.
    compact_at: Option<u64>,
    window: u64,
    /// What a prompt may take of the window.
    room: u64,
    shelf: Shelf,
    counter: tokens::Counter,
    /// A stack that is only described has none.
    meter: Option<Meter>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Memo {
    carried: carried::Carried,
    circles: circles::Circles,
    overflow: Option<Overflow>,
}

/// What the last overflow showed.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Overflow {
    /// The window that proved too large. With another, the rest no longer holds.
    window: u64,
    room: u64,
    turn: u64,
    /// How many there have been in that turn.
    count: u8,
}

impl Context {
    pub fn new(site: &Site, facts: &Facts, setup: &Setup, meter: Option<&Meter>) -> Self {
        let settings = &setup.config.settings;
        let window = providers::window(facts, settings);
        Self {
            strategy: settings.context_strategy.unwrap_or_default(),
            compact_at: setup.compact_at,
            window,
            room: (window - window / 50)
                .saturating_sub(providers::reply_room(facts, settings))
                .min(window - window / 10),
            shelf: Shelf(site.artifacts.clone()),
            counter: <_>::default(),
            meter: meter.map(|meter| Meter { retries: meter.retries.min(SUMMARY_RETRIES), ..meter.clone() }),
        }
    }

    /// Refuses a message that no cut could make room for. Once in the journal, it would fail every request.
    pub fn expect_to_fit(message: &str, facts: &Facts, settings: &Settings) -> Result<(), Error> {
        let window = providers::window(facts, settings);
        // Counting takes time, and no provider puts many more than 4 bytes in a token.
        let count = |bytes: u64| if bytes / 4 > window { bytes / 4 } else { count_tokens(message) };
        match Some(message.len() as u64)
            .filter(|&bytes| bytes > window)
            .map(count)
            .filter(|&tokens| tokens > window)
        {
            Some(tokens) => Err(Error::refused(format!(
                "the message has about {tokens} tokens, and the model's window {window}; put it in a file for the \
                 agent to read, or give the real window with --context-window"
            ))),
            None => Ok(()),
        }
    }

    fn room(&self, state: &State) -> u64 {
        let overflow = state.memo(self.name()).and_then(|memo| Overflow::deserialize(&memo["overflow"]).ok());
        let holds = |overflow: &Overflow| {
            overflow.window == self.window && state.turns() < overflow.turn + OVERFLOW_TURNS
        };
        overflow.filter(holds).map_or(self.room, |overflow| overflow.room)
    }

    /// Cuts a context that is over `room`, which must leave enough for many more turns.
    async fn make_room(
        &self,
        state: &State,
        memo: &mut Memo,
        room: u64,
        overflowed: bool,
    ) -> RailResult<Option<Advice>> {
        let last_turn = &state.messages()[replies(state.messages()).next().unwrap_or(0)..];
        let old = Old::of(state, usize::from(self.counter.of(last_turn) < room * 3 / 4), room / 12);
        // The rough sizes are scaled to the true one.
        let left = self.counter.size(state).saturating_mul(old.total - old.maskable) / old.total.max(1);
        let enough = if self.strategy.summarises() { room * 2 / 5 } else { room * 3 / 5 };
        if self.strategy.masks()
            && old.maskable > 0
            && left <= enough
            && old.messages.len() < state.messages().len()
        {
            return self.mask(state, &old).map(Some);
        }
        // What people said is never cut, and may be nearly all that there is. A summary takes room of its own.
        if !overflowed && old.maskable + old.rest < old.total / 10 + summary_cap(room) / 2 {
            return Ok(None);
        }
        let mut asked = state.clone();
        if overflowed {
            asked = rewritten(state, self.shelf.mask(old.messages, state.rewrites() + 1)?);
        }
        let summary =
            if self.strategy.summarises() { self.summary(&asked, state, room).await } else { Ok(None) };
        self.replace(state, &old, summary, memo, room).map(Some)
    }

    fn mask(&self, state: &State, old: &Old<'_>) -> RailResult {
        let rewrite = self.shelf.mask(old.messages, state.rewrites() + 1)?;
        // The note also closes the round of tool calls, inside which reasoning may not be left out. It comes
        // first, so that a crash cannot leave a cut without it.
        let note = format!("Old results are now [FILE:LINES] in {}. Go on.", self.shelf.0.display());
        Ok(Advice::none().note(note).rewrite(rewrite))
    }

    /// The model's notes on the context of `asked`. The request extends the last one, so the cache has it.
    async fn summary(&self, asked: &State, state: &State, room: u64) -> Result<Option<Summary>, String> {
        let (Some(meter), cap) = (&self.meter, summary_cap(room)) else { return Ok(None) };
        let reply = match state.consultation(Purpose::Summary) {
            Some(paid_for) => paid_for.clone(),
            None => {
                let question = format!(include_str!("summary.md"), words = cap / 4);
                meter.journal.show(Event::Progress { text: "summarising the earlier turns".into() });
                let reply = meter.consult(asked.clone(), question, Purpose::Summary, cap).await;
                reply.map_err(|ending| ending.reason.unwrap_or_default())?.map_err(|error| error.message)?
            }
        };
        let words = Block::words(&reply.blocks);
        match reply.stop == Stop::Refused
            || words.trim().is_empty()
            || Block::calls(&reply.blocks).next().is_some()
        {
            true => Err("the model wrote none".into()),
            false => Ok(Some(Summary {
                text: clip(words.trim(), cap as usize * 4).into(),
                is_cut: reply.stop == Stop::Cut,
            })),
        }
    }

    fn replace(
        &self,
        state: &State,
        old: &Old<'_>,
        summary: Result<Option<Summary>, String>,
        memo: &mut Memo,
        room: u64,
    ) -> RailResult {
        let advice = match &summary {
            Err(cause) => {
                Advice::none().warn(format!("a digest stands in for a summary of the earlier turns: {cause}"))
            }
            Ok(_) => Advice::none(),
        };
        let archive = self.shelf.archive(old.messages, state.rewrites() + 1)?;
        let digest_bytes = summary_cap(room) as usize;
        let text =
            memo.carried.replace(state, old.messages, summary.unwrap_or_default(), digest_bytes, &archive);
        // First, because a crash between the two must not lose the plan.
        let advice = advice.remember(serde_json::to_value(&memo)?);
        let keep = state.messages().len() - old.messages.len() + 1;
        Ok(advice.note("Your earlier turns were summarised. Go on.").rewrite(Rewrite::Summary { text, keep }))
    }

    /// Cuts the context if it is full, or if that pays.
    async fn tend(&self, agent: &View<'_>, state: &State, room: u64) -> RailResult<Option<(Advice, Memo)>> {
        let memo = || agent.memo::<Memo>().unwrap_or_default();
        // Once that is done there is no reply left, and the hook does not get here.
        if self.compact_at == Some(state.turns()) {
            let (mut memo, summary) = (memo(), self.summary(state, state, room).await);
            let old = Old::of(state, 0, 0).before_last_words();
            return Ok(Some((self.replace(state, &old, summary, &mut memo, room)?, memo)));
        }
        if self.counter.exceeds(state, room) {
            let mut memo = memo();
            return Ok(self.make_room(state, &mut memo, room, false).await?.map(|advice| (advice, memo)));
        }
        let old = Old::of(state, RECENT_TURNS, room / 25);
        if !self.strategy.masks() || !old.masking_pays() {
            return Ok(None);
        }
        let mut memo = memo();
        let advice = match self.strategy.summarises() && old.rest > (room / 6).max(24_000) {
            true => self.replace(state, &old, self.summary(state, state, room).await, &mut memo, room)?,
            false => self.mask(state, &old)?,
        };
        Ok(Some((advice, memo)))
    }
}

#[async_trait]
impl Rail for Context {
    fn name(&self) -> &str {
        "context"
    }

    async fn before_model(&self, agent: &View<'_>) -> RailResult {
        let (mut state, room) = (agent.state.clone(), self.room(&agent.state));
        let Some(last_reply) = replies(state.messages()).next() else { return Ok(Advice::none()) };
        let mut advice = Advice::none();
        if let Some(rewrite) =
            self.shelf.offload(&state.messages()[last_reply..], RESULT_BYTES.min(room as usize / 2))?
        {
            state = rewritten(&state, rewrite.clone()).into();
            advice = advice.rewrite(rewrite);
        }
        let Some((cut, mut memo)) = self.tend(agent, &state, room).await? else { return Ok(advice) };
        let (advice, idle) = (advice.then(cut), memo.circles.cut(&state));
        let cause = format!("the context was cut {idle} times in a row with nothing new done in between");
        let advice = if idle >= IDLE_CUTS.1 {
            memo.circles = <_>::default();
            advice.end(Ending::blocked(format!("no progress: {cause}; the task may need a larger window")))
        } else if idle == IDLE_CUTS.0 {
            advice.note(format!(
                "Warning: no progress, as {cause}. Read less at once, and act on what you have read."
            ))
        } else {
            advice
        };
        Ok(advice.remember(serde_json::to_value(memo)?))
    }

    async fn on_model_error(&self, agent: &View<'_>, error: &ModelError) -> RailResult {
        let (state, mut memo) = (&agent.state, agent.memo::<Memo>().unwrap_or_default());
        let count = memo
            .overflow
            .filter(|last| (last.window, last.turn) == (self.window, state.turns()))
            .map_or(0, |last| last.count)
            + 1;
        if error.kind != Failure::Overflow {
            return Ok(Advice::none());
        }
        let size = self.counter.size(state);
        let is_hopeless = count > 2 || replies(state.messages()).next().is_none();
        let said: Vec<_> = state
            .messages()
            .iter()
            .filter(|message| matches!(***message, Message::User(_)))
            .cloned()
            .collect();
        // No other cut touches what people said, so a run with too much of it could never go on.
        if (is_hopeless || self.counter.of(&said) > size * 3 / 4)
            && let Some(rewrite) =
                self.shelf.offload_user_messages(&said, size.min(self.room) as usize / 2)?
        {
            let warning = "the provider refused a prompt as too long, so the longest of your messages are now \
                           files for the agent to read";
            return Ok(Advice::none().warn(warning).note("Go on.").rewrite(rewrite));
        }
        if is_hopeless {
            return Ok(Advice::none());
        }
        let room = (size - size / 4).max(LEAST_ROOM).min(self.room(state));
        memo.overflow = Some(Overflow { window: self.window, room, turn: state.turns(), count });
        let cut = match count {
            1 => self.make_room(state, &mut memo, room.min(size - size / 4), true).await?.unwrap_or_default(),
            _ => self.replace(state, &Old::of(state, 0, 0), Ok(None), &mut memo, room.min(size))?,
        };
        let warning = format!(
            "the provider refused a prompt of about {size} tokens as too long, so the context is cut and kept under \
             {room}; give the model's real window with --context-window"
        );
        Ok(Advice::none().warn(warning).then(cut).remember(serde_json::to_value(memo)?))
    }
}

fn summary_cap(room: u64) -> u64 {
    SUMMARY_TOKENS.min(room / 6)
}

fn rewritten(state: &State, rewrite: Rewrite) -> State {
    let mut state = state.clone();
    state.apply(&Event::Rewritten { rail: String::new(), rewrite });
    state
}
