//! Charts of a run's context and spend. The SVG stretches to any width, so the labels are HTML.

use maud::{Markup, html};

use super::RenderTarget;
use super::text::{dollars, number, rounded};
use crate::serve::run_view::{RunView, UsagePoint};

/// A run with more replies is split into at most this many buckets, and each is drawn by its highest point.
const MAX_BUCKETS: usize = 120;

pub fn charts(view: &RunView, target: RenderTarget) -> Markup {
    let points = &view.usage_history.points;
    let Some(last) = points.last().filter(|last| last.tokens > 0 && points.len() > 1) else {
        return html! {};
    };
    let tokens = |count: f64| format!("{} tokens", rounded(count as u64));
    let chart = Chart { view, target, is_agent: last.turn > 0 };
    html! {
        (chart.draw(if chart.is_agent { "Context" } else {
            "Context of each reply"
        }, |point| point.context_tokens as f64, tokens))
        @if last.known_cost_usd > 0.0 {
            (chart.draw("Spend", |point| point.known_cost_usd, |cost| dollars(Some(cost))))
        } @else {
            (chart.draw("Spend", |point| point.tokens as f64, tokens))
        }
    }
}

struct Chart<'a> {
    view: &'a RunView,
    target: RenderTarget,
    is_agent: bool,
}

impl Chart<'_> {
    fn draw(&self, name: &str, value: impl Fn(&UsagePoint) -> f64, label: impl Fn(f64) -> String) -> Markup {
        let points = &self.view.usage_history.points;
        let size = points.len().div_ceil(MAX_BUCKETS);
        let highest = |(bucket_index, bucket): (usize, &[UsagePoint])| {
            let (at, point) =
                bucket.iter().enumerate().max_by(|(_, a), (_, b)| value(a).total_cmp(&value(b)))?;
            Some((
                if self.is_agent { point.turn } else { (bucket_index * size + at + 1) as u64 },
                value(point),
            ))
        };
        let peaks: Vec<_> = points.chunks(size).enumerate().filter_map(highest).collect();
        let top = peaks.iter().map(|peak| peak.1).fold(0.0, f64::max);
        let end = peaks.len() - 1;
        let height = |amount: f64| 100.0 - 96.0 * amount / top.max(f64::MIN_POSITIVE);
        let corners = peaks.iter().enumerate().map(|(x, peak)| format!("{x},{:.1} ", height(peak.1)));
        let corners = corners.collect::<String>();
        let latest = points.last().map_or(0.0, &value);
        let unit = if self.is_agent { "turn" } else { "reply" };
        let [first, last] = match self.is_agent {
            true => [points.first(), points.last()].map(|point| point.map_or(0, |point| point.turn)),
            false => [1, points.len() as u64],
        };
        html! {
            figure.chart {
                figcaption { span { (name) } b { (label(latest)) } }
                svg viewBox={ "0 0 " (end) " 100" } preserveAspectRatio="none" aria-hidden="true" {
                    polygon points={ "0,100 " (corners) (end) ",100" } {}
                    polyline points=(corners) {}
                    @for (x, (turn, amount)) in peaks.iter().enumerate() {
                        a href=[self.is_agent.then(|| self.target.turn(&self.view.address, *turn))] tabindex="-1" {
                            rect x=(x as f64 - 0.5) width="1" height="100" {
                                title { (unit) " " (number(turn)) ": " (label(*amount)) }
                            }
                        }
                    }
                }
                .axis {
                    span { (unit) " " (number(first)) }
                    @if top > latest { span { "peak " (label(top)) } }
                    span { (number(last)) }
                }
            }
        }
    }
}
