//! Tells whether a file of settings also holds a secret. It errs towards yes, since a line that is commented out or
//! oddly named leaks as much as any.

use std::fs;
use std::path::Path;

use crate::secrets::holds_secret;

/// Signs of a secret anywhere in a line that is no comment.
const MARKS: &[&str] = &[
    "_auth",
    "authident",
    "authtoken",
    "password",
    "passphrase",
    "token =",
    "token=",
    "<httpheaders",
    "[pypi-token",
];
/// How the name of a secret's setting ends.
const NAME_ENDINGS: &[&str] = &["_auth", "key", "pass", "password", "secret", "token"];
/// A part of an address is taken for a token from this length, if it mixes capitals, small letters and digits.
const MIN_TOKEN_BYTES: usize = 16;

pub(super) fn has_secret(file: &Path) -> bool {
    let Some(Ok(bytes)) = file.is_file().then(|| fs::read(file)) else { return false };
    String::from_utf8_lossy(&bytes).lines().any(is_secret_line)
}

fn is_secret_line(line: &str) -> bool {
    let lower = line.trim().to_lowercase();
    let is_marked = !lower.starts_with(['#', ';']) && MARKS.iter().any(|mark| lower.contains(mark));
    let assigns_secret = lower.split_once('=').or(lower.split_once(": ")).is_some_and(|(name, value)| {
        let name = name.trim().trim_end_matches(['"', '\'']);
        !value.trim().is_empty() && NAME_ENDINGS.iter().any(|ending| name.ends_with(ending))
    });
    is_marked || assigns_secret || holds_secret(line) || has_url_token(line)
}

/// Whether a mirror's address has a token: in the place of its user, after `/t/` as conda's do, or in its path.
fn has_url_token(line: &str) -> bool {
    let is_token = |part: &str| {
        let kinds = [u8::is_ascii_uppercase, u8::is_ascii_lowercase, u8::is_ascii_digit];
        part.len() >= MIN_TOKEN_BYTES && kinds.iter().all(|is_kind| part.as_bytes().iter().any(is_kind))
    };
    ["http://", "https://"].iter().flat_map(|scheme| line.split(scheme).skip(1)).any(|rest| {
        let url = rest.split_whitespace().next().unwrap_or_default();
        let (authority, path) = url.split_once('/').unwrap_or((url, ""));
        authority.contains('@')
            || path.starts_with("t/")
            || path.split(|c: char| !c.is_ascii_alphanumeric()).any(is_token)
    })
}

#[cfg(test)]
mod tests {
    use super::is_secret_line;

    #[test]
    fn a_secret_is_found_in_each_tools_syntax() {
        for line in [
            "#//registry.test/:_authToken=made-up",
            "token\t= \"made-up\"",
            "gpr.key=made-up",
            "corp = { index = \"sparse+https://crates.test/\", token = \"made-up\" }",
            "<authToken>made-up</authToken>",
            "npmAuthToken: made-up",
            "[pypi-token]",
            "  <httpHeaders>",
            "  - https://conda.test/t/ab-12/main",
            "GOPROXY=https://made-up@go.test",
            "url = \"https://pip.test/Xk29fLq0Zt7mWp4s/simple\"",
        ] {
            assert!(is_secret_line(line), "{line}");
        }
    }

    #[test]
    fn ordinary_settings_are_no_secret() {
        for line in [
            "# Never put a password here",
            "always-auth=true",
            "keyring-provider = subprocess",
            "global-credential-providers = [\"cargo:token\"]",
            "index = \"ssh://git@git.test/index\"",
            "index-url = https://pip.test/6f1ed002-ab55-4595-9f1c-2b7e90c4d3a8/simple",
            "<settings xmlns=\"http://maven.apache.org/SETTINGS/1.0.0\">",
        ] {
            assert!(!is_secret_line(line), "{line}");
        }
    }
}
