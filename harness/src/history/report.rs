//! A run's `report.md`.

use bogie_rail::{Evidence, Finding, ItemStatus, Proof, Status, StepSummary};

use super::{ItemSummary, Summary};

pub(crate) const REPORT: &str = "report.md";

impl Summary {
    /// How the run ended, on what evidence, with which changes and at what cost.
    pub(crate) fn report(&self) -> String {
        if self.backlog.is_some() {
            return self.backlog_report();
        }
        let complete = self.ending.as_ref().is_some_and(|ending| ending.status == Status::Complete);
        let evidence = match self.evidence {
            Evidence::None if complete && self.reason.is_none() => {
                "None: the run had no goal, so this rests on the model's word.".into()
            }
            _ => self.proofs.iter().map(proof).collect::<Vec<_>>().join("\n\n"),
        };
        let failure = |step: &StepSummary| {
            format!("{} ({}): {}", step.label, step.status.as_deref().unwrap_or_default(), step.reason)
        };
        let steps = self.steps.iter().map(ToString::to_string).chain(self.failed_steps.iter().map(failure));
        let folders = self.unmerged_folders.iter().map(|folder| folder.display().to_string());
        let unmerged = self.unmerged_branches.iter().cloned().chain(folders);
        let sections = [
            section("Task", &self.task),
            section("Result", self.result.as_deref().unwrap_or_default()),
            section("Reason", self.reason.as_deref().unwrap_or_default()),
            section(if complete { "Evidence" } else { "Evidence at the last attempt" }, &evidence),
            section("Steps", &steps.collect::<Vec<_>>().join("\n")),
            section("Changed files", &self.changed_files.join("\n")),
            section("Changed files that git ignores", &self.changed_ignored.join("\n")),
            section("Changed in git", &self.changed_git.join("\n")),
            section("Branch", self.branch.as_deref().unwrap_or_default()),
            section("Work that was not merged", &unmerged.collect::<Vec<_>>().join("\n")),
            section("Changed tests: review these before you trust a check", &self.changed_tests.join("\n")),
            section("Spent", &self.spent_in(&self.workspace)),
            self.own_report.as_ref().map(|report| format!("\n{}\n", report.trim())).unwrap_or_default(),
        ];
        format!("# Run {}: {}\n{}", self.id, self.status, sections.concat())
    }

    /// What needs a person first, and then each item.
    fn backlog_report(&self) -> String {
        let needs = self.items.iter().filter_map(|each| {
            let (id, number) = (&self.id, each.number);
            let reply = match each.item.status {
                ItemStatus::Parked => {
                    format!("\nbogie answer {id} --item {number} TEXT, or bogie retry {id} --item {number}")
                }
                _ => String::new(),
            };
            Some(format!("{number}. {}\n{}{reply}", each.item.title, each.needs_person()?))
        });
        let folders = self.unmerged_folders.iter().map(|folder| folder.display().to_string());
        let items = Vec::from_iter(self.items.iter().map(item));
        let sections = [
            section("Reason", self.reason.as_deref().unwrap_or_default()),
            section("Needs you", &needs.collect::<Vec<_>>().join("\n\n")),
            section("Items", &items.join("\n\n")),
            section("Work that is on no branch", &folders.collect::<Vec<_>>().join("\n")),
            section("Warnings", &self.warnings.join("\n")),
            section("Backlog", self.backlog.as_deref().unwrap_or_default()),
            section("Spent", &self.spent_in(&self.origin)),
            self.own_report.as_ref().map(|report| format!("\n{}\n", report.trim())).unwrap_or_default(),
        ];
        format!("# Run {}: {}\n{}", self.id, self.status, sections.concat())
    }

    fn spent_in(&self, folder: &std::path::Path) -> String {
        let plural = if self.turns == 1 { "" } else { "s" };
        format!(
            "{} as {} in {}\n{} turn{plural}, {}",
            self.model,
            self.role,
            folder.display(),
            self.turns,
            self.usage
        )
    }
}

fn item(each: &ItemSummary) -> String {
    let ItemSummary { number, item, usage, .. } = each;
    let facts = [
        Some(item.status.name().to_owned()),
        each.basis().map(Into::into),
        item.change.as_ref().map(ToString::to_string),
        Some(usage.brief()),
        Some(each.place()).filter(|place| !place.is_empty()),
    ];
    let mut lines =
        vec![format!("{number}. {}", item.title), facts.into_iter().flatten().collect::<Vec<_>>().join(", ")];
    lines.extend(item.reason.clone().filter(|_| each.needs_person().is_none()));
    if item.status == ItemStatus::Complete {
        lines.extend(item.summary.clone());
        lines.extend(item.proofs.iter().map(proof));
    }
    lines.join("\n")
}

fn proof(proof: &Proof) -> String {
    let outcome = if proof.passed { "passed" } else { "FAILED" };
    let mut lines = vec![format!("{} {outcome}: {}", proof.kind(), proof.subject)];
    if !proof.reason.is_empty() {
        lines.push(format!("{}: {}", Finding::label(proof.finding), proof.reason));
    }
    if !proof.exam_changes.is_empty() {
        lines.push(format!("changed files that decide it: {}", proof.exam_changes.join(", ")));
    }
    format!("{}\n{}", lines.join("\n"), proof.detail).trim_end().into()
}

/// What people and models wrote is indented, so that it stays text.
fn section(title: &str, text: &str) -> String {
    let indented = |line: &str| format!("    {}\n", line.replace(|c: char| c.is_control() && c != '\t', ""));
    match text {
        "" => String::new(),
        _ => format!("\n## {title}\n\n{}", text.split(['\n', '\r']).map(indented).collect::<String>()),
    }
}
