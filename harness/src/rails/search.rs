//! The `grep` and `glob` tools.

use std::sync::Arc;

use bogie_rail::{
    Effect, Environment, Output, RailFactory, RailInfo, Timeout, Tool, ToolError, ToolSpec, Toolbox,
    async_trait,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::clients::search::{self, Query};

const NAME: &str = "search";
const GREP: &str =
    "Find lines by regular expression (Rust syntax; `(?i)` ignores case), except in files that git ignores.";
const GLOB: &str =
    "List the files that match a pattern such as `*.rs` or `src/**/test_*`, except those that git ignores.";

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Options {
    /// The results stop once they have this many bytes, and the rest are counted.
    #[schemars(range(min = 1, max = 131_072))]
    output_bytes: usize,
    /// The most bytes of one matching line that are shown.
    #[schemars(range(min = 16, max = 131_072))]
    line_bytes: usize,
    /// How long one search may take.
    timeout: Timeout,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            output_bytes: search::OUTPUT_BYTES,
            line_bytes: search::LINE_BYTES,
            timeout: Timeout::seconds(60),
        }
    }
}

pub(super) fn factory() -> Arc<dyn RailFactory> {
    let info = RailInfo::new(NAME, "Lets the model find files and lines.");
    info.usual().tool("grep", GREP).tool("glob", GLOB).factory(|options, context| {
        let searcher = Searcher { options, environment: context.environment.clone() };
        Ok(Toolbox::new(NAME, vec![Arc::new(Grep(searcher.clone())), Arc::new(Glob(searcher))]))
    })
}

#[derive(Clone)]
struct Searcher {
    options: Options,
    environment: Arc<dyn Environment>,
}

impl Searcher {
    async fn run(&self, query: Query) -> Result<Output, ToolError> {
        let Options { output_bytes, line_bytes, timeout } = self.options;
        let query = Query { output_bytes, line_bytes, ..query };
        search::search(&*self.environment, &query, timeout.0).await.map(Output::text)
    }
}

struct Grep(Searcher);

#[derive(Deserialize, JsonSchema)]
struct GrepArguments {
    pattern: String,
    /// Default: the workspace
    path: Option<String>,
    /// Only files that match, such as `*.py`
    glob: Option<String>,
    /// Lines around each match
    context: Option<usize>,
}

#[async_trait]
impl Tool for Grep {
    fn spec(&self) -> ToolSpec {
        ToolSpec::of::<GrepArguments>("grep", GREP)
    }

    fn effect(&self) -> Effect {
        Effect::Read
    }

    async fn run(&self, arguments: Value) -> Result<Output, ToolError> {
        let GrepArguments { pattern, path, glob, context } = self.spec().parse(arguments)?;
        self.0
            .run(Query {
                regex: Some(pattern),
                path,
                glob,
                context: context.unwrap_or(0),
                ..Query::default()
            })
            .await
    }
}

struct Glob(Searcher);

#[derive(Deserialize, JsonSchema)]
struct GlobArguments {
    pattern: String,
    /// Default: the workspace
    path: Option<String>,
}

#[async_trait]
impl Tool for Glob {
    fn spec(&self) -> ToolSpec {
        ToolSpec::of::<GlobArguments>("glob", GLOB)
    }

    fn effect(&self) -> Effect {
        Effect::Read
    }

    async fn run(&self, arguments: Value) -> Result<Output, ToolError> {
        let GlobArguments { pattern, path } = self.spec().parse(arguments)?;
        self.0.run(Query { glob: Some(pattern), path, ..Query::default() }).await
    }
}
