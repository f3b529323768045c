//! The conditions of `when` and `until`. A condition tests one reference, and cannot compute anything.

use std::cmp::Ordering;

use serde_json::Value;

use super::reference::{Reference, Values};

/// `[not] REFERENCE [OPERATOR LITERAL]`.
#[derive(Clone, Debug)]
pub(super) struct Condition {
    pub text: String,
    negated: bool,
    pub subject: Reference,
    pub comparison: Option<(&'static str, Value)>,
}

impl Condition {
    pub fn parse(text: &str) -> Result<Self, String> {
        let wrong = || {
            format!(
                "`{}` is no condition such as `a.ok`, `not a.ok` or `a.kind == \"bug\"`; a list of them must all hold",
                bogie_rail::clip(text, 80)
            )
        };
        let rest = text.trim().strip_prefix("not ").or(text.trim().strip_prefix('!'));
        let body = rest.unwrap_or(text);
        let (subject, comparison) = body.split_at(body.find(['=', '!', '<', '>']).unwrap_or(body.len()));
        let compared = ["==", "!=", "<=", ">=", "<", ">"].into_iter().find_map(|operator| {
            let literal = comparison.strip_prefix(operator)?.trim();
            let quoted = literal
                .strip_prefix('\'')
                .and_then(|rest| rest.strip_suffix('\''))
                .filter(|inner| !inner.contains('\''));
            Some((operator, quoted.map(Value::from).or_else(|| serde_json::from_str(literal).ok())?))
        });
        if compared.is_none() && !comparison.is_empty() {
            return Err(wrong());
        }
        Ok(Self {
            text: text.into(),
            negated: rest.is_some(),
            subject: Reference::parse(subject).map_err(|_| wrong())?,
            comparison: compared,
        })
    }

    pub fn holds(&self, values: &Values) -> bool {
        let value = self.subject.get(values).unwrap_or_default();
        let holds = match &self.comparison {
            None => {
                !(value.is_null()
                    || value == false
                    || value == 0
                    || value == ""
                    || value.as_array().is_some_and(Vec::is_empty))
            }
            Some((operator, literal)) => {
                // An input that has no schema comes from the command line as text.
                let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
                let order =
                    number.zip(literal.as_f64()).and_then(|(value, literal)| value.partial_cmp(&literal));
                match order.or((value == *literal).then_some(Ordering::Equal)) {
                    Some(Ordering::Equal) => matches!(*operator, "==" | "<=" | ">="),
                    Some(Ordering::Less) => matches!(*operator, "!=" | "<=" | "<"),
                    Some(Ordering::Greater) => matches!(*operator, "!=" | ">=" | ">"),
                    None => *operator == "!=",
                }
            }
        };
        holds != self.negated
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::reference::tests::values;

    #[test]
    fn conditions_compare_and_negate() {
        let holds = |text| Condition::parse(text).map(|condition| condition.holds(&values())).ok();
        for text in [
            "a.n",
            "${a.n} == 2.0",
            "a.n>=2",
            "a.list.length < 3",
            "a.word == 'a<b'",
            "not skipped.ok",
            "a.n != \"2\"",
            "!a.none",
        ] {
            assert_eq!(holds(text), Some(true), "{text}");
        }
        assert_eq!(
            ["a.n > 2", "a.n = 2", "a.n && a.n", "a.word == b"].map(holds),
            [Some(false), None, None, None]
        );
    }
}
