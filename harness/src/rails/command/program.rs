//! Runs one of the user's programs on an event.

use std::io::{Seek, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use bogie_rail::{RailResult, clip};
use serde_json::Value;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use crate::annex::Annex;
use crate::rails::Site;

pub(super) const TIME: Duration = Duration::from_secs(60);
const OUTPUT_BYTES: usize = 1 << 20;
/// How long output may trail the process. A child that holds a pipe open is not waited for.
const DRAIN: Duration = Duration::from_millis(100);

/// Where programs run for one agent.
#[derive(Clone)]
pub(super) struct Runner {
    pub site: Arc<Site>,
    pub annex: Arc<Annex>,
    /// What every program finds in its environment.
    pub variables: Vec<(String, String)>,
    pub run: String,
    /// Whether the agent was started by another, or by a flow.
    pub is_child: bool,
}

pub(super) struct Ran {
    pub code: i32,
    pub output: String,
    pub errors: String,
}

impl Ran {
    pub fn failure(&self) -> String {
        let said = clip(
            [&self.errors, &self.output]
                .into_iter()
                .map(|text| text.trim())
                .find(|text| !text.is_empty())
                .unwrap_or("nothing"),
            2000,
        );
        format!("it exited with code {} and said: {said}", self.code)
    }
}

impl Runner {
    /// Runs `script` in the agent's workspace, with `event` as its input.
    pub async fn run(&self, script: &str, confined: bool, time: Duration, event: &Value) -> RailResult<Ran> {
        let sandbox = if confined { &self.site.sandbox } else { self.annex.sandbox(false).await? };
        // A file, so that a program need not read it.
        let mut input = tempfile::tempfile()?;
        input.write_all(format!("{event}\n").as_bytes()).and_then(|()| input.rewind())?;
        let [(its_output, mut output), (its_errors, mut errors)] = [pipe::pipe()?, pipe::pipe()?];
        let ends = [input.into(), its_output.into_blocking_fd()?, its_errors.into_blocking_fd()?];
        let mut command = std::process::Command::new("bash");
        command.args(["-c", script]).envs(self.variables.clone()).current_dir(self.site.workspace());
        let mut child = sandbox.spawn_command(&command, ends.each_ref().map(|end| Some(end.as_fd()))).await?;
        drop(ends);
        let (mut said, mut complained) = (Vec::new(), Vec::new());
        let work = async {
            let mut reading = std::pin::pin!(async {
                tokio::try_join!(gather(&mut output, &mut said), gather(&mut errors, &mut complained))
            });
            tokio::select! {
                read = &mut reading => async { read.map(drop)?; child.wait().await }.await,
                code = child.wait() => tokio::time::timeout(DRAIN, reading).await.ok().transpose().and(code),
            }
        };
        let late = |_| format!("it did not end within {}", humantime::format_duration(time));
        let code = tokio::time::timeout(time, work).await.map_err(late)??;
        child.detach();
        let [output, errors] = [said, complained].map(|bytes| String::from_utf8_lossy(&bytes).into());
        Ok(Ran { code, output, errors })
    }
}

async fn gather(pipe: &mut pipe::Receiver, bytes: &mut Vec<u8>) -> std::io::Result<()> {
    while pipe.read_buf(bytes).await? > 0 {
        if bytes.len() > OUTPUT_BYTES {
            return Err(std::io::Error::other("it printed more than 1 MiB"));
        }
    }
    Ok(())
}
