//! The few formulas that reports rest on.

/// The normal distribution's 97.5th percentile.
const Z: f64 = 1.959_963_984_540_054;

/// Wilson's 95% interval for a rate over `n` instances.
pub(super) fn interval(rate: f64, n: usize) -> [f64; 2] {
    let pull = Z * Z / n as f64;
    let spread = (pull * rate * (1.0 - rate) + pull * pull / 4.0).sqrt();
    [-spread, spread].map(|side| ((rate + pull / 2.0 + side) / (1.0 + pull)).clamp(0.0, 1.0))
}

/// The chance that `k` attempts, drawn from `tried` of which `resolved` succeeded, hold a success.
pub(super) fn pass_at(k: usize, tried: usize, resolved: usize) -> f64 {
    1.0 - (0..k)
        .map(|drawn| (tried - resolved).saturating_sub(drawn) as f64 / (tried - drawn) as f64)
        .product::<f64>()
}

/// The two-sided p-value of the exact sign test. With one attempt an instance, it is McNemar's.
pub(super) fn sign_test(wins: usize, losses: usize) -> f64 {
    let n = (wins + losses) as f64;
    // Computed in logarithms, because 2 to the power of a large suite's size overflows.
    let terms = (0..=wins.min(losses)).scan(-n * 2f64.ln(), |log, i| {
        let term = log.exp();
        *log += ((n - i as f64) / (i as f64 + 1.0)).ln();
        Some(term)
    });
    (2.0 * terms.sum::<f64>()).min(1.0)
}

/// Holm's correction of one p-value among `all`.
pub(super) fn holm(p: f64, all: &[f64]) -> f64 {
    let scaled = |p: &f64| p * all.iter().filter(|other| *other >= p).count() as f64;
    all.iter().filter(|other| **other <= p).map(scaled).fold(0.0, f64::max).min(1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected values are SciPy's.
    #[test]
    fn known_values() {
        let [low, high] = interval(0.7, 10);
        let all = [0.01, 0.04, 0.03];
        let pairs = [
            (low, 0.396_778_147_461_145_4),
            (high, 0.892_208_732_593_699),
            (sign_test(9, 1), 0.021_484_375),
            (sign_test(0, 0), 1.0),
            (sign_test(1100, 1000), 0.030_720_707_864_242_3),
            (pass_at(2, 5, 1), 0.4),
            (holm(0.01, &all), 0.03),
            (holm(0.04, &all), 0.06),
        ];
        for (ours, expected) in pairs {
            assert!((ours - expected).abs() < 1e-9, "{ours} is not {expected}");
        }
    }
}
