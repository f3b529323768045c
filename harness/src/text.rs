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

/// Parses `text` as JSON, which may have comments and trailing commas. An error names `path` and the line.
pub(crate) fn parse_json<T: serde::de::DeserializeOwned>(path: &Path, text: &str) -> Result<T> {
    jsonc_parser::parse_to_serde_value(text, &Default::default())
        .map_err(|error| parse_error(path, error.line_display(), &error.kind().to_string()))
}

/// Reads a Markdown file whose text may be sent to a model. With a `root`, no link may lead out of that folder, or
/// to another kind of file.
pub(crate) fn read_markdown(path: &Path, root: Option<&Path>) -> Result<String> {
    let real = path.canonicalize().map_err(Error::in_file(path))?;
    let is_markdown = real.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("md"));
    if !real.is_file() || root.is_some_and(|root| !real.starts_with(root) || !is_markdown) {
        return Err(Error::in_file(path)("it is not a Markdown file inside the repository"));
    }
    read_text(path)
}

/// `text` as it was before a web page or a word processor had it: with plain spaces, quotes and hyphens, and without
/// invisible characters. A rule that is pasted from there must still match.
pub(crate) fn plain_characters(text: &str) -> String {
    let text = lazy_regex::regex_replace_all!(r"[\u{200b}-\u{200f}\u{2060}\u{feff}\u{ad}]", text, "");
    let plain = |c: char| match c {
        '\u{2018}' | '\u{2019}' => '\'',
        '\u{201c}' | '\u{201d}' => '"',
        '\u{2010}' | '\u{2011}' | '\u{2212}' => '-',
        c if c.is_whitespace() => ' ',
        c => c,
    };
    let text = String::from_iter(text.chars().map(plain));
    // A dash stands for the two hyphens of a long option, and for the one of a short one.
    let text = lazy_regex::regex_replace_all!(r" [\u{2013}\u{2014}](\w{3})", &text, " --$1");
    text.replace(['\u{2013}', '\u{2014}'], "-")
}

/// A parser's error about `line` of `path`.
pub(crate) fn parse_error(path: &Path, line: usize, message: &str) -> Error {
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

/// Reads a list that may also be written as its only entry.
pub(crate) fn one_or_many<'de, D: serde::Deserializer<'de>, T: From<String>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    Ok(match OneOrMany::deserialize(deserializer)? {
        OneOrMany::One(text) => vec![text.into()],
        OneOrMany::Many(texts) => texts.into_iter().map(Into::into).collect(),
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
