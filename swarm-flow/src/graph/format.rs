//! The format of a graph's file, as types from which its JSON Schema is derived.
//!
//! `read` takes a file key by key instead of deserializing these types, so that it can report every problem at
//! once. A test here fails if the two differ in their keys. The doc comments become the schema's descriptions.

#![expect(dead_code, reason = "only the types' schema is used")]

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde_json::Value;

use super::read::MAX_COUNT;
use crate::flow::Meta;

/// The JSON Schema of a graph's file, whether that is JSON or YAML.
///
/// It covers keys and types. References, cycles, roles and child flows are left to
/// [`Flow::check`](crate::Flow::check).
pub fn graph_schema() -> Value {
    schemars::schema_for!(GraphFile).to_value()
}

/// A flow of agents, commands and questions, written as data.
#[derive(JsonSchema)]
#[schemars(title = "Bogie graph", deny_unknown_fields)]
struct GraphFile {
    #[schemars(flatten)]
    top_level_meta: Meta,
    /// The keys `name`, `description`, `group` and `input`, grouped as in a script.
    meta: Option<Meta>,
    /// The nodes, by name. A node starts when those that it refers to or `needs` have ended.
    nodes: Nodes,
    /// The graph's result, which may hold references. By default, the value of the last node that is not a gate.
    output: Option<Value>,
}

/// Nodes by name.
#[derive(JsonSchema)]
#[schemars(extend("minProperties" = 1))]
struct Nodes(BTreeMap<String, Node>);

/// A node has exactly one of the keys `agent`, `command`, `constant`, `gate`, `flow` and `loop`.
#[derive(JsonSchema)]
#[schemars(untagged)]
enum Node {
    Agent(AgentNode),
    Command(CommandNode),
    Constant(ConstantNode),
    Gate(GateNode),
    Flow(FlowNode),
    Loop(LoopNode),
}

/// The keys that any node may have.
#[derive(JsonSchema)]
struct CommonKeys {
    /// The nodes to wait for, besides those that this one refers to.
    needs: Option<OneOrMany>,
    /// Conditions that must all hold, such as `not test.ok`. Otherwise the node is skipped and gives null.
    when: Option<OneOrMany>,
    /// A reference to a list. The node runs for each `${item}` and `${index}`, and its value is a list.
    for_each: Option<String>,
    /// How many items of `for_each` run at once; 8 by default.
    limit: Option<Count>,
    /// Whether the graph goes on if this node fails.
    allow_failure: Option<bool>,
}

/// Runs an agent. The node's value is its answer.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct AgentNode {
    /// The prompt.
    agent: String,
    /// The agent's role.
    role: Option<String>,
    /// The agent's model, as `PROVIDER/NAME`.
    model: Option<String>,
    /// A JSON Schema that the answer must fit.
    schema: Option<Value>,
    /// Commands that must pass before the agent may finish.
    check: Option<OneOrMany>,
    /// What a judge must find true before the agent may finish.
    goal: Option<String>,
    /// How long the agent may take.
    timeout: Option<Timeout>,
    /// The most replies from the model.
    max_turns: Option<u64>,
    /// Whether the agent works in a worktree of its own, which is merged when it succeeds.
    worktree: Option<bool>,
    /// The name of an outside agent that does the work.
    outside: Option<String>,
    #[schemars(flatten)]
    common: CommonKeys,
}

/// Runs a command in the sandbox. The node's value is `{ok, code, output}`.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct CommandNode {
    /// A line for bash.
    command: String,
    /// How long the command may take.
    timeout: Option<Timeout>,
    /// Whether the command may run again if a crash cut it off.
    repeatable: Option<bool>,
    #[schemars(flatten)]
    common: CommonKeys,
}

/// Gives a value.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct ConstantNode {
    /// Any value, which may hold references.
    constant: Value,
    #[schemars(flatten)]
    common: CommonKeys,
}

/// Asks a person to accept, reject or send back some work. The node's value is `{comments}`.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct GateNode {
    /// The question.
    gate: String,
    /// The agent node that the person's comments go back to.
    revises: Option<String>,
    /// The most rounds of comments; 3 by default.
    rounds: Option<Count>,
    #[schemars(flatten)]
    common: CommonKeys,
}

/// Runs another flow. The node's value is its result.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct FlowNode {
    /// The flow's name or path.
    flow: String,
    /// The flow's input, which may hold references.
    input: Option<Value>,
    #[schemars(flatten)]
    common: CommonKeys,
}

/// Runs nodes in rounds. The node's value is the values of their last round, by name.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct LoopNode {
    /// The nodes of one round. They see `${round}` and `${previous.NODE}`.
    #[schemars(rename = "loop")]
    nodes: Nodes,
    /// The most rounds.
    max: Count,
    /// Conditions that end the loop once they all hold.
    until: Option<OneOrMany>,
    #[schemars(flatten)]
    common: CommonKeys,
}

/// One string, or a list of them.
#[derive(JsonSchema)]
#[schemars(untagged)]
enum OneOrMany {
    One(String),
    Many(Vec<String>),
}

/// A number of seconds above 0, or a time such as `10m`.
#[derive(JsonSchema)]
#[schemars(untagged)]
enum Timeout {
    Seconds(#[schemars(extend("exclusiveMinimum" = 0))] f64),
    Text(String),
}

/// A number of rounds or items.
#[derive(JsonSchema)]
struct Count(#[schemars(range(min = 1, max = MAX_COUNT))] u64);

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::json;

    use super::*;
    use crate::graph::Graph;
    use crate::graph::read::{COMMON, KINDS, TOP_LEVEL};
    use crate::schema::Schema;

    /// Asserts that the schema and the reader both accept a graph, or both refuse it.
    #[track_caller]
    fn check(yaml: &str, is_valid: bool) {
        let validated = Schema::new(&graph_schema()).unwrap().check(&serde_saphyr::from_str(yaml).unwrap());
        assert_eq!(validated.is_ok(), is_valid, "the schema: {validated:?} for {yaml}");
        let problems = Graph::parse(yaml, false).unwrap().1.parse_problems;
        assert_eq!(problems.is_empty(), is_valid, "the reader: {problems:?} for {yaml}");
    }

    #[test]
    fn every_graph_that_is_shipped_or_shown_fits_the_schema() {
        let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        let mut graphs = Vec::new();
        for entry in walk(&root, &["examples", "swarm-flow/flows", "cli/src", "docs"]) {
            let read = || std::fs::read_to_string(&entry).unwrap();
            match entry.extension().and_then(|extension| extension.to_str()) {
                Some("yaml" | "yml") => graphs.push(read()),
                Some("md") => {
                    for block in read().split("```yaml\n").skip(1) {
                        graphs.push(block.split("```").next().unwrap().to_owned());
                    }
                }
                _ => {}
            }
        }
        graphs.retain(|text| text.lines().any(|line| line == "nodes:"));
        assert!(graphs.len() >= 4, "only {} graphs were found", graphs.len());
        for graph in graphs {
            check(&graph, true);
        }
    }

    fn walk(root: &std::path::Path, folders: &[&str]) -> Vec<std::path::PathBuf> {
        let mut pending: Vec<_> = folders.iter().map(|folder| root.join(folder)).collect();
        let mut files = Vec::new();
        while let Some(path) = pending.pop() {
            match path.read_dir() {
                Ok(entries) => pending.extend(entries.map(|entry| entry.unwrap().path())),
                Err(_) => files.push(path),
            }
        }
        files
    }

    #[test]
    fn the_other_forms_that_the_reader_takes_fit_the_schema() {
        check("{meta: {name: a}, group: null, nodes: {a: {constant: null}}}", true);
        check("nodes: {a: {flow: solo, input: {task: x}, needs: [b], when: [b.ok], limit: 1000}}", true);
        check("nodes: {a: {command: x, timeout: 1.5}, b: {agent: x, timeout: 10m, check: [x]}}", true);
    }

    #[test]
    fn an_unknown_key_or_a_wrong_value_does_not_fit_the_schema() {
        check("{nodes: {a: {agent: x}}, outptu: x}", false);
        check("{nodes: {a: {agent: x}}, meta: {nmae: x}}", false);
        check("nodes: {a: {agent: x, rol: planner}}", false);
        check("nodes: {a: {max: 2, loop: {b: {command: x, role: planner}}}}", false);
        check("nodes: {a: {agent: x, command: x}}", false);
        check("nodes: {a: {needs: b}}", false);
        check("nodes: {a: {loop: {b: {command: x}}}}", false);
        check("nodes: {a: {gate: x, rounds: 1001}}", false);
        check("nodes: {a: {command: x, timeout: 0}}", false);
        check("nodes: {}", false);
    }

    #[test]
    fn the_schema_has_exactly_the_readers_keys() {
        fn keys(schema: &Value) -> BTreeSet<&str> {
            schema["properties"].as_object().unwrap().keys().map(String::as_str).collect()
        }
        let schema = graph_schema();
        assert_eq!(keys(&schema), TOP_LEVEL.into_iter().chain(["meta"]).collect());
        let kinds = schema["$defs"]["Node"]["anyOf"].as_array().unwrap();
        assert_eq!(kinds.len(), KINDS.len());
        for (variant, (kind, further)) in kinds.iter().zip(KINDS) {
            let node = schema.pointer(&variant["$ref"].as_str().unwrap()[1..]).unwrap();
            assert_eq!(keys(node), [&[kind], further, &COMMON].concat().into_iter().collect());
            assert_eq!(node["required"][0], json!(kind));
        }
    }
}
