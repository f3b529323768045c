//! The items of a backlog for a terminal: what needs a person first, and then a row for each.

use bogie_harness::{ItemSummary, Summary};
use bogie_rail::{Item, ItemStatus};

use super::summary::{answer_syntax, style_of};
use super::terminal::{FAINT, GOOD, STRONG, WARNING, one_line, sanitize, table};

/// How many lines of a reason are shown. The report has all of them.
const REASON_LINES: usize = 12;

pub fn render(run: &Summary) -> String {
    if run.items.is_empty() {
        return String::new();
    }
    let needs: String =
        run.items.iter().filter_map(|each| Some(need(&run.id, each, each.needs_person()?))).collect();
    let needs = if needs.is_empty() { needs } else { format!("\n{WARNING}Needs you{WARNING:#}\n{needs}") };
    let heading = [">#", "STATUS", "FINDING", "CHANGE", ">COST", "ITEM", "BRANCH"];
    format!("{needs}\n{}", table(&heading, run.items.iter().map(row).collect()))
}

fn need(id: &str, ItemSummary { number, item, .. }: &ItemSummary, reason: &str) -> String {
    let lines = Vec::from_iter(reason.lines().filter(|line| !line.trim().is_empty()));
    let mut text = format!("  {STRONG}{number}. {}{STRONG:#}\n", one_line(&item.title, 120));
    // Nothing is cut from what a person is to approve.
    let most = if item.question.is_some() { lines.len() } else { REASON_LINES };
    text.extend(lines.iter().take(most).map(|line| format!("     {}\n", sanitize(line))));
    if lines.len() > most {
        text += &format!("     {FAINT}… `bogie show {id} --json` has the rest{FAINT:#}\n");
    }
    if item.status == ItemStatus::Parked {
        let answer =
            item.question.as_ref().map_or("TEXT".into(), |question| answer_syntax(&question.inquiry));
        text += &format!(
            "     {FAINT}bogie answer {id} --item {number} {answer}, or bogie retry {id} --item {number}{FAINT:#}\n"
        );
    }
    text
}

fn row(each: &ItemSummary) -> Vec<String> {
    let ItemSummary { number, item, usage, .. } = each;
    let finding = each.basis().map(|name| (style_of(name), name));
    let waits =
        item.reason.as_ref().filter(|_| matches!(item.status, ItemStatus::Pending | ItemStatus::Complete));
    vec![
        number.to_string(),
        status(item),
        finding.map_or("-".into(), |(style, name)| format!("{style}{name}{style:#}")),
        item.change.as_ref().map_or("-".into(), ToString::to_string),
        usage.brief(),
        one_line(&item.title, 50),
        waits.map_or_else(
            || one_line(&each.place(), 300),
            |reason| format!("{FAINT}{}{FAINT:#}", one_line(reason, 100)),
        ),
    ]
}

fn status(item: &Item) -> String {
    let style = match item.status {
        ItemStatus::Complete => GOOD,
        ItemStatus::Parked => WARNING,
        _ => FAINT,
    };
    format!("{style}{}{style:#}", item.status.name())
}

/// The line that says that `item` has come to its status.
pub fn news(item: &Item) -> String {
    let more = item.reason.as_ref().or(item.branch.as_ref()).map(|more| format!(": {}", one_line(more, 140)));
    format!("{} {}{}\n", status(item), one_line(&item.title, 80), more.unwrap_or_default())
}
