//! In-memory versions of the services in a [`RailContext`].

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;

use crate::{
    AgentInfo, AgentSpawner, Allowance, Author, BackgroundFlow, BackgroundJob, Block, Checkpoint, ChildAgent,
    ChildRecord, Command, CommandOutput, Consultation, Ending, Environment, ExtensionHost, FileVersion,
    ModelCaller, Process, Progress, RailContext, RailResult, Reply, Role, SandboxInfo, SharedState,
    SnapshotChange, Snapshots, Stop, Trial, TrialOutcome, Trials, Workspace, WorkspaceChanges, short_hash,
};

/// Stands in for every service of a [`RailContext`]. Clones share one [`FakeWorld`].
///
/// Long-lived processes, flows and stored snapshots have no stand-in: asking for one is an error.
#[derive(Clone)]
pub struct Fakes {
    /// What the rail is told of its agent.
    pub agent: AgentInfo,
    /// What the rail is told of its sandbox.
    pub sandbox: SandboxInfo,
    world: Arc<Mutex<FakeWorld>>,
    model: String,
}

/// What the fakes answer with, and what they were asked.
#[derive(Default)]
#[non_exhaustive]
pub struct FakeWorld {
    /// The files, artifacts included, by absolute path. The workspace is `/workspace`.
    pub files: BTreeMap<PathBuf, Vec<u8>>,
    /// What the next commands give.
    pub outputs: VecDeque<CommandOutput>,
    /// What the model says to the next consultations.
    pub replies: VecDeque<String>,
    /// How the next children end.
    pub endings: VecDeque<Ending>,
    /// What is left of the agent's limits.
    pub allowances: Vec<Allowance>,
    /// The background jobs.
    pub jobs: Vec<BackgroundJob>,
    /// The commands that were run.
    pub commands: Vec<Command>,
    /// The consultations, each with the name of the model that was asked. The agent's own has an empty name.
    pub consultations: Vec<(String, Consultation)>,
    /// The children that were started.
    pub children: Vec<ChildAgent>,
    /// The messages of the commits.
    pub commits: Vec<String>,
    /// The lines of progress.
    pub progress: Vec<String>,
}

impl Default for Fakes {
    fn default() -> Self {
        let mut agent = AgentInfo { may_delegate: true, ..AgentInfo::default() };
        agent.model.window = 128_000;
        agent.model.reply_tokens = 16_384;
        let sandbox = SandboxInfo {
            workspace: "/workspace".into(),
            artifacts: "/artifacts".into(),
            enforced: true,
            write: true,
            ..SandboxInfo::default()
        };
        Self { agent, sandbox, world: Arc::default(), model: String::new() }
    }
}

impl Fakes {
    /// Reads or changes the world.
    pub fn world<T>(&self, access: impl FnOnce(&mut FakeWorld) -> T) -> T {
        access(&mut self.world.lock())
    }

    /// A context with no options, in which every service is a fake.
    pub fn context(&self) -> RailContext {
        let fakes = Arc::new(self.clone());
        RailContext {
            options: serde_json::Map::new(),
            agent: Arc::new(self.agent.clone()),
            environment: fakes.clone(),
            model: fakes.clone(),
            agents: fakes.clone(),
            progress: fakes.clone(),
            workspace: fakes.clone(),
            snapshots: fakes.clone(),
            trials: fakes.clone(),
            extensions: fakes,
            team: None,
            run_state: SharedState::default(),
            session_state: SharedState::default(),
        }
    }

    fn locate(&self, path: &Path) -> PathBuf {
        self.sandbox.workspace.join(path)
    }
}

fn missing(what: &str) -> io::Error {
    io::Error::other(format!("the test has no {what}"))
}

#[async_trait]
impl Environment for Fakes {
    fn sandbox(&self) -> &SandboxInfo {
        &self.sandbox
    }

    async fn run(&self, command: Command) -> io::Result<CommandOutput> {
        let mut world = self.world.lock();
        world.commands.push(command);
        world.outputs.pop_front().ok_or_else(|| missing("more `outputs`"))
    }

    async fn start(&self, _command: Command) -> io::Result<BackgroundJob> {
        Err(missing("processes"))
    }

    async fn run_or_detach(&self, command: Command) -> io::Result<(CommandOutput, Option<BackgroundJob>)> {
        Ok((Environment::run(self, command).await?, None))
    }

    fn jobs(&self) -> Vec<BackgroundJob> {
        self.world.lock().jobs.clone()
    }

    async fn wait_for_job(&self, _pid: u32) {}

    async fn spawn(&self, _command: Command) -> io::Result<Process> {
        Err(missing("processes"))
    }

    async fn open(&self, path: &Path) -> io::Result<Box<dyn io::Read + Send>> {
        Ok(Box::new(io::Cursor::new(self.read(path, u64::MAX).await?)))
    }

    async fn read(&self, path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
        let bytes =
            self.world.lock().files.get(&self.locate(path)).cloned().ok_or(io::ErrorKind::NotFound)?;
        if bytes.len() as u64 > max_bytes { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(bytes) }
    }

    async fn write(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.world.lock().files.insert(self.locate(path), bytes.into());
        Ok(())
    }

    async fn remove(&self, path: &Path) -> io::Result<()> {
        self.world.lock().files.remove(&self.locate(path)).ok_or(io::ErrorKind::NotFound)?;
        Ok(())
    }

    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let bytes = self.read(from, u64::MAX).await?;
        self.remove(from).await?;
        self.write(to, &bytes).await
    }

    async fn save_artifact(&self, name: &str, text: &str) -> io::Result<PathBuf> {
        let path = self.sandbox.artifacts.join(name);
        self.write(&path, text.as_bytes()).await?;
        Ok(path)
    }

    fn matches(&self, _glob: &str) -> Vec<PathBuf> {
        Vec::new()
    }

    fn explain(&self, _output: &str) -> Option<String> {
        None
    }

    async fn has_jobs(&self) -> bool {
        false
    }

    fn notices(&self) -> Vec<String> {
        Vec::new()
    }

    fn redact(&self, text: &str) -> String {
        text.into()
    }

    fn holds_mask(&self, _text: &str) -> bool {
        false
    }

    fn is_within(&self, _other: &dyn Environment) -> bool {
        false
    }
}

#[async_trait]
impl ExtensionHost for Fakes {
    async fn spawn(&self, _command: Command, _confined: bool) -> io::Result<Process> {
        Err(missing("processes"))
    }
}

#[async_trait]
impl ModelCaller for Fakes {
    async fn ask(&self, consultation: Consultation) -> RailResult<Reply> {
        let mut world = self.world.lock();
        world.consultations.push((self.model.clone(), consultation));
        let text = world.replies.pop_front().ok_or_else(|| missing("more `replies`"))?;
        Ok(Reply::new(vec![Block::text(text)], Stop::Done, None))
    }

    fn with_model(&self, name: &str) -> RailResult<Arc<dyn ModelCaller>> {
        Ok(Arc::new(Self { model: name.into(), ..self.clone() }))
    }

    fn allowances(&self) -> Vec<Allowance> {
        self.world.lock().allowances.clone()
    }
}

#[async_trait]
impl AgentSpawner for Fakes {
    fn role(&self, name: &str) -> RailResult<Role> {
        Ok(Role { name: name.into(), ..Role::default() })
    }

    async fn run(&self, child: ChildAgent) -> RailResult<Ending> {
        let mut world = self.world.lock();
        world.children.push(child);
        Ok(world.endings.pop_front().ok_or_else(|| missing("more `endings`"))?)
    }

    async fn children(&self, _prefix: &str) -> RailResult<Vec<ChildRecord>> {
        Ok(Vec::new())
    }

    async fn check_flow(&self, _graph: &str) -> RailResult<()> {
        Err(missing("flows").into())
    }

    async fn start_flow(&self, _name: &str, _graph: &str) -> RailResult<Arc<dyn BackgroundFlow>> {
        Err(missing("flows").into())
    }

    fn works_in_background(&self) -> bool {
        false
    }
}

impl Progress for Fakes {
    fn show(&self, text: &str) {
        self.world.lock().progress.push(text.into());
    }
}

#[async_trait]
impl Workspace for Fakes {
    async fn snapshot(&self, _by: Author) -> RailResult<crate::Snapshot> {
        let world = self.world.lock();
        let files = world.files.iter().filter(|(path, _)| path.starts_with(&self.sandbox.workspace));
        Ok(short_hash(format!("{:?}", Vec::from_iter(files))).into())
    }

    fn warm_up(&self) {}

    fn enter(&self) -> RailResult<bool> {
        Ok(false)
    }

    async fn commit(&self, task: &str, _outcome: &str) -> RailResult<()> {
        self.world.lock().commits.push(task.into());
        Ok(())
    }

    async fn changed_files(&self, _checkpoints: &[Checkpoint]) -> RailResult<Vec<String>> {
        Ok(Vec::new())
    }
}

impl Snapshots for Fakes {
    fn changes(&self, _from: Option<&str>, _to: &str) -> RailResult<Vec<SnapshotChange>> {
        Err(missing("stored snapshots").into())
    }

    fn content(&self, _version: &FileVersion, _max_bytes: usize) -> Option<Vec<u8>> {
        None
    }

    fn save_file(&self, _mode: i32, _bytes: &[u8]) -> RailResult<FileVersion> {
        Err(missing("stored snapshots").into())
    }

    fn save_tree(&self, _tree: &str, _changes: &[SnapshotChange]) -> RailResult<String> {
        Err(missing("stored snapshots").into())
    }
}

#[async_trait]
impl Trials for Fakes {
    async fn keep_ignored_files(&self, _checkpoints: &[Checkpoint]) -> RailResult<()> {
        Ok(())
    }

    async fn release_ignored_files(&self, _accepted: bool) -> RailResult<()> {
        Ok(())
    }

    async fn changes(&self, _checkpoints: &[Checkpoint]) -> RailResult<WorkspaceChanges> {
        Err(missing("private workspaces").into())
    }

    async fn run(&self, _trial: &Trial, _changes: &WorkspaceChanges) -> RailResult<TrialOutcome> {
        Err(missing("private workspaces").into())
    }
}
