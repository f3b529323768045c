//! Checks that the crates' modules keep to their layers. It only reads source files.
//!
//! To cover another crate, add a row to [`CRATES`].

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, Spacing, TokenStream, TokenTree};
use syn::{ItemUse, UseTree};

/// The rules for one crate.
struct Rules {
    /// The folder of `main.rs` or `lib.rs`, from the repository's root. That file may import anything.
    source: &'static str,
    /// The top-level modules, highest layer first. A module may import from its own layer and lower ones.
    layers: &'static [&'static [&'static str]],
    /// Groups of modules in which none may import another. `rails/*` stands for every child of `rails`.
    isolated: &'static [&'static [&'static str]],
    /// A module, and the modules in lower layers that it may not import either.
    forbidden: &'static [(&'static str, &'static [&'static str])],
}

const CRATES: &[Rules] = &[
    Rules {
        source: "harness/src",
        layers: &[
            &["history", "inspect", "notify", "proxy", "run"],
            &["runtime"],
            &["rails"],
            &["flow"],
            &["agent", "backlog", "clients", "config", "exam", "prompts", "telemetry"],
            &["environment", "journal", "providers", "workspace"],
            &[
                "error",
                "file_stamps",
                "front_matter",
                "home",
                "image",
                "open_files",
                "plain_commands",
                "repository",
                "secrets",
                "shell_syntax",
                "text",
                "tokens",
                "tool_names",
                "unconfined",
                "variables",
            ],
        ],
        isolated: &[&["rails/*"]],
        // A built-in rail reaches the agent only through `RailContext`, as any other rail must.
        forbidden: &[
            (
                "rails",
                &["agent", "environment", "flow", "home", "journal", "secrets", "telemetry", "workspace"],
            ),
            ("clients", &["agent"]),
            ("exam", &["agent", "environment", "home", "journal", "secrets", "telemetry", "workspace"]),
        ],
    },
    Rules {
        source: "cli/src",
        layers: &[
            &["commands"],
            &["acp", "chat", "serve"],
            &["conversation", "logging"],
            &["options", "render", "signals"],
        ],
        isolated: &[&["acp", "chat", "serve"]],
        forbidden: &[],
    },
    Rules {
        source: "bench/src",
        layers: &[
            &["mine", "run"],
            &["attempt", "grade", "report"],
            &["environment"],
            &["job", "results"],
            &["suite"],
            &["config", "diff", "error", "files", "journal", "machine", "test_log", "trajectory"],
        ],
        isolated: &[],
        forbidden: &[],
    },
];

#[test]
fn every_crate_keeps_to_its_layers() {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let found: Vec<_> = CRATES.iter().flat_map(|rules| violations(repository, rules)).collect();
    assert!(found.is_empty(), "\n{}\n", found.join("\n"));
}

/// The names that lead from the crate's root to a module or an item.
type ItemPath = Vec<String>;

/// A path as the source spells it, in a `use` or inline.
struct Reference {
    /// The file, from the repository's root.
    file: PathBuf,
    /// The module that the path is in, which may be an inline one such as `tests`.
    module: ItemPath,
    segments: Vec<String>,
}

impl Reference {
    fn describe(&self) -> String {
        format!("{}: `{}`", self.file.display(), self.segments.join("::"))
    }
}

/// What the rules need to know of a crate's source.
#[derive(Default)]
struct Source {
    /// The modules that have a file of their own.
    files: BTreeMap<ItemPath, PathBuf>,
    /// Those, and the inline modules.
    modules: BTreeSet<ItemPath>,
    /// For a module and a name that a `use` binds in it, the path that the name stands for.
    aliases: BTreeMap<(ItemPath, String), Vec<String>>,
    references: Vec<Reference>,
}

/// Returns a line for each place where the crate breaks its rules.
fn violations(repository: &Path, rules: &Rules) -> BTreeSet<String> {
    let mut source = Source::default();
    source.read_folder(repository, rules.source.as_ref(), &[]);
    let layer_of = |name: &str| rules.layers.iter().position(|layer| layer.contains(&name));
    let mut found = BTreeSet::new();

    for (module, file) in &source.files {
        if module.len() == 1 && layer_of(&module[0]).is_none() {
            found.insert(format!("{}: the module `{}` is in no layer", file.display(), module[0]));
        }
    }
    for name in rules.layers.iter().chain(rules.isolated).copied().flatten() {
        if !source.files.contains_key(&split(name.trim_end_matches("/*"))) {
            found.insert(format!("{}: the rules name `{name}`, which is not a module", rules.source));
        }
    }

    let mut siblings = SiblingImports::default();
    for reference in &source.references {
        let from = source.file_module(&reference.module);
        let Some(target) = source.resolve(&reference.module, &reference.segments, 0) else { continue };
        let to = source.file_module(&target);
        let mut report = |fault: String| found.insert(format!("{} {fault}", reference.describe()));
        if from.is_empty() || target.is_empty() {
            continue;
        }
        if to.is_empty() {
            report("goes through the crate's root; name the module that defines it".into());
            continue;
        }
        if let (Some(importer), Some(imported)) = (layer_of(&from[0]), layer_of(&to[0]))
            && imported < importer
        {
            report(format!("imports from `{}`, a higher layer than `{}`", to[0], from[0]));
        }
        if rules.forbidden.iter().any(|(module, others)| *module == from[0] && others.contains(&&*to[0])) {
            report(format!("imports from `{}`, which `{}` may not use", to[0], from[0]));
        }
        for group in rules.isolated {
            let importer = group_member(group, from);
            let imported = group_member(group, to);
            if let (Some(importer), Some(imported)) = (&importer, &imported)
                && importer != imported
            {
                report(format!("imports `{imported}` into `{importer}`, which must not know each other"));
            }
            // A glob between an isolated module and its parent could carry a sibling's names unseen.
            let is_up = importer.is_some() && imported.is_none() && from.starts_with(to);
            let is_down = imported.is_some() && importer.is_none() && to.starts_with(from);
            if (is_up || is_down) && target.last().is_some_and(|name| name == "*") {
                report("is a glob between an isolated module and its parent; list the names".into());
            }
        }
        siblings.add(from, to, reference);
    }
    found.extend(siblings.cycles(&source));
    found
}

fn split(path: &str) -> ItemPath {
    path.split('/').map(Into::into).collect()
}

/// Returns the member of an isolated `group` that `module` is in, if any.
fn group_member(group: &[&str], module: &[String]) -> Option<String> {
    group.iter().find_map(|pattern| {
        let pattern = split(pattern);
        let member = module.get(..pattern.len())?;
        pattern
            .iter()
            .zip(member)
            .all(|(wanted, name)| wanted == "*" || wanted == name)
            .then(|| member.join("/"))
    })
}

impl Source {
    /// Reads every Rust file under `folder`, which holds the children of `parent`.
    fn read_folder(&mut self, repository: &Path, folder: &Path, parent: &[String]) {
        for entry in std::fs::read_dir(repository.join(folder)).unwrap() {
            let path = folder.join(entry.unwrap().file_name());
            let name = path.file_stem().unwrap().to_str().unwrap();
            let child = [parent, &[name.to_owned()]].concat();
            if repository.join(&path).is_dir() {
                self.read_folder(repository, &path, &child);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let is_parent = name == "mod" || (parent.is_empty() && ["main", "lib"].contains(&name));
                let module = if is_parent { parent.to_vec() } else { child };
                let text = std::fs::read_to_string(repository.join(&path)).unwrap();
                let tokens = text.parse().unwrap_or_else(|error| panic!("{}: {error}", path.display()));
                self.scan(tokens, &path, &module);
                self.modules.insert(module.clone());
                self.files.insert(module, path);
            }
        }
    }

    /// Collects the paths in `tokens`. It works on tokens, not a syntax tree, to see inside macro calls too.
    fn scan(&mut self, tokens: TokenStream, file: &Path, module: &[String]) {
        let tokens: Vec<_> = tokens.into_iter().collect();
        let mut rest = &tokens[..];
        while let [first, after @ ..] = rest {
            let mut length = 1;
            match (first, after) {
                (TokenTree::Ident(keyword), [TokenTree::Ident(name), TokenTree::Group(body), ..])
                    if keyword == "mod" && body.delimiter() == Delimiter::Brace =>
                {
                    let inline = [module, &[name.to_string()]].concat();
                    self.scan(body.stream(), file, &inline);
                    self.modules.insert(inline);
                    length = 3;
                }
                (TokenTree::Ident(keyword), _) if keyword == "use" => {
                    let end = rest.iter().position(|token| is_punct(token, ';')).map_or(0, |at| at + 1);
                    // `use<'a>` in a type does not parse, and nor does a macro's template.
                    if let Ok(item) = syn::parse2::<ItemUse>(rest[..end].iter().cloned().collect()) {
                        self.add_use(&item.tree, Vec::new(), file, module);
                        length = end;
                    }
                }
                (TokenTree::Ident(_), _) => {
                    let segments = leading_path(rest);
                    length = segments.len() * 3 - 2;
                    if segments.len() > 1 {
                        self.add_reference(segments, file, module);
                    }
                }
                // An attribute may hold a path in a string, as `#[serde(with = "crate::time")]` does.
                (TokenTree::Punct(sign), [TokenTree::Literal(text), ..]) if sign.as_char() == '=' => {
                    let text = text.to_string();
                    let text = text.trim_matches('"');
                    if text.starts_with("crate::") || text.starts_with("super::") {
                        self.add_reference(text.split("::").map(Into::into).collect(), file, module);
                    }
                }
                (TokenTree::Group(group), _) => self.scan(group.stream(), file, module),
                _ => {}
            }
            rest = &rest[length..];
        }
    }

    fn add_use(&mut self, tree: &UseTree, mut segments: Vec<String>, file: &Path, module: &[String]) {
        let (name, rename) = match tree {
            UseTree::Path(path) => {
                segments.push(path.ident.to_string());
                return self.add_use(&path.tree, segments, file, module);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_use(tree, segments.clone(), file, module);
                }
                return;
            }
            UseTree::Name(name) => (name.ident.to_string(), None),
            UseTree::Rename(rename) => (rename.ident.to_string(), Some(rename.rename.to_string())),
            UseTree::Glob(_) => ("*".into(), None),
        };
        if name != "self" {
            segments.push(name);
        }
        if let Some(alias) = rename.or(segments.last().cloned()).filter(|alias| alias != "*") {
            self.aliases.insert((module.to_vec(), alias), segments.clone());
        }
        self.add_reference(segments, file, module);
    }

    fn add_reference(&mut self, segments: Vec<String>, file: &Path, module: &[String]) {
        self.references.push(Reference { file: file.into(), module: module.to_vec(), segments });
    }

    /// Returns where `segments`, written in `module`, lead from the crate's root, or `None` for another crate.
    ///
    /// It follows the `use` items of `module` and of its ancestors, so a parent's re-export hides no sibling.
    /// `depth` counts those that have been followed, because `use clap::clap` refers to itself.
    fn resolve(&self, module: &[String], segments: &[String], depth: usize) -> Option<ItemPath> {
        if depth > 16 {
            return None;
        }
        let mut path = module.to_vec();
        for (index, name) in segments.iter().enumerate() {
            let child = [&path[..], std::slice::from_ref(name)].concat();
            let alias = self.aliases.get(&(path.clone(), name.clone())).filter(|_| module.starts_with(&path));
            path = match (&**name, alias) {
                ("crate", _) => Vec::new(),
                ("self", _) => path,
                ("super", _) => path.split_last()?.1.to_vec(),
                _ if self.modules.contains(&child) => child,
                (_, Some(alias)) if !path.is_empty() => self.resolve(&path, alias, depth + 1)?,
                _ if index == 0 => return None,
                _ => child,
            };
        }
        Some(path)
    }

    /// Returns the module whose file holds `path`, which is the longest prefix that has a file.
    fn file_module<'a>(&self, path: &'a [String]) -> &'a [String] {
        let mut prefixes = (0..=path.len()).rev().map(|length| &path[..length]);
        prefixes.find(|prefix| self.files.contains_key(*prefix)).unwrap_or_default()
    }

    fn is_folder(&self, module: &[String]) -> bool {
        self.files.keys().any(|other| other.len() > module.len() && other.starts_with(module))
    }
}

fn is_punct(token: &TokenTree, wanted: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == wanted)
}

/// Returns the names of the `a::b::c` that `tokens` begin with.
fn leading_path(tokens: &[TokenTree]) -> Vec<String> {
    let mut segments = vec![tokens[0].to_string()];
    let mut rest = &tokens[1..];
    while let [TokenTree::Punct(first), second, TokenTree::Ident(name), after @ ..] = rest
        && first.as_char() == ':'
        && first.spacing() == Spacing::Joint
        && is_punct(second, ':')
    {
        segments.push(name.to_string());
        rest = after;
    }
    segments
}

/// For each module, the siblings that it or its descendants import, each with one import as an example.
#[derive(Default)]
struct SiblingImports(BTreeMap<ItemPath, BTreeMap<ItemPath, String>>);

impl SiblingImports {
    /// Records an import at the level where the two paths part. One between a module and its ancestor has none.
    fn add(&mut self, from: &[String], to: &[String], reference: &Reference) {
        if let Some(level) = from.iter().zip(to).position(|(a, b)| a != b) {
            let imports = self.0.entry(from[..=level].to_vec()).or_default();
            imports.entry(to[..=level].to_vec()).or_insert_with(|| reference.describe());
        }
    }

    /// Describes the cycles through a top-level module or a folder. Files inside one folder may form a cycle.
    fn cycles(&self, source: &Source) -> Vec<String> {
        let mut reported = BTreeSet::new();
        let mut found = Vec::new();
        for start in self.0.keys().filter(|module| module.len() == 1 || source.is_folder(module)) {
            let Some(cycle) = self.shortest_cycle(start) else { continue };
            if reported.insert(BTreeSet::from_iter(cycle.clone())) {
                let names: Vec<_> = cycle.iter().map(|module| module.join("/")).collect();
                let imports: Vec<_> = cycle.windows(2).map(|pair| &*self.0[pair[0]][pair[1]]).collect();
                found.push(format!("cycle {}: {}", names.join(" -> "), imports.join("; ")));
            }
        }
        found
    }

    /// Returns the modules on the shortest way from `start` back to it, with `start` at both ends.
    fn shortest_cycle<'a>(&'a self, start: &'a ItemPath) -> Option<Vec<&'a ItemPath>> {
        let mut seen = BTreeSet::new();
        let mut routes = VecDeque::from([vec![start]]);
        while let Some(route) = routes.pop_front() {
            for next in self.0.get(route[route.len() - 1]).into_iter().flat_map(BTreeMap::keys) {
                let longer = [&route[..], &[next]].concat();
                if next == start {
                    return Some(longer);
                }
                if seen.insert(next) {
                    routes.push_back(longer);
                }
            }
        }
        None
    }
}

/// Checks a small crate that is clean until `files` are written over it, and compares all of its violations.
#[track_caller]
fn check(files: &[(&str, &str)], expected: &[&str]) {
    const RULES: Rules = Rules {
        source: "src",
        layers: &[&["top"], &["left", "right", "rails"], &["low", "other"]],
        isolated: &[&["left", "right"], &["rails/*"]],
        forbidden: &[("rails", &["other"])],
    };
    const CLEAN: [&str; 9] =
        ["lib", "top", "left", "right", "rails/mod", "rails/goal", "rails/task/mod", "low/mod", "other"];
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in CLEAN.map(|name| (name, "")).iter().chain(files) {
        let path = folder.path().join(format!("src/{name}.rs"));
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    assert_eq!(Vec::from_iter(violations(folder.path(), &RULES)), expected);
}

#[test]
fn imports_that_keep_the_rules_pass() {
    check(
        &[
            ("lib", "pub use top::Run; fn init() { left::go() } mod tests { use super::*; }"),
            ("top", "use crate::{left, right::Thing, rails::goal::Goal}; use clap::clap;"),
            ("left", "use crate::low::*; pub(crate) fn go() -> impl Sized + use<> { std::mem::drop(1); }"),
            ("rails/mod", "pub use goal::Goal; pub struct Shared;"),
            ("rails/goal", "use super::{Goal, Shared}; mod tests { use super::*; }"),
            ("low/a", "use super::b::B; // crate::top::Run\n fn f() { g(\"crate::top::Run\") }"),
            ("low/b", "use super::a::A;"),
        ],
        &[],
    );
}

#[test]
fn an_import_from_a_higher_layer_is_caught_however_it_is_written() {
    let cases = [
        ("use crate::top::Run;", "crate::top::Run"),
        ("use crate::{low::A, top::{inner::{Run as Other}}};", "crate::top::inner::Run"),
        ("use crate::top::{self};", "crate::top"),
        ("pub use super::top::*;", "super::top::*"),
        ("fn f() { use crate::top::Run; }", "crate::top::Run"),
        ("fn f(run: Vec<crate::top::Run>) {}", "crate::top::Run"),
        ("fn f() { html! { p { (crate::top::name()) } } }", "crate::top::name"),
        ("macro_rules! m { () => { $crate::top::name() } }", "crate::top::name"),
        ("#[serde(with = \"crate::top::time\")] struct S;", "crate::top::time"),
        ("mod tests { use super::super::top::Run; }", "super::super::top::Run"),
        ("use crate as root; fn f() { root::top::name() }", "root::top::name"),
    ];
    for (text, path) in cases {
        let expected = format!("src/other.rs: `{path}` imports from `top`, a higher layer than `other`");
        check(&[("other", text)], &[&expected]);
    }
}

#[test]
fn a_cycle_between_top_level_modules_is_caught() {
    check(
        &[("low/a", "use crate::other::B;"), ("other", "use crate::low::a::A;")],
        &["cycle low -> other -> low: src/low/a.rs: `crate::other::B`; src/other.rs: `crate::low::a::A`"],
    );
}

#[test]
fn a_cycle_through_a_nested_folder_is_caught() {
    check(
        &[
            ("low/api/mod", ""),
            ("low/api/runs", "use crate::low::state::State;"),
            ("low/state", "use super::view::View;"),
            ("low/view", "use super::api::Filter;"),
        ],
        &[
            "cycle low/api -> low/state -> low/view -> low/api: src/low/api/runs.rs: `crate::low::state::State`; \
           src/low/state.rs: `super::view::View`; src/low/view.rs: `super::api::Filter`",
        ],
    );
}

#[test]
fn a_module_in_no_layer_is_caught() {
    check(&[("stray/mod", "")], &["src/stray/mod.rs: the module `stray` is in no layer"]);
}

#[test]
fn a_rule_about_a_missing_module_is_caught() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("src")).unwrap();
    let found = violations(
        folder.path(),
        &Rules { source: "src", layers: &[&["gone"]], isolated: &[], forbidden: &[] },
    );
    assert_eq!(Vec::from_iter(found), ["src: the rules name `gone`, which is not a module"]);
}

#[test]
fn an_import_that_is_forbidden_is_caught_although_it_points_down() {
    check(
        &[("rails/goal", "use crate::other::Journal;")],
        &["src/rails/goal.rs: `crate::other::Journal` imports from `other`, which `rails` may not use"],
    );
}

#[test]
fn an_item_reached_through_the_crates_root_is_caught() {
    for path in ["crate::Run", "super::Run", "crate::*"] {
        let expected =
            format!("src/other.rs: `{path}` goes through the crate's root; name the module that defines it");
        check(&[("lib", "pub use top::Run;"), ("other", &format!("use {path};"))], &[&expected]);
    }
}

#[test]
fn an_import_between_isolated_modules_is_caught() {
    check(
        &[("left", "use crate::right::Thing;")],
        &["src/left.rs: `crate::right::Thing` imports `right` into `left`, which must not know each other"],
    );
}

#[test]
fn an_import_between_children_of_an_isolated_folder_is_caught_even_through_their_parent() {
    let cases = [
        ("use crate::rails::goal::Goal;", "crate::rails::goal::Goal"),
        ("use super::super::Renamed;", "super::super::Renamed"),
        ("use crate::rails; fn f() { rails::goal::check() }", "rails::goal::check"),
    ];
    for (text, path) in cases {
        let expected = format!(
            "src/rails/task/tool.rs: `{path}` imports `rails/goal` into `rails/task`, which must not know each other"
        );
        check(&[("rails/mod", "pub use goal::Goal as Renamed;"), ("rails/task/tool", text)], &[&expected]);
    }
}

#[test]
fn a_glob_that_could_hide_an_isolated_sibling_is_caught() {
    check(
        &[("rails/mod", "pub use goal::*;"), ("rails/task/mod", "use super::*;")],
        &[
            "src/rails/mod.rs: `goal::*` is a glob between an isolated module and its parent; list the names",
            "src/rails/task/mod.rs: `super::*` is a glob between an isolated module and its parent; list the names",
        ],
    );
}
