//! Turns the words that a person typed into the value that a step asked for.

use bogie_rail::{Inquiry, suggest};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::schema::Schema;

/// A person's decision at a [gate](crate::Wf::gate), with whatever else they said.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "decision", content = "comments", rename_all = "snake_case")]
#[non_exhaustive]
pub enum GateDecision {
    /// The work is accepted, and the flow goes on.
    Accept(String),
    /// The work is rejected.
    Reject(String),
    /// The work must be done again, as the comments say.
    Revise(String),
}

/// Reads `words` as an answer to `inquiry`. The error tells the person why they are not one.
pub fn read_answer(inquiry: &Inquiry, words: &str) -> Result<Value, String> {
    let words = words.trim();
    if words.is_empty() {
        return Err("the answer is empty".into());
    }
    if inquiry.call.is_some() {
        return read_approval(words).map(|allow| json!({"allow": allow, "text": words}));
    }
    if inquiry.gate {
        return gate_decision(words).map(|decision| json!(decision));
    }
    if !inquiry.options.is_empty() {
        let options = || inquiry.options.iter().map(String::as_str);
        let chosen = options()
            .find(|option| *option == words)
            .or(options().find(|option| option.to_lowercase() == words.to_lowercase()));
        return chosen.map(Value::from).ok_or_else(|| {
            format!("`{words}` is not an answer to this question; {}", suggest(words, options()))
        });
    }
    let Some(wanted) = &inquiry.schema else { return Ok(words.into()) };
    let schema = Schema::new(wanted).map_err(|error| error.to_string())?;
    let plain = match words.to_lowercase().as_str() {
        "yes" | "true" if wanted["type"] == "boolean" => true.into(),
        "no" | "false" if wanted["type"] == "boolean" => false.into(),
        _ => Value::from(words),
    };
    let read =
        schema.read(words).or_else(|problems| schema.check(&plain).map(|()| plain).map_err(|_| problems));
    read.map_err(|problems| format!("the answer must fit {wanted}, but {problems}"))
}

/// Reads `words` as the answer to a policy's question, and returns whether the call may run.
pub fn read_approval(words: &str) -> Result<bool, String> {
    let lower = words.to_lowercase();
    let parts: Vec<_> = lower.split(|c: char| !c.is_alphanumeric()).filter(|part| !part.is_empty()).collect();
    match parts[..] {
        ["yes" | "y" | "allow" | "approve" | "ok"] => Ok(true),
        ["no" | "n" | "deny", ..] => Ok(false),
        _ => Err("answer `yes`, or `no` and then anything that the agent should know".into()),
    }
}

fn gate_decision(words: &str) -> Result<GateDecision, String> {
    let (first, rest) = words.split_once([' ', ':', ',', '.', '\n']).unwrap_or((words, ""));
    Ok(match (first.to_lowercase().as_str(), rest.trim()) {
        ("accept" | "accepted" | "approve" | "approved" | "yes" | "y" | "ok", "") => {
            GateDecision::Accept(String::new())
        }
        ("no" | "n" | "rejected", "") => GateDecision::Reject(String::new()),
        ("reject", reason) if reason.is_empty() || words[first.len()..].starts_with(':') => {
            GateDecision::Reject(reason.into())
        }
        ("revise", "") => return Err("say what to revise".into()),
        ("revise", comments) if words[first.len()..].starts_with(':') => {
            GateDecision::Revise(comments.into())
        }
        // "Reject empty names" and "yes, but …" are comments.
        _ => GateDecision::Revise(words.into()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_yes_or_no_settles_a_gate() {
        for (words, expected) in [
            ("Accept.", GateDecision::Accept("".into())),
            ("no", GateDecision::Reject("".into())),
            ("reject: too costly", GateDecision::Reject("too costly".into())),
            ("Reject empty names", GateDecision::Revise("Reject empty names".into())),
            ("yes, but shorter", GateDecision::Revise("yes, but shorter".into())),
            ("revise: shorter", GateDecision::Revise("shorter".into())),
        ] {
            assert_eq!(gate_decision(words), Ok(expected));
        }
    }

    #[test]
    fn words_become_the_type_that_the_schema_asks_for() {
        let read = |kind: &str, words| {
            let mut inquiry = Inquiry::new("?");
            inquiry.schema = Some(json!({"type": kind}));
            read_answer(&inquiry, words).ok()
        };
        assert_eq!(
            [read("integer", "12"), read("string", "12"), read("boolean", "Yes"), read("integer", "a dozen")],
            [Some(json!(12)), Some(json!("12")), Some(json!(true)), None]
        );
    }
}
