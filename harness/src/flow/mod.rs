//! Runs flows: their agents are children of the run, and their steps are in its journal.

mod background;
mod catalogue;
mod editing;
mod footprints;
mod outside;
mod stage;
mod steps;
mod worktrees;

use std::sync::Arc;

use bogie_rail::{Ending, Event, FlowEvent, Record, Status};
use bogie_swarm_flow::{Flow, FlowHistory, Library, Limits, Runner};
use serde_json::{Value, json};

use crate::agent::Agent;
use crate::child::Parent;
use crate::error::{Error, Result};
use crate::rails::Site;
use crate::setup::Setup;
pub(crate) use background::Background;
pub use catalogue::Flows;
pub use editing::Draft;
use stage::Stage;

/// A flow that has been checked, and its input.
pub(crate) struct Plot {
    pub flow: Flow,
    pub args: Value,
    seed: u64,
}

/// Lists every problem of `flow` that shows without running it.
pub(crate) async fn check(setup: &Setup, flow: &Flow) -> Result<()> {
    let role = |name: &str| setup.fault_of_role(name);
    let checked = flow.check(&setup.library(), &role).await.err().map(|error| error.to_string());
    let unknown = flow.outside_agents().into_iter().filter_map(|(node, name)| {
        Some(format!("{}: {node}: {}", flow.source, crate::outside::find(&setup.config, name).err()?))
    });
    let problems: Vec<_> = checked.into_iter().chain(unknown).collect();
    if problems.is_empty() { Ok(()) } else { Err(Error::Refused(problems.join("\n"))) }
}

async fn open(setup: &Setup, name: &str) -> Result<Flow> {
    let flow = setup.library().open(name, "".as_ref()).await.map_err(Error::refused)?;
    check(setup, &flow).await.map(|()| flow)
}

impl Plot {
    pub async fn new(setup: &mut Setup, name: &str, argv: &[String]) -> Result<Self> {
        let (flow, settings) = (open(setup, name).await?, &mut setup.config.settings);
        let check = match &settings.check[..] {
            [] | [_] => settings.check.first().cloned(),
            many => Some(many.iter().map(|check| format!("(\n{check}\n)")).collect::<Vec<_>>().join(" && ")),
        };
        let args = flow
            .prepare(argv, json!({"check": check, "goal": settings.goal}))
            .await
            .map_err(Error::refused)?;
        // A built-in flow's check is the run's evidence, however it was given.
        if let Some(check) =
            args["check"].as_str().filter(|_| settings.check.is_empty() && Library::built_in(name).is_some())
        {
            (settings.check, setup.flags.check) = (vec![check.into()], vec![check.into()]);
            settings.check()?;
        }
        Ok(Self { flow, args, seed: fastrand::u32(..).into() })
    }

    /// The flow of a stored run, as its file is now.
    pub async fn of(setup: &Setup, records: &[Record]) -> Result<Option<Self>> {
        for record in records {
            if let Event::Flow(FlowEvent::Began { source, args, seed, .. }) = &record.event {
                return Ok(Some(Self { flow: open(setup, source).await?, args: args.clone(), seed: *seed }));
            }
        }
        Ok(None)
    }

    pub fn began(&self) -> Event {
        let (name, source) = (self.flow.meta.name.clone(), self.flow.source.clone());
        Event::Flow(FlowEvent::Began { name, source, args: self.args.clone(), seed: self.seed })
    }

    /// What the run is listed as.
    pub fn task(&self) -> String {
        match self.args["task"].as_str() {
            Some(task) => task.into(),
            None if self.args == json!({}) => self.flow.meta.name.clone(),
            None => format!("{} {}", self.flow.meta.name, self.args),
        }
    }
}

impl Setup {
    fn fault_of_role(&self, name: &str) -> Option<String> {
        self.family.role(&self.home, name).err().map(|error| error.to_string())
    }

    fn library(&self) -> Library {
        self.family.library(&self.home, &self.descent)
    }

    /// The configuration of the agent that stands for a flow itself. It guards commands and weighs the result.
    pub fn conductor(&self) -> Self {
        let mut setup = self.clone();
        let (role, settings) = (&mut setup.config.role, &mut setup.config.settings);
        // The user's own flow may run commands whatever its default role is. A model's may only if the model may.
        role.rails.retain(|rail| rail == "shell" || rail == "approvals");
        role.rails.extend((!self.descent.is_child).then(|| "shell".into()));
        settings.with.retain(|rail| rail == "shell" || rail == "approvals");
        settings.without.extend(["recovery", "stall", "context"].map(Into::into));
        setup
    }
}

/// A flow that is ready to run.
pub(crate) struct Performance {
    plot: Plot,
    stage: Arc<Stage>,
    runner: Runner,
}

impl Performance {
    /// `records` end with those that this process opened the journal with.
    pub fn new(
        plot: Plot,
        parent: Parent,
        conductor: Arc<Agent>,
        site: Arc<Site>,
        records: &[Record],
    ) -> Self {
        let (settings, budget) = (parent.setup.config.settings.clone(), parent.meter.budget.clone());
        let library = parent.setup.library();
        let stage = Arc::new(Stage::new(parent, conductor, site, records));
        let mut runner = Runner::new(stage.clone());
        (runner.history, runner.budget, runner.library, runner.seed) =
            (FlowHistory::of(records), budget, library, plot.seed);
        runner.limits = Limits::new(settings.max_tokens, settings.max_cost);
        runner.max_agents = settings.max_agents.unwrap_or(runner.max_agents);
        runner.began = records.first().map_or(runner.began, |first| first.at);
        Self { plot, stage, runner }
    }

    pub async fn run(self, stop: impl Future<Output = Ending>) -> Ending {
        let Self { plot: Plot { flow, args, .. }, stage, runner } = self;
        let work = async {
            stage.look_back().await.map_err(Ending::failed)?;
            let returned = runner.run(async |wf| flow.run(&wf, args).await).await;
            stage.footprints.settle().await.map_err(Ending::failed)?;
            returned.map_err(|ending| stage.explain(ending))
        };
        let ending = stage.conductor.conduct(work, stop).await;
        stage.farewells.close();
        stage.farewells.wait().await;
        if let Err(error) = stage.worktrees.put_away(ending.status == Status::Complete).await {
            stage.conductor.meter.journal.show(Event::Warning { text: error.to_string() });
        }
        ending
    }
}
