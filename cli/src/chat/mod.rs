//! `bogie` in a terminal.
//!
//! The screen has a thread of its own, fed by one queue of keys and updates, so a slow terminal never slows a run.

mod commands;
mod diff;
mod editor;
mod footer;
mod keys;
mod markdown;
mod marks;
mod menu;
mod page;
mod recall;
mod screen;
mod transcript;
mod work;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use bogie_harness::{Error, History, Home, Launch, Outlook, Settings};
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};

use crate::conversation::{Ask, Conversation, Update, Work};
use crate::render::terminal::{self, FAINT, STRONG, plain};
use page::Page;
use screen::Screen;
use transcript::Transcript;

/// How often the spinner turns, and how often an idle chat looks for what other processes did with its run.
const TICKS: (Duration, Duration) = (Duration::from_millis(100), Duration::from_millis(500));
/// The longest that updates are taken in before the screen is drawn.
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
    /// The run in the workspace whose journal changed last.
    Latest,
}

enum Input {
    Terminal(crossterm::event::Event),
    Update(Update),
    /// A signal, or the end of the terminal.
    Quit,
}

/// A run, and what has been shown of it.
struct Thread {
    conversation: Conversation,
    transcript: Transcript,
    /// There is none while no model can be used.
    outlook: Option<Outlook>,
}

impl Thread {
    fn new(conversation: Conversation) -> Self {
        Self { outlook: conversation.outlook().ok(), transcript: Transcript::default(), conversation }
    }
}

struct Chat {
    home: Home,
    workspace: PathBuf,
    runtime: Handle,
    queue: Sender<Input>,
    /// The conversation with the agent, and a flow that has the screen instead until the next message.
    talk: Thread,
    flow: Option<Thread>,
    /// The flags, for the run that the command line takes up.
    resume_with: Settings,
    /// When the task under way began, and the means to stop it, unless they have been used.
    began: Option<Instant>,
    work: Option<Work>,
    /// What started that task, until the run has taken it.
    unsent: Option<String>,
    steers: Vec<work::Steer>,
    /// The call that waits for consent, and the choice that is marked.
    ask: Option<(Box<Ask>, usize)>,
    /// How many questions the flow has open.
    questions: usize,
    page: Page,
    editor: editor::Editor,
    menu: menu::Menu,
    recall: recall::Recall,
    is_about_to_quit: bool,
    is_quitting: bool,
    has_left: bool,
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
        let (mut signal, queue) = (signal(kind).map_err(failed)?, queue.clone());
        tokio::spawn(
            async move { while signal.recv().await.is_some() && queue.send(Input::Quit).is_ok() {} },
        );
    }
    let (home, runtime) = (home.clone(), Handle::current());
    let chat = tokio::task::spawn_blocking(move || Chat::open(home, options, runtime, queue)?.run(&inputs));
    let chat = chat.await.map_err(|error| Error::Failed(error.to_string()))??;
    for conversation in &chat {
        conversation.close().await;
        if conversation.history().is_some() {
            terminal::tell(format_args!(
                "\n{FAINT}To go on: bogie --resume {}{FAINT:#}\n",
                conversation.id()
            ));
        }
    }
    Ok(())
}

impl Chat {
    fn open(home: Home, options: ChatOptions, runtime: Handle, queue: Sender<Input>) -> Result<Self, Error> {
        let launch = options.launch;
        let named = launch.workspace.unwrap_or(".".into());
        let workspace =
            named.canonicalize().map_err(|error| Error::Refused(format!("{}: {error}", named.display())))?;
        let latest = || {
            let runs = History::all(&home).into_iter();
            let mut runs: Vec<_> =
                runs.filter_map(|run| Some((run.metadata().ok()?.modified().ok()?, run))).collect();
            runs.sort_by_key(|(changed, _)| std::cmp::Reverse(*changed));
            let run =
                runs.into_iter().find(|(_, run)| run.summary().is_ok_and(|run| run.workspace == workspace));
            run.map(|(_, run)| run.id().into())
                .ok_or(Error::Refused("there is no run in this workspace yet".into()))
        };
        let resumed = match options.resume {
            Some(ResumeTarget::Id(id)) => Some(id),
            Some(ResumeTarget::Latest) => Some(latest()?),
            None => None,
        };
        let conversation = Conversation::new(&home, Some(workspace.clone()), launch.settings.clone());
        let mut page = Page::new(screen::size().0);
        let place = plain(&workspace.to_string_lossy());
        page.add([format!(
            "{STRONG}bogie{STRONG:#} {FAINT}{} in {place}{FAINT:#}",
            env!("CARGO_PKG_VERSION")
        )]);
        match conversation.outlook() {
            Err(_) if resumed.is_some() => {}
            Err(_) if Outlook::lacks_model(&home, &workspace, &launch.settings) => {
                page.add(markdown::render(include_str!("welcome.md"), page.width));
            }
            outlook => drop(outlook?),
        }
        let mut chat = Self {
            recall: recall::Recall::load(&home),
            talk: Thread::new(conversation),
            resume_with: if resumed.is_some() { launch.settings } else { Settings::default() },
            flow: None,
            began: None,
            work: None,
            unsent: None,
            steers: Vec::new(),
            ask: None,
            questions: 0,
            editor: <_>::default(),
            menu: <_>::default(),
            is_about_to_quit: false,
            is_quitting: false,
            has_left: false,
            home,
            workspace,
            runtime,
            queue,
            page,
        };
        resumed.map(|id| chat.resume(&id)).transpose()?;
        if let Some(message) = options.first_message {
            chat.editor.set(&message);
            chat.submit();
        }
        Ok(chat)
    }

    /// Gives the conversations that it ends with.
    fn run(mut self, inputs: &Receiver<Input>) -> Result<Vec<Conversation>, Error> {
        let (mut screen, keys) = (Screen::take()?, self.queue.clone());
        std::thread::spawn(move || {
            while crossterm::event::read().is_ok_and(|event| keys.send(Input::Terminal(event)).is_ok()) {}
            let _already_leaving = keys.send(Input::Quit);
        });
        while !(self.has_left || (self.is_quitting && self.began.is_none())) {
            let mut outcome = self.draw(&mut screen);
            let first = inputs.recv_timeout(if self.began.is_some() { TICKS.0 } else { TICKS.1 }).ok();
            let (is_tick, woke) = (first.is_none(), Instant::now());
            self.page.width = screen::size().0;
            let more = std::iter::from_fn(|| (woke.elapsed() < FRAME).then(|| inputs.try_recv().ok())?);
            for input in first.into_iter().chain(more) {
                match input {
                    Input::Terminal(event) => outcome = outcome.and(self.on_terminal(event, &mut screen)),
                    Input::Update(update) => self.on_update(update),
                    Input::Quit => self.quit(),
                }
            }
            if is_tick {
                self.catch_up();
            }
            self.pass_on_steers();
            if outcome.is_err() {
                self.quit();
            }
        }
        let _the_terminal_is_gone = screen.draw(&self.page.lines, Vec::new());
        Ok([self.talk].into_iter().chain(self.flow).map(|thread| thread.conversation).collect())
    }

    fn draw(&mut self, screen: &mut Screen) -> std::io::Result<()> {
        self.ask.take_if(|(ask, _)| ask.is_withdrawn());
        let thread = self.flow.as_mut().unwrap_or(&mut self.talk);
        let mut rows = if self.began.is_some() {
            thread.transcript.printed = thread.conversation.printed();
            thread.transcript.live(&mut self.page, self.ask.is_none(), screen::size().1)
        } else {
            Vec::new()
        };
        rows.extend(self.footer());
        screen.draw(&std::mem::take(&mut self.page.lines), rows)
    }

    fn thread(&self) -> &Thread {
        self.flow.as_ref().unwrap_or(&self.talk)
    }

    fn thread_mut(&mut self) -> &mut Thread {
        self.flow.as_mut().unwrap_or(&mut self.talk)
    }

    fn attempt(&mut self, action: impl FnOnce(&mut Self) -> Result<(), Error>) {
        action(self).unwrap_or_else(|error| self.page.error(&error));
    }

    /// A run of this process's is cancelled first. Another's goes on.
    fn quit(&mut self) {
        (self.is_quitting, self.work) = (true, None);
    }
}
