//! The `team` tool: a task board and messages, for the agents of a flow that name the same team.

mod board;

use std::sync::Arc;

use bogie_rail::{
    Advice, Effect, Event, FlowEvent, Output, Rail, RailResult, Tool, ToolError, ToolSpec, View, async_trait,
    clip,
};
use bogie_swarm_flow::Membership;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::journal::Journal;
use board::Offer;
pub(crate) use board::{Board, Post};

const TEXT_BYTES: usize = 4096;
const EVERYONE: &str = "all";

/// One member's place at its team's board. It counts as present for as long as this lives.
pub(crate) struct Seat {
    board: watch::Sender<Board>,
    membership: Membership,
    step: String,
    /// The flow's.
    journal: Arc<Journal>,
}

#[derive(Clone)]
pub(crate) struct Team(Arc<Seat>);

#[derive(Deserialize)]
struct Arguments {
    action: String,
    id: Option<u64>,
    #[serde(default)]
    text: String,
    #[serde(default)]
    after: Vec<u64>,
    to: Option<String>,
}

impl Team {
    pub fn join(
        board: watch::Sender<Board>,
        membership: Membership,
        step: String,
        journal: Arc<Journal>,
    ) -> Self {
        board.send_modify(|board| _ = board.present.insert(membership.member.clone()));
        Self(Arc::new(Seat { board, membership, step, journal }))
    }

    /// Frees the task of a member whose step is over. One that a later process goes on with keeps it.
    pub fn leave(&self) -> Result<(), ToolError> {
        self.0.post(|board| Ok((board.held_by(&self.0.membership.member).map(|id| Post::Release { id }), ())))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.board.send_modify(|board| _ = board.present.remove(&self.membership.member));
    }
}

impl Seat {
    /// Decides on a change, records it and makes it, all under the board's lock.
    fn post<T>(
        &self,
        decide: impl FnOnce(&Board) -> Result<(Option<Post>, T), String>,
    ) -> Result<T, ToolError> {
        let mut result = Err("the board is gone".into());
        self.board.send_if_modified(|board| {
            let mut changed = false;
            result = decide(board).map_err(ToolError::from).and_then(|(post, value)| {
                let Some(post) = post else { return Ok(value) };
                let Membership { name: team, member, .. } = self.membership.clone();
                self.journal.append(Event::Flow(FlowEvent::Posted {
                    team,
                    member,
                    step: self.step.clone(),
                    post: json!(post),
                }))?;
                board.apply(&self.membership.member, post);
                changed = true;
                Ok(value)
            });
            changed
        });
        result
    }

    async fn claim(&self, wanted: Option<u64>) -> Result<String, ToolError> {
        let mut changes = self.board.subscribe();
        loop {
            let said = self.post(|board| {
                Ok(match board.offer(&self.membership.member, wanted)? {
                    Offer::Job(id) => (Some(Post::Claim { id }), Some(board.brief(id)?)),
                    Offer::Later => (None, None),
                    Offer::Nothing => (None, Some("No task is left for you. Give your final answer.".into())),
                })
            })?;
            match said {
                Some(said) => return Ok(said),
                None => changes.changed().await?,
            }
        }
    }
}

#[async_trait]
impl Rail for Team {
    fn name(&self) -> &str {
        "team"
    }

    fn tools(&self) -> Vec<Arc<dyn Tool>> {
        vec![Arc::new(self.clone())]
    }

    async fn prompt(&self) -> RailResult<Option<String>> {
        Ok(Some(format!(
            "You are {} in a team. Its task board and messages are in the `team` tool.",
            self.0.membership.member
        )))
    }

    async fn before_model(&self, agent: &View<'_>) -> RailResult {
        let (board, own, read) =
            (self.0.board.borrow(), &self.0.membership.member, agent.memo().unwrap_or(0));
        let ours = board
            .messages
            .iter()
            .skip(read)
            .filter(|(from, to, _)| from != own && (to == own || to == EVERYONE));
        let advice = ours.fold(Advice::none(), |advice, (from, _, text)| {
            advice.note(format!("Your teammate {from} says: {text}"))
        });
        Ok(if board.messages.len() > read { advice.remember(board.messages.len()) } else { advice })
    }
}

#[async_trait]
impl Tool for Team {
    fn spec(&self) -> ToolSpec {
        let description = "`add` a task (`text`, and `after` for those that must be done first); `list` the board; `claim` \
                           the next task or `id`, which waits until one is ready; mark it `done` with its result as `text`, or \
                           `release` it; `send` `text` to a member or to `all`.";
        let properties = json!({
            "action": {"type": "string", "enum": ["add", "list", "claim", "done", "release", "send"]},
            "text": {"type": "string"},
            "id": {"type": "integer"},
            "after": {"type": "array", "items": {"type": "integer"}},
            "to": {"type": "string"},
        });
        ToolSpec::new("team", description, properties, &["action"])
    }

    fn effect(&self) -> Effect {
        Effect::Read
    }

    /// `done` must not overtake the edit before it, nor `claim` a `done`.
    fn effect_of(&self, arguments: &Value) -> Effect {
        if arguments["action"] == "done" { Effect::Execute } else { Effect::Read }
    }

    fn resumes(&self) -> bool {
        true
    }

    async fn run(&self, arguments: Value) -> Result<Output, ToolError> {
        let Arguments { action, id, text, after, to } = super::arguments::parse(&self.spec(), arguments)?;
        let (member, text) = (&self.0.membership.member, clip(text.trim(), TEXT_BYTES).into_owned());
        if action == "claim" {
            return self.0.claim(id).await.map(Output::text);
        }
        let said = self.0.post(|board| match action.as_str() {
            "list" => Ok((None, board.list())),
            "add" | "send" if text.is_empty() => Err("`text` is missing".into()),
            "add" => board
                .id_for(&text, &after)
                .map(|id| (Some(Post::Add { id, text, after }), format!("It is task {id}."))),
            "send" => {
                let message = (member.clone(), to.unwrap_or(EVERYONE.into()), text);
                let is_new = board.messages.iter().rfind(|(from, ..)| from == member) != Some(&message);
                board.may_send().map(|()| {
                    (is_new.then_some(Post::Send { to: message.1, text: message.2 }), "Sent.".into())
                })
            }
            "done" | "release" => {
                let id = id.or(board.held_by(member)).ok_or("you hold no task")?;
                board.expect_own(member, id)?;
                let post = if action == "done" { Post::Done { id, text } } else { Post::Release { id } };
                Ok(((board.held_by(member) == Some(id)).then_some(post), format!("Task {id}: {action}.")))
            }
            _ => Err("`action` is add, list, claim, done, release or send".into()),
        });
        said.map(Output::text)
    }
}
