//! A graph's shape, for drawing it.

use std::collections::BTreeSet;

use serde::Serialize;

use super::dependencies::Dependencies;
use super::{Graph, Node, NodeKind};

/// One node of a graph.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct NodeOutline {
    /// The node's name.
    pub name: String,
    /// The key that says what the node does, such as `agent`, or `broken` if it could not be parsed.
    pub kind: String,
    /// The node's role, child flow, conditions and repetition, in words.
    pub remarks: Vec<String>,
    /// The indexes, in the same list, of the nodes that this one waits for.
    pub needs: Vec<usize>,
    /// The index of the node that a gate's comments go back to.
    pub revises: Option<usize>,
    /// The nodes of a loop.
    pub nodes: Vec<NodeOutline>,
}

impl Graph {
    pub fn outline(&self) -> Vec<NodeOutline> {
        outline(&self.nodes)
    }
}

fn outline(nodes: &[Node]) -> Vec<NodeOutline> {
    let index_of = |name: &String| nodes.iter().position(|node| node.name == *name);
    let one = |(node, waits): (&Node, BTreeSet<usize>)| {
        let mut revised = None;
        let mut inner = Vec::new();
        let (kind, remark) = match &node.kind {
            NodeKind::Agent { options, .. } => ("agent", options.role.clone()),
            NodeKind::Command { .. } => ("command", None),
            NodeKind::Constant(_) => ("constant", None),
            NodeKind::Flow { name, .. } => ("flow", Some(name.clone())),
            NodeKind::Broken => ("broken", None),
            NodeKind::Gate { revises, .. } => {
                revised = revises.as_ref().and_then(index_of);
                ("gate", None)
            }
            NodeKind::Loop { nodes, max, .. } => {
                inner = outline(nodes);
                ("loop", Some(format!("up to {max} rounds")))
            }
        };
        let each = node
            .for_each
            .iter()
            .map(|list| format!("each of {}", list.to_string().trim_matches(['$', '{', '}'])));
        let when = node.when.iter().map(|condition| format!("when {}", condition.text));
        NodeOutline {
            name: node.name.clone(),
            kind: kind.into(),
            remarks: remark.into_iter().chain(each).chain(when).collect(),
            needs: waits.into_iter().collect(),
            revises: revised,
            nodes: inner,
        }
    };
    nodes.iter().zip(Dependencies::of(nodes).waits).map(one).collect()
}
