//! The time that diagnostics add to a turn, on a copy of a Python project, with each server on `PATH`.
//!
//!     cargo bench -p bogie-cli --bench diagnostics -- /absolute/path/of/project
//!
//! A scripted model renames a function in one file after another, and puts each back on the next turn.

use std::error::Error;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

type Outcome<T> = Result<T, Box<dyn Error>>;

const FILES: usize = 20;
const SERVERS: [(&str, &str); 3] =
    [("none", "[]"), ("ty", "['ty', 'server']"), ("pyright", "['pyright-langserver', '--stdio']")];

fn main() -> Outcome<()> {
    let project = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let (project, root) = (project.ok_or("name the folder of a Python project")?, tempfile::tempdir()?);
    let work = root.path().join("work");
    output(Command::new("cp").arg("-a").arg(&project).arg(&work))?;
    let script = root.path().join("script.json");
    fs::write(&script, replies(&work)?.to_string())?;

    println!("Milliseconds from a call's end to the next request, over {} turns", 2 * FILES);
    println!("{:<10}{:>8}{:>8}{:>8}{:>8}{:>8}", "server", "first", "median", "p90", "most", "notes");
    for (name, command) in SERVERS {
        let home = root.path().join(name);
        fs::create_dir(&home)?;
        // No wait runs out, so that each figure is a whole check.
        fs::write(
            home.join("config.toml"),
            format!("diagnostics = {{ wait = '4m', servers.python.command = {command} }}"),
        )?;
        let mut bogie = Command::new(env!("CARGO_BIN_EXE_bogie"));
        bogie.env("BOGIE_HOME", &home).current_dir(&work).args(["run", "edit", "--events", "--model"]);
        let events = output(bogie.arg(format!("script/{}", script.display())))?;
        let (mut gaps, mut ended, mut notes) = (Vec::new(), None, 0);
        for line in events.lines() {
            let event: Value = serde_json::from_str(line)?;
            match (event["type"].as_str(), event["at"].as_u64()) {
                (Some("call_ended"), at) => ended = at,
                (Some("requested"), Some(at)) => {
                    gaps.extend(ended.take().map(|ended| at.saturating_sub(ended)))
                }
                (Some("note"), _) => notes += 1,
                (Some("warning"), _) => eprintln!("warning: {}", event["text"]),
                _ => {}
            }
        }
        let (first, later) = gaps.split_first_mut().ok_or("no turn was taken")?;
        later.sort_unstable();
        let [median, p90, most] = [50, 90, 100].map(|percent| later[(later.len() - 1) * percent / 100]);
        println!("{name:<10}{first:>8}{median:>8}{p90:>8}{most:>8}{notes:>8}");
    }
    Ok(())
}

/// Edits of files that are spread evenly over the project, apart from its tests.
fn replies(work: &Path) -> Outcome<Value> {
    let mut grep = Command::new("grep");
    grep.current_dir(work).args([
        "-rlE",
        "--include=*.py",
        "--exclude-dir=tests",
        "--exclude-dir=.?*",
        "^def [a-z]",
        ".",
    ]);
    let found = output(&mut grep)?;
    let mut files: Vec<_> = found.lines().collect();
    files.sort_unstable();
    let mut replies = Vec::new();
    for file in (0..FILES).map(|index| files[index * files.len() / FILES]) {
        for change in [r"0,/^def \([a-z]\)/s//def renamed_\1/", "0,/^def renamed_/s//def /"] {
            let arguments = json!({"command": format!("sed -i '{change}' '{file}'")});
            replies.push(json!({"calls": [{"name": "bash", "arguments": arguments}]}));
        }
    }
    replies.push(json!({"text": "done"}));
    Ok(replies.into())
}

fn output(command: &mut Command) -> Outcome<String> {
    let output = command.output()?;
    match output.status.success() {
        true => Ok(String::from_utf8(output.stdout)?),
        false => Err(format!("{command:?} failed: {}", String::from_utf8_lossy(&output.stderr)).into()),
    }
}
