//! The turns that `/undo` goes back to: one for each message that led to a change of files.

use bogie_rail::{Author, Event, State};

#[derive(Clone, Default)]
pub struct UndoPoints {
    turns: Vec<u64>,
    /// The turn that the workspace's files were at when the latest message was sent, if that is known.
    message_start: Option<u64>,
    undo: Option<Undo>,
}

/// The latest undo in a run.
#[derive(Clone, Copy)]
struct Undo {
    /// The turn after which it happened.
    after_turn: u64,
    /// The turn that it went back to, if that is known.
    to_turn: Option<u64>,
}

impl UndoPoints {
    pub fn apply(&mut self, event: &Event, state: &State) {
        match event {
            // If an undo came just before this message, use the turn that it went back to. Going back to the
            // current turn would take that undo back too.
            Event::User { queued: None, .. } => {
                self.message_start = match self.undo {
                    Some(undo) if undo.after_turn == state.turns() => undo.to_turn,
                    _ => Some(state.turns()),
                };
            }
            Event::Opened { .. } if state.turns() == 0 => self.message_start = Some(0),
            Event::Checkpoint(checkpoint) if checkpoint.by == Author::Agent => {
                self.turns.extend(self.message_start.take())
            }
            // Another process made this undo. Going back to any known point might now bring changes back, so
            // forget them all.
            Event::Checkpoint(checkpoint) if checkpoint.by == Author::Undo => {
                *self =
                    Self { undo: Some(Undo { after_turn: state.turns(), to_turn: None }), ..Self::default() };
            }
            _ => {}
        }
    }

    pub fn last(&self) -> Option<u64> {
        self.turns.last().copied()
    }

    /// Returns the undo points that remain after an undo to `turn`.
    pub fn after_undo(mut self, turn: u64, state: &State) -> Self {
        self.turns.retain(|point| *point < turn);
        Self {
            turns: self.turns,
            message_start: Some(turn),
            undo: Some(Undo { after_turn: state.turns(), to_turn: Some(turn) }),
        }
    }
}
