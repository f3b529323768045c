//! `bogie demo`: a run with real tools in a real repository. Only its model is scripted.

use std::path::Path;

use bogie_harness::{Error, Home, Launch, Run};
use clap::Args;

use super::foreground::{exit_code, run_in_foreground, with_progress};
use crate::options::{OnOff, OutputFormat};
use crate::render::terminal::{self, STRONG};

const FILES: [(&str, &str); 2] = [("slug.sh", include_str!("slug.sh")), ("test.sh", include_str!("test.sh"))];

#[derive(Args)]
pub struct DemoArgs {
    /// `off` runs it unconfined
    #[arg(long, ignore_case = true)]
    sandbox: Option<OnOff>,
    #[command(flatten)]
    format: OutputFormat,
}

pub async fn execute(home: &Home, DemoArgs { sandbox, format }: DemoArgs) -> Result<u8, Error> {
    let failed = |error: Box<dyn std::error::Error>| {
        Error::Failed(format!("cannot make the demo's repository: {error}"))
    };
    // The folder is kept afterwards, so that `bogie diff` and `bogie undo` can be tried on it.
    let folder = tempfile::Builder::new()
        .prefix("bogie-demo-")
        .tempdir()
        .map_err(|error| failed(error.into()))?
        .keep();
    let repository = folder.join("repository");
    let replies = folder.join("replies.jsonl");
    create_repository(&repository, &replies).map_err(failed)?;
    terminal::eprint(format_args!(
        "{STRONG}The model in this demo is scripted:{STRONG:#} it plays back four fixed replies, and nothing is sent \
         anywhere.\nThe repository, tools, sandbox, check and journal are real.\n\n"
    ));
    let mut launch = Launch::default();
    launch.workspace = Some(repository);
    launch.settings.model = Some(format!("script/{}", replies.display()));
    launch.settings.role = Some("coder".into());
    launch.settings.sandbox.enabled = sandbox.map(|switch| switch == OnOff::On);
    launch.settings.without = vec![bogie_harness::built_in_rail(bogie_rail::Capability::Lessons)];
    launch.settings.import = bogie_harness::ImportSettings::none();
    launch.settings.check = vec!["sh test.sh".into()];
    launch.settings.sandbox.protect = vec!["test.sh".into()];
    run_in_foreground(Run::start(home, None, "Fix the failing test.", with_progress(launch, format)), format)
        .await
        .map(exit_code)
}

fn create_repository(folder: &Path, replies: &Path) -> Result<(), Box<dyn std::error::Error>> {
    std::fs::write(replies, include_str!("replies.jsonl"))?;
    let repository = git2::Repository::init(folder)?;
    let mut index = repository.index()?;
    for (name, text) in FILES {
        std::fs::write(folder.join(name), text)?;
        index.add_path(name.as_ref())?;
    }
    index.write()?;
    let tree = repository.find_tree(index.write_tree()?)?;
    let author = git2::Signature::now("Bogie", "demo@bogie.invalid")?;
    repository.commit(Some("HEAD"), &author, &author, "Add slug", &tree, &[])?;
    Ok(())
}
