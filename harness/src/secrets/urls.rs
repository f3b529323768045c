//! Finds the passwords in URLs.

use std::ops::Range;

use bstr::ByteSlice;

use super::classify::is_token;

const SEPARATOR: &str = "://";
/// The most of a URL's user, password and host together. A stream holds this much back at worst.
const AUTHORITY_BYTES: usize = 8 * 1024;

/// The secret in one URL.
pub(super) struct Credential {
    /// The user and the password, which together say whether two URLs hold the same credential.
    pub login: Range<usize>,
    /// The password, or a token that stands in the place of the user.
    pub secret: Range<usize>,
}

/// Each `://` in `bytes`, with the user, password and host that follow it.
pub(super) fn authorities(bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
    bytes.find_iter(SEPARATOR).map(|start| {
        let rest = bytes[start + SEPARATOR.len()..].iter().take(AUTHORITY_BYTES);
        let length = rest.take_while(|&&byte| byte > b' ' && !b"/\\\"'`<>".contains(&byte)).count();
        start..start + SEPARATOR.len() + length
    })
}

pub(super) fn credentials(bytes: &[u8]) -> impl Iterator<Item = Credential> {
    authorities(bytes).filter_map(|authority| {
        let start = authority.start + SEPARATOR.len();
        let end = start + bytes[start..authority.end].rfind_byte(b'@')?;
        let login = bytes[start..end].to_str().ok()?;
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let secret = if is_token(user) {
            start..end
        } else if is_password(password) && !user.contains(['?', '#', '[', '(', '{']) {
            end - password.len()..end
        } else {
            return None;
        };
        Some(Credential { login: start..end, secret })
    })
}

/// False for what stands in for a password in code and manuals, and for a port with a query after it.
fn is_password(text: &str) -> bool {
    let is_variable = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_');
    let after_port = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let is_template = ["password", "pass"].iter().any(|word| text.eq_ignore_ascii_case(word))
        || (text.contains('{') && text.contains('}'))
        || ["$(", "%(", "[", "("].iter().any(|start| text.starts_with(start))
        || text.strip_prefix('$').is_some_and(is_variable)
        || text.strip_prefix('%').is_some_and(|rest| is_variable(rest.trim_end_matches('%')));
    let is_query = after_port.len() < text.len() && after_port.starts_with('?') && after_port.contains('=');
    !is_template && !is_query && !text.bytes().all(|byte| b"*.".contains(&byte))
}

/// Where a URL starts that more bytes could give a password, or else the length of `bytes`.
pub(super) fn unfinished_from(bytes: &[u8]) -> usize {
    let open = authorities(bytes).last().filter(|authority| authority.end == bytes.len());
    open.map_or_else(|| super::unfinished_from(bytes, SEPARATOR), |authority| authority.start)
}
