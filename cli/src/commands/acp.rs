//! `bogie acp`.

use bogie_harness::{Error, Home};
use clap::Args;

use crate::options::AgentOptions;

#[derive(Args)]
pub struct AcpArgs {
    #[command(flatten)]
    options: AgentOptions,
}

pub async fn execute(home: &Home, AcpArgs { options }: AcpArgs) -> Result<(), Error> {
    let launch = options.into_launch()?;
    if launch.workspace.is_some() {
        return Err(Error::Refused("-C does not apply: the editor names each session's folder".into()));
    }
    crate::acp::serve(home, launch.settings).await
}
