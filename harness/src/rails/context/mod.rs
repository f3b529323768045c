//! Keeps the context within the window and cheap, by the least step that will do: large results go to files,
//! old results become pointers, old turns become a summary, and failing that a digest.

mod artifacts;
mod carry_over;
mod loop_detector;
mod old_turns;
mod options;
mod tokens;

use std::sync::{Arc, OnceLock};

use bogie_rail::transcript::replies;
use bogie_rail::{
    Advice, AgentKind, Block, Consultation, Ending, Event, Message, ModelCaller, ModelError, ModelErrorKind,
    ModelLimits, Progress, Purpose, Rail, RailContext, RailFactory, RailInfo, RailResult, Rewrite, Stack,
    State, Stop, View, async_trait, clip, fill,
};
use serde::{Deserialize, Serialize};

use crate::config::ContextStrategy;
use artifacts::ArtifactStore;
use carry_over::{CarryOver, Summary};
use loop_detector::LoopDetector;
use old_turns::OldTurns;
use options::Options;
use tokens::TokenCounter;

const NAME: &str = "context";
/// An overflow may have had another cause, such as a busy server. So it never lowers the room below this many tokens,
/// and lowers it only for `OVERFLOW_TURNS`.
const LEAST_ROOM: u64 = 6_000;
const OVERFLOW_TURNS: u64 = 100;
/// What a write to the cache is taken to cost, in reads, if the model's price does not tell.
const USUAL_COST_RATIO: u64 = 12;
/// A request is not taken to be too large unless cutting its turns would save this many tokens.
const LEAST_SAVING: u64 = 500;

pub(super) fn factory() -> Arc<dyn RailFactory> {
    RailInfo::new(NAME, "Keeps the context within the model's window, and cheap.")
        .when(|agent| agent.kind != AgentKind::Flow)
        .factory(Context::new)
}

struct Context {
    options: Options,
    strategy: ContextStrategy,
    /// The turn before which all earlier turns are cut, however few.
    compact_at: Option<u64>,
    window: u64,
    /// The tokens of the window that a prompt may take.
    room: u64,
    /// What writing a token to the cache costs, in reads of it.
    cost_ratio: u64,
    artifacts: ArtifactStore,
    counter: TokenCounter,
    summariser: Arc<dyn ModelCaller>,
    progress: Arc<dyn Progress>,
    is_child: bool,
    /// The turns so far and the user's message, if the user has just resumed the run with one.
    resumed_with: OnceLock<(u64, Arc<Message>)>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Memo {
    #[serde(rename = "carried")]
    carry_over: CarryOver,
    #[serde(rename = "circles")]
    loops: LoopDetector,
    overflow: Option<Overflow>,
}

/// The part of a [`Memo`] that is read on each turn.
#[derive(Default, Deserialize)]
#[serde(default)]
struct MemoHead {
    overflow: Option<Overflow>,
}

/// What was learnt when the provider last refused a prompt as too long.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Overflow {
    /// The window that proved too large. If the user sets another, this record no longer holds.
    window: u64,
    /// The room to keep to since.
    room: u64,
    turn: u64,
    /// How many overflows there have been in that turn.
    count: u8,
}

/// The context that is to be compacted, and the size to bring it under.
struct CompactionTarget<'a> {
    stack: &'a Stack,
    state: &'a State,
    /// The tokens that the next prompt may take.
    room: u64,
}

impl Context {
    fn new(options: Options, context: &RailContext) -> RailResult<Self> {
        let ModelLimits { window, reply_tokens, price, .. } = context.agent.model;
        let cost_ratio = options.mask_cost_ratio.or_else(|| price?.cache_miss_in_reads());
        let summariser = context.model.with_model(&options.summary_model);
        Ok(Self {
            strategy: context.agent.setting("context_strategy")?,
            compact_at: context.agent.compact_at,
            window,
            room: room_in(window, reply_tokens),
            cost_ratio: cost_ratio.unwrap_or(USUAL_COST_RATIO),
            artifacts: ArtifactStore(context.environment.clone()),
            counter: TokenCounter::default(),
            summariser: summariser.map_err(|error| format!("[rails.context] summary_model: {error}"))?,
            progress: context.progress.clone(),
            is_child: context.agent.is_child,
            resumed_with: OnceLock::new(),
            options,
        })
    }

    /// The tokens that the next prompt may take. That is less for a while after an overflow, and if the real window is
    /// smaller than the configured one.
    fn room(&self, agent: &View<'_>) -> u64 {
        let holds = |overflow: &Overflow| {
            overflow.window == self.window && agent.state.turns() < overflow.turn + OVERFLOW_TURNS
        };
        let overflow = agent.memo::<MemoHead>().and_then(|memo| memo.overflow).filter(holds);
        let in_real_window =
            agent.state.window().map_or(u64::MAX, |window| room_in(window, (window / 4).min(16_384)));
        overflow.map_or(self.room, |overflow| overflow.room).min(in_real_window)
    }

    fn summary_cap(&self, room: u64) -> u64 {
        self.options.summary_tokens.min(room / 6)
    }

    /// Cuts the context if the user asked for that, if it is full, or if masking pays.
    async fn compact_if_needed(
        &self,
        agent: &View<'_>,
        target: &CompactionTarget<'_>,
    ) -> RailResult<Option<(Advice, Memo)>> {
        let CompactionTarget { state, room, .. } = *target;
        let read_memo = || agent.memo::<Memo>().unwrap_or_default();
        // This happens once: afterwards the context has no reply, and `before_model` returns early.
        if self.compact_at == Some(state.turns()) {
            let mut memo = read_memo();
            let summary = self.summarise(target, state).await.map(Some);
            let old = OldTurns::of(target, 0, 0, &self.options).before_last_user_message();
            return Ok(Some((self.replace(target, &old, summary, &mut memo).await?, memo)));
        }
        if self.counter.exceeds(state, room).await? {
            let mut memo = read_memo();
            return Ok(self.make_room(target, &mut memo, false).await?.map(|advice| (advice, memo)));
        }
        let old = OldTurns::of(target, self.options.recent_turns, room / 25, &self.options);
        if !self.strategy.masks() || !old.masking_pays(&self.options, self.cost_ratio) {
            return Ok(None);
        }
        let mut memo = read_memo();
        let advice =
            if self.strategy.summarises() && old.rest > (room / 6).max(self.options.summary_min_tokens) {
                let summary = self.summarise(target, state).await.map(Some);
                self.replace(target, &old, summary, &mut memo).await?
            } else {
                self.mask(state, &old).await?
            };
        Ok(Some((advice, memo)))
    }

    /// Cuts a context that is over its room, by enough for many more turns.
    async fn make_room(
        &self,
        target: &CompactionTarget<'_>,
        memo: &mut Memo,
        overflowed: bool,
    ) -> RailResult<Option<Advice>> {
        let CompactionTarget { state, room, .. } = *target;
        let last_turn = &state.messages()[replies(state.messages()).next().unwrap_or(0)..];
        let keeps_last_turn = self.counter.of(last_turn).await? < room * 3 / 4;
        let old = OldTurns::of(target, usize::from(keeps_last_turn), room / 12, &self.options);
        // The rough sizes are scaled to the true one.
        let size = self.counter.size(state).await?;
        let size_if_masked = size.saturating_mul(old.total - old.maskable) / old.total.max(1);
        let target_size = room * self.options.mask_target_percent / 100;
        let enough = if self.strategy.summarises() { target_size } else { target_size * 3 / 2 };
        if self.strategy.masks()
            && old.maskable > 0
            && size_if_masked <= enough
            && old.messages.len() < state.messages().len()
        {
            return self.mask(state, &old).await.map(Some);
        }
        // The user's messages are never cut, and may be nearly all that there is. A summary takes room of its own.
        if !overflowed && old.maskable + old.rest < old.total / 10 + self.summary_cap(room) / 2 {
            return Ok(None);
        }
        // A context that overflowed would overflow the request for its summary too, unless it is masked first.
        let to_summarise = match overflowed {
            true => rewritten(state, self.masking(state, &old).await?),
            false => state.clone(),
        };
        let summary = match self.strategy.summarises() {
            true => self.summarise(target, &to_summarise).await.map(Some),
            false => Ok(None),
        };
        self.replace(target, &old, summary, memo).await.map(Some)
    }

    async fn masking(&self, state: &State, old: &OldTurns<'_>) -> RailResult<Rewrite> {
        Ok(self.artifacts.mask(old, state.rewrites() + 1, self.options.mask_min_bytes).await?)
    }

    async fn mask(&self, state: &State, old: &OldTurns<'_>) -> RailResult {
        let rewrite = self.masking(state, old).await?;
        // The note also closes the round of tool calls, inside which reasoning may not be left out. It comes
        // first, so that a crash cannot leave a cut without it.
        let note =
            format!("Old results are now [FILE:LINES] in {}. Go on.", self.artifacts.folder().display());
        Ok(Advice::none().note(note).rewrite(rewrite))
    }

    /// Asks for a summary of `context`.
    async fn summarise(&self, target: &CompactionTarget<'_>, context: &State) -> RailResult<Summary> {
        let cap = self.summary_cap(target.room);
        self.progress.show("summarising the earlier turns");
        let question = fill(&self.options.summary_prompt, &[("words", &(cap / 4).to_string())]);
        let mut consultation = Consultation::new(question).after(context).purpose(Purpose::Summary);
        // The agent could not go on anyway while its own model is down, and a digest is the poorer record.
        consultation.waits = self.options.summary_model.is_empty();
        let reply = self.summariser.ask(consultation.max_tokens(cap)).await?;
        let words = Block::words(&reply.blocks);
        if reply.stop == Stop::Refused
            || words.trim().is_empty()
            || Block::calls(&reply.blocks).next().is_some()
        {
            return Err("the model wrote none".into());
        }
        Ok(Summary { text: clip(words.trim(), cap as usize * 4).into(), is_cut: reply.stop == Stop::Cut })
    }

    /// Replaces the `old` turns with the summary, or with a digest if there is none.
    async fn replace(
        &self,
        target: &CompactionTarget<'_>,
        old: &OldTurns<'_>,
        summary: RailResult<Option<Summary>>,
        memo: &mut Memo,
    ) -> RailResult {
        let CompactionTarget { stack, state, room } = *target;
        let mut advice = Advice::none();
        if let Err(cause) = &summary {
            // The cut can wait until the provider is back, and must not be a way around its policy.
            let is_outage = |error: &ModelError| {
                error.is_providers_failure()
                    && !error.is_internal_error()
                    && self.options.summary_model.is_empty()
            };
            if let Some(error) = cause.downcast_ref::<ModelError>()
                && (is_outage(error) || error.kind == ModelErrorKind::Policy)
            {
                return Err(error.clone().into());
            }
            advice = advice.warn(format!("a digest stands in for a summary of the earlier turns: {cause}"));
        }
        let archive = self.artifacts.archive(old.messages, state.rewrites() + 1).await?;
        let digest_bytes = self.summary_cap(room) as usize;
        memo.carry_over.keep_instructions(old.pinned.values().copied(), room as usize);
        let text = memo.carry_over.replace(
            stack,
            state,
            old.messages,
            summary.unwrap_or_default(),
            digest_bytes,
            &archive,
        );
        // The memo is stored before the rewrite, because a crash between the two must not lose the plan.
        let advice = advice.remember(serde_json::to_value(&memo)?);
        let keep = state.messages().len() - old.messages.len() + 1;
        Ok(advice.note("Your earlier turns were summarised. Go on.").rewrite(Rewrite::Summary { text, keep }))
    }
}

#[async_trait]
impl Rail for Context {
    fn name(&self) -> &str {
        NAME
    }

    async fn before_run(&self, agent: &View<'_>) -> RailResult {
        let (turns, messages) = (agent.state.turns(), agent.state.messages());
        let since_last_reply = &messages[replies(messages).next().unwrap_or(messages.len())..];
        let message = since_last_reply.iter().rfind(|message| matches!(***message, Message::User(_)));
        if let Some(message) = message.filter(|_| !self.is_child) {
            self.resumed_with.get_or_init(|| (turns, message.clone()));
        }
        Ok(Advice::none())
    }

    async fn before_model(&self, agent: &View<'_>) -> RailResult {
        let mut state = agent.state.clone();
        let room = self.room(agent);
        let Some(last_reply) = replies(state.messages()).next() else { return Ok(Advice::none()) };
        let mut advice = Advice::none();
        let result_bytes = self.options.result_bytes.min(room as usize / 2);
        if let Some(rewrite) = self.artifacts.offload(&state.messages()[last_reply..], result_bytes).await? {
            state = rewritten(&state, rewrite.clone()).into();
            advice = advice.rewrite(rewrite);
        }
        let target = CompactionTarget { stack: agent.stack, state: &state, room };
        let Some((compaction, mut memo)) = self.compact_if_needed(agent, &target).await? else {
            return Ok(advice);
        };
        advice = advice.then(compaction);

        let idle_cuts = memo.loops.cut(&state);
        let cause =
            format!("the context was cut {idle_cuts} times in a row with nothing new done in between");
        if idle_cuts >= self.options.stop_idle_cuts {
            memo.loops = LoopDetector::default();
            advice = advice
                .end(Ending::blocked(format!("no progress: {cause}; the task may need a larger window")));
        } else if idle_cuts == self.options.warn_idle_cuts {
            advice = advice.note(format!(
                "Warning: no progress, as {cause}. Read less at once, and act on what you have read."
            ));
        }
        Ok(advice.remember(serde_json::to_value(memo)?))
    }

    /// A refusal in words that Bogie does not know may be about the request's size. These cuts need no summary, since
    /// nothing should be paid for on a guess.
    async fn repairs(&self, agent: &View<'_>, error: &ModelError) -> RailResult<Vec<Advice>> {
        let state = &*agent.state;
        if error.kind != ModelErrorKind::Rejected || !matches!(error.status, Some(400 | 422 | 500)) {
            return Ok(Vec::new());
        }
        let size = tokens::rough_size(state);
        let target = CompactionTarget { stack: agent.stack, state, room: size - size / 4 };
        let room = target.room.max(LEAST_ROOM).min(self.room(agent));
        let cause = clip(&error.message, 200);
        let warning = format!(
            "the provider refused a prompt of about {size} tokens and took a smaller one, so the context is cut and kept \
             under {room}; give the model's real window with --context-window. It said: {cause}"
        );
        let mut repairs = Vec::new();
        let mut saved = 0;
        for (kept_turns, may_mask) in [(1, self.strategy.masks()), (0, self.strategy.masks()), (0, false)] {
            let old = OldTurns::of(&target, kept_turns, 0, &self.options);
            let saving = if may_mask { old.maskable } else { old.maskable + old.rest };
            if saving < saved + LEAST_SAVING.max(size / 10) {
                continue;
            }
            saved = saving;
            let mut memo = agent.memo::<Memo>().unwrap_or_default();
            memo.overflow = Some(Overflow { window: self.window, room, turn: state.turns(), count: 0 });
            let cut = match may_mask {
                true => self.mask(state, &old).await?,
                false => self.replace(&target, &old, Ok(None), &mut memo).await?,
            };
            repairs.push(Advice::none().warn(&warning).then(cut).remember(serde_json::to_value(memo)?));
        }
        Ok(repairs)
    }

    async fn on_model_error(&self, agent: &View<'_>, error: &ModelError) -> RailResult {
        if error.kind != ModelErrorKind::Overflow {
            return Ok(Advice::none());
        }
        let state = &*agent.state;
        let mut memo = agent.memo::<Memo>().unwrap_or_default();
        let earlier = memo.overflow.filter(|last| (last.window, last.turn) == (self.window, state.turns()));
        let count = earlier.map_or(0, |last| last.count) + 1;
        let size = self.counter.size(state).await?;
        let is_hopeless = count > 2 || replies(state.messages()).next().is_none();

        // A user who has only just sent the message may prefer a larger model to having the message cut.
        if let Some((turn, message)) = self.resumed_with.get()
            && *turn == state.turns()
            && earlier.is_none()
            && self.counter.of(std::slice::from_ref(message)).await? > size * 3 / 4
        {
            memo.overflow =
                Some(Overflow { window: self.window, room: self.room(agent), turn: *turn, count });
            let warning = "your message is too long for this model. Resume with a larger one, or resume as it is to \
                           have the message saved as a file for the agent to read";
            return Ok(Advice::none().warn(warning).remember(serde_json::to_value(memo)?));
        }

        // No other cut touches the user's messages, so a run with too much of them could never go on.
        let is_from_user = |message: &&Arc<Message>| matches!(***message, Message::User(_));
        let from_user: Vec<_> = state.messages().iter().filter(is_from_user).cloned().collect();
        if (is_hopeless || self.counter.of(&from_user).await? > size * 3 / 4)
            && let Some(rewrite) = self
                .artifacts
                .offload_user_messages(&from_user, size.min(self.room(agent)) as usize / 2)
                .await?
        {
            let warning = "the provider refused a prompt as too long, so the longest of your messages are now \
                           files for the agent to read";
            return Ok(Advice::none().warn(warning).note("Go on.").rewrite(rewrite));
        }
        if is_hopeless {
            return Ok(Advice::none());
        }

        let room = (size - size / 4).max(LEAST_ROOM).min(self.room(agent));
        memo.overflow = Some(Overflow { window: self.window, room, turn: state.turns(), count });
        let compaction = if count == 1 {
            let target = CompactionTarget { stack: agent.stack, state, room: room.min(size - size / 4) };
            self.make_room(&target, &mut memo, true).await?.unwrap_or_default()
        } else {
            let target = CompactionTarget { stack: agent.stack, state, room: room.min(size) };
            self.replace(&target, &OldTurns::of(&target, 0, 0, &self.options), Ok(None), &mut memo).await?
        };
        let warning = format!(
            "the provider refused a prompt of about {size} tokens as too long, so the context is cut and kept under \
             {room}; give the model's real window with --context-window"
        );
        Ok(Advice::none().warn(warning).then(compaction).remember(serde_json::to_value(memo)?))
    }
}

/// The tokens of `window` that a prompt may take.
fn room_in(window: u64, reply_tokens: u64) -> u64 {
    (window - window / 50).saturating_sub(reply_tokens).min(window - window / 10)
}

fn rewritten(state: &State, rewrite: Rewrite) -> State {
    state.after(&[Event::Rewritten { rail: String::new(), rewrite }])
}
