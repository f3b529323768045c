//! Reads environment variables, and fills them into values from configuration files.

/// The value of an environment variable, unless it is blank.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// True if a variable, a header or a parameter with this name is likely to hold a secret.
pub(crate) fn is_secret_name(name: &str) -> bool {
    let name = name.to_lowercase();
    ["key", "tok", "secret", "pass", "auth", "cookie", "cred", "signature"]
        .iter()
        .any(|word| name.contains(word))
}

/// A text with its variables filled in.
#[derive(Default)]
pub(crate) struct Expanded {
    pub text: String,
    /// The name and value of each variable that was set.
    pub used: Vec<(String, String)>,
    /// The first variable that is not set and has no default.
    pub unset: Option<String>,
}

impl Expanded {
    /// Fills in `${NAME}`, `${env:NAME}` and `${NAME:-default}`.
    pub fn of(text: &str) -> Self {
        let mut parts = text.split("${");
        let mut expanded = Self { text: parts.next().unwrap_or_default().into(), ..Self::default() };
        for part in parts {
            match reference(part) {
                Some((name, default, rest)) => expanded.push(name, default, rest),
                None => expanded.text.extend(["${", part]),
            }
        }
        expanded
    }

    fn push(&mut self, name: &str, default: Option<&str>, rest: &str) {
        let value = std::env::var(name).ok().filter(|value| !value.is_empty() || default.is_none());
        if value.is_none() && default.is_none() {
            self.unset.get_or_insert_with(|| name.into());
        }
        self.text.extend([value.as_deref().or(default).unwrap_or_default(), rest]);
        self.used.extend(value.map(|value| (name.into(), value)));
    }

    /// The text, or an error that names a variable that is not set.
    pub fn whole(&self) -> Result<&str, String> {
        self.unset.as_ref().map_or(Ok(&self.text), |name| Err(format!("the variable {name} is not set")))
    }

    /// The values of the variables whose names look like those of secrets.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        self.used.iter().filter(|(name, _)| is_secret_name(name)).map(|(_, value)| value.as_str())
    }
}

/// The name, the default and the remaining text of what follows a `${`.
fn reference(part: &str) -> Option<(&str, Option<&str>, &str)> {
    let (inner, rest) = part.split_once('}')?;
    let inner = inner.strip_prefix("env:").unwrap_or(inner);
    let (name, default) =
        inner.split_once(":-").map_or((inner, None), |(name, default)| (name, Some(default)));
    is_variable_name(name).then_some((name, default, rest))
}

pub(crate) fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
