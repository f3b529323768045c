//! The incremental scan against a whole one.

use std::fs;

use super::*;

#[test]
fn a_watched_scan_sees_what_a_whole_one_does() {
    const STEPS: [&str; 18] = [
        "mkdir -p $1; echo $RANDOM >$1/f",
        "echo $RANDOM >>$1/f",
        "rm $1/f",
        "rm -r $1",
        "mv -T $1 $2",
        "mv $1 t && mv $2 $1; mv t $2",
        "mv $1 ../away && echo $RANDOM >../away/f; mv ../away $1",
        "rm -r $1; mkdir -p $1/a; echo $RANDOM >$1/a/f",
        "chmod +x $1/f",
        "echo $RANDOM >>../linked",
        "ln -sfn $2 $1/l",
        "ln -f ../linked $1/h",
        "echo f >$1/.gitignore",
        "touch $1/CACHEDIR.TAG",
        "chmod 7$((RANDOM % 8))0 $1",
        "mkdir -p $1/node_modules/a; echo $RANDOM >$1/node_modules/a/f",
        "truncate -s $((RANDOM % 2 * 70))M $1/node_modules/a/large",
        "rm $1/.gitignore $1/CACHEDIR.TAG",
    ];
    for seed in 0..6 {
        let (mut rng, top) = (fastrand::Rng::with_seed(seed), tempfile::tempdir().unwrap());
        let (home, root) = (Home::at(&top.path().join("home")).unwrap(), top.path().join("work"));
        fs::create_dir_all(root.join("many")).unwrap();
        (0..MIN_FILES_TO_WATCH)
            .for_each(|number| fs::write(root.join(format!("many/{number}")), "").unwrap());
        let [mut watched, mut whole] =
            [(); 2].map(|()| Scanner::new(&home, &root, Coverage::in_place(None)).unwrap());
        for _ in 0..80 {
            let step = STEPS[rng.usize(..STEPS.len() + 3).saturating_sub(3)];
            // A write through another name of an ignored file is seen late.
            let has_links = seed % 2 == 0;
            if step.contains("linked") && !has_links {
                continue;
            }
            let folders = [(); 2].map(|()| rng.choice(["a", "b", "a/a", "a/b", "b/a", "a/a/a"]).unwrap());
            let script = format!("RANDOM={}; {step}", rng.u16(..));
            std::process::Command::new("bash")
                .args(["-c", &script, "-"])
                .args(folders)
                .current_dir(&root)
                .output()
                .unwrap();
            if rng.bool() {
                let rereads = rng.bool();
                whole.forget_events();
                let [seen, all] = [&mut watched, &mut whole].map(|scanner| scanner.walk(rereads).unwrap());
                assert!(
                    seen.tree == all.tree && (has_links || seen == all),
                    "seed {seed}: {step} {folders:?}"
                );
            }
        }
        fs::create_dir_all(root.join("new"))
            .and_then(|()| fs::hard_link(root.join("many/0"), root.join("new/0")))
            .unwrap();
        fs::write(root.join("new/0"), "under both names").unwrap();
        whole.forget_events();
        assert!(watched.watch.is_some() && watched.scan().unwrap().tree == whole.scan().unwrap().tree);
    }
}
