//! Does each kind of step.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use bogie_rail::{
    Advice, Call, Ending, Event, Evidence, FlowEvent, Inquiry, Limit, Rail, RailResult, Role, Status, View,
    async_trait,
};
use bogie_swarm_flow::{AgentOptions, ExecOptions, FailureKind, Host, Outcome, Step, StepResult, Work};
use serde_json::json;

use super::stage::Stage;
use crate::agent::Admission;
use crate::child::{Child, Kind, Lease};
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::rails::team::Team;
use crate::rails::{Job, Program};

const COMMAND_TIME: Duration = Duration::from_secs(600);

impl Stage {
    /// An error is `Refused` if it is the flow's fault.
    pub async fn work(&self, step: &Step) -> Result<StepResult> {
        match &step.work {
            Work::Agent { prompt, options, after, .. } if let Some(name) = &options.outside => {
                Box::pin(self.outside(step, name, prompt, options, after.as_deref())).await
            }
            Work::Agent { prompt, options, after, compact, .. } => {
                Box::pin(self.agent(step, prompt, options, after.clone().map(|after| (after, *compact))))
                    .await
            }
            Work::Exec { command, options, .. } => Box::pin(self.exec(step, command, options)).await,
            Work::Merge(_) if !self.parent.setup.config.role.gate.write => Ok(StepResult::Done(
                Outcome::failure(FailureKind::Blocked, "this run's role may not write to the workspace"),
            )),
            Work::Merge(name) => {
                Box::pin(self.footprints.around(true, step, self.worktrees.merge(name, &self.site.policy)))
                    .await?
                    .map(StepResult::Done)
            }
            Work::Human(inquiry) => Ok(match &step.answer {
                Some((_, value)) => StepResult::Done(Outcome::success(value.clone())),
                None if self.may_ask() => StepResult::Asks(inquiry.clone()),
                None => StepResult::Invalid("nobody can be asked in a flow that a model started".into()),
            }),
            other => Err(Error::refused(format!("this Bogie cannot do {other:?}"))),
        }
    }

    async fn admit(&self, step: &Step, command: &str) -> Result<Admission> {
        let call = Call::new(&step.id, "bash", json!({"command": command}).to_string());
        self.conductor.admit(&call).await.map_err(|ending| Error::failed(ending.reason.unwrap_or_default()))
    }

    pub fn may_ask(&self) -> bool {
        !self.parent.setup.descent.is_child
    }

    pub fn role_of(&self, options: &AgentOptions) -> Result<Role> {
        let setup = &self.parent.setup;
        if let Some(name) = &options.role {
            return setup.family.role(&setup.home, name);
        }
        // Its model, if it names one, is the run's already or was overruled.
        let mut role = setup.config.role.clone();
        role.model = None;
        Ok(role)
    }

    async fn agent(
        &self,
        step: &Step,
        prompt: &str,
        options: &AgentOptions,
        after: Option<(String, bool)>,
    ) -> Result<StepResult> {
        let role = self.role_of(options)?;
        // A check is a command too, and in a model's graph it is the model's.
        for check in options.check.iter().filter(|_| !self.may_ask()) {
            if !matches!(self.admit(step, check).await?, Admission::Run(_, call, arguments) if call.name == "bash" && arguments["command"] == *check)
            {
                return Ok(StepResult::Done(Outcome::failure(
                    FailureKind::Blocked,
                    format!("its check is not allowed to run: {check}"),
                )));
            }
        }
        let writes = role.gate.write || !self.site.policy.enforce;
        let mut child = Child::new(step.id.clone(), Kind::Step, role, prompt.into());
        let AgentOptions { model, check, goal, timeout, max_turns, .. } = options.clone();
        child.settings = Settings {
            model: model.or(child.settings.model),
            check,
            goal,
            timeout,
            max_turns,
            ..Settings::default()
        };
        // An account of its own tells which budget refused this step, whatever other steps meet.
        let budget = step.budget.child(None, None);
        (child.budget, child.after, child.may_ask) = (Some(budget.clone()), after, self.may_ask());
        child.answer = step.answer.as_ref().and_then(|(inquiry, said)| {
            Some((
                inquiry.clone(),
                Event::Answered { allow: said["allow"] == true, text: said["text"].as_str()?.into() },
            ))
        });
        let allowance = self.turns.clone().map(|left| Arc::new(Allowance { left, reached: false.into() }));
        child.rails.extend(allowance.clone().map(|rail| rail as Arc<dyn Rail>));
        let team = options.team.clone().map(|membership| {
            Team::join(
                self.board(&membership.name),
                membership,
                step.id.clone(),
                self.parent.meter.journal.clone(),
            )
        });
        child.rails.extend(team.clone().map(|team| Arc::new(team) as Arc<dyn Rail>));
        let worktree = self.worktrees.enter(&options.worktree, &step.id).await?;
        child.workspace = worktree.as_ref().map(|(_, folder)| folder.clone());
        let (ending, state) =
            self.footprints.around(writes && worktree.is_none(), step, self.parent.run(child)).await??;
        let runs_limit = match ending.limit {
            Some(Limit::Tokens | Limit::Cost) => budget.refused_by(&self.parent.meter.budget),
            _ => allowance.filter(|allowance| allowance.reached.load(Ordering::SeqCst)).map(|_| Limit::Turns),
        };
        if let Some(limit) = runs_limit {
            return Ok(StepResult::Halts(Ending::exhausted(limit)));
        }
        if let Some(question) = state.question().filter(|_| ending.status == Status::Waiting) {
            return Ok(asks(step, &question.text, &question.call));
        }
        team.map(|team| team.leave()).transpose().map_err(Error::failed)?;
        let (evidence, limit, mut outcome) = (ending.evidence, ending.limit, Outcome::from(ending));
        // The usual words name a flag, and this limit is the flow's own.
        outcome.reason = match limit {
            Some(Limit::Tokens | Limit::Cost) => Some("its budget leaves no room for another call".into()),
            Some(Limit::Turns) => Some("it reached its limit on turns".into()),
            Some(Limit::Time) => Some("it reached its timeout".into()),
            _ => outcome.reason,
        };
        let outcome =
            if evidence == Evidence::None { outcome } else { outcome.with("evidence", json!(evidence)) };
        self.worktrees.describe(worktree, outcome).await.map(StepResult::Done)
    }

    async fn exec(&self, step: &Step, command: &str, options: &ExecOptions) -> Result<StepResult> {
        let failure = |status, reason: String| Ok(StepResult::Done(Outcome::failure(status, reason)));
        if step.resumed && self.was_launched(&step.id) && !options.repeatable {
            return failure(
                FailureKind::Interrupted,
                "interrupted, outcome unknown: it may have had all, some or none of its effect".into(),
            );
        }
        let (call, arguments) = match self.admit(step, command).await? {
            Admission::Run(_, call, arguments) => (*call, arguments),
            Admission::Refuse(cause) => return failure(FailureKind::Blocked, cause),
            Admission::Ask(doubt) => {
                let allow = match &step.answer {
                    Some((_, said)) if said["allow"] != true => Some(false),
                    Some((asked, _)) if self.conductor.was_asked(&asked.text, &doubt) => Some(true),
                    _ => self.conductor.put_to_person(&doubt).await.map(|(allow, _)| allow),
                };
                match allow {
                    Some(true) => (doubt.call, doubt.arguments),
                    None if self.may_ask() => return Ok(asks(step, &doubt.question(), &step.id)),
                    _ => return failure(FailureKind::Blocked, "it was not allowed to run".into()),
                }
            }
        };
        let Some(command) = arguments["command"].as_str().filter(|_| call.name == "bash") else {
            return failure(
                FailureKind::Blocked,
                "a rail replaced it with a call that is not a command".into(),
            );
        };
        let worktree = self.worktrees.enter(&options.worktree, &step.id).await?;

        let own = match &worktree {
            Some((_, folder)) => {
                let mut setup = self.parent.setup.clone();
                setup.move_to(folder.clone());
                Some(Lease(setup.site(&self.parent.folder_of(&step.id), &[]).await.map_err(Error::failed)?))
            }
            None => None,
        };
        let (site, limit) =
            (own.as_ref().map_or(&self.site, |lease| &lease.0), options.timeout.unwrap_or(COMMAND_TIME));
        let run = async {
            let launched = Event::Flow(FlowEvent::Launched { step: step.id.clone() });
            self.record(launched).map_err(std::io::Error::other)?;
            Job::start(site, Program::Other(&["bash", "-c", "--", command])).await?.finish(limit).await
        };
        let (output, code) =
            self.footprints.around(worktree.is_none(), step, run).await?.map_err(Error::failed)?;
        let mut outcome = match code {
            Some(code) => Outcome::exited(code, &output),
            None => Outcome::failure(
                FailureKind::Exhausted,
                format!("it timed out after {}", humantime::format_duration(limit)),
            )
            .with("output", &*output),
        };
        outcome.reason = outcome.reason.map(|reason| {
            site.sandbox.explain(&output).map_or(reason.clone(), |why| format!("{reason}. {why}"))
        });
        if let Some(lease) = own {
            lease.end().await;
        }
        self.worktrees.describe(worktree, outcome).await.map(StepResult::Done)
    }
}

pub(super) fn asks(step: &Step, question: &str, call: &str) -> StepResult {
    let mut inquiry = Inquiry::new(format!("{}: {question}", step.work.label()));
    (inquiry.call, inquiry.options) = (Some(call.into()), vec!["yes".into(), "no".into()]);
    StepResult::Asks(inquiry)
}

/// Takes each of an agent's turns from what the whole flow may have.
struct Allowance {
    left: Arc<AtomicU64>,
    reached: AtomicBool,
}

#[async_trait]
impl Rail for Allowance {
    fn name(&self) -> &str {
        "allowance"
    }

    async fn before_model(&self, _agent: &View<'_>) -> RailResult {
        let reached =
            self.left.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |left| left.checked_sub(1)).is_err();
        self.reached.store(reached, Ordering::SeqCst);
        Ok(if reached { Advice::none().end(Ending::exhausted(Limit::Turns)) } else { Advice::none() })
    }
}
