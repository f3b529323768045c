//! The summary that is printed after a run: how it ended, what it cost, and what to type next.

use std::path::PathBuf;

use bogie_harness::{RunStatus, Summary, UndoOutcome};
use bogie_rail::{Evidence, Inquiry, Limit, Proof, Status};

use crate::render::terminal::{BAD, FAINT, GOOD, WARNING, counted, one_line, sanitize};

const MAX_FILES_LISTED: usize = 8;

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
        (None, Some(Status::Complete)) if run.evidence == Evidence::None => {
            format!(", on the {}'s word", if run.flow.is_some() { "flow" } else { "model" })
        }
        (None, _) => String::new(),
    };
    let mut rows =
        vec![("run", id.clone()), ("spent", format!("{}, {}", counted(run.turns, "turn"), run.usage))];
    if let Some(branch) = &run.branch {
        rows.push(("branch", format!("{branch}, in {}", sanitize(&run.workspace.to_string_lossy()))));
    }
    if run.branch.is_none() && run.workspace != run.origin && run.workspace.is_dir() {
        rows.push(("files", sanitize(&run.workspace.to_string_lossy()).to_string()));
    }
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
    format!("\n{style}{}{style:#}{why}\n{rows}", run.status)
}

fn next_steps(run: &Summary) -> Vec<(&'static str, String)> {
    let id = &run.id;
    let status = run.ending.as_ref().map(|ending| ending.status);
    let mut rows = Vec::new();
    if [&run.changed_files, &run.changed_ignored, &run.changed_git].iter().any(|changed| !changed.is_empty())
    {
        rows.extend([("review", format!("bogie diff {id}")), ("undo", format!("bogie undo {id}"))]);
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
    let (style, outcome) = if proof.passed { (GOOD, "passed") } else { (BAD, "failed") };
    let by = if proof.by == Evidence::Judge { "judge" } else { "check" };
    format!("{style}{by} {outcome}:{style:#} {}", one_line(&proof.subject, 100))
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
