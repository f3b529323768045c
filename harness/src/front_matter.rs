//! The YAML at the top of a Markdown file, read as leniently as other agents read it.

use std::path::Path;

use lazy_regex::{regex_find, regex_is_match};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::Result;
use crate::text::{one_line, parse_error};

/// The keys whose values are prose, in which `[`, `{` and `#12` are not meant as YAML.
const PROSE_KEYS: [&str; 8] =
    ["description", "argument-hint", "when_to_use", "title", "prompt", "chat_prompt", "goal", "after"];

/// The front matter of a Markdown file, if it has any, and the rest of its text.
pub(crate) fn front_matter<T: Default + DeserializeOwned>(path: &Path, text: &str) -> Result<(T, String)> {
    let is_fence = |line: &&str| line.trim() == "---";
    let above = lines_above(text);
    let lines: Vec<&str> = text.lines().skip(above).collect();
    let (yaml, body) = match lines.split_first().filter(|(first, _)| is_fence(first)) {
        None => (&[][..], &lines[..]),
        Some((_, rest)) => {
            let unclosed = || parse_error(path, above + 1, "the front matter has no closing `---`");
            let end = rest.iter().position(is_fence).ok_or_else(unclosed)?;
            (&rest[..end], &rest[end + 1..])
        }
    };
    let front = serde_saphyr::from_str::<Option<T>>(&with_prose_quoted(yaml)).map_err(|error| {
        let line = error.location().map_or(1, |location| location.line() as usize);
        let message = error.without_snippet().to_string();
        parse_error(path, above + 1 + line, message.split(" at line ").next().unwrap_or_default())
    })?;
    Ok((front.unwrap_or_default(), body.join("\n")))
}

/// How many lines come before the front matter or the text: blank lines, and comments if front matter follows them.
fn lines_above(text: &str) -> usize {
    if text.starts_with("---") {
        return 0;
    }
    let comments = regex_find!(r"\A(?:\s*(?:<!--(?s:.*?)-->|#.*|//.*))*\s*", text).unwrap_or_default();
    // Under a heading, `---` may also be a rule. Only keys in lower case and a closing fence make it front matter.
    let has_keys = regex_is_match!(
        r"\A---[ \t]*\n(?:[ \t]*(?:#.*)?\n)*[a-z][\w-]*:(?s:.*?)\n---[ \t]*(?:\n|\z)",
        &text[comments.len()..]
    );
    match has_keys {
        true => comments.matches('\n').count(),
        false => text.lines().take_while(|line| line.trim().is_empty()).count(),
    }
}

/// The lines of `yaml`, with quotes around each value that is plain text but would not be read as that. Every key
/// stays on its line, so an error names the right one.
fn with_prose_quoted(yaml: &[&str]) -> String {
    let is_valid = |text: &str| serde_saphyr::from_str::<Value>(text).is_ok();
    // YAML takes a no-break space, which comes with text from a web page, for a letter.
    let with_plain_space = |line: &&str| match key_and_value(line) {
        Some((key, value)) if line.contains(":\u{a0}") => format!("{key}: {value}"),
        _ => (*line).to_owned(),
    };
    let yaml = Vec::from_iter(yaml.iter().map(with_plain_space));
    let is_whole = is_valid(&yaml.join("\n"));
    if is_whole && !yaml.iter().any(|line| line.contains(" #")) {
        return yaml.join("\n");
    }
    let quoted = |lines: &[String]| {
        let entry = lines.join("\n");
        let Some((key, value)) = key_and_value(&entry) else { return entry };
        let is_prose = PROSE_KEYS.contains(&key);
        let would_be_cut = is_prose && regex_is_match!(r#"^ *[^\s"'|>\[{].* #\S"#, value);
        let may_be_text = is_prose || regex_is_match!(r"^ *[^\s\[{]", value);
        // A mistyped line such as `write:false` must be an error, and not the end of the description above it.
        let holds_a_key = regex_is_match!(
            r"(?i)\n\s*(write|network|rails|tools|disallowed.?tools|permissionmode|hooks|model|paths|check|after|done)\s*[:=]",
            value
        );
        if !holds_a_key && (would_be_cut || (!is_whole && may_be_text && !is_valid(&entry))) {
            return format!("{key}: {}{}", Value::from(one_line(value)), "\n".repeat(lines.len() - 1));
        }
        entry
    };
    Vec::from_iter(yaml.chunk_by(|_, next| key_and_value(next).is_none()).map(quoted)).join("\n")
}

/// The key that `entry` starts with, and what follows its colon and one space. Every run reads front matter before its
/// first request, and compiling a regular expression for this would add a millisecond.
fn key_and_value(entry: &str) -> Option<(&str, &str)> {
    let (key, rest) = entry.split_once(':')?;
    let key = key.trim_end_matches([' ', '\t']);
    let value = rest.strip_prefix(char::is_whitespace).or(rest.is_empty().then_some(rest))?;
    (!key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))).then_some((key, value))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[track_caller]
    fn check(text: &str, front: Value, body: &str) {
        assert_eq!(front_matter::<Value>("f".as_ref(), text).unwrap(), (front, body.into()));
    }

    #[test]
    fn comments_may_stand_above_it() {
        for above in ["<!-- mine -->\n", "\n<!--\nmine\n-->\n\n", "# mine\n# too\n", "// mine\n"] {
            check(&format!("{above}---\nwrite: false\n---\nBody"), json!({"write": false}), "Body");
        }
        let ruled = "# Title\n---\nNote: this is text.\n---\nMore";
        check(ruled, Value::Null, ruled);
    }

    #[test]
    fn prose_needs_no_quotes() {
        check(
            "---\nname:\u{a0}a\ntitle:\u{a0}b\u{a0}c\n---\n",
            json!({"name": "a", "title": "b\u{a0}c"}),
            "",
        );
        for (key, value) in [
            ("description", "Use when: x"),
            ("description", "Fix issue #12"),
            ("description", "\"Quoted\" at first"),
            ("description", "`code` at first"),
            ("argument-hint", "[a] [b]"),
            ("check", "grep 'a: b' log"),
        ] {
            check(&format!("---\n{key}: {value}\ntools: [a]\n---"), json!({key: value, "tools": ["a"]}), "");
        }
        check("---\ndescription: a: b\n<example>\n---", json!({"description": "a: b <example>"}), "");
        check("---\ndescription: a # remark\n---", json!({"description": "a"}), "");
    }

    #[test]
    fn a_broken_list_is_named_with_its_line() {
        let error =
            front_matter::<Value>("f".as_ref(), "<!-- -->\n---\ndescription: a: b\ntools: [a] b\n---");
        assert!(error.unwrap_err().to_string().starts_with("f:4: "));
        for typo in ["write:false", " write: false"] {
            assert!(
                front_matter::<Value>("f".as_ref(), &format!("---\ndescription: a\n{typo}\n---")).is_err()
            );
        }
    }
}
