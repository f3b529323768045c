//! Lessons that one run leaves for the next.
//!
//! A [`Store`] keeps and finds them, and a rail brings them to an agent and asks it for more.

mod lesson;
mod merge;
mod rail;
mod recall;
mod reflect;
mod relevance;
mod schema;
mod secrets;
mod source;
mod store;
mod words;

pub use lesson::{Lesson, Outcome};
// The hidden items are for the harness alone, and may change.
pub use store::{Access, Error, Store};
#[doc(hidden)]
pub use {
    rail::{Options, Reflections},
    source::LessonSource,
};
