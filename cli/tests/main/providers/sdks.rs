//! With the same variables, Bogie sends what the providers' own SDKs do.

use crate::scenario::{Ran, Scenario};
use crate::server::*;

const HEADERS: [&str; 6] =
    ["authorization", "openai-organization", "openai-project", "anthropic-workspace-id", "x-a", "x-b"];

#[test]
#[ignore = "needs the SDKs of Anthropic and OpenAI; see docs/testing.md"]
fn the_variables_of_the_official_sdks_give_the_same_headers() {
    let custom = "X-A: one\nanthropic-workspace-id:  w1 \nno colon\nX-B: c:d";
    let cases: [&[(&str, &str)]; 7] = [
        &[("ANTHROPIC_API_KEY", "key")],
        &[("ANTHROPIC_AUTH_TOKEN", "token"), ("ANTHROPIC_CUSTOM_HEADERS", custom)],
        &[("ANTHROPIC_API_KEY", "key"), ("ANTHROPIC_AUTH_TOKEN", "token")],
        &[("ANTHROPIC_API_KEY", "key"), ("ANTHROPIC_CUSTOM_HEADERS", "Authorization: Basic own")],
        &[("OPENAI_API_KEY", "key")],
        &[("OPENAI_API_KEY", "key"), ("OPENAI_ORG_ID", "org"), ("OPENAI_PROJECT_ID", "project")],
        &[
            ("OPENAI_API_KEY", "key"),
            ("OPENAI_PROJECT_ID", "project"),
            ("OPENAI_CUSTOM_HEADERS", "OpenAI-Project: q\nX-A: one"),
        ],
    ];
    for variables in cases {
        let s = Scenario::new().model_by(|_| http(401, "seen"));
        let (url, is_openai) = (s.url(), variables[0].0.starts_with("OPENAI"));
        let s = s.env("OPENAI_BASE_URL", &url).env("ANTHROPIC_BASE_URL", url.trim_end_matches("/v1"));
        let s = variables.iter().fold(s, |s, (name, value)| s.env(name, value));
        s.bogie(&["run", "the task"]).exits(1);
        let script = match is_openai {
            true => "import openai; openai.OpenAI().responses.create(model='m', input='x')",
            false => {
                "import anthropic; anthropic.Anthropic().messages.create(model='m', max_tokens=1, messages=[])"
            }
        };
        let sdk = Ran::from(s.program(&crate::python::path()).args(["-c", script]).spawn().unwrap());
        let [ours, theirs] = &s.requests()[..] else { panic!("{sdk:?}") };
        assert_eq!(ours.path, theirs.path);
        assert_eq!(
            HEADERS.map(|name| ours.header(name)),
            HEADERS.map(|name| theirs.header(name)),
            "{variables:?}"
        );
        // An API key also goes in the header that earlier versions of the SDK used.
        assert_eq!(ours.header("x-api-key"), if variables[0].0 == "ANTHROPIC_API_KEY" { "key" } else { "" });
    }
}
