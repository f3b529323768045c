//! A model that plays replies from a file, one for each turn.

use std::path::Path;

use bogie_rail::{
    Block, Call, Model, ModelError, ModelErrorKind, Purpose, Reply, Request, Stop, Usage, async_trait,
};
use serde::Deserialize;
use serde_json::Value;

use crate::error::{Error, Result};
use crate::text::read_text;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a reply such as {\"text\": \"…\", \"calls\": […]}")]
struct Turn {
    #[serde(default)]
    purpose: Purpose,
    #[serde(default)]
    text: String,
    #[serde(default)]
    calls: Vec<ScriptedCall>,
    #[serde(default)]
    usage: Usage,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a call such as {\"name\": \"bash\", \"arguments\": {…}}")]
struct ScriptedCall {
    name: String,
    #[serde(default)]
    arguments: bogie_rail::Extra,
}

pub(super) struct Script(Vec<Turn>);

impl Script {
    /// Reads a JSON array of replies, or one reply after another.
    pub fn load(path: &Path) -> Result<Self> {
        let text = read_text(path)?;
        let turns: Vec<Turn> = match text.trim_start().starts_with('[') {
            true => serde_json::from_str(&text),
            false => serde_json::Deserializer::from_str(&text).into_iter().collect(),
        }
        .map_err(Error::in_file(path))?;
        if turns.is_empty() {
            Err(Error::in_file(path)("the script has no replies"))
        } else {
            Ok(Self(turns))
        }
    }
}

#[async_trait]
impl Model for Script {
    async fn complete(
        &self,
        request: &Request<'_>,
        on_text: &(dyn for<'t> Fn(&'t str) + Sync),
    ) -> Result<Reply, ModelError> {
        let number = request.turn + 1;
        let (index, wanted) = match request.purpose {
            Purpose::Turn => (request.turn, format!("turn {number}")),
            Purpose::Summary => (0, "a summary".into()),
            Purpose::Reflection => (0, "a reflection".into()),
            Purpose::Rail => (0, "a rail's question".into()),
            other => (request.turn, format!("turn {number} of the {}", other.name())),
        };
        let missing =
            || ModelError::new(ModelErrorKind::Rejected, format!("the script has no reply for {wanted}"));
        let turn = self
            .0
            .iter()
            .filter(|turn| turn.purpose == request.purpose)
            .nth(index as usize)
            .ok_or_else(missing)?;
        let mut blocks = Vec::new();
        if !turn.text.is_empty() {
            on_text(&turn.text);
            blocks.push(Block::text(&turn.text));
        }
        let calls = turn.calls.iter().enumerate().map(|(index, call)| {
            let arguments = Value::Object(call.arguments.clone()).to_string();
            Block::Call(Call::new(format!("call_{number}_{index}"), &call.name, arguments))
        });
        blocks.extend(calls);
        Ok(Reply::new(blocks, Stop::Done, Some(turn.usage)))
    }
}
