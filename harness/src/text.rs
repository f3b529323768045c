//! Reads text files that users write, and words the errors in them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use bogie_rail::{clip, suggest};
use schemars::JsonSchema;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use crate::error::{Error, Result};

const MAX_BYTES: u64 = 8 << 20;

/// The text of a file that a user wrote, with no byte order mark and with `\n` between lines.
pub fn read_text(path: &Path) -> Result<String> {
    File::open(path).map_err(|error| error.to_string()).and_then(decode_text).map_err(Error::in_file(path))
}

/// Like [`read_text`], for any source. The error is the cause alone.
pub fn decode_text(source: impl Read) -> Result<String, String> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(format!("it is larger than {} MiB", MAX_BYTES >> 20));
    }
    let text = String::from_utf8(bytes).map_err(|_| "it is not UTF-8; save it as UTF-8")?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// Parses `text` as TOML. An error names `path` and the line.
pub fn parse_toml<T: serde::de::DeserializeOwned>(path: &Path, text: &str) -> Result<T> {
    toml::from_str(text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        parse_error(path, before.matches('\n').count() + 1, error.message())
    })
}

/// The YAML at the top of a Markdown file, if it has any, and the rest of its text.
pub(crate) fn front_matter<T: Default + serde::de::DeserializeOwned>(
    path: &Path,
    text: &str,
) -> Result<(T, String)> {
    let is_fence = |line: &&str| line.trim() == "---";
    let blank = text.lines().take_while(|line| line.trim().is_empty()).count();
    let lines: Vec<&str> = text.lines().skip(blank).collect();
    let (yaml, body) = match lines.split_first().filter(|(first, _)| is_fence(first)) {
        None => (&[][..], &lines[..]),
        Some((_, rest)) => {
            let unclosed = || parse_error(path, blank + 1, "the front matter has no closing `---`");
            let end = rest.iter().position(is_fence).ok_or_else(unclosed)?;
            (&rest[..end], &rest[end + 1..])
        }
    };
    let front = serde_saphyr::from_str::<Option<T>>(&yaml.join("\n")).map_err(|error| {
        let line = error.location().map_or(1, |location| location.line() as usize);
        let message = error.without_snippet().to_string();
        parse_error(path, blank + 1 + line, message.split(" at line ").next().unwrap_or_default())
    })?;
    Ok((front.unwrap_or_default(), body.join("\n")))
}

/// A parser's error about `line` of `path`.
fn parse_error(path: &Path, line: usize, message: &str) -> Error {
    Error::refused(format!("{}:{line}: {}", path.display(), with_suggestion(message)))
}

/// A message of serde's, reworded with a suggestion if it is about an unknown key.
pub(crate) fn with_suggestion(message: &str) -> String {
    match message.split_once("unknown field `").and_then(|(_, rest)| rest.split_once('`')) {
        Some((key, expected)) => {
            let names = expected.lines().next().unwrap_or_default().split([' ', ',', '`']);
            // `embedded` and `begun` are keys that only a run's own record has.
            let known =
                names.filter(|word| !["", "expected", "one", "of", "or", "embedded", "begun"].contains(word));
            format!("unknown key `{}`; {}", clip(key, 100), suggest(key, known))
        }
        None => clip(message.trim(), 400).into(),
    }
}

/// `text` with one space between its words, and none around them.
pub(crate) fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The SHA-256 of `bytes`, in hexadecimal.
pub(crate) fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A text, or a list of texts.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a text, or a list of texts")]
pub(crate) enum OneOrMany {
    One(String),
    Many(Vec<String>),
}

pub(crate) fn one_or_many<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<String>, D::Error> {
    Ok(match OneOrMany::deserialize(deserializer)? {
        OneOrMany::One(text) => vec![text],
        OneOrMany::Many(texts) => texts,
    })
}

/// A command's `output` as a terminal would leave it: without colours, and with only the last state of a line that
/// was drawn again and again.
pub(crate) fn plain_output(output: &str) -> String {
    if !output.contains(['\x1b', '\r']) {
        return output.into();
    }
    let mut plain = String::new();
    for line in anstream::adapter::strip_str(output).to_string().split_inclusive('\n') {
        let drawn = line.trim_end_matches(['\r', '\n']);
        plain += drawn.rsplit('\r').find(|state| !state.trim().is_empty()).unwrap_or_default();
        plain += ["\r\n", "\n"].into_iter().find(|ending| line.ends_with(ending)).unwrap_or_default();
    }
    plain
}
