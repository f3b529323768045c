//! What is piped into a command that also has its task as an argument, as in `make 2>&1 | bogie run "explain this"`.

use std::io::IsTerminal;
use std::os::fd::AsFd;

use bogie_harness::Error;
use nix::poll::{PollFd, PollFlags, poll};

use crate::render::terminal::{self, counted};

/// How long a parent that writes the input itself has to begin, in milliseconds.
const WAIT_MS: u8 = 200;

/// `message`, followed by what was `piped` in.
pub fn join(message: String, piped: Option<String>) -> String {
    match piped {
        Some(input) => format!("{message}\n\n{input}"),
        None => message,
    }
}

/// The piped text as a part of a message, if there is any. A scheduler or a CI runner often leaves its own pipe open
/// and never writes to it, so a silent pipe is waited for only if it is another program's standard output.
pub fn read() -> Result<Option<String>, Error> {
    let stdin = std::io::stdin();
    let is_ready = || poll(&mut [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)], WAIT_MS) == Ok(1);
    // A file that is partly read belongs to a loop such as `while read task; do … done <tasks`.
    let is_in_use =
        nix::unistd::lseek(&stdin, 0, nix::unistd::Whence::SeekCur).is_ok_and(|offset| offset > 0);
    if stdin.is_terminal() || is_in_use || !(is_ready() || is_output_of_a_process()) {
        return Ok(None);
    }
    let text = terminal::read_stdin()?;
    if text.trim().is_empty() {
        return Ok(None);
    }
    terminal::eprint(format_args!(
        "The message includes {} of standard input.\n",
        counted(text.lines().count(), "line")
    ));
    Ok(Some(format!("<stdin>\n{}\n</stdin>", text.trim_end())))
}

fn is_output_of_a_process() -> bool {
    let Ok(pipe) = std::fs::read_link("/proc/self/fd/0") else { return false };
    let mut processes = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    processes.any(|process| process.path().join("fd/1").read_link().is_ok_and(|output| output == pipe))
}
