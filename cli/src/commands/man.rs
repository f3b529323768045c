//! `bogie man`: the manual pages that packages install.

use std::path::PathBuf;

use bogie_harness::Error;
use clap::Args;

#[derive(Args)]
pub struct ManArgs {
    /// The folder that gets bogie.1 and a page for each command; it is made if it is missing
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

pub fn execute(command_line: clap::Command, ManArgs { folder }: ManArgs) -> Result<(), Error> {
    std::fs::create_dir_all(&folder)
        .and_then(|()| clap_mangen::generate_to(command_line, &folder))
        .map_err(|error| Error::Refused(format!("{}: {error}", folder.display())))
}
