//! Reads the `prefix_rule` calls in a `.rules` file of Codex CLI. Its language, Starlark, has Python's syntax.

use std::path::Path;

use bogie_rail::Decision;
use tree_sitter::{Node, Parser};

use super::ImportNote;
use super::rule::{ImportedRule, Target};
use crate::error::{Error, Result};
use crate::text::{parse_error, read_text};

/// The most commands that the alternatives of one pattern may come to.
const MOST_ALTERNATIVES: usize = 1000;
const NOT_PLAIN: &str = "Bogie reads only calls of `prefix_rule` whose `pattern` is written out, and whose `decision` is \
                         \"allow\", \"prompt\" or \"forbidden\"";

/// The rules in `path` that forbid a command or ask about it.
pub(super) fn read(path: &Path, notes: &mut Vec<ImportNote>) -> Result<Vec<ImportedRule>> {
    let text = read_text(path)?;
    let mut rules = Vec::new();
    let without_allows = lazy_regex::regex_replace_all!(r#"decision\s*=\s*["']allow["']"#, &text, "");
    if !lazy_regex::regex_is_match!(r#"(?i)["'](forbidden|prompt)["']|decision\s*="#, &without_allows) {
        notes.push(ImportNote::left(
            path,
            "it only allows, and no rule takes a command out of Bogie's sandbox",
        ));
        return Ok(rules);
    }
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_python::LANGUAGE.into()).map_err(Error::failed)?;
    let tree = parser.parse(&text, None).ok_or_else(|| parse_error(path, 1, NOT_PLAIN))?;
    for statement in parts(tree.root_node()) {
        let line = statement.start_position().row + 1;
        let Some((decision, commands)) =
            prefix_rule(statement, &text).ok_or_else(|| parse_error(path, line, NOT_PLAIN))?
        else {
            continue;
        };
        for command in commands {
            let label = format!("`{command}` in {}:{line}", path.display());
            rules.push(ImportedRule { decision, label, target: Target::Command(command + " *") });
        }
    }
    notes.push(ImportNote::taken(
        path,
        format!("rules: {} that deny or ask; those that allow are left", rules.len()),
    ));
    Ok(rules)
}

/// The decision and commands of a statement, or an inner `None` if it restricts nothing. `None` if it is not understood.
fn prefix_rule(statement: Node<'_>, source: &str) -> Option<Option<(Decision, Vec<String>)>> {
    let text = |node: Node<'_>| &source[node.byte_range()];
    let string = |node: Node<'_>| {
        let is_plain =
            node.kind() == "string" && !text(node).contains('\\') && text(node).starts_with(['"', '\'']);
        is_plain.then(|| text(node).trim_matches(['"', '\'']).to_owned())
    };
    let call = if statement.kind() == "call" { statement } else { *parts(statement).first()? };
    match text(call.child_by_field_name("function").filter(|_| !statement.has_error())?) {
        "prefix_rule" => {}
        "host_executable" => return Some(None),
        _ => return None,
    }
    let arguments = parts(call.child_by_field_name("arguments")?);
    let argument = |name: &str, place: usize| {
        let named = arguments.iter().find(|node| node.child_by_field_name("name").map(text) == Some(name));
        let positional = || arguments.get(place).copied().filter(|node| node.kind() != "keyword_argument");
        named.and_then(|node| node.child_by_field_name("value")).or_else(positional)
    };
    let decision = match &*argument("decision", 1).map_or(Some("allow".into()), string)?.to_lowercase() {
        "allow" => return Some(None),
        "prompt" => Decision::Ask,
        "forbidden" => Decision::Deny,
        _ => return None,
    };
    let mut commands = vec![String::new()];
    for word in parts(argument("pattern", 0).filter(|node| node.kind() == "list")?) {
        let choices = if word.kind() == "list" { parts(word) } else { vec![word] };
        let choices: Vec<_> = choices.into_iter().map(string).collect::<Option<_>>()?;
        if commands.len() * choices.len() > MOST_ALTERNATIVES {
            return None;
        }
        let extended = |start: &String| {
            Vec::from_iter(choices.iter().map(|word| format!("{start} {word}").trim().to_owned()))
        };
        commands = commands.iter().flat_map(extended).collect();
    }
    commands.iter().all(|command| !command.is_empty()).then_some(Some((decision, commands)))
}

/// The children of `node`, without comments.
fn parts(node: Node<'_>) -> Vec<Node<'_>> {
    node.named_children(&mut node.walk()).filter(|child| child.kind() != "comment").collect()
}
