//! The dependencies among a list of nodes, and an order in which they can run.

use std::collections::BTreeSet;

use super::{Node, NodeKind};

/// Which nodes wait for which. A node is identified by its index in the list.
pub(super) struct Dependencies {
    /// For each node, the nodes that it refers to or needs.
    pub needs: Vec<BTreeSet<usize>>,
    /// For each node, its `needs` and the gates that may still have one of its inputs revised.
    pub waits: Vec<BTreeSet<usize>>,
    /// For each gate that revises a node: that node and those between it and the gate, in order.
    pub redone: Vec<Vec<usize>>,
    /// The nodes, each after all that it waits for. Those that are in a cycle or wait for one are missing.
    pub sorted: Vec<usize>,
}

impl Dependencies {
    pub fn of(nodes: &[Node]) -> Self {
        let find = |name: &String| nodes.iter().position(|node| node.name == *name);
        let needs: Vec<BTreeSet<_>> =
            nodes.iter().map(|node| node.mentions().iter().filter_map(find).collect()).collect();
        let mut above = vec![BTreeSet::new(); nodes.len()];
        let sorted = sort(&needs);
        for &node in &sorted {
            above[node] =
                needs[node].iter().flat_map(|&need| above[need].iter().copied().chain([need])).collect();
        }
        let mut waits = needs.clone();
        let mut redone = vec![Vec::new(); nodes.len()];
        for (gate, node) in nodes.iter().enumerate() {
            let NodeKind::Gate { revises: Some(name), .. } = &node.kind else { continue };
            let Some(revised) = find(name) else { continue };
            for &other in sorted
                .iter()
                .filter(|&&other| other != gate && (other == revised || above[other].contains(&revised)))
            {
                if above[gate].contains(&other) {
                    redone[gate].push(other);
                } else {
                    waits[other].insert(gate);
                }
            }
        }
        Self { sorted: sort(&waits), needs, waits, redone }
    }

    /// Each cycle of nodes that wait for one another.
    pub fn cycles(&self) -> Vec<Vec<usize>> {
        let mut seen: BTreeSet<_> = self.sorted.iter().copied().collect();
        let mut cycles = Vec::new();
        for start in 0..self.waits.len() {
            let mut trail = Vec::new();
            let mut next = Some(start);
            while let Some(node) = next.filter(|&node| seen.insert(node)) {
                trail.push(node);
                next = self.waits[node].iter().copied().find(|need| !self.sorted.contains(need));
            }
            if let Some(first) = trail.iter().position(|&node| Some(node) == next) {
                cycles.push(trail.split_off(first));
            }
        }
        cycles
    }
}

fn sort(waits: &[BTreeSet<usize>]) -> Vec<usize> {
    let mut left: Vec<_> = waits.iter().map(BTreeSet::len).collect();
    let mut sorted: Vec<_> = (0..waits.len()).filter(|&node| left[node] == 0).collect();
    let mut next = 0;
    while let Some(&done) = sorted.get(next) {
        for node in (0..waits.len()).filter(|&node| waits[node].contains(&done)) {
            left[node] -= 1;
            if left[node] == 0 {
                sorted.push(node);
            }
        }
        next += 1;
    }
    sorted
}
