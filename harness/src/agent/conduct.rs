//! A flow in the place of the loop. The run keeps its rails, so its start, its commands, its result and its end
//! are judged as an agent's are.

use bogie_rail::{Ending, Event, FlowEvent, Status};
use bogie_swarm_flow::FlowOutput;

use super::hooks::Hook;
use super::{Agent, Flow};

impl Agent {
    /// Runs `flow` until it ends or `stop` does.
    pub async fn conduct(
        &self,
        flow: impl Future<Output = Flow<FlowOutput>>,
        stop: impl Future<Output = Ending>,
    ) -> Ending {
        let work = async {
            self.advise(Hook::BeforeRun).await?;
            let FlowOutput { value, text, report, .. } = flow.await?;
            self.record(Event::Flow(FlowEvent::Returned { value, text: text.clone(), report }))?;
            let counsel = self.consult(Hook::Answer(&text)).await?;
            // There is nobody to send back to work.
            Ok(match (counsel.ending, counsel.notes.first()) {
                (Some(ending), _) if ending.status != Status::Complete => ending,
                (_, Some(_)) => Ending::blocked("the flow returned, but its goal is not met"),
                (proven, None) => proven.unwrap_or_else(|| Ending::answered(text)),
            })
        };
        let ending: Flow<Ending> = tokio::select! {
            biased;
            ending = stop => Ok(ending),
            ending = work => ending,
        };
        self.close(ending.unwrap_or_else(|ending| ending)).await.unwrap_or_else(|ending| ending)
    }
}
