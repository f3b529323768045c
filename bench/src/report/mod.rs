//! What runs show, and whether they differ by more than noise.

mod attempts;
mod page;
mod statistics;
mod table;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bogie_rail::Usd;
use serde::Serialize;

use crate::config::Agent;
use crate::error::Result;
use crate::results::manifest::Manifest;
use crate::results::outcome::{self, AttemptStatus, Outcome};
use crate::results::{self, official};
pub use attempts::Attempt;

const SIGNIFICANT: f64 = 0.05;

/// Some runs side by side. It prints as a table, and its JSON is what `--json` prints.
#[derive(Debug, Serialize)]
pub struct Report {
    arms: Vec<Arm>,
    comparisons: Vec<Comparison>,
    /// What a reader must know before believing the rest.
    notes: Vec<String>,
}

/// The results of one run.
#[derive(Debug, Serialize)]
struct Arm {
    name: String,
    agent: String,
    instances: usize,
    repeats: u32,
    /// The attempts that were graded, that the machine failed, or that have no prediction.
    attempts: usize,
    resolved: usize,
    /// The mean over instances of the share of their attempts that resolved them.
    rate: Option<f64>,
    interval: Option<[f64; 2]>,
    /// pass@k for k from 1, up to the fewest attempts that any instance has.
    pass_at: Vec<f64>,
    input_tokens: u64,
    cached_tokens: u64,
    output_tokens: u64,
    cost_usd: Option<Usd>,
    cost_per_attempt: Option<f64>,
    cost_per_resolved: Option<f64>,
    endings: BTreeMap<String, usize>,
    results: BTreeMap<&'static str, usize>,
    by_instance: BTreeMap<String, Score>,
}

/// One arm's attempts at one instance.
#[derive(Debug, Default, Serialize)]
struct Score {
    attempts: usize,
    resolved: usize,
    machine_failures: usize,
    /// For each graded repeat, whether it resolved the instance.
    #[serde(skip)]
    graded: BTreeMap<u32, bool>,
}

#[derive(Debug, Serialize)]
struct Comparison {
    first: String,
    second: String,
    /// The number of instances that both arms have graded.
    instances: usize,
    /// The number of those instances on which the second arm did better.
    wins: usize,
    /// The number of those instances on which the second arm did worse.
    losses: usize,
    /// The second arm's rate minus the first's, on those instances.
    difference: f64,
    p: f64,
    /// `p`, corrected for the number of comparisons.
    adjusted_p: f64,
    within_noise: bool,
}

impl Report {
    /// Reads each run or experiment in `folders`, and brings its official files up to date.
    pub fn publish(folders: &[PathBuf]) -> Result<Self> {
        let report = Self::read(folders)?;
        for folder in folders {
            results::folder::runs(folder)?
                .iter()
                .try_for_each(|(run, manifest)| official::publish(run, manifest))?;
        }
        Ok(report)
    }

    /// Like [`publish`](Self::publish), but writes nothing.
    pub fn read(folders: &[PathBuf]) -> Result<Self> {
        let runs: Vec<_> =
            folders.iter().map(|folder| results::folder::runs(folder)).collect::<Result<Vec<_>>>()?.concat();
        let short =
            |folder: &Path| folder.canonicalize().ok()?.file_name().map(|name| name.display().to_string());
        let mut arms = Vec::new();
        for (folder, manifest) in &runs {
            let name = short(folder).filter(|name| {
                runs.iter().filter(|(other, _)| short(other).as_ref() == Some(name)).count() == 1
            });
            arms.push(Arm::of(name.unwrap_or(folder.display().to_string()), folder, manifest)?);
        }
        let pairs = arms
            .iter()
            .enumerate()
            .flat_map(|(at, first)| arms[at + 1..].iter().map(move |second| (first, second)));
        let mut comparisons: Vec<_> = pairs.map(|(first, second)| Comparison::of(first, second)).collect();
        let all: Vec<_> = comparisons.iter().map(|pair| pair.p).collect();
        for pair in &mut comparisons {
            pair.adjusted_p = statistics::holm(pair.p, &all);
            pair.within_noise = pair.adjusted_p >= SIGNIFICANT;
        }
        let manifests: Vec<_> = runs.iter().map(|(_, manifest)| manifest).collect();
        Ok(Self { notes: notes(&arms, &manifests), arms, comparisons })
    }
}

impl Arm {
    fn of(name: String, folder: &Path, manifest: &Manifest) -> Result<Self> {
        let mut spends = Vec::new();
        let mut by_instance = BTreeMap::<_, Score>::new();
        let mut endings = BTreeMap::new();
        let mut results = BTreeMap::new();
        for (id, repeat) in manifest
            .suite
            .only
            .iter()
            .flat_map(|id| (1..=manifest.config.repeats).map(move |repeat| (id, repeat)))
        {
            let own = outcome::folder(folder, id, repeat);
            let outcome = Outcome::load(&own)?;
            let spent = outcome.spent_so_far(&own, id);
            let lacks_prediction = manifest.config.agent.skips(id);
            let status = outcome.status(&spent, lacks_prediction);
            *results.entry(status.name()).or_default() += 1;
            if let Some(ending) = outcome.ending {
                *endings.entry(ending.name().to_owned()).or_default() += 1;
            }
            if manifest.config.grade
                && (outcome.grade.is_some() || outcome.fault.is_some() || lacks_prediction)
            {
                let score = by_instance.entry(id.clone()).or_default();
                score.attempts += 1;
                score.resolved += usize::from(outcome.is_resolved());
                if status == AttemptStatus::MachineFailure {
                    score.machine_failures += 1;
                } else {
                    score.graded.insert(repeat, outcome.is_resolved());
                }
            }
            spends.push(spent);
        }
        let scores = || by_instance.values();
        let mean_pass_at = |k| {
            scores().map(|score| statistics::pass_at(k, score.attempts, score.resolved)).sum::<f64>()
                / scores().len() as f64
        };
        let pass_at: Vec<_> =
            (1..=scores().map(|score| score.attempts).min().unwrap_or(0)).map(mean_pass_at).collect();
        let spent = || spends.iter();
        let cost_usd =
            spent().try_fold(Usd::default(), |sum, spent| (!spent.unpriced).then_some(sum + spent.cost_usd));
        let attempts = scores().map(|score| score.attempts).sum();
        let resolved = scores().map(|score| score.resolved).sum();
        let cost_per =
            |count: usize| cost_usd.filter(|_| count > 0).map(|cost| f64::from(cost) / count as f64);
        Ok(Self {
            name,
            agent: manifest.config.agent.label(),
            instances: manifest.suite.only.len(),
            repeats: manifest.config.repeats,
            rate: pass_at.first().copied(),
            // Attempts at one instance are far from independent, so repeats do not add to the count.
            interval: pass_at.first().map(|rate| statistics::interval(*rate, scores().len())),
            input_tokens: spent().map(|spent| spent.usage.input_tokens).sum(),
            cached_tokens: spent().map(|spent| spent.usage.cached_tokens).sum(),
            output_tokens: spent().map(|spent| spent.usage.output_tokens).sum(),
            cost_per_attempt: cost_per(attempts),
            cost_per_resolved: cost_per(resolved),
            attempts,
            resolved,
            pass_at,
            cost_usd,
            endings,
            results,
            by_instance,
        })
    }
}

impl Comparison {
    fn of(first: &Arm, second: &Arm) -> Self {
        // Only repeats that both arms have graded count. An arm with more repeats would win more often by
        // chance.
        let gap = |(id, score): (&String, &Score)| {
            let other = &second.by_instance.get(id)?.graded;
            let pairs = score
                .graded
                .iter()
                .filter_map(|(repeat, was)| Some(f64::from(*other.get(repeat)?) - f64::from(*was)));
            let pairs: Vec<_> = pairs.collect();
            (!pairs.is_empty()).then(|| pairs.iter().sum::<f64>() / pairs.len() as f64)
        };
        let gaps: Vec<_> = first.by_instance.iter().filter_map(gap).collect();
        let [wins, losses] = [1.0, -1.0].map(|sign| gaps.iter().filter(|gap| *gap * sign > 0.0).count());
        let p = statistics::sign_test(wins, losses);
        Self {
            first: first.name.clone(),
            second: second.name.clone(),
            instances: gaps.len(),
            difference: (0.0 + gaps.iter().sum::<f64>()) / gaps.len().max(1) as f64,
            adjusted_p: p,
            within_noise: true,
            wins,
            losses,
            p,
        }
    }
}

fn notes(arms: &[Arm], manifests: &[&Manifest]) -> Vec<String> {
    let mut notes = Vec::new();
    let mut about = |note: &str, applies: &dyn Fn(&Arm, &Manifest) -> bool| {
        let names: Vec<_> = arms
            .iter()
            .zip(manifests)
            .filter(|(arm, manifest)| applies(arm, manifest))
            .map(|(arm, _)| &*arm.name)
            .collect();
        if !names.is_empty() {
            notes.push(format!("{}: {note}", names.join(", ")));
        }
    };
    about("the model is scripted, so these figures say nothing of any model or flow.", &|_, manifest| {
        manifest.config.agent.model().is_some_and(|model| model.starts_with("script/"))
    });
    about("some attempts have not ended, and the rate leaves them out.", &|arm, _| {
        arm.results.contains_key(AttemptStatus::NotRun.name())
            || arm.results.contains_key(AttemptStatus::Interrupted.name())
    });
    about(
        "the machine failed some attempts. They count as unresolved in the rate, and not at all in a comparison.",
        &|arm, _| arm.results.contains_key(AttemptStatus::MachineFailure.name()),
    );
    about(
        "every agent failed, so it may never have started; see each attempt's agent.log, and --show.",
        &|arm, _| arm.resolved == 0 && arm.endings.keys().eq(["failed"]),
    );
    about("the sandbox was off, so the agent could have read the answers.", &|_, manifest| {
        !manifest.config.sandbox
    });
    about("the agent could reach some hosts, and so perhaps the answers.", &|_, manifest| {
        !manifest.config.hosts.is_empty()
    });
    about("more than one release of Bogie worked on it; its manifest names them.", &|_, manifest| {
        manifest.version.contains(',')
    });
    about("an instance is resolved with no change, so it measures nothing.", &|arm, manifest| {
        manifest.config.agent == Agent::None && arm.resolved > 0
    });
    let mut differ = |what: &str, of: &dyn Fn(&Manifest) -> Option<String>| {
        let values =
            std::collections::BTreeSet::from_iter(manifests.iter().filter_map(|manifest| of(manifest)));
        if values.len() > 1 {
            notes.push(format!("These runs differ in their {what}."));
        }
    };
    differ("records; only instances with the same id are paired", &|manifest| Some(manifest.records.clone()));
    differ("releases of Bogie", &|manifest| Some(manifest.version.clone()));
    differ("models", &|manifest| manifest.config.agent.model().map(Into::into));
    differ("environments", &|manifest| Some(format!("{:?}", manifest.config.env)));
    differ("limits on time, tokens or cost", &|manifest| {
        manifest
            .config
            .bogie()
            .map(|bogie| format!("{:?}", (manifest.config.timeout, bogie.max_tokens, bogie.max_cost)))
    });
    notes
}
