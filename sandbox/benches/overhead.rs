//! What confinement costs, for an agent's start and for each command, with bubblewrap beside it.
//!
//!     cargo bench -p bogie-sandbox

use std::error::Error;
use std::process::Stdio;
use std::time::{Duration, Instant};

use bogie_sandbox::{Policy, Sandbox};
use tokio::process::Command;

type Outcome<T> = Result<T, Box<dyn Error>>;

const STARTS: usize = 200;
const COMMANDS: usize = 1000;
const TRUE: &str = "/bin/true";

fn main() -> Outcome<()> {
    bogie_sandbox::init();
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(measure())
}

async fn measure() -> Outcome<()> {
    let root = tempfile::tempdir()?;
    let workspace = root.path().join("work");
    let work = workspace.to_str().ok_or("the temporary folder's name is not UTF-8")?;
    run(&["git", "init", "-q", work]).await?;

    println!("{:<32}{:>12}{:>12}", "", "median ms", "p95 ms");
    for enforce in [false, true] {
        let mut policy = Policy::new(workspace.clone(), root.path().into());
        policy.enforce = enforce;
        let mut starts = Vec::new();
        for number in 0..STARTS {
            policy.scratch = root.path().join(format!("scratch-{enforce}-{number}"));
            let began = Instant::now();
            let sandbox = Sandbox::start(&policy).await?;
            starts.push(began.elapsed());
            sandbox.close().await;
        }
        let sandbox = Sandbox::start(&policy).await?;
        report(&format!("start, {}", sandbox.mode()), starts);
        let command = async || succeeded(sandbox.spawn(&[TRUE], [None; 3]).await?.wait().await? == 0);
        report(&format!("command, {}", sandbox.mode()), sample(command).await?);
        sandbox.close().await;
    }

    report("command, no sandbox", sample(async || run(&[TRUE]).await).await?);
    let options = "bwrap --unshare-all --die-with-parent --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp";
    let bubblewrap: Vec<_> = options.split(' ').chain(["--bind", work, work, TRUE]).collect();
    match sample(async || run(&bubblewrap).await).await {
        Ok(times) => report("command, bubblewrap", times),
        Err(error) => println!("bubblewrap did not run: {error}"),
    }
    Ok(())
}

async fn run(argv: &[&str]) -> Outcome<()> {
    let mut command = Command::new(argv[0]);
    command.args(&argv[1..]).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    succeeded(command.status().await?.success())
}

fn succeeded(success: bool) -> Outcome<()> {
    if success { Ok(()) } else { Err("the command failed".into()) }
}

async fn sample(action: impl AsyncFn() -> Outcome<()>) -> Outcome<Vec<Duration>> {
    let mut times = Vec::new();
    for _ in 0..COMMANDS {
        let began = Instant::now();
        action().await?;
        times.push(began.elapsed());
    }
    Ok(times)
}

fn report(name: &str, mut times: Vec<Duration>) {
    times.sort();
    let percentile = |percent: usize| times[times.len() * percent / 100].as_secs_f64() * 1000.0;
    println!("{name:<32}{:>12.2}{:>12.2}", percentile(50), percentile(95));
}
