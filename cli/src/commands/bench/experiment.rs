//! An experiment's file, and the recipes that it and the flags come to. A lone run is an experiment with one arm.

use std::path::{Path, PathBuf};
use std::time::Duration;

use bogie_bench::{Agent, Bogie, Env, Peer, Recipe, Selection};
use bogie_harness::{ContextStrategy, Effort, Error, Home, Kit, Launch, Settings, parse_toml, read_text};
use bogie_reflections::Access;
use serde::Deserialize;

use super::args::{Actor, Setting};
use crate::render::terminal;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Experiment {
    suite: String,
    split: Option<String>,
    revision: Option<String>,
    only: Vec<String>,
    filter: Option<String>,
    sample: Option<usize>,
    seed: Option<u64>,
    env: Option<Env>,
    repeats: Option<u32>,
    #[serde(with = "humantime_serde")]
    test_timeout: Option<Duration>,
    show: Vec<PathBuf>,
    /// What all arms share, limits above all.
    settings: Settings,
    arms: Vec<Arm>,
    /// Where its paths start.
    #[serde(skip)]
    folder: PathBuf,
}

/// It has no limits of its own, so that arms can be compared.
#[derive(Default, Deserialize)]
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
    /// The experiment that `suite` names, or else one run of that suite by `actor`.
    pub fn new(suite: &str, actor: &Actor) -> Result<Self, Error> {
        let (file, folder) = (Path::new(suite), std::env::current_dir().unwrap_or_default());
        let Actor { agent, agent_key, flow, args, .. } = actor;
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
        let faults = [
            (
                agent.is_some() || flow.is_some() || !agent_key.is_empty(),
                "its arms say what --agent, --agent-key and --flow would",
            ),
            (experiment.suite.is_empty(), "it needs a `suite`"),
            (experiment.arms.is_empty(), "it needs at least one [[arms]] table"),
            (experiment.arms.iter().any(|arm| arm.name.is_empty()), "each arm needs a `name`"),
        ];
        if let Some((_, cause)) = faults.into_iter().find(|(is_so, _)| *is_so) {
            return Err(Error::Refused(format!("{suite}: {cause}")));
        }
        experiment.folder = folder.join(file.parent().unwrap_or(file));
        let beside = experiment.folder.join(&experiment.suite);
        if beside.exists() {
            experiment.suite = beside.display().to_string();
        }
        Ok(experiment)
    }

    /// The flags on top of the file.
    pub fn selection(&self, Setting { choice, .. }: &Setting) -> Result<Selection, Error> {
        let mut selection = Selection::default();
        selection.source.clone_from(&self.suite);
        selection.split = choice.split.clone().or(self.split.clone());
        selection.revision = choice.revision.clone().or(self.revision.clone());
        selection.only.clone_from(if choice.only.is_empty() { &self.only } else { &choice.only });
        selection.filter = choice.filter.clone().or(self.filter.clone());
        selection.sample =
            choice.sample.or(self.sample).map(|size| (size, choice.seed.or(self.seed).unwrap_or(0)));
        match selection.sample.is_none() && choice.seed.or(self.seed).is_some() {
            true => Err(Error::Refused("a seed is for drawing a sample; give --sample too".into())),
            false => Ok(selection),
        }
    }

    /// What every arm shares.
    pub fn recipe(&self, setting: &Setting, agent: Agent) -> Recipe {
        let mut recipe = Recipe::new(agent);
        recipe.env = setting.env.or(self.env).unwrap_or(recipe.env);
        recipe.test_timeout = setting.test_timeout.or(self.test_timeout).unwrap_or(recipe.test_timeout);
        let shown = self.show.iter().map(|path| self.folder.join(path)).chain(setting.show.iter().cloned());
        recipe.show = shown.map(|path| path.canonicalize().unwrap_or(path)).collect();
        recipe
    }

    /// Each arm's settings lie on top of the flags, and those on top of the file's.
    pub async fn arms(
        &self,
        home: &Home,
        setting: &Setting,
        actor: &Actor,
        flags: &Launch,
    ) -> Result<Vec<(String, Recipe)>, Error> {
        let mut arms = Vec::new();
        for arm in &self.arms {
            let layers = [
                (self.settings.clone(), self.folder.clone()),
                (flags.settings.clone(), std::env::current_dir().unwrap_or_default()),
                (arm.settings(), self.folder.clone()),
            ];
            let mut launch = Launch::default();
            (launch.workspace, launch.settings) = (flags.workspace.clone(), Kit::merge(layers));
            let mut recipe = self.recipe(setting, Agent::None);
            (recipe.repeats, recipe.grade) = (actor.repeats.or(self.repeats).unwrap_or(1), !actor.no_grade);
            arm.fill(&mut recipe, home, launch, &self.folder).await.map_err(|error| match error {
                Error::Refused(cause) if !arm.name.is_empty() => {
                    Error::Refused(format!("the arm `{}`: {cause}", arm.name))
                }
                error => error,
            })?;
            arms.push((arm.name.clone(), recipe));
        }
        Ok(arms)
    }
}

impl Arm {
    fn settings(&self) -> Settings {
        let mut settings = Settings::default();
        (settings.model, settings.base_url) = (self.model.clone(), self.base_url.clone());
        (settings.context_window, settings.effort) = (self.context_window, self.effort);
        (settings.role, settings.context_strategy) = (self.role.clone(), self.context_strategy);
        (settings.with, settings.without) = (self.with.clone(), self.without.clone());
        settings
    }

    async fn fill(
        &self,
        recipe: &mut Recipe,
        home: &Home,
        launch: Launch,
        folder: &Path,
    ) -> Result<(), Error> {
        let mut settings = launch.settings.clone();
        let name = self.agent.as_deref().unwrap_or("bogie");
        let is_bogie = name.trim().eq_ignore_ascii_case("bogie");
        let faults = [
            (
                settings.worktree == Some(true) || !settings.sandbox.allow_write.is_empty(),
                "--worktree and --allow-write do not apply: each attempt has a copy of its own",
            ),
            (!is_bogie && self.flow.is_some(), "only Bogie can run a flow"),
            (self.flow.is_none() && !self.args.is_empty(), "`args` are for a flow"),
        ];
        if let Some((_, cause)) = faults.into_iter().find(|(is_so, _)| *is_so) {
            return Err(Error::Refused(cause.into()));
        }
        recipe.keys.clone_from(&self.agent_keys);
        recipe.agent = match &*name.trim().to_lowercase() {
            "gold" => Agent::Gold,
            "none" => Agent::None,
            "bogie" => {
                let (bogie, kit) = self.bogie(home, launch, folder).await?;
                recipe.keys.extend(kit.key_variable.map(Into::into));
                settings = kit.settings;
                Agent::Bogie(bogie.into())
            }
            _ => {
                if settings.max_cost.is_some()
                    || settings.max_tokens.is_some()
                    || settings.max_turns.is_some()
                {
                    terminal::warn("of the limits on an attempt, a command is held only to --timeout");
                }
                let mut peer = Peer::default();
                (peer.command, peer.model, peer.base_url) = (name.into(), settings.model, settings.base_url);
                Agent::Command(peer)
            }
        };
        (recipe.sandbox, recipe.hosts) =
            (settings.sandbox.enabled != Some(false), settings.sandbox.allow_hosts);
        recipe.timeout = settings.timeout.unwrap_or(recipe.timeout);
        Ok(())
    }

    async fn bogie(&self, home: &Home, mut launch: Launch, folder: &Path) -> Result<(Bogie, Kit), Error> {
        const RAIL: &str = "reflections";
        let (mut bogie, settings) = (Bogie::default(), &mut launch.settings);
        // Lessons make attempts depend on one another, so they must be asked for.
        if settings.without.iter().any(|rail| rail == RAIL) {
        } else if settings.reflections.store.is_some() {
            let lessons = bogie_harness::lessons(home, &launch, Access::Read)?.0.list(None);
            let lessons = lessons.map_err(|error| Error::Refused(error.to_string()))?;
            bogie.lessons = Some(lessons.iter().map(crate::commands::reflections::exported).collect());
        } else if settings.with.iter().any(|rail| rail == RAIL) {
            bogie.lessons = Some(Vec::new());
        } else {
            settings.without.push(RAIL.into());
        }
        let flow = self.flow.as_ref().map(|flow| {
            if flow.contains(['/', '.']) { folder.join(flow).display().to_string() } else { flow.clone() }
        });
        let mut kit = Kit::pack(home, launch, flow.as_deref().map(|flow| (flow, &self.args[..]))).await?;
        kit.warnings.iter().for_each(|warning| terminal::warn(warning));
        (bogie.files, bogie.flow, bogie.arguments) =
            (std::mem::take(&mut kit.files), kit.flow.take(), self.args.clone());
        let settings = &kit.settings;
        (bogie.model, bogie.base_url) =
            (settings.model.clone().unwrap_or_default(), settings.base_url.clone());
        (bogie.max_tokens, bogie.max_cost) = (settings.max_tokens, settings.max_cost);
        Ok((bogie, kit))
    }
}
