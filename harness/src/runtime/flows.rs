//! Finds and checks the flows that an agent's configuration can run.

use bogie_rail::{Event, FlowEvent, Record};
use bogie_swarm_flow::{Flow, Library};

use super::AgentConfig;
use crate::error::{Error, Result};
use crate::flow::FlowInvocation;

impl AgentConfig {
    /// The flows that can be called. A model's flow may call them only by name, and not by path.
    pub fn library(&self) -> Library {
        let library = self.shared.library();
        if self.nesting.is_delegated() { library.names_only() } else { library }
    }

    /// What is wrong with the role `name`, if anything is.
    pub fn fault_of_role(&self, name: &str) -> Option<String> {
        self.shared.role(name).err().map(|error| error.to_string())
    }

    /// Fails with every problem of `flow` that shows without running it.
    pub async fn check_flow(&self, flow: &Flow) -> Result<()> {
        let checked = flow.check(&self.library(), &|name| self.fault_of_role(name)).await;
        let mut problems = Vec::from_iter(checked.err().map(|error| error.to_string()));
        for (node, name) in flow.outside_agents() {
            if let Err(error) = self.config.outside_agent(name) {
                problems.push(format!("{}: {node}: {error}", flow.source));
            }
        }
        if problems.is_empty() { Ok(()) } else { Err(Error::Refused(problems.join("\n"))) }
    }

    /// Reads and checks the flow with this name or path.
    pub async fn open_flow(&self, name: &str) -> Result<Flow> {
        let flow = self.library().open(name, "".as_ref()).await.map_err(Error::refused)?;
        self.check_flow(&flow).await?;
        Ok(flow)
    }

    /// The flow `name` with the words of a command line as its input. A `check` among them becomes the run's.
    pub async fn invoke_flow(&mut self, name: &str, argv: &[String]) -> Result<FlowInvocation> {
        let flow = self.open_flow(name).await?;
        if flow.takes_backlog() {
            return self.invoke_on_words(flow, argv).await;
        }
        let settings = &mut self.config.settings;
        let check = bogie_swarm_flow::as_one_command(&settings.check);
        let args =
            flow.prepare(argv, &settings.check, settings.goal.as_deref()).await.map_err(Error::refused)?;
        // Only what the user typed: a check that the flow fills in would run without passing the user's policy.
        for typed in
            bogie_swarm_flow::typed_values(argv, "check").iter().filter(|typed| !typed.trim().is_empty())
        {
            if check.as_ref() != Some(typed) && !settings.check.contains(typed) {
                settings.check.push(typed.clone());
                settings.check()?;
                self.flags.check.clone_from(&settings.check);
            }
        }
        Ok(FlowInvocation { flow, args, seed: fastrand::u32(..).into() })
    }

    /// The flow of a stored run, as its file is now.
    pub async fn stored_flow(&self, records: &[Record]) -> Result<Option<FlowInvocation>> {
        for record in records {
            if let Event::Flow(FlowEvent::Began { source, args, seed, .. }) = &record.event {
                let flow = self.open_flow(source).await?;
                return Ok(Some(FlowInvocation { flow, args: args.clone(), seed: *seed }));
            }
        }
        Ok(None)
    }
}
