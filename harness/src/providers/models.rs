//! What is known of each model: the built-in table, which the user's own table overrides.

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
    pub fn of(model: &str, user_table: &ModelTable) -> Result<Self> {
        let built_in_table: ModelTable =
            toml::from_str(include_str!("models.toml")).map_err(Error::failed)?;
        let undated = ["-20260101".len(), "-2026-01-01".len()].into_iter().find_map(|length| {
            let (name, date) = model.split_at_checked(model.len().checked_sub(length)?)?;
            (date.starts_with("-20") && date.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-'))
                .then_some(name)
        });
        let find = |table: &ModelTable| {
            let named = |wanted: &str| table.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted));
            named(model).or_else(|| named(undated?)).map(|(_, info)| *info).unwrap_or_default()
        };
        let built_in = find(&built_in_table);
        let user = find(user_table);
        Ok(Self {
            context_window: user.context_window.or(built_in.context_window),
            max_output: user.max_output.or(built_in.max_output),
            price: user.price.or(built_in.price),
            long_prompt: if user.price.is_some() {
                user.long_prompt
            } else {
                user.long_prompt.or(built_in.long_prompt)
            },
            reasoning: user.reasoning.or(built_in.reasoning),
            apply_patch: user.apply_patch.or(built_in.apply_patch),
        })
    }

    pub fn price(&self) -> Option<Price> {
        let rates = |p: PerMillion| Rates::new(p.input, p.output, p.cache_read, p.cache_write);
        Some(Price::new(rates(self.price?), self.long_prompt.map(|long| (long.above, rates(long.price)))))
    }
}
