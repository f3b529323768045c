//! One run that a person drives message by message. The terminal and the editor protocol both work through this.
//!
//! Between messages the run is only its journal, so any other process may take it up; what that one adds is
//! passed on before the next message is.

pub mod calls;
mod consent;
mod mode;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bogie_harness::{
    Attendance, Delivery, Error, History, Home, Launch, Outlook, Run, Settings, Summary, Workshop,
};
use bogie_rail::Event;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

pub use consent::{Ask, Ruling};
use consent::{Consents, Porter};
pub use mode::Mode;

const POLL: Duration = Duration::from_millis(100);

pub enum Task {
    /// A message for an agent, or the answer to a flow's question.
    Say(String),
    /// Take the run up where it stopped.
    GoOn,
    /// Only follow what another process does with it.
    Watch,
    /// A flow's name, and the words after it.
    Flow(String, Vec<String>),
}

pub enum Update {
    Event(Box<Event>),
    Ask(Box<Ask>),
    /// The last update of a task, with the messages that were to steer it and came too late.
    Ended(Result<Box<Summary>, Error>, Vec<String>),
}

/// It must not block, or the run would wait for its viewer.
pub type Sink = Arc<dyn Fn(Update) + Send + Sync>;

/// A task that is under way. Dropping it cancels a run of this process's, and only stops following another's.
pub struct Work(oneshot::Sender<()>);

impl Work {
    /// Cancels the run, whichever process has it.
    pub fn interrupt(self) {
        let _it_has_ended = self.0.send(());
    }
}

#[derive(Clone)]
pub struct Conversation {
    home: Home,
    id: String,
    /// Where it starts, if it is new.
    workspace: Option<PathBuf>,
    /// On top of the run's own, at each message.
    pub settings: Settings,
    pub attendance: Attendance,
    /// The role to go back to after planning.
    planning_for: Option<String>,
    consents: Arc<Consents>,
    /// How much of the journal has been passed on.
    shown: Arc<AtomicU64>,
}

impl Conversation {
    /// Nothing is stored before its first message.
    pub fn new(home: &Home, workspace: Option<PathBuf>, settings: Settings) -> Self {
        let mut attendance = Attendance::default();
        (attendance.workshop, attendance.role_without_goal) =
            (Some(Workshop::default()), Some(mode::PLANNER));
        let (home, id) = (home.clone(), format!("{:08x}", fastrand::u32(..)));
        let (planning_for, consents, shown) = Default::default();
        Self { home, id, workspace, settings, attendance, planning_for, consents, shown }
    }

    /// The one that the run `id` holds. All of it is yet to be [passed on](Self::news).
    pub fn open(home: &Home, id: &str, settings: Settings) -> Result<Self, Error> {
        History::open(home, id)?;
        Ok(Self { id: id.into(), ..Self::new(home, None, settings) })
    }

    /// A new one with the settings of `now`, which is its outlook, but no goal for a judge.
    pub fn sibling(&self, workspace: PathBuf, now: Option<&Outlook>) -> Self {
        let mut settings = now.map_or(&self.settings, |now| &now.flags).clone();
        (settings.goal, settings.worktree) = (None, self.settings.worktree);
        Self { planning_for: self.planning_for.clone(), ..Self::new(&self.home, Some(workspace), settings) }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// Its run, once it has begun.
    pub fn history(&self) -> Option<History> {
        History::open(&self.home, &self.id).ok()
    }

    /// What its next message would be worked on with: while another process has the run, that one's settings.
    pub fn outlook(&self) -> Result<Outlook, Error> {
        let run = self.history();
        Outlook::of(&self.home, run.as_ref(), &if self.is_live() { Launch::default() } else { self.launch() })
    }

    pub fn is_live(&self) -> bool {
        self.history().is_some_and(|run| run.is_live())
    }

    /// The end of what the latest command has printed.
    pub fn printed(&self) -> String {
        self.attendance.workshop.as_ref().map(Workshop::printed).unwrap_or_default()
    }

    fn launch(&self) -> Launch {
        let mut launch = Launch::default();
        launch.workspace = self.workspace.clone().filter(|_| self.history().is_none());
        (launch.settings, launch.attendance) = (self.settings.clone(), self.attendance.clone());

        launch
    }

    /// What other processes have recorded since this was last asked.
    pub fn news(&self) -> Result<Vec<Event>, Error> {
        let Some(history) = self.history() else { return Ok(Vec::new()) };
        let records = history.cursor(self.shown.load(Ordering::SeqCst))?.read(usize::MAX)?;
        records.last().inspect(|(end, _)| self.shown.store(*end, Ordering::SeqCst));
        Ok(records.into_iter().map(|(_, record)| record.event).collect())
    }

    /// Starts `task` on `runtime`. Only one may be under way.
    pub fn work(&mut self, runtime: &Handle, task: Task, sink: Sink) -> Work {
        let ((stop, stopped), this) = (oneshot::channel(), self.clone());
        (self.attendance.compacts, self.attendance.note) = (false, None);
        runtime.spawn(async move {
            // A task of its own, so that even a panic has an ending.
            let work = tokio::spawn(this.clone().perform(task, sink.clone(), stopped));
            let ended = work.await.unwrap_or_else(|error| Err(Error::Failed(error.to_string())));
            let late = this.history().and_then(|run| run.withdraw().ok()).unwrap_or_default();
            sink(Update::Ended(ended.map(Box::new), late));
        });
        Work(stop)
    }

    async fn perform(self, task: Task, sink: Sink, stopped: oneshot::Receiver<()>) -> Result<Summary, Error> {
        let (home, id, history) = (&self.home, &*self.id, self.history());
        if let Some(history) = history.clone().filter(|run| run.is_live() || matches!(task, Task::Watch)) {
            if let Task::Say(text) = &task {
                if Mode::of(&Outlook::of(home, Some(&history), &self.launch())?) != Mode::of(&self.outlook()?)
                {
                    return Err(Error::Refused(
                        "another process has the run, in another mode; wait for it, or stop it".into(),
                    ));
                }
                history.tell(text, Delivery::NextTurn)?;
            }
            return self.follow(history, &sink, stopped).await;
        }
        let mut launch = self.launch();
        launch.attendance.person = Some(Arc::new(Porter(self.consents.clone(), sink.clone())));
        let (observer, this) = (sink.clone(), self.clone());
        launch.observe(move |record, _| {
            // No other process can have added to the journal yet.
            if let Event::Ended(_) = record.event {
                this.history()
                    .and_then(|run| run.metadata().ok())
                    .inspect(|file| this.shown.store(file.len(), Ordering::SeqCst));
            }
            observer(Update::Event(record.event.clone().into()));
        });
        let mut message = None;
        let run = match (task, history) {
            (Task::Flow(flow, words), _) => Run::start_flow(home, Some(id), &flow, &words, launch).await?,
            (Task::Say(text), None) => Run::start(home, Some(id), &text, launch).await?,
            (task, history) => {
                if let (Task::Say(text), Some(history)) = (task, &history) {
                    message = answer_or_message(history, text)?;
                    let answered = message.is_none().then(|| history.summary()).transpose()?;
                    if let Some(summary) = answered.filter(|flow| !flow.questions.is_empty()) {
                        return self.pass_on(&sink).map(|()| summary);
                    }
                }
                self.pass_on(&sink)?;
                Run::resume(home, id, message.as_deref(), launch).await?
            }
        };
        Ok(run.finish(async { drop(stopped.await) }).await)
    }

    fn pass_on(&self, sink: &Sink) -> Result<(), Error> {
        self.news().map(|events| events.into_iter().for_each(|event| sink(Update::Event(event.into()))))
    }

    async fn follow(
        &self,
        run: History,
        sink: &Sink,
        mut stopped: oneshot::Receiver<()>,
    ) -> Result<Summary, Error> {
        while run.is_live() {
            self.pass_on(sink)?;
            if let Ok(interrupted) = tokio::time::timeout(POLL, &mut stopped).await {
                if interrupted.is_ok() {
                    let run = run.clone();
                    let _it_has_just_ended = tokio::task::spawn_blocking(move || run.stop()).await;
                }
                break;
            }
        }
        self.pass_on(sink)?;
        run.summary()
    }

    /// Ends the processes that it has kept until now.
    pub fn close(&self) -> impl Future<Output = ()> + use<> {
        self.attendance.workshop.clone().unwrap_or_default().close()
    }
}

/// Gives `text` to a flow as its answer. For an agent it stays a message, which declines a call that waits.
fn answer_or_message(run: &History, text: String) -> Result<Option<String>, Error> {
    let mut tail = run.clone().tail();
    if tail.catch_up(|_| ())?.flow.is_some() {
        return run.answer(&text).map(|_| None);
    }
    if tail.state().question().is_some_and(|question| question.answer.is_none()) {
        run.answer("no")?;
    }
    Ok(Some(text))
}
