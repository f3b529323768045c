//! The masks of a workspace's secrets: how they are spelled, and what each one stands for.
//!
//! A mask has a label for the reader and a tag, which is a keyed hash of the secret. So a mask means the same in every
//! process, and no other value is put back after a secret has changed. The key is out of the agent's reach, so a tag
//! does not help to guess a weak password, and the mask of a secret in a hidden file cannot be guessed.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use parking_lot::Mutex;

use crate::text::sha256;

const OPENING: &str = "[masked ";
const TAG_DIGITS: usize = 8;
const LABEL_BYTES: usize = 100;
/// Later masks are made but not remembered, so a dump with millions of URLs costs no memory.
const MOST_REMEMBERED: usize = 50_000;

/// The masks that this process has made.
pub(super) struct MaskTable {
    key_file: PathBuf,
    key: OnceLock<Vec<u8>>,
    secrets: Mutex<HashMap<String, String>>,
}

/// A piece of text that has the form of a mask.
pub(super) struct FoundMask<'a> {
    pub place: Range<usize>,
    pub label: &'a str,
    pub has_tag: bool,
}

impl MaskTable {
    /// The key is kept in the folder `data`, and is made when the first mask is.
    pub fn new(data: &Path) -> Self {
        Self { key_file: data.join("mask-key"), key: OnceLock::new(), secrets: Mutex::default() }
    }

    pub fn mask(&self, label: &str, secret: &str) -> String {
        // With no stored key, masks hold for this process only.
        let passing_key = |_| fastrand::u128(..).to_le_bytes().into();
        let key = self.key.get_or_init(|| stored_key(&self.key_file).unwrap_or_else(passing_key));
        let hash = sha256(&[key, secret.as_bytes()].concat());
        let label = &label[..label.floor_char_boundary(LABEL_BYTES)];
        let mask = format!("{OPENING}{label} {}]", &hash[..TAG_DIGITS]);
        let mut secrets = self.secrets.lock();
        if secrets.len() < MOST_REMEMBERED {
            secrets.insert(mask.clone(), secret.into());
        }
        mask
    }

    pub fn secret_of(&self, mask: &str) -> Option<String> {
        self.secrets.lock().get(mask).cloned()
    }
}

fn stored_key(path: &Path) -> io::Result<Vec<u8>> {
    if !path.exists() {
        let mut key = [0; 32];
        File::open("/dev/urandom")?.read_exact(&mut key)?;
        let folder = path.parent().unwrap_or(path);
        crate::home::make_private(folder).map_err(io::Error::other)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(&key)?;
        // If another process was first, its key is the one that is read.
        file.persist_noclobber(path).ok();
    }
    std::fs::read(path)
}

pub(super) fn find(text: &str) -> impl Iterator<Item = FoundMask<'_>> {
    text.match_indices(OPENING).filter_map(|(start, _)| {
        let rest = &text[start + OPENING.len()..];
        let length = rest.find(|c: char| !c.is_ascii_alphanumeric() && !"_.- ".contains(c))?;
        let inner = rest[length..].starts_with(']').then(|| &rest[..length])?;
        let is_tag = |tag: &str| tag.len() == TAG_DIGITS && tag.bytes().all(|byte| byte.is_ascii_hexdigit());
        let label = inner.rsplit_once(' ').filter(|(_, tag)| is_tag(tag)).map(|(label, _)| label);
        let place = start..start + OPENING.len() + length + 1;
        Some(FoundMask { place, label: label.unwrap_or(inner), has_tag: label.is_some() })
    })
}

/// `text` with `word` in the place of each mask.
pub(crate) fn replace_masks(text: &str, word: &str) -> String {
    let mut replaced = String::new();
    let mut done = 0;
    for mask in find(text).filter(|mask| mask.has_tag) {
        replaced.extend([&text[done..mask.place.start], word]);
        done = mask.place.end;
    }
    replaced + &text[done..]
}
