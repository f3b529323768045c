//! The `grep` and `glob` tools. The search itself runs as a process in the sandbox, so it can find nothing
//! that a command could not read.

mod walk;

use std::sync::Arc;
use std::time::Duration;

use bogie_rail::{Effect, Output, Tool, ToolError, ToolSpec, async_trait};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Site;
use super::shell::{Job, Program};

const FLAG: &str = "--search-for-agent";
const TIME: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Kind {
    Grep,
    Glob,
}

pub(super) struct Search(pub Arc<Site>, pub Kind);

#[derive(Serialize, Deserialize)]
struct Query {
    pattern: String,
    path: Option<String>,
    glob: Option<String>,
    context: Option<usize>,
}

/// Does the search and exits, if that is what this process was started for.
pub(crate) fn serve() {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_none_or(|flag| flag != FLAG) {
        return;
    }
    let query = serde_json::from_slice(arguments.next().unwrap_or_default().as_encoded_bytes());
    let found = query.map_err(ToolError::from).and_then(|(kind, query)| walk::search(kind, &query));
    let code = i32::from(found.is_err());
    println!("{}", found.unwrap_or_else(|error| error.to_string()));
    std::process::exit(code)
}

#[async_trait]
impl Tool for Search {
    fn spec(&self) -> ToolSpec {
        let mut properties = json!({"pattern": {"type": "string"}, "path": {"type": "string", "description": "Default: the workspace"}});
        let (name, description) = match self.1 {
            Kind::Glob => (
                "glob",
                "List the files that match a pattern such as `*.rs` or `src/**/test_*`, except those that git ignores.",
            ),
            Kind::Grep => {
                properties["glob"] =
                    json!({"type": "string", "description": "Only files that match, such as `*.py`"});
                properties["context"] = json!({"type": "integer", "description": "Lines around each match"});
                (
                    "grep",
                    "Find lines by regular expression (Rust syntax; `(?i)` ignores case), except in files that git ignores.",
                )
            }
        };
        ToolSpec::new(name, description, properties, &["pattern"])
    }

    fn effect(&self) -> Effect {
        Effect::Read
    }

    async fn run(&self, arguments: Value) -> Result<Output, ToolError> {
        let query: Query = super::arguments::parse(&self.spec(), arguments)?;
        let query = serde_json::to_string(&(self.1, query))?;
        let (text, code) = Job::start(&self.0, Program::Own(&[FLAG, &query])).await?.finish(TIME).await?;
        let text = text.trim_end();
        match code {
            Some(0) => Ok(Output::text(text)),
            Some(_) => {
                Err(self.0.sandbox.explain(text).map_or(text.into(), |why| format!("{text}\n{why}")).into())
            }
            None => {
                Err(format!("the search took more than {} s; give a narrower `path`", TIME.as_secs()).into())
            }
        }
    }
}
