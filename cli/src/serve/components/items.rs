//! Draws the items of a backlog.

use bogie_harness::ItemSummary;
use bogie_rail::{Finding, ItemStatus};
use maud::{Markup, html};

use super::text::{block, line};
use super::{RenderTarget, markdown, status};

/// The link to one item of the run at `address`.
pub fn link(address: &str, item: &ItemSummary) -> String {
    format!("{}?tab=items&item={}", RenderTarget::Dashboard.run(address), item.number)
}

pub fn table(address: &str, items: &[&ItemSummary], target: RenderTarget) -> Markup {
    html! {
        table.list.items {
            thead {
                tr {
                    th { "Status" } th { "Item" } th.minor { "Finding" } th.minor { "Change" }
                    th.amount { "Cost" } th.minor { "Branch" }
                }
            }
            tbody {
                @for each in items {
                    @let (item, title) = (&each.item, format!("{}. {}", each.number, line(&each.item.title, 200)));
                    tr id={ "item-" (each.number) } {
                        td { (status(item.status.name())) }
                        th.name scope="row" {
                            @if target == RenderTarget::Dashboard { a data-row href=(link(address, each)) { (title) } } @else { (title) }
                            @if let Some(why) = each.needs_person().or(item.reason.as_deref()) {
                                p.faint.small.why { (line(why, 300)) }
                            }
                        }
                        td.minor {
                            @if let Some(finding) = each.finding { (status(finding.name())) }
                            @else { span.faint { (each.basis().unwrap_or_default()) } }
                        }
                        td.minor.faint { @if let Some(change) = &item.change { (change) } }
                        td.amount { (each.usage.brief()) }
                        td.minor.faint title=[item.branch.as_deref().map(|branch| line(branch, 300))] {
                            (line(item.branch.as_deref().unwrap_or_default(), 28))
                        }
                    }
                }
            }
        }
    }
}

/// Draws what one item's agent said, what its checks found, and where its work is.
pub fn details(each: &ItemSummary) -> Markup {
    let item = &each.item;
    html! {
        .title { h2 { (each.number) ". " (line(&item.title, 300)) } (status(item.status.name())) }
        @if let Some(reason) = item.reason.as_deref().filter(|_| item.status != ItemStatus::Parked) { p.faint { (line(reason, 400)) } }
        @if let Some(summary) = item.summary.as_deref().filter(|_| item.status != ItemStatus::Parked) { (markdown(summary)) }
        @for proof in &item.proofs {
            p {
                (status(proof.outcome())) " " (proof.kind()) " " code { (line(&proof.subject, 200)) }
                @if !proof.reason.is_empty() && proof.finding != Some(Finding::Failing) { span.faint { ": " (line(&proof.reason, 400)) } }
            }
        }
        @if let Some(warning) = &item.warning { .warning { (block(warning)) } }
        dl.facts {
            dt { "Spent" } dd { (each.usage) }
            @if let Some(branch) = &item.branch { dt { "Branch" } dd { (line(branch, 300)) } }
            @if let Some(commit) = &item.commit { dt { "Commit" } dd { code { (line(commit, 40)) } } }
            @if let Some(address) = &item.pull_request {
                dt { "Pull request" }
                dd {
                    @if address.starts_with("https://") { a href=(address) rel="noreferrer" { (line(address, 200)) } }
                    @else { (line(address, 200)) }
                }
            }
        }
    }
}
