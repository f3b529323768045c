//! Private workspaces, with and without mount namespaces.

use serde_json::json;

use crate::runs::PROJECT;
use crate::site::{CONFINED, EVERY_MODE, Mode, Site, sites};

const WORKTREE: &[&str] = &["--worktree"];

fn projects(modes: &[Mode]) -> impl Iterator<Item = Site> {
    sites(modes).inspect(|site| drop(site.setup(PROJECT)))
}

#[test]
fn git_behaves_as_in_any_checkout_and_the_users_stash_is_out_of_reach() {
    for site in projects(EVERY_MODE) {
        let before = site.state();
        let (summary, said) = site.run(
            "r",
            WORKTREE,
            &[
                "git status --short; git branch --show-current; git stash list; git log --format=%s side..main",
                "echo agent >>src/a",
                "git diff --stat | tail -1; git stash -q; git stash pop -q; git stash pop; git mv src/deep src/moved",
            ],
        );
        assert_eq!(said[0], "bogie/r\nsecond", "{site:?}");
        assert_eq!(said[2], " 1 file changed, 1 insertion(+)\nNo stash entries found.", "{site:?}");
        assert_eq!(summary["branch"], "bogie/r", "{summary}");
        assert_eq!(
            site.setup("git log --format=%B --name-status main..bogie/r"),
            "Do the task\n\ndone\n\n\nM\tsrc/a\nR100\tsrc/deep/b\tsrc/moved/b\n"
        );
        site.setup("git branch -qD bogie/r");
        assert_eq!(site.state(), before, "{site:?}");
    }
}

#[test]
fn the_agent_has_the_users_ignored_files_at_their_own_path_and_cannot_change_the_users() {
    for site in projects(&[Mode::Namespaces, Mode::Off]) {
        site.setup("seq 1000 >.venv/large; mkdir .venv/bin/pack; echo $PWD/src >.venv/editable.pth");
        let before = site.state();
        let (summary, said) = site.run(
            "r",
            WORKTREE,
            &[
                "echo agent >src/a; pwd; cat $(cat .venv/editable.pth)/a src/a.o; wc -l <.venv/large",
                "echo more >>.venv/large; echo changed >.env; rm -rf .venv data .gitignore; git mv src lib; ls -A",
            ],
        );
        assert_eq!(said[0], format!("{}\nagent\nobject\n1000", site.path("work").display()), "{site:?}");
        assert!(!said[1].contains(".venv") && said[1].contains("lib"), "{said:?}");
        assert_eq!(summary["branch"], "bogie/r");
        assert!(!site.setup("git ls-tree -r --name-only bogie/r").contains(".env"));
        site.setup("git branch -qD bogie/r");
        assert_eq!(site.state(), before, "{site:?}");
    }
}

#[test]
fn a_check_never_passes_on_the_users_files() {
    for site in projects(CONFINED) {
        site.setup("echo \"grep -q 'src/a 1' $PWD/src/a\" >.venv/check; echo 'sh ../../../../work/.venv/check' >indirect; git add indirect; git commit -qm more");
        let check = format!("sh {}", site.path("work/.venv/check").display());
        let ran = site.try_run(
            "r",
            &["--worktree", "--check", &check, "--max-attempts", "1"],
            &["echo broken >src/a"],
        );
        if site.mode == Mode::Namespaces {
            ran.fails(4, "check failed");
            continue;
        }
        ran.fails(2, "would test your own files");
        assert!(!site.path("bogie/worktrees/r").exists() && !site.path("bogie/runs/r").exists());
        let flags = ["--worktree", "--check", "sh indirect", "--max-attempts", "1"];
        site.try_run("r", &flags, &["echo broken >src/a"]).fails(4, "Permission denied");
    }
}

#[test]
fn a_run_that_changed_nothing_leaves_nothing_and_can_go_on() {
    for site in projects(CONFINED) {
        let before = site.state();
        let (summary, _) = site.run("r", WORKTREE, &["git status; mkdir __pycache__; touch __pycache__/a"]);
        assert_eq!((&summary["branch"], site.state()), (&json!(null), before));
        assert_eq!(site.setup("ls -A ../bogie/worktrees"), "", "{site:?}");
        site.bogie(&["undo", "r"]).ok();
        site.script(&["", "", "echo later >later"]);
        site.bogie(&["resume", "r", "Add a file"]).ok();
        assert_eq!(site.setup("git log --format=%s --name-only main..bogie/r"), "Add a file\n\nlater\n");
    }
}

#[test]
fn base_and_branch_name_the_ends_and_the_agents_own_commits_stay() {
    for site in projects(CONFINED) {
        let flags = ["--worktree", "--base", "v1", "--branch", "fix/it"];
        let (summary, said) = site.run(
            "r",
            &flags,
            &["tail -1 docs/c; echo 1 >one; git add one; git commit -qm mine; echo 2 >two"],
        );
        assert_eq!(
            (&summary["branch"], &summary["warnings"].to_string().contains("uncommitted")),
            (&json!("fix/it"), &false)
        );
        assert_eq!(said, ["docs/c 20"]);
        assert_eq!(
            site.setup("git log --format=%s --name-only v1..fix/it"),
            "Do the task\n\ntwo\nmine\n\none\n"
        );
        site.try_run("s", &flags, &[]).fails(2, "there is a branch fix/it");
        site.try_run("s", &["--worktree", "--base", "nowhere"], &[]).fails(2, "names no commit");
        site.try_run("s", &["--worktree", "--branch", "a b"], &[]).fails(2, "cannot name a branch");
        site.try_run("s", &["--base", "v1"], &[]).fails(2, "add --worktree");

        // A branch that the user has taken over is never moved.
        site.setup("git worktree add -q ../review fix/it");
        site.script(&["", "", "echo 3 >three"]);
        site.bogie(&["resume", "r", "More"]).fails(0, "the work is on fix/it.2");
        assert_eq!(site.setup("git diff --name-only fix/it fix/it.2"), "three\n");
    }
}

#[test]
fn a_steps_branch_holds_only_the_agents_lines() {
    for site in projects(CONFINED) {
        let body = "const work = await wf.exec('git status --short; sed -i 1s/.*/agent/ src/deep/b; git add -A; git commit -qm all', { worktree: true });
                    return work.output;";
        let summary = site.flow("r", &[], body);
        assert_eq!(summary["result"], " M src/deep/b\nA  staged\n?? notes\n", "{site:?}");
        let patch = site.setup("git diff -U0 main $(git branch --list 'bogie/*') | grep '^[-+]'");
        assert_eq!(patch, "--- a/src/deep/b\n+++ b/src/deep/b\n-src/deep/b 1\n+agent\n");
        assert_eq!(site.setup("ls -A ../bogie/worktrees"), "");
    }
}

#[test]
fn a_required_filter_works_as_in_git_and_one_that_cannot_is_refused_by_name() {
    for site in sites(CONFINED) {
        site.setup(
            "git init -q -b main; for way in clean smudge; do git config filter.rot.$way 'tr a-z n-za-m'; done
             echo '*.key filter=rot' >.gitattributes; echo hello >a.key; git add -A; git commit -qm first; echo dirty >a.key",
        );
        let (_, said) = site.run("r", WORKTREE, &["cat a.key; echo plain | tee -a a.key >b.key"]);
        assert_eq!(
            (&*said[0], &*site.setup("git show bogie/r:a.key bogie/r:b.key")),
            ("hello", "uryyb\ncynva\ncynva\n")
        );
        site.flow("f", &[], "await wf.exec('echo plain >c.key', { worktree: true });");
        assert_eq!(site.setup("git show $(git branch --list 'bogie/f-*'):c.key"), "cynva\n");

        site.file("home/private/filter", "tr a-z n-za-m");
        site.setup("git checkout -q a.key; git config filter.rot.clean \"sh $HOME/private/filter\"");
        site.try_run("s", WORKTREE, &[]).fails(2, "filter");
        site.setup("git config --remove-section filter.rot; echo '*.new filter=git-crypt' >.gitattributes; git commit -qam locked");
        let (summary, _) = site.run("t", WORKTREE, &["echo plain >d.new"]);
        assert!(
            summary["branch"].is_null() && summary["warnings"].to_string().contains("filter `git-crypt`"),
            "{summary}"
        );
    }
}

#[test]
fn real_git_crypt_and_git_lfs_come_out_as_git_makes_them() {
    for site in sites(CONFINED) {
        site.setup(
            "git init -q -b main; git-crypt init; git lfs install --local; git lfs track '*.bin'
             echo '*.key filter=git-crypt diff=git-crypt' >>.gitattributes
             echo old secret >a.key; echo old data >a.bin; git add -A; git commit -qm first; git tag first
             echo secret >a.key; echo data >a.bin; git commit -qam second",
        );
        let work = "cat a.key a.bin; git status --short; echo plain | tee -a a.key a.bin b.key >b.bin; git diff --name-only";
        let (_, said) = site.run("r", &["--worktree", "--base", "first"], &[work]);
        assert_eq!(said, ["old secret\nold data\na.bin\na.key"], "{site:?}");
        site.flow("f", &[], &format!("await wf.exec({}, {{ worktree: true }});", json!(work)));
        for branch in ["bogie/r", "$(git branch --list 'bogie/f-*')"] {
            let stored = site.setup(&format!("for file in a.key b.key a.bin b.bin; do git cat-file blob {branch}:$file | head -c 9 | tr -d '\\0'; done"));
            assert_eq!(stored, "GITCRYPTGITCRYPTversion hversion h");
            let files = site.setup(&format!("git checkout -q {branch}; tail -qn 1 a.key b.key a.bin b.bin; git status --short; git checkout -q main"));
            assert_eq!(files, "plain\n".repeat(4));
        }
    }
}

#[test]
fn submodules_and_a_sparse_checkout_come_out_as_git_makes_them() {
    for (site, index) in sites(CONFINED).zip(["--sparse-index", "--no-sparse-index"].iter().cycle()) {
        site.setup(&format!(
            "git init -q ../library; (cd ../library; for v in 1 2; do echo $v >version; git add .; git commit -qm $v; git tag v$v; done)
             git init -q -b main; mkdir near far; echo near >near/a; echo far >far/a
             git -c protocol.file.allow=always submodule -q add ../library near/lib; git add -A; git commit -qm first
             git sparse-checkout set {index} near; git -C near/lib checkout -q v1"
        ));
        let before = site.state();
        let (_, said) = site.run(
            "r",
            WORKTREE,
            &["git status --short; ls; cat near/lib/version; git -C near/lib checkout -q v1; echo b >near/b"],
        );
        assert_eq!(said, ["near\n2"], "{site:?}");
        assert_eq!(
            site.setup("git diff --name-status main bogie/r; git branch -qD bogie/r"),
            "A\tnear/b\nM\tnear/lib\n"
        );

        for (id, work) in
            [("s", "echo 3 >near/lib/version"), ("t", "cd near/lib; echo 3 >version; git commit -qam 3")]
        {
            let (summary, _) = site.run(id, WORKTREE, &[work]);
            assert!(
                summary["branch"].is_null() && summary["warnings"].to_string().contains("submodule near/lib"),
                "{summary}"
            );
        }
        assert_eq!(site.state(), before);
    }
}

#[test]
fn a_linked_worktree_and_a_subfolder_get_a_repository_of_their_own() {
    for site in projects(CONFINED) {
        site.setup("git worktree add -q ../linked side");
        let work = format!(
            "echo new >new; git add new; git commit -qm mine; git -C {} stash drop; true",
            site.path("work").display()
        );
        site.run("r", &["--worktree", "-C", "../linked/src"], &[&work]);
        assert_eq!(
            site.setup("git log --format=%s --name-only side..bogie/r; git stash list | wc -l"),
            "mine\n\nsrc/new\n2\n",
            "{site:?}"
        );
        assert!(site.bogie(&["diff", "r"]).ok().contains("+++ b/src/new"));
    }
}

#[test]
fn a_repository_that_libgit2_cannot_read_is_refused_by_its_feature() {
    let site = sites(CONFINED).next().unwrap();
    site.setup("git init -q; git commit -q --allow-empty -m first; git config core.repositoryFormatVersion 1; git config extensions.novelty on");
    site.try_run("r", WORKTREE, &[]).fails(2, "extensions.novelty");
}

#[test]
fn links_in_a_git_folder_lead_bogie_nowhere() {
    for site in projects(CONFINED) {
        site.setup("mkdir ~/keys ~/victim; echo hidden-key >~/keys/id; git init -q ~/other; git -C ~/other config my.token hidden-token");
        let plants = [
            "ln -sf ~/keys/id .git/info/exclude",
            "git init -q x; ln -s ~/keys/id x/.git/config.worktree",
            "mkdir y; echo gitdir: ~/other/.git >y/.git; git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),y",
            "rm -r .git/info; ln -s ~/victim .git/info",
        ];
        let body = format!(
            "let seen = '';
             for (const plant of {}) {{ await wf.exec(plant); seen += (await wf.exec('grep -rs hidden- .git x y; echo looked', {{ worktree: true }})).output; }}
             return seen;",
            json!(plants)
        );
        assert_eq!(site.flow("r", &[], &body)["result"], "looked\n".repeat(4), "{site:?}");
        assert_eq!(site.setup("ls ~/victim"), "");
    }
}

#[test]
fn the_branch_has_what_git_would_commit_and_none_of_the_users_own_files() {
    for site in projects(CONFINED) {
        site.setup("mkdir .claude; echo shared >.claude/rules; git add .claude; git commit -qm rules .claude; echo local | tee -a .claude/rules >.claude/notes");
        let work = "mkdir -p fixture/node_modules data; echo 1 | tee fixture/node_modules/a data/forced b.o >c.o
                    git add -A; git commit -qm all; git add -f data/forced; echo '!b.o' >>.gitignore; cat .claude/*";
        assert_eq!(site.run("r", WORKTREE, &[work]).1, ["local\nshared\nlocal"]);
        assert_eq!(
            site.setup("git diff --name-only main bogie/r"),
            ".gitignore\nb.o\ndata/forced\nfixture/node_modules/a\n",
            "{site:?}"
        );

        let (summary, _) =
            site.run("s", WORKTREE, &["echo 1 >one; git add -f one .env; git commit -qm both"]);
        assert!(summary["warnings"].to_string().contains("your own file .env"), "{summary}");
        assert_eq!(site.setup("git log --format=%s --name-only main..bogie/s"), "Do the task\n\none\n");
    }
}

#[test]
fn work_that_no_branch_can_hold_stays_in_its_folder() {
    for site in projects(CONFINED) {
        site.try_run("r", WORKTREE, &["mkdir -p data; echo report >data/report"]).fails(0, "files   /");
        assert_eq!(site.setup("cat ../bogie/worktrees/r/main/data/report"), "report\n");
        let body = "await wf.exec('git checkout -qb aside; git commit -q --allow-empty -m aside; git checkout -q -', { worktree: true });";
        site.try_flow("f", &[], body).fails(0, "work that was not merged is in /");
    }
}

#[test]
fn a_merge_keeps_a_new_files_mode_and_a_file_that_the_step_only_came_to_ignore() {
    for site in projects(CONFINED) {
        site.script(&["echo notes >>.gitignore; (umask 77; echo key >key)", "true"]);
        site.file("flow.yaml", "nodes:\n  work: { agent: Go, worktree: true }\n");
        site.bogie(&["flow", "run", "../flow.yaml", "--model", "script/../model.jsonl"]).ok();
        assert_eq!(site.setup("cat notes; stat -c %a key"), "mine\n600\n");
    }
}

#[test]
fn work_on_another_branch_or_in_the_stash_is_named_and_its_folder_can_be_removed() {
    let aside = "git checkout -q side; echo 1 >new; git add new; git commit -qm aside; git checkout -q -; echo 2 >>src/a; git stash -q";
    for site in projects(CONFINED) {
        site.try_run("only", WORKTREE, &[aside]).fails(0, "it is only in the agent's branch side, stash");
        let ran = site.try_run("also", WORKTREE, &[aside, "echo 3 >other"]);
        ran.fails(0, "bogie/also lacks the work in the agent's branch side, stash");
        site.setup("rm -r \"$BOGIE_HOME\"/worktrees/also");
    }
}

#[test]
fn git_can_stash_and_clean_untracked_files() {
    for site in projects(CONFINED) {
        for (id, place) in [("private", WORKTREE), ("in-place", &[])] {
            let command =
                "echo 1 >new; git stash -qu && git clean -qfd && git stash pop >/dev/null && cat new";
            assert_eq!(site.run(id, place, &[command]).1, ["1"], "{site:?}");
        }
    }
}
