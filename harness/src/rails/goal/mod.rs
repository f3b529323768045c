//! Holds each answer against the user's checks and goal. Only they can make the run complete.

mod check;
mod findings;
mod finish;
mod judge;
mod protected;

use std::sync::Arc;

use bogie_rail::transcript::agent_tree;
use bogie_rail::{
    Advice, Capability, Ending, Evaluation, Evidence, Goal, Limit, Proof, Rail, RailContext, RailFactory,
    RailInfo, RailResult, Step, Stop, Tool, View, async_trait, clip, fill, short_hash,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use crate::exam::run_check;
use crate::repository::are_in_ignored_folders;
use findings::Findings;
use judge::Outcome;
use protected::Baseline;

const NAME: &str = "goal";

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Options {
    /// The part of the system prompt that states the goal. `{conditions}` lists what must hold.
    prompt: String,
    /// The judge's system prompt.
    #[schemars(length(min = 1))]
    judge_prompt: String,
    /// What the judge must find to be true when a check's pass may rest on changes to tests or to their runner.
    #[schemars(length(min = 1))]
    review_prompt: String,
    /// The judge's model, as PROVIDER/NAME. If it is empty, the judge has the agent's own.
    judge_model: String,
    /// The most turns that the judge may take.
    #[schemars(range(min = 1))]
    judge_turns: u64,
    /// How many of the judge's answers may be no verdict before the run fails.
    #[schemars(range(min = 1))]
    judge_tries: u64,
    /// The most bytes that the judge is given of each of these: the user's messages, the names of the changed files, the
    /// agent's answer and its changes to tests.
    #[schemars(range(min = 64, max = 131_072))]
    judge_background_bytes: usize,
    /// What the model is told when an answer misses the goal. The failures follow it.
    miss_prompt: String,
    /// The model is warned when it has missed the goal this often in the same way, with no change to any file.
    #[schemars(range(min = 1))]
    warn_repeats: u64,
    /// The run ends `blocked` at this many such misses.
    #[schemars(range(min = 1))]
    stop_repeats: u64,
    /// The most bytes that the model is shown of all failed checks together. A small window lowers it.
    #[schemars(range(min = 64, max = 16_000))]
    failure_bytes: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            prompt: include_str!("goal.md").trim().into(),
            judge_prompt: include_str!("judge.md").trim().into(),
            review_prompt: include_str!("review.md").trim().into(),
            judge_model: String::new(),
            judge_turns: 30,
            judge_tries: 3,
            judge_background_bytes: 8 * 1024,
            miss_prompt: "The goal is not met yet.".into(),
            warn_repeats: 3,
            stop_repeats: 6,
            failure_bytes: 12 * 1024,
        }
    }
}

pub(super) fn factory() -> Arc<dyn RailFactory> {
    RailInfo::new(NAME, "Holds each answer against --check and --goal.")
        .always()
        .provides(Capability::Goal)
        .tool(finish::TOOL, finish::DESCRIPTION)
        .tool(judge::TOOL, judge::DESCRIPTION)
        .factory(|options: Options, context| {
            // A judge's model that cannot be used must refuse the run now, and not fail it once the work is done.
            if context.agent.goal.is_set() {
                context
                    .model
                    .with_model(&options.judge_model)
                    .map_err(|error| format!("[rails.goal] judge_model: {error}"))?;
            }
            Ok(GoalRail { options, context: context.clone(), configuration: OnceCell::new() })
        })
}

struct GoalRail {
    options: Options,
    context: RailContext,
    /// The configuration's files as this process found them. They are not in the memo, since the user may edit them
    /// before a resume.
    configuration: OnceCell<Baseline>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Memo {
    /// A hash of the goal as the model was last told it.
    told: String,
    /// A hash of the goal as it is now, and the attempts that had failed before it was set.
    set: (String, u64),
    protected: Baseline,
}

/// The small part of a [`Memo`]. It is read on each turn, and the rest holds a hash of each protected file.
#[derive(Default, Deserialize)]
#[serde(default)]
struct MemoHead {
    told: String,
    set: (String, u64),
}

impl GoalRail {
    fn goal(&self) -> &Goal {
        &self.context.agent.goal
    }

    fn is_set(&self) -> bool {
        self.goal().is_set()
    }

    /// The goal in the user's own words.
    fn conditions(&self) -> String {
        let checks = self.goal().checks.iter().map(|check| format!("- This command exits 0: {check}\n"));
        let text = self
            .goal()
            .text
            .iter()
            .map(|text| format!("- A separate reviewer finds that this holds: {text}\n"));
        let mut protect = self.context.environment.sandbox().protect.clone();
        protect.retain(|pattern| !self.context.agent.configuration_patterns.contains(pattern));
        let protect = Some(protect).filter(|globs| self.is_set() && !globs.is_empty());
        let protect = protect
            .map(|globs| format!("- No file is added, changed or removed under: {}\n", globs.join(", ")));
        let existing =
            Some(&self.context.agent.protect_existing).filter(|globs| self.is_set() && !globs.is_empty());
        let existing = existing.map(|globs| {
            format!(
                "- Files may be added, but none that was there is changed or removed, under: {}\n",
                globs.join(", ")
            )
        });
        checks.chain(text).chain(protect).chain(existing).collect()
    }

    async fn configuration_baseline(&self) -> RailResult<&Baseline> {
        let take = async || {
            let mut baseline = Baseline::default();
            baseline.cover(&self.context.environment, &self.context.agent.configuration_patterns).await?;
            Ok(baseline)
        };
        self.configuration.get_or_try_init(take).await
    }

    /// Warns of each pattern that is newly protected, if it may not protect what the user meant.
    async fn protection_warnings(&self, new: Vec<(String, usize)>, turns: u64) -> RailResult<Vec<String>> {
        let environment = &self.context.environment;
        let mut warnings = Vec::new();
        for (glob, files) in new {
            // A sandbox that is on says this itself.
            if files == 0 && !environment.sandbox().enforced {
                warnings.push(format!("`{glob}` matches nothing, so it protects nothing"));
            } else if turns > 0 {
                warnings
                    .push(format!("`{glob}` is protected as it is now, not as it was when the run began"));
            } else if self.is_set() {
                let (environment, pattern) = (environment.clone(), glob.clone());
                let is_ignored =
                    move || are_in_ignored_folders(environment.workspace(), &environment.matches(&pattern));
                if tokio::task::spawn_blocking(is_ignored).await? {
                    warnings.push(format!(
                    "`{glob}` matches only within folders that git ignores, so it may not protect your tests"
                ));
                }
            }
        }
        Ok(warnings)
    }

    /// Runs the checks, which count only if the protected files are whole both before and after them.
    async fn run_checks(
        &self,
        agent: &View<'_>,
        mut baseline: Baseline,
    ) -> RailResult<(Vec<Proof>, Findings)> {
        let environment = &self.context.environment;
        baseline.extend(self.configuration_baseline().await?.clone());
        if let Some(breach) = baseline.breach(environment).await? {
            return Ok((vec![breach], Findings::none()));
        }
        baseline.drop_bytecode(&**environment).await?;
        let mut proofs = Vec::new();
        for command in &self.goal().checks {
            self.context.progress.show(&format!("checking: {command}"));
            proofs.push(run_check(&**environment, command, self.goal().check_timeout).await?);
        }
        if proofs.is_empty() {
            return Ok((proofs, Findings::none()));
        } else if let Some(breach) = baseline.breach(environment).await? {
            return Ok((vec![breach], Findings::none()));
        }
        let findings = Findings::examine(&self.context, agent, &mut proofs).await?;
        Ok((proofs, findings))
    }

    /// What follows from an answer that missed the goal.
    fn send_back(&self, advice: Advice, evaluation: &Evaluation) -> Advice {
        let failed: Vec<_> = evaluation.proofs.iter().filter(|proof| !proof.passed).collect();
        let window = self.context.agent.model.window as usize;
        let share = self.options.failure_bytes.min(window / 5) / failed.len().max(1);
        let failure = |proof: &&Proof| match proof.by {
            Evidence::Judge => format!("\n\nThe reviewer says: {}", clip(&proof.detail, share)),
            _ => format!("\n\nFailed: {}\n{}", clip(&proof.subject, 300), clip(&proof.detail, share)),
        };
        let mut note = self.options.miss_prompt.clone();
        note.extend(failed.iter().map(failure));
        let cause = format!(
            "the goal was missed in the same way {} times, with no change to the workspace",
            evaluation.repeats
        );
        if evaluation.repeats >= self.options.warn_repeats {
            note += &format!(
                "\n\nWarning: no progress, as {cause}. At {} the run is stopped. Change something, or finish as blocked.",
                self.options.stop_repeats
            );
        }
        match advice.note(note) {
            advice if evaluation.repeats >= self.options.stop_repeats => {
                advice.end(Ending::blocked(format!("no progress: {cause}")))
            }
            advice => advice,
        }
    }
}

#[async_trait]
impl Rail for GoalRail {
    fn name(&self) -> &str {
        NAME
    }

    fn tools(&self) -> Vec<Arc<dyn Tool>> {
        Vec::from_iter(
            (self.is_set() || self.goal().may_block).then(|| Arc::new(finish::Finish) as Arc<dyn Tool>),
        )
    }

    async fn prompt(&self) -> RailResult<Option<String>> {
        Ok(self.is_set().then(|| fill(&self.options.prompt, &[("conditions", &self.conditions())])))
    }

    async fn preflight(&self) -> RailResult<()> {
        // A check that the agent has broken since it was first tried is the agent's to mend.
        for command in &self.goal().new_checks {
            check::expect_to_start(&*self.context.environment, command).await?;
        }
        Ok(())
    }

    async fn before_run(&self, agent: &View<'_>) -> RailResult {
        let environment = &self.context.environment;
        // The protected files are hashed even with no goal, since one may be set on resume.
        let mut memo = agent.memo::<Memo>().unwrap_or_default();
        let mut patterns = environment.sandbox().protect.clone();
        patterns.retain(|pattern| !self.context.agent.configuration_patterns.contains(pattern));
        let new = memo.protected.cover(environment, &patterns).await?;
        self.configuration_baseline().await?;
        let has_new = memo.protected.cover_single_files(environment).await? || !new.is_empty();
        let warnings = self.protection_warnings(new, agent.state.turns()).await?;
        let advice = warnings.into_iter().fold(Advice::none(), Advice::warn);
        let goal = short_hash(self.conditions());
        let changed = self.is_set() && memo.set.0 != goal;
        if changed {
            memo.set = (goal.clone(), agent.state.failed_attempts());
            memo.told = if agent.state.turns() == 0 { goal } else { memo.told };
        }
        Ok(if changed || has_new { advice.remember(serde_json::to_value(memo)?) } else { advice })
    }

    async fn before_model(&self, agent: &View<'_>) -> RailResult {
        let Some(stored) = agent.memo::<MemoHead>().filter(|_| self.is_set()) else {
            return Ok(Advice::none());
        };
        if agent.state.failed_attempts().saturating_sub(stored.set.1) >= self.goal().max_attempts {
            return Ok(Advice::none().end(Ending::exhausted(Limit::Attempts)));
        }
        let told = short_hash(self.conditions());
        if stored.told == told {
            return Ok(Advice::none());
        }
        let memo = Memo { told, ..agent.memo().unwrap_or_default() };
        let note =
            format!("The user has changed the goal. All of this must now hold:\n{}", self.conditions());
        Ok(Advice::none().note(note).remember(serde_json::to_value(memo)?))
    }

    async fn on_answer(&self, agent: &View<'_>, answer: &str) -> RailResult {
        let state = &agent.state;
        // Another rail may have sent the model back already, and a reply that is not whole is never a success.
        if !matches!(state.step(), Step::Answer(_, Stop::Done)) {
            return Ok(Advice::none());
        }
        let gave_up = finish::gave_up(agent);
        let blocked = || Ending::blocked(format!("the model cannot go on: {answer}"));
        if !self.is_set() {
            return Ok(if gave_up { Advice::none().end(blocked()) } else { Advice::none() });
        }
        // A crash came between a failure and its note. A pass is never taken over, as files may have changed.
        if let Some(failure) =
            state.evaluation().filter(|last| state.evaluated() && !last.passed() && !gave_up)
        {
            return Ok(self.send_back(Advice::none(), failure));
        }

        let memo = agent.memo::<Memo>().unwrap_or_default();
        let mut evaluation = Evaluation::default();
        let (proofs, findings) = self.run_checks(agent, memo.protected).await?;
        evaluation.proofs = proofs;
        if gave_up {
            // Checks that pass may not cover what the model could not do, so they only go in the report.
            let advice = if evaluation.proofs.is_empty() {
                Advice::none()
            } else {
                Advice::none().evaluate(evaluation)
            };
            return Ok(advice.end(blocked()));
        }
        let mut obstacle = None;
        let review = findings.review(&evaluation.proofs);
        let questions =
            [self.goal().text.as_deref(), (!review.is_empty()).then_some(&self.options.review_prompt)];
        let question = questions.into_iter().flatten().collect::<Vec<_>>().join("\n\nAnd also:\n");
        let is_judged = !question.is_empty() && evaluation.proofs.iter().all(|proof| proof.passed);
        if is_judged {
            let goal = self.goal().text.as_deref().unwrap_or(findings::REVIEW);
            let verdict =
                match judge::ask(&self.context, &self.options, state, &question, answer, &review).await? {
                    Ok(verdict) => verdict,
                    Err(end) => return Ok(end),
                };
            obstacle = (verdict.verdict == Outcome::Blocked).then(|| verdict.reason.clone());
            evaluation.proofs.push(Proof::new(
                Evidence::Judge,
                goal,
                verdict.verdict == Outcome::Pass,
                verdict.reason,
            ));
        }
        evaluation.fingerprint = fingerprint(agent, &evaluation.proofs);
        let same = state.evaluation().filter(|last| last.fingerprint == evaluation.fingerprint);
        evaluation.repeats = same.map_or(0, |last| last.repeats) + 1;
        let advice = Advice::none().evaluate(evaluation.clone());
        Ok(match obstacle {
            Some(reason) => self
                .send_back(advice, &evaluation)
                .end(Ending::blocked(format!("the judge found an obstacle: {reason}"))),
            None if evaluation.passed() => match findings.evidence(is_judged) {
                // The loop then ends the run on the model's word.
                Evidence::None => advice,
                evidence => advice.end(Ending::proven(answer, evidence)),
            },
            None => self.send_back(advice, &evaluation),
        })
    }
}

/// Equal for failures that differ only in a judge's wording, or in words with digits, such as times and ids.
fn fingerprint(agent: &View<'_>, proofs: &[Proof]) -> String {
    let gist = |proof: &Proof| {
        let words = proof.detail.split_whitespace().filter(|word| {
            proof.by != Evidence::Judge && !word.contains(|c: char| c.is_ascii_digit() || c == '/')
        });
        format!("{} {}", proof.subject, words.collect::<String>())
    };
    let failures: String = proofs.iter().filter(|proof| !proof.passed).map(gist).collect();
    short_hash(format!("{} {} {failures}", agent_tree(&agent.state), agent.state.user_messages()))
}
