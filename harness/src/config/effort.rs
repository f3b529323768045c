//! How hard a model is asked to think.

use std::borrow::Cow;
use std::str::FromStr;

use bogie_rail::suggest;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// A level of reasoning. The provider says whether a model has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Effort(&'static str);

impl Effort {
    /// The levels, from the least thinking to the most.
    pub const LEVELS: [&'static str; 7] = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];

    pub(crate) fn name(self) -> &'static str {
        self.0
    }
}

impl FromStr for Effort {
    type Err = String;

    fn from_str(level: &str) -> Result<Self, String> {
        let known = Self::LEVELS.into_iter().find(|known| known.eq_ignore_ascii_case(level.trim()));
        known.map(Self).ok_or_else(|| format!("unknown effort `{level}`; {}", suggest(level, Self::LEVELS)))
    }
}

impl<'de> Deserialize<'de> for Effort {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

impl JsonSchema for Effort {
    fn schema_name() -> Cow<'static, str> {
        "Effort".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "enum": Self::LEVELS})
    }
}
