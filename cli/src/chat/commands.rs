//! Slash commands.

use bogie_harness::{CustomCommand, EffectiveConfig, Error, Grant, History, UndoRequest};
use bogie_rail::Status;

use super::keys::KEYS;
use super::screen::wrapped;
use super::{Chat, OpenRun, diff};
use crate::conversation::commands::{SHARED_COMMANDS, SlashCommand, expect_no_command, slash, with_custom};
use crate::conversation::{Conversation, PermissionMode, Task};
use crate::render::summary::file_list;
use crate::render::terminal::{ACCENT, one_line};

/// The commands that only the chat has.
const COMMANDS: [SlashCommand<'_>; 15] = [
    slash("help", "", "List the commands and keys"),
    slash("mode", "NAME", "Work freely (auto), ask before each change (ask), or only plan"),
    slash("plan", "[TASK]", "Plan without being able to write"),
    slash("role", "NAME", "Go on as another kind of agent"),
    slash("goal", "[TEXT|off]", "Work until a judge finds this true; off also drops the checks"),
    slash("check", "COMMAND", "From now on, be complete only if this exits 0"),
    slash("diff", "", "Show all of the agent's changes"),
    slash("undo", "[all|TURN] [--keep PATH]", "Take back the changes of the last message that made any"),
    slash("allow-host", "HOST", "Let commands reach a host, in this conversation"),
    slash("allow-read", "PATH", "Let the agent read a hidden path, in this conversation"),
    slash("allow-write", "PATH", "Let the agent write outside the workspace, in this conversation"),
    slash("flow", "NAME [INPUT]", "Run a flow"),
    slash("resume", "ID", "Take up another run, wherever it was started"),
    slash("new", "", "Start afresh"),
    slash("quit", "", "Leave"),
];

/// Every slash command: the built-in ones, and then the user's own.
pub fn all(config: Option<&EffectiveConfig>) -> Vec<SlashCommand<'_>> {
    with_custom(&[&COMMANDS[..], &SHARED_COMMANDS].concat(), config.map_or(&[], |config| &config.commands))
}

/// True if `text`, which the menu has just completed, is a command that needs no further argument.
pub fn is_complete(text: &str) -> bool {
    CustomCommand::split(text).is_some_and(|(name, argument)| match &*name {
        "mode" | "role" | "resume" => !argument.is_empty(),
        _ => all(None).iter().any(|command| command.name == name && command.argument.is_empty()),
    })
}

fn refused(cause: impl Into<String>) -> Error {
    Error::Refused(cause.into())
}

impl Chat {
    /// Runs a slash command. Returns false if the text is a message after all.
    pub(super) fn command(&mut self, name: &str, argument: &str) -> Result<bool, Error> {
        let name = match name {
            "exit" => "quit",
            "clear" => "new",
            name => name,
        };
        let Some(SlashCommand { argument: takes, .. }) =
            all(None).into_iter().find(|command| command.name == name)
        else {
            // The command's file may have been written since the last message.
            let config = self.agent.conversation.config()?;
            if CustomCommand::named(&config.commands, name).is_none() {
                return expect_no_command(name, &all(Some(&config))).map(|()| false);
            }
            self.expect_idle()?;
            self.leave_flow();
            self.send(format!("/{name} {argument}").trim_end().into());
            return Ok(true);
        };
        if takes.is_empty() && !argument.is_empty() {
            return Err(refused(format!("/{name} takes nothing after it")));
        } else if argument.is_empty() && takes.starts_with(char::is_uppercase) {
            self.editor.set(&format!("/{name} "));
            self.suggest();
            return if self.menu.is_open() {
                Ok(true)
            } else {
                Err(refused(format!("/{name} needs its {takes}")))
            };
        }
        if !matches!(name, "help" | "diff" | "cost" | "context" | "quit") {
            self.expect_idle()?;
        }
        match name {
            "help" => self.help(),
            "quit" => self.quit(),
            "mode" => self.set_mode(PermissionMode::named(argument)?)?,
            "plan" => {
                self.set_mode(PermissionMode::Plan)?;
                if !argument.is_empty() {
                    self.send(argument.into());
                }
            }
            _ if SHARED_COMMANDS.iter().any(|command| command.name == name) => {
                if !matches!(name, "cost" | "context") {
                    self.leave_flow();
                }
                let OpenRun { conversation, transcript, config } = self.current_mut();
                let answer = conversation.run_shared_command(name, argument, &transcript.state)?;
                if !argument.is_empty() {
                    *config = conversation.config_if_valid();
                }
                self.scrollback.notice(&answer);
            }
            _ if let Some(grant) = Grant::of_flag(name, argument) => self.allow(grant)?,
            "role" => self.change(|conversation| conversation.set_role(argument))?,
            "goal" => self.goal(argument)?,
            "check" => {
                let EffectiveConfig { goal, mut checks, .. } = self.config()?;
                checks.retain(|check| check != argument);
                checks.push(argument.into());
                self.change(|conversation| conversation.set_goal(goal, checks))?;
                self.scrollback.notice(&format!("The agent is complete only if `{argument}` exits 0."));
            }
            "diff" => self.diff()?,
            "undo" => self.undo(argument)?,
            "flow" => self.flow(argument)?,
            "resume" => self.resume(argument)?,
            _ => {
                let fresh = OpenRun::new(self.new_conversation());
                self.switch_to(fresh);
                self.scrollback.notice("This is a new conversation.");
            }
        }
        Ok(true)
    }

    /// Widens the sandbox for the rest of the conversation.
    fn allow(&mut self, grant: Grant) -> Result<(), Error> {
        let grant = grant.checked(&self.workspace)?;
        self.change(|conversation| grant.apply(&mut conversation.settings.sandbox))?;
        self.scrollback.notice(&format!("The agent may now {grant}."));
        Ok(())
    }

    pub(super) fn expect_idle(&self) -> Result<(), Error> {
        if self.busy_since.is_some() {
            return Err(refused("the agent is working; wait, or interrupt it with Esc"));
        }
        Ok(())
    }

    fn help(&mut self) {
        let row = |command: SlashCommand<'_>| {
            (one_line(&format!("/{} {}", command.name, command.argument), 60), one_line(command.about, 160))
        };
        let mut commands = Vec::from_iter(all(self.agent.config.as_ref()).into_iter().map(row));
        let mut own = commands.split_off(all(None).len());
        // A set-up may have a hundred of these, each with a description that was written for a model.
        let room = self.scrollback.width.saturating_sub(24).max(20);
        own.iter_mut().for_each(|(_, about)| *about = one_line(about, room));
        let keys = Vec::from_iter(KEYS.map(|(key, about)| (key.to_owned(), about.to_owned())));
        for table in [commands, own, keys].iter().filter(|table| !table.is_empty()) {
            let width = self.scrollback.width;
            let margin = " ".repeat(23);
            let rows = |(name, about): &(String, String)| {
                wrapped(about, width, &format!("  {ACCENT}{name:20}{ACCENT:#} "), &margin)
            };
            self.scrollback.block(table.iter().flat_map(rows));
        }
    }

    fn config(&self) -> Result<EffectiveConfig, Error> {
        self.agent.config.clone().map_or_else(|| self.agent.conversation.config(), Ok)
    }

    /// Applies `change` to the agent's conversation, and leaves any flow that has the screen.
    pub(super) fn change(&mut self, change: impl FnOnce(&mut Conversation)) -> Result<(), Error> {
        self.agent.config = Some(self.agent.conversation.change(change)?);
        self.leave_flow();
        self.choice = None;
        Ok(())
    }

    pub(super) fn set_mode(&mut self, mode: PermissionMode) -> Result<(), Error> {
        self.expect_idle()?;
        let config = self.config()?;
        self.change(|conversation| conversation.set_mode(mode, &config))
    }

    fn goal(&mut self, argument: &str) -> Result<(), Error> {
        let config = self.config()?;
        if argument.eq_ignore_ascii_case("off") {
            self.change(|conversation| conversation.set_goal(None, Vec::new()))?;
        } else if PermissionMode::of(&config) == PermissionMode::Plan && !argument.is_empty() {
            return Err(refused("a plan cannot meet a goal; leave plan mode first, with Shift-Tab"));
        } else if !argument.is_empty() {
            self.change(|conversation| conversation.set_goal(Some(argument.into()), config.checks))?;
            self.send(argument.into());
            return Ok(());
        }
        let EffectiveConfig { goal, checks, .. } = self.config()?;
        let parts: Vec<_> = goal
            .iter()
            .map(|goal| format!("Goal: {goal}"))
            .chain(checks.iter().map(|check| format!("Check: {check}")))
            .collect();
        self.scrollback.notice(&if parts.is_empty() {
            "There is no goal or check.".into()
        } else {
            parts.join("\n")
        });
        Ok(())
    }

    fn history(&self) -> Result<History, Error> {
        self.current().conversation.history().ok_or(refused("the agent has changed nothing yet"))
    }

    fn diff(&mut self) -> Result<(), Error> {
        let patch = self.history()?.diff()?;
        match patch.bytes.is_empty() {
            true => self.scrollback.notice("No change of the agent's stands."),
            false => self.scrollback.block(diff::of_patch(&patch.bytes)),
        }
        for file in &patch.omitted {
            self.scrollback.notice(&format!("{} changed too, but is too large to keep.", file.display()));
        }
        Ok(())
    }

    fn undo(&mut self, argument: &str) -> Result<(), Error> {
        self.catch_up();
        let run = self.history()?;
        let undo_points = self.current().transcript.undo_points.clone();
        let mut parts = argument.split("--keep").map(str::trim);
        let (which, keep) =
            (parts.next().unwrap_or_default(), Vec::from_iter(parts.map(std::path::PathBuf::from)));
        if keep.iter().any(|path| path.as_os_str().is_empty()) {
            return Err(refused("write a path after each --keep"));
        }
        let turn = match &*which.to_lowercase() {
            "" => undo_points
                .last()
                .ok_or(refused("no message is left to undo; /undo all takes back whatever stands"))?,
            "all" => 0,
            turn => turn
                .parse()
                .map_err(|_| refused("write /undo, /undo all, or /undo and the last turn to keep"))?,
        };
        let request = UndoRequest { turn, keep };
        let unsure = run.unsure_changes(request.clone())?;
        if request.keep.is_empty()
            && !unsure.is_empty()
            && self.undo_question.take().as_ref() != Some(&unsure)
        {
            self.scrollback.notice(&format!(
                "These changed while a command ran, so they may hold edits of yours: {}\n\
                 Take them back too? Repeat the command to say yes, or add --keep PATH for each that stays.",
                file_list(&unsure)
            ));
            self.undo_question = Some(unsure);
            return Ok(());
        }
        let rewound = run.undo_with(request)?;
        let restored = rewound
            .restored
            .iter()
            .map(|file| format!("Took back {}", one_line(&file.to_string_lossy(), 400)));
        let set_aside =
            rewound.set_aside.iter().map(|folder| format!("What had no copy is now in {}", folder.display()));
        let mut lines: Vec<_> = restored
            .chain(rewound.git.iter().map(|part| format!("Took back {} in git", one_line(part, 400))))
            .chain(set_aside)
            .chain(crate::render::summary::left_by_undo(&rewound))
            .collect();
        let last = self.current().transcript.state.turns();
        lines.push(if lines.is_empty() {
            "There is nothing to undo.".into()
        } else {
            format!("To redo: /undo {last}")
        });
        self.scrollback.notice(&lines.join("\n"));
        // The notice above has described the undo, so record its events without showing them.
        let open_run = self.current_mut();
        for event in open_run.conversation.new_events()? {
            open_run.transcript.record(&event);
        }
        open_run.transcript.undo_points = undo_points.after_undo(turn, &open_run.transcript.state);
        Ok(())
    }

    fn new_conversation(&self) -> Conversation {
        self.agent.conversation.new_like(self.workspace.clone(), self.agent.config.as_ref())
    }

    /// Runs `/flow NAME [INPUT]`. Only the options, from the first `--NAME` on, are split as a shell would,
    /// so that the task needs no quotes.
    fn flow(&mut self, argument: &str) -> Result<(), Error> {
        let (name, input) = argument.split_once(char::is_whitespace).unwrap_or((argument, ""));
        let (task, options) = lazy_regex::regex_captures!(r"(?s)^(|.*?\s)(--\w.*)$", input.trim())
            .map_or((input, ""), |(_, task, options)| (task, options));
        let options = shlex::split(options).ok_or(refused("a quote in the flow's options is not closed"))?;
        let words = Some(task.trim().to_owned()).filter(|task| !task.is_empty()).into_iter().chain(options);
        if self.config().is_ok_and(|config| PermissionMode::of(&config) == PermissionMode::Plan) {
            return Err(refused(
                "a flow's steps have roles of their own; leave plan mode first, with Shift-Tab",
            ));
        }
        self.leave_flow();
        self.flow = Some(OpenRun::new(self.new_conversation()));
        self.start(Task::Flow(name.into(), words.collect()), Some(format!("/flow {argument}")));
        Ok(())
    }

    /// Shows the run `id` and switches to it. The chat follows it if it is running, and resumes it only if it
    /// waits for an approval or is the current run already.
    pub(super) fn resume(&mut self, id: &str) -> Result<(), Error> {
        let is_current = id == self.current().conversation.id();
        if is_current {
            self.start(Task::Resume, None);
            return Ok(());
        }
        let conversation = Conversation::open(&self.home, id, std::mem::take(&mut self.resume_settings))?;
        let events = conversation.new_events()?;
        let run = History::open(&self.home, id)?;
        let summary = run.summary()?;
        let mut open_run = OpenRun::new(conversation);
        self.scrollback.notice(&format!("Run {id}, in {}", summary.workspace.display()));
        open_run.transcript.replay(&events, Some(&run), &mut self.scrollback);
        if summary.flow.is_some() {
            self.leave_flow();
            self.flow = Some(open_run);
        } else {
            self.workspace.clone_from(&summary.origin);
            self.switch_to(open_run);
        }
        match summary.ending.as_ref().map(|ending| ending.status) {
            None if run.is_live() => self.start(Task::Watch, None),
            None | Some(Status::Waiting) if self.current().transcript.state.question().is_some() => {
                self.start(Task::Resume, None)
            }
            Some(Status::Waiting | Status::Complete) => self.show_question(&summary),
            _ => self
                .scrollback
                .notice(&format!("It is {}. /resume {id} goes on from where it stopped.", summary.status)),
        }
        Ok(())
    }
}
