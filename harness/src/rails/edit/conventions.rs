//! Keeps what a model cannot see of a file that it changes: its byte order mark, its line endings and its encoding.

use bstr::ByteSlice;

use super::lines::split_bom;

/// `content`, which is to replace all of `old`, with the byte order mark and line endings that `old` has.
pub(super) fn like(old: &[u8], content: &str) -> Result<Vec<u8>, String> {
    let is_utf16 = old.starts_with(b"\xff\xfe") || old.starts_with(b"\xfe\xff");
    if is_utf16 {
        return Err(
            "the file is UTF-16, which this tool cannot write. Change it with a command, such as iconv"
                .into(),
        );
    } else if !old.contains(&0) && old.to_str().is_err() && !content.is_ascii() {
        return Err(not_utf8());
    }
    let (bom, body) = split_bom(old);
    let content = if bom.is_empty() { content } else { content.trim_start_matches('\u{feff}') };
    let has_crlf = body.find_iter("\r\n").count() * 2 > body.find_iter("\n").count();
    let content =
        if has_crlf && !content.contains('\r') { content.replace('\n', "\r\n") } else { content.into() };
    Ok([bom, content.as_bytes()].concat())
}

/// Refuses an edit that puts UTF-8 beyond ASCII into a file of another encoding.
pub(super) fn expect_one_encoding(old: &[u8], new: &[u8]) -> Result<(), String> {
    let beyond_ascii = |bytes: &[u8]| {
        <[u8]>::utf8_chunks(bytes).flat_map(|chunk| chunk.valid().chars()).filter(|c| !c.is_ascii()).count()
    };
    match old.to_str().is_err() && beyond_ascii(new) > beyond_ascii(old) {
        true => Err(not_utf8()),
        false => Ok(()),
    }
}

fn not_utf8() -> String {
    "the file is not UTF-8, and your text is, so its encoding would be broken. Keep to ASCII, or change it with a \
     command that knows its encoding, such as iconv"
        .into()
}
