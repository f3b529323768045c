//! Writes to standard output and standard error. Text from models, tools and files goes through [`sanitize`],
//! so that it cannot move the cursor, set the title or pose as Bogie's own lines.

use std::fmt::Display;
use std::io::{ErrorKind, IsTerminal, Write};
use std::path::Path;
use std::sync::LazyLock;

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use bogie_harness::Error;

pub const FAINT: Style = Style::new().dimmed();
pub const STRONG: Style = Style::new().bold();
pub const ACCENT: Style = AnsiColor::Cyan.on_default();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const WARNING: Style = AnsiColor::Yellow.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();

/// Escapes each control character in `text` except line feed and tab, and each character that reorders text.
pub fn sanitize(text: &str) -> String {
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut sanitized = String::new();
    for c in text.replace("\r\n", "\n").chars() {
        if (c.is_control() && c != '\n' && c != '\t') || reorders(c) {
            sanitized.extend(c.escape_default());
        } else {
            sanitized.push(c);
        }
    }
    sanitized
}

/// Sanitizes `text` and puts it on one line of at most `width` characters.
pub fn one_line(text: &str, width: usize) -> String {
    let words = text.split_whitespace().take(width).collect::<Vec<_>>().join(" ");
    let line = sanitize(&words);
    match line.char_indices().nth(width) {
        Some(_) => line.chars().take(width - 1).chain(['…']).collect(),
        None => line,
    }
}

/// Formats `count` with `noun`, which is made plural unless the count is 1.
pub fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// Formats a folder's path with `~` for the home folder, which a shared page should not reveal.
pub fn folder(path: &Path) -> String {
    let below = std::env::home_dir().filter(|home| home != "/").and_then(|home| path.strip_prefix(home).ok());
    one_line(&below.map_or(path.into(), |below| Path::new("~").join(below)).to_string_lossy(), 400)
}

/// Lines up `rows` under `heading`. A column whose heading starts with `>` is aligned to the right.
pub fn table(heading: &[&str], rows: Vec<Vec<String>>) -> String {
    let names = Vec::from_iter(heading.iter().map(|name| name.trim_start_matches('>').to_owned()));
    let width_of = |cell: &String| {
        unicode_width::UnicodeWidthStr::width(&*anstream::adapter::strip_str(cell).to_string())
    };
    let widths = Vec::from_iter(
        (0..names.len()).map(|column| rows.iter().chain([&names]).map(|row| width_of(&row[column])).max()),
    );
    let line = |row: &Vec<String>| {
        let cells = row.iter().enumerate().map(|(column, cell)| {
            let padding = " ".repeat(widths[column].unwrap_or(0) - width_of(cell));
            if heading[column].starts_with('>') { padding + cell } else { cell.clone() + &padding }
        });
        format!("{}\n", cells.collect::<Vec<_>>().join("  ").trim_end())
    };
    format!("{STRONG}{}{STRONG:#}{}", line(&names), rows.iter().map(line).collect::<String>())
}

/// Writes styled text to standard error. A failed write is ignored, so that a run goes on when nothing reads
/// its output.
pub fn eprint(text: impl Display) {
    static COLOURS: LazyLock<ColorChoice> = LazyLock::new(|| AutoStream::choice(&std::io::stderr()));
    // Taking the styles out on the way to standard error would write each piece between them by itself.
    let mut styled = AutoStream::new(Vec::new(), *COLOURS);
    let _ = write!(styled, "{text}").and_then(|()| std::io::stderr().write_all(&styled.into_inner()));
}

pub fn warn(text: &str) {
    eprint(format_args!("{WARNING}warning:{WARNING:#} {}\n", sanitize(text)));
}

/// Writes styled text to standard output.
pub fn print(text: impl Display) -> Result<(), Error> {
    check_write(anstream::stdout().write_all(text.to_string().as_bytes()))
}

/// Writes bytes to standard output unchanged, or sanitized if that is a terminal.
pub fn print_data(bytes: &[u8]) -> Result<(), Error> {
    let mut stdout = std::io::stdout();
    match stdout.is_terminal() {
        true => print(sanitize(&String::from_utf8_lossy(bytes))),
        false => check_write(stdout.write_all(bytes).and_then(|()| stdout.flush())),
    }
}

pub fn print_json(value: &impl serde::Serialize) -> Result<(), Error> {
    let json = serde_json::to_string(value).map_err(|error| Error::Failed(error.to_string()))?;
    print_data((json + "\n").as_bytes())
}

/// Reads all of standard input.
pub fn read_stdin() -> Result<String, Error> {
    bogie_harness::decode_text(std::io::stdin())
        .map_err(|cause| Error::Refused(format!("standard input: {cause}")))
}

/// Turns a failed write into an error. A closed pipe, such as `head` leaves, is not a failure.
fn check_write(outcome: std::io::Result<()>) -> Result<(), Error> {
    match outcome {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Error::Failed(format!("cannot write the output: {error}")))
        }
        _ => Ok(()),
    }
}
