//! Draws the chat on the terminal: permanent lines, which go to its scrollback, and below them a few rows
//! that are redrawn.
//!
//! The cursor is hidden and rests on the first of those rows. However a terminal reflows its text when it is
//! resized, the cursor stays with that row, so erasing from there down is always right.

use std::io::{self, Write};

use bogie_harness::Error;
use crossterm::cursor::{Hide, MoveTo, MoveUp, Show};
use crossterm::event::{
    DisableBracketedPaste, EnableBracketedPaste, KeyboardEnhancementFlags, PopKeyboardEnhancementFlags,
    PushKeyboardEnhancementFlags,
};
use crossterm::style::Print;
use crossterm::terminal::{
    self, BeginSynchronizedUpdate, Clear, ClearType, DisableLineWrap, EnableLineWrap, EndSynchronizedUpdate,
};
use crossterm::{execute, queue};
use textwrap::{Options, WordSeparator, WordSplitter, WrapAlgorithm};

const MIN_WIDTH: usize = 10;

/// The terminal in raw mode. Dropping this restores the terminal.
pub struct Screen {
    has_colour: bool,
    drawn: Option<Vec<String>>,
}

/// Returns the terminal's columns and rows.
pub fn size() -> (usize, usize) {
    let (columns, rows) = terminal::size().ok().filter(|size| size.0 > 0 && size.1 > 0).unwrap_or((80, 24));
    (usize::from(columns).max(MIN_WIDTH), rows.into())
}

/// Wraps styled `text` to `width`. The first row begins with `first`, and the others with `rest`.
pub fn wrapped(text: &str, width: usize, first: &str, rest: &str) -> Vec<String> {
    let options = Options::new(width.max(MIN_WIDTH + textwrap::core::display_width(rest)))
        .initial_indent(first)
        .subsequent_indent(rest)
        .word_separator(WordSeparator::AsciiSpace)
        .word_splitter(WordSplitter::NoHyphenation)
        .wrap_algorithm(WrapAlgorithm::FirstFit);
    textwrap::wrap(&text.replace('\t', "    "), options).into_iter().map(Into::into).collect()
}

impl Screen {
    pub fn take() -> Result<Self, Error> {
        let has_colour = anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never;
        let screen = Self { has_colour, drawn: None };
        enter().map_err(|error| Error::Failed(format!("cannot use the terminal: {error}")))?;
        Ok(screen)
    }

    /// Adds `lines` to the scrollback and shows as many of the last of `rows` as fit below them.
    pub fn draw(&mut self, lines: &[String], mut rows: Vec<String>) -> io::Result<()> {
        rows.drain(..rows.len().saturating_sub(size().1.saturating_sub(1).max(1)));
        if lines.is_empty() && self.drawn.as_ref() == Some(&rows) {
            return Ok(());
        }
        let mut frame = Vec::new();
        // Erasing the whole screen from its first cell makes some terminals save it to the scrollback.
        queue!(frame, BeginSynchronizedUpdate, Print("\r "), Clear(ClearType::FromCursorDown), Print("\r"))?;
        for line in lines {
            queue!(frame, Print(self.styled(line)), Print("\x1b[0m\r\n"))?;
        }
        // Turn wrapping off, so that each row takes one line even if the terminal draws a character wider
        // than expected.
        queue!(
            frame,
            DisableLineWrap,
            Print(self.styled(&rows.join("\r\n"))),
            Print("\x1b[0m\r"),
            EnableLineWrap
        )?;
        if rows.len() > 1 {
            queue!(frame, MoveUp(rows.len() as u16 - 1))?;
        }
        queue!(frame, EndSynchronizedUpdate)?;
        self.drawn = Some(rows);
        io::stdout().write_all(&frame).and_then(|()| io::stdout().flush())
    }

    /// Strips colours from `text` if they are off. Bold and the inverted caret stay.
    fn styled(&self, text: &str) -> String {
        match self.has_colour {
            true => text.into(),
            false => lazy_regex::regex_replace_all!(r"\x1b\[[349][0-9]m", text, "").into(),
        }
    }

    /// Forces the next frame to be drawn, even if it equals the last.
    pub fn invalidate(&mut self) {
        self.drawn = None;
    }

    pub fn clear(&mut self) -> io::Result<()> {
        self.invalidate();
        execute!(io::stdout(), Clear(ClearType::All), MoveTo(0, 0))
    }

    /// Suspends the process, as Ctrl-Z does outside raw mode, and returns when the process is continued.
    pub fn suspend(&mut self) -> io::Result<()> {
        leave();
        self.invalidate();
        // `raise` signals this thread, so it cannot reach `enter` before the process has stopped.
        nix::sys::signal::raise(nix::sys::signal::SIGTSTP)?;
        enter()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        leave();
    }
}

fn enter() -> io::Result<()> {
    terminal::enable_raw_mode()?;
    // This flag makes the terminals that support it distinguish Shift-Enter from Enter.
    let keys = PushKeyboardEnhancementFlags(KeyboardEnhancementFlags::DISAMBIGUATE_ESCAPE_CODES);
    execute!(io::stdout(), Hide, EnableBracketedPaste, keys)
}

/// Restores the terminal. Errors are only logged: if the terminal is gone, there is nothing to restore.
fn leave() {
    let erase = (Print("\r "), Clear(ClearType::FromCursorDown), Print("\r"));
    let restored = execute!(
        io::stdout(),
        erase.0,
        erase.1,
        erase.2,
        PopKeyboardEnhancementFlags,
        DisableBracketedPaste,
        Show
    );
    if let Err(error) = restored.and(terminal::disable_raw_mode()) {
        tracing::debug!(%error, "cannot restore the terminal");
    }
}
