//! The same story with each real server.

use std::path::PathBuf;

use serde_json::json;

use crate::scenario::{Scenario, says};
use crate::server::*;

/// A library with a function `twice`, and a user of it that has an error from the start.
struct Project {
    /// The library, its user, and then whatever else they need.
    files: &'static [(&'static str, &'static str)],
    comment: &'static str,
    /// A text in the user, and one in its place that is an error.
    slip: [&'static str; 2],
    /// A text in the library, and one in its place that breaks the user.
    break_user: [&'static str; 2],
}

const PYTHON: Project = Project {
    files: &[
        ("lib.py", "def twice(n: int) -> int:\n    return n * 2\n"),
        ("app.py", "from lib import twice\nold: int = 'old'\nfour = twice(2)\nfive = 4 + 1\n"),
    ],
    comment: "#",
    slip: ["4 + 1", "4 + nowhere"],
    break_user: ["n: int", "n: int, m: int"],
};

const TYPESCRIPT: Project = Project {
    files: &[
        ("lib.ts", "export function twice(n: number): number {\n  return n * 2;\n}\n"),
        (
            "app.ts",
            "import { twice } from './lib';\nexport const old: number = 'old';\n\
             export const four = twice(2);\nexport const five = 4 + 1;\n",
        ),
        ("tsconfig.json", r#"{"compilerOptions": {"strict": true}}"#),
    ],
    comment: "//",
    slip: ["4 + 1", "4 + nowhere"],
    break_user: ["n: number", "n: number, m: number"],
};

const RUST: Project = Project {
    files: &[
        ("src/maths.rs", "pub fn twice(n: i32) -> i32 {\n    n * 2\n}\n"),
        (
            "src/lib.rs",
            "pub mod maths;\npub fn old() -> i32 { \"old\" }\n\
             pub fn four() -> i32 { maths::twice(2) }\npub fn five() -> Vec<i32> { let n = 4 + 1; vec![n] }\n",
        ),
        ("Cargo.toml", "[package]\nname = 'app'\nversion = '0.1.0'\nedition = '2021'\n"),
    ],
    comment: "//",
    slip: ["4 + 1", "4 + nowhere"],
    break_user: ["n: i32", "n: i32, _m: i32"],
};

const GO: Project = Project {
    files: &[
        ("lib.go", "package app\n\nfunc twice(n int) int { return n * 2 }\n"),
        ("app.go", "package app\nvar Old int = \"old\"\nvar Four = twice(2)\nvar Five = 4 + 1\n"),
        ("go.mod", "module app\n\ngo 1.21\n"),
    ],
    comment: "//",
    slip: ["4 + 1", "4 + nowhere"],
    break_user: ["n int", "n int, m int"],
};

const C: Project = Project {
    files: &[
        ("lib.h", "int twice(int n);\n"),
        (
            "app.c",
            "#include \"lib.h\"\nint old(void) { return missing; }\n\
             int four(void) { return twice(2); }\nint five(void) { return 4 + 1; }\n",
        ),
        ("compile_flags.txt", "-xc\n"),
    ],
    comment: "//",
    slip: ["4 + 1", "4 + nowhere"],
    break_user: ["int n", "int n, int m"],
};

impl Scenario {
    /// An empty workspace in which only the real `server` is to be found.
    pub fn served_by(server: &str) -> Self {
        let path = std::env::var("PATH").unwrap();
        let program =
            std::env::split_paths(&path).map(|folder| folder.join(server)).find(|file| file.is_file());
        let program = program.unwrap_or_else(|| panic!("{server} is not on PATH; see docs/testing.md"));
        // A server runs the compiler that came with it, or rustup's.
        let beside = program.canonicalize().unwrap().with_file_name("");
        let rustup = std::env::var_os("RUSTUP_HOME")
            .map_or(std::env::home_dir().unwrap().join(".rustup"), PathBuf::from);
        let s = Self::new().serving(server, program).env("PATH", &format!("{}:{path}", beside.display()));
        s.env("RUSTUP_HOME", rustup.to_str().unwrap())
    }
}

/// A workspace with `project` in it, and only `server` to be found.
fn served_by(server: &str, project: &Project) -> Scenario {
    project.files.iter().fold(Scenario::served_by(server), |s, (path, text)| s.file(path, text))
}

fn check(server: &str, project: &Project) {
    let Project {
        files: [(library, _), (user, _), ..],
        comment,
        slip: [right, wrong],
        break_user: [old, new],
    } = project
    else {
        panic!("a project has two files at least")
    };
    let lsp = |action, path, symbol: Option<&str>, line: Option<u32>| {
        let arguments = json!({"action": action, "path": path, "symbol": symbol, "line": line});
        call("more_tools", json!({"name": "lsp", "arguments": arguments}))
    };
    let s = served_by(server, project).calls([
        // The server starts when the disk already holds the change, and the file that breaks was never opened.
        edit(library, old, new),
        edit(user, right, wrong),
        bash(&format!("sed -i '1i {comment} one\\n{comment} two' {user}")),
        edit(user, wrong, right).and(edit(library, new, old)),
        edit(user, right, wrong),
        lsp("definition", user, Some("twice"), Some(5))
            .and(lsp("references", library, Some("twice"), None))
            .and(lsp("hover", user, Some("twice"), Some(5)))
            .and(lsp("symbols", library, None, None))
            .and(lsp("symbols", user, Some("twice"), None)),
    ]);
    let summary = s.run(&["--json"]).exits(0).json();
    assert_eq!(s.warnings(), [""; 0]);
    let notes = s.notes();
    let is_one_error = |note: &str, line| {
        note.lines().count() == 1
            && note.starts_with(&format!("{user}:{line}:"))
            && note.contains(": error: ")
    };
    assert!(
        is_one_error(&notes[0], 3) && is_one_error(&notes[1], 4) && is_one_error(&notes[4], 6),
        "{notes:#?}"
    );
    assert_eq!([&notes[2], &notes[3], &notes[5]], ["", &format!("Fixed: 2 in {user}."), ""]);
    assert_eq!(summary["changed_files"], json!([user]));
    assert_eq!(s.sh("find . -type f").lines().count(), project.files.len(), "{}", s.sh("find ."));

    let results = s.last().results();
    let [definition, references, hover, outline, search] = results.last_chunk().unwrap();
    says(definition, &format!("{library}:"));
    says(references, &format!("{user}:5:"));
    says(hover, "twice(");
    says(outline, "function twice");
    says(search, &format!("{library}:"));
}

/// Checks a module that is removed, and one that is made after its user.
fn check_modules(server: &str, project: &Project) {
    let [(library, text), (user, _), ..] = project.files else { panic!("a project has two files at least") };
    let s = served_by(server, project).calls([bash(&format!("rm {library}")), write(library, text)]);
    s.run(&[]).exits(0);
    let notes = s.notes();
    assert!(notes[0].starts_with(user) && !notes[0].contains(&format!("{user}:2:")), "{notes:#?}");
    assert_eq!(notes[1], format!("Fixed: {} in {user}.", notes[0].lines().count()));
}

macro_rules! servers {
    ($($name:ident: $server:literal, $project:expr;)*) => {$(
        #[test]
        #[ignore = "needs a real language server; see docs/testing.md"]
        fn $name() {
            check($server, &$project);
            check_modules($server, &$project);
        }
    )*};
}

servers! {
    ty: "ty", PYTHON;
    pyright: "pyright-langserver", PYTHON;
    rust_analyzer: "rust-analyzer", RUST;
    tsc: "tsc", TYPESCRIPT;
    typescript_language_server: "typescript-language-server", TYPESCRIPT;
    gopls: "gopls", GO;
    clangd: "clangd", C;
}

#[test]
#[ignore = "needs a real language server; see docs/testing.md"]
fn rust_analyzer_finds_no_fault_with_the_standard_library_with_or_without_its_sources() {
    let code = "#[derive(Clone, Default)] pub struct S(Vec<u8>);\n\
                pub fn show() -> Option<S> { println!(\"{}\", 1); Some(S::default().clone()) }\n\
                pub fn wrong() -> u8 { true }\n";
    let with = served_by("rust-analyzer", &RUST);
    let without = served_by("rust-analyzer", &RUST).file("../sysroot/lib/empty", "");
    // A compiler that says that its sysroot is an empty folder.
    let rustc = without.sh("command -v rustc");
    let sysroot = without.path("../sysroot");
    let script = format!(
        "#!/bin/sh\n[ \"$*\" = '--print sysroot' ] && exec echo {}\nexec {} \"$@\"",
        sysroot.display(),
        rustc.trim()
    );
    let path = format!("{}/bin:{}", sysroot.display(), without.sh("printf %s \"$PATH\""));
    let without = without.file("../sysroot/bin/rustc", script).env("PATH", &path);
    without.sh("chmod +x ../sysroot/bin/rustc");
    for (s, is_limited) in [(with, false), (without, true)] {
        let s = s.calls([bash(&format!("cat >> src/maths.rs <<'END'\n{code}END"))]);
        assert_eq!(s.run(&[]).exits(0).stderr.contains("rust diagnostics are limited"), is_limited);
        assert_eq!(s.notes(), ["src/maths.rs:6:24: error: expected u8, found bool [E0308]"]);
    }
}

#[test]
#[ignore = "needs a real language server; see docs/testing.md"]
fn a_dependant_is_found_among_many_files_and_behind_a_re_export() {
    let s = served_by("ty", &PYTHON)
        .file("facade.py", "from lib import *\n")
        .file("z/user.py", "import facade\nfacade.twice(1)\n")
        .calls([edit("lib.py", "n: int", "n: str")]);
    (0..300).for_each(|n| s.put(&format!("other{n}.py"), "def other(n: int) -> int:\n    return n\n"));
    s.run(&[]).exits(0);
    says(&s.notes()[0], "app.py:3:");
    says(&s.notes()[0], "z/user.py:2:");
}

const DJANGO_MODELS: &str = "from django.db import models

class Author(models.Model):
    name = models.CharField(max_length=80)
    is_active = models.BooleanField(default=True)

    def __str__(self) -> str:
        return self.name.upper()

class Book(models.Model):
    author = models.ForeignKey(Author, on_delete=models.CASCADE)
    copies = models.IntegerField(default=0)

    def sell(self) -> str:
        self.copies -= 1
        return f'{self.id} {self.author_id} {self.author.name}'

def titles(name: str) -> list[Book]:
    try:
        return list(Author.objects.get(name=name).book_set.all())
    except Author.DoesNotExist:
        return []
";

#[test]
#[ignore = "needs a real language server and Django; see docs/testing.md"]
fn a_working_django_model_has_no_errors_and_a_slip_in_it_has_one() {
    let python = PathBuf::from(crate::python::path());
    for server in ["ty", "pyright-langserver"] {
        let s = Scenario::served_by(server);
        std::os::unix::fs::symlink(python.ancestors().nth(2).unwrap(), s.path(".venv")).unwrap();
        let slips = edit("models.py", "return []", "return [models.Nothing, nowhere]");
        let s = s.calls([write("models.py", DJANGO_MODELS), slips]);
        s.run(&[]).exits(0);
        let notes = s.notes();
        assert_eq!(notes[0], "", "{server}");
        says(&notes[1], "Nothing");
        says(&notes[1], "nowhere");
    }
}
