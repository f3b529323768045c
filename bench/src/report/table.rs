//! A report as text and as CSV.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use bogie_rail::Usd;

use super::{Arm, Comparison, Report};
use crate::error::{Error, Result};

const UNKNOWN: &str = "-";

pub(super) fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

pub(super) fn dollars(cost: Option<f64>) -> String {
    cost.and_then(|cost| Usd::try_from(cost).ok()).map_or(UNKNOWN.into(), |cost| cost.to_string())
}

fn counts(kinds: &BTreeMap<impl AsRef<str>, usize>) -> String {
    kinds
        .iter()
        .map(|(kind, count)| format!("{} {count}", kind.as_ref().replace('_', " ")))
        .collect::<Vec<_>>()
        .join(", ")
}

impl Arm {
    fn knows_tokens(&self) -> bool {
        self.input_tokens + self.output_tokens > 0 || self.cost_usd.is_some()
    }
}

impl Report {
    /// The headings, and then a row for each arm.
    pub(super) fn rows(&self) -> Vec<Vec<String>> {
        let k = self.arms.iter().map(|arm| arm.pass_at.len()).min().filter(|k| *k > 1);
        let pass_at = k.map(|k| format!("pass@{k}"));
        let headings =
            ["run", "agent", "resolved", "rate", "95% interval"].into_iter().chain(pass_at.as_deref());
        let row = |arm: &Arm| {
            let rate = [
                arm.name.clone(),
                arm.agent.clone(),
                format!("{} of {}", arm.resolved, arm.attempts),
                arm.rate.map_or(UNKNOWN.into(), percent),
                arm.interval.map_or(UNKNOWN.into(), |ends| ends.map(percent).join(" to ")),
            ];
            let tokens = arm.knows_tokens().then_some(arm.input_tokens + arm.output_tokens);
            let spend = [
                tokens.map_or(UNKNOWN.into(), |tokens| tokens.to_string()),
                dollars(arm.cost_usd.map(Into::into)),
                dollars(arm.cost_per_resolved),
            ];
            rate.into_iter().chain(k.map(|k| percent(arm.pass_at[k - 1]))).chain(spend).collect()
        };
        [headings.chain(["tokens", "cost", "per resolved"]).map(String::from).collect()]
            .into_iter()
            .chain(self.arms.iter().map(row))
            .collect()
    }

    /// For each arm, what came of its attempts and how its agents ended.
    pub(super) fn breakdowns(&self) -> impl Iterator<Item = String> {
        self.arms.iter().map(|arm| match arm.endings.is_empty() {
            true => format!("{}: {}.", arm.name, counts(&arm.results)),
            false => {
                format!("{}: {}. Agents ended: {}.", arm.name, counts(&arm.results), counts(&arm.endings))
            }
        })
    }

    /// The report as CSV, with one row for each arm. Each later arm is compared with the first.
    pub fn csv(&self) -> Result<String> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        for (at, arm) in self.arms.iter().enumerate() {
            // A spreadsheet would run a cell that begins like a formula.
            let text = |text: &str| {
                if text.trim_start().starts_with(['=', '+', '-', '@']) {
                    format!("'{text}")
                } else {
                    text.into()
                }
            };
            let number = |number: Option<f64>| number.map(|number| number.to_string()).unwrap_or_default();
            let tokens = |count: u64| number(arm.knows_tokens().then_some(count as f64));
            let pair = at.checked_sub(1).map(|at| &self.comparisons[at]);
            let cells = [
                ("run", text(&arm.name)),
                ("agent", text(&arm.agent)),
                ("instances", arm.instances.to_string()),
                ("attempts", arm.attempts.to_string()),
                ("resolved", arm.resolved.to_string()),
                ("rate", number(arm.rate)),
                ("low", number(arm.interval.map(|[low, _]| low))),
                ("high", number(arm.interval.map(|[_, high]| high))),
                ("k", arm.pass_at.len().to_string()),
                ("pass_at_k", number(arm.pass_at.last().copied())),
                ("input_tokens", tokens(arm.input_tokens)),
                ("output_tokens", tokens(arm.output_tokens)),
                ("cost_usd", number(arm.cost_usd.map(Into::into))),
                ("cost_per_resolved", number(arm.cost_per_resolved)),
                ("results", counts(&arm.results)),
                ("endings", counts(&arm.endings)),
                ("baseline", pair.map(|pair| text(&pair.first)).unwrap_or_default()),
                ("difference", number(pair.map(|pair| pair.difference))),
                ("adjusted_p", number(pair.map(|pair| pair.adjusted_p))),
                ("within_noise", pair.map(|pair| pair.within_noise.to_string()).unwrap_or_default()),
                ("notes", text(&self.notes.join(" "))),
            ];
            if at == 0 {
                writer.write_record(cells.iter().map(|(heading, _)| heading)).map_err(Error::other)?;
            }
            writer.write_record(cells.iter().map(|(_, cell)| cell)).map_err(Error::other)?;
        }
        String::from_utf8(writer.into_inner().map_err(Error::other)?).map_err(Error::other)
    }
}

impl Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { first, second, instances, wins, losses, adjusted_p, .. } = self;
        if *instances == 0 {
            return write!(f, "{second} against {first}: no instance was graded in both.");
        }
        let verdict = match (self.within_noise, wins > losses) {
            (true, _) => "This is within noise".into(),
            (false, better) => {
                format!("{} is better by more than noise", if better { second } else { first })
            }
        };
        let p = if *adjusted_p < 0.001 { "< 0.001".into() } else { format!("= {adjusted_p:.3}") };
        let adjusted = if self.adjusted_p > self.p { "adjusted " } else { "" };
        let points = self.difference * 100.0;
        write!(
            f,
            "{second} against {first}: {points:+.1} points; better on {wins} and worse on {losses} of {instances} instances. {verdict} ({adjusted}p {p})."
        )
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.rows();
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        for row in &rows {
            let cells = row.iter().enumerate().map(|(column, cell)| format!("{cell:0$}  ", width(column)));
            writeln!(f, "{}", cells.collect::<String>().trim_end())?;
        }
        let comparisons = self.comparisons.iter().map(Comparison::to_string).collect();
        let paragraphs: [Vec<_>; 3] = [self.breakdowns().collect(), comparisons, self.notes.clone()];
        paragraphs
            .iter()
            .filter(|lines| !lines.is_empty())
            .try_for_each(|lines| writeln!(f, "\n{}", lines.join("\n")))
    }
}
