//! Where a stored run stands.

use std::fmt;

use bogie_rail::Status;
use serde::{Serialize, Serializer};

/// How a run ended, or why it has no ending. It is shown, serialised and compared with text by its
/// [name](Self::name).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RunStatus {
    /// A process is working on the run.
    Running,
    /// The run's process died before the run could end.
    Interrupted,
    /// The run has ended in this way.
    Ended(Status),
}

impl RunStatus {
    /// The name in JSON and on screen, such as `running` or `complete`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Interrupted => "interrupted",
            Self::Ended(status) => status.name(),
        }
    }
}

impl fmt::Display for RunStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Serialize for RunStatus {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl PartialEq<&str> for RunStatus {
    fn eq(&self, name: &&str) -> bool {
        self.name() == *name
    }
}
