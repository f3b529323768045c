use bogie_rail::{Author, Block, Call, Checkpoint, Event, Output, Record, Reply, Stop};
use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::home::Home;

const TOKEN: &str = "made_up_4eC39HqLyjWDarjtT1zdp7dc";

/// The secrets of a workspace with this `.env`.
fn secrets_of(env: impl AsRef<[u8]>) -> (Secrets, TempDir) {
    let root = TempDir::new().unwrap();
    let folder = root.path().join("project-2031-a");
    std::fs::create_dir(&folder).unwrap();
    std::fs::write(folder.join(".env"), env).unwrap();
    let workspace = WorkspaceSecrets::load(&Home::at(&root.path().join("bogie")).unwrap(), &folder, 0);
    (Secrets::of(Arc::new(workspace)), root)
}

/// `text` as it is masked beside this `.env`, with `#` for each mask.
fn masked(env: &str, text: &str) -> String {
    let (secrets, _root) = secrets_of(env);
    let masked = secrets.redact_text(text);
    assert_eq!(secrets.unmask(&masked).unwrap().text, text);
    assert_eq!(secrets.redact_text(&masked), masked);
    replace_masks(&masked, "#")
}

#[test]
fn secret_values_are_masked_however_they_are_written() {
    for (line, expected) in [
        ("STRIPE_SK=abc-def-123", "STRIPE_SK=#"),
        ("export DB_PASSWORD = 'two words!' # old", "export DB_PASSWORD = '#' # old"),
        ("\u{feff}PGPASSWORD=hunter2222\r\nA=1\r\n", "\u{feff}PGPASSWORD=#\r\nA=1\r\n"),
        ("# API_KEY=retired-1234", "# API_KEY=#"),
        ("API_KEY: in-yaml-1234", "API_KEY: #"),
        (r#"SECRET="a\"b\\c$d e f""#, r##"SECRET="#""##),
        ("A_KEY=\"left-open-1\nB_KEY=\"is-closed-2\"", "A_KEY=\"#\nB_KEY=\"#\""),
        ("ODD=4eC39HqLyjWDarjtT1zdp7dc", "ODD=#"),
        ("ODD=6f1ed002-ab55-4595-9f1c-2b7e90c4d3a8", "ODD=#"),
        ("AWS_SECRET=/JalrXUtnFEMI2K7MDENG/bPxRfiCY", "AWS_SECRET=#"),
        ("DB_CONN=Server=db;User Id=sa;Password=s3cret-pw;", "DB_CONN=Server=db;User Id=sa;Password=#;"),
        ("DB_CONN=app:s3cret-pw@tcp(db:3306)/app", "DB_CONN=app:#@tcp(db:3306)/app"),
        ("DB=postgres://app:pw@db/app", "DB=postgres://app:#@db/app"),
        ("DB=postgres://app:s3cret#a/b@db/app", "DB=postgres://app:#@db/app"),
        (r#"APP='{"db": {"user": "app-user-1", "password": "s3cret-pw"}}'"#, {
            r##"APP='{"db": {"user": "app-user-1", "password": "#"}}'"##
        }),
        ("HOOK=https://h.test/T01/4eC39HqLyjWDarjtT1zdp7dc", "HOOK=https://h.test/T01/#"),
        ("PEM=\"-----BEGIN PRIVATE KEY-----\nMIIEvQIBADAN\nBgkqhkiG9w0B\n-----END PRIVATE KEY-----\"", {
            "PEM=\"-----BEGIN PRIVATE KEY-----\n#\n#\n-----END PRIVATE KEY-----\""
        }),
        (r"PEM=-----BEGIN PRIVATE KEY-----\nMIIEvQIBADAN\n-----END PRIVATE KEY-----\n", {
            r"PEM=-----BEGIN PRIVATE KEY-----\n#\n-----END PRIVATE KEY-----\n"
        }),
    ] {
        assert_eq!(masked(line, line), expected);
    }
}

#[test]
fn ordinary_values_are_left() {
    let env = "NODE_ENV=development\nAPI_KEY=abc123\nDB_PASSWORD=postgres\nMAX_TOKEN=100000000\n\
               AUTH_URL=https://auth.example.test/oauth2/token\nTLS_KEY=/etc/ssl/private/site\nJWT_ALGORITHM=RS256-PSS\n\
               GIT_SHA=3f786850e387550fdab836ed7e6dc881de23001b\nMODEL=claude-sonnet-4-5-20250929\nA_KEY=${OTHER_KEY}\n\
               HANDLER=app.handlers.DefaultRequestHandlerFactory\nB_KEY=your-key-here\nC_KEY=project-2031-a\nD_KEY=NODE_ENV\n\
               SITE=http://host:8080/users/someone@a.test";
    assert_eq!(masked(env, env), env);
}

#[test]
fn a_value_is_masked_as_programs_print_it() {
    let env = format!("A_KEY={TOKEN}\nB_KEY=\"say \\\"hi\\\" 1\"\nDB=mysql://app:p%40ss-word@db");
    for (text, expected) in [
        (r#"say "hi" 1"#, "#"),
        (r#"{"b": "say \"hi\" 1"}"#, r##"{"b": "#"}"##),
        ("password: p@ss-word", "password: #"),
        (&format!("{}[… cut]", &TOKEN[..26]), "#[… cut]"),
    ] {
        assert_eq!(masked(&env, text), expected);
    }
}

#[test]
fn an_env_file_in_utf_16_is_read() {
    let text = format!("\u{feff}A_KEY={TOKEN}\r\n");
    let (secrets, _root) = secrets_of(Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)));
    assert!(secrets.redact_text(TOKEN).starts_with("[masked A_KEY "));
}

#[test]
fn passwords_in_urls_are_masked_and_templates_are_not() {
    for (text, expected) in [
        ("origin\thttps://me:x@h.test/a.git (push)", "origin\thttps://me:#@h.test/a.git (push)"),
        ("redis://:p@s#s@h.test:6379", "redis://:#@h.test:6379"),
        ("https://ghp_4eC39HqLyjWDarjtT1zdp7dc@h.test", "https://#@h.test"),
        ("https://ghp_4eC39HqLyjWDarjtT1zdp7dc:x-oauth-basic@h.test", "https://#@h.test"),
    ] {
        assert_eq!(masked("", text), expected);
    }
    let plain = "a://u:${PW}@h a://u:$PW@h a://{u}:{p}@h a://%s:%s@h a://u:<pw>@h a://u:***@h ssh://git@h:22/a \
                 a://user:password@h http://h:80?to=a@b.test http://h:80/a@b http://[::1]:80";
    assert_eq!(masked("", plain), plain);
}

#[test]
fn a_mask_that_is_not_known_is_refused() {
    let (secrets, _root) = secrets_of(format!("A_KEY={TOKEN}"));
    for tag in ["", " 0123abcd", " 0123"] {
        assert!(secrets.unmask(&format!("[masked A_KEY{tag}]")).is_err());
    }
    assert_eq!(secrets.unmask("[masked out] [masked ").unwrap().text, "[masked out] [masked ");
}

#[test]
fn a_secret_that_equals_a_part_of_a_record_leaves_the_record_whole() {
    let tree = "3f786850e387550fdab836ed7e6dc881de23001b";
    let (secrets, _root) =
        secrets_of(format!("A_KEY=call_ended\nB_KEY=cost_usd\nC_KEY=1924992000000\nD_KEY={tree}"));
    let stored = |event| {
        let (json, record) = secrets.redact_record(Record::new(1_924_992_000_000, event)).unwrap();
        assert_eq!(serde_json::from_slice::<Record>(&json).unwrap(), record);
        record.event
    };
    let checkpoint = Event::Checkpoint(Checkpoint::new(1, String::from(tree), Author::Agent));
    assert_eq!(stored(checkpoint.clone()), checkpoint);
    let ended = stored(Event::CallEnded { call: "cost_usd".into(), output: Output::text("call_ended") });
    let Event::CallEnded { call, output } = ended else { panic!("{ended:?}") };
    assert_eq!((&*call, &*replace_masks(&output.text, "#")), ("cost_usd", "#"));
}

#[test]
fn a_call_gets_back_what_it_held_and_reasoning_is_not_altered() {
    let (secrets, _root) = secrets_of(r#"A_KEY='a"b\c-defg'"#);
    let content = r#"a"b\c-defg and "a\"b\\c-defg""#;
    let reasoning = Block::Reasoning { data: json!({"thinking": content}) };
    let call = Block::Call(Call::new("1", "write", json!({"content": content}).to_string()));
    let reply = Reply::new(vec![reasoning.clone(), call], Stop::Refused, None);
    let event = Event::Replied { reply, cost_usd: None, unconfirmed: None };
    let (_, record) = secrets.redact_record(Record::new(0, event)).unwrap();
    let Event::Replied { reply, .. } = record.event else { panic!("{record:?}") };
    assert_eq!(reply.blocks[0], reasoning);
    let arguments = Block::calls(&reply.blocks).next().unwrap().parsed().unwrap();
    let stored = arguments["content"].as_str().unwrap();
    assert_eq!(replace_masks(stored, "#"), "# and \"#\"");
    assert_eq!(secrets.unmask(stored).unwrap().text, content);
}

#[test]
fn masking_is_reversible_and_the_same_however_a_stream_is_cut() {
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let alphabet: Vec<_> = "abXY01\"\\-é$ ".chars().collect();
        let mut values = Vec::<String>::new();
        for _ in 0..4 {
            let middle =
                String::from_iter((0..rng.usize(6..50)).map(|_| alphabet[rng.usize(..alphabet.len())]));
            // Some values start with another.
            let start = rng.choice(&values).filter(|_| rng.bool()).map_or("k9", String::as_str);
            values.push(format!("{start}{middle}z"));
        }
        let env = values.iter().zip('A'..).map(|(value, name)| format!("{name}_KEY='{value}'\n"));
        let (secrets, _root) = secrets_of(String::from_iter(env));
        let others = ["\n", " ", "k9", ":", "/", "://", "é", "[masked ", " s://me:hunter2@h ", " s://h:1/ "];
        let text = String::from_iter((0..30).map(|_| match rng.u8(..3) {
            0 => values[rng.usize(..values.len())].as_str(),
            _ => others[rng.usize(..others.len())],
        }));

        let whole = secrets.redact_text(&text);
        assert!(
            !values.iter().any(|value| whole.contains(value)) && !whole.contains("hunter2"),
            "seed {seed}"
        );
        assert_eq!(secrets.unmask(&whole).unwrap().text, text, "seed {seed}");

        let mut held = Vec::new();
        let mut streamed = Vec::new();
        for chunk in text.as_bytes().chunks(rng.usize(1..40)) {
            held.extend(chunk);
            let ready: Vec<_> = held.drain(..secrets.settled(&held)).collect();
            streamed.extend(&*secrets.redact(&ready));
        }
        streamed.extend(&*secrets.redact(&held));
        assert_eq!(streamed.as_bstr(), whole, "seed {seed}");
    }
}
