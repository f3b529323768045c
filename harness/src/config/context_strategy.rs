//! The ways of making room that a user can choose between.

use std::str::FromStr;

use bogie_rail::suggest;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How the context is kept within the window. Each one saves large results to files as they arrive, and falls
/// back on a digest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", try_from = "String")]
#[schemars(!try_from)]
#[non_exhaustive]
pub enum ContextStrategy {
    /// Old results become pointers once that pays; the model summarises when that is not enough.
    #[default]
    Progressive,
    /// The model summarises, and only when the window is full.
    Summary,
    /// Old results become pointers once that pays, and the model never summarises.
    Mask,
    /// A list of the latest steps takes the place of all earlier turns when the window is full.
    Digest,
}

impl ContextStrategy {
    const NAMES: [(&str, Self); 4] = [
        ("progressive", Self::Progressive),
        ("summary", Self::Summary),
        ("mask", Self::Mask),
        ("digest", Self::Digest),
    ];

    pub(crate) fn masks(self) -> bool {
        matches!(self, Self::Progressive | Self::Mask)
    }

    pub(crate) fn summarises(self) -> bool {
        matches!(self, Self::Progressive | Self::Summary)
    }
}

impl FromStr for ContextStrategy {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = Self::NAMES.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name.trim()));
        let unknown =
            || format!("unknown strategy `{name}`; {}", suggest(name, Self::NAMES.map(|(name, _)| name)));
        known.map(|(_, strategy)| strategy).ok_or_else(unknown)
    }
}

impl TryFrom<String> for ContextStrategy {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}
