//! Whole runs on a site, and a listing of all that an undo must bring back.

use serde_json::{Value, json};

use crate::site::{Ran, Site, bash, finish};

/// A repository with branches, a tag, stashes, staged and untracked files, ignored files and odd modes.
pub const PROJECT: &str = "
    git init -q -b main; mkdir -p src/deep docs empty data
    for file in src/a src/deep/b docs/c tool; do seq 20 | sed \"s|^|$file |\" >$file; done
    printf '.env\\ndata/\\n.venv/\\n*.o\\n' >.gitignore; chmod +x tool; ln -s src/a link
    git add -A; git commit -qm first; git tag -a v1 -m v1; git branch side; git pack-refs --all
    echo second >>docs/c; git commit -qam second; git repack -qd; git branch topic
    for stash in one two; do echo $stash >>src/a; git stash -q; done
    echo staged >staged; git add staged; echo dirty >>src/deep/b; echo mine >notes; echo KEY=value >.env
    printf '\\0rows' >data/dev.db; mkdir -p .venv/bin; echo activate >.venv/bin/activate; echo object >src/a.o
    chmod 600 .env notes; chmod 700 data; chmod 444 docs/c; chmod 750 src/deep";

/// Prints each file's type, mode and content, and git's history, references, stash and index.
const STATE: &str = "
    find . -name .git -prune -o -printf '%y %m %p %l\\n' -type f -exec cksum {} + | sort
    export GIT_OPTIONAL_LOCKS=0; git fsck --no-dangling --no-progress 2>&1
    git for-each-ref; cat .git/HEAD .git/config; git stash list --format='%H %s'; git ls-files --stage
    git log --all --format='%H %s'; git reflog --format='%H %gs'; ls .git/hooks";

impl Site {
    pub fn state(&self) -> String {
        self.setup(&format!("set +e; ({STATE}) 2>&1; true"))
    }

    pub fn bogie(&self, args: &[&str]) -> Ran {
        finish(self.start(args[0], &args[1..]))
    }

    /// Gives the scripted model one command for each turn, and then the answer `done`. Returns its flag's value.
    pub fn script(&self, commands: &[&str]) -> String {
        let turns = commands.iter().map(|command| json!({"calls": [bash(command)]}));
        self.file(
            "model.jsonl",
            &turns.chain([json!({"text": "done"})]).map(|turn| format!("{turn}\n")).collect::<String>(),
        );
        format!("script/{}", self.path("model.jsonl").display())
    }

    /// Starts the run `id`, whose model runs these commands.
    pub fn try_run(&self, id: &str, flags: &[&str], commands: &[&str]) -> Ran {
        self.bogie(
            &[&["run", "Do the task", "--json", "--id", id, "--model", &self.script(commands)], flags]
                .concat(),
        )
    }

    /// The summary of a run that must be complete, and what the model got for each command.
    #[track_caller]
    pub fn run(&self, id: &str, flags: &[&str], commands: &[&str]) -> (Value, Vec<String>) {
        let summary = serde_json::from_str(&self.try_run(id, flags, commands).ok()).unwrap();
        let events = self.bogie(&["show", id, "--events"]).ok();
        let events = events.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        (summary, events.filter_map(|event| event["output"]["text"].as_str().map(Into::into)).collect())
    }

    /// Starts the run `id` of a flow with this body.
    pub fn try_flow(&self, id: &str, flags: &[&str], body: &str) -> Ran {
        self.file("flow.ts", &format!("import {{ defineFlow }} from 'bogie';\nexport default defineFlow({{ async run(wf) {{ {body} }} }});"));
        self.bogie(
            &[&["flow", "run", "../flow.ts", "--json", "--id", id, "--model", &self.script(&[])], flags]
                .concat(),
        )
    }

    /// The summary of such a run, which must be complete.
    #[track_caller]
    pub fn flow(&self, id: &str, flags: &[&str], body: &str) -> Value {
        serde_json::from_str(&self.try_flow(id, flags, body).ok()).unwrap()
    }
}

impl Ran {
    #[track_caller]
    pub fn fails(self, code: i32, words: &str) -> Self {
        assert!(
            self.code == Some(code) && self.stderr.contains(words),
            "no `{words}` with {code} in {self:?}"
        );
        self
    }
}
