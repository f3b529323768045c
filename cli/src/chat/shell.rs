//! `!COMMAND`: a shell command of the user's own. The agent is told of it with the next message.

use std::time::Instant;

use bogie_harness::Error;
use bogie_rail::{CommandOutput, clip};

use super::transcript::output_lines;
use super::{Chat, ChatInput};
use crate::render::terminal::{ACCENT, BAD, STRONG, sanitize};

/// How many of the output's last lines are shown before the rest is folded.
const SHOWN_LINES: usize = 40;
/// The most of the output that the agent is told.
const TOLD_BYTES: usize = 12 * 1024;

impl Chat {
    pub(super) fn start_shell(&mut self, script: &str) -> Result<(), Error> {
        if script.is_empty() {
            return Err(Error::Refused("write a command after the `!`".into()));
        }
        self.expect_idle()?;
        self.scrollback.block(
            sanitize(script).lines().map(|line| format!("{ACCENT}!{ACCENT:#} {STRONG}{line}{STRONG:#}")),
        );
        let queue = self.queue.clone();
        let ended = move |outcome| drop(queue.send(ChatInput::ShellEnded(outcome)));
        self.task = Some(self.agent.conversation.spawn_shell(&self.runtime, script.into(), ended));
        self.shell_script = Some(script.into());
        self.busy_since = Some(Instant::now());
        self.choice = None;
        Ok(())
    }

    /// Shows how the command ended. Without an outcome, it was interrupted.
    pub(super) fn on_shell_end(&mut self, outcome: Option<Result<CommandOutput, Error>>) {
        self.busy_since = None;
        self.task = None;
        let script = self.shell_script.take().unwrap_or_default();
        let waiting = Vec::from_iter(self.steering.drain(..).map(|message| message.text));
        match outcome {
            None => self.scrollback.notice("The command was interrupted."),
            Some(Err(error)) => self.scrollback.error(&error),
            Some(Ok(CommandOutput { text, code })) => {
                let lines = output_lines(&text);
                let shown = lines.len().saturating_sub(SHOWN_LINES)..lines.len();
                self.scrollback.fold(format!("! {}", sanitize(&script)), lines, shown);
                let status = code.map_or("ran out of time".into(), |code| format!("exited with {code}"));
                self.scrollback.add((code != Some(0)).then(|| format!("    {BAD}It {status}.{BAD:#}")));
                self.tell_with_next_message(format!(
                    "Before this message the user ran `{}` outside your sandbox. It {status}, and printed:\n{}",
                    clip(&script, 2000),
                    clip(text.trim_end(), TOLD_BYTES)
                ));
                if !waiting.is_empty() && !self.is_quitting {
                    return self.send(waiting.join("\n\n"));
                }
            }
        }
        self.return_to_editor(waiting.into_iter());
    }
}
