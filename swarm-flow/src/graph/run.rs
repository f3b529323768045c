//! Runs a graph with the operators. Each node starts as soon as those that it waits for have ended.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bogie_rail::Ending;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::dependencies::Dependencies;
use super::reference::{Values, fill};
use super::{Graph, Node, NodeKind};
use crate::error::{Error, Result};
use crate::{FailureKind, GateDecision, Outcome, Session, Wf};

impl Graph {
    pub async fn run(&self, wf: &Wf, input: Value) -> Result<Value> {
        if !self.parse_problems.is_empty() {
            return Err(Error::invalid(self.parse_problems.join("\n")));
        }
        let values = run_all(&self.nodes, wf, Values::from_iter([("input".into(), input)])).await?;
        let last = self
            .nodes
            .iter()
            .rfind(|node| !matches!(node.kind, NodeKind::Gate { .. }))
            .and_then(|node| values.get(&node.name));
        match &self.output {
            Some(output) => fill(output, &values).map(Option::unwrap_or_default).map_err(Error::invalid),
            None => Ok(last.cloned().unwrap_or_default()),
        }
    }
}

/// One pass over a list of nodes.
struct NodeRunner<'a> {
    nodes: &'a [Node],
    dependencies: Dependencies,
    wf: &'a Wf,
    /// The session of each agent node, kept in case a gate sends its work back.
    sessions: Mutex<HashMap<&'a str, Arc<Session>>>,
}

/// Runs `nodes`, and returns `values` with theirs added. A node that is skipped gives null.
fn run_all<'a>(nodes: &'a [Node], wf: &'a Wf, mut values: Values) -> BoxFuture<'a, Result<Values>> {
    Box::pin(async move {
        let runner =
            &NodeRunner { nodes, dependencies: Dependencies::of(nodes), wf, sessions: Mutex::default() };
        let mut begun = BTreeSet::new();
        let mut ended = BTreeSet::new();
        let mut skipped = BTreeSet::new();
        let mut running = FuturesUnordered::new();
        let mut failure = None;
        loop {
            for &index in runner.dependencies.sorted.iter().filter(|_| failure.is_none()) {
                if !runner.dependencies.waits[index].is_subset(&ended) || !begun.insert(index) {
                    continue;
                }
                let node = &nodes[index];
                let needs = &runner.dependencies.needs[index];
                if (!needs.is_empty() && needs.is_subset(&skipped))
                    || !node.when.iter().all(|condition| condition.holds(&values))
                {
                    values.insert(node.name.clone(), Value::Null);
                    ended.insert(index);
                    skipped.insert(index);
                } else {
                    let known = values.clone();
                    running.push(async move { (index, runner.node(index, known).await) });
                }
            }
            // Nodes that are under way when another fails are already paid for, so they may finish.
            match running.next().await {
                Some((index, Ok(new_values))) => {
                    values.extend(new_values);
                    ended.insert(index);
                }
                Some((index, Err(error))) => failure = failure.or(Some(error.within(&nodes[index].name))),
                None if failure.is_none() && ended.len() < nodes.len() => {
                    return Err(Error::invalid("the nodes wait for one another in a cycle"));
                }
                None => return failure.map_or(Ok(values), Err),
            }
        }
    })
}

impl<'a> NodeRunner<'a> {
    /// Runs one node, and returns its value. A gate also returns the values of the nodes that it had run
    /// again.
    async fn node(&self, index: usize, mut values: Values) -> Result<Values> {
        let node = &self.nodes[index];
        let redone = &self.dependencies.redone[index];
        let (NodeKind::Gate { question, rounds, .. }, Some((&revised, between))) =
            (&node.kind, redone.split_first())
        else {
            return Ok(Values::from_iter([(node.name.clone(), self.value(node, &values).await?)]));
        };
        let mut comments = Vec::new();
        loop {
            let question = question.text(&values).map_err(Error::invalid)?;
            let was_skipped = !self.sessions.lock().contains_key(self.nodes[revised].name.as_str());
            let last_round = was_skipped || comments.len() as u64 == *rounds;
            let comment = match self.wf.gate_in_round(question, last_round).await? {
                GateDecision::Accept(_) => break,
                GateDecision::Revise(_) if comments.len() as u64 == *rounds => {
                    return Err(Wf::stop(&format!(
                        "{}: it was not accepted after {rounds} rounds of comments",
                        node.name
                    )));
                }
                GateDecision::Revise(comment) => comment,
                GateDecision::Reject(reason) => return Err(rejected(node, &reason)),
            };
            let revised = &self.nodes[revised];
            let session = self.sessions.lock().get(revised.name.as_str()).cloned();
            let session = session.ok_or_else(|| {
                Wf::stop(&format!("{}: {} was skipped, and cannot be revised", node.name, revised.name))
            })?;
            let prompt = format!(
                "A person sent your work back with these comments. Revise it, and give your whole answer again.\n\n{comment}"
            );
            values.insert(revised.name.clone(), self.ask(revised, &session, prompt).await?);
            for other in between.iter().map(|&other| &self.nodes[other]) {
                let wanted = other.when.iter().all(|condition| condition.holds(&values));
                let value = if wanted { self.value(other, &values).await? } else { Value::Null };
                values.insert(other.name.clone(), value);
            }
            comments.push(comment);
        }
        values.retain(|name, _| redone.iter().any(|&other| self.nodes[other].name == *name));
        values.insert(node.name.clone(), json!({"comments": comments}));
        Ok(values)
    }

    async fn value(&self, node: &'a Node, values: &Values) -> Result<Value> {
        let Some(list) = &node.for_each else { return self.one_item(node, values, node.name.clone()).await };
        let items = match list.require(values).map_err(Error::invalid)? {
            Value::Array(items) => items,
            Value::Null => Vec::new(),
            _ => return Err(Error::invalid(format!("`for_each` needs a list, and {list} is none"))),
        };
        // Each item gets a copy of the values, so the list itself is left out unless it is referred to.
        let mut values = values.clone();
        if !matches!(node.kind, NodeKind::Loop { .. }) {
            let wanted = node.own_references();
            values.retain(|name, _| wanted.iter().any(|reference| reference.name == *name));
        }
        let values = &values;
        let failed = &AtomicBool::new(false);
        // After a failure no more items start, and those under way may finish.
        let one = |(index, item): (usize, Value)| async move {
            if failed.load(Ordering::SeqCst) {
                return Ok(Ok(Value::Null));
            }
            let mut values = values.clone();
            values.extend([("item".into(), item), ("index".into(), index.into())]);
            let value = self.one_item(node, &values, format!("{}[{index}]", node.name)).await;
            if value.is_err() {
                failed.store(true, Ordering::SeqCst);
            }
            Ok(value)
        };
        Wf::parallel(items.into_iter().enumerate().map(one).collect::<Vec<_>>(), node.limit)
            .await?
            .into_iter()
            .collect()
    }

    async fn one_item(&self, node: &'a Node, values: &Values, label: String) -> Result<Value> {
        let filled = |value| fill(value, values).map(Option::unwrap_or_default).map_err(Error::invalid);
        match &node.kind {
            NodeKind::Agent { prompt, checks, options } => {
                let mut options = (**options).clone();
                options.check = checks
                    .iter()
                    .map(|check| check.command(values))
                    .collect::<Result<_, _>>()
                    .map_err(Error::invalid)?;
                options.label = Some(label);
                let session = Arc::new(self.wf.agent_session(options));
                self.sessions.lock().insert(&node.name, session.clone());
                self.ask(node, &session, prompt.text(values).map_err(Error::invalid)?).await
            }
            NodeKind::Command { command, options } => {
                let mut options = options.clone();
                options.label = Some(label);
                let outcome = self.wf.exec(command.command(values).map_err(Error::invalid)?, options).await?;
                let output = outcome
                    .more
                    .get("output")
                    .and_then(Value::as_str)
                    .map(|output| output.trim_end_matches('\n'));
                let value = json!({"ok": outcome.ok, "code": outcome.more.get("code"), "output": output});
                value_or_ending(node, outcome).map(|_| value)
            }
            NodeKind::Constant(value) => filled(value),
            NodeKind::Gate { question, .. } => {
                match self.wf.last_gate(question.text(values).map_err(Error::invalid)?).await? {
                    GateDecision::Accept(_) => Ok(json!({"comments": []})),
                    GateDecision::Reject(reason) => Err(rejected(node, &reason)),
                    GateDecision::Revise(comment) => Err(Wf::stop(&format!(
                        "{}: it was sent back, but revises no node: {comment}",
                        node.name
                    ))),
                }
            }
            NodeKind::Flow { name, input } => {
                value_or_ending(node, self.wf.flow(name, filled(input)?).await?)
            }
            NodeKind::Loop { nodes, until, max } => {
                let mut previous = Value::Null;
                for round in 1..=*max {
                    let mut inner = values.clone();
                    let wf = self.wf.phase(&format!("{label} {round}"));
                    inner.extend([("round".into(), round.into()), ("previous".into(), previous)]);
                    let mut inner = run_all(nodes, &wf, inner).await?;
                    let done = if until.is_empty() {
                        round == *max
                    } else {
                        until.iter().all(|condition| condition.holds(&inner))
                    };
                    inner.retain(|name, _| nodes.iter().any(|node| node.name == *name));
                    previous = inner.into();
                    if done {
                        return Ok(previous);
                    }
                }
                value_or_ending(
                    node,
                    Outcome::failure(
                        FailureKind::Exhausted,
                        format!("`until` did not hold within the limit of {max} rounds"),
                    ),
                )
                .map(|_| previous)
            }
            NodeKind::Broken => Err(Error::invalid("it could not be read")),
        }
    }

    /// Asks a node's agent, and returns its answer. If it succeeded in a worktree, its changes are merged.
    async fn ask(&self, node: &Node, session: &Session, prompt: String) -> Result<Value> {
        let outcome = session.ask(prompt, <_>::default()).await?;
        let merged = match outcome.worktree().filter(|_| outcome.ok) {
            Some(worktree) => Some(self.wf.merge(worktree).await?).filter(|merged| !merged.ok),
            None => None,
        };
        value_or_ending(node, merged.unwrap_or(outcome))
    }
}

/// The value of a node's outcome. A failure ends the graph, unless the node has `allow_failure` and so gives
/// null.
fn value_or_ending(node: &Node, outcome: Outcome) -> Result<Value> {
    if outcome.ok || node.allow_failure {
        Ok(outcome.value)
    } else {
        Err(Error::Ends(outcome.ending(&node.name)))
    }
}

fn rejected(node: &Node, reason: &str) -> Error {
    Error::Ends(Ending::blocked(format!("{}: it was rejected. {reason}", node.name).trim()))
}
