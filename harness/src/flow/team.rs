//! A step's membership of a team. All agents of a run are in one process, so a lock makes each post atomic.

use std::sync::Arc;

use bogie_rail::{Event, FlowEvent, RailResult, Team, TeamEntry, TeamLog};
use bogie_swarm_flow::Membership;
use serde_json::Value;
use tokio::sync::watch;

use crate::error::Result;
use crate::journal::Journal;

/// One member's access to its team's log. The member counts as present until this is dropped.
pub(super) struct TeamHandle {
    log: watch::Sender<TeamLog>,
    membership: Membership,
    step: String,
    /// The flow's journal.
    journal: Arc<Journal>,
}

impl TeamHandle {
    pub fn join(
        log: watch::Sender<TeamLog>,
        membership: Membership,
        step: String,
        journal: Arc<Journal>,
    ) -> Self {
        log.send_modify(|log| _ = log.present.insert(membership.member.clone()));
        Self { log, membership, step, journal }
    }

    /// Records that the member's step is over. A step that a later process goes on with must not call this.
    pub fn leave(&self) -> Result<()> {
        let Membership { name: team, member, .. } = self.membership.clone();
        self.journal.append(Event::Flow(FlowEvent::Left {
            team,
            member: member.clone(),
            step: self.step.clone(),
        }))?;
        self.log.send_modify(|log| log.entries.push(TeamEntry::Left { member }));
        Ok(())
    }

    fn append(&self, log: &mut TeamLog, post: Value) -> Result<()> {
        let Membership { name: team, member, .. } = self.membership.clone();
        let posted =
            FlowEvent::Posted { team, member: member.clone(), step: self.step.clone(), post: post.clone() };
        self.journal.append(Event::Flow(posted))?;
        log.entries.push(TeamEntry::Posted { member, post });
        Ok(())
    }
}

impl Team for TeamHandle {
    fn member(&self) -> &str {
        &self.membership.member
    }

    fn log(&self) -> watch::Receiver<TeamLog> {
        self.log.subscribe()
    }

    fn post(&self, decide: &mut dyn FnMut(&TeamLog) -> RailResult<Option<Value>>) -> RailResult<()> {
        let mut result = Ok(());
        self.log.send_if_modified(|log| {
            let before = log.entries.len();
            result = decide(log).and_then(|post| Ok(post.map_or(Ok(()), |post| self.append(log, post))?));
            log.entries.len() > before
        });
        result
    }
}

impl Drop for TeamHandle {
    fn drop(&mut self) {
        self.log.send_modify(|log| _ = log.present.remove(&self.membership.member));
    }
}
