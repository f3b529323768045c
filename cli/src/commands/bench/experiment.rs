//! Reads an experiment's file, and combines it with the flags into a config for each arm. A plain run of a
//! suite is an experiment with one arm.

use std::path::{Path, PathBuf};
use std::time::Duration;

use bogie_bench::{Agent, EnvironmentKind, RunConfig, Selection, Suite};
use bogie_harness::{
    ConfigBundle, Error, Home, Launch, Settings, add_options_to_schema, parse_toml, read_text,
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::args::{AttemptOptions, SuiteOptions};
use super::arm::Arm;
use super::matrix;

/// Several configurations, to be compared on the same instances.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("required" = ["suite"], "anyOf" = [{"required": ["arms"]}, {"required": ["matrix"]}]))]
pub struct Experiment {
    /// A file of instances, a folder of Harbor's tasks, or the name of a dataset.
    suite: String,
    /// The dataset's configuration.
    subset: Option<String>,
    /// The dataset's split.
    split: Option<String>,
    /// The dataset's revision.
    revision: Option<String>,
    /// The ids of the only instances to run.
    only: Vec<String>,
    /// A regular expression that the instances' ids must match.
    filter: Option<String>,
    /// How many instances to draw at random.
    sample: Option<usize>,
    /// The seed of that draw.
    seed: Option<u64>,
    /// Where attempts and tests run.
    env: Option<EnvironmentKind>,
    /// How often each arm attempts each instance.
    repeats: Option<u32>,
    /// How long one instance's tests may take.
    #[serde(with = "bogie_rail::duration")]
    #[schemars(with = "Option<bogie_rail::Timeout>")]
    test_timeout: Option<Duration>,
    /// More paths that attempts on this machine may read.
    show: Vec<PathBuf>,
    /// A Python that has the suite's official grader, or a clone of that grader's repository.
    grader: Option<PathBuf>,
    /// More flags for `harbor trial start`, quoted as in a shell.
    harbor_flags: Option<String>,
    /// Whether the worktrees that a flow did not choose are graded too.
    pub oracle: bool,
    /// The arm that each other is compared with.
    pub baseline: Option<String>,
    /// The settings that all arms share.
    settings: Settings,
    /// A list of values for any key of an arm. Each combination is an arm, or is added to each of `arms`.
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    matrix: toml::Table,
    #[serde(rename = "arms")]
    #[schemars(with = "Vec<Arm>")]
    arm_tables: Vec<toml::Spanned<toml::Table>>,
    #[serde(skip)]
    parsed_arms: Vec<Arm>,
    /// The folder that the experiment's relative paths start from.
    #[serde(skip)]
    folder: PathBuf,
}

impl Experiment {
    /// Reads `suite` if it is an experiment's `.toml`. Otherwise makes an experiment with one arm from the
    /// flags.
    pub fn new(suite: &str, attempt_options: &AttemptOptions) -> Result<Self, Error> {
        let file = Path::new(suite);
        let folder = std::env::current_dir().unwrap_or_default();
        let AttemptOptions { agent, agent_key, flow, args, .. } = attempt_options;
        if !file.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml")) {
            let arm = Arm {
                agent: agent.clone(),
                agent_keys: agent_key.clone(),
                flow: flow.clone(),
                args: args.clone(),
                ..Arm::default()
            };
            return Ok(Self { suite: suite.into(), parsed_arms: vec![arm], folder, ..Self::default() });
        }
        let text = read_text(file)?;
        let explain = |error| match misplaced_key(&text) {
            Some(key) => {
                Error::Refused(format!("{suite}: `{key}` belongs at the top of the file, above every table"))
            }
            None => error,
        };
        let mut experiment: Self = parse_toml(file, &text).map_err(explain)?;
        let problems = [
            (
                agent.is_some() || flow.is_some() || !agent_key.is_empty(),
                "its arms say what --agent, --agent-key and --flow would",
            ),
            (experiment.suite.is_empty(), "it needs a `suite`"),
            (
                experiment.arm_tables.is_empty() && experiment.matrix.is_empty(),
                "it needs at least one [[arms]] table, or a [matrix]",
            ),
        ];
        if let Some((_, cause)) = problems.into_iter().find(|(applies, _)| *applies) {
            return Err(explain(Error::Refused(format!("{suite}: {cause}"))));
        }
        experiment.parsed_arms = experiment
            .parse_arms(&text)
            .map_err(|cause| explain(Error::Refused(format!("{suite}{cause}"))))?;
        experiment.folder = folder.join(file.parent().unwrap_or(file));
        let relative_suite = experiment.folder.join(&experiment.suite);
        if relative_suite.exists() {
            experiment.suite = relative_suite.display().to_string();
        }
        Ok(experiment)
    }

    /// The arms of the file with this `text`. The error is what follows the file's name.
    fn parse_arms(&self, text: &str) -> Result<Vec<Arm>, String> {
        for table in &self.arm_tables {
            let line = text.get(..table.span().start).unwrap_or_default().matches('\n').count() + 1;
            let arm = Arm::parse(table.get_ref().clone())
                .map_err(|cause| format!(":{line}: in this arm, {cause}"))?;
            if arm.name.is_empty() {
                return Err(format!(":{line}: each arm needs a `name`"));
            }
        }
        let tables = self.arm_tables.iter().map(|table| table.get_ref().clone()).collect();
        let arms = matrix::expand(&self.matrix, tables)
            .and_then(|tables| tables.into_iter().map(Arm::parse).collect());
        arms.map_err(|cause| format!(": [matrix]: {cause}"))
    }

    /// Selects the instances. The flags override the experiment's file.
    pub fn selection(&self, SuiteOptions { instances, .. }: &SuiteOptions) -> Result<Selection, Error> {
        let mut selection = Selection::default();
        selection.source.clone_from(&self.suite);
        selection.subset = instances.subset.clone().or(self.subset.clone());
        selection.split = instances.split.clone().or(self.split.clone());
        selection.revision = instances.revision.clone().or(self.revision.clone());
        selection.only.clone_from(if instances.only.is_empty() { &self.only } else { &instances.only });
        selection.filter = instances.filter.clone().or(self.filter.clone());
        selection.sample =
            instances.sample.or(self.sample).map(|size| (size, instances.seed.or(self.seed).unwrap_or(0)));
        match selection.sample.is_none() && instances.seed.or(self.seed).is_some() {
            true => Err(Error::Refused("a seed is for drawing a sample; give --sample too".into())),
            false => Ok(selection),
        }
    }

    /// Returns a config with the parts that every arm shares.
    pub fn config(
        &self,
        suite_options: &SuiteOptions,
        suite: &Suite,
        agent: Agent,
    ) -> Result<RunConfig, Error> {
        let mut config = RunConfig::new(agent);
        // Harbor's tasks change their container at will, which the sandbox exists to prevent.
        if suite.is_harbor() {
            config.env = EnvironmentKind::Docker;
            config.sandbox = false;
        }
        config.env = suite_options.env.or(self.env).unwrap_or(config.env);
        // A link is not followed: a virtual environment's Python is one.
        let grader = suite_options.grader.clone().or(self.grader.as_ref().map(|path| self.folder.join(path)));
        config.grader = grader.map(|path| std::path::absolute(&path).unwrap_or(path));
        let harbor_flags = suite_options.harbor_flags.as_ref().or(self.harbor_flags.as_ref());
        config.harbor_flags = shlex::split(harbor_flags.map_or("", String::as_str))
            .ok_or_else(|| Error::Refused("--harbor-flags has a quote that is never closed".into()))?;
        config.test_timeout = suite_options.test_timeout.or(self.test_timeout).unwrap_or(config.test_timeout);
        let shown =
            self.show.iter().map(|path| self.folder.join(path)).chain(suite_options.show.iter().cloned());
        config.show = shown.map(|path| path.canonicalize().unwrap_or(path)).collect();
        Ok(config)
    }

    /// Returns each arm's name and config. An arm's settings override the flags, which override the file's
    /// `settings`.
    pub async fn arms(
        &self,
        home: &Home,
        suite: &Suite,
        suite_options: &SuiteOptions,
        attempt_options: &AttemptOptions,
        flags: &Launch,
    ) -> Result<Vec<(String, RunConfig)>, Error> {
        let mut arms = Vec::new();
        for arm in &self.parsed_arms {
            let layers = [
                (self.settings.clone(), self.folder.clone()),
                (flags.settings.clone(), std::env::current_dir().unwrap_or_default()),
                (arm.settings.clone(), self.folder.clone()),
            ];
            let mut launch = Launch::default();
            launch.workspace = flags.workspace.clone();
            launch.settings = ConfigBundle::merge(layers);
            let mut config = self.config(suite_options, suite, Agent::None)?;
            config.repeats = arm.repeats.or(attempt_options.repeats).or(self.repeats).unwrap_or(1);
            config.grade = !attempt_options.no_grade;
            arm.fill_config(&mut config, home, launch, &self.folder).await.map_err(|error| match error {
                cause if cause.is_refusal() && !arm.name.is_empty() => {
                    Error::Refused(format!("the arm `{}`: {cause}", arm.name))
                }
                error => error,
            })?;
            arms.push((arm.name.clone(), config));
        }
        Ok(arms)
    }
}

/// A key of the whole experiment that `text` has in one of its tables. In TOML, each line below a table's heading is the table's.
fn misplaced_key(text: &str) -> Option<String> {
    let file: toml::Table = text.parse().ok()?;
    let schema = schema();
    let arms = file.get("arms").and_then(toml::Value::as_array).into_iter().flatten();
    let of_arms = arms.chain(file.get("matrix")).map(|table| (table, "Arm"));
    of_arms.chain(file.get("settings").map(|table| (table, "Settings"))).find_map(|(table, kind)| {
        let is_misplaced = |key: &&String| {
            schema["properties"].get(key).is_some() && schema["$defs"][kind]["properties"].get(key).is_none()
        };
        table.as_table()?.keys().filter(|key| *key != "settings").find(is_misplaced).cloned()
    })
}

/// The JSON Schema of an experiment's file.
pub fn schema() -> serde_json::Value {
    let mut schema = schemars::schema_for!(Experiment).to_value();
    let definitions = &mut schema["$defs"];
    add_options_to_schema(&mut definitions["Settings"]);
    for (key, setting) in definitions["Settings"]["properties"].clone().as_object().into_iter().flatten() {
        definitions["Arm"]["properties"][key] = setting.clone();
    }
    definitions["Arm"]["additionalProperties"] = false.into();
    schema
}
