//! Turns a run's events into lines for the scrollback, and into rows that show what is under way.

use bogie_harness::{ApprovalRequest, History};
use bogie_rail::{Block, Call, Ending, Event, Evidence, FlowEvent, Output, Purpose, State, Status};

use super::screen::wrapped;
use super::scrollback::Scrollback;
use super::undo_points::UndoPoints;
use super::{diff, markdown};
use crate::conversation::calls::{PlanItem, PlanStatus, TurnTracker, command_of, is_edit, is_text, plan_of};
use crate::render::events::EventPrinter;
use crate::render::flow_progress::FlowProgress;
use crate::render::terminal::{ACCENT, BAD, FAINT, GOOD, STRONG, WARNING, counted, one_line, sanitize};

/// The lines of a result, and of a file's diff, that are shown before the rest is folded.
const RESULT_LINES: usize = 4;
const DIFF_LINES: usize = 30;
/// How many of a resumed run's latest events are shown.
const MAX_REPLAYED_EVENTS: usize = 400;

#[derive(Default)]
pub struct ChatTranscript {
    pub state: State,
    /// The size of the last request and its reply, in tokens.
    pub context_tokens: u64,
    pub undo_points: UndoPoints,
    turn: TurnTracker,
    /// The end of the output of the agent's latest command.
    pub command_output: String,
    stream: markdown::MarkdownStream,
    /// All the text streamed so far of a reply that is not complete yet.
    streamed: String,
    running: Vec<String>,
    doing: String,
    plan: Vec<PlanItem>,
    flow: FlowProgress,
    /// Formats the events that look the same in the chat as in `bogie run`.
    printer: EventPrinter,
}

impl ChatTranscript {
    pub fn replay(&mut self, events: &[Event], run: Option<&History>, scrollback: &mut Scrollback) {
        let (earlier, recent) = events.split_at(events.len().saturating_sub(MAX_REPLAYED_EVENTS));
        for event in earlier {
            self.record(event);
        }
        if let Some(run) = run.filter(|_| !earlier.is_empty()) {
            scrollback.notice(&format!("`bogie show {}` has the earlier turns.", run.id()));
        }
        for event in recent {
            self.apply(event, run, scrollback);
        }
    }

    /// Updates the state with `event`, without showing it.
    pub fn record(&mut self, event: &Event) {
        self.state.apply(event);
        self.turn.apply(event);
        self.flow.apply(event, &self.state);
        self.undo_points.apply(event, &self.state);
        match event {
            Event::Opened { .. } => {
                self.flow = FlowProgress::default();
                self.doing.clear();
                self.running.clear();
            }
            Event::User { queued: None, .. } => self.plan.clear(),
            Event::Replied { reply, .. } => {
                self.context_tokens = reply.usage.map_or(self.context_tokens, |usage| usage.total())
            }
            // The status line goes on showing the command that the cache is kept for.
            Event::Requested { purpose: Purpose::Cache, .. } => {}
            Event::Requested { purpose, .. } => {
                self.streamed.clear();
                self.doing = match purpose {
                    Purpose::Summary => "summarising the earlier turns",
                    Purpose::Reflection => "noting lessons",
                    _ => "thinking",
                }
                .into();
            }
            Event::Progress { text } => self.doing.clone_from(text),
            Event::CallStarted { call, .. } => {
                self.running.push(call.clone());
                self.doing.clear();
            }
            Event::CallEnded { call, output } => {
                self.running.retain(|running| running != call);
                if let Some(plan) = self.turn.call(call).and_then(plan_of).filter(|_| !output.error) {
                    self.plan = plan;
                }
            }
            Event::Ended(_) => self.running.clear(),
            _ => {}
        }
    }

    pub fn apply(&mut self, event: &Event, run: Option<&History>, scrollback: &mut Scrollback) {
        self.record(event);
        match event {
            Event::Delta { text } => {
                self.streamed += text;
                self.stream.push(text);
            }
            Event::Replied { reply, .. } => {
                if std::mem::take(&mut self.streamed).is_empty() {
                    self.stream.push(&Block::words(&reply.blocks));
                }
                self.flush_reply(scrollback);
            }
            Event::User { text, .. } => scrollback.user_message(text),
            Event::CallEnded { call, output } => {
                if let Some(call) = self.turn.call(call) {
                    self.result(call, output, scrollback);
                }
            }
            Event::Checkpoint(_) => {
                let (changes, count) = self.turn.changes(event, run);
                for change in &changes {
                    let (heading, lines) = if is_text(change) {
                        diff::of_file(change)
                    } else {
                        (diff::name(change), Vec::new())
                    };
                    let shown = lines.len().min(DIFF_LINES);
                    scrollback.block([format!("{ACCENT}±{ACCENT:#} {heading}")]);
                    scrollback.fold(heading, lines, 0..shown);
                }
                if count > changes.len() {
                    scrollback.notice(&format!(
                        "{} changed too; /diff shows all.",
                        counted(count - changes.len(), "more file")
                    ));
                }
            }
            Event::Ended(ending) => {
                self.flush_reply(scrollback);
                self.ending(ending, scrollback);
            }
            Event::Progress { .. }
            | Event::CallStarted { .. }
            | Event::Asked { .. }
            | Event::Answered { .. }
            | Event::Flow(FlowEvent::Doing { .. } | FlowEvent::Answered { .. }) => {}
            // Notes from these rails are for the model, and repeat what the user has seen.
            Event::Note { rail, .. }
                if rail == "chat" || *rail == bogie_harness::built_in_rail(bogie_rail::Capability::Goal) => {}
            _ => {
                if matches!(event, Event::RequestFailed { .. }) {
                    self.flush_reply(scrollback);
                }
                let lines = self.printer.render(event, &self.state);
                // A started step gets no line, because the flow's live progress shows it until it ends.
                if !matches!(event, Event::Flow(FlowEvent::Started { .. })) {
                    scrollback.status_lines(lines.lines().map(str::trim_start));
                }
            }
        }
    }

    fn flush_reply(&mut self, scrollback: &mut Scrollback) {
        scrollback.add(std::mem::take(&mut self.stream).rest(scrollback.width));
    }

    /// Prints the text and calls that an ended task left unfinished, and returns the text of a reply that was
    /// cut off.
    pub fn finish_task(&mut self, scrollback: &mut Scrollback) -> Option<String> {
        self.flush_reply(scrollback);
        for call in std::mem::take(&mut self.running).iter().filter_map(|id| self.turn.call(id)) {
            scrollback.block([format!("{FAINT}•{FAINT:#} {}", title(call, scrollback.width - 2))]);
        }
        Some(std::mem::take(&mut self.streamed)).filter(|words| !words.is_empty())
    }

    fn result(&self, call: &Call, output: &Output, scrollback: &mut Scrollback) {
        let dot = if output.error { BAD } else { GOOD };
        let heading = format!("{dot}•{dot:#} {}", title(call, scrollback.width.saturating_sub(2)));
        if let Some(answer) = &output.answer {
            return scrollback.add(markdown::render(&answer.text, scrollback.width));
        }
        if call.name == "plan" && !output.error {
            return scrollback.block(
                [format!("{dot}•{dot:#} {STRONG}plan{STRONG:#}")]
                    .into_iter()
                    .chain(self.checklist(scrollback.width)),
            );
        }
        let lines = match output.text.starts_with("Error: interrupted") {
            true => output_lines(&format!(
                "{}[interrupted]",
                if call.name == "bash" { &self.command_output } else { "" }
            )),
            false => output_lines(&output.text),
        };
        let count = lines.len();
        let shown = match &*call.name {
            // A command sums up at its end, and an error at its start.
            "bash" => count.saturating_sub(RESULT_LINES)..count,
            "read" | "grep" | "glob" | "more_tools" if !output.error => 0..0,
            _ if is_edit(call) && !output.error => return scrollback.block([heading]),
            _ => 0..count.min(RESULT_LINES),
        };
        scrollback.block([heading]);
        scrollback.fold(
            format!("{STRONG}{}{STRONG:#} {}", one_line(&call.name, 40), sanitize(&call.subject())),
            lines,
            shown,
        );
    }

    fn checklist(&self, width: usize) -> impl Iterator<Item = String> {
        self.plan.iter().take(50).map(move |PlanItem { step, status }| {
            let (style, mark) = match status {
                PlanStatus::Completed => (FAINT, '✓'),
                PlanStatus::InProgress => (ACCENT, '→'),
                PlanStatus::Pending => (anstyle::Style::new(), '○'),
            };
            format!("  {style}{mark} {}{style:#}", one_line(step, width - 4))
        })
    }

    fn ending(&self, ending: &Ending, scrollback: &mut Scrollback) {
        if let Some(result) = ending.result.as_ref().filter(|_| self.state.flow().is_some()) {
            let is_json = self.state.returned().is_some_and(|(value, _)| !value.is_string())
                && result.starts_with(['{', '[']);
            scrollback.add(markdown::render(
                &if is_json { format!("```\n{result}\n```") } else { result.clone() },
                scrollback.width,
            ));
        }
        let name = ending.status.name();
        let reason = sanitize(ending.reason.as_deref().unwrap_or_default());
        let line = match (ending.status, ending.evidence) {
            (Status::Waiting, _) => return,
            (Status::Complete, Evidence::None) if self.state.evaluated() => {
                format!("{FAINT}complete, with no evidence: nothing was changed{FAINT:#}")
            }
            (Status::Complete, Evidence::None) => format!("{FAINT}complete, with nothing checked{FAINT:#}"),
            (Status::Complete, _) => format!("{GOOD}complete{GOOD:#}: the goal is met"),
            (Status::Failed, _) => format!("{BAD}{name}{BAD:#}: {reason}"),
            _ => format!("{WARNING}{name}{WARNING:#}: {reason}"),
        };
        scrollback.block(wrapped(&line, scrollback.width, "", "  "));
    }

    /// Describes in a few words what the agent is doing.
    pub fn activity(&self) -> String {
        let step = self.plan.iter().find(|item| item.status == PlanStatus::InProgress);
        if let Some(pause) = self.state.pause() {
            return format!("paused until {}", crate::render::summary::moment(pause.until));
        }
        let doing = if self.doing.is_empty() { "working" } else { &self.doing };
        step.map_or(doing.into(), |item| format!("{doing} · {}", item.step))
    }

    /// Moves the reply's settled text to `scrollback`, and returns the rows to redraw: at most `most` lines
    /// of the rest of the reply, the running calls and the flow's progress.
    pub fn live(&mut self, scrollback: &mut Scrollback, shows_calls: bool, most: usize) -> Vec<String> {
        let width = scrollback.width;
        scrollback.add(self.stream.take_settled(width));
        let mut lines = self.stream.rest(width);
        for call in self.running.iter().filter(|_| shows_calls).filter_map(|id| self.turn.call(id)) {
            lines.extend([String::new(), format!("{FAINT}•{FAINT:#} {}", title(call, width - 2))]);
            let output = if call.name == "bash" { output_lines(&self.command_output) } else { Vec::new() };
            lines.extend(
                output
                    .iter()
                    .rev()
                    .take(RESULT_LINES)
                    .rev()
                    .map(|line| wrapped(line, width, "", "").swap_remove(0)),
            );
        }
        if self.state.flow().is_some() && self.state.ending().is_none() {
            lines.extend(format!("\n{}", self.flow).lines().map(Into::into));
        }
        lines[lines.len().saturating_sub(most)..]
            .iter()
            .flat_map(|line| wrapped(line, width, "", ""))
            .collect()
    }
}

/// Formats a tool's output, without its colours or the text that a carriage return has overwritten.
pub fn output_lines(text: &str) -> Vec<String> {
    let text = lazy_regex::regex_replace_all!(r"\x1b\[[0-9;]*[mK]", text.trim_end(), "");
    let line =
        |line: &str| format!("    {FAINT}{}{FAINT:#}", sanitize(line.rsplit('\r').next().unwrap_or(line)));
    text.lines().map(line).collect()
}

fn title(call: &Call, width: usize) -> String {
    let name = one_line(&call.name, 40);
    format!(
        "{STRONG}{name}{STRONG:#} {}",
        one_line(&call.subject(), width.saturating_sub(name.len() + 1).max(10))
    )
}

/// Shows everything that a call would do, with nothing folded or cut, for the user to approve.
pub fn show_approval_request(
    ApprovalRequest { call, rule, role, is_child, changes, .. }: &ApprovalRequest,
    scrollback: &mut Scrollback,
) {
    let heading = format!(
        "{WARNING}?{WARNING:#} The {}{} wants to use {STRONG}{}{STRONG:#}",
        sanitize(role),
        if *is_child { " subagent" } else { "" },
        one_line(&call.name, 100)
    );
    scrollback.block(wrapped(
        &format!("{heading} {FAINT}({}){FAINT:#}", one_line(rule, 400)),
        scrollback.width,
        "",
        "  ",
    ));
    for (heading, lines) in changes.iter().map(diff::of_file) {
        scrollback.add([format!("  {heading}")].into_iter().chain(lines));
    }
    if changes.is_empty() {
        let arguments = || format!("{:#}", serde_json::Value::from(call.parsed().unwrap_or_default()));
        let text = sanitize(&command_of(call).unwrap_or_else(arguments));
        scrollback.add(text.lines().map(|line| format!("    {ACCENT}{line}{ACCENT:#}")));
    }
}
