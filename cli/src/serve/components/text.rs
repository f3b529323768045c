//! Formats text, numbers and times for display.

use bogie_rail::{Record, Usd, clip};
use maud::{Markup, html};

pub use crate::render::terminal::{folder, one_line as line, sanitize};

const BLOCK_BYTES: usize = 48 * 1024;

/// `text` with its control characters made visible, and its middle cut if it is very long.
pub fn clipped(text: &str) -> String {
    sanitize(&clip(text, BLOCK_BYTES))
}

/// Draws `text` preformatted, so that its line breaks stay.
pub fn block(text: &str) -> Markup {
    html! { pre { (clipped(text.trim_end())) } }
}

/// Formats a count with commas between the thousands.
pub fn number(count: impl ToString) -> String {
    let digits = count.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

pub fn counted(count: impl ToString, noun: &str) -> String {
    crate::render::terminal::counted(number(count), noun)
}

/// Abbreviates a count to three digits, such as 12.3k.
pub fn rounded(count: u64) -> String {
    let units = [(999_500_000, 1e9, "B"), (999_500, 1e6, "M"), (1000, 1e3, "k")];
    units.iter().find(|(least, ..)| count >= *least).map_or(count.to_string(), |(_, size, unit)| {
        let amount = count as f64 / size;
        format!("{amount:.*}{unit}", usize::from(amount < 99.95)).replace(".0", "")
    })
}

pub fn dollars(cost: Option<impl Into<f64>>) -> String {
    cost.and_then(|cost| Usd::try_from(cost.into()).ok()).map_or("–".into(), |cost| cost.to_string())
}

pub fn duration(millis: u64) -> String {
    let seconds = millis / 1000;
    match seconds {
        0 => format!("{millis} ms"),
        1..10 => format!("{:.1} s", millis as f64 / 1000.0),
        10..60 => format!("{seconds} s"),
        60..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        _ => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
    }
}

/// Draws a time in UTC. The dashboard's script replaces it with how long ago that was.
pub fn timestamp(at: u64) -> Markup {
    let time = humantime::format_rfc3339_seconds(Record::time(at));
    let time = time.to_string();
    html! { time datetime=(time) { (time[..16].replace('T', " ")) " UTC" } }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_rounded_to_three_digits() {
        let counts = [999, 1000, 12_345, 99_960, 999_499, 999_500, 2_050_000_000];
        assert_eq!(counts.map(rounded), ["999", "1k", "12.3k", "100k", "999k", "1M", "2B"]);
        assert_eq!([0, 999, 1000, 1_234_567].map(number), ["0", "999", "1,000", "1,234,567"]);
    }
}
