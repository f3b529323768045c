//! A real run, with real tools in a real repository, whose model alone is scripted.

use std::path::Path;

use bogie_harness::{Error, Home, Launch, Run};
use clap::Args;

use super::foreground::{attend, exit_code, observed};
use crate::options::{Format, Switch};
use crate::render::terminal::{self, STRONG};

const FILES: [(&str, &str); 2] = [("slug.sh", include_str!("slug.sh")), ("test.sh", include_str!("test.sh"))];

#[derive(Args)]
pub struct DemoArgs {
    /// `off` runs it unconfined
    #[arg(long, ignore_case = true)]
    sandbox: Option<Switch>,
    #[command(flatten)]
    format: Format,
}

pub async fn execute(home: &Home, DemoArgs { sandbox, format }: DemoArgs) -> Result<u8, Error> {
    let failed = |error: Box<dyn std::error::Error>| {
        Error::Failed(format!("cannot make the demo's repository: {error}"))
    };
    // It is kept, so that `bogie diff` and `bogie undo` can be tried on it.
    let folder = tempfile::Builder::new()
        .prefix("bogie-demo-")
        .tempdir()
        .map_err(|error| failed(error.into()))?
        .keep();
    let (repository, replies) = (folder.join("repository"), folder.join("replies.jsonl"));
    prepare(&repository, &replies).map_err(failed)?;
    terminal::tell(format_args!(
        "{STRONG}The model in this demo is scripted:{STRONG:#} it plays back four fixed replies, and nothing is sent \
         anywhere.\nThe repository, tools, sandbox, check and journal are real.\n\n"
    ));
    let mut launch = Launch::default();
    launch.workspace = Some(repository);
    launch.settings.model = Some(format!("script/{}", replies.display()));
    launch.settings.role = Some("coder".into());
    launch.settings.sandbox.enabled = sandbox.map(|switch| switch == Switch::On);
    launch.settings.without = vec!["reflections".into()];
    launch.settings.check = vec!["sh test.sh".into()];
    launch.settings.sandbox.protect = vec!["test.sh".into()];
    attend(Run::start(home, None, "Fix the failing test.", observed(launch, format)), format)
        .await
        .map(exit_code)
}

fn prepare(folder: &Path, replies: &Path) -> Result<(), Box<dyn std::error::Error>> {
    std::fs::write(replies, include_str!("replies.jsonl"))?;
    let repository = git2::Repository::init(folder)?;
    let mut index = repository.index()?;
    for (name, text) in FILES {
        std::fs::write(folder.join(name), text)?;
        index.add_path(name.as_ref())?;
    }
    index.write()?;
    let (tree, author) =
        (repository.find_tree(index.write_tree()?)?, git2::Signature::now("Bogie", "demo@bogie.invalid")?);
    repository.commit(Some("HEAD"), &author, &author, "Add slug", &tree, &[])?;
    Ok(())
}
