//! The mechanisms that can confine a sandbox.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How a running sandbox is confined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Mode {
    /// Private mounts, network and process ids, with Landlock and seccomp on top.
    Namespaces,
    /// Landlock and seccomp alone, where the system does not allow namespaces.
    Landlock,
    /// No confinement. Commands still end with the sandbox.
    Off,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Namespaces => "namespaces",
            Self::Landlock => "landlock",
            Self::Off => "off",
        })
    }
}
