//! The machine that a benchmark runs on.

use std::path::PathBuf;

/// What a benchmark needs to know of this machine.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Machine {
    /// Where environments and datasets are kept between runs.
    pub cache: PathBuf,
    /// The `bogie` command.
    pub executable: PathBuf,
    /// A build of `bogie` that runs in the suite's container images.
    pub portable: PathBuf,
    /// The variables that may hold a key, whether or not an agent needs it.
    pub secrets: Vec<String>,
}

impl Machine {
    /// A machine on which `executable` is also the portable build.
    pub fn new(cache: PathBuf, executable: PathBuf) -> Self {
        Self { cache, portable: executable.clone(), executable, secrets: Vec::new() }
    }
}
