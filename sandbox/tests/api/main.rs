//! The library's interface. What a policy forbids is tested through the `bogie` binary.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod commands;
mod downloads;
mod files;
mod policies;

use std::fs;
use std::io::{Read, Seek};
use std::os::fd::AsFd;
use std::path::PathBuf;

use bogie_sandbox::{Policy, Sandbox};
use libtest_mimic::{Arguments, Trial};
use tempfile::TempDir;

/// Makes a trial of each `async fn(Site)`.
macro_rules! trials {
    ($($test:ident),* $(,)?) => {
        pub fn trials() -> Vec<libtest_mimic::Trial> {
            vec![$(crate::trial(stringify!($test), $test)),*]
        }
    };
}
use trials;

fn main() {
    bogie_sandbox::init();
    if std::env::args().nth(1).as_deref() == Some("--greet") {
        return println!("hello");
    }
    if let [_, flag, policy, script] = &Vec::from_iter(std::env::args())[..]
        && flag == downloads::RUN_FLAG
    {
        downloads::run_here(policy, script);
    }
    let trials = [commands::trials(), downloads::trials(), files::trials(), policies::trials()]
        .into_iter()
        .flatten()
        .collect();
    libtest_mimic::run(&Arguments::from_args(), trials).exit()
}

fn trial<F: Future<Output = ()> + Send + 'static>(name: &str, test: fn(Site) -> F) -> Trial {
    Trial::test(name, move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let root = TempDir::new()?;
        runtime.block_on(test(Site::new(&root)));
        // A sandbox that was dropped ends in the background, and its supervisor writes there last.
        for scratch in ["scratch", "data/scratch"] {
            Sandbox::ended_at(&root.path().join(scratch));
        }
        Ok(root.close()?)
    })
}

/// A folder with a workspace in it, and a policy for that.
struct Site {
    root: PathBuf,
    policy: Policy,
}

impl Site {
    fn new(root: &TempDir) -> Self {
        let root = root.path().canonicalize().unwrap();
        fs::create_dir(root.join("work")).unwrap();
        Self { policy: Policy::new(root.join("work"), root.join("scratch")), root }
    }

    /// Creates a file, named from the root.
    fn file(&self, path: &str, content: &str) -> PathBuf {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    async fn start(&self) -> Sandbox {
        Sandbox::start(&self.policy).await.unwrap()
    }
}

/// The exit code and output of a shell script.
async fn sh(sandbox: &Sandbox, script: &str) -> (i32, String) {
    let mut output = tempfile::tempfile().unwrap();
    let stream = Some(output.as_fd());
    let mut child = sandbox.spawn(&["sh", "-c", script], [None, stream, stream]).await.unwrap();
    let code = child.wait().await.unwrap();
    child.detach();
    output.rewind().unwrap();
    (code, text(output))
}

fn text(mut source: impl Read) -> String {
    let mut text = String::new();
    source.read_to_string(&mut text).unwrap();
    text
}
