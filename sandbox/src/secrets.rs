//! Tells a secret by the name of its variable, or by its shape.

/// A name with one of these words between underscores is a secret's.
const WORDS: &[&str] = &["KEY", "PASS", "PAT", "AUTH", "COOKIE", "DSN", "JWT", "WEBHOOK", "BEARER", "CREDS"];

/// A name with a word that ends in one of these, such as `PGPASSWORD`, is a secret's.
const ENDINGS: &[&str] = &[
    "TOKEN",
    "SECRET",
    "SECRETS",
    "PASSWORD",
    "PASSWD",
    "PASSPHRASE",
    "APIKEY",
    "ACCESSKEY",
    "PRIVATEKEY",
    "SECRETKEY",
    "CREDENTIAL",
    "CREDENTIALS",
    "CONNECTIONSTRING",
    "CONNECTIONSTRINGS",
];

/// Endings that ordinary settings share, as `MAX_CONN=10` does. They count unless the value is a number, a switch
/// or a path.
const DOUBTFUL_ENDINGS: &[&str] = &[
    "_SK",
    "_PW",
    "_PWD",
    "_PSK",
    "_CRED",
    "_SALT",
    "_PEPPER",
    "_MNEMONIC",
    "_TOKENS",
    "_API_KEYS",
    "_CONN",
    "_CONNSTR",
    "_CONN_STR",
    "_CONN_STRING",
    "_CONNECTION_STRING",
];

/// How the tokens of well-known services begin.
const TOKEN_PREFIXES: &[&str] = &[
    "sk-",
    "sk_live_",
    "sk_test_",
    "rk_live_",
    "rk_test_",
    "whsec_",
    "ghp_",
    "gho_",
    "ghu_",
    "ghs_",
    "ghr_",
    "github_pat_",
    "glpat-",
    "xoxa-",
    "xoxb-",
    "xoxp-",
    "xoxs-",
    "xapp-",
    "AKIA",
    "ASIA",
    "AIza",
    "ya29.",
    "npm_",
    "pypi-",
    "hf_",
    "gsk_",
    "xai-",
    "r8_",
    "dop_v1_",
    "dckr_pat_",
    "shpat_",
    "sbp_",
    "lin_api_",
    "hvs.",
    "SG.",
    "AGE-SECRET-KEY-",
];

/// The least length of a token after its prefix.
const MIN_TOKEN_LENGTH: usize = 16;

/// In a connection string, a command line or a URL's query, a key with one of these endings has a secret value.
const SECRET_KEYS: &[&str] =
    &["password", "passwd", "pwd", "secret", "token", "apikey", "api_key", "accountkey", "accesskey"];

/// Whether a variable's name, in capitals, says that `value` is a secret.
pub(crate) fn names_secret(name: &str, value: &str) -> bool {
    let is_secret = |word: &str| WORDS.contains(&word) || ENDINGS.iter().any(|end| word.ends_with(end));
    // A short number is a count, but a long one may be a password.
    let is_count = value.parse::<u32>().is_ok_and(|count| count < 1_000_000) && !name.contains("_PW");
    let is_setting = is_count || is_switch(value) || value.starts_with('/');
    name.split(|c: char| !c.is_ascii_alphabetic()).any(is_secret)
        || (!is_setting && DOUBTFUL_ENDINGS.iter().any(|end| name.ends_with(end)))
}

/// Whether `text` holds something with the shape of a secret.
pub(crate) fn holds_secret(text: &str) -> bool {
    let mut words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c));
    text.contains("PRIVATE KEY-----")
        || text.contains("hooks.slack.com/services/")
        || text.to_ascii_lowercase().contains("authorization: ")
        || has_url_password(text)
        || has_secret_pair(text)
        || words.any(|word| is_token(word) || is_jwt(word))
}

fn is_switch(value: &str) -> bool {
    ["", "0", "1", "true", "false", "yes", "no", "on", "off"]
        .iter()
        .any(|word| value.eq_ignore_ascii_case(word))
}

fn has_url_password(text: &str) -> bool {
    text.split("://").skip(1).any(|rest| {
        let authority = rest.split(['/', ' ']).next().unwrap_or(rest);
        authority.rsplit_once('@').is_some_and(|(user, _)| user.contains(':'))
    }) || text.split_once("@tcp(").is_some_and(|(user, _)| user.contains(':'))
}

fn has_secret_pair(text: &str) -> bool {
    let mut pairs = text.split([';', '&', '?', ' ', ',']).filter_map(|pair| pair.split_once('='));
    pairs.any(|(key, value)| {
        // `changeit` is the published password of Java's store of certificates.
        let is_setting = is_switch(value) || value.starts_with(['/', '$']) || value == "changeit";
        !is_setting && SECRET_KEYS.iter().any(|end| key.to_ascii_lowercase().ends_with(end))
    })
}

fn is_token(word: &str) -> bool {
    // A name such as `sk-learn-experiments-2024` has no long run that mixes letters with digits or capitals.
    let is_random = |run: &str| {
        let kinds = [char::is_ascii_digit, char::is_ascii_lowercase, char::is_ascii_uppercase];
        run.len() >= MIN_TOKEN_LENGTH / 2
            && kinds.iter().filter(|kind| run.chars().any(|c| kind(&c))).count() > 1
    };
    let mut rests = TOKEN_PREFIXES.iter().filter_map(|prefix| word.strip_prefix(prefix));
    rests.any(|rest| rest.len() >= MIN_TOKEN_LENGTH && rest.split(['-', '_', '.']).any(is_random))
}

fn is_jwt(word: &str) -> bool {
    word.starts_with("eyJ") && word.split('.').count() >= 3
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_secret(variable: &str) -> bool {
        let (name, value) = variable.split_once('=').unwrap();
        names_secret(name, value) || holds_secret(value)
    }

    #[test]
    fn a_secret_is_known_by_its_name_or_its_shape() {
        let random = "a1B2c3D4e5F6g7H8i9J0";
        for variable in [
            "STRIPE_SK=anything",
            "DB_CONN=host=db user=me",
            "MYSQL_PWD=1234",
            "CONNECTIONSTRINGS__MAIN=Server=db",
            "DB=Server=db;User Id=me;Password=hunter2;",
            "DB=host=db password=hunter2",
            "DB=jdbc:postgresql://db.test/app?user=me&password=hunter2",
            "DB=me:hunter2@tcp(db.test:3306)/app",
            "SESSION=eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2ln",
            &format!("BILLING=sk_live_{random}"),
            &format!("REMOTE=https://ghp_{random}@git.test/a"),
            &format!("ARGS=--verbose --with sk-ant-api03-{random}"),
        ] {
            assert!(is_secret(variable), "{variable}");
        }
    }

    #[test]
    fn an_ordinary_setting_is_not_taken_for_one() {
        for variable in [
            "PWD=/work",
            "OLDPWD=/work",
            "MAX_CONN=10",
            "MAX_TOKENS=4096",
            "DB_CONN_TIMEOUT=30s",
            "DB_CONNECTION=sqlite",
            "PW_TEST_REPORTER=line",
            "LANG=sk_SK.UTF-8",
            "PATH=/opt/sk-learn-experiments-2024/bin:/opt/hf_transformers_examples/bin",
            "MAKEFLAGS=-j2 PWD=/work",
            "JAVA_OPTS=-Djavax.net.ssl.trustStorePassword=changeit",
            "COREPACK_INTEGRITY_KEYS=0",
        ] {
            assert!(!is_secret(variable), "{variable}");
        }
    }
}
