//! What is known of each model: the built-in table, under the user's own.

use std::collections::BTreeMap;

use bogie_rail::{Price, Rates, Usd};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

pub(crate) type ModelTable = BTreeMap<String, ModelInfo>;

/// A model's window, prices and habits. What the user's entry leaves out comes from the built-in one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ModelInfo {
    pub context_window: Option<u64>,
    pub max_output: Option<u64>,
    price: Option<PerMillion>,
    long_prompt: Option<LongPrompt>,
    pub reasoning: Option<bool>,
    pub apply_patch: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PerMillion {
    input: Usd,
    output: Usd,
    cache_read: Option<Usd>,
    cache_write: Option<Usd>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct LongPrompt {
    above: u64,
    price: PerMillion,
}

impl ModelInfo {
    /// What is known of `model`. A dated snapshot, such as `NAME-20260101`, has the entry of `NAME`.
    pub fn of(model: &str, users: &ModelTable) -> Result<Self> {
        let built_in: ModelTable = toml::from_str(include_str!("models.toml")).map_err(Error::failed)?;
        let undated = ["-20260101".len(), "-2026-01-01".len()].into_iter().find_map(|length| {
            let (name, date) = model.split_at_checked(model.len().checked_sub(length)?)?;
            (date.starts_with("-20") && date.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-'))
                .then_some(name)
        });
        let find = |table: &ModelTable| {
            let named = |wanted: &str| table.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted));
            named(model).or_else(|| named(undated?)).map(|(_, info)| *info).unwrap_or_default()
        };
        let (ours, theirs) = (find(&built_in), find(users));
        Ok(Self {
            context_window: theirs.context_window.or(ours.context_window),
            max_output: theirs.max_output.or(ours.max_output),
            price: theirs.price.or(ours.price),
            long_prompt: if theirs.price.is_some() {
                theirs.long_prompt
            } else {
                theirs.long_prompt.or(ours.long_prompt)
            },
            reasoning: theirs.reasoning.or(ours.reasoning),
            apply_patch: theirs.apply_patch.or(ours.apply_patch),
        })
    }

    pub fn price(&self) -> Option<Price> {
        let rates = |p: PerMillion| Rates::new(p.input, p.output, p.cache_read, p.cache_write);
        Some(Price::new(rates(self.price?), self.long_prompt.map(|long| (long.above, rates(long.price)))))
    }
}
