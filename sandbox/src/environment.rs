//! The environment that commands start with.

use std::ffi::OsString;

use globset::{Glob, GlobSet, GlobSetBuilder};

use crate::secrets::{holds_secret, names_secret};
use crate::{Error, Policy};

/// Defaults for commands that run with nobody there to page, edit or type a password.
const UNATTENDED: &[(&str, &str)] = &[
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("GIT_EDITOR", "true"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("DEBIAN_FRONTEND", "noninteractive"),
];

/// Variables that are withheld because they lead to services that the sandbox cannot reach.
const REMOVED: &[&str] = &[
    "DBUS_SESSION_BUS_ADDRESS",
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
    "XDG_RUNTIME_DIR",
    "GPG_AGENT_INFO",
    "SSH_AGENT_PID",
    "SSH_ASKPASS",
    "GIT_ASKPASS",
    "TMUX",
];

/// Globs over the names of variables.
pub(crate) struct VariableGlobs(GlobSet);

impl VariableGlobs {
    pub(crate) fn new(globs: &[String]) -> Result<Self, Error> {
        let mut set = GlobSetBuilder::new();
        for glob in globs {
            set.add(
                Glob::new(glob).map_err(|error| Error::policy("pass_env", glob, error.kind().to_string()))?,
            );
        }
        set.build().map(Self).map_err(|error| Error::policy("pass_env", globs.join(", "), error))
    }
}

/// Filters the host's variables. If a name appears twice in the result, the later value wins.
pub(crate) fn scrub(
    policy: &Policy,
    variables: impl Iterator<Item = (OsString, OsString)>,
) -> Result<Vec<(OsString, OsString)>, Error> {
    let passed = VariableGlobs::new(&policy.pass_env)?;
    let mut kept: Vec<_> = variables
        .filter(|(name, value)| {
            let name = name.to_string_lossy();
            let withheld = policy.enforce && is_withheld(&name, &value.to_string_lossy());
            !policy.secret_env.iter().any(|secret| *secret == name)
                && (!withheld || passed.0.is_match(&*name))
        })
        .collect();
    let defaults = UNATTENDED.iter().filter(|(name, _)| !passed.0.is_match(name));
    kept.extend(defaults.map(|(name, value)| (name.into(), value.into())));
    Ok(kept)
}

fn is_withheld(name: &str, value: &str) -> bool {
    let name = name.to_ascii_uppercase();
    // Git refuses to run if one of its numbered settings is missing. Only their values can be secret.
    if name.starts_with("GIT_CONFIG_KEY_") {
        return false;
    }
    REMOVED.contains(&name.as_str())
        || name.ends_with("_PROXY")
        || names_secret(&name, value)
        || holds_secret(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn survives(policy: &Policy, name: &str, value: &str) -> bool {
        let variable = (OsString::from(name), OsString::from(value));
        scrub(policy, [variable.clone()].into_iter()).unwrap().contains(&variable)
    }

    fn policy() -> Policy {
        Policy::new("/w".into(), "/s".into())
    }

    #[test]
    fn secrets_are_known_by_name_or_by_value() {
        for name in
            ["GITHUB_TOKEN", "AWS_SECRET_ACCESS_KEY", "PGPASSWORD", "SSH_AUTH_SOCK", "npm_config__authToken"]
        {
            assert!(!survives(&policy(), name, "x"), "{name}");
        }
        assert!(!survives(&policy(), "DATABASE_URL", "postgres://me:pw@db.test/app"));
    }

    #[test]
    fn ordinary_settings_survive() {
        for name in
            ["PATH", "PWD", "GIT_AUTHOR_NAME", "TOKENIZERS_PARALLELISM", "GIT_CONFIG_KEY_0", "GOPROXY"]
        {
            assert!(survives(&policy(), name, "ssh://git@example.test:22/a"), "{name}");
        }
    }

    #[test]
    fn the_pass_list_beats_the_guess_but_not_a_named_secret() {
        let mut policy = policy();
        policy.pass_env = vec!["MY_*".into()];
        policy.secret_env = vec!["MY_MODEL".into()];
        assert!(survives(&policy, "MY_TOKEN", "x"));
        assert!(!survives(&policy, "MY_MODEL", "x"));
    }

    #[test]
    fn only_named_secrets_go_when_the_sandbox_is_off() {
        let mut policy = policy();
        policy.enforce = false;
        policy.secret_env = vec!["MODEL_KEY".into()];
        assert!(survives(&policy, "GITHUB_TOKEN", "x"));
        assert!(!survives(&policy, "MODEL_KEY", "x"));
    }
}
