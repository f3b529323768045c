//! The slash commands that both the chat and editors have. Each answers with text, and none calls a model.

use bogie_harness::{CustomCommand, EffectiveConfig, Effort, Error};
use bogie_rail::{Message, Spend, State, suggest};

use super::Conversation;
use crate::render::terminal::counted;

/// A slash command, as the help and the completion menu list it.
#[derive(Clone, Copy)]
pub struct SlashCommand<'a> {
    pub name: &'a str,
    /// Its argument, in brackets if it can be left out, or empty if it takes none.
    pub argument: &'a str,
    pub about: &'a str,
}

pub const fn slash<'a>(name: &'a str, argument: &'a str, about: &'a str) -> SlashCommand<'a> {
    SlashCommand { name, argument, about }
}

pub const SHARED_COMMANDS: [SlashCommand<'_>; 5] = [
    slash("model", "[NAME [URL]]", "Show the model, or use another"),
    slash("effort", "[LEVEL]", "Show how hard the model thinks, or set it"),
    slash("cost", "", "Show what this conversation has spent"),
    slash("context", "", "Show what fills the model's window"),
    slash("compact", "", "Summarise the earlier turns before the next message"),
];

/// The `built_in` commands, and then those of the user's own that have other names.
pub fn with_custom<'a>(built_in: &[SlashCommand<'a>], custom: &'a [CustomCommand]) -> Vec<SlashCommand<'a>> {
    let own = custom.iter().filter(|own| built_in.iter().all(|known| known.name != own.name));
    built_in.iter().copied().chain(own.map(|own| slash(&own.name, &own.hint, &own.description))).collect()
}

/// Refuses `/name`, which is none of the `known` commands, unless it starts a message about a path such as `/tmp`.
pub fn expect_no_command(name: &str, known: &[SlashCommand<'_>]) -> Result<(), Error> {
    if std::path::Path::new("/").join(name).exists() {
        return Ok(());
    }
    let hint =
        Some(suggest(name, known.iter().map(|command| command.name))).filter(|hint| hint.ends_with('?'));
    Err(Error::Refused(format!(
        "unknown command /{name}; {}",
        hint.unwrap_or("type / to see them all".into())
    )))
}

impl Conversation {
    /// Runs one of [`SHARED_COMMANDS`], and returns what to tell the user. `state` is the run's.
    pub fn run_shared_command(&mut self, name: &str, argument: &str, state: &State) -> Result<String, Error> {
        let words = Vec::from_iter(argument.split_whitespace());
        let config = match (name, &words[..]) {
            ("cost", []) => return Ok(cost(state)),
            ("compact", []) => {
                self.history().ok_or(Error::Refused("there is nothing to summarise yet".into()))?;
                self.session_options.compacts = true;
                return Ok(
                    "The earlier turns will be summarised before your next message is answered.".into()
                );
            }
            (_, []) => self.config()?,
            ("model", [model, url @ ..]) if url.len() < 2 => {
                self.change(|conversation| conversation.set_model(model, url.first().copied()))?
            }
            ("model", _) => {
                return Err(Error::Refused(
                    "write /model PROVIDER/NAME, and then its URL if it needs one".into(),
                ));
            }
            ("effort", _) => {
                let effort = argument.parse().map_err(Error::Refused)?;
                self.change(|conversation| conversation.settings.effort = Some(effort))?
            }
            _ => return Err(Error::Refused(format!("/{name} takes nothing after it"))),
        };
        Ok(match (name, config.effort) {
            ("context", _) => context(state, &config),
            ("effort", Some(effort)) => format!("The effort is {effort}."),
            ("effort", None) => {
                format!(
                    "The effort is the provider's default. /effort sets it to one of: {}.",
                    Effort::LEVELS.join(", ")
                )
            }
            _ => format!("The model is {}, with a window of {} tokens.", config.model, config.window),
        })
    }
}

fn cost(state: &State) -> String {
    let spend = state.spend();
    let usage = spend.usage;
    let dollars = |spend: &Spend| {
        spend.cost().map_or("unknown, since the model has no price".into(), |cost| cost.to_string())
    };
    if state.turns() == 0 && usage.total() == 0 {
        return "Nothing has been spent yet.".into();
    }
    let mut lines = vec![
        format!("Cost    {}", dollars(&spend)),
        format!(
            "Input   {} tokens, of which {} came from the cache",
            usage.input_tokens, usage.cached_tokens
        ),
        format!("Output  {} tokens in {}", usage.output_tokens, counted(state.turns(), "turn")),
    ];
    let children = Vec::from_iter(state.children().map(|child| state.delegated(child)));
    if !children.is_empty() {
        let tokens: u64 = children.iter().map(|child| child.usage.total()).sum();
        lines.push(format!("These include {tokens} tokens of {}.", counted(children.len(), "other agent")));
    }
    if spend.unconfirmed.tokens > 0 {
        lines
            .push(format!("Calls that reported no usage may add up to {} tokens.", spend.unconfirmed.tokens));
    }
    lines.join("\n")
}

/// What fills the window. The provider counts only the whole, so that is shared out by the size of each part.
fn context(state: &State, config: &EffectiveConfig) -> String {
    /// About how many bytes a token has, and how many tokens a picture takes.
    const TOKEN_BYTES: f64 = 4.0;
    const IMAGE_BYTES: u64 = 1500 * TOKEN_BYTES as u64;
    let window = state.window().unwrap_or(config.window);
    let Some(prefix) = state.prefix() else {
        return format!("Nothing has been sent yet. The window has {window} tokens.");
    };
    let sized = |message: &Message| match message {
        Message::User(text) => ("Your messages", text.len() as u64),
        Message::Image(..) => ("Your messages", IMAGE_BYTES),
        Message::Assistant(_) => ("Replies and calls", message.token_bound()),
        Message::Result(_, output) => {
            ("Results of tools", output.text.len() as u64 + IMAGE_BYTES * output.images.len() as u64)
        }
        _ => ("Notes and summaries", message.token_bound()),
    };
    let tools = prefix.tools.iter().map(|tool| tool.size() as u64).sum();
    let mut sizes =
        vec![("Prompt and instructions", prefix.system.len() as u64), ("Descriptions of tools", tools)];
    sizes.extend(state.messages().iter().map(|message| sized(message)));
    let bytes = |sizes: &[(&str, u64)]| sizes.iter().map(|(_, bytes)| *bytes as f64).sum::<f64>();
    let counted = state
        .measured()
        .and_then(|(tokens, messages)| Some(tokens as f64 / bytes(sizes.get(..messages + 2)?)));
    let tokens = |sizes: &[(&str, u64)]| (bytes(sizes) * counted.unwrap_or(1.0 / TOKEN_BYTES)).round() as u64;

    let total = tokens(&sizes);
    let mut text = format!("About {total} of {window} tokens are in use ({}%).", total * 100 / window.max(1));
    while let Some(&(name, _)) = sizes.first() {
        let part = Vec::from_iter(sizes.extract_if(.., |(own, _)| *own == name));
        text += &format!("\n{:>8}  {name}", tokens(&part));
    }
    text
}
