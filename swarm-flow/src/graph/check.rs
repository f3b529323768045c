//! Finds every problem of a graph that can be found without running it.

use std::path::Path;

use bogie_rail::suggest;
use futures_util::future::BoxFuture;
use serde_json::{Value, json};

use super::dependencies::Dependencies;
use super::reference::{Reference, Template, templates_in};
use super::shape::{self, Shapes};
use super::{Graph, Node, NodeKind};
use crate::schema::Schema;
use crate::wf::MAX_FLOW_DEPTH;
use crate::{Library, Meta};

/// Returns what is wrong with a role's name, if anything.
pub(crate) type RoleCheck<'a> = &'a (dyn Fn(&str) -> Option<String> + Sync);

struct Checker<'a> {
    roles: RoleCheck<'a>,
    problems: Vec<String>,
    calls: Vec<FlowCall>,
}

/// A node that calls another flow.
struct FlowCall {
    node: String,
    /// The called flow's name or path.
    name: String,
    /// The shape of the input that the node passes.
    input: Value,
}

impl Graph {
    /// The graph's problems, one a line. `callers` are the sources of the graphs that lead here, ending with
    /// this one.
    pub fn problems<'a>(
        &'a self,
        meta: &'a Meta,
        library: &'a Library,
        folder: &'a Path,
        roles: RoleCheck<'a>,
        callers: Vec<String>,
    ) -> BoxFuture<'a, Vec<String>> {
        Box::pin(async move {
            let mut checker = Checker { roles, problems: self.parse_problems.clone(), calls: Vec::new() };
            let shapes = checker.nodes(
                &self.nodes,
                Shapes::from_iter([("input".into(), meta.input.clone().unwrap_or(true.into()))]),
            );
            let output: Vec<_> = self.output.iter().flat_map(templates_in).flatten().collect();
            checker.references("output", output.iter().flat_map(Template::references), &shapes);
            let mut problems = checker.problems;
            let mut seen = Vec::new();
            for FlowCall { node, name, input } in checker.calls {
                let found = match library.open(&name, folder).await {
                    Err(error) => error.to_string().lines().map(Into::into).collect(),
                    Ok(child) if callers.contains(&child.source) || callers.len() > MAX_FLOW_DEPTH => {
                        vec![format!(
                            "`{name}` leads back to itself, or more than {MAX_FLOW_DEPTH} flows deep"
                        )]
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
    fn problem(&mut self, location: &str, cause: impl std::fmt::Display) {
        self.problems.push(format!("{location}: {cause}"));
    }

    /// The value of `result`. An error is recorded as a problem at `location`.
    fn ok_or_record<T>(&mut self, location: &str, result: Result<T, impl std::fmt::Display>) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(cause) => {
                self.problem(location, cause);
                None
            }
        }
    }

    fn references<'r>(
        &mut self,
        location: &str,
        references: impl Iterator<Item = &'r Reference>,
        shapes: &Shapes,
    ) {
        for reference in references {
            self.ok_or_record(location, shape::of_reference(reference, shapes));
        }
    }

    /// Checks `nodes`, and returns `shapes` with their shapes added.
    fn nodes(&mut self, nodes: &[Node], mut shapes: Shapes) -> Shapes {
        let dependencies = Dependencies::of(nodes);
        for cycle in dependencies.cycles() {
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
        let unsorted = (0..nodes.len()).filter(|node| !dependencies.sorted.contains(node));
        for index in dependencies.sorted.iter().copied().chain(unsorted) {
            let node = &nodes[index];
            let redone = &dependencies.redone[index];
            if let NodeKind::Gate { revises: Some(name), .. } = &node.kind {
                let is_agent = |node: &Node| {
                    matches!(node.kind, NodeKind::Agent { .. } | NodeKind::Broken) && node.for_each.is_none()
                };
                let agents = nodes.iter().filter(|node| is_agent(node)).map(|node| node.name.as_str());
                if !agents.clone().any(|agent| agent == name) {
                    let hint = suggest(name, agents);
                    self.problem(
                        &node.name,
                        format!("`revises` must name an agent beside it that has no `for_each`; {hint}"),
                    );
                }
                let many = node.for_each.is_some()
                    || redone.iter().any(|&other| matches!(nodes[other].kind, NodeKind::Gate { .. }));
                if many {
                    self.problem(
                        &node.name,
                        "a gate that revises can have no `for_each`, and no other gate on its way",
                    );
                }
            }
            let shape = self.node(node, &mut shapes);
            shapes.insert(node.name.clone(), shape);
        }
        shapes
    }

    /// Checks one node, and returns the shape of its value.
    fn node(&mut self, node: &Node, shapes: &mut Shapes) -> Value {
        let location = &node.name;
        for name in node.needs.iter().filter(|name| !shapes.contains_key(*name)) {
            self.problems.push(format!(
                "{location}: it needs the unknown node `{name}`; {}",
                suggest(name, shapes.keys().map(String::as_str))
            ));
        }
        for condition in &node.when {
            self.ok_or_record(location, shape::check_condition(condition, shapes));
        }
        let Some(list) = &node.for_each else { return self.one_item(node, shapes) };
        let shape = self.ok_or_record(location, shape::of_reference(list, shapes)).unwrap_or(true.into());
        if let Some(other) = shape::kind(&shape).filter(|kind| *kind != "array") {
            self.problems.push(format!("{location}: `for_each` needs a list, and {list} is a {other}"));
        }
        let mut inner = shapes.clone();
        inner.extend([
            ("item".into(), shape.get("items").cloned().unwrap_or(true.into())),
            ("index".into(), json!({"type": "number"})),
        ]);
        json!({"type": "array", "items": self.one_item(node, &inner)})
    }

    /// Checks what a node does, and returns the shape of the value that it gives for one item.
    fn one_item(&mut self, node: &Node, shapes: &Shapes) -> Value {
        let location = &node.name;
        self.references(location, node.own_references().iter(), shapes);
        match &node.kind {
            NodeKind::Agent { options, .. } => {
                if let Some(cause) = options.role.as_deref().and_then(self.roles) {
                    self.problem(location, cause);
                }
                let valid = |schema: &Value| {
                    self.ok_or_record(location, Schema::new(schema)).map_or(true.into(), |_| schema.clone())
                };
                options.schema.as_ref().map_or(json!({"type": "string"}), valid)
            }
            NodeKind::Command { .. } => {
                shape::of_value(&json!({"ok": true, "code": 0, "output": ""}), shapes)
            }
            NodeKind::Constant(value) => shape::of_value(value, shapes),
            NodeKind::Gate { .. } => shape::of_value(&json!({"comments": [""]}), shapes),
            NodeKind::Flow { name, input } => {
                self.calls.push(FlowCall {
                    node: location.clone(),
                    name: name.clone(),
                    input: shape::of_value(input, shapes),
                });
                true.into()
            }
            NodeKind::Loop { nodes, until, .. } => {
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
                for condition in until {
                    self.ok_or_record(location, shape::check_condition(condition, &inner));
                }
                round
            }
            NodeKind::Broken => true.into(),
        }
    }
}
