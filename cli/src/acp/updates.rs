//! Translates a run's events into the protocol's session updates.

use std::path::Path;

use agent_client_protocol::v1::schema as acp;
use bogie_harness::{ApprovalRequest, EffectiveConfig};
use bogie_rail::{Block, Call, Event, FileChange, State, Status, Usd};

use crate::conversation::Conversation;
use crate::conversation::calls::{PlanItem, PlanStatus, TurnTracker, command_of, is_edit, is_text, plan_of};
use crate::render::events::EventPrinter;
use crate::render::terminal::{counted, one_line};

/// The state needed to translate one session's events, in order.
#[derive(Default)]
pub struct UpdateTranslator {
    pub state: State,
    turn: TurnTracker,
    has_streamed: bool,
    /// The prompt that the editor has already shown, and which must not be sent back to it.
    echoed_prompt: Option<String>,
    /// The calls that may have changed files since the last checkpoint.
    mutating_calls: Vec<MutatingCall>,
    printer: EventPrinter,
    /// The tokens in the context.
    context_tokens: Option<u64>,
    /// The context tokens and the cost that were last sent to the editor.
    reported_usage: Option<(u64, Option<Usd>)>,
}

/// A call that may have changed files, with the content that the editor shows for it.
struct MutatingCall {
    call: Call,
    content: Vec<acp::ToolCallContent>,
}

fn chunk(text: &str) -> acp::ContentChunk {
    acp::ContentChunk::new(text.into())
}

/// Puts `text` in a code fence longer than any run of backticks in it, so that the editor's Markdown shows it
/// verbatim.
fn fenced(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}\n{}\n{fence}", text.trim_end())
}

/// Makes a message that comes from Bogie rather than from the model.
pub fn notice(text: &str) -> acp::SessionUpdate {
    acp::SessionUpdate::AgentMessageChunk(
        chunk(&format!("\n\n{}\n\n", fenced(text))).meta(bogie_meta("remark", true)),
    )
}

/// Makes `_meta` for a fact that the protocol has no field for. A flow that runs Bogie as a step reads these.
pub fn bogie_meta(key: &str, value: impl serde::Serialize) -> acp::Meta {
    acp::Meta::from_iter([("bogie".into(), serde_json::json!({key: value}))])
}

impl UpdateTranslator {
    pub fn skip_echo_of(&mut self, prompt: &str) {
        self.echoed_prompt = Some(prompt.into());
    }

    pub fn translate(
        &mut self,
        event: &Event,
        conversation: &Conversation,
        config: &EffectiveConfig,
    ) -> Vec<acp::SessionUpdate> {
        use acp::SessionUpdate::{AgentMessageChunk, Plan, ToolCall, UsageUpdate, UserMessageChunk};
        self.state.apply(event);
        self.turn.apply(event);
        let workspace = &config.workspace;
        let mut updates = Vec::new();
        match event {
            Event::User { text, .. }
                if self
                    .echoed_prompt
                    .take_if(|prompt| {
                        prompt.starts_with('/') || bogie_harness::without_secrets(prompt) == *text
                    })
                    .is_some() => {}
            Event::User { text, .. } => updates.push(UserMessageChunk(chunk(text))),
            Event::Attached { .. } => {}
            Event::Delta { text } => {
                self.has_streamed = true;
                updates.push(AgentMessageChunk(chunk(text)));
            }
            Event::Requested { .. } => {
                self.has_streamed = false;
                self.mutating_calls.clear();
            }
            Event::Replied { reply, .. } => {
                let words = Block::words(&reply.blocks);
                if !self.has_streamed && !words.is_empty() {
                    updates.push(AgentMessageChunk(chunk(&words)));
                }
                for call in Block::calls(&reply.blocks).filter(|call| plan_of(call).is_none()) {
                    let mut announced = acp::ToolCall::new(call.id.clone(), "");
                    announced.update(call_fields(call, workspace));
                    updates.push(ToolCall(announced));
                }
                self.context_tokens = reply.usage.map(|usage| usage.total()).or(self.context_tokens);
            }
            Event::CallStarted { call, acts, .. } => {
                if let Some(call) = self.turn.call(call).filter(|call| plan_of(call).is_none()) {
                    updates.push(update(
                        call,
                        call_fields(call, workspace).status(acp::ToolCallStatus::InProgress),
                    ));
                    if *acts {
                        self.mutating_calls.push(MutatingCall { call: call.clone(), content: Vec::new() });
                    }
                }
            }
            Event::CallEnded { call, output } => match self.turn.call(call).map(|call| (call, plan_of(call)))
            {
                Some((_, Some(_))) if output.error => {}
                Some((_, Some(plan))) => updates.push(Plan(checklist(plan))),
                Some((call, None)) => {
                    let content = vec![acp::ToolCallContent::from(fenced(&output.text))];
                    if let Some(latest) = self.mutating_calls.last_mut()
                        && latest.call.id == call.id
                    {
                        latest.content.clone_from(&content);
                    }
                    let status = if output.error {
                        acp::ToolCallStatus::Failed
                    } else {
                        acp::ToolCallStatus::Completed
                    };
                    updates
                        .push(update(call, acp::ToolCallUpdateFields::new().status(status).content(content)));
                    if let Some(answer) = &output.answer {
                        updates.push(AgentMessageChunk(chunk(&answer.text)));
                    }
                }
                None => {}
            },
            Event::Checkpoint(_) => {
                let (mut changes, count) = self.turn.changes(event, conversation.history().as_ref());
                changes.retain(|change| is_text(change) && change.before != change.after);
                updates = self.diffs(&changes, workspace);
                if count > changes.len() {
                    let rest = counted(count - changes.len(), "changed file");
                    updates.push(notice(&format!(
                        "No diff is shown for {rest}; see `bogie diff {}`.",
                        conversation.id()
                    )));
                }
            }
            Event::Ended(ending) if self.state.flow().is_some() && ending.status == Status::Complete => {
                if let Some(result) = &ending.result {
                    updates.push(AgentMessageChunk(chunk(result)));
                }
            }
            Event::Warning { .. }
            | Event::Evaluated(_)
            | Event::RequestFailed { .. }
            | Event::Paused(_)
            | Event::Unpaused
            | Event::Flow(_) => {
                let lines =
                    anstream::adapter::strip_str(&self.printer.render(event, &self.state)).to_string();
                if !lines.is_empty() {
                    updates.push(notice(&textwrap::dedent(&lines)));
                }
            }
            _ => {}
        }
        // Report usage at the run's end too, because a judge or a reflection spends after the last reply.
        let counts = self.context_tokens.map(|used| (used, self.state.spend().cost()));
        if matches!(event, Event::Replied { .. } | Event::Ended(_)) && self.reported_usage != counts {
            self.reported_usage = counts;
            if let Some((used, cost)) = counts {
                let cost = cost.map(|cost| acp::Cost::new(cost.into(), "USD"));
                updates.push(UsageUpdate(acp::UsageUpdate::new(used, config.window).cost(cost)));
            }
        }
        updates
    }

    /// Attaches each file's diff to the last call that names the file, or else to the last call that could
    /// have changed it.
    fn diffs(&mut self, changes: &[FileChange], workspace: &Path) -> Vec<acp::SessionUpdate> {
        let mut mutating_calls = std::mem::take(&mut self.mutating_calls);
        for change in changes {
            let names_file = |candidate: &MutatingCall| candidate.call.subject().contains(&change.path);
            if let Some(at) =
                mutating_calls.iter().rposition(names_file).or(mutating_calls.len().checked_sub(1))
            {
                mutating_calls[at].content.push(diff(change, workspace));
            }
        }
        let with_diffs = mutating_calls.into_iter().filter(|candidate| candidate.content.len() > 1);
        with_diffs
            .map(|MutatingCall { call, content }| {
                update(&call, acp::ToolCallUpdateFields::new().content(content))
            })
            .collect()
    }
}

fn update(call: &Call, fields: acp::ToolCallUpdateFields) -> acp::SessionUpdate {
    acp::SessionUpdate::ToolCallUpdate(acp::ToolCallUpdate::new(call.id.clone(), fields))
}

fn call_fields(call: &Call, workspace: &Path) -> acp::ToolCallUpdateFields {
    let kind = match &*call.name {
        "bash" => acp::ToolKind::Execute,
        "read" => acp::ToolKind::Read,
        "grep" | "glob" | "lsp" => acp::ToolKind::Search,
        _ if is_edit(call) => acp::ToolKind::Edit,
        _ => acp::ToolKind::Other,
    };
    let arguments = serde_json::Value::from(call.parsed().unwrap_or_default());
    let location = arguments["path"].as_str().map(|path| acp::ToolCallLocation::new(workspace.join(path)));
    let title = one_line(&format!("{} {}", call.name, call.subject()), 200);
    acp::ToolCallUpdateFields::new()
        .title(title)
        .kind(kind)
        .locations(Vec::from_iter(location))
        .raw_input(arguments)
}

/// Describes a call that waits for approval: everything that it would do, and the rule that asks.
pub fn approval_details(
    ApprovalRequest { call, rule, changes, .. }: &ApprovalRequest,
    workspace: &Path,
) -> acp::ToolCallUpdate {
    let mut content: Vec<_> = changes.iter().map(|change| diff(change, workspace)).collect();
    if content.is_empty() {
        content.push(fenced(&command_of(call).unwrap_or(call.arguments.clone())).into());
    }
    content.push(fenced(rule).into());
    acp::ToolCallUpdate::new(call.id.clone(), call_fields(call, workspace).content(content))
}

fn diff(FileChange { path, before, after, .. }: &FileChange, workspace: &Path) -> acp::ToolCallContent {
    let [before, after] =
        [before, after].map(|side| side.as_deref().map(|bytes| String::from_utf8_lossy(bytes).into_owned()));
    acp::Diff::new(workspace.join(path), after.unwrap_or_default()).old_text(before).into()
}

fn checklist(plan: Vec<PlanItem>) -> acp::Plan {
    let entry = |PlanItem { step, status }| {
        let status = match status {
            PlanStatus::Pending => acp::PlanEntryStatus::Pending,
            PlanStatus::InProgress => acp::PlanEntryStatus::InProgress,
            PlanStatus::Completed => acp::PlanEntryStatus::Completed,
        };
        acp::PlanEntry::new(step, acp::PlanEntryPriority::Medium, status)
    };
    acp::Plan::new(plan.into_iter().map(entry).collect())
}
