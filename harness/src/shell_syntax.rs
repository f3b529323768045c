//! Breaks a shell script into the commands that it would run.

use std::path::Path;

use lazy_regex::regex_is_match;
use tree_sitter::{Node, Parser};

use crate::secrets::replace_masks;

/// Programs that run their arguments as a command.
const WRAPPERS: &[&str] = &[
    "builtin", "busybox", "chronic", "command", "coproc", "doas", "env", "exec", "flock", "ionice", "nice",
    "nohup", "setsid", "stdbuf", "strace", "sudo", "taskset", "time", "timeout", "unbuffer", "watch",
    "xargs",
];
pub(crate) const SHELLS: &[&str] = &["sh", "bash", "dash", "zsh", "ksh"];
/// Stands for the mask of a secret. The secret is put back only when the command runs, so its word is not known.
const SECRET: &str = "BOGIE_MASKED_SECRET";
const MAX_DEPTH: usize = 8;
/// How far into a wrapper's arguments its command is looked for.
const WRAPPER_WORDS: usize = 16;

/// A word of a command, or `None` if its value is known only when the script runs.
pub(crate) type Word = Option<String>;

#[derive(Debug)]
pub(crate) struct ShellCommand {
    /// The program and its arguments. If the first word is `None`, the command could be anything.
    pub words: Vec<Word>,
    /// False if this command is only one of several ways to read a wrapper's arguments.
    pub certain: bool,
    /// True if its output goes to a file, a variable or a command that looks at it.
    pub is_captured: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Script {
    pub commands: Vec<ShellCommand>,
    /// The files in its redirections.
    pub redirected: Vec<String>,
}

pub(crate) fn program(word: &str) -> &str {
    Path::new(word).file_name().and_then(|name| name.to_str()).unwrap_or(word)
}

pub(crate) fn is_wrapper(program: &str) -> bool {
    WRAPPERS.contains(&program)
}

/// The letters of a word such as `-rf`, if it is a group of short flags.
pub(crate) fn short_flags(word: &str) -> Option<&str> {
    word.strip_prefix('-').filter(|rest| !rest.is_empty() && rest.chars().all(|c| c.is_ascii_alphabetic()))
}

/// The programs that `script` certainly names, without guesses at a wrapper's arguments.
pub(crate) fn programs(script: &str) -> Vec<String> {
    let commands = Script::parse(script).commands.into_iter().filter(|command| command.certain);
    commands.filter_map(|command| command.words.into_iter().next()?).collect()
}

impl Script {
    pub fn parse(source: &str) -> Self {
        let mut script = Self::default();
        script.read(Some(&replace_masks(source, SECRET)), 0);
        script
    }

    /// The words of each command in `source`, if it is only a list or a pipeline of such commands: with no variable,
    /// substitution or brace to expand, and no output to a file.
    pub fn plain(source: &str) -> Option<Vec<Vec<String>>> {
        let mut parser = Parser::new();
        parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
        let source = &join_lines(&mut parser, &replace_masks(source, SECRET));
        let tree = parser.parse(source, None).filter(|tree| !tree.root_node().has_error())?;
        let mut commands = Vec::new();
        let mut nodes = vec![tree.root_node()];
        while let Some(node) = nodes.pop() {
            let text = &source[node.byte_range()];
            match node.kind() {
                "command" => commands.push(words_of(node, source).into_iter().collect::<Option<Vec<_>>>()?),
                "file_redirect" if regex_is_match!(r"^([12&]?>\s*/dev/null|[12]?>&[12])$", text) => continue,
                "word" if !text.contains(['{', '`', '$']) => {}
                "program"
                | "list"
                | "pipeline"
                | "redirected_statement"
                | "command_name"
                | "comment"
                | "number"
                | "string"
                | "string_content"
                | "raw_string"
                | "concatenation" => {}
                _ => return None,
            }
            nodes.extend(node.named_children(&mut node.walk()));
        }
        Some(commands)
            .filter(|commands| !commands.is_empty() && commands.iter().all(|words| !words.is_empty()))
    }

    fn add_unknown(&mut self) {
        self.commands.push(ShellCommand { words: vec![None], certain: true, is_captured: false });
    }

    /// Adds the commands in `source`, which is `None` if the script's text is not known.
    fn read(&mut self, source: Option<&str>, depth: usize) {
        let mut parser = Parser::new();
        let ready = depth <= MAX_DEPTH && parser.set_language(&tree_sitter_bash::LANGUAGE.into()).is_ok();
        let source = source.filter(|_| ready).map(|source| join_lines(&mut parser, source));
        let Some((tree, source)) = source.and_then(|source| Some((parser.parse(&source, None)?, source)))
        else {
            return self.add_unknown();
        };
        if tree.root_node().has_error() {
            self.add_unknown();
        }
        let mut nodes = vec![tree.root_node()];
        while let Some(node) = nodes.pop() {
            match node.kind() {
                "command" => {
                    let first = self.commands.len();
                    self.add(words_of(node, &source), true, depth);
                    let is_captured = is_captured(node, &source);
                    self.commands[first..].iter_mut().for_each(|command| command.is_captured |= is_captured);
                }
                "file_redirect" => self
                    .redirected
                    .extend(node.child_by_field_name("destination").and_then(|file| word(file, &source))),
                // The grammar does not look for backquotes in a here-document, but the shell does.
                "heredoc_body" if is_expanded(node, &source) => {
                    let backquoted = source[node.byte_range()].split('`').skip(1).step_by(2);
                    for inner in backquoted {
                        self.read(Some(inner), depth + 1);
                    }
                }
                _ => {}
            }
            nodes.extend(node.named_children(&mut node.walk()).collect::<Vec<_>>().into_iter().rev());
        }
    }

    /// Adds a command, and any commands that it runs in turn.
    fn add(&mut self, words: Vec<Word>, certain: bool, depth: usize) {
        let Some((name, arguments)) = words.split_first() else { return };
        let name = name.as_deref().map(program).unwrap_or_default();
        let is = |word: &Word, test: fn(&str) -> bool| word.as_deref().is_some_and(test);
        let after = |test| arguments.iter().position(|word| is(word, test)).map(|at| &arguments[at + 1..]);
        let inline = after(|word| word.starts_with('-') && !word.starts_with("--") && word.contains('c'));
        let operand =
            |words: &[Word]| words.iter().find(|word| !is(word, |word| word.starts_with('-'))).cloned();
        // `command -v NAME` only looks the name up.
        let is_lookup = name == "command"
            && after(|flag| flag == "-v").is_some_and(|rest| rest.len() + 1 == arguments.len());
        if depth > MAX_DEPTH {
            return self.add_unknown();
        } else if name == "eval" {
            let known_words: Option<Vec<_>> = arguments.iter().cloned().collect();
            let script = known_words.map(|words| words.join(" "));
            self.read(script.as_deref(), depth + 1);
        } else if name == "trap" {
            if let Some(script) = operand(arguments) {
                self.read(script.as_deref(), depth + 1);
            }
        } else if SHELLS.contains(&name) && (inline.is_some() || operand(arguments).flatten().is_none()) {
            // A shell with neither a script nor a file runs whatever arrives on its standard input.
            self.read(inline.and_then(operand).flatten().as_deref(), depth + 1);
        } else if name == "find" {
            let actions = arguments
                .split(|word| is(word, |word| matches!(word, "-exec" | "-execdir" | "-ok" | "-okdir")));
            for action in actions.skip(1) {
                self.add(action.into(), certain, depth + 1);
            }
        } else if WRAPPERS.contains(&name) && certain && !is_lookup {
            self.add_wrapped(name, arguments, depth);
        }
        self.commands.push(ShellCommand { words, certain, is_captured: false });
    }

    /// Adds each command that a wrapper may run. It is not known which of the wrapper's options take a value,
    /// so the command may start at any word up to the first that follows no option.
    fn add_wrapped(&mut self, wrapper: &str, arguments: &[Word], depth: usize) {
        let is_setting =
            |word: &str| word.starts_with(|c: char| c == '-' || c.is_ascii_digit()) || word.contains('=');
        let starts =
            arguments.iter().enumerate().filter(|(_, word)| !word.as_deref().is_some_and(is_setting));
        for (rank, (start, word)) in starts.take(WRAPPER_WORDS).enumerate() {
            match word {
                Some(text) if text.contains(' ') && rank == 0 => self.read(Some(text), depth + 1),
                None if rank > 0 => {}
                _ => self.add(arguments[start..].into(), rank == 0, depth + 1),
            }
            let may_be_value = arguments[..start].last().is_some_and(|before| {
                before.as_ref().is_none_or(|word| word.starts_with('-') && word != "--")
            });
            // These take an operand of their own before the command.
            let takes_operand = ["flock", "taskset", "coproc"].contains(&wrapper);
            if !may_be_value
                && !takes_operand
                && word.as_deref().is_some_and(|word| !is_wrapper(program(word)))
            {
                break;
            }
        }
    }
}

/// Joins continued lines, as the shell does before it splits words. A comment is not continued, nor is a line whose last
/// backslash is itself escaped.
fn join_lines(parser: &mut Parser, source: &str) -> String {
    let tree =
        (source.contains("\\\n") && source.contains('#')).then(|| parser.parse(source, None)).flatten();
    let is_in_comment = |at: usize| {
        let node = tree.as_ref().and_then(|tree| tree.root_node().descendant_for_byte_range(at, at + 1));
        node.is_some_and(|node| node.kind() == "comment")
    };
    let joined = |escape: &regex::Captures<'_>| match &escape[0] {
        "\\\n" if !is_in_comment(escape.get_match().start()) => String::new(),
        kept => kept.into(),
    };
    lazy_regex::regex!(r"(?s)\\.").replace_all(source, joined).into()
}

fn is_captured(command: Node<'_>, source: &str) -> bool {
    let mut inner = command;
    // Finding a node's parent takes a walk from the root, so only the nearest are looked at.
    for _ in 0..MAX_DEPTH {
        let Some(outer) = inner.parent() else { break };
        let after = &source[inner.end_byte()..outer.end_byte()];
        let is_captured = match outer.kind() {
            "command_substitution" | "process_substitution" => true,
            "pipeline" => {
                !after.is_empty() && !regex_is_match!(r"^\s*\|&?\s*(tee|tail|head|cat)\b[^|]*$", after)
            }
            "redirected_statement" => {
                regex_is_match!(r"(^|[\s1&])>+\s*[^\s&>]", after) && !after.contains("/dev/null")
            }
            // The grammar hands the redirection in `a && b > file` to the whole list.
            "list"
                if !after.is_empty()
                    && outer.parent().is_some_and(|above| above.kind() == "redirected_statement") =>
            {
                break;
            }
            _ => false,
        };
        if is_captured {
            return true;
        }
        inner = outer;
    }
    false
}

/// Whether the shell expands the body of a here-document, which it does unless the delimiter is quoted.
fn is_expanded(body: Node<'_>, source: &str) -> bool {
    let start = body.parent().and_then(|redirect| {
        redirect.named_children(&mut redirect.walk()).find(|n| n.kind() == "heredoc_start")
    });
    start.is_none_or(|start| !source[start.byte_range()].contains(['\'', '"', '\\']))
}

fn words_of(command: Node<'_>, source: &str) -> Vec<Word> {
    let mut nodes = Vec::from_iter(command.child_by_field_name("name"));
    nodes.extend(command.children_by_field_name("argument", &mut command.walk()));
    // In `git >log push`, the grammar hands `push` to the redirection.
    if let Some(statement) = command.parent().filter(|parent| parent.kind() == "redirected_statement") {
        for redirect in statement.children_by_field_name("redirect", &mut statement.walk()) {
            nodes.extend(redirect.children_by_field_name("destination", &mut redirect.walk()).skip(1));
        }
    }
    let mut words: Vec<Word> = nodes.iter().map(|node| word(*node, source)).collect();
    // A program or a script such as `$TMPDIR/a.out` is known by its name, although its folder is not.
    let is_shell =
        words.first().is_some_and(|name| name.as_deref().is_some_and(|name| SHELLS.contains(&program(name))));
    for (word, node) in
        words.iter_mut().zip(&nodes).take(if is_shell { 2 } else { 1 }).filter(|(word, _)| word.is_none())
    {
        let path = lazy_regex::regex_captures!(
            r#"^"?\$\{?(TMPDIR|HOME|PWD|VIRTUAL_ENV)\}?"?(/[\w./-]+)"?$"#,
            &source[node.byte_range()]
        );
        *word = path.map(|(_, variable, rest)| format!("${variable}{rest}"));
    }
    if let (Some(name @ None), Some(node)) = (words.first_mut(), nodes.first()) {
        let path = lazy_regex::regex_find!(
            r#"^"?\$(?:\([^()]*\)|\{\w+\}|\w+)"?(?:/[\w.-]+)+"?$"#,
            &source[node.byte_range()]
        );
        *name = path.map(|path| path.replace(['"', '{', '}'], ""));
    }
    // A program's name that holds a glob or braces is not known until the shell expands it.
    if let Some(name) = words.first_mut() {
        name.take_if(|name| name != "[" && name.contains(['*', '?', '[', '{']));
    }
    words
}

/// What the shell would make of `node`, if it holds no expansion.
fn word(node: Node<'_>, source: &str) -> Word {
    let plain = |part: Node<'_>| {
        matches!(
            part.kind(),
            "word" | "number" | "raw_string" | "string" | "string_content" | "concatenation" | "command_name"
        )
    };
    let mut parts = vec![node];
    while let Some(part) = parts.pop() {
        if !plain(part) {
            return None;
        }
        parts.extend(part.named_children(&mut part.walk()));
    }
    let [word] = shlex::split(&source[node.byte_range()])?.try_into().ok()?;
    (!word.contains(SECRET)).then_some(word)
}
