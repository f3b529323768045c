//! Keeps each message's JSON between requests. A request repeats the whole conversation, and encoding all of it anew
//! would be most of what a late turn costs.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};

use bogie_rail::Message;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Result, Value};

/// What one message becomes in a request, as pieces of JSON text.
pub(super) type Parts = Arc<[Box<RawValue>]>;

/// What one wire has made of the messages that are still in use, by their addresses. The weak pointer keeps an
/// address from being given to another message.
#[derive(Default)]
pub(super) struct EncodedMessages(Mutex<HashMap<usize, (Weak<Message>, Parts)>>);

impl EncodedMessages {
    /// The parts of each of `messages`. `encode` is called only for those that are new.
    pub fn of(
        &self,
        messages: &[Arc<Message>],
        encode: impl Fn(&Message) -> Vec<Value>,
    ) -> Result<Vec<Parts>> {
        let mut known = self.0.lock();
        known.retain(|_, (message, _)| message.strong_count() > 0);
        let parts_of = |message: &Arc<Message>| {
            let address = Arc::as_ptr(message).addr();
            if let Some((_, parts)) = known.get(&address) {
                return Ok(parts.clone());
            }
            let parts: Parts = encode(message).iter().map(to_raw_value).collect::<Result<_>>()?;
            known.insert(address, (Arc::downgrade(message), parts.clone()));
            Ok(parts)
        };
        messages.iter().map(parts_of).collect()
    }
}

/// A JSON object of `fields` and one more, whose value may hold encoded parts.
#[derive(Serialize)]
pub(super) struct Object<T> {
    #[serde(flatten)]
    fields: Value,
    #[serde(flatten)]
    last: BTreeMap<&'static str, T>,
}

impl<T> Object<T> {
    pub fn new(fields: Value, name: &'static str, value: T) -> Self {
        Self { fields, last: [(name, value)].into() }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use serde_json::json;

    use super::*;

    #[test]
    fn a_message_is_encoded_once_and_forgotten_when_it_is_replaced() {
        let (encoded, calls) = (EncodedMessages::default(), Cell::new(0));
        let encode = |message: &Message| {
            calls.set(calls.get() + 1);
            let Message::User(text) = message else { unreachable!() };
            vec![json!(text)]
        };
        let mut messages = Vec::from(["first", "second"].map(|text| Arc::new(Message::User(text.into()))));
        for round in 1..100 {
            messages.pop();
            messages.push(Arc::new(Message::User(round.to_string())));
            let body = Object::new(json!({"a": 1}), "b", encoded.of(&messages, encode).unwrap());
            assert_eq!(
                serde_json::to_string(&body).unwrap(),
                format!(r#"{{"a":1,"b":[["first"],["{round}"]]}}"#)
            );
            assert_eq!((calls.get(), encoded.0.lock().len()), (round + 1, 2));
        }
    }
}
