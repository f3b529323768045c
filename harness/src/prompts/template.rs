//! Fills in the prompt of a slash command, as Claude Code and Codex CLI do.

use std::path::Path;

use lazy_regex::{regex, regex_is_match};
use regex::Captures;

/// A command's prompt, with its placeholders.
#[derive(Clone, Debug)]
pub(super) struct Template {
    pub text: String,
    /// The names that the front matter gives the arguments, in order.
    pub names: Vec<String>,
}

impl Template {
    /// `folder` holds the command's file, and `embed` gives the text for each shell command in the prompt.
    pub fn fill(
        &self,
        argument: &str,
        folder: &Path,
        project: &Path,
        mut embed: impl FnMut(String) -> String,
    ) -> String {
        let words = shlex::split(&argument.replace('#', "\\#"))
            .map(|words| Vec::from_iter(words.iter().map(|word| word.replace("\\#", "#"))))
            .unwrap_or_else(|| argument.split_whitespace().map(Into::into).collect());
        // Claude Code now counts from `$0`. Its older commands, and Codex CLI's, count from `$1`.
        let first = usize::from(!regex_is_match!(r"\$0([^\d.]|\.\D|\.?$)", &self.text));
        let mut has_used_argument = false;
        let mut substitute = |text: &str| {
            let placeholder = regex!(r"\\?\$(?:ARGUMENTS\[(\d+)\]|(\d+)|\{(CLAUDE_\w+)\}|([A-Za-z_]\w*))");
            let value = |found: &Captures<'_>| {
                let part = |group: usize| found.get(group).map(|part| part.as_str());
                let word = |place: Option<usize>| words.get(place?).cloned();
                let given = match (part(1), part(2), part(3), part(4)) {
                    (_, _, Some("CLAUDE_SKILL_DIR"), _) => return folder.display().to_string(),
                    (_, _, Some("CLAUDE_PROJECT_DIR"), _) => return project.display().to_string(),
                    (Some(index), ..) => word(index.parse().ok()),
                    (_, Some(number), ..) => {
                        word(number.parse::<usize>().ok().and_then(|number| number.checked_sub(first)))
                    }
                    (.., Some("ARGUMENTS")) => Some(argument.into()),
                    (.., Some(name)) => match self.names.iter().position(|known| known == name) {
                        Some(place) => Some(word(Some(place)).unwrap_or_default()),
                        None => words
                            .iter()
                            .find_map(|word| Some(word.strip_prefix(name)?.strip_prefix('=')?.into())),
                    },
                    _ => None,
                };
                match (found[0].strip_prefix('\\'), given) {
                    (Some(escaped), Some(_)) => escaped.into(),
                    (None, Some(given)) => {
                        has_used_argument = true;
                        given
                    }
                    (_, None) => found[0].into(),
                }
            };
            placeholder.replace_all(text, value).into_owned()
        };
        // The commands are found before the argument is filled in, so that no argument can add one.
        let commands =
            regex!(r"(?:^|\s)(!`([^`\n]+)`)|(?m:^)(```!\n((?s:.*?))\n```)").captures_iter(&self.text);
        let commands = Vec::from_iter(commands.filter_map(|found| {
            Some((found.get(1).or(found.get(3))?.range(), found.get(2).or(found.get(4))?.as_str()))
        }));
        let (mut prompt, mut copied) = (String::new(), 0);
        for (range, command) in commands {
            prompt += &substitute(&self.text[copied..range.start]);
            prompt += &embed(substitute(command));
            copied = range.end;
        }
        prompt += &substitute(&self.text[copied..]);
        if !has_used_argument && !argument.is_empty() {
            prompt += &format!("\n\nARGUMENTS: {argument}");
        }
        prompt
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_take_the_words_as_typed() {
        for (text, argument, prompt) in [
            ("Fix $ARGUMENTS.", "#12 \"now\"", "Fix #12 \"now\"."),
            ("$1 then $2, for $0.50 or $5", "#12 'b c'", "#12 then b c, for $0.50 or $5"),
            ("$0 then $1 and $ARGUMENTS[0]", "a don't", "a then don't and a"),
            ("$issue $branch. $FILE $HOME", "1 FILE=a", "1 FILE=a. a $HOME"),
            ("Keep \\$1 in ${CLAUDE_SKILL_DIR}", "x", "Keep $1 in /s\n\nARGUMENTS: x"),
            ("A !`ls $1` no!`b`\n```!\nc\n```\n$2", "d '!`e`'", "A <ls d> no!`b`\n<c>\n!`e`"),
        ] {
            let template = Template { text: text.into(), names: vec!["issue".into(), "branch".into()] };
            let filled =
                template.fill(argument, "/s".as_ref(), "/p".as_ref(), |command| format!("<{command}>"));
            assert_eq!(filled, prompt);
        }
    }
}
