//! A command's output: its head and tail in memory, and the whole, up to a cap, in a file.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::secrets::Secrets;

const SHOWN_BYTES: usize = 1024;
const FILE_BYTES: usize = 16 << 20;

/// The end of a command's output while it runs, for a person who watches.
#[derive(Clone, Default)]
pub(crate) struct LiveOutput(Arc<Mutex<Vec<u8>>>);

impl LiveOutput {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock()).into()
    }

    pub(super) fn set(&self, output: &[u8]) {
        *self.0.lock() = output[output.len().saturating_sub(SHOWN_BYTES)..].into();
    }
}

pub(super) struct OutputCapture {
    pub shown: Option<LiveOutput>,
    /// The env files that the command names. It may write a secret to one, and then print it.
    pub env_files: Vec<PathBuf>,
    folder: PathBuf,
    head_bytes: usize,
    tail_bytes: usize,
    secrets: Secrets,
    /// The end of the last chunk, while it may be the start of a secret.
    held: Vec<u8>,
    head: Vec<u8>,
    tail: Vec<u8>,
    total: usize,
    file: Option<(File, PathBuf)>,
}

impl OutputCapture {
    /// Keeps `max_bytes` in memory, most of them from the end. The file goes in `folder`.
    pub fn new(folder: PathBuf, secrets: Secrets, max_bytes: usize) -> Self {
        let head_bytes = max_bytes / 8 * 3;
        Self {
            shown: None,
            env_files: Vec::new(),
            folder,
            head_bytes,
            tail_bytes: max_bytes - head_bytes,
            secrets,
            held: Vec::new(),
            head: Vec::new(),
            tail: Vec::new(),
            total: 0,
            file: None,
        }
    }

    /// Starts the file, if that has not happened yet, and returns its path.
    pub fn spill(&mut self) -> io::Result<PathBuf> {
        let (_, path) = match &mut self.file {
            Some(file) => file,
            none => {
                let (mut file, path) =
                    tempfile::Builder::new().prefix("").suffix(".log").tempfile_in(&self.folder)?.keep()?;
                file.write_all(&[&self.head[..], &self.tail].concat())?;
                none.insert((file, path))
            }
        };
        Ok(path.clone())
    }

    pub fn is_full(&self) -> bool {
        self.total >= FILE_BYTES
    }

    pub fn push(&mut self, chunk: &[u8]) -> io::Result<()> {
        self.secrets.refresh(&self.env_files);
        let joined = [&std::mem::take(&mut self.held), chunk].concat();
        let (ready, held) = joined.split_at(self.secrets.settled(&joined));
        self.held = held.into();
        self.keep(&self.secrets.redact(ready))
    }

    fn keep(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.total + bytes.len() > self.head_bytes + self.tail_bytes {
            self.spill()?;
        }
        if let Some((file, _)) = &mut self.file {
            file.write_all(&bytes[..bytes.len().min(FILE_BYTES.saturating_sub(self.total))])?;
        }
        self.total += bytes.len();
        let (head, tail) = bytes.split_at(bytes.len().min(self.head_bytes - self.head.len()));
        self.head.extend(head);
        self.tail.extend(tail);
        self.tail.drain(..self.tail.len().saturating_sub(self.tail_bytes));
        if let Some(shown) = &self.shown {
            shown.set(if self.tail.is_empty() { &self.head } else { &self.tail });
        }
        Ok(())
    }

    /// What the model is shown.
    pub fn finish(mut self) -> io::Result<String> {
        // The journal masks the text again, and so catches a secret that was printed before it was saved.
        self.secrets.refresh(&self.env_files);
        let held = std::mem::take(&mut self.held);
        self.keep(&self.secrets.redact(&held))?;
        self.text_so_far()
    }

    /// The head and the tail of the output, without what may be the start of a secret.
    pub fn text_so_far(&mut self) -> io::Result<String> {
        let cut = self.total - self.head.len() - self.tail.len();
        let mut gap = String::new();
        if cut > 0 {
            let kept = if self.total > FILE_BYTES {
                format!("first {} MiB are", FILE_BYTES >> 20)
            } else {
                "whole output is".into()
            };
            gap = format!("\n[… {cut} bytes cut; the {kept} in {} …]\n", self.spill()?.display());
        }
        Ok(String::from_utf8_lossy(&[&self.head, gap.as_bytes(), &self.tail].concat()).into())
    }
}
