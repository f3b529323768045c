//! A step that an outside agent does, under the gate, the journal and the budget that any other has.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bogie_rail::{Amount, Ending, Event, Inquiry, Limit, Rail, Reservation, Status, clip};
use bogie_swarm_flow::{AgentOptions, FailureKind, Outcome, Step, StepResult, StepWorkspace};

use super::stage::Stage;
use super::steps::asks;
use crate::agent::{Agent, Meter};
use crate::child::{self, Child, Kind, Lease};
use crate::error::{Error, Result};
use crate::home::{Home, make_private};
use crate::journal::{self, Journal};
use crate::outside::leave::{self, Leave};
use crate::outside::{self, Entry, Errand, Memo, Way, a2a, acp};
use crate::rails::Site;
use crate::setup::Setup;

/// A reason is cut only once it has no key, of which a part could otherwise be left.
const REASON_BYTES: usize = 8000;
const CUT_OFF: &str = "interrupted, outcome unknown: it may have done all, some or none of its work";

struct Assignment<'a> {
    stage: &'a Stage,
    step: &'a Step,
    name: &'a str,
    entry: &'a Entry,
    prompt: &'a str,
    /// The sandbox of a local agent.
    lease: Option<Lease>,
    /// Has the step's role and journal, and never calls a model.
    judge: Arc<Agent>,
    errand: Arc<Errand>,
}

enum Entrance {
    /// A task that is taken up again has been charged already, and needs no room.
    Open(Option<Reservation>),
    Closed(Ending),
    /// The flow is suspended at this step.
    Later(StepResult),
}

impl Stage {
    pub async fn outside(
        &self,
        step: &Step,
        name: &str,
        prompt: &str,
        options: &AgentOptions,
        after: Option<&str>,
    ) -> Result<StepResult> {
        let entry = outside::find(&self.parent.setup.config, name)?;
        let bound = entry.bound(name, &step.budget)?;
        if matches!(entry.way, Way::A2a(_)) && options.worktree != StepWorkspace::Shared {
            return Err(Error::refused(format!("`{name}` is remote, so it cannot work in a worktree")));
        }
        let mut child = Child::new(step.id.clone(), Kind::Step, self.role_of(options)?, prompt.into());
        let worktree = self.worktrees.enter(&options.worktree, &step.id).await?;
        (child.settings.model, child.workspace) = (None, worktree.as_ref().map(|(_, folder)| folder.clone()));
        let (setup, _, meter) = self.parent.inherit(&child)?;
        let folder = self.parent.folder_of(&step.id);
        make_private(&folder)?;
        let (mut journal, contents) = Journal::open(&folder)?;
        let is_final = |ending: &&Ending| step.resumed && ending.status != Status::Waiting;
        if let Some(ending) = journal.state().ending().filter(is_final).cloned() {
            return self.worktrees.describe(worktree, outcome(ending)).await.map(StepResult::Done);
        }
        let memo = match Memo::in_records(&contents.records) {
            own if own.sent || own.task.is_some() => own,
            _ => self.memo_after(after)?,
        };
        let (protocol, lease) = match &entry.way {
            Way::Acp { hosts, .. } => ("acp", Some(Lease(site(&setup, &folder, hosts).await?))),
            Way::A2a(_) => ("a2a", None),
        };
        let secrets = self.site.secrets.clone();
        journal.attach_child(secrets.clone(), self.parent.traced(&step.id, Box::new(|_, _| ())))?;
        let mut opened = child::opened(&setup, &step.id);
        if let Event::Opened { settings, .. } = &mut opened {
            settings["model"] = format!("{protocol}/{name}").into();
        }
        journal.append(opened)?;
        if contents.records.is_empty() {
            journal.append(Event::User { text: prompt.into(), queued: None })?;
        }
        let meter = Meter { journal: Arc::new(journal), ..meter };
        let journals = [meter.journal.clone(), self.parent.meter.journal.clone()];
        let errand = Arc::new(Errand::new(&step.id, journals, secrets, bound, memo));
        let rails = [&setup.family.rails[..], &[Arc::new(leave::Outside) as Arc<dyn Rail>]].concat();
        let site = lease.as_ref().map_or(&self.site, |lease| &lease.0);
        let judge = Arc::new(setup.agent(site, &folder, &Default::default(), meter, &rails)?);
        let assignment = Assignment { stage: self, step, name, entry, prompt, lease, judge, errand };
        match assignment.perform(bound, options.timeout, worktree.is_none()).await? {
            StepResult::Done(outcome) => {
                self.worktrees.describe(worktree, outcome).await.map(StepResult::Done)
            }
            suspended => Ok(suspended),
        }
    }

    /// What a session has come to by the end of the step `after`.
    fn memo_after(&self, after: Option<&str>) -> Result<Memo> {
        let folder = after.map(|step| self.parent.folder_of(step)).filter(|folder| journal::exists(folder));
        let records = folder.map(|folder| journal::read(&folder)).transpose()?.unwrap_or_default().records;
        let Memo { context, history, .. } = Memo::in_records(&records);
        Ok(Memo { context, history, ..Memo::default() })
    }
}

impl Assignment<'_> {
    async fn perform(self, bound: Amount, timeout: Option<Duration>, is_shared: bool) -> Result<StepResult> {
        let mut ending = match self.enter(bound).await {
            Entrance::Open(room) => {
                let policy = self.lease.as_ref().map(|lease| &lease.0.policy).filter(|_| is_shared);
                let writes = policy.is_some_and(|policy| policy.write || !policy.enforce);
                let ending = self.stage.footprints.around(writes, self.step, self.work(timeout)).await?;
                room.into_iter().for_each(|room| room.settle(self.errand.charge()));
                ending
            }
            Entrance::Closed(ending) => ending,
            Entrance::Later(performed) => {
                let ending = Ending::waiting("it has not been started");
                return self.judge.meter.journal.append(Event::Ended(ending)).map(|()| performed);
            }
        };
        if let Some(lease) = self.lease {
            lease.end().await;
        }
        ending.reason = ending
            .reason
            .map(|reason| format!("{}: {}", self.name, clip(&self.errand.clean(&reason), REASON_BYTES)));
        ending.result = ending.result.map(|answer| self.errand.clean(&answer));
        self.errand
            .close(self.prompt, &ending)
            .map_err(|ending| Error::failed(ending.reason.unwrap_or_default()))?;
        Ok(match ending.status {
            Status::Waiting => StepResult::Asks(Inquiry::new(ending.reason.unwrap_or_default())),
            _ => StepResult::Done(outcome(ending)),
        })
    }

    /// Takes the step past the journal, the gate, the guards and the budget.
    async fn enter(&self, bound: Amount) -> Entrance {
        let (Self { stage, step, .. }, memo, role) = (self, self.errand.memo(), self.judge.stack.role());
        if memo.task.is_some() {
            return Entrance::Open(None);
        } else if memo.sent {
            return Entrance::Closed(Ending::cancelled(CUT_OFF));
        } else if self.lease.is_none() && !role.gate.network {
            return Entrance::Closed(Ending::blocked(format!(
                "the {} role may not use the network",
                role.name
            )));
        }
        let said = step.answer.as_ref().filter(|(inquiry, _)| inquiry.call.is_some());
        let call = leave::start(&step.id, self.name, self.prompt);
        match leave::seek(&self.judge, &call, said.map(|(asked, said)| (&*asked.text, said["allow"] == true)))
            .await
        {
            Leave::Given => {}
            Leave::Open(question) if stage.may_ask() => {
                return Entrance::Later(asks(step, &question, &step.id));
            }
            Leave::Open(_) => {
                return Entrance::Closed(Ending::blocked("it needs approval, and nobody can be asked"));
            }
            Leave::Denied(cause) => return Entrance::Closed(Ending::blocked(cause)),
        }
        let halt = |limit| Entrance::Later(StepResult::Halts(Ending::exhausted(limit)));
        let take = |left: u64| left.checked_sub(1);
        if stage
            .turns
            .as_ref()
            .is_some_and(|left| left.fetch_update(Ordering::SeqCst, Ordering::SeqCst, take).is_err())
        {
            return halt(Limit::Turns);
        }
        let budget = step.budget.child(None, None);
        match (budget.reserve_all(bound).await, budget.refused_by(&stage.parent.meter.budget)) {
            (Ok(room), _) => Entrance::Open(Some(room)),
            (Err(_), Some(limit)) => halt(limit),
            (Err(limit), None) => {
                Entrance::Closed(outside::exhausted(limit, "its budget has no room for its declared bound"))
            }
        }
    }

    async fn work(&self, timeout: Option<Duration>) -> Ending {
        let Self { stage, name, entry, prompt, errand, .. } = self;
        let site = self.lease.as_ref().map_or(&stage.site, |lease| &lease.0);
        let work = async {
            match &entry.way {
                Way::Acp { command, env, .. } => {
                    let visit =
                        acp::Visit::new(name, entry, site.workspace(), errand.clone(), self.judge.clone());
                    visit
                        .run(site, command, env, prompt)
                        .await
                        .map_err(|ending| explained(ending, site, &stage.parent.setup.home, command))
                }
                Way::A2a(url) => {
                    let answer = self.step.answer.as_ref().and_then(|(_, said)| said.as_str());
                    let (may_ask, farewells) = (stage.may_ask(), &stage.farewells);
                    let request = a2a::Request { name, entry, errand, prompt, answer, may_ask, farewells };
                    request.run(url, stage.parent.setup.config.settings.ca_file.as_deref()).await
                }
            }
        };
        let ended = tokio::select! {
            ended = work => ended,
            () = tokio::time::sleep(timeout.unwrap_or_default()), if timeout.is_some() => {
                let ending = outside::exhausted(Limit::Time, "it reached its timeout");
                errand.remember(|memo| memo.task = None).map(|()| ending)
            }
        };
        // Nothing of it may write after the checkpoint.
        if let Some(lease) = &self.lease {
            lease.0.sandbox.close().await;
        }
        ended.unwrap_or_else(|ending| ending)
    }
}

/// The role's sandbox, with the agent's own hosts in the place of those that commands get. Command rails run there
/// too, so its key is given to its program alone.
async fn site(setup: &Setup, folder: &Path, hosts: &[String]) -> Result<Arc<Site>> {
    let (mut policy, artifacts) = setup.confinement(folder, &[])?;
    (policy.allow_hosts, policy.pass_env) = (hosts.into(), Vec::new());
    Site::start(policy, artifacts).await.map_err(Error::failed)
}

/// A program's failure, with what the sandbox may have had to do with it.
fn explained(mut ending: Ending, site: &Site, home: &Home, command: &[String]) -> Ending {
    let Some(reason) = ending.reason.as_mut().filter(|_| site.policy.enforce) else { return ending };
    let is_hidden =
        |path: &Path| path.starts_with(&home.config) && !path.starts_with(home.config.join("rails"));
    if reason.contains("not found") && command.first().is_some_and(|program| is_hidden(program.as_ref())) {
        *reason += "; it is in Bogie's own folder, which the sandbox hides, apart from `rails`";
    } else if site.sandbox.explain(reason).is_some_and(|hint| hint.contains("--allow-host")) {
        *reason += "; it can reach only its `hosts`";
    }
    ending
}

fn outcome(ending: Ending) -> Outcome {
    match ending.status {
        Status::Cancelled => Outcome::failure(FailureKind::Interrupted, ending.reason.unwrap_or_default()),
        _ => ending.into(),
    }
}
