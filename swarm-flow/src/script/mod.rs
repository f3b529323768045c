//! Flows written in TypeScript or JavaScript.

mod bridge;
mod engine;
mod modules;

use bogie_rail::Event;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde_json::{Value, json};

use crate::error::{Error, Result, parsed};
use crate::runner::CountGuard;
use crate::{FlowOutput, Meta, Wf};
use bridge::Bridge;
use engine::Engine;
use modules::Modules;

pub(crate) struct Script {
    file: String,
    modules: Modules,
    /// The names of the functions that the script defines, such as `prepare`.
    functions: Vec<String>,
}

/// A script that has been loaded into an engine.
struct LoadedScript {
    engine: Engine,
    bridge: Bridge,
    wf: Option<Wf>,
}

impl Script {
    pub async fn load(file: &str, text: &str) -> Result<(Meta, Self)> {
        let mut script = Self { file: file.into(), modules: Modules::default(), functions: Vec::new() };
        script.modules.add(file, text)?;
        let (_, found) = script.start(None).await?;
        script.functions = parsed(&found["functions"])?;
        Ok((parsed(&found["meta"]).map_err(|error| error.within(&format!("{file}: meta")))?, script))
    }

    /// Runs the script's top level. Given a `wf`, the script's clock and random numbers are the same in every
    /// process.
    async fn start(&self, wf: Option<Wf>) -> Result<(LoadedScript, Value)> {
        let bridge = Bridge::new(self.modules.clone(), wf.clone());
        let answers = bridge.clone();
        let engine = Engine::start(self.modules.clone(), Box::new(move |request| answers.answer(request)))?;
        let seed = wf.as_ref().map(|wf| {
            wf.path
                .bytes()
                .fold(wf.scheduler.seed as u32, |seed, byte| seed.wrapping_mul(31) ^ u32::from(byte))
        });
        let instance = LoadedScript { engine, bridge, wf };
        let found = instance
            .perform(json!({"load": self.file, "seed": seed}))
            .await
            .map_err(|error| self.with_file_name(error))?;
        Ok((instance, found))
    }

    /// Adds the script's file name to an error that has no file and line.
    fn with_file_name(&self, error: Error) -> Error {
        match &error {
            Error::Invalid { message: cause, .. }
                if !cause.starts_with('/') && !cause.starts_with(&self.file) =>
            {
                error.within(&self.file)
            }
            _ => error,
        }
    }

    /// The script's own file, and each that it has imported so far.
    pub fn files(&self) -> Vec<std::path::PathBuf> {
        self.modules.paths()
    }

    pub fn has(&self, function: &str) -> bool {
        self.functions.iter().any(|name| name == function)
    }

    /// Calls one of the script's functions. Returns `None` if it has no such function.
    pub async fn call(&self, function: &str, argument: Value) -> Result<Option<Value>> {
        if !self.has(function) {
            return Ok(None);
        }
        let (instance, _) = self.start(None).await?;
        instance
            .perform(json!({"call": function, "args": [argument]}))
            .await
            .map(Some)
            .map_err(|error| self.with_file_name(error))
    }

    pub async fn run(&self, wf: Wf, args: Value) -> Result<FlowOutput> {
        let (instance, _) = self.start(Some(wf.clone())).await?;
        let value = instance
            .perform(json!({"call": "run", "args": [args]}))
            .await
            .map_err(|error| self.with_file_name(error))?;
        let mut returned = FlowOutput::from(value);
        for function in
            ["present", "report"].into_iter().filter(|function| wf.is_root() && self.has(function))
        {
            let text = instance.perform(json!({"call": function, "args": [returned.value, args]})).await;
            match text.and_then(|text| parsed::<String>(&text)) {
                Ok(text) if function == "present" => returned.text = text,
                Ok(text) => returned.report = Some(text),
                Err(error) => wf.scheduler.record(Event::Warning {
                    text: format!("`{function}` was left out: {}", self.with_file_name(error)),
                })?,
            }
        }
        Ok(returned)
    }
}

impl LoadedScript {
    /// Sends the engine a message that calls a function, and then one outcome at a time until that function
    /// has ended.
    async fn perform(&self, mut message: Value) -> Result<Value> {
        let mut tasks = FuturesUnordered::new();
        loop {
            message["now"] = self.wf.as_ref().map(Wf::now).into();
            let busy_scripts = self.wf.as_ref().map(|wf| CountGuard::new(&wf.scheduler.busy_scripts));
            self.engine.send(message).await?;
            drop(busy_scripts);
            {
                let mut state = self.bridge.state();
                tasks.extend(state.tasks.drain(..));
                if let Some(result) = state.result.take() {
                    return result;
                }
            }
            let (ticket, result) = tasks
                .next()
                .await
                .ok_or_else(|| Error::invalid("the script waits for a promise that nothing will settle"))?;
            self.bridge.state().open -= 1;
            message = match result {
                Ok(value) => json!({"settle": ticket, "value": value}),
                Err(Error::Invalid { message: cause, .. }) => json!({"settle": ticket, "error": cause}),
                Err(ends) => return Err(ends),
            };
        }
    }
}
