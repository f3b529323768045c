//! One run that a person drives message by message. The terminal and the editor protocol both work through this.
//!
//! Between messages a run exists only as its journal, so another process may resume it. The events that such
//! a process adds are forwarded to the front end before the next message is sent.

mod access;
mod approval;
pub mod calls;
pub mod commands;
mod mode;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bogie_harness::{
    Delivery, EffectiveConfig, Error, History, Home, Launch, Run, SessionOptions, SessionResources, Settings,
    Summary, expand_command, run_as_user,
};
use bogie_rail::{CommandOutput, Event};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

pub use access::AccessPrompt;
use approval::{AlwaysAllowed, ChannelApprover};
pub use approval::{ApprovalDecision, ApprovalPrompt};
pub use mode::PermissionMode;

const POLL: Duration = Duration::from_millis(100);

/// What a front end asks a conversation to do.
pub enum Task {
    /// A message for an agent, or the answer to a flow's question.
    Message(String),
    /// Resume the run where it stopped.
    Resume,
    /// Only follow the run while another process works on it.
    Watch,
    /// Start the flow with this name and these arguments.
    Flow(String, Vec<String>),
}

/// What a running task sends to the front end.
pub enum TaskUpdate {
    Event(Box<Event>),
    Approval(Box<ApprovalPrompt>),
    /// It comes only if the session `can_grant_access`.
    Access(AccessPrompt),
    /// The last update of a task: its outcome, and the steering messages that came too late to be delivered.
    Ended(Result<Box<Summary>, Error>, Vec<String>),
}

/// The callback that receives a task's updates. It must not block, or the run would wait for the front end.
pub type UpdateSink = Arc<dyn Fn(TaskUpdate) + Send + Sync>;

/// A handle on a running task. Dropping it cancels a run of this process, but only stops following a run of
/// another process.
pub struct TaskHandle(oneshot::Sender<()>);

impl TaskHandle {
    /// Cancels the run, whichever process has it.
    pub fn interrupt(self) {
        let _it_has_ended = self.0.send(());
    }
}

/// A run's id, and the settings with which its next message starts or resumes it.
#[derive(Clone)]
pub struct Conversation {
    home: Home,
    id: String,
    /// The folder that the run starts in. It is ignored once the run exists.
    workspace: Option<PathBuf>,
    /// The settings that override the run's stored ones at each message.
    pub settings: Settings,
    pub session_options: SessionOptions,
    /// The role to go back to after planning.
    role_before_plan: Option<String>,
    always_allowed: Arc<AlwaysAllowed>,
    /// The offset in the journal up to which events have been forwarded to the front end.
    forwarded_bytes: Arc<AtomicU64>,
}

impl Conversation {
    /// Makes a conversation with a new id. Nothing is stored before its first message.
    pub fn new(home: &Home, workspace: Option<PathBuf>, settings: Settings) -> Self {
        let mut session_options = SessionOptions::default();
        session_options.resources = Some(SessionResources::default());
        session_options.role_without_goal = Some(mode::PLANNER);
        Self {
            home: home.clone(),
            id: format!("{:08x}", fastrand::u32(..)),
            workspace,
            settings,
            session_options,
            role_before_plan: None,
            always_allowed: Arc::default(),
            forwarded_bytes: Arc::default(),
        }
    }

    /// Opens the stored run `id`. The first call of [`Self::new_events`] returns all of its events.
    pub fn open(home: &Home, id: &str, settings: Settings) -> Result<Self, Error> {
        History::open(home, id)?;
        Ok(Self { id: id.into(), ..Self::new(home, None, settings) })
    }

    /// Makes a new conversation with the same settings, except for the judge's goal. `config` is this
    /// conversation's current configuration.
    pub fn new_like(&self, workspace: PathBuf, config: Option<&EffectiveConfig>) -> Self {
        let mut settings = config.map_or(&self.settings, |config| &config.flags).clone();
        settings.goal = None;
        settings.worktree = self.settings.worktree;
        settings.base.clone_from(&self.settings.base);
        settings.branch = None;
        Self {
            role_before_plan: self.role_before_plan.clone(),
            ..Self::new(&self.home, Some(workspace), settings)
        }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// Returns the stored run, or `None` before the first message.
    pub fn history(&self) -> Option<History> {
        History::open(&self.home, &self.id).ok()
    }

    /// Returns the configuration that the next message would run with. While another process has the run,
    /// that is the other process's configuration.
    pub fn config(&self) -> Result<EffectiveConfig, Error> {
        let run = self.history();
        EffectiveConfig::of(
            &self.home,
            run.as_ref(),
            &if self.is_live() { Launch::default() } else { self.launch() },
        )
    }

    /// Returns the configuration for display. An error in it is only logged: the next message reports it.
    pub fn config_if_valid(&self) -> Option<EffectiveConfig> {
        self.config()
            .inspect_err(|error| tracing::debug!(%error, run = self.id, "cannot load the configuration"))
            .ok()
    }

    pub fn is_live(&self) -> bool {
        self.history().is_some_and(|run| run.is_live())
    }

    /// Returns the end of the output of the agent's latest command.
    pub fn command_output(&self) -> String {
        self.session_options.resources.as_ref().map(SessionResources::printed).unwrap_or_default()
    }

    fn launch(&self) -> Launch {
        let mut launch = Launch::default();
        launch.workspace = self.workspace.clone().filter(|_| self.history().is_none());
        launch.settings = self.settings.clone();
        launch.session = self.session_options.clone();

        launch
    }

    /// Returns the journal's events that have not been forwarded yet, which are those that other processes
    /// recorded.
    pub fn new_events(&self) -> Result<Vec<Event>, Error> {
        let Some(history) = self.history() else { return Ok(Vec::new()) };
        let records = history.cursor(self.forwarded_bytes.load(Ordering::SeqCst))?.read(usize::MAX)?;
        if let Some((end, _)) = records.last() {
            self.forwarded_bytes.store(*end, Ordering::SeqCst);
        }
        Ok(records.into_iter().map(|(_, record)| record.event).collect())
    }

    /// Starts `task` on `runtime`. A conversation may run only one task at a time.
    pub fn spawn_task(&mut self, runtime: &Handle, task: Task, sink: UpdateSink) -> TaskHandle {
        let (stop, stopped) = oneshot::channel();
        let this = self.clone();
        self.forget_what_went_with_the_message();
        runtime.spawn(async move {
            // The work has its own Tokio task, so that `TaskUpdate::Ended` is sent even after a panic.
            let running = tokio::spawn(this.clone().run_task(task, sink.clone(), stopped));
            let ended = running.await.unwrap_or_else(|error| Err(Error::Failed(error.to_string())));
            let undelivered =
                this.history().map_or(Ok(Vec::new()), |run| run.withdraw()).unwrap_or_else(|error| {
                    tracing::warn!(%error, run = this.id, "cannot take back the undelivered messages");
                    Vec::new()
                });
            sink(TaskUpdate::Ended(ended.map(Box::new), undelivered));
        });
        TaskHandle(stop)
    }

    /// Starts a shell command of the user's own. `ended` gets its outcome, or `None` if it was interrupted.
    pub fn spawn_shell(
        &self,
        runtime: &Handle,
        script: String,
        ended: impl FnOnce(Option<Result<CommandOutput, Error>>) + Send + 'static,
    ) -> TaskHandle {
        let (stop, stopped) = oneshot::channel();
        let (home, run, launch) = (self.home.clone(), self.history(), self.launch());
        runtime.spawn(async move {
            ended(tokio::select! {
                outcome = run_as_user(&home, run.as_ref(), &launch, &script) => Some(outcome),
                _ = stopped => None,
            });
        });
        TaskHandle(stop)
    }

    fn forget_what_went_with_the_message(&mut self) {
        self.session_options.compacts = false;
        self.session_options.note = None;
        self.session_options.attachments.clear();
    }

    /// The launch for a run of this process, whose events and questions go to `sink`.
    fn observed_launch(&self, sink: &UpdateSink) -> Launch {
        let mut launch = self.launch();
        launch.session.approver = Some(Arc::new(ChannelApprover {
            always_allowed: self.always_allowed.clone(),
            sink: sink.clone(),
        }));
        let observer = sink.clone();
        let this = self.clone();
        launch.observe(move |record, _| {
            // At `Ended` this process still has the run, so the whole journal has been forwarded.
            if let Event::Ended(_) = record.event
                && let Some(file) = this.history().and_then(|run| run.metadata().ok())
            {
                this.forwarded_bytes.store(file.len(), Ordering::SeqCst);
            }
            observer(TaskUpdate::Event(record.event.clone().into()));
        });
        launch
    }

    async fn run_task(
        self,
        mut task: Task,
        sink: UpdateSink,
        stopped: oneshot::Receiver<()>,
    ) -> Result<Summary, Error> {
        let home = &self.home;
        let id = &*self.id;
        let history = self.history();
        if let Task::Message(text) = &mut task {
            *text = expand_command(home, history.as_ref(), &self.launch(), text).await?;
        }
        if let Some(history) = history.clone().filter(|run| run.is_live() || matches!(task, Task::Watch)) {
            if let Task::Message(text) = &task {
                if PermissionMode::of(&EffectiveConfig::of(home, Some(&history), &self.launch())?)
                    != PermissionMode::of(&self.config()?)
                {
                    return Err(Error::Refused(
                        "another process has the run, in another mode; wait for it, or stop it".into(),
                    ));
                }
                if !self.session_options.attachments.is_empty() {
                    return Err(Error::Refused(
                        "another process has the run, and can be sent no picture".into(),
                    ));
                }
                history.tell(text, Delivery::NextTurn)?;
            }
            return self.follow(history, &sink, stopped).await;
        }
        let launch = self.observed_launch(&sink);
        let mut message = None;
        let run = match (task, history) {
            (Task::Flow(flow, args), _) => Run::start_flow(home, Some(id), &flow, &args, launch).await?,
            (Task::Message(text), None) => Run::start(home, Some(id), &text, launch).await?,
            (task, history) => {
                if let (Task::Message(text), Some(history)) = (task, &history) {
                    message = answer_or_message(history, text)?;
                    if message.is_none() {
                        let summary = history.summary()?;
                        if !summary.questions.is_empty() {
                            self.forward_new_events(&sink)?;
                            return Ok(summary);
                        }
                    }
                }
                self.forward_new_events(&sink)?;
                Run::resume(home, id, message.as_deref(), launch).await?
            }
        };
        self.finish_with_grants(run, &sink, stopped).await
    }

    fn forward_new_events(&self, sink: &UpdateSink) -> Result<(), Error> {
        for event in self.new_events()? {
            sink(TaskUpdate::Event(event.into()));
        }
        Ok(())
    }

    async fn follow(
        &self,
        run: History,
        sink: &UpdateSink,
        mut stopped: oneshot::Receiver<()>,
    ) -> Result<Summary, Error> {
        while run.is_live() {
            self.forward_new_events(sink)?;
            if let Ok(interrupted) = tokio::time::timeout(POLL, &mut stopped).await {
                if interrupted.is_ok() {
                    let run = run.clone();
                    if let Ok(Err(error)) = tokio::task::spawn_blocking(move || run.stop()).await {
                        tracing::debug!(%error, run = self.id, "cannot stop the run; it may have just ended");
                    }
                }
                break;
            }
        }
        self.forward_new_events(sink)?;
        run.summary()
    }

    /// Ends the processes that the conversation keeps between messages.
    pub fn close(&self) -> impl Future<Output = ()> + use<> {
        self.session_options.resources.clone().unwrap_or_default().close()
    }
}

/// If the run is a flow, records `text` as its answer and returns `None`. If it is an agent, declines any
/// call that waits for approval and returns `text` to send as a message.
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
