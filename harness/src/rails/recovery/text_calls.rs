//! Recognises a tool call that a server has left in a reply's words, because it does not parse the model's format.

use serde_json::Value;

/// What the user is told.
pub(super) const CURE: &str = "the model writes its tool calls as text, which the server does not parse. llama.cpp needs \
                               --jinja, vLLM --enable-auto-tool-choice and the model's --tool-call-parser, and Ollama a \
                               model with tool support";

/// How the formats of open models begin a call.
const MARKS: [&str; 12] = [
    "<tool_call>",
    "<tool_calls>",
    "<function=",
    "<function_calls>",
    "<invoke name=",
    "[TOOL_CALLS]",
    "<|python_tag|>",
    "<|tool_call",
    "<|channel|>commentary to=",
    "<minimax:tool_call>",
    "<｜tool▁call",
    "<｜DSML｜",
];

/// True if `answer` is, or holds, an attempt to call a tool. A call that it quotes as code is none.
pub(super) fn holds_call(answer: &str, tools: &[&str]) -> bool {
    let prose: String = answer.split("```").step_by(2).flat_map(|text| text.split('`').step_by(2)).collect();
    let starts_call = |mark: &&str| {
        prose.match_indices(*mark).any(|(at, _)| {
            let rest = prose[at + mark.len()..].trim_start();
            !mark.ends_with(['>', ']'])
                || rest.starts_with(['{', '[', '<'])
                || tools.iter().any(|tool| rest.starts_with(tool))
        })
    };
    MARKS.iter().any(starts_call) || is_bare_call(answer, tools)
}

/// True if the whole of `answer`, in a fence or not, is a call in JSON or in one of the marked formats.
fn is_bare_call(answer: &str, tools: &[&str]) -> bool {
    let answer = answer.trim();
    let fenced = answer.strip_prefix("```").and_then(|rest| rest.split_once('\n')?.1.strip_suffix("```"));
    let text = fenced.unwrap_or(answer).trim();
    let json = serde_json::Deserializer::from_str(text).into_iter::<Value>().next().and_then(Result::ok);
    let call = json
        .as_ref()
        .map(|json| json.get(0).unwrap_or(json))
        .map(|call| call.get("function").unwrap_or(call));
    let is_call = |call: &Value| {
        call["name"].as_str().is_some_and(|name| tools.contains(&name))
            && ["arguments", "parameters"].iter().any(|name| !call[name].is_null())
    };
    call.is_some_and(is_call) || (fenced.is_some() && MARKS.iter().any(|mark| text.starts_with(mark)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_call_is_told_from_words_about_one() {
        let calls = [
            r#"I will look. <tool_call>{"name": "bash", "arguments": {"command": "ls"}}</tool_call>"#,
            "<function=write>\n<parameter=path>a</parameter>",
            "<tool_call>bash\n<arg_key>command</arg_key>",
            r#"[TOOL_CALLS]bash[ARGS]{"command": "ls"}"#,
            "```json\n{\"name\": \"bash\", \"arguments\": {}}\n```",
            r#"[{"type": "function", "function": {"name": "bash", "parameters": {}}}]"#,
        ];
        let answers = [
            "The parser now handles `<tool_call>{…}</tool_call>`.",
            "It takes this:\n```\n<function=write>\n```\nAll tests pass.",
            "A <tool_call> tag is stripped.",
            r#"{"name": "Ann", "arguments": ["a"]}"#,
        ];
        for (texts, expected) in [(&calls[..], true), (&answers[..], false)] {
            for text in texts {
                assert_eq!(super::holds_call(text, &["bash", "write"]), expected, "{text}");
            }
        }
    }
}
