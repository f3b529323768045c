//! The grade of a benchmark's attempt, its failing tests and their log.

use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use bogie_bench::Attempt;
use maud::{Markup, html};

use super::status;
use super::text::{block, counted, line};

const TESTS_SHOWN: usize = 50;
/// Runners sum up at the end, so that is what is shown of a long log.
const LOG_BYTES: u64 = 40 << 10;

pub fn grade(attempt: &Attempt) -> Markup {
    let Attempt { reward, reason, failing_tests, flags, .. } = attempt;
    let standing = crate::serve::benchmarks::status(attempt);
    html! {
        section.grade {
            p {
                (status(standing))
                @if standing == "running" { span.faint { " The attempt is graded once its agent has ended." } }
                @if let Some(reward) = reward { " Reward: " (format!("{:.3}", reward).trim_end_matches('0').trim_end_matches('.')) }
            }
            @for flag in flags { p { (status("flagged")) " " (line(flag, 600)) } }
            @if let Some(reason) = reason { p.ending { (line(reason, 1000)) } }
            @if !failing_tests.is_empty() {
                h2 { (counted(failing_tests.len(), "test")) " did not pass" }
                ul {
                    @for test in failing_tests.iter().take(TESTS_SHOWN) { li { code { (line(test, 300)) } } }
                    @if failing_tests.len() > TESTS_SHOWN { li { "and " (failing_tests.len() - TESTS_SHOWN) " more" } }
                }
            }
            @if let Ok((is_whole, log)) = end_of(&attempt.test_log()) {
                h2 { @if is_whole { "The tests' log" } @else { "The end of the tests' log" } }
                (block(&anstream::adapter::strip_str(&log).to_string()))
            }
        }
    }
}

/// Whether the end of a file is all of it, and that end.
fn end_of(path: &Path) -> std::io::Result<(bool, String)> {
    let mut file = std::fs::File::open(path)?;
    let start = file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LOG_BYTES)))?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok((start == 0, String::from_utf8_lossy(&bytes).into()))
}
