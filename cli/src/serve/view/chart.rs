//! Context and spend over a run. The drawings stretch to any width, so their labels are HTML.

use maud::{Markup, html};

use super::Medium;
use super::text::{dollars, number, rounded};
use crate::serve::story::{Point, Story};

/// A longer run is drawn by the highest point of each stretch.
const STRETCHES: usize = 120;

pub fn charts(story: &Story, medium: Medium) -> Markup {
    let points = &story.course.points;
    let Some(last) = points.last().filter(|last| last.tokens > 0 && points.len() > 1) else {
        return html! {};
    };
    let tokens = |count: f64| format!("{} tokens", rounded(count as u64));
    let chart = Chart { story, medium, is_agent: last.turn > 0 };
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
    story: &'a Story,
    medium: Medium,
    is_agent: bool,
}

impl Chart<'_> {
    fn draw(&self, name: &str, value: impl Fn(&Point) -> f64, words: impl Fn(f64) -> String) -> Markup {
        let points = &self.story.course.points;
        let size = points.len().div_ceil(STRETCHES);
        let highest = |(place, stretch): (usize, &[Point])| {
            let (at, point) =
                stretch.iter().enumerate().max_by(|(_, a), (_, b)| value(a).total_cmp(&value(b)))?;
            Some((if self.is_agent { point.turn } else { (place * size + at + 1) as u64 }, value(point)))
        };
        let peaks: Vec<_> = points.chunks(size).enumerate().filter_map(highest).collect();
        let (top, end) = (peaks.iter().map(|peak| peak.1).fold(0.0, f64::max), peaks.len() - 1);
        let height = |amount: f64| 100.0 - 96.0 * amount / top.max(f64::MIN_POSITIVE);
        let corners = peaks.iter().enumerate().map(|(x, peak)| format!("{x},{:.1} ", height(peak.1)));
        let (corners, latest) = (corners.collect::<String>(), points.last().map_or(0.0, &value));
        let (unit, [first, last]) = match self.is_agent {
            true => {
                ("turn", [points.first(), points.last()].map(|point| point.map_or(0, |point| point.turn)))
            }
            false => ("reply", [1, points.len() as u64]),
        };
        html! {
            figure.chart {
                figcaption { span { (name) } b { (words(latest)) } }
                svg viewBox={ "0 0 " (end) " 100" } preserveAspectRatio="none" aria-hidden="true" {
                    polygon points={ "0,100 " (corners) (end) ",100" } {}
                    polyline points=(corners) {}
                    @for (x, (turn, amount)) in peaks.iter().enumerate() {
                        a href=[self.is_agent.then(|| self.medium.turn(&self.story.address, *turn))] tabindex="-1" {
                            rect x=(x as f64 - 0.5) width="1" height="100" {
                                title { (unit) " " (number(turn)) ": " (words(*amount)) }
                            }
                        }
                    }
                }
                .axis {
                    span { (unit) " " (number(first)) }
                    @if top > latest { span { "peak " (words(top)) } }
                    span { (number(last)) }
                }
            }
        }
    }
}
