//! Tells the model when its turns, tokens, money or time are nearly spent, so that it can leave the work in order.

use std::sync::Arc;

use bogie_rail::{
    Advice, Allowance, Limit, ModelCaller, Price, Rail, RailFactory, RailInfo, RailResult, State, View,
    async_trait, fill,
};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const NAME: &str = "limits";
/// A budget that has room for no more calls than this is nearly spent, whatever its size.
const FEW_CALLS: f64 = 4.0;

#[derive(Serialize, Deserialize, JsonSchema)]
struct Options {
    /// The model is told when this percentage of a limit is left, or less.
    #[schemars(range(min = 1, max = 99))]
    warn_percent: u8,
    /// What it is told. `{left}` says what is left, such as "about 5 minutes".
    #[schemars(length(min = 1))]
    prompt: String,
}

impl Default for Options {
    fn default() -> Self {
        let prompt = "You have {left} left before you are stopped. Finish what matters most, leave the files in a \
                      working state, and say what is not done.";
        Self { warn_percent: 15, prompt: prompt.into() }
    }
}

pub(super) fn factory() -> Arc<dyn RailFactory> {
    RailInfo::new(NAME, "Tells the model when its time or budget is nearly spent.").usual().factory(
        |options, context| {
            Ok(Limits {
                options,
                model: context.model.clone(),
                price: context.agent.model.price,
                told: Mutex::default(),
            })
        },
    )
}

struct Limits {
    options: Options,
    model: Arc<dyn ModelCaller>,
    price: Option<Price>,
    /// The limits that the model has been told of in this process. A resumed run has new ones.
    told: Mutex<Vec<Limit>>,
}

impl Limits {
    fn is_nearly_spent(&self, allowance: &Allowance, state: &State) -> bool {
        let prompt = state.measured().map_or(0, |(tokens, _)| tokens);
        let of_last_calls = match allowance.limit {
            Limit::Tokens => prompt as f64 * FEW_CALLS,
            // A call must reserve what its prompt would cost with no cache.
            Limit::Cost => self.price.map_or(0.0, |price| f64::from(price.bound(prompt, 0).cost) * 2.0),
            _ => 0.0,
        };
        allowance.left <= (allowance.total * f64::from(self.options.warn_percent) / 100.0).max(of_last_calls)
    }
}

#[async_trait]
impl Rail for Limits {
    fn name(&self) -> &str {
        NAME
    }

    async fn before_model(&self, agent: &View<'_>) -> RailResult {
        let mut allowances = self.model.allowances();
        allowances.sort_by(|one, other| one.left.total_cmp(&other.left));
        let mut told = self.told.lock();
        let mut left = Vec::new();
        for allowance in allowances.iter().filter(|allowance| self.is_nearly_spent(allowance, &agent.state)) {
            if !told.contains(&allowance.limit) {
                told.push(allowance.limit);
                left.push(in_words(allowance));
            }
        }
        Ok(match left.is_empty() {
            true => Advice::none(),
            false => Advice::none().note(fill(&self.options.prompt, &[("left", &left.join(" and "))])),
        })
    }
}

fn in_words(&Allowance { limit, left, .. }: &Allowance) -> String {
    match limit {
        Limit::Time if left >= 120.0 => format!("about {:.0} minutes of time", left / 60.0),
        Limit::Time => format!("about {left:.0} seconds of time"),
        Limit::Tokens => format!("a budget of {left:.0} tokens, prompts included,"),
        Limit::Cost => format!("a budget of ${left:.2}"),
        _ if left == 1.0 => "1 turn".into(),
        _ => format!("{left:.0} turns"),
    }
}
