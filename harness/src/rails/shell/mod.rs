//! The `bash` tool.

mod capture;
mod job;

use std::sync::Arc;
use std::time::Duration;

use bogie_rail::{Effect, Output, Tool, ToolError, ToolSpec, async_trait};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Site;
pub(crate) use capture::Printed;
pub(crate) use job::{Job, Program};

const DEFAULT_SECONDS: f64 = 300.0;
const MOST_SECONDS: f64 = 4.0 * 3600.0;
/// The kernel's limit on one argument is 128 KiB.
const COMMAND_BYTES: usize = 128 * 1024 - 1;

pub(super) struct Bash(pub Arc<Site>);

#[derive(Deserialize)]
struct Arguments {
    command: String,
    timeout: Option<f64>,
    #[serde(default)]
    background: bool,
}

#[async_trait]
impl Tool for Bash {
    fn spec(&self) -> ToolSpec {
        let properties = json!({
            "command": {"type": "string"},
            "timeout": {"type": "number", "description": format!("Seconds, default {DEFAULT_SECONDS}")},
            "background": {"type": "boolean", "description": "Return at once and log to a file, as for a server"},
        });
        let description = "Run a command in a new bash shell with no input: `cd` and variables do not carry over. \
                           Long output is cut in the middle and saved to a file.";
        ToolSpec::new("bash", description, properties, &["command"])
    }

    fn effect(&self) -> Effect {
        Effect::Execute
    }

    async fn run(&self, arguments: Value) -> Result<Output, ToolError> {
        let Arguments { command, timeout, background } = super::arguments::parse(&self.spec(), arguments)?;
        let seconds = timeout.filter(|&seconds| seconds != 0.0).unwrap_or(DEFAULT_SECONDS);
        if !(0.0..=MOST_SECONDS).contains(&seconds) {
            return Err(format!(
                "`timeout` is in seconds, up to {MOST_SECONDS}; use `background` for longer work"
            )
            .into());
        }
        if command.len() > COMMAND_BYTES || command.contains('\0') {
            return Err("a command must be under 128 KiB and hold no NUL; write it to a file in parts".into());
        }
        self.0.printed.set(b"");
        let started = Job::start(&self.0, Program::Other(&["bash", "-c", &command])).await;
        let job = started.map_err(|error| format!("cannot start bash: {error}"))?;
        if background {
            let (pid, log) = job.background()?;
            return Ok(Output::text(format!(
                "Started; stop it with `kill -- -{pid}`. Its output goes to {}",
                log.display()
            )));
        }
        let (text, code) = job.shown_in(&self.0).finish(Duration::from_secs_f64(seconds)).await?;
        let status = match code {
            Some(0) if text.trim().is_empty() => Some("[exit code 0, no output]".into()),
            Some(0) => None,
            Some(code) => Some(format!("[exit code {code}]")),
            None => Some(format!(
                "[timed out after {seconds} s and was stopped; raise `timeout` or use `background`]"
            )),
        };
        let denial = (code != Some(0)).then(|| self.0.sandbox.explain(&text)).flatten();
        let parts = [Some(text.trim_end().to_owned()).filter(|text| !text.is_empty()), status, denial];
        let mut output = Output::text(parts.into_iter().flatten().collect::<Vec<_>>().join("\n"));
        output.error = code != Some(0);
        Ok(output)
    }
}
