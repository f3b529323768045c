//! What each context strategy costs, and whether a very long run stays flat. The model is scripted, so this says
//! nothing of the quality of answers. Run with `cargo bench -p bogie-cli --bench context`.
#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]
#![allow(dead_code, unused_imports, reason = "the tests' kit has more than this needs")]

#[path = "../tests/main/scenario.rs"]
mod scenario;
#[path = "../tests/main/server/mod.rs"]
mod server;

use std::ops::Range;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use scenario::Scenario;
use server::{Reply, Request, Wire, answer, bash, http};

/// As multiples of the price of an input token.
const CACHE_READ: f64 = 0.1;
const CACHE_WRITE: f64 = 1.25;
const OUTPUT: f64 = 5.0;
const SUMMARY_TOKENS: usize = 1_000;

/// A run to play. A token is four bytes.
struct Script {
    turns: usize,
    window: u64,
    result_tokens: usize,
    reply_tokens: usize,
    strategy: &'static str,
}

/// One request, as the server saw it.
struct Seen {
    is_turn: bool,
    overflows: bool,
    extends: bool,
    input: f64,
    /// A strict cache: all of the last request if this one extends it, and otherwise the system prompt and tools.
    cached: f64,
    output: f64,
    /// The time since the last request was answered.
    gap: Duration,
    resident_mb: f64,
}

impl Script {
    fn reply(&self, request: &Request, turn: usize) -> (Reply, usize) {
        let words = |tokens: usize| "and so on ".repeat(tokens * 4 / 10);
        let command = format!(
            "seq -f 'turn {turn:04} line %03g the quick brown fox jumps over' {}",
            self.result_tokens * 4 / 50
        );
        match request.purpose() {
            "summary" => (answer(&words(SUMMARY_TOKENS)), SUMMARY_TOKENS),
            _ if turn > self.turns => (answer("done"), 1),
            _ => (
                answer(&words(self.reply_tokens.saturating_sub(command.len() / 4))).and(bash(&command)),
                self.reply_tokens,
            ),
        }
    }

    fn play(self) -> Vec<Seen> {
        let (window, strategy) = (self.window.to_string(), self.strategy);
        let (report, reports) = mpsc::channel();
        let (mut turn, mut last, mut fixed, mut answered) = (0, (String::new(), 0), None, Instant::now());
        let run = Scenario::on(Wire::Messages).model_by(move |request| {
            let (gap, form, input, is_turn) =
                (answered.elapsed(), request.cached_form(), request.tokens(), request.purpose() == "turn");
            let overflows = input + request.output_cap().unwrap() > self.window;
            turn += usize::from(is_turn && !overflows);
            let (extends, (reply, output)) = (form.starts_with(&last.0), self.reply(request, turn));
            let cached = if extends { last.1 } else { fixed.unwrap() };
            (last, fixed) = ((form, input), fixed.or(Some(input)));
            let seen = Seen {
                is_turn,
                overflows,
                extends,
                input: input as f64,
                cached: cached as f64,
                output: output as f64,
                gap,
                resident_mb: 0.0,
            };
            report.send((seen, turn > self.turns)).unwrap();
            answered = Instant::now();
            if overflows {
                http(400, "prompt is too long")
            } else {
                reply.costing(input, cached, output as u64)
            }
        });
        let mut bogie = run.start(&["--context-window", &window, "--context-strategy", strategy]);
        let mut progress = bogie.stderr.take().unwrap();
        std::thread::spawn(move || std::io::copy(&mut progress, &mut std::io::sink()));
        let mut all = Vec::new();
        loop {
            let (seen, is_last) = reports.recv_timeout(Duration::from_secs(60)).unwrap();
            all.push(Seen { resident_mb: resident_mb(bogie.id()), ..seen });
            run.server.as_ref().unwrap().forget_requests();
            if is_last {
                break;
            }
        }
        assert!(bogie.wait().unwrap().success());
        all
    }
}

fn resident_mb(pid: u32) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let kb = status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB")?.parse::<f64>().ok());
    kb.unwrap_or(0.0) / 1024.0
}

fn prices() {
    println!(
        "500 turns, 1,000-token results, 150-token replies, 200,000-token window; in millions of input tokens"
    );
    println!(
        "{:<12}{:>8}{:>7}{:>10}{:>7}{:>6}{:>11}",
        "strategy", "cached", "ratio", "uncached", "ratio", "cuts", "summaries"
    );
    let mut baseline = None;
    for strategy in ["summary", "progressive", "mask", "digest"] {
        let seen =
            Script { turns: 500, window: 200_000, result_tokens: 1_000, reply_tokens: 150, strategy }.play();
        let sum = |input: fn(&Seen) -> f64| {
            seen.iter().map(|seen| input(seen) + seen.output * OUTPUT).sum::<f64>() / 1e6
        };
        let cached = sum(|seen| seen.cached * CACHE_READ + (seen.input - seen.cached) * CACHE_WRITE);
        let uncached = sum(|seen| seen.input);
        let (base_cached, base_uncached) = *baseline.get_or_insert((cached, uncached));
        let (cuts, summaries) = (count(&seen, |seen| !seen.extends), count(&seen, |seen| !seen.is_turn));
        println!(
            "{strategy:<12}{cached:>8.2}{:>7.2}{uncached:>10.2}{:>7.2}{cuts:>6}{summaries:>11}",
            cached / base_cached,
            uncached / base_uncached
        );
        assert_eq!(count(&seen, |seen| seen.overflows), 0);
    }
}

fn count(seen: &[Seen], holds: fn(&Seen) -> bool) -> usize {
    seen.iter().filter(|seen| holds(seen)).count()
}

fn endurance(result_tokens: usize, reply_tokens: usize) {
    let seen =
        Script { turns: 5_000, window: 32_000, result_tokens, reply_tokens, strategy: "progressive" }.play();
    println!(
        "\n5,000 turns, {result_tokens}-token results, {reply_tokens}-token replies, 32,000-token window"
    );
    let extending = 100.0 * count(&seen, |seen| seen.extends) as f64 / seen.len() as f64;
    println!(
        "{} requests, {} overflows, {extending:.1}% extend the one before",
        seen.len(),
        count(&seen, |seen| seen.overflows)
    );
    let turns: Vec<_> = seen.iter().filter(|seen| seen.is_turn).collect();
    let mean = |range: Range<usize>, of: fn(&Seen) -> f64| {
        turns[range.clone()].iter().map(|seen| of(seen)).sum::<f64>() / range.len() as f64
    };
    let show = |name: &str, of: fn(&Seen) -> f64| {
        let (early, late) = (mean(500..1_000, of), mean(4_500..5_000, of));
        println!(
            "{name}: {early:.1} over turns 500 to 1,000, {late:.1} over the last 500, ratio {:.2}",
            late / early
        );
    };
    show("ms a turn", |seen| seen.gap.as_secs_f64() * 1e3);
    show("resident MiB", |seen| seen.resident_mb);
}

fn main() {
    prices();
    endurance(500, 50);
    endurance(1_000, 150);
}
