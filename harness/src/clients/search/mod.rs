//! Searches files. The search runs as a copy of Bogie in the sandbox, so it finds nothing that a command could not
//! read.

mod walk;

use std::time::Duration;

use bogie_rail::{Command, CommandOutput, Environment, ToolError};
use serde::{Deserialize, Serialize};

/// The default of [`Query::output_bytes`].
pub(crate) const OUTPUT_BYTES: usize = 14 * 1024;
/// The default of [`Query::line_bytes`].
pub(crate) const LINE_BYTES: usize = 300;
const FLAG: &str = "--search-for-agent";

/// What to look for.
#[derive(Serialize, Deserialize)]
pub(crate) struct Query {
    /// A regular expression for lines. Without one, the files themselves are listed.
    pub regex: Option<String>,
    /// The file or folder to search, if not the workspace.
    pub path: Option<String>,
    /// A pattern that the files' paths must match.
    pub glob: Option<String>,
    /// How many lines around each match are shown.
    pub context: usize,
    /// The results stop once they have this many bytes.
    pub output_bytes: usize,
    /// The most that is shown of one line.
    pub line_bytes: usize,
}

impl Default for Query {
    fn default() -> Self {
        Self {
            regex: None,
            path: None,
            glob: None,
            context: 0,
            output_bytes: OUTPUT_BYTES,
            line_bytes: LINE_BYTES,
        }
    }
}

/// Runs `query` in the sandbox, and returns its results as lines.
pub(crate) async fn search(
    environment: &dyn Environment,
    query: &Query,
    timeout: Duration,
) -> Result<String, ToolError> {
    let command = Command::own_executable([FLAG, &serde_json::to_string(query)?]).timeout(timeout);
    // The last line and the count of what was left out come on top of the limit.
    let command = command.output_bytes(query.output_bytes + query.line_bytes + 8 * 1024);
    let CommandOutput { text, code } = environment.run(command).await?;
    let text = text.trim_end();
    match code {
        Some(0) => Ok(text.into()),
        Some(_) => Err(environment.explain(text).map_or(text.into(), |why| format!("{text}\n{why}")).into()),
        None => {
            Err(format!("the search took more than {} s; give a narrower `path`", timeout.as_secs_f64())
                .into())
        }
    }
}

/// Does the search and exits, if that is what this process was started for.
pub(crate) fn serve() {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_none_or(|flag| flag != FLAG) {
        return;
    }
    let query = serde_json::from_slice(arguments.next().unwrap_or_default().as_encoded_bytes());
    let found = query.map_err(ToolError::from).and_then(|query| walk::search(&query));
    let code = i32::from(found.is_err());
    println!("{}", found.unwrap_or_else(|error| error.to_string()));
    std::process::exit(code)
}
