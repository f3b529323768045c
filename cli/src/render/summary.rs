//! The block that closes a run: how it ended, what it cost, and what to type next.

use bogie_harness::Summary;
use bogie_rail::{Evidence, Inquiry, Limit, Proof, Status};

use crate::render::terminal::{BAD, DOUBTFUL, FAINT, GOOD, counted, one_line, plain};

const FILES_NAMED: usize = 8;

pub fn block(run: &Summary) -> String {
    let (id, status) = (&run.id, run.ending.as_ref().map(|ending| ending.status));
    let style = match status {
        Some(Status::Complete) => GOOD,
        Some(Status::Failed) => BAD,
        _ => DOUBTFUL,
    };
    let why = match (&run.reason, status) {
        (Some(reason), _) => format!(": {}", plain(reason).replace('\n', "\n    ")),
        (None, Some(Status::Complete)) if run.evidence == Evidence::None => {
            format!(", on the {}'s word", if run.flow.is_some() { "flow" } else { "model" })
        }
        (None, _) => String::new(),
    };
    let mut rows =
        vec![("run", id.clone()), ("spent", format!("{}, {}", counted(run.turns, "turn"), run.usage))];
    rows.extend(
        run.branch
            .iter()
            .map(|branch| ("branch", format!("{branch}, in {}", plain(&run.workspace.to_string_lossy())))),
    );
    rows.extend(run.proofs.iter().map(|proof| ("goal", verdict(proof))));
    if !run.changed_files.is_empty() {
        rows.push(("changed", names(&run.changed_files)));
        if !run.changed_tests.is_empty() && !run.proofs.is_empty() {
            rows.push((
                "tests",
                format!("{DOUBTFUL}changed by the agent:{DOUBTFUL:#} {}", names(&run.changed_tests)),
            ));
        }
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
    let (id, status, mut rows) = (&run.id, run.ending.as_ref().map(|ending| ending.status), Vec::new());
    if !run.changed_files.is_empty() {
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
    if run.status == "running" {
        rows.push(("stop", format!("bogie stop {id}")));
    } else if status != Some(Status::Complete) || run.flow.is_none() {
        rows.push(("go on", format!("bogie resume {id}{more}")));
    }
    rows
}

/// The flow or the role.
pub fn actor(run: &Summary) -> String {
    run.flow.as_ref().map_or(run.role.clone(), |flow| format!("the flow {flow}"))
}

pub fn how_to_answer(id: &str, inquiry: &Inquiry) -> String {
    format!("bogie answer {id} {}", answers(inquiry))
}

/// What a question takes.
pub fn answers(inquiry: &Inquiry) -> String {
    let what = match &inquiry.schema {
        _ if inquiry.gate => "accept|reject|COMMENTS".into(),
        _ if !inquiry.options.is_empty() => inquiry.options.join("|"),
        Some(schema) => format!("VALUE, which fits {schema}"),
        None => "TEXT".into(),
    };
    one_line(&what, 400)
}

/// One piece of evidence, on a line.
pub fn verdict(proof: &Proof) -> String {
    let (style, outcome) = if proof.passed { (GOOD, "passed") } else { (BAD, "failed") };
    let by = if proof.by == Evidence::Judge { "judge" } else { "check" };
    format!("{style}{by} {outcome}:{style:#} {}", one_line(&proof.subject, 100))
}

fn names(files: &[String]) -> String {
    let more = (files.len() > FILES_NAMED).then(|| format!("and {} more", files.len() - FILES_NAMED));
    files.iter().take(FILES_NAMED).map(|file| one_line(file, 80)).chain(more).collect::<Vec<_>>().join(", ")
}
