//! Reasoning that a server leaves in a reply's words, between `<think>` and `</think>`.

const OPENING: &str = "<think>";
const CLOSING: &str = "</think>";

/// A reply's words as they stream in. Only a tag at the very start opens a thought, so an answer can speak of one.
#[derive(Default)]
pub(super) struct Words {
    text: String,
    /// Where the answer starts, once that is known.
    answer_from: Option<usize>,
}

impl Words {
    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    /// Adds `more`, and returns the words of the answer that have not been shown yet.
    pub fn push(&mut self, more: &str) -> &str {
        let before = self.text.len();
        self.text += more;
        if self.answer_from.is_some() {
            return &self.text[before..];
        }
        let start = self.text.trim_start();
        if start.starts_with(OPENING) {
            let from = self.text.floor_char_boundary(before.saturating_sub(CLOSING.len()));
            self.answer_from = self.text[from..].find(CLOSING).map(|at| from + at + CLOSING.len());
        } else if !OPENING.starts_with(start) {
            self.answer_from = Some(0);
        }
        self.answer_from.map_or("", |from| &self.text[from..])
    }

    /// The thought, if there is one, and the answer.
    pub fn finish(self) -> (Option<String>, String) {
        let parts = match self.text.trim_start().strip_prefix(OPENING) {
            Some(rest) => Some(rest.split_once(CLOSING).unwrap_or((rest, ""))),
            // Some templates put the opening tag in the prompt, so the reply has only the closing one.
            None => self
                .text
                .split_once(&format!("\n{CLOSING}\n"))
                .filter(|(thought, _)| !thought.contains(OPENING) && thought.matches("```").count() % 2 == 0),
        };
        match parts {
            Some((thought, answer)) => (Some(thought.into()), answer.trim_start().into()),
            None => (None, self.text),
        }
    }
}

/// A reply's words as the model wrote them.
pub(super) fn joined(thought: &str, answer: &str) -> String {
    format!("{OPENING}{thought}{CLOSING}\n\n{answer}").trim_end().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thought_is_found_however_the_stream_is_cut() {
        let cases = [
            ("<think>é plan</think>\n\nDone.", Some("é plan"), "Done."),
            ("\n<think>unfinished", Some("unfinished"), ""),
            ("Use <think> and </think>.", None, "Use <think> and </think>."),
            ("```\n</think>\n```", None, "```\n</think>\n```"),
            ("<thing>", None, "<thing>"),
        ];
        for (text, thought, answer) in cases {
            for size in 1..12 {
                let mut words = Words::default();
                let characters = Vec::from_iter(text.chars());
                let shown: String = characters
                    .chunks(size)
                    .map(|piece| words.push(&String::from_iter(piece)).to_owned())
                    .collect();
                assert_eq!(shown.trim_start(), answer);
                assert_eq!(words.finish(), (thought.map(Into::into), answer.into()));
            }
        }
    }

    #[test]
    fn a_closing_tag_on_its_own_line_ends_a_thought_that_the_template_opened() {
        let mut words = Words::default();
        words.push("A plan.\n</think>\n\nDone.");
        assert_eq!(words.finish(), (Some("A plan.".into()), "Done.".into()));
    }
}
