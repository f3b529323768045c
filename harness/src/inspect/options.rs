//! What the built-in rails declare, for `bogie rails --options` and `bogie schema`.

use std::collections::BTreeMap;

use bogie_rail::{Capability, Registry};
use serde_json::Value;

use crate::config::schema;
use crate::error::Result;
use crate::rails;

fn built_in_rails() -> Registry {
    rails::registry(&[], &BTreeMap::new())
}

/// Every option of the built-in rails and tools, with its help and its default, as TOML.
pub fn default_options() -> Result<String> {
    schema::default_options(&built_in_rails())
}

/// Adds the options of the built-in rails and tools to the JSON Schema of [`Settings`](crate::Settings).
pub fn add_options_to_schema(settings_schema: &mut Value) {
    schema::add_options(settings_schema, &built_in_rails());
}

/// The name of the built-in rail that does this job.
pub fn built_in_rail(capability: Capability) -> String {
    built_in_rails().providers(capability).next().unwrap_or_default().into()
}
