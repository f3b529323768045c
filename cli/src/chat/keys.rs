//! What each key does.

use std::time::{Duration, Instant};

use crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};

use super::Chat;
use super::menu::CompletionSources;
use super::screen::Screen;
use crate::conversation::PermissionMode;

/// Two presses of Enter within this time count as one.
const DOUBLE_PRESS: Duration = Duration::from_millis(400);

pub const KEYS: [(&str, &str); 10] = [
    ("Enter", "Send; while the agent works, this steers it"),
    ("Alt-Enter, Ctrl-J", "New line; so is Shift-Enter where the terminal can, or \\ before Enter"),
    ("Esc", "Interrupt"),
    ("Shift-Tab", "Next mode: auto, ask, plan"),
    ("Up, Down", "Earlier messages"),
    ("@", "Name a file; Tab completes it, and a picture is sent along"),
    ("!", "Run a shell command yourself, and show the agent its output"),
    ("Ctrl-V", "Paste a picture"),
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
            Event::Resize(..) => screen.invalidate(),
            _ => {}
        }
        Ok(())
    }

    fn on_key(&mut self, key: KeyEvent, screen: &mut Screen) -> std::io::Result<()> {
        let ctrl = key.modifiers.contains(KeyModifiers::CONTROL);
        let bare = key.modifiers.is_empty();
        let is_second_ctrl_c = std::mem::take(&mut self.awaits_second_ctrl_c);
        let is_empty = self.editor.is_empty();
        // In an approval prompt only the arrows and Enter act at once, because a letter or digit may begin a
        // message.
        match (self.choice.as_mut().filter(|_| bare && is_empty).map(|menu| &mut menu.selected), key.code) {
            (Some(chosen), KeyCode::Up | KeyCode::Down) => {
                self.chose_at = None;
                *chosen = (*chosen + if key.code == KeyCode::Down { 1 } else { 2 }) % 3;
                return Ok(());
            }
            (Some(&mut chosen), KeyCode::Enter) => {
                // The second Enter of a double press, or a key that is held down, would answer a question that nobody read.
                if self.chose_at.replace(Instant::now()).is_none_or(|last| last.elapsed() > DOUBLE_PRESS) {
                    self.choose(chosen);
                }
                return Ok(());
            }
            _ => {}
        }
        match key.code {
            KeyCode::Char('c') if ctrl && !is_empty => self.clear_editor(),
            KeyCode::Char('c') if ctrl && self.task.is_some() => self.interrupt(),
            KeyCode::Char('c') if ctrl && self.busy_since.is_some() => self.must_exit = true,
            KeyCode::Char('c') if ctrl && !is_second_ctrl_c => self.awaits_second_ctrl_c = true,
            KeyCode::Char('c' | 'd') if ctrl && is_empty => self.quit(),
            KeyCode::Char('o') if ctrl => self.scrollback.unfold(),
            KeyCode::Char('v') if ctrl => self.try_or_show_error(|chat| {
                let file = super::pictures::from_clipboard()?;
                chat.editor.paste(&format!(" '{}' ", file.path().display()));
                chat.pasted_pictures.push(file);
                Ok(())
            }),
            KeyCode::Char('l') if ctrl => screen.clear()?,
            KeyCode::Char('z') if ctrl => screen.suspend()?,
            KeyCode::Esc if self.menu.is_open() => self.menu.close(),
            KeyCode::Esc => self.interrupt(),
            KeyCode::BackTab => {
                let now = self.current().config.as_ref().map(PermissionMode::of);
                let next = PermissionMode::ALL.into_iter().skip_while(|mode| Some(*mode) != now).nth(1);
                self.try_or_show_error(|chat| chat.set_mode(next.unwrap_or(PermissionMode::Auto)))
            }
            KeyCode::Up | KeyCode::Down if self.menu.is_open() => self.menu.step(key.code == KeyCode::Down),
            KeyCode::Up if self.editor.is_on_first_line() => {
                if let Some(text) = self.input_history.older(self.editor.text()) {
                    self.editor.set(&text);
                }
            }
            KeyCode::Down if self.editor.is_on_last_line() => {
                if let Some(text) = self.input_history.newer() {
                    self.editor.set(&text);
                }
            }
            KeyCode::Tab => self.complete(),
            KeyCode::Enter if bare && !self.menu.is_selection_typed() => {
                self.complete();
                // Submit a completed command at once, but not a completed file name, which is only part of a
                // message.
                if super::commands::is_complete(&self.editor.text()) {
                    self.submit();
                }
            }
            KeyCode::Enter if bare && self.editor.before_caret().text.ends_with('\\') => {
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
        let roles = self.agent.config.as_ref().map(|config| &config.roles[..]).unwrap_or_default();
        let commands = &super::commands::all(self.agent.config.as_ref());
        self.menu.update(
            self.editor.before_caret(),
            &CompletionSources { home: &self.home, workspace: &self.workspace, roles, commands },
        );
    }

    pub(super) fn clear_editor(&mut self) {
        self.editor = Default::default();
        self.menu = Default::default();
    }
}
