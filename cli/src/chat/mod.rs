//! The interactive chat: `bogie` in a terminal.
//!
//! The screen has a thread of its own, fed by one queue of keys and updates, so a slow terminal never slows a run.

mod choices;
mod commands;
mod diff;
mod editor;
mod footer;
mod input_history;
mod keys;
mod markdown;
mod menu;
mod pictures;
mod screen;
mod scrollback;
mod shell;
mod tasks;
mod transcript;
mod undo_points;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use bogie_harness::{EffectiveConfig, Error, History, Home, Launch, Settings};
use bogie_rail::CommandOutput;
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};

use crate::conversation::{Conversation, TaskHandle, TaskUpdate};
use crate::render::terminal::{self, FAINT, STRONG, sanitize};
use screen::Screen;
use scrollback::Scrollback;
use transcript::ChatTranscript;

/// How often the spinner turns while a task is under way.
const BUSY_TICK: Duration = Duration::from_millis(100);
/// How often an idle chat checks what other processes have done with its run.
const IDLE_TICK: Duration = Duration::from_millis(500);
/// The longest time spent handling queued inputs before the screen is redrawn.
const FRAME: Duration = Duration::from_millis(30);

/// How a chat begins.
pub struct ChatOptions {
    pub launch: Launch,
    /// The stored run to resume, if any.
    pub resume: Option<ResumeTarget>,
    pub first_message: Option<String>,
}

/// Which stored run a chat resumes.
pub enum ResumeTarget {
    Id(String),
    /// The chat in the workspace whose journal changed last. If there has been no chat, such a run of any kind.
    Latest,
}

/// An item in the queue that the chat's thread reads.
enum ChatInput {
    Terminal(crossterm::event::Event),
    Update(TaskUpdate),
    /// The user's own shell command has ended, or was interrupted.
    ShellEnded(Option<Result<CommandOutput, Error>>),
    /// A signal arrived, or the terminal was closed.
    Quit,
}

/// A run that the chat has open, with the state of its transcript.
struct OpenRun {
    conversation: Conversation,
    transcript: ChatTranscript,
    /// The run's configuration, or `None` while no model can be used.
    config: Option<EffectiveConfig>,
}

impl OpenRun {
    fn new(mut conversation: Conversation) -> Self {
        conversation.session_options.can_grant_access = true;
        Self { config: conversation.config_if_valid(), transcript: ChatTranscript::default(), conversation }
    }
}

/// The state of the interactive terminal session.
struct Chat {
    home: Home,
    workspace: PathBuf,
    runtime: Handle,
    queue: Sender<ChatInput>,
    /// The conversation with the agent.
    agent: OpenRun,
    /// A flow that has the screen in the agent's place, until the next message for the agent.
    flow: Option<OpenRun>,
    /// The command line's settings, to apply to the run that `--resume` or `--continue` names.
    resume_settings: Settings,
    /// When the running task began, or `None` if the chat is idle.
    busy_since: Option<Instant>,
    /// The handle that stops the running task. It is `None` once that task has been told to stop.
    task: Option<TaskHandle>,
    /// The text that started the running task. It returns to the editor if the task ends with an error.
    pending_input: Option<String>,
    steering: Vec<tasks::SteeringMessage>,
    /// The user's own shell command, while that is the running task.
    shell_script: Option<String>,
    /// The question that waits for the user's choice.
    choice: Option<choices::ChoiceMenu>,
    /// When Enter last picked a choice.
    chose_at: Option<Instant>,
    /// The pictures that were pasted from the clipboard, which are kept until the chat ends.
    pasted_pictures: Vec<tempfile::NamedTempFile>,
    /// The changes that the last `/undo` asked about before it would take them back.
    undo_question: Option<Vec<String>>,
    /// How many questions the flow has open.
    open_questions: usize,
    scrollback: Scrollback,
    editor: editor::MessageEditor,
    menu: menu::CompletionMenu,
    input_history: input_history::InputHistory,
    awaits_second_ctrl_c: bool,
    /// True if the chat is to exit once the running task has ended.
    is_quitting: bool,
    /// True if the chat is to exit at once, without waiting for the task.
    must_exit: bool,
}

pub fn has_terminal() -> bool {
    std::io::stdin().is_terminal() && std::io::stdout().is_terminal()
}

pub async fn run(home: &Home, options: ChatOptions) -> Result<(), Error> {
    if !has_terminal() || std::env::var_os("TERM").is_some_and(|name| name == "dumb") {
        return Err(Error::Refused(
            "a chat needs a terminal; in a script or a pipe, use `bogie run TASK`".into(),
        ));
    }
    let (queue, inputs) = mpsc::channel();
    let failed = |error: std::io::Error| Error::Failed(format!("cannot catch signals: {error}"));
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup(), SignalKind::quit()] {
        let mut signal = signal(kind).map_err(failed)?;
        let queue = queue.clone();
        tokio::spawn(
            async move { while signal.recv().await.is_some() && queue.send(ChatInput::Quit).is_ok() {} },
        );
    }
    let home = home.clone();
    let runtime = Handle::current();
    let chat = tokio::task::spawn_blocking(move || Chat::open(home, options, runtime, queue)?.run(&inputs));
    let conversations = chat.await.map_err(|error| Error::Failed(error.to_string()))??;
    for conversation in &conversations {
        conversation.close().await;
        if conversation.history().is_some() {
            terminal::eprint(format_args!(
                "\n{FAINT}To go on: bogie --resume {}{FAINT:#}\n",
                conversation.id()
            ));
        }
    }
    Ok(())
}

impl Chat {
    fn open(
        home: Home,
        options: ChatOptions,
        runtime: Handle,
        queue: Sender<ChatInput>,
    ) -> Result<Self, Error> {
        let launch = options.launch;
        let named = launch.workspace.unwrap_or(".".into());
        let workspace =
            named.canonicalize().map_err(|error| Error::Refused(format!("{}: {error}", named.display())))?;
        let latest = || {
            let runs = History::all(&home).into_iter();
            let mut runs: Vec<_> =
                runs.filter_map(|run| Some((run.metadata().ok()?.modified().ok()?, run))).collect();
            runs.sort_by_key(|(changed, run)| std::cmp::Reverse((run.is_chat(), *changed)));
            let run =
                runs.into_iter().find(|(_, run)| run.summary().is_ok_and(|run| run.origin == workspace));
            run.map(|(_, run)| run.id().into())
                .ok_or(Error::Refused("there is no run in this workspace yet".into()))
        };
        let resumed = match options.resume {
            Some(ResumeTarget::Id(id)) => Some(id),
            Some(ResumeTarget::Latest) => Some(latest()?),
            None => None,
        };
        let conversation = Conversation::new(&home, Some(workspace.clone()), launch.settings.clone());
        let mut scrollback = Scrollback::new(screen::size().0);
        let folder = sanitize(&workspace.to_string_lossy());
        scrollback.add([format!(
            "{STRONG}bogie{STRONG:#} {FAINT}{} in {folder}{FAINT:#}",
            env!("CARGO_PKG_VERSION")
        )]);
        match conversation.config() {
            Err(_) if resumed.is_some() => {}
            Err(_) if EffectiveConfig::lacks_model(&home, &workspace, &launch.settings) => {
                scrollback.add(markdown::render(include_str!("welcome.md"), scrollback.width));
            }
            Err(error) => return Err(error),
            Ok(_) => {}
        }
        let mut chat = Self {
            input_history: input_history::InputHistory::load(&home),
            agent: OpenRun::new(conversation),
            resume_settings: if resumed.is_some() { launch.settings } else { Settings::default() },
            flow: None,
            busy_since: None,
            task: None,
            pending_input: None,
            steering: Vec::new(),
            shell_script: None,
            choice: None,
            chose_at: None,
            pasted_pictures: Vec::new(),
            undo_question: None,
            open_questions: 0,
            editor: <_>::default(),
            menu: <_>::default(),
            awaits_second_ctrl_c: false,
            is_quitting: false,
            must_exit: false,
            home,
            workspace,
            runtime,
            queue,
            scrollback,
        };
        if let Some(id) = resumed {
            chat.resume(&id)?;
        }
        if let Some(message) = options.first_message {
            chat.editor.set(&message);
            chat.submit();
        }
        Ok(chat)
    }

    /// Runs the chat until the user leaves, and returns the conversations that are still open.
    fn run(mut self, inputs: &Receiver<ChatInput>) -> Result<Vec<Conversation>, Error> {
        let mut screen = Screen::take()?;
        let keys = self.queue.clone();
        std::thread::spawn(move || {
            let read = || {
                crossterm::event::read()
                    .inspect_err(|error| tracing::warn!(%error, "cannot read the terminal"))
            };
            while read().is_ok_and(|event| keys.send(ChatInput::Terminal(event)).is_ok()) {}
            let _already_leaving = keys.send(ChatInput::Quit);
        });
        while !(self.must_exit || (self.is_quitting && self.busy_since.is_none())) {
            let mut outcome = self.draw(&mut screen);
            let first =
                inputs.recv_timeout(if self.busy_since.is_some() { BUSY_TICK } else { IDLE_TICK }).ok();
            let is_tick = first.is_none();
            let woke = Instant::now();
            self.scrollback.width = screen::size().0;
            let more = std::iter::from_fn(|| (woke.elapsed() < FRAME).then(|| inputs.try_recv().ok())?);
            for input in first.into_iter().chain(more) {
                match input {
                    ChatInput::Terminal(event) => outcome = outcome.and(self.on_terminal(event, &mut screen)),
                    ChatInput::Update(update) => self.on_update(update),
                    ChatInput::ShellEnded(outcome) => self.on_shell_end(outcome),
                    ChatInput::Quit => self.quit(),
                }
            }
            if is_tick {
                self.catch_up();
            }
            self.deliver_steering();
            if outcome.is_err() {
                self.quit();
            }
        }
        if let Err(error) = screen.draw(&self.scrollback.lines, Vec::new()) {
            tracing::debug!(%error, "cannot draw the last frame; the terminal may be gone");
        }
        Ok([self.agent].into_iter().chain(self.flow).map(|open_run| open_run.conversation).collect())
    }

    fn draw(&mut self, screen: &mut Screen) -> std::io::Result<()> {
        self.choice.take_if(|menu| menu.is_withdrawn());
        let open_run = self.flow.as_mut().unwrap_or(&mut self.agent);
        let mut rows = if self.busy_since.is_some() {
            open_run.transcript.command_output = open_run.conversation.command_output();
            open_run.transcript.live(&mut self.scrollback, self.choice.is_none(), screen::size().1)
        } else {
            Vec::new()
        };
        rows.extend(self.footer());
        screen.draw(&std::mem::take(&mut self.scrollback.lines), rows)
    }

    fn current(&self) -> &OpenRun {
        self.flow.as_ref().unwrap_or(&self.agent)
    }

    fn current_mut(&mut self) -> &mut OpenRun {
        self.flow.as_mut().unwrap_or(&mut self.agent)
    }

    fn try_or_show_error(&mut self, action: impl FnOnce(&mut Self) -> Result<(), Error>) {
        if let Err(error) = action(self) {
            self.scrollback.error(&error);
        }
    }

    /// Begins to exit. A run of this process is cancelled first; a run of another process goes on.
    fn quit(&mut self) {
        self.is_quitting = true;
        self.task = None;
    }
}
