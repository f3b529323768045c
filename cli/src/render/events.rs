//! Turns events into lines for people, as they happen or from a journal.

use std::collections::HashMap;

use anstream::adapter::strip_str;
use bogie_rail::{Author, Block, Call, Event, FlowEvent, ItemStatus, Output, Pause, Proof, State};

use crate::render::summary;
use crate::render::terminal::{BAD, FAINT, GOOD, STRONG, WARNING, counted, one_line, sanitize};

const WIDTH: usize = 140;
const MARGIN: &str = "     ";

/// Formats a run's events, in order, as styled lines. The caller writes them out.
#[derive(Default)]
pub struct EventPrinter {
    /// True if the events come from a journal. A journal has no streamed deltas, and its reader wants more of
    /// each result.
    replay: bool,
    /// The calls of the latest reply that have not been printed yet, by id.
    unprinted_calls: HashMap<String, Call>,
    /// The id of the call that was printed last.
    latest_call: String,
    /// For each printed call, the prefix of its result's lines when another call was printed in between.
    labels: HashMap<String, String>,
    /// True if streamed text has left the cursor in the middle of a line.
    mid_line: bool,
    /// The phase and label of each step of a flow that is under way.
    steps: HashMap<String, String>,
    /// The status of each item of a backlog that has been recorded.
    items: HashMap<String, ItemStatus>,
    pauses: PauseFilter,
}

/// Keeps the many tries of a long outage down to a line now and then.
#[derive(Default)]
pub struct PauseFilter {
    /// The time of the next try that was named last.
    shown_until: Option<u64>,
}

impl PauseFilter {
    const QUIET_MS: u64 = 10 * 60 * 1000;

    /// Starts afresh if `event` ends a pause.
    pub fn forget_after(&mut self, event: &Event) {
        if matches!(event, Event::Unpaused | Event::Opened { .. }) {
            self.shown_until = None;
        }
    }

    /// True for the first pause of an outage, and for one that ends much later than the last that was shown.
    pub fn is_news(&mut self, pause: &Pause) -> bool {
        let is_news =
            self.shown_until.is_none_or(|shown| pause.until >= shown.saturating_add(Self::QUIET_MS));
        if is_news {
            self.shown_until = Some(pause.until);
        }
        is_news
    }

    /// False for a retry that a pause speaks for.
    pub fn shows_retry(&self, wait_ms: u64) -> bool {
        self.shown_until.is_none() && wait_ms < 10_000
    }
}

impl EventPrinter {
    pub fn for_journal() -> Self {
        Self { replay: true, ..Self::default() }
    }

    /// Returns the lines to print for `event`. `state` already includes the event.
    pub fn render(&mut self, event: &Event, state: &State) -> String {
        if let Event::Delta { text } = event {
            return self.stream(text);
        }
        let line_break = if std::mem::take(&mut self.mid_line) { "\n" } else { "" };
        self.pauses.forget_after(event);
        let lines = match event {
            Event::Replied { reply, .. } => {
                self.unprinted_calls =
                    Block::calls(&reply.blocks).map(|call| (call.id.clone(), call.clone())).collect();
                self.labels.clear();
                if self.replay { indented(&Block::words(&reply.blocks)) } else { String::new() }
            }
            Event::CallStarted { call, .. } | Event::Asked { call, .. } => self.call_line(call, state),
            Event::CallEnded { call, output } => {
                self.call_line(call, state) + &self.result_lines(call, output)
            }
            Event::Paused(pause) if self.pauses.is_news(pause) => {
                format!("{WARNING}paused{WARNING:#} {}\n", summary::pause_line(pause))
            }
            Event::Unpaused => {
                format!("{FAINT}the pause is over{FAINT:#}\n")
            }
            Event::RequestFailed { reason, retry_in_ms: Some(wait), .. }
                if self.pauses.shows_retry(*wait) =>
            {
                format!(
                    "{WARNING}retrying in {:.1} s:{WARNING:#} {}\n",
                    *wait as f64 / 1000.0,
                    one_line(reason, 2 * WIDTH)
                )
            }
            Event::Warning { text } => format!("{WARNING}warning:{WARNING:#} {}\n", sanitize(text)),
            Event::User { text, queued } if self.replay || queued.is_some() => {
                format!("{STRONG}you:{STRONG:#}\n{}", indented(text))
            }
            Event::Attached { name, .. } => {
                format!("{MARGIN}{FAINT}with the picture {}{FAINT:#}\n", one_line(name, WIDTH))
            }
            Event::Flow(event) => self.flow_lines(event, state),
            // A flow has no model to read a note, and the flow's ending repeats the note's text.
            Event::Note { .. } if state.flow().is_some() => String::new(),
            Event::Progress { text } => format!("{MARGIN}{FAINT}{}{FAINT:#}\n", one_line(text, WIDTH)),
            Event::Evaluated(evaluation) => {
                let line = |proof: &Proof| {
                    let why = proof
                        .detail
                        .lines()
                        .rev()
                        .filter(|line| !line.trim().is_empty())
                        .take(if proof.passed { 0 } else { 3 });
                    let why: Vec<_> = why
                        .map(|line| {
                            format!(
                                "{MARGIN}  {FAINT}{}{FAINT:#}\n",
                                one_line(&strip_str(line).to_string(), WIDTH)
                            )
                        })
                        .collect();
                    format!(
                        "{MARGIN}{}\n{}",
                        summary::proof_line(proof),
                        String::from_iter(why.into_iter().rev())
                    )
                };
                evaluation.proofs.iter().map(line).collect()
            }
            Event::Note { rail, text } => {
                format!("{MARGIN}{FAINT}[{}] {}{FAINT:#}\n", sanitize(rail), one_line(text, WIDTH))
            }
            Event::Answered { text, .. } if text == bogie_rail::Question::NOBODY_ATTACHED => {
                format!("{MARGIN}{FAINT}[declined: {text}]{FAINT:#}\n")
            }
            Event::Answered { text, .. } => {
                format!("{STRONG}you answered:{STRONG:#} {}\n", one_line(text, WIDTH))
            }
            Event::Checkpoint(checkpoint)
                if self.replay && state.flow().is_none() && checkpoint.by == Author::Agent =>
            {
                format!("{MARGIN}{FAINT}[turn {} changed files]{FAINT:#}\n", checkpoint.turn)
            }
            Event::Forked { from, turn } => {
                format!("{FAINT}forked from {} at turn {turn}{FAINT:#}\n", sanitize(from))
            }
            Event::Ended(ending) if self.replay => {
                format!("{FAINT}ended {}{FAINT:#}\n", ending.status.name())
            }
            _ => String::new(),
        };
        format!("{line_break}{lines}")
    }

    fn flow_lines(&mut self, event: &FlowEvent, state: &State) -> String {
        match event {
            // The lines about items say what came of these.
            FlowEvent::Started { kind, .. } if kind == "git" => String::new(),
            FlowEvent::Ended { step, .. } if !self.steps.contains_key(step) => String::new(),
            FlowEvent::Item { item } => {
                let before = self.items.insert(item.key.clone(), item.status);
                let is_news =
                    before.is_some_and(|before| before != item.status) && item.status != ItemStatus::Running;
                if is_news { super::items::news(item) } else { String::new() }
            }
            FlowEvent::Started { step, label, phase, .. } => {
                let name = one_line(
                    &if phase.is_empty() { label.clone() } else { format!("{phase} / {label}") },
                    100,
                );
                let line = format!("{FAINT}start  {name} ({:.16}){FAINT:#}\n", sanitize(step));
                self.steps.insert(step.clone(), name);
                line
            }
            FlowEvent::Ended { step, outcome, spent, .. } => {
                let name = self.steps.remove(step).unwrap_or_default();
                let spent = if state.delegated(step).unreported > 0 {
                    format!("{FAINT}, tokens unknown{FAINT:#}")
                } else if spent.tokens > 0 {
                    format!("{FAINT}, {}{FAINT:#}", counted(spent.tokens, "token"))
                } else {
                    String::new()
                };
                match outcome["reason"].as_str() {
                    Some(reason) => {
                        format!("{BAD}failed{BAD:#} {name}{spent}: {}\n", one_line(reason, WIDTH))
                    }
                    None => format!("{GOOD}done{GOOD:#}   {name}{spent}\n"),
                }
            }
            FlowEvent::Replayed { steps } => {
                format!("{FAINT}replayed {}, at no cost{FAINT:#}\n", counted(steps.len(), "step"))
            }
            FlowEvent::Asked { step, .. } | FlowEvent::Suspended { step, .. } => {
                format!("{WARNING}waits{WARNING:#}  {}\n", self.steps.remove(step).unwrap_or_default())
            }
            FlowEvent::Answered { value, .. } => {
                format!("{STRONG}you answered:{STRONG:#} {}\n", one_line(&value.to_string(), WIDTH))
            }
            FlowEvent::Logged { text } => indented(text),
            _ => String::new(),
        }
    }

    fn stream(&mut self, text: &str) -> String {
        let mut lines = String::new();
        for part in sanitize(text).split_inclusive('\n') {
            lines.extend([if self.mid_line { "" } else { MARGIN }, part]);
            self.mid_line = !part.ends_with('\n');
        }
        lines
    }

    fn call_line(&mut self, id: &str, state: &State) -> String {
        // After a resume, this printer has not seen the reply that made an open call, so look for the call in
        // the state.
        let open = || {
            state
                .open_calls()
                .iter()
                .map(|(call, _)| call)
                .find(|call| call.id == id && !self.labels.contains_key(id))
        };
        let Some(call) = self.unprinted_calls.remove(id).or_else(|| open().cloned()) else {
            return String::new();
        };
        let name = one_line(&call.name, 40);
        let subject = call.subject();
        self.labels.insert(id.into(), format!("{name} {}: ", one_line(&subject, 40)));
        self.latest_call = id.into();
        format!(
            "{FAINT}{:>4}{FAINT:#} {STRONG}{name}{STRONG:#} {}\n",
            state.turns(),
            one_line(&subject, WIDTH)
        )
    }

    /// Abridges a tool's result. Commands sum up in their last lines, and errors in their first.
    fn result_lines(&mut self, id: &str, output: &Output) -> String {
        let label = self.labels.get(id).filter(|_| self.latest_call != id).cloned().unwrap_or_default();
        let lines: Vec<_> = output.text.lines().filter(|line| !line.trim().is_empty()).collect();
        let style = if output.error { BAD.effects(anstyle::Effects::new()) } else { FAINT };
        let shown = match lines.len() {
            count if count <= 3 => lines.iter().map(|&line| line.to_owned()).collect(),
            _ if output.text.starts_with("Error: ") => vec![lines[0].to_owned()],
            count if output.error || self.replay => [format!("… {count} lines")]
                .into_iter()
                .chain(lines[count - 3..].iter().map(|&l| l.into()))
                .collect(),
            count if self.labels.get(id).is_some_and(|label| label.starts_with("bash ")) => {
                vec![format!("{count} lines, ending: {}", lines[count - 1])]
            }
            count => vec![format!("{count} lines")],
        };
        shown
            .iter()
            .map(|line| format!("{MARGIN}  {style}{label}{}{style:#}\n", one_line(line, WIDTH)))
            .collect()
    }
}

fn indented(text: &str) -> String {
    sanitize(text.trim()).lines().map(|line| format!("{MARGIN}{line}\n")).collect()
}
