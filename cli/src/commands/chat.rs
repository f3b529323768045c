//! `bogie chat`, which `bogie` alone also runs in a terminal.

use bogie_harness::{Error, Home};
use clap::Args;

use crate::chat::{ChatOptions, ResumeTarget};
use crate::options::AgentOptions;

#[derive(Args)]
pub struct ChatArgs {
    /// The first message
    message: Option<String>,
    /// Take up this run, wherever it was started
    #[arg(long, value_name = "ID")]
    resume: Option<String>,
    /// Take up the latest chat in the workspace, or else its latest run
    #[arg(short = 'c', long = "continue", conflicts_with = "resume")]
    latest: bool,
    #[command(flatten)]
    agent: AgentOptions,
}

pub async fn execute(
    home: &Home,
    ChatArgs { message, resume, latest, agent }: ChatArgs,
) -> Result<(), Error> {
    let resume = if latest { Some(ResumeTarget::Latest) } else { resume.map(ResumeTarget::Id) };
    crate::chat::run(home, ChatOptions { launch: agent.into_launch()?, resume, first_message: message }).await
}
