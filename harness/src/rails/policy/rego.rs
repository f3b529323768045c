//! One Rego policy: the rules `deny`, `ask` and `allow` of the package `bogie`.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bogie_rail::{Decision, RailResult};
use regorus::Engine;
use regorus::utils::limits::ExecutionTimerConfig;
use serde_json::Value;

use crate::error::{Error, Result};
use crate::text::read_text;

const TIME: Duration = Duration::from_secs(1);
const RULES: [&str; 3] = ["deny", "ask", "allow"];

pub(super) struct Rego {
    file: PathBuf,
    engine: Engine,
    has_allow: bool,
}

impl Rego {
    pub fn load(file: &Path) -> Result<Self> {
        let (name, mut engine) = (file.display().to_string(), Engine::new());
        engine.set_execution_timer_config(ExecutionTimerConfig {
            limit: TIME,
            check_interval: NonZeroU32::MIN,
        });
        engine.set_strict_builtin_errors(true);
        let package = engine.add_policy(name.clone(), read_text(file)?).map_err(Error::in_file(file))?;
        let declares = |rule| engine.has_declared_rule_rooted_at(&name, rule).unwrap_or(false);
        // Such a policy would allow everything, which its author cannot have meant.
        if package != "data.bogie" || !RULES.into_iter().any(declares) {
            return Err(Error::in_file(file)(
                "a policy needs `package bogie` and a rule named `deny`, `ask` or `allow`",
            ));
        }
        Ok(Self { file: file.into(), has_allow: declares("allow"), engine })
    }

    pub fn judge(&self, input: &Value) -> RailResult<(Decision, String)> {
        let file = self.file.display();
        let mut engine = self.engine.clone();
        engine.set_input_json(&input.to_string())?;
        let mut value = |rule: &str| -> RailResult<Value> {
            let results = engine
                .eval_query(format!("data.bogie.{rule}"), false)
                .map_err(|error| format!("{file}: {error}"))?;
            let first = results.result.first().and_then(|result| result.expressions.first());
            Ok(first
                .map(|expression| serde_json::to_value(&expression.value))
                .transpose()?
                .unwrap_or_default())
        };
        if let Some(reasons) = reasons(value("deny")?) {
            return Ok((Decision::Deny, format!("`deny` in {file}{reasons}")));
        }
        if let Some(reasons) = reasons(value("ask")?) {
            return Ok((Decision::Ask, format!("`ask` in {file}{reasons}")));
        }
        Ok(match self.has_allow && value("allow")? != true {
            true => (Decision::Deny, format!("`allow` in {file} does not hold")),
            false => (Decision::Allow, format!("no objection in {file}")),
        })
    }
}

/// The messages of a rule that holds.
fn reasons(value: Value) -> Option<String> {
    let words = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    let messages: Vec<String> = match &value {
        Value::Null | Value::Bool(false) => Vec::new(),
        Value::Bool(true) => return Some(String::new()),
        Value::Array(messages) => messages.iter().map(words).collect(),
        Value::Object(messages) => messages.keys().cloned().collect(),
        other => vec![words(other)],
    };
    (!messages.is_empty()).then(|| format!(": {}", messages.join("; ")))
}
