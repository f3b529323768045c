//! Formats one turn's new and fixed problems for the model.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use bogie_rail::{Environment, Message, clip};

use super::Options;
use super::pairing::Problem;

const MAX_FIXED_FILES: usize = 5;
const TEXT_BYTES: usize = 300;

/// What changed in one turn, in every language.
#[derive(Default)]
pub(super) struct DiagnosticsReport {
    /// The new problems, each with the name of its language.
    pub problems: Vec<(String, Problem)>,
    pub fixed: BTreeMap<PathBuf, usize>,
    /// Sentences that tell the model which changes could not be checked.
    pub gaps: Vec<String>,
}

impl DiagnosticsReport {
    /// The note, if there is anything to say. `enter` is called with each problem, and whether it is shown.
    pub fn write(
        mut self,
        environment: &dyn Environment,
        options: Options,
        mut enter: impl FnMut(&str, &Problem, bool),
    ) -> Option<String> {
        self.problems.sort_by_cached_key(|(_, p)| (p.is_warning, p.path.clone(), p.line, p.column));
        let name = |path: &Path| one_line(environment, &path.to_string_lossy());
        let mut lines = Vec::new();
        let mut counts = HashMap::<&Path, usize>::new();
        for (language, problem) in &self.problems {
            let Problem { is_warning, path, line, column, message, .. } = problem;
            let count = counts.entry(path).or_default();
            let shown = *count < options.problems_per_file && lines.len() < options.problems_per_turn;
            enter(language, problem, shown);
            if shown {
                *count += 1;
                let severity = if *is_warning { "warning" } else { "error" };
                lines.push(format!(
                    "{}:{}:{}: {severity}: {}",
                    name(path),
                    line + 1,
                    column + 1,
                    one_line(environment, message)
                ));
            }
        }
        match self.problems.len() - lines.len() {
            0 => {}
            more => lines.push(format!("{more} more are not shown.")),
        }
        if !lines.is_empty() {
            lines.insert(0, "New since your changes:".into());
        }
        if !self.fixed.is_empty() {
            let files = self.fixed.iter().map(|(path, count)| format!("{count} in {}", name(path)));
            let mut files: Vec<_> = files.take(MAX_FIXED_FILES).collect();
            let rest: usize = self.fixed.values().skip(MAX_FIXED_FILES).sum();
            if rest > 0 {
                files.push(format!("{rest} elsewhere"));
            }
            lines.push(format!("Fixed: {}.", files.join(", ")));
        }
        lines.append(&mut self.gaps);
        (!lines.is_empty()).then(|| format!("Diagnostics. {}", lines.join("\n")))
    }
}

/// A server's text as one short line, which cannot pass for a note of Bogie's or hold terminal escapes.
pub(super) fn one_line(environment: &dyn Environment, text: &str) -> String {
    let text = environment.redact(text).replace(Message::NOTE_MARK.trim(), "(Bogie)");
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    clip(&words.collect::<Vec<_>>().join(" "), TEXT_BYTES).into()
}
