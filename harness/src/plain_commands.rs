//! Tells which shell scripts only read, and which prefix an approval of any other can be widened to.

use lazy_regex::regex_is_match;

use crate::shell_syntax::Script;

/// The rule that asks about a call because it does more than read.
pub(crate) const EVERY_CHANGE: &str = "every change needs approval";

/// Programs that no option makes write a file or start another program.
const READERS: &[&str] = &[
    "basename", "cat", "cd", "cmp", "cut", "df", "diff", "dirname", "du", "echo", "egrep", "fgrep", "grep",
    "head", "id", "jq", "ls", "nl", "pwd", "readlink", "realpath", "stat", "tac", "tail", "tr", "true",
    "uname", "wc", "which", "whoami",
];
const GIT_READERS: &[&str] = &[
    "blame",
    "describe",
    "diff",
    "grep",
    "log",
    "ls-files",
    "ls-tree",
    "merge-base",
    "rev-parse",
    "shortlog",
    "show",
    "status",
];
const GIT_DISCARDERS: &[&str] = &["checkout", "clean", "reset", "restore", "rm", "stash"];
/// Programs whose first word chooses what they do.
const WITH_SUBCOMMANDS: &[&str] = &[
    "apt",
    "apt-get",
    "aws",
    "brew",
    "bun",
    "bundle",
    "cargo",
    "composer",
    "conda",
    "deno",
    "docker",
    "dotnet",
    "gcloud",
    "gh",
    "git",
    "go",
    "gradle",
    "gradlew",
    "helm",
    "just",
    "kubectl",
    "make",
    "mix",
    "mvn",
    "npm",
    "npx",
    "pdm",
    "pip",
    "pip3",
    "pipx",
    "pnpm",
    "podman",
    "poetry",
    "rails",
    "rake",
    "systemctl",
    "terraform",
    "uv",
    "uvx",
    "yarn",
];
/// Programs that destroy, or that do whatever their arguments say. One call of them says nothing of the next.
const OPEN_ENDED: &[&str] = &[
    ".", "awk", "bash", "chmod", "chown", "cp", "curl", "dash", "dd", "eval", "find", "kill", "killall",
    "ln", "mv", "node", "perl", "php", "pkill", "rm", "rmdir", "rsync", "ruby", "scp", "sed", "sh", "shred",
    "source", "ssh", "tee", "truncate", "unlink", "wget", "zsh",
];

/// Whether `script` is made only of well-known commands that read, with nothing left for the shell to work out.
pub(crate) fn only_reads(script: &str) -> bool {
    Script::plain(script).is_some_and(|commands| commands.iter().all(|words| is_read(words)))
}

/// The prefixes, such as `cargo test`, of those commands of `script` that do more than read. `None` if allowing them
/// would allow much more than this script does. `rule` is the one that asks about the script.
pub(crate) fn command_prefixes(script: &str, rule: &str) -> Option<Vec<String>> {
    // Another rule may be about any one of several commands, even one that reads.
    let commands = Script::plain(script).filter(|commands| rule == EVERY_CHANGE || commands.len() == 1)?;
    let mut prefixes: Vec<_> =
        commands.iter().filter(|words| !is_read(words)).map(|words| prefix(words)).collect::<Option<_>>()?;
    prefixes.sort();
    prefixes.dedup();
    Some(prefixes).filter(|prefixes| !prefixes.is_empty())
}

fn is_read(words: &[String]) -> bool {
    let words = Vec::from_iter(words.iter().map(String::as_str));
    let none = |is_risky: fn(&str) -> bool| !words[1..].iter().any(|word| is_risky(word));
    match words[..] {
        ["git", "--no-pager", command, ..] | ["git", command, ..] if GIT_READERS.contains(&command) => {
            none(|word| regex_is_match!(r"^(--(ou|op|ext|textc)|-\w*O)", word))
        }
        ["git", "branch"] | ["git", "branch", "--show-current" | "-a" | "-r" | "-v" | "-vv" | "--list"] => {
            true
        }
        ["git", "stash" | "worktree", "list"] | ["git", "remote", "-v"] | ["date"] => true,
        ["rg", ..] => none(|word| regex_is_match!(r"^--(pre|hostname-bin)", word)),
        ["find", ..] => none(|word| regex_is_match!(r"^-(exec|ok|delete|fprint|fls)", word)),
        ["sort", ..] => none(|word| regex_is_match!(r"^(-\w*o|--[oc])", word)),
        ["tree", ..] => none(|word| regex_is_match!(r"^-\w*[oR]", word)),
        ["uniq", ..] => none(|word| !word.starts_with('-') || word == "-"),
        ["sed", "-n", lines, ref files @ ..] => {
            regex_is_match!(r"^\d+(,(\d+|\$))?p$", lines) && files.iter().all(|file| !file.starts_with('-'))
        }
        [name, ..] => READERS.contains(&name),
        [] => false,
    }
}

fn prefix(words: &[String]) -> Option<String> {
    let name = crate::shell_syntax::program(&words[0]);
    let is_word = |at: usize| words.get(at).is_some_and(|word| regex_is_match!(r"^\w[\w:.-]*$", word));
    let forces = words.iter().any(|word| regex_is_match!(r"^--(force|hard|delete|mirror|prune)", word));
    let git_discards = name == "git"
        && (words.get(1).is_some_and(|command| GIT_DISCARDERS.contains(&&**command))
            || words.iter().any(|word| regex_is_match!(r"^(-[a-zA-Z]*[fdDM]|[+:]\w)", word)));
    let length = if forces || git_discards {
        return None;
    } else if name.starts_with("python") {
        (words.get(1)? == "-m" && is_word(2)).then_some(3)?
    } else if OPEN_ENDED.contains(&name) || crate::shell_syntax::is_wrapper(name) {
        return None;
    } else if !WITH_SUBCOMMANDS.contains(&name) {
        1
    } else if !is_word(1) {
        return None;
    } else if ["run", "exec"].contains(&&*words[1]) && !["cargo", "go"].contains(&name) {
        // What is run counts too: `uv run pytest` must not allow `uv run rm`.
        return Some(format!(
            "{} {} {}",
            words[0],
            words[1],
            prefix(words.get(2..).filter(|_| is_word(2))?)?
        ));
    } else if ["gh", "aws", "gcloud"].contains(&name) {
        is_word(2).then_some(3)?
    } else {
        2
    };
    Some(words[..length].join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_script_that_can_do_nothing_else_is_a_read() {
        for script in [
            "ls -la",
            "git status && git diff HEAD | head -5",
            "cd a; rg 'x y' *.rs 2>/dev/null",
            "sed -n 1,5p a 2>&1",
        ] {
            assert!(only_reads(script), "{script}");
        }
        for script in [
            "",
            "cat a >b",
            "cat a >/dev/null >b",
            "echo $(rm a)",
            "cat `rm a`",
            "ls; rm a",
            "ls & rm a",
            "PAGER=x git log",
            "git diff --output=a",
            "git -c a=b status",
            "git branch -D a",
            "find . -delete",
            "sort -o a",
            "sed -n '1w a' b",
            "sed -n 1p -i a",
            "rg --pre x a",
            "./cat a",
            "ls() { rm a; }; ls",
            "cat <(rm a)",
            "uniq a b",
            "find . {-delete,}",
            "git >/dev/null status push",
            "cat <<E\n$(rm a)\nE",
            "ls >&a",
            "ls # a \\\nrm a",
        ] {
            assert!(!only_reads(script), "{script}");
        }
    }

    #[test]
    fn a_prefix_is_the_program_and_its_subcommand() {
        for (script, prefixes) in [
            ("cargo test -p a", &["cargo test"][..]),
            ("cd a && pytest -x | tail", &["pytest"]),
            ("npm run build; python3 -m pytest a", &["npm run build", "python3 -m pytest"]),
            ("gh pr view 1", &["gh pr view"]),
        ] {
            assert_eq!(command_prefixes(script, EVERY_CHANGE).unwrap(), prefixes);
        }
        for script in [
            "rm a",
            "pytest >log",
            "python a.py",
            "sudo ls",
            "git -C a push",
            "uv run rm a",
            "git push -f",
            "git branch -D a",
            "git reset",
            "npm i --force",
            "make",
            "pytest $X",
            "ls",
        ] {
            assert_eq!(command_prefixes(script, EVERY_CHANGE), None, "{script}");
        }
        assert_eq!(command_prefixes("cat a && touch b", "a rule about a"), None);
    }
}
