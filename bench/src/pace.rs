//! How much is done now, and the limits on the whole.

use std::time::Duration;

use bogie_rail::{Amount, Limit, Usd};

use crate::error::{Error, Result};
use crate::recipe::{Agent, Recipe};

/// How much is done now. None of it changes a result.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Pace {
    /// Attempts at one time; at least one.
    pub jobs: usize,
    /// The only instances to attempt, unless it is empty.
    pub part: Vec<String>,
    /// The most tokens for all attempts, earlier ones included.
    pub total_tokens: Option<u64>,
    /// The same for dollars.
    pub total_cost: Option<Usd>,
    /// The most time from now.
    pub total_time: Option<Duration>,
}

impl Pace {
    pub(crate) fn exceeded(&self, amount: Amount) -> Option<Limit> {
        let cost = self.total_cost.filter(|limit| amount.cost > *limit).map(|_| Limit::Cost);
        cost.or(self.total_tokens.filter(|limit| amount.tokens > *limit).map(|_| Limit::Tokens))
    }

    /// A limit on the whole can be kept only if each attempt has one to reserve.
    pub(crate) fn check(&self, recipe: &Recipe) -> Result<()> {
        let each = recipe.bogie().map(|bogie| (bogie.max_tokens, bogie.max_cost));
        if each.is_none() && !matches!(recipe.agent, Agent::Command(_)) {
            return Ok(());
        }
        let (tokens, cost) = each.unwrap_or_default();
        let unreserved = [
            ("tokens", self.total_tokens.is_some() && tokens.is_none()),
            ("cost", self.total_cost.is_some() && cost.is_none()),
        ];
        let is_above = self.total_tokens.is_some_and(|total| tokens > Some(total))
            || self.total_cost.is_some_and(|total| cost > Some(total));
        Err(Error::refused(match unreserved.iter().find(|(_, holds)| *holds) {
            _ if is_above => {
                "the limit on the whole is below the limit on one attempt, so none could start".into()
            }
            Some((what, _)) if each.is_some() => {
                format!(
                    "--total-{what} needs --max-{what}, which is reserved for each attempt before it starts"
                )
            }
            Some((what, _)) => format!("--total-{what} cannot be kept for a command, whose spend is unknown"),
            None => return Ok(()),
        }))
    }
}
