//! The files in a benchmark's output folder: manifests, each attempt's outcome and grade, and SWE-bench's reports.

pub(crate) mod folder;
pub(crate) mod grade;
pub(crate) mod manifest;
pub(crate) mod official;
pub(crate) mod outcome;
