//! The file operations.

use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use crate::{Site, sh, text};

crate::trials![
    a_large_write_creates_its_folders,
    a_write_keeps_the_mode_and_follows_a_link,
    a_write_keeps_hard_links_together,
    a_single_allowed_file_is_writable,
    removing_a_link_leaves_its_target,
    a_move_keeps_the_mode_and_respects_protection,
    a_fifo_is_refused_without_blocking,
    a_loop_of_links_is_an_error,
    tools_and_commands_share_one_tmp,
];

async fn a_large_write_creates_its_folders(site: Site) {
    let sandbox = site.start().await;
    let content = "line\n".repeat(1 << 20);
    sandbox.write("a/b/c.txt".as_ref(), content.as_bytes()).await.unwrap();
    assert!(text(sandbox.open("a/b/c.txt".as_ref()).await.unwrap()) == content);
    sandbox.write("a/b/c.txt".as_ref(), b"").await.unwrap();
    assert_eq!(sh(&sandbox, "ls -A a/b; cat a/b/c.txt").await.1, "c.txt\n");
}

async fn a_write_keeps_the_mode_and_follows_a_link(site: Site) {
    let script = site.file("work/run.sh", "old");
    fs::set_permissions(&script, Permissions::from_mode(0o751)).unwrap();
    symlink("run.sh", site.root.join("work/link")).unwrap();
    site.start().await.write("link".as_ref(), b"new").await.unwrap();
    assert_eq!(fs::read(&script).unwrap(), b"new");
    assert_eq!(script.metadata().unwrap().mode() & 0o777, 0o751);
}

async fn a_write_keeps_hard_links_together(site: Site) {
    let twin = site.root.join("work/twin");
    fs::hard_link(site.file("work/file", "longer"), &twin).unwrap();
    site.start().await.write("file".as_ref(), b"new").await.unwrap();
    assert_eq!(fs::read(twin).unwrap(), b"new");
}

async fn a_single_allowed_file_is_writable(mut site: Site) {
    let plan = site.file("work/plan.md", "old");
    site.policy.write = false;
    site.policy.allow_write.push("plan.md".into());
    let sandbox = site.start().await;
    sandbox.write(&plan, b"new").await.unwrap();
    assert_eq!(fs::read(plan).unwrap(), b"new");
    let refusal = sandbox.write("other.md".as_ref(), b"new").await.unwrap_err().to_string();
    assert!(sandbox.explain(&refusal).unwrap().contains("--role"), "{refusal}");
}

async fn removing_a_link_leaves_its_target(site: Site) {
    let (target, link) = (site.file("outside", "kept"), site.root.join("work/link"));
    symlink(&target, &link).unwrap();
    site.start().await.remove(&link).await.unwrap();
    assert!(target.exists() && !link.exists());
}

async fn a_move_keeps_the_mode_and_respects_protection(mut site: Site) {
    fs::set_permissions(site.file("work/src/run.sh", "text"), Permissions::from_mode(0o751)).unwrap();
    let (kept, outside) = (site.file("work/src/tests/kept", ""), site.file("outside", ""));
    site.policy.protect.push("src/tests".into());
    let sandbox = site.start().await;
    let rename = async |from: &str, to: &str| sandbox.rename(from.as_ref(), to.as_ref()).await;
    rename("src/run.sh", "a/run.sh").await.unwrap();
    rename("a/run.sh", "b").await.unwrap();
    for (from, to) in [("src/tests/kept", "c"), ("b", "src/tests/c"), ("../outside", "c"), ("src", "c")] {
        assert!(rename(from, to).await.is_err(), "{from} {to}");
    }
    assert!(kept.exists() && outside.exists());
    assert_eq!(
        sh(&sandbox, "stat -c %a b; cat b; ls . src").await.1,
        "751\ntext.:\na\nb\nsrc\n\nsrc:\ntests\n"
    );
}

async fn a_fifo_is_refused_without_blocking(site: Site) {
    let sandbox = site.start().await;
    sh(&sandbox, "mkfifo pipe").await;
    assert_eq!(sandbox.open("pipe".as_ref()).await.unwrap_err().to_string(), "not a regular file");
    assert!(sandbox.write("pipe".as_ref(), b"x").await.is_err());
    assert_eq!(sandbox.open("absent".as_ref()).await.unwrap_err().kind(), ErrorKind::NotFound);
}

async fn a_loop_of_links_is_an_error(site: Site) {
    symlink("loop", site.root.join("work/loop")).unwrap();
    let error = site.start().await.write("loop".as_ref(), b"x").await.unwrap_err();
    assert_eq!(error.raw_os_error(), Some(libc::ELOOP));
}

async fn tools_and_commands_share_one_tmp(site: Site) {
    let path = site.root.with_extension("note");
    let path = std::path::Path::new("/tmp").join(path.file_name().unwrap());
    let sandbox = site.start().await;
    sandbox.write(&path, b"shared").await.unwrap();
    assert_eq!(sh(&sandbox, &format!("cat {}", path.display())).await.1, "shared");
    assert!(!path.exists());
}
