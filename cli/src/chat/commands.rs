//! Slash commands.

use bogie_harness::{Error, History, Outlook};
use bogie_rail::{Status, suggest};

use super::keys::KEYS;
use super::screen::wrapped;
use super::{Chat, Thread, diff};
use crate::conversation::{Conversation, Mode, Task};
use crate::render::terminal::{ACCENT, one_line};

/// Each with its argument, which is in brackets if it can be left out.
pub const COMMANDS: [(&str, &str, &str); 14] = [
    ("help", "", "List the commands and keys"),
    ("mode", "NAME", "Work freely (auto), ask before each change (ask), or only plan"),
    ("plan", "[TASK]", "Plan without being able to write"),
    ("model", "[NAME [URL]]", "Show the model, or use another"),
    ("role", "NAME", "Go on as another kind of agent"),
    ("goal", "[TEXT|off]", "Work until a judge finds this true; off also drops the checks"),
    ("check", "COMMAND", "From now on, be complete only if this exits 0"),
    ("diff", "", "Show all of the agent's changes"),
    ("undo", "[all|TURN]", "Take back the changes of the last message that made any"),
    ("compact", "", "Summarise the earlier turns before the next message"),
    ("flow", "NAME [INPUT]", "Run a flow"),
    ("resume", "ID", "Take up another run, wherever it was started"),
    ("new", "", "Start afresh"),
    ("quit", "", "Leave"),
];

/// A command's name and argument. A path such as `/usr/bin` is not one.
pub fn parse(text: &str) -> Option<(String, &str)> {
    let (_, name, argument) = lazy_regex::regex_captures!(r"(?s)^/([A-Za-z]+)(?:\s+(.*))?$", text)?;
    Some((name.to_lowercase(), argument.trim()))
}

/// Whether `text`, which has just been completed, needs nothing more.
pub fn is_whole(text: &str) -> bool {
    parse(text).is_some_and(|(name, argument)| match &*name {
        "mode" | "role" | "resume" => !argument.is_empty(),
        _ => COMMANDS.iter().any(|(known, takes, _)| *known == name && takes.is_empty()),
    })
}

fn refused(cause: impl Into<String>) -> Error {
    Error::Refused(cause.into())
}

impl Chat {
    pub(super) fn command(&mut self, name: &str, argument: &str) -> Result<(), Error> {
        let name = match name {
            "exit" => "quit",
            "clear" => "new",
            name => name,
        };
        let Some((_, takes, _)) = COMMANDS.iter().find(|(known, ..)| *known == name) else {
            return Err(refused(format!(
                "unknown command /{name}; {}",
                suggest(name, COMMANDS.map(|(name, ..)| name))
            )));
        };
        if takes.is_empty() && !argument.is_empty() {
            return Err(refused(format!("/{name} takes nothing after it")));
        } else if argument.is_empty() && takes.starts_with(char::is_uppercase) {
            self.editor.set(&format!("/{name} "));
            self.suggest();
            return if self.menu.is_open() {
                Ok(())
            } else {
                Err(refused(format!("/{name} needs its {takes}")))
            };
        }
        if !matches!(name, "help" | "diff" | "quit") {
            self.expect_idle()?;
        }
        match name {
            "help" => self.help(),
            "quit" => self.quit(),
            "mode" => self.set_mode(Mode::named(argument)?)?,
            "plan" => {
                self.set_mode(Mode::Plan)?;
                if !argument.is_empty() {
                    self.send(argument.into());
                }
            }
            "model" => self.model(argument)?,
            "role" => self.change(|conversation| conversation.set_role(argument))?,
            "goal" => self.goal(argument)?,
            "check" => {
                let Outlook { goal, mut checks, .. } = self.outlook()?;
                checks.retain(|check| check != argument);
                checks.push(argument.into());
                self.change(|conversation| conversation.set_goal(goal, checks))?;
                self.page.notice(&format!("The agent is complete only if `{argument}` exits 0."));
            }
            "diff" => self.diff()?,
            "undo" => self.undo(argument)?,
            "compact" => {
                self.talk.conversation.history().ok_or(refused("there is nothing to summarise yet"))?;
                self.talk.conversation.attendance.compacts = true;
                self.page
                    .notice("The earlier turns will be summarised before your next message is answered.");
            }
            "flow" => self.flow(argument)?,
            "resume" => self.resume(argument)?,
            _ => {
                let fresh = Thread::new(self.sibling());
                self.take_up(fresh);
                self.page.notice("This is a new conversation.");
            }
        }
        Ok(())
    }

    fn expect_idle(&self) -> Result<(), Error> {
        self.began.map_or(Ok(()), |_| Err(refused("the agent is working; wait, or interrupt it with Esc")))
    }

    fn help(&mut self) {
        let commands = COMMANDS.map(|(name, takes, about)| (format!("/{name} {takes}"), about));
        for table in [&commands[..], &KEYS.map(|(key, about)| (key.into(), about))] {
            let (width, margin) = (self.page.width, " ".repeat(23));
            let rows = |(name, about): &(String, &str)| {
                wrapped(about, width, &format!("  {ACCENT}{name:21}{ACCENT:#}"), &margin)
            };
            self.page.block(table.iter().flat_map(rows));
        }
    }

    fn outlook(&self) -> Result<Outlook, Error> {
        self.talk.outlook.clone().map_or_else(|| self.talk.conversation.outlook(), Ok)
    }

    /// Changes the conversation with the agent, and turns back to it from a flow.
    pub(super) fn change(&mut self, change: impl FnOnce(&mut Conversation)) -> Result<(), Error> {
        self.talk.outlook = Some(self.talk.conversation.change(change)?);
        self.leave_flow();
        Ok(())
    }

    pub(super) fn set_mode(&mut self, mode: Mode) -> Result<(), Error> {
        let now = self.expect_idle().and_then(|()| self.outlook())?;
        self.change(|conversation| conversation.set_mode(mode, &now))
    }

    fn model(&mut self, argument: &str) -> Result<(), Error> {
        match argument.split_whitespace().collect::<Vec<_>>()[..] {
            [] => {}
            [model, ref url @ ..] if url.len() < 2 => {
                self.change(|talk| talk.set_model(model, url.first().copied()))?
            }
            _ => return Err(refused("write /model PROVIDER/NAME, and then its URL if it needs one")),
        }
        let Outlook { model, window, .. } = self.outlook()?;
        self.page.notice(&format!("The model is {model}, with a window of {window} tokens."));
        Ok(())
    }

    fn goal(&mut self, argument: &str) -> Result<(), Error> {
        let now = self.outlook()?;
        if argument.eq_ignore_ascii_case("off") {
            self.change(|conversation| conversation.set_goal(None, Vec::new()))?;
        } else if Mode::of(&now) == Mode::Plan && !argument.is_empty() {
            return Err(refused("a plan cannot meet a goal; leave plan mode first, with Shift-Tab"));
        } else if !argument.is_empty() {
            self.change(|conversation| conversation.set_goal(Some(argument.into()), now.checks))?;
            self.send(argument.into());
            return Ok(());
        }
        let Outlook { goal, checks, .. } = self.outlook()?;
        let parts: Vec<_> = goal
            .iter()
            .map(|goal| format!("Goal: {goal}"))
            .chain(checks.iter().map(|check| format!("Check: {check}")))
            .collect();
        self.page.notice(&if parts.is_empty() {
            "There is no goal or check.".into()
        } else {
            parts.join("\n")
        });
        Ok(())
    }

    fn history(&self) -> Result<History, Error> {
        self.thread().conversation.history().ok_or(refused("the agent has changed nothing yet"))
    }

    fn diff(&mut self) -> Result<(), Error> {
        let patch = self.history()?.diff()?;
        match patch.bytes.is_empty() {
            true => self.page.notice("No change of the agent's stands."),
            false => self.page.block(diff::of_patch(&patch.bytes)),
        }
        patch.omitted.iter().for_each(|file| {
            self.page.notice(&format!("{} changed too, but is too large to keep.", file.display()))
        });
        Ok(())
    }

    fn undo(&mut self, argument: &str) -> Result<(), Error> {
        self.catch_up();
        let (run, marks) = (self.history()?, self.thread().transcript.marks.clone());
        let turn = match &*argument.to_lowercase() {
            "" => marks
                .last()
                .ok_or(refused("no message is left to undo; /undo all takes back whatever stands"))?,
            "all" => 0,
            turn => turn
                .parse()
                .map_err(|_| refused("write /undo, /undo all, or /undo and the last turn to keep"))?,
        };
        let rewound = run.undo(turn)?;
        let restored = rewound
            .restored
            .iter()
            .map(|file| format!("Took back {}", one_line(&file.to_string_lossy(), 400)));
        let left =
            rewound.left.iter().map(|(file, cause)| format!("Left {} as it is: {cause}", file.display()));
        let mut lines: Vec<_> = restored.chain(left).collect();
        let last = self.thread().transcript.state.turns();
        lines.push(if lines.is_empty() {
            "There is nothing to undo.".into()
        } else {
            format!("To redo: /undo {last}")
        });
        self.page.notice(&lines.join("\n"));
        // What the undo recorded has just been told.
        let thread = self.thread_mut();
        thread.conversation.news()?.iter().for_each(|event| thread.transcript.remember(event));
        thread.transcript.marks = marks.after_undo(turn, &thread.transcript.state);
        Ok(())
    }

    fn sibling(&self) -> Conversation {
        self.talk.conversation.sibling(self.workspace.clone(), self.talk.outlook.as_ref())
    }

    /// Words are split as a shell would only if the flow is given options, so that a task needs no quotes.
    fn flow(&mut self, argument: &str) -> Result<(), Error> {
        let (name, input) = argument.split_once(char::is_whitespace).unwrap_or((argument, ""));
        let (task, options) = lazy_regex::regex_captures!(r"(?s)^(|.*?\s)(--\w.*)$", input.trim())
            .map_or((input, ""), |(_, task, options)| (task, options));
        let options = shlex::split(options).ok_or(refused("a quote in the flow's options is not closed"))?;
        let words = Some(task.trim().to_owned()).filter(|task| !task.is_empty()).into_iter().chain(options);
        if self.outlook().is_ok_and(|now| Mode::of(&now) == Mode::Plan) {
            return Err(refused(
                "a flow's steps have roles of their own; leave plan mode first, with Shift-Tab",
            ));
        }
        self.leave_flow();
        self.flow = Some(Thread::new(self.sibling()));
        self.start(Task::Flow(name.into(), words.collect()), Some(format!("/flow {argument}")));
        Ok(())
    }

    /// Shows a run, and goes on with it only if it is running or waits for an approval.
    pub(super) fn resume(&mut self, id: &str) -> Result<(), Error> {
        let is_current = id == self.thread().conversation.id();
        if is_current {
            self.start(Task::GoOn, None);
            return Ok(());
        }
        let conversation = Conversation::open(&self.home, id, std::mem::take(&mut self.resume_with))?;
        let (events, run) = (conversation.news()?, History::open(&self.home, id)?);
        let (summary, mut thread) = (run.summary()?, Thread::new(conversation));
        self.page.notice(&format!("Run {id}, in {}", summary.workspace.display()));
        thread.transcript.replay(&events, Some(&run), &mut self.page);
        if summary.flow.is_some() {
            self.leave_flow();
            self.flow = Some(thread);
        } else {
            self.workspace.clone_from(&summary.workspace);
            self.take_up(thread);
        }
        match summary.ending.as_ref().map(|ending| ending.status) {
            None if run.is_live() => self.start(Task::Watch, None),
            None | Some(Status::Waiting) if self.thread().transcript.state.question().is_some() => {
                self.start(Task::GoOn, None)
            }
            Some(Status::Waiting | Status::Complete) => self.put_question(&summary),
            _ => self
                .page
                .notice(&format!("It is {}. /resume {id} goes on from where it stopped.", summary.status)),
        }
        Ok(())
    }
}
