//! Ways to repair a refused request. Each takes out something that the provider has not accepted before, since what an
//! error says differs from server to server.

use std::sync::Arc;

use bogie_rail::transcript::{breaks_alternation, replies};
use bogie_rail::{Advice, Block, Message, ModelError, ModelErrorKind, Rewrite, State};

/// The note that ends a round of tool calls. Inside one, reasoning may not be left out.
const GO_ON: &str = "Your earlier reasoning had to be dropped. Go on with the task.";
const IMAGE_REFUSED: &str =
    "[The provider refused the image, so you cannot see it. Examine the file in another way.]";
const PICTURE_DROPPED: &str = "The user gave a picture here, which you cannot see. Say so if you need it.";
const IMAGE_WARNING: &str = "the provider refused an image, so the run goes on without it";

/// The repairs that could cure `error`, with the least loss first.
pub(super) fn offered(state: &State, error: &ModelError) -> Vec<Advice> {
    let repairs = match error.kind {
        ModelErrorKind::Reasoning => vec![without_reasoning(state)],
        // Only a limit in bytes can be met by dropping images. The `context` rail cuts for one in tokens.
        ModelErrorKind::Overflow if error.status == Some(413) => {
            vec![without_old_images(state), without_images(state)]
        }
        ModelErrorKind::Overflow => Vec::new(),
        // An HTTP 500 may yet be an outage, so nothing is risked that the model could not get back.
        ModelErrorKind::Transient => vec![in_strict_order(state), without_new_images(state)],
        _ => vec![
            in_strict_order(state),
            without_old_images(state),
            without_images(state),
            without_reasoning(state),
        ],
    };
    repairs.into_iter().flatten().collect()
}

/// Takes the images out before a model that cannot see them is asked.
pub(super) fn for_text_only_model(state: &State) -> Option<Advice> {
    let words = "[You cannot see images. Examine the file in another way.]";
    Some(Advice::none().rewrite(dropping_images(&state.messages()[state.accepted()..], words)?))
}

fn in_strict_order(state: &State) -> Option<Advice> {
    let is_new = !state.alternates_roles() && breaks_alternation(&state.messages()[state.accepted()..]);
    let warning = "the server demands that the roles of messages alternate, so from now on they do";
    is_new.then(|| closing_round(state, Advice::none().warn(warning)).rewrite(Rewrite::AlternateRoles))
}

/// Keeps only the images of the last turn, for a provider that takes only so many.
fn without_old_images(state: &State) -> Option<Advice> {
    let (old, last_turn) = state.messages().split_at(replies(state.messages()).next()?);
    dropping_images(last_turn, "")?;
    let rewrite = dropping_images(old, "[The image was dropped; read it again if you need it.]")?;
    let warning = "the provider refused so many images, so the earlier ones are dropped";
    Some(closing_round(state, Advice::none().warn(warning)).rewrite(rewrite))
}

/// Drops the images that the provider has not accepted yet.
fn without_new_images(state: &State) -> Option<Advice> {
    let new = &state.messages()[state.accepted()..];
    let (_, last_turn) = state.messages().split_at(replies(state.messages()).next().unwrap_or(0));
    let advice = Advice::none().warn(IMAGE_WARNING);
    match dropping_images(last_turn, IMAGE_REFUSED) {
        Some(rewrite) => Some(advice.rewrite(rewrite)),
        None => Some(closing_round(state, advice).rewrite(dropping_images(new, IMAGE_REFUSED)?)),
    }
}

/// Drops the new images, or else all of them.
fn without_images(state: &State) -> Option<Advice> {
    without_new_images(state).or_else(|| {
        let rewrite = dropping_images(state.messages(), IMAGE_REFUSED)?;
        Some(closing_round(state, Advice::none().warn(IMAGE_WARNING)).rewrite(rewrite))
    })
}

fn without_reasoning(state: &State) -> Option<Advice> {
    let warning = "the provider refused earlier reasoning, so the run goes on without it";
    has_reasoning(state).then(|| Advice::none().warn(warning).note(GO_ON).rewrite(Rewrite::DropReasoning))
}

/// Adds to `advice` what a rewrite needs that drops the model's reasoning along the way.
fn closing_round(state: &State, advice: Advice) -> Advice {
    if has_reasoning(state) { advice.note(GO_ON) } else { advice }
}

fn has_reasoning(state: &State) -> bool {
    let is_opaque = |block: &Block| match block {
        Block::Text { extra, .. } => !extra.is_empty(),
        Block::Call(call) => !call.extra.is_empty(),
        _ => true,
    };
    state
        .messages()
        .iter()
        .any(|message| matches!(&**message, Message::Assistant(blocks) if blocks.iter().any(is_opaque)))
}

/// The rewrite that puts `words` in the place of the images in `messages`, if there are any.
fn dropping_images(messages: &[Arc<Message>], words: &str) -> Option<Rewrite> {
    let texts = messages.iter().filter_map(|message| match &**message {
        Message::Result(id, output) if !output.images.is_empty() => {
            Some((id.clone(), format!("{}\n{words}", output.text)))
        }
        Message::Image(id, _) => Some((id.clone(), PICTURE_DROPPED.into())),
        _ => None,
    });
    let texts = std::collections::BTreeMap::from_iter(texts);
    (!texts.is_empty()).then_some(Rewrite::Results { texts })
}
