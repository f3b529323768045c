//! What a flow's journal says of its steps, beyond their outcomes.

use std::collections::{BTreeSet, HashMap, HashSet};

use bogie_rail::{Author, Event, FlowEvent, TeamEntry, TeamLog};
use tokio::sync::watch;

/// A fold of a flow's journal: which steps wrote files, ran commands and posted to teams.
#[derive(Default)]
pub(super) struct StepIndex {
    pub steps: HashMap<String, StepRecord>,
    /// How many checkpoints earlier processes took.
    checkpoints: usize,
    /// How many they had taken at the last undo.
    checkpoints_at_undo: usize,
    /// The steps whose changes to the workspace are gone.
    pub undone: HashSet<String>,
    /// The finished steps of earlier processes that this process builds on.
    replayed: HashSet<String>,
    /// The step of the last `Pending` record, until its `Started`.
    pending: Option<String>,
    /// The unfinished steps whose command may have run.
    pub launched: HashSet<String>,
    /// What team members did in earlier processes.
    stored_entries: Vec<StoredEntry>,
    team_logs: HashMap<String, watch::Sender<TeamLog>>,
}

pub(super) struct StepRecord {
    pub phase: String,
    writes: bool,
    /// How many checkpoints there were when the step began, and when it ended.
    checkpoints_at_start: usize,
    checkpoints_at_end: Option<usize>,
}

struct StoredEntry {
    team: String,
    step: String,
    entry: TeamEntry,
}

impl StepIndex {
    pub fn apply(&mut self, event: &Event) {
        match event {
            Event::Opened { .. } => self.replayed.clear(),
            Event::Checkpoint(checkpoint) => {
                self.checkpoints += 1;
                if checkpoint.by == Author::Undo {
                    self.checkpoints_at_undo = self.checkpoints;
                }
            }
            Event::Flow(event) => self.apply_flow_event(event),
            _ => {}
        }
    }

    fn apply_flow_event(&mut self, event: &FlowEvent) {
        match event {
            FlowEvent::Pending { step } => self.pending = Some(step.clone()),
            FlowEvent::Launched { step } => _ = self.launched.insert(step.clone()),
            FlowEvent::Asked { step, .. } | FlowEvent::Suspended { step, .. } => {
                _ = self.launched.remove(step)
            }
            FlowEvent::Started { step, kind, phase, .. } => {
                if self.pending.take().as_ref() != Some(step) && kind == "exec" {
                    self.launched.insert(step.clone());
                }
                let record = self.steps.entry(step.clone()).or_insert(StepRecord {
                    phase: phase.clone(),
                    writes: false,
                    checkpoints_at_start: self.checkpoints,
                    checkpoints_at_end: None,
                });
                record.checkpoints_at_end = None;
            }
            FlowEvent::Ended { step, .. } => {
                self.launched.remove(step);
                if let Some(record) = self.steps.get_mut(step) {
                    record.checkpoints_at_end = Some(self.checkpoints);
                }
            }
            FlowEvent::Writes { step } => {
                if let Some(record) = self.steps.get_mut(step) {
                    record.writes = true;
                }
            }
            FlowEvent::Replayed { steps } => {
                self.replayed.extend(steps.iter().cloned());
                for stored in self.stored_entries.iter().filter(|stored| steps.contains(&stored.step)) {
                    if let Some(log) = self.team_logs.get(&stored.team) {
                        log.send_modify(|log| log.entries.push(stored.entry.clone()));
                    }
                }
            }
            FlowEvent::Posted { team, member, step, post } => {
                let entry = TeamEntry::Posted { member: member.clone(), post: post.clone() };
                self.stored_entries.push(StoredEntry { team: team.clone(), step: step.clone(), entry });
            }
            FlowEvent::Left { team, member, step } => {
                let entry = TeamEntry::Left { member: member.clone() };
                self.stored_entries.push(StoredEntry { team: team.clone(), step: step.clone(), entry });
            }
            _ => {}
        }
    }

    /// Marks the steps that made any of the `gone` checkpoints, which are given by their places.
    pub fn mark_undone(&mut self, gone: &BTreeSet<usize>) {
        for (id, record) in self.steps.iter().filter(|(_, record)| record.writes) {
            let during = record.checkpoints_at_start..record.checkpoints_at_end.unwrap_or(self.checkpoints);
            // An unfinished agent that has changed a file back is in the middle of its work, unless a person did that.
            let is_settled = record.checkpoints_at_end.is_some() || during.start < self.checkpoints_at_undo;
            if is_settled && gone.range(during).next().is_some() {
                self.undone.insert(id.clone());
            }
        }
    }

    /// A team's log, with the entries of the steps that this process builds on.
    pub fn team_log(&mut self, team: &str) -> watch::Sender<TeamLog> {
        let counts = |step: &String| {
            let is_unfinished =
                self.steps.get(step).is_some_and(|record| record.checkpoints_at_end.is_none());
            self.replayed.contains(step) || (is_unfinished && !self.undone.contains(step))
        };
        let new_log = || {
            let stored =
                self.stored_entries.iter().filter(|stored| stored.team == team && counts(&stored.step));
            let mut log = TeamLog::default();
            log.entries = stored.map(|stored| stored.entry.clone()).collect();
            watch::Sender::new(log)
        };
        self.team_logs.entry(team.into()).or_insert_with(new_log).clone()
    }
}
