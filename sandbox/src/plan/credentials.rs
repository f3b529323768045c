//! The usual places of credentials.

use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::secrets::holds_secret;

const IN_HOME: &[&str] = &[
    ".ssh",
    ".gnupg",
    ".aws",
    ".azure",
    ".oci",
    ".kube",
    ".docker/config.json",
    ".netrc",
    ".git-credentials",
    ".pgpass",
    ".my.cnf",
    ".pypirc",
    ".vault-token",
    ".password-store",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".gem/credentials",
    ".local/share/gem/credentials",
    ".local/share/uv/credentials",
    ".m2/settings-security.xml",
    ".dotnet/corefx/cryptography",
    ".gradle/develocity",
    ".gradle/enterprise",
    ".cache/composer/auth.json",
    ".terraform.d/credentials.tfrc.json",
    ".cache/huggingface/token",
    ".cache/huggingface/stored_tokens",
    ".local/share/keyrings",
    ".local/share/kwalletd",
    ".mozilla",
    "snap/firefox",
    "snap/chromium",
    "snap/brave",
    ".var/app",
    ".claude",
    ".claude.json",
    ".codex",
    ".gemini",
    ".bash_history",
    ".zsh_history",
];

const IN_CONFIG: &[&str] = &[
    "gcloud",
    "gh",
    "glab-cli",
    "hub",
    "git/credentials",
    "pnpm/auth.ini",
    "pypoetry/auth.toml",
    "github-copilot",
    "containers/auth.json",
    "doctl",
    "op",
    "rclone",
    "sops",
    "google-chrome",
    "BraveSoftware",
    "microsoft-edge",
    "vivaldi",
    "mozilla",
    "chromium",
];

/// A file of settings is hidden only if it also holds a secret, which these words show.
const SECRET_MARKS: &[&str] = &["_auth", "authtoken", "authident", "password", "token =", "token="];

const SYSTEM: &[&str] = &[
    "/etc/shadow",
    "/etc/shadow-",
    "/etc/gshadow",
    "/etc/gshadow-",
    "/etc/ssh/ssh_host_rsa_key",
    "/etc/ssh/ssh_host_ecdsa_key",
    "/etc/ssh/ssh_host_ed25519_key",
    "/etc/ssl/private",
    "/run/secrets",
];

/// Variables that move one of the places above, with the path below their value.
const MOVED: &[(&str, &str)] = &[
    ("CARGO_HOME", "credentials.toml"),
    ("CARGO_HOME", "credentials"),
    ("DOCKER_CONFIG", "config.json"),
    ("HF_HOME", "token"),
    ("HF_HOME", "stored_tokens"),
    ("XDG_CACHE_HOME", "huggingface/token"),
    ("XDG_CACHE_HOME", "huggingface/stored_tokens"),
    ("GEM_HOME", "credentials"),
    ("GNUPGHOME", "."),
    ("GH_CONFIG_DIR", "."),
    ("CLOUDSDK_CONFIG", "."),
];

/// Every path that may hold credentials. Most of them will not exist.
pub(super) fn places(homes: &[PathBuf]) -> Vec<PathBuf> {
    let mut places: Vec<_> = SYSTEM.iter().map(PathBuf::from).collect();
    let mut configs: Vec<_> = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).into_iter().collect();
    for home in homes {
        places.extend(IN_HOME.iter().map(|path| home.join(path)));
        configs.push(home.join(".config"));
    }
    let mut settings = super::settings::all(homes);
    settings.extend(configs.iter().map(|config| config.join("mise/config.toml")));
    places.extend(settings.into_iter().filter(|file| has_secret(file)));
    places.extend(configs.iter().flat_map(|config| IN_CONFIG.iter().map(|path| config.join(path))));
    places.extend(MOVED.iter().filter_map(|(name, path)| Some(Path::new(&env::var_os(name)?).join(path))));
    places.retain(|path| path.is_absolute());
    places
}

fn has_secret(file: &Path) -> bool {
    let Ok(bytes) = fs::read(file) else { return false };
    let text = String::from_utf8_lossy(&bytes);
    let mut settings = text.lines().filter(|line| !line.trim_start().starts_with(['#', ';']));
    settings.any(|line| {
        holds_secret(line)
            || has_url_token(line)
            || SECRET_MARKS.iter().any(|mark| line.to_lowercase().contains(mark))
    })
}

/// Whether a mirror's address has a token in the place of its user, or after `/t/` as conda's do.
fn has_url_token(line: &str) -> bool {
    ["http://", "https://"].iter().flat_map(|scheme| line.split(scheme).skip(1)).any(|rest| {
        let (authority, path) =
            rest.split_whitespace().next().map_or(("", ""), |url| url.split_once('/').unwrap_or((url, "")));
        authority.contains('@') || path.starts_with("t/")
    })
}
