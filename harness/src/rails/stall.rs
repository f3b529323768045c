//! Stops an agent that is going round in circles. It needs nothing of the model.

use std::sync::Arc;

use bogie_rail::transcript::{agent_tree, exchanges, replies, signature};
use bogie_rail::{
    Advice, AgentKind, Ending, Environment, Rail, RailFactory, RailInfo, RailResult, View, async_trait, clip,
    fill, short_hash,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const NAME: &str = "stall";

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Options {
    /// The model is warned when one call has given the same result this often, with nothing new in between.
    #[schemars(range(min = 2))]
    warn_repeats: u32,
    /// The run ends `blocked` at this many such repeats.
    #[schemars(range(min = 2))]
    stop_repeats: u32,
    /// The model is warned after this many turns in a row in which every call was refused or had been made before,
    /// even if files changed.
    #[schemars(range(min = 1))]
    warn_fruitless_turns: u32,
    /// The run ends `blocked` after this many such turns.
    #[schemars(range(min = 1))]
    stop_fruitless_turns: u32,
    /// While a background job runs, the model may be watching it. The counts that stop a run are then this many times
    /// as high.
    #[schemars(range(min = 1, max = 1000))]
    patience_with_jobs: u32,
    /// How many recent calls are compared, and so the longest circle that is noticed.
    #[schemars(range(min = 1, max = 1000))]
    remembered_calls: usize,
    /// The warning. `{cause}` says what was repeated, and `{limit}` is the count at which the run is stopped.
    #[schemars(length(min = 1))]
    warning_prompt: String,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            warn_repeats: 3,
            stop_repeats: 6,
            warn_fruitless_turns: 10,
            stop_fruitless_turns: 20,
            patience_with_jobs: 5,
            remembered_calls: 12,
            warning_prompt:
                "Warning: no progress, as {cause}. At {limit} the run is stopped. Take another way, or say \
                             what blocks you. To wait for something, wait within one command."
                    .into(),
        }
    }
}

pub(super) fn factory() -> Arc<dyn RailFactory> {
    RailInfo::new(NAME, "Stops an agent that is going round in circles.")
        .when(|agent| agent.kind != AgentKind::Flow)
        .factory(|options, context| Ok(Stall { options, environment: context.environment.clone() }))
}

struct Stall {
    options: Options,
    environment: Arc<dyn Environment>,
}

#[derive(Default, Serialize, Deserialize)]
struct Memo {
    /// The last turn that was counted.
    turn: u64,
    /// How many messages the user had sent by then. A new one starts the count again.
    user_messages: usize,
    /// A hash of the workspace as the agent had left it.
    tree: String,
    /// The signatures of recent calls, each with the turns in which it has come since anything was new.
    seen: Vec<(u32, u32)>,
    /// The fruitless turns in a row.
    fruitless: u32,
    /// True if a background job was running. Its end starts the count again too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    had_job: bool,
}

#[async_trait]
impl Rail for Stall {
    fn name(&self) -> &str {
        NAME
    }

    async fn before_model(&self, agent: &View<'_>) -> RailResult {
        let (options, state) = (&self.options, &agent.state);
        let mut memo = agent.memo::<Memo>().unwrap_or_default();
        let turn = &state.messages()[replies(state.messages()).next().unwrap_or(0)..];
        let mut calls: Vec<_> =
            exchanges(turn).map(|(call, output)| (signature(call, output), call, output)).collect();
        calls.sort_by_key(|(signature, ..)| *signature);
        calls.dedup_by_key(|(signature, ..)| *signature);
        if calls.is_empty() || memo.turn == state.turns() {
            return Ok(Advice::none());
        }
        let has_job = self.environment.jobs().iter().any(|job| job.code.is_none());
        if memo.user_messages != state.user_messages() || (memo.had_job && !has_job) {
            memo = Memo { user_messages: state.user_messages(), ..Memo::default() };
        }
        memo.had_job = has_job;

        let is_known = |wanted: u32| memo.seen.iter().any(|(seen, _)| *seen == wanted);
        let has_new_call = calls.iter().any(|(signature, ..)| !is_known(*signature));
        let is_fruitless = calls.iter().all(|(signature, _, output)| is_known(*signature) || output.refused);
        let tree = short_hash(agent_tree(state));
        if has_new_call || tree != memo.tree {
            for (_, count) in &mut memo.seen {
                *count = 0;
            }
        }
        let (mut repeats, mut repeated) = (0, calls[0].1);
        for &(signature, call, _) in &calls {
            let earlier = memo.seen.iter().position(|(seen, _)| *seen == signature);
            let count = earlier.map_or(0, |index| memo.seen.remove(index).1) + 1;
            memo.seen.push((signature, count));
            if count > repeats {
                repeats = count;
                repeated = call;
            }
        }
        memo.seen.drain(..memo.seen.len().saturating_sub(options.remembered_calls.max(calls.len())));
        memo.turn = state.turns();
        memo.tree = tree;
        memo.fruitless = if is_fruitless { memo.fruitless + 1 } else { 0 };

        let patience = if has_job { options.patience_with_jobs } else { 1 };
        let stop_repeats = options.stop_repeats.saturating_mul(patience);
        let stop_fruitless_turns = options.stop_fruitless_turns.saturating_mul(patience);
        let is_repeating = repeats >= options.warn_repeats.min(options.stop_repeats);
        let (count, warn_at, stop_at, cause) = if is_repeating && memo.fruitless < stop_fruitless_turns {
            let arguments = clip(&repeated.arguments, 200);
            let cause =
                format!("the call {} {arguments} gave the same result {repeats} times", repeated.name);
            (repeats, options.warn_repeats, stop_repeats, cause)
        } else {
            let cause = format!(
                "every call of the last {} turns was refused or had been made before",
                memo.fruitless
            );
            (memo.fruitless, options.warn_fruitless_turns, stop_fruitless_turns, cause)
        };
        if count >= stop_at {
            // A resumed run starts with a clean slate.
            let fresh = serde_json::to_value(Memo { turn: memo.turn, ..Memo::default() })?;
            let note = format!("The run was stopped because {cause}. If it goes on, take another way.");
            return Ok(Advice::none()
                .remember(fresh)
                .note(note)
                .end(Ending::blocked(format!("no progress: {cause}"))));
        }
        let mut advice = Advice::none().remember(serde_json::to_value(memo)?);
        if count == warn_at {
            advice = advice
                .note(fill(&options.warning_prompt, &[("cause", &cause), ("limit", &stop_at.to_string())]));
        }
        Ok(advice)
    }
}

#[cfg(test)]
mod tests {
    use bogie_rail::testing::{Fakes, RailTest};
    use bogie_rail::{Event, Output, Status};
    use serde_json::{Value, json};

    /// Makes these calls, one a turn, and gives a letter for each turn: `w` for a warning and `x` for a stop.
    async fn verdicts(options: Value, commands: &str) -> String {
        let mut test = RailTest::new(&*super::factory(), options, &Fakes::default()).unwrap();
        test.user("task");
        let mut verdicts = String::new();
        for command in commands.chars() {
            test.exchange("bash", json!({"command": command}), Output::text("same")).await.unwrap();
            let outcome = test.before_model().await.unwrap();
            verdicts.push(match outcome.ending.map(|ending| ending.status) {
                Some(Status::Blocked) => 'x',
                _ if outcome.notes.is_empty() => '.',
                _ => 'w',
            });
        }
        verdicts
    }

    #[tokio::test]
    async fn repeats_are_counted_until_something_is_new() {
        assert_eq!(verdicts(json!({}), "aaaaaa").await, "..w..x");
        assert_eq!(verdicts(json!({}), "aabaab").await, "......");
        assert_eq!(verdicts(json!({"stop_repeats": 2}), "aa").await, ".x");
    }

    #[tokio::test]
    async fn a_memo_that_cannot_be_read_is_an_error() {
        let mut test = RailTest::new(&*super::factory(), json!({}), &Fakes::default()).unwrap();
        test.record(Event::Remembered { rail: "stall".into(), memo: json!("noise") });
        let error = test.before_model().await.unwrap_err().to_string();
        assert!(error.starts_with("its memo in the journal cannot be read"), "{error}");
    }
}
