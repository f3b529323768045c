//! What a step is asked to do, and what comes of it.

use std::time::Duration;

use bogie_rail::{Ending, Inquiry, Status, clip};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use crate::GitWork;

/// The inputs of one step. Their hash is the step's key, so a field that is not set must not change it.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Work {
    /// An agent works until it answers.
    #[non_exhaustive]
    Agent {
        /// What the agent is told.
        prompt: String,
        /// The agent's role, model and limits.
        options: Box<AgentOptions>,
        /// The id of the earlier step whose context the agent continues.
        after: Option<String>,
        /// Whether that context is summarised first.
        compact: bool,
    },
    /// Another flow runs as one step, with a journal of its own.
    #[non_exhaustive]
    Flow {
        /// The flow's [source](crate::Flow::source).
        source: String,
        /// Its input.
        args: Value,
        /// Where it works, and what it must meet.
        options: FlowOptions,
    },
    /// A command runs in the sandbox.
    #[non_exhaustive]
    Exec {
        /// A line for `bash`.
        command: String,
        /// Where the command runs, and for how long.
        options: ExecOptions,
    },
    /// The changes in this worktree are brought into the workspace.
    Merge(String),
    /// The user's repository gets a commit or a branch, or a commit is checked out.
    Git(GitWork),
    /// A person answers.
    Human(Inquiry),
}

impl Work {
    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::Agent { .. } => "agent",
            Self::Flow { .. } => "flow",
            Self::Exec { .. } => "exec",
            Self::Git(_) => "git",
            Self::Merge(_) => "merge",
            Self::Human(_) => "human",
        }
    }

    /// The prompt, command, worktree or question.
    pub fn text(&self) -> &str {
        match self {
            Self::Agent { prompt: text, .. } | Self::Exec { command: text, .. } | Self::Merge(text) => text,
            Self::Flow { source, args, .. } => args["task"].as_str().unwrap_or(source),
            Self::Git(work) => work.describe(),
            Self::Human(inquiry) => &inquiry.text,
        }
    }

    /// The step's name for display.
    pub fn label(&self) -> String {
        let given = match self {
            Self::Agent { options, .. } => options.label.as_deref(),
            Self::Flow { options, .. } => options.label.as_deref(),
            Self::Exec { options, .. } => options.label.as_deref(),
            Self::Merge(worktree) => return format!("merge {worktree:.16}"),
            _ => None,
        };
        let line = given.unwrap_or(self.text()).trim().lines().next().unwrap_or_default();
        line.chars().take(if given.is_some() { 200 } else { 60 }).collect()
    }
}

/// How an agent differs from the run's own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct AgentOptions {
    /// The agent's role, which cannot allow more than the run's own.
    pub role: Option<String>,
    /// The agent's model, as `PROVIDER/NAME`.
    pub model: Option<String>,
    /// A JSON Schema that the agent's answer must fit.
    pub schema: Option<Value>,
    /// The step's name for display. Changing it does not make the step run again.
    #[serde(skip_serializing)]
    pub label: Option<String>,
    /// Commands that must pass before the agent may finish.
    #[serde(deserialize_with = "one_or_many")]
    pub check: Vec<String>,
    /// Whether each check must pass the user's policy first, as it should if a model wrote it.
    #[serde(alias = "guardChecks")]
    pub guard_checks: bool,
    /// What a judge must find true before the agent may finish.
    pub goal: Option<String>,
    /// Whether the agent may finish as blocked although it has no check and no goal.
    #[serde(alias = "mayBlock")]
    pub may_block: bool,
    /// How long the agent may take.
    #[serde(deserialize_with = "duration", serialize_with = "seconds")]
    pub timeout: Option<Duration>,
    /// The most replies from the model.
    #[serde(alias = "maxTurns")]
    pub max_turns: Option<u64>,
    /// Where the agent works.
    pub worktree: StepWorkspace,
    /// The team whose board and messages the agent shares.
    pub team: Option<Membership>,
    /// The name under which the host knows another program or service, which then does the work.
    pub outside: Option<String>,
    /// The `step` of an earlier outcome, whose agent's context this one goes on from.
    #[serde(skip_serializing)]
    pub continues: Option<String>,
}

impl AgentOptions {
    /// An agent with this role.
    pub fn role(name: &str) -> Self {
        Self { role: Some(name.into()), ..Self::default() }
    }

    /// These options, with each one that is not set taken from `below`.
    pub(crate) fn over(self, below: &Self) -> Self {
        let below = below.clone();
        Self {
            role: self.role.or(below.role),
            model: self.model.or(below.model),
            schema: self.schema.or(below.schema),
            label: self.label.or(below.label),
            check: if self.check.is_empty() { below.check } else { self.check },
            guard_checks: self.guard_checks || below.guard_checks,
            goal: self.goal.or(below.goal),
            may_block: self.may_block || below.may_block,
            timeout: self.timeout.or(below.timeout),
            max_turns: self.max_turns.or(below.max_turns),
            worktree: if self.worktree == StepWorkspace::Shared { below.worktree } else { self.worktree },
            team: self.team.or(below.team),
            outside: self.outside.or(below.outside),
            continues: self.continues.or(below.continues),
        }
    }

    /// Refuses an option that an outside agent would ignore. `has_check` is separate because a graph keeps
    /// its checks outside these options.
    pub(crate) fn reject_ignored(&self, has_check: bool) -> Result<(), String> {
        let given = [
            ("model", self.model.is_some()),
            ("check", has_check),
            ("goal", self.goal.is_some()),
            ("may_block", self.may_block),
            ("max_turns", self.max_turns.is_some()),
            ("team", self.team.is_some()),
        ];
        match given.into_iter().find(|(_, is_given)| *is_given && self.outside.is_some()) {
            Some((key, _)) => {
                Err(format!("`{key}` does not apply to an outside agent, which has its own loop"))
            }
            None => Ok(()),
        }
    }
}

/// An agent's membership of a team.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Membership {
    /// The team's name.
    pub name: String,
    /// What the others call this agent.
    pub member: String,
}

impl Membership {
    /// `member` of the team `name`.
    pub fn new(name: &str, member: &str) -> Self {
        Self { name: name.into(), member: member.into() }
    }
}

/// How a flow runs as one step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct FlowOptions {
    /// The step's name for display.
    #[serde(skip_serializing)]
    pub label: Option<String>,
    /// Commands that must pass when the flow returns. A flow whose input has a `check` gets them too.
    #[serde(deserialize_with = "one_or_many")]
    pub check: Vec<String>,
    /// Whether each check must pass the user's policy first.
    #[serde(alias = "guardChecks")]
    pub guard_checks: bool,
    /// What a judge must find true when the flow returns.
    pub goal: Option<String>,
    /// The worktree that is the flow's own workspace.
    pub worktree: StepWorkspace,
}

/// How a command runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ExecOptions {
    /// The step's name for display.
    #[serde(skip_serializing)]
    pub label: Option<String>,
    /// How long the command may take.
    #[serde(deserialize_with = "duration", serialize_with = "seconds")]
    pub timeout: Option<Duration>,
    /// Where the command runs.
    pub worktree: StepWorkspace,
    /// Whether the command may run again if a crash cut it off. Otherwise its outcome is then `interrupted`.
    #[serde(skip_serializing)]
    pub repeatable: bool,
}

/// Where a step works.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub enum StepWorkspace {
    /// In the flow's workspace.
    #[default]
    #[serde(rename = "")]
    Shared,
    /// In a new worktree, which starts as the workspace is now.
    #[serde(rename = "new")]
    New,
    /// In the worktree that an earlier outcome named.
    #[serde(untagged)]
    Worktree(String),
}

impl<'de> Deserialize<'de> for StepWorkspace {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::Null | Value::Bool(false) => Ok(Self::Shared),
            Value::Bool(true) => Ok(Self::New),
            other => match other.get("worktree").unwrap_or(&other).as_str() {
                Some(name) => Ok(Self::Worktree(name.into())),
                None => {
                    Err(serde::de::Error::custom("`worktree` is true, or the outcome of a step that had one"))
                }
            },
        }
    }
}

fn one_or_many<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::Null => Ok(Vec::new()),
        Value::String(one) => Ok(vec![one]),
        many => Vec::deserialize(many)
            .map_err(|_| serde::de::Error::custom("`check` is a command, or a list of them")),
    }
}

fn seconds<S: serde::Serializer>(time: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
    time.map(|time| time.as_secs_f64()).serialize(serializer)
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let time = match Value::deserialize(deserializer)? {
        Value::Null => return Ok(None),
        Value::String(text) => humantime::parse_duration(&text.to_lowercase()).ok(),
        other => other.as_f64().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
    };
    let wrong =
        || serde::de::Error::custom("`timeout` is a number of seconds above 0, or a time such as \"10m\"");
    time.filter(|time| !time.is_zero()).map(Some).ok_or_else(wrong)
}

/// The way in which a step failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FailureKind {
    /// An agent or a command failed.
    Failed,
    /// The step was not allowed, made no progress, or needs something that only a person can give.
    Blocked,
    /// The step reached one of its own limits.
    Exhausted,
    /// The step was cut off, and may have had all, some or none of its effect.
    Interrupted,
    /// A worktree's changes conflict with the workspace.
    Conflict,
    /// The step's agent ended with a question open.
    Waiting,
    /// The step's agent was stopped.
    Cancelled,
}

/// What came of a step. A failure is a value like any other.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Outcome {
    /// Whether the step succeeded.
    pub ok: bool,
    /// An agent's answer, a command's output, or the files that were merged.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub value: Value,
    /// How the step failed, if it did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<FailureKind>,
    /// Why the step failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The fields that only some steps have, such as `code`, `worktree`, `diff` and `conflicts`.
    #[serde(flatten)]
    pub more: Map<String, Value>,
}

impl Outcome {
    /// A success.
    pub fn success(value: impl Into<Value>) -> Self {
        Self { ok: true, value: value.into(), ..Self::default() }
    }

    /// A failure.
    pub fn failure(status: FailureKind, reason: impl Into<String>) -> Self {
        Self { status: Some(status), reason: Some(reason.into()), ..Self::default() }
    }

    /// The outcome of a command that printed `output` and gave this exit code.
    pub fn exited(code: i32, output: &str) -> Self {
        let outcome = if code == 0 {
            Self::success(output)
        } else {
            Self::failure(FailureKind::Failed, format!("exit code {code}"))
        };
        outcome.with("code", code).with("output", output)
    }

    /// This outcome, with one more field.
    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.more.insert(name.into(), value.into());
        self
    }

    /// The worktree that the step worked in.
    pub fn worktree(&self) -> Option<&str> {
        self.more.get("worktree")?.as_str()
    }

    /// The ending of a flow that cannot go on without this failed step, whose name is `name`.
    pub(crate) fn ending(&self, name: &str) -> Ending {
        let output = self
            .more
            .get("output")
            .and_then(Value::as_str)
            .map(|output| format!("\n{}", clip(output.trim_end(), 2000)));
        let reason =
            format!("{name}: {}{}", self.reason.as_deref().unwrap_or_default(), output.unwrap_or_default());
        let mut ending = Ending::failed(reason.trim_end());
        match self.status {
            Some(FailureKind::Blocked | FailureKind::Conflict) => ending.status = Status::Blocked,
            Some(FailureKind::Exhausted) => ending.status = Status::Exhausted,
            _ => {}
        }
        ending
    }
}

impl From<Ending> for Outcome {
    fn from(ending: Ending) -> Self {
        let kind = match ending.status {
            Status::Complete => return Self::success(ending.result.unwrap_or_default()),
            Status::Blocked => FailureKind::Blocked,
            Status::Exhausted => FailureKind::Exhausted,
            Status::Waiting => FailureKind::Waiting,
            Status::Cancelled => FailureKind::Cancelled,
            _ => FailureKind::Failed,
        };
        Self::failure(kind, ending.reason.unwrap_or_default())
    }
}
