//! A host whose agents, commands and people are all scripted. It costs nothing and changes nothing.

use bogie_rail::{Ending, Event, State, async_trait};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::{Result, parsed};
use crate::schema::sample;
use crate::{
    Backlog, FailureKind, GateDecision, GitWork, Host, Outcome, Step, StepResult, StepWorkspace, Work,
    read_answer,
};

/// The most steps. Without a limit, a flow that loops until a scripted step fails, or succeeds, would never
/// end.
const MAX_STEPS: usize = 20_000;

type Watcher = Box<dyn Fn(&Event) + Send + Sync>;
type RoleCheck = Box<dyn Fn(&str) -> Option<String> + Send + Sync>;

/// A [`Host`] that gives each step the first cue (a scripted answer) that matches it and is not used up, or
/// else a success that fits the step's schema.
#[derive(Default)]
pub struct Rehearsal {
    progress: Mutex<Progress>,
    watcher: Option<Watcher>,
    roles: Option<RoleCheck>,
    overlaps: bool,
    backlog: Option<Backlog>,
    state: Mutex<State>,
}

#[derive(Default)]
struct Progress {
    cues: Vec<Cue>,
    /// How many steps there have been.
    steps: usize,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Cue {
    /// Part of the step's label, prompt, command or question.
    #[serde(default, rename = "match")]
    matches: String,
    answer: Option<Value>,
    fail: Option<String>,
    times: Option<u64>,
}

impl Rehearsal {
    /// Reads a list of cues such as `{"match": "Review", "answer": {"approved": false}, "times": 1}`.
    pub fn new(cues: &Value) -> Result<Self> {
        Ok(Self { progress: Mutex::new(Progress { cues: parsed(cues)?, steps: 0 }), ..Self::default() })
    }

    /// Shows each event to `watcher`.
    pub fn with_watcher(self, watcher: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        Self { watcher: Some(Box::new(watcher)), ..self }
    }

    /// Refuses a step if `roles` returns what is wrong with its role's name.
    pub fn with_role_check(self, roles: impl Fn(&str) -> Option<String> + Send + Sync + 'static) -> Self {
        Self { roles: Some(Box::new(roles)), ..self }
    }

    /// Gives the flow this backlog, which never changes.
    pub fn with_backlog(self, backlog: Backlog) -> Self {
        Self { backlog: Some(backlog), ..self }
    }

    /// Lets all the steps that can be under way at once begin before any of them ends.
    #[doc(hidden)]
    pub fn overlapping(self) -> Self {
        Self { overlaps: true, ..self }
    }

    /// How a real run would end, whatever the flow has returned, if none of its agents has succeeded.
    pub fn failure(&self) -> Option<Ending> {
        self.state.lock().steps().failure()
    }

    fn scripted_outcome(&self, step: &Step) -> Result<Outcome, String> {
        let Progress { cues, steps } = &mut *self.progress.lock();
        *steps += 1;
        if *steps > MAX_STEPS {
            return Err(format!("the flow has not ended after {MAX_STEPS} scripted steps"));
        }
        let label = step.work.label();
        let text = step.work.text();
        let cue = cues.iter_mut().find(|cue| {
            cue.times != Some(0) && (label.contains(&cue.matches) || text.contains(&cue.matches))
        });
        let mut answer = None;
        let mut fail = None;
        if let Some(cue) = cue {
            cue.times = cue.times.map(|times| times - 1);
            answer = cue.answer.clone();
            fail = cue.fail.clone();
        }
        let words =
            answer.as_ref().map(|answer| answer.as_str().map_or_else(|| answer.to_string(), Into::into));
        let with_worktree = |outcome: Outcome, place: &StepWorkspace| match place {
            StepWorkspace::Shared => outcome,
            StepWorkspace::New => {
                outcome.with("worktree", step.id.clone()).with("diff", "(a scripted change)")
            }
            StepWorkspace::Worktree(name) => {
                outcome.with("worktree", name.clone()).with("diff", "(a scripted change)")
            }
        };
        Ok(match (&step.work, fail) {
            (Work::Agent { options, .. }, fail) => {
                if let (Some(role), Some(check)) = (&options.role, &self.roles)
                    && let Some(problem) = check(role)
                {
                    return Err(problem);
                }
                let made_up = || {
                    options
                        .schema
                        .as_ref()
                        .map_or("(a scripted answer)".into(), |schema| sample(schema).to_string())
                };
                let outcome = fail.map_or_else(
                    || Outcome::success(words.unwrap_or_else(made_up)),
                    |reason| Outcome::failure(FailureKind::Failed, reason),
                );
                with_worktree(outcome, &options.worktree)
            }
            (Work::Flow { options, .. }, fail) => {
                let outcome = fail.map_or_else(
                    || Outcome::success(answer.unwrap_or("(a scripted result)".into())),
                    |reason| Outcome::failure(FailureKind::Failed, reason),
                );
                with_worktree(outcome, &options.worktree)
            }
            (Work::Git(GitWork::Check { checks, .. }), Some(output)) => {
                Outcome::exited(1, &output).with("failed", checks.first().cloned())
            }
            (Work::Git(GitWork::Combine { .. }), Some(reason)) => {
                Outcome::failure(FailureKind::Conflict, reason).with("conflicts", json!([]))
            }
            (Work::Git(_), Some(reason)) => Outcome::failure(FailureKind::Failed, reason),
            (Work::Git(GitWork::Checkout { .. }), None) => {
                Outcome::success(json!([])).with("worktree", &*step.id)
            }
            (Work::Git(GitWork::Commit { branch, .. }), None) => {
                Outcome::success(&*step.id).with("branch", &**branch)
            }
            (Work::Git(GitWork::Missing { .. }), None) => Outcome::success(json!([])),
            (Work::Git(_), None) => Outcome::success(&*step.id),
            (Work::Exec { options, .. }, fail) => with_worktree(
                Outcome::exited(fail.is_some().into(), &fail.or(words).unwrap_or_default()),
                &options.worktree,
            ),
            (Work::Merge(_), Some(reason)) => {
                Outcome::failure(FailureKind::Conflict, reason).with("conflicts", json!([]))
            }
            (Work::Merge(_), None) => Outcome::success(json!([])),
            (Work::Human(inquiry), _) => {
                Outcome::success(match (words, inquiry.options.first(), &inquiry.schema) {
                    (Some(words), ..) => read_answer(inquiry, &words)?,
                    _ if inquiry.gate => json!(GateDecision::Accept(String::new())),
                    (_, Some(first), _) => first.clone().into(),
                    (.., schema) => schema.as_ref().map_or("(a scripted answer)".into(), sample),
                })
            }
        })
    }
}

#[async_trait]
impl Host for Rehearsal {
    async fn perform(&self, step: &Step) -> StepResult {
        let mut waits = self.overlaps;
        std::future::poll_fn(|context| match std::mem::take(&mut waits) {
            true => {
                context.waker().wake_by_ref();
                std::task::Poll::Pending
            }
            false => std::task::Poll::Ready(()),
        })
        .await;
        self.scripted_outcome(step).map_or_else(StepResult::Invalid, StepResult::Done)
    }

    fn record(&self, event: Event) -> Result<(), String> {
        self.state.lock().apply(&event);
        if let Some(watcher) = &self.watcher {
            watcher(&event);
        }
        Ok(())
    }

    async fn backlog(&self, since: Option<&str>) -> Result<Backlog, String> {
        if since.is_some() {
            std::future::pending::<()>().await;
        }
        self.backlog.clone().ok_or("this rehearsal has no backlog".into())
    }
}
