//! Tools that are described only when the model asks.
//!
//! Adding a tool to a request would change its prefix and void the cache. So the list of tools never
//! changes: one tool returns descriptions as ordinary results, and carries the calls too.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde_json::Value;

use crate::{Call, Effect, Gate, Output, Tool, ToolError, ToolSpec, Toolset, clip, covers, fill};

/// The name of the tool that describes and calls the tools that are not described up front.
pub const MORE_TOOLS: &str = "more_tools";
/// That tool's default description, in which `{tools}` stands for the names of the tools that it reaches.
pub const MORE_TOOLS_DESCRIPTION: &str = "Reaches these tools: {tools}. Give `name` (or a keyword) alone to read about one, then add `arguments` to call it.";
const MOST_DESCRIBED: usize = 5;
/// A larger set is listed by names alone.
const MOST_SUMMED_UP: usize = 60;

pub(crate) struct MoreTools {
    pub specs: Vec<ToolSpec>,
    pub sets: Vec<Arc<dyn Toolset>>,
    pub gate: Gate,
    pub descriptions: BTreeMap<String, String>,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "the stack reads `arguments`, in `unwrap`")]
struct Arguments {
    name: String,
    // Gemini refuses an object that has no properties, or leaves it empty.
    /// A JSON object, as text
    arguments: Option<String>,
}

/// `spec` with the user's description of the tool, if `descriptions` has one.
pub(crate) fn described(mut spec: ToolSpec, descriptions: &BTreeMap<String, String>) -> ToolSpec {
    if let Some(description) = descriptions.get(&spec.name) {
        spec.description = description.trim().into();
    }
    spec
}

/// The inner call, if `call` is one of `more_tools` with `arguments`.
pub(crate) fn unwrap(call: &Call) -> Option<Call> {
    let fields = (call.name == MORE_TOOLS).then(|| call.parsed().ok())??;
    let arguments = match fields.get("arguments")? {
        Value::Null => return None,
        Value::String(json) if json.trim().is_empty() => return None,
        Value::String(json) => json.clone(),
        other => other.to_string(),
    };
    Some(Call::new(&call.id, fields.get("name")?.as_str()?, arguments))
}

impl MoreTools {
    fn names(&self) -> String {
        let sets = self.sets.iter().map(|set| format!("the set {}", set.name()));
        self.specs.iter().map(|spec| spec.name.clone()).chain(sets).collect::<Vec<_>>().join(", ")
    }

    /// The tools of `set` that pass the gate.
    fn specs_of(&self, set: &dyn Toolset) -> Vec<ToolSpec> {
        let tools = set.tools().into_iter().map(|tool| (tool.spec(), tool.effect()));
        tools
            .filter(|(spec, effect)| self.gate.admits(&spec.name, *effect))
            .map(|(spec, _)| described(spec, &self.descriptions))
            .collect()
    }

    async fn list(&self, set: &dyn Toolset) -> Result<Output, ToolError> {
        let (about, specs) = (set.ready().await?, self.specs_of(set));
        let line = |spec: &ToolSpec| match spec.description.lines().find(|line| !line.trim().is_empty()) {
            Some(first) if specs.len() <= MOST_SUMMED_UP => format!("{}: {:.100}\n", spec.name, first.trim()),
            _ => format!("{}\n", spec.name),
        };
        let lines: String = specs.iter().map(line).collect();
        let lines = if lines.is_empty() { "It has no tool that you may use." } else { &lines };
        Ok(Output::text(format!("{}\n\n{lines}", clip(&about, 4096)).trim()))
    }
}

#[async_trait]
impl Tool for MoreTools {
    fn spec(&self) -> ToolSpec {
        let sets = if self.sets.is_empty() { "" } else { " A set's name lists its tools." };
        let template = self.descriptions.get(MORE_TOOLS).map_or(MORE_TOOLS_DESCRIPTION, |own| own.trim());
        ToolSpec::of::<Arguments>(MORE_TOOLS, &(fill(template, &[("tools", &self.names())]) + sets))
    }

    fn effect(&self) -> Effect {
        Effect::Read
    }

    async fn run(&self, arguments: Value) -> Result<Output, ToolError> {
        let wanted = arguments["name"].as_str().ok_or("`name` must be a tool's name or a keyword")?.trim();
        let is_named = |set: &&Arc<dyn Toolset>| {
            set.name().rsplit("__").take(1).chain([set.name()]).any(|name| name.eq_ignore_ascii_case(wanted))
        };
        if let Some(set) = self.sets.iter().find(is_named) {
            return self.list(set.as_ref()).await;
        }
        // Only the sets that could hold it are waited for.
        let mut specs = self.specs.clone();
        let owner = self.sets.iter().find(|set| covers(set.name(), wanted));
        if let Some(set) = owner {
            set.ready().await?;
            specs.extend(self.specs_of(set.as_ref()));
        } else if specs.iter().all(|spec| spec.name != wanted) {
            for set in &self.sets {
                // A set that cannot start has no tools, and its rail warns the user.
                set.ready().await.ok();
                specs.extend(self.specs_of(set.as_ref()));
            }
        }
        let keyword = wanted.to_lowercase();
        let score = |spec: &ToolSpec| {
            let [name, about] = [&spec.name, &spec.description].map(|text| text.to_lowercase());
            let words = keyword.split_whitespace().take(16);
            words
                .map(|word| 2 * usize::from(name.contains(word)) + usize::from(about.contains(word)))
                .sum::<usize>()
        };
        match specs.iter().position(|spec| spec.name == wanted) {
            Some(at) => specs = vec![specs.swap_remove(at)],
            None => specs.retain(|spec| score(spec) > 0),
        }
        specs.sort_by_cached_key(|spec| Reverse(score(spec)));
        if specs.is_empty() {
            return Err(format!("no tool matches `{wanted}`. There are: {}.", self.names()).into());
        }
        let more = specs.len().saturating_sub(MOST_DESCRIBED);
        let more = if more > 0 { format!("\n{more} more match less well.") } else { String::new() };
        specs.truncate(MOST_DESCRIBED);
        Ok(Output::text(serde_json::to_string(&specs)? + &more))
    }
}
