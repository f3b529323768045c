//! Flows written as JSON or YAML. A graph is data, so all of it can be checked before anything is spent.

mod check;
mod condition;
mod dependencies;
mod format;
mod mermaid;
mod outline;
mod read;
mod reference;
mod run;
mod shape;

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{AgentOptions, ExecOptions};
use condition::Condition;
pub use format::graph_schema;
pub use outline::NodeOutline;
use reference::{Reference, Template, templates_in};

/// Names that references use for things other than nodes, so no node may have one.
const RESERVED: [&str; 5] = ["input", "item", "index", "round", "previous"];

pub(crate) struct Graph {
    nodes: Vec<Node>,
    output: Option<Value>,
    /// The problems found in parsing. They are kept so that they can be listed together with those that
    /// checking finds.
    parse_problems: Vec<String>,
}

struct Node {
    name: String,
    kind: NodeKind,
    needs: Vec<String>,
    when: Vec<Condition>,
    for_each: Option<Reference>,
    /// How many items of `for_each` run at once.
    limit: usize,
    allow_failure: bool,
}

enum NodeKind {
    Agent {
        prompt: Template,
        checks: Vec<Template>,
        options: Box<AgentOptions>,
    },
    Command {
        command: Template,
        options: ExecOptions,
    },
    Constant(Value),
    Gate {
        question: Template,
        revises: Option<String>,
        rounds: u64,
    },
    Flow {
        name: String,
        input: Value,
    },
    Loop {
        nodes: Vec<Node>,
        until: Vec<Condition>,
        max: u64,
    },
    /// A node that could not be parsed.
    Broken,
}

impl Node {
    /// The references in the node's prompt, checks, command, question or value. Those inside a loop are left
    /// out.
    fn own_references(&self) -> Vec<Reference> {
        let templates = match &self.kind {
            NodeKind::Agent { prompt, checks, .. } => checks.iter().chain([prompt]).cloned().collect(),
            NodeKind::Command { command: text, .. } | NodeKind::Gate { question: text, .. } => {
                vec![text.clone()]
            }
            NodeKind::Constant(value) | NodeKind::Flow { input: value, .. } => {
                templates_in(value).into_iter().flatten().collect()
            }
            NodeKind::Loop { .. } | NodeKind::Broken => Vec::new(),
        };
        templates.iter().flat_map(Template::references).cloned().collect()
    }

    /// The names outside this node that it refers to or needs.
    fn mentions(&self) -> BTreeSet<String> {
        let heading =
            self.when.iter().map(|condition| condition.subject.clone()).chain(self.for_each.clone());
        let mut names: BTreeSet<_> = heading
            .chain(self.own_references())
            .map(|reference| reference.name)
            .chain(self.needs.clone())
            .collect();
        match &self.kind {
            NodeKind::Gate { revises, .. } => names.extend(revises.clone()),
            NodeKind::Loop { nodes, until, .. } => {
                let inner = nodes
                    .iter()
                    .flat_map(Self::mentions)
                    .chain(until.iter().map(|condition| condition.subject.name.clone()));
                names.extend(inner.filter(|name| nodes.iter().all(|node| node.name != *name)));
            }
            _ => {}
        }
        names
    }
}

/// `nodes`, and those in their loops.
fn all(nodes: &[Node]) -> Vec<&Node> {
    let inner = |node| match node {
        &Node { kind: NodeKind::Loop { ref nodes, .. }, .. } => all(nodes),
        _ => Vec::new(),
    };
    nodes.iter().chain(nodes.iter().flat_map(inner)).collect()
}

impl Graph {
    pub fn outside_agents(&self) -> Vec<(&str, &str)> {
        let named = all(&self.nodes).into_iter().filter_map(|node| match &node.kind {
            NodeKind::Agent { options, .. } => Some((&*node.name, options.outside.as_deref()?)),
            _ => None,
        });
        named.collect()
    }

    /// The name or path of each flow that a node calls.
    pub fn called_flows(&self) -> Vec<&str> {
        let names = all(&self.nodes).into_iter().filter_map(|node| match &node.kind {
            NodeKind::Flow { name, .. } => Some(&**name),
            _ => None,
        });
        names.collect()
    }

    /// Whether any reference reaches this field of the graph's input.
    pub fn reads_input(&self, field: &str) -> bool {
        let output = Vec::from_iter(self.output.iter().flat_map(templates_in).flatten());
        let mut references = Vec::from_iter(output.iter().flat_map(Template::references).cloned());
        for node in all(&self.nodes) {
            let until = if let NodeKind::Loop { until, .. } = &node.kind { &until[..] } else { &[] };
            references.extend(node.when.iter().chain(until).map(|condition| condition.subject.clone()));
            references.extend(node.for_each.clone());
            references.extend(node.own_references());
        }
        references.iter().any(|Reference { name, path }| {
            name == "input" && path.first().is_none_or(|first| first == field)
        })
    }

    pub fn has_gate(&self) -> bool {
        all(&self.nodes).iter().any(|node| matches!(node.kind, NodeKind::Gate { .. }))
    }
}
