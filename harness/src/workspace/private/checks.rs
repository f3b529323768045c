//! Refuses a command that would test the user's files from a private workspace that lies at another path.

use std::fs;
use std::path::{Path, PathBuf};

use bogie_rail::clip;

use super::PrivateWorkspace;
use crate::error::{Error, Result};
use crate::shell_syntax;

impl PrivateWorkspace {
    /// Fails if `command` names the user's checkout, or runs a program that lies there or imports from there.
    pub fn expect_own_files(&self, command: &str) -> Result<()> {
        let Some(origin) = self.overlay.is_none().then_some(&self.origin_top) else { return Ok(()) };
        let mut programs = shell_syntax::programs(command);
        // Without a sandbox nothing hides the checkout from the programs that the command goes on to run.
        programs.extend((!self.policy.enforce).then(|| "python3".into()));
        let leads_there =
            |program: &PathBuf| program.starts_with(origin) || has_editable_install(program, origin);
        let cause = match programs.iter().filter_map(|program| locate(program)).find(leads_there) {
            _ if names(command, origin) => "it names that folder".into(),
            Some(program) => format!("{} lies there or imports from there", program.display()),
            None => return Ok(()),
        };
        Err(Error::refused(format!(
            "`{}` would test your own files in {} and not the agent's: {cause}. This system cannot put a private workspace \
             at that path, so use relative paths, and install what is needed with --setup.",
            clip(command, 200),
            origin.display()
        )))
    }
}

/// Whether `text` has the path of `folder` or of something in it.
fn names(text: &str, folder: &Path) -> bool {
    let is_in_name = |c: char| c.is_alphanumeric() || "-_.".contains(c);
    let folder = folder.to_string_lossy();
    text.match_indices(&*folder).any(|(start, _)| {
        !text[..start].ends_with(is_in_name) && !text[start + folder.len()..].starts_with(is_in_name)
    })
}

/// Where a shell would find `program`, unless its path is relative.
fn locate(program: &str) -> Option<PathBuf> {
    if program.contains('/') {
        return Some(program.into()).filter(|path: &PathBuf| path.is_absolute());
    }
    let folders = Vec::from_iter(std::env::split_paths(&std::env::var_os("PATH")?));
    folders
        .iter()
        .filter(|folder| folder.is_absolute())
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())
}

/// Whether the Python environment that `program` belongs to imports from `folder`.
fn has_editable_install(program: &Path, folder: &Path) -> bool {
    let entries =
        |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let libraries =
        program.ancestors().nth(2).map(|prefix| entries(prefix.join("lib"))).into_iter().flatten();
    let mut files = libraries.flat_map(|library| entries(library.join("site-packages")));
    files.any(|file| {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let redirects =
            name.ends_with(".pth") || name.ends_with(".egg-link") || name.starts_with("__editable__");
        redirects && fs::read_to_string(&file).is_ok_and(|text| names(&text, folder))
    })
}
