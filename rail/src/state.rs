//! An agent's state: a pure fold of its journal, the same after a resume as before it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value;

use crate::{
    Amount, Block, Call, Checkpoint, Ending, Evaluation, Event, FlowEvent, FlowSteps, Inquiry, Message,
    Output, Pause, Prefix, Purpose, RecordedItem, Reply, Rewrite, Spend, Status, Stop,
};

const MOST_WARNINGS: usize = 100;

/// What the loop does next.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Step {
    /// Ask the model.
    Model,
    /// Run the calls that have no result.
    Calls,
    /// Handle a final answer. It holds the answer's words, and why the reply ended.
    Answer(String, Stop),
}

/// A call that was put to a person.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Question {
    /// The call's id.
    pub call: String,
    /// What they were asked.
    pub text: String,
    /// Whether they allowed it, and their words.
    pub answer: Option<(bool, String)>,
}

impl Question {
    /// The words of the answer with which the harness declines a call because no person is attached.
    pub const NOBODY_ATTACHED: &str = "nobody can be asked";
}

/// A note that waits for the model's next turn.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct QueuedNote {
    /// The rail that gave it.
    pub rail: String,
    /// The note.
    pub text: String,
}

/// Everything that follows from a journal. Cloning is cheap: the long parts are shared.
///
/// Whatever the events, even with some lost, each call in the context is followed by exactly one result
/// before anything else, unless it is among the [open calls](Self::open_calls).
#[derive(Clone, Debug, Default)]
pub struct State {
    prefix: Option<Arc<Prefix>>,
    messages: Arc<Vec<Arc<Message>>>,
    /// Messages that came while calls were open. No wire accepts them before those calls' results.
    held: Vec<Message>,
    open: Vec<(Call, bool)>,
    queued_notes: Vec<QueuedNote>,
    stop: Stop,
    turns: u64,
    spend: Spend,
    delegated: Arc<BTreeMap<String, (Spend, u64)>>,
    in_flight: Amount,
    /// The answer that a call gave, until anything more is said.
    answer: Option<String>,
    /// The replies to rails' calls since the last turn or rewrite, each with the hash of its question.
    consultations: Vec<(String, Arc<Reply>)>,
    rewrites: u64,
    /// How many of the messages were in the last request that the provider accepted.
    accepted: usize,
    alternates_roles: bool,
    fallback: Option<String>,
    window: Option<u64>,
    pause: Option<Pause>,
    evaluation: Option<Arc<Evaluation>>,
    evaluated: bool,
    failed_attempts: u64,
    completions: u64,
    /// The provider's last count of the context, and how many messages it covers.
    measured: Option<(u64, usize)>,
    memos: BTreeMap<String, Arc<Value>>,
    /// The rails whose memos were written before the last fork.
    inherited_memos: BTreeSet<String>,
    checkpoints: Arc<Vec<Checkpoint>>,
    branch: Option<String>,
    warnings: Arc<Vec<String>>,
    acted: bool,
    acting: bool,
    question: Option<Question>,
    last_queued: Option<String>,
    ending: Option<Ending>,
    flow: Option<String>,
    flow_task: Option<Arc<str>>,
    steps: Arc<FlowSteps>,
    items: Arc<Vec<RecordedItem>>,
    returned: Option<Arc<(Value, Option<String>)>>,
    inquiries: Vec<(String, Inquiry)>,
}

impl State {
    /// Takes in one event.
    pub fn apply(&mut self, event: &Event) {
        match event {
            Event::Opened { .. } => {
                self.ending = None;
                self.pause = None;
                self.window = None;
                self.in_flight = Amount::default();
                self.returned = None;
                self.inquiries.clear();
                Arc::make_mut(&mut self.steps).begin_again();
            }
            Event::Forked { .. } => {
                self.spend = Spend::default();
                self.delegated = Arc::default();
                self.inherited_memos = self.memos.keys().cloned().collect();
            }
            Event::Prefix(prefix) => {
                self.prefix = Some(prefix.clone());
                self.evaluation = None;
                self.evaluated = false;
                self.change_model(None);
            }
            Event::ModelChanged { fallback } => self.change_model(fallback.clone()),
            Event::WindowFound { tokens } => self.window = Some(*tokens),
            Event::Paused(pause) => self.pause = Some(pause.clone()),
            Event::Unpaused => self.pause = None,
            Event::User { text, queued } => {
                self.last_queued = queued.clone().or(self.last_queued.take());
                self.say(Message::User(text.clone()));
            }
            Event::Attached { image, .. } => {
                let id = format!("image-{}-{}", self.turns, self.messages.len() + self.held.len());
                self.say(Message::Image(id, image.clone()));
            }
            Event::Note { rail, text } => {
                if self.queued_notes.first().is_some_and(|note| note.rail == *rail && note.text == *text) {
                    self.queued_notes.remove(0);
                }
                self.say(Message::Note(text.clone()));
            }
            Event::NoteQueued { rail, text } => {
                self.queued_notes.push(QueuedNote { rail: rail.clone(), text: text.clone() });
            }
            Event::Requested { bound, purpose } => {
                self.in_flight = *bound;
                // A rail's own call may come between a turn's calls and their checkpoint.
                self.acted &= !matches!(purpose, Purpose::Turn | Purpose::Judge);
                self.spend.unconfirmed = self.spend.unconfirmed + *bound;
            }
            Event::RequestFailed { unconfirmed, .. } => self.settle_request(*unconfirmed),
            Event::Replied { reply, cost_usd, unconfirmed } => {
                while let Some((call, _)) = self.open.first() {
                    self.close(&call.id.clone(), &Output::error("the record of this result was lost."));
                }
                self.settle_request(*unconfirmed);
                self.spend.add(reply.usage.unwrap_or_default(), *cost_usd);
                self.measured = reply.usage.map(|usage| (usage.input_tokens, self.messages.len()));
                self.accepted = self.messages.len();
                self.push(Message::Assistant(reply.blocks.clone()));
                self.open = Block::calls(&reply.blocks).map(|call| (call.clone(), false)).collect();
                self.stop = reply.stop;
                self.turns += 1;
                self.answer = None;
                self.consultations.clear();
                self.evaluated = false;
            }
            Event::Consulted { reply, question, cost_usd, unconfirmed } => {
                self.settle_request(*unconfirmed);
                self.spend.add(reply.usage.unwrap_or_default(), *cost_usd);
                self.consultations.push((question.clone(), Arc::new(reply.clone())));
            }
            Event::Delegated { agent, spend, turns } => {
                Arc::make_mut(&mut self.delegated).insert(agent.clone(), (*spend, *turns));
            }
            Event::Flow(FlowEvent::Began { name, args, .. }) => {
                self.flow = Some(name.clone());
                self.flow_task = Some(FlowEvent::task(name, args).into());
            }
            Event::Flow(FlowEvent::Item { item }) => {
                RecordedItem::update(Arc::make_mut(&mut self.items), item)
            }
            Event::Flow(FlowEvent::Acting) => self.acted = true,
            Event::Flow(FlowEvent::Returned { value, text, report }) => {
                self.returned = Some(Arc::new((value.clone(), report.clone())));
                self.answer = Some(text.clone());
                self.evaluated = false;
            }
            Event::Flow(FlowEvent::Asked { step, inquiry }) => {
                self.inquiries.push((step.clone(), inquiry.clone()))
            }
            Event::Flow(FlowEvent::Answered { step, .. } | FlowEvent::Suspended { step, .. }) => {
                self.inquiries.retain(|(asking, _)| asking != step)
            }
            Event::Evaluated(evaluation) => {
                self.failed_attempts += u64::from(!evaluation.passed());
                self.evaluation = Some(Arc::new(evaluation.clone()));
                self.evaluated = true;
            }
            Event::Asked { call, question } => {
                self.question = Some(Question { call: call.clone(), text: question.clone(), answer: None });
            }
            Event::Answered { allow, text } => {
                if let Some(question) = &mut self.question {
                    question.answer = Some((*allow, text.clone()));
                }
            }
            Event::CallStarted { call, acts, .. } => {
                self.acted |= *acts;
                self.acting = *acts;
                for (open, started) in &mut self.open {
                    *started |= open.id == *call;
                }
            }
            Event::CallEnded { call, output } => self.close(call, output),
            Event::Rewritten { rewrite, .. } => self.rewrite(rewrite),
            Event::Remembered { rail, memo } => {
                self.memos.insert(rail.clone(), Arc::new(memo.clone()));
                self.inherited_memos.remove(rail);
            }
            Event::Checkpoint(checkpoint) => {
                self.acted = false;
                Arc::make_mut(&mut self.checkpoints).push(checkpoint.clone());
            }
            Event::Ended(ending) => {
                self.completions += u64::from(ending.status == Status::Complete);
                self.ending = Some(ending.clone());
                self.pause = None;
                self.acted = false;
            }
            Event::Committed { branch, .. } => self.branch = Some(branch.clone()),
            Event::Warning { text }
                if self.warnings.len() < MOST_WARNINGS && !self.warnings.contains(text) =>
            {
                Arc::make_mut(&mut self.warnings).push(text.clone());
            }
            Event::Flow(event) => Arc::make_mut(&mut self.steps).apply(event),
            Event::Isolated { .. }
            | Event::SetUp { .. }
            | Event::Overflowed
            | Event::Delta { .. }
            | Event::Progress { .. }
            | Event::Decided { .. }
            | Event::Warning { .. } => {}
        }
    }

    fn push(&mut self, message: Message) {
        Arc::make_mut(&mut self.messages).push(Arc::new(message));
    }

    fn say(&mut self, message: Message) {
        self.answer = None;
        if self.open.is_empty() { self.push(message) } else { self.held.push(message) }
    }

    fn close(&mut self, id: &str, output: &Output) {
        let Some(position) = self.open.iter().position(|(call, _)| call.id == id) else { return };
        self.open.remove(position);
        self.acting = false;
        // A call that comes after an answer may change what the answer speaks of.
        self.answer = output.answer.as_ref().map(|answer| answer.text.clone());
        self.question.take_if(|question| question.call == id);
        self.push(Message::Result(id.into(), output.clone()));
        for message in std::mem::take(&mut self.held) {
            self.say(message);
        }
    }

    /// Replaces the provisional charge of the model call that has just ended with what is known of it now.
    fn settle_request(&mut self, unconfirmed: Option<Amount>) {
        let provisional = std::mem::take(&mut self.in_flight);
        self.spend.unconfirmed = self.spend.unconfirmed - provisional + unconfirmed.unwrap_or_default();
    }

    /// Forgets what held only for the model that has replied so far.
    fn change_model(&mut self, fallback: Option<String>) {
        self.fallback = fallback;
        self.alternates_roles = false;
        self.window = None;
        self.rewrite(&Rewrite::DropReasoning);
    }

    fn rewrite(&mut self, rewrite: &Rewrite) {
        self.alternates_roles |= *rewrite == Rewrite::AlternateRoles;
        if rewrite.apply(Arc::make_mut(&mut self.messages), !self.open.is_empty()) {
            self.measured = None;
            self.accepted = 0;
            self.consultations.clear();
            self.rewrites += 1;
        }
    }

    /// What the loop does next.
    pub fn step(&self) -> Step {
        match self.messages.last().map(Arc::as_ref) {
            _ if !self.open.is_empty() => Step::Calls,
            Some(Message::Assistant(blocks)) => Step::Answer(Block::words(blocks), self.stop),
            _ => self.answer.clone().map_or(Step::Model, |answer| Step::Answer(answer, Stop::Done)),
        }
    }

    /// What every request begins with.
    pub fn prefix(&self) -> Option<&Arc<Prefix>> {
        self.prefix.as_ref()
    }

    /// The context.
    pub fn messages(&self) -> &[Arc<Message>] {
        &self.messages
    }

    /// The last reply's calls that have no result, each with whether it has started.
    pub fn open_calls(&self) -> &[(Call, bool)] {
        &self.open
    }

    /// The notes that wait for the model's next turn, oldest first.
    pub fn queued_notes(&self) -> &[QueuedNote] {
        &self.queued_notes
    }

    /// Why the last reply ended.
    pub fn stop(&self) -> Stop {
        self.stop
    }

    /// How many messages people have sent. No rewrite removes one.
    pub fn user_messages(&self) -> usize {
        self.messages.iter().filter(|message| matches!(***message, Message::User(_))).count()
    }

    /// How many replies there have been: the agent's own, or those of all the agents of a flow.
    pub fn turns(&self) -> u64 {
        if self.flow.is_some() { self.delegated.values().map(|(_, turns)| turns).sum() } else { self.turns }
    }

    /// The name of the flow, if the run is of one.
    pub fn flow(&self) -> Option<&str> {
        self.flow.as_deref()
    }

    /// What the flow was asked to do, if the run is of one.
    pub fn flow_task(&self) -> Option<&str> {
        self.flow_task.as_deref()
    }

    /// How the flow's steps have ended.
    pub fn steps(&self) -> &FlowSteps {
        &self.steps
    }

    /// The items of the flow's backlog, in the order in which they were first recorded.
    pub fn items(&self) -> &[RecordedItem] {
        &self.items
    }

    /// What the flow returned in the last process, and its part of the report.
    pub fn returned(&self) -> Option<(&Value, Option<&str>)> {
        self.returned.as_deref().map(|(value, report)| (value, report.as_deref()))
    }

    /// The flow's questions that have no answer, each with its step, oldest first.
    pub fn inquiries(&self) -> &[(String, Inquiry)] {
        &self.inquiries
    }

    /// What the agent named `agent`, which this one started, has spent.
    pub fn delegated(&self, agent: &str) -> Spend {
        self.delegated.get(agent).map(|(spend, _)| *spend).unwrap_or_default()
    }

    /// The names of the agents that this one started and that have called a model.
    pub fn children(&self) -> impl Iterator<Item = &str> {
        self.delegated.keys().map(String::as_str)
    }

    /// What has been spent, by this agent and by those that it started.
    pub fn spend(&self) -> Spend {
        self.delegated.values().map(|(spend, _)| spend).fold(self.spend, Spend::and)
    }

    /// The provider's last count of the prompt's tokens, and how many messages it covers. A rewrite voids it.
    pub fn measured(&self) -> Option<(u64, usize)> {
        self.measured
    }

    /// How many of the messages the provider has accepted as they are now. The rest are new to it.
    pub fn accepted(&self) -> usize {
        self.accepted
    }

    /// True since a [`Rewrite::AlternateRoles`], until the model changes.
    pub fn alternates_roles(&self) -> bool {
        self.alternates_roles
    }

    /// The fallback model that has taken over, if one has.
    pub fn fallback(&self) -> Option<&str> {
        self.fallback.as_deref()
    }

    /// The model's real window, if this process has found it to be smaller than the configured one.
    pub fn window(&self) -> Option<u64> {
        self.window
    }

    /// The wait for a provider that is under way, if there is one.
    pub fn pause(&self) -> Option<&Pause> {
        self.pause.as_ref()
    }

    /// The state that would follow from `events`.
    pub fn after<'a>(&self, events: impl IntoIterator<Item = &'a Event>) -> Self {
        let mut state = self.clone();
        for event in events {
            state.apply(event);
        }
        state
    }

    /// How often a request has not extended the one before. The model may have lost what it was told earlier.
    pub fn rewrites(&self) -> u64 {
        self.rewrites
    }

    /// The replies to rails' own calls since the last turn or rewrite, each with the hash of its question.
    pub fn consultations(&self) -> &[(String, Arc<Reply>)] {
        &self.consultations
    }

    /// The latest evaluation of the goal, unless the prefix has changed since.
    pub fn evaluation(&self) -> Option<&Evaluation> {
        self.evaluation.as_deref()
    }

    /// Whether the latest evaluation is of the latest reply.
    pub fn evaluated(&self) -> bool {
        self.evaluated
    }

    /// How many answers have not met the goal.
    pub fn failed_attempts(&self) -> u64 {
        self.failed_attempts
    }

    /// How often the run has ended complete. It goes on after that when it is given more to do.
    pub fn completions(&self) -> u64 {
        self.completions
    }

    /// An upper bound on the next prompt's tokens: the provider's last count, and a token for each byte since.
    pub fn prompt_bound(&self) -> u64 {
        let unmeasured = || (self.prefix.as_ref().map_or(0, |prefix| prefix.token_bound()), 0);
        let (tokens, covered) = self.measured.unwrap_or_else(unmeasured);
        tokens.saturating_add(self.messages[covered..].iter().map(|message| message.token_bound()).sum())
    }

    /// What the rail named `rail` last asked to remember.
    pub fn memo(&self, rail: &str) -> Option<&Value> {
        self.memos.get(rail).map(Arc::as_ref)
    }

    pub(crate) fn memo_is_inherited(&self, rail: &str) -> bool {
        self.inherited_memos.contains(rail)
    }

    /// The workspace's history, oldest first.
    pub fn checkpoints(&self) -> &[Checkpoint] {
        &self.checkpoints
    }

    /// The branch that has the changes of the run's private workspace, once there is one.
    pub fn branch(&self) -> Option<&str> {
        self.branch.as_deref()
    }

    /// The first hundred different warnings that the user has been given.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Whether a call that can change files has started since the last request, checkpoint or ending.
    pub fn acted(&self) -> bool {
        self.acted
    }

    /// Whether a call that can change something has started and has no result. It runs alone.
    #[doc(hidden)]
    pub fn acting(&self) -> bool {
        self.acting
    }

    /// The question about an open call, answered or not.
    pub fn question(&self) -> Option<&Question> {
        self.question.as_ref()
    }

    /// The name of the last queued message that was delivered.
    #[doc(hidden)]
    pub fn last_queued(&self) -> Option<&str> {
        self.last_queued.as_deref()
    }

    /// How the run ended, unless a process has taken it up since.
    pub fn ending(&self) -> Option<&Ending> {
        self.ending.as_ref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn any_event(rng: &mut fastrand::Rng) -> Event {
        match rng.u8(..5) {
            0 => {
                let blocks = (0..rng.u8(..4)).map(|id| Block::Call(Call::new(id.to_string(), "t", "{}")));
                let reply = Reply::new(blocks.collect(), Stop::Done, None);
                Event::Replied { reply, cost_usd: None, unconfirmed: None }
            }
            1 => Event::User { text: "said".into(), queued: None },
            _ => Event::CallEnded { call: rng.u8(..4).to_string(), output: Output::text("ok") },
        }
    }

    #[test]
    fn any_events_keep_calls_paired_and_only_a_rewrite_shortens_the_context() {
        for seed in 0..300 {
            let (mut rng, mut state) = (fastrand::Rng::with_seed(seed), State::default());
            for _ in 0..40 {
                let before = state.clone();
                state.apply(&any_event(&mut rng));
                assert!(state.messages().starts_with(before.messages()), "seed {seed}");
                if rng.u8(..8) == 0 {
                    let (words, rewrite) = (
                        state.user_messages(),
                        Rewrite::Summary { text: "so far".into(), keep: rng.usize(..6) },
                    );
                    state.apply(&Event::Rewritten { rail: String::new(), rewrite });
                    assert_eq!(state.user_messages(), words, "seed {seed}");
                }
            }
            let mut owed = Vec::new();
            for message in state.messages() {
                if let Message::Result(id, _) = &**message {
                    owed.remove(owed.iter().position(|owed| owed == id).expect("an orphan result"));
                    continue;
                }
                assert_eq!(owed, [""; 0], "seed {seed}");
                if let Message::Assistant(blocks) = &**message {
                    owed = Block::calls(blocks).map(|call| call.id.clone()).collect();
                }
            }
            assert_eq!(owed.len(), state.open_calls().len(), "seed {seed}");
        }
    }
}
