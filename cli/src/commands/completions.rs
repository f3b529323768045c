//! `bogie completions`.

use bogie_harness::Error;
use clap::Args;

use crate::render::terminal;

#[derive(Args)]
pub struct CompletionsArgs {
    shell: clap_complete::Shell,
}

pub fn execute(
    mut command_line: clap::Command,
    CompletionsArgs { shell }: CompletionsArgs,
) -> Result<(), Error> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command_line, "bogie", &mut script);
    terminal::print_data(&script)
}
