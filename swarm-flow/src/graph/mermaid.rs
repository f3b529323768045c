//! Draws a graph as a Mermaid chart.

use super::{Graph, Node, NodeKind, all};

impl Graph {
    pub fn mermaid(&self) -> String {
        let every = all(&self.nodes);
        let id = |node: &Node| {
            format!("n{}", every.iter().position(|other| std::ptr::eq(*other, node)).unwrap_or(0))
        };
        let mut lines = vec!["flowchart TD".to_owned()];
        draw(&self.nodes, &[], &id, &mut lines);
        lines.join("\n  ") + "\n"
    }
}

fn draw<'a>(nodes: &'a [Node], outer: &[&'a Node], id: &dyn Fn(&Node) -> String, lines: &mut Vec<String>) {
    let visible: Vec<_> = nodes.iter().chain(outer.iter().copied()).collect();
    let named = |name: &str| visible.iter().find(|node| node.name == name).map(|node| id(node));
    for node in nodes {
        let each = node.for_each.iter().map(|list| format!("for each of {list}"));
        let when = node.when.iter().map(|condition| format!("when {}", condition.text));
        let label = [node.name.clone()]
            .into_iter()
            .chain(each)
            .chain(when)
            .map(|line| escaped(&line))
            .collect::<Vec<_>>()
            .join("<br>");
        let own = id(node);
        match &node.kind {
            NodeKind::Loop { nodes, max, .. } => {
                lines.push(format!("subgraph {own} [\"{label}, up to {max} rounds\"]"));
                draw(nodes, &visible, id, lines);
                lines.push("end".into());
            }
            NodeKind::Gate { .. } => lines.push(format!("{own}{{\"{label}\"}}")),
            NodeKind::Agent { .. } => lines.push(format!("{own}(\"{label}\")")),
            NodeKind::Flow { .. } => lines.push(format!("{own}[[\"{label}\"]]")),
            _ => lines.push(format!("{own}[\"{label}\"]")),
        }
        let beside = |name: &&String| nodes.iter().any(|other| other.name == **name);
        lines.extend(
            node.mentions()
                .iter()
                .filter(beside)
                .filter_map(|name| Some(format!("{} --> {own}", named(name)?))),
        );
        if let NodeKind::Gate { revises: Some(name), .. } = &node.kind {
            lines.extend(named(name).map(|revised| format!("{own} -. comments .-> {revised}")));
        }
    }
}

/// Escapes punctuation as `#NUMBER;`, which Mermaid shows as that character and never reads as syntax.
fn escaped(text: &str) -> String {
    text.chars()
        .map(
            |c| {
                if c.is_alphanumeric() || " ._-".contains(c) {
                    c.into()
                } else {
                    format!("#{};", u32::from(c))
                }
            },
        )
        .collect()
}
