//! The live picture of a flow at the bottom of a terminal: its phases, the steps under way, and the spend.

use std::fmt::Write;
use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Duration;

use bogie_rail::{Event, FlowEvent, State};
use indicatif::{ProgressBar, ProgressState, ProgressStyle};
use parking_lot::{Mutex, MutexGuard};

use crate::render::terminal::{self, counted, one_line};

const PHASES: usize = 6;
const STEPS: usize = 10;
const FRAME: Duration = Duration::from_millis(100);

/// Without a flow, or in a pipe, it only passes lines on.
#[derive(Default)]
pub struct Tree {
    bar: Option<ProgressBar>,
    picture: Arc<Mutex<Picture>>,
}

#[derive(Default)]
pub struct Picture {
    phases: Vec<Phase>,
    total: String,
}

#[derive(Default)]
struct Phase {
    name: String,
    ended: usize,
    /// Those of the steps that have ended.
    tokens: u64,
    running: Vec<Running>,
}

struct Running {
    step: String,
    label: String,
    doing: String,
    tokens: u64,
}

fn locked(picture: &Mutex<Picture>) -> MutexGuard<'_, Picture> {
    picture.lock()
}

impl Tree {
    /// Takes in `event`, and prints the `lines` that tell of it above the picture.
    pub fn show(&mut self, event: &Event, state: &State, lines: &str) {
        let starts = matches!(event, Event::Flow(FlowEvent::Started { .. }));
        if starts && self.bar.is_none() && std::io::stderr().is_terminal() {
            let picture = self.picture.clone();
            let draw = move |_: &ProgressState, screen: &mut dyn Write| {
                let _into_memory = write!(screen, "{}", locked(&picture));
            };
            let style = ProgressStyle::with_template("{tree}, {elapsed} {spinner}")
                .map(|style| style.with_key("tree", draw));
            self.bar = style
                .ok()
                .map(|style| ProgressBar::new_spinner().with_style(style))
                .filter(|bar| !bar.is_hidden());
            self.bar.iter().for_each(|bar| bar.enable_steady_tick(FRAME));
        }
        if let Some(bar) = self.bar.take_if(|_| matches!(event, Event::Ended(_))) {
            bar.finish_and_clear();
        }
        let Some(bar) = &self.bar else { return terminal::tell(lines) };
        locked(&self.picture).apply(event, state);
        if !starts && !lines.is_empty() {
            bar.suspend(|| terminal::tell(lines));
        }
    }
}

impl Picture {
    fn running(&mut self, wanted: &str) -> Option<&mut Running> {
        self.phases.iter_mut().flat_map(|phase| &mut phase.running).find(|running| running.step == wanted)
    }

    pub fn apply(&mut self, event: &Event, state: &State) {
        match event {
            Event::Flow(FlowEvent::Started { step, label, phase: name, .. }) => {
                let index = self.phases.iter().rposition(|phase| phase.name == *name).unwrap_or_else(|| {
                    self.phases.push(Phase { name: name.clone(), ..Phase::default() });
                    self.phases.len() - 1
                });
                self.phases[index].running.push(Running {
                    step: step.clone(),
                    label: one_line(label, 24),
                    doing: String::new(),
                    tokens: 0,
                });
            }
            Event::Flow(FlowEvent::Ended { step, .. } | FlowEvent::Asked { step, .. }) => {
                for phase in &mut self.phases {
                    for gone in phase.running.extract_if(.., |running| running.step == *step) {
                        phase.tokens += gone.tokens;
                        phase.ended += usize::from(matches!(event, Event::Flow(FlowEvent::Ended { .. })));
                    }
                }
            }
            Event::Flow(FlowEvent::Doing { step, text }) => {
                return self.running(step).into_iter().for_each(|running| running.doing = one_line(text, 34));
            }
            Event::Delegated { agent, spend, .. } => {
                self.running(agent).into_iter().for_each(|running| running.tokens = spend.usage.total())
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

impl std::fmt::Display for Picture {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // Phases with work under way go before those that are merely recent.
        let mut shown: Vec<_> = self.phases.iter().enumerate().collect();
        shown.sort_by_key(|(index, phase)| std::cmp::Reverse((!phase.running.is_empty(), *index)));
        shown.truncate(PHASES);
        shown.sort_by_key(|(index, _)| *index);
        let mut room = STEPS;
        for (_, Phase { name, ended, tokens, running }) in shown {
            let tokens = tokens + running.iter().map(|running| running.tokens).sum::<u64>();
            let name = if name.is_empty() { "steps".into() } else { one_line(name, 36) };
            writeln!(f, "{name}: {ended} ended, {} running, {}", running.len(), counted(tokens, "token"))?;
            for Running { label, doing, tokens, .. } in running.iter().take(room) {
                writeln!(f, "  - {label:<24} {tokens:>9}  {doing}")?;
            }
            room = room.saturating_sub(running.len());
        }
        write!(f, "{}", self.total)
    }
}
