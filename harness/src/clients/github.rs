//! GitHub through the user's own `git` and `gh`, which hold the credential. No sandbox ever gets it.

use std::time::Duration;

use lazy_regex::regex_captures;
use serde::Deserialize;

use crate::secrets;
use crate::unconfined::{Unconfined, output_of};

const TOKEN_VARIABLES: [&str; 4] =
    ["GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"];
const API_TIME: Duration = Duration::from_secs(120);
/// A push runs the user's `pre-push` hook, which may run tests or upload large files.
const PUSH_TIME: Duration = Duration::from_secs(30 * 60);

/// The repository on GitHub that a checkout belongs to.
#[derive(Clone)]
pub(crate) struct GitHub {
    programs: Unconfined,
}

#[derive(Deserialize)]
pub(crate) struct Issue {
    pub number: u64,
    pub title: String,
    pub body: String,
}

/// A draft pull request to open.
pub(crate) struct PullRequest<'a> {
    pub branch: &'a str,
    /// The branch to merge into, if that is not the repository's default.
    pub base: Option<&'a str>,
    pub title: &'a str,
    pub body: &'a str,
}

impl GitHub {
    pub fn new(mut programs: Unconfined) -> Self {
        // The same token may be a provider's key too.
        programs.secret_variables.retain(|name| !TOKEN_VARIABLES.contains(&&**name));
        for token in TOKEN_VARIABLES.into_iter().filter_map(|name| std::env::var(name).ok()) {
            secrets::add_key(&token);
        }
        Self { programs }
    }

    /// Values are joined to their flags with `=`, so that none can be read as a flag.
    async fn gh(&self, arguments: &[&str], input: &str) -> Result<String, String> {
        let mut command = self.programs.command("gh", &self.programs.workspace);
        command.args(arguments).env("NO_COLOR", "1").env_remove("GH_FORCE_TTY").env_remove("CLICOLOR_FORCE");
        output_of(&format!("`gh {}`", arguments[..2].join(" ")), &mut command, input, API_TIME).await
    }

    async fn list<T: serde::de::DeserializeOwned>(&self, arguments: &[&str]) -> Result<Vec<T>, String> {
        let json = self.gh(arguments, "").await?;
        serde_json::from_str(&json)
            .map_err(|error| format!("`gh {} list` printed no list: {error}", arguments[0]))
    }

    /// Fails unless `gh` is there.
    pub async fn expect_program(&self) -> Result<(), String> {
        self.gh(&["help", "pr"], "").await.map(drop)
    }

    /// The open issues with `label`, `most` at the most, oldest first.
    pub async fn issues(&self, label: &str, most: usize) -> Result<Vec<Issue>, String> {
        // `gh` reads the value as a line of CSV.
        let (label, limit) =
            (format!("--label=\"{}\"", label.replace('"', "\"\"")), format!("--limit={most}"));
        let mut issues: Vec<Issue> =
            self.list(&["issue", "list", "--state=open", &label, &limit, "--json=number,title,body"]).await?;
        issues.sort_by_key(|issue| issue.number);
        Ok(issues)
    }

    /// Pushes `branch` to the one of the same name at `remote`. It never overwrites what is there.
    pub async fn push(&self, remote: &str, branch: &str) -> Result<(), String> {
        let mut command = self.programs.command("git", &self.programs.workspace);
        command.args([
            "push",
            "--quiet",
            "--no-follow-tags",
            "--",
            remote,
            &format!("refs/heads/{branch}:refs/heads/{branch}"),
        ]);
        output_of("`git push`", &mut command, "", PUSH_TIME).await.map(drop)
    }

    /// The commit of `branch` at `remote`, if it is there. It tries a push of `commit`, and sends nothing, since the
    /// address to fetch from may be another.
    pub async fn remote_tip(
        &self,
        remote: &str,
        branch: &str,
        commit: &str,
    ) -> Result<Option<String>, String> {
        let mut command = self.programs.command("git", &self.programs.workspace);
        command.args([
            "-c",
            "core.abbrev=40",
            "push",
            "--dry-run",
            "--porcelain",
            "--no-verify",
            "--no-follow-tags",
        ]);
        // The `+` has git report a branch with other history too, and not fail on it.
        command.args(["--recurse-submodules=no", "--", remote, &format!("+{commit}:refs/heads/{branch}")]);
        let report = output_of("`git push --dry-run`", &mut command, "", API_TIME).await?;
        if report.lines().any(|line| line.starts_with("*\t")) {
            return Ok(None);
        }
        let old = regex_captures!(r"\t([0-9a-f]{40})\.\.", &report).map(|(_, old)| old);
        Ok(Some(old.unwrap_or(commit).into()))
    }

    /// Opens `request` unless its branch has an open one, and gives the address.
    pub async fn open(&self, request: &PullRequest<'_>) -> Result<String, String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Open {
            url: String,
            #[serde(default)]
            is_cross_repository: bool,
        }
        let head = format!("--head={}", request.branch);
        let open: Vec<Open> =
            self.list(&["pr", "list", "--state=open", &head, "--json=url,isCrossRepository"]).await?;
        // Anyone's fork may have a branch of the same name.
        if let Some(own) = open.into_iter().find(|open| !open.is_cross_repository) {
            return Ok(own.url);
        }
        let (title, base) =
            (format!("--title={}", request.title), request.base.map(|base| format!("--base={base}")));
        let mut arguments = vec!["pr", "create", "--draft", &head, &title, "--body-file=-"];
        arguments.extend(base.as_deref());
        Ok(self.gh(&arguments, request.body).await?.lines().last().unwrap_or_default().into())
    }
}
