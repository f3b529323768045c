//! Which of a list of nodes must wait for which.

use std::collections::BTreeSet;

use super::{Kind, Node};

/// Nodes are known by their places in the list.
pub(super) struct Order {
    /// What each refers to or needs.
    pub needs: Vec<BTreeSet<usize>>,
    /// That, and the gates that may yet have it revised.
    pub waits: Vec<BTreeSet<usize>>,
    /// For a gate that revises a node: that node and those on the way from it, in order.
    pub redone: Vec<Vec<usize>>,
    /// The nodes, each after all that it waits for. Those in or behind a cycle are missing.
    pub sorted: Vec<usize>,
}

impl Order {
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
        let (mut waits, mut redone) = (needs.clone(), vec![Vec::new(); nodes.len()]);
        for (gate, node) in nodes.iter().enumerate() {
            let Kind::Gate { revises: Some(name), .. } = &node.kind else { continue };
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

    /// Each circle of nodes that wait for one another.
    pub fn cycles(&self) -> Vec<Vec<usize>> {
        let mut seen: BTreeSet<_> = self.sorted.iter().copied().collect();
        let mut cycles = Vec::new();
        for start in 0..self.waits.len() {
            let (mut trail, mut next) = (Vec::new(), Some(start));
            while let Some(node) = next.filter(|&node| seen.insert(node)) {
                trail.push(node);
                next = self.waits[node].iter().copied().find(|need| !self.sorted.contains(need));
            }
            cycles.extend(
                trail.iter().position(|&node| Some(node) == next).map(|first| trail.split_off(first)),
            );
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
            sorted.extend((left[node] == 0).then_some(node));
        }
        next += 1;
    }
    sorted
}
