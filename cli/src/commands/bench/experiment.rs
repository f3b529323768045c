//! Reads an experiment's file, and combines it with the flags into a config for each arm. A plain run of a
//! suite is an experiment with one arm.

use std::path::{Path, PathBuf};
use std::time::Duration;

use bogie_bench::{Agent, BogieAgent, CommandAgent, EnvironmentKind, RunConfig, Selection};
use bogie_harness::{
    ConfigBundle, ContextStrategy, Effort, Error, Home, Launch, Settings, parse_toml, read_text,
};
use bogie_reflections::Access;
use schemars::JsonSchema;
use serde::Deserialize;

use super::args::{AttemptOptions, SuiteOptions};
use crate::render::terminal;

/// Several configurations, to be compared on the same instances.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("required" = ["suite", "arms"]))]
pub struct Experiment {
    /// A file of instances, or the name of a dataset.
    suite: String,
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
    #[serde(with = "humantime_serde")]
    #[schemars(with = "Option<String>")]
    test_timeout: Option<Duration>,
    /// More paths that attempts on this machine may read.
    show: Vec<PathBuf>,
    /// The settings that all arms share, above all their limits.
    settings: Settings,
    arms: Vec<Arm>,
    /// The folder that the experiment's relative paths start from.
    #[serde(skip)]
    folder: PathBuf,
}

/// One configuration to compare. An arm cannot set limits of its own, so that arms stay comparable.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Arm {
    name: String,
    agent: Option<String>,
    agent_keys: Vec<String>,
    flow: Option<String>,
    args: Vec<String>,
    model: Option<String>,
    base_url: Option<String>,
    context_window: Option<u64>,
    effort: Option<Effort>,
    role: Option<String>,
    with: Vec<String>,
    without: Vec<String>,
    context_strategy: Option<ContextStrategy>,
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
            return Ok(Self { suite: suite.into(), arms: vec![arm], folder, ..Self::default() });
        }
        let mut experiment: Self = parse_toml(file, &read_text(file)?)?;
        let problems = [
            (
                agent.is_some() || flow.is_some() || !agent_key.is_empty(),
                "its arms say what --agent, --agent-key and --flow would",
            ),
            (experiment.suite.is_empty(), "it needs a `suite`"),
            (experiment.arms.is_empty(), "it needs at least one [[arms]] table"),
            (experiment.arms.iter().any(|arm| arm.name.is_empty()), "each arm needs a `name`"),
        ];
        if let Some((_, cause)) = problems.into_iter().find(|(applies, _)| *applies) {
            return Err(Error::Refused(format!("{suite}: {cause}")));
        }
        experiment.folder = folder.join(file.parent().unwrap_or(file));
        let relative_suite = experiment.folder.join(&experiment.suite);
        if relative_suite.exists() {
            experiment.suite = relative_suite.display().to_string();
        }
        Ok(experiment)
    }

    /// Selects the instances. The flags override the experiment's file.
    pub fn selection(&self, SuiteOptions { instances, .. }: &SuiteOptions) -> Result<Selection, Error> {
        let mut selection = Selection::default();
        selection.source.clone_from(&self.suite);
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
    pub fn config(&self, suite_options: &SuiteOptions, agent: Agent) -> RunConfig {
        let mut config = RunConfig::new(agent);
        config.env = suite_options.env.or(self.env).unwrap_or(config.env);
        config.test_timeout = suite_options.test_timeout.or(self.test_timeout).unwrap_or(config.test_timeout);
        let shown =
            self.show.iter().map(|path| self.folder.join(path)).chain(suite_options.show.iter().cloned());
        config.show = shown.map(|path| path.canonicalize().unwrap_or(path)).collect();
        config
    }

    /// Returns each arm's name and config. An arm's settings override the flags, which override the file's
    /// `settings`.
    pub async fn arms(
        &self,
        home: &Home,
        suite_options: &SuiteOptions,
        attempt_options: &AttemptOptions,
        flags: &Launch,
    ) -> Result<Vec<(String, RunConfig)>, Error> {
        let mut arms = Vec::new();
        for arm in &self.arms {
            let layers = [
                (self.settings.clone(), self.folder.clone()),
                (flags.settings.clone(), std::env::current_dir().unwrap_or_default()),
                (arm.settings(), self.folder.clone()),
            ];
            let mut launch = Launch::default();
            launch.workspace = flags.workspace.clone();
            launch.settings = ConfigBundle::merge(layers);
            let mut config = self.config(suite_options, Agent::None);
            config.repeats = attempt_options.repeats.or(self.repeats).unwrap_or(1);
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

impl Arm {
    fn settings(&self) -> Settings {
        let mut settings = Settings::default();
        settings.model = self.model.clone();
        settings.base_url = self.base_url.clone();
        settings.context_window = self.context_window;
        settings.effort = self.effort;
        settings.role = self.role.clone();
        settings.context_strategy = self.context_strategy;
        settings.with = self.with.clone();
        settings.without = self.without.clone();
        settings
    }

    async fn fill_config(
        &self,
        config: &mut RunConfig,
        home: &Home,
        launch: Launch,
        folder: &Path,
    ) -> Result<(), Error> {
        let mut settings = launch.settings.clone();
        let name = self.agent.as_deref().unwrap_or("bogie");
        let is_bogie = name.trim().eq_ignore_ascii_case("bogie");
        let problems = [
            (
                settings.worktree == Some(true) || !settings.sandbox.allow_write.is_empty(),
                "--worktree and --allow-write do not apply: each attempt has a copy of its own",
            ),
            (settings.setup.is_some(), "--setup does not apply: each instance has a set-up of its own"),
            (!settings.sandbox.allow_read.is_empty(), "--allow-read does not apply: use --show"),
            (!is_bogie && self.flow.is_some(), "only Bogie can run a flow"),
            (self.flow.is_none() && !self.args.is_empty(), "`args` are for a flow"),
        ];
        if let Some((_, cause)) = problems.into_iter().find(|(applies, _)| *applies) {
            return Err(Error::Refused(cause.into()));
        }
        config.keys.clone_from(&self.agent_keys);
        config.agent = match &*name.trim().to_lowercase() {
            "gold" => Agent::Gold,
            "none" => Agent::None,
            "bogie" => {
                let (bogie, bundle) = self.bogie_agent(home, launch, folder).await?;
                config.keys.extend(bundle.key_variables);
                config.variables.extend(bundle.variables);
                settings = bundle.settings;
                Agent::Bogie(bogie.into())
            }
            _ => {
                if settings.max_cost.is_some()
                    || settings.max_tokens.is_some()
                    || settings.max_turns.is_some()
                {
                    terminal::warn("of the limits on an attempt, a command is held only to --timeout");
                }
                let mut peer = CommandAgent::default();
                peer.command = name.into();
                peer.model = settings.model;
                peer.base_url = settings.base_url;
                Agent::Command(peer)
            }
        };
        config.sandbox = settings.sandbox.enabled != Some(false);
        config.hosts = settings.sandbox.allow_hosts;
        config.timeout = settings.timeout.unwrap_or(config.timeout);
        Ok(())
    }

    async fn bogie_agent(
        &self,
        home: &Home,
        mut launch: Launch,
        folder: &Path,
    ) -> Result<(BogieAgent, ConfigBundle), Error> {
        let lessons_rail = bogie_harness::built_in_rail(bogie_rail::Capability::Lessons);
        let mut bogie = BogieAgent::default();
        let settings = &mut launch.settings;
        // Lessons make attempts depend on one another, so the rail is off unless the user asks for it.
        let is_left_out = settings.without.contains(&lessons_rail);
        if !is_left_out {
            if settings.reflections.store.is_some() {
                let (mut store, _) = bogie_harness::lessons(home, &launch, Access::Read)?;
                let lessons = store.list(None).map_err(|error| Error::Refused(error.to_string()))?;
                bogie.lessons = Some(lessons.iter().map(crate::commands::reflections::export_line).collect());
            } else if settings.with.contains(&lessons_rail) {
                bogie.lessons = Some(Vec::new());
            } else {
                settings.without.push(lessons_rail);
            }
        }
        let flow = self.flow.as_ref().map(|flow| {
            if flow.contains(['/', '.']) { folder.join(flow).display().to_string() } else { flow.clone() }
        });
        let mut bundle =
            ConfigBundle::pack(home, launch, flow.as_deref().map(|flow| (flow, &self.args[..]))).await?;
        for warning in &bundle.warnings {
            terminal::warn(warning);
        }
        bogie.files = std::mem::take(&mut bundle.files);
        bogie.flow = bundle.flow.take();
        bogie.arguments = self.args.clone();
        let settings = &bundle.settings;
        bogie.model = settings.model.clone().unwrap_or_default();
        bogie.base_url = settings.base_url.clone();
        bogie.max_tokens = settings.max_tokens;
        bogie.max_cost = settings.max_cost;
        Ok((bogie, bundle))
    }
}
