//! Text for a terminal: events as lines, a flow's live progress, and the summary of a run.

pub mod events;
pub mod flow_progress;
pub mod items;
pub mod summary;
pub mod terminal;
pub mod verification;
