//! Sends typed messages to the run, and handles its updates. A message that the run did not take returns to
//! the editor, so none is lost.

use std::sync::Arc;
use std::time::Instant;

use bogie_harness::{Attachment, CustomCommand, Delivery, Error, RunStatus, Summary};
use bogie_rail::{Event, Evidence, Status, clip};

use super::choices::{ChoiceMenu, Question};
use super::screen::wrapped;
use super::{Chat, ChatInput, OpenRun, markdown, pictures, transcript};
use crate::conversation::{ApprovalDecision, PermissionMode, Task, TaskUpdate};
use crate::render::terminal::{STRONG, WARNING, counted, sanitize};

/// A message that the agent is to get at its next turn.
pub struct SteeringMessage {
    pub text: String,
    is_in_inbox: bool,
}

impl Chat {
    pub(super) fn submit(&mut self) {
        let text = self.editor.text().trim().to_owned();
        if text.is_empty() {
            return;
        }
        self.clear_editor();
        if let Err(error) = self.input_history.add(&text) {
            self.scrollback.error(&format!("the message cannot be kept for the Up key: {error}"));
        }
        self.try_or_show_error(|chat| {
            if let Some((name, argument)) = CustomCommand::split(&text)
                && chat.command(&name, argument)?
            {
                return Ok(());
            }
            match &*text {
                shell if let Some(script) = shell.strip_prefix('!') => chat.start_shell(script.trim())?,
                "1" | "2" | "3" if chat.choice.is_some() => {
                    chat.choose(text.parse::<usize>().unwrap_or(3) - 1)
                }
                _ if chat.choice.is_some() => chat.decide(ApprovalDecision::Deny(text.clone())),
                _ if chat.busy_since.is_none() => chat.send(text.clone()),
                _ if chat.flow.is_some() => {
                    return Err(Error::Refused(
                        "a flow cannot be steered; Up brings your message back".into(),
                    ));
                }
                _ => chat.steering.push(SteeringMessage { text: text.clone(), is_in_inbox: false }),
            }
            Ok(())
        });
    }

    /// Sends `text` to the flow if it has an open question, or else to the agent.
    pub(super) fn send(&mut self, text: String) {
        if self.open_questions == 0 {
            self.leave_flow();
            match pictures::named_in(&text, &self.workspace)
                .iter()
                .map(|path| Attachment::read(path))
                .collect()
            {
                Ok(attachments) => self.agent.conversation.session_options.attachments = attachments,
                Err(error) => {
                    self.scrollback.error(&format!(
                        "{error}. To name the file without sending it, put it in backquotes."
                    ));
                    return self.return_to_editor([text].into_iter());
                }
            }
        }
        self.start(Task::Message(text.clone()), Some(text));
    }

    pub(super) fn start(&mut self, task: Task, typed: Option<String>) {
        let queue = self.queue.clone();
        let runtime = self.runtime.clone();
        let sink = Arc::new(move |update| drop(queue.send(ChatInput::Update(update))));
        self.task = Some(self.current_mut().conversation.spawn_task(&runtime, task, sink));
        self.busy_since = Some(Instant::now());
        self.pending_input = typed;
        self.choice = None;
    }

    pub(super) fn interrupt(&mut self) {
        self.choice.take_if(|menu| !matches!(menu.question, Question::Call(_)));
        if let Some(task) = self.task.take() {
            task.interrupt();
        }
        if let Some(flow) =
            self.flow.as_ref().filter(|_| self.busy_since.is_none() && self.open_questions > 0)
        {
            self.scrollback
                .notice(&format!("The flow waits. /resume {} takes it up again.", flow.conversation.id()));
            self.leave_flow();
        }
    }

    /// Puts steering messages in the run's inbox, in order. The inbox takes them only while the run is live,
    /// so some may have to wait for a later call. It holds only text, so one with a picture waits until the agent answers.
    pub(super) fn deliver_steering(&mut self) {
        let waiting = self.steering.iter_mut().filter(|steer| !steer.is_in_inbox);
        for steer in waiting.take_while(|steer| pictures::named_in(&steer.text, &self.workspace).is_empty()) {
            let run = self.agent.conversation.history();
            steer.is_in_inbox = run.is_some_and(|run| run.tell(&steer.text, Delivery::NextTurn).is_ok());
            if !steer.is_in_inbox {
                break;
            }
        }
    }

    pub(super) fn on_update(&mut self, update: TaskUpdate) {
        match update {
            TaskUpdate::Event(event) => self.on_event(&event),
            TaskUpdate::Approval(prompt) => {
                transcript::show_approval_request(&prompt.request, &mut self.scrollback);
                self.choice = Some(ChoiceMenu::new(Question::Call(prompt)));
            }
            TaskUpdate::Access(prompt) => {
                let grant = sanitize(&prompt.grant.to_string());
                let question = format!(
                    "{WARNING}?{WARNING:#} The sandbox did not let the agent {STRONG}{grant}{STRONG:#}"
                );
                self.scrollback.block(wrapped(&question, self.scrollback.width, "", "  "));
                self.choice = Some(ChoiceMenu::new(Question::Access(prompt)));
            }
            TaskUpdate::Ended(ended, undelivered) => self.on_end(ended, undelivered),
        }
    }

    fn on_event(&mut self, event: &Event) {
        if let Event::User { text, queued: Some(_) } = event {
            let is_delivered = |steer: &SteeringMessage| bogie_harness::without_secrets(&steer.text) == *text;
            if let Some(at) = self.steering.iter().position(is_delivered) {
                self.steering.remove(at);
            }
        }
        let OpenRun { conversation, transcript, .. } = self.flow.as_mut().unwrap_or(&mut self.agent);
        if let Event::CallEnded { .. } = event {
            transcript.command_output = conversation.command_output();
        }
        let run = matches!(event, Event::Checkpoint(_)).then(|| conversation.history()).flatten();
        transcript.apply(event, run.as_ref(), &mut self.scrollback);
    }

    fn on_end(&mut self, ended: Result<Box<Summary>, Error>, mut undelivered: Vec<String>) {
        self.busy_since = None;
        self.task = None;
        self.choice = None;
        let pending_input = self.pending_input.take();
        let open_run = self.flow.as_mut().unwrap_or(&mut self.agent);
        open_run.config = open_run.conversation.config_if_valid();
        let cut_off = open_run.transcript.finish_task(&mut self.scrollback);
        undelivered
            .extend(self.steering.drain(..).filter(|steer| !steer.is_in_inbox).map(|steer| steer.text));
        let summary = match ended {
            Ok(summary) => summary,
            Err(error) => {
                self.scrollback.error(&error);
                if self.flow.as_ref().is_some_and(|flow| flow.conversation.history().is_none()) {
                    self.flow = None;
                }
                return self.return_to_editor(pending_input.into_iter().chain(undelivered));
            }
        };
        let is_complete = summary.ending.as_ref().is_some_and(|ending| ending.status == Status::Complete);
        if !summary.changed_tests.is_empty() && summary.evidence != Evidence::None {
            self.scrollback.notice(&format!("The agent changed tests: {}", summary.changed_tests.join(", ")));
        }
        if summary.status == RunStatus::Interrupted {
            self.scrollback.notice(&format!("Its process died. /resume {} goes on from there.", summary.id));
        }
        // Tell the model, with the next message, what only the user has seen: a flow's outcome or an
        // interrupted reply.
        let unseen = match &summary.flow {
            Some(flow) if summary.questions.is_empty() => Some(format!(
                "Before this message the user ran the flow {flow} on: {}\nIt ended {}: {}",
                clip(&summary.task, 1000),
                summary.status,
                clip(summary.result.as_deref().or(summary.reason.as_deref()).unwrap_or_default(), 4000)
            )),
            _ => cut_off.map(|text| {
                format!(
                    "The user interrupted your last reply, which had got as far as: {}",
                    clip(&text, 4000)
                )
            }),
        };
        if let Some(unseen) = unseen {
            self.tell_with_next_message(unseen);
        }
        // A goal that has been met is not judged again after each later message.
        let met = self
            .agent
            .config
            .clone()
            .filter(|config| config.goal.is_some() && summary.evidence == Evidence::Judge);
        if let Some(config) = met.filter(|_| is_complete && self.flow.is_none()) {
            self.try_or_show_error(|chat| {
                chat.change(|conversation| conversation.set_goal(None, config.checks))
            });
        }
        self.show_question(&summary);
        let is_planning = self
            .agent
            .config
            .as_ref()
            .is_some_and(|config| PermissionMode::of(config) == PermissionMode::Plan);
        if is_planning && is_complete && self.flow.is_none() {
            self.choice = Some(ChoiceMenu::new(Question::Plan));
        }
        match is_complete && !undelivered.is_empty() && !self.is_quitting {
            true => self.send(undelivered.join("\n\n")),
            false => self.return_to_editor(undelivered.into_iter()),
        }
    }

    /// Has the model told `text` along with the user's next message.
    pub(super) fn tell_with_next_message(&mut self, text: String) {
        let note = &mut self.agent.conversation.session_options.note;
        *note = Some(match note.take() {
            Some(earlier) => format!("{earlier}\n\n{text}"),
            None => text,
        });
    }

    pub(super) fn return_to_editor(&mut self, texts: impl Iterator<Item = String>) {
        let mut texts: Vec<_> = texts.collect();
        if !texts.is_empty() {
            if !self.editor.is_empty() {
                texts.push(self.editor.text());
            }
            self.editor.set(&texts.join("\n"));
        }
    }

    /// Shows a flow's first open question, if it has one.
    pub(super) fn show_question(&mut self, summary: &Summary) {
        self.open_questions = summary.questions.len();
        let Some(inquiry) = summary.questions.first() else { return };
        self.scrollback.add(markdown::render(&inquiry.text, self.scrollback.width));
        let more = (self.open_questions > 1)
            .then(|| format!(" ({} after this one)", counted(self.open_questions - 1, "question")));
        self.scrollback.notice(&format!(
            "Answer: {}{}. Esc leaves it for later.",
            if inquiry.gate {
                "accept, reject, or comments that send it back".into()
            } else {
                crate::render::summary::answer_syntax(inquiry)
            },
            more.unwrap_or_default()
        ));
    }

    /// Shows the events that other processes have added to the run, and follows the run if one of them still
    /// has it.
    pub(super) fn catch_up(&mut self) {
        let OpenRun { conversation, transcript, config } = self.flow.as_mut().unwrap_or(&mut self.agent);
        let new_events = if self.busy_since.is_none() {
            conversation.new_events().unwrap_or_default()
        } else {
            Vec::new()
        };
        if new_events.is_empty() {
            return;
        }
        transcript.replay(&new_events, conversation.history().as_ref(), &mut self.scrollback);
        *config = conversation.config_if_valid();
        self.open_questions = transcript.state.inquiries().len();
        if transcript.state.ending().is_none() && conversation.is_live() {
            self.start(Task::Watch, None);
        }
    }

    pub(super) fn leave_flow(&mut self) {
        self.open_questions = 0;
        if let Some(flow) = self.flow.take() {
            self.runtime.spawn(flow.conversation.close());
        }
    }

    /// Makes `open_run` the agent's conversation, and closes the previous one.
    pub(super) fn switch_to(&mut self, open_run: OpenRun) {
        self.leave_flow();
        self.choice = None;
        let earlier = std::mem::replace(&mut self.agent, open_run).conversation;
        self.runtime.spawn(earlier.close());
    }
}
