//! Tokens and money. Money is an integer, so that sums are exact.

use std::fmt;
use std::ops::{Add, Sub};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const PICOS: f64 = 1e12;

/// US dollars, held in millionths of a millionth and written as a plain number of dollars.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "f64", into = "f64")]
#[schemars(with = "f64", inline)]
pub struct Usd(pub(crate) u64);

impl Usd {
    /// What `tokens` cost at this price for a million.
    fn for_tokens(self, tokens: u64) -> Self {
        let picos = (u128::from(self.0) * u128::from(tokens)).div_ceil(1_000_000);
        Self(picos.try_into().unwrap_or(u64::MAX))
    }
}

impl TryFrom<f64> for Usd {
    type Error = String;

    fn try_from(dollars: f64) -> Result<Self, String> {
        if dollars.is_finite() && dollars >= 0.0 {
            Ok(Self((dollars * PICOS).round() as u64))
        } else {
            Err(format!("{dollars} is not an amount of dollars"))
        }
    }
}

impl From<Usd> for f64 {
    fn from(usd: Usd) -> Self {
        usd.0 as f64 / PICOS
    }
}

impl Add for Usd {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl fmt::Display for Usd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dollars = f64::from(*self);
        let places = if dollars > 0.0 && dollars < 1.0 { 4 } else { 2 };
        write!(f, "${dollars:.places$}")
    }
}

/// Tokens as a provider reported them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Usage {
    /// The whole prompt, cached parts included.
    pub input_tokens: u64,
    /// The part of the prompt that was read from the cache.
    pub cached_tokens: u64,
    /// The part of the prompt that was written to the cache.
    pub cache_write_tokens: u64,
    /// The reply, reasoning included.
    pub output_tokens: u64,
}

impl Usage {
    /// Usage with nothing cached.
    pub fn new(input_tokens: u64, output_tokens: u64) -> Self {
        Self { input_tokens, output_tokens, ..Self::default() }
    }

    /// What counts against a token limit.
    pub fn total(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}

/// Dollars for a million tokens of each kind.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Rates {
    input: Usd,
    cache_read: Usd,
    cache_write: Usd,
    output: Usd,
}

impl Rates {
    /// A cache rate that is not given is the input rate.
    pub fn new(input: Usd, output: Usd, cache_read: Option<Usd>, cache_write: Option<Usd>) -> Self {
        Self {
            input,
            output,
            cache_read: cache_read.unwrap_or(input),
            cache_write: cache_write.unwrap_or(input),
        }
    }
}

/// What a model costs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Price {
    base: Rates,
    long: Option<(u64, Rates)>,
}

impl Price {
    /// `long` gives the rates for a whole call whose prompt has more tokens than its number.
    pub fn new(base: Rates, long: Option<(u64, Rates)>) -> Self {
        Self { base, long }
    }

    fn rates(&self, prompt: u64) -> Rates {
        self.long.filter(|(above, _)| prompt > *above).map_or(self.base, |(_, rates)| rates)
    }

    /// What it costs to write a prompt to the cache again, beyond reading it, in reads of it. `None` if the cache
    /// has no price of its own.
    pub fn cache_miss_in_reads(&self) -> Option<u64> {
        let Rates { input, cache_read, cache_write, .. } = self.base;
        let loss = cache_write.max(input).0.saturating_sub(cache_read.0);
        loss.checked_div(cache_read.0).filter(|_| loss > 0)
    }

    /// The bill for one call.
    pub fn cost(&self, usage: &Usage) -> Usd {
        let rates = self.rates(usage.input_tokens);
        let fresh =
            usage.input_tokens.saturating_sub(usage.cached_tokens).saturating_sub(usage.cache_write_tokens);
        rates.input.for_tokens(fresh)
            + rates.cache_read.for_tokens(usage.cached_tokens)
            + rates.cache_write.for_tokens(usage.cache_write_tokens)
            + rates.output.for_tokens(usage.output_tokens)
    }

    /// The most that a call within these sizes can count for, whatever the cache does.
    pub fn bound(&self, prompt: u64, output: u64) -> Amount {
        let worst = |rates: Rates| {
            rates.input.max(rates.cache_write).max(rates.cache_read).for_tokens(prompt)
                + rates.output.for_tokens(output)
        };
        Amount {
            tokens: prompt.saturating_add(output),
            cost: worst(self.base).max(worst(self.rates(prompt))),
        }
    }
}

/// A quantity of both things that a budget limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Amount {
    /// Input and output together.
    pub tokens: u64,
    /// Zero where the price is unknown.
    pub cost: Usd,
}

impl Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { tokens: self.tokens.saturating_add(other.tokens), cost: self.cost + other.cost }
    }
}

impl Sub for Amount {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            tokens: self.tokens.saturating_sub(other.tokens),
            cost: Usd(self.cost.0.saturating_sub(other.cost.0)),
        }
    }
}

/// All that an agent has spent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Spend {
    /// The sum of what the provider reported.
    pub usage: Usage,
    /// A bound on calls that may have been billed but reported nothing, such as a stream that was cut.
    pub unconfirmed: Amount,
    /// How many outside agents have not said how many tokens they used.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub unreported: u64,
    priced: Usd,
    unpriced: bool,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Spend {
    /// The cost of the reported usage, unless any reply's cost is unknown.
    pub fn cost(&self) -> Option<Usd> {
        (!self.unpriced).then_some(self.priced)
    }

    /// What counts against a budget.
    pub fn charged(&self) -> Amount {
        Amount { tokens: self.usage.total(), cost: self.priced } + self.unconfirmed
    }

    /// This, and the work of an outside agent. What it has not reported is unknown, and is charged as `bound`.
    #[doc(hidden)]
    pub fn and_outside(mut self, usage: Option<Usage>, cost: Option<Usd>, bound: Amount) -> Self {
        self.add(usage.unwrap_or_default(), cost);
        self.unreported += u64::from(usage.is_none());
        let (tokens, cost) = (usage.map_or(bound.tokens, |_| 0), cost.map_or(bound.cost, |_| Usd(0)));
        Self { unconfirmed: self.unconfirmed + Amount { tokens, cost }, ..self }
    }

    /// The sum of this and `other`.
    pub fn and(mut self, other: &Self) -> Self {
        self.add(other.usage, Some(other.priced));
        Self {
            unconfirmed: self.unconfirmed + other.unconfirmed,
            unreported: self.unreported + other.unreported,
            unpriced: self.unpriced || other.unpriced,
            ..self
        }
    }

    pub(crate) fn add(&mut self, usage: Usage, cost: Option<Usd>) {
        let sum = &mut self.usage;
        sum.input_tokens = sum.input_tokens.saturating_add(usage.input_tokens);
        sum.cached_tokens = sum.cached_tokens.saturating_add(usage.cached_tokens);
        sum.cache_write_tokens = sum.cache_write_tokens.saturating_add(usage.cache_write_tokens);
        sum.output_tokens = sum.output_tokens.saturating_add(usage.output_tokens);
        self.priced = self.priced + cost.unwrap_or_default();
        self.unpriced |= cost.is_none();
    }
}
