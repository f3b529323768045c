//! Fits the instruction files into their section of the system prompt.

use std::path::Path;

use bogie_rail::clip;

use super::instructions::InstructionFile;

/// The most bytes of all files in the system prompt. A rail's whole section may have 64 KiB.
pub(crate) const SECTION_BYTES: usize = 60 * 1024;
/// The most bytes of one file, by default.
pub(crate) const FILE_BYTES: usize = 32 * 1024;

/// The texts that fit, and the files that lost something.
#[derive(Default)]
pub(crate) struct InstructionSection<'a> {
    pub texts: Vec<String>,
    /// The files whose middle was cut.
    pub cut: Vec<&'a Path>,
    pub left_out: Vec<&'a Path>,
}

impl<'a> InstructionSection<'a> {
    pub fn of(files: &'a [InstructionFile], workspace: &Path, file_bytes: usize) -> Self {
        let mut section = Self::default();
        let mut room = SECTION_BYTES.max(file_bytes);
        for file in files {
            let whole = with_heading(file, workspace);
            let text = clip(&whole, file_bytes).into_owned();
            if text.len() > room && !section.texts.is_empty() {
                section.left_out.push(&file.path);
                continue;
            } else if whole.len() > file_bytes {
                section.cut.push(&file.path);
            }
            room = room.saturating_sub(text.len());
            section.texts.push(text);
        }
        section
    }
}

/// The text of `file` under a line that names it.
pub(crate) fn with_heading(file: &InstructionFile, workspace: &Path) -> String {
    let path = file.path.strip_prefix(workspace).unwrap_or(&file.path);
    format!("Instructions from {}:\n\n{}", path.display(), file.text)
}
