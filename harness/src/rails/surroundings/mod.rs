//! Puts in the system prompt what a model would otherwise spend its first turns on: the date, the platform, git's
//! state, the top of the tree, and the tools that are installed.

use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use bogie_rail::{
    Command, CommandOutput, Environment, Rail, RailFactory, RailInfo, RailResult, Timeout, async_trait, clip,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const NAME: &str = "surroundings";
/// Languages, package managers and test runners.
const PROGRAMS: [&str; 33] = [
    "python", "python3", "pip", "uv", "poetry", "conda", "pytest", "tox", "nox", "node", "npm", "pnpm",
    "yarn", "bun", "jest", "vitest", "mocha", "cargo", "go", "java", "mvn", "gradle", "ruby", "bundle",
    "rspec", "php", "composer", "dotnet", "gcc", "make", "cmake", "just", "rg",
];
/// Files at the top that make a project one in Python, whose model will want pytest.
const PYTHON_FILES: [&str; 4] = ["pyproject.toml", "setup.py", "setup.cfg", "requirements.txt"];
const GIT_STATUS: &str = "--no-optional-locks -c core.fsmonitor=false -c core.quotePath=false -c color.status=false \
                          status --short --branch --no-ahead-behind --no-renames --ignore-submodules=dirty .";
const NAME_BYTES: usize = 100;

#[derive(Serialize, Deserialize, JsonSchema)]
struct Options {
    /// The most bytes of each list: that of the top of the tree, and that of the uncommitted changes.
    #[schemars(range(max = 16_384))]
    list_bytes: usize,
    /// How long git may take to list the changes. After that, they are left out.
    timeout: Timeout,
}

impl Default for Options {
    fn default() -> Self {
        Self { list_bytes: 500, timeout: Timeout::seconds(2) }
    }
}

pub(super) fn factory() -> Arc<dyn RailFactory> {
    RailInfo::new(
        NAME,
        "Tells the model the date, git's state, the top of the tree and the tools that are installed.",
    )
    .usual()
    .factory(|options, context| Ok(Surroundings { options, environment: context.environment.clone() }))
}

struct Surroundings {
    options: Options,
    environment: Arc<dyn Environment>,
}

#[async_trait]
impl Rail for Surroundings {
    fn name(&self) -> &str {
        NAME
    }

    /// The facts are gathered in the sandbox, so they are what the model's own commands would find.
    async fn prompt(&self) -> RailResult<Option<String>> {
        let look = Command::new("/bin/sh", ["-c", include_str!("look.sh"), "sh"].into_iter().chain(PROGRAMS));
        let (status, facts) =
            tokio::join!(self.run(Command::new("git", GIT_STATUS.split(' '))), self.run(look));
        let facts = facts.text;
        let of_kind = |kind: &'static str| facts.lines().filter_map(move |line| line.strip_prefix(kind));

        let today = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let (system, machine) = (std::env::consts::OS, std::env::consts::ARCH);
        let mut lines = vec![format!("When you started ({:.10}, on {system} {machine}):", today)];
        if status.code == Some(0) {
            lines.extend(self.git_line(&status.text));
        }
        lines.extend(of_kind("unfinished ").next().map(|action| format!("- A {action} is in progress")));
        // The sandbox shows a `.bogie` even where there is none, so that no command can make one.
        let mut entries =
            Vec::from_iter(of_kind("entry ").filter(|entry| ![".git/", ".bogie/"].contains(entry)));
        let is_python = entries.iter().any(|entry| PYTHON_FILES.contains(entry));
        // Folders say most about a project, and hidden files least.
        entries.sort_by_key(|entry| (entry.starts_with('.'), !entry.ends_with('/')));
        lines.extend((!facts.is_empty()).then(|| format!("- The workspace holds: {}", self.list(&entries))));
        lines.extend(programs_line(&Vec::from_iter(of_kind("program ")), is_python));
        lines.extend(
            of_kind("scratch ").next().map(|folder| format!("- Put scratch files in {folder} ($TMPDIR)")),
        );
        Ok(Some(lines.join("\n")))
    }
}

impl Surroundings {
    async fn run(&self, command: Command) -> CommandOutput {
        let mut command = command.timeout(self.options.timeout.0).output_bytes(1 << 20);
        command.is_service = true;
        self.environment.run(command).await.unwrap_or_default()
    }

    /// The branch and the changes, from the output of `git status --short --branch`.
    fn git_line(&self, status: &str) -> Option<String> {
        // Git's warnings come mixed in.
        let mut lines = status.lines().filter(|line| line.get(2..3) == Some(" "));
        let head = lines.next()?.strip_prefix("## ")?.split("...").next()?;
        let changes = Vec::from_iter(lines.map(str::trim));
        Some(format!("- Git: {}. Uncommitted: {}", clip(head, NAME_BYTES), self.list(&changes)))
    }

    /// As many of `items` as fit, and a count of the rest.
    fn list(&self, items: &[&str]) -> String {
        let mut bytes = 0;
        let plain = items.iter().map(|item| clip(item, NAME_BYTES).replace(char::is_control, "?"));
        let mut shown = Vec::from_iter(plain.take_while(|item| {
            bytes += item.len() + 2;
            bytes <= self.options.list_bytes
        }));
        if shown.len() < items.len() {
            shown.push(format!("{} more", items.len() - shown.len()));
        }
        if shown.is_empty() { "nothing".into() } else { shown.join(", ") }
    }
}

/// The programs at `paths`, as the model should type them.
fn programs_line(paths: &[&str], is_python: bool) -> Option<String> {
    let name = |path: &str| Path::new(path).file_name().unwrap_or_default().to_string_lossy().into_owned();
    // A version manager's shim is there if any of its versions has the program, which the one in use may not.
    let (shims, certain): (Vec<&str>, Vec<&str>) = paths
        .iter()
        .partition(|path| path.contains("/shims/") && ["pytest", "tox", "nox"].contains(&&*name(path)));
    let typed = |path: &&str| if path.starts_with('/') { name(path) } else { (*path).into() };
    let mut line = format!("- Installed: {}", Vec::from_iter(certain.iter().map(typed)).join(", "));
    if !shims.is_empty() {
        line += &format!("; perhaps {}", Vec::from_iter(shims.iter().map(typed)).join(", "));
    }
    if is_python && paths.iter().all(|path| name(path) != "pytest") {
        line += ". There is no pytest";
    }
    (!paths.is_empty()).then_some(line)
}
