//! The tests in a Rust file: items under `#[test]` or `#[cfg(test)]`, and the examples in documentation.

use bogie_rail::short_hash;
use lazy_regex::{regex_is_match, regex_replace_all};
use tree_sitter::Node;

use super::{MAX_DEPTH, Module, Region, Source};

pub(super) fn read(source: &mut Source, root: Node<'_>, text: &str) {
    source.add_place("!", 0, ["", "\n"]);
    Reader { source, text }.read_items(root, "", 0);
}

struct Reader<'a> {
    source: &'a mut Source,
    text: &'a str,
}

impl<'a> Reader<'a> {
    fn text(&self, node: Node<'_>) -> &'a str {
        &self.text[node.byte_range()]
    }

    /// Reads the items in `body`, which is the place named `place`. What applies to all of it is in the place `PLACE!`.
    fn read_items(&mut self, body: Node<'_>, place: &str, depth: usize) {
        let (mut before, mut inner_docs) = (Vec::new(), Vec::new());
        for node in body.named_children(&mut body.walk()) {
            match node.kind() {
                "line_comment" if self.text(node).starts_with("//!") => inner_docs.push(node),
                "line_comment" | "block_comment" if !self.text(node).starts_with("///") => {}
                "line_comment" | "attribute_item" => before.push(node),
                "inner_attribute_item" => {
                    if regex_is_match!(r"\b(test|doctest|no_main)\b", &without_strings(self.text(node))) {
                        self.source.add(Region::item(
                            node.byte_range(),
                            &format!("{place}!"),
                            self.text(node),
                        ));
                    }
                }
                _ => self.read_item(node, &std::mem::take(&mut before), place, depth),
            }
        }
        self.read_examples(&inner_docs, &format!("{place}!"));
    }

    /// Reads `item`, which has the attributes and documentation `before`.
    fn read_item(&mut self, item: Node<'_>, before: &[Node<'_>], place: &str, depth: usize) {
        let start = before.first().unwrap_or(&item).start_byte();
        let (attributes, docs): (Vec<_>, Vec<_>) =
            before.iter().copied().partition(|node| node.kind() == "attribute_item");
        let body = item.child_by_field_name("body");
        let head = &self.text[item.start_byte()..body.map_or(item.end_byte(), |body| body.start_byte())];
        let name = item.child_by_field_name("name").map_or(head, |name| self.text(name));
        let id = format!("{} {name}", item.kind());
        let is_macro = item.kind().starts_with("macro_") || item.kind() == "expression_statement";
        let is_test = attributes.iter().any(|attribute| marks_test(self.text(*attribute)))
            || (is_macro && self.text(item).contains("#[test]"))
            || (item.kind() == "macro_definition"
                && regex_is_match!(r"^((debug_)?assert(_eq|_ne)?|panic)$", name));
        if is_test {
            return self.source.add(Region::item(start..item.end_byte(), place, &id));
        }
        let conditions = attributes
            .iter()
            .map(|node| self.text(*node))
            .filter(|text| regex_is_match!(r"^#\[(cfg|path)\b", text));
        let conditions = String::from_iter(conditions);
        let own = format!("{place}/{conditions}{id}");
        self.source.add_place(&format!("{own} docs"), start, ["", "\n"]);
        self.read_examples(&docs, &format!("{own} docs"));
        match body {
            Some(body)
                if depth < MAX_DEPTH
                    && matches!(
                        body.kind(),
                        "declaration_list" | "field_declaration_list" | "enum_variant_list"
                    ) =>
            {
                if self.text(body).ends_with('}') && self.text(body).starts_with('{') {
                    self.source.add_place(&own, body.end_byte() - 1, ["\n", "\n"]);
                    self.source.add_place(&format!("{own}!"), body.start_byte() + 1, ["\n", "\n"]);
                }
                self.read_items(body, &own, depth + 1);
            }
            None if item.kind() == "mod_item" && depth == 0 => {
                self.source.modules.push(Module { name: name.into(), attributes: conditions });
            }
            _ => {}
        }
        // A field or a variant that only tests have cannot be moved without its comma.
        if body.is_some_and(|body| body.kind() != "declaration_list") {
            self.source.tests.retain(|test| test.place != own);
        }
    }

    /// Takes each fenced block in the `lines` of one comment.
    fn read_examples(&mut self, lines: &[Node<'_>], place: &str) {
        let is_fence = |line: &&Node<'_>| regex_is_match!(r"^//[/!]\s*(```|~~~)", self.text(**line));
        let fences = Vec::from_iter(lines.iter().filter(is_fence));
        for pair in fences.chunks(2) {
            let last = pair.get(1).copied().or(lines.last()).unwrap_or(pair[0]);
            let range = pair[0].start_byte()..last.start_byte() + self.text(*last).trim_end().len();
            let owner = format!("Example{}", short_hash(format!("{place}{range:?}")));
            let stand_in = match place.ends_with('!') {
                true => {
                    [format!("#[cfg(doctest)]\n#[allow(non_snake_case)]\nmod {owner} {{\n"), "\n}".into()]
                }
                false => [String::new(), format!("\n#[cfg(doctest)]\npub struct {owner};")],
            };
            self.source.add(Region {
                range,
                place: place.into(),
                name: "example".into(),
                filler: "",
                stand_in,
            });
        }
    }
}

/// Whether an attribute makes its item a test, or makes the item depend on whether tests are being built.
fn marks_test(attribute: &str) -> bool {
    let attribute = without_strings(attribute);
    regex_is_match!(
        r"^#\[\s*(cfg\s*\(.*\b(doc)?test\b|([\w:]+::)?(\w*test|test_case|bench|quickcheck)\s*[(\]])"s,
        &attribute
    )
}

fn without_strings(attribute: &str) -> String {
    regex_replace_all!(r#""[^"]*""#, attribute, "").into_owned()
}
