//! Providers: how they are configured and priced, and what a run does when one is down or refuses a request.

mod fallbacks;
mod local;
mod pauses;
pub mod prices;
mod refusals;
mod sdks;
mod tables;

use serde_json::Value;

use crate::server::{Fault, Reply};

const RUN: &str = "../bogie/runs/r";
pub const PNG: &[u8] = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x02\0\0\0\x03\x08\x02\0\0\0";

/// An error that names no wait in a header.
fn error(status: u16, body: Value) -> Reply {
    Reply::default().failing(Fault::Http(status, String::new(), body.to_string()))
}

fn down(status: u16) -> Reply {
    error(status, serde_json::json!({"error": {"message": "Overloaded"}}))
}

fn events(events: Vec<Value>) -> Reply {
    Reply::default().failing(Fault::Events(events))
}
