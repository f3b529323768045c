//! Stops an agent that is going round in circles. It needs nothing of the model.

use bogie_rail::{Advice, Ending, Rail, RailResult, View, async_trait, clip};
use serde::{Deserialize, Serialize};

use super::progress::{exchanges, own_tree, replies, short_hash, signature};

/// Identical calls and results at which the model is warned, and at which the run ends.
const REPEATS: (u8, u8) = (3, 6);
/// The same for turns in which every call was refused or had been made before, even if files changed.
const FRUITLESS: (u8, u8) = (10, 20);
/// The longest circle that is noticed, in calls.
const REMEMBERED: usize = 12;

pub(super) struct Stall;

#[derive(Default, Serialize, Deserialize)]
struct Tally {
    turn: u64,
    /// A person's message starts the count again.
    user_messages: usize,
    tree: String,
    /// Recent signatures, each with the turns in which it has come since anything was new.
    seen: Vec<(u32, u8)>,
    fruitless: u8,
}

#[async_trait]
impl Rail for Stall {
    fn name(&self) -> &str {
        "stall"
    }

    async fn before_model(&self, agent: &View<'_>) -> RailResult {
        let (state, mut tally) = (&agent.state, agent.memo::<Tally>().unwrap_or_default());
        let turn = &state.messages()[replies(state.messages()).next().unwrap_or(0)..];
        let mut calls: Vec<_> =
            exchanges(turn).map(|(call, output)| (signature(call, output), call, output)).collect();
        calls.sort_by_key(|(signature, ..)| *signature);
        calls.dedup_by_key(|(signature, ..)| *signature);
        if calls.is_empty() || tally.turn == state.turns() {
            return Ok(Advice::none());
        }
        if tally.user_messages != state.user_messages() {
            tally = Tally { user_messages: state.user_messages(), ..Tally::default() };
        }
        let known = |wanted: u32| tally.seen.iter().any(|(seen, _)| *seen == wanted);
        let news = calls.iter().any(|(signature, ..)| !known(*signature));
        let fruitless = calls.iter().all(|(signature, _, output)| known(*signature) || output.refused);
        let tree = short_hash(own_tree(state));
        if news || tree != tally.tree {
            tally.seen.iter_mut().for_each(|(_, count)| *count = 0);
        }
        let mut worst = (0, calls[0].1);
        for &(signature, call, _) in &calls {
            let earlier = tally.seen.iter().position(|(seen, _)| *seen == signature);
            let count = earlier.map_or(0, |index| tally.seen.remove(index).1) + 1;
            tally.seen.push((signature, count));
            worst = if count > worst.0 { (count, call) } else { worst };
        }
        tally.seen.drain(..tally.seen.len().saturating_sub(REMEMBERED.max(calls.len())));
        (tally.turn, tally.tree) = (state.turns(), tree);
        tally.fruitless = if fruitless { tally.fruitless + 1 } else { 0 };

        let (count, (warning, limit), cause) = match worst {
            (count, call) if count >= REPEATS.0 && tally.fruitless < FRUITLESS.1 => (
                count,
                REPEATS,
                format!(
                    "the call {} {} gave the same result {count} times",
                    call.name,
                    clip(&call.arguments, 200)
                ),
            ),
            _ => (
                tally.fruitless,
                FRUITLESS,
                format!(
                    "every call of the last {} turns was refused or had been made before",
                    tally.fruitless
                ),
            ),
        };
        Ok(if count >= limit {
            // A resumed run starts with a clean slate.
            let fresh = serde_json::to_value(Tally { turn: tally.turn, ..Tally::default() })?;
            let note = format!("The run was stopped because {cause}. If it goes on, take another way.");
            Advice::none().remember(fresh).note(note).end(Ending::blocked(format!("no progress: {cause}")))
        } else if count == warning {
            Advice::none().remember(serde_json::to_value(tally)?).note(format!(
                "Warning: no progress, as {cause}. At {limit} the run is stopped. Take another way, or say what \
                 blocks you. To wait for something, wait within one command."
            ))
        } else {
            Advice::none().remember(serde_json::to_value(tally)?)
        })
    }
}
