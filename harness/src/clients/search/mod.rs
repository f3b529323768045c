//! Searches files. The search runs as a copy of Bogie in the sandbox, so it finds nothing that a command could not
//! read.

mod walk;

use std::time::Duration;

use bogie_rail::{Command, CommandOutput, Environment, ToolError};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::import::rule::PathPattern;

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
    /// A kind of file that ripgrep knows, such as `py`.
    pub file_type: Option<String>,
    /// The files whose lines may not be shown.
    pub denied: Vec<PathPattern>,
    pub ignores_case: bool,
    /// True if a match may span lines.
    pub multiline: bool,
    /// How many lines before and after each match are shown.
    pub before: usize,
    pub after: usize,
    pub mode: Mode,
    /// How many lines of the results are passed over, and how many are shown after those.
    pub skip: usize,
    pub limit: Option<usize>,
    /// The results stop once they have this many bytes.
    pub output_bytes: usize,
    /// The most that is shown of one line.
    pub line_bytes: usize,
}

// What the results are. A doc comment here would turn the schema into a `oneOf`, which some providers refuse.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Mode {
    #[default]
    Content,
    FilesWithMatches,
    Count,
    // All that lies directly in the folder `path`, even what git ignores.
    #[schemars(skip)]
    Entries,
}

impl Default for Query {
    fn default() -> Self {
        Self {
            regex: None,
            path: None,
            glob: None,
            file_type: None,
            denied: Vec::new(),
            ignores_case: false,
            multiline: false,
            before: 0,
            after: 0,
            mode: Mode::Content,
            skip: 0,
            limit: None,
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
