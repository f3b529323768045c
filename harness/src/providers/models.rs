//! What is known of each model: the built-in table, which the user's own table overrides.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use bogie_rail::{Price, Rates, Usd};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

pub(crate) type ModelTable = BTreeMap<String, ModelInfo>;

/// The built-in table, which `scripts/update_models.py` writes. It has a model on each line, so that one can be read
/// without parsing the rest.
const BUILT_IN: &str = include_str!("models.toml");
/// Prices that are older than this may have changed.
const FRESH_FOR: Duration = Duration::from_secs(60 * 24 * 3600);

/// A model's window, prices and habits. What the user's entry leaves out comes from the built-in one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ModelInfo {
    /// The context window, in tokens; 128,000 for an unknown model.
    pub context_window: Option<u64>,
    /// The most tokens in one reply; 16,384 for an unknown model.
    pub max_output: Option<u64>,
    /// The prices, in US dollars per million tokens.
    price: Option<PerMillion>,
    /// The prices of a call with a long prompt, if they differ.
    long_prompt: Option<LongPrompt>,
    /// Prices that replace `price` and `long_prompt` from a later date.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    later: Vec<LaterPrice>,
    /// Whether to ask for reasoning, on the Messages and Responses APIs.
    pub reasoning: Option<bool>,
    /// Whether the model gets `apply_patch` instead of `edit` and `write`.
    pub apply_patch: Option<bool>,
    /// Whether the model takes images.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vision: Option<bool>,
    /// How long a prompt stays in the prompt cache, such as "5m". Set it only if each read of the cache
    /// starts that time again.
    #[serde(default, with = "humantime_serde", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub cache_lifetime: Option<Duration>,
    #[serde(skip)]
    has_built_in_price: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct LaterPrice {
    /// The moment from which the price holds, such as "2027-01-01T00:00:00Z".
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    from: SystemTime,
    /// The prices from then on, in US dollars per million tokens.
    price: PerMillion,
    /// The prices of a call with a long prompt from then on, if they differ.
    long_prompt: Option<LongPrompt>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PerMillion {
    /// The price of input tokens.
    input: Usd,
    /// The price of output tokens.
    output: Usd,
    /// The price of tokens that are read from the prompt cache; `input` by default.
    cache_read: Option<Usd>,
    /// The price of tokens that are written to the prompt cache; `input` by default.
    cache_write: Option<Usd>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct LongPrompt {
    /// A prompt is long if it has more tokens than this.
    above: u64,
    /// The prices of such a call, in US dollars per million tokens.
    price: PerMillion,
}

impl ModelInfo {
    /// What is known of `model`. A dated snapshot, such as `NAME-20260101`, has the entry of `NAME`.
    pub fn of(model: &str, user_table: &ModelTable) -> Result<Self> {
        let undated = ["-20260101".len(), "-2026-01-01".len()].into_iter().find_map(|length| {
            let (name, date) = model.split_at_checked(model.len().checked_sub(length)?)?;
            (date.starts_with("-20") && date.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-'))
                .then_some(name)
        });
        let names = || [Some(model), undated].into_iter().flatten();
        let in_user_table =
            |wanted: &str| user_table.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted));
        let user = names().find_map(in_user_table).map(|(_, info)| info.clone()).unwrap_or_default();
        let built_in = names().find_map(built_in_entry).transpose()?.unwrap_or_default();
        let has_built_in_price = user.price.is_none() && built_in.price.is_some();
        let later = if user.price.is_some() || !user.later.is_empty() { user.later } else { built_in.later };
        Ok(Self {
            context_window: user.context_window.or(built_in.context_window),
            max_output: user.max_output.or(built_in.max_output),
            price: user.price.or(built_in.price),
            long_prompt: user.long_prompt.or(built_in.long_prompt.filter(|_| has_built_in_price)),
            later,
            reasoning: user.reasoning.or(built_in.reasoning),
            apply_patch: user.apply_patch.or(built_in.apply_patch),
            vision: user.vision.or(built_in.vision),
            cache_lifetime: user.cache_lifetime.or(built_in.cache_lifetime),
            has_built_in_price,
        })
    }

    /// The same model, which costs nothing unless it has a price.
    pub(super) fn free_by_default(self) -> Self {
        Self { price: Some(self.price.unwrap_or_default()), ..self }
    }

    /// The price that holds now. It may change while a run goes on.
    pub fn price(&self) -> Option<Price> {
        let now = SystemTime::now();
        let (price, long) =
            match self.later.iter().filter(|later| later.from <= now).max_by_key(|later| later.from) {
                Some(later) => (later.price, later.long_prompt),
                None => (self.price?, self.long_prompt),
            };
        let rates = |p: PerMillion| Rates::new(p.input, p.output, p.cache_read, p.cache_write);
        Some(Price::new(rates(price), long.map(|long| (long.above, rates(long.price)))))
    }

    /// The date of the built-in table, if the price is from there and may be out of date.
    pub fn stale_price_date(&self) -> Option<&'static str> {
        let date = BUILT_IN.lines().find_map(|line| line.strip_prefix("date = "))?;
        let age = humantime::parse_rfc3339(&format!("{date}T00:00:00Z")).ok()?.elapsed().ok()?;
        (self.has_built_in_price && age > FRESH_FOR).then_some(date)
    }
}

fn built_in_entry(model: &str) -> Option<Result<ModelInfo>> {
    let start = format!("\n\"{}\" = ", model.to_lowercase());
    let entry = BUILT_IN[BUILT_IN.find(&start)? + start.len()..].lines().next()?;
    Some(toml::de::ValueDeserializer::parse(entry).and_then(ModelInfo::deserialize).map_err(Error::failed))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_entry_of_the_table_is_found_and_has_a_price_and_a_window() {
        let table: toml::Table = BUILT_IN.parse().unwrap();
        let names = Vec::from_iter(table["models"].as_table().unwrap().keys());
        assert!(names.len() > 50);
        for name in names {
            let info = ModelInfo::of(name, &ModelTable::new()).unwrap();
            assert!(
                info.price().is_some() && info.context_window.is_some() && info.vision.is_some(),
                "{name}"
            );
        }
    }
}
