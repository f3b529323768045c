//! The home folder is hidden, apart from what ordinary work needs.

use serde_json::json;

use crate::site::{CONFINED, Site, bash, sites};

/// Makes each file in the home folder, and checks that exactly those marked `true` can be read.
#[track_caller]
fn check(site: &Site, flags: &[&str], files: &[(&str, bool)]) {
    for (file, _) in files.iter().filter(|(file, _)| !site.path("home").join(file).exists()) {
        site.file(&format!("home/{file}"), "");
    }
    let scripts: Vec<_> = files.iter().map(|(file, _)| format!("cat ~/{file}")).collect();
    let verdicts = site.allows_each(flags, scripts.iter().map(String::as_str));
    assert_eq!(Vec::from_iter(files.iter().map(|(file, _)| *file).zip(verdicts)), files, "{site:?}");
}

fn add_to_path(site: &mut Site, folders: &[&str]) {
    let folders: Vec<_> = folders.iter().map(|folder| site.path(folder).display().to_string()).collect();
    site.env.push(("PATH", format!("{}:/usr/local/bin:/usr/bin:/bin", folders.join(":"))));
}

#[test]
fn only_toolchains_caches_and_harmless_settings_are_readable() {
    for site in sites(CONFINED) {
        site.file("home/.config/pip/pip.conf", "index-url = https://me:pw@mirror.test/");
        let files = [
            (".bashrc", false),
            ("other/.env", false),
            (".local/share/agent/auth.json", false),
            (".cache/browser/page", false),
            ("go/src/project/main.go", false),
            (".cargo/credentials.toml", false),
            (".cache/huggingface/token", false),
            (".config/pip/pip.conf", false),
            (".gitconfig", true),
            (".npmrc", true),
            (".rustup/toolchains/stable/bin/rustc", true),
            (".cargo/registry/crate", true),
            (".cache/uv/wheel", true),
            ("go/pkg/mod/module", true),
        ];
        check(&site, &[], &files);
        assert!(!site.allows(&[], "touch ~/new"));
    }
}

#[test]
fn settings_that_a_variable_moves_are_readable_unless_they_hold_a_token() {
    let moves = [
        ("npm_config_userconfig", "/npmrc", "npmrc"),
        ("GOENV", "/goenv", "goenv"),
        ("CARGO_HOME", "", "config.toml"),
        ("GRADLE_USER_HOME", "", "gradle.properties"),
    ];
    for mut site in sites(CONFINED) {
        for (folder, text, is_readable) in [
            ("home/moved", "color=true", true),
            ("home/moved", "token=t", false),
            ("home/moved", "GOPROXY=https://abc@mirror.test", false),
            ("home/moved", "channel=https://mirror.test/t/abc/main", false),
            ("away", "token=t", false),
        ] {
            site.env.clear();
            for (variable, ending, file) in moves {
                site.file(&format!("{folder}/{file}"), text);
                site.env.push((variable, format!("{}{ending}", site.path(folder).display())));
            }
            let reads = moves.map(|(.., file)| format!("grep -q = ../{folder}/{file}"));
            let verdicts = site.allows_each(&[], reads.iter().map(String::as_str));
            assert_eq!(verdicts, [is_readable; 4], "{folder} {text} {site:?}");
        }
        site.env.push(("CONDARC", site.path("home/moved").display().to_string()));
        check(&site, &[], &[("moved/other", false)]);
    }
}

#[test]
fn credentials_are_hidden_in_toolchains_and_wherever_a_variable_puts_them() {
    for mut site in sites(CONFINED) {
        let in_toolchains = [".m2/work.xml", "miniconda3/.condarc", ".nvm/versions/node/v22/etc/npmrc"];
        for file in in_toolchains {
            site.file(&format!("home/{file}"), "password=made-up");
        }
        site.file("away/netrc", "");
        site.file("away/uv/credentials/credentials.toml", "");
        site.env.push(("NETRC", site.path("away/netrc").display().to_string()));
        site.env.push(("XDG_DATA_HOME", site.path("away").display().to_string()));
        site.env.push(("KUBECONFIG", "/dev/null".into()));
        check(&site, &[], &in_toolchains.map(|file| (file, false)));
        check(&site, &[], &[(".m2/toolchains.xml", true)]);
        let scripts =
            ["cat ../away/netrc", "cat ../away/uv/credentials/credentials.toml", "echo > /dev/null"];
        assert_eq!(site.allows_each(&[], scripts), [false, false, true], "{site:?}");
    }
}

#[test]
fn the_workspaces_repository_is_readable_unless_it_is_the_whole_home() {
    for site in sites(CONFINED) {
        site.setup(
            "cd; git init -q; mkdir notes; git init -q main; cd main; git commit -qm first --allow-empty
            git worktree add -q ../linked; mkdir ../linked/part",
        );
        let files = [("linked/README", true), ("main/.git/HEAD", true), ("main/README", false)];
        check(&site, &["-C", "../home/linked/part"], &files);
        check(
            &site,
            &["-C", "../home/notes"],
            &[("notes/a", true), (".bashrc", false), (".git/HEAD", false)],
        );
    }
}

#[test]
fn programs_on_the_path_bring_what_they_need_and_no_more() {
    for mut site in sites(CONFINED) {
        site.setup(
            "cd; mkdir -p .local/bin apps/tool/bin single; install /dev/null apps/tool/bin/tool
            install /dev/null single/program; ln -s ~/apps/tool/bin/tool ../../single/program .local/bin",
        );
        add_to_path(&mut site, &["home/.local/bin", "home/project/bin", "home"]);
        let files = [
            (".local/bin/tool", true),
            (".local/bin/program", true),
            ("apps/tool/lib/module", true),
            ("apps/tool/pyvenv.cfg", true),
            ("project/bin/run", true),
            ("project/.env", false),
            ("single/neighbour", false),
            (".local/share/agent/auth.json", false),
            (".bashrc", false),
        ];
        check(&site, &[], &files);
    }
}

#[test]
fn a_link_that_a_command_planted_opens_nothing() {
    for mut site in sites(CONFINED) {
        site.setup("mkdir ~/private bin; install /dev/null ~/private/script");
        add_to_path(&mut site, &["work/bin", "work/tools"]);
        site.env.push(("CARGO_HOME", site.path("work/cargo").display().to_string()));
        site.sh(&[], "ln -s ~/private/script bin; ln -s ~/private tools; ln -s ~/private cargo").ok();
        site.sh(&[], "git init -q; git config core.excludesFile ~/private/script").ok();
        for role in ["coder", "reviewer"] {
            check(&site, &["--role", role], &[("private/script", false)]);
            let ran = site.sh(&["--role", role, "--allow-read", "tools"], "true");
            assert!(ran.code == Some(2) && ran.stderr.contains("name the real path"), "{ran:?}");
        }
    }
}

#[test]
fn a_link_that_came_with_the_repository_opens_nothing() {
    for mut site in sites(CONFINED) {
        site.setup("cd; git init -q project; cd project; mkdir part; ln -s ../.bashrc .editorconfig; ln -s ../private bin");
        add_to_path(&mut site, &["home/project/bin"]);
        check(&site, &["-C", "../home/project/part"], &[(".bashrc", false), ("private/a", false)]);
    }
}

#[test]
fn links_to_readable_things_keep_working() {
    for site in sites(CONFINED) {
        site.setup(
            "cd; mkdir -p dotfiles disk/rustup ../disk/code; mv .gitconfig dotfiles/git; ln -s dotfiles/git .gitconfig
            ln -s disk/rustup .rustup; ln -s ../disk/code code; ln -s dotfiles/shell .bashrc; touch dotfiles/shell",
        );
        check(&site, &[], &[(".gitconfig", true), (".rustup/a", true), ("code/a", true), (".bashrc", false)]);
    }
}

#[test]
fn git_reads_what_the_users_configuration_names() {
    for site in sites(CONFINED) {
        site.file(
            "home/.gitconfig",
            "[include]\npath = dotfiles/first\n[core]\nexcludesFile = ~/dotfiles/ignore\n",
        );
        site.file("home/dotfiles/first", "[includeIf \"gitdir:work/\"]\npath = second\n");
        site.file("home/dotfiles/second", "[user]\nname = Included\n");
        site.file("home/dotfiles/ignore", "*.log\n");
        site.setup("git init -q; touch a.log");
        assert_eq!(site.sh(&[], "git config user.name; git status -s 2>&1").ok(), "Included\n");
        check(&site, &[], &[("dotfiles/shell", false)]);
    }
}

#[test]
fn allow_read_opens_a_path_but_no_credentials_below_it_and_nothing_in_hide() {
    for site in sites(CONFINED) {
        site.file("bogie/config.toml", "sandbox.hide = ['~/diary']");
        let files = ["notes/a", ".ssh/known_hosts", ".ssh/id", ".netrc", "diary/a"];
        let opens = |flags: &[&str], open: [bool; 5]| {
            check(&site, flags, &Vec::from_iter(files.into_iter().zip(open)))
        };
        opens(&[], [false; 5]);
        opens(&["--allow-read", "~"], [true, false, false, false, false]);
        opens(
            &["--allow-read", "~/notes", "--allow-read", "~/.ssh/known_hosts"],
            [true, true, false, false, false],
        );
        opens(&["--allow-read", "~/.netrc", "--allow-read", "~/diary/a"], [false, false, false, true, false]);
        assert!(!site.allows(&["--allow-read", "~/notes"], "touch ~/notes/new"));
    }
}

#[test]
fn a_repository_needs_trust_to_open_the_home_folder() {
    for site in sites(CONFINED) {
        site.file("work/.bogie/config.toml", "sandbox.allow_read = ['~']");
        check(&site, &[], &[(".bashrc", false)]);
        site.file("bogie/config.toml", "sandbox.allow_read = ['~']");
        check(&site, &[], &[(".bashrc", true)]);
    }
}

#[test]
fn a_denial_names_allow_read_and_a_file_that_is_just_missing_does_not() {
    for site in sites(CONFINED) {
        site.file("home/other/.env", "");
        site.file("home/project/a", "");
        let told = |script| site.sh(&["-C", "../home/project"], script).stderr.contains("--allow-read");
        assert!(
            told("cat ../other/.env") && told("cat ~/other/.env") && !told("cat $PWD/absent"),
            "{site:?}"
        );
    }
}

#[test]
fn a_linked_skill_and_the_script_of_a_command_rail_are_readable() {
    for site in sites(CONFINED) {
        site.file("home/src/skills/tidy/SKILL.md", "---\ndescription: Tidies.\n---\nSweep first.\n");
        site.file("home/scripts/rail.sh", "touch rail-ran\n");
        site.file(
            "bogie/config.toml",
            "[rails.mine]\ncommand = 'sh ~/scripts/rail.sh'\non = ['before_run']\n",
        );
        site.setup("mkdir -p ~/.claude/skills; ln -s ~/src/skills/tidy ~/.claude/skills");
        let read =
            json!({"name": "read", "arguments": {"path": site.path("home/.claude/skills/tidy/SKILL.md")}});
        let (outputs, _) = site.agent(&[], &[read, bash("ls")]);
        assert!(outputs[0].text.contains("Sweep first.") && outputs[1].text == "rail-ran", "{outputs:?}");
    }
}
