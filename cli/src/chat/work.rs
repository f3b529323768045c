//! Sends what was typed to the run, and takes in what comes back. No message is lost on the way: one that the run
//! did not take returns to the editor.

use std::sync::Arc;
use std::time::Instant;

use bogie_harness::{Delivery, Error, Summary};
use bogie_rail::{Event, Evidence, Status, clip};

use super::{Chat, Input, Thread, commands, markdown, transcript};
use crate::conversation::{Ruling, Task, Update, Work};
use crate::render::terminal::{FAINT, counted};

/// A message that the agent is to get at its next turn.
pub struct Steer {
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
        if let Err(error) = self.recall.add(&text) {
            self.page.error(&format!("the message cannot be kept for the Up key: {error}"));
        }
        self.attempt(|chat| {
            match (commands::parse(&text), &*text) {
                (Some((name, argument)), _) => chat.command(&name, argument)?,
                (_, "1" | "2" | "3") if chat.ask.is_some() => {
                    chat.choose(text.parse::<usize>().unwrap_or(3) - 1)
                }
                _ if chat.ask.is_some() => chat.rule(Ruling::Deny(text.clone())),
                _ if chat.began.is_none() => chat.send(text.clone()),
                _ if chat.flow.is_some() => {
                    return Err(Error::Refused(
                        "a flow cannot be steered; Up brings your message back".into(),
                    ));
                }
                _ => chat.steers.push(Steer { text: text.clone(), is_in_inbox: false }),
            }
            Ok(())
        });
    }

    /// Settles the open question by the place of a choice.
    pub(super) fn choose(&mut self, choice: usize) {
        self.rule(
            [Ruling::Once, Ruling::Always].into_iter().nth(choice).unwrap_or(Ruling::Deny(String::new())),
        );
    }

    /// Gives `text` to a flow that has asked something, or else to the agent.
    pub(super) fn send(&mut self, text: String) {
        if self.questions == 0 {
            self.leave_flow();
        }
        self.start(Task::Say(text.clone()), Some(text));
    }

    pub(super) fn start(&mut self, task: Task, typed: Option<String>) {
        let (queue, runtime) = (self.queue.clone(), self.runtime.clone());
        let sink = Arc::new(move |update| drop(queue.send(Input::Update(update))));
        self.work = Some(self.thread_mut().conversation.work(&runtime, task, sink));
        (self.began, self.unsent) = (Some(Instant::now()), typed);
    }

    pub(super) fn interrupt(&mut self) {
        self.work.take().into_iter().for_each(Work::interrupt);
        if let Some(flow) = self.flow.as_ref().filter(|_| self.began.is_none() && self.questions > 0) {
            self.page
                .notice(&format!("The flow waits. /resume {} takes it up again.", flow.conversation.id()));
            self.leave_flow();
        }
    }

    pub(super) fn rule(&mut self, ruling: Ruling) {
        let Some((ask, _)) = self.ask.take() else { return };
        match &ruling {
            Ruling::Once => self.page.add([format!("  {FAINT}allowed once{FAINT:#}")]),
            Ruling::Always => {
                self.page.add([format!("  {FAINT}allowed until you leave: {}{FAINT:#}", ask.kind())])
            }
            Ruling::Deny(words) if words.is_empty() => self.page.add([format!("  {FAINT}denied{FAINT:#}")]),
            Ruling::Deny(words) => self.page.said(words),
        }
        ask.settle(ruling);
    }

    /// The inbox takes messages only while the run is live, so one may have to wait here.
    pub(super) fn pass_on_steers(&mut self) {
        for steer in self.steers.iter_mut().filter(|steer| !steer.is_in_inbox) {
            let run = self.talk.conversation.history();
            steer.is_in_inbox = run.is_some_and(|run| run.tell(&steer.text, Delivery::NextTurn).is_ok());
            if !steer.is_in_inbox {
                break;
            }
        }
    }

    pub(super) fn on_update(&mut self, update: Update) {
        match update {
            Update::Event(event) => self.on_event(&event),
            Update::Ask(ask) => {
                transcript::petition(&ask.petition, &mut self.page);
                self.ask = Some((ask, 0));
            }
            Update::Ended(ended, late) => self.on_end(ended, late),
        }
    }

    fn on_event(&mut self, event: &Event) {
        if let Event::User { text, queued: Some(_) } = event {
            let is_it = |steer: &Steer| bogie_harness::without_keys(&steer.text) == *text;
            self.steers.iter().position(is_it).map(|at| self.steers.remove(at));
        }
        let Thread { conversation, transcript, .. } = self.flow.as_mut().unwrap_or(&mut self.talk);
        if let Event::CallEnded { .. } = event {
            transcript.printed = conversation.printed();
        }
        let run = matches!(event, Event::Checkpoint(_)).then(|| conversation.history()).flatten();
        transcript.apply(event, run.as_ref(), &mut self.page);
    }

    fn on_end(&mut self, ended: Result<Box<Summary>, Error>, mut late: Vec<String>) {
        (self.began, self.work, self.ask) = (None, None, None);
        let (unsent, thread) = (self.unsent.take(), self.flow.as_mut().unwrap_or(&mut self.talk));
        thread.outlook = thread.conversation.outlook().ok();
        let cut_off = thread.transcript.settle(&mut self.page);
        late.extend(self.steers.drain(..).filter(|steer| !steer.is_in_inbox).map(|steer| steer.text));
        let summary = match ended {
            Ok(summary) => summary,
            Err(error) => {
                self.page.error(&error);
                self.flow.take_if(|flow| flow.conversation.history().is_none());
                return self.give_back(unsent.into_iter().chain(late));
            }
        };
        let is_complete = summary.ending.as_ref().is_some_and(|ending| ending.status == Status::Complete);
        if !summary.changed_tests.is_empty() && summary.evidence != Evidence::None {
            self.page.notice(&format!("The agent changed tests: {}", summary.changed_tests.join(", ")));
        }
        if summary.status == "interrupted" {
            self.page.notice(&format!("Its process died. /resume {} goes on from there.", summary.id));
        }
        // What the person has seen and the model has not.
        let news = match &summary.flow {
            Some(flow) if summary.questions.is_empty() => Some(format!(
                "Before this message the user ran the flow {flow} on: {}\nIt ended {}: {}",
                clip(&summary.task, 1000),
                summary.status,
                clip(summary.result.as_deref().or(summary.reason.as_deref()).unwrap_or_default(), 4000)
            )),
            _ => cut_off.map(|words| {
                format!(
                    "The user interrupted your last reply, which had got as far as: {}",
                    clip(&words, 4000)
                )
            }),
        };
        let note = &mut self.talk.conversation.attendance.note;
        *note = note.take().into_iter().chain(news).reduce(|all, next| format!("{all}\n\n{next}"));
        // A goal that has been met is not judged again after each later message.
        let met =
            self.talk.outlook.clone().filter(|now| now.goal.is_some() && summary.evidence == Evidence::Judge);
        if let Some(now) = met.filter(|_| is_complete && self.flow.is_none()) {
            self.attempt(|chat| chat.change(|conversation| conversation.set_goal(None, now.checks)));
        }
        self.put_question(&summary);
        match is_complete && !late.is_empty() && !self.is_quitting {
            true => self.send(late.join("\n\n")),
            false => self.give_back(late.into_iter()),
        }
    }

    fn give_back(&mut self, texts: impl Iterator<Item = String>) {
        let mut texts: Vec<_> = texts.collect();
        if !texts.is_empty() {
            texts.extend((!self.editor.is_empty()).then(|| self.editor.text()));
            self.editor.set(&texts.join("\n"));
        }
    }

    /// Shows a flow's first open question, if it has one.
    pub(super) fn put_question(&mut self, summary: &Summary) {
        self.questions = summary.questions.len();
        let Some(inquiry) = summary.questions.first() else { return };
        self.page.add(markdown::render(&inquiry.text, self.page.width));
        let more = (self.questions > 1)
            .then(|| format!(" ({} after this one)", counted(self.questions - 1, "question")));
        self.page.notice(&format!(
            "Answer: {}{}. Esc leaves it for later.",
            if inquiry.gate {
                "accept, reject, or comments that send it back".into()
            } else {
                crate::render::summary::answers(inquiry)
            },
            more.unwrap_or_default()
        ));
    }

    /// Shows what other processes have done with the run, and follows one that has taken it up.
    pub(super) fn catch_up(&mut self) {
        let Thread { conversation, transcript, outlook } = self.flow.as_mut().unwrap_or(&mut self.talk);
        let news = if self.began.is_none() { conversation.news().unwrap_or_default() } else { Vec::new() };
        if news.is_empty() {
            return;
        }
        transcript.replay(&news, conversation.history().as_ref(), &mut self.page);
        *outlook = conversation.outlook().ok();
        self.questions = transcript.state.inquiries().len();
        if transcript.state.ending().is_none() && conversation.is_live() {
            self.start(Task::Watch, None);
        }
    }

    pub(super) fn leave_flow(&mut self) {
        self.questions = 0;
        self.flow.take().map(|flow| self.runtime.spawn(flow.conversation.close()));
    }

    /// Talks to another run from now on.
    pub(super) fn take_up(&mut self, thread: Thread) {
        self.leave_flow();
        let earlier = std::mem::replace(&mut self.talk, thread).conversation;
        self.runtime.spawn(earlier.close());
    }
}
