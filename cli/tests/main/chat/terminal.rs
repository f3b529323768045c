//! The real binary in a real pseudo-terminal, whose screen is read as a person would read it.

use std::cell::RefCell;
use std::fs::File;
use std::io::{Read, Write};
use std::num::NonZeroU16;
use std::os::fd::OwnedFd;
use std::process::Child;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::pty::{Winsize, openpty};
use nix::sys::termios::{Termios, tcgetattr};

use crate::scenario::{Scenario, until};

pub const ESC: &str = "\x1b[27u";
pub const UP: &str = "\x1b[A";
pub const DOWN: &str = "\x1b[B";
pub const SHIFT_TAB: &str = "\x1b[Z";
const SIZE: (u16, u16) = (30, 80);

pub struct Terminal {
    pub child: RefCell<Child>,
    keyboard: File,
    device: OwnedFd,
    before: Termios,
    /// The screen, and every byte that was sent to it.
    seen: Arc<Mutex<(vt100::Parser, Vec<u8>)>>,
    /// While this is locked, nothing is read.
    pub reading: Arc<Mutex<()>>,
    workspace: String,
}

fn cells(count: u16) -> NonZeroU16 {
    count.try_into().unwrap()
}

impl Scenario {
    /// Starts `bogie` with the scripted model, if there is one, and waits for its editor.
    pub fn chat(&self, flags: &[&str]) -> Terminal {
        self.chat_under(&[], flags)
    }

    /// The same, as the last words of `parent`.
    pub fn chat_under(&self, parent: &[&str], flags: &[&str]) -> Terminal {
        let pty =
            openpty(&Winsize { ws_row: SIZE.0, ws_col: SIZE.1, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
        [&pty.master, &pty.slave]
            .iter()
            .for_each(|end| _ = fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).unwrap());
        let url = self.server.as_ref().map(|_| self.url());
        let mut command = self.program("setsid");
        command
            .arg("--ctty")
            .args(parent)
            .arg(env!("CARGO_BIN_EXE_bogie"))
            .args(flags)
            .env("TERM", "xterm-256color");
        command.args(url.iter().flat_map(|url| ["--model", &self.model, "--base-url", url]));
        let (end, before) = (|| pty.slave.try_clone().unwrap(), tcgetattr(&pty.slave).unwrap());
        let child = command.stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
        let seen =
            Arc::new(Mutex::new((vt100::Parser::new(cells(SIZE.0), cells(SIZE.1), 10_000), Vec::new())));
        let (keyboard, reading) = (File::from(pty.master), Arc::new(Mutex::new(())));
        let (mut output, screen, gate) = (keyboard.try_clone().unwrap(), seen.clone(), reading.clone());
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(count @ 1..) = output.read(&mut bytes) {
                drop(gate.lock());
                let (parser, all) = &mut *screen.lock().unwrap();
                parser.process(&bytes[..count]);
                all.extend(&bytes[..count]);
            }
        });
        let workspace = self.path("").canonicalize().unwrap().display().to_string();
        let terminal =
            Terminal { child: child.into(), keyboard, device: pty.slave, before, seen, reading, workspace };
        terminal.shows("────\n>");
        terminal
    }
}

impl Terminal {
    pub fn press(&self, keys: &str) -> &Self {
        (&self.keyboard).write_all(keys.as_bytes()).unwrap();
        self
    }

    pub fn say(&self, line: &str) -> &Self {
        self.press(line).press("\r")
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        self.seen.lock().unwrap().0.set_size(cells(rows), cells(columns));
        let mut stty = std::process::Command::new("stty");
        stty.args(["rows", &rows.to_string(), "cols", &columns.to_string()]);
        assert!(stty.stdin(self.device.try_clone().unwrap()).status().unwrap().success());
    }

    /// The scrollback and the screen, without what differs from run to run.
    pub fn text(&self) -> String {
        let mut screen = self.seen.lock().unwrap().0.screen().clone();
        let mut rows = Vec::new();
        for back in (0..=screen.scrollback_len()).rev() {
            screen.set_scrollback(back);
            rows.extend(screen.rows(0, u16::MAX).take(if back > 0 { 1 } else { usize::MAX }));
        }
        let text = rows.iter().map(|row| row.trim_end()).collect::<Vec<_>>().join("\n");
        let text =
            text.trim_end().replace(&self.workspace, "WORK").replace(env!("CARGO_PKG_VERSION"), "VERSION");
        let text = lazy_regex::regex_replace_all!("(?m)^[⠀-⣿] (.*) · [0-9ms ]+ ·", &text, "* $1 ·");
        lazy_regex::regex_replace_all!("────+", &text, "────").into()
    }

    pub fn bytes(&self) -> String {
        String::from_utf8_lossy(&self.seen.lock().unwrap().1).into()
    }

    #[track_caller]
    fn comes_to(&self, expected: &str, is_so: impl Fn(&str) -> bool) -> &Self {
        let began = Instant::now();
        while !is_so(&self.text()) {
            assert!(
                began.elapsed() < Duration::from_secs(60),
                "expected\n{expected}\n\non the screen\n{}",
                self.text()
            );
            std::thread::sleep(Duration::from_millis(10));
        }
        self
    }

    #[track_caller]
    pub fn shows(&self, words: &str) -> &Self {
        self.comes_to(words, |text| text.contains(words))
    }

    /// Waits until the screen ends with `snapshot`, whose lines may be indented alike.
    #[track_caller]
    pub fn ends_with(&self, snapshot: &str) -> &Self {
        let snapshot = textwrap::dedent(snapshot);
        self.comes_to(&snapshot, |text| text.ends_with(snapshot.trim()))
    }

    /// Waits until `words` are the last thing above an editor that takes a new task.
    #[track_caller]
    pub fn rests_after(&self, words: &str) -> &Self {
        self.shows(&format!("{words}\n\n────\n>  Describe"))
    }

    /// Waits for a clean exit that leaves the terminal as it was.
    #[track_caller]
    pub fn has_left(&self) {
        until(|| self.child.borrow_mut().try_wait().unwrap().is_some());
        assert_eq!(self.child.borrow_mut().wait().unwrap().code(), Some(0), "{}", self.text());
        until(|| !self.seen.lock().unwrap().0.screen().hide_cursor());
        assert!(!self.seen.lock().unwrap().0.screen().bracketed_paste() && !self.text().contains("────"));
        assert_eq!(tcgetattr(&self.device).unwrap(), self.before);
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _it_has_left = self.child.get_mut().kill().and_then(|()| self.child.get_mut().wait());
    }
}
