//! A home, a workspace and a way to run Bogie in them, as some user on some kind of system.

use std::fs;
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, lchown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use bogie_rail::{Event, Output, Record};
use nix::unistd::geteuid;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use serde_json::{Value, json};
use tempfile::TempDir;

const NOBODY: u32 = 65534;

/// Each built-in role, and whether it may write.
pub const ROLES: [(&str, bool); 6] = [
    ("coder", true),
    ("tester", true),
    ("minimal", true),
    ("explorer", false),
    ("planner", false),
    ("reviewer", false),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Namespaces,
    /// A system that refuses to create namespaces, as most containers do.
    Landlock,
    Off,
}

pub const CONFINED: &[Mode] = &[Mode::Namespaces, Mode::Landlock];
pub const EVERY_MODE: &[Mode] = &[Mode::Namespaces, Mode::Landlock, Mode::Off];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum User {
    Current,
    Nobody,
}

/// Root and an ordinary user, or just the latter if that is who runs the tests.
pub fn users() -> Vec<User> {
    if geteuid().is_root() { vec![User::Current, User::Nobody] } else { vec![User::Current] }
}

/// A fresh site for each user in each of these modes.
pub fn sites(modes: &[Mode]) -> impl Iterator<Item = Site> {
    modes.iter().flat_map(|mode| users().into_iter().map(|user| Site::new(*mode, user)))
}

#[derive(Debug)]
pub struct Site {
    root: TempDir,
    pub mode: Mode,
    pub user: User,
    /// System calls that this system does not have.
    pub missing: Vec<libc::c_long>,
    /// The version of Landlock that the kernel claims, if not its own.
    landlock_abi: Option<u8>,
    pub env: Vec<(&'static str, String)>,
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Site {
    /// Not in `/tmp`, which the sandbox treats unlike the rest of the tree.
    pub fn new(mode: Mode, user: User) -> Self {
        Self::under("/var/tmp", mode, user)
    }

    pub fn under(folder: &str, mode: Mode, user: User) -> Self {
        let missing = if mode == Mode::Landlock { vec![libc::SYS_unshare] } else { Vec::new() };
        let site = Self {
            root: TempDir::new_in(folder).unwrap(),
            mode,
            user,
            missing,
            landlock_abi: None,
            env: Vec::new(),
        };
        site.file("home/.gitconfig", "[user]\nname = Test\nemail = test@example.test\n");
        fs::create_dir(site.path("work")).unwrap();
        site
    }

    /// A site whose kernel claims an older Landlock. Ubuntu 24.04 has ABI 4.
    pub fn with_landlock_abi(mode: Mode, abi: u8) -> Self {
        let site = Self { landlock_abi: Some(abi), ..Self::new(mode, User::Current) };
        site.file("older_landlock.c", include_str!("older_landlock.c"));
        site.setup("cc -Wall -Werror -o ../older_landlock ../older_landlock.c");
        site
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(path)
    }

    pub fn file(&self, path: &str, content: &str) {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// A program that starts in the workspace as the site's user, who is given all of its files.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path("work")).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command.env("BOGIE_SERVER_PATH", self.path("no-servers"));
        command.env("HOME", self.path("home")).env("BOGIE_HOME", self.path("bogie"));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        if self.user == User::Nobody {
            give_away(self.root.path());
            command.uid(NOBODY).gid(NOBODY).env("PATH", "/usr/local/bin:/usr/bin:/bin");
        }
        command.envs(self.env.clone());
        command
    }

    /// Prepares something with a script that runs outside the sandbox.
    pub fn setup(&self, script: &str) -> String {
        finish(self.command("sh").args(["-ec", script]).spawn().unwrap()).ok()
    }

    /// Starts `bogie SUBCOMMAND ARGS…` on the site's kind of system.
    pub fn start(&self, subcommand: &str, args: &[&str]) -> Child {
        // Through its descriptor, a user can run the binary without access to the folders above it.
        let binary = fs::File::open(env!("CARGO_BIN_EXE_bogie")).unwrap();
        let mut command = self.command(&format!("/proc/self/fd/{}", binary.as_raw_fd()));
        if let Some(abi) = self.landlock_abi {
            command = self.command(self.path("older_landlock").to_str().unwrap());
            command.args([&abi.to_string(), env!("CARGO_BIN_EXE_bogie")]);
        }
        command.arg0("bogie").arg(subcommand);
        if self.mode == Mode::Off && matches!(subcommand, "run" | "sandbox") {
            command.args(["--sandbox", "off"]);
        }
        command.args(args);
        // A filter binds the thread that applies it and that thread's children.
        std::thread::scope(|scope| {
            let filtered = scope.spawn(|| {
                refuse(&self.missing);
                command.spawn().unwrap()
            });
            filtered.join().unwrap()
        })
    }

    /// Runs a script under `bogie sandbox`.
    pub fn sh(&self, flags: &[&str], script: &str) -> Ran {
        finish(self.start("sandbox", &[flags, &["--", "sh", "-ec", script]].concat()))
    }

    /// Whether a script succeeds. A sandbox that fails to start does not pass for a denial.
    #[track_caller]
    pub fn allows(&self, flags: &[&str], script: &str) -> bool {
        self.allows_each(flags, [script]) == [true]
    }

    /// The same for several scripts, one after another in one sandbox.
    #[track_caller]
    pub fn allows_each<'a>(&self, flags: &[&str], scripts: impl IntoIterator<Item = &'a str>) -> Vec<bool> {
        let judged = |script| format!("if ({script}) >&2; then echo true; else echo false; fi\n");
        let verdicts = self.sh(flags, &scripts.into_iter().map(judged).collect::<String>()).ok();
        verdicts.lines().map(|verdict| verdict.parse().unwrap()).collect()
    }

    /// Starts the run `test`, whose model makes these calls and then answers.
    pub fn start_agent(&self, flags: &[&str], calls: &[Value]) -> Child {
        self.file("model.jsonl", &format!("{}\n{}\n", json!({"calls": calls}), json!({"text": "done"})));
        self.start("run", &[flags, &["--id", "test", "--model", "script/../model.jsonl", "Go."]].concat())
    }

    /// What the model got for each of these calls, and all that the user was shown.
    #[track_caller]
    pub fn agent(&self, flags: &[&str], calls: &[Value]) -> (Vec<Output>, String) {
        let ran = finish(self.start_agent(flags, calls));
        assert_eq!(ran.code, Some(0), "{ran:?}");
        let journal = fs::read_to_string(self.path("bogie/runs/test/journal.jsonl")).unwrap();
        let output = |line| match serde_json::from_str::<Record>(line).unwrap().event {
            Event::CallEnded { output, .. } => Some(output),
            _ => None,
        };
        let outputs: Vec<_> = journal.lines().filter_map(output).collect();
        assert_eq!(outputs.len(), calls.len());
        (outputs, ran.stderr)
    }
}

impl Ran {
    /// The output of something that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }
}

pub fn bash(command: &str) -> Value {
    json!({"name": "bash", "arguments": {"command": command}})
}

/// Waits until a running Bogie's command has printed something.
pub fn await_output(bogie: &mut Child) {
    bogie.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
}

pub fn finish(child: Child) -> Ran {
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Ran { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

fn give_away(path: &Path) {
    // Even a change to the same owner renews a file's time stamp, and would pass for the user's edit.
    if path.symlink_metadata().is_ok_and(|found| found.uid() != NOBODY) {
        // A sandbox that is starting meanwhile may create and remove files of its own.
        let _ = lchown(path, Some(NOBODY), Some(NOBODY));
    }
    if !path.is_symlink() {
        fs::read_dir(path).into_iter().flatten().for_each(|entry| give_away(&entry.unwrap().path()));
    }
}

fn refuse(calls: &[libc::c_long]) {
    if calls.is_empty() {
        return;
    }
    let rules = calls.iter().map(|call| (*call, Vec::new())).collect();
    let refusal = SeccompAction::Errno(libc::EPERM.cast_unsigned());
    let filter =
        SeccompFilter::new(rules, SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into().unwrap());
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}
