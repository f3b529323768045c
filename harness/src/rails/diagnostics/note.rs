//! Words one turn's news for the model.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use bogie_rail::{Message, clip};

use super::pairing::Problem;
use crate::secrets::Secrets;

const MOST_A_FILE: usize = 10;
const MOST_A_TURN: usize = 30;
const MOST_FIXED_FILES: usize = 5;
const TEXT_BYTES: usize = 300;

/// The news from every language.
#[derive(Default)]
pub(super) struct Bulletin {
    /// Each with the name of its language.
    pub problems: Vec<(String, Problem)>,
    pub fixed: BTreeMap<PathBuf, usize>,
    /// What is not known, as sentences.
    pub gaps: Vec<String>,
}

impl Bulletin {
    /// The note, if there is anything to say. `enter` hears of each problem, and whether it is shown.
    pub fn write(mut self, secrets: &Secrets, mut enter: impl FnMut(&str, &Problem, bool)) -> Option<String> {
        self.problems.sort_by_cached_key(|(_, p)| (p.is_warning, p.path.clone(), p.line, p.column));
        let name = |path: &Path| plain(secrets, &path.to_string_lossy());
        let (mut lines, mut counts) = (Vec::new(), HashMap::<&Path, usize>::new());
        for (language, problem) in &self.problems {
            let Problem { is_warning, path, line, column, message, .. } = problem;
            let count = counts.entry(path).or_default();
            let shown = *count < MOST_A_FILE && lines.len() < MOST_A_TURN;
            enter(language, problem, shown);
            if shown {
                *count += 1;
                let severity = if *is_warning { "warning" } else { "error" };
                lines.push(format!(
                    "{}:{}:{}: {severity}: {}",
                    name(path),
                    line + 1,
                    column + 1,
                    plain(secrets, message)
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
            let mut files: Vec<_> = files.take(MOST_FIXED_FILES).collect();
            let rest: usize = self.fixed.values().skip(MOST_FIXED_FILES).sum();
            files.extend((rest > 0).then(|| format!("{rest} elsewhere")));
            lines.push(format!("Fixed: {}.", files.join(", ")));
        }
        lines.append(&mut self.gaps);
        (!lines.is_empty()).then(|| format!("Diagnostics. {}", lines.join("\n")))
    }
}

/// A server's words as one short line, which cannot pass for Bogie's own or steer a terminal.
pub(super) fn plain(secrets: &Secrets, text: &str) -> String {
    let text = String::from_utf8_lossy(&secrets.redact(text.as_bytes()))
        .replace(Message::NOTE_MARK.trim(), "(Bogie)");
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    clip(&words.collect::<Vec<_>>().join(" "), TEXT_BYTES).into()
}
