//! Two things done to text wherever it meets a model or a person: capping it, and correcting a name.

use std::borrow::Cow;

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
