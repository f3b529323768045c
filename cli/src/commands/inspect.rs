//! `bogie rails`, `sandbox`, `trust` and `doctor`: the commands that examine the set-up and start no run.

use std::io::Write;
use std::path::PathBuf;

use bogie_harness::{Error, Grant, Home, ImportNote, ImportStatus, SandboxOutput};
use clap::Args;

use crate::options::{ModelOptions, RailOptions, SetOptions, WorkspaceOptions};
use crate::render::terminal::{self, BAD, FAINT, GOOD, STRONG, WARNING, sanitize};

#[derive(Args)]
pub struct RailsArgs {
    /// The model, which decides the editing tools
    #[arg(long, value_name = "PROVIDER/NAME")]
    model: Option<String>,
    /// Print every option of the rails and tools with its default, as TOML
    #[arg(long, conflicts_with_all = ["json", "set"])]
    options: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    workspace: WorkspaceOptions,
    #[command(flatten)]
    rails: RailOptions,
    #[command(flatten)]
    set: SetOptions,
}

pub async fn rails(home: &Home, args: RailsArgs) -> Result<(), Error> {
    let RailsArgs { model, options, json, workspace, rails, set } = args;
    if options {
        return terminal::print_data(bogie_harness::default_options()?.as_bytes());
    }
    let mut launch = rails.apply_to(workspace.into_launch());
    launch.settings.model = model;
    let agent = bogie_harness::describe(home, set.apply_to(launch)?).await?;
    for warning in &agent.warnings {
        terminal::warn(warning);
    }
    if json {
        return terminal::print_json(&agent);
    }
    let mut text =
        format!("{STRONG}{}{STRONG:#}  {}\n\n", sanitize(&agent.role), sanitize(&agent.description));
    text += &format!("{STRONG}{:<14}{:>6}  TOOLS{STRONG:#}\n", "RAIL", "TOKENS");
    for rail in &agent.rails {
        let tools =
            rail.tools.iter().cloned().chain(rail.on_demand.iter().map(|tool| format!("{tool} (on demand)")));
        text += format!("{:<14}{:>6}  {}", rail.name, rail.tokens, tools.collect::<Vec<_>>().join(", "))
            .trim_end();
        text += "\n";
    }
    let total: usize = agent.rails.iter().map(|rail| rail.tokens).sum();
    text += &format!(
        "{:<14}{total:>6}  {FAINT}in each request, by the o200k_base encoding{FAINT:#}\n\n",
        "total"
    );
    let paths = |paths: &[PathBuf]| paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>();
    let mut rows = vec![("sandbox", vec![agent.sandbox.clone()])];
    if agent.sandbox != "off" {
        let writable = [paths(&agent.writable), vec!["its temporary folder".into()]].concat();
        rows.extend([("writes to", writable), ("protected", agent.protected), ("hosts", agent.hosts)]);
    }
    rows.push(("policy", paths(&agent.policies)));
    for (label, values) in rows {
        text += &format!(
            "{label:<11}{}\n",
            if values.is_empty() { "none".into() } else { sanitize(&values.join(", ")) }
        );
    }
    terminal::print(text)
}

#[derive(Args)]
pub struct SandboxArgs {
    #[command(flatten)]
    workspace: WorkspaceOptions,
    #[command(flatten)]
    set: SetOptions,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

pub async fn sandbox(home: &Home, SandboxArgs { workspace, set, command }: SandboxArgs) -> Result<u8, Error> {
    let argv: Vec<_> = command.iter().map(String::as_str).collect();
    let on_output = |output: SandboxOutput<'_>| match output {
        SandboxOutput::Stderr(bytes) => drop(std::io::stderr().write_all(bytes)),
        SandboxOutput::Warning(text) => terminal::warn(text),
        _ => {}
    };
    let code = bogie_harness::confine(
        home,
        set.apply_to(workspace.into_launch())?,
        &argv,
        on_output,
        crate::signals::shutdown_signal()?,
    )
    .await?;
    Ok(code.try_into().unwrap_or(1))
}

#[derive(Args)]
pub struct TrustArgs {
    /// The repository [default: the current folder]
    #[arg(short = 'C', value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Withdraw the trust, and the access that you granted in chats
    #[arg(long)]
    revoke: bool,
}

pub fn trust(home: &Home, TrustArgs { workspace, revoke }: TrustArgs) -> Result<(), Error> {
    let workspace = workspace.as_deref().unwrap_or(".".as_ref());
    let grants = if revoke { Grant::revoke_all(home, workspace)? } else { Vec::new() };
    for grant in &grants {
        terminal::print(format_args!(
            "{STRONG}agents may no longer {}{STRONG:#}\n",
            sanitize(&grant.to_string())
        ))?;
    }
    // A repository may have grants, and nothing to trust.
    let files = bogie_harness::trust(home, workspace, !revoke)
        .or_else(|error| if grants.is_empty() { Err(error) } else { Ok(Vec::new()) });
    for (file, text) in files? {
        let (verdict, shown) = if revoke { ("no longer trusted", "") } else { ("trusted", text.as_str()) };
        let lines: String = sanitize(shown).lines().map(|line| format!("    {line}\n")).collect();
        terminal::print(format_args!(
            "{STRONG}{verdict}: {}{STRONG:#}\n{lines}",
            sanitize(&file.to_string_lossy())
        ))?;
    }
    if !revoke {
        terminal::eprint("The trust ends when any of these changes, or with `bogie trust --revoke`.\n");
    }
    Ok(())
}

#[derive(Args)]
pub struct DoctorArgs {
    /// Print a JSON array
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelOptions,
    #[command(flatten)]
    workspace: WorkspaceOptions,
    #[command(flatten)]
    rails: RailOptions,
    #[command(flatten)]
    set: SetOptions,
}

fn import_line(note: &ImportNote) -> String {
    let (style, word) = match note.status {
        ImportStatus::Taken => (FAINT, "took"),
        ImportStatus::Left => (FAINT, "left"),
        ImportStatus::Problem => (WARNING, "LEFT"),
    };
    let here = std::env::current_dir().unwrap_or_default();
    let path = terminal::folder(note.path.strip_prefix(here).unwrap_or(&note.path));
    format!("     {style}{word}{style:#} {path}: {}\n", terminal::one_line(&note.detail, 600))
}

pub async fn doctor(
    home: &Home,
    DoctorArgs { json, model, workspace, rails, set }: DoctorArgs,
) -> Result<u8, Error> {
    let launch = set.apply_to(model.apply_to(rails.apply_to(workspace.into_launch())))?;
    let mut findings = Vec::new();
    let mut printed = Ok(());
    bogie_harness::doctor(home, launch, |finding| {
        let (style, mark) = if finding.ok { (GOOD, "ok") } else { (BAD, "FAIL") };
        if !json {
            printed = terminal::print(format_args!(
                "{style}{mark:<5}{style:#}{:<15}{}\n{}",
                finding.check,
                sanitize(&finding.detail),
                String::from_iter(finding.files.iter().map(import_line))
            ));
        }
        findings.push(finding);
    })
    .await?;
    printed?;
    if json {
        terminal::print_json(&findings)?;
    }
    Ok(u8::from(findings.iter().any(|finding| !finding.ok)))
}
