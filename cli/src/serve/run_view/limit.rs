//! The figure of the limit that ended a run. The journal names only the kind of limit.

use bogie_rail::Limit;
use bogie_swarm_flow::MAX_AGENTS;

use super::RunView;
use crate::render::terminal::counted;

impl RunView {
    /// The limit that the run has reached, such as "3 turns", if it has reached one.
    pub fn reached_limit(&self) -> Option<String> {
        let run = &self.run.as_ref()?.summary;
        let limit = run.ending.as_ref()?.limit?;
        if self.address.contains('/') {
            // Any other limit that stops a child agent may be its parent's.
            return (limit == Limit::Turns).then(|| counted(run.turns, "turn"));
        }
        let settings = self.tail.settings().ok()?;
        Some(match limit {
            Limit::Turns => counted(settings.max_turns?, "turn"),
            Limit::Tokens => counted(settings.max_tokens?, "token"),
            Limit::Cost => settings.max_cost?.to_string(),
            Limit::Time => humantime::format_duration(settings.timeout?).to_string(),
            Limit::Attempts => {
                counted(settings.max_attempts.unwrap_or(self.tail.state().failed_attempts()), "attempt")
            }
            Limit::Agents => counted(settings.max_agents.unwrap_or(MAX_AGENTS), "agent"),
            _ => return None,
        })
    }
}
