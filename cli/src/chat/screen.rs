//! The terminal: lines that go to its own scrollback for good, and below them a few rows that are redrawn.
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

const LEAST_WIDTH: usize = 10;

/// Dropping it gives the terminal back as it was.
pub struct Screen {
    has_colour: bool,
    drawn: Option<Vec<String>>,
}

/// Columns and rows.
pub fn size() -> (usize, usize) {
    let (columns, rows) = terminal::size().ok().filter(|size| size.0 > 0 && size.1 > 0).unwrap_or((80, 24));
    (usize::from(columns).max(LEAST_WIDTH), rows.into())
}

/// Styled `text` in rows of `width`, the first of which begins with `first` and the others with `rest`.
pub fn wrapped(text: &str, width: usize, first: &str, rest: &str) -> Vec<String> {
    let options = Options::new(width.max(LEAST_WIDTH + textwrap::core::display_width(rest)))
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
        // One row for each, even if the terminal thinks a character wider than we do.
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

    /// Without colour, bold and the caret are still shown.
    fn styled(&self, text: &str) -> String {
        match self.has_colour {
            true => text.into(),
            false => lazy_regex::regex_replace_all!(r"\x1b\[[349][0-9]m", text, "").into(),
        }
    }

    /// Has the next frame drawn even if it is the same.
    pub fn forget(&mut self) {
        self.drawn = None;
    }

    pub fn clear(&mut self) -> io::Result<()> {
        self.forget();
        execute!(io::stdout(), Clear(ClearType::All), MoveTo(0, 0))
    }

    /// Stops the process, as Ctrl-Z does elsewhere, and returns when it goes on.
    pub fn suspend(&mut self) -> io::Result<()> {
        leave();
        self.forget();
        // Sent to this thread, which must not go on before the process has stopped.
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
    // With this, the terminals that can do so tell Shift-Enter from Enter.
    let keys = PushKeyboardEnhancementFlags(KeyboardEnhancementFlags::DISAMBIGUATE_ESCAPE_CODES);
    execute!(io::stdout(), Hide, EnableBracketedPaste, keys)
}

/// The terminal may be gone, and then there is nothing to restore.
fn leave() {
    let erase = (Print("\r "), Clear(ClearType::FromCursorDown), Print("\r"));
    let _ = execute!(
        io::stdout(),
        erase.0,
        erase.1,
        erase.2,
        PopKeyboardEnhancementFlags,
        DisableBracketedPaste,
        Show
    );
    let _ = terminal::disable_raw_mode();
}
