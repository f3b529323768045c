//! Tries the user's checks before anything is spent.

use std::io;
use std::time::Duration;

use bogie_rail::{Command, CommandOutput, Environment, RailResult, clip};

use crate::shell_syntax;

/// How long a check is tried before the run. One that is still running by then has started well.
const TRIAL: Duration = Duration::from_secs(5);

async fn bash(
    environment: &dyn Environment,
    arguments: &[&str],
    limit: Duration,
) -> io::Result<(String, Option<i32>)> {
    let command = Command::new("bash", arguments.iter().copied()).timeout(limit);
    let CommandOutput { text, code } = environment.run(command).await?;
    Ok((text, code))
}

/// Refuses a check that no change to the code would get going. It is run only if one of its programs cannot be
/// found beforehand, since it may change folder or extend the `PATH` first.
pub(super) async fn expect_to_start(environment: &dyn Environment, command: &str) -> RailResult<()> {
    const LOOK_UP: &str = r#"for program; do command -v -- "$program" || exit; done"#;
    let obstacle = async {
        if let (complaint, Some(1..)) = bash(environment, &["-n", "-c", "--", command], TRIAL).await? {
            return Ok(Some(complaint));
        }
        if command.lines().all(|line| line.trim().is_empty() || line.trim().starts_with('#')) {
            return Ok(Some("it is only a comment, and would always pass".into()));
        }
        let mut programs = shell_syntax::programs(command);
        let words = shlex::split(command).unwrap_or_default();
        let scripts = words
            .array_windows()
            .filter(|[shell, script]| matches!(&**shell, "sh" | "bash") && !script.starts_with('-'));
        let absent: Vec<_> = scripts
            .map(|[_, script]| script.clone())
            .filter(|script| !environment.outside_path(&environment.workspace().join(script)).exists())
            .collect();
        programs.extend(absent.clone());
        let look_up: Vec<_> =
            ["-c", LOOK_UP, "bash"].into_iter().chain(programs.iter().map(String::as_str)).collect();
        if bash(environment, &look_up, TRIAL).await?.1 == Some(0) {
            return Ok(None);
        }
        let (output, code) = bash(environment, &["-c", "--", command], TRIAL).await?;
        // In a pipe or a list, a program that is missing does not decide the exit code.
        let missing =
            programs.iter().any(|program| output.contains(&format!(": {program}: command not found")));
        let missing =
            missing || absent.iter().any(|script| output.contains(&format!("{script}: No such file")));
        let hint = "If it has to be installed first, give the command for that to --setup. If the agent is to make this \
                    program, write the check as `test -x PROGRAM && PROGRAM`.";
        io::Result::Ok(
            (missing || matches!(code, Some(126 | 127))).then(|| format!("{}\n{hint}", output.trim_end())),
        )
    };
    match obstacle.await.unwrap_or_else(|error| Some(error.to_string())) {
        Some(cause) => {
            Err(format!("the check `{}` cannot start: {}", clip(command, 200), clip(cause.trim(), 1000))
                .into())
        }
        None => Ok(()),
    }
}
