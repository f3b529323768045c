//! A flow that has been read from a file: a script or a graph.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::graph::{Graph, NodeOutline};
use crate::schema::Schema;
use crate::script::Script;
use crate::{Library, Wf, arguments};

const SOURCE_BYTES: u64 = 256 * 1024;

/// A flow's name, description and input schema.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Meta {
    /// The flow's name. By default, that of its file.
    pub name: String,
    /// One line that says what the flow does.
    pub description: String,
    /// The heading that the flow is listed under.
    pub group: Option<String>,
    /// A JSON Schema for the flow's input.
    pub input: Option<Value>,
}

/// A flow that is ready to run.
#[non_exhaustive]
pub struct Flow {
    /// The flow's name, description and input schema.
    pub meta: Meta,
    /// The flow's path, or the name of a built-in flow. [`Library::open`] finds it by this from any folder.
    pub source: String,
    folder: PathBuf,
    body: FlowBody,
}

enum FlowBody {
    Script(Script),
    Graph(Graph),
}

/// The output of a flow that finished.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct FlowOutput {
    /// The flow's result.
    pub value: Value,
    /// The result for a terminal.
    pub text: String,
    /// The flow's own part of the run's report, in Markdown.
    pub report: Option<String>,
}

impl From<Value> for FlowOutput {
    fn from(value: Value) -> Self {
        let text = value.as_str().map_or_else(|| format!("{value:#}"), Into::into);
        Self { text: if value.is_null() { String::new() } else { text }, value, report: None }
    }
}

/// One command that passes if all of `checks` do.
#[doc(hidden)]
pub fn as_one_command(checks: &[String]) -> Option<String> {
    match checks {
        [] | [_] => checks.first().cloned(),
        many => Some(many.iter().map(|check| format!("(\n{check}\n)")).collect::<Vec<_>>().join(" && ")),
    }
}

/// The text of a flow's file, or of one that it imports.
pub(crate) fn read_source(path: &Path) -> Result<String> {
    let mut text = String::new();
    let read = match path.metadata() {
        Ok(file) if !file.is_file() => Err(std::io::Error::other("it is not a plain file")),
        Ok(file) if file.len() > SOURCE_BYTES => {
            Err(std::io::Error::other(format!("it is larger than {} KiB", SOURCE_BYTES >> 10)))
        }
        _ => std::fs::File::open(path).and_then(|file| file.take(SOURCE_BYTES).read_to_string(&mut text)),
    };
    read.map_err(|error| Error::in_context(path.display(), error))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

impl Flow {
    /// Parses `text` as a script or a graph, according to the extension of `path`.
    pub async fn parse(path: &Path, text: &str) -> Result<Self> {
        let source = path.display().to_string();
        let (mut meta, body) =
            match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
                "ts" | "mts" | "js" | "mjs" => Script::load(&source, text)
                    .await
                    .map(|(meta, script)| (meta, FlowBody::Script(script)))?,
                kind @ ("json" | "yaml" | "yml") => {
                    let (meta, graph) =
                        Graph::parse(text, kind == "json").map_err(|error| error.within(&source))?;
                    (meta, FlowBody::Graph(graph))
                }
                _ => {
                    return Err(Error::invalid(format!(
                        "{source}: a flow's file ends in .ts, .js, .yaml or .json"
                    )));
                }
            };
        if meta.name.trim().is_empty() {
            meta.name = path.file_stem().unwrap_or_default().to_string_lossy().into();
        }
        Ok(Self { meta, source, folder: path.parent().unwrap_or(path).into(), body })
    }

    /// Lists every problem that can be found without running the flow. `role` returns what is wrong with a
    /// role's name, if anything.
    pub async fn check(
        &self,
        library: &Library,
        role: &(dyn Fn(&str) -> Option<String> + Sync),
    ) -> Result<()> {
        let problems = self.problems(library, role, Vec::new()).await;
        if problems.is_empty() {
            Ok(())
        } else {
            Err(Error::invalid(problems.join("\n")).within(&self.source))
        }
    }

    /// The flow's problems, one a line. `callers` are the sources of the graphs that call this flow,
    /// outermost first.
    pub(crate) async fn problems(
        &self,
        library: &Library,
        role: &(dyn Fn(&str) -> Option<String> + Sync),
        mut callers: Vec<String>,
    ) -> Vec<String> {
        let mut problems = Vec::from_iter(
            self.meta
                .input
                .as_ref()
                .and_then(|input| Schema::new(input).err())
                .map(|error| format!("input: {error}")),
        );
        if let FlowBody::Graph(graph) = &self.body {
            callers.push(self.source.clone());
            problems.extend(graph.problems(&self.meta, library, &self.folder, role, callers).await);
        }
        problems
    }

    /// Each node of a graph that names an outside agent, with that name. Empty for a script, whose agents are
    /// known only when it runs.
    #[doc(hidden)]
    pub fn outside_agents(&self) -> Vec<(&str, &str)> {
        if let FlowBody::Graph(graph) = &self.body { graph.outside_agents() } else { Vec::new() }
    }

    /// Whether the flow is a graph with a `gate` node, at which a person is asked.
    #[doc(hidden)]
    pub fn has_gate(&self) -> bool {
        matches!(&self.body, FlowBody::Graph(graph) if graph.has_gate())
    }

    /// A graph as a Mermaid chart. `None` for a script, which has no fixed shape.
    pub fn mermaid(&self) -> Option<String> {
        match &self.body {
            FlowBody::Graph(graph) => Some(graph.mermaid()),
            FlowBody::Script(_) => None,
        }
    }

    /// A graph's nodes. `None` for a script, which has no fixed shape.
    #[doc(hidden)]
    pub fn outline(&self) -> Option<Vec<NodeOutline>> {
        match &self.body {
            FlowBody::Graph(graph) => Some(graph.outline()),
            FlowBody::Script(_) => None,
        }
    }

    /// The flow's own file and those that it cannot run without: the files that a script imports when it loads, and
    /// the flows that a graph calls by path or finds beside itself. A built-in flow has none.
    #[doc(hidden)]
    pub async fn files(&self, library: &Library) -> BTreeSet<PathBuf> {
        let mut files = BTreeSet::new();
        self.add_files(library, &mut files).await;
        files
    }

    async fn add_files(&self, library: &Library, files: &mut BTreeSet<PathBuf>) {
        if Library::built_in(&self.source).is_some() || !files.insert(self.source.clone().into()) {
            return;
        }
        match &self.body {
            FlowBody::Script(script) => files.extend(script.files()),
            FlowBody::Graph(graph) => {
                for name in graph.called_flows() {
                    // A flow that cannot be opened is among the graph's problems already.
                    if let Ok(called) = library.open(name, &self.folder).await
                        && (name.contains(['/', '.']) || called.folder == self.folder)
                    {
                        Box::pin(called.add_files(library, files)).await;
                    }
                }
            }
        }
    }

    /// Whether the flow parses its command line itself, with a `prepare` function.
    #[doc(hidden)]
    pub fn prepares(&self) -> bool {
        matches!(&self.body, FlowBody::Script(script) if script.has("prepare"))
    }

    /// Makes the flow's input from a command line, and from the run's `checks` and `goal`. A script's `prepare` gets
    /// both of those, and any other flow gets the ones that its schema names.
    pub async fn prepare(&self, argv: &[String], checks: &[String], goal: Option<&str>) -> Result<Value> {
        let mut whole = json!({"argv": argv});
        let given = json!({"check": as_one_command(checks), "goal": goal});
        let given = given.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        for (name, value) in given.clone() {
            whole[name] = value.clone();
        }
        if let FlowBody::Script(script) = &self.body
            && let Some(args) = script.call("prepare", whole).await?
        {
            return self.accept(args);
        }
        let schema = self.meta.input.clone().unwrap_or_default();
        // With no schema to refuse it, a field that a graph never reads would silently take words from the task.
        let is_field = |name: &str| match (&self.body, &self.meta.input) {
            (FlowBody::Graph(graph), None) => ["task", "check"].contains(&name) || graph.reads_input(name),
            _ => true,
        };
        let mut args = arguments::parse(argv, &schema, is_field)?;
        for (name, value) in given.filter(|(name, _)| schema["properties"].get(name).is_some()) {
            if args[name].is_null() {
                args[name] = value.clone();
            }
        }
        self.accept(args)
    }

    /// Like [`prepare`](Self::prepare), for an input that is an object already. No text in it is read as a flag.
    pub async fn prepare_input(&self, args: &Value, checks: &[String], goal: Option<&str>) -> Result<Value> {
        let word =
            args["task"].as_str().filter(|_| self.prepares()).map_or_else(|| args.to_string(), Into::into);
        self.prepare(&[word], checks, goal).await
    }

    /// Whether the flow works off a backlog, as its input says by a field that has that name and that `format`.
    pub fn takes_backlog(&self) -> bool {
        self.meta.input.as_ref().is_some_and(|input| input["properties"]["backlog"]["format"] == "backlog")
    }

    /// Fills in the input schema's defaults, and checks `args` against the schema.
    pub fn accept(&self, mut args: Value) -> Result<Value> {
        let Some(schema) = &self.meta.input else { return Ok(args) };
        if let Some(fields) = args.as_object_mut() {
            for (name, field) in schema["properties"].as_object().into_iter().flatten() {
                if let Some(default) = field.get("default") {
                    fields.entry(name).or_insert(default.clone());
                }
            }
        }
        let unfit = |problems| Error::invalid(problems).within(&format!("the input of {}", self.meta.name));
        Schema::new(schema)?.check(&args).map(|()| args).map_err(unfit)
    }

    /// The id that the script's `id` function gives a run with these `args`, if it gives one.
    pub async fn id(&self, args: &Value) -> Result<Option<String>> {
        let FlowBody::Script(script) = &self.body else { return Ok(None) };
        match script.call("id", args.clone()).await? {
            None | Some(Value::Null) => Ok(None),
            Some(Value::String(id)) => Ok(Some(id)),
            Some(_) => Err(Error::invalid("`id` must return a string").within(&self.source)),
        }
    }

    /// Runs the flow within the budget and phase of `wf`, on `args` that it has [accepted](Self::accept).
    pub async fn run(&self, wf: &Wf, args: Value) -> Result<FlowOutput> {
        let mut wf = wf.clone();
        wf.folder.clone_from(&self.folder);
        match &self.body {
            FlowBody::Script(script) => script.run(wf, args).await,
            FlowBody::Graph(graph) => {
                graph.run(&wf, args).await.map(FlowOutput::from).map_err(|error| error.within(&self.source))
            }
        }
    }
}
