//! The live display of a flow at the bottom of a terminal: its phases, the steps under way, and the spend.

use std::fmt::Write;
use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Duration;

use bogie_rail::{Event, FlowEvent, State};
use indicatif::{ProgressBar, ProgressState, ProgressStyle};
use parking_lot::Mutex;

use crate::render::summary;
use crate::render::terminal::{self, counted, one_line};

const MAX_PHASES: usize = 6;
const MAX_STEPS: usize = 10;
const FRAME: Duration = Duration::from_millis(100);

/// Keeps a [`FlowProgress`] drawn below the printed lines. Without a flow, or in a pipe, it only prints the
/// lines.
#[derive(Default)]
pub struct FlowProgressBar {
    bar: Option<ProgressBar>,
    progress: Arc<Mutex<FlowProgress>>,
}

/// A flow's phases, running steps and total spend, folded from its events. `Display` draws it.
#[derive(Default)]
pub struct FlowProgress {
    phases: Vec<Phase>,
    total: String,
    /// The line about a wait for the provider, during one.
    pause: Option<String>,
}

#[derive(Default)]
struct Phase {
    name: String,
    ended: usize,
    /// The tokens used by the phase's steps that have ended.
    tokens: u64,
    running: Vec<RunningStep>,
}

struct RunningStep {
    step: String,
    label: String,
    activity: String,
    tokens: u64,
}

impl FlowProgressBar {
    /// Updates the display with `event`, and prints that event's `lines` above it.
    pub fn show(&mut self, event: &Event, state: &State, lines: &str) {
        let starts = matches!(event, Event::Flow(FlowEvent::Started { .. }));
        if starts && self.bar.is_none() && std::io::stderr().is_terminal() {
            let progress = self.progress.clone();
            let draw = move |_: &ProgressState, screen: &mut dyn Write| {
                let _into_memory = write!(screen, "{}", progress.lock());
            };
            let style = ProgressStyle::with_template("{tree}, {elapsed} {spinner}")
                .map(|style| style.with_key("tree", draw));
            self.bar = style
                .ok()
                .map(|style| ProgressBar::new_spinner().with_style(style))
                .filter(|bar| !bar.is_hidden());
            if let Some(bar) = &self.bar {
                bar.enable_steady_tick(FRAME);
            }
        }
        if let Some(bar) = self.bar.take_if(|_| matches!(event, Event::Ended(_))) {
            bar.finish_and_clear();
        }
        let Some(bar) = &self.bar else { return terminal::eprint(lines) };
        self.progress.lock().apply(event, state);
        if !starts && !lines.is_empty() {
            bar.suspend(|| terminal::eprint(lines));
        }
    }
}

impl FlowProgress {
    fn running(&mut self, wanted: &str) -> Option<&mut RunningStep> {
        self.phases.iter_mut().flat_map(|phase| &mut phase.running).find(|running| running.step == wanted)
    }

    pub fn apply(&mut self, event: &Event, state: &State) {
        self.pause = state.pause().map(|pause| format!("paused until {}", summary::moment(pause.until)));
        match event {
            Event::Flow(FlowEvent::Started { step, label, phase: name, .. }) => {
                let index =
                    self.phases.iter().rposition(|phase| phase.name == *name).unwrap_or(self.phases.len());
                if index == self.phases.len() {
                    self.phases.push(Phase { name: name.clone(), ..Phase::default() });
                }

                self.phases[index].running.push(RunningStep {
                    step: step.clone(),
                    label: one_line(label, 24),
                    activity: String::new(),
                    tokens: 0,
                });
            }
            Event::Flow(
                FlowEvent::Ended { step, .. }
                | FlowEvent::Asked { step, .. }
                | FlowEvent::Suspended { step, .. },
            ) => {
                for phase in &mut self.phases {
                    for finished in phase.running.extract_if(.., |running| running.step == *step) {
                        phase.tokens += finished.tokens;
                        phase.ended += usize::from(matches!(event, Event::Flow(FlowEvent::Ended { .. })));
                    }
                }
            }
            Event::Flow(FlowEvent::Doing { step, text }) => {
                if let Some(running) = self.running(step) {
                    running.activity = one_line(text, 34);
                }
                return;
            }
            Event::Delegated { agent, spend, .. } => {
                if let Some(running) = self.running(agent) {
                    running.tokens = spend.usage.total();
                }
            }
            _ => return,
        }
        let spend = state.spend();
        self.total = format!(
            "{}{}, {}",
            counted(spend.usage.total(), "token"),
            if spend.unreported > 0 { " and an unknown number more" } else { "" },
            spend.cost().map_or("cost unknown".into(), |cost| cost.to_string())
        );
    }
}

impl std::fmt::Display for FlowProgress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // When there are too many phases, keep those with running steps first, and then the most recent.
        let mut shown: Vec<_> = self.phases.iter().enumerate().collect();
        shown.sort_by_key(|(index, phase)| std::cmp::Reverse((!phase.running.is_empty(), *index)));
        shown.truncate(MAX_PHASES);
        shown.sort_by_key(|(index, _)| *index);
        let mut room = MAX_STEPS;
        for (_, Phase { name, ended, tokens, running }) in shown {
            let tokens = tokens + running.iter().map(|running| running.tokens).sum::<u64>();
            let name = if name.is_empty() { "steps".into() } else { one_line(name, 36) };
            writeln!(f, "{name}: {ended} ended, {} running, {}", running.len(), counted(tokens, "token"))?;
            for RunningStep { label, activity, tokens, .. } in running.iter().take(room) {
                writeln!(f, "  - {label:<24} {tokens:>9}  {activity}")?;
            }
            room = room.saturating_sub(running.len());
        }
        if let Some(pause) = &self.pause {
            writeln!(f, "{pause}")?;
        }
        write!(f, "{}", self.total)
    }
}
