//! The rows below the transcript: what is under way, a question, the editor, and the status line.

use std::time::Duration;

use super::Chat;
use super::screen::wrapped;
use crate::conversation::Mode;
use crate::render::terminal::{ACCENT, DOUBTFUL, FAINT, one_line};

const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
const STEERS_SHOWN: usize = 3;

impl Chat {
    pub(super) fn footer(&self) -> Vec<String> {
        let is_planning = self.thread().outlook.as_ref().is_some_and(|now| Mode::of(now) == Mode::Plan);
        let (width, mut rows) = (self.page.width, vec![String::new()]);
        let mut hint = match self.questions {
            0 if is_planning => "Describe what to plan; Shift-Tab lets the agent act",
            0 => "Describe a task, or type / for commands",
            _ => "Your answer",
        };
        if let Some((ask, chosen)) = &self.ask {
            // Words are a denial.
            let typed = ["", "1", "2"].iter().position(|text| *text == self.editor.text());
            let chosen = typed.map_or(2, |typed| typed.checked_sub(1).unwrap_or(*chosen));
            let choices = ["Allow once".into(), format!("Always allow {}", ask.kind()), "Deny".into()];
            rows.extend(choices.iter().enumerate().map(|(at, choice)| {
                let (style, mark) = if at == chosen { (ACCENT, '›') } else { (anstyle::Style::new(), ' ') };
                format!("{style}{mark} {}. {choice}{style:#}", at + 1)
            }));
            hint = "Or deny it, and say what to do instead";
        } else if let Some(began) = self.began {
            let spinner = SPINNER[(began.elapsed().as_millis() / 100) as usize % SPINNER.len()];
            let time = humantime::format_duration(Duration::from_secs(began.elapsed().as_secs()));
            let (activity, more) = match self.work {
                Some(_) => (self.thread().transcript.activity(), format!("{time} · Esc interrupts")),
                None => ("stopping".into(), "Ctrl-C leaves now".into()),
            };
            let activity = one_line(&activity, width.saturating_sub(more.len() + 4).max(8));
            rows.push(format!("{ACCENT}{spinner}{ACCENT:#} {activity} {FAINT}· {more}{FAINT:#}"));
            hint = if self.flow.is_some() { "" } else { "Type to steer it" };
        }
        let steers = self.steers.iter().rev().take(STEERS_SHOWN).rev();
        rows.extend(steers.map(|steer| format!("{FAINT}↳ {}{FAINT:#}", one_line(&steer.text, width - 2))));
        let rule = format!("{FAINT}{}{FAINT:#}", "─".repeat(width));
        let hint = if self.is_about_to_quit { "Ctrl-C again leaves" } else { hint };
        rows.extend([rule.clone()].into_iter().chain(self.editor.rows(width, hint)).chain([rule]));
        rows.extend(if self.menu.is_open() {
            self.menu.rows(width)
        } else {
            wrapped(&self.status(), width, "  ", "  ")
        });
        rows
    }

    fn status(&self) -> String {
        let thread = self.thread();
        let Some(outlook) = &thread.outlook else { return format!("{DOUBTFUL}no model{DOUBTFUL:#}") };
        let (mode, spend) = (Mode::of(outlook), thread.transcript.state.spend());
        let percent = |part: u64, whole: u64| part.saturating_mul(100) / whole.max(1);
        let has_spent = spend.usage.total() > 0;
        let flow = thread.transcript.state.flow();
        let facts = [
            Some(one_line(flow.unwrap_or(&outlook.role), 30)),
            Some(one_line(&outlook.model, 40)),
            (outlook.goal.is_some() || !outlook.checks.is_empty())
                .then(|| "goal".into())
                .filter(|_| mode != Mode::Plan),
            flow.is_none()
                .then(|| format!("{}% context", percent(thread.transcript.context, outlook.window))),
            has_spent.then(|| {
                spend.cost().map_or(format!("{} tokens", spend.usage.total()), |cost| cost.to_string())
            }),
            has_spent
                .then(|| format!("{}% cached", percent(spend.usage.cached_tokens, spend.usage.input_tokens))),
        ];
        let warning =
            if outlook.confined { String::new() } else { format!(" {DOUBTFUL}sandbox off{DOUBTFUL:#}") };
        let facts: String = facts.iter().flatten().map(|fact| format!(" · {fact}")).collect();
        format!("{ACCENT}{}{ACCENT:#}{warning}{FAINT}{facts}{FAINT:#}", mode.name())
    }
}
