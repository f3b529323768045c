//! Holds each answer against the user's checks and goal. Only they can make the run complete.

mod check;
mod finish;
mod judge;
mod protected;

use std::sync::Arc;
use std::time::Duration;

use bogie_rail::{
    Advice, Ending, Evaluation, Event, Evidence, Limit, Proof, Rail, RailResult, Step, Stop, Tool, View,
    async_trait, clip,
};
use serde::{Deserialize, Serialize};

use super::Site;
use super::progress::{own_tree, short_hash};
use crate::child::Parent;
use crate::config::Settings;
use crate::providers;
use crate::workspace::are_in_ignored_folders;
pub(crate) use check::expect_to_start;
use judge::Outcome;
use protected::Baseline;

pub(crate) const CHECK_TIMEOUT: Duration = Duration::from_secs(600);
pub(crate) const MAX_ATTEMPTS: u64 = 25;
/// Like failures, with no change to the workspace, at which the model is warned, and at which the run ends.
const REPEATS: (u64, u64) = (3, 6);
/// What the model is shown of all failures together.
const FAILURES_BYTES: usize = 12 * 1024;

pub(super) struct Goal {
    site: Arc<Site>,
    checks: Vec<String>,
    text: Option<String>,
    check_timeout: Duration,
    max_attempts: u64,
    /// Starts the judge. A stack that is only described has none.
    parent: Option<Arc<Parent>>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Memo {
    /// A hash of the goal as the model last heard it.
    told: String,
    /// A hash of the goal as it is now, and the attempts that had failed before it was set.
    set: (String, u64),
    protected: Baseline,
}

impl Goal {
    pub fn new(site: Arc<Site>, settings: &Settings, parent: Option<Arc<Parent>>) -> Self {
        Self {
            site,
            checks: settings.check.clone(),
            text: settings.goal.clone(),
            check_timeout: settings.check_timeout.unwrap_or(CHECK_TIMEOUT),
            max_attempts: settings.max_attempts.unwrap_or(MAX_ATTEMPTS),
            parent,
        }
    }

    fn is_set(&self) -> bool {
        self.text.is_some() || !self.checks.is_empty()
    }

    /// The goal in the user's own words.
    fn conditions(&self) -> String {
        let checks = self.checks.iter().map(|check| format!("- This command exits 0: {check}\n"));
        let text =
            self.text.iter().map(|text| format!("- A separate reviewer finds that this holds: {text}\n"));
        let protect = Some(&self.site.policy.protect).filter(|globs| self.is_set() && !globs.is_empty());
        let protect = protect
            .map(|globs| format!("- No file is added, changed or removed under: {}\n", globs.join(", ")));
        checks.chain(text).chain(protect).collect()
    }

    /// Runs the checks, which count only if the protected files are whole both before and after them.
    async fn run_checks(&self, parent: &Parent, baseline: &Baseline) -> RailResult<Vec<Proof>> {
        if let Some(breach) = baseline.breach(&self.site).await? {
            return Ok(vec![breach]);
        }
        baseline.drop_bytecode(&self.site);
        let mut proofs = Vec::new();
        for command in &self.checks {
            parent.meter.journal.show(Event::Progress { text: format!("checking: {command}") });
            proofs.push(check::run(&self.site, command, self.check_timeout).await?);
        }
        Ok(if proofs.is_empty() {
            proofs
        } else {
            baseline.breach(&self.site).await?.map_or(proofs, |breach| vec![breach])
        })
    }

    /// What follows from an answer that missed the goal.
    fn send_back(&self, advice: Advice, evaluation: &Evaluation) -> Advice {
        let failed: Vec<_> = evaluation.proofs.iter().filter(|proof| !proof.passed).collect();
        let window = self
            .parent
            .as_ref()
            .map(|parent| providers::window(&parent.facts, &parent.setup.config.settings));
        let share = FAILURES_BYTES.min(window.unwrap_or(u64::MAX) as usize / 5) / failed.len().max(1);
        let failure = |proof: &&Proof| match proof.by {
            Evidence::Judge => format!("\n\nThe reviewer says: {}", clip(&proof.detail, share)),
            _ => format!("\n\nFailed: {}\n{}", clip(&proof.subject, 300), clip(&proof.detail, share)),
        };
        let mut note = format!("The goal is not met yet.{}", failed.iter().map(failure).collect::<String>());
        let cause = format!(
            "the goal was missed in the same way {} times, with no change to the workspace",
            evaluation.repeats
        );
        if evaluation.repeats >= REPEATS.0 {
            note += &format!(
                "\n\nWarning: no progress, as {cause}. At {} the run is stopped. Change something, or finish as blocked.",
                REPEATS.1
            );
        }
        match advice.note(note) {
            advice if evaluation.repeats >= REPEATS.1 => {
                advice.end(Ending::blocked(format!("no progress: {cause}")))
            }
            advice => advice,
        }
    }
}

#[async_trait]
impl Rail for Goal {
    fn name(&self) -> &str {
        "goal"
    }

    fn tools(&self) -> Vec<Arc<dyn Tool>> {
        Vec::from_iter(self.is_set().then(|| Arc::new(finish::Finish) as Arc<dyn Tool>))
    }

    async fn prompt(&self) -> RailResult<Option<String>> {
        Ok(self.is_set().then(|| format!(include_str!("goal.md"), conditions = self.conditions())))
    }

    async fn before_run(&self, agent: &View<'_>) -> RailResult {
        // Taken even with no goal, since one may be set on resume.
        let mut memo = agent.memo::<Memo>().unwrap_or_default();
        let new = memo.protected.cover(&self.site).await?;
        let warning = |(glob, files): &(String, usize)| match (files, agent.state.turns()) {
            // A sandbox that is on says this itself.
            (0, _) if !self.site.policy.enforce => {
                Some(format!("`{glob}` matches nothing, so it protects nothing"))
            }
            (_, 1..) => Some(format!("`{glob}` is protected as it is now, not as it was when the run began")),
            _ if self.is_set()
                && are_in_ignored_folders(self.site.workspace(), &self.site.policy.matches(glob)) =>
            {
                Some(format!(
                    "`{glob}` matches only within folders that git ignores, so it may not protect your tests"
                ))
            }
            _ => None,
        };
        let advice = new.iter().filter_map(warning).fold(Advice::none(), Advice::warn);
        let goal = short_hash(self.conditions());
        let changed = self.is_set() && memo.set.0 != goal;
        if changed {
            memo.set = (goal.clone(), agent.state.failed_attempts());
            memo.told = if agent.state.turns() == 0 { goal } else { memo.told };
        }
        Ok(if changed || !new.is_empty() { advice.remember(serde_json::to_value(memo)?) } else { advice })
    }

    async fn before_model(&self, agent: &View<'_>) -> RailResult {
        // Read in place, because the whole memo holds a hash of each protected file.
        let Some(stored) = agent.state.memo(self.name()).filter(|_| self.is_set()) else {
            return Ok(Advice::none());
        };
        if agent.state.failed_attempts().saturating_sub(stored["set"][1].as_u64().unwrap_or(0))
            >= self.max_attempts
        {
            return Ok(Advice::none().end(Ending::exhausted(Limit::Attempts)));
        }
        let told = short_hash(self.conditions());
        if stored["told"] == told {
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
        if !self.is_set() || !matches!(state.step(), Step::Answer(_, Stop::Done)) {
            return Ok(Advice::none());
        }
        let gave_up = finish::gave_up(agent);
        // A crash came between a failure and its note. A pass is never taken over, as files may have changed.
        if let Some(failure) =
            state.evaluation().filter(|last| state.evaluated() && !last.passed() && !gave_up)
        {
            return Ok(self.send_back(Advice::none(), failure));
        }
        let parent = self.parent.as_ref().ok_or("it has no model")?;
        let memo = agent.memo::<Memo>().unwrap_or_default();
        let mut evaluation = Evaluation::default();
        evaluation.proofs = self.run_checks(parent, &memo.protected).await?;
        if gave_up {
            // Checks that pass may not cover what the model could not do, so they only go in the report.
            let advice = if evaluation.proofs.is_empty() {
                Advice::none()
            } else {
                Advice::none().evaluate(evaluation)
            };
            return Ok(advice.end(Ending::blocked(format!("the model cannot go on: {answer}"))));
        }
        let mut obstacle = None;
        if let Some(goal) = self.text.as_ref().filter(|_| evaluation.proofs.iter().all(|proof| proof.passed))
        {
            let verdict = match judge::ask(parent, state, goal, answer).await? {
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
            None if evaluation.passed() => advice.end(Ending::proven(answer, evaluation.proofs[0].by)),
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
    short_hash(format!("{} {} {failures}", own_tree(&agent.state), agent.state.user_messages()))
}
