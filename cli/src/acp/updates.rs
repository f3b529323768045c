//! A run's events as the protocol's updates.

use std::path::Path;

use agent_client_protocol::v1::schema as acp;
use bogie_harness::{Outlook, Petition};
use bogie_rail::{Block, Call, Event, FileChange, State, Status, Usd};

use crate::conversation::Conversation;
use crate::conversation::calls::{Item, Stage, Turn, command_of, is_edit, is_text, plan_of};
use crate::render::events::Narrator;
use crate::render::terminal::{counted, one_line};

#[derive(Default)]
pub struct Updates {
    state: State,
    turn: Turn,
    has_streamed: bool,
    /// The prompt that the editor has shown itself.
    expected: Option<String>,
    /// The calls that may have changed files since the last checkpoint, each with what is shown for it.
    actors: Vec<(Call, Vec<acp::ToolCallContent>)>,
    narrator: Narrator,
    /// The tokens in the context.
    used: Option<u64>,
    /// That and the cost, as the editor last heard of them.
    counted: Option<(u64, Option<Usd>)>,
}

fn chunk(text: &str) -> acp::ContentChunk {
    acp::ContentChunk::new(text.into())
}

/// Editors render Markdown, in which only a fence that the text cannot close keeps it as it is.
fn fenced(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}\n{}\n{fence}", text.trim_end())
}

/// Something that Bogie says, and not the model.
pub fn remark(text: &str) -> acp::SessionUpdate {
    acp::SessionUpdate::AgentMessageChunk(
        chunk(&format!("\n\n{}\n\n", fenced(text))).meta(own("remark", true)),
    )
}

/// A fact for which the protocol has no field. A flow that runs Bogie as a step reads these.
pub fn own(key: &str, value: impl serde::Serialize) -> acp::Meta {
    acp::Meta::from_iter([("bogie".into(), serde_json::json!({key: value}))])
}

impl Updates {
    pub fn expect(&mut self, prompt: &str) {
        self.expected = Some(bogie_harness::without_keys(prompt));
    }

    pub fn of(
        &mut self,
        event: &Event,
        conversation: &Conversation,
        outlook: &Outlook,
    ) -> Vec<acp::SessionUpdate> {
        use acp::SessionUpdate::{AgentMessageChunk, Plan, ToolCall, UsageUpdate, UserMessageChunk};
        self.state.apply(event);
        self.turn.apply(event);
        let (workspace, mut updates) = (&outlook.workspace, Vec::new());
        match event {
            Event::User { text, .. } if self.expected.take_if(|prompt| prompt == text).is_some() => {}
            Event::User { text, .. } => updates.push(UserMessageChunk(chunk(text))),
            Event::Delta { text } => {
                self.has_streamed = true;
                updates.push(AgentMessageChunk(chunk(text)));
            }
            Event::Requested { .. } => (self.has_streamed, self.actors) = Default::default(),
            Event::Replied { reply, .. } => {
                let words =
                    Some(Block::words(&reply.blocks)).filter(|words| !self.has_streamed && !words.is_empty());
                updates.extend(words.map(|words| AgentMessageChunk(chunk(&words))));
                for call in Block::calls(&reply.blocks).filter(|call| plan_of(call).is_none()) {
                    let mut announced = acp::ToolCall::new(call.id.clone(), "");
                    announced.update(described(call, workspace));
                    updates.push(ToolCall(announced));
                }
                self.used = reply.usage.map(|usage| usage.total()).or(self.used);
            }
            Event::CallStarted { call, acts, .. } => {
                if let Some(call) = self.turn.call(call).filter(|call| plan_of(call).is_none()) {
                    updates.push(update(
                        call,
                        described(call, workspace).status(acp::ToolCallStatus::InProgress),
                    ));
                    self.actors.extend(acts.then(|| (call.clone(), Vec::new())));
                }
            }
            Event::CallEnded { call, output } => match self.turn.call(call).map(|call| (call, plan_of(call)))
            {
                Some((_, Some(plan))) => updates.extend((!output.error).then(|| Plan(checklist(plan)))),
                Some((call, None)) => {
                    let content = vec![acp::ToolCallContent::from(fenced(&output.text))];
                    let actor = self.actors.last_mut().filter(|(actor, _)| actor.id == call.id);
                    actor.into_iter().for_each(|(_, shown)| shown.clone_from(&content));
                    let status = if output.error {
                        acp::ToolCallStatus::Failed
                    } else {
                        acp::ToolCallStatus::Completed
                    };
                    updates
                        .push(update(call, acp::ToolCallUpdateFields::new().status(status).content(content)));
                    updates
                        .extend(output.answer.as_ref().map(|answer| AgentMessageChunk(chunk(&answer.text))));
                }
                None => {}
            },
            Event::Checkpoint(_) => {
                let (mut changes, count) = self.turn.changes(event, conversation.history().as_ref());
                changes.retain(|change| is_text(change) && change.before != change.after);
                updates = self.diffs(&changes, workspace);
                if count > changes.len() {
                    let rest = counted(count - changes.len(), "changed file");
                    updates.push(remark(&format!(
                        "No diff is shown for {rest}; see `bogie diff {}`.",
                        conversation.id()
                    )));
                }
            }
            Event::Ended(ending) if self.state.flow().is_some() && ending.status == Status::Complete => {
                updates.extend(ending.result.as_deref().map(|result| AgentMessageChunk(chunk(result))));
            }
            Event::Warning { .. } | Event::Evaluated(_) | Event::RequestFailed { .. } | Event::Flow(_) => {
                let lines = anstream::adapter::strip_str(&self.narrator.say(event, &self.state)).to_string();
                updates.extend((!lines.is_empty()).then(|| remark(&textwrap::dedent(&lines))));
            }
            _ => {}
        }
        // A judge or a reflection spends after the last reply.
        let counts = self.used.map(|used| (used, self.state.spend().cost()));
        if matches!(event, Event::Replied { .. } | Event::Ended(_))
            && std::mem::replace(&mut self.counted, counts) != counts
        {
            updates.extend(counts.map(|(used, cost)| {
                let cost = cost.map(|cost| acp::Cost::new(cost.into(), "USD"));
                UsageUpdate(acp::UsageUpdate::new(used, outlook.window).cost(cost))
            }));
        }
        updates
    }

    /// Each file goes with the last call that names it, or else with the last that could have changed it.
    fn diffs(&mut self, changes: &[FileChange], workspace: &Path) -> Vec<acp::SessionUpdate> {
        let mut actors = std::mem::take(&mut self.actors);
        for change in changes {
            let names = |(call, _): &(Call, _)| call.subject().contains(&change.path);
            let at = actors.iter().rposition(names).or(actors.len().checked_sub(1));
            at.into_iter().for_each(|at| actors[at].1.push(diff(change, workspace)));
        }
        let with_diffs = actors.into_iter().filter(|(_, content)| content.len() > 1);
        with_diffs
            .map(|(call, content)| update(&call, acp::ToolCallUpdateFields::new().content(content)))
            .collect()
    }
}

fn update(call: &Call, fields: acp::ToolCallUpdateFields) -> acp::SessionUpdate {
    acp::SessionUpdate::ToolCallUpdate(acp::ToolCallUpdate::new(call.id.clone(), fields))
}

fn described(call: &Call, workspace: &Path) -> acp::ToolCallUpdateFields {
    let kind = match &*call.name {
        "bash" => acp::ToolKind::Execute,
        "read" => acp::ToolKind::Read,
        "grep" | "glob" | "lsp" => acp::ToolKind::Search,
        _ if is_edit(call) => acp::ToolKind::Edit,
        _ => acp::ToolKind::Other,
    };
    let arguments = serde_json::Value::from(call.parsed().unwrap_or_default());
    let places = arguments["path"].as_str().map(|path| acp::ToolCallLocation::new(workspace.join(path)));
    let title = one_line(&format!("{} {}", call.name, call.subject()), 200);
    acp::ToolCallUpdateFields::new()
        .title(title)
        .kind(kind)
        .locations(Vec::from_iter(places))
        .raw_input(arguments)
}

/// The whole of what a call would do, and why it is asked about.
pub fn petition(Petition { call, rule, changes, .. }: &Petition, workspace: &Path) -> acp::ToolCallUpdate {
    let mut content: Vec<_> = changes.iter().map(|change| diff(change, workspace)).collect();
    if content.is_empty() {
        content.push(fenced(&command_of(call).unwrap_or(call.arguments.clone())).into());
    }
    content.push(fenced(rule).into());
    acp::ToolCallUpdate::new(call.id.clone(), described(call, workspace).content(content))
}

fn diff(FileChange { path, before, after, .. }: &FileChange, workspace: &Path) -> acp::ToolCallContent {
    let [before, after] =
        [before, after].map(|side| side.as_deref().map(|bytes| String::from_utf8_lossy(bytes).into_owned()));
    acp::Diff::new(workspace.join(path), after.unwrap_or_default()).old_text(before).into()
}

fn checklist(plan: Vec<Item>) -> acp::Plan {
    let entry = |Item { step, status }| {
        let status = match status {
            Stage::Pending => acp::PlanEntryStatus::Pending,
            Stage::InProgress => acp::PlanEntryStatus::InProgress,
            Stage::Completed => acp::PlanEntryStatus::Completed,
        };
        acp::PlanEntry::new(step, acp::PlanEntryPriority::Medium, status)
    };
    acp::Plan::new(plan.into_iter().map(entry).collect())
}
