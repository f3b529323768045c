//! What each key does.

use crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};

use super::Chat;
use super::menu::Sources;
use super::screen::Screen;
use crate::conversation::Mode;

pub const KEYS: [(&str, &str); 8] = [
    ("Enter", "Send; while the agent works, this steers it"),
    ("Alt-Enter, Ctrl-J", "New line; so is Shift-Enter where the terminal can, or \\ before Enter"),
    ("Esc", "Interrupt"),
    ("Shift-Tab", "Next mode: auto, ask, plan"),
    ("Up, Down", "Earlier messages"),
    ("@", "Name a file; Tab completes it"),
    ("Ctrl-O", "Unfold the latest folded output, then the one before"),
    ("Ctrl-D", "Leave"),
];

impl Chat {
    pub(super) fn on_terminal(&mut self, event: Event, screen: &mut Screen) -> std::io::Result<()> {
        match event {
            Event::Key(key) if key.kind != KeyEventKind::Release => return self.on_key(key, screen),
            Event::Paste(text) => {
                self.editor.paste(&text);
                self.menu.close();
            }
            Event::Resize(..) => screen.forget(),
            _ => {}
        }
        Ok(())
    }

    fn on_key(&mut self, key: KeyEvent, screen: &mut Screen) -> std::io::Result<()> {
        let (ctrl, bare) = (key.modifiers.contains(KeyModifiers::CONTROL), key.modifiers.is_empty());
        let was_about_to_quit = std::mem::take(&mut self.is_about_to_quit);
        let (is_empty, (at_top, at_bottom)) = (self.editor.is_empty(), self.editor.edges());
        // No letter or digit answers a question by itself, since it may be the start of a message.
        match (self.ask.as_mut().filter(|_| bare && is_empty).map(|(_, chosen)| chosen), key.code) {
            (Some(chosen), KeyCode::Up | KeyCode::Down) => {
                *chosen = (*chosen + if key.code == KeyCode::Down { 1 } else { 2 }) % 3;
                return Ok(());
            }
            (Some(&mut chosen), KeyCode::Enter) => {
                self.choose(chosen);
                return Ok(());
            }
            _ => {}
        }
        match key.code {
            KeyCode::Char('c') if ctrl && !is_empty => self.clear_editor(),
            KeyCode::Char('c') if ctrl && self.work.is_some() => self.interrupt(),
            KeyCode::Char('c') if ctrl && self.began.is_some() => self.has_left = true,
            KeyCode::Char('c') if ctrl && !was_about_to_quit => self.is_about_to_quit = true,
            KeyCode::Char('c' | 'd') if ctrl && is_empty => self.quit(),
            KeyCode::Char('o') if ctrl => self.page.unfold(),
            KeyCode::Char('l') if ctrl => screen.clear()?,
            KeyCode::Char('z') if ctrl => screen.suspend()?,
            KeyCode::Esc if self.menu.is_open() => self.menu.close(),
            KeyCode::Esc => self.interrupt(),
            KeyCode::BackTab => {
                let now = self.thread().outlook.as_ref().map(Mode::of);
                let next = Mode::ALL.into_iter().skip_while(|mode| Some(*mode) != now).nth(1);
                self.attempt(|chat| chat.set_mode(next.unwrap_or(Mode::Auto)))
            }
            KeyCode::Up | KeyCode::Down if self.menu.is_open() => self.menu.step(key.code == KeyCode::Down),
            KeyCode::Up if at_top => {
                self.recall.older(self.editor.text()).iter().for_each(|text| self.editor.set(text))
            }
            KeyCode::Down if at_bottom => self.recall.newer().iter().for_each(|text| self.editor.set(text)),
            KeyCode::Tab => self.complete(),
            KeyCode::Enter if bare && !self.menu.is_typed_out() => {
                self.complete();
                // A whole command runs at once, but a file's name is only part of a message.
                if super::commands::is_whole(&self.editor.text()) {
                    self.submit();
                }
            }
            KeyCode::Enter if bare && self.editor.before_caret().0.ends_with('\\') => {
                self.editor.replace(1, "\n")
            }
            KeyCode::Enter if bare => self.submit(),
            _ => {
                self.editor.press(key);
                self.suggest();
            }
        }
        Ok(())
    }

    fn complete(&mut self) {
        if let Some((count, text)) = self.menu.choice() {
            self.editor.replace(count, &text);
            self.suggest();
        }
    }

    pub(super) fn suggest(&mut self) {
        let roles = self.talk.outlook.as_ref().map(|outlook| &outlook.roles[..]).unwrap_or_default();
        self.menu.update(
            self.editor.before_caret(),
            &Sources { home: &self.home, workspace: &self.workspace, roles },
        );
    }

    pub(super) fn clear_editor(&mut self) {
        (self.editor, self.menu) = Default::default();
    }
}
