//! The usual places of credentials.

use std::path::{Path, PathBuf};
use std::{env, fs};

use super::secret_settings::has_secret;
use super::settings;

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

/// Settings in `~/.config` that name no mirror. Like those that do, they are hidden only if they hold a secret.
const SETTINGS_IN_CONFIG: &[&str] = &["mise/config.toml", "pypoetry/config.toml"];
/// Installations in a home that are readable whether or not they are on `PATH`.
const INSTALLATIONS: &[&str] = &[".nvm", "anaconda3", "mambaforge", "micromamba", "miniconda3", "miniforge3"];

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
    ("COMPOSER_HOME", "auth.json"),
    ("POETRY_CONFIG_DIR", "auth.toml"),
    ("XDG_DATA_HOME", "gem/credentials"),
    ("XDG_DATA_HOME", "keyrings"),
    ("XDG_DATA_HOME", "uv/credentials"),
];

/// Variables that name files or folders of credentials themselves.
const NAMED: &[&str] = &[
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AZURE_CONFIG_DIR",
    "BUNDLE_USER_CONFIG",
    "CLAUDE_CONFIG_DIR",
    "CLOUDSDK_CONFIG",
    "CODEX_HOME",
    "GH_CONFIG_DIR",
    "GNUPGHOME",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "KUBECONFIG",
    "NETRC",
    "PASSWORD_STORE_DIR",
    "PGPASSFILE",
    "UV_CREDENTIALS_DIR",
];

/// Every path that may hold credentials. Most of them will not exist.
pub(super) fn places(homes: &[PathBuf]) -> Vec<PathBuf> {
    let mut places: Vec<_> = SYSTEM.iter().map(PathBuf::from).collect();
    let mut configs: Vec<_> = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).into_iter().collect();
    for home in homes {
        places.extend(IN_HOME.iter().map(|path| home.join(path)));
        configs.push(home.join(".config"));
    }
    let mut mixed = settings::all(homes);
    mixed.extend(configs.iter().flat_map(|config| SETTINGS_IN_CONFIG.iter().map(|path| config.join(path))));
    mixed.extend(homes.iter().flat_map(|home| settings_among_toolchains(home)));
    places.extend(mixed.into_iter().filter(|file| has_secret(file)));
    let named = NAMED.iter().filter_map(env::var_os).flat_map(|list| Vec::from_iter(env::split_paths(&list)));
    // Users set these to `/dev/null` to do without.
    places.extend(named.filter(|path| path.is_file() || path.is_dir()));
    places.extend(configs.iter().flat_map(|config| IN_CONFIG.iter().map(|path| config.join(path))));
    places.extend(MOVED.iter().filter_map(|(name, path)| Some(Path::new(&env::var_os(name)?).join(path))));
    places.retain(|path| path.is_absolute());
    places
}

/// The files of settings that lie in the readable folders of toolchains in `home`.
fn settings_among_toolchains(home: &Path) -> Vec<PathBuf> {
    let entries =
        |name: &str| fs::read_dir(home.join(name)).into_iter().flatten().flatten().map(|entry| entry.path());
    let installations = INSTALLATIONS.iter().map(|name| home.join(name)).chain(entries(".nvm/versions/node"));
    let own =
        installations.flat_map(|folder| settings::IN_INSTALLATION.iter().map(move |name| folder.join(name)));
    own.chain(entries(".m2")).collect()
}
