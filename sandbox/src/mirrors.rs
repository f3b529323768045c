//! The user's package mirrors, which a set-up may reach and log in to.
//!
//! Only the user's own variables and files count. A repository's could name any private address.

use std::path::{Path, PathBuf};
use std::{env, fs};

use hyper::Uri;

use crate::Policy;
use crate::host::AllowedHosts;
use crate::plan::{Homes, path_in, resolve, settings};

const SYSTEM_FILES: &[&str] = &[
    "/etc/pip.conf",
    "/etc/xdg/pip/pip.conf",
    "/etc/uv/uv.toml",
    "/etc/npmrc",
    "/usr/etc/npmrc",
    "/usr/local/etc/npmrc",
    "/etc/maven/settings.xml",
];

/// How the variables of package managers begin, in capitals.
const VARIABLE_PREFIXES: &[&str] = &[
    "PIP_",
    "UV_",
    "NPM_CONFIG_",
    "PNPM_CONFIG_",
    "YARN_",
    "COREPACK_",
    "CARGO_REGISTRIES_",
    "GOPROXY",
    "GOSUMDB",
    "MVNW_",
];

/// Lets a set-up reach the public network and the user's mirrors, and read the mirrors' settings.
pub(crate) fn open_to(policy: &mut Policy) {
    let mut settings = Vec::new();
    for (name, value) in env::vars_os() {
        if let (Some(name), Some(value)) = (name.to_str(), value.to_str())
            && is_mirror_variable(&name.to_ascii_uppercase())
        {
            policy.pass_env.push(globset::escape(name));
            settings.push(value.to_owned());
        }
    }
    let homes = Homes::find();
    let untrusted = untrusted_folders(policy, &homes);
    let is_untrusted = |path: &Path| untrusted.iter().any(|folder| path.starts_with(folder));
    for file in files(&homes) {
        let Ok(resolved) = resolve(&file) else { continue };
        if resolved.links.iter().any(|(link, _)| is_untrusted(link)) || !resolved.real.is_file() {
            continue;
        }
        let Ok(text) = fs::read_to_string(&file) else { continue };
        // Cargo's credentials hold the token for publishing too, so they are given only for another registry.
        if file.ends_with("credentials.toml") && !text.contains("[registries") {
            continue;
        }
        if !is_untrusted(&resolved.real) {
            policy.pass_env.extend(variables_in(&text).map(Into::into));
            settings.extend(text.lines().filter(|line| may_name_mirror(line)).map(Into::into));
        }
        policy.allow_read.push(file);
    }
    policy.allow_hosts.push("*".into());
    for host in settings.iter().flat_map(|text| hosts_in(text)) {
        let mut hosts = policy.allow_hosts.clone();
        hosts.push(host);
        if AllowedHosts::new(&hosts).is_ok() {
            policy.allow_hosts = hosts;
        }
    }
}

/// The folders whose files name no mirror and no variable, even if the user has pointed a tool at them: the workspace's
/// repository, and the `hide` paths, which include the original of a private workspace.
fn untrusted_folders(policy: &Policy, homes: &Homes) -> Vec<PathBuf> {
    let top = policy.workspace.ancestors().find(|folder| folder.join(".git").exists());
    let hidden = policy.hide.iter().flat_map(|glob| policy.matches(glob));
    let folders = hidden.chain(top.map(Into::into)).chain([policy.workspace.clone()]);
    let homes = Vec::from_iter(homes.all().into_iter().flat_map(|home| home.canonicalize()));
    // A repository of dotfiles has the whole home for its working tree.
    let holds_home = |folder: &PathBuf| homes.iter().any(|home| home.starts_with(folder));
    folders.flat_map(|folder| folder.canonicalize()).filter(|folder| !holds_home(folder)).collect()
}

fn is_mirror_variable(name: &str) -> bool {
    VARIABLE_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        && !name.contains("PUBLISH")
        && !name.ends_with("_PROXY")
}

/// The user's and the system's settings, and the files of logins that go with them.
fn files(homes: &Homes) -> Vec<PathBuf> {
    let mut files = settings::in_use(homes.named.as_deref());
    files.extend(SYSTEM_FILES.iter().map(PathBuf::from));
    if let Some(home) = &homes.named {
        let config = path_in("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config"));
        let cargo = path_in("CARGO_HOME").unwrap_or_else(|| home.join(".cargo"));
        files.extend([
            home.join(".m2/settings-security.xml"),
            config.join("pnpm/auth.ini"),
            cargo.join("credentials.toml"),
        ]);
    }
    // Java takes the home folder from the account, whatever `HOME` says.
    files.extend(homes.account.iter().map(|home| home.join(".m2/settings.xml")));
    files
}

/// Comments name no mirror, and the user's proxy is reached through the sandbox's own.
fn may_name_mirror(line: &str) -> bool {
    let line = line.trim_start();
    let key = line.split(['=', ':', ' ']).next().unwrap_or_default();
    !line.starts_with(['#', ';']) && (key == "GOPROXY" || !key.to_ascii_lowercase().ends_with("proxy"))
}

/// The variables that a file refers to, as `${NPM_TOKEN}` or `${env.MAVEN_PASSWORD}`.
fn variables_in(text: &str) -> impl Iterator<Item = &str> {
    let references = text.split("${").skip(1).map(|rest| rest.strip_prefix("env.").unwrap_or(rest));
    let names =
        references.filter_map(|rest| rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next());
    names.filter(|name| !name.is_empty())
}

/// The `host:port` of each HTTP address in `text`.
fn hosts_in(text: &str) -> impl Iterator<Item = String> {
    let words = text.split(|c: char| c.is_whitespace() || "\"'<>,|=".contains(c));
    words.filter_map(|word| {
        let (scheme, rest) = word.split_once("://")?;
        let usual_port = match scheme.rsplit('+').next()? {
            "http" => 80,
            "https" => 443,
            _ => return None,
        };
        let authority: Uri = rest.split('/').next()?.rsplit('@').next()?.parse().ok()?;
        Some(format!("{}:{}", authority.host()?, authority.port_u16().unwrap_or(usual_port)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(line: &str, expected: &[&str]) {
        assert_eq!(Vec::from_iter(hosts_in(line).filter(|_| may_name_mirror(line))), expected);
    }

    #[test]
    fn mirrors_are_found_in_each_tools_syntax() {
        check("index-url = https://me:pw@mirror.test/simple", &["mirror.test:443"]);
        check("@corp:registry=http://10.0.0.5:4873/", &["10.0.0.5:4873"]);
        check("index = \"sparse+https://crates.test/index/\"", &["crates.test:443"]);
        check("GOPROXY=http://[::1]:3000|https://go.test,direct", &["[::1]:3000", "go.test:443"]);
        check("  <url>http://localhost:8081/repository</url>", &["localhost:8081"]);
    }

    #[test]
    fn comments_and_proxies_are_not_mirrors() {
        check("# registry=http://old.test/", &[]);
        check("https-proxy=http://proxy.test:3128", &[]);
    }
}
