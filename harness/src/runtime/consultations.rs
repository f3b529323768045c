//! Keeps the rails of one agent from paying twice for an answer.

use std::sync::Arc;

use bogie_rail::{Consultation, Reply, State};

/// The replies that an earlier process paid for, and that no rail of this one has asked for yet.
pub(super) struct PaidReplies {
    replies: Vec<(String, Arc<Reply>)>,
    /// The agent's turns and rewrites when the replies came. After another of either, they are out of date.
    as_of: (u64, u64),
}

impl PaidReplies {
    pub fn of(state: &State) -> Self {
        Self { replies: state.consultations().to_vec(), as_of: (state.turns(), state.rewrites()) }
    }

    /// Takes the reply to this question. Each is given once, so a rail that asks again gets a new one.
    pub fn take(&mut self, consultation: &Consultation, state: &State) -> Option<Reply> {
        if self.as_of != (state.turns(), state.rewrites()) {
            return None;
        }
        let asked = consultation.hash();
        let index = self.replies.iter().position(|(question, _)| *question == asked)?;
        Some(Arc::unwrap_or_clone(self.replies.remove(index).1))
    }
}

#[cfg(test)]
mod tests {
    use bogie_rail::{Block, Event, Stop};

    use super::*;

    fn reply(text: &str) -> Reply {
        Reply::new(vec![Block::Text { text: text.into(), extra: Default::default() }], Stop::Done, None)
    }

    #[test]
    fn a_paid_reply_goes_once_to_its_own_question_and_only_before_the_next_turn() {
        let mut state = State::default();
        let [first, second, other] = ["first", "second", "other"].map(Consultation::new);
        for asked in [&first, &second] {
            let (reply, question) = (reply(&asked.question), asked.hash());
            state.apply(&Event::Consulted { reply, question, cost_usd: None, unconfirmed: None });
        }
        let mut paid = PaidReplies::of(&state);
        assert_eq!(paid.take(&other, &state), None);
        assert_eq!(paid.take(&second, &state), Some(reply("second")));
        assert_eq!(paid.take(&second, &state), None);
        state.apply(&Event::Replied { reply: reply("a turn"), cost_usd: None, unconfirmed: None });
        assert_eq!(paid.take(&first, &state), None);
    }
}
