//! Turns events into lines for people, as they happen or from a journal.

use std::collections::HashMap;

use bogie_rail::{Author, Block, Call, Event, FlowEvent, Output, Proof, State};

use crate::render::summary;
use crate::render::terminal::{BAD, DOUBTFUL, FAINT, GOOD, STRONG, counted, one_line, plain};

const WIDTH: usize = 140;
const MARGIN: &str = "     ";

#[derive(Default)]
pub struct Narrator {
    /// Whether the events are from a journal, which has no deltas, and whose reader wants more of each result.
    replay: bool,
    /// The calls that have no line yet.
    unannounced: HashMap<String, Call>,
    /// The call whose line came last.
    latest: String,
    labels: HashMap<String, String>,
    mid_line: bool,
    /// The phase and label of each step of a flow that is under way.
    steps: HashMap<String, String>,
}

impl Narrator {
    pub fn for_journal() -> Self {
        Self { replay: true, ..Self::default() }
    }

    /// What to print for `event`, which led to `state`.
    pub fn say(&mut self, event: &Event, state: &State) -> String {
        if let Event::Delta { text } = event {
            return self.stream(text);
        }
        let end_of_words = if std::mem::take(&mut self.mid_line) { "\n" } else { "" };
        let lines = match event {
            Event::Replied { reply, .. } => {
                self.unannounced =
                    Block::calls(&reply.blocks).map(|call| (call.id.clone(), call.clone())).collect();
                self.labels.clear();
                if self.replay { indented(&Block::words(&reply.blocks)) } else { String::new() }
            }
            Event::CallStarted { call, .. } | Event::Asked { call, .. } => self.announce(call, state),
            Event::CallEnded { call, output } => self.announce(call, state) + &self.result(call, output),
            Event::RequestFailed { reason, retry_in_ms: Some(wait), .. } => {
                format!(
                    "{DOUBTFUL}retrying in {:.1} s:{DOUBTFUL:#} {}\n",
                    *wait as f64 / 1000.0,
                    one_line(reason, 2 * WIDTH)
                )
            }
            Event::Warning { text } => format!("{DOUBTFUL}warning:{DOUBTFUL:#} {}\n", plain(text)),
            Event::User { text, queued } if self.replay || queued.is_some() => {
                format!("{STRONG}you:{STRONG:#}\n{}", indented(text))
            }
            Event::Flow(event) => self.step(event, state),
            // A flow has no model to tell, and its ending says the same.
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
                        .map(|line| format!("{MARGIN}  {FAINT}{}{FAINT:#}\n", one_line(line, WIDTH)))
                        .collect();
                    format!(
                        "{MARGIN}{}\n{}",
                        summary::verdict(proof),
                        String::from_iter(why.into_iter().rev())
                    )
                };
                evaluation.proofs.iter().map(line).collect()
            }
            Event::Note { rail, text } => {
                format!("{MARGIN}{FAINT}[{}] {}{FAINT:#}\n", plain(rail), one_line(text, WIDTH))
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
                format!("{FAINT}forked from {} at turn {turn}{FAINT:#}\n", plain(from))
            }
            Event::Ended(ending) if self.replay => {
                format!("{FAINT}ended {}{FAINT:#}\n", ending.status.name())
            }
            _ => String::new(),
        };
        format!("{end_of_words}{lines}")
    }

    fn step(&mut self, event: &FlowEvent, state: &State) -> String {
        match event {
            FlowEvent::Started { step, label, phase, .. } => {
                let name = one_line(
                    &if phase.is_empty() { label.clone() } else { format!("{phase} / {label}") },
                    100,
                );
                let line = format!("{FAINT}start  {name} ({:.16}){FAINT:#}\n", plain(step));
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
            FlowEvent::Asked { step, .. } => {
                format!("{DOUBTFUL}waits{DOUBTFUL:#}  {}\n", self.steps.remove(step).unwrap_or_default())
            }
            FlowEvent::Answered { value, .. } => {
                format!("{STRONG}you answered:{STRONG:#} {}\n", one_line(&value.to_string(), WIDTH))
            }
            FlowEvent::Logged { text } => indented(text),
            _ => String::new(),
        }
    }

    fn stream(&mut self, words: &str) -> String {
        let mut lines = String::new();
        for part in plain(words).split_inclusive('\n') {
            lines.extend([if self.mid_line { "" } else { MARGIN }, part]);
            self.mid_line = !part.ends_with('\n');
        }
        lines
    }

    fn announce(&mut self, id: &str, state: &State) -> String {
        // A call that an earlier process left open came with no reply that this one saw.
        let open = || {
            state
                .open_calls()
                .iter()
                .map(|(call, _)| call)
                .find(|call| call.id == id && !self.labels.contains_key(id))
        };
        let Some(call) = self.unannounced.remove(id).or_else(|| open().cloned()) else {
            return String::new();
        };
        let (name, subject) = (one_line(&call.name, 40), call.subject());
        self.labels.insert(id.into(), format!("{name} {}: ", one_line(&subject, 40)));
        self.latest = id.into();
        format!(
            "{FAINT}{:>4}{FAINT:#} {STRONG}{name}{STRONG:#} {}\n",
            state.turns(),
            one_line(&subject, WIDTH)
        )
    }

    /// The ends of a result: its last line is where commands sum up, and its first where errors do.
    fn result(&mut self, id: &str, output: &Output) -> String {
        let label = self.labels.get(id).filter(|_| self.latest != id).cloned().unwrap_or_default();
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
    plain(text.trim()).lines().map(|line| format!("{MARGIN}{line}\n")).collect()
}
