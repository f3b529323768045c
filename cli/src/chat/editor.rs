//! The message that is being typed.

use anstyle::Style;
use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui_textarea::{Input, Key, TextArea};
use unicode_width::UnicodeWidthChar;

use crate::render::terminal::{ACCENT, FAINT, counted, plain};

const CARET: Style = Style::new().invert();
const MOST_ROWS: usize = 10;
/// More than this is pasted as a token that stands for it.
const PASTED: (usize, usize) = (MOST_ROWS, 2000);

#[derive(Default)]
pub struct Editor {
    area: TextArea<'static>,
    /// Each token, and the text that it stands for.
    pastes: Vec<(String, String)>,
}

impl Editor {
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
        if lines <= PASTED.0 && text.len() <= PASTED.1 && plain(&text) == text {
            self.area.insert_str(text);
        } else {
            let token = format!("[paste {}: {}]", self.pastes.len() + 1, counted(lines, "line"));
            self.area.insert_str(&token);
            self.pastes.push((token, text));
        }
    }

    /// Whether the caret is on the first line, and whether on the last.
    pub fn edges(&self) -> (bool, bool) {
        let row = self.area.cursor().0;
        (row == 0, row + 1 == self.area.lines().len())
    }

    /// The line up to the caret, and whether that is the first.
    pub fn before_caret(&self) -> (String, bool) {
        let caret = self.area.cursor();
        (self.area.lines()[caret.0].chars().take(caret.1).collect(), caret.0 == 0)
    }

    /// Puts `text` in the place of the last `count` characters before the caret.
    pub fn replace(&mut self, count: usize, text: &str) {
        (0..count).for_each(|_| _ = self.area.delete_char());
        self.paste(text);
    }

    pub fn press(&mut self, KeyEvent { code, modifiers, .. }: KeyEvent) {
        let (ctrl, alt) = (modifiers.contains(KeyModifiers::CONTROL), modifiers.contains(KeyModifiers::ALT));
        // The text area has its own letters for deleting to the start of the line, and for undoing.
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

    /// The rows around the caret, or `hint` if there is no text.
    pub fn rows(&self, width: usize, hint: &str) -> Vec<String> {
        let (caret, mut rows, mut caret_row) = (self.area.cursor(), Vec::new(), 0);
        for (row, line) in self.area.lines().iter().enumerate() {
            let (mut text, mut used) = (String::new(), 0);
            for (column, c) in line.chars().chain((row == caret.0).then_some(' ')).enumerate() {
                let shown = if c == '\t' { "    ".into() } else { plain(c.encode_utf8(&mut [0; 4])) };
                let columns: usize = shown.chars().filter_map(UnicodeWidthChar::width).sum();
                let word = || {
                    line.chars()
                        .skip(column)
                        .take_while(|c| *c != ' ')
                        .take(width)
                        .filter_map(UnicodeWidthChar::width)
                        .sum()
                };
                let needed = Some(word)
                    .filter(|_| text.ends_with(' '))
                    .map(|word| word())
                    .filter(|word| *word < width - 2);
                if used + columns.max(needed.unwrap_or(0)) > width - 2 {
                    rows.push(std::mem::take(&mut text));
                    used = 0;
                }
                let style = if (row, column) == (caret.0, caret.1) { CARET } else { Style::new() };
                caret_row = if style == CARET { rows.len() } else { caret_row };
                text += &format!("{style}{shown}{style:#}");
                used += columns;
            }
            rows.push(text);
        }
        if self.is_empty() {
            rows[0] += &format!("{FAINT}{hint:.0$}{FAINT:#}", width - 3);
        }
        let rows = rows.iter().enumerate().skip((caret_row + 1).saturating_sub(MOST_ROWS)).take(MOST_ROWS);
        rows.map(|(at, row)| format!("{ACCENT}{}{ACCENT:#} {row}", if at == 0 { '>' } else { ' ' })).collect()
    }
}
