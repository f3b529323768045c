//! A workspace, a home and a scripted model, and the real binary run among them.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

use crate::server::{Reply, Request, Server, Wire, answer, http};

pub struct Scenario {
    root: TempDir,
    env: Vec<(String, String)>,
    pub model: String,
    pub server: Option<Server>,
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Scenario {
    /// A plain folder, with the Chat Completions wire.
    pub fn new() -> Self {
        let scenario = Self {
            root: TempDir::new().unwrap(),
            env: Vec::new(),
            model: "compatible/m".into(),
            server: None,
        };
        fs::create_dir(scenario.path("")).unwrap();
        scenario.file("../home/.gitconfig", "[user]\nname = Test\nemail = test@example.test\n")
    }

    pub fn on(wire: Wire) -> Self {
        Self::new().named(match wire {
            Wire::Chat => "compatible/m",
            Wire::Responses => "openai/m",
            Wire::Messages => "anthropic/m",
        })
    }

    pub fn named(self, model: &str) -> Self {
        Self { model: model.into(), ..self }
    }

    /// A path in the workspace. Bogie's own folder is `../bogie`.
    pub fn path(&self, path: &str) -> PathBuf {
        match path.strip_prefix("../") {
            Some(beside) => self.root.path().join(beside),
            None => self.root.path().join("work").join(path),
        }
    }

    pub fn put(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
    }

    pub fn file(self, path: &str, content: impl AsRef<[u8]>) -> Self {
        self.put(path, content);
        self
    }

    /// The user's own configuration.
    pub fn config(self, toml: &str) -> Self {
        self.file("../bogie/config.toml", toml)
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// A model that gives these replies, one for each request.
    pub fn model(self, replies: impl IntoIterator<Item = Reply>) -> Self {
        let mut replies = Vec::from_iter(replies).into_iter();
        self.model_by(move |_| replies.next().unwrap_or(http(400, "the script has run out")))
    }

    pub fn model_by(self, script: impl FnMut(&Request) -> Reply + Send + 'static) -> Self {
        Self { server: Some(Server::start(Box::new(script), None)), ..self }
    }

    /// A model that makes these calls and then answers.
    pub fn calls(self, replies: impl IntoIterator<Item = Reply>) -> Self {
        self.model(replies.into_iter().chain([answer("done")]))
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/v1", self.server.as_ref().unwrap().port)
    }

    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path("")).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command
            .env("HOME", self.path("../home"))
            .env("BOGIE_HOME", self.path("../bogie"))
            // The machine's own language servers must not take part.
            .env("BOGIE_SERVER_PATH", self.path("../servers"))
            .envs(self.env.clone());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// What the user does in a shell, which must succeed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        Ran::from(self.program("bash").args(["-ec", script]).spawn().unwrap()).exits(0).stdout
    }

    pub fn spawn(&self, args: &[&str]) -> Child {
        self.program(env!("CARGO_BIN_EXE_bogie")).args(args).spawn().unwrap()
    }

    #[track_caller]
    pub fn bogie(&self, args: &[&str]) -> Ran {
        self.wait(self.spawn(args))
    }

    #[track_caller]
    pub fn wait(&self, bogie: Child) -> Ran {
        let ran = Ran::from(bogie);
        // A request that a killed process left on its way must not be taken for the next process's.
        until(|| ran.code.is_some() || self.server.iter().all(Server::is_quiet));
        assert_eq!(self.server.iter().flat_map(Server::rejected).next(), None, "{}", ran.stderr);
        assert!(!ran.stderr.contains("panicked"), "{}", ran.stderr);
        ran
    }

    /// Starts the run `r` against the scripted model.
    pub fn start(&self, flags: &[&str]) -> Child {
        self.spawn(
            &[&["run", "the task", "--id", "r", "--model", &self.model, "--base-url", &self.url()], flags]
                .concat(),
        )
    }

    /// Starts the run `r` of a flow.
    pub fn start_flow(&self, flow: &str, flags: &[&str]) -> Child {
        self.spawn(
            &[&["flow", "run", flow, "--id", "r", "--model", &self.model, "--base-url", &self.url()], flags]
                .concat(),
        )
    }

    #[track_caller]
    pub fn run_flow(&self, flow: &str, flags: &[&str]) -> Ran {
        self.wait(self.start_flow(flow, flags))
    }

    /// Makes the workspace a repository with one commit.
    pub fn committed(self) -> Self {
        self.sh("git init -q -b main; git add -A; git commit -q --allow-empty -m first");
        self
    }

    #[track_caller]
    pub fn run(&self, flags: &[&str]) -> Ran {
        self.wait(self.start(flags))
    }

    /// Runs to the end, and gives the results of the calls as the model received them.
    #[track_caller]
    pub fn results(&self, flags: &[&str]) -> Vec<String> {
        self.run(flags).exits(0);
        self.last().results()
    }

    pub fn requests(&self) -> Vec<Request> {
        self.server.as_ref().unwrap().requests()
    }

    pub fn requests_for(&self, purpose: &str) -> Vec<Request> {
        self.requests().into_iter().filter(|request| request.purpose() == purpose).collect()
    }

    pub fn last(&self) -> Request {
        self.requests().pop().unwrap()
    }

    #[track_caller]
    pub fn text(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    pub fn has(&self, path: &str) -> bool {
        self.path(path).symlink_metadata().is_ok()
    }

    /// The records of one type in the journal of `r`.
    pub fn events(&self, kind: &str) -> Vec<Value> {
        let events = self.bogie(&["show", "r", "--events"]).exits(0).lines();
        events.into_iter().filter(|event| event["type"] == kind).collect()
    }

    pub fn warnings(&self) -> Vec<String> {
        self.events("warning").iter().map(|warning| warning["text"].as_str().unwrap().into()).collect()
    }

    #[track_caller]
    pub fn assert_requests_only_grow(&self) {
        for [before, after] in self.requests().array_windows() {
            let (before, after) = (before.cached_form(), after.cached_form());
            assert!(after.starts_with(&before), "\n{before}\nbecame\n{after}");
        }
    }
}

impl From<Child> for Ran {
    fn from(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn tells(self, words: &str) -> Self {
        says(&self.stderr, words);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }

    pub fn lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

#[track_caller]
pub fn says(text: &str, words: &str) {
    assert!(text.contains(words), "`{words}` is not in:\n{text}");
}

/// Waits for something that must happen. The limit only keeps a failing test from hanging.
#[track_caller]
pub fn until(mut happened: impl FnMut() -> bool) {
    let began = Instant::now();
    while !happened() {
        assert!(began.elapsed() < Duration::from_secs(120), "it never happened");
        std::thread::sleep(Duration::from_millis(2));
    }
}
