//! `bogie reflections`.

use std::path::{Path, PathBuf};

use bogie_harness::{Error, Home, read_text, without_keys};
use bogie_reflections::{Access, Lesson};
use clap::{Args, Subcommand};
use serde_json::{Value, json};

use crate::render::terminal::{self, FAINT, STRONG, counted, one_line, sanitize};

/// The format versions of an export's lines. Version 2 adds `examples`.
const FORMATS: [u64; 2] = [1, 2];
const MAX_SEARCH_RESULTS: usize = 10;

#[derive(Args)]
pub struct ReflectionsArgs {
    #[command(subcommand)]
    command: ReflectionsCommand,
    /// The repository [default: the current folder]
    #[arg(short = 'C', value_name = "DIR", global = true)]
    workspace: Option<PathBuf>,
    /// Another store than the usual one
    #[arg(long, value_name = "FILE", global = true)]
    reflections_store: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum ReflectionsCommand {
    /// List this repository's lessons and the global ones
    List {
        /// Those of every repository
        #[arg(long)]
        all: bool,
    },
    /// List the best matches, and mark those that a task in these words would be shown
    Search {
        /// A task, an error or a few words
        #[arg(allow_hyphen_values = true)]
        text: String,
    },
    /// Show all of one lesson
    Show {
        /// The lesson's id
        id: i64,
    },
    /// Add a lesson of your own, and print its id
    Add {
        /// What to do
        text: String,
        /// The situation in which it applies
        #[arg(long, value_name = "TEXT")]
        when: Option<String>,
        /// Other words to find it by, with commas between
        #[arg(long, value_name = "WORDS", value_delimiter = ',')]
        keywords: Vec<String>,
        /// A task or an error for which it matters, to find it by; repeat it for more, in other words each time
        #[arg(long = "example", value_name = "TEXT", allow_hyphen_values = true)]
        examples: Vec<String>,
        /// For every repository
        #[arg(long)]
        global: bool,
    },
    /// Remove lessons
    Forget {
        /// The lessons' ids
        #[arg(required = true)]
        id: Vec<i64>,
        /// Even if they belong to another repository
        #[arg(long)]
        any_repository: bool,
    },
    /// Print the lessons that `list` shows, as lines of JSON
    Export {
        /// Those of every repository
        #[arg(long)]
        all: bool,
    },
    /// Add the lessons of an export: all of them, or none if a line is wrong
    Import {
        /// The file, or `-` for standard input
        file: PathBuf,
        /// Give those that are not global to this repository, whichever they came from
        #[arg(long)]
        here: bool,
    },
}

/// Returns `lesson` as a line of an export, in the earliest format version that can hold it.
pub fn export_line(lesson: &Lesson) -> serde_json::Value {
    let mut line = json!(lesson);
    line["format"] = FORMATS[usize::from(!lesson.examples.is_empty())].into();
    line
}

pub fn execute(home: &Home, options: ReflectionsArgs) -> Result<(), Error> {
    let ReflectionsArgs { command, workspace, reflections_store, json } = options;
    let mut launch = bogie_harness::Launch::default();
    launch.workspace = workspace;
    launch.settings.reflections.store = reflections_store;
    let open = |access| bogie_harness::lessons(home, &launch, access);
    let failed = |error: bogie_reflections::Error| Error::Failed(error.to_string());
    let unknown =
        |id| Error::Refused(format!("there is no lesson {id}; `bogie reflections list` shows them"));
    let (mut store, scope) = open(Access::Read)?;
    match command {
        ReflectionsCommand::List { all } => {
            list(&store.list((!all).then_some(&scope)).map_err(failed)?, &scope, None, json)
        }
        ReflectionsCommand::Search { text } => {
            let found = store.search(&scope, &text).map_err(failed)?;
            let recalled = store.recall(&scope, &text).map_err(failed)?;
            list(&found[..found.len().min(MAX_SEARCH_RESULTS)], &scope, Some(&recalled), json)
        }
        ReflectionsCommand::Show { id } => show(&store.get(id).map_err(failed)?.ok_or(unknown(id))?, json),
        ReflectionsCommand::Export { all } => store
            .list((!all).then_some(&scope))
            .map_err(failed)?
            .iter()
            .map(export_line)
            .try_for_each(|line| terminal::print_json(&line)),
        ReflectionsCommand::Add { text, when, keywords, examples, global } => {
            let mut lesson = Lesson::new(
                if global { Lesson::GLOBAL } else { &scope },
                &without_keys(&when.unwrap_or_default()),
                &without_keys(&text),
            );
            lesson.keywords = keywords.iter().map(|word| without_keys(word)).collect();
            lesson.examples = examples.iter().map(|example| without_keys(example)).collect();
            let lesson = lesson.cleaned().map_err(Error::Refused)?;
            let (mut store, _) = open(Access::Write)?;
            for added in store.add([lesson]).map_err(failed)? {
                if added.seen > 1 {
                    terminal::eprint("Merged with a lesson that says the same.\n");
                }
                if json {
                    show(&added, true)?;
                } else {
                    terminal::print(format_args!("{}\n", added.id))?;
                }
            }
            Ok(())
        }
        ReflectionsCommand::Forget { id: mut ids, any_repository } => {
            ids.sort_unstable();
            ids.dedup();
            for &id in &ids {
                let lesson = store.get(id).map_err(failed)?.ok_or(unknown(id))?;
                if !any_repository && !applies_to(&scope, &lesson) {
                    return Err(Error::Refused(format!(
                        "lesson {id} is another repository's; --any-repository forgets it"
                    )));
                }
            }
            open(Access::Write)?.0.forget(&ids).map_err(failed)?;
            print_outcome(
                json,
                json!({"forgotten": ids}),
                format!("Forgot {}.", counted(ids.len(), "lesson")),
            )
        }
        ReflectionsCommand::Import { file, here } => {
            let lessons = read_export(&file, &scope, here)?;
            let added = open(Access::Write)?.0.add(lessons).map_err(failed)?;
            let elsewhere = added.iter().filter(|lesson| !applies_to(&scope, lesson)).count();
            let hint = if elsewhere > 0 {
                format!(" {elsewhere} are for other repositories; --here copies them to this one.")
            } else {
                String::new()
            };
            print_outcome(
                json,
                json!({"imported": added.len(), "for_other_repositories": elsewhere}),
                format!("Imported {}.{hint}", counted(added.len(), "lesson")),
            )
        }
    }
}

fn applies_to(scope: &str, lesson: &Lesson) -> bool {
    [scope, Lesson::GLOBAL].contains(&&*lesson.scope)
}

fn print_outcome(as_json: bool, value: Value, text: String) -> Result<(), Error> {
    if as_json { terminal::print_json(&value) } else { terminal::print(format_args!("{text}\n")) }
}

fn read_export(file: &Path, scope: &str, here: bool) -> Result<Vec<Lesson>, Error> {
    let text = without_keys(&if file == "-" { terminal::read_stdin()? } else { read_text(file)? });
    let read = |line: &str| {
        if line.starts_with('[') {
            return Err(
                "it is a list, and an export has one lesson a line; `bogie reflections export` prints one"
                    .into(),
            );
        }
        let mut fields: serde_json::Map<_, _> = serde_json::from_str(line)
            .map_err(|error| format!("it is no JSON object: {error}").replace("line 1 ", ""))?;
        if let Some(format) =
            fields.remove("format").filter(|format| FORMATS.iter().all(|known| format != known))
        {
            return Err(format!(
                "it has format {format} and this Bogie reads {} and {}",
                FORMATS[0], FORMATS[1]
            ));
        }
        fields.retain(|name, _| name != "retired" && name != "recalled");
        let mut lesson: Lesson = serde_path_to_error::deserialize(Value::from(fields))
            .map_err(|error| bogie_rail::clip(&error.to_string(), 400).into_owned())?;
        lesson.scope = lesson.scope.trim().into();
        if lesson.scope.eq_ignore_ascii_case(Lesson::GLOBAL) {
            lesson.scope = Lesson::GLOBAL.into();
        } else if here || lesson.scope.is_empty() {
            lesson.scope = scope.into();
        }
        lesson.cleaned()
    };
    // When exports have been concatenated, a byte order mark can begin any line.
    let lines = text
        .lines()
        .map(|line| line.trim_start_matches('\u{feff}'))
        .enumerate()
        .filter(|(_, line)| !line.trim().is_empty());
    lines
        .map(|(index, line)| {
            read(line).map_err(|cause| Error::Refused(format!("{}:{}: {cause}", file.display(), index + 1)))
        })
        .collect()
}

fn lesson_json(lesson: &Lesson) -> Value {
    let mut value = json!(lesson);
    value["retired"] = lesson.is_retired().into();
    value
}

fn list(lessons: &[Lesson], scope: &str, recalled: Option<&[Lesson]>, as_json: bool) -> Result<(), Error> {
    let is_recalled = |lesson: &Lesson| recalled.map(|recalled| recalled.contains(lesson));
    if as_json {
        let entry = |lesson| {
            let mut entry = lesson_json(lesson);
            if let Some(recalled) = is_recalled(lesson) {
                entry["recalled"] = recalled.into();
            }
            entry
        };
        return terminal::print_json(&Vec::from_iter(lessons.iter().map(entry)));
    }
    if lessons.is_empty() {
        terminal::eprint(if recalled.is_some() {
            "No lesson matches.\n"
        } else {
            "There are no lessons for this repository yet.\n"
        });
    }
    let row = |lesson: &Lesson| {
        let tags = [
            ("recalled", is_recalled(lesson) == Some(true)),
            ("global", lesson.scope == Lesson::GLOBAL),
            ("elsewhere", !applies_to(scope, lesson)),
            ("retired", lesson.is_retired()),
        ];
        let tags: String =
            tags.iter().filter(|(_, holds)| *holds).map(|(mark, _)| format!("[{mark}] ")).collect();
        format!(
            "{STRONG}{:>4}{STRONG:#}  {FAINT}{tags}{FAINT:#}{}\n",
            lesson.id,
            one_line(&lesson.text(), 160)
        )
    };
    terminal::print(lessons.iter().map(row).collect::<String>())
}

fn show(lesson: &Lesson, as_json: bool) -> Result<(), Error> {
    if as_json {
        return terminal::print_json(&lesson_json(lesson));
    }
    let run = lesson.run.as_ref().map(|run| format!(" ({run})")).unwrap_or_default();
    let retired = if lesson.is_retired() { "; retired" } else { "" };
    let rows = [
        ("when", lesson.when.clone()),
        ("advice", lesson.advice.clone()),
        ("evidence", lesson.evidence.clone()),
        ("keywords", lesson.keywords.join(", ")),
        ("from", format!("{}{run}", lesson.outcome.source())),
        ("scope", lesson.scope.clone()),
        (
            "record",
            format!(
                "learnt {}; shown to {} that passed and {} that failed{retired}",
                counted(lesson.seen, "time"),
                counted(lesson.helped, "run"),
                lesson.failed
            ),
        ),
    ];
    let rows = rows
        .into_iter()
        .chain(lesson.examples.iter().map(|example| ("example", example.clone())))
        .filter(|(_, text)| !text.is_empty())
        .map(|(label, text)| format!("{FAINT}{label:<10}{FAINT:#}{}\n", sanitize(&text)));
    terminal::print(rows.collect::<String>())
}
