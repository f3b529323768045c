//! `bogie verify`: what the checks prove about anyone's change.

use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bogie_harness::{Error, Home, Subject};
use bogie_rail::{Finding, Progress, Status};
use clap::Args;

use crate::options::{SetOptions, WorkspaceOptions, parse_duration};
use crate::render::terminal::{self, FAINT};
use crate::render::verification;

const MOST_PATCH_BYTES: u64 = 256 << 20;

pub const EXAMPLES: &str = "\
Examples:
  bogie verify --check 'make test'
  bogie verify --check 'make test' --base main --markdown
  git diff --binary main | bogie verify --check 'make test' --base main --patch - --json

Exit codes: 0 proven, 2 refused, 3 any other finding or none.";

#[derive(Args)]
pub struct VerifyArgs {
    /// A command that must exit 0; repeat it for more
    #[arg(long, value_name = "COMMAND")]
    check: Vec<String>,
    /// The commit or the branch that the change starts from [default: HEAD]
    #[arg(long, value_name = "REF")]
    base: Option<String>,
    /// Verify this patch on the base, and not the working tree; `-` reads standard input
    #[arg(long, value_name = "FILE")]
    patch: Option<PathBuf>,
    /// How long one check may take before it counts as failed [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    check_timeout: Option<Duration>,
    /// Print one JSON object
    #[arg(long, conflicts_with = "markdown")]
    json: bool,
    /// Print Markdown for a pull request
    #[arg(long)]
    markdown: bool,
    #[command(flatten)]
    workspace: WorkspaceOptions,
    #[command(flatten)]
    set: SetOptions,
}

struct ProgressLines;

impl Progress for ProgressLines {
    fn show(&self, text: &str) {
        terminal::eprint(format_args!("{FAINT}{text}{FAINT:#}\n"));
    }
}

pub async fn execute(home: &Home, args: VerifyArgs) -> Result<u8, Error> {
    let mut launch = args.workspace.into_launch();
    launch.settings.check = args.check;
    launch.settings.check_timeout = args.check_timeout;
    let subject = Subject { base: args.base, patch: args.patch.map(read_patch).transpose()? };
    let (launch, interrupt) = (args.set.apply_to(launch)?, crate::signals::shutdown_signal()?);
    let Some(found) =
        bogie_harness::verify(home, launch, subject, Arc::new(ProgressLines), interrupt).await?
    else {
        return Ok(Status::Cancelled.exit_code());
    };
    found.warnings.iter().for_each(|warning| terminal::warn(warning));
    match (args.json, args.markdown) {
        (true, _) => terminal::print_json(&found)?,
        (_, true) => terminal::print_data(verification::markdown(&found).as_bytes())?,
        _ => terminal::print(verification::text(&found))?,
    }
    Ok(if found.finding == Some(Finding::Proven) { Status::Complete } else { Status::Blocked }.exit_code())
}

fn read_patch(path: PathBuf) -> Result<Vec<u8>, Error> {
    let read = || {
        let source: Box<dyn Read> = match path.as_os_str() == "-" {
            true => Box::new(std::io::stdin()),
            false => Box::new(std::fs::File::open(&path)?),
        };
        let mut bytes = Vec::new();
        source.take(MOST_PATCH_BYTES + 1).read_to_end(&mut bytes)?;
        match bytes.len() as u64 {
            _ if bytes.trim_ascii().is_empty() => Err(std::io::Error::other("the patch is empty")),
            ..=MOST_PATCH_BYTES => as_git_wrote_it(&bytes),
            _ => Err(std::io::Error::other(format!("it is larger than {} MiB", MOST_PATCH_BYTES >> 20))),
        }
    };
    read().map_err(|error| Error::BadFile { path: path.clone(), source: error.into() })
}

/// Takes back what an editor does to a patch when it saves it. Git's own first line never ends in CRLF.
fn as_git_wrote_it(patch: &[u8]) -> std::io::Result<Vec<u8>> {
    if patch.starts_with(b"\xff\xfe") || patch.starts_with(b"\xfe\xff") {
        return Err(std::io::Error::other("it is UTF-16; save it as UTF-8"));
    }
    let patch = patch.strip_prefix(b"\xef\xbb\xbf").unwrap_or(patch);
    let lines = || patch.strip_suffix(b"\n").unwrap_or(patch).split(|byte| *byte == b'\n');
    let has_crlf = lines().next().is_some_and(|first| first.ends_with(b"\r"));
    let lines = lines().map(|line| line.strip_suffix(b"\r").filter(|_| has_crlf).unwrap_or(line));
    Ok(lines.flat_map(|line| [line, b"\n"]).flatten().copied().collect())
}
