//! Small helpers for text that meets a model or a person.

use std::borrow::Cow;

use sha2::{Digest, Sha256};

/// Keeps the head and tail of `text`, `max` bytes in all, and says how much was left out.
pub fn clip(text: &str, max: usize) -> Cow<'_, str> {
    if text.len() <= max {
        return text.into();
    }
    let head = text.floor_char_boundary(max / 2);
    let tail = text.ceil_char_boundary(text.len() - max / 2);
    format!("{}[… {} bytes cut …]{}", &text[..head], tail - head, &text[tail..]).into()
}

/// The second half of an error about an unknown name: the nearest known one, or else all of them.
pub fn suggest<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    let wrong = clip(wrong, 100).to_lowercase();
    let scored = known.iter().map(|name| (strsim::jaro_winkler(&wrong, &name.to_lowercase()), name));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, name)) if score > 0.85 => format!("did you mean `{name}`?"),
        Some(_) => format!("the choices are {}", known.join(", ")),
        None => "there are none".into(),
    }
}

/// Replaces each `{name}` in a prompt with its value. Other braces stay, and so do any in the values.
pub fn fill(template: &str, values: &[(&str, &str)]) -> String {
    let mut parts = template.split('{');
    let mut text = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let filled = values
            .iter()
            .find_map(|(name, value)| Some([value, part.strip_prefix(name)?.strip_prefix('}')?]));
        text.extend(filled.unwrap_or(["{", part]));
    }
    text
}

/// Fails if `text` lacks a `{name}` that the `default` has, and has one that looks like it. Leaving one out is allowed.
pub fn check_placeholders(text: &str, default: &str) -> Result<(), String> {
    fn names(text: &str) -> Vec<&str> {
        let is_name =
            |name: &&str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphabetic() || c == ' ');
        text.split('{').skip(1).filter_map(|part| Some(part.split_once('}')?.0)).filter(is_name).collect()
    }
    let (given, known) = (names(text), names(default));
    let missing = || known.iter().copied().filter(|name| !given.contains(name));
    for name in given.iter().filter(|name| !known.contains(name)) {
        let hint = suggest(name.trim(), missing());
        if hint.ends_with('?') {
            return Err(format!("`{{{}}}` is not filled in; {hint}", clip(name, 100)));
        }
    }
    Ok(())
}

/// Twelve hexadecimal digits that stand for `content`, the same in every process.
pub fn short_hash(content: impl AsRef<[u8]>) -> String {
    Sha256::digest(content).iter().take(6).map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_placeholder_may_be_left_out_but_not_misspelt() {
        let check = |text| super::check_placeholders(text, "Meet {conditions}.");
        for text in ["Just work.", "{conditions} and {condition}", r#"{"conditions": 1} {other}"#] {
            assert_eq!(check(text), Ok(()));
        }
        for text in ["{condition}", "{ conditions }", "{Conditions}"] {
            assert_eq!(check(text), Err(format!("`{text}` is not filled in; did you mean `conditions`?")));
        }
    }

    #[test]
    fn only_known_names_are_filled_and_only_once() {
        let values = [("a", "{b}"), ("b", "2")];
        assert_eq!(super::fill(r#"{a} {{b}} {"c": {c}} {"#, &values), r#"{b} {2} {"c": {c}} {"#);
    }
}
