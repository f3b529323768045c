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
        r"(?i-u)(\b(?:authorization: *)?(?:bearer|basic) )[\w+/=.-]{16,}",
        r#"((?i-u:(?:password|passwd|secret|token|[_-]pass|[_-]pwd|(?:api|access|private)[_-]?key)(?:_key)?(?:_base)?)["']?(?: ?= ?|: *)["']?)[A-Za-z0-9][^ \t\n"'`]{5,}"#,
        r#"(--(?:password|token|secret|api-key) ["']?)[A-Za-z0-9][^ \t\n"'`]{5,}"#,
    ];
    patterns.into_iter().filter_map(|pattern| Regex::new(pattern).ok()).collect()
});

/// One word of a name or a path, such as `tests`, `OAuth2` or `authMiddleware`. Random text seldom has this form.
static WORD: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"^(?:[A-Z]{0,6}[a-z]{0,20}(?:[A-Z][a-z]{2,20})*(?:ID)?[0-9]{0,3})$").ok());

/// The words that follow the name of a flag in a sentence about that flag.
const AFTER_A_FLAG: [&str; 8] =
    ["option", "options", "argument", "parameter", "instead", "before", "because", "without"];

/// How many words `text` has, if it is nothing but words and the punctuation between them.
fn count_words(text: &str) -> Option<usize> {
    let words = Vec::from_iter(text.split(['/', '-', '_', '.']).filter(|word| !word.is_empty()));
    let pattern = WORD.as_ref()?;
    words.iter().all(|word| pattern.is_match(word)).then_some(words.len())
}

/// Whether `rest`, which follows `kept` as a credential would, is ordinary text all the same.
fn is_ordinary(kept: &str, rest: &str) -> bool {
    match &*kept.to_lowercase() {
        // "basic authentication/authorization"
        "basic " | "bearer " => count_words(rest).is_some(),
        // "sk-learn-compatible-estimators"
        "" => !rest.starts_with('-') && count_words(rest).is_some_and(|count| count > 2),
        // "the --password option"
        flag if flag.starts_with("--") && AFTER_A_FLAG.contains(&rest.trim_end_matches(['.', ',', ';'])) => {
            true
        }
        // "max_token=100000"
        name if name.contains("token") && rest.len() < 10 && rest.parse::<u64>().is_ok() => true,
        // "Unexpected token: identifier"
        name => {
            name.ends_with(": ")
                && rest.bytes().all(|byte| byte.is_ascii_lowercase() || b".,;".contains(&byte))
        }
    }
}

pub(crate) fn scrub(text: &str) -> String {
    let mask = |found: &Captures<'_>| {
        let (kept, rest) = found[0].split_at(found[1].len());
        if is_ordinary(kept, rest) {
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
            ("send basic dXNlcjpwYXNzd29yZA== first".into(), "send basic [removed] first"),
            (format!("a bearer {filler}"), "a bearer [removed]"),
            ("Authorization: Bearer correct-horse-battery".into(), "Authorization: Bearer [removed]"),
            ("a -----BEGIN RSA PRIVATE KEY-----\nabc".into(), "a [removed]"),
        ] {
            assert_eq!(scrub(&text), expected);
        }
        let plain = "set TOKEN=$CI_TOKEN; Unexpected token: identifier in task-runner-configuration at 3f2a9c1d7e npm_config_cache_directory max_token=100000 -u 1000:1000";
        assert_eq!(scrub(plain), plain);
    }

    #[test]
    fn words_that_stand_where_a_credential_could_are_kept() {
        for text in [
            "use basic authentication/authorization first",
            "Basic internationalization comes before basic tests/test_auth2.py.",
            "add bearer OAuth2/OpenID-Connect to the basic authMiddlewareChain",
            "keep sk-learn-compatible-estimators and the pypi-publish-workflow-action",
            "pass the --password option, or --token instead.",
        ] {
            assert_eq!(scrub(text), text);
        }
    }
}
