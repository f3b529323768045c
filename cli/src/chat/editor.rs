//! The editor for the message that the user is typing.

use anstyle::Style;
use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui_textarea::{Input, Key, TextArea};
use unicode_width::UnicodeWidthChar;

use crate::render::terminal::{ACCENT, FAINT, counted, sanitize};

const CARET: Style = Style::new().invert();
const MAX_ROWS: usize = 10;
/// A paste with more lines or bytes than these is shown as a token that stands for it.
const PASTE_LINES: usize = MAX_ROWS;
const PASTE_BYTES: usize = 2000;

/// The caret's line, up to the caret.
pub struct LinePrefix {
    pub text: String,
    pub is_first_line: bool,
}

#[derive(Default)]
pub struct MessageEditor {
    area: TextArea<'static>,
    /// Each paste's token, and the text that the token stands for.
    pastes: Vec<(String, String)>,
}

impl MessageEditor {
    pub fn is_empty(&self) -> bool {
        self.area.is_empty()
    }

    pub fn text(&self) -> String {
        let typed = self.area.lines().join("\n");
        lazy_regex::regex_replace_all!(r"\[paste \d+: \d+ lines?\]", &typed, |token: &str| {
            self.pastes.iter().find(|(known, _)| known == token).map_or(token, |(_, text)| text).to_owned()
        })
        .into()
    }

    pub fn set(&mut self, text: &str) {
        *self = Self::default();
        self.paste(text);
    }

    pub fn paste(&mut self, text: &str) {
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let lines = text.lines().count();
        if lines <= PASTE_LINES && text.len() <= PASTE_BYTES && sanitize(&text) == text {
            self.area.insert_str(text);
        } else {
            let token = format!("[paste {}: {}]", self.pastes.len() + 1, counted(lines, "line"));
            self.area.insert_str(&token);
            self.pastes.push((token, text));
        }
    }

    pub fn is_on_first_line(&self) -> bool {
        self.area.cursor().0 == 0
    }

    pub fn is_on_last_line(&self) -> bool {
        self.area.cursor().0 + 1 == self.area.lines().len()
    }

    pub fn before_caret(&self) -> LinePrefix {
        let caret = self.area.cursor();
        let text = self.area.lines()[caret.0].chars().take(caret.1).collect();
        LinePrefix { text, is_first_line: self.is_on_first_line() }
    }

    /// Replaces the `count` characters before the caret with `text`.
    pub fn replace(&mut self, count: usize, text: &str) {
        for _ in 0..count {
            self.area.delete_char();
        }
        self.paste(text);
    }

    pub fn press(&mut self, KeyEvent { code, modifiers, .. }: KeyEvent) {
        let ctrl = modifiers.contains(KeyModifiers::CONTROL);
        let alt = modifiers.contains(KeyModifiers::ALT);
        // `TextArea` binds deleting to the start of the line to Ctrl-J and undo to Ctrl-U, so map the usual
        // keys onto those.
        let key = match code {
            KeyCode::Char('u') if ctrl => Key::Char('j'),
            KeyCode::Char('_' | '7') if ctrl => Key::Char('u'),
            KeyCode::Char('j') if ctrl => return self.area.insert_newline(),
            KeyCode::Char(c) => Key::Char(c),
            KeyCode::Enter => Key::Enter,
            KeyCode::Backspace => Key::Backspace,
            KeyCode::Delete => Key::Delete,
            KeyCode::Left if alt => return self.area.move_cursor(ratatui_textarea::CursorMove::WordBack),
            KeyCode::Right if alt => return self.area.move_cursor(ratatui_textarea::CursorMove::WordForward),
            KeyCode::Left => Key::Left,
            KeyCode::Right => Key::Right,
            KeyCode::Up => Key::Up,
            KeyCode::Down => Key::Down,
            KeyCode::Home => Key::Home,
            KeyCode::End => Key::End,
            _ => return,
        };
        self.area.input(Input { key, ctrl, alt, shift: false });
    }

    /// Draws the rows around the caret, or `hint` if there is no text.
    pub fn rows(&self, width: usize, hint: &str) -> Vec<String> {
        let caret = self.area.cursor();
        let mut rows = Vec::new();
        let mut caret_row = 0;
        for (row, line) in self.area.lines().iter().enumerate() {
            let mut text = String::new();
            let mut used = 0;
            for (column, c) in line.chars().chain((row == caret.0).then_some(' ')).enumerate() {
                let shown = if c == '\t' { "    ".into() } else { sanitize(c.encode_utf8(&mut [0; 4])) };
                let columns: usize = shown.chars().filter_map(UnicodeWidthChar::width).sum();
                let word = || {
                    line.chars()
                        .skip(column)
                        .take_while(|c| *c != ' ')
                        .take(width)
                        .filter_map(UnicodeWidthChar::width)
                        .sum::<usize>()
                };
                // A word that fits on a row of its own moves there whole.
                let needed = text.ends_with(' ').then(word).filter(|word| *word < width - 2);
                if used + columns.max(needed.unwrap_or(0)) > width - 2 {
                    rows.push(std::mem::take(&mut text));
                    used = 0;
                }
                let style = if (row, column) == (caret.0, caret.1) { CARET } else { Style::new() };
                if style == CARET {
                    caret_row = rows.len();
                }
                text += &format!("{style}{shown}{style:#}");
                used += columns;
            }
            rows.push(text);
        }
        if self.is_empty() {
            rows[0] += &format!("{FAINT}{hint:.0$}{FAINT:#}", width - 3);
        }
        let rows = rows.iter().enumerate().skip((caret_row + 1).saturating_sub(MAX_ROWS)).take(MAX_ROWS);
        rows.map(|(at, row)| format!("{ACCENT}{}{ACCENT:#} {row}", if at == 0 { '>' } else { ' ' })).collect()
    }
}
