//! The summary that is printed after a run: how it ended, what it cost, and what to type next.

use std::path::PathBuf;

use bogie_harness::{ItemSummary, RunStatus, Summary, UndoOutcome};
use bogie_rail::{Evidence, Finding, Inquiry, ItemStatus, Limit, Pause, Proof, Record, Status};

use crate::render::terminal::{BAD, FAINT, GOOD, WARNING, counted, one_line, sanitize};

const MAX_FILES_LISTED: usize = 8;
const MAX_STEPS_LISTED: usize = 20;

pub fn render(run: &Summary) -> String {
    let id = &run.id;
    let status = run.ending.as_ref().map(|ending| ending.status);
    let style = match status {
        Some(Status::Complete) => GOOD,
        Some(Status::Failed) => BAD,
        _ => WARNING,
    };
    let why = match (&run.reason, status) {
        (Some(reason), _) => format!(": {}", sanitize(reason).replace('\n', "\n    ")),
        (None, Some(Status::Complete)) if run.backlog.is_some() => {
            let is_unchecked = |each: &&ItemSummary| {
                each.item.status == ItemStatus::Complete && each.item.evidence == Evidence::None
            };
            match run.items.iter().filter(is_unchecked).count() {
                0 => String::new(),
                count => format!(", with {} on the model's word", counted(count, "item")),
            }
        }
        (None, Some(Status::Complete)) if run.evidence == Evidence::None => {
            format!(", on the {}'s word", if run.flow.is_some() { "flow" } else { "model" })
        }
        (None, _) => String::new(),
    };
    let mut rows =
        vec![("run", id.clone()), ("spent", format!("{}, {}", counted(run.turns, "turn"), run.usage))];
    rows.extend(run.paused.as_ref().map(|pause| ("paused", pause_line(pause))));
    if let Some(branch) = &run.branch {
        rows.push(("branch", format!("{branch}, in {}", sanitize(&run.workspace.to_string_lossy()))));
    }
    if run.branch.is_none() && run.backlog.is_none() && run.workspace != run.origin && run.workspace.is_dir()
    {
        rows.push(("files", sanitize(&run.workspace.to_string_lossy()).to_string()));
    }
    rows.extend(run.backlog.iter().map(|backlog| ("backlog", one_line(backlog, 4096))));
    rows.extend(flow_rows(run));
    rows.extend(run.proofs.iter().map(|proof| ("goal", proof_line(proof))));
    if !run.changed_files.is_empty() {
        rows.push(("changed", file_list(&run.changed_files)));
        if !run.changed_tests.is_empty() && !run.proofs.is_empty() {
            rows.push((
                "tests",
                format!("{WARNING}changed by the agent:{WARNING:#} {}", file_list(&run.changed_tests)),
            ));
        }
    }
    for (label, changed) in [("ignored", &run.changed_ignored), ("git", &run.changed_git)] {
        rows.extend((!changed.is_empty()).then(|| (label, file_list(changed))));
    }
    match id.split_once('/') {
        Some((whole, _)) => rows.push(("part of", format!("bogie show {whole}"))),
        None => rows.extend(next_steps(run)),
    }
    let rows: String =
        rows.iter().map(|(label, value)| format!("  {FAINT}{label:<8}{FAINT:#}{value}\n")).collect();
    format!("{}\n{style}{}{style:#}{why}\n{rows}", super::items::render(run), run.status)
}

/// Until when a run waits for its provider, and why. It follows the word "paused".
pub fn pause_line(Pause { reason, until, deadline }: &Pause) -> String {
    format!(
        "until {}: {} (it waits until {} at most)",
        moment(*until),
        one_line(reason, 280),
        moment(*deadline)
    )
}

/// A time in milliseconds since 1970, such as `2027-01-01 03:00:00 UTC`.
pub fn moment(at: u64) -> String {
    humantime::format_rfc3339_seconds(Record::time(at)).to_string().replace('T', " ").replace('Z', " UTC")
}

/// How a flow's steps ended, and where the work is that it did not merge.
fn flow_rows(run: &Summary) -> Vec<(&'static str, String)> {
    // A backlog's items say what came of its steps.
    let failed_steps = if run.backlog.is_some() { &[][..] } else { &run.failed_steps };
    let mut rows =
        Vec::from_iter(run.steps.filter(|_| run.backlog.is_none()).map(|steps| ("steps", steps.to_string())));
    for step in failed_steps.iter().take(MAX_STEPS_LISTED) {
        rows.push((
            "failed",
            format!("{WARNING}{}:{WARNING:#} {}", one_line(&step.label, 80), one_line(&step.reason, 160)),
        ));
    }
    let more = failed_steps.len().saturating_sub(MAX_STEPS_LISTED);
    rows.extend((more > 0).then(|| ("failed", format!("and {more} more, which the report names"))));
    rows.extend(
        run.unmerged_branches.iter().map(|branch| ("branch", format!("{}, not merged", sanitize(branch)))),
    );
    let folders = run.unmerged_folders.iter().map(|folder| sanitize(&folder.to_string_lossy()));
    rows.extend(folders.map(|folder| ("files", format!("{folder}, not merged"))));
    rows
}

fn next_steps(run: &Summary) -> Vec<(&'static str, String)> {
    let id = &run.id;
    let status = run.ending.as_ref().map(|ending| ending.status);
    let mut rows = Vec::new();
    if [&run.changed_files, &run.changed_ignored, &run.changed_git].iter().any(|changed| !changed.is_empty())
    {
        rows.extend([("review", format!("bogie diff {id}")), ("undo", format!("bogie undo {id}"))]);
    }
    if run.items.iter().any(|each| each.item.change.is_some()) {
        rows.push(("review", format!("bogie diff {id} --item NUMBER")));
    }
    if status == Some(Status::Waiting) {
        let more = run.questions.len().saturating_sub(1);
        let more =
            if more > 0 { format!(" ({} after this one)", counted(more, "question")) } else { String::new() };
        let how = run
            .questions
            .first()
            .map_or(format!("bogie answer {id} yes|no"), |first| how_to_answer(id, first));
        rows.push(("answer", how + &more));
    }
    let more = match run.ending.as_ref().and_then(|ending| ending.limit) {
        Some(Limit::Turns) => " --max-turns HIGHER",
        Some(Limit::Tokens) => " --max-tokens HIGHER",
        Some(Limit::Cost) => " --max-cost HIGHER",
        Some(Limit::Attempts) => " --max-attempts HIGHER",
        Some(Limit::Agents) => " --max-agents HIGHER",
        _ if status == Some(Status::Complete) && run.flow.is_none() => " MESSAGE",
        _ => "",
    };
    if run.status == RunStatus::Running {
        rows.push(("stop", format!("bogie stop {id}")));
    } else if status != Some(Status::Complete) || run.flow.is_none() {
        rows.push(("go on", format!("bogie resume {id}{more}")));
    }
    rows
}

/// Names the run's flow, or its role if it is a single agent.
pub fn role_or_flow(run: &Summary) -> String {
    run.flow.as_ref().map_or(run.role.clone(), |flow| format!("the flow {flow}"))
}

pub fn how_to_answer(id: &str, inquiry: &Inquiry) -> String {
    format!("bogie answer {id} {}", answer_syntax(inquiry))
}

/// Describes the answers that a question accepts, such as `accept|reject|COMMENTS`.
pub fn answer_syntax(inquiry: &Inquiry) -> String {
    let what = match &inquiry.schema {
        _ if inquiry.gate => "accept|reject|COMMENTS".into(),
        _ if !inquiry.options.is_empty() => inquiry.options.join("|"),
        Some(schema) => format!("VALUE, which fits {schema}"),
        None => "TEXT".into(),
    };
    one_line(&what, 400)
}

/// Formats the outcome of one check or judge as a line.
pub fn proof_line(proof: &Proof) -> String {
    let outcome = if proof.passed { "passed" } else { "failed" };
    let (style, kind, subject) = (style_of(outcome), proof.kind(), one_line(&proof.subject, 100));
    let finding = Finding::label(proof.finding);
    let reason = one_line(proof.short_reason(), 400);
    match (proof.finding, style_of(finding)) {
        (Some(Finding::Altered), style) => format!("{style}{kind} {finding}:{style:#} {subject} ({reason})"),
        (Some(Finding::Failing), _) => format!("{style}{kind} {outcome}:{style:#} {subject} ({finding})"),
        _ if proof.by == Evidence::Judge && !proof.passed => {
            format!("{style}{kind} {outcome}:{style:#} {subject} ({})", one_line(&proof.detail, 200))
        }
        _ if reason.is_empty() => format!("{style}{kind} {outcome}:{style:#} {subject}"),
        (_, tone) => {
            format!("{style}{kind} {outcome}:{style:#} {subject} ({tone}{finding}{tone:#}: {reason})")
        }
    }
}

/// The style of a finding, or of `passed` or `failed`.
pub fn style_of(outcome: &str) -> anstyle::Style {
    match outcome {
        "passed" | "proven" => GOOD,
        "failed" | "failing" => BAD,
        _ => WARNING,
    }
}

pub fn file_list(files: &[String]) -> String {
    let more =
        (files.len() > MAX_FILES_LISTED).then(|| format!("and {} more", files.len() - MAX_FILES_LISTED));
    files
        .iter()
        .take(MAX_FILES_LISTED)
        .map(|file| one_line(file, 80))
        .chain(more)
        .collect::<Vec<_>>()
        .join(", ")
}

/// A line for each file that an undo left. Many files of one folder with the same cause get one line together.
pub fn left_by_undo(undone: &UndoOutcome) -> Vec<String> {
    let groups =
        undone.left.chunk_by(|one, next| one.1 == next.1 && one.0.iter().next() == next.0.iter().next());
    let lines = |group: &[(PathBuf, String)]| match group[0].0.iter().next() {
        Some(folder) if group.len() > MAX_FILES_LISTED && group[0].0.is_relative() => {
            vec![format!(
                "{} files in {}/ were left as they are, each because {}",
                group.len(),
                folder.display(),
                group[0].1
            )]
        }
        _ => group
            .iter()
            .map(|(file, cause)| format!("{} was left as it is: {cause}", file.display()))
            .collect(),
    };
    groups.flat_map(lines).collect()
}
