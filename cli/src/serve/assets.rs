//! The dashboard's static files. They hold no data, so they are served without the token, which a browser's
//! reload does not send.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

use super::state::SharedState;

pub const STYLE: &str = concat!(
    include_str!("assets/base.css"),
    include_str!("assets/run.css"),
    include_str!("assets/pages.css")
);
const SCRIPT: &str = "text/javascript; charset=utf-8";

const FILES: [(&str, &str, &str); 14] = [
    ("/", "text/html; charset=utf-8", include_str!("assets/index.html")),
    ("/assets/style.css", "text/css; charset=utf-8", STYLE),
    ("/assets/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
    ("/assets/main.js", SCRIPT, include_str!("assets/main.js")),
    ("/assets/clicks.js", SCRIPT, include_str!("assets/clicks.js")),
    ("/assets/drafts.js", SCRIPT, include_str!("assets/drafts.js")),
    ("/assets/notices.js", SCRIPT, include_str!("assets/notices.js")),
    ("/assets/reply.js", SCRIPT, include_str!("assets/reply.js")),
    ("/assets/editor.js", SCRIPT, include_str!("assets/editor.js")),
    ("/assets/forms.js", SCRIPT, include_str!("assets/forms.js")),
    ("/assets/keys.js", SCRIPT, include_str!("assets/keys.js")),
    ("/assets/morph.js", SCRIPT, include_str!("assets/morph.js")),
    ("/assets/page.js", SCRIPT, include_str!("assets/page.js")),
    ("/assets/server.js", SCRIPT, include_str!("assets/server.js")),
];

pub fn routes() -> Router<SharedState> {
    FILES.into_iter().fold(Router::new(), |routes, (path, kind, text)| {
        routes.route(path, get(async move || ([(CONTENT_TYPE, kind)], text)))
    })
}
