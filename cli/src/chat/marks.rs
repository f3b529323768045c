//! The turns that `/undo` goes back to: one for each message that led to a change of files.

use bogie_rail::{Author, Event, State};

#[derive(Clone, Default)]
pub struct Marks {
    turns: Vec<u64>,
    /// The turn whose files the latest message found, if that is known.
    found: Option<u64>,
    /// The turn after which the last undo came, and the turn that it went back to if that is known.
    undo: Option<(u64, Option<u64>)>,
}

impl Marks {
    pub fn apply(&mut self, event: &Event, state: &State) {
        match event {
            // Going back to a turn also takes back an undo that came just after it.
            Event::User { queued: None, .. } => {
                self.found = self
                    .undo
                    .filter(|(at, _)| *at == state.turns())
                    .map_or(Some(state.turns()), |(_, to)| to);
            }
            Event::Opened { .. } if state.turns() == 0 => self.found = Some(0),
            Event::Checkpoint(checkpoint) if checkpoint.by == Author::Agent => {
                self.turns.extend(self.found.take())
            }
            // Another process made it, and going back to any of these might now bring changes back.
            Event::Checkpoint(checkpoint) if checkpoint.by == Author::Undo => {
                *self = Self { undo: Some((state.turns(), None)), ..Self::default() };
            }
            _ => {}
        }
    }

    pub fn last(&self) -> Option<u64> {
        self.turns.last().copied()
    }

    /// What is left of them after an undo to `turn`.
    pub fn after_undo(mut self, turn: u64, state: &State) -> Self {
        self.turns.retain(|mark| *mark < turn);
        Self { turns: self.turns, found: Some(turn), undo: Some((state.turns(), Some(turn))) }
    }
}
