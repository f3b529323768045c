//! Flows written in TypeScript or JavaScript.

mod bridge;
mod engine;
mod modules;

use bogie_rail::Event;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde_json::{Value, json};

use crate::error::{Error, Result, parsed};
use crate::runner::Counted;
use crate::{Meta, Returned, Wf};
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
struct Instance {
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
    async fn start(&self, wf: Option<Wf>) -> Result<(Instance, Value)> {
        let bridge = Bridge::new(self.modules.clone(), wf.clone());
        let answers = bridge.clone();
        let engine = Engine::start(self.modules.clone(), Box::new(move |request| answers.answer(request)))?;
        let seed = wf.as_ref().map(|wf| {
            wf.path.bytes().fold(wf.shared.seed as u32, |seed, byte| seed.wrapping_mul(31) ^ u32::from(byte))
        });
        let instance = Instance { engine, bridge, wf };
        let found = instance
            .perform(json!({"load": self.file, "seed": seed}))
            .await
            .map_err(|error| self.placed(error))?;
        Ok((instance, found))
    }

    /// Adds the script's file name to an error that has no file and line.
    fn placed(&self, error: Error) -> Error {
        match &error {
            Error::Invalid(cause) if !cause.starts_with('/') && !cause.starts_with(&self.file) => {
                error.within(&self.file)
            }
            _ => error,
        }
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
            .map_err(|error| self.placed(error))
    }

    pub async fn run(&self, wf: Wf, args: Value) -> Result<Returned> {
        let (instance, _) = self.start(Some(wf.clone())).await?;
        let value = instance
            .perform(json!({"call": "run", "args": [args]}))
            .await
            .map_err(|error| self.placed(error))?;
        let mut returned = Returned::from(value);
        for function in
            ["present", "report"].into_iter().filter(|function| wf.is_root() && self.has(function))
        {
            let text = instance.perform(json!({"call": function, "args": [returned.value, args]})).await;
            match text.and_then(|text| parsed::<String>(&text)) {
                Ok(text) if function == "present" => returned.text = text,
                Ok(text) => returned.report = Some(text),
                Err(error) => wf.shared.record(Event::Warning {
                    text: format!("`{function}` was left out: {}", self.placed(error)),
                })?,
            }
        }
        Ok(returned)
    }
}

impl Instance {
    /// Sends the engine a message that calls a function, and then one outcome at a time until that function
    /// has ended.
    async fn perform(&self, mut order: Value) -> Result<Value> {
        let mut tasks = FuturesUnordered::new();
        loop {
            order["now"] = self.wf.as_ref().map(Wf::now).into();
            let thinking = self.wf.as_ref().map(|wf| Counted::among(&wf.shared.thinking));
            self.engine.tell(order).await?;
            drop(thinking);
            {
                let mut desk = self.bridge.desk();
                tasks.extend(desk.tasks.drain(..));
                if let Some(result) = desk.result.take() {
                    return result;
                }
            }
            let (ticket, result) = tasks
                .next()
                .await
                .ok_or_else(|| Error::invalid("the script waits for a promise that nothing will settle"))?;
            self.bridge.desk().open -= 1;
            order = match result {
                Ok(value) => json!({"settle": ticket, "value": value}),
                Err(Error::Invalid(cause)) => json!({"settle": ticket, "error": cause}),
                Err(ends) => return Err(ends),
            };
        }
    }
}
