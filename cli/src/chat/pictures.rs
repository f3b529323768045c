//! Finds the pictures that a message names, and takes one from the clipboard.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use bogie_harness::Error;
use lazy_regex::{regex, regex_is_match, regex_replace_all};
use tempfile::NamedTempFile;

/// The programs that print the clipboard's picture, under Wayland and under X.
const CLIPBOARDS: [&[&str]; 2] = [
    &["wl-paste", "--type", "image/png"],
    &["xclip", "-selection", "clipboard", "-target", "image/png", "-out"],
];

/// The pictures that `message` names after an `@`, or by a whole path, as a terminal types one for a dropped file.
pub fn named_in(message: &str, workspace: &Path) -> Vec<PathBuf> {
    let names = regex!(
        r#"(?:^|[\s(])(?:(?:@'|'@)([^'\n]+)'|(?:@"|"@)([^"\n]+)"|'([/~][^'\n]+)'|"([/~][^"\n]+)"|((?:@|/|~/|file://)(?:\\.|[^\s\\])+))"#
    );
    let path_of = |found: lazy_regex::Captures<'_>| {
        let name = found
            .iter()
            .skip(1)
            .flatten()
            .next()?
            .as_str()
            .trim_end_matches(['.', ',', ':', ';', '?', '!', ')']);
        let name = regex_replace_all!(r"\\(.)", name.trim_start_matches('@'), "$1");
        let path = match name.strip_prefix("~/") {
            _ if name.starts_with("file://") => url::Url::parse(&name).ok()?.to_file_path().ok()?,
            Some(rest) => std::env::home_dir()?.join(rest),
            None => workspace.join(&*name),
        };
        (regex_is_match!(r"(?i)\.(png|jpe?g|gif|webp)$", &name) && path.is_file()).then_some(path)
    };
    let mut paths = Vec::from_iter(names.captures_iter(message).filter_map(path_of));
    paths.dedup();
    paths
}

/// Saves the clipboard's picture in a file, which goes when it is dropped.
pub fn from_clipboard() -> Result<NamedTempFile, Error> {
    let picture = |argv: &&[&str]| {
        // The program that owns the clipboard may never answer.
        let output = Command::new("timeout").arg("5").args(*argv).stdin(Stdio::null()).output().ok()?;
        (output.status.success() && !output.stdout.is_empty()).then_some(output.stdout)
    };
    let bytes = CLIPBOARDS.iter().find_map(picture).ok_or_else(|| {
        Error::Refused(
            "the clipboard has no picture, or neither wl-paste nor xclip is installed; `@FILE` works too"
                .into(),
        )
    })?;
    let saved = tempfile::Builder::new().prefix("pasted-").suffix(".png").tempfile();
    saved
        .and_then(|mut file| file.write_all(&bytes).map(|()| file))
        .map_err(|error| Error::Failed(format!("cannot save the picture: {error}")))
}
