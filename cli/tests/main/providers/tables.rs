//! `[providers.NAME]`: addresses, headers, keys and bodies, and who may set them.

use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::scenario::{Ran, Scenario, says};
use crate::server::*;

impl Scenario {
    /// Runs on the model `own/m`, whose table has the server's address and these lines.
    fn run_on_own(&self, table: &str, flags: &[&str]) -> Ran {
        self.put("../bogie/config.toml", format!("[providers.Own]\nbase_url = '{}'\n{table}", self.url()));
        self.bogie(&[&["run", "the task", "--id", "r", "--model", "own/m"], flags].concat())
    }

    #[track_caller]
    fn assert_nowhere(&self, secret: &str, ran: &Ran) {
        assert!(!ran.stderr.contains(secret) && !ran.stdout.contains(secret), "{ran:?}");
        assert!(self.requests().iter().all(|request| !request.mentions(secret)), "{secret}");
        assert_eq!(self.sh(&format!("grep -rl '{secret}' ../bogie/runs || true")), "");
    }
}

#[test]
fn a_table_decides_the_address_headers_and_body_and_its_secrets_are_masked() {
    let table = "wire = 'chat'\nkey_env = 'OWN_MODEL'\nkey_header = 'api-key'\n\
                 headers = { X-Team = 'blue', X-Gateway-Token = 'Bearer literal-gateway-secret', X-Auth = '${GATE}' }\n\
                 query = { api-version = '2026 b' }\nbody = { stream_options = { more = 1 }, top_k = 5 }";
    let secrets = ["key-of-own-provider", "literal-gateway-secret", "secret-from-variable"];
    let s =
        Scenario::new().env("OWN_MODEL", secrets[0]).env("GATE", secrets[2]).file("leak", secrets.join("\n"));
    let s = s.calls([bash("cat leak; echo \"[$OWN_MODEL$GATE]\"")]);
    let ran =
        s.run_on_own(table, &["--set", "temperature=0.5", "--set", "top_p=1", "--set", "seed=7"]).exits(0);
    let request = s.last();
    assert_eq!(request.path, "/v1/chat/completions?api-version=2026+b");
    let headers = ["api-key", "authorization", "x-team", "x-auth"].map(|name| request.header(name));
    assert_eq!(headers, [secrets[0], "", "blue", secrets[2]]);
    let fields =
        ["stream_options", "top_k", "temperature", "top_p", "seed"].map(|name| request.body[name].clone());
    assert_eq!(json!(fields), json!([{"include_usage": true, "more": 1}, 5, 0.5, 1.0, 7]));
    says(&request.results()[0], "[]");
    secrets.iter().for_each(|secret| s.assert_nowhere(secret, &ran));
}

#[test]
fn a_table_changes_only_its_own_keys_of_a_preset() {
    let s = Scenario::on(Wire::Messages)
        .env("ANTHROPIC_API_KEY", "the-key")
        .env("ANTHROPIC_CUSTOM_HEADERS", "a: b\nc:d:e");
    let s = s
        .config("seed = 1\n[providers.anthropic]\nheaders = { anthropic-workspace-id = 'w', x-api-key = '' }")
        .calls([]);
    s.run(&[]).exits(0).tells("`seed` is not sent to anthropic/m");
    let request = s.last();
    let headers =
        ["authorization", "x-api-key", "anthropic-workspace-id", "a", "c"].map(|name| request.header(name));
    assert_eq!(headers, ["Bearer the-key", "", "w", "b", "d:e"]);
    assert_eq!(request.body["tools"][0]["eager_input_streaming"], true);
}

#[test]
fn a_key_command_runs_once_and_again_when_its_key_expires() {
    let valid = Arc::new(Mutex::new("fetched-key-number-1"));
    let s = Scenario::new().model_by(move |request| {
        let mut valid = valid.lock().unwrap();
        match request.turn() {
            _ if request.header("authorization") != format!("Bearer {valid}") => http(401, "expired"),
            0 => bash("true"),
            1 => {
                *valid = "fetched-key-number-2";
                bash("echo fetched-key-number-$((1))")
            }
            2 => bash("echo fetched-key-number-$((2))"),
            _ => answer("done"),
        }
    });
    // The agent could have written a program that is found in its workspace.
    s.put("bin/wc", "#!/bin/sh\necho planted");
    s.sh("chmod +x bin/wc");
    let path = format!("{}:{}", s.path("bin").display(), std::env::var("PATH").unwrap());
    let s = s.env("PATH", &path);
    let ran = s
        .run_on_own(
            "wire = 'chat'\nkey_command = 'echo >>count; echo fetched-key-number-$(wc -l <count)'",
            &[],
        )
        .exits(0);
    assert_eq!((s.text("../bogie/count").len(), s.requests().len()), (2, 5));
    ["fetched-key-number-1", "fetched-key-number-2"].iter().for_each(|key| s.assert_nowhere(key, &ran));
}

#[test]
fn a_fresh_key_that_is_refused_too_fails_at_once() {
    let s = Scenario::new().model_by(|_| http(401, "who?"));
    s.run_on_own("wire = 'chat'\nkey_command = 'date +%N'", &[])
        .exits(1)
        .tells("the key is from `key_command`");
    assert_eq!(s.requests().len(), 2);
}

#[test]
fn a_wrong_table_or_a_failing_key_command_is_refused_before_any_spend() {
    let cases = [
        ("", "[providers.Own]: it needs a `wire`"),
        ("wire = 'grpc'", "config.toml:3"),
        ("wire = 'chat'\nheader = {}", "did you mean `headers`?"),
        ("wire = 'chat'\nkey_env = 'sk-pasted-key'", "the name of a variable"),
        ("wire = 'chat'\nkey_env = 'UNSET'", "own/m needs a key; set UNSET"),
        ("wire = 'chat'\nheaders = { 'a b' = 'c' }", "a header's name"),
        ("wire = 'chat'\nheaders = { a = \"b\\nc: d\" }", "a character that no header has"),
        ("wire = 'chat'\nheaders = { a = '${UNSET}' }", "the variable UNSET is not set"),
        ("wire = 'chat'\nheaders = { a = 'Bearer $HOME' }", "in braces, as ${HOME}"),
        ("wire = 'chat'\nbody = { max_tokens = 9 }", "`body` cannot set `max_tokens`"),
        ("wire = 'chat'\nkey_command = 'echo log in first >&2; exit 3'", "log in first"),
        ("wire = 'chat'\nkey_command = 'true'", "printed no key"),
        ("wire = 'chat'\nkey_command = 'yes'", "`key_command`"),
        ("wire = 'chat'\n[providers.unused]\nwire = 'chat'", "[providers.unused]: it needs a `base_url`"),
    ];
    let s = Scenario::new().calls([]);
    for (table, cause) in cases {
        assert!(!s.run_on_own(table, &[]).exits(2).tells(cause).stderr.contains("sk-pasted-key"));
    }
    s.run_on_own("wire = 'chat'", &["--set", "temperature=nan"]).exits(2).tells("from 0 to 2");
    assert!(s.requests().is_empty() && !s.has("../bogie/runs/r"));
}

#[test]
fn a_repository_sets_no_provider_until_it_is_trusted() {
    let table =
        "fallback_models = ['compatible/x']\n[providers.compatible]\nkey_command = 'touch ran; echo k'";
    let s = Scenario::new()
        .file(".bogie/config.toml", table)
        .file("../bogie/config.toml", "")
        .model_by(|_| answer("done"));
    s.run(&[]).exits(0).tells("ignored `providers`, `fallback_models`");
    assert!(!s.has("../bogie/ran"));
    s.bogie(&["trust"]).exits(0);
    s.bogie(&["resume", "r", "Again."]).exits(0);
    assert_eq!(s.last().header("authorization"), "Bearer k");
}

#[test]
fn a_secret_header_on_the_command_line_is_not_stored() {
    let s = Scenario::new().calls([]);
    let ran = s.run(&["--set", "providers.compatible.headers.x-token=a-secret-of-the-gateway"]).exits(0);
    s.assert_nowhere("a-secret-of-the-gateway", &ran);
    s.bogie(&["resume", "r", "Again."]).exits(2).tells("is a secret, which is never stored");
}

#[test]
fn a_secret_is_masked_in_a_cookie_an_address_and_a_body() {
    let s = Scenario::new().calls([bash("echo cookie-0123456789 query-0123456789 body-0123456789")]);
    let table = "wire = 'chat'\nheaders.cookie = 'session=cookie-0123456789; a=b'\n\
                 [providers.unused]\nwire = 'chat'\nbase_url = 'http://127.0.0.1:1/v1?key=query-0123456789'\n\
                 body.api_key = 'body-0123456789'";
    s.run_on_own(table, &[]).exits(0);
    assert!(!s.last().results()[0].contains("0123456789"), "{:?}", s.last().results());
}

#[test]
fn an_address_that_names_no_model_does_not_get_the_key_of_a_provider_with_its_own() {
    let s = Scenario::new().calls([]);
    let config = format!("base_url = '{0}/other'\n[providers.own]\nwire = 'chat'\nbase_url = '{0}'", s.url());
    let s = s.config(&config);
    s.bogie(&["run", "x", "--model", "own/m"]).exits(0);
    assert_eq!(s.last().path, "/v1/chat/completions");
}
