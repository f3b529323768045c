//! The `grep` and `glob` tools.

use std::sync::Arc;

use bogie_rail::{
    Effect, Environment, Output, RailFactory, RailInfo, Timeout, Tool, ToolError, ToolSpec, Toolbox,
    async_trait,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::clients::search::{self, Mode, Query};
use crate::config::import::rule::{ImportedRule, PathPattern};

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
        let denied = ImportedRule::unreadable(&context.agent.setting::<Vec<_>>("imported_rules")?);
        let searcher = Searcher { options, environment: context.environment.clone(), denied };
        Ok(Toolbox::new(NAME, vec![Arc::new(Grep(searcher.clone())), Arc::new(Glob(searcher))]))
    })
}

#[derive(Clone)]
struct Searcher {
    options: Options,
    environment: Arc<dyn Environment>,
    /// The files that imported rules deny or ask about. A search of a folder passes over them.
    denied: Vec<PathPattern>,
}

impl Searcher {
    async fn run(&self, query: Query) -> Result<Output, ToolError> {
        let Options { output_bytes, line_bytes, timeout } = self.options;
        // The `policy` rail has judged a call that names such a file itself.
        let named = self.environment.workspace().join(query.path.as_deref().unwrap_or_default());
        let denied = self.denied.iter().filter(|pattern| !pattern.covers(&named)).cloned().collect();
        let query = Query { output_bytes, line_bytes, denied, ..query };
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
    output_mode: Option<Mode>,
    /// The most lines of output
    head_limit: Option<usize>,
    #[serde(rename = "-A")]
    after: Option<usize>,
    #[serde(rename = "-B")]
    before: Option<usize>,
    #[serde(rename = "-i", default)]
    ignores_case: bool,
    #[serde(rename = "type")]
    file_type: Option<String>,
    #[serde(default)]
    multiline: bool,
    #[serde(default)]
    literal: bool,
    #[serde(default)]
    offset: usize,
}

/// Arguments that models know from other harnesses. They are taken, but describing them would cost tokens in every request.
const UNDESCRIBED: [&str; 7] = ["-A", "-B", "-i", "type", "multiline", "literal", "offset"];

#[async_trait]
impl Tool for Grep {
    fn spec(&self) -> ToolSpec {
        let mut spec = ToolSpec::of::<GrepArguments>("grep", GREP);
        if let Some(properties) = spec.parameters["properties"].as_object_mut() {
            properties.retain(|name, _| !UNDESCRIBED.contains(&name.as_str()));
        }
        spec
    }

    fn effect(&self) -> Effect {
        Effect::Read
    }

    async fn run(&self, arguments: Value) -> Result<Output, ToolError> {
        let given: GrepArguments = ToolSpec::of::<GrepArguments>("grep", GREP).parse(arguments)?;
        let query = Query {
            regex: Some(if given.literal { regex::escape(&given.pattern) } else { given.pattern }),
            path: given.path,
            glob: given.glob,
            file_type: given.file_type,
            ignores_case: given.ignores_case,
            multiline: given.multiline,
            before: given.before.or(given.context).unwrap_or(0),
            after: given.after.or(given.context).unwrap_or(0),
            mode: given.output_mode.unwrap_or_default(),
            skip: given.offset,
            limit: given.head_limit.filter(|&limit| limit > 0),
            ..Query::default()
        };
        self.0.run(query).await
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
