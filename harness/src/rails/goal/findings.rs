//! What follows from the findings on the checks.

use bogie_rail::{Evidence, Examination, Proof, RailContext, RailResult, Standing, View};

use crate::exam::{is_protected, without_trials};

/// The subject of the judge's proof when it was asked only about the exam.
pub(super) const REVIEW: &str = "whether the task called for the changes to what decides the check";

/// The checks of one attempt, and how far each counts.
pub(super) struct Findings(Vec<Examination>);

impl Findings {
    /// Asks the agent's rails what the `checks` show, and records that in each. Where the user has protected files, a
    /// pass that may rest on a changed exam becomes a miss.
    pub async fn examine(context: &RailContext, agent: &View<'_>, checks: &mut [Proof]) -> RailResult<Self> {
        let mut found = None;
        for rail in agent.stack.rails() {
            if found.is_none() {
                found = rail.examine(agent, checks).await?.filter(|found| found.len() == checks.len());
            }
        }
        let examinations = match found {
            Some(examinations) => examinations,
            None => without_trials(context, &agent.state, checks, None).await?,
        };
        for (check, examination) in checks.iter_mut().zip(&examinations) {
            check.record(examination);
            if check.passed && examination.standing == Standing::ExamChanged && is_protected(context) {
                check.passed = false;
                check.detail = format!("It exits 0, but that does not count. {}", why(examination));
                check.detail += "\nThe code must pass the check as it was. Take those changes back, or finish as blocked if the task needs them.";
            }
        }
        Ok(Self(examinations))
    }

    pub fn none() -> Self {
        Self(Vec::new())
    }

    /// What a judge needs in order to look at the changes to the exam, as titles and texts. It is empty if no judge must.
    pub fn review(&self, checks: &[Proof]) -> Vec<(&'static str, String)> {
        let is_in_doubt =
            |found: &Examination| matches!(found.standing, Standing::ExamChanged | Standing::NeedsReview);
        let doubted = Vec::from_iter(checks.iter().zip(&self.0).filter(|(_, found)| is_in_doubt(found)));
        let Some((_, first)) = doubted.first() else { return Vec::new() };
        let reasons = doubted.iter().map(|(check, found)| format!("{}\n{}", check.subject, why(found)));
        vec![
            ("The checks that are in doubt", reasons.collect::<Vec<_>>().join("\n\n")),
            ("The changes to what decides them", first.exam_patch.clone()),
        ]
    }

    /// What a success rests on, if every check has passed, and so has the judge if it `was_judged`.
    pub fn evidence(&self, was_judged: bool) -> Evidence {
        let has = |standing| self.0.iter().any(|found| found.standing == standing);
        if has(Standing::Counts) && !has(Standing::ExamChanged) && !has(Standing::NeedsReview) {
            Evidence::Check
        } else if was_judged {
            Evidence::Judge
        } else {
            Evidence::None
        }
    }
}

/// Says why a check is in doubt, and names the files.
fn why(found: &Examination) -> String {
    match found.finding {
        Some(finding) => format!("It is {}: {}", finding.name(), found.reason),
        None if found.exam_changes.is_empty() => format!("What it proves cannot be told: {}.", found.reason),
        None => format!(
            "These files can decide it, and were changed: {}. What it proves cannot be told: {}.",
            found.exam_changes.join(", "),
            found.reason
        ),
    }
}
