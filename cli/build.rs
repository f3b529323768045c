//! Packs a release build's relocations. Unpacked they are 2.6 MB, which Bogie and each sandbox read as they start.

use std::env::var;
use std::process::Command;

/// The first glibc that can load packed relocations.
const SINCE: (u32, u32) = (2, 36);

fn glibc() -> Option<(u32, u32)> {
    let output = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?;
    let version = str::from_utf8(&output.stdout).ok()?.trim().strip_prefix("glibc ")?;
    let mut parts = version.split('.').map(|part| part.parse().ok());
    Some((parts.next()??, parts.next()??))
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // A static build has Rust's own musl in it, which loads them.
    let is_static = var("CARGO_CFG_TARGET_ENV").as_deref() == Ok("musl");
    let can_load = || is_static || (var("HOST") == var("TARGET") && glibc() >= Some(SINCE));
    if var("PROFILE").as_deref() == Ok("release") && can_load() {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}
