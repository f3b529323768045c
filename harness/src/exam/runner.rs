//! Follows the checks through make, npm and shell scripts, to the files that they run.

use std::collections::{BTreeMap, BTreeSet};

use lazy_regex::{regex, regex_captures, regex_is_match};

use super::names::{is_shell_script, is_source, suggests_checking};
use super::tree::{Tree, join, resolve, split_path};
use crate::shell_syntax::{SHELLS, Script, ShellCommand, program};

/// The most scripts and recipes that are followed.
const MOST_SCRIPTS: usize = 200;
/// A variable of make is left unexpanded past this size.
const MOST_EXPANDED_BYTES: usize = 64 << 10;

/// What the checks run, going by the files at the start. Paths start at the top of the tree.
#[derive(Default)]
pub(super) struct Runner {
    /// The files whose own exit code decides a check, and the configuration that a command names.
    pub deciding: BTreeSet<String>,
    /// The programs that are looked up by name, and the modules that Python is told to run.
    pub programs: BTreeSet<String>,
    /// The targets that make is asked for, or needs. A new file of such a name can keep a recipe from running.
    pub targets: BTreeSet<String>,
    /// The checks, and each script and recipe that they lead to.
    pub text: String,
}

/// Shell commands that are still to be read.
struct Pending {
    script: String,
    folder: String,
    /// True within a shell script. That is often a test itself, and what it runs is the code under test.
    is_in_file: bool,
}

struct Reader<'a> {
    tree: &'a Tree<'a>,
    runner: Runner,
    pending: Vec<Pending>,
}

impl Runner {
    /// Follows `checks`, which start in `folder`.
    pub fn of(checks: &[String], folder: &str, tree: &Tree<'_>) -> Self {
        let pending =
            |check: &String| Pending { script: check.clone(), folder: folder.into(), is_in_file: false };
        let mut reader =
            Reader { tree, runner: Self::default(), pending: checks.iter().map(pending).collect() };
        let mut seen = BTreeSet::new();
        while let Some(mut next) = reader.pending.pop().filter(|_| seen.len() < MOST_SCRIPTS) {
            if seen.insert((next.script.clone(), next.folder.clone())) {
                reader.runner.text += &format!("{}\n", next.script);
                for command in Script::parse(&next.script).commands {
                    reader.read(&command, &mut next);
                }
            }
        }
        reader.runner
    }
}

impl Reader<'_> {
    fn read(&mut self, command: &ShellCommand, within: &mut Pending) {
        let words = Vec::from_iter(command.words.iter().map(|word| word.as_deref().unwrap_or("$")));
        for [option, file] in words.array_windows() {
            if regex_is_match!(r"^--?(config|rcfile|config-file|require|import|project)$", option) {
                self.runner.deciding.insert(resolve(&within.folder, file));
            }
        }
        let words = without_launcher(&words);
        let Some((&first, arguments)) = words.split_first() else { return };
        let mut operands = arguments.iter().copied().filter(|word| !word.starts_with('-'));
        if !first.contains('/') {
            self.runner.programs.insert(first.into());
        }
        match program(first) {
            "cd" | "pushd" => {
                if let Some(folder) = operands.next().filter(|folder| *folder != "$") {
                    within.folder = resolve(&within.folder, folder);
                }
            }
            "make" | "gmake" => self.read_make(arguments, &within.folder),
            "npm" | "pnpm" | "yarn" => self.read_package(operands, &within.folder),
            "pytest" => {
                let named = arguments.array_windows().filter(|[option, _]| *option == "-c");
                self.runner.deciding.extend(named.map(|[_, file]| resolve(&within.folder, file)));
            }
            name if is_interpreter(name) => {
                let mode = arguments.iter().position(|word| matches!(*word, "-m" | "-c" | "-e"));
                match mode.map(|at| &arguments[at..]) {
                    Some(["-m", module, ..]) => {
                        self.runner.programs.insert(module.split('.').next().unwrap_or(module).into());
                        self.runs(&format!("{}.py", module.replace('.', "/")), command, within);
                    }
                    Some(_) if !SHELLS.contains(&name) => {}
                    _ => {
                        if let Some(file) =
                            operands.find(|word| self.tree.has(&resolve(&within.folder, word)))
                        {
                            self.runs(file, command, within);
                        }
                    }
                }
            }
            // What an output is compared with holds the expectation.
            "diff" | "cmp" | "sha256sum" | "md5sum" => {
                let stored =
                    operands.map(|word| resolve(&within.folder, word)).filter(|path| self.tree.has(path));
                if let Ok([expected]) = <[_; 1]>::try_from(Vec::from_iter(stored)) {
                    self.runner.deciding.insert(expected);
                }
            }
            _ if first.contains('/') => self.runs(first, command, within),
            _ => {}
        }
    }

    /// Notes that `command` runs `file`. A program whose output is looked at, or that asserts nothing, is being tested.
    fn runs(&mut self, file: &str, command: &ShellCommand, within: &Pending) {
        let path = resolve(&within.folder, file);
        if !self.tree.has(&path) {
            return;
        }
        let text = self.tree.text(&path).unwrap_or_default();
        let is_shell = is_shell_script(&path)
            || !is_source(&path) && !regex_is_match!(r"^#!.*(python|node|ruby|perl)", &text);
        let is_other_code = |other: &&str| is_source(other) && *other != path && !super::is_test(other);
        let mut modules =
            self.tree.paths().filter(is_other_code).filter_map(|other| split_path(other).1.split('.').next());
        let words = BTreeSet::from_iter(text.split(|c: char| !c.is_alphanumeric() && c != '_'));
        let mut uses_other_code = || modules.any(|module| words.contains(module));
        let decides = match (is_shell, within.is_in_file) {
            (true, is_in_file) => !is_in_file,
            _ if regex_is_match!(r"(?m)^(assert\b|console\.assert)", &text) => true,
            (false, true) => regex_is_match!(r"\bassert\b", &text) && uses_other_code(),
            (false, false) => {
                regex_is_match!(r#"\bassert\b|\b(exit|SystemExit)\((f?["']|[1-9]|0 if)|\bthrow\b"#, &text)
                    && uses_other_code()
            }
        };
        let is_tested = command.is_captured || !decides;
        if is_tested && !suggests_checking(&path) && !super::is_test(&path) {
            return;
        }
        self.runner.deciding.insert(path);
        if is_shell {
            self.pending.push(Pending { script: text, folder: within.folder.clone(), is_in_file: true });
        }
    }

    /// Reads the scripts of `package.json` that `names` may stand for.
    fn read_package<'w>(&mut self, names: impl Iterator<Item = &'w str>, folder: &str) {
        let text = self.tree.text(&join(folder, "package.json")).unwrap_or_default();
        let package: serde_json::Value =
            serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default();
        for name in names.map(|name| if name == "t" { "test" } else { name }) {
            for script in ["pre", "", "post"]
                .iter()
                .filter_map(|when| package["scripts"][format!("{when}{name}")].as_str())
            {
                self.pending.push(Pending {
                    script: script.into(),
                    folder: folder.into(),
                    is_in_file: false,
                });
            }
        }
    }

    /// Reads the recipes that make runs with `arguments`.
    fn read_make(&mut self, arguments: &[&str], folder: &str) {
        let value = |option: &str| {
            arguments.array_windows().find(|[name, _]| *name == option).map(|[_, value]| *value)
        };
        let folder = resolve(folder, value("-C").unwrap_or_default());
        let names = value("-f").into_iter().chain(["GNUmakefile", "makefile", "Makefile"]);
        let Some(file) = names.map(|name| resolve(&folder, name)).find(|file| self.tree.has(file)) else {
            return;
        };
        let mut text = self.tree.text(&file).unwrap_or_default();
        self.runner.deciding.insert(file);
        for line in regex!(r"(?m)^[-s]?include\s+(.*)").captures_iter(&text.clone()) {
            for included in line[1].split_whitespace().map(|name| resolve(&folder, name)) {
                text += &format!("\n{}", self.tree.text(&included).unwrap_or_default());
                self.runner.deciding.insert(included);
            }
        }
        let makefile = Makefile::parse(&text);
        let mut wanted = Vec::from_iter(
            arguments.iter().filter(|word| makefile.rules.contains_key(**word)).map(|word| word.to_string()),
        );
        wanted.extend(makefile.default.clone().filter(|_| wanted.is_empty()));
        while let Some(target) = wanted.pop() {
            if let Some(rule) = makefile.rules.get(&target)
                && self.runner.targets.insert(resolve(&folder, &target))
            {
                wanted.extend(rule.prerequisites.iter().cloned());
                // Each line of a recipe has a shell of its own.
                let script = |line: &String| Pending {
                    script: line.clone(),
                    folder: folder.clone(),
                    is_in_file: false,
                };
                self.pending.extend(rule.recipe.iter().map(script));
                self.runner.text += &format!("{}\n", rule.prerequisites.join(" "));
            }
        }
    }
}

/// The command that a launcher such as `uv run` or `npx` starts.
fn without_launcher<'a>(words: &'a [&'a str]) -> &'a [&'a str] {
    let rest = match words {
        [
            "uv" | "poetry" | "pdm" | "pipenv" | "hatch" | "bundle" | "pnpm" | "yarn" | "npm",
            "exec",
            rest @ ..,
        ]
        | ["uv" | "poetry" | "pdm" | "pipenv" | "hatch", "run", rest @ ..]
        | ["npx" | "uvx" | "c8" | "nyc" | "cross-env", rest @ ..] => rest,
        _ => return words,
    };
    &rest[rest.iter().take_while(|word| word.starts_with('-') || word.contains('=')).count()..]
}

/// Whether a program runs the file that it is given. A `$` stands for a word that is not known.
fn is_interpreter(name: &str) -> bool {
    SHELLS.contains(&name)
        || regex_is_match!(
            r"^(python[\d.]*|pypy\d?|coverage|node|deno|bun|tsx|ts-node|ruby|perl|php|lua|Rscript|source|\.|\$)$",
            name
        )
}

/// The explicit rules of a makefile, with its plain variables expanded.
#[derive(Default)]
struct Makefile {
    rules: BTreeMap<String, Rule>,
    default: Option<String>,
}

#[derive(Default)]
struct Rule {
    prerequisites: Vec<String>,
    recipe: Vec<String>,
}

impl Makefile {
    fn parse(text: &str) -> Self {
        let text = text.replace("\r\n", "\n").replace("\\\n", " ");
        let mut variables = BTreeMap::from([("MAKE".to_owned(), "make".to_owned())]);
        let (mut makefile, mut targets) = (Self::default(), Vec::new());
        for line in text.lines() {
            let expand = |text: &str| {
                let value = |found: &regex::Captures<'_>| {
                    variables.get(&found[1]).map_or(found[0].into(), String::clone)
                };
                regex!(r"\$[({]([\w.-]+)[)}]").replace_all(text, value).into_owned()
            };
            if let Some(command) = line.strip_prefix('\t') {
                let command =
                    expand(command.trim_start_matches(['@', '-', '+', ' ', '\t'])).replace("$$", "$");
                for target in &targets {
                    makefile.rules.entry(String::clone(target)).or_default().recipe.push(command.clone());
                }
            } else if let Some((_, name, operator, value)) =
                regex_captures!(r"^(?:export\s+)?([\w.-]+)\s*([:?+]*)=\s*([^#]*)", line)
            {
                let earlier = variables.get(name).filter(|_| operator == "+").cloned().unwrap_or_default();
                let value = format!("{earlier} {}", expand(value));
                if value.len() <= MOST_EXPANDED_BYTES {
                    variables.insert(name.into(), value.trim().into());
                }
            } else if let Some((_, names, needed, command)) =
                regex_captures!(r"^([^#:=]+)::?([^#;]*)(?:;(.*))?", line)
            {
                targets = expand(names)
                    .split_whitespace()
                    .filter(|name| !regex_is_match!(r"^\.[A-Z]", name))
                    .map(String::from)
                    .collect();
                makefile.default = makefile.default.or(targets.first().cloned());
                for target in &targets {
                    let rule = makefile.rules.entry(target.clone()).or_default();
                    rule.prerequisites.extend(expand(needed).split_whitespace().map(String::from));
                    rule.recipe.extend((!command.is_empty()).then(|| expand(command)));
                }
            }
        }
        makefile
    }
}
