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
mod store;
mod words;

pub use lesson::{Lesson, Outcome};
// What is hidden serves the harness alone, and may change.
#[doc(hidden)]
pub use rail::{Author, Place, Reflections};
pub use store::{Access, Error, Store};
