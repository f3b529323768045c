//! Writes to standard output and standard error. Text from models, tools and files goes through [`plain`],
//! so that it cannot move the cursor, set the title or pose as Bogie's own lines.

use std::fmt::Display;
use std::io::{ErrorKind, IsTerminal, Write};

use anstyle::{AnsiColor, Style};
use bogie_harness::Error;

pub const FAINT: Style = Style::new().dimmed();
pub const STRONG: Style = Style::new().bold();
pub const ACCENT: Style = AnsiColor::Cyan.on_default();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();

/// `text` with each control character but line feed and tab written as an escape.
pub fn plain(text: &str) -> String {
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.replace("\r\n", "\n").chars().fold(String::new(), |mut plain, c| {
        if (c.is_control() && c != '\n' && c != '\t') || reorders(c) {
            plain.extend(c.escape_default())
        } else {
            plain.push(c)
        }
        plain
    })
}

/// `text` on one line of at most `width` characters.
pub fn one_line(text: &str, width: usize) -> String {
    let words = text.split_whitespace().take(width).collect::<Vec<_>>().join(" ");
    let line = plain(&words);
    match line.char_indices().nth(width) {
        Some(_) => line.chars().take(width - 1).chain(['…']).collect(),
        None => line,
    }
}

/// `count` and `noun`, in the plural if need be.
pub fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// Writes styled text to standard error. A run must not end because nobody is watching.
pub fn tell(text: impl Display) {
    let _ = anstream::stderr().write_all(text.to_string().as_bytes());
}

pub fn warn(text: &str) {
    tell(format_args!("{DOUBTFUL}warning:{DOUBTFUL:#} {}\n", plain(text)));
}

/// Writes styled text to standard output.
pub fn print(text: impl Display) -> Result<(), Error> {
    written(anstream::stdout().write_all(text.to_string().as_bytes()))
}

/// Writes data to standard output: exactly, unless that is a terminal.
pub fn print_data(bytes: &[u8]) -> Result<(), Error> {
    let mut stdout = std::io::stdout();
    match stdout.is_terminal() {
        true => print(plain(&String::from_utf8_lossy(bytes))),
        false => written(stdout.write_all(bytes).and_then(|()| stdout.flush())),
    }
}

pub fn print_json(value: &impl serde::Serialize) -> Result<(), Error> {
    let json = serde_json::to_string(value).map_err(|error| Error::Failed(error.to_string()))?;
    print_data((json + "\n").as_bytes())
}

/// A reader that has seen enough, such as `head`, is no failure.
/// All of standard input.
pub fn piped() -> Result<String, Error> {
    bogie_harness::decode_text(std::io::stdin())
        .map_err(|cause| Error::Refused(format!("standard input: {cause}")))
}

fn written(outcome: std::io::Result<()>) -> Result<(), Error> {
    match outcome {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Error::Failed(format!("cannot write the output: {error}")))
        }
        _ => Ok(()),
    }
}
