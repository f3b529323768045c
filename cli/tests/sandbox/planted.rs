//! What one sandbox leaves in the workspace must not widen the next.

use crate::site::{CONFINED, sites};

#[test]
fn a_link_in_the_place_of_a_writable_path_is_refused() {
    for site in sites(CONFINED) {
        site.setup("mkdir -p build/out ../victim");
        let flags = ["--allow-write", "build/out"];
        site.sh(&flags, "mv build old; mkdir build; ln -s ../../victim build/out").ok();
        let ran = site.sh(&flags, "touch build/out/a");
        assert!(ran.code == Some(2) && ran.stderr.contains("name the real path"), "{ran:?}");
    }
}

#[test]
fn a_workspace_dressed_as_a_worktree_opens_no_folder_above_it() {
    for site in sites(CONFINED) {
        site.setup("mkdir -p worktrees/w");
        let flags = ["-C", "worktrees/w"];
        site.sh(&flags, "echo 'gitdir: .' >.git; echo ../.. >commondir; echo .git >gitdir").ok();
        assert!(!site.allows(&flags, "touch ../../a"), "{site:?}");
    }
}

#[test]
fn a_protection_that_matches_nothing_is_pointed_out() {
    for site in sites(CONFINED) {
        site.file("work/real.txt", "");
        let told = site.sh(&["--protect", "raal.txt", "--protect", "*.txt"], "true").stderr;
        assert!(told.contains("`raal.txt` matches nothing") && !told.contains("`*.txt`"), "{told}");
    }
}
