//! What `bogie verify` prints, for a terminal and as Markdown.

use anstream::adapter::strip_str;
use bogie_harness::Verification;
use bogie_rail::{Finding, Proof, clip};

use super::summary::{file_list, proof_line, style_of};
use super::terminal::{FAINT, one_line, sanitize};

const MOST_TESTS_LISTED: usize = 50;
const OUTPUT_BYTES: usize = 2048;

/// The output that explains a finding: of the check, or of the code under the original exam.
fn output(proof: &Proof) -> Option<String> {
    let text = match proof.finding {
        Some(Finding::Proven) => return None,
        _ if proof.passed => proof.reason.split_once('\n')?.1,
        _ => &proof.detail,
    };
    Some(sanitize(&clip(&strip_str(text).to_string(), OUTPUT_BYTES)))
}

fn exam_changes(found: &Verification) -> &[String] {
    found
        .proofs
        .iter()
        .map(|proof| &proof.exam_changes[..])
        .max_by_key(|files| files.len())
        .unwrap_or_default()
}

fn more_tests(found: &Verification) -> Option<String> {
    let more = found.weakened_tests.len().saturating_sub(MOST_TESTS_LISTED);
    (more > 0).then(|| format!("and {more} more"))
}

pub fn text(found: &Verification) -> String {
    let mut rows = Vec::new();
    for proof in &found.proofs {
        rows.push(("goal", proof_line(proof)));
        rows.extend(
            output(proof)
                .iter()
                .flat_map(|output| output.lines())
                .map(|line| ("", format!("  {FAINT}{line}{FAINT:#}"))),
        );
    }
    for (label, files) in [("changed", &found.changed_files[..]), ("exam", exam_changes(found))] {
        rows.extend((!files.is_empty()).then(|| (label, file_list(files))));
    }
    for test in found.weakened_tests.iter().take(MOST_TESTS_LISTED) {
        rows.push((test.change, format!("{} in {}", one_line(&test.name, 120), one_line(&test.file, 120))));
    }
    rows.extend(more_tests(found).map(|more| ("", more)));
    let rows =
        String::from_iter(rows.iter().map(|(label, value)| format!("  {FAINT}{label:<8}{FAINT:#}{value}\n")));
    let style = style_of(Finding::label(found.finding));
    format!("{style}{}{style:#}: {}\n{rows}", Finding::label(found.finding), one_line(&found.reason, 1000))
}

/// Whatever comes from the change is in a code span or a code block, so that it stays text.
pub fn markdown(found: &Verification) -> String {
    let meaning = match found.finding {
        Some(Finding::Proven) => {
            "The checks pass, the code passes the original tests, and the original code fails the new ones."
        }
        Some(Finding::Unproven) => "The checks pass, but they do with the original code too.",
        Some(Finding::Altered) => {
            "The checks pass only with changes to what decides them, so those need a review."
        }
        Some(_) => "A check fails.",
        None => "What the checks prove could not be told.",
    };
    let mut text = format!("### Verification: {}\n\n{meaning}\n\n", Finding::label(found.finding));
    for proof in &found.proofs {
        text += &format!("- {}: **{}**", span(&proof.subject), Finding::label(proof.finding));
        text += &if proof.finding.is_none() {
            format!(", {}\n", span(proof.short_reason()))
        } else {
            "\n".into()
        };
    }
    if !exam_changes(found).is_empty() {
        text += "\nChanged files that decide the checks:\n\n";
        text.extend(exam_changes(found).iter().map(|file| format!("- {}\n", span(file))));
    }
    if !found.weakened_tests.is_empty() {
        text += "\nTests that check less than before:\n\n";
        for test in found.weakened_tests.iter().take(MOST_TESTS_LISTED) {
            text += &format!("- {} in {} was {}\n", span(&test.name), span(&test.file), test.change);
        }
        text.extend(more_tests(found).map(|more| format!("- {more}\n")));
    }
    for (proof, output) in found.proofs.iter().filter_map(|proof| Some((proof, output(proof)?))) {
        let under = if proof.passed { " under the original tests" } else { "" };
        text += &format!("\nThe output of {}{under}:\n\n", span(&proof.subject));
        text.extend(output.lines().map(|line| format!("    {line}\n")));
    }
    text
}

/// A code span on one line. Its fence is longer than any run of backquotes in `text`.
fn span(text: &str) -> String {
    let text = one_line(text, 300);
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let (fence, space) = ("`".repeat(longest + 1), if longest > 0 { " " } else { "" });
    format!("{fence}{space}{text}{space}{fence}")
}
