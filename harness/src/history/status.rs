//! Where a stored run stands.

use std::fmt;

use bogie_rail::Status;
use serde::de::IntoDeserializer;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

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
    /// In a filter, this stands among the statuses for every run that needs a person.
    pub const ATTENTION: &str = "attention";

    /// The name of each.
    pub const NAMES: [&str; 8] =
        ["running", "waiting", "complete", "failed", "blocked", "exhausted", "cancelled", "interrupted"];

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

impl<'de> Deserialize<'de> for RunStatus {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match &*String::deserialize(deserializer)? {
            "running" => Ok(Self::Running),
            "interrupted" => Ok(Self::Interrupted),
            ended => Status::deserialize(ended.into_deserializer()).map(Self::Ended),
        }
    }
}

impl PartialEq<&str> for RunStatus {
    fn eq(&self, name: &&str) -> bool {
        self.name() == *name
    }
}
