//! Parses a graph's text into nodes. A problem in one node does not hide those in the others.

use bogie_rail::{clip, suggest};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::condition::Condition;
use super::reference::{Reference, Template, is_name, templates_in};
use super::{Graph, Kind, Node, RESERVED, all};
use crate::error::{Error, Result, parsed};
use crate::{AgentOptions, ExecOptions, Meta, Place};

const MOST_NODES: usize = 500;
const DEEPEST: usize = 4;
pub(super) const MOST_ROUNDS: u64 = 1000;
const GATE_ROUNDS: u64 = 3;
const AT_ONCE: usize = 8;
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
        let mut reader = Reader::default();
        let nodes = reader.nodes(top.remove("nodes").unwrap_or_default(), 0);
        let output = top.remove("output");
        if all(&nodes).len() > MOST_NODES {
            return Err(Error::invalid(format!("a graph may have at most {MOST_NODES} nodes")));
        }
        reader.place = "output".into();
        if let Some(output) = &output {
            reader.check_templates(output);
        }
        reader.place = "the top level".into();
        if let Some(Value::Object(meta)) = top.remove("meta") {
            top.extend(meta);
        }
        top.retain(|_, value| !value.is_null());
        reader.keep_known(&mut top, &TOP_LEVEL);
        let meta = reader.note(parsed(&top.into())).unwrap_or_default();
        Ok((meta, Self { nodes, output, faults: reader.faults }))
    }
}

#[derive(Default)]
struct Reader {
    /// The name of the node or key that is being read, which each problem begins with.
    place: String,
    faults: Vec<String>,
}

impl Reader {
    /// The value of `result`. An error is recorded as a problem.
    fn note<T>(&mut self, result: Result<T, impl std::fmt::Display>) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(cause) => {
                self.fault(cause);
                None
            }
        }
    }

    fn fault(&mut self, cause: impl std::fmt::Display) {
        self.faults.push(format!("{}: {cause}", self.place));
    }

    /// Removes each key that is not `known`, and records it as a problem.
    fn keep_known(&mut self, fields: &mut Map<String, Value>, known: &[&str]) {
        for key in fields.keys().filter(|key| !known.contains(&key.as_str())) {
            self.fault(format!("unknown key `{}`; {}", clip(key, 100), suggest(key, known.iter().copied())));
        }
        fields.retain(|key, _| known.contains(&key.as_str()));
    }

    fn take<T: DeserializeOwned>(&mut self, fields: &mut Map<String, Value>, key: &str) -> Option<T> {
        self.note(parsed(&fields.remove(key)?).map_err(|error| format!("`{key}`: {error}")))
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
        texts.iter().filter_map(|text| self.note(parse(text))).collect()
    }

    fn count(&mut self, fields: &mut Map<String, Value>, key: &str) -> Option<u64> {
        let count: u64 = self.take(fields, key)?;
        if !(1..=MOST_ROUNDS).contains(&count) {
            self.fault(format!("`{key}` must be from 1 to {MOST_ROUNDS}"));
            return None;
        }
        Some(count)
    }

    fn nodes(&mut self, nodes: Value, depth: usize) -> Vec<Node> {
        match nodes {
            Value::Object(nodes) if !nodes.is_empty() && depth <= DEEPEST => {
                nodes.into_iter().map(|(name, node)| self.node(name, node, depth)).collect()
            }
            _ => {
                if depth == 0 {
                    self.place = "nodes".into();
                }
                self.fault(format!(
                    "expected a map from each node's name to the node, with loops at most {DEEPEST} deep"
                ));
                Vec::new()
            }
        }
    }

    fn node(&mut self, name: String, node: Value, depth: usize) -> Node {
        self.place = clip(&name, 100).replace('\n', " ");
        if !is_name(&name) || RESERVED.contains(&name.as_str()) {
            self.fault(format!(
                "a name is letters, digits, `_` and `-`, and none of {}",
                RESERVED.join(", ")
            ));
        }
        let fields = &mut node.as_object().cloned().unwrap_or_default();
        let needs = self.list(fields, "needs", |name| Ok(name.into()));
        let when = self.list(fields, "when", Condition::parse);
        let for_each =
            self.take::<String>(fields, "for_each").and_then(|text| self.note(Reference::parse(&text)));
        let limit = self.count(fields, "limit").map_or(AT_ONCE, |limit| limit as usize);
        let allow_failure = self.take(fields, "allow_failure").unwrap_or(false);
        let kind = match KINDS.iter().filter(|(kind, _)| fields.contains_key(*kind)).collect::<Vec<_>>()[..] {
            [(kind, keys)] => {
                self.keep_known(fields, &[&[*kind], *keys, &COMMON].concat());
                self.kind(kind, fields, depth)
            }
            _ => self.note(Err(format!(
                "a node has exactly one of the keys {}",
                KINDS.map(|(kind, _)| kind).join(", ")
            ))),
        };
        Node { name, kind: kind.unwrap_or(Kind::Broken), needs, when, for_each, limit, allow_failure }
    }

    fn template(&mut self, fields: &mut Map<String, Value>, key: &str) -> Template {
        let text = self.take::<String>(fields, key);
        let parse = |text: String| {
            if text.trim().is_empty() { Err(format!("`{key}` is empty")) } else { Template::parse(&text) }
        };
        text.and_then(|text| self.note(parse(text))).unwrap_or_default()
    }

    fn check_templates(&mut self, value: &Value) {
        for template in templates_in(value) {
            self.note(template);
        }
    }

    /// Returns `value`, once the templates in it are checked.
    fn value(&mut self, value: Value) -> Value {
        self.check_templates(&value);
        value
    }

    fn kind(&mut self, kind: &str, fields: &mut Map<String, Value>, depth: usize) -> Option<Kind> {
        Some(match kind {
            "agent" => {
                let prompt = self.template(fields, kind);
                let checks = self.list(fields, "check", Template::parse);
                let options: AgentOptions = self.note(parsed(&fields.clone().into())).unwrap_or_default();
                if matches!(options.worktree, Place::Worktree(_)) {
                    self.fault("`worktree` is true or false");
                }
                self.note(options.expect_to_apply(!checks.is_empty()));
                Kind::Agent { prompt, checks, options: options.into() }
            }
            "command" => {
                let command = self.template(fields, kind);
                Kind::Command {
                    command,
                    options: self.note(parsed::<ExecOptions>(&fields.clone().into())).unwrap_or_default(),
                }
            }
            "constant" => Kind::Constant(self.value(fields.remove(kind)?)),
            "gate" => Kind::Gate {
                question: self.template(fields, kind),
                revises: self.take(fields, "revises"),
                rounds: self.count(fields, "rounds").unwrap_or(GATE_ROUNDS),
            },
            "flow" => Kind::Flow {
                input: self.value(fields.remove("input").unwrap_or(json!({}))),
                name: self.take(fields, kind)?,
            },
            _ => {
                if !fields.contains_key("max") {
                    self.fault("a loop needs `max`, the most rounds");
                }
                let until = self.list(fields, "until", Condition::parse);
                let max = self.count(fields, "max").unwrap_or(1);
                Kind::Loop { nodes: self.nodes(fields.remove(kind)?, depth + 1), until, max }
            }
        })
    }
}
