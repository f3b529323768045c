//! Reads the process table.

use std::collections::HashMap;
use std::fs;

use nix::unistd::{SysconfVar, getpid, sysconf};

use crate::inside::Process;

/// Every process below this one.
pub(crate) fn descendants() -> Vec<Process> {
    let page = sysconf(SysconfVar::PAGE_SIZE).ok().flatten().map_or(4096, |size| size as u64);
    let mut children: HashMap<i32, Vec<Process>> = HashMap::new();
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    for pid in entries.filter_map(|entry| entry.file_name().to_str()?.parse::<i32>().ok()) {
        let Ok(stat) = fs::read(format!("/proc/{pid}/stat")) else { continue };
        if let Some((parent, process)) = parse(pid, &String::from_utf8_lossy(&stat), page) {
            children.entry(parent).or_default().push(process);
        }
    }
    let mut found = children.remove(&getpid().as_raw()).unwrap_or_default();
    let mut next = 0;
    while let Some(process) = found.get(next) {
        found.extend(children.remove(&process.pid).unwrap_or_default());
        next += 1;
    }
    found
}

/// Resident memory, with each shared page divided among its users.
pub(crate) fn proportional_bytes(process: &Process) -> u64 {
    let read = || {
        let text = fs::read_to_string(format!("/proc/{}/smaps_rollup", process.pid)).ok()?;
        text.lines()
            .find_map(|line| line.strip_prefix("Pss:"))?
            .split_whitespace()
            .next()?
            .parse::<u64>()
            .ok()
    };
    read().map_or(process.resident_bytes, |kilobytes| kilobytes << 10)
}

/// Parses `/proc/PID/stat` into the parent's id and the process. A process chooses its own name, which may
/// contain brackets.
fn parse(pid: i32, stat: &str, page: u64) -> Option<(i32, Process)> {
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
    let fields: Vec<_> = rest.split_whitespace().collect();
    // Numbered as in proc_pid_stat(5).
    let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
    let group = field(5)?.try_into().ok()?;
    let process =
        Process { pid, group, name: name.into(), threads: field(20)?, resident_bytes: field(24)? * page };
    Some((field(4)?.try_into().ok()?, process))
}
