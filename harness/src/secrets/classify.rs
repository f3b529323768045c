//! Decides which parts of a variable's value are secret.

use percent_encoding::percent_decode_str;

use super::urls;

/// Shorter values occur in ordinary text.
const MIN_BYTES: usize = 8;
/// A run of only letters or only digits is taken for a word or a number if it is shorter than this.
const MIN_PLAIN_BYTES: usize = 12;
const MIN_TOKEN_BYTES: usize = 20;

/// A name with one of these words suggests a secret.
const SECRET_WORDS: &[&str] =
    &["AUTH", "COOKIE", "DSN", "JWT", "MNEMONIC", "PAT", "PEPPER", "PRIVATE", "PW", "PWD", "SALT", "SK"];
/// So does a name with a word that ends in one of these, such as `PGPASSWORD`.
const SECRET_ENDINGS: &[&str] = &[
    "CREDENTIAL",
    "CREDENTIALS",
    "KEY",
    "KEYS",
    "PASS",
    "PASSPHRASE",
    "PASSWD",
    "PASSWORD",
    "SECRET",
    "SECRETS",
    "TOKEN",
];
/// A name that ends in one of these words is of a setting about a secret, such as `JWT_ALGORITHM`.
const SETTING_WORDS: &[&str] = &[
    "ALGORITHM",
    "AUDIENCE",
    "BACKEND",
    "CLASS",
    "DIR",
    "DOMAIN",
    "DRIVER",
    "EMAIL",
    "FILE",
    "HEADER",
    "HOST",
    "ISSUER",
    "METHOD",
    "MODE",
    "MODEL",
    "NAME",
    "PATH",
    "PREFIX",
    "PROVIDER",
    "REGION",
    "SCOPE",
    "SCOPES",
    "TYPE",
    "USER",
    "USERNAME",
];
/// A name that ends in one of these words is of an identifier that only looks like a token.
const REVISION_WORDS: &[&str] = &["COMMIT", "DIGEST", "IMAGE", "REF", "REVISION", "SHA", "TAG", "VERSION"];

/// The secrets in `value`. None spans lines, so each is found whatever a tool puts between the lines.
pub(super) fn secrets_in(name: &str, value: &str) -> Vec<String> {
    let last_word = words(name).pop().unwrap_or_default();
    let is_revision = REVISION_WORDS.contains(&last_word.as_str());
    let is_private_key = value.contains("PRIVATE KEY-----");
    let is_named_secret = is_private_key || suggests_secret(name);
    // A private key is often on one line, with `\n` in the place of each break.
    let value = if is_private_key { value.replace("\\n", "\n") } else { value.into() };
    let mut secrets = Vec::new();
    for line in value.lines().map(str::trim).filter(|line| !is_armour(line)) {
        if !line.contains("://") && !is_path(line) && (is_named_secret || (is_token(line) && !is_revision)) {
            secrets.push(line.to_owned());
        }
        secrets.extend(embedded(line));
    }
    secrets.retain(|secret| secret.len() >= MIN_BYTES && !is_plain(secret));
    secrets
}

/// The secrets within a URL, a connection string or a list.
fn embedded(line: &str) -> Vec<String> {
    let mut secrets = Vec::new();
    // Some drivers take `user:password@host` with no scheme.
    let url = if line.contains("://") { line.into() } else { format!("://{line}") };
    for credential in urls::credentials(url.as_bytes()) {
        let password = &url[credential.secret];
        secrets.extend([password.into(), percent_decode_str(password).decode_utf8_lossy().into()]);
    }
    secrets.extend(unescaped_password(line).map(Into::into));
    let fields = line.split(['?', '&', ';', ' ']).filter_map(|field| field.split_once('='));
    let quoted = Vec::from_iter(line.split('"'));
    let json_fields = quoted.array_windows().filter(|[_, between, _]| between.trim() == ":");
    for (name, value) in fields.chain(json_fields.map(|[name, _, value]| (*name, *value))) {
        if suggests_secret(name) && !is_path(value) && !value.contains("://") {
            secrets.push(value.trim_matches(['"', '\'']).into());
        }
    }
    // The address of a webhook has its token in the path.
    let after_host =
        line.split_once("://").map(|(_, rest)| rest.find(['/', '?']).map_or("", |at| &rest[at..]));
    let pieces = match after_host {
        Some(path) => path.split(['/', '?', '&', '=', '#', ';', ':', ',', '"', '\'', ' ']).collect(),
        None if line.contains([',', ' ', '"']) => line.split([',', ' ', '"', '\'']).collect(),
        None => Vec::new(),
    };
    secrets.extend(pieces.into_iter().filter(|piece| is_token(piece) && !is_path(piece)).map(Into::into));
    secrets
}

/// The password of a URL that has a `/` in it. Users write those, though they are not valid.
fn unescaped_password(line: &str) -> Option<&str> {
    let (login, _) = line.split_once("://")?.1.rsplit_once('@')?;
    let (user, password) = login.split_once(':')?;
    let (before_slash, _) = password.split_once('/')?;
    let is_port = before_slash.bytes().all(|byte| byte.is_ascii_digit());
    (!user.contains(['/', '[', '@']) && !before_slash.contains(['@', '$', ',']) && !is_port)
        .then_some(password)
}

fn words(name: &str) -> Vec<String> {
    let words = name.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| !word.is_empty());
    words.map(str::to_ascii_uppercase).collect()
}

fn suggests_secret(name: &str) -> bool {
    let words = words(name);
    let is_secret = |word: &String| {
        SECRET_WORDS.contains(&word.as_str()) || SECRET_ENDINGS.iter().any(|ending| word.ends_with(ending))
    };
    words.iter().any(is_secret) && words.last().is_some_and(|last| !SETTING_WORDS.contains(&last.as_str()))
}

/// Whether `text` looks random: it has a long run of letters and digits that keeps changing between kinds of them.
pub(super) fn is_token(text: &str) -> bool {
    let is_random = |run: &str| {
        let kinds: Vec<_> =
            run.bytes().map(|byte| (byte.is_ascii_digit(), byte.is_ascii_uppercase())).collect();
        let changes = kinds.array_windows().filter(|[one, next]| one != next).count();
        let has_digit = kinds.iter().any(|(is_digit, _)| *is_digit);
        // Names in camel case change often too, though less so than random letters.
        run.len() >= MIN_PLAIN_BYTES && changes * if has_digit { 40 } else { 22 } >= run.len() * 10
    };
    text.len() >= MIN_TOKEN_BYTES
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-+/=.:~".contains(&byte))
        && text.split(|c: char| !c.is_ascii_alphanumeric()).any(is_random)
}

/// The first or last line of a key in PEM.
fn is_armour(line: &str) -> bool {
    line.starts_with("-----") && line.ends_with("-----") && line.matches("-----").count() == 2
}

fn is_path(text: &str) -> bool {
    let has_extension = |extensions: &[&str]| extensions.iter().any(|extension| text.ends_with(extension));
    // One in 64 values in Base64 starts with a slash.
    (text.starts_with('/') && !is_token(text))
        || ["./", "../", "~/"].iter().any(|start| text.starts_with(start))
        || has_extension(&[".json", ".pem", ".key", ".crt", ".p12", ".txt"])
}

/// A word, a number, a placeholder, or the name of another variable.
fn is_plain(text: &str) -> bool {
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && (text.bytes().skip(1).all(|byte| byte.is_ascii_lowercase())
            || text.bytes().all(|byte| byte.is_ascii_uppercase()));
    let is_number = text.bytes().all(|byte| byte.is_ascii_digit());
    let is_variable = |name: &str| name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_');
    let lower = text.to_ascii_lowercase();
    ((is_word || is_number) && text.len() < MIN_PLAIN_BYTES)
        || text.bytes().all(|byte| text.as_bytes()[0] == byte)
        || ["${", "$(", "your-", "your_", "change-me", "change_me"]
            .iter()
            .any(|start| lower.starts_with(start))
        || text.strip_prefix('$').is_some_and(is_variable)
        || (text.starts_with('<') && text.ends_with('>'))
}
