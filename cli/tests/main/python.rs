//! The servers in `tests/servers` that print their port and then serve.

use std::io::{BufRead, BufReader};
use std::process::{Child, ChildStdout, Command, Stdio};

/// The Python that has the SDKs.
pub fn path() -> String {
    std::env::var("BOGIE_TEST_PYTHON")
        .unwrap_or_else(|_| panic!("set BOGIE_TEST_PYTHON; see docs/testing.md"))
}

/// It is killed when this is dropped.
pub struct Python {
    pub port: u16,
    process: Child,
    output: BufReader<ChildStdout>,
}

impl Python {
    pub fn serve(script: &str, args: &[&str]) -> Self {
        let script = format!("{}/tests/servers/{script}", env!("CARGO_MANIFEST_DIR"));
        let mut process = Command::new(path()).arg(script).args(args).stdout(Stdio::piped()).spawn().unwrap();
        let mut server = Self { port: 0, output: BufReader::new(process.stdout.take().unwrap()), process };
        server.port = server.line().trim().parse().unwrap();
        server
    }

    /// The next line that it prints.
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line
    }
}

impl Drop for Python {
    fn drop(&mut self) {
        let _already_gone = self.process.kill().and_then(|()| self.process.wait());
    }
}
