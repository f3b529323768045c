//! The tests in a Python file: test functions and classes, a main block that asserts, and docstrings with examples.

use lazy_regex::regex_is_match;
use tree_sitter::Node;

use super::{MAX_DEPTH, Region, Source};

pub(super) fn read(source: &mut Source, root: Node<'_>, text: &str) {
    source.add_place("imports", 0, ["", "\n"]);
    read_docstring(source, root, "", text);
    for statement in root.named_children(&mut root.walk()) {
        let definition = statement.child_by_field_name("definition").unwrap_or(statement);
        let whole = &text[statement.byte_range()];
        let head = text[definition.byte_range()].lines().next().unwrap_or_default();
        let asserts = regex_is_match!(r"assert|\braises\(|\b(doctest|unittest|pytest)\.", whole);
        let is_test = regex_is_match!(r"^class \w+\(.*TestCase\b", head)
            || (asserts
                && regex_is_match!(r"^((async )?def _?(self_?)?test|class Test|if __name__\s*==)", head));
        if is_test {
            let name = definition.child_by_field_name("name").map_or("main", |name| &text[name.byte_range()]);
            source.add(Region::item(statement.byte_range(), "", name));
        } else if regex_is_match!(r"^(__test__|pytestmark)\s*=", head) {
            source.add(Region::item(statement.byte_range(), "", head));
        } else {
            read_definition(source, definition, "", text, 0);
        }
    }
    // A framework's import belongs to the tests if they are all that uses it.
    let rest = source.code();
    for statement in root.named_children(&mut root.walk()) {
        let line = &text[statement.byte_range()];
        if let Some(module @ ("pytest" | "unittest" | "doctest")) = line.strip_prefix("import ")
            && !rest.contains(&format!("{module}."))
        {
            source.add(Region::item(statement.byte_range(), "imports", module));
        }
    }
}

fn read_definition(source: &mut Source, node: Node<'_>, outer: &str, text: &str, depth: usize) {
    let (Some(name), Some(body)) = (node.child_by_field_name("name"), node.child_by_field_name("body"))
    else {
        return;
    };
    let owner = format!("{outer}.{}", &text[name.byte_range()]);
    read_docstring(source, body, &owner, text);
    if node.kind() == "class_definition" && depth < MAX_DEPTH {
        for inner in body.named_children(&mut body.walk()) {
            read_definition(
                source,
                inner.child_by_field_name("definition").unwrap_or(inner),
                &owner,
                text,
                depth + 1,
            );
        }
    }
}

fn read_docstring(source: &mut Source, body: Node<'_>, owner: &str, text: &str) {
    let Some(first) = body.named_children(&mut body.walk()).find(|node| node.kind() != "comment") else {
        return;
    };
    let place = format!("{owner} docs");
    let indent = text[..first.start_byte()].rsplit('\n').next().unwrap_or_default();
    let separator = if indent.trim().is_empty() { format!("\n{indent}") } else { "; ".into() };
    source.add_place(&place, first.start_byte(), ["", &separator]);
    let is_string = first.kind() == "expression_statement"
        && first.named_child(0).is_some_and(|node| node.kind() == "string");
    if is_string && text[first.byte_range()].contains(">>>") {
        let function = format!("def example_{}():\n    ", first.start_byte());
        let stand_in = [function, String::new()];
        source.add(Region {
            range: first.byte_range(),
            place,
            name: "example".into(),
            filler: "\"\"",
            stand_in,
        });
    }
}
