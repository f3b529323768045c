//! Takes what looks like a credential out of a lesson, which will reach other runs and may be exported.

use std::sync::LazyLock;

use regex::{Captures, Regex};

const MASK: &str = "[removed]";

/// The patterns of credentials. In each, the first group is kept and the rest of the match is masked.
static PATTERNS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let patterns = [
        r"()-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]*-----|$)",
        r"(?-u)(\b)(?:[sr]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|pypi-|AIza|eyJ)[\w.-]{16,}",
        r"(?-u)(\b)(?:(?:AKIA|ASIA)[A-Z0-9]{16}|(?:hf|npm)_[A-Za-z0-9]{24,})",
        r"(://[^ \t\n/:@]*:)[^ \t\n@$<]+@",
        r"(://)[A-Za-z0-9_-]{16,}@",
        r"((?:-u|--user)[ =][^ \t\n:]+:)[A-Za-z][^ \t\n]{3,}",
        r"(?i-u)(\b(?:bearer|basic) )[\w+/=.-]{16,}",
        r#"((?i-u:(?:password|passwd|secret|token|[_-]pass|[_-]pwd|(?:api|access|private)[_-]?key)(?:_key)?(?:_base)?)["']?(?: ?= ?|: *)["']?)[A-Za-z0-9][^ \t\n"'`]{5,}"#,
        r#"(--(?:password|token|secret|api-key) ["']?)[A-Za-z0-9][^ \t\n"'`]{5,}"#,
    ];
    patterns.into_iter().filter_map(|pattern| Regex::new(pattern).ok()).collect()
});

pub(crate) fn scrub(text: &str) -> String {
    let mask = |found: &Captures<'_>| {
        let (kept, rest) = found[0].split_at(found[1].len());
        // "Unexpected token: identifier" is prose, and "max_token=100000" a size.
        let is_prose = kept.ends_with(": ")
            && rest.bytes().all(|byte| byte.is_ascii_lowercase() || b".,;".contains(&byte));
        let is_size = kept.to_lowercase().contains("token") && rest.len() < 10 && rest.parse::<u64>().is_ok();
        if is_prose || is_size {
            return found[0].to_owned();
        }
        let suffix = if kept.starts_with("://") { "@" } else { "" };
        format!("{kept}{MASK}{suffix}")
    };
    PATTERNS.iter().fold(text.into(), |text, pattern| pattern.replace_all(&text, mask).into())
}

#[cfg(test)]
mod tests {
    use super::scrub;

    #[test]
    fn credentials_go_and_their_names_stay() {
        let filler = "a1B2c3D4e5F6g7H8i9";
        for (text, expected) in [
            (format!("use sk-{filler}."), "use [removed]"),
            (format!("ghp_{filler} or AKIA{}", "A1".repeat(8)), "[removed] or [removed]"),
            (
                "--password hunter22 -u me:hunter22 DB_PASS = hunter22".into(),
                "--password [removed] -u me:[removed] DB_PASS = [removed]",
            ),
            (
                format!("SECRET_KEY_BASE={filler} https://{filler}@example.com"),
                "SECRET_KEY_BASE=[removed] https://[removed]@example.com",
            ),
            ("postgres://app:hunter2@db/x".into(), "postgres://app:[removed]@db/x"),
            (format!("-H 'Authorization: Bearer {filler}'"), "-H 'Authorization: Bearer [removed]'"),
            (
                "DB_PASSWORD=hunter2 make, \"api_key\": \"abcdefgh\"".into(),
                "DB_PASSWORD=[removed] make, \"api_key\": \"[removed]\"",
            ),
            ("a -----BEGIN RSA PRIVATE KEY-----\nabc".into(), "a [removed]"),
        ] {
            assert_eq!(scrub(&text), expected);
        }
        let plain = "set TOKEN=$CI_TOKEN; Unexpected token: identifier in task-runner-configuration at 3f2a9c1d7e npm_config_cache_directory max_token=100000 -u 1000:1000";
        assert_eq!(scrub(plain), plain);
    }
}
