//! Files that users type: reading them, and saying what is wrong with one.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use bogie_rail::{clip, suggest};

use crate::error::{Error, Result};

const MOST_BYTES: u64 = 8 << 20;

/// The text of a file that a user wrote, with no byte order mark and with `\n` between lines.
pub fn read_text(path: &Path) -> Result<String> {
    File::open(path).map_err(|error| error.to_string()).and_then(decode_text).map_err(Error::in_file(path))
}

/// Like [`read_text`], for any source. The error is the cause alone.
pub fn decode_text(source: impl Read) -> Result<String, String> {
    let mut bytes = Vec::new();
    source.take(MOST_BYTES + 1).read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    if bytes.len() as u64 > MOST_BYTES {
        return Err(format!("it is larger than {} MiB", MOST_BYTES >> 20));
    }
    let text = String::from_utf8(bytes).map_err(|_| "it is not UTF-8; save it as UTF-8")?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// What `text`, which was read from `path`, says in TOML.
pub fn parse_toml<T: serde::de::DeserializeOwned>(path: &Path, text: &str) -> Result<T> {
    toml::from_str(text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        complaint(path, before.matches('\n').count() + 1, error.message())
    })
}

/// Words a parser's complaint about `line` of `path`, with a suggestion for a key that it does not know.
pub(super) fn complaint(path: &Path, line: usize, message: &str) -> Error {
    let message = match message.split_once("unknown field `").and_then(|(_, rest)| rest.split_once('`')) {
        Some((key, expected)) => {
            let names = expected.lines().next().unwrap_or_default().split([' ', ',', '`']);
            let known = names.filter(|word| !["", "expected", "one", "of", "or"].contains(word));
            format!("unknown key `{}`; {}", clip(key, 100), suggest(key, known))
        }
        None => clip(message.trim(), 400).into(),
    };
    Error::refused(format!("{}:{line}: {message}", path.display()))
}
