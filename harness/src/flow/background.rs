//! A flow that a model has started. It has a journal of its own, and works while its starter goes on.

use std::path::PathBuf;
use std::sync::Arc;

use bogie_rail::{Ending, Event, FlowEvent, Record};
use bogie_swarm_flow::Flow;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio::sync::Notify;

use super::{Performance, Plot};
use crate::agent::Meter;
use crate::child::{self, Kind, Lease, Parent};
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::home::make_private;
use crate::journal::{self, Journal};

const STEPS_LISTED: usize = 40;

/// The flow stops when the last clone is dropped.
#[derive(Clone)]
pub(crate) struct Background {
    ending: Shared<BoxFuture<'static, Ending>>,
    stop: Arc<Stopper>,
    folder: PathBuf,
}

struct Stopper(Arc<Notify>);

impl Drop for Stopper {
    fn drop(&mut self) {
        self.0.notify_one();
    }
}

impl Background {
    /// Starts the flow `id`, or goes on with it.
    pub fn start(starter: Arc<Parent>, id: String, flow: Flow) -> Self {
        let (stop, folder) = (Arc::new(Notify::new()), starter.folder_of(&id));
        let _reported_below = make_private(&folder);
        let task = tokio::spawn(Self::run(starter, id, flow, stop.clone()));
        let ending = task.map(|ended| ended.map_err(Error::failed).flatten().unwrap_or_else(Ending::failed));
        Self { ending: ending.boxed().shared(), stop: Arc::new(Stopper(stop)), folder }
    }

    fn run(
        starter: Arc<Parent>,
        id: String,
        flow: Flow,
        stop: Arc<Notify>,
    ) -> BoxFuture<'static, Result<Ending>> {
        Box::pin(async move {
            let (mut setup, folder) = (starter.setup.clone(), starter.folder_of(&id));
            setup.descent = setup.descent.deeper();
            setup.own_slot = Arc::new(tokio::sync::Semaphore::new(1));
            let settings = setup.config.settings;
            setup.config.settings =
                Settings { check: Vec::new(), goal: None, max_turns: None, worktree: None, ..settings };
            let plot =
                Plot { args: flow.accept(serde_json::json!({})).map_err(Error::refused)?, flow, seed: 0 };
            let (mut journal, contents) = Journal::open(&folder)?;
            let (mut records, lease) = (contents.records, Lease(setup.site(&folder, &[]).await?));
            journal.attach_child(lease.0.secrets.clone(), starter.mirror(&id, Kind::Subagent, &id, 0))?;
            for event in [child::opened(&setup, &id)]
                .into_iter()
                .chain(journal.state().flow().is_none().then(|| plot.began()))
            {
                records.push(Record::new(journal::now(), event.clone()));
                journal.append(event)?;
            }
            lease.0.weakness().inspect(|weakness| _ = setup.family.is_news(weakness));
            let affinity = format!("{:.16}-{id}", starter.meter.affinity);
            let meter = Meter { journal: Arc::new(journal), affinity, ..starter.meter.clone() };
            let conductor = Arc::new(setup.conductor().agent(
                &lease.0,
                &folder,
                &starter.facts,
                meter.clone(),
                &setup.family.rails,
            )?);
            let parent = Parent { setup, facts: starter.facts, meter, folder };
            let performance = Performance::new(plot, parent, conductor, lease.0.clone(), &records);
            let ending = performance.run(stop.notified().map(|()| Ending::cancelled("it was stopped"))).await;
            lease.end().await;
            Ok(ending)
        })
    }

    pub fn ending(&self) -> Shared<BoxFuture<'static, Ending>> {
        self.ending.clone()
    }

    pub fn stop(&self) {
        self.stop.0.notify_one();
    }

    /// A line for each of its latest steps.
    pub fn status(&self) -> Result<String> {
        let mut steps: Vec<(String, String, String)> = Vec::new();
        for record in
            if journal::exists(&self.folder) { journal::read(&self.folder)?.records } else { Vec::new() }
        {
            match record.event {
                Event::Flow(FlowEvent::Started { step, label, .. })
                    if steps.iter().all(|(known, ..)| *known != step) =>
                {
                    steps.push((step, label, "not finished".into()));
                }
                Event::Flow(FlowEvent::Ended { step, outcome, .. }) => {
                    let state = outcome["reason"]
                        .as_str()
                        .map_or("done".into(), |reason| format!("failed: {reason:.200}"));
                    steps
                        .iter_mut()
                        .filter(|(known, ..)| *known == step)
                        .for_each(|step| step.2.clone_from(&state));
                }
                _ => {}
            }
        }
        let lines = steps[steps.len().saturating_sub(STEPS_LISTED)..]
            .iter()
            .map(|(_, label, state)| format!("\n{label}: {state}"));
        let state = self.ending().now_or_never().map_or("running", |ending| ending.status.name());
        Ok(format!("The flow is {state}.{}", lines.collect::<String>()))
    }
}
