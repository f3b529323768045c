//! From OTLP's JSON form to its protobuf form, for the fields that Bogie's spans have.

use serde_json::Value;

/// The number of the field `key`, in the message that is itself the field `within`.
fn number(within: &str, key: &str) -> u64 {
    match (within, key) {
        ("spans", "name") => 5,
        ("spans", "attributes") => 9,
        (_, "scopeSpans" | "spans" | "version" | "spanId" | "value") => 2,
        (_, "intValue" | "code") => 3,
        (_, "parentSpanId" | "doubleValue") => 4,
        (_, "arrayValue") => 5,
        (_, "kind") => 6,
        (_, "startTimeUnixNano") => 7,
        (_, "endTimeUnixNano") => 8,
        (_, "status") => 15,
        _ => 1,
    }
}

pub(super) fn encode(within: &str, message: &Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (key, value) in message.as_object().into_iter().flatten() {
        for value in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
            let sized = |content: Vec<u8>| (2, [varint(content.len() as u64), content].concat());
            // JSON has 64-bit numbers in decimal strings, and ids in hexadecimal ones.
            let (kind, content) = match value {
                Value::String(text) if key == "intValue" => (0, varint(text.parse().unwrap_or(0))),
                Value::String(text) if key.ends_with("UnixNano") => {
                    (1, text.parse::<u64>().unwrap_or(0).to_le_bytes().into())
                }
                Value::String(hex) if key.ends_with("Id") => sized(
                    u128::from_str_radix(hex, 16).unwrap_or(0).to_be_bytes()[16 - hex.len() / 2..].into(),
                ),
                Value::String(text) => sized(text.clone().into_bytes()),
                Value::Number(real) if key == "doubleValue" => {
                    (1, real.as_f64().unwrap_or(0.0).to_le_bytes().into())
                }
                Value::Number(whole) => (0, varint(whole.as_u64().unwrap_or(0))),
                inner => sized(encode(key, inner)),
            };
            bytes.extend(varint(number(within, key) << 3 | kind).into_iter().chain(content));
        }
    }
    bytes
}

fn varint(mut number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
    bytes
}
