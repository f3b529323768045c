//! Parses a graph's text into nodes. A problem in one node does not hide those in the others.

use bogie_rail::{clip, suggest};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::condition::Condition;
use super::reference::{Reference, Template, is_name, templates_in};
use super::{Graph, Node, NodeKind, RESERVED, all};
use crate::error::{Error, Result, parsed};
use crate::{AgentOptions, ExecOptions, Meta, StepWorkspace};

const MAX_NODES: usize = 500;
const MAX_LOOP_DEPTH: usize = 4;
pub(super) const MAX_COUNT: u64 = 1000;
const GATE_ROUNDS: u64 = 3;
const DEFAULT_LIMIT: usize = 8;
/// The keys that a graph may have at its top level.
pub(super) const TOP_LEVEL: [&str; 6] = ["name", "description", "group", "input", "nodes", "output"];
/// The keys that any node may have.
pub(super) const COMMON: [&str; 5] = ["needs", "when", "for_each", "limit", "allow_failure"];
/// Each kind of node, and the further keys that it takes.
pub(super) const KINDS: [(&str, &[&str]); 6] = [
    ("agent", &["role", "model", "schema", "check", "goal", "timeout", "max_turns", "worktree", "outside"]),
    ("command", &["timeout", "repeatable"]),
    ("constant", &[]),
    ("gate", &["revises", "rounds"]),
    ("flow", &["input"]),
    ("loop", &["until", "max"]),
];

impl Graph {
    pub fn parse(text: &str, is_json: bool) -> Result<(Meta, Self)> {
        let options = serde_saphyr::options! { strict_booleans: true };
        let yaml = serde_saphyr::from_str_with_options::<Value>(text, options)
            .map_err(|error| error.without_snippet().to_string());
        let document = match yaml {
            // A JSON parser would keep the last of two nodes with one name.
            Err(cause) if cause.contains("duplicate") => Err(cause),
            _ if is_json => serde_json::from_str(text).map_err(|error| error.to_string()),
            yaml => yaml,
        };
        let Value::Object(mut top) = document.map_err(|cause| Error::invalid(clip(&cause, 400)))? else {
            return Err(Error::invalid("a graph is a map with the key `nodes`"));
        };
        let mut reader = GraphReader::default();
        if !is_json {
            reader.parse_problems = texts_cut_by_comments(text, &top);
        }
        let nodes = reader.nodes(top.remove("nodes").unwrap_or_default(), 0);
        let output = top.remove("output");
        if all(&nodes).len() > MAX_NODES {
            return Err(Error::invalid(format!("a graph may have at most {MAX_NODES} nodes")));
        }
        reader.location = "output".into();
        if let Some(output) = &output {
            reader.check_templates(output);
        }
        reader.location = "the top level".into();
        if let Some(Value::Object(meta)) = top.remove("meta") {
            top.extend(meta);
        }
        top.retain(|_, value| !value.is_null());
        reader.remove_unknown(&mut top, &TOP_LEVEL);
        let meta = reader.ok_or_record(parsed(&top.into())).unwrap_or_default();
        Ok((meta, Self { nodes, output, parse_problems: reader.parse_problems }))
    }
}

/// A problem for each text such as `Fix issue #12`, of which YAML takes the end for a comment.
fn texts_cut_by_comments(yaml: &str, document: &Map<String, Value>) -> Vec<String> {
    let mut texts = std::collections::HashSet::new();
    let mut values = Vec::from_iter(document.values());
    while let Some(value) = values.pop() {
        texts.extend(value.as_str());
        values.extend(value.as_array().into_iter().flatten());
        values.extend(value.as_object().into_iter().flat_map(Map::values));
    }
    let problem = |(line, number): (&str, usize)| {
        // A comment that is meant as one has a space after its `#`.
        let (at, _) = line
            .match_indices(" #")
            .find(|(at, _)| line[at + 2..].starts_with(|c: char| !c.is_whitespace()))?;
        let kept = line[..at].trim();
        let kept = kept.split_once(": ").map_or(kept.trim_start_matches("- "), |(_, value)| value).trim();
        let is_cut = texts.contains(kept)
            || (!line.contains(": ")
                && !kept.is_empty()
                && texts.iter().any(|text| text.ends_with(&format!(" {kept}"))));
        let lost = clip(line[at..].trim(), 60);
        is_cut.then(|| format!("line {number}: YAML takes `{lost}` for a comment; put the text in quotes, or a space after the `#`"))
    };
    yaml.lines().zip(1..).filter_map(problem).take(20).collect()
}

#[derive(Default)]
struct GraphReader {
    /// The name of the node or key that is being read, which each problem begins with.
    location: String,
    parse_problems: Vec<String>,
}

impl GraphReader {
    /// The value of `result`. An error is recorded as a problem.
    fn ok_or_record<T>(&mut self, result: Result<T, impl std::fmt::Display>) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(cause) => {
                self.problem(cause);
                None
            }
        }
    }

    fn problem(&mut self, cause: impl std::fmt::Display) {
        self.parse_problems.push(format!("{}: {cause}", self.location));
    }

    /// Removes each key that is not `known`, and records it as a problem.
    fn remove_unknown(&mut self, fields: &mut Map<String, Value>, known: &[&str]) {
        for key in fields.keys().filter(|key| !known.contains(&key.as_str())) {
            self.problem(format!(
                "unknown key `{}`; {}",
                clip(key, 100),
                suggest(key, known.iter().copied())
            ));
        }
        fields.retain(|key, _| known.contains(&key.as_str()));
    }

    fn take<T: DeserializeOwned>(&mut self, fields: &mut Map<String, Value>, key: &str) -> Option<T> {
        self.ok_or_record(parsed(&fields.remove(key)?).map_err(|error| format!("`{key}`: {error}")))
    }

    /// One string or a list of them, each read by `parse`.
    fn list<T>(
        &mut self,
        fields: &mut Map<String, Value>,
        key: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Vec<T> {
        if let Some(one @ Value::String(_)) = fields.get_mut(key) {
            *one = json!([one]);
        }
        let texts: Vec<String> = self.take(fields, key).unwrap_or_default();
        texts.iter().filter_map(|text| self.ok_or_record(parse(text))).collect()
    }

    fn count(&mut self, fields: &mut Map<String, Value>, key: &str) -> Option<u64> {
        let count: u64 = self.take(fields, key)?;
        if !(1..=MAX_COUNT).contains(&count) {
            self.problem(format!("`{key}` must be from 1 to {MAX_COUNT}"));
            return None;
        }
        Some(count)
    }

    fn nodes(&mut self, nodes: Value, depth: usize) -> Vec<Node> {
        match nodes {
            Value::Object(nodes) if !nodes.is_empty() && depth <= MAX_LOOP_DEPTH => {
                nodes.into_iter().map(|(name, node)| self.node(name, node, depth)).collect()
            }
            _ => {
                if depth == 0 {
                    self.location = "nodes".into();
                }
                self.problem(format!(
                    "expected a map from each node's name to the node, with loops at most {MAX_LOOP_DEPTH} deep"
                ));
                Vec::new()
            }
        }
    }

    fn node(&mut self, name: String, node: Value, depth: usize) -> Node {
        self.location = clip(&name, 100).replace('\n', " ");
        if !is_name(&name) || RESERVED.contains(&name.as_str()) {
            self.problem(format!(
                "a name is letters, digits, `_` and `-`, and none of {}",
                RESERVED.join(", ")
            ));
        }
        let fields = &mut node.as_object().cloned().unwrap_or_default();
        let needs = self.list(fields, "needs", |name| Ok(name.into()));
        let when = self.list(fields, "when", Condition::parse);
        let for_each = self
            .take::<String>(fields, "for_each")
            .and_then(|text| self.ok_or_record(Reference::parse(&text)));
        let limit = self.count(fields, "limit").map_or(DEFAULT_LIMIT, |limit| limit as usize);
        let allow_failure = self.take(fields, "allow_failure").unwrap_or(false);
        let kind = match KINDS.iter().filter(|(kind, _)| fields.contains_key(*kind)).collect::<Vec<_>>()[..] {
            [(kind, keys)] => {
                self.remove_unknown(fields, &[&[*kind], *keys, &COMMON].concat());
                self.kind(kind, fields, depth)
            }
            _ => self.ok_or_record(Err(format!(
                "a node has exactly one of the keys {}",
                KINDS.map(|(kind, _)| kind).join(", ")
            ))),
        };
        Node { name, kind: kind.unwrap_or(NodeKind::Broken), needs, when, for_each, limit, allow_failure }
    }

    fn template(&mut self, fields: &mut Map<String, Value>, key: &str) -> Template {
        let text = self.take::<String>(fields, key);
        let parse = |text: String| {
            if text.trim().is_empty() { Err(format!("`{key}` is empty")) } else { Template::parse(&text) }
        };
        text.and_then(|text| self.ok_or_record(parse(text))).unwrap_or_default()
    }

    fn check_templates(&mut self, value: &Value) {
        for template in templates_in(value) {
            self.ok_or_record(template);
        }
    }

    /// Returns `value`, once the templates in it are checked.
    fn value(&mut self, value: Value) -> Value {
        self.check_templates(&value);
        value
    }

    fn kind(&mut self, kind: &str, fields: &mut Map<String, Value>, depth: usize) -> Option<NodeKind> {
        Some(match kind {
            "agent" => {
                let prompt = self.template(fields, kind);
                let checks = self.list(fields, "check", Template::parse);
                let options: AgentOptions =
                    self.ok_or_record(parsed(&fields.clone().into())).unwrap_or_default();
                if matches!(options.worktree, StepWorkspace::Worktree(_)) {
                    self.problem("`worktree` is true or false");
                }
                self.ok_or_record(options.reject_ignored(!checks.is_empty()));
                NodeKind::Agent { prompt, checks, options: options.into() }
            }
            "command" => {
                let command = self.template(fields, kind);
                NodeKind::Command {
                    command,
                    options: self
                        .ok_or_record(parsed::<ExecOptions>(&fields.clone().into()))
                        .unwrap_or_default(),
                }
            }
            "constant" => NodeKind::Constant(self.value(fields.remove(kind)?)),
            "gate" => NodeKind::Gate {
                question: self.template(fields, kind),
                revises: self.take(fields, "revises"),
                rounds: self.count(fields, "rounds").unwrap_or(GATE_ROUNDS),
            },
            "flow" => NodeKind::Flow {
                input: self.value(fields.remove("input").unwrap_or(json!({}))),
                name: self.take(fields, kind)?,
            },
            _ => {
                if !fields.contains_key("max") {
                    self.problem("a loop needs `max`, the most rounds");
                }
                let until = self.list(fields, "until", Condition::parse);
                let max = self.count(fields, "max").unwrap_or(1);
                NodeKind::Loop { nodes: self.nodes(fields.remove(kind)?, depth + 1), until, max }
            }
        })
    }
}
