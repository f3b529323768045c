//! Takes what looks like a credential out of a lesson, which will reach other runs and may be exported.

use std::sync::LazyLock;

use regex::{Captures, Regex};

const MASK: &str = "[removed]";

/// In each, the first group stays and the rest goes.
static PATTERNS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let patterns = [
        r"()-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]*-----|$)",
        r"(?-u)(\b)(?:[sr]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|hf_|npm_|pypi-|AIza|eyJ)[\w.-]{16,}",
        r"(?-u)(\b)(?:AKIA|ASIA)[A-Z0-9]{16}",
        r"(://[^ \t\n/:@]*:)[^ \t\n@$<]+@",
        r"(?i-u)(\b(?:bearer|basic) )[\w+/=.-]*\d[\w+/=.-]{8,}",
        r#"((?i-u:password|passwd|secret|token|(?:api|access|secret|private)[_-]?key)["']?(?:=|: *["']| = ["']|: )["']?)[A-Za-z0-9][^ \t\n"'`]{5,}"#,
    ];
    patterns.into_iter().filter_map(|pattern| Regex::new(pattern).ok()).collect()
});

pub(crate) fn scrub(text: &str) -> String {
    let mask = |found: &Captures<'_>| {
        let (kept, rest) = found[0].split_at(found[1].len());
        // "Unexpected token: identifier" is prose.
        match kept.ends_with(": ")
            && rest.bytes().all(|byte| byte.is_ascii_lowercase() || b".,;".contains(&byte))
        {
            true => found[0].to_owned(),
            false => format!("{kept}{MASK}{}", if kept.starts_with("://") { "@" } else { "" }),
        }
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
        let plain =
            "set TOKEN=$CI_TOKEN; Unexpected token: identifier in task-runner-configuration at 3f2a9c1d7e";
        assert_eq!(scrub(plain), plain);
    }
}
