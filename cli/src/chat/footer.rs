//! The rows below the transcript: what is under way, a question, the editor, and the status line.

use std::time::Duration;

use super::Chat;
use super::screen::wrapped;
use crate::conversation::PermissionMode;
use crate::render::terminal::{ACCENT, FAINT, WARNING, one_line};

const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
const MAX_STEERING_ROWS: usize = 3;

impl Chat {
    pub(super) fn footer(&self) -> Vec<String> {
        let is_planning = self
            .current()
            .config
            .as_ref()
            .is_some_and(|config| PermissionMode::of(config) == PermissionMode::Plan);
        let width = self.scrollback.width;
        let mut rows = vec![String::new()];
        let mut hint = match self.open_questions {
            0 if is_planning => "Describe what to plan; Shift-Tab lets the agent act",
            0 => "Describe a task, or type / for commands",
            _ => "Your answer",
        };
        if let Some(menu) = &self.choice {
            // A typed number picks that choice, and any other text is a denial.
            let chosen = match &*self.editor.text() {
                "" => menu.selected,
                "1" => 0,
                "2" => 1,
                _ => 2,
            };
            rows.extend(menu.choices().iter().enumerate().flat_map(|(at, choice)| {
                let (style, mark) = if at == chosen { (ACCENT, '›') } else { (anstyle::Style::new(), ' ') };
                wrapped(
                    &format!("{style}{choice}{style:#}"),
                    width,
                    &format!("{style}{mark} {}. {style:#}", at + 1),
                    "     ",
                )
            }));
            hint = menu.hint();
        } else if let Some(busy_since) = self.busy_since {
            let spinner = SPINNER[(busy_since.elapsed().as_millis() / 100) as usize % SPINNER.len()];
            let time = humantime::format_duration(Duration::from_secs(busy_since.elapsed().as_secs()));
            let (activity, more) = match self.task {
                Some(_) if self.shell_script.is_some() => {
                    ("running your command".into(), format!("{time} · Esc interrupts"))
                }
                Some(_) => (self.current().transcript.activity(), format!("{time} · Esc interrupts")),
                None => ("stopping".into(), "Ctrl-C leaves now".into()),
            };
            let activity = one_line(&activity, width.saturating_sub(more.len() + 4).max(8));
            rows.push(format!("{ACCENT}{spinner}{ACCENT:#} {activity} {FAINT}· {more}{FAINT:#}"));
            hint = if self.flow.is_some() { "" } else { "Type to steer it" };
        }
        let steering = self.steering.iter().rev().take(MAX_STEERING_ROWS).rev();
        rows.extend(steering.map(|steer| format!("{FAINT}↳ {}{FAINT:#}", one_line(&steer.text, width - 2))));
        let rule = format!("{FAINT}{}{FAINT:#}", "─".repeat(width));
        let hint = if self.awaits_second_ctrl_c { "Ctrl-C again leaves" } else { hint };
        rows.extend([rule.clone()].into_iter().chain(self.editor.rows(width, hint)).chain([rule]));
        rows.extend(if self.menu.is_open() {
            self.menu.rows(width)
        } else {
            wrapped(&self.status(), width, "  ", "  ")
        });
        rows
    }

    fn status(&self) -> String {
        let open_run = self.current();
        let Some(config) = &open_run.config else { return format!("{WARNING}no model{WARNING:#}") };
        let mode = PermissionMode::of(config);
        let spend = open_run.transcript.state.spend();
        let percent = |part: u64, whole: u64| part.saturating_mul(100) / whole.max(1);
        let has_spent = spend.usage.total() > 0;
        let flow = open_run.transcript.state.flow();
        let facts = [
            Some(one_line(flow.unwrap_or(&config.role), 30)),
            Some(one_line(&config.model, 40)),
            config.effort.map(|effort| format!("{effort} effort")),
            (config.goal.is_some() || !config.checks.is_empty())
                .then(|| "goal".into())
                .filter(|_| mode != PermissionMode::Plan),
            flow.is_none()
                .then(|| format!("{}% context", percent(open_run.transcript.context_tokens, config.window))),
            has_spent.then(|| {
                spend.cost().map_or(format!("{} tokens", spend.usage.total()), |cost| cost.to_string())
            }),
            has_spent
                .then(|| format!("{}% cached", percent(spend.usage.cached_tokens, spend.usage.input_tokens))),
        ];
        let warning =
            if config.confined { String::new() } else { format!(" {WARNING}sandbox off{WARNING:#}") };
        let facts: String = facts.iter().flatten().map(|fact| format!(" · {fact}")).collect();
        format!("{ACCENT}{}{ACCENT:#}{warning}{FAINT}{facts}{FAINT:#}", mode.name())
    }
}
