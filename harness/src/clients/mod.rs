//! Clients of other programs. They know nothing of turns or rails.

pub(crate) mod github;
pub(crate) mod lsp;
pub(crate) mod mcp;
pub(crate) mod outside;
pub(crate) mod search;
