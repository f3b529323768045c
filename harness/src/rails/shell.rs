//! The `bash` tool.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bogie_rail::{
    Capability, Command, CommandOutput, Effect, Environment, Output, RailFactory, RailInfo, Timeout, Tool,
    ToolError, ToolSpec, Toolbox, async_trait,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::text::plain_output;
use crate::tool_names::WAIT_JOB;

const NAME: &str = "shell";
const TOOL: &str = "bash";
const DESCRIPTION: &str = "Run a command in a new bash shell with no input: `cd` and variables do not carry over. \
                           Long output is cut in the middle and saved to a file.";
/// The longest `timeout` that the model may ask for.
const MOST_SECONDS: f64 = 4.0 * 3600.0;
/// The kernel's limit on one argument is 128 KiB.
const COMMAND_BYTES: usize = 128 * 1024 - 1;

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Options {
    /// How long a command is waited for if the model gives no `timeout`. It then goes on as a job if the agent has the
    /// `jobs` rail, and is otherwise stopped.
    timeout: Timeout,
    /// The most bytes of output that the model gets. The middle of more is cut, and the whole is saved to a file.
    #[schemars(range(min = 64, max = 131_072))]
    output_bytes: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self { timeout: Timeout::seconds(300), output_bytes: Command::OUTPUT_BYTES }
    }
}

pub(super) fn factory() -> Arc<dyn RailFactory> {
    RailInfo::new(NAME, "Lets the model run commands.")
        .usual()
        .provides(Capability::Shell)
        .tool(TOOL, DESCRIPTION)
        .factory(|options, context| {
            let agent = &context.agent;
            let has_jobs = agent.capabilities.contains(&Capability::Jobs)
                && agent.role.gate.admits(WAIT_JOB, Effect::Read);
            Ok(Toolbox::new(
                NAME,
                vec![Arc::new(Bash {
                    options,
                    environment: context.environment.clone(),
                    has_jobs,
                    spec: OnceLock::new(),
                })],
            ))
        })
}

struct Bash {
    options: Options,
    environment: Arc<dyn Environment>,
    /// True if the model can wait for a job.
    has_jobs: bool,
    /// Each call needs it, and deriving it takes longer than checking the call.
    spec: OnceLock<ToolSpec>,
}

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    command: String,
    timeout: Option<f64>,
    /// Return at once and log to a file, as for a server
    #[serde(default)]
    background: bool,
}

impl Bash {
    fn derive_spec(&self) -> ToolSpec {
        let mut spec = ToolSpec::of::<Arguments>(TOOL, DESCRIPTION);
        let seconds = self.options.timeout.0.as_secs_f64();
        let about_timeout = match self.has_jobs {
            true => {
                format!("Seconds until it is killed. Without this, it goes on as a job after {seconds} s")
            }
            false => format!("Seconds, default {seconds}"),
        };
        spec.parameters["properties"]["timeout"]["description"] = about_timeout.into();
        spec
    }

    /// `command` with its secrets put back, if each means the same inside any quotes and outside them.
    fn unmask(&self, command: &str) -> Result<String, ToolError> {
        let unmasked = self.environment.unmask(command)?;
        let is_literal = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.+/=:".contains(&byte);
        match unmasked.secrets.iter().find(|(_, secret)| !secret.bytes().all(is_literal)) {
            Some((mask, _)) => Err(format!(
                "not run: the secret behind {mask} has characters that a shell may misread. Let the command read it \
                 from its file, as with `set -a; . ./.env`, or put the mask in a file with a file tool"
            )
            .into()),
            None => Ok(unmasked.text),
        }
    }
}

#[async_trait]
impl Tool for Bash {
    fn spec(&self) -> ToolSpec {
        self.spec.get_or_init(|| self.derive_spec()).clone()
    }

    fn effect(&self) -> Effect {
        Effect::Execute
    }

    async fn run(&self, arguments: Value) -> Result<Output, ToolError> {
        let Arguments { command, timeout, background } = self.spec().parse(arguments)?;
        let asked = timeout.filter(|&seconds| seconds != 0.0);
        if asked.is_some_and(|seconds| !(0.0..=MOST_SECONDS).contains(&seconds)) {
            return Err(format!(
                "`timeout` is in seconds, up to {MOST_SECONDS}; use `background` for longer work"
            )
            .into());
        }
        let command = self.unmask(&command)?;
        if command.len() > COMMAND_BYTES || command.contains('\0') {
            return Err("a command must be under 128 KiB and hold no NUL; write it to a file in parts".into());
        }
        let seconds = asked.unwrap_or(self.options.timeout.0.as_secs_f64());
        let mut command = Command::new("bash", ["-c", &command]).output_bytes(self.options.output_bytes);
        let cannot_start = |error| format!("cannot start bash: {error}");
        if background {
            let job = self.environment.start(command).await.map_err(cannot_start)?;
            let (pid, log) = (job.pid, job.log.display());
            let name = if self.has_jobs { format!(" job {pid}") } else { String::new() };
            return Ok(Output::text(format!(
                "Started{name}; stop it with `kill -- -{pid}`. Its output goes to {log}"
            )));
        }
        command.timeout = Duration::from_secs_f64(seconds);
        command.shown = true;
        let ran = match self.has_jobs && asked.is_none() {
            true => self.environment.run_or_detach(command).await,
            false => self.environment.run(command).await.map(|output| (output, None)),
        };
        let (CommandOutput { text, code }, job) = ran.map_err(cannot_start)?;
        let text = plain_output(&text);
        let status = match code {
            None if let Some(pid) = job.as_ref().map(|job| job.pid) => Some(format!(
                "[still running after {seconds} s, as job {pid}. Call `{WAIT_JOB}`, do other work, or stop it with \
                 `kill -- -{pid}`]"
            )),
            Some(0) if text.trim().is_empty() => Some("[exit code 0, no output]".into()),
            Some(0) => None,
            Some(code) => Some(format!("[exit code {code}]")),
            None => Some(format!(
                "[timed out after {seconds} s and was stopped; raise `timeout` or use `background`]"
            )),
        };
        let denial = (code != Some(0)).then(|| self.environment.explain(&text)).flatten();
        let parts = [Some(text.trim_end().to_owned()).filter(|text| !text.is_empty()), status, denial];
        let mut output = Output::text(parts.into_iter().flatten().collect::<Vec<_>>().join("\n"));
        output.error = code != Some(0) && job.is_none();
        Ok(output)
    }
}
