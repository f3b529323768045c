//! The usual places of credentials.

use std::path::{Path, PathBuf};
use std::{env, fs};

use nix::unistd::{User, geteuid};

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

/// Files that builds need for their settings. They are hidden only if they also hold a secret.
const MIXED: &[&str] = &[".npmrc", ".yarnrc.yml", ".m2/settings.xml", ".gradle/gradle.properties"];
const SECRET_MARKS: &[&str] = &["_auth", "authtoken", "authident", "password"];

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
    ("GNUPGHOME", "."),
    ("GH_CONFIG_DIR", "."),
    ("CLOUDSDK_CONFIG", "."),
];

/// Every path that may hold credentials. Most of them will not exist.
pub(super) fn places() -> Vec<PathBuf> {
    let mut places: Vec<_> = SYSTEM.iter().map(PathBuf::from).collect();
    let mut configs: Vec<_> = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).into_iter().collect();
    // `HOME` may have been pointed away from the account's real home, which still has its keys.
    let account = User::from_uid(geteuid()).ok().flatten().map(|user| user.dir);
    let mut homes: Vec<_> = env::home_dir().into_iter().chain(account).collect();
    homes.dedup();
    for home in homes {
        places.extend(IN_HOME.iter().map(|path| home.join(path)));
        places.extend(MIXED.iter().map(|path| home.join(path)).filter(|path| holds_secret(path)));
        configs.push(home.join(".config"));
    }
    places.extend(configs.iter().flat_map(|config| IN_CONFIG.iter().map(|path| config.join(path))));
    places.extend(MOVED.iter().filter_map(|(name, path)| Some(Path::new(&env::var_os(name)?).join(path))));
    places.retain(|path| path.is_absolute());
    places
}

fn holds_secret(path: &Path) -> bool {
    fs::read(path).is_ok_and(|bytes| {
        let text = String::from_utf8_lossy(&bytes).to_lowercase();
        SECRET_MARKS.iter().any(|mark| text.contains(mark))
    })
}
