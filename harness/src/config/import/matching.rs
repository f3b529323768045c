//! Decides whether an imported rule is about a call. Such rules only restrict, so they match whatever may be meant.

use std::path::{Path, PathBuf};

use lazy_regex::regex_is_match;
use serde_json::Value;

use super::rule::{PathPattern, Target};
use crate::shell_syntax::{Script, ShellCommand, Word, program, short_flags};
use crate::text::one_line;
use crate::tool_names::{EDITORS, ROLE_ALIASES};

/// Programs that show or copy the files that they are given.
const READERS: &[&str] = &[
    ".", "awk", "base64", "bat", "cat", "cp", "cut", "diff", "egrep", "fgrep", "grep", "head", "hexdump",
    "jq", "less", "more", "mv", "nl", "od", "paste", "rg", "sed", "sort", "source", "strings", "tac", "tail",
    "uniq", "xxd", "yq",
];
/// Those of them whose first operand is a pattern or a script, and no file.
const SEARCHERS: &[&str] = &["awk", "egrep", "fgrep", "grep", "jq", "rg", "sed", "yq"];
/// How many changes of folder in one script are followed.
const MOST_FOLDERS: usize = 16;
/// Programs that change the files that they are given.
const WRITERS: &[&str] = &["chmod", "mv", "rm", "shred", "tee", "touch", "truncate", "unlink"];

/// A call, with what a rule needs to know of it.
pub(crate) struct CallFacts<'a> {
    pub tool: &'a str,
    pub arguments: &'a Value,
    /// The commands of a `bash` call.
    pub script: &'a Script,
    /// The files that a file tool names.
    pub paths: &'a [String],
    /// The absolute paths that a path in the call may stand for.
    pub places: &'a (dyn Fn(&str) -> Vec<PathBuf> + Sync),
}

impl Target {
    pub fn matches(&self, call: &CallFacts<'_>) -> bool {
        let is_among = |tools: &[String]| {
            tools.iter().any(|tool| wildcard(&tool.to_lowercase(), &call.tool.to_lowercase()))
        };
        let text = |name: &str| call.arguments[name].as_str().unwrap_or_default();
        match self {
            Self::Tools(tools) => is_among(tools),
            Self::Command(pattern) => {
                call.script.commands.iter().any(|command| is_command(pattern, command))
                    || (call.tool == "bash" && spans_commands(pattern, text("command")))
            }
            Self::Read(patterns) => call.touches(patterns, true),
            Self::Edit(patterns) => call.touches(patterns, false),
            Self::Host(pattern) => {
                let url = text("url").trim();
                let url =
                    reqwest::Url::parse(url).or_else(|_| reqwest::Url::parse(&format!("https://{url}")));
                let is_it = |host: &str| wildcard(pattern, host.trim_end_matches('.'));
                call.tool == "web_fetch" && url.is_ok_and(|url| url.host_str().is_some_and(is_it))
            }
            Self::Role(pattern) => {
                let role = call.arguments["role"].as_str().unwrap_or("coder").trim().to_lowercase();
                let aliases = ROLE_ALIASES.iter().filter(|(_, own)| *own == role).map(|(theirs, _)| *theirs);
                let mut names = aliases.chain([&*role, role.trim_start_matches(super::agents::RENAMED)]);
                call.tool == "task" && names.any(|name| wildcard(pattern, name))
            }
            Self::Argument { tools, name, value } => {
                let given = call
                    .arguments
                    .get(name)
                    .map(|given| given.as_str().map_or(given.to_string(), Into::into));
                is_among(tools) && given.is_some_and(|given| wildcard(value, &given))
            }
        }
    }
}

impl CallFacts<'_> {
    /// Whether the call changes a file that `patterns` cover or, with `or_reads`, reads one.
    fn touches(&self, patterns: &[PathPattern], or_reads: bool) -> bool {
        let mut named: Vec<&String> = self.script.redirected.iter().collect();
        named.extend(self.paths.iter().filter(|_| or_reads || EDITORS.contains(&self.tool)));
        let mut folders = vec![String::new()];
        for ShellCommand { words, .. } in &self.script.commands {
            let name = words[0].as_deref().map(program).unwrap_or_default();
            let arguments = || words[1..].iter().flatten();
            let in_place = || arguments().any(|word| regex_is_match!(r"^(-[a-zA-Z]*i|--in-place)", word));
            let has_pattern_first = SEARCHERS.contains(&name)
                && !arguments().any(|word| regex_is_match!(r"^(-\w*[ef]|--(regexp|file))", word));
            if ["cd", "pushd"].contains(&name) && folders.len() < MOST_FOLDERS {
                let last = &folders[folders.len() - 1];
                folders.extend(
                    arguments()
                        .next_back()
                        .map(|folder| Path::new(last).join(folder).to_string_lossy().into()),
                );
            } else if WRITERS.contains(&name)
                || (or_reads && READERS.contains(&name))
                || (["sed", "perl"].contains(&name) && in_place())
            {
                named
                    .extend(arguments().filter(|word| !word.starts_with('-')).skip(has_pattern_first.into()));
            } else if ["cp", "install", "ln"].contains(&name) {
                named.extend(arguments().next_back());
            }
        }
        // Which folder a command is in depends on how the others end, so each one counts.
        let paths =
            folders.iter().flat_map(|folder| named.iter().map(move |path| Path::new(folder).join(path)));
        let places = paths.flat_map(|path| (self.places)(&path.to_string_lossy()));
        let mut places =
            places.flat_map(|place| if self.tool == "bash" { with_matches(place) } else { vec![place] });
        places.any(|place| patterns.iter().any(|pattern| pattern.covers(&place)))
    }
}

/// Where `path` leads from `workspace`, with its links followed and as it is written.
pub(crate) fn places_in(workspace: &Path, path: &str) -> Vec<PathBuf> {
    let path = workspace.join(path);
    Vec::from_iter(path.canonicalize().into_iter().chain([path]))
}

/// The absolute `path`, and what a shell would expand it to if it is a glob.
fn with_matches(path: PathBuf) -> Vec<PathBuf> {
    let glob =
        path.to_str().filter(|path| path.contains(['*', '?', '['])).map(|glob| glob.replace("**", "*"));
    let matches = glob.map(|glob| bogie_sandbox::Policy::new("/".into(), PathBuf::new()).matches(&glob));
    matches.into_iter().flatten().chain([path]).collect()
}

/// Whether all of `text` matches `pattern`, in which a `*` stands for any text.
pub(crate) fn wildcard(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = text.strip_prefix(start).and_then(|text| text.strip_suffix(end));
    inner
        .and_then(|inner| middle.split('*').try_fold(inner, |left, part| Some(left.split_once(part)?.1)))
        .is_some()
}

fn is_command(pattern: &str, command: &ShellCommand) -> bool {
    // A command whose name is known only when it runs could be any.
    let Some((Some(name), arguments)) = command.words.split_first() else { return true };
    let mut wanted = shlex::split(pattern).unwrap_or_else(|| pattern.split(' ').map(Into::into).collect());
    let unquoted = wanted.join(" ");
    let rest =
        String::from_iter(arguments.iter().map(|word| format!(" {}", word.as_deref().unwrap_or("$X"))));
    let fits =
        |pattern: &str, text: &str| wildcard(pattern, text) || pattern.strip_suffix(" *") == Some(text);
    let texts = [name, program(name)].map(|name| format!("{name}{rest}"));
    if texts.iter().any(|text| fits(pattern, text) || fits(&unquoted, text)) {
        return true;
    }
    // A prefix also matches the same command with its options in another order or grouping.
    let is_prefix = pattern.find('*') == Some(pattern.len() - 1);
    wanted.pop_if(|word| word == "*");
    wanted.split_first().is_some_and(|(first, wanted)| {
        is_prefix && wildcard(program(first), program(name)) && has_words(wanted, arguments)
    })
}

/// Whether `arguments` hold each of the `wanted` options anywhere, and begin with the other wanted words.
fn has_words(wanted: &[String], arguments: &[Word]) -> bool {
    let is_option = |word: &Word| word.as_ref().is_some_and(|word| word.starts_with('-'));
    let letters: String = arguments.iter().flatten().filter_map(|word| short_flags(word)).collect();
    let (options, operands): (Vec<_>, Vec<_>) = wanted.iter().partition(|word| word.starts_with('-'));
    let has_option = |option: &&String| match short_flags(option.trim_end_matches('*')) {
        Some(flags) if flags.len() <= 4 => flags.chars().all(|flag| letters.contains(flag)),
        _ => arguments.iter().flatten().any(|word| wildcard(option, word)),
    };
    let mut operands = operands.into_iter().peekable();
    for (at, word) in arguments.iter().enumerate().filter(|(_, word)| !is_option(word)) {
        // A variable may hold a subcommand, but is not taken for a path.
        let fits = |operand: &&String| match word {
            Some(word) => wildcard(operand, word),
            None => regex_is_match!(r"^[a-z][a-z-]*$", operand),
        };
        let may_be_value = at > 0 && is_option(&arguments[at - 1]);
        if operands.next_if(fits).is_none() && !may_be_value {
            break;
        }
    }
    operands.peek().is_none() && options.iter().all(has_option)
}

/// Whether a pattern with a pipe or a redirection, such as `curl * | sh`, matches some part of `script`.
fn spans_commands(pattern: &str, script: &str) -> bool {
    let tight =
        |text: &str| lazy_regex::regex_replace_all!(r" ?([|<>&;]) ?", &one_line(text), "$1").into_owned();
    pattern.contains(['|', '<', '>', '&', ';'])
        && wildcard(&format!("*{}*", tight(pattern.trim_end_matches(" *"))), &tight(script))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::rule::Anchors;
    use super::*;

    fn matches(rule: &str, tool: &str, arguments: Value) -> bool {
        let workspace = Path::new("/w/app");
        let target = Target::parse(rule, Anchors { workspace, root: "/w".as_ref() }).ok().unwrap();
        let script = arguments["command"].as_str().map(Script::parse).unwrap_or_default();
        let paths = Vec::from_iter(arguments["path"].as_str().map(String::from));
        let places = &|path: &str| vec![workspace.join(path)];
        target.matches(&CallFacts { tool, arguments: &arguments, script: &script, paths: &paths, places })
    }

    #[track_caller]
    fn check(rule: &str, stopped: &[&str], passed: &[&str]) {
        for command in stopped.iter().chain(passed) {
            assert_eq!(
                matches(rule, "bash", json!({"command": command})),
                stopped.contains(command),
                "{command}"
            );
        }
    }

    #[test]
    fn a_command_is_found_however_it_is_written() {
        let removals = ["rm", "rm a", "/bin/rm a", "ls && X=1 rm a", "sh -c 'rm a'", "xargs rm", "$tool a"];
        check("Bash(rm:*)", &removals, &["rmdir a", "echo rm", "git rm a"]);
        check(
            "Bash(rm:*)",
            &["ls # list \\\nrm a", "echo \\\\\nrm a", "r\\\nm a", "sudo -u me env rm", "$HOME/bin/rm"],
            &["xargs grep -l rm", "timeout 9 git rm a", "$TMPDIR/a.out", "bash \"$TMPDIR/a.sh\""],
        );
        check(
            "Bash(touch: *)",
            &["touch a", "$(dirname x)/touch a"],
            &["$(poetry env info -p)/bin/python a"],
        );
        check("Bash(rm\u{a0}-rf *)", &["rm -rf a", "rm -f -r a", "rm a -fr"], &["rm -f a"]);
        check(
            "Bash(git push:*)",
            &["git push", "git -C . push", "git $what"],
            &["git stash push", "git log"],
        );
        check("Bash(git push \u{2013}force*)", &["git push origin --force-with-lease"], &["git push origin"]);
        check("Bash(rm -rf /:*)", &["rm -rf /"], &["rm -rf build", "rm -rf \"$tmp\""]);
        check("Bash(git * main)", &["git push origin main"], &["git push origin maintenance"]);
        check("Bash(npm publish)", &["npm  publish"], &["npm publish --dry-run"]);
        check("Bash(*>.env*)", &["echo a > .env"], &["cat .env"]);
        check("Bash(curl * | tee *)", &["curl x|tee y"], &["curl x"]);
    }

    #[test]
    fn a_path_is_found_in_file_tools_and_in_commands_that_read_or_write() {
        check(
            "Read(./data/**)",
            &["cd data && cat a", "grep -e x data/a"],
            &["grep -rn data src", "cd data; ls"],
        );
        check(
            "Read(./.env)",
            &["cat .env", "tail db/.env", "cat </w/.env"],
            &["ls .env", "cat .env.example"],
        );
        check(
            "Edit(/app/gen/**)",
            &["rm gen/a", "sed -i s/a/b/ gen/a", "cp a gen/a"],
            &["cat gen/a", "cp gen/a b"],
        );
        for (rule, tool, path, is_stopped) in [
            ("Read(secrets/**)", "read", "lib/secrets/key", true),
            ("Read(secrets/**)", "write", "secrets/key", true),
            ("Read(//etc/*.conf)", "grep", "/etc/a.conf", true),
            ("Read(/etc/passwd)", "read", "/etc/passwd", true),
            ("Read(../other)", "read", "/w/other/a", true),
            ("Edit(/w/**)", "edit", "a", false),
            ("Write(*.lock)", "apply_patch", "a.lock", true),
            ("Edit(*.lock)", "read", "a.lock", false),
            ("NotebookEdit", "edit", "a.py", false),
            ("Skill(deploy *)", "read", ".claude/skills/deploy/SKILL.md", true),
        ] {
            assert_eq!(matches(rule, tool, json!({"path": path})), is_stopped, "{rule} {tool} {path}");
        }
    }

    #[test]
    fn tools_hosts_roles_and_arguments_have_claude_codes_names() {
        for (rule, tool, arguments, is_stopped) in [
            ("Write", "apply_patch", json!({}), true),
            ("*", "mcp__a__b", json!({}), true),
            ("mcp__My.Server", "mcp__my_server__find", json!({}), true),
            ("mcp__a__*", "mcp__ab__c", json!({}), false),
            ("mcp__a__get_*", "mcp__a__get_page", json!({}), true),
            ("WebFetch(domain:*.a.test)", "web_fetch", json!({"url": "https://X.a.test./p"}), true),
            ("WebFetch(domain:a.test)", "web_fetch", json!({"url": "https://b.test/a.test"}), false),
            ("Agent(Explore)", "task", json!({"role": "explorer"}), true),
            ("Task(planner)", "task", json!({"role": "claude-planner"}), true),
            ("Bash(run_in_background:true)", "bash", json!({"command": "a", "background": true}), true),
        ] {
            assert_eq!(matches(rule, tool, arguments), is_stopped, "{rule}");
        }
    }
}
