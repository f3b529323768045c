//! Counts tokens. The first count loads the tokeniser, which takes 0.35 s and 45 MiB, so count off the
//! runtime's thread.

use crate::error::{Error, Result};

/// Text is counted in pieces of this size, because the tokeniser's time and stack grow with the longest run of
/// one character.
const PIECE_BYTES: usize = 2 * 1024;

/// The tokens of `text` in the `o200k_base` encoding.
pub(crate) fn count_tokens(mut text: &str) -> u64 {
    let mut tokens = 0;
    while !text.is_empty() {
        let (piece, rest) = text.split_at(text.floor_char_boundary(PIECE_BYTES));
        tokens += tiktoken_rs::o200k_base_singleton().encode_ordinary(piece).len() as u64;
        text = rest;
    }
    tokens
}

/// Refuses a message that is larger than a model's window. Once in the journal, it would fail every request.
pub(crate) fn expect_to_fit(message: &str, window: u64) -> Result<()> {
    let bytes = message.len() as u64;
    // Counting takes time. A token has at least one byte, and no provider puts many more than four in one.
    let tokens = if bytes <= window || bytes / 4 > window { bytes / 4 } else { count_tokens(message) };
    if tokens <= window {
        return Ok(());
    }
    Err(Error::refused(format!(
        "the message has about {tokens} tokens, and the model's window {window}; put it in a file for the \
         agent to read, or give the real window with --context-window"
    )))
}

#[cfg(test)]
mod tests {
    use super::count_tokens;

    #[test]
    fn text_of_any_shape_is_counted() {
        assert_eq!(count_tokens("hello world"), 2);
        assert!((5_000..20_000).contains(&count_tokens(&" ".repeat(1_000_000))));
        assert!((1_000..=9_000).contains(&count_tokens(&"語".repeat(3_000))));
    }
}
