//! The `team` tool: a task board and messages, for the agents of a flow that name the same team.

mod board;

use std::sync::Arc;

use bogie_rail::{
    Advice, Effect, Output, Rail, RailFactory, RailInfo, RailResult, Team, Tool, ToolError, ToolSpec, View,
    async_trait, clip, fill,
};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use board::{Board, ClaimOutcome, Post, TeamMessage};

const NAME: &str = "team";
const DESCRIPTION: &str = "`add` a task (`text`, and `after` for those that must be done first); `list` the board; `claim` \
                           the next task or `id`, which waits until one is ready; mark it `done` with its result as `text`, or \
                           `release` it; `send` `text` to a member or to `all`.";
const EVERYONE: &str = "all";

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Options {
    /// The part of the system prompt that tells an agent of its team. `{member}` is the agent's name there.
    prompt: String,
    /// The most bytes of one task, result or message.
    #[schemars(range(min = 64, max = 16_000))]
    text_bytes: usize,
}

impl Default for Options {
    fn default() -> Self {
        let prompt = "You are {member} in a team. Its task board and messages are in the `team` tool.";
        Self { prompt: prompt.into(), text_bytes: 4096 }
    }
}

pub(super) fn factory() -> Arc<dyn RailFactory> {
    let mut info = RailInfo::new(NAME, "Gives the members of a flow's team a task board and messages.")
        .when(|agent| agent.in_team)
        .tool(NAME, DESCRIPTION);
    info.ignores_tool_list = true;
    info.refuse_with = Some("the `team` rail comes with the `team` option of a flow's step");
    info.factory(|options, context| {
        let team = context.team.clone().ok_or("the agent is in no team")?;
        Ok(TeamRail { options, team, board: Arc::default() })
    })
}

/// The rail and its tool. Its memo counts the team's messages that it has looked at.
#[derive(Clone)]
struct TeamRail {
    options: Options,
    team: Arc<dyn Team>,
    board: Arc<Mutex<Board>>,
}

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    action: Action,
    #[serde(default)]
    text: String,
    id: Option<u64>,
    #[serde(default)]
    after: Vec<u64>,
    to: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Action {
    Add,
    List,
    Claim,
    Done,
    Release,
    Send,
}

impl TeamRail {
    /// Calls `decide` with the board as it is now, and posts what it returns before anyone else can post.
    fn update<T>(
        &self,
        mut decide: impl FnMut(&Board) -> Result<(Option<Post>, T), String>,
    ) -> RailResult<T> {
        let mut decided = None;
        self.team.post(&mut |log| {
            let mut board = self.board.lock();
            board.catch_up(log)?;
            let (post, value) = decide(&board)?;
            decided = Some(value);
            Ok(post.map(serde_json::to_value).transpose()?)
        })?;
        Ok(decided.ok_or("the board is gone")?)
    }

    /// Takes a task, and waits for one to be ready if need be.
    async fn claim(&self, wanted: Option<u64>) -> RailResult<String> {
        let mut changes = self.team.log();
        loop {
            let answer = self.update(|board| {
                Ok(match board.claim_outcome(self.team.member(), wanted)? {
                    ClaimOutcome::Task(id) => (Some(Post::Claim { id }), Some(board.brief(id)?)),
                    ClaimOutcome::Later => (None, None),
                    ClaimOutcome::Nothing => {
                        (None, Some("No task is left for you. Give your final answer.".into()))
                    }
                })
            })?;
            match answer {
                Some(answer) => return Ok(answer),
                None => changes.changed().await?,
            }
        }
    }

    /// Sends a message, unless it is the same as this member's last, as when a call is repeated after a crash.
    fn send(&self, to: &str, text: &str) -> RailResult<String> {
        let message = TeamMessage { from: self.team.member().into(), to: to.into(), text: text.into() };
        self.update(|board| {
            board.may_send()?;
            let is_new =
                board.messages.iter().rfind(|earlier| earlier.from == message.from) != Some(&message);
            Ok((is_new.then(|| Post::Send { to: to.into(), text: text.into() }), "Sent.".into()))
        })
    }

    /// Marks the member's task as done with a `result`, or releases it if there is none.
    fn give_back(&self, id: Option<u64>, result: Option<&str>) -> RailResult<String> {
        let member = self.team.member();
        self.update(|board| {
            let id = id.or(board.held_by(member)).ok_or("you hold no task")?;
            board.expect_own(member, id)?;
            let (post, action) = match result {
                Some(text) => (Post::Done { id, text: text.into() }, "done"),
                None => (Post::Release { id }, "release"),
            };
            Ok(((board.held_by(member) == Some(id)).then_some(post), format!("Task {id}: {action}.")))
        })
    }
}

#[async_trait]
impl Rail for TeamRail {
    fn name(&self) -> &str {
        NAME
    }

    fn tools(&self) -> Vec<Arc<dyn Tool>> {
        vec![Arc::new(self.clone())]
    }

    async fn prompt(&self) -> RailResult<Option<String>> {
        Ok(Some(fill(&self.options.prompt, &[("member", self.team.member())])))
    }

    async fn before_model(&self, agent: &View<'_>) -> RailResult {
        let member = self.team.member();
        let seen = agent.memo().unwrap_or(0);
        self.update(|board| {
            let mut advice = Advice::none();
            for TeamMessage { from, to, text } in board.messages.iter().skip(seen) {
                if from != member && (to == member || to == EVERYONE) {
                    advice = advice.note(format!("Your teammate {from} says: {text}"));
                }
            }
            if board.messages.len() > seen {
                advice = advice.remember(board.messages.len());
            }
            Ok((None, advice))
        })
    }
}

#[async_trait]
impl Tool for TeamRail {
    fn spec(&self) -> ToolSpec {
        ToolSpec::of::<Arguments>(NAME, DESCRIPTION)
    }

    fn effect(&self) -> Effect {
        Effect::Read
    }

    /// `done` runs alone, so that it does not overtake the edit before it and no `claim` overtakes it.
    fn effect_of(&self, arguments: &Value) -> Effect {
        if arguments["action"] == "done" { Effect::Execute } else { Effect::Read }
    }

    fn resumes(&self) -> bool {
        true
    }

    async fn run(&self, arguments: Value) -> Result<Output, ToolError> {
        let Arguments { action, id, text, after, to } = self.spec().parse(arguments)?;
        let text = &*clip(text.trim(), self.options.text_bytes);
        let answer = match action {
            Action::Add | Action::Send if text.is_empty() => Err("`text` is missing".into()),
            Action::Add => self.update(|board| {
                let id = board.id_for(text, &after)?;
                Ok((
                    Some(Post::Add { id, text: text.into(), after: after.clone() }),
                    format!("It is task {id}."),
                ))
            }),
            Action::List => self.update(|board| Ok((None, board.list()))),
            Action::Claim => self.claim(id).await,
            Action::Done => self.give_back(id, Some(text)),
            Action::Release => self.give_back(id, None),
            Action::Send => self.send(to.as_deref().unwrap_or(EVERYONE), text),
        };
        answer.map(Output::text)
    }
}
