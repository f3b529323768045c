//! Finds every problem of a graph that shows without running it.

use std::path::Path;

use bogie_rail::suggest;
use futures_util::future::BoxFuture;
use serde_json::{Value, json};

use super::order::Order;
use super::reference::{Reference, Template, templates_in};
use super::shape::{self, Shapes};
use super::{Graph, Kind, Node};
use crate::schema::Schema;
use crate::wf::DEEPEST;
use crate::{Library, Meta};

/// Says what is wrong with a role's name.
pub(crate) type Roles<'a> = &'a (dyn Fn(&str) -> Option<String> + Sync);

struct Checker<'a> {
    roles: Roles<'a>,
    problems: Vec<String>,
    /// Each node that calls a flow, with that flow and the shape of its input.
    calls: Vec<(String, String, Value)>,
}

impl Graph {
    /// `callers` are the graphs that lead here, this one last.
    pub fn problems<'a>(
        &'a self,
        meta: &'a Meta,
        library: &'a Library,
        folder: &'a Path,
        roles: Roles<'a>,
        callers: Vec<String>,
    ) -> BoxFuture<'a, Vec<String>> {
        Box::pin(async move {
            let mut checker = Checker { roles, problems: self.faults.clone(), calls: Vec::new() };
            let shapes = checker.nodes(
                &self.nodes,
                Shapes::from_iter([("input".into(), meta.input.clone().unwrap_or(true.into()))]),
            );
            let output: Vec<_> = self.output.iter().flat_map(templates_in).flatten().collect();
            checker.references("output", output.iter().flat_map(Template::references), &shapes);
            let (mut problems, mut seen) = (checker.problems, Vec::new());
            for (node, name, input) in checker.calls {
                let found = match library.open(&name, folder).await {
                    Err(error) => error.to_string().lines().map(Into::into).collect(),
                    Ok(child) if callers.contains(&child.source) || callers.len() > DEEPEST => {
                        vec![format!("`{name}` leads back to itself, or more than {DEEPEST} flows deep")]
                    }
                    Ok(child) => {
                        let unfit =
                            child.meta.input.iter().flat_map(|wanted| shape::mismatches(&input, wanted));
                        let mut found: Vec<_> =
                            unfit.map(|cause| format!("the input of {name}: {cause}")).collect();
                        if !seen.contains(&name) {
                            found.extend(
                                child
                                    .problems(library, roles, callers.clone())
                                    .await
                                    .iter()
                                    .map(|cause| format!("{name}: {cause}")),
                            );
                            seen.push(name);
                        }
                        found
                    }
                };
                problems.extend(found.iter().map(|cause| format!("{node}: {cause}")));
            }
            problems
        })
    }
}

impl Checker<'_> {
    fn note<T>(&mut self, place: &str, result: Result<T, impl std::fmt::Display>) -> Option<T> {
        result.map_err(|cause| self.problems.push(format!("{place}: {cause}"))).ok()
    }

    fn references<'r>(
        &mut self,
        place: &str,
        references: impl Iterator<Item = &'r Reference>,
        shapes: &Shapes,
    ) {
        references.for_each(|reference| drop(self.note(place, shape::of_reference(reference, shapes))));
    }

    /// Returns `shapes` with those of `nodes`.
    fn nodes(&mut self, nodes: &[Node], mut shapes: Shapes) -> Shapes {
        let order = Order::of(nodes);
        for cycle in order.cycles() {
            let names: Vec<_> =
                cycle.iter().chain(cycle.first()).map(|&node| nodes[node].name.as_str()).collect();
            self.problems.push(format!(
                "{}: these wait for one another in a cycle: {}",
                names[0],
                names.join(" -> ")
            ));
        }
        for node in nodes {
            if shapes.insert(node.name.clone(), true.into()).is_some()
                && !super::RESERVED.contains(&node.name.as_str())
            {
                self.problems.push(format!("{}: a node outside the loop has this name too", node.name));
            }
        }
        let unsorted = (0..nodes.len()).filter(|node| !order.sorted.contains(node));
        for index in order.sorted.iter().copied().chain(unsorted) {
            let (node, redone) = (&nodes[index], &order.redone[index]);
            if let Kind::Gate { revises: Some(name), .. } = &node.kind {
                let is_agent = |node: &Node| {
                    matches!(node.kind, Kind::Agent { .. } | Kind::Broken) && node.for_each.is_none()
                };
                let agents = nodes.iter().filter(|node| is_agent(node)).map(|node| node.name.as_str());
                let unknown = || {
                    format!(
                        "`revises` must name an agent beside it that has no `for_each`; {}",
                        suggest(name, agents.clone())
                    )
                };
                self.note(&node.name, agents.clone().find(|agent| agent == name).ok_or_else(unknown));
                let many = node.for_each.is_some()
                    || redone.iter().any(|&other| matches!(nodes[other].kind, Kind::Gate { .. }));
                self.note(
                    &node.name,
                    if many {
                        Err("a gate that revises can have no `for_each`, and no other gate on its way")
                    } else {
                        Ok(())
                    },
                );
            }
            let shape = self.node(node, &mut shapes);
            shapes.insert(node.name.clone(), shape);
        }
        shapes
    }

    fn node(&mut self, node: &Node, shapes: &mut Shapes) -> Value {
        let place = &node.name;
        for name in node.needs.iter().filter(|name| !shapes.contains_key(*name)) {
            self.problems.push(format!(
                "{place}: it needs the unknown node `{name}`; {}",
                suggest(name, shapes.keys().map(String::as_str))
            ));
        }
        node.when
            .iter()
            .for_each(|condition| _ = self.note(place, shape::check_condition(condition, shapes)));
        let Some(list) = &node.for_each else { return self.work(node, shapes) };
        let shape = self.note(place, shape::of_reference(list, shapes)).unwrap_or(true.into());
        if let Some(other) = shape::kind(&shape).filter(|kind| *kind != "array") {
            self.problems.push(format!("{place}: `for_each` needs a list, and {list} is a {other}"));
        }
        let mut inner = shapes.clone();
        inner.extend([
            ("item".into(), shape.get("items").cloned().unwrap_or(true.into())),
            ("index".into(), json!({"type": "number"})),
        ]);
        json!({"type": "array", "items": self.work(node, &inner)})
    }

    fn work(&mut self, node: &Node, shapes: &Shapes) -> Value {
        let place = &node.name;
        self.references(place, node.own_references().iter(), shapes);
        match &node.kind {
            Kind::Agent { options, .. } => {
                self.note(place, options.role.as_deref().and_then(self.roles).map_or(Ok(()), Err));
                let valid = |schema: &Value| {
                    self.note(place, Schema::new(schema)).map_or(true.into(), |_| schema.clone())
                };
                options.schema.as_ref().map_or(json!({"type": "string"}), valid)
            }
            Kind::Command { .. } => shape::of_value(&json!({"ok": true, "code": 0, "output": ""}), shapes),
            Kind::Constant(value) => shape::of_value(value, shapes),
            Kind::Gate { .. } => shape::of_value(&json!({"comments": [""]}), shapes),
            Kind::Flow { name, input } => {
                self.calls.push((place.clone(), name.clone(), shape::of_value(input, shapes)));
                true.into()
            }
            Kind::Loop { nodes, until, .. } => {
                let own = |all: &Shapes| {
                    shape::object(
                        nodes
                            .iter()
                            .map(|node| {
                                (node.name.clone(), all.get(&node.name).cloned().unwrap_or(true.into()))
                            })
                            .collect(),
                    )
                };
                let mut inner = shapes.clone();
                inner.extend([("round".into(), json!({"type": "number"})), ("previous".into(), true.into())]);
                // A first pass finds the shape of a round, which the next round knows as `previous`.
                let round = own(&Checker { roles: self.roles, problems: Vec::new(), calls: Vec::new() }
                    .nodes(nodes, inner.clone()));
                inner.insert("previous".into(), round.clone());
                let inner = self.nodes(nodes, inner);
                until
                    .iter()
                    .for_each(|condition| _ = self.note(place, shape::check_condition(condition, &inner)));
                round
            }
            Kind::Broken => true.into(),
        }
    }
}
