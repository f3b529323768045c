//! What a conversation is made of, whichever wire carries it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Fields that only a provider understands. They are stored and sent back unchanged.
pub type Extra = Map<String, Value>;

/// Room for the role markers and separators that a provider puts around a message or a block.
const FRAMING_TOKENS: u64 = 16;
/// Providers scale an image down before they count it, so its size in bytes says nothing.
const IMAGE_TOKENS: u64 = 8_000;

/// One entry of the context.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Message {
    /// A person's own words.
    User(String),
    /// A picture that a person gave with the words before it, and a name that no other has.
    Image(String, Image),
    /// Something that the harness tells the model.
    Note(String),
    /// One reply of the model.
    Assistant(Vec<Block>),
    /// The outcome of the call with this id.
    Result(String, Output),
}

impl Message {
    /// Sets what a rail says apart from the words of the user or of a tool.
    pub const NOTE_MARK: &str = "[Bogie] ";

    /// True for a reply with neither words nor calls, which no request repeats.
    pub fn is_empty_reply(&self) -> bool {
        let is_blank = |block: &Block| match block {
            Block::Text { text, .. } => text.trim().is_empty(),
            Block::Call(_) => false,
            Block::Reasoning { .. } => true,
        };
        matches!(self, Self::Assistant(blocks) if blocks.iter().all(is_blank))
    }

    /// An upper bound on this message's tokens: no tokeniser makes more than one from a byte.
    pub fn token_bound(&self) -> u64 {
        let framed = |bytes: usize| bytes as u64 + FRAMING_TOKENS;
        match self {
            Self::User(text) | Self::Note(text) => framed(text.len()),
            Self::Image(..) => framed(0) + IMAGE_TOKENS,
            Self::Assistant(blocks) => blocks
                .iter()
                .map(|block| match block {
                    Block::Text { text, .. } => framed(text.len()),
                    Block::Call(call) => framed(call.id.len() + call.name.len() + call.arguments.len()),
                    Block::Reasoning { data } => framed(data.to_string().len()),
                })
                .sum(),
            Self::Result(id, output) => {
                framed(id.len() + output.text.len()) + IMAGE_TOKENS * output.images.len() as u64
            }
        }
    }
}

/// One part of a reply, in the order in which it was streamed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Block {
    /// Words for the user.
    Text {
        /// The words.
        text: String,
        /// The provider's own fields.
        #[serde(default, skip_serializing_if = "Map::is_empty")]
        extra: Extra,
    },
    /// A request to run a tool.
    Call(Call),
    /// Reasoning, often signed or encrypted, in the provider's own shape.
    Reasoning {
        /// The block as it was received.
        data: Value,
    },
}

impl Block {
    /// Plain words.
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text { text: text.into(), extra: Extra::new() }
    }

    /// The words among `blocks`, joined.
    pub fn words(blocks: &[Self]) -> String {
        let texts = blocks.iter().filter_map(|block| match block {
            Self::Text { text, .. } => Some(text.as_str()),
            _ => None,
        });
        texts.collect::<Vec<_>>().join("\n")
    }

    /// The calls among `blocks`.
    pub fn calls(blocks: &[Self]) -> impl Iterator<Item = &Call> {
        blocks.iter().filter_map(|block| match block {
            Self::Call(call) => Some(call),
            _ => None,
        })
    }

    /// This block without anything that is bound to one provider or one prefix.
    pub(crate) fn portable(&self) -> Option<Self> {
        match self {
            Self::Text { text, .. } => Some(Self::text(text)),
            Self::Call(call) => Some(Self::Call(Call::new(&call.id, &call.name, &call.arguments))),
            Self::Reasoning { .. } => None,
        }
    }
}

/// A model's request to run a tool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Call {
    /// Pairs the call with its result.
    pub id: String,
    /// The tool.
    pub name: String,
    /// The arguments as the model wrote them, which need not be valid JSON.
    pub arguments: String,
    /// The provider's own fields.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub extra: Extra,
}

impl Call {
    /// The argument that says most about it, or else all of them.
    #[doc(hidden)]
    pub fn subject(&self) -> String {
        let arguments = self.parsed().unwrap_or_default();
        let text = |name| arguments.get(name).and_then(|value| value.as_str());
        let headers = |patch: &str| {
            patch
                .lines()
                .filter_map(|line| Some(line.strip_prefix("*** ")?.split_once(": ")?.1))
                .collect::<Vec<_>>()
                .join(" ")
        };
        let named =
            ["command", "pattern", "path", "url", "prompt"].into_iter().find_map(text).map(Into::into);
        named.or_else(|| text("input").map(headers)).unwrap_or_else(|| self.arguments.clone())
    }

    /// A call with no provider fields.
    pub fn new(id: impl Into<String>, name: impl Into<String>, arguments: impl Into<String>) -> Self {
        Self { id: id.into(), name: name.into(), arguments: arguments.into(), extra: Extra::new() }
    }

    /// The arguments as an object. No text at all counts as an empty one.
    pub fn parsed(&self) -> Result<Extra, serde_json::Error> {
        if self.arguments.trim().is_empty() {
            Ok(Extra::new())
        } else {
            serde_json::from_str(&self.arguments)
        }
    }
}

/// What a tool gives back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Output {
    /// The text that the model reads.
    pub text: String,
    /// Pictures that go with it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    /// Whether the call failed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub error: bool,
    /// Whether it failed because the call was not carried out, rather than in what it ran.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub refused: bool,
    /// Makes the call the model's final answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answer: Option<Answer>,
}

/// A final answer that was given by a call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Answer {
    /// Its words.
    pub text: String,
    /// Whether the model says that it cannot go on.
    #[serde(default)]
    pub blocked: bool,
}

impl Answer {
    /// An answer from its parts.
    pub fn new(text: impl Into<String>, blocked: bool) -> Self {
        Self { text: text.into(), blocked }
    }
}

impl Output {
    /// A success.
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// A failure. The text says so itself, because only one wire has a flag for it.
    pub fn error(cause: impl std::fmt::Display) -> Self {
        Self { text: format!("Error: {cause}"), error: true, refused: true, ..Self::default() }
    }
}

/// A picture for the model to look at.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Image {
    /// Such as `image/png`.
    pub media_type: String,
    /// The file's bytes.
    pub base64: String,
}

impl Image {
    /// A picture from its parts.
    pub fn new(media_type: impl Into<String>, base64: impl Into<String>) -> Self {
        Self { media_type: media_type.into(), base64: base64.into() }
    }
}
