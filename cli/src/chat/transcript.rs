//! Turns a run's events into lines for the scrollback, and into rows that show what is under way.

use bogie_harness::{History, Petition};
use bogie_rail::{Block, Call, Ending, Event, Evidence, FlowEvent, Output, Purpose, State, Status};

use super::marks::Marks;
use super::page::Page;
use super::screen::wrapped;
use super::{diff, markdown};
use crate::conversation::calls::{Item, Stage, Turn, command_of, is_edit, is_text, plan_of};
use crate::render::events::Narrator;
use crate::render::flow_progress::Picture;
use crate::render::terminal::{ACCENT, BAD, DOUBTFUL, FAINT, GOOD, STRONG, counted, one_line, plain};

/// The lines of a result, and of a file's diff, that are shown before the rest is folded.
const RESULT_LINES: usize = 4;
const DIFF_LINES: usize = 30;
/// Of a run that is taken up, only the last events are shown.
const REPLAYED: usize = 400;

#[derive(Default)]
pub struct Transcript {
    pub state: State,
    /// The size of the last request and its reply, in tokens.
    pub context: u64,
    pub marks: Marks,
    turn: Turn,
    /// The end of what the latest command has printed.
    pub printed: String,
    stream: markdown::Stream,
    /// All that has come of the reply, until it is whole.
    streamed: String,
    running: Vec<String>,
    doing: String,
    plan: Vec<Item>,
    flow: Picture,
    /// For the events that look here as they do in `bogie run`.
    narrator: Narrator,
}

impl Transcript {
    pub fn replay(&mut self, events: &[Event], run: Option<&History>, page: &mut Page) {
        let (earlier, recent) = events.split_at(events.len().saturating_sub(REPLAYED));
        earlier.iter().for_each(|event| self.remember(event));
        if let Some(run) = run.filter(|_| !earlier.is_empty()) {
            page.notice(&format!("`bogie show {}` has the earlier turns.", run.id()));
        }
        recent.iter().for_each(|event| self.apply(event, run, page));
    }

    /// Takes in `event` without showing it.
    pub fn remember(&mut self, event: &Event) {
        self.state.apply(event);
        self.turn.apply(event);
        self.flow.apply(event, &self.state);
        self.marks.apply(event, &self.state);
        match event {
            Event::Opened { .. } => (self.flow, self.doing, self.running) = Default::default(),
            Event::User { queued: None, .. } => self.plan.clear(),
            Event::Replied { reply, .. } => {
                self.context = reply.usage.map_or(self.context, |usage| usage.total())
            }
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

    pub fn apply(&mut self, event: &Event, run: Option<&History>, page: &mut Page) {
        self.remember(event);
        match event {
            Event::Delta { text } => {
                self.streamed += text;
                self.stream.push(text);
            }
            Event::Replied { reply, .. } => {
                if std::mem::take(&mut self.streamed).is_empty() {
                    self.stream.push(&Block::words(&reply.blocks));
                }
                self.end_words(page);
            }
            Event::User { text, .. } => page.said(text),
            Event::CallEnded { call, output } => {
                if let Some(call) = self.turn.call(call) {
                    self.result(call, output, page);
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
                    page.block([format!("{ACCENT}±{ACCENT:#} {heading}")]);
                    page.fold(heading, lines, 0..shown);
                }
                if count > changes.len() {
                    page.notice(&format!(
                        "{} changed too; /diff shows all.",
                        counted(count - changes.len(), "more file")
                    ));
                }
            }
            Event::Ended(ending) => {
                self.end_words(page);
                self.ending(ending, page);
            }
            Event::Progress { .. }
            | Event::CallStarted { .. }
            | Event::Asked { .. }
            | Event::Answered { .. }
            | Event::Flow(FlowEvent::Doing { .. } | FlowEvent::Answered { .. }) => {}
            // These are for the model, and repeat what has been shown.
            Event::Note { rail, .. } if rail == "goal" || rail == "chat" => {}
            _ => {
                if matches!(event, Event::RequestFailed { .. }) {
                    self.end_words(page);
                }
                let lines = self.narrator.say(event, &self.state);
                // A step is in the live picture until it ends.
                if !matches!(event, Event::Flow(FlowEvent::Started { .. })) {
                    page.aside(lines.lines().map(str::trim_start));
                }
            }
        }
    }

    fn end_words(&mut self, page: &mut Page) {
        page.add(std::mem::take(&mut self.stream).rest(page.width));
    }

    /// Shows what a task has left unfinished, and gives the words of a reply that was cut off.
    pub fn settle(&mut self, page: &mut Page) -> Option<String> {
        self.end_words(page);
        for call in std::mem::take(&mut self.running).iter().filter_map(|id| self.turn.call(id)) {
            page.block([format!("{FAINT}•{FAINT:#} {}", title(call, page.width - 2))]);
        }
        Some(std::mem::take(&mut self.streamed)).filter(|words| !words.is_empty())
    }

    fn result(&self, call: &Call, output: &Output, page: &mut Page) {
        let dot = if output.error { BAD } else { GOOD };
        let heading = format!("{dot}•{dot:#} {}", title(call, page.width.saturating_sub(2)));
        if let Some(answer) = &output.answer {
            return page.add(markdown::render(&answer.text, page.width));
        }
        if call.name == "plan" && !output.error {
            return page.block(
                [format!("{dot}•{dot:#} {STRONG}plan{STRONG:#}")]
                    .into_iter()
                    .chain(self.checklist(page.width)),
            );
        }
        let lines = match output.text.starts_with("Error: interrupted") {
            true => {
                printed(&format!("{}[interrupted]", if call.name == "bash" { &self.printed } else { "" }))
            }
            false => printed(&output.text),
        };
        let count = lines.len();
        let shown = match &*call.name {
            // A command sums up at its end, and an error at its start.
            "bash" => count.saturating_sub(RESULT_LINES)..count,
            "read" | "grep" | "glob" | "more_tools" if !output.error => 0..0,
            _ if is_edit(call) && !output.error => return page.block([heading]),
            _ => 0..count.min(RESULT_LINES),
        };
        page.block([heading]);
        page.fold(
            format!("{STRONG}{}{STRONG:#} {}", one_line(&call.name, 40), plain(&call.subject())),
            lines,
            shown,
        );
    }

    fn checklist(&self, width: usize) -> impl Iterator<Item = String> {
        self.plan.iter().take(50).map(move |Item { step, status }| {
            let (style, mark) = match status {
                Stage::Completed => (FAINT, '✓'),
                Stage::InProgress => (ACCENT, '→'),
                Stage::Pending => (anstyle::Style::new(), '○'),
            };
            format!("  {style}{mark} {}{style:#}", one_line(step, width - 4))
        })
    }

    fn ending(&self, ending: &Ending, page: &mut Page) {
        if let Some(result) = ending.result.as_ref().filter(|_| self.state.flow().is_some()) {
            let is_json = self.state.returned().is_some_and(|(value, _)| !value.is_string())
                && result.starts_with(['{', '[']);
            page.add(markdown::render(
                &if is_json { format!("```\n{result}\n```") } else { result.clone() },
                page.width,
            ));
        }
        let (name, reason) = (ending.status.name(), plain(ending.reason.as_deref().unwrap_or_default()));
        let line = match (ending.status, ending.evidence) {
            (Status::Waiting, _) => return,
            (Status::Complete, Evidence::None) => format!("{FAINT}complete, with nothing checked{FAINT:#}"),
            (Status::Complete, _) => format!("{GOOD}complete{GOOD:#}: the goal is met"),
            (Status::Failed, _) => format!("{BAD}{name}{BAD:#}: {reason}"),
            _ => format!("{DOUBTFUL}{name}{DOUBTFUL:#}: {reason}"),
        };
        page.block(wrapped(&line, page.width, "", "  "));
    }

    /// What is happening, in a few words.
    pub fn activity(&self) -> String {
        let step = self.plan.iter().find(|item| item.status == Stage::InProgress);
        let doing = if self.doing.is_empty() { "working" } else { &self.doing };
        step.map_or(doing.into(), |item| format!("{doing} · {}", item.step))
    }

    /// Moves the words that have settled to `page`, and gives at most `most` rows for the rest of what is under way.
    pub fn live(&mut self, page: &mut Page, shows_calls: bool, most: usize) -> Vec<String> {
        let width = page.width;
        page.add(self.stream.take_settled(width));
        let mut lines = self.stream.rest(width);
        for call in self.running.iter().filter(|_| shows_calls).filter_map(|id| self.turn.call(id)) {
            lines.extend([String::new(), format!("{FAINT}•{FAINT:#} {}", title(call, width - 2))]);
            let output = if call.name == "bash" { printed(&self.printed) } else { Vec::new() };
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

/// A tool's output, without its colours and the parts of a line that it has written over.
fn printed(text: &str) -> Vec<String> {
    let text = lazy_regex::regex_replace_all!(r"\x1b\[[0-9;]*[mK]", text.trim_end(), "");
    let line =
        |line: &str| format!("    {FAINT}{}{FAINT:#}", plain(line.rsplit('\r').next().unwrap_or(line)));
    text.lines().map(line).collect()
}

fn title(call: &Call, width: usize) -> String {
    let name = one_line(&call.name, 40);
    format!(
        "{STRONG}{name}{STRONG:#} {}",
        one_line(&call.subject(), width.saturating_sub(name.len() + 1).max(10))
    )
}

/// All that a call would do, with nothing folded or cut.
pub fn petition(Petition { call, rule, role, is_child, changes, .. }: &Petition, page: &mut Page) {
    let heading = format!(
        "{DOUBTFUL}?{DOUBTFUL:#} The {}{} wants to use {STRONG}{}{STRONG:#}",
        plain(role),
        if *is_child { " subagent" } else { "" },
        one_line(&call.name, 100)
    );
    page.block(wrapped(
        &format!("{heading} {FAINT}({}){FAINT:#}", one_line(rule, 400)),
        page.width,
        "",
        "  ",
    ));
    for (heading, lines) in changes.iter().map(diff::of_file) {
        page.add([format!("  {heading}")].into_iter().chain(lines));
    }
    if changes.is_empty() {
        let arguments = || format!("{:#}", serde_json::Value::from(call.parsed().unwrap_or_default()));
        let text = plain(&command_of(call).unwrap_or_else(arguments));
        page.add(text.lines().map(|line| format!("    {ACCENT}{line}{ACCENT:#}")));
    }
}
