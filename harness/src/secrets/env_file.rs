//! Reads the assignments in a `.env` file.
//!
//! The dotenv crates do not fit: they expand variables, give up at a line of shell, skip comments, and do not give a
//! value as it is spelled in the file, which is what `cat` prints.

use std::fs::OpenOptions;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

const FILE_BYTES: u64 = 1 << 20;
/// A file with one of these words in its name is a pattern to copy, and holds placeholders.
const PATTERN_WORDS: &[&str] = &["example", "sample", "template", "dist"];

/// A variable, and one way to read its value.
#[derive(Debug, PartialEq)]
pub(super) struct Assignment {
    pub name: String,
    pub value: String,
}

/// Whether `path` is named like a file of secret variables.
pub(super) fn is_env_file(path: &Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    (name.ends_with(".env") || name.starts_with(".env.") || name.starts_with(".envrc") || name == ".npmrc")
        && !name.split(['.', '-', '_']).any(|word| PATTERN_WORDS.contains(&word))
}

/// The start of the text of the regular file at `path`.
pub(super) fn read(path: &Path) -> Option<String> {
    // The agent may have put a named pipe there, which must not block the process.
    let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    if !file.metadata().ok()?.is_file() {
        return None;
    }
    let mut bytes = Vec::new();
    file.take(FILE_BYTES).read_to_end(&mut bytes).ok()?;
    Some(match encoding_rs::Encoding::for_bom(&bytes) {
        Some((encoding, _)) => encoding.decode(&bytes).0.into_owned(),
        None => String::from_utf8_lossy(&bytes).into_owned(),
    })
}

/// Every assignment in `text`, also those that are commented out. A value that programs read otherwise than it is
/// spelled is given both ways.
pub(super) fn parse(text: &str) -> Vec<Assignment> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut assignments = Vec::new();
    let mut rest = text.as_str();
    while !rest.is_empty() {
        let line = rest.split('\n').next().unwrap_or_default();
        let mut used = line.len();
        if let Some((name, start)) = name_and_start(line) {
            // A quote that a comment opens does not reach into the next line.
            let source = if line.trim_start().starts_with('#') { &line[start..] } else { &rest[start..] };
            let readings = match quoted(source) {
                Some(spelled) => {
                    used = used.max(start + spelled.len() + 2);
                    [spelled.to_owned(), unescape(spelled)]
                }
                None => unquoted(&line[start..]).map(Into::into),
            };
            assignments.extend(readings.map(|value| Assignment { name: name.into(), value }));
        }
        rest = rest[used..].split_once('\n').map_or("", |(_, next)| next);
    }
    assignments.dedup();
    assignments
}

/// The name that `line` assigns to, and where the value starts.
fn name_and_start(line: &str) -> Option<(&str, usize)> {
    let is_name = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    // npm puts a registry's address before the name, as in `//host/:_authToken=…`.
    if let Some((before, after)) = line.split_once('=').filter(|_| line.starts_with("//")) {
        let name = before.rsplit(':').next()?.trim();
        return name.chars().all(is_name).then(|| (name, line.len() - after.trim_start().len()));
    }
    let (before, after) = line.split_once(['=', ':'])?;
    let words = before.trim_start_matches(|c: char| c == '#' || c == '\u{feff}' || c.is_whitespace());
    let name = match words.split_whitespace().collect::<Vec<_>>()[..] {
        [name] | ["export" | "set" | "SET" | "readonly", name] | ["declare", "-x", name] => name,
        _ => return None,
    };
    let is_assignment = line[before.len()..].starts_with('=') || after.starts_with(' ');
    (is_assignment && name.chars().all(is_name)).then(|| (name, line.len() - after.trim_start().len()))
}

/// What lies between the quote that `source` starts with and the one that closes it.
fn quoted(source: &str) -> Option<&str> {
    let quote = source.chars().next().filter(|c| "\"'`".contains(*c))?;
    let inner = &source[1..];
    let mut is_escaped = false;
    let end = inner.find(|c| {
        let closes = c == quote && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        closes
    })?;
    // If more than a comment follows, the quote was left open, and this one belongs to a later value.
    let after = inner[end + 1..].split('\n').next().unwrap_or_default().trim();
    (after.is_empty() || after.starts_with(['#', ';', ','])).then(|| &inner[..end])
}

/// A value without its comment. Libraries differ on whether a `#` needs a space before it to start one.
fn unquoted(source: &str) -> [&str; 2] {
    let comment = source.match_indices('#').find(|(at, _)| source[..*at].ends_with(char::is_whitespace));
    let value = source[..comment.map_or(source.len(), |(at, _)| at)].trim().trim_matches(['"', '\'']);
    [value, value.split('#').next().unwrap_or_default()]
}

fn unescape(spelled: &str) -> String {
    let mut value = String::new();
    let mut characters = spelled.chars();
    while let Some(character) = characters.next() {
        if character != '\\' {
            value.push(character);
            continue;
        }
        match characters.next() {
            Some('n' | 'r') => value.push('\n'),
            Some('t') => value.push('\t'),
            Some(escaped @ ('\\' | '"' | '\'' | '`' | '$')) => value.push(escaped),
            other => value.extend(Some('\\').into_iter().chain(other)),
        }
    }
    value
}

/// The text of each env file that `patch` changes, old and new lines together.
pub(super) fn texts_in_patch(patch: &str) -> impl Iterator<Item = String> {
    patch.split("\ndiff --git ").filter_map(|section| {
        let (header, body) = section.split_once('\n')?;
        let lines = body.lines().filter_map(|line| line.strip_prefix(['+', '-', ' ']));
        is_env_file(header.trim_end_matches('"').as_ref()).then(|| lines.collect::<Vec<_>>().join("\n"))
    })
}
