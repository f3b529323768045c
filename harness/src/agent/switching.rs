//! The events that fit an agent's state to the model that is asked: a fallback, or its own again.

use bogie_rail::{Event, Message, State};

use super::Route;

/// A window below this leaves an agent little room, so the user is told how to raise it.
const SMALL_WINDOW: u64 = 32_000;

/// What must happen to `state` before the model of `routes[index]` can take it.
pub(super) fn to_model(state: &State, routes: &[Route], index: usize) -> Vec<Event> {
    let (own, connection) = (&routes[0].connection.name, &routes[index].connection);
    let fallback = (index > 0).then(|| connection.name.clone());
    if state.fallback() == fallback.as_deref() {
        return Vec::new();
    }
    let text = match &fallback {
        Some(fallback) => format!("{own} is failing, so {fallback} takes over until it is back"),
        None => format!("{own} is back, and takes over again"),
    };
    let mut events = vec![Event::Warning { text }, Event::ModelChanged { fallback }];
    // A model that reasons takes no open round of tool calls without its reasoning. A note closes the round.
    let is_in_round = matches!(state.messages().last().map(|last| &**last), Some(Message::Result(..)));
    if is_in_round && connection.info.reasoning == Some(true) {
        events.push(Event::Note { rail: "fallback".into(), text: "Go on with the task.".into() });
    }
    events
}

/// What is to be recorded if the model of `routes[index]` has a smaller window than `state` knows of. `reported` is the
/// one that its server has named.
pub(super) fn to_window(state: &State, routes: &[Route], index: usize, reported: Option<u64>) -> Vec<Event> {
    let connection = &routes[index].connection;
    let tokens = reported.unwrap_or(u64::MAX).min(connection.window);
    if tokens >= state.window().unwrap_or(routes[0].connection.window) {
        return Vec::new();
    }
    let text = format!(
        "the server gives {} a window of only {tokens} tokens, and the context is kept within that. To raise it, start \
         Ollama with OLLAMA_CONTEXT_LENGTH=64000, or llama.cpp with -c 64000",
        connection.name
    );
    let warning = (reported == Some(tokens) && tokens < SMALL_WINDOW).then_some(Event::Warning { text });
    warning.into_iter().chain([Event::WindowFound { tokens }]).collect()
}
